"""Routes round failed links, on any topology and under any routing rule.

A packet follows its rule until the rule picks a failed link, or a step towards the target to a
router whose distance the failures have lengthened. In a fat tree it thus turns aside on the way up.
From there it takes a shortest path over the links that work, and the rule never sees it again.
Equal paths are shared out by a hash of the packet's two ends, or by load if the rule has no single
path.

No buffers can wait for each other in a circle:

- On the rule's own channels, a packet waits only where the rule would have had it wait.
- A rerouted packet uses spare channels, which are numbered higher, and its channel never falls.
- On each spare channel but the last, a route first climbs to vertices with higher numbers and then
  descends. To climb again it takes the next channel. A circle would need such a turn.
- On the last channel, a route keeps to a spanning tree. It is longer, but always gets there.

These hooks take the place of the network's own only if a link has failed.
"""

import numpy as np

from pdes.common.faults import NO_ROUTE
from pdes.engine.core import fault
from pdes.engine.random import below, mix
from pdes.jit import call_hook, hook, inline, kernel
from pdes.network.events import Packet
from pdes.network.fabric import backlog_ps, port_count
from pdes.network.interconnect import is_striped
from pdes.network.link_kinds import Epoch
from pdes.network.port_choice import NO_PORT, Switched
from pdes.network.repairs import (
    FAR,
    Repairable,
    ahead_of,
    distance,
    healthy_distance,
    keep_up,
    lengthened_to,
    next_epoch_ps,
    parent_of,
    part_of,
    survey_failures,
)
from pdes.network.routing import Routing
from pdes.network.rule_helpers import queueing_ps
from pdes.network.topology import LINK, Topology

NO_NIC = -1
CLIMBED, DESCENDED = range(2)  # a rerouted packet's last hop, as its `via`
SENT_AGAIN = -(1 << 31)  # the `via` of a packet that is back at its source; see timed_changes.py


def route_round_failures(
    net: Repairable, topology: Topology, routing: Routing, epochs: list[Epoch]
) -> None:
    """Put the hooks below in the place of those of a network that has been wired."""
    survey_failures(net, topology, epochs)
    repairs, arguments = net.repairs, (Repairable, int, Packet)
    repairs.first_spare_channel, repairs.adapts = routing.channels, not routing.single_path
    if isinstance(net, Switched):
        repairs.healthy_rule, net.routing_rule = net.routing_rule, hook(next_port, arguments)
        net.first_ruled = 0
    else:
        repairs.healthy_rule, net.minimal_route = net.minimal_route, hook(whole_route, arguments)


def next_port(net: Repairable, here: int, packet: Packet) -> int:
    """A routing rule, which also runs at a source that does not forward."""
    repairs = net.repairs
    keep_up(net)
    if packet.hops == 0:
        packet.channel = 0
        if not net.direct and is_striped(net, packet):
            packet.source_nic = packet.nic = _idlest_working_nic(net, packet)
        if not choose_nics(net, packet):
            return NO_PORT
        if not net.direct:
            return packet.source_nic
    elif packet.via == SENT_AGAIN:
        packet.channel, packet.via = repairs.first_spare_channel, CLIMBED
        if not net.direct:
            return packet.source_nic
    elif here < net.nodes and not net.direct:
        return NO_PORT  # the rule has sent it to a node that is not its target
    goal = _router_of(net, packet.target, packet.nic)
    if packet.channel < repairs.first_spare_channel:
        port = call_hook(repairs.healthy_rule, (net, here, packet))
        if packet.channel >= repairs.first_spare_channel:
            packet.channel = net.channel_count  # so that the rule's mistake is reported
            return port
        if not 0 <= port < port_count(net, here) or not _is_spoilt(net, here, port, goal):
            return port
        packet.channel, packet.via = repairs.first_spare_channel, CLIMBED
    return _rerouted_port(net, here, goal, packet)


def whole_route(net: Repairable, here: int, packet: Packet) -> int:
    """A `minimal_route` over the links that work."""
    repairs, is_connected = net.repairs, choose_nics(net, packet)
    port = call_hook(repairs.healthy_rule, (net, here, packet))
    if not is_connected:
        return port
    start = _router_of(net, here, packet.source_nic)
    goal = _router_of(net, packet.target, packet.nic)
    ends_fail = net.direct and min(_ahead(net, here, port), ahead_of(net, packet.in_port)) < 0
    if ends_fail or lengthened_to(net, start, goal):
        return _walk(net, start, goal, packet)
    return port


@inline
def _ahead(net: Repairable, vertex: int, port: int) -> int:
    return ahead_of(net, net.port_start[vertex] + port)


@inline
def _distance_by(net: Repairable, vertex: int, port: int, goal: int) -> int:
    """The distance to the goal from the far end of a port."""
    peer = _ahead(net, vertex, port)
    return FAR if peer < 0 else distance(net, peer, goal)


@inline
def _router_of(net: Repairable, node: int, nic: int) -> int:
    """Where a NIC's routes start and end, or -1 if its link has failed."""
    return node if net.direct else _ahead(net, node, nic)


@inline
def _are_joined(net: Repairable, one: int, other: int) -> bool:
    return min(one, other) >= 0 and part_of(net, one) == part_of(net, other)


@inline
def can_arrive_from(net: Repairable, router: int, packet: Packet) -> bool:
    """True too at a node that does not forward, so that the rule's mistake is reported."""
    is_stray = router < net.nodes and not net.direct
    return is_stray or _are_joined(net, router, _router_of(net, packet.target, packet.nic))


