"""Tori and meshes of any number of dimensions.

Nodes are numbered with the first dimension fastest. Port 2d leads up dimension d, and port 2d + 1
down it. A wrapped dimension of two nodes joins them with two cables.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdes.common.limits import MAX_NODES
from pdes.common.sections import Counts, Section
from pdes.errors import InputError
from pdes.jit import inline
from pdes.network.events import IN_ORDER, Packet
from pdes.network.fabric import Fabric, credits_in_use, has_credit, has_failed
from pdes.network.keys import NetworkKeys, Unchecked, changes_topology, topology_named, without
from pdes.network.routing import FULLNESS_LEVELS, Behaviour, distance_on, way_on, with_behaviour
from pdes.network.rule_helpers import divide, divisor, load_ps
from pdes.network.topologies.logical_torus import check_folding, fold, shape_text
from pdes.network.topology import LINK, Cabling, Topology
from pdes.plugins import routing_rule, topology

# The wiring has these words for each dimension: its size as a divisor, and whether it wraps.
WRAPS, WORDS = 3, 4
ADAPTIVE_CHANNEL = 2
MAX_HOPS = np.iinfo(np.int16).max


class Partition(Section):
    shape: Counts
    """Nodes along each dimension."""
    wrap: bool | list[bool] = True
    """Which dimensions close into a ring."""
    folded: bool = False
    """The shape is a logical torus, which is folded into the machine's own dimensions."""


class MeshKeys(NetworkKeys):
    shape: Counts | None = None
    """Torus and mesh: nodes along each dimension."""
    partitions: list[Partition] = []
    """Torus and mesh: a job gets the smallest of these that holds it, or else the machine."""

    needed: ClassVar[set[str]] = {"shape"}

    @classmethod
    def check(cls, network: Self) -> None:
        super().check(network)
        assert network.shape
        _check_grid("network", network.shape, getattr(network, "wrap", None), MAX_NODES)
        for index, partition in enumerate(network.partitions):
            key = f"network.partitions.{index}"
            _check_grid(key, partition.shape, partition.wrap, math.prod(network.shape))
            wraps = "wrap" in partition.model_fields_set and np.any(partition.wrap)
            if wraps and "wrap" not in cls.model_fields:
                raise InputError(f"{key}.wrap means nothing for a mesh; use a torus")
            if partition.folded:
                check_folding(key, tuple(partition.shape), partition.wrap, tuple(network.shape))

    @classmethod
    def inherited(cls, old: Unchecked, new: Unchecked) -> dict[str, object]:
        """A torus keeps its shape when it becomes a mesh, and a new shape has no partitions."""
        if topology_named(old) not in ("torus", "mesh"):
            kept = super().inherited(old, new)
            if isinstance(nic := kept.get("nic"), dict):
                kept["nic"] = without(nic, {"stripe_from"})
            return kept
        changed, reshaped = changes_topology(old, new), new.get("shape") is not None
        kept = without(old, {"partitions"} if reshaped else set())
        if changed or (reshaped and isinstance(old.get("wrap"), list)):
            kept.pop("wrap", None)
        partitions = kept.get("partitions")
        if isinstance(partitions, list) and (changed or new.get("wrap") is not None):
            wrap = {"wrap": new.get("wrap", topology_named(old, new) == "torus")}
            kept["partitions"] = [p | wrap if isinstance(p, dict) else p for p in partitions]
        return kept


class TorusKeys(MeshKeys):
    wrap: bool | list[bool] | None = None
    """Torus: which dimensions close into a ring."""


def _check_grid(key: str, shape: list[int], wrap: bool | list[bool] | None, limit: int) -> None:
    if math.prod(shape) > limit:
        raise InputError(f"{key}.shape has {math.prod(shape):,} nodes, and can have {limit:,}")
    if isinstance(wrap, list) and len(wrap) != len(shape):
        raise InputError(f"{key}.wrap has {len(wrap)} entries for {len(shape)} dimensions")


@inline
def dimensions(net: Fabric) -> int:
    return len(net.wiring) >> 2


