"""What an event will need from memory, fetched in two steps while earlier events run.

A large job spends most of its time waiting for memory. Nothing here changes a result.
"""

from pdes.engine.core import Event
from pdes.engine.index import prefetch_item, prefetch_roots, prefetch_spare_root
from pdes.engine.pool import prefetch_cells
from pdes.jit import inline, prefetch, view
from pdes.mpi.accounts import CONGESTION, LATE_PARTNER, OVERHEAD, TRANSFER, total_of
from pdes.mpi.envelopes import DELIVERED, HAS_TURN, RESUMES, Envelope, Resumption
from pdes.mpi.lanes import NONE, Lane
from pdes.mpi.matching import is_collective, message_key, order_key
from pdes.mpi.ranks import Ranks
from pdes.network.analytic import Analytic
from pdes.network.events import (
    ARRIVES,
    CREDIT_RETURNS,
    IN_ORDER,
    LANDS,
    PORT_WAKES,
    Packet,
    PortEvent,
)
from pdes.network.fabric import port_count
from pdes.network.interconnect import Interconnect
from pdes.network.interface import ANALYTIC, TRAIN
from pdes.network.port_queues import first_cell, next_in_turn
from pdes.network.router import Router
from pdes.network.trains import TrainRouter
from pdes.nic.nics import partial_key

FEW_PORTS = 12  # so few that it pays to fetch all, before the route is known
CHANNELS_IN_A_LINE = NODE_LINKS_IN_A_LINE = 2


@inline
def prefetch_state(mpi: Ranks, net: Interconnect, lp: int, event: Event) -> None:
    envelope = view(event, Envelope)
    if event.kind == CREDIT_RETURNS or event.kind == PORT_WAKES:
        index = view(event, PortEvent).port
        prefetch(net.waiting_packets.free_lists[lp])
        _prefetch_port(net, index)
    elif event.kind == RESUMES:
        resumption = view(event, Resumption)
        _prefetch_rank(mpi, lp, resumption.rank)
        prefetch(mpi.lanes[resumption.lane])
        _prefetch_node_links(net, lp)
    elif _is_at_target(envelope, lp) and _has_more_to_come(envelope):
        _prefetch_port(net, envelope.in_port)
        prefetch(mpi.nics.nodes[lp])
        prefetch(mpi.nics.packet_hops[lp])
        prefetch_roots(mpi.nics.partial_messages, lp, lp)
    elif _is_at_target(envelope, lp):
        _prefetch_rank(mpi, lp, envelope.receiver)
        _prefetch_node_links(net, lp)
        prefetch(mpi.nics.packet_hops[lp])
        if mpi.nics.injection_ps_per_byte or mpi.nics.ejection_ps_per_byte:
            prefetch(mpi.nics.nodes[lp])
        if _is_plain_trace(mpi):
            prefetch(mpi.lanes[envelope.receiver])
        if mpi.mailboxes.any_crowded:
            who, what = message_key(envelope)
            prefetch_spare_root(mpi.mailboxes, envelope.receiver, who, what)
    elif event.kind == ARRIVES:
        _prefetch_port(net, envelope.in_port)
        prefetch(net.waiting_packets.free_lists[lp])
        if port_count(net, lp) <= FEW_PORTS:
            _prefetch_ports(net, net.port_start[lp], net.port_start[lp + 1])


@inline
def _is_at_target(packet: Packet, lp: int) -> bool:
    if packet.kind == ARRIVES:
        return packet.target == lp
    return packet.kind == LANDS or packet.kind == DELIVERED or packet.kind == HAS_TURN


@inline
def _has_more_to_come(packet: Packet) -> bool:
    return packet.kind == ARRIVES and packet.unit_bytes < packet.left_bytes


