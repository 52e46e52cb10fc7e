"""A router with traffic classes, and with a choice of arbiter within a class.

Each class has its own copy of the routing rule's virtual channels, so one class never blocks
another. A port serves the highest priority that can send. Classes of one priority share the link by
start-time fair queueing.
"""

from pdes.common.records import Int32, Record, UInt32
from pdes.engine.core import edit
from pdes.jit import Table, bit_length, inline, kernel, view
from pdes.network.events import Packet
from pdes.network.fabric import channel_of
from pdes.network.interconnect import PacketCell, is_small, on_wire_bytes
from pdes.network.port_choice import choose_port
from pdes.network.port_queues import first_cell, next_in_turn, queue_number
from pdes.network.router import Router

PS_PER_TICK, TICK_MASK = 1024, (1 << 32) - 1

_take_credits = Router.take_buffer


class Segment(Packet, from_end="message"):
    """A unit with a payload, under a transport.

    Its fields overlay two fields of a `Message` that the target does not need.
    """

    left_tick: UInt32  # when it left the source
    message: Int32  # its cell there


class ClassRule(Record):
    priority: int
    cost_per_byte: float  # one over its weight
    leader: int  # the first class of its priority


class ClassService(Record):
    """What one class has had of one port, in bytes over weight."""

    finish: float
    clock: float  # of its priority, if it is the leader: the start of the latest unit
    turn: int


class Arbitrated(Router):
    by_age: bool
    class_rules: Table[ClassRule]
    services: Table[ClassService]  # for each class of each port, if there are several classes

    @inline
    def route(self, packet: Packet) -> int:
        """The rule sees only the channels of the packet's own class."""
        first = self.first_channel = packet.traffic_class * self.channel_count
        packet.channel = packet.channel - first if packet.hops else 0
        index = choose_port(self, packet)
        packet.channel += first
        return index

    @inline
    def next_queue(self, index: int, candidates: int) -> int:
        if len(self.services):
            candidates = _queues_of_next_class(self, index, candidates)
        if self.by_age:
            return _oldest_queue(self, index, candidates & self.favoured_queues or candidates)
        return next_in_turn(self.ports[index], candidates, self.favoured_queues)

    @inline
    def take_buffer(self, index: int, packet: Packet) -> int:
        count_service(self, index, packet)
        return _take_credits(self, index, packet)


@inline
def tick_at(time_ps: int) -> int:
    """About a nanosecond. It wraps after four seconds."""
    return time_ps // PS_PER_TICK & TICK_MASK


@inline
def time_since_ps(segment: Segment, now_ps: int) -> int:
    return (tick_at(now_ps) - segment.left_tick & TICK_MASK) * PS_PER_TICK


@inline
def _service(net: Arbitrated, index: int, traffic_class: int) -> ClassService:
    return net.services[index * len(net.class_rules) + traffic_class]


@inline
def _start_tag(net: Arbitrated, index: int, traffic_class: int) -> float:
    """A class that has been idle has saved nothing up."""
    clock = _service(net, index, net.class_rules[traffic_class].leader).clock
    return max(_service(net, index, traffic_class).finish, clock)


@inline
def count_service(net: Arbitrated, index: int, packet: Packet) -> None:
    if len(net.services):
        rule = net.class_rules[packet.traffic_class]
        start = _start_tag(net, index, packet.traffic_class)
        edit(net.engine, _service(net, index, rule.leader)).clock = start
        service = edit(net.engine, _service(net, index, packet.traffic_class))
        service.finish = start + on_wire_bytes(net, packet.unit_bytes) * rule.cost_per_byte
        service.turn = queue_number(packet)


@kernel
def _queues_of_next_class(net: Arbitrated, index: int, candidates: int) -> int:
    width = 2 * net.channel_count
    queues, best, best_key = (1 << width) - 1, -1, (0, 0.0)
    for traffic_class in range(len(net.class_rules)):
        if candidates >> width * traffic_class & queues:
            key = -net.class_rules[traffic_class].priority, _start_tag(net, index, traffic_class)
            if best < 0 or key < best_key:
                best, best_key = traffic_class, key
    # Each class has its own turn, or two that alternate would each start afresh every time.
    edit(net.engine, net.ports[index]).turn = _service(net, index, best).turn
    return candidates & queues << width * best


@kernel
def _oldest_queue(net: Arbitrated, index: int, candidates: int) -> int:
    best, best_ps = 0, -1
    while candidates:
        number = bit_length(candidates) - 1
        candidates ^= 1 << number
        if not number & 1:  # a node's own units are in order already
            _bring_oldest_forward(net, index, number >> 1)
        age_ps = _age_ps(net, first_cell(net, index, number))
        if age_ps > best_ps:
            best, best_ps = number, age_ps
    return best


@inline
def _age_ps(net: Arbitrated, waiting: PacketCell) -> int:
    """A message of one packet ages from when it was sent, and other units from leaving the NIC."""
    packet, now_ps = waiting.packet, net.engine.now_ps
    if is_small(net, packet):
        return max(now_ps - packet.sent_ps, 0)
    if packet.hops == 0:
        return now_ps - waiting.since_ps
    early_ps = max(packet.tail_ps - now_ps, 0)  # its tail may not have left yet
    return time_since_ps(view(packet, Segment), now_ps + early_ps)


@inline
def _bring_oldest_forward(net: Arbitrated, index: int, channel: int) -> None:
    cells, queue = net.waiting_packets.cells, channel_of(net, index, channel).transit
    cell, before_oldest, oldest_ps = int(queue.head), 0, _age_ps(net, cells[queue.head])
    while cell != queue.tail:
        age_ps = _age_ps(net, cells[cells[cell].next])
        if age_ps > oldest_ps:
            before_oldest, oldest_ps = cell, age_ps
        cell = int(cells[cell].next)
    if before_oldest:
        edit(net.engine, channel_of(net, index, channel))
        oldest = cells[before_oldest].next
        edit(net.engine, cells[before_oldest]).next = cells[oldest].next
        edit(net.engine, cells[oldest]).next, queue.head = queue.head, oldest
        if oldest == queue.tail:
            queue.tail = before_oldest