@inline
def split_coordinate(net: Fabric, dimension: int, number: int) -> tuple[int, int]:
    """Split the next coordinate off a node's number: return the rest, and the coordinate."""
    return divide(number, net.wiring, WORDS * dimension)


@inline
def shortest_way(net: Fabric, dimension: int, start: int, end: int) -> tuple[int, int]:
    """The port and the number of hops from one coordinate to another."""
    size = net.wiring[WORDS * dimension]
    hops, is_down = abs(end - start), end < start
    if net.wiring[WORDS * dimension + WRAPS]:
        if 2 * hops > size:
            hops, is_down = size - hops, not is_down
        elif 2 * hops == size:
            is_down = start & 1 == 1  # so that both ways round carry the same load
    return 2 * dimension + is_down, hops


@inline
def ways_round(net: Fabric, dimension: int, hops: int) -> int:
    """How many ports are minimal: two for a target that is exactly half way round a ring."""
    at = WORDS * dimension
    return 1 + (2 * hops == net.wiring[at] and net.wiring[at + WRAPS] == 1)


@inline
def dateline_channel(port: int, start: int, end: int) -> int:
    """Channel 1 is for packets with a wrap-around link ahead."""
    return (port & 1) ^ (end < start)


@routing_rule("dimension-order", "torus", channels=2, single_path=True)
@inline
def dimension_order(net: Fabric, here: int, packet: Packet) -> int:
    """Finish each dimension in turn."""
    here_rest, target_rest = here, packet.target + 0
    for dimension in range(dimensions(net)):
        here_rest, start = split_coordinate(net, dimension, here_rest)
        target_rest, end = split_coordinate(net, dimension, target_rest)
        if start != end:
            port, _ = shortest_way(net, dimension, start, end)
            packet.channel = dateline_channel(port, start, end)
            return port
    return -1


@routing_rule("adaptive", "torus", channels=3)
def adaptive(net: Fabric, here: int, packet: Packet) -> int:
    """The least busy minimal port with room beyond it, or else escape in dimension order."""
    best_port, best_ps, best_hops = -1, np.inf, MAX_HOPS
    here_rest, target_rest = here, packet.target + 0
    for dimension in range(dimensions(net)):
        here_rest, start = split_coordinate(net, dimension, here_rest)
        target_rest, end = split_coordinate(net, dimension, target_rest)
        if start == end:
            continue
        first, hops = shortest_way(net, dimension, start, end)
        for turn in range(ways_round(net, dimension, hops)):
            port = first ^ turn
            wait_ps = load_ps(net, here, port)
            # Going where most hops are left keeps the most choices open.
            is_better = wait_ps < best_ps or (wait_ps == best_ps and hops > best_hops)
            if is_better and has_credit(net, here, port, ADAPTIVE_CHANNEL, packet):
                best_port, best_ps, best_hops = port, wait_ps, hops
    if best_port < 0:
        return dimension_order(net, here, packet)
    packet.channel = ADAPTIVE_CHANNEL
    return best_port


@routing_rule("shortest-queue", "torus", channels=3)
@with_behaviour(Behaviour.WEIGHS_FULLNESS)
def shortest_queue(net: Fabric, here: int, packet: Packet) -> int:
    """As on Blue Gene: the minimal port with the emptiest buffer beyond it, then the most hops.

    The escape takes the longest dimension first. Its links are the bottleneck, and packets that
    waited for them in the other dimensions' buffers would block those too.
    """
    best_port, best_cost = -1, (FULLNESS_LEVELS + 1) * MAX_HOPS
    escape_port, escape_channel, longest = -1, 0, 0
    here_rest, target_rest = here, packet.target + 0
    for dimension in range(dimensions(net)):
        here_rest, start = split_coordinate(net, dimension, here_rest)
        target_rest, end = split_coordinate(net, dimension, target_rest)
        if start == end:
            continue
        first, hops = shortest_way(net, dimension, start, end)
        size = net.wiring[WORDS * dimension]
        if size > longest:
            escape_port, escape_channel, longest = first, dateline_channel(first, start, end), size
        for turn in range(ways_round(net, dimension, hops)):
            port = first ^ turn
            used = credits_in_use(net, here, port, ADAPTIVE_CHANNEL)
            cost = used * FULLNESS_LEVELS // (net.links[LINK].buffer_bytes + 1) * MAX_HOPS - hops
            is_better = cost < best_cost and not has_failed(net, here, port)
            if is_better and has_credit(net, here, port, ADAPTIVE_CHANNEL, packet):
                best_port, best_cost = port, cost
    packet.channel = escape_channel if best_port < 0 else ADAPTIVE_CHANNEL
    return escape_port if best_port < 0 else best_port


