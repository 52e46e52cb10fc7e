"""Dragonfly+: each group is a fat tree of two levels, and global links join the groups' spines.

A group's leaves are numbered before its spines. A leaf's ports lead to its NICs and then to each
spine. A spine's lead to each leaf and then to other groups, dealt round the spines as a dragonfly's
are round its switches.
Shpiner et al., "Dragonfly+: low cost topology for scaling datacenters", HiPINEB 2017.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pdes.common.arrays import Integers
from pdes.common.sections import Count
from pdes.jit import inline
from pdes.network.events import Packet
from pdes.network.fabric import Fabric
from pdes.network.keys import FittedKeys, Link
from pdes.network.routing import distance_on, way_on
from pdes.network.rule_helpers import arrive_by_switches, divide, divisor, wrapped
from pdes.network.topologies.dragonfly import (
    GROUP_SWITCHES,
    GROUPS,
    NICS,
    NODES,
    PAIR_LINKS,
    SWITCH_NICS,
    balanced_links,
    global_link,
    join_groups,
)
from pdes.network.topologies.filled_in_order import FilledInOrder
from pdes.network.topology import GLOBAL_LINK, LINK, SWITCH_LINK, Cabling, check_size
from pdes.plugins import routing_rule, topology

# The wiring starts as that of a dragonfly of the spines alone. Two more divisors follow.
SPINES, LEAVES, GROUP_SIZE = GROUP_SWITCHES, 12, 15


class DragonflyPlusKeys(FittedKeys):
    groups: Count | None = None
    """Dragonfly+: the same."""
    leaves_per_group: Count | None = None
    """Dragonfly+: the switches that have nodes."""
    spines_per_group: Count | None = None
    """Dragonfly+: each is joined to every leaf of its group. By default, as many as leaves."""
    nics_per_switch: Count | None = None
    """Dragonfly+: those of a leaf."""
    links_between_groups: Count | None = None
    """Dragonfly+: the same."""
    global_link: Link | None = None
    """Dragonfly+: the same."""


@inline
def _attachment(net: Fabric, node: int, nic: int) -> tuple[int, int]:
    """A NIC's leaf, and its port there."""
    leaf, port = divide(node * net.wiring[NICS] + nic, net.wiring, SWITCH_NICS)
    group, member = divide(leaf, net.wiring, LEAVES)
    return net.wiring[NODES] + group * net.wiring[GROUP_SIZE] + member, port


@inline
def _bearings(net: Fabric, switch: int, goal: int) -> tuple[int, int, int]:
    """How many groups ahead the goal is, its leaf there, and this spine's number (< 0: a leaf)."""
    group, member = divide(switch - net.wiring[NODES], net.wiring, GROUP_SIZE)
    goal_group, leaf = divide(goal - net.wiring[NODES], net.wiring, GROUP_SIZE)
    return wrapped(goal_group - group, net.wiring[GROUPS]), leaf, member - net.wiring[LEAVES]


@inline
def _port_towards(net: Fabric, here: int, goal: int, choice: int) -> int:
    """Up to a spine that has a link to the goal's group, across, and down."""
    wiring = net.wiring
    ahead, leaf, spine = _bearings(net, here, goal)
    if spine < 0:
        link = (ahead - 1) * wiring[PAIR_LINKS] + choice % wiring[PAIR_LINKS] if ahead else choice
        return wiring[SWITCH_NICS] + link % wiring[SPINES]
    if ahead == 0:
        return leaf
    return wiring[LEAVES] + divide(global_link(wiring, ahead, spine, choice), wiring, SPINES)[0]


@routing_rule("minimal", "dragonfly-plus", single_path=True)
def minimal(net: Fabric, here: int, packet: Packet) -> int:
    """The target's number picks the global link. No route climbs again, so one channel will do."""
    packet.channel = 0
    last, exit_port = _attachment(net, packet.target, packet.nic)
    if here == last:
        return exit_port
    choice = packet.target * net.wiring[NICS] + packet.nic
    if _bearings(net, here, last)[2] >= 0:  # the leaf has spent the lowest digit on this spine
        choice = choice % net.wiring[PAIR_LINKS] // net.wiring[SPINES]
    return _port_towards(net, here, last, choice)


@way_on("dragonfly-plus")
def way(net: Fabric, here: int, goal: int, choice: int, packet: Packet) -> int:
    return _port_towards(net, here, goal, choice)


def minimal_route(net: Fabric, here: int, packet: Packet) -> int:
    start = _attachment(net, here, packet.nic)[0]
    end = _attachment(net, packet.target, packet.nic)[0]
    return arrive_by_switches(net, packet, 2 * (start != end), _bearings(net, start, end)[0] > 0)


