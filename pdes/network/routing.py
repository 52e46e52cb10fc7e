"""Finds a network's routing rule, and checks its options and its virtual channels."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Flag, auto

import numpy as np
from numpy.typing import NDArray

from pdes import plugins
from pdes.common.names import nearest, plain_name
from pdes.errors import InputError
from pdes.jit.plugin_checks import check_compiles
from pdes.network.events import Packet
from pdes.network.fabric import MAX_CHANNELS, Fabric
from pdes.network.keys import NetworkKeys
from pdes.network.topology import Topology

RULE_ARGUMENTS = (Fabric, int, Packet)
DISTANCE_ARGUMENTS = (Fabric, int, int)
WAY_ARGUMENTS = (Fabric, int, int, int, Packet)
SPARE_CHANNELS = 5
FULLNESS_LEVELS = 4  # how finely a router tells full buffers from empty ones
QUEUE_PAIRS, MAX_QUEUE_PAIRS = "queue_pairs", 1 << 16
FLOWLET_GAP = "flowlet_gap_ns"


class Behaviour(Flag):
    """What a built-in rule does, where that matters to the rest of the simulator."""

    PLAIN = 0
    DETOURS = auto()  # it may take a longer route than it must
    WEIGHS_DETOURS = auto()  # the queues at the first router decide whether it does
    FLOWLETS = auto()  # a flow may change its route after a gap between its packets
    WEIGHS_FULLNESS = auto()  # it tells ports apart only by the buffers' `FULLNESS_LEVELS`


Distance = Callable[[Fabric, int, int], int]
Way = Callable[[Fabric, int, int, int, Packet], int]
_DISTANCES: dict[str, Distance] = {}
_WAYS: dict[str, Way] = {}
_BEHAVIOURS: dict[Callable[..., object], Behaviour] = {}


@dataclass(frozen=True)
class Routing:
    """`rule` and `minimal_route` are plain functions of (net, here, packet), for `hook`.

    `minimal_route` works out a whole route at once, and returns the port by which it leaves the
    source. It sets the packet's `hops`, its `flight_ps`, and the `in_port` of the target.

    - On a direct network it sets a bit of `via` for each minimal port. It also sets the trait
      IN_ORDER if the only minimal route is a single link.
    - On an indirect network it sets a bit of `via` for each class of link between switches.
    """

    name: str
    rule: Callable[..., int]
    channels: int
    options: NDArray[np.float64]
    minimal_route: Callable[..., int]
    single_path: bool  # all the packets of a message take one route
    keeps_order: bool  # all those of a queue pair do
    spare_channels: int  # beyond the rule's own, for routes round failed links
    is_shared: bool  # it is one of topologies/shared_rules.py
    behaviour: Behaviour

    @property
    def is_minimal(self) -> bool:
        """Whether it is known never to take a longer route than it must."""
        return plugins.is_built_in(self.rule) and Behaviour.DETOURS not in self.behaviour


def with_behaviour(behaviour: Behaviour) -> Callable[[plugins.Registered], plugins.Registered]:
    def register(rule: plugins.Registered) -> plugins.Registered:
        _BEHAVIOURS[rule] = behaviour
        return rule

    return register


def find_routing(network: NetworkKeys, topology: Topology) -> Routing:
    shared = plugins.RULES[plugins.ANY_TOPOLOGY].built_in if topology.family in _WAYS else {}
    rules = dict(plugins.RULES[topology.family].built_in)
    rules |= {name: rule for name, rule in shared.items() if name not in rules}
    for kind in (plugins.ANY_TOPOLOGY, topology.family, topology.kind):
        rules |= plugins.RULES[kind].own
    usual = network.transport.usual_routing() if shared and not topology.direct else None
    name = network.routing or usual or topology.default_routing
    rule = plugins.look_up(rules, name, f"network.routing on a {topology.kind}")
    # Another rule's options are let through, so that one file serves a sweep over rules.
    known = [*topology.parameters, *(key for other in rules.values() for key in other.options)]
    for key in network.parameters:
        if key not in known:
            raise InputError(f"network.parameters.{key} is used by nothing.{nearest(key, known)}")
    channels = rule.channels(topology) if callable(rule.channels) else rule.channels
    if channels not in range(1, MAX_CHANNELS + 1):
        raise InputError(
            f"network.routing {name} needs {channels} virtual channels on this network, "
            f"and a link has from 1 to {MAX_CHANNELS}"
        )
    options = {key: _number(key, network.parameters.get(key, x)) for key, x in rule.options.items()}
    if is_shared := rule in shared.values():
        _check_shared_options(options)
    if not plugins.is_built_in(rule.function):
        check_compiles(rule.function, RULE_ARGUMENTS)
    return Routing(
        name=plain_name(name),
        rule=rule.function,
        channels=int(channels),
        options=np.array(list(options.values()), float),
        minimal_route=type(topology).minimal_route,
        single_path=rule.single_path and not (is_shared and options.get(QUEUE_PAIRS, 1) > 1),
        keeps_order=rule.single_path,
        spare_channels=_spare_channels(network, name, int(channels)),
        is_shared=is_shared,
        behaviour=_BEHAVIOURS.get(rule.function, Behaviour.PLAIN),
    )


def _number(key: str, value: object) -> float:
    with suppress(ValueError):
        if not math.isnan(number := float(str(value))):
            return number
    raise InputError(f"network.parameters.{key} should be a number, not {value!r}")


def _check_shared_options(options: dict[str, float]) -> None:
    queue_pairs, gap_ns = options.get(QUEUE_PAIRS, 1), options.get(FLOWLET_GAP, 0)
    if queue_pairs % 1 or not 1 <= queue_pairs <= MAX_QUEUE_PAIRS:
        raise InputError(
            f"network.parameters.{QUEUE_PAIRS} should be a whole number from 1 to "
            f"{MAX_QUEUE_PAIRS:,}, not {queue_pairs:g}"
        )
    if gap_ns < 0:
        raise InputError(f"network.parameters.{FLOWLET_GAP} should be 0 or more, not {gap_ns:g}")


def _spare_channels(network: NetworkKeys, name: str, channels: int) -> int:
    if not any(change.failed for change in network.changed_links):
        return 0
    if channels == MAX_CHANNELS:
        raise InputError(
            f"network.changed_links: routes round a failed link need a virtual channel, and "
            f"network.routing {name} uses all {MAX_CHANNELS} on this network"
        )
    return min(SPARE_CHANNELS, MAX_CHANNELS - channels)


def distance_on(family: str) -> Callable[[Distance], Distance]:
    """Register `distance(net, router, goal)`: the links from a router to one that has nodes.

    It is for a network with no failures, and reads only `net.wiring`. It may be a rough count, so
    long as it is 0 at the goal, and every other router has a neighbour for which it is less.
    """
    return lambda function: _DISTANCES.setdefault(family, function)


def find_distance(topology: Topology) -> Distance:
    if topology.family not in _DISTANCES:
        raise InputError(
            f"network.changed_links: a {topology.kind} cannot route round a failed link. "
            "It could if its plug-in returned a list of links"
        )
    return _DISTANCES[topology.family]


def way_on(family: str) -> Callable[[Way], Way]:
    """Register `way(net, here, goal, choice, packet)`, which gives a topology the shared rules.

    It returns a port on a minimal route to another router that has nodes. Where several are equal,
    successive values of `choice` take them in turn.
    """
    return lambda function: _WAYS.setdefault(family, function)


def find_way(topology: Topology) -> Way:
    return _WAYS[topology.family]
