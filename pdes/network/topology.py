"""A network's wiring: its vertices, their ports and the cables between them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdes.common.limits import MAX_NODES
from pdes.errors import InputError
from pdes.network.keys import Link

# Link classes. Each takes what its keys leave out from the one before.
LINK, SWITCH_LINK, GLOBAL_LINK = range(3)
MAX_PORTS = 1 << 27


@dataclass(kw_only=True, eq=False)
class Topology:
    """Vertices are numbered nodes first, then switches. Each kind of network is a subclass."""

    nodes: int
    nics: int
    # Vertex v has ports port_start[v]:port_start[v + 1].
    port_start: NDArray[np.int32]
    # The port at the other end of each port's cable, or -1.
    peer_port: NDArray[np.int32]
    link_class: NDArray[np.uint8]
    # What this kind's routing rules read, as `net.wiring`.
    wiring: NDArray[np.int64]
    shape: tuple[int, ...] | None = None
    # Its nodes in the order in which a job sees them, if that is not their own. It may skip some.
    logical_order: NDArray[np.int64] | None = None
    notices: list[str] = field(default_factory=list)

    # These three are filled in by `build_topology`.
    kind: str = ""
    links: tuple[Link, ...] = ()  # of each link class
    parameters: tuple[str, ...] = ()  # the keys of network.parameters that it takes

    # Whose routing rules it can use.
    family: ClassVar[str]
    default_routing: ClassVar[str]
    # Whether nodes forward packets.
    direct: ClassVar[bool] = False
    # The hook that stands for a whole route; see `Routing`.
    minimal_route: ClassVar[Callable[..., int]]

    @property
    def vertices(self) -> int:
        return len(self.port_start) - 1

    @property
    def first_router(self) -> int:
        """The vertices from this one on forward packets."""
        return 0 if self.direct else self.nodes

    def between_routers(self, ports: NDArray[np.int64]) -> NDArray[np.int64]:
        """Those of some ports whose cables join two routers."""
        first_port = self.port_start[self.first_router]
        return ports[np.minimum(ports, self.peer_port[ports]) >= first_port]

    def goals_at_risk(
        self, failed_ports: NDArray[np.int64]
    ) -> Iterator[tuple[int, NDArray[np.int64]]]:
        """Routers with nodes, in order, each with the failed ports that may put it further off."""
        goals = np.unique(vertex_of(self, self.peer_port[: self.port_start[self.nodes]]))
        return ((goal, failed_ports) for goal in goals.tolist())

    @property
    def bandwidths(self) -> list[float]:
        return [link.bandwidth or np.inf for link in self.links]

    def hops(self, a: ArrayLike, b: ArrayLike) -> NDArray[np.int64]:
        """Links on the minimal route from the first NIC of each node a to that of node b."""
        raise NotImplementedError

    def first_nodes(self, count: int) -> NDArray[np.int32]:
        """What a job gets by default."""
        order = np.arange(count) if self.logical_order is None else self.logical_order[:count]
        return order.astype(np.int32)

    def heights(self) -> NDArray[np.int64]:
        """Each vertex's place in the order that paths.py needs. Nodes are below switches."""
        return np.arange(self.vertices)

    def leg_channels(self) -> int:
        """One more than the most turns from descending to climbing on a minimal route."""
        raise NotImplementedError

    def anchors_at(self, nics: NDArray[np.int64]) -> NDArray[np.int64]:
        """The nodes of some NICs, which are counted through the network and need not be fitted."""
        return np.minimum(nics // self.nics, self.nodes - 1)

    def anchors(self) -> NDArray[np.int64]:
        """For each switch, a node near it."""
        return np.zeros(0, np.int64)

    def diameter(self) -> int:
        raise NotImplementedError

    def bisection(self) -> tuple[float, bool]:
        """Bytes a second, one way, between two halves of the nodes; and whether that is exact."""
        raise NotImplementedError

    def switch_count(self) -> int:
        return self.vertices - self.nodes

    def summary(self) -> dict[str, Any]:
        """The bisection bandwidth is None if it is unlimited."""
        bandwidth, is_exact = self.bisection()
        return {
            "nodes": self.nodes,
            "switches": self.switch_count(),
            "cables": int(np.count_nonzero(self.peer_port >= 0)) // 2,
            "diameter": self.diameter(),
            "bisection_bandwidth": float(bandwidth) if np.isfinite(bandwidth) else None,
            "bisection_is_estimate": not is_exact,
        }

    def switch_rows(self) -> NDArray[np.int64]:
        """The first vertex of each level or group, by which switches are named; then the end."""
        return np.array([self.vertices])

    def vertex_name(self, vertex: int) -> str:
        if vertex < self.nodes:
            return f"node {vertex}"
        rows = self.switch_rows()
        row = np.searchsorted(rows, vertex, "right") - 1
        return f"switch {row}.{vertex - rows[row]}"

    def find_vertex(self, name: str) -> int:
        text, rows = str(name).strip().lower(), self.switch_rows()
        node = re.fullmatch(r"(?:node)?[ _-]?(\d{1,9})", text)
        if node and int(node[1]) < self.nodes:
            return int(node[1])
        if switch := re.fullmatch(r"switch[ _-]?(\d{1,9})\.(\d{1,9})", text):
            row, index = int(switch[1]), int(switch[2])
            if row + 1 < len(rows) and rows[row] + index < rows[row + 1]:
                return int(rows[row]) + index
        ranges = [(0, self.nodes), (self.nodes, self.vertices)]
        known = [f"{self.vertex_name(a)} to {self.vertex_name(b - 1)}" for a, b in ranges if a < b]
        raise InputError(f"the network has no {name!r}: it has {' and '.join(known)}")


def vertex_of(topology: Topology, ports: NDArray[np.integer] | int) -> NDArray[np.int64]:
    starts = topology.port_start
    if np.size(ports) > starts[-1] // 2:  # a table of all the ports costs less than these searches
        vertices = np.repeat(np.r_[: topology.vertices, -1], np.r_[np.diff(starts), 1])
        return np.asarray(vertices[ports])
    return np.asarray(np.searchsorted(starts, ports, "right") - 1)


class Cabling:
    """Port tables under construction."""

    def __init__(self, *runs: tuple[Any, Any]) -> None:
        """Each run is a number of vertices and the ports that each has. The nodes come first."""
        check_size(runs[0][0], sum(count * ports for count, ports in runs))
        vertex_counts, port_counts = zip(*runs, strict=True)
        self.port_start = np.zeros(sum(vertex_counts) + 1, np.int32)
        np.cumsum(np.repeat(port_counts, vertex_counts), out=self.port_start[1:])
        self.peer_port = np.full(self.port_start[-1], -1, np.int32)
        self.link_class = np.zeros(self.port_start[-1], np.uint8)

    def join(self, one: tuple[Any, Any], other: tuple[Any, Any], link_class: Any) -> None:
        """Lay cables between two arrays of ends, each given as (vertices, their ports)."""
        a, b = (self.port_start[vertices] + ports for vertices, ports in (one, other))
        a, b = np.broadcast_arrays(a, b)
        self.peer_port[a], self.peer_port[b] = b, a
        self.link_class[a] = self.link_class[b] = link_class

    def tables(self) -> dict[str, Any]:
        return vars(self)


def check_size(nodes: int, ports: int) -> None:
    for count, limit, what in ((nodes, MAX_NODES, "nodes"), (ports, MAX_PORTS, "ports")):
        if count > limit:
            raise InputError(f"the network has {count:,} {what}, and the limit is {limit:,}")
