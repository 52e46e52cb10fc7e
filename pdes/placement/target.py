"""An allocation as the optimisers see it: places on a torus, or else a hierarchy."""

from typing import NamedTuple

import numpy as np

from pdes.common.arrays import Integers
from pdes.jit import inline
from pdes.network.topologies.dragonfly import Dragonfly
from pdes.network.topologies.fat_tree import FatTree
from pdes.network.topologies.torus import Torus
from pdes.network.topology import Topology
from pdes.placement.bisection import Reals
from pdes.placement.node_order import order_by_hops, order_on_rings


class Target(NamedTuple):
    nodes: Integers
    # On a torus or mesh: nodes by dimensions, and the length of each dimension's ring.
    coordinates: Integers
    rings: Integers
    # Elsewhere each cluster of nodes is a run, and this is how far each is from the one before.
    gaps: Reals

    @property
    def size(self) -> int:
        return len(self.nodes)

    def box(self) -> list[int] | None:
        """The sides of the box that the nodes fill, if they fill one."""
        sides = self.coordinates.max(axis=0) + 1
        return sides.tolist() if len(sides) and sides.prod() == self.size else None


def target_of(topology: Topology, nodes: Integers) -> Target:
    nodes = np.sort(nodes)
    if isinstance(topology, Torus):
        return _on_torus(topology, nodes)
    if isinstance(topology, Dragonfly):
        # Hops would not do: two groups' switches may be as close as two of one group.
        switch = nodes * topology.nics // topology.nics_per_switch
        levels = [switch, switch // topology.switches_per_group]
        gaps = (np.diff(levels, prepend=0) > 0).sum(axis=0)
    elif isinstance(topology, FatTree):
        gaps = topology.hops(np.roll(nodes, 1), nodes)
    else:
        order, gaps = order_by_hops(topology, nodes)
        nodes = nodes[order]
    return Target(nodes, np.zeros((len(nodes), 0), np.int64), np.zeros(0, np.int64), 1.0 * gaps)


def in_clusters(topology: Topology, nodes: Integers) -> Integers:
    """Positions in `nodes`, in an order that keeps near ones together."""
    if isinstance(topology, Torus):
        target = _on_torus(topology, nodes)
        return order_on_rings(target.coordinates, target.rings)
    return order_by_hops(topology, nodes)[0]


def _on_torus(torus: Torus, nodes: Integers) -> Target:
    shape = np.array(torus.shape)
    coordinates = np.column_stack(np.unravel_index(nodes, torus.shape, order="F"))
    for line, side, wraps in zip(coordinates.T, shape, torus.wrap, strict=True):
        # Count from the end of the widest empty stretch, so that a job across the seam is whole.
        used = np.unique(line)
        first = used[np.diff(used, prepend=used[-1] - side).argmax()] if wraps else used[0]
        line[:] = (line - first) % side
    # A dimension that does not wrap counts as a ring too long to be worth going round.
    return Target(nodes, coordinates, np.where(torus.wrap, shape, 2 * shape), np.zeros(len(nodes)))


@inline
def ring_distance(one: Integers, other: Integers, rings: Integers) -> float:
    total = 0
    for dimension in range(len(rings)):
        apart = abs(one[dimension] - other[dimension])
        total += min(apart, rings[dimension] - apart)
    return total
