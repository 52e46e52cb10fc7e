"""The NICs of every node. They take whole messages from the host, and give whole messages back.

A message gives up one unit each time that its port takes one, and then goes to the back of that
port's queue. So a NIC interleaves its messages.
"""

import math

from pdes.common.records import Float32, Int32, Record, Word
from pdes.common.time import picoseconds, ps_per_byte
from pdes.engine.core import Engine, edit
from pdes.engine.durations import duration_ps, later
from pdes.engine.index import Index, Item, find, found_or_new, remove
from pdes.engine.pool import Pool
from pdes.engine.resources import Resource, occupy
from pdes.jit import State, Table, call_hook, inline, view
from pdes.network.events import HEADER_ONLY, IN_ORDER, NO_CHANNEL, POSTED, Packet, carried_bytes
from pdes.network.interconnect import (
    Interconnect,
    head_arrival_ps,
    node_link_ps_per_byte,
    on_wire_bytes,
    packets_in,
)
from pdes.network.interface import TRANSPORT, largest_unit_bytes, note_if_in_order, send_unit
from pdes.network.keys import Nic
from pdes.network.node_loads import NodeLoads, add_load, delay_ps, end_load
from pdes.network.repairs import Repairable
from pdes.network.rerouting import choose_nics
from pdes.nic.limits import Limit, pass_limit

NO_REQUEST = -1
MOST_COMPLETIONS = 8
COARSENESS_SCALE = 1024


class Message(Packet, from_end="number"):
    """The host fills in the flow, the size, the target and the two NICs.

    It sets `tail_ps` to the earliest time at which it can have supplied the last byte.
    """

    send_request: Int32  # goes on the completion queue once the data have left
    queued_ps: Float32  # the part of its delay that the nodes' own messages explain
    waited_for_receiver: bool  # `sent_ps` is when its receive was posted
    number: Int32  # tells it from the node's other messages, if its units can overtake each other


class Completion(Record):
    """A message whose last byte has left its node."""

    time_ps: int
    sent_ps: int
    flight_ps: Float32
    queued_ps: Float32
    request: Int32
    origin: Int32


class PartialMessage(Item):
    queued_ps: Float32
    arrived_bytes: int
    tail_ps: int


class NodeNics(Record):
    """What the NICs of one node share."""

    injection: Limit
    ejection: Limit
    numbered: int  # messages
    # The packets that it has sent in trains, and for each the root of its train's share of its
    # message. They give the estimate of the trains' error.
    train_packets: int
    coarseness: int


class Nics(State):
    engine: Engine
    net: Interconnect
    injection_ps_per_byte: float
    ejection_ps_per_byte: float
    message_gap_ps: int
    nodes: Table[NodeNics]
    packet_hops: Table[Word]  # of all that each node has received
    gaps: Table[Resource]  # one for each NIC
    outwards: NodeLoads
    inwards: NodeLoads
    partial_messages: Index
    connections: Pool  # in use only under a transport
    completions: Table[Completion]
    completion_count: int

    def __init__(self, net: Interconnect, keys: Nic) -> None:
        super().__init__()
        self.engine, self.net = net.engine, net
        self.injection_ps_per_byte = ps_per_byte(keys.injection)
        self.ejection_ps_per_byte = ps_per_byte(keys.ejection)
        self.message_gap_ps = picoseconds(keys.message_gap)
        self.outwards = NodeLoads(net, self.injection_ps_per_byte)
        self.inwards = NodeLoads(net, self.ejection_ps_per_byte)
        self.partial_messages, self.connections = Index(net.engine, net.nodes), Pool(net.engine)
        self.allocate("nodes", net.nodes)
        self.allocate("packet_hops", net.nodes)
        self.allocate("gaps", net.nodes * net.nics)
        self.allocate("completions", MOST_COMPLETIONS)

    @inline
    def pace(self, packet: Packet, wire_bytes: int, tail_ps: int) -> int:
        engine = self.engine
        if self.injection_ps_per_byte:
            busy_ps = duration_ps(wire_bytes, self.injection_ps_per_byte)
            limit = self.nodes[engine.lp].injection
            tail_ps = max(tail_ps, pass_limit(self.net, limit, packet, engine.now_ps, busy_ps))
        if packet.unit_bytes > self.net.payload_bytes:
            _count_train(self, packet)
        if packet.unit_bytes < packet.left_bytes:
            return tail_ps
        tail_ps = max(tail_ps, packet.tail_ps)
        if not packet.traits & HEADER_ONLY:
            queued_ps = end_load(self.outwards, packet, packet.source_nic, tail_ps)
            view(packet, Message).queued_ps = max(queued_ps, delay_ps(packet, packet.tail_ps))
        post_completion(self, view(packet, Message), tail_ps)
        return tail_ps

    @inline
    def on_sent(self, packet: Packet) -> None:
        if _has_more(packet):
            _send_units(self, packet)

    @inline
    def take_in(self, packet: Packet, size_bytes: int, may_be_whole: bool) -> None:
        if self.ejection_ps_per_byte:
            busy_ps = duration_ps(on_wire_bytes(self.net, size_bytes), self.ejection_ps_per_byte)
            head_ps = (
                head_arrival_ps(self.engine, packet, busy_ps)
                if may_be_whole
                else self.engine.now_ps
            )
            limit = self.nodes[self.engine.lp].ejection
            packet.tail_ps = max(
                packet.tail_ps, pass_limit(self.net, limit, packet, head_ps, busy_ps)
            )

    @inline
    def on_delivered(self, packet: Packet) -> bool:
        if not packet.traits & IN_ORDER:
            _count_hops(self, packet, packet.unit_bytes)
            return packet.unit_bytes == packet.size_bytes or _reassemble(
                self, view(packet, Message)
            )
        if packet.unit_bytes < packet.left_bytes:  # units keep their order, so more will come
            return False
        _count_hops(self, packet, carried_bytes(packet))
        return True


