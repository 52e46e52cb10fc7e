"""The mappings that `auto` chooses from."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from pdes.placement.annealing import anneal
from pdes.placement.bisection import Graph, Integers, contract
from pdes.placement.grid import Grid, find_grid, folds, tile
from pdes.placement.halving import halve
from pdes.placement.target import Target

FOLDS_TRIED = 48
MAX_ATTEMPTS = 8
EDGES_PER_ATTEMPT = 50_000  # a larger graph gets one attempt

# How it was found, and each rank's position in the target.
Candidate = tuple[str, Integers]


def candidates(graph: Graph, target: Target, capacity: int, seed: int) -> Iterator[Candidate]:
    """Mappings of a graph's ranks that put at most `capacity` on each of the target's nodes."""
    ranks, slots = graph.size, target.size * capacity
    keys = np.arange(slots)[None]
    if ranks == slots and (grid := find_grid(graph)):
        keys = np.vstack([keys, grid.coordinates])
        if tiled := tile(grid, graph, capacity):
            group, tiles = tiled
            for method, position in _lay_grid(contract(graph, group), tiles, target, seed):
                yield method, position[group]
    # Empty seats are ranks without traffic.
    graph = graph._replace(start=np.pad(graph.start, (0, slots - ranks), "edge"))
    if capacity > 1:
        # The app's own numbering may already group its ranks well.
        group = np.arange(slots) // capacity
        position = halve(contract(graph, group), target, keys[:1, : target.size], seed)
        yield "bisection of whole nodes", position[group[:ranks]]
    attempts = int(np.clip(EDGES_PER_ATTEMPT // (len(graph.weight) + slots), 1, MAX_ATTEMPTS))
    for attempt in range(attempts):
        # Ignoring the way round a ring makes early cuts agree on their direction.
        seen = target._replace(rings=2 * target.rings) if attempt % 2 else target
        position = halve(graph, seen, keys, seed + attempt)
        yield "recursive bisection", position[:ranks]
        if len(target.rings):
            moved = anneal(
                contract(graph, position), target, np.arange(target.size), seed + attempt
            )
            yield "bisection and annealing", moved[position[:ranks]]


def _lay_grid(graph: Graph, grid: Grid, target: Target, seed: int) -> Iterator[Candidate]:
    """Positions for a grid that has one vertex for each node."""
    yield "a grid in order", np.arange(graph.size)
    if box := target.box():
        position_at = np.argsort(np.ravel_multi_index(tuple(target.coordinates.T), box))
        for coordinates in islice(folds(grid, box), FOLDS_TRIED):
            yield "a folded grid", position_at[np.ravel_multi_index(tuple(coordinates), box)]
    position = halve(graph, target, grid.coordinates, seed)
    yield "a bisected grid", position
    if len(target.rings):
        yield "a bisected grid and annealing", anneal(graph, target, position, seed)
