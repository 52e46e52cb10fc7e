"""NICs under a transport: connections with a window and a rate, acknowledgements, and resending.

As in the plain NICs, a message has at most one unit waiting at its port. When that has left, the
message joins its connection's line, and gives up the next unit once the window and the rate allow.

Each unit is answered once: it arrived, or it was trimmed. The answer is a single event, which takes
as long as a minimal route on an empty network. So the source needs no sequence numbers, and a lost
payload just goes back on what its message has left to send.
"""

from pdes.common.faults import BAD_RATE
from pdes.common.records import Int32, UInt8, UInt32
from pdes.common.time import PS_PER_SECOND
from pdes.engine.core import Event, edit, fault, schedule
from pdes.engine.durations import later, whole_ps
from pdes.engine.index import LASTING, Item, cell_at, find, found_or_new, remove
from pdes.engine.pool import NO_CELL, Cell, Pool, free_cell, take_cell
from pdes.jit import Table, call_hook, copy_record, inline, kernel, new_record, view
from pdes.network import router
from pdes.network.arbiters import Segment, tick_at, time_since_ps
from pdes.network.events import (
    ACKNOWLEDGES,
    HAS_PASSED,
    IN_ORDER,
    MARKED,
    PACER_WAKES,
    POSTED,
    TRIMMED,
    Packet,
    schedule_copy,
)
from pdes.network.interconnect import is_striped, node_link_ps_per_byte, on_wire_bytes, packets_in
from pdes.network.router import Router
from pdes.nic.flows import NO_WINDOW, Flow, Signal
from pdes.nic.nics import NO_REQUEST, Message, Nics

UNITS_PER_EVENT = 6  # fewer than the completion queue holds

_pace, _on_delivered = Nics.pace, Nics.on_delivered


class Outgoing(Cell):
    """A message until all of it is acknowledged. It takes a cell of the waiting packets."""

    connection: Int32
    in_flight_bytes: int
    packet: Packet  # its `left_bytes` are yet to be cut


class Connection(Cell):
    messages: Int32
    # The line of those that have a unit to give.
    first: Int32
    last: Int32
    next_ps: int  # when its rate next allows a unit
    first_window_bytes: int
    good_paths: UInt32  # the latest entropy values that came back unmarked, a byte each
    latest_path: UInt8
    is_timed: bool  # its pacer is due to wake
    flow: Flow


class ConnectionPool(Pool):
    cells: Table[Connection]


class ConnectionName(Item):
    connection: Int32


class Connections(Nics):
    """A subclass says which router it is on."""

    net: Router
    connections: ConnectionPool
    control: int  # the hook
    signal: Signal
    joins_ranks: bool  # a connection is between two ranks, and not just two NICs
    remembers: bool  # an idle connection keeps its reduced rate or window
    paths: int  # how many entropy values there are, or 0
    recycles_paths: bool
    longest_gap_s: float  # between the trains of a connection that is paced

    @inline
    def cut_bytes(self, packet: Packet) -> int:
        return self.net.least_length * self.net.payload_bytes

    @inline
    def marked_packets(self, unit: Packet) -> int:
        """Of a unit that is marked."""
        return packets_in(self.net, unit.unit_bytes)

    @inline
    def pace(self, packet: Packet, wire_bytes: int, link_done_ps: int) -> int:
        tail_ps = _pace(self, packet, wire_bytes, link_done_ps)
        if packet.unit_bytes:
            _note_departure(self, view(packet, Segment), tail_ps, tail_ps - link_done_ps)
        return tail_ps

    @inline
    def on_sent(self, packet: Packet) -> None:
        if packet.unit_bytes:
            _send_what_may_go(self, _rejoin_line(self, view(packet, Segment).message))

    @inline
    def on_delivered(self, packet: Packet) -> bool:
        if packet.unit_bytes or packet.traits & TRIMMED:
            _answer(self, packet)
            view(packet, Message).send_request = NO_REQUEST
        return not packet.traits & TRIMMED and _on_delivered(self, packet)


@inline
def handle(nics: Connections, event: Event) -> bool:
    """Say whether the event is a unit that has completed its message."""
    packet = view(event, Packet)
    if event.kind == ACKNOWLEDGES:
        _take_answer(nics, view(event, Segment))
    elif event.kind == PACER_WAKES:
        edit(nics.engine, nics.connections.cells[packet.via]).is_timed = False
        _send_what_may_go(nics, packet.via)
    elif event.kind == HAS_PASSED:
        nics.on_sent(packet)
    elif event.kind != POSTED:
        return router.handle(nics.net, nics, event)
    elif packet.left_bytes:
        _post(nics, packet)
    else:  # with no payload, there is nothing to control or to lose
        packet.unit_bytes, packet.via = 0, -1
        router.forward(nics.net, nics, packet)
    return False


@inline
def _outgoing(nics: Connections, cell: int) -> Outgoing:
    return view(nics.net.waiting_packets.cells[cell], Outgoing)


