"""Improving a placement on a torus or mesh by swapping the contents of nodes."""

import math

import numpy as np
from scipy.spatial import KDTree

from pdes.common.arrays import Integers
from pdes.jit import routine
from pdes.placement.bisection import Graph, Reals
from pdes.placement.target import Target, ring_distance

NEARBY_NODES = 12
MAX_SWEEPS = 3000
MAX_EDGE_VISITS = 20_000_000
# A step ends with its slowest message, so one long route is worse than two of half the length.
DISTANCE_POWER = 1.3
# In units of one more hop for a vertex's heaviest edge.
FIRST_TEMPERATURE, LAST_TEMPERATURE = 2.0, 0.2


def anneal(graph: Graph, target: Target, seed: int) -> Integers:
    """New positions for a graph whose vertex i starts on the target's node i."""
    position = np.arange(target.size)
    if not len(graph.weight):
        return position
    sweeps = min(MAX_EDGE_VISITS // (2 * len(graph.weight)), MAX_SWEEPS)
    count = min(NEARBY_NODES, target.size)
    tree = KDTree(target.coordinates, boxsize=target.rings)
    nearby = tree.query(target.coordinates, range(1, count + 1), p=1)[1]
    cost = np.arange(np.ptp(target.coordinates, axis=0).sum() + 1) ** DISTANCE_POWER
    unit = graph.matrix().max(axis=1).mean()
    temperatures = unit * np.geomspace(FIRST_TEMPERATURE, LAST_TEMPERATURE, sweeps + 1)
    vertex_at, place = position.copy(), target.coordinates.copy()
    random = np.random.default_rng(seed)
    for temperature in temperatures:
        draws = random.random((graph.size, 3))
        _sweep(graph, position, vertex_at, place, nearby, target.rings, cost / temperature, draws)
    return position


@routine
def _sweep(
    graph: Graph,
    position: Integers,
    vertex_at: Integers,
    place: Integers,
    nearby: Integers,
    rings: Integers,
    cost: Reals,
    draws: Reals,
) -> None:
    """Offer each vertex a swap with one that sits near one of its partners."""
    for one in range(len(position)):
        degree = graph.start[one + 1] - graph.start[one]
        if degree == 0:
            continue
        partner = graph.neighbour[graph.start[one] + int(draws[one, 0] * degree)]
        other = vertex_at[nearby[position[partner], int(draws[one, 1] * nearby.shape[1])]]
        change = 0.0
        for mover, displaced in ((one, other), (other, one)):
            for edge in range(graph.start[mover], graph.start[mover + 1]):
                end = graph.neighbour[edge]
                if end != displaced:
                    before = cost[int(ring_distance(place[mover], place[end], rings))]
                    after = cost[int(ring_distance(place[displaced], place[end], rings))]
                    change += graph.weight[edge] * (after - before)
        if change <= 0 or draws[one, 2] < math.exp(-change):
            position[one], position[other] = position[other], position[one]
            vertex_at[position[one]], vertex_at[position[other]] = one, other
            for axis in range(len(rings)):
                place[one, axis], place[other, axis] = place[other, axis], place[one, axis]
