"""The network as the NICs and the event loop see it. Only this file tells the fidelities apart."""

from pdes.engine.core import Event, edit
from pdes.jit import call_hook, copy_record, inline, new_record, view
from pdes.network import analytic, router
from pdes.network.analytic import Analytic
from pdes.network.events import HAS_PASSED, HEADER_ONLY, IN_ORDER, Packet, ShortPacket
from pdes.network.interconnect import Endpoints, Interconnect, is_small
from pdes.network.router import Router
from pdes.network.trains import TrainRouter, train_bytes

# Under a transport everything goes to a hook, so that other runs never compile its code.
PACKET_LEVEL, TRAIN, ANALYTIC, TRANSPORT = range(4)


@inline
def note_if_in_order(net: Interconnect, packet: Packet) -> None:
    """Set the trait IN_ORDER if a message's units will arrive in the order in which they leave."""
    packet.traits &= HEADER_ONLY
    if net.single_path or is_small(net, packet):
        packet.traits |= IN_ORDER
    elif view(net, Router).takes_minimal_routes:
        probe = new_record(Packet)
        probe.target = packet.target
        call_hook(net.minimal_route, (net, net.engine.lp, probe))
        packet.traits |= probe.traits


@inline
def largest_unit_bytes(net: Interconnect, packet: Packet) -> int:
    """How much of a message to cut next."""
    return (
        train_bytes(view(net, TrainRouter), packet) if net.fidelity == TRAIN else net.payload_bytes
    )


@inline
def send_unit(net: Interconnect, nics: Endpoints, packet: Packet) -> bool:
    """Send a unit from its source. If it has to wait, return False and call `on_sent` later.

    The network may take more of the message, and then changes `unit_bytes` or `left_bytes`.
    """
    if net.fidelity == PACKET_LEVEL:
        return router.forward(view(net, Router), nics, packet)
    if net.fidelity == TRAIN:
        return router.forward(view(net, TrainRouter), nics, packet)
    analytic.fly(view(net, Analytic), nics, packet)
    return True


@inline
def whole_event(net: Interconnect, event: Event) -> Event:
    """An event that may be changed as a `Packet`, though it was kept as a `ShortPacket`."""
    if net.fidelity != ANALYTIC:
        return event
    packet = view(net, Analytic).present_packet[0]
    copy_record(view(packet, ShortPacket), view(event, ShortPacket))
    packet.target, packet.left_bytes, packet.unit_bytes = net.engine.lp, 0, 0
    return view(packet, Event)


@inline
def handle_network_event(net: Interconnect, nics: Endpoints, event: Event) -> bool:
    """Say whether the event is a unit that has completed its message."""
    if net.fidelity == PACKET_LEVEL:
        return router.handle(view(net, Router), nics, event)
    if net.fidelity == TRANSPORT:
        return call_hook(net.transport, (nics, event)) != 0
    if event.kind == HAS_PASSED:
        nics.on_sent(edit(net.engine, view(event, Packet)))
        return False
    if net.fidelity == TRAIN:
        return router.handle(view(net, TrainRouter), nics, event)
    return analytic.land(view(net, Analytic), nics, edit(net.engine, view(event, Packet)))
