"""MPI's events."""

from pdes.common.records import Int32, UInt8
from pdes.engine.core import Engine, Event
from pdes.jit import inline, view
from pdes.network.events import NETWORK_KINDS, Packet, schedule_copy
from pdes.nic.nics import Message

DELIVERED = NETWORK_KINDS  # a message that did not cross the network reaches its rank
LAUNCHES = NETWORK_KINDS + 1  # the next part of a rendezvous sets out
HAS_TURN = NETWORK_KINDS + 2  # a message that overtook another may now be matched
RESUMES = NETWORK_KINDS + 3  # a lane goes on


class Envelope(Message):
    """What MPI adds to a message. Its ranks are the ends of the flow, and its tag is the label."""

    protocol: UInt8
    flags: UInt8  # those of its rows that the receiver needs: DATAGRAM, GPU and PACK
    nic_offset: UInt8  # from each rank's own NIC
    context: Int32
    sequence: Int32
    receive_request: Int32


class Resumption(Event):
    rank: Int32
    lane: Int32


NOT_MATCHED = -1  # as a `receive_request`


@inline
def schedule_envelope(engine: Engine, lp: int, time_ps: int, kind: int, envelope: Envelope) -> None:
    schedule_copy(engine, lp, time_ps, kind, view(envelope, Packet))
