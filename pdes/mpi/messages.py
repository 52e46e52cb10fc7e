"""Point-to-point protocols, from the call to the completion of its request.

An eager message carries its data, and the send completes when the last byte has left. A rendezvous
sends a request, gets a reply once that is matched, and then sends the data. The request and the
reply are only headers. Each carries all that the next step needs, so no state waits on a reply.
Without asynchronous progress, the reply sets out only while the receiver waits in MPI.
"""

from pdes.engine.durations import duration_ps, later
from pdes.engine.resources import occupy
from pdes.jit import inline, kernel, new_record
from pdes.mpi.accounts import OVERHEAD, charge_until, spend
from pdes.mpi.costs import (
    BETWEEN_NODES,
    FREE_PROTOCOL,
    WITHIN_NODE,
    WITHIN_SOCKET,
    ProtocolCosts,
    protocol_for,
)
from pdes.mpi.datagrams import count_arrival, count_offer
from pdes.mpi.envelopes import DELIVERED, LAUNCHES, NOT_MATCHED, Envelope, schedule_envelope
from pdes.mpi.in_network import CARRIED, UP, book_links, purpose_of
from pdes.mpi.lanes import NONE, Lane
from pdes.mpi.mailboxes import describe_receive, request_and_flags
from pdes.mpi.matching import (
    is_collective,
    is_in_turn,
    match_message,
    match_receive,
    order_between,
)
from pdes.mpi.queueing import expect_data, note_arrival
from pdes.mpi.ranks import Ranks, count_message, local_rank_of, traffic_class_of
from pdes.mpi.requests import add_overhead, complete_message, hold, poll_completions
from pdes.mpi.stages import ChoiceRule
from pdes.network.events import HEADER_ONLY, carried_bytes
from pdes.network.interconnect import is_small
from pdes.network.node_loads import delay_ps
from pdes.nic.nics import NO_REQUEST, alone_ps, post_completion, post_send
from pdes.node.links import copy_end_ps, route_between, take_from_nic, transfer
from pdes.node.processors import pack_ps, synchronise_ps
from pdes.workload.program import BUFFERED, DATAGRAM, GPU, PACK, PROBE, SEND, SYNCHRONOUS

IN_NETWORK = 128  # a send's flag: the message takes the collective's own network
# A library also looks for requests after this many other calls, which bounds a reply's events.
CALLS_BETWEEN_POLLS = 32


@kernel
def prepare_send(mpi: Ranks, lane: Lane, peer: int, size_bytes: int, flags: int) -> None:
    """Pay for a send. The caller has set the lane's `context`, `send_tag` and `send_request`."""
    if is_collective(lane.context):
        flags |= BUFFERED if mpi.collectives.call.buffered else 0
        flags &= ~0 if size_bytes else ~GPU  # an empty message, as in a barrier, has no buffer
    lane.send_to, lane.send_bytes, lane.send_flags = peer, size_bytes, flags
    if flags & (DATAGRAM | IN_NETWORK):
        lane.protocol = FREE_PROTOCOL
        return
    on_gpu = flags & GPU & mpi.costs.gpu_aware
    lane.protocol = protocol_for(
        mpi.costs, _cost_set(mpi, lane), _path(mpi, lane.rank, peer), on_gpu, size_bytes
    )
    protocol = mpi.costs.protocols[lane.protocol]
    cost_ps = _call_ps(mpi, protocol, protocol.send_ps, size_bytes, flags)
    if flags & PACK and size_bytes:  # MPI may not read the buffer until the kernel has filled it
        cost_ps = later(cost_ps, synchronise_ps(mpi.processors, flags & GPU))
    spend(mpi.accounts, lane, OVERHEAD, cost_ps)
    if on_gpu or not size_bytes:
        lane.send_flags = flags & ~GPU  # from here on, the flag means that a copy is still due
    elif flags & GPU and not mpi.node_links.shares_gpus:  # so no earlier copy is yet to be booked
        _copy_to_host(mpi, lane)


@kernel
def _copy_to_host(mpi: Ranks, lane: Lane) -> None:
    local = local_rank_of(mpi, lane.rank)
    end_ps = copy_end_ps(mpi.node_links, local, False, lane.clock_ps, lane.send_bytes)
    charge_until(mpi.accounts, lane, OVERHEAD, end_ps)
    lane.send_flags = lane.send_flags & ~GPU


