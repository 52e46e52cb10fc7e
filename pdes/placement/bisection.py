"""Cutting a graph into two parts of exact sizes.

METIS proposes a cut, and Fiduccia-Mattheyses passes balance and improve it. A vertex's `pull` is
what it saves by being on the left, through its edges to vertices outside the graph.
"""

import heapq
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pdes.common.arrays import Integers
from pdes.jit import routine

Reals = NDArray[np.float64]
Sides = NDArray[np.bool_]  # True on the left

# METIS is not installed with pdes on systems for which it has no wheels.
HAS_METIS = find_spec("pymetis") is not None
METIS_FROM_VERTICES = 24
METIS_WEIGHT_SUM = 1 << 29  # within the range of a 32-bit build
PATIENCE_MOVES = 40
MAX_PASSES = 8


class Graph(NamedTuple):
    """A symmetric graph without loops, in compressed rows."""

    start: Integers
    neighbour: Integers
    weight: Reals

    @property
    def size(self) -> int:
        return len(self.start) - 1

    def matrix(self) -> sparse.csr_array:
        return sparse.csr_array((self.weight, self.neighbour, self.start), (self.size, self.size))


def graph_of(matrix: sparse.sparray) -> Graph:
    """The graph of a square sparse matrix: both directions added, and the diagonal left out."""
    upper = sparse.triu(matrix + matrix.T, 1, "csr")
    both = sparse.csr_array(upper + upper.T, dtype=np.float64)
    return Graph(both.indptr.astype(np.int64), both.indices.astype(np.int64), both.data)


def contract(graph: Graph, group: Integers) -> Graph:
    """The graph between groups of vertices."""
    member = sparse.csr_array((np.ones(graph.size), (np.arange(graph.size), group)))
    return graph_of(member.T @ graph.matrix() @ member / 2)


def bisect(graph: Graph, pull: Reals, left_size: int, keys: Integers, seed: int) -> Sides:
    """The best cut found. Each row of `keys` is an order of the vertices that may cut well."""
    uses_metis = HAS_METIS and graph.size >= METIS_FROM_VERTICES
    left, cost = _cut_along_keys(*graph, pull, left_size, keys, not uses_metis)
    if uses_metis and len(graph.weight):
        proposal = _metis_cut(graph, pull, left_size, seed)
        if _improve(*graph, pull, left_size, proposal) < cost - 1e-9 * abs(cost):
            return proposal
    return left


def _metis_cut(graph: Graph, pull: Reals, left_size: int, seed: int) -> Sides:
    import pymetis

    size = graph.size
    # Two anchors, too heavy to share a side, turn the pulls into edges.
    start, neighbour, weight = _with_anchors(*graph, pull)
    share = (left_size + size) / (3 * size)
    parts = pymetis.part_graph(
        2,
        pymetis.CSRAdjacency(start, neighbour),
        vweights=np.append(np.ones(size, np.int64), [size, size]),
        eweights=np.ceil(weight * (METIS_WEIGHT_SUM / weight.sum())).astype(np.int64),
        tpwgts=[share, 1 - share],
        options=pymetis.Options(seed=seed, ufactor=10),
    )
    left = np.asarray(parts.vertex_part) == 0
    return ~left[:size] if pull.any() and not left[size] else left[:size]


@routine
def _with_anchors(
    start: Integers, neighbour: Integers, weight: Reals, pull: Reals
) -> tuple[Integers, Integers, Reals]:
    size = len(pull)
    edges = len(neighbour) + 2 * np.count_nonzero(pull)
    new_start = np.zeros(size + 3, np.int64)
    new_neighbour, new_weight = np.empty(edges, np.int64), np.empty(edges)
    count = 0
    for vertex in range(size):
        for edge in range(start[vertex], start[vertex + 1]):
            new_neighbour[count], new_weight[count] = neighbour[edge], weight[edge]
            count += 1
        if pull[vertex] != 0:
            new_neighbour[count], new_weight[count] = size + (pull[vertex] < 0), abs(pull[vertex])
            count += 1
        new_start[vertex + 1] = count
    for anchor in range(2):
        for vertex in range(size):
            if pull[vertex] != 0 and (pull[vertex] < 0) == anchor:
                new_neighbour[count], new_weight[count] = vertex, abs(pull[vertex])
                count += 1
        new_start[size + anchor + 1] = count
    return new_start, new_neighbour, new_weight


