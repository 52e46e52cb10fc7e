"""The keys of a machine file's `network` that several topologies share."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self, TypeVar

from pydantic import Field, PrivateAttr, model_validator

from pdes.common.names import plain_name
from pdes.common.sections import AnyCase, Count, Name, Number, Parts, Ratio, Section, SomeBytes
from pdes.common.time import picoseconds
from pdes.common.units import Bandwidth, Bytes, Seconds
from pdes.errors import InputError
from pdes.network.transport_keys import TrafficClass, Transport

RADIX_KEYS = {"radix", "taper"}
LINK_CHOICES = ("between", "switch", "share_of_links", "share_of_switches")
LATEST_CHANGE_S = 86400  # `picoseconds` counts little further

Share = Annotated[float, Field(ge=0, le=1), Number]
Unchecked = Mapping[str, object]  # a `network` section as a file has it
Value = TypeVar("Value")


class Link(Section):
    bandwidth: Bandwidth | None = None
    """Per direction."""
    latency: Seconds = 0.0
    """Of one hop: the wire and the router or switch at its end."""


class PacketFormat(Section):
    payload: SomeBytes | None = None
    """The most data that one packet carries."""
    header: Bytes = 0
    """What each packet costs on a link beyond its payload."""
    granule: SomeBytes = 1
    """A payload is padded to a multiple of this."""
    minimum: Bytes = 0
    """A payload is padded to at least this."""


class Nic(Section):
    count: Parts = 1
    """NICs in a node, each with its own link. Ranks are split evenly among them."""
    injection: Bandwidth | None = None
    """Limit on all that a node sends."""
    ejection: Bandwidth | None = None
    """Limit on all that a node receives."""
    message_gap: Seconds = 0.0
    """Least time between the starts of two messages from one NIC."""
    stripe_from: Bytes | None = None
    """Messages of at least this size are spread over all the NICs."""


class ChangedLink(Section):
    between: tuple[str, str] | None = None
    """The two ends, as results name them."""
    switch: str | None = None
    """Instead, all the links of this switch or node."""
    share_of_links: Share | None = None
    """Instead, a random share of the cables between switches, or between a torus's nodes."""
    share_of_switches: Share | None = None
    """Instead, all the links of a random share of the switches that have no nodes."""
    bandwidth: Bandwidth | None = None
    """Instead of the usual one."""
    latency: Seconds | None = None
    """Instead of the usual one."""
    failed: bool | None = None
    """Traffic goes round the link. With `at`, false makes a failed link work again."""
    at: Seconds = 0.0
    """When the change happens."""
    until: Seconds | None = None
    """When it is undone."""

    @property
    def is_timed(self) -> bool:
        return bool(self.at or self.until)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(getattr(self, key) is not None for key in LINK_CHOICES) != 1:
            raise ValueError(f"should have exactly one of {', '.join(LINK_CHOICES)}")
        if self.until is not None and picoseconds(self.until) <= picoseconds(self.at):
            raise ValueError("should have its `until` later than its `at`")
        if max(self.at, self.until or 0) > LATEST_CHANGE_S:
            raise ValueError("should happen within the first day of the run")
        changes_nothing = self.failed is None and self.bandwidth is None and self.latency is None
        if changes_nothing and (self.is_timed or not self.between):
            raise ValueError("should say what changes: failed, bandwidth or latency")
        return self


class Offload(Section):
    """A separate tree that runs a collective in hardware."""

    latency: Seconds
    """For each level of the tree."""
    bandwidth: Bandwidth | None = None
    """Of each of its links."""
    overhead: Seconds = 0.0
    """Software cost of one call."""
    arity: Annotated[Count, Field(ge=2)] = 2
    """Children of each vertex of the tree."""