@inline
def _cost_set(mpi: Ranks, lane: Lane) -> int:
    if is_collective(lane.context):
        return int(mpi.collectives.choices[lane.choice].cost_set)
    return mpi.costs.blocking if lane.send_request == lane.own_request else mpi.costs.non_blocking


@inline
def _path(mpi: Ranks, rank: int, peer: int) -> int:
    if mpi.locations[peer].node != mpi.engine.lp:
        return BETWEEN_NODES
    same_socket = local_rank_of(mpi, rank).socket == local_rank_of(mpi, peer).socket
    return WITHIN_SOCKET if same_socket else WITHIN_NODE


@inline
def _call_ps(
    mpi: Ranks, protocol: ProtocolCosts, overhead_ps: int, size_bytes: int, flags: int
) -> int:
    """The processor's time at one end of a message."""
    cost_ps = overhead_ps + duration_ps(size_bytes, protocol.copy_ps_per_byte)
    return later(cost_ps, pack_ps(mpi.processors, size_bytes, flags & GPU) if flags & PACK else 0)


@kernel
def send(mpi: Ranks, lane: Lane) -> None:
    """Start the send that a lane has prepared, or else the copy that must come first."""
    if lane.send_flags & (GPU | DATAGRAM) == GPU:
        _copy_to_host(mpi, lane)
        return
    envelope, flags, now_ps = new_record(Envelope), lane.send_flags, mpi.engine.now_ps
    envelope.sender, envelope.receiver, envelope.label = lane.rank, lane.send_to, lane.send_tag
    envelope.size_bytes, envelope.context, envelope.protocol = (
        lane.send_bytes,
        lane.context,
        lane.protocol,
    )
    envelope.sent_ps, envelope.send_request, envelope.receive_request = (
        now_ps,
        NO_REQUEST,
        NOT_MATCHED,
    )
    envelope.target, envelope.tail_ps = mpi.locations[lane.send_to].node, now_ps
    lane.send_to = NONE
    row = mpi.code.rows[lane.last_row]
    envelope.nic_offset = row.kind if row.op == SEND else 0
    envelope.traffic_class = traffic_class_of(mpi, lane)
    _number_and_count(mpi, lane, envelope)
    if flags & IN_NETWORK:
        _send_in_network(mpi, mpi.collectives.choices[lane.choice], envelope)
        return
    if flags & DATAGRAM:
        envelope.flags = DATAGRAM
        count_offer(mpi.datagrams, envelope)
    elif not flags & BUFFERED:
        envelope.send_request = lane.send_request
        hold(mpi, envelope.send_request, 1)
        if flags & SYNCHRONOUS or mpi.costs.protocols[envelope.protocol].rendezvous:
            envelope.traits = HEADER_ONLY
    launch(mpi, envelope)


@kernel
def _send_in_network(mpi: Ranks, choice: ChoiceRule, envelope: Envelope) -> None:
    if purpose_of(envelope) <= UP:
        _deliver_at(mpi, envelope, mpi.engine.now_ps, choice.latency_ps)
        return
    envelope.tail_ps = book_links(mpi, choice, envelope)
    if purpose_of(envelope) == CARRIED:
        launch(mpi, envelope)
    else:
        _deliver_at(mpi, envelope, envelope.tail_ps, 0)


@inline
def _number_and_count(mpi: Ranks, lane: Lane, envelope: Envelope) -> None:
    if not lane.send_flags & IN_NETWORK or envelope.receiver != lane.rank:  # else it books a link
        count_message(mpi, lane, envelope, is_collective(envelope.context))
    if is_collective(envelope.context):
        envelope.sequence = lane.number
        flag_share = mpi.collectives.choices[lane.choice].flag_share
        envelope.size_bytes += int(envelope.size_bytes * flag_share)
        return
    if not lane.send_flags & DATAGRAM:
        order = order_between(mpi, lane.rank, envelope.receiver, envelope.context, envelope.label)
        envelope.sequence = order.sent
        order.sent += 1


