"""The keys of a machine file. Loaded values are in seconds, bytes, bytes/s and flop/s.

A cost that is left out is zero, and a limit that is left out is None.
"""

from typing import Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from pdes.machine.units import Bandwidth, Bytes, Flops, Seconds

SHORT_KEYS = {"radix", "taper"}
TREE_KEYS = {"down", "up"}
GROUP_KEYS = {"groups", "switches_per_group", "nics_per_switch", "links_between_groups"}
DETAILED_KEYS = TREE_KEYS | GROUP_KEYS
TOPOLOGY_KEYS = {
    "torus": {"shape", "partitions", "wrap"},
    "mesh": {"shape", "partitions"},
    "fat-tree": TREE_KEYS | SHORT_KEYS | {"nodes", "rail_optimised", "switch_link"},
    "dragonfly": GROUP_KEYS | SHORT_KEYS | {"nodes", "switch_link", "global_link"},
    "graph": {"file", "switch_link"},
}


class BadKey(ValueError):
    """A key that does not agree with the rest of its section."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def plain_name(name: str) -> str:
    return name.strip().lower().replace("_", "-").replace(" ", "-")


class Section(BaseModel):
    # Building only the outermost validator, once, is most of what keeps start-up short.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _leave_out_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


class Link(Section):
    bandwidth: Bandwidth | None = None
    """Per direction."""
    latency: Seconds = 0.0


class GpuLink(Link):
    between: list[NonNegativeInt]
    """GPUs of the node. Each pair of them has a link of its own."""


class Gpus(Section):
    count: PositiveInt
    """GPUs in a node. Ranks take them in order, and share them if there are more ranks."""
    flops: Flops | None = None
    """Of one GPU."""
    memory_bandwidth: Bandwidth | None = None
    """Of one GPU."""
    memory: Bytes | None = None
    """Of one GPU."""
    launch: Seconds = 0.0
    """Added to each kernel."""
    host_link: Link = Link()
    """Between each GPU and the host. Its latency is the cost of one copy."""
    nic_link: Link = Link()
    """Between each GPU and its NIC, for GPU-aware messages."""
    switch: Link | None = None
    """Each GPU's port on a switch that joins them all."""
    links: list[GpuLink] = []
    """Direct links. Other pairs go through a third GPU if they can, or else the host."""


class Noise(Section):
    interval: Seconds
    """Mean time between interruptions of a rank."""
    duration: Seconds
    """Mean length of one."""


class SlowNodes(Section):
    nodes: list[NonNegativeInt]
    factor: PositiveFloat
    """Their compute takes this many times as long."""


class Node(Section):
    ranks: PositiveInt = 1
    """The natural number of ranks: cores, core groups or GPUs."""
    flops: Flops | None = None
    """Of all the host's cores together."""
    memory_bandwidth: Bandwidth | None = None
    """Of all the host's memory together."""
    memory: Bytes | None = None
    sockets: PositiveInt = 1
    """Sockets or core groups. Ranks, GPUs and memory bandwidth are split evenly among them."""
    socket_link: Link = Link()
    """Each socket's link to the others."""
    gpus: Gpus | None = None
    noise: Noise | None = None
    slow: list[SlowNodes] = []


class Packet(Section):
    payload: Bytes | None = None
    """The most data that one packet carries."""
    header: Bytes = 0
    """What each packet costs on a link beyond its payload."""
    granule: Bytes = 1
    """A payload is padded to a multiple of this."""
    minimum: Bytes = 0
    """A payload is padded to at least this."""


class Nic(Section):
    count: PositiveInt = 1
    """NICs in a node, each with its own link. Ranks are split evenly among them."""
    injection: Bandwidth | None = None
    """Limit on all that a node sends."""
    ejection: Bandwidth | None = None
    """Limit on all that a node receives."""
    message_gap: Seconds = 0.0
    """Least time between the starts of two messages from one NIC."""
    stripe_from: Bytes | None = None
    """Messages of at least this size are spread over all the NICs."""


class Partition(Section):
    shape: list[PositiveInt]
    wrap: bool | list[bool] = True


class ChangedLink(Section):
    between: tuple[str, str]
    """The two ends, as results name them."""
    bandwidth: Bandwidth | None = None
    latency: Seconds | None = None
    failed: bool = False


class Offload(Section):
    """A separate tree that runs a collective in hardware."""

    latency: Seconds
    """For each level of the tree."""
    bandwidth: Bandwidth | None = None
    overhead: Seconds = 0.0
    """Software cost of one call."""
    arity: PositiveInt = 2


