"""Fills a worker's network from a machine and its topology."""

import numpy as np
from numpy.typing import NDArray

from pdes.common.time import limit
from pdes.engine.core import Engine
from pdes.jit import hook
from pdes.network.analytic import Analytic, follow_rule
from pdes.network.interconnect import Interconnect, PacketPool
from pdes.network.interface import ANALYTIC, PACKET_LEVEL, TRAIN
from pdes.network.keys import NetworkKeys
from pdes.network.link_kinds import LinkKinds, payload_bytes
from pdes.network.port_choice import install_rule
from pdes.network.router import Router
from pdes.network.routing import RULE_ARGUMENTS, Routing, find_routing
from pdes.network.timed_changes import apply_changes
from pdes.network.topology import LINK, Topology, vertex_of
from pdes.network.train_lengths import fewest_trains, places_of_a_train
from pdes.network.trains import CALM_PACKETS, CALM_STEPS, LONGEST_TRAIN, TrainRouter

TRANSIT_QUEUES = 0x5555_5555_5555_5555
MOST_TRAIN_BYTES = 1 << 30
FIDELITY_CLASSES = {
    "packet": (PACKET_LEVEL, Router),
    "train": (TRAIN, TrainRouter),
    "analytic": (ANALYTIC, Analytic),
}


def own_ports(net: Interconnect) -> NDArray[np.int64]:
    """Of the vertices that this worker owns. Analytic fidelity keeps none."""
    owned = np.repeat(net.engine.owner == net.engine.worker, np.diff(net.port_start))
    return np.flatnonzero(owned[: len(net.ports)])


def build_network(
    engine: Engine,
    network: NetworkKeys,
    topology: Topology,
    link_kinds: LinkKinds,
    fidelity: str,
    least_length: int,
    router_class: type[Router] | None = None,
) -> Interconnect:
    """Tables span the whole machine, but a worker touches, and so holds, only its own part."""
    code, fidelity_class = FIDELITY_CLASSES[fidelity]
    net, routing = (router_class or fidelity_class)(), find_routing(network, topology)
    net.engine, net.present, net.fidelity = engine, engine, code
    net.nodes, net.nics, net.direct = topology.nodes, topology.nics, topology.direct
    net.wiring, net.port_start, net.options = topology.wiring, topology.port_start, routing.options
    net.links, net.waiting_packets = link_kinds.links, PacketPool(engine)
    net.weights = [1]
    packet, nic = network.packet, network.nic
    net.payload_bytes, net.header_bytes = payload_bytes(network), packet.header
    net.largest_cost_bytes = net.payload_bytes
    net.granule_bytes, net.minimum_bytes = packet.granule, packet.minimum
    net.stripe_from_bytes, net.absorbs = limit(nic.stripe_from), nic.ejection is None
    if isinstance(net, Router):
        net.single_path = routing.single_path and nic.stripe_from is None
        net.favoured_queues = TRANSIT_QUEUES if network.transit_first else 0
        healthy = len(link_kinds.failed_ports) == 0
        net.takes_minimal_routes = net.direct and healthy and routing.is_minimal
        net.may_stream = net.direct and healthy and net.absorbs and nic.injection is None
        _wire_router(net, topology, routing, link_kinds, len(network.all_classes()))
        if code == TRAIN or router_class:
            _bound_trains(net, routing, least_length)
        if isinstance(net, TrainRouter):
            _set_up_trains(net)
    elif isinstance(net, Analytic):
        net.single_path = True
        follow_rule(net, routing, len(link_kinds.failed_ports) == 0)
        net.allocate("node_links", topology.port_start[topology.nodes])
        net.allocate("present_packet", 1)
    if code == ANALYTIC or net.direct:
        net.minimal_route = hook(routing.minimal_route, RULE_ARGUMENTS)
    apply_changes(net, topology, routing, link_kinds)
    return net


def _bound_trains(net: Router, routing: Routing, least_length: int) -> None:
    net.fewest_trains = fewest_trains(routing)
    net.most_length = max(min(LONGEST_TRAIN, MOST_TRAIN_BYTES // net.payload_bytes), 1)
    net.least_length = min(least_length, net.most_length)


def _set_up_trains(net: TrainRouter) -> None:
    net.largest_cost_bytes *= places_of_a_train(net)
    packet_ps = net.payload_bytes * float(net.links["ps_per_byte"][LINK])
    net.calm_step_ps = max(int(CALM_PACKETS * packet_ps / CALM_STEPS), 1)
    net.allocate("calm_since", len(net.port_start) - 1)
    net.allocate("next_pass", len(net.ports))
    net.allocate("histories", 2 * len(net.channels))


def _wire_router(
    net: Router, topology: Topology, routing: Routing, link_kinds: LinkKinds, classes: int
) -> None:
    install_rule(net, topology, routing)
    net.channel_count = routing.channels + routing.spare_channels
    net.port_channels = classes * net.channel_count
    net.most_hops = min(2 * topology.vertices + 64, np.iinfo(np.int16).max)
    net.allocate("ports", len(topology.peer_port))
    net.allocate("channels", len(topology.peer_port) * net.port_channels)
    ports = own_ports(net)
    peer_ports = topology.peer_port[ports]
    net.ports["peer_port"][ports] = peer_ports
    net.ports["peer"][ports] = vertex_of(topology, peer_ports)
    net.ports["link"][ports] = link_kinds.link_of(topology, ports)
