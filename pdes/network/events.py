"""The network's events."""

from pdes.common.records import WORD_BYTES, Float32, Int8, Int16, Int32, UInt8, UInt16
from pdes.engine.core import Engine, Event, schedule
from pdes.jit import copy_record, inline, view

NO_CHANNEL = -1

# Kinds
ARRIVES = 0  # a unit's head reaches a router, or its tail a node that absorbs everything
CREDIT_RETURNS = 1
PORT_WAKES = 2  # a link becomes free while something waits for it
LANDS = 3  # a message reaches its node at analytic fidelity
HAS_PASSED = 4  # a unit has passed the trains at its source, so the next can be cut
LINK_CHANGES = 5  # a link fails, slows down or recovers
# Only under a transport.
POSTED = 6  # the host hands over a message. It is never scheduled
ACKNOWLEDGES = 7  # a unit's source hears what became of it
PACER_WAKES = 8  # a connection may send again
NETWORK_KINDS = 9  # higher layers number theirs from here

# Bits of `Packet.traits`
IN_ORDER = 1  # its units arrive in the order in which they left
HEADER_ONLY = 2  # the message speaks of `size_bytes`, but carries none
MARKED = 4  # it has met a long queue (ECN)
TRIMMED = 8  # it has lost its payload, and `size_bytes` is how much that was
ASSURED = 16  # its rule was told that it would not block, so a pause does not stop it


class Packet(Event, size_bytes=112, from_end="left_bytes"):
    """A *unit*: one packet, a train of them, or a whole message.

    The bytes between its two groups of fields belong to the layers above. The network carries them
    unread.
    """

    traits: UInt8
    weight: UInt8  # in `Interconnect.weights`: how many units it counts as, under fast-forward
    traffic_class: UInt8
    nic: Int16  # of the target
    hops: Int16
    tail_ps: int  # when its last byte gets here
    size_bytes: int  # of the whole message
    sent_ps: int
    in_port: Int32  # by which it came in, numbered through the whole network
    via: Int32  # the routing rule's own note
    flight_ps: Float32  # how long it would have taken so far on an empty network
    # Its flow: the processes at the two ends, and a label that the sender chooses.
    sender: Int32
    receiver: Int32
    label: Int32

    # The rest serve only to get it to its target, and a `ShortPacket` leaves them out.
    left_bytes: int  # of the message, from this unit on
    source: Int32  # nodes
    target: Int32
    unit_bytes: Int32
    source_nic: Int16
    # At train fidelity, how long the last vertex had been calm. On Ethernet, its marked packets.
    calm_steps: UInt16
    channel: UInt8  # the virtual channel
    held_channel: Int8  # whose credits it holds at the port by which it came in
    entropy: UInt8  # if not 0, the sender's choice among the routes that a rule draws at random


class ShortPacket(Event, size_bytes=80):
    """The start of a `Packet`, which is all that an event holds at analytic fidelity."""


SHORT_WORDS = ShortPacket.dtype.itemsize // WORD_BYTES


class PortEvent(Event):
    port: Int32


class Credit(PortEvent):
    channel: Int32
    size_bytes: Int32
    calm_since_ps: int  # at train fidelity


@inline
def carried_bytes(packet: Packet) -> int:
    return 0 if packet.traits & HEADER_ONLY else packet.size_bytes


@inline
def schedule_copy(engine: Engine, lp: int, time_ps: int, kind: int, packet: Packet) -> Packet:
    """Schedule a copy of a packet, with all that it carries, and return the copy."""
    copy = view(schedule(engine, lp, time_ps), Packet)
    if engine.event_words == SHORT_WORDS:
        copy_record(view(copy, ShortPacket), view(packet, ShortPacket))
    else:
        copy_record(copy, view(packet, Packet))
    copy.kind = kind
    return copy