@distance_on("dragonfly-plus")
def distance(net: Fabric, switch: int, goal: int) -> int:
    """A spine with no link to the goal's group is counted as going by way of one of its leaves."""
    ahead, _, spine = _bearings(net, switch, goal)
    if spine < 0:
        return 3 if ahead else 2 * (switch != goal)
    if ahead == 0:
        return 1
    return 2 if global_link(net.wiring, ahead, spine, 0) % net.wiring[SPINES] == spine else 4


@dataclass(kw_only=True, eq=False)
class DragonflyPlus(FilledInOrder):
    groups: int
    leaves: int  # of a group
    spines: int
    links_between_groups: int

    family = "dragonfly-plus"
    default_routing = "minimal"
    minimal_route = minimal_route

    def hops(self, a: ArrayLike, b: ArrayLike) -> Integers:
        start, end = self.switch_of(a), self.switch_of(b)
        links = 2 * (start != end) + (start // self.leaves != end // self.leaves)
        return np.where(np.equal(a, b), 0, 2 + links)

    def leg_channels(self) -> int:
        return 1

    def heights(self) -> Integers:
        """Every spine is above every leaf."""
        vertices = np.arange(self.vertices)
        is_spine = (vertices - self.nodes) % (self.leaves + self.spines) >= self.leaves
        return vertices + self.vertices * (is_spine & (vertices >= self.nodes))

    def anchors(self) -> Integers:
        beside = np.r_[: self.leaves, np.arange(self.spines) * self.leaves // self.spines]
        leaves = np.arange(self.groups)[:, None] * self.leaves + beside
        return self.anchors_at(leaves.ravel() * self.nics_per_switch)

    def switch_rows(self) -> Integers:
        return np.arange(self.nodes, self.vertices + 1, self.leaves + self.spines)

    def diameter(self) -> int:
        return int(self.hops(0, self.nodes - 1))

    def bisection(self) -> tuple[float, bool]:
        """The least of the NICs' links, the leaves' links up, and a cut between the groups."""
        cuts = []
        if leaves := self.groups * self.leaves // 2:
            cuts.append(leaves * self.spines * self.bandwidths[SWITCH_LINK])
        if cables := self.groups**2 // 4 * self.links_between_groups:
            cuts.append(cables * self.bandwidths[GLOBAL_LINK])
        return self.narrowest(cuts), self.nodes == 1


@topology("dragonfly-plus")
def dragonfly_plus(network: DragonflyPlusKeys) -> DragonflyPlus:
    # Not checked when the machine loads: a plug-in may take this name, and need other keys.
    network.require({"groups", "leaves_per_group", "nics_per_switch"})
    groups, leaves, leaf_nics = network.groups, network.leaves_per_group, network.nics_per_switch
    assert groups and leaves and leaf_nics
    spines, nics = network.spines_per_group or leaves, network.nic.count
    links = network.links_between_groups or balanced_links(groups, leaves, leaf_nics)
    nodes = network.fitted_nodes(groups * leaves * leaf_nics // nics)
    spine_ports = leaves + math.ceil((groups - 1) * links / spines)
    check_size(nodes, groups * (leaves * (leaf_nics + spines) + spines * spine_ports))
    group_runs = [(leaves, leaf_nics + spines), (spines, spine_ports)]
    cabling = Cabling((nodes, nics), *group_runs * groups)

    firsts = nodes + np.arange(groups) * (leaves + spines)
    node, nic = np.ogrid[:nodes, :nics]
    leaf, port = np.divmod(node * nics + nic, leaf_nics)
    cabling.join((node, nic), (firsts[leaf // leaves] + leaf % leaves, port), LINK)
    first, leaf, spine = np.ix_(firsts, np.arange(leaves), np.arange(spines))
    cabling.join((first + leaf, leaf_nics + spine), (first + leaves + spine, leaf), SWITCH_LINK)
    join_groups(cabling, firsts + leaves, spines, leaves, links)

    wiring = [nodes, nics, groups]
    for size in (leaf_nics, spines, links, leaves, leaves + spines):
        wiring += divisor(size)
    result = DragonflyPlus(
        nodes=nodes,
        nics=nics,
        groups=groups,
        leaves=leaves,
        spines=spines,
        nics_per_switch=leaf_nics,
        links_between_groups=links,
        wiring=np.array(wiring, np.int64),
        **cabling.tables(),
    )
    if not (network.links_between_groups and network.spines_per_group):
        result.notices.append(
            f"The dragonfly-plus is built with spines_per_group: {spines} "
            f"and links_between_groups: {links}."
        )
    return result
