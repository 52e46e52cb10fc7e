"""The routing rules of every topology, which paths.py keeps free of deadlock.

A topology's own rule of the same name takes the place of one of these.
"""

from pdes.engine.core import edit
from pdes.engine.random import below, mix
from pdes.jit import inline, view
from pdes.network.events import Packet
from pdes.network.fabric import Fabric, credits_in_use, port_count, random_below
from pdes.network.interconnect import packets_in
from pdes.network.paths import (
    FLOWLETS_PER_PORT,
    Pathed,
    keep_to_leg,
    last_hop,
    links_between,
    port_towards,
)
from pdes.network.routing import FLOWLET_GAP, QUEUE_PAIRS, Behaviour, with_behaviour
from pdes.network.rule_helpers import CHOICES, STRAIGHT, UNDECIDED, load_ps
from pdes.network.topology import Topology
from pdes.plugins import routing_rule

# The random draws at one router.
WAY_DRAW, VIA_DRAW, LOOK_DRAW = range(3)


def _one_leg(topology: Topology) -> int:
    return topology.leg_channels()


def _two_legs(topology: Topology) -> int:
    return 2 * topology.leg_channels()


@inline
def _flow_hash(net: Fabric, here: int, packet: Packet, queue_pairs: int) -> int:
    """Hash the unit's queue pair. A message's units take the pairs in turn, from a random one.

    Each router salts the hash, or else the choices of one tier would fix those of the next.
    """
    connection = mix(mix(net.seed, packet.sender), packet.receiver)
    connection = mix(connection, (packet.source_nic << 16) + packet.nic)
    if queue_pairs > 1:
        units_left = (packet.left_bytes - 1) // max(packet.unit_bytes, net.payload_bytes)
        first = below(mix(connection, packet.sent_ps), queue_pairs)
        connection = mix(connection, (first + units_left) % queue_pairs)
    return mix(connection, here)


@routing_rule("ecmp", channels=_one_leg, options={QUEUE_PAIRS: 1}, single_path=True)
def ecmp(fabric: Fabric, here: int, packet: Packet) -> int:
    """A hash of the flow picks one of the equal ports."""
    net = view(fabric, Pathed)
    last, exit_port = last_hop(net, here, packet)
    if here == last:
        return exit_port
    choice = below(_flow_hash(net, here, packet, int(net.options[0])), CHOICES)
    return keep_to_leg(net, here, port_towards(net, here, last, choice, packet), packet)


@inline
def _random_port(net: Pathed, here: int, goal: int, packet: Packet) -> int:
    return port_towards(net, here, goal, random_below(net, here, packet, CHOICES, WAY_DRAW), packet)


@routing_rule("spray", channels=_one_leg)
def spray(fabric: Fabric, here: int, packet: Packet) -> int:
    """Each packet takes one of the equal ports at random."""
    net = view(fabric, Pathed)
    last, exit_port = last_hop(net, here, packet)
    if here == last:
        return exit_port
    return keep_to_leg(net, here, _random_port(net, here, last, packet), packet)


@routing_rule("flowlet", channels=_one_leg, options={QUEUE_PAIRS: 1, FLOWLET_GAP: 10_000})
@with_behaviour(Behaviour.FLOWLETS)
def flowlet(fabric: Fabric, here: int, packet: Packet) -> int:
    """As `ecmp`, but after a gap a flow may move to a less busy port."""
    net = view(fabric, Pathed)
    last, exit_port = last_hop(net, here, packet)
    if here == last:
        return exit_port
    flow = _flow_hash(net, here, packet, int(net.options[0]))
    choice = below(flow, CHOICES)
    port = port_towards(net, here, last, choice, packet)
    if port_towards(net, here, last, choice + 1, packet) != port:
        port = port_towards(net, here, last, _flowlet_choice(net, here, last, flow, packet), packet)
    return keep_to_leg(net, here, port, packet)


