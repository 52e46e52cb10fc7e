"""Joins the network and the ranks into one model, runs it, and reads the result."""