@kernel
def _post(nics: Connections, packet: Packet) -> None:
    cell = take_cell(nics.net.waiting_packets)
    message = _outgoing(nics, cell)
    copy_record(message.packet, packet)
    message.connection, message.in_flight_bytes = _connect(nics, packet), 0
    message.packet.traits &= ~IN_ORDER  # the target must hear of every unit
    view(message.packet, Segment).message, message.packet.calm_steps = cell, 0
    _send_what_may_go(nics, _rejoin_line(nics, cell))


@inline
def _name(nics: Connections, packet: Packet) -> tuple[int, int]:
    ends = (packet.target << 32) + (packet.nic << 16) + packet.source_nic
    kind = (packet.traffic_class << 2) + (is_striped(nics.net, packet) << 1) + LASTING
    return (ends << 6) + kind, ((packet.sender << 32) + packet.receiver) * nics.joins_ranks


@inline
def _connect(nics: Connections, packet: Packet) -> int:
    """Count a message on its connection, which may be new."""
    index, (who, what) = nics.partial_messages, _name(nics, packet)
    place = find(index, nics.engine.lp, who, what)
    is_new = cell_at(index, place) == NO_CELL
    name = view(index.cells[found_or_new(index, place, who, what)], ConnectionName)
    if is_new:
        name.connection = take_cell(nics.connections)
        copy_record(nics.connections.cells[name.connection], new_record(Connection))
    connection = edit(nics.engine, nics.connections.cells[name.connection])
    flow, signal = connection.flow, nics.signal
    if is_new:
        flow.rate = flow.line_rate = PS_PER_SECOND / node_link_ps_per_byte(nics.net, packet)
        flow.least_round_trip_ps = signal.longest_round_trip_ps
    if connection.messages == 0:
        signal.acked_bytes = signal.lost_bytes = signal.marked = signal.round_trip_ps = 0
        _run_control(nics, flow, is_new)
    if is_new:
        connection.first_window_bytes = flow.window_bytes
    connection.messages += 1
    return name.connection


@inline
def _run_control(nics: Connections, flow: Flow, is_first: bool) -> None:
    nics.signal.now_ps, nics.signal.is_first = nics.engine.now_ps, is_first
    flow.window_bytes = min(call_hook(nics.control, (flow, nics.signal)), NO_WINDOW)
    if not flow.rate > 0:
        fault(nics.engine, BAD_RATE, 0, 0)
        flow.rate = flow.line_rate


@kernel
def _rejoin_line(nics: Connections, cell: int) -> int:
    """Put a message at the back if it has more to send, and return its connection.

    Its `unit_bytes` are 0 unless it is in the line or has a unit at its port.
    """
    message = edit(nics.engine, _outgoing(nics, cell))
    message.packet.unit_bytes = min(message.packet.left_bytes, 1)
    if message.packet.left_bytes:
        connection = edit(nics.engine, nics.connections.cells[message.connection])
        if connection.first:
            edit(nics.engine, _outgoing(nics, connection.last)).next = cell
        else:
            connection.first = cell
        connection.last, message.next = cell, NO_CELL
    return message.connection


@kernel
def _send_what_may_go(nics: Connections, number: int) -> None:
    connection, now_ps, sent = nics.connections.cells[number], nics.engine.now_ps, 0
    flow, packet = connection.flow, new_record(Packet)
    while connection.first and not connection.is_timed:
        cell = int(connection.first)
        message = _outgoing(nics, cell)
        size_bytes = min(_paced_bytes(nics, flow, message.packet), message.packet.left_bytes)
        if flow.in_flight_bytes and flow.in_flight_bytes + size_bytes > flow.window_bytes:
            return
        edit(nics.engine, connection)
        if connection.next_ps > now_ps or sent == UNITS_PER_EVENT:
            _wake_pacer(nics, number, max(connection.next_ps, now_ps + 1))
            return
        connection.first, sent = message.next, sent + 1
        _cut(nics, connection, edit(nics.engine, message), size_bytes, packet)
        if router.forward(nics.net, nics, packet):
            _rejoin_line(nics, cell)


@inline
def _paced_bytes(nics: Connections, flow: Flow, packet: Packet) -> int:
    """A throttled connection's trains are short, or it would sleep through its rate's recovery."""
    size_bytes = nics.cut_bytes(packet)
    if flow.rate >= flow.line_rate:
        return size_bytes
    packets = int(flow.rate * nics.longest_gap_s / nics.net.payload_bytes)
    return min(size_bytes, max(packets, 1) * nics.net.payload_bytes)


@inline
def _wake_pacer(nics: Connections, number: int, time_ps: int) -> None:
    nics.connections.cells[number].is_timed = True
    event = view(schedule(nics.engine, nics.engine.lp, time_ps), Packet)
    event.kind, event.via, event.target = PACER_WAKES, number, -1