@inline
def alone_ps(nics: Nics, message: Message) -> int:
    """How long a message would take to pass a point on an empty network."""
    slowest = max(nics.injection_ps_per_byte, nics.ejection_ps_per_byte)
    wire_bytes = on_wire_bytes(nics.net, carried_bytes(message))
    return duration_ps(wire_bytes, max(slowest, node_link_ps_per_byte(nics.net, message)))


@inline
def post_send(nics: Nics, message: Message) -> None:
    """Begin to send a message from the current node."""
    engine = nics.engine
    message.source, message.hops, message.held_channel = engine.lp, 0, NO_CHANNEL
    message.left_bytes = carried_bytes(message)
    if view(nics.net, Repairable).has_failures:  # the gap is that of the NIC that will send
        choose_nics(view(nics.net, Repairable), view(message, Packet))
    if nics.message_gap_ps:
        gap = nics.gaps[engine.lp * nics.net.nics + message.source_nic]
        start_ps = (
            occupy(engine, gap, engine.now_ps, nics.message_gap_ps, False) - nics.message_gap_ps
        )
        message.tail_ps = max(message.tail_ps, later(start_ps, alone_ps(nics, message)))
    if not message.traits & HEADER_ONLY:
        add_load(nics.outwards, view(message, Packet), message.source_nic, engine.now_ps)
    note_if_in_order(nics.net, message)
    if nics.net.fidelity == TRANSPORT:
        message.kind = POSTED
        call_hook(nics.net.transport, (nics, message))
        return
    if not message.traits & IN_ORDER:
        node = edit(engine, nics.nodes[engine.lp])
        message.number, node.numbered = node.numbered, node.numbered + 1
    _send_units(nics, view(message, Packet))


@inline
def post_completion(nics: Nics, message: Message, time_ps: int) -> None:
    if message.send_request != NO_REQUEST and not message.traits & HEADER_ONLY:
        completion = nics.completions[nics.completion_count]
        completion.time_ps, completion.request = time_ps, message.send_request
        completion.sent_ps, completion.flight_ps = message.sent_ps, message.flight_ps
        completion.queued_ps, completion.origin = message.queued_ps, origin_of(message)
        nics.completion_count += 1


@inline
def origin_of(message: Message) -> int:
    """The rank that was ready last."""
    return message.receiver if message.waited_for_receiver else message.sender


@inline
def _send_units(nics: Nics, packet: Packet) -> None:
    """Cut and send one unit after another, until one has to wait or none is left."""
    while True:
        packet.unit_bytes = min(largest_unit_bytes(nics.net, packet), packet.left_bytes)
        packet.via = -1
        if not send_unit(nics.net, nics, packet) or not _has_more(packet):
            return


@inline
def _has_more(packet: Packet) -> bool:
    """Take the unit that has left off its message."""
    packet.left_bytes -= packet.unit_bytes
    return packet.left_bytes > 0


@inline
def partial_key(message: Message) -> tuple[int, int]:
    return 2 * message.source, message.number + 0


@inline
def _reassemble(nics: Nics, message: Message) -> bool:
    """Count a unit, and say whether it was the last. If so, `tail_ps` is the whole message's."""
    index, (who, what) = nics.partial_messages, partial_key(message)
    place = find(index, nics.engine.lp, who, what)
    partial = view(index.cells[found_or_new(index, place, who, what)], PartialMessage)
    partial.arrived_bytes += message.unit_bytes
    message.tail_ps = partial.tail_ps = max(partial.tail_ps, message.tail_ps)
    message.queued_ps = partial.queued_ps = max(partial.queued_ps, message.queued_ps)
    if partial.arrived_bytes < message.size_bytes:
        return False
    remove(index, place)
    return True


@inline
def _count_hops(nics: Nics, packet: Packet, size_bytes: int) -> None:
    edit(nics.engine, nics.packet_hops[nics.engine.lp]).value += (
        nics.net.weights[packet.weight] * packets_in(nics.net, size_bytes) * packet.hops
    )


@inline
def _count_train(nics: Nics, packet: Packet) -> None:
    length = packets_in(nics.net, packet.unit_bytes)
    root = math.sqrt((length - 1) / packets_in(nics.net, packet.size_bytes))
    node = edit(nics.engine, nics.nodes[nics.engine.lp])
    packets = nics.net.weights[packet.weight] * length
    node.train_packets += packets
    node.coarseness += packets * int(COARSENESS_SCALE * root)
