"""The built-in topologies, each with its routing rules. Importing one registers it."""

from pdes.network.topologies import dragonfly, fat_tree, graph, shortest_queue, torus

__all__ = ["dragonfly", "fat_tree", "graph", "shortest_queue", "torus"]
