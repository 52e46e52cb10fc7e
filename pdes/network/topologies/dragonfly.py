"""Dragonflies: every pair of switches in a group is joined, and so is every pair of groups.

A switch's ports lead to its NICs, then to each switch of its group (its own has no cable), then to
other groups. A group's global links are dealt round its switches, in order of how far ahead the
other group is.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdes.common.limits import MAX_NODES
from pdes.common.records import Array
from pdes.common.sections import Count
from pdes.errors import InputError
from pdes.jit import entry, inline
from pdes.network.events import Packet
from pdes.network.fabric import Fabric, random_below
from pdes.network.keys import Link, RadixKeys
from pdes.network.routing import Behaviour, distance_on, way_on, with_behaviour
from pdes.network.rule_helpers import (
    STRAIGHT,
    UNDECIDED,
    arrive_by_switches,
    divide,
    divisor,
    queueing_ps,
    wrapped,
)
from pdes.network.topologies.filled_in_order import FilledInOrder, attach_nodes
from pdes.network.topology import GLOBAL_LINK, SWITCH_LINK, Cabling
from pdes.plugins import routing_rule, topology

# The words of the wiring. The last three are divisors.
NODES, NICS, GROUPS, SWITCH_NICS, GROUP_SWITCHES, PAIR_LINKS = 0, 1, 2, 3, 6, 9


class DragonflyKeys(RadixKeys):
    groups: Count | None = None
    """Dragonfly: groups of switches."""
    switches_per_group: Count | None = None
    """Dragonfly: they are joined all to all."""
    nics_per_switch: Count | None = None
    """Dragonfly: node-facing ports of a switch."""
    links_between_groups: Count | None = None
    """Dragonfly: global links between each pair of groups."""
    global_link: Link | None = None
    """Dragonfly: links between groups. What it leaves out comes from `switch_link`."""

    needed: ClassVar[set[str]] = {"groups", "switches_per_group", "nics_per_switch"}
    detailed: ClassVar[set[str]] = needed | {"links_between_groups"}

    @classmethod
    def check(cls, network: Self) -> None:
        super().check(network)
        if math.prod(getattr(network, key) or 1 for key in cls.needed) > MAX_NODES:
            raise InputError(f"network.groups makes more than the limit of {MAX_NODES:,} NICs")


@inline
def _attachment(wiring: Array[int], node: int, nic: int) -> tuple[int, int]:
    switch, port = divide(node * wiring[NICS] + nic, wiring, SWITCH_NICS)
    return wiring[NODES] + switch, port


@inline
def _place(wiring: Array[int], switch: int) -> tuple[int, int]:
    """A switch's group, and its number there."""
    return divide(switch - wiring[NODES], wiring, GROUP_SWITCHES)


