"""Ethernet switches: the router with pauses (PFC) or trimming in the place of credits, and ECN.

Each virtual channel is a priority, with its own output queue and its own pauses. So a routing rule
that cannot deadlock under credits cannot deadlock under pauses.

A pause takes all of a channel's credits, and the resume gives them back. That is also how a routing
rule sees it.

Without pauses or an arbiter, a unit's turn is known as it arrives. If that is soon, the unit is
booked on the link at once, which saves the event that would take it from the queue. Only a unit
that waits longer can be marked.
"""

from pdes.common.records import Record, Word
from pdes.engine.core import edit
from pdes.engine.durations import duration_ps, later
from pdes.engine.random import mix, uniform
from pdes.jit import Table, inline, kernel
from pdes.network.arbiters import Arbitrated, count_service
from pdes.network.events import ASSURED, MARKED, NO_CHANNEL, TRIMMED, Packet
from pdes.network.fabric import Port, can_promise, channel_of, is_absorbed
from pdes.network.interconnect import Endpoints, on_wire_bytes, packets_in
from pdes.network.router import put_on_link, schedule_credit, start_or_enqueue, wire_ps
from pdes.network.thresholds import Thresholds

PAUSE, RESUME = -1, 1


class Input(Record):
    """What a switch holds from one channel of one port."""

    shared_bytes: int
    headroom_bytes: int
    is_paused: bool


class Ethernet(Arbitrated):
    thresholds: Table[Thresholds]  # for each kind of link
    pauses: bool  # or else it trims
    books: bool
    keeps_promises: bool  # the routing rule may rely on `has_credit`
    shared_buffer_bytes: int
    resume_gap_bytes: int
    inputs: Table[Input]  # for each channel of each port
    shared_bytes: Table[Word]  # in use at each vertex

    @inline
    def start_or_wait(self, nics: Endpoints, index: int, packet: Packet) -> bool:
        port = self.ports[index]
        is_soon = port.free_ps - self.engine.now_ps < self.thresholds[port.link].booking_ps
        if self.books and packet.hops and is_soon and not port.waiting and not port.wake_ps:
            _book(self, edit(self.engine, port), packet)
            return True
        # Not even a header crosses a failed link, so what comes for one waits whole.
        if not port.failed and (packet.traits & TRIMMED or _overflows(self, index, packet)):
            _send_header(self, index, packet)
            return True
        if self.keeps_promises:
            packet.traits &= ~ASSURED
            if can_promise(self, index, packet.channel, packet):
                packet.traits |= ASSURED
        return start_or_enqueue(self, nics, index, packet)

    @inline
    def has_room(self, index: int, packet: Packet) -> bool:
        is_paused = self.pauses != 0 and channel_of(self, index, packet.channel).used != 0
        return not is_paused or packet.traits & ASSURED != 0

    @inline
    def on_wait(self, index: int, packet: Packet, change: int, since_ps: int) -> None:
        if packet.hops:
            size_bytes = change * on_wire_bytes(self, packet.unit_bytes)
            channel_of(self, index, packet.channel).waiting_bytes += size_bytes
            if packet.held_channel != NO_CHANNEL:
                _count_input(self, packet, size_bytes)

    @inline
    def take_buffer(self, index: int, packet: Packet) -> int:
        count_service(self, index, packet)
        port, channel = self.ports[index], channel_of(self, index, packet.channel)
        if channel.waiting_bytes > self.thresholds[port.link].mark_above_bytes:
            mark_by_chance(self, index, packet, channel.waiting_bytes)
        if channel.owed:
            _pay_for_headers(self, index, packet)
        is_counted = self.pauses != 0 and not is_absorbed(self, port, packet)
        return packet.channel if is_counted else NO_CHANNEL

    @inline
    def release_buffer(self, packet: Packet, time_ps: int) -> None:
        """Only a unit that waits takes room, so `on_wait` does the counting."""


@kernel
def mark_by_chance(net: Ethernet, index: int, packet: Packet, queue_bytes: float) -> None:
    """A train is marked if any of its packets would be, and carries about how many."""
    limits, chance = net.thresholds[net.ports[index].link], 1.0
    if queue_bytes <= limits.mark_above_bytes:
        return
    if queue_bytes <= limits.mark_always_bytes:
        rise_bytes = limits.mark_always_bytes - limits.mark_above_bytes
        chance = limits.mark_chance * (queue_bytes - limits.mark_above_bytes) / rise_bytes
    draw = uniform(mix(mix(net.seed, index), net.engine.now_ps))
    packets = packets_in(net, packet.unit_bytes)
    any_chance = 1 - (1 - chance) ** packets
    if draw < any_chance:
        packet.traits |= MARKED
        marks = packet.calm_steps + round(packets * chance / any_chance)
        packet.calm_steps = min(marks, packets)


