"""Orders of nodes in which each single-linkage cluster is a run.

All follow Prim's algorithm: the next node is the one nearest to any already taken. Ties go to the
node nearest to the last one taken, then to the lowest position. Nodes are given as positions in
the allocation.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.jit import routine
from pdes.network.topology import Topology
from pdes.placement.bisection import Reals

# From one node to each of several.
Distances = Callable[[int, Integers], NDArray[np.number]]
HOPS_THROUGH_ONE_SWITCH = 2
Narrow = NDArray[np.int32]

FAR = np.iinfo(np.int32).max


def order_by_distance(nodes: int, distances: Distances) -> tuple[Integers, Reals]:
    """The order, and the gap before each node."""
    order, gaps = np.zeros(nodes, np.int64), np.zeros(nodes)
    waiting, nearest = np.arange(1, nodes), np.full(nodes - 1, np.inf)
    for count in range(1, nodes):
        from_last = distances(int(order[count - 1]), waiting)
        np.minimum(nearest, from_last, out=nearest)
        gaps[count] = nearest.min()
        chosen = np.where(nearest == gaps[count], from_last, np.inf).argmin()
        order[count] = waiting[chosen]
        waiting, nearest = np.delete(waiting, chosen), np.delete(nearest, chosen)
    return order, gaps


def order_by_hops(topology: Topology, nodes: Integers) -> tuple[Integers, Reals]:
    """The nodes of one switch follow each other, so only the first of each has to be ordered."""
    far_ports = topology.peer_port[topology.port_start[nodes]]
    switches = (
        nodes if topology.direct else np.searchsorted(topology.port_start, far_ports, "right")
    )
    _, firsts, switch_of = np.unique(switches, return_index=True, return_inverse=True)
    leaders = np.sort(firsts)
    leader_order, leader_gaps = order_by_distance(
        len(leaders), lambda one, others: topology.hops(nodes[leaders[one]], nodes[leaders[others]])
    )
    place, gaps = np.zeros(len(nodes)), np.full(len(nodes), float(HOPS_THROUGH_ONE_SWITCH))
    place[leaders[leader_order]] = np.arange(len(leaders))
    gaps[leaders[leader_order]] = leader_gaps
    order = np.argsort(place[firsts[switch_of]], kind="stable")
    return order, gaps[order]


def order_on_rings(coordinates: Integers, rings: Integers) -> Integers:
    """For a torus, whose nodes share no switches. `coordinates` is nodes by dimensions."""
    return _walk_rings(np.array(coordinates.T, np.int32, order="C"), rings)


@routine
def _walk_rings(lines: Narrow, rings: Integers) -> Integers:
    """The first `left` entries of each array are the nodes not yet taken."""
    nodes = lines.shape[1]
    order, waiting = np.empty(nodes, np.int64), np.arange(nodes).astype(np.int32)
    nearest, from_last = np.full(nodes, FAR, np.int32), np.empty(nodes, np.int32)
    chosen = 0
    for count in range(nodes):
        order[count], left = waiting[chosen], nodes - 1 - count
        waiting[chosen], nearest[chosen] = waiting[left], nearest[left]
        from_last[:left].fill(0)
        for dimension in range(len(rings)):
            line = lines[dimension]
            here, line[chosen] = line[chosen], line[left]
            _add_distances(from_last[:left], line, here, np.int32(rings[dimension]))
        chosen = _choose(from_last[:left], nearest, waiting)
    return order


@routine
def _add_distances(total: Narrow, line: Narrow, here: np.int32, ring: np.int32) -> None:
    # The casts keep Numba to 32 bits, of which a vector instruction takes twice as many.
    for index in range(len(total)):
        apart = np.int32(max(line[index], here) - min(line[index], here))
        total[index] += min(apart, np.int32(ring - apart))


@routine
def _choose(from_last: Narrow, nearest: Narrow, waiting: Narrow) -> int:
    """Bring `nearest` up to date, and find the next node. Simple loops get vectorised."""
    gap = step = first = far = np.int32(FAR)
    for index in range(len(from_last)):
        nearest[index] = min(nearest[index], from_last[index])
        gap = min(gap, nearest[index])
    for index in range(len(from_last)):
        distance = from_last[index]
        from_last[index] = distance if nearest[index] == gap else far
        step = min(step, from_last[index])
    for index in range(len(from_last)):
        node = waiting[index]
        first = min(first, node if from_last[index] == step else far)
    # A node stays in its first place, unless it has moved down to fill a hole.
    if first < len(from_last) and waiting[first] == first:
        return int(first)
    chosen = 0
    for index in range(len(from_last)):
        chosen += index * (waiting[index] == first)
    return chosen