@routine
def _cut_along_keys(
    start: Integers,
    neighbour: Integers,
    weight: Reals,
    pull: Reals,
    left_size: int,
    keys: Integers,
    grows: bool,
) -> tuple[Sides, float]:
    """The best cut along a key, or a left side that `grows` from nothing if that is better."""
    size = len(pull)
    best, best_cost = np.zeros(size, np.bool_), np.inf
    for trial in range(2 * len(keys)):
        order = np.argsort(keys[trial // 2] * (1 - 2 * (trial % 2)), kind="mergesort")
        left = np.zeros(size, np.bool_)
        for index in range(left_size):
            left[order[index]] = True
        cost = _cost(start, neighbour, weight, pull, left)
        if trial == 0 or cost < best_cost - 1e-9 * abs(best_cost):
            best, best_cost = left, cost
    best_cost = _improve(start, neighbour, weight, pull, left_size, best)
    if grows:
        grown = np.zeros(size, np.bool_)
        cost = _improve(start, neighbour, weight, pull, left_size, grown)
        if cost < best_cost - 1e-9 * abs(best_cost):
            return grown, cost
    return best, best_cost


@routine
def _cost(start: Integers, neighbour: Integers, weight: Reals, pull: Reals, left: Sides) -> float:
    cost = 0.0
    for vertex in range(len(left)):
        if left[vertex]:
            cost -= pull[vertex]
            for edge in range(start[vertex], start[vertex + 1]):
                cost += 0.0 if left[neighbour[edge]] else weight[edge]
    return cost


@routine
def _improve(
    start: Integers, neighbour: Integers, weight: Reals, pull: Reals, left_size: int, left: Sides
) -> float:
    """Balance and improve `left` in place, and give its cost."""
    for _ in range(MAX_PASSES):
        if not _move_vertices(start, neighbour, weight, pull, left_size, left):
            break
    return _cost(start, neighbour, weight, pull, left)


@routine
def _move_vertices(
    start: Integers, neighbour: Integers, weight: Reals, pull: Reals, left_size: int, left: Sides
) -> bool:
    """Move the cheapest vertices once each, and keep the best balanced cut. Say if it is new."""
    price = _prices(start, neighbour, weight, pull, left)
    # A heap for each side. An entry whose price is out of date is dropped when it comes up.
    heaps = [[(np.inf, -1)], [(np.inf, -1)]]
    excess = -left_size
    for vertex in range(len(left)):
        heapq.heappush(heaps[int(left[vertex])], (price[vertex], vertex))
        excess += left[vertex]
    moved, is_moved = np.empty(len(left), np.int64), np.zeros(len(left), np.bool_)
    count, kept, change = 0, 0, 0.0
    best_change = np.inf if excess else 0.0
    while best_change == np.inf or count - kept < PATIENCE_MOVES:
        side = excess > 0 if excess else heaps[1][0][0] < heaps[0][0][0]
        offered, vertex = heapq.heappop(heaps[int(side)])
        if vertex < 0:
            break
        if is_moved[vertex] or offered != price[vertex]:
            continue
        left[vertex], is_moved[vertex], moved[count] = not side, True, vertex
        count, change, excess = count + 1, change + offered, excess + (-1 if side else 1)
        for edge in range(start[vertex], start[vertex + 1]):
            other = neighbour[edge]
            if not is_moved[other]:
                price[other] += -2 * weight[edge] if left[other] == side else 2 * weight[edge]
                heapq.heappush(heaps[int(left[other])], (price[other], other))
        if excess == 0 and change < best_change - 1e-6:
            kept, best_change = count, change
    for index in range(kept, count):
        left[moved[index]] = not left[moved[index]]
    return kept > 0


@routine
def _prices(start: Integers, neighbour: Integers, weight: Reals, pull: Reals, left: Sides) -> Reals:
    """What moving each vertex to the other side adds to the cost."""
    price = np.empty(len(left))
    for vertex in range(len(left)):
        price[vertex] = pull[vertex] if left[vertex] else -pull[vertex]
        for edge in range(start[vertex], start[vertex + 1]):
            price[vertex] += (
                weight[edge] if left[neighbour[edge]] == left[vertex] else -weight[edge]
            )
    return price
