"""Builds the network and the NICs of a run that has a transport, classes or an arbiter."""

import inspect
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pdes import plugins
from pdes.common.names import nearest
from pdes.common.time import ps_per_byte
from pdes.engine.core import Event
from pdes.engine.durations import duration_ps
from pdes.errors import InputError
from pdes.jit import COMPILED, hook, inline, view
from pdes.jit.plugin_checks import check_compiles
from pdes.network.arbiters import Arbitrated
from pdes.network.edge_queues import EdgeRouter, EdgeTrainRouter
from pdes.network.ethernet import PAUSE, RESUME, Ethernet, mark_by_chance, send_frame
from pdes.network.events import NO_CHANNEL, Packet
from pdes.network.fabric import MAX_CHANNELS
from pdes.network.interconnect import Interconnect
from pdes.network.interface import TRANSPORT
from pdes.network.keys import NetworkKeys
from pdes.network.link_kinds import classify_links, payload_bytes
from pdes.network.router import Router
from pdes.network.routing import RULE_ARGUMENTS, Routing, find_routing
from pdes.network.thresholds import (
    find_thresholds,
    longest_round_trip_ps,
    packet_bytes,
    shared_buffer_bytes,
)
from pdes.network.topology import Topology
from pdes.network.trains import LONGEST_TRAIN, train_bytes
from pdes.network.transport_keys import Transport
from pdes.nic.connections import ConnectionPool, Connections, handle
from pdes.nic.controls.dcqcn import FRACTIONS, longest_gap_s  # this registers every control
from pdes.nic.flows import Flow, Signal
from pdes.nic.nics import Nics

# The shortest queue at which a switch marks or pauses must hold at least this many trains: if a
# message keeps to one route, and if it is spread. Trains that are spread meet by chance where their
# packets would not, and DCQCN takes the queue that they form for congestion.
TRAINS_IN_A_THRESHOLD = {"dcqcn": (16, 32), "none": (4, 16)}

_take_in = Nics.take_in


class ArbitratedNics(Connections):
    net: Arbitrated


class EdgeNics(Connections):
    net: EdgeRouter


class EdgeTrainNics(Connections):
    net: EdgeTrainRouter

    @inline
    def cut_bytes(self, packet: Packet) -> int:
        return train_bytes(self.net, packet)


class EthernetNics(Connections):
    net: Ethernet

    @inline
    def marked_packets(self, unit: Packet) -> int:
        return unit.calm_steps

    @inline
    def take_in(self, packet: Packet, size_bytes: int, may_be_whole: bool) -> None:
        """Behind an ejection limit a NIC marks as a switch does, and pauses for a set time."""
        _take_in(self, packet, size_bytes, may_be_whole)
        if self.ejection_ps_per_byte:
            net, now_ps = self.net, self.engine.now_ps
            free_ps = self.nodes[self.engine.lp].ejection.free_ps
            queue_bytes = (free_ps - now_ps) / self.ejection_ps_per_byte
            mark_by_chance(net, packet.in_port, packet, queue_bytes - size_bytes)
            headroom_bytes = net.thresholds[net.ports[packet.in_port].link].headroom_bytes
            if packet.held_channel != NO_CHANNEL and queue_bytes > 2 * headroom_bytes:
                busy_ps = duration_ps(int(queue_bytes - headroom_bytes), self.ejection_ps_per_byte)
                send_frame(net, packet, now_ps, PAUSE)
                send_frame(net, packet, now_ps + busy_ps, RESUME)


NICS_ON: dict[type[Interconnect], type[Connections]] = {
    Arbitrated: ArbitratedNics,
    EdgeRouter: EdgeNics,
    EdgeTrainRouter: EdgeTrainNics,
    Ethernet: EthernetNics,
}


def handle_event(nics: Connections, event: Event) -> int:
    """The hook, which is compiled for each of those classes when a run first needs it."""
    return handle(nics, event)


def router_class(network: NetworkKeys, fidelity: str) -> type[Router]:
    if network.transport.kind == "slingshot":
        has_free_trains = fidelity == "train" and not network.has_arbiter()
        return EdgeTrainRouter if has_free_trains else EdgeRouter
    return Arbitrated if network.transport.kind == "credits" else Ethernet


def build_nics(net: Interconnect, network: NetworkKeys, topology: Topology) -> Connections:
    """Finish a network of the `router_class`, and put its NICs on it."""
    assert isinstance(net, Router)
    keys, routing = network.transport, find_routing(network, topology)
    net.fidelity, net.may_stream, net.takes_minimal_routes = TRANSPORT, False, False
    net.minimal_route = hook(routing.minimal_route, RULE_ARGUMENTS)
    net.allocate("transport_counts", topology.vertices)
    round_trip_ps = longest_round_trip_ps(network, topology)
    if isinstance(net, Arbitrated):
        _set_up_classes(net, network)
    if isinstance(net, Ethernet):
        _set_up_ethernet(net, network, topology, routing)
    if isinstance(net, EdgeRouter | EdgeTrainRouter):
        net.long_queue_bytes = int(round_trip_ps / ps_per_byte(network.link.bandwidth))
    nics = NICS_ON[type(net)](net, network.nic)
    nics.remembers = keys.kind != "slingshot"
    nics.connections, nics.joins_ranks = ConnectionPool(net.engine), keys.kind == "roce"
    if keys.kind == "ultra-ethernet":
        nics.paths, nics.recycles_paths = keys.paths, keys.recycle_paths
    nics.longest_gap_s = longest_gap_s(keys.parameters)
    nics.signal = signal = Signal()
    nics.control, signal.options = find_control(keys)
    signal.packet_bytes = net.payload_bytes
    signal.longest_round_trip_ps = round_trip_ps
    net.transport = hook(handle_event, (type(nics), Event))
    return nics


