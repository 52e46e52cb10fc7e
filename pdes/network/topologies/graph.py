"""Any graph as a topology: its tables, made from a list of links."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Integral, Real
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdes.common.arrays import Integers
from pdes.common.names import nearest
from pdes.errors import InputError
from pdes.network.keys import NetworkKeys, SwitchKeys
from pdes.network.topologies.graph_routing import DISTANCES, HEIGHTS, STARTS, minimal_route
from pdes.network.topologies.graph_search import UNREACHABLE, search
from pdes.network.topologies.named_links import MAX_LINKS
from pdes.network.topology import LINK, SWITCH_LINK, Cabling, Topology, check_size
from pdes.plugins import topology

MAX_DISTANCES = 1 << 28


class GraphKeys(SwitchKeys):
    file: str | None = None
    """Graph: an edge list, Slurm's topology or `ibnetdiscover` output, relative to this file."""

    needed: ClassVar[set[str]] = {"file"}


@dataclass(kw_only=True, eq=False)
class Graph(Topology):
    names: list[str]
    # The switch of each NIC of each node, counted from the first switch.
    switch_of: Integers
    channels: int
    # Each node's part of the network. No route leads from one to another.
    islands: Integers

    family = "graph"
    default_routing = "shortest"
    minimal_route = minimal_route

    @property
    def distances(self) -> NDArray[np.uint8]:
        rows, switches = self.switch_of.max() + 1, self.vertices - self.nodes
        cells = self.wiring[self.wiring[DISTANCES] :].view(np.uint8)
        return cells[: rows * switches].reshape(rows, switches)

    def hops(self, a: ArrayLike, b: ArrayLike) -> Integers:
        a, b, switch = np.asarray(a), np.asarray(b), self.switch_of[:, 0]
        return np.where(a == b, 0, self.distances[switch[b], switch[a]].astype(np.int64) + 2)

    def heights(self) -> Integers:
        return np.r_[[-1] * self.nodes, self.wiring[self.wiring[HEIGHTS] : self.wiring[STARTS]]]

    def leg_channels(self) -> int:
        return self.channels

    def anchors(self) -> Integers:
        _, first_nics = np.unique(self.switch_of, return_index=True)
        anchors = list(first_nics // self.nics)
        for switch in range(len(anchors), self.vertices - self.nodes):
            distances = self.distances[:, switch]
            nearest_rows = np.flatnonzero(distances == distances.min())
            anchors.append(anchors[nearest_rows[switch % len(nearest_rows)]])
        return np.array(anchors)

    def diameter(self) -> int:
        used = np.unique(self.switch_of[:, 0])
        between = self.distances[np.ix_(used, used)]
        return int(between[between != UNREACHABLE].max()) + 2 if self.nodes > 1 else 0

    def check_joined(self, nodes: NDArray[np.integer]) -> None:
        """Refuse a job that has nodes on more than one island."""
        apart = self.islands[nodes] != self.islands[nodes[0]]
        if apart.any():
            one, other = self.names[nodes[0]], self.names[nodes[apart.argmax()]]
            raise InputError(f"no route joins {one} and {other} from every NIC")

    def on_one_island(self, free: NDArray[np.integer], count: int) -> NDArray[np.integer]:
        """The free nodes of the first island that has `count` of them, or else of the largest."""
        islands = self.islands[free]
        room = np.minimum(np.bincount(islands)[islands], count)
        return free[islands == islands[room.argmax()]] if len(free) else free

    def bisection(self) -> tuple[float, bool]:
        """The flow from the first half of the nodes to the second. Another split may give less."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import maximum_flow

        if np.isinf(self.bandwidths[LINK]):
            return np.inf, False
        vertex = np.repeat(np.arange(self.vertices), np.diff(self.port_start))
        vertex = np.where(vertex < self.nodes, vertex >= self.nodes // 2, vertex + 1)
        bandwidths = np.array(self.bandwidths)[self.link_class]
        unit = bandwidths.sum() / 2**30  # the solver takes 32-bit integers
        capacities = np.round(bandwidths / unit).astype(np.int32)
        size = (self.vertices + 1,) * 2
        flow = maximum_flow(csr_array((capacities, (vertex, vertex[self.peer_port])), size), 0, 1)
        return float(f"{flow.flow_value * unit:.3g}"), False

    def vertex_name(self, vertex: int) -> str:
        return self.names[vertex]

    @cached_property
    def _vertex_named(self) -> dict[str, int]:
        return {name.lower(): vertex for vertex, name in enumerate(self.names)}

    def look_up_vertex(self, name: str) -> int | None:
        text = str(name).strip().lower()
        return self._vertex_named.get(text, self._vertex_named.get(f"node {text}"))

    def find_vertex(self, name: str) -> int:
        vertex = self.look_up_vertex(name)
        if vertex is None:
            hint = nearest(str(name).strip(), self.names[:10_000])
            raise InputError(f"the network has no {name!r}.{hint}")
        return vertex


@topology("graph")
def graph(
    network: GraphKeys, hosts: str | None = None, cables: int = 1, tree: str | None = None
) -> Graph:
    from pdes.network.topologies.graph_files import read_graph  # most runs need none of it

    file = read_graph(Path(str(network.file)), hosts, cables, tree)
    try:
        result = from_links(file.links, network, file.node_names, file.may_have_islands)
    except InputError as error:
        raise InputError(f"{network.file}: {error}") from None
    result.notices[:0] = file.notices
    return result


def from_links(
    links: object,
    network: NetworkKeys,
    node_names: Sequence[str] = (),
    may_have_islands: bool = False,
) -> Graph:
    """Each link is a pair of ends: a whole number is a node, and anything else names a switch."""
    nodes, pairs, names = _number_ends(links, node_names)
    nics, notices = network.nic.count, []
    forwarders = np.unique(pairs[(pairs < nodes).all(axis=1)])
    if len(forwarders):
        own_switch = np.arange(len(names))
        own_switch[forwarders] = len(names) + np.arange(len(forwarders))
        pairs = np.vstack([own_switch[pairs], np.c_[forwarders, own_switch[forwarders]]])
        names += [f"{names[node]} switch" for node in forwarders]
        notices.append("Each node that is linked to a node has a switch of its own, one hop away.")

    # Number the switches from 0, those with nodes first.
    pairs.sort(axis=1)
    has_node = pairs[:, 0] < nodes
    is_edge = np.isin(np.arange(nodes, len(names)), pairs[has_node, 1])
    order = np.argsort(~is_edge, kind="stable")
    names[nodes:] = [names[nodes + switch] for switch in order]
    number = np.concatenate([np.arange(nodes), np.argsort(order)])
    node_links, trunks = number[pairs[has_node]], number[pairs[~has_node]]
    rows, switches = int(is_edge.sum()), len(order)
    check_size(nodes, 2 * (nodes * nics + len(trunks)))
    if rows * switches > MAX_DISTANCES:
        raise InputError(
            f"{switches:,} switches, {rows:,} of them with nodes, are too many: "
            f"the product of the two can be at most {MAX_DISTANCES:,}"
        )

    parts, heights = _survey(trunks, rows, switches)
    switch_of = _attach(node_links, parts, nics, names[:nodes])
    cabling, ports = _lay_cables(trunks, switch_of, switches)
    starts = np.cumsum([0, *np.bincount(trunks.ravel(), minlength=switches)])
    neighbours = trunks[:, ::-1].ravel()[np.argsort(trunks.ravel(), kind="stable")]
    tables = [(switch_of << 32 | ports).ravel(), heights, starts, neighbours]
    offsets = DISTANCES + 1 + np.cumsum([0, *map(len, tables)])
    blank = np.broadcast_to(-1, rows * switches // 8 + 1)
    result = Graph(
        nodes=nodes,
        nics=nics,
        names=names,
        switch_of=switch_of,
        channels=1,
        islands=np.unique(parts[switch_of], axis=0, return_inverse=True)[1].ravel(),
        wiring=np.concatenate([[nodes, nics, switches], offsets, *tables, blank]),
        notices=notices,
        **cabling.tables(),
    )
    if not may_have_islands:
        result.check_joined(np.arange(nodes))
    result.channels += search(starts, neighbours, heights, result.distances)
    if result.distances.max() == UNREACHABLE and _has_long_route(result.distances, parts):
        raise InputError(f"a route can cross at most {UNREACHABLE - 1} links between switches")
    return result


def _has_long_route(distances: NDArray[np.uint8], parts: Integers) -> bool:
    return any((row[parts == parts[at]] == UNREACHABLE).any() for at, row in enumerate(distances))


def _number_ends(links: object, node_names: Sequence[str]) -> tuple[int, Integers, list[str]]:
    """The number of nodes, the links as pairs of vertices, and each vertex's name."""
    switches: dict[Hashable, int] = {}

    @lru_cache(maxsize=None, typed=True)  # a switch comes up once for each of its links
    def number(end: Hashable) -> int:
        if not isinstance(end, Real):
            return -1 - switches.setdefault(end, len(switches))
        if not isinstance(end, Integral) or not 0 <= int(end) < MAX_LINKS:
            raise InputError(f"a node is a whole number from 0 to {MAX_LINKS - 1:,}, not {end}")
        return int(end)

    if not isinstance(links, Iterable):
        raise InputError(f"a topology should return or yield pairs of ends, not {links!r:.60}")
    ends: list[int] = []
    for link in links:
        if isinstance(link, str) or len(link) != 2 or link[0] == link[1]:
            raise InputError(f"a link should be a pair of different ends, not {link!r:.60}")
        if len(ends) == 2 * MAX_LINKS:
            raise InputError(f"a graph can have at most {MAX_LINKS:,} links")
        ends += number(link[0]), number(link[1])
    nodes = max([-1, *ends]) + 1
    if nodes == 0:
        raise InputError("the network has no nodes")
    pairs = np.array(ends).reshape(-1, 2)
    names = list(node_names) or [f"node {node}" for node in range(nodes)]
    return nodes, np.where(pairs < 0, nodes - 1 - pairs, pairs), names + list(map(str, switches))


def _survey(trunks: Integers, rows: int, switches: int) -> tuple[Integers, Integers]:
    """Which connected part each switch is in, and its place in the order."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components, dijkstra

    matrix = csr_array((np.ones(len(trunks)), trunks.T.astype(np.int32)), (switches, switches))

    def distance_from(sources: Integers) -> NDArray[np.float64]:
        return dijkstra(matrix, directed=False, indices=sources, unweighted=True, min_only=True)

    _, parts = connected_components(matrix, directed=False)
    roots = np.unique(parts, return_index=True)[1]
    order = np.lexsort([-distance_from(roots), distance_from(np.arange(rows))])
    return parts, np.argsort(order)


def _attach(node_links: Integers, parts: Integers, nics: int, names: list[str]) -> Integers:
    """Each NIC's switch. A node with fewer links than NICs has several cables on some."""
    node, switch = node_links.T
    counts = np.bincount(node, minlength=len(names))
    if counts.min() == 0:
        raise InputError(f"{names[counts.argmin()]} has no link")
    if counts.max() > nics:
        raise InputError(
            f"{names[counts.argmax()]} has {counts.max()} links, "
            f"but network.nic.count is {nics}; each needs a NIC"
        )
    listed = switch[np.lexsort([parts[switch], node])]
    return listed[(np.cumsum(counts) - counts)[:, None] + np.arange(nics) % counts[:, None]]


def _lay_cables(trunks: Integers, switch_of: Integers, switches: int) -> tuple[Cabling, Integers]:
    """The port tables, and each NIC's port on its switch. Ports to switches come first."""
    nodes, nics = switch_of.shape
    ends = np.concatenate([trunks.ravel(), switch_of.ravel()])
    counts = np.bincount(ends, minlength=switches)
    ports = np.argsort(np.argsort(ends, kind="stable")) - (np.cumsum(counts) - counts)[ends]
    trunk_ports, nic_ports = np.split(ports, [trunks.size])
    cabling = Cabling((nodes, nics), *((1, count) for count in counts.tolist()))
    one, other = nodes + trunks.T
    cabling.join((one, trunk_ports[::2]), (other, trunk_ports[1::2]), SWITCH_LINK)
    nic_ports = nic_ports.reshape(nodes, nics)
    node, nic = np.ogrid[:nodes, :nics]
    cabling.join((node, nic), (nodes + switch_of, nic_ports), LINK)
    return cabling, nic_ports