@kernel
def launch(mpi: Ranks, envelope: Envelope) -> None:
    """Put a message on its way, inside the node or through a NIC."""
    links, on_gpu = mpi.node_links, mpi.costs.protocols[envelope.protocol].on_gpu != 0
    local, other = local_rank_of(mpi, envelope.sender), local_rank_of(mpi, envelope.receiver)
    ideal_ps = _stream(mpi, envelope)
    if envelope.target == mpi.engine.lp:
        route = route_between(local, other, on_gpu)
        envelope.flight_ps += max(ideal_ps, _cross_node(mpi, envelope, route))
        envelope.queued_ps = delay_ps(envelope, envelope.tail_ps)
        post_completion(mpi.nics, envelope, envelope.tail_ps)
        _deliver_at(mpi, envelope, envelope.tail_ps, links.routes[route].latency_ps)
    else:
        if on_gpu:
            ideal_ps = max(ideal_ps, _cross_node(mpi, envelope, local.to_nic))
        envelope.flight_ps += max(ideal_ps, alone_ps(mpi.nics, envelope))
        envelope.source_nic, envelope.nic = local.nic, other.nic
        if envelope.nic_offset:
            envelope.source_nic = (local.nic + envelope.nic_offset) % mpi.nics.net.nics
            envelope.nic = (other.nic + envelope.nic_offset) % mpi.nics.net.nics
        post_send(mpi.nics, envelope)
    poll_completions(mpi)


@inline
def _stream(mpi: Ranks, envelope: Envelope) -> int:
    """Set the tail by the sending rank's own limit, and return the time that it alone needs."""
    engine, protocol = mpi.engine, mpi.costs.protocols[envelope.protocol]
    busy_ps = duration_ps(carried_bytes(envelope), protocol.ps_per_byte)
    envelope.tail_ps = max(envelope.tail_ps, engine.now_ps)
    if busy_ps:
        stream, small = mpi.streams[envelope.sender], is_small(mpi.nics.net, envelope)
        envelope.tail_ps = occupy(engine, stream, engine.now_ps, busy_ps, small)
    return busy_ps


@inline
def _cross_node(mpi: Ranks, envelope: Envelope, route: int) -> int:
    """Delay the tail by a route inside the node, and return the time that it alone needs."""
    links, size_bytes = mpi.node_links, carried_bytes(envelope)
    envelope.tail_ps = max(envelope.tail_ps, transfer(links, route, mpi.engine.now_ps, size_bytes))
    return duration_ps(size_bytes, links.routes[route].ps_per_byte)


@inline
def _deliver_at(mpi: Ranks, envelope: Envelope, time_ps: int, latency_ps: int) -> None:
    envelope.tail_ps = later(time_ps, latency_ps)
    envelope.flight_ps += latency_ps
    due_ps = max(envelope.tail_ps, mpi.engine.now_ps + 1)
    schedule_envelope(mpi.engine, envelope.target, due_ps, DELIVERED, envelope)


@kernel
def deliver(mpi: Ranks, envelope: Envelope) -> None:
    """Take in a whole message that has reached its node."""
    if envelope.flags & DATAGRAM:
        count_arrival(mpi.datagrams, envelope)
        return
    protocol, is_handshake = mpi.costs.protocols[envelope.protocol], envelope.traits & HEADER_ONLY
    latency_ps = protocol.control_latency_ps if is_handshake else protocol.latency_ps
    note_arrival(mpi, envelope)
    if protocol.on_gpu and mpi.locations[envelope.sender].node != mpi.engine.lp:
        local, size_bytes = local_rank_of(mpi, envelope.receiver), carried_bytes(envelope)
        end_ps = take_from_nic(mpi.node_links, local, envelope.sent_ps, size_bytes)
        envelope.queued_ps += max(end_ps - envelope.tail_ps, 0)
        envelope.tail_ps = max(envelope.tail_ps, end_ps)
    envelope.tail_ps = later(envelope.tail_ps, latency_ps)
    envelope.flight_ps += latency_ps
    if envelope.receive_request == NOT_MATCHED:
        admit(mpi, envelope)
    elif is_handshake:  # the reply, which the data answer
        envelope.traits = 0
        _reply(mpi, envelope, envelope.tail_ps)
    else:
        _finish_receive(mpi, envelope)


@kernel
def admit(mpi: Ranks, envelope: Envelope) -> None:
    """Match an eager message or a rendezvous request."""
    if is_collective(envelope.context) or is_in_turn(mpi, envelope):
        cell = match_message(mpi, envelope)
        while cell:
            posted = mpi.mailboxes.receives.cells[cell]
            request, flags = request_and_flags(posted)
            _on_match(mpi, envelope, request, flags, posted.time_ps)
            cell = match_message(mpi, envelope) if flags & PROBE else 0


