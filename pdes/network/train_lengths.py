"""How long a message's trains may be, what room they take, and when they pass longer ones."""

import math

from pdes.jit import inline, quotient
from pdes.network.events import Packet, carried_bytes
from pdes.network.interconnect import Interconnect, is_small, packets_in
from pdes.network.link_kinds import least_queueing_bytes
from pdes.network.routing import Behaviour, Routing

# The fewest trains in a message. With fewer, it would spend too much of its time on filling and
# draining the buffers.
FEWEST_TRAINS, FEWEST_SENSITIVE_TRAINS, NO_TRAINS = 256, 1024, 1 << 62
PASSING_RATIO = 4  # a unit passes trains that are this many times as long as its own
FORGETTING = 16  # with each shorter train, a port's recent length shrinks by one part in this


def is_sensitive(routing: Routing) -> bool:
    """Whether a rule needs many trains in a message, to balance its routes or to notice jams."""
    return not routing.is_minimal or (routing.is_shared and not routing.single_path)


def fewest_trains(routing: Routing) -> int:
    if Behaviour.FLOWLETS in routing.behaviour:
        return NO_TRAINS  # a short train's wait behind a long one would look like a gap
    return FEWEST_SENSITIVE_TRAINS if is_sensitive(routing) else FEWEST_TRAINS


def places_of_a_train(net: Interconnect) -> int:
    """How many packets' room a train takes in a buffer.

    With one place, a buffer would swallow whole messages of few trains, and block too little. With
    a place for each packet it would hold one train, and block too much. This lies between the two.
    """
    queueing_packets = least_queueing_bytes(net.links) / net.payload_bytes
    return max(round(min(math.sqrt(net.least_length), queueing_packets / 2)), 1)


@inline
def bearable_length(net: Interconnect, packet: Packet) -> int:
    """The most packets that one train of this message may have."""
    packets = packets_in(net, carried_bytes(packet))
    length = max(quotient(packets, net.fewest_trains), net.least_length)
    return min(length, packets, net.most_length)


@inline
def passes_trains(net: Interconnect, packet: Packet, length: int) -> bool:
    """Whether a unit should not wait for whole trains of this length."""
    return length > 1 and (
        is_small(net, packet) or PASSING_RATIO * bearable_length(net, packet) <= length
    )


@inline
def recent_length(net: Interconnect, packet: Packet, length: int) -> int:
    """Long trains still hold the buffers ahead for a while after shorter ones have followed."""
    return max(packets_in(net, packet.unit_bytes), length - (length + FORGETTING - 1) // FORGETTING)