@kernel
def choose_nics(net: Repairable, packet: Packet) -> bool:
    """Give a packet two NICs that a route joins, its own if possible. A lasting cut is a fault."""
    keep_up(net)
    for attempt in range(net.nics + 1):
        source_nic = _nic_to_try(net, packet, packet.source_nic, attempt)
        nic = _target_nic(net, packet, source_nic)
        if nic != NO_NIC:
            packet.source_nic, packet.nic = source_nic, nic
            return True
    if not next_epoch_ps(net):
        fault(net.engine, NO_ROUTE, packet.source, packet.target)
    return False


@kernel
def _target_nic(net: Repairable, packet: Packet, source_nic: int) -> int:
    start = _router_of(net, packet.source, source_nic)
    for attempt in range(net.nics + 1):
        nic = _nic_to_try(net, packet, packet.nic, attempt)
        if _are_joined(net, start, _router_of(net, packet.target, nic)):
            return nic
    return NO_NIC


@inline
def _nic_to_try(net: Repairable, packet: Packet, own: int, attempt: int) -> int:
    """After its own NIC a flow tries all the others, from a hashed start to spread the load."""
    if attempt == 0 or net.nics == 1:
        return own
    stripe = packet.left_bytes if is_striped(net, packet) else 0
    first = below(mix(mix(packet.sender, packet.receiver), stripe), net.nics - 1)
    return (own + 1 + (first + attempt - 1) % (net.nics - 1)) % net.nics


@kernel
def _idlest_working_nic(net: Repairable, packet: Packet) -> int:
    best, best_ps = 0, np.inf
    for nic in range(net.nics):
        wait_ps = backlog_ps(net, packet.source, nic)
        if wait_ps < best_ps and _target_nic(net, packet, nic) != NO_NIC:
            best, best_ps = nic, wait_ps
    return best


@inline
def _is_spoilt(net: Repairable, here: int, port: int, goal: int) -> bool:
    """Whether the rule's step has failed, or nears the goal by a way that is now longer."""
    peer, far_port = _ahead(net, here, port), net.repairs.peer_port[net.port_start[here] + port]
    if peer < 0:  # it has failed, unless it leads to a node that can still send this way
        return far_port >= 0 and ahead_of(net, far_port) < 0
    if not lengthened_to(net, peer, goal):
        return False
    return healthy_distance(net, peer, goal) < healthy_distance(net, here, goal)


@kernel
def _rerouted_port(net: Repairable, here: int, goal: int, packet: Packet) -> int:
    if here == goal:
        nic_port = net.port_start[packet.target] + packet.nic
        return net.repairs.peer_port[nic_port] - net.port_start[here]
    tree_channel = net.channel_count - 1
    if packet.channel < tree_channel:
        port = _best_port(net, here, goal, packet)
        climbs = _ahead(net, here, port) > here
        packet.channel += climbs and packet.via == DESCENDED
        packet.via = CLIMBED if climbs else DESCENDED
        if packet.channel < tree_channel:
            return port
    return _tree_port(net, here, goal)


@inline
def _best_port(net: Repairable, here: int, goal: int, packet: Packet) -> int:
    """Of the ports on shortest paths. A long route saves channels by keeping its direction."""
    turns_left = net.channel_count - 2 - packet.channel
    is_long = distance(net, here, goal) > 2 * turns_left
    flow = mix(mix(packet.source, packet.target), (here << 16) + packet.nic)
    best, best_cost = NO_PORT, (FAR - 1, 0, 0.0, 0)
    for port in range(port_count(net, here)):
        left = _distance_by(net, here, port, goal)
        if left > best_cost[0]:
            continue
        turns = is_long and (_ahead(net, here, port) > here) == (packet.via == DESCENDED)
        wait_ps = (
            queueing_ps(net, here, port, packet.channel, packet) if net.repairs.adapts else 0.0
        )
        cost = (left, int(turns), wait_ps, mix(flow, port))
        if cost < best_cost:
            best, best_cost = port, cost
    return best


@inline
def _tree_port(net: Repairable, here: int, goal: int) -> int:
    """Down the spanning tree if the goal is below this vertex, or else up it."""
    child = goal
    while child >= 0 and parent_of(net, child) != here:
        child = parent_of(net, child)
    port = 0
    while _ahead(net, here, port) != (child if child >= 0 else parent_of(net, here)):
        port += 1
    return port


@kernel
def _walk(net: Repairable, start: int, goal: int, packet: Packet) -> int:
    """Measure a shortest path between two routers, and return its first port."""
    repairs, vertex = net.repairs, start
    hops = 0 if net.direct else 2
    flight_ps = hops * net.links[LINK].latency_ps
    while vertex != goal:
        index = net.port_start[vertex] + _nearest_port(net, vertex, goal)
        hops, flight_ps = hops + 1, flight_ps + net.links[repairs.link_class[index]].latency_ps
        vertex = ahead_of(net, index)
        if net.direct:
            packet.in_port = repairs.peer_port[index]
    packet.hops, packet.flight_ps = hops, flight_ps
    return _nearest_port(net, start, goal)


@kernel
def _nearest_port(net: Repairable, vertex: int, goal: int) -> int:
    best, least = NO_PORT, FAR
    for port in range(port_count(net, vertex)):
        left = _distance_by(net, vertex, port, goal)
        if left < least:
            best, least = port, left
    return best
