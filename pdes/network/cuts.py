"""What is still connected when links have failed, and which links cut the rest off."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.network.topology import Topology, vertex_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

LINKS_SHOWN = 6


def vertices_ahead(topology: Topology, failed_ports: Integers) -> Integers:
    """The router that each port leads to, or -1 if it leads to none or has failed."""
    ahead = vertex_of(topology, topology.peer_port)
    ahead[ahead < topology.first_router] = -1
    ahead[failed_ports] = -1
    return ahead


def connected_parts(topology: Topology, failed_ports: Integers) -> Integers:
    """A label for each vertex. A node that does not forward is a part by itself.

    This avoids SciPy, whose import would slow the start of every run under a shared routing rule.
    """
    starts, ends = _working_links(topology, failed_ports)
    parts = np.arange(topology.vertices)
    while (parts[starts] != parts[ends]).any():
        np.minimum.at(parts, parts[starts], parts[ends])
        while (parts != parts[parts]).any():
            parts = parts[parts]
    return np.unique(parts, return_inverse=True)[1]


def spanning_forests(
    topology: Topology, failures: Sequence[Integers], parts: Sequence[Integers]
) -> list[Integers]:
    """For each set of failed ports, each vertex's parent in a tree of its part, or -1 at the root.

    Packets on two different trees could wait for each other in a circle. So all the trees grow from
    one, of the links that never fail.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    if len(failures) == 1:
        return [_breadth_first(_routers(topology, failures[0]), parts[0])]
    ever = np.unique(np.concatenate(failures))
    parents = _breadth_first(_routers(topology, ever), connected_parts(topology, ever))
    children = np.flatnonzero(parents >= 0)
    ends = np.array([children, parents[children]], np.int32)
    lasting = csr_array((np.ones(len(children)), ends), (topology.vertices,) * 2)
    costs = (2 * _routers(topology, ports).sign() - lasting - lasting.T for ports in failures)
    trees = map(minimum_spanning_tree, costs)
    return [_breadth_first(tree + tree.T, own) for tree, own in zip(trees, parts, strict=True)]


def _breadth_first(links: "csr_array", parts: Integers) -> Integers:
    from scipy.sparse.csgraph import dijkstra

    roots = np.unique(parts, return_index=True)[1]
    found = dijkstra(links, indices=roots, return_predecessors=True, unweighted=True, min_only=True)
    return np.asarray(np.maximum(found[1], -1))


def _working_links(topology: Topology, failed_ports: Integers) -> NDArray[np.int32]:
    """The two ends of each working link between routers, in both directions."""
    ahead = vertices_ahead(topology, failed_ports)
    ports = topology.between_routers(np.flatnonzero(ahead >= 0))
    return np.array([vertex_of(topology, ports), ahead[ports]], np.int32)


def _routers(topology: Topology, failed_ports: Integers) -> "csr_array":
    from scipy.sparse import csr_array

    ends = _working_links(topology, failed_ports)
    return csr_array((np.ones(ends.shape[1]), ends), (topology.vertices,) * 2)


def describe_cut(topology: Topology, failed_ports: Integers, source: int, target: int) -> str:
    """Why no route joins two nodes: the failed links round the side that has fewer."""
    name = topology.vertex_name
    sides = [
        _border(topology, failed_ports, *ends) for ends in ((source, target), (target, source))
    ]
    links = [f"{name(inner)} - {name(outer)}" for inner, outer in min(sides, key=len)]
    more = f" and {len(links) - LINKS_SHOWN:,} more" if len(links) > LINKS_SHOWN else ""
    return (
        f"no route from {name(source)} to {name(target)}: the failed links in "
        f"network.changed_links cut the network at {', '.join(links[:LINKS_SHOWN])}{more}"
    )


def _border(topology: Topology, failed_ports: Integers, node: int, other: int) -> Integers:
    """The ends of the failed links that lead out of what a node can reach, towards another."""
    parts, ahead = connected_parts(topology, failed_ports), vertices_ahead(topology, failed_ports)
    beside = ahead[topology.port_start[node] : topology.port_start[node + 1]]
    reached = np.isin(parts, parts[[node, *beside[beside >= 0]]])
    inner, outer = vertex_of(topology, np.array([failed_ports, topology.peer_port[failed_ports]]))
    leads_on = (outer >= topology.first_router) | (outer == other)
    return np.unique(np.c_[inner, outer][reached[inner] & ~reached[outer] & leads_on], axis=0)