class Network(Section):
    topology: str
    routing: str | None = None
    """Each topology has a default."""
    link: Link = Link()
    packet: Packet = Packet()
    buffer: Bytes | None = None
    """For each virtual channel: by default 8 packets, or twice bandwidth x latency if larger."""
    nic: Nic = Nic()
    changed_links: list[ChangedLink] = []
    """Slow and failed links."""
    offload: dict[str, Offload] = {}
    """In-network collectives by name. `mpi.collectives` uses the name as an algorithm."""
    parameters: dict[str, Any] = {}
    """For a plug-in topology or routing rule."""

    shape: list[PositiveInt] | None = None
    """Torus and mesh: nodes along each dimension."""
    wrap: bool | list[bool] | None = None
    """Torus: which dimensions close into a ring."""
    partitions: list[Partition] = []
    """Torus and mesh: a job gets the smallest of these that holds it, or else the machine."""

    down: list[PositiveInt] | None = None
    """Fat tree: children of a switch, from the leaves upwards."""
    up: list[PositiveInt] | None = None
    """Fat tree: parents of a node, then of a switch at each level but the top."""
    rail_optimised: bool = False
    """Fat tree: a leaf joins the same NIC of several nodes."""

    groups: PositiveInt | None = None
    """Dragonfly."""
    switches_per_group: PositiveInt | None = None
    """Dragonfly."""
    nics_per_switch: PositiveInt | None = None
    """Dragonfly."""
    links_between_groups: PositiveInt | None = None
    """Dragonfly: global links between each pair of groups."""

    nodes: PositiveInt | None = None
    """Fat tree and dragonfly: how many nodes are fitted."""
    radix: PositiveInt | None = None
    """Fat tree and dragonfly: ports of a switch. With `nodes`, it replaces the detailed keys."""
    taper: PositiveFloat | None = None
    """With `radix`: bandwidth into a leaf or group over the bandwidth out of it."""
    switch_link: Link | None = None
    """Links between switches, if they differ from `link`."""
    global_link: Link | None = None
    """Dragonfly: links between groups, if they differ."""

    file: str | None = None
    """Graph: an edge list or Slurm's topology.conf, relative to the machine file."""


class Protocol(Section):
    """Costs that replace the general ones for some messages. Later entries win, key by key."""

    path: Literal["socket", "node", "network"] | None = None
    """Within one socket, anywhere within one node, or between nodes. By default, all."""
    buffer: Literal["host", "gpu"] | None = None
    from_size: Bytes = 0
    send_overhead: Seconds | None = None
    receive_overhead: Seconds | None = None
    latency: Seconds | None = None
    bandwidth: Bandwidth | None = None
    copy_bandwidth: Bandwidth | None = None
    rendezvous: bool | None = None


class Choice(Section):
    """An algorithm, and when to use it. The first entry that applies wins."""

    algorithm: str
    up_to: Bytes | None = None
    """Largest size, as the call gives it."""
    total_up_to: Bytes | None = None
    """Largest size times ranks."""
    min_ranks: PositiveInt = 1
    max_ranks: PositiveInt | None = None
    power_of_two: bool = False
    """Only if the number of ranks is one."""
    world_only: bool = False
    buffer: Literal["host", "gpu"] | None = None
    two_level: bool = False
    """Work inside each node, and run the algorithm among one rank of each."""


class Mpi(Section):
    send_overhead: Seconds = 0.0
    """Processor time to send a message."""
    receive_overhead: Seconds = 0.0
    latency: Seconds = 0.0
    """Added to each message's flight, without holding a processor."""
    bandwidth: Bandwidth | None = None
    """The most that one rank's messages reach."""
    copy_bandwidth: Bandwidth | None = None
    """The processor at each end spends size / this on a message."""
    eager_limit: Bytes | None = None
    """Larger messages wait for their receive."""
    reduce_bandwidth: Bandwidth | None = None
    """How fast a rank combines two vectors."""
    collective_overhead: Seconds = 0.0
    """Processor time to enter a collective."""
    gpu_aware: bool = True
    """If false, GPU buffers are staged through the host."""
    protocols: list[Protocol] = []
    collectives: dict[str, str | list[Choice]] = {}
    """For each collective, an algorithm or a list of choices."""


class Machine(Section):
    version: Literal[1] = 1
    """Of the file format."""
    name: str = ""
    description: str = ""
    validation: str = ""
    """What the model was checked against, over what range and with what error."""
    node: Node = Node()
    network: Network
    mpi: Mpi = Mpi()