@inline
def _flowlet_choice(net: Pathed, here: int, goal: int, flow: int, packet: Packet) -> int:
    """A flow that is new, or that another has pushed out of the table, starts from its hash."""
    slot = below(mix(flow, 0), FLOWLETS_PER_PORT * port_count(net, here))
    entry = edit(net.engine, net.paths.flowlets[FLOWLETS_PER_PORT * net.port_start[here] + slot])
    tag, now_ps, gap_ps = 1 + (flow & 0x3FFF_FFFF), net.engine.now_ps, 1000 * net.options[1]
    if packet.left_bytes < packet.size_bytes:  # trains stretch the gaps inside a message
        gap_ps *= max(packets_in(net, packet.unit_bytes), net.least_length)
    if entry.flow != tag:
        entry.flow, entry.choice = tag, below(flow, CHOICES)
    elif now_ps - entry.last_ps > gap_ps and random_below(net, here, packet, 2, LOOK_DRAW):
        # Only half look again, or flows that collided would all move together.
        entry.choice = _least_busy_choice(net, here, goal, entry.choice, packet)
    entry.last_ps = max(now_ps, packet.tail_ps)
    if packet.unit_bytes < packet.left_bytes:  # the gaps after a train's packets add up
        entry.last_ps += int(gap_ps) * ((packet.unit_bytes - 1) // net.payload_bytes)
    return entry.choice


@inline
def _least_busy_choice(net: Pathed, here: int, goal: int, present: int, packet: Packet) -> int:
    """Keep the present choice unless another is less busy. Ties are broken at random."""
    best, best_ps = present, _use_ps(net, here, port_towards(net, here, goal, present, packet))
    start = random_below(net, here, packet, CHOICES, WAY_DRAW)
    first_port = port_towards(net, here, goal, start, packet)
    for choice in range(start, start + port_count(net, here)):
        port = port_towards(net, here, goal, choice, packet)
        if choice > start and port == first_port:
            break
        if _use_ps(net, here, port) < best_ps:
            best, best_ps = choice, _use_ps(net, here, port)
    return best


@inline
def _use_ps(net: Pathed, here: int, port: int) -> float:
    """A port's load, minus its idle time: a short pause may be a gap inside another flow."""
    idle_ps = net.engine.now_ps - net.ports[net.port_start[here] + port].free_ps
    return load_ps(net, here, port) - min(max(idle_ps, 0), 1000 * net.options[1])


@inline
def _random_goal(net: Pathed, here: int, packet: Packet) -> int:
    paths = net.paths
    first, end = paths.first_goal[paths.part[here]], paths.first_goal[paths.part[here] + 1]
    return paths.goals[first + random_below(net, here, packet, end - first, VIA_DRAW)]


@inline
def _start_leg(net: Pathed, here: int, via: int, last: int, packet: Packet) -> int:
    """The leg to the last router has channels of its own, above those of the leg to `via`."""
    is_straight = via in (here, last)
    packet.via = STRAIGHT if is_straight else via
    packet.channel = net.paths.leg_channels * is_straight
    return _random_port(net, here, last if is_straight else via, packet)


@inline
def _follow_via(net: Pathed, here: int, last: int, packet: Packet) -> int:
    if packet.via == here:
        return _start_leg(net, here, last, last, packet)
    goal = last if packet.via == STRAIGHT else packet.via
    return keep_to_leg(net, here, _random_port(net, here, goal, packet), packet)


@routing_rule("valiant", channels=_two_legs)
@with_behaviour(Behaviour.DETOURS)
def valiant(fabric: Fabric, here: int, packet: Packet) -> int:
    """Go by way of a random router with nodes, which turns any traffic into uniform traffic."""
    net = view(fabric, Pathed)
    last, exit_port = last_hop(net, here, packet)
    if here == last:
        return exit_port
    if packet.via == UNDECIDED:
        return _start_leg(net, here, _random_goal(net, here, packet), last, packet)
    return _follow_via(net, here, last, packet)


@inline
def _cost_ps(net: Pathed, here: int, via: int, last: int, packet: Packet) -> float:
    """The wait at the first port of the route through `via`, times the route's hops."""
    port = _start_leg(net, here, via, last, packet)
    hops = links_between(net, here, via) + links_between(net, via, last)
    return hops * _wait_ps(net, here, port)


@inline
def _wait_ps(net: Fabric, here: int, port: int) -> float:
    """The time to send a port's backlog, the contents of the buffers beyond it, and one packet.

    Every channel counts, since they share the link. Up to a batch of credits in each is ignored:
    those may just be waiting to go back together, and would make an idle network take detours.
    """
    link = net.links[net.ports[net.port_start[here] + port].link]
    ahead_bytes = net.payload_bytes
    for channel in range(net.channel_count):
        ahead_bytes += max(credits_in_use(net, here, port, channel) - link.credit_batch_bytes, 0)
    return load_ps(net, here, port) + ahead_bytes * link.ps_per_byte


@routing_rule("ugal", channels=_two_legs, options={"bias_ns": 0.0})
@with_behaviour(Behaviour.DETOURS | Behaviour.WEIGHS_DETOURS)
def ugal(fabric: Fabric, here: int, packet: Packet) -> int:
    """At the first router, take Valiant's route if its wait times its hops is the smaller."""
    net = view(fabric, Pathed)
    last, exit_port = last_hop(net, here, packet)
    if here == last:
        return exit_port
    if packet.via != UNDECIDED:
        return _follow_via(net, here, last, packet)
    via = _random_goal(net, here, packet)
    detour_ps = _cost_ps(net, here, via, last, packet) + 1000 * net.options[0]
    is_better = detour_ps < _cost_ps(net, here, last, last, packet)
    return _start_leg(net, here, via if is_better else last, last, packet)