@inline
def _prefetch_port(net: Interconnect, index: int) -> None:
    prefetch(net.ports[index])
    prefetch(net.channels[index * net.port_channels])
    prefetch(net.channels[(index + 1) * net.port_channels - 1])
    if net.fidelity == TRAIN:
        prefetch(view(net, TrainRouter).histories[2 * index * net.channel_count])


@inline
def _prefetch_ports(net: Interconnect, first: int, end: int) -> None:
    for index in range(first, end):
        prefetch(net.ports[index])
    for index in range(first * net.port_channels, end * net.port_channels, CHANNELS_IN_A_LINE):
        prefetch(net.channels[index])


@inline
def _prefetch_node_links(net: Interconnect, lp: int) -> None:
    if net.fidelity == ANALYTIC and port_count(net, lp) <= FEW_PORTS:
        for index in range(net.port_start[lp], net.port_start[lp + 1], NODE_LINKS_IN_A_LINE):
            prefetch(view(net, Analytic).node_links[index])


@inline
def _prefetch_rank(mpi: Ranks, lp: int, rank: int) -> None:
    prefetch(mpi.ranks[rank])
    prefetch(mpi.code.layouts[rank])
    prefetch_roots(mpi.mailboxes, lp, rank)
    prefetch(mpi.mailboxes.receives.free_lists[lp])


@inline
def prefetch_what_state_names(mpi: Ranks, net: Interconnect, lp: int, event: Event) -> None:
    if event.kind == CREDIT_RETURNS or event.kind == PORT_WAKES:
        index = view(event, PortEvent).port
        port = net.ports[index]
        if port.waiting:
            number = next_in_turn(port, port.waiting, view(net, Router).favoured_queues)
            prefetch(first_cell(net, index, number))
    elif event.kind == RESUMES:
        _prefetch_send(mpi, mpi.lanes[view(event, Resumption).lane])
    elif _is_at_target(view(event, Packet), lp):
        envelope = view(event, Envelope)
        if event.kind == ARRIVES and not envelope.traits & IN_ORDER:
            who, what = partial_key(envelope)
            prefetch_item(mpi.nics.partial_messages, lp, who, what)
        if not _has_more_to_come(envelope):
            _prefetch_match(mpi, lp, envelope)
    elif event.kind == ARRIVES:
        prefetch(net.waiting_packets.cells[net.waiting_packets.free_lists[lp].first])


@inline
def _prefetch_send(mpi: Ranks, lane: Lane) -> None:
    prefetch(mpi.requests[max(lane.send_request, lane.own_request)])
    _prefetch_next_step(mpi, lane)
    if lane.send_to != NONE and not is_collective(lane.context):
        who, what = order_key(mpi, lane.send_to, lane.context, lane.send_tag)
        prefetch_item(mpi.mailboxes, lane.rank, who, what)


@inline
def _prefetch_match(mpi: Ranks, lp: int, envelope: Envelope) -> None:
    layout = mpi.code.layouts[envelope.receiver]
    if _is_plain_trace(mpi):
        _prefetch_next_step(mpi, mpi.lanes[layout.first_lane])
    else:
        prefetch(mpi.lanes[layout.first_lane])
    prefetch(mpi.requests[layout.first_request])
    prefetch(mpi.requests[mpi.code.layouts[envelope.receiver + 1].first_request - 1])
    who, what = message_key(envelope)
    prefetch_item(mpi.mailboxes, envelope.receiver, who, what)
    prefetch_cells(mpi.mailboxes.receives, lp)


@inline
def _prefetch_next_step(mpi: Ranks, lane: Lane) -> None:
    prefetch(mpi.code.rows[lane.row])
    for cause in (OVERHEAD, LATE_PARTNER, TRANSFER, CONGESTION):
        prefetch(total_of(mpi.accounts, lane.account, cause))


@inline
def _is_plain_trace(mpi: Ranks) -> bool:
    """Each rank has rows of its own, which are never in the cache, and one lane."""
    return len(mpi.code.rows) > len(mpi.ranks) == len(mpi.lanes)
