"""What the fidelities share, and what each may ask of the NICs at the ends of a route."""

from typing import Protocol

from pdes.common.records import Record
from pdes.engine.core import Engine
from pdes.engine.pool import Cell, Pool
from pdes.jit import Table, inline, quotient
from pdes.network.events import Packet, carried_bytes
from pdes.network.fabric import Fabric, Port
from pdes.network.topology import LINK


class Endpoints(Protocol):
    """The calls that the network makes on the NICs of the current node."""

    def pace(self, packet: Packet, wire_bytes: int, tail_ps: int) -> int:
        """A unit is leaving its source. Return when its tail leaves, which may be later."""

    def on_sent(self, packet: Packet) -> None:
        """A unit that had to wait has left its source."""

    def take_in(self, packet: Packet, size_bytes: int, may_be_whole: bool) -> None:
        """A unit is reaching its target, which may delay its tail."""

    def on_delivered(self, packet: Packet) -> bool:
        """A unit is in. Say whether its whole message is."""


class PacketCell(Cell):
    since_ps: int
    packet: Packet


class PacketPool(Pool):
    cells: Table[PacketCell]


class TransportCounts(Record):
    marked_packets: int
    resent_packets: int
    pauses: int


class Interconnect(Fabric):
    """Each fidelity has a subclass."""

    engine: Engine
    fidelity: int
    transport: int  # the hook of (nics, event), if there is a transport
    transport_counts: Table[TransportCounts]  # then for each vertex
    single_path: bool  # all units of a message take one route and one channel
    minimal_route: int  # the topology's hook of that name
    header_bytes: int
    granule_bytes: int
    minimum_bytes: int
    stripe_from_bytes: int
    waiting_packets: PacketPool
    weights: Table[int]  # they multiply counts, and never change a time
    # The bounds on the packets in a train, but for a message's last.
    least_length: int
    most_length: int
    fewest_trains: int  # in a message, unless the least length makes them fewer

    @inline
    def on_wait(self, index: int, packet: Packet, change: int, since_ps: int) -> None:
        """A unit has begun (1) or ceased (-1) to wait at a port."""


@inline
def is_small(net: Interconnect, packet: Packet) -> bool:
    """Whether the whole message is one packet."""
    return carried_bytes(packet) <= net.payload_bytes


@inline
def is_striped(net: Interconnect, packet: Packet) -> bool:
    return not net.direct and carried_bytes(packet) >= net.stripe_from_bytes


@inline
def packets_in(net: Interconnect, size_bytes: int) -> int:
    if size_bytes <= net.payload_bytes:
        return 1
    return quotient(size_bytes + net.payload_bytes - 1, net.payload_bytes)


@inline
def on_wire_bytes(net: Interconnect, size_bytes: int) -> int:
    """A payload with its packets' headers and padding."""
    full = packets_in(net, size_bytes) - 1
    last_bytes = max(size_bytes - full * net.payload_bytes, net.minimum_bytes)
    if net.granule_bytes > 1:
        last_bytes = quotient(last_bytes + net.granule_bytes - 1, net.granule_bytes)
        last_bytes *= net.granule_bytes
    return full * (net.payload_bytes + net.header_bytes) + last_bytes + net.header_bytes


@inline
def node_link_ps_per_byte(net: Interconnect, packet: Packet) -> float:
    """Of the link, or the links together, by which a message leaves or enters a node."""
    cost = net.links[LINK].ps_per_byte
    return cost / net.nics if is_striped(net, packet) else cost


@inline
def head_arrival_ps(engine: Engine, packet: Packet, busy_ps: int) -> int:
    """When the head came of a message that may have arrived whole."""
    return min(engine.now_ps, packet.tail_ps - busy_ps)


@inline
def count_on_link(net: Interconnect, port: Port, packet: Packet, units: int) -> None:
    units *= net.weights[packet.weight]
    port.packets += units * packets_in(net, packet.unit_bytes)
    port.wire_bytes += units * on_wire_bytes(net, packet.unit_bytes)