@kernel
def receive(mpi: Ranks, lane: Lane, peer: int, tag: int, request: int, flags: int) -> None:
    """Post a receive in the lane's `context`."""
    hold(mpi, request, 1)
    unexpected = new_record(Envelope)
    cell = match_receive(mpi, lane, peer, tag, unexpected, flags & PROBE != 0)
    if cell:
        describe_receive(mpi.mailboxes.receives.cells[cell], request, flags, lane.clock_ps)
    else:
        _on_match(mpi, unexpected, request, flags, lane.clock_ps)


@inline
def _on_match(mpi: Ranks, envelope: Envelope, request: int, flags: int, posted_ps: int) -> None:
    if flags & PROBE:
        time_ps = max(envelope.tail_ps, mpi.engine.now_ps)
        complete_message(mpi, request, time_ps, envelope)
        return
    envelope.receive_request = request
    envelope.flags |= flags & (GPU | PACK)
    if not envelope.traits & HEADER_ONLY:
        _finish_receive(mpi, envelope)
        return
    if posted_ps > envelope.tail_ps:  # the receiver was the late one
        envelope.sent_ps, envelope.flight_ps, envelope.waited_for_receiver = posted_ps, 0.0, True
    if mpi.costs.host_progress and not is_collective(envelope.context):
        envelope.sequence = 0  # it is matched, so this now counts the calls that passed it over
    expect_data(mpi, envelope, max(envelope.tail_ps, posted_ps))
    _reply(mpi, envelope, max(envelope.tail_ps, posted_ps))


@inline
def _reply(mpi: Ranks, envelope: Envelope, time_ps: int) -> None:
    envelope.sender, envelope.receiver = envelope.receiver, envelope.sender
    if time_ps <= mpi.engine.now_ps:
        continue_rendezvous(mpi, envelope)
    else:
        schedule_envelope(mpi.engine, mpi.engine.lp, time_ps, LAUNCHES, envelope)


@kernel
def continue_rendezvous(mpi: Ranks, envelope: Envelope) -> None:
    """Send the reply or the data, or else look again at the receiver's next call."""
    if mpi.costs.host_progress and _waits_for_host(mpi, envelope):
        lane = mpi.lanes[mpi.code.layouts[envelope.sender].first_lane]
        due_ps = max(lane.clock_ps, mpi.engine.now_ps + 1)
        envelope.sent_ps, envelope.flight_ps = due_ps, 0.0  # the receiver is the late one
        envelope.sequence += 1
        envelope.waited_for_receiver = True
        schedule_envelope(mpi.engine, mpi.engine.lp, due_ps, LAUNCHES, envelope)
    else:
        envelope.target = mpi.locations[envelope.receiver].node
        launch(mpi, envelope)


@inline
def _waits_for_host(mpi: Ranks, envelope: Envelope) -> bool:
    if is_collective(envelope.context) or not envelope.traits & HEADER_ONLY:
        return False
    lane = mpi.lanes[mpi.code.layouts[envelope.sender].first_lane]
    is_waiting = lane.waits_for != NONE and lane.clock_ps <= mpi.engine.now_ps
    return lane.running and not is_waiting and envelope.sequence < CALLS_BETWEEN_POLLS


@inline
def _finish_receive(mpi: Ranks, envelope: Envelope) -> None:
    protocol, size_bytes = mpi.costs.protocols[envelope.protocol], envelope.size_bytes
    cost_ps = _call_ps(mpi, protocol, protocol.receive_ps, size_bytes, envelope.flags)
    time_ps = start_ps = max(envelope.tail_ps, mpi.engine.now_ps)
    if envelope.flags & GPU and not mpi.costs.gpu_aware and size_bytes:
        links, route = mpi.node_links, local_rank_of(mpi, envelope.receiver).to_host + 1
        busy_ps = duration_ps(size_bytes, links.routes[route].ps_per_byte)
        start_ps = max(transfer(links, route, time_ps, size_bytes) - busy_ps, time_ps)
        cost_ps = later(cost_ps, links.routes[route].latency_ps + busy_ps)
    request = complete_message(mpi, envelope.receive_request, time_ps, envelope)
    add_overhead(request, start_ps, cost_ps)
