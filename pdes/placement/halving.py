"""Dual recursive bisection: halve the nodes, cut the ranks to match, and repeat in each half."""

from collections import deque
from typing import NamedTuple

import numpy as np

from pdes.common.arrays import Integers
from pdes.jit import routine
from pdes.placement.bisection import Graph, Reals, Sides, bisect
from pdes.placement.target import Target, ring_distance


class Region(NamedTuple):
    """A run of the ordered nodes. Its ranks are the matching run of the ordered ranks."""

    low: int
    high: int


def halve(graph: Graph, target: Target, keys: Integers, seed: int) -> Integers:
    """Each vertex's position in the target, whose nodes the vertices must fill exactly.

    Each row of `keys` is an order of the vertices along which cuts are worth trying.
    """
    capacity = graph.size // target.size
    positions, vertices = np.arange(target.size), np.arange(graph.size)
    # Where each vertex is thought to be: the middle of its part. A switched network has no places.
    centre = np.tile(target.coordinates.mean(axis=0), (graph.size, 1))
    local = np.full(graph.size, -1)
    # Breadth first, so that a cut knows roughly where all its ranks' other partners are.
    parts = deque([Region(0, target.size)] if target.size > 1 else [])
    while parts:
        low, high = parts.popleft()
        members = vertices[low * capacity : high * capacity]
        split, centres = _split_nodes(positions[low:high], target.coordinates, target.gaps)
        inner, pull = _extract(graph, members, local, centre, centres, target.rings)
        left = bisect(inner, pull, split * capacity, keys.take(members, axis=1), seed)
        _sort_sides(members, left, centre, centres)
        halves = Region(low, low + split), Region(low + split, high)
        parts.extend(half for half in halves if half.high - half.low > 1)
    position_of_vertex = np.empty(graph.size, np.int64)
    position_of_vertex[vertices] = np.repeat(positions, capacity)
    return position_of_vertex


@routine
def _split_nodes(positions: Integers, coordinates: Integers, gaps: Reals) -> tuple[int, Reals]:
    """Put one half's nodes first. Give their number, and the middle of each half."""
    count, dimensions = len(positions), coordinates.shape[1]
    gap = _sort_lengthwise(positions, coordinates) if dimensions else gaps[positions]
    split = 1
    for index in range(2, count):
        is_nearer = abs(2 * index - count) < abs(2 * split - count)
        if gap[index] > gap[split] or (gap[index] == gap[split] and is_nearer):
            split = index
    centres = np.zeros((2, dimensions))
    for index in range(count):
        side, size = (0, split) if index < split else (1, count - split)
        for dimension in range(dimensions):
            centres[side, dimension] += coordinates[positions[index], dimension] / size
    return split, centres


@routine
def _sort_lengthwise(positions: Integers, coordinates: Integers) -> Reals:
    """Sort nodes along the dimension of their widest spread. Give 1 where a new plane starts."""
    longest, widest = 0, -1.0
    for dimension in range(coordinates.shape[1]):
        spread = coordinates[:, dimension][positions].var()
        if spread >= widest - 1e-9:
            longest, widest = dimension, spread
    along = coordinates[:, longest][positions]
    order = np.argsort(along, kind="mergesort")
    unsorted, gap = positions.copy(), np.zeros(len(positions))
    for index in range(len(positions)):
        positions[index] = unsorted[order[index]]
        gap[index] = along[order[index]] != along[order[index - 1]]
    return gap


@routine
def _extract(
    graph: Graph,
    members: Integers,
    local: Integers,
    centre: Reals,
    centres: Reals,
    rings: Integers,
) -> tuple[Graph, Reals]:
    """The graph among some vertices, and their pulls. `local` is scratch, and holds -1."""
    (start, neighbour, weight), edges = graph, 0
    for index, vertex in enumerate(members):
        local[vertex] = index
        edges += start[vertex + 1] - start[vertex]
    inner_start, pull = np.zeros(len(members) + 1, np.int64), np.zeros(len(members))
    inner_neighbour, inner_weight = np.empty(edges, np.int64), np.empty(edges)
    across = max(ring_distance(centres[0], centres[1], rings), 1.0)
    count = 0
    for index, vertex in enumerate(members):
        for edge in range(start[vertex], start[vertex + 1]):
            other = neighbour[edge]
            if local[other] >= 0:
                inner_neighbour[count], inner_weight[count] = local[other], weight[edge]
                count += 1
            else:
                saving = ring_distance(centre[other], centres[1], rings)
                saving -= ring_distance(centre[other], centres[0], rings)
                pull[index] += weight[edge] * saving / across
        inner_start[index + 1] = count
    for vertex in members:
        local[vertex] = -1
    return Graph(inner_start, inner_neighbour[:count], inner_weight[:count]), pull


@routine
def _sort_sides(members: Integers, left: Sides, centre: Reals, centres: Reals) -> None:
    """Put the left side's vertices first, and move every vertex to the middle of its half."""
    unsorted, count = members.copy(), 0
    for side in range(2):
        for index, vertex in enumerate(unsorted):
            if left[index] != side:
                members[count], count = vertex, count + 1
                for dimension in range(centre.shape[1]):
                    centre[vertex, dimension] = centres[side, dimension]
