"""HyperX: switches on a grid, each joined to all that differ from it in just one coordinate.

Switches are numbered with the first dimension fastest. A switch's ports lead to its NICs, and then,
for each dimension in turn, to each coordinate of that dimension (its own has no cable).
Ahn et al., "HyperX: topology, routing, and packaging of efficient large-scale networks", SC 2009.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdes.common.sections import Count, Counts
from pdes.jit import inline
from pdes.network.events import Packet
from pdes.network.fabric import Fabric
from pdes.network.keys import FittedKeys
from pdes.network.routing import distance_on, way_on
from pdes.network.rule_helpers import DIVISOR_WORDS, arrive_by_switches, divide, divisor
from pdes.network.topologies.filled_in_order import FilledInOrder, attach_nodes
from pdes.network.topology import SWITCH_LINK, Cabling
from pdes.plugins import routing_rule, topology

# The words of the wiring. The last is a divisor, and so is the size of each dimension after it.
NODES, NICS, SWITCH_NICS, SIZES = 0, 1, 2, 5


class HyperXKeys(FittedKeys):
    shape: Counts | None = None
    """HyperX: switches along each dimension."""
    nics_per_switch: Count | None = None
    """HyperX: the same."""


@inline
def _attachment(net: Fabric, node: int, nic: int) -> tuple[int, int]:
    """A NIC's switch, counted from the first, and its port there."""
    return divide(node * net.wiring[NICS] + nic, net.wiring, SWITCH_NICS)


@inline
def _route(net: Fabric, switch: int, end_switch: int, choice: int) -> tuple[int, int]:
    """Minimal port number `choice` towards another switch, and how many links away that is."""
    port, links, dimension_ports = -1, 0, net.wiring[SWITCH_NICS]
    for at in range(SIZES, len(net.wiring), DIVISOR_WORDS):
        switch, coordinate = divide(switch, net.wiring, at)
        end_switch, end_coordinate = divide(end_switch, net.wiring, at)
        if coordinate != end_coordinate:
            port = dimension_ports + end_coordinate if links == choice else port
            links += 1
        dimension_ports += net.wiring[at]
    return port, links


@routing_rule("minimal", "hyperx", single_path=True)
def minimal(net: Fabric, here: int, packet: Packet) -> int:
    """One hop in each dimension, in order. No route turns back, so one channel cannot deadlock."""
    packet.channel = 0
    last, exit_port = _attachment(net, packet.target, packet.nic)
    port, links = _route(net, here - net.wiring[NODES], last, 0)
    return port if links else exit_port


def minimal_route(net: Fabric, here: int, packet: Packet) -> int:
    start, end = _attachment(net, here, packet.nic), _attachment(net, packet.target, packet.nic)
    return arrive_by_switches(net, packet, _route(net, start[0], end[0], 0)[1], 0)


@distance_on("hyperx")
def distance(net: Fabric, switch: int, goal: int) -> int:
    return _route(net, switch - net.wiring[NODES], goal - net.wiring[NODES], 0)[1]


@way_on("hyperx")
def way(net: Fabric, here: int, goal: int, choice: int, packet: Packet) -> int:
    """Any dimension that is still wrong can be put right first."""
    switch, end_switch = here - net.wiring[NODES], goal - net.wiring[NODES]
    return _route(net, switch, end_switch, choice % _route(net, switch, end_switch, 0)[1])[0]


@dataclass(kw_only=True, eq=False)
class HyperX(FilledInOrder):
    sides: list[int]

    family = "hyperx"
    default_routing = "minimal"
    minimal_route = minimal_route

    def hops(self, a: ArrayLike, b: ArrayLike) -> NDArray[np.int64]:
        start, end = (np.unravel_index(self.switch_of(n), self.sides, order="F") for n in (a, b))
        links = sum(one != other for one, other in zip(start, end, strict=True))
        return np.where(np.equal(a, b), 0, 2 + links)

    def leg_channels(self) -> int:
        return 1 + sum(side > 1 for side in self.sides) // 2

    def switch_rows(self) -> NDArray[np.int64]:
        return np.arange(self.nodes, self.vertices + 1, self.sides[0])

    def bisection(self) -> tuple[float, bool]:
        """The least of the NICs' own links and a cut across each dimension."""
        sides = [side for side in self.sides if side > 1]
        cables = [self.switch_count() // side * (side**2 // 4) for side in sides]
        # Such a cut halves the nodes only if the side is even and every switch is full.
        is_full = self.nodes * self.nics == self.switch_count() * self.nics_per_switch
        is_exact = all(side % 2 == 0 and is_full for side in sides)
        return self.narrowest(count * self.bandwidths[SWITCH_LINK] for count in cables), is_exact


@topology("hyperx")
def hyperx(network: HyperXKeys) -> HyperX:
    # Not checked when the machine loads: a plug-in may take this name, and need other keys.
    network.require({"shape", "nics_per_switch"})
    assert network.shape and network.nics_per_switch
    sides, switch_nics, nics = network.shape, network.nics_per_switch, network.nic.count
    switches = math.prod(sides)
    nodes = network.fitted_nodes(switches * switch_nics // nics)
    cabling = Cabling((nodes, nics), (switches, switch_nics + sum(sides)))
    attach_nodes(cabling, nodes, nics, switch_nics)

    wiring = [nodes, nics, *divisor(switch_nics)]
    stride, first_port = 1, switch_nics
    for side in sides:
        lines = nodes + np.flatnonzero(np.arange(switches) // stride % side == 0)[:, None]
        one, other = np.triu_indices(side, 1)
        ends = (
            (lines + one * stride, first_port + other),
            (lines + other * stride, first_port + one),
        )
        cabling.join(*ends, SWITCH_LINK)
        wiring += divisor(side)
        stride, first_port = stride * side, first_port + side
    return HyperX(
        nodes=nodes,
        nics=nics,
        sides=sides,
        nics_per_switch=switch_nics,
        wiring=np.array(wiring, np.int64),
        **cabling.tables(),
    )
