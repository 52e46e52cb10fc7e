"""Topologies, routing rules, the router and the links inside a node."""