@inline
def global_link(wiring: Array[int], ahead: int, member: int, flow: int) -> int:
    """Which of its group's global links a switch uses for a flow: its own, if it has any."""
    links, switches = wiring[PAIR_LINKS], wiring[GROUP_SWITCHES]
    first = (ahead - 1) * links
    own = wrapped(member - divide(first, wiring, GROUP_SWITCHES)[1], switches)
    if own >= links:
        return first + divide(flow, wiring, PAIR_LINKS)[1]
    if own + switches < links:
        own += flow % ((links - own - 1) // switches + 1) * switches
    return first + own


@inline
def _links_between(wiring: Array[int], start: int, end: int, flow: int) -> tuple[int, int]:
    """The local and the global links on the minimal route between two switches."""
    group, member = _place(wiring, start)
    end_group, end_member = _place(wiring, end)
    if group == end_group:
        return int(start != end), 0
    ahead = wrapped(end_group - group, wiring[GROUPS])
    link = global_link(wiring, ahead, member, flow)
    far_link = link + (wiring[GROUPS] - 2 * ahead) * wiring[PAIR_LINKS]
    leaves_from = divide(link, wiring, GROUP_SWITCHES)[1]
    lands_on = divide(far_link, wiring, GROUP_SWITCHES)[1]
    return int(leaves_from != member) + int(lands_on != end_member), 1


@inline
def group_of(net: Fabric, switch: int) -> int:
    return _place(net.wiring, switch)[0]


@inline
def last_hop(net: Fabric, packet: Packet) -> tuple[int, int]:
    """The switch that the packet's target is on, and the port that leads to it."""
    return _attachment(net.wiring, packet.target, packet.nic)


@inline
def port_towards(net: Fabric, here: int, switch: int, packet: Packet) -> int:
    """The first port of the minimal route to another switch."""
    return _first_port(net.wiring, here, switch, packet.target + packet.nic)


@inline
def _first_port(wiring: Array[int], here: int, switch: int, flow: int) -> int:
    group, member = _place(wiring, here)
    end_group, next_member = _place(wiring, switch)
    if group != end_group:
        ahead = wrapped(end_group - group, wiring[GROUPS])
        link = global_link(wiring, ahead, member, flow)
        global_port, next_member = divide(link, wiring, GROUP_SWITCHES)
        if next_member == member:
            return wiring[SWITCH_NICS] + wiring[GROUP_SWITCHES] + global_port
    return wiring[SWITCH_NICS] + next_member


@inline
def hops_between(net: Fabric, start: int, end: int, packet: Packet) -> int:
    local, between_groups = _links_between(net.wiring, start, end, packet.target + packet.nic)
    return local + between_groups


@inline
def random_switch(net: Fabric, here: int, last: int, packet: Packet) -> int:
    """Any switch but this one. If the target is in this group, so is the switch."""
    group, member = _place(net.wiring, here)
    first, count = here - member, net.wiring[GROUP_SWITCHES]
    if group != group_of(net, last):
        first, count = net.wiring[NODES], count * net.wiring[GROUPS]
    switch = first + random_below(net, here, packet, count - 1, 0)
    return switch + (switch >= here)


@inline
def _leg_channel(net: Fabric, here: int, goal: int, is_last_leg: bool) -> int:
    """Each leg has two channels, the second for the group in which it ends."""
    return 2 * is_last_leg + (group_of(net, here) == group_of(net, goal))


@inline
def _cost_ps(net: Fabric, here: int, via: int, last: int, packet: Packet) -> float:
    """The wait at the first port of the route through `via`, times the route's hops."""
    port, channel = port_towards(net, here, via, packet), _leg_channel(net, here, via, via == last)
    wait_ps = queueing_ps(net, here, port, channel, packet)
    if wait_ps == 0:
        return 0.0
    return wait_ps * (hops_between(net, here, via, packet) + hops_between(net, via, last, packet))


@inline
def _follow_via(net: Fabric, here: int, last: int, packet: Packet) -> int:
    if packet.via == here:
        packet.via = STRAIGHT
    goal = last if packet.via == STRAIGHT else packet.via
    packet.channel = _leg_channel(net, here, goal, packet.via == STRAIGHT)
    return port_towards(net, here, goal, packet)


@routing_rule("minimal", "dragonfly", channels=2, single_path=True)
def minimal(net: Fabric, here: int, packet: Packet) -> int:
    last, exit_port = last_hop(net, packet)
    packet.channel = group_of(net, here) == group_of(net, last)
    return exit_port if here == last else port_towards(net, here, last, packet)


@routing_rule("valiant", "dragonfly", channels=4)
@with_behaviour(Behaviour.DETOURS)
def valiant(net: Fabric, here: int, packet: Packet) -> int:
    """Go by way of a random switch, which turns any traffic into uniform traffic."""
    last, exit_port = last_hop(net, packet)
    if here == last:
        return exit_port
    if packet.via == UNDECIDED:
        packet.via = random_switch(net, here, last, packet)
    return _follow_via(net, here, last, packet)


@routing_rule("ugal", "dragonfly", channels=4, options={"bias_ns": 0.0})
@with_behaviour(Behaviour.DETOURS | Behaviour.WEIGHS_DETOURS)
def ugal(net: Fabric, here: int, packet: Packet) -> int:
    """At the first switch, take Valiant's route if its wait times its hops is the smaller."""
    last, exit_port = last_hop(net, packet)
    if here == last:
        return exit_port
    if packet.via == UNDECIDED:
        packet.via = STRAIGHT
        straight_ps = _cost_ps(net, here, last, last, packet)
        if straight_ps > 0:
            via = random_switch(net, here, last, packet)
            if _cost_ps(net, here, via, last, packet) + 1000 * net.options[0] < straight_ps:
                packet.via = via
    return _follow_via(net, here, last, packet)


def minimal_route(net: Fabric, here: int, packet: Packet) -> int:
    start, end = _attachment(net.wiring, here, packet.nic)[0], last_hop(net, packet)[0]
    local, between_groups = _links_between(net.wiring, start, end, packet.target + packet.nic)
    return arrive_by_switches(net, packet, local, between_groups)


@distance_on("dragonfly")
def distance(net: Fabric, switch: int, goal: int) -> int:
    """Wherever a global link lands, a local one is counted after it."""
    group, member = _place(net.wiring, switch)
    ahead = wrapped(group_of(net, goal) - group, net.wiring[GROUPS])
    if ahead == 0:
        return int(switch != goal)
    link = global_link(net.wiring, ahead, member, 0)
    return 2 if divide(link, net.wiring, GROUP_SWITCHES)[1] == member else 3


@way_on("dragonfly")
def way(net: Fabric, here: int, goal: int, choice: int, packet: Packet) -> int:
    return _first_port(net.wiring, here, goal, choice)


@entry
def count_hops(wiring: Array[int], ends: NDArray[np.int64], hops: NDArray[np.int64]) -> None:
    for index in range(len(hops)):
        source, target = ends[0, index], ends[1, index]
        start, end = _attachment(wiring, source, 0)[0], _attachment(wiring, target, 0)[0]
        local, between_groups = _links_between(wiring, start, end, target)
        hops[index] = 0 if source == target else 2 + local + between_groups


# Two node links, a global link, and a local link at each end of that.
MOST_MINIMAL_HOPS = 5


@dataclass(kw_only=True, eq=False)
class Dragonfly(FilledInOrder):
    groups: int
    switches_per_group: int
    links_between_groups: int

    family = "dragonfly"
    default_routing = "ugal"
    minimal_route = minimal_route

    def hops(self, a: ArrayLike, b: ArrayLike) -> NDArray[np.int64]:
        ends = np.array(np.broadcast_arrays(a, b), np.int64)
        hops = np.empty(ends.shape[1:], np.int64)
        count_hops(cast("Array[int]", self.wiring), ends.reshape(2, -1), hops.reshape(-1))
        return hops

    def leg_channels(self) -> int:
        return 2

    def switch_rows(self) -> NDArray[np.int64]:
        return np.arange(self.nodes, self.vertices + 1, self.switches_per_group)

    def diameter(self) -> int:
        """The longest minimal route. Every group is wired alike, so the first stands for all."""
        group_nics = self.switches_per_group * self.nics_per_switch
        step = max(self.nics_per_switch // self.nics, 1)
        sources = range(0, min(math.ceil(group_nics / self.nics), self.nodes), step)
        longest = 0
        for source in sources:
            longest = max(longest, int(self.hops(source, np.arange(self.nodes)).max()))
            if longest == MOST_MINIMAL_HOPS:
                break
        return longest

    def bisection(self) -> tuple[float, bool]:
        switches, cuts = self.switches_per_group, []
        if self.groups > 1:
            cables = self.groups**2 // 4 * self.links_between_groups
            cuts.append(cables * self.bandwidths[GLOBAL_LINK])
        elif switches > 1:
            cuts.append(switches**2 // 4 * self.bandwidths[SWITCH_LINK])
        return self.narrowest(cuts), self.nodes == 1


@topology("dragonfly")
def dragonfly(network: DragonflyKeys) -> Dragonfly:
    groups, switches, switch_nics, links = (_from_radix if network.radix else _as_given)(network)
    nics = network.nic.count
    nodes = network.fitted_nodes(groups * switches * switch_nics // nics)
    first_global = switch_nics + switches
    ports = first_global + math.ceil((groups - 1) * links / switches)
    cabling = Cabling((nodes, nics), (groups * switches, ports))

    attach_nodes(cabling, nodes, nics, switch_nics)

    one, other = np.triu_indices(switches, 1)
    first = nodes + np.arange(groups)[:, None] * switches
    cabling.join(
        (first + one, switch_nics + other), (first + other, switch_nics + one), SWITCH_LINK
    )
    join_groups(cabling, first.ravel(), switches, first_global, links)

    wiring = [nodes, nics, groups, *divisor(switch_nics), *divisor(switches), *divisor(links)]
    result = Dragonfly(
        nodes=nodes,
        nics=nics,
        groups=groups,
        switches_per_group=switches,
        nics_per_switch=switch_nics,
        links_between_groups=links,
        wiring=np.array(wiring, np.int64),
        **cabling.tables(),
    )
    if not network.links_between_groups:
        result.notices.append(
            f"The dragonfly is built with groups: {groups}, switches_per_group: {switches}, "
            f"nics_per_switch: {switch_nics}, links_between_groups: {links}."
        )
    return result


def join_groups(
    cabling: Cabling, firsts: NDArray[np.int64], switches: int, first_port: int, links: int
) -> None:
    """Deal each group's global links round its `switches`, which start at its entry in `firsts`."""
    groups = len(firsts)
    group, link = np.ogrid[:groups, : (groups - 1) * links]
    ahead = link // links + 1
    port, member = np.divmod(link, switches)
    far_port, far_member = np.divmod(link + (groups - 2 * ahead) * links, switches)
    far_end = (firsts[(group + ahead) % groups] + far_member, first_port + far_port)
    cabling.join((firsts[group] + member, first_port + port), far_end, GLOBAL_LINK)


def balanced_links(groups: int, switches: int, switch_nics: int, taper: float = 1.0) -> int:
    """Links between two groups that give a group one global link for every `taper` NICs."""
    return max(round(switches * switch_nics / taper / max(groups - 1, 1)), 1)


def _as_given(network: DragonflyKeys) -> list[int]:
    groups, switches, nics = network.groups, network.switches_per_group, network.nics_per_switch
    assert groups and switches and nics, "checked when the machine is loaded"
    links = network.links_between_groups or balanced_links(groups, switches, nics)
    return [groups, switches, nics, links]


def _from_radix(network: DragonflyKeys) -> list[int]:
    """The balanced design: a quarter of the ports for NICs, half local, and the rest global."""
    nodes, radix = network.nodes, network.radix
    assert nodes and radix, "checked when the machine is loaded"
    endpoints = nodes * network.nic.count
    switch_nics = max((radix + 1) // 4, 1)
    switches = min(2 * switch_nics, math.ceil(endpoints / switch_nics))
    groups = math.ceil(endpoints / (switches * switch_nics))
    if groups == 1:
        return [1, switches, switch_nics, 1]
    spare_ports = radix - switch_nics - (switches - 1)
    wanted = balanced_links(groups, switches, switch_nics, network.taper or 1.0)
    links = min(wanted, switches * spare_ports // (groups - 1))
    if links < 1:
        raise InputError(f"network.radix {radix} is too small for a dragonfly of {nodes:,} nodes")
    return [groups, switches, switch_nics, links]