def _set_up_classes(net: Arbitrated, network: NetworkKeys) -> None:
    classes = network.all_classes()
    priorities = [one.priority for one in classes]
    net.class_rules = [
        (one.priority, 1 / one.weight, priorities.index(one.priority)) for one in classes
    ]
    net.by_age = network.arbiter == "age"
    if len(classes) > 1:
        net.allocate("services", len(net.ports) * len(classes))


def _set_up_ethernet(
    net: Ethernet, network: NetworkKeys, topology: Topology, routing: Routing
) -> None:
    net.thresholds = find_thresholds(network, topology, net.links, net.least_length)
    if network.transport.kind != "roce":
        net.books = not network.has_arbiter()
        return
    pfc = network.transport.pfc
    net.pauses, net.resume_gap_bytes = True, pfc.resume_gap
    net.shared_buffer_bytes = shared_buffer_bytes(network)
    net.allocate("inputs", len(net.channels))
    net.allocate("shared_bytes", topology.vertices)
    adapts_on_torus = topology.direct and not (routing.single_path or routing.is_shared)
    may_have_escape = adapts_on_torus or not plugins.is_built_in(routing.rule)
    net.keeps_promises = may_have_escape and routing.channels > 1
    if net.keeps_promises and pfc.headroom is None:
        packets = net.links["buffer_bytes"] / payload_bytes(network)
        net.thresholds["headroom_bytes"][:] += packets * packet_bytes(network) * net.least_length


def find_control(keys: Transport) -> tuple[int, NDArray[np.float64]]:
    """The hook of a transport's congestion control, and its options."""
    control = plugins.look_up(
        plugins.CONTROLS, keys.control_name(), "network.transport.congestion_control"
    )
    # Another control's options are let through, so that one file serves a sweep over controls.
    known = [key for other in plugins.CONTROLS.values() for key in other.options]
    for key, value in keys.parameters.items():
        place = f"network.transport.parameters.{key}"
        if key not in known:
            raise InputError(f"{place} is used by nothing.{nearest(key, known)}")
        largest = 1 if key in FRACTIONS else 1e6
        if plugins.is_built_in(control.function) and not 0 <= value <= largest:
            raise InputError(f"{place} should be from 0 to {largest:g}, not {value:g}")
    options = [keys.parameters.get(key, usual) for key, usual in control.options.items()]
    return _control_hook(control.function), np.array(options, float)


def _control_hook(function: Callable[..., float]) -> int:
    first = next(iter(inspect.signature(function).parameters), "")
    state = inspect.get_annotations(function, eval_str=True).get(first, Flow)
    if not (isinstance(state, type) and issubclass(state, Flow)):
        code = function.__code__
        raise InputError(
            f"{code.co_filename}, line {code.co_firstlineno}: the first argument of "
            f"{code.co_name} should be annotated with a subclass of pdes.toolkit.Flow"
        )
    if not plugins.is_built_in(function):
        check_compiles(function, (state, Signal))
    if COMPILED:
        return hook(function, (state, Signal))  # type: ignore[arg-type]
    return hook(lambda flow, signal: int(function(view(flow, state), signal)), ())


def check_transport(network: NetworkKeys, topology: Topology) -> None:
    """Refuse what cannot run. A message starts with the key."""
    if not network.link.bandwidth:
        raise InputError(
            "network.link.bandwidth is missing, which a transport, a traffic class or an arbiter "
            "needs"
        )
    routing, classes = find_routing(network, topology), len(network.all_classes())
    channels = routing.channels + routing.spare_channels
    if classes * channels > MAX_CHANNELS:
        raise InputError(
            f"network.traffic_classes: {classes} classes, with the one for all other messages, "
            f"need {channels} virtual channels each under network.routing {routing.name}, and a "
            f"link has {MAX_CHANNELS}"
        )
    find_control(network.transport)
    find_thresholds(network, topology, classify_links(network, topology).links)


def longest_faithful_train(network: NetworkKeys, topology: Topology) -> int:
    """In packets. On Ethernet, only RoCE's thresholds are long enough to allow trains."""
    keys, name = network.transport, network.transport.control_name()
    is_built_in = plugins.is_built_in(plugins.CONTROLS[name].function)
    has_window = name == "nscc" or (name == "dcqcn" and keys.parameters.get("window"))
    if not is_built_in or has_window or network.has_arbiter():
        return 1
    if keys.kind == "slingshot" and name != "dcqcn":
        return LONGEST_TRAIN
    if keys.kind != "roce" or keys.pfc.headroom is not None or name not in TRAINS_IN_A_THRESHOLD:
        return 1
    on_one_route, spread = TRAINS_IN_A_THRESHOLD[name]
    trains = on_one_route if find_routing(network, topology).single_path else spread
    return max(int(_lowest_threshold_bytes(network, topology) / trains / packet_bytes(network)), 1)


def _lowest_threshold_bytes(network: NetworkKeys, topology: Topology) -> float:
    """Of those that RoCE's senders react to."""
    keys = network.transport
    pause_bytes = keys.pfc.pause_at or shared_buffer_bytes(network) * min(keys.pfc.share, 1) / 8
    if keys.control_name() == "none":
        return pause_bytes
    thresholds = find_thresholds(network, topology, classify_links(network, topology).links)
    return min(float(thresholds["mark_above_bytes"].min()), pause_bytes)