def minimal_route(net: Fabric, here: int, packet: Packet) -> int:
    first_port, total, ways, ports = -1, 0, 0, 0
    here_rest, target_rest = here, packet.target + 0
    for dimension in range(dimensions(net)):
        here_rest, start = split_coordinate(net, dimension, here_rest)
        target_rest, end = split_coordinate(net, dimension, target_rest)
        if start != end:
            port, hops = shortest_way(net, dimension, start, end)
            first_port = port if total == 0 else first_port
            total += hops
            ways += ways_round(net, dimension, hops)
            ports |= (1 << port | 1 << (port ^ (ways_round(net, dimension, hops) - 1))) & 0x3FFFFFFF
            packet.in_port = net.port_start[packet.target] + (port ^ 1)
    packet.hops, packet.via = total, ports
    packet.traits |= IN_ORDER * (total == ways == 1)
    packet.flight_ps = total * net.links[LINK].latency_ps
    return first_port


@distance_on("torus")
def distance(net: Fabric, node: int, goal: int) -> int:
    total = 0
    for dimension in range(dimensions(net)):
        node, start = split_coordinate(net, dimension, node)
        goal, end = split_coordinate(net, dimension, goal)
        total += shortest_way(net, dimension, start, end)[1]
    return total


@way_on("torus")
def way(net: Fabric, here: int, goal: int, choice: int, packet: Packet) -> int:
    """Take the dimensions in any order, but finish each, so that a route turns only a few times."""
    begun = (packet.in_port - net.port_start[here]) >> 1 if packet.hops else -1
    port, count = _minimal_port(net, here, goal, begun, 0)
    return port if count == 1 else _minimal_port(net, here, goal, begun, choice % count)[0]


@inline
def _minimal_port(net: Fabric, node: int, goal: int, begun: int, choice: int) -> tuple[int, int]:
    """Minimal port number `choice`, and how many there are. Only one, until `begun` is done."""
    port, count = -1, 0
    for dimension in range(dimensions(net)):
        node, start = split_coordinate(net, dimension, node)
        goal, end = split_coordinate(net, dimension, goal)
        if start != end:
            first, hops = shortest_way(net, dimension, start, end)
            if dimension == begun:
                return first, 1
            port = first ^ (choice - count) if choice >= count else port
            count += ways_round(net, dimension, hops)
    return port, count