@inline
def _overflows(net: Ethernet, index: int, packet: Packet) -> bool:
    """A message with no payload always gets in."""
    if packet.hops == 0 or packet.unit_bytes == 0:
        return False
    size_bytes = on_wire_bytes(net, packet.unit_bytes)
    if not net.pauses:
        waiting_bytes = channel_of(net, index, packet.channel).waiting_bytes
        port = net.ports[index]
        # What is booked is in the queue too, but for the packet that is on its way out.
        booked_bytes = (port.free_ps - net.engine.now_ps) / net.links[port.link].ps_per_byte
        held_bytes = waiting_bytes + max(booked_bytes, size_bytes)
        return waiting_bytes > 0 and held_bytes > net.thresholds[port.link].queue_bytes
    if packet.held_channel == NO_CHANNEL or not _input_of(net, packet).is_paused:
        return False
    room_bytes = net.thresholds[net.ports[packet.in_port].link].headroom_bytes
    return _input_of(net, packet).headroom_bytes + size_bytes > room_bytes


@inline
def _book(net: Ethernet, port: Port, packet: Packet) -> None:
    head_ps = max(port.free_ps, net.engine.now_ps)
    port.free_ps = later(head_ps, wire_ps(net, port, packet))
    put_on_link(net, port, packet, head_ps, max(port.free_ps, packet.tail_ps), NO_CHANNEL)


@kernel
def _send_header(net: Ethernet, index: int, packet: Packet) -> None:
    """Trim a unit. Its header overtakes the queue, and delays the next unit by its own length."""
    if not packet.traits & TRIMMED:
        packet.traits |= TRIMMED
        packet.size_bytes, packet.unit_bytes = packet.unit_bytes, 0
    port, now_ps = edit(net.engine, net.ports[index]), net.engine.now_ps
    if port.waiting:
        channel = edit(net.engine, channel_of(net, index, packet.channel))
        # Headers take at most half of a link, or a large incast would send nothing else.
        channel.owed = min(channel.owed + on_wire_bytes(net, 0), net.payload_bytes)
    head_ps = max(port.free_ps, now_ps)
    tail_ps = max(later(head_ps, wire_ps(net, port, packet)), packet.tail_ps)
    put_on_link(net, port, packet, head_ps, tail_ps, NO_CHANNEL)


@kernel
def _pay_for_headers(net: Ethernet, index: int, packet: Packet) -> None:
    port, channel = net.ports[index], edit(net.engine, channel_of(net, index, packet.channel))
    port.free_ps = later(port.free_ps, duration_ps(channel.owed, net.links[port.link].ps_per_byte))
    channel.owed = 0


@inline
def _input_of(net: Ethernet, packet: Packet) -> Input:
    return net.inputs[packet.in_port * net.port_channels + packet.held_channel]


@kernel
def _count_input(net: Ethernet, packet: Packet, change_bytes: int) -> None:
    """What comes during a pause goes to the headroom, which is also the first to empty."""
    engine, link = net.engine, net.ports[packet.in_port].link
    held, shared = edit(engine, _input_of(net, packet)), edit(engine, net.shared_bytes[engine.lp])
    headroom_change = max(change_bytes, -held.headroom_bytes) if held.is_paused else 0
    held.headroom_bytes += headroom_change
    held.shared_bytes += change_bytes - headroom_change
    shared.value += change_bytes - headroom_change
    limits = net.thresholds[link]
    limit_bytes = limits.pause_at_bytes or limits.share * (net.shared_buffer_bytes - shared.value)
    if held.is_paused:
        is_low = held.shared_bytes <= max(limit_bytes - net.resume_gap_bytes, 0)
        if change_bytes < 0 and held.headroom_bytes == 0 and is_low:
            held.is_paused = False
            send_frame(net, packet, engine.now_ps, RESUME)
    elif change_bytes > 0 and held.shared_bytes >= limit_bytes:
        held.is_paused = True
        send_frame(net, packet, engine.now_ps, PAUSE)


@kernel
def send_frame(net: Ethernet, packet: Packet, time_ps: int, change: int) -> None:
    """Pause or resume the channel by which a unit came. Pauses may overlap."""
    port = net.ports[packet.in_port]
    link = net.links[port.link]
    frame = schedule_credit(net, port, later(time_ps, link.latency_ps))
    frame.channel, frame.size_bytes = packet.held_channel, change * link.buffer_bytes
    if change == PAUSE:
        edit(net.engine, net.transport_counts[net.engine.lp]).pauses += net.weights[packet.weight]
