"""Analytic fidelity: a whole message contends only for the first and last links of its route."""

import math

from pdes.common.records import Record
from pdes.engine.durations import duration_ps
from pdes.engine.resources import Resource, occupy
from pdes.jit import Table, call_hook, inline, kernel
from pdes.network.events import LANDS, Packet, carried_bytes, schedule_copy
from pdes.network.interconnect import (
    Endpoints,
    head_arrival_ps,
    is_small,
    is_striped,
    on_wire_bytes,
    packets_in,
)
from pdes.network.repairs import Repairable, working_link_ps_per_byte
from pdes.network.routing import FULLNESS_LEVELS, Behaviour, Routing
from pdes.network.topology import GLOBAL_LINK, LINK, SWITCH_LINK

MOST_SPREAD_PORTS = 30


class NodeLink(Record):
    outwards: Resource
    inwards: Resource


class Analytic(Repairable):
    node_links: Table[NodeLink]
    present_packet: Table[Packet]  # not on the stack, where a rollback must not write
    # What the routing rule does with a message's packets.
    keeps_to_one_route: bool
    most_routes: float  # of a torus's minimal ones, that it keeps busy at once


def follow_rule(net: Analytic, routing: Routing, is_healthy: bool) -> None:
    net.keeps_to_one_route = routing.single_path
    spreads = net.direct and is_healthy and routing.is_minimal and not routing.single_path
    net.most_routes = MOST_SPREAD_PORTS if spreads else 1
    if spreads and Behaviour.WEIGHS_FULLNESS in routing.behaviour:
        # It keeps to a port until the buffer beyond is a level fuller. Only the last packet of
        # that run shares its time with the next port's first.
        level_bytes = int(net.links["buffer_bytes"][LINK]) / FULLNESS_LEVELS
        run = math.ceil(level_bytes / net.payload_bytes)
        net.most_routes = run / (run - 1) if run > 1 else MOST_SPREAD_PORTS


@kernel
def fly(net: Analytic, nics: Endpoints, packet: Packet) -> None:
    engine, flown_ps = net.engine, packet.flight_ps
    port = call_hook(net.minimal_route, (net, engine.lp, packet))
    flight_ps = max(int(packet.flight_ps), engine.lookahead_ps)
    if is_striped(net, packet):  # the node's links count as one
        port, packet.in_port = 0, net.port_start[packet.target]
    elif not net.direct:
        port = packet.source_nic
    wire_bytes = on_wire_bytes(net, packet.left_bytes)
    busy_ps = duration_ps(wire_bytes, working_link_ps_per_byte(net, packet))
    routes = _parallel_routes(net, packet)
    if routes > 1:
        left_ps = _occupy_minimal_links(net, packet, engine.now_ps, busy_ps, False)
        busy_ps = _spread_ps(net, packet, busy_ps, routes)
        left_ps = max(left_ps, engine.now_ps + busy_ps)
    else:
        link = net.node_links[net.port_start[engine.lp] + port].outwards
        left_ps = occupy(engine, link, engine.now_ps, busy_ps, is_small(net, packet))
    packet.left_bytes, packet.unit_bytes, packet.flight_ps = 0, 0, flown_ps
    tail_ps = nics.pace(packet, wire_bytes, left_ps)
    if net.keeps_to_one_route and not net.direct:
        tail_ps = max(tail_ps, left_ps - busy_ps + _slowest_link_ps(net, packet, wire_bytes))
    # A long message books the far end as its head arrives. A short one saves its rank an event by
    # arriving whole.
    event_ps = tail_ps if is_small(net, packet) else max(left_ps - busy_ps, engine.now_ps)
    sent = schedule_copy(engine, packet.target, event_ps + flight_ps, LANDS, packet)
    sent.tail_ps, sent.flight_ps = tail_ps + flight_ps, flown_ps + flight_ps


@inline
def land(net: Analytic, nics: Endpoints, packet: Packet) -> bool:
    wire_bytes = on_wire_bytes(net, carried_bytes(packet))
    busy_ps = duration_ps(wire_bytes, working_link_ps_per_byte(net, packet))
    routes = _parallel_routes(net, packet)
    if routes > 1:
        head_ps = head_arrival_ps(net.engine, packet, _spread_ps(net, packet, busy_ps, routes))
        in_ps = _occupy_minimal_links(net, packet, head_ps, busy_ps, True)
    else:
        link = net.node_links[packet.in_port].inwards
        head_ps = head_arrival_ps(net.engine, packet, busy_ps)
        in_ps = occupy(net.engine, link, head_ps, busy_ps, is_small(net, packet))
    packet.tail_ps = max(packet.tail_ps, in_ps)
    nics.take_in(packet, carried_bytes(packet), True)
    return nics.on_delivered(packet)


@inline
def _slowest_link_ps(net: Analytic, packet: Packet, wire_bytes: int) -> int:
    """The time on the slowest class of link between a route's switches."""
    slowest = 0.0
    for kind in (SWITCH_LINK, GLOBAL_LINK):
        if packet.via > 0 and packet.via >> kind & 1:
            slowest = max(slowest, net.links[kind].ps_per_byte)
    return duration_ps(wire_bytes, slowest / (net.nics if is_striped(net, packet) else 1))


@inline
def _parallel_routes(net: Analytic, packet: Packet) -> float:
    """One for each dimension that a message travels in, or both ways round its only ring.

    Both ways round several rings gain little more, as the packets then get in each other's way.
    """
    if net.most_routes == 1 or packet.via <= 0 or is_small(net, packet):
        return 1.0
    dimensions = _count_bits((packet.via | packet.via >> 1) & 0x55555555)
    return min(float(max(dimensions, min(_count_bits(packet.via), 2))), net.most_routes)


@inline
def _spread_ps(net: Analytic, packet: Packet, busy_ps: int, routes: float) -> int:
    packets = packets_in(net, packet.size_bytes)
    return int(busy_ps * (math.ceil(packets / routes) / packets))


@kernel
def _occupy_minimal_links(
    net: Analytic, packet: Packet, start_ps: int, busy_ps: int, is_inwards: bool
) -> int:
    """Share a message evenly among them. It comes in by the ports opposite those it left by."""
    first, end_ps = net.port_start[net.engine.lp], start_ps
    share_ps = busy_ps // _count_bits(packet.via)
    for port in range(MOST_SPREAD_PORTS):
        if packet.via >> port & 1:
            pair = net.node_links[first + (port ^ is_inwards)]
            link = pair.inwards if is_inwards else pair.outwards
            end_ps = max(end_ps, occupy(net.engine, link, start_ps, share_ps, False))
    return end_ps


@inline
def _count_bits(bits: int) -> int:
    count, rest = 0, bits + 0
    while rest:
        count, rest = count + 1, rest & (rest - 1)
    return count