@dataclass(kw_only=True, eq=False)
class Torus(Topology):
    shape: tuple[int, ...]
    wrap: tuple[bool, ...]

    family = "torus"
    default_routing = "dimension-order"
    direct = True
    minimal_route = minimal_route

    def hops(self, a: ArrayLike, b: ArrayLike) -> NDArray[np.int64]:
        total = np.zeros((), np.int32)
        a_rest, b_rest = np.asarray(a, np.int32), np.asarray(b, np.int32)
        for size, wraps in zip(self.shape, self.wrap, strict=True):
            # NumPy divides by a constant several times faster than it takes a remainder.
            a_next, b_next = a_rest // size, b_rest // size
            apart = np.abs(a_rest - b_rest - (a_next - b_next) * size)
            total = total + (np.minimum(apart, size - apart) if wraps else apart)
            a_rest, b_rest = a_next, b_next
        return np.asarray(total, np.int64)

    def leg_channels(self) -> int:
        """A route can turn upwards once in a ring, and once between any two dimensions."""
        wraps = [wraps for size, wraps in zip(self.shape, self.wrap, strict=True) if size > 1]
        return 1 + sum(wraps) + len(wraps) // 2

    def goals_at_risk(
        self, failed_ports: NDArray[np.int64]
    ) -> Iterator[tuple[int, NDArray[np.int64]]]:
        """A goal is safe from a node's failures if it is apart in a dimension that has none."""
        grid = np.arange(self.nodes).reshape(self.shape, order="F")
        nodes, ports = np.divmod(failed_ports, 2 * len(self.shape))
        risks: defaultdict[int, list[int]] = defaultdict(list)
        for node in np.unique(nodes):
            own = slice(*np.searchsorted(nodes, [node, node + 1]))
            place = enumerate(np.unravel_index(node, self.shape, order="F"))
            span = tuple(slice(None) if axis in ports[own] // 2 else at for axis, at in place)
            own_ports = failed_ports[own].tolist()
            for goal in grid[span].ravel().tolist():
                risks[goal] += own_ports
        return ((goal, np.array(risks[goal])) for goal in sorted(risks))

    def diameter(self) -> int:
        sides = zip(self.shape, self.wrap, strict=True)
        return sum(size // 2 if wraps else size - 1 for size, wraps in sides)

    def bisection(self) -> tuple[float, bool]:
        sides = zip(self.shape, self.wrap, strict=True)
        cuts = [(self.nodes // size * (1 + wraps), size % 2) for size, wraps in sides if size > 1]
        if not cuts:
            return 0.0, True
        cables, is_uneven = min(cuts)
        return cables * self.bandwidths[LINK], not is_uneven


@topology("torus")
def torus(network: TorusKeys, nodes_needed: int | None) -> Torus:
    assert network.shape
    whole = Partition.model_construct(
        shape=network.shape, wrap=network.wrap or network.wrap is None
    )
    return _grid(network, whole, nodes_needed, may_wrap=True)


@topology("mesh")
def mesh(network: MeshKeys, nodes_needed: int | None) -> Torus:
    assert network.shape
    return _grid(
        network, Partition.model_construct(shape=network.shape), nodes_needed, may_wrap=False
    )


def _grid(network: MeshKeys, whole: Partition, nodes_needed: int | None, may_wrap: bool) -> Torus:
    enough = [part for part in network.partitions if _size(part) >= (nodes_needed or math.inf)]
    part, order = min([whole, *enough], key=_size), None
    logical = tuple(part.shape)
    if part.folded:
        box, wraps, order = fold(logical, tuple(whole.shape), part.wrap and whole.wrap)
        part = Partition.model_construct(shape=box, wrap=wraps)
    shape, nodes = tuple(part.shape), math.prod(part.shape)
    wrap = part.wrap if isinstance(part.wrap, list) else [part.wrap] * len(shape)
    wrap = [wraps and size > 1 and may_wrap for size, wraps in zip(shape, wrap, strict=True)]

    cabling = Cabling((nodes, 2 * len(shape)))
    peers = cabling.peer_port.reshape(*shape[::-1], len(shape), 2)
    first_ports = cabling.port_start[:-1].reshape(shape[::-1])
    wiring = []
    for dimension, size in enumerate(shape):
        axis = len(shape) - 1 - dimension
        for is_down in (0, 1):
            ends = peers[..., dimension, is_down]
            ends[:] = np.roll(first_ports, 2 * is_down - 1, axis) + 2 * dimension + 1 - is_down
            if not wrap[dimension]:
                np.moveaxis(ends, axis, 0)[is_down - 1] = -1
        wiring += [*divisor(size), wrap[dimension]]

    result = Torus(
        nodes=nodes,
        nics=network.nic.count,
        shape=shape,
        wrap=tuple(wrap),
        logical_order=order,
        wiring=np.array(wiring, np.int64),
        **cabling.tables(),
    )
    if result.diameter() >= MAX_HOPS:
        raise InputError(f"network.shape: a route can have at most {MAX_HOPS - 1:,} hops")
    sides = shape_text(shape)
    if order is not None:
        seen = shape_text(logical)
        result.notices.append(f"The job gets a logical {seen} torus, folded into {sides} nodes.")
    elif part is not whole:
        result.notices.append(
            f"The job gets a {'torus' if any(wrap) else 'mesh'} of {sides} nodes."
        )
    return result


def _size(partition: Partition) -> int:
    return math.prod(partition.shape)