class NetworkKeys(Section):
    """The keys of every network. Each topology has a subclass with keys of its own."""

    topology: Name
    """One of the [built-in topologies](networks.md), or one from a plug-in."""
    routing: Name | None = None
    """Each topology has a default."""
    link: Link = Link.model_construct()
    """Every link, unless a key below says otherwise."""
    packet: PacketFormat = PacketFormat.model_construct()
    """How messages are cut up."""
    buffer: SomeBytes | None = None
    """For each virtual channel: by default 8 packets, plus twice bandwidth x latency."""
    transit_first: bool = False
    """Torus and mesh: packets in transit take a link before the node's own, instead of in turn."""
    transport: Transport = Transport.model_construct()
    """Flow control and congestion control; see [transports](transports.md)."""
    traffic_classes: list[TrafficClass] = []
    """A message is in the first that matches it, or else in one of priority 0 and weight 1."""
    arbiter: Annotated[Literal["turn", "age"], AnyCase] = "turn"
    """Within a class, a port takes its queues in turn, or the oldest packet first."""
    nic: Nic = Nic.model_construct()
    """How a node meets the network."""
    changed_links: list[ChangedLink] = []
    """Slow and failed links."""
    reroute_delay: Seconds = 0.0
    """From a link's failure or recovery during the run until the routes change."""
    offload: dict[Name, Offload] = {}
    """In-network collectives by name. `mpi.collectives` uses the name as an algorithm."""
    parameters: dict[str, object] = {}
    """For a topology or routing rule: a plug-in's own, or a built-in one's, such as `bias_ns`."""

    # The round trips that a default buffer holds. A study of latency alone scales this, so that the
    # buffers stay the same.
    _buffer_round_trips: float = PrivateAttr(1.0)

    @model_validator(mode="before")
    @classmethod
    def _complete_links(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        data = dict(data)
        inherited: dict[str, object] = {}
        for key in ("link", "switch_link", "global_link"):
            if isinstance(data.get(key), dict):
                own = {name: value for name, value in data[key].items() if value is not None}
                data[key] = inherited = inherited | own
        return data

    @property
    def changes_in_time(self) -> bool:
        return any(change.is_timed for change in self.changed_links)

    # Those of a topology's keys that it cannot do without.
    needed: ClassVar[set[str]] = set()

    @classmethod
    def own_keys(cls) -> set[str]:
        return set(cls.model_fields) - set(NetworkKeys.model_fields)

    @classmethod
    def check(cls, network: Self) -> None:
        """Refuse keys that do not describe this topology. A message starts with the key."""
        if foreign := network.given_keys() - cls.own_keys():
            raise InputError(
                f"network.{min(foreign)} means nothing for a {network.topology}, "
                f"whose keys are {', '.join(sorted(cls.own_keys()))}"
            )
        cls.check_needed(network)

    @classmethod
    def check_needed(cls, network: Self) -> None:
        network.require(cls.needed)

    @classmethod
    def inherited(cls, old: Unchecked, new: Unchecked) -> dict[str, object]:
        """What still holds of a parent's keys, when a file that extends it gives `new`."""
        return without(old, tied_to_topology() if changes_topology(old, new) else set())

    def all_classes(self) -> list[TrafficClass]:
        """The last one matches every message."""
        has_rest = any(not one.jobs and not one.calls for one in self.traffic_classes[-1:])
        return self.traffic_classes + ([] if has_rest else [TrafficClass.model_construct()])

    def has_transport(self) -> bool:
        """Whether it needs more than the plain router and NICs."""
        is_plain = self.transport.kind == "credits" and self.transport.control_name() == "none"
        return not is_plain or self.has_arbiter()

    def has_arbiter(self) -> bool:
        return bool(self.traffic_classes) or self.arbiter != "turn"

    def given_keys(self) -> set[str]:
        """The topologies' keys that differ from their defaults."""
        fields = type(self).model_fields
        return {key for key in self.own_keys() if getattr(self, key) != fields[key].default}

    def require(self, keys: set[str], other_way: str = "") -> None:
        if missing := sorted(keys - self.given_keys()):
            raise InputError(
                f"network.{missing[0]} is missing: "
                f"a {self.topology} needs {' and '.join(sorted(keys))}{other_way}"
            )


class SwitchKeys(NetworkKeys):
    """Of a topology with switches."""

    switch_link: Link | None = None
    """Links between switches. What it leaves out comes from `link`."""


class FittedKeys(SwitchKeys):
    """Of a topology that may have room for more nodes than are fitted."""

    nodes: Count | None = None
    """With switches, except in a graph: how many nodes are fitted."""

    def fitted_nodes(self, capacity: int) -> int:
        if capacity == 0:
            raise InputError(
                f"network.nic.count: the {self.topology} has no room for a node with "
                f"{self.nic.count} NICs"
            )
        if capacity < (self.nodes or 0):
            raise InputError(
                f"network.nodes: the {self.topology} has room for {capacity:,} nodes with "
                f"{self.nic.count} NICs each, which is fewer than {self.nodes:,}"
            )
        return self.nodes or capacity


class RadixKeys(FittedKeys):
    """Of a topology that is described either in detail, or by its nodes and its switches' radix."""

    radix: Count | None = None
    """Fat tree and dragonfly: ports of a switch. With `nodes`, it replaces the detailed keys."""
    taper: Ratio | None = None
    """With `radix`: bandwidth into a leaf or group over the bandwidth out of it."""

    detailed: ClassVar[set[str]] = set()

    @classmethod
    def check_needed(cls, network: Self) -> None:
        given = network.given_keys()
        if not given & RADIX_KEYS:
            network.require(cls.needed, ", or else nodes and radix")
        elif given & cls.detailed:
            raise InputError(
                f"network.{max(given & RADIX_KEYS)} cannot be used with "
                f"{', '.join(sorted(given & cls.detailed))}: either change those, "
                "or describe the network by nodes, radix and taper"
            )
        else:
            network.require({"nodes", "radix"})

    @classmethod
    def inherited(cls, old: Unchecked, new: Unchecked) -> dict[str, object]:
        kept = super().inherited(old, new)
        if any(new.get(key) is not None for key in cls.detailed):
            kept = without(kept, RADIX_KEYS | {"nodes"})
        return kept if new.get("radix") is None else without(kept, cls.detailed)


def topology_named(*sections: Unchecked) -> str:
    """A later section's `topology` overrides an earlier one's."""
    names = [section["topology"] for section in sections if "topology" in section]
    return plain_name(str(names[-1])) if names else ""


def changes_topology(old: Unchecked, new: Unchecked) -> bool:
    return topology_named(old) != topology_named(old, new)


def tied_to_topology() -> set[str]:
    own = {key for keys in with_subclasses(NetworkKeys) for key in keys.own_keys()}
    return {"routing", "changed_links", "parameters", "transit_first"} | own


def with_subclasses(base: type[Value]) -> list[type[Value]]:
    return [base, *(kind for child in base.__subclasses__() for kind in with_subclasses(child))]


def without(section: Mapping[str, Value], keys: set[str]) -> dict[str, Value]:
    return {key: value for key, value in section.items() if key not in keys}
