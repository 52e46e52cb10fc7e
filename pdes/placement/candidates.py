"""The mappings that `auto` chooses from."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from pdes.common.arrays import Integers
from pdes.placement.annealing import anneal
from pdes.placement.bisection import Graph, contract
from pdes.placement.folding import TrafficGrid, find_grid, folds, tile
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
            for method, position in _fold(tiles, target):
                yield method, position[group]
            if capacity > 1:
                between = contract(graph, group)
                for method, position in _bisect(between, target, tiles.coordinates, seed):
                    yield f"{method} of a grid's tiles", position[group]
    # Empty slots are ranks without traffic.
    graph = graph._replace(start=np.pad(graph.start, (0, slots - ranks), "edge"))
    if capacity > 1:
        # The app's own numbering may already group its ranks well.
        group = np.arange(slots) // capacity
        in_order = keys[:1, : target.size]
        for method, position in _bisect(contract(graph, group), target, in_order, seed):
            yield f"{method} of whole nodes", position[group[:ranks]]
    attempts = int(np.clip(EDGES_PER_ATTEMPT // (len(graph.weight) + slots), 1, MAX_ATTEMPTS))
    for attempt in range(attempts):
        for method, position in _bisect(graph, target, keys, seed + attempt):
            yield method, position[:ranks]


def _fold(grid: TrafficGrid, target: Target) -> Iterator[Candidate]:
    """Positions for a grid that has one vertex for each node."""
    yield "a grid in order", np.arange(target.size)
    if box := target.box():
        position_at = np.argsort(np.ravel_multi_index(tuple(target.coordinates.T), box))
        for coordinates in islice(folds(grid, box), FOLDS_TRIED):
            yield "a folded grid", position_at[np.ravel_multi_index(tuple(coordinates), box)]


def _bisect(graph: Graph, target: Target, keys: Integers, seed: int) -> Iterator[Candidate]:
    # Every other try ignores the wrap-around links, which makes early cuts agree on a direction.
    seen = target._replace(rings=2 * target.rings) if seed % 2 else target
    position = halve(graph, seen, keys, seed)
    yield "bisection", position
    if len(target.rings):
        yield "annealed bisection", anneal(contract(graph, position), target, seed)[position]