@inline
def _cut(
    nics: Connections, connection: Connection, message: Outgoing, size_bytes: int, unit: Packet
) -> None:
    copy_record(unit, message.packet)
    unit.unit_bytes, unit.via = size_bytes, -1
    message.packet.left_bytes -= size_bytes
    if message.packet.tail_ps < 0:  # a resent unit must not look like a second last unit
        unit.left_bytes += unit.size_bytes
    flow = connection.flow
    flow.in_flight_bytes += size_bytes
    if flow.rate < flow.line_rate:
        gap_ps = whole_ps(on_wire_bytes(nics.net, size_bytes) / flow.rate * PS_PER_SECOND)
        connection.next_ps = later(nics.engine.now_ps, gap_ps)
    if connection.good_paths:
        unit.entropy = connection.good_paths & 255
        connection.good_paths >>= 8
    elif nics.paths:
        unit.entropy = connection.latest_path = connection.latest_path % nics.paths + 1


@inline
def _note_departure(nics: Connections, segment: Segment, tail_ps: int, lag_ps: int) -> None:
    message = edit(nics.engine, _outgoing(nics, segment.message))
    message.in_flight_bytes += segment.unit_bytes
    segment.left_tick = tick_at(tail_ps)
    if segment.unit_bytes == segment.left_bytes:
        message.packet.tail_ps = -1
    elif lag_ps:  # the node's injection limit binds, and there are no credits to enforce it
        connection = edit(nics.engine, nics.connections.cells[message.connection])
        connection.next_ps = max(connection.next_ps, nics.engine.now_ps + lag_ps)


@inline
def _answer(nics: Connections, packet: Packet) -> None:
    engine, way_back = nics.engine, new_record(Packet)
    way_back.target, way_back.nic = packet.source, packet.source_nic
    call_hook(nics.net.minimal_route, (nics.net, engine.lp, way_back))
    flight_ps = max(int(way_back.flight_ps), engine.lookahead_ps)
    time_ps = later(max(packet.tail_ps, engine.now_ps), flight_ps)
    schedule_copy(engine, packet.source, time_ps, ACKNOWLEDGES, packet)


@inline
def _take_answer(nics: Connections, answer: Segment) -> None:
    engine, message = nics.engine, _outgoing(nics, answer.message)
    lost_bytes = answer.size_bytes if answer.traits & TRIMMED else 0
    size_bytes, number = answer.unit_bytes + lost_bytes, int(message.connection)
    if number == NO_CELL or size_bytes > message.in_flight_bytes:  # stale, under speculation
        return
    connection = edit(engine, nics.connections.cells[number])
    edit(engine, message).in_flight_bytes -= size_bytes
    message.packet.left_bytes += lost_bytes
    connection.flow.in_flight_bytes -= size_bytes
    _tell_control(nics, connection.flow, answer, lost_bytes)
    if answer.traits & (MARKED | TRIMMED):
        _count_trouble(nics, answer, lost_bytes)
    elif nics.recycles_paths:
        connection.good_paths = (connection.good_paths << 8 | answer.entropy) & 0xFFFF_FFFF
    if message.packet.unit_bytes == 0:
        if message.packet.left_bytes:
            _rejoin_line(nics, answer.message)
        elif message.in_flight_bytes == 0:
            _finish(nics, connection, answer.message)
    _send_what_may_go(nics, number)


@inline
def _tell_control(nics: Connections, flow: Flow, answer: Segment, lost_bytes: int) -> None:
    signal = nics.signal
    signal.acked_bytes, signal.lost_bytes = answer.unit_bytes, lost_bytes
    signal.marked = nics.marked_packets(answer) if answer.traits & MARKED else 0
    # Counted as for a full packet, so that a short one does not seem to have found a faster way.
    packet_ps = on_wire_bytes(nics.net, signal.packet_bytes) * PS_PER_SECOND / flow.line_rate
    signal.round_trip_ps = time_since_ps(answer, nics.engine.now_ps) + int(packet_ps)
    flow.least_round_trip_ps = min(flow.least_round_trip_ps, signal.round_trip_ps)
    _run_control(nics, flow, False)


@inline
def _count_trouble(nics: Connections, answer: Segment, lost_bytes: int) -> None:
    net = nics.net
    counts = edit(net.engine, net.transport_counts[net.engine.lp])
    weight = net.weights[answer.weight]
    if lost_bytes:
        counts.resent_packets += weight * packets_in(net, lost_bytes)
    else:
        counts.marked_packets += weight * nics.signal.marked


@kernel
def _finish(nics: Connections, connection: Connection, cell: int) -> None:
    """A connection that is idle, and no slower than a new one, is forgotten."""
    message, flow = _outgoing(nics, cell), connection.flow
    number, (who, what) = int(message.connection), _name(nics, message.packet)
    message.connection = NO_CELL
    free_cell(nics.net.waiting_packets, cell)
    connection.messages -= 1
    is_fast = flow.rate >= flow.line_rate and flow.window_bytes >= connection.first_window_bytes
    if connection.messages == 0 and (is_fast or not nics.remembers):
        remove(nics.partial_messages, find(nics.partial_messages, nics.engine.lp, who, what))
        free_cell(nics.connections, number)
