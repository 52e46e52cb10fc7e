"""The keys of a machine file. Loaded values are in seconds, bytes, bytes/s and flop/s.

A cost that is left out is zero, and a limit that is left out is None.
"""

from typing import Annotated, Final, Literal

from pydantic import Field, PrivateAttr

from pdes.common.sections import AnyCase, Count, Name, Ordinal, Parts, Ratio, Section, SomeBytes
from pdes.common.units import Bandwidth, Bytes, Flops, Seconds
from pdes.machine.document import Places
from pdes.machine.matrix import Matrix
from pdes.network.bill.keys import Floor, Prices
from pdes.network.keys import Link
from pdes.network.topologies import Network

FORMAT_VERSION: Final = 2

Buffer = Annotated[Literal["host", "gpu"], AnyCase]
NcclProtocol = Annotated[Literal["ll", "ll128", "simple"], AnyCase]
Form = Annotated[Literal["v", "non-blocking", "in-place", "exclusive"], AnyCase]


class GpuLink(Link):
    between: Annotated[list[Ordinal], Field(min_length=2)]
    """GPUs of the node. Each pair of them has a link of its own."""


class Cache(Section):
    size: SomeBytes
    """Of all the caches at this level together. Ranks share it evenly."""
    bandwidth: Bandwidth
    """Of all of them together."""


class Gpus(Section):
    count: Parts
    """GPUs in a node. Ranks take them in order, and share them if there are more ranks."""
    flops: Flops | None = None
    """Of one GPU."""
    memory_bandwidth: Bandwidth | None = None
    """Of one GPU."""
    memory: Bytes | None = None
    """Of one GPU."""
    matrix: Matrix | None = None
    """Its rates for matrix products. Without it, they run at `flops`."""
    launch: Seconds = 0.0
    """Added to each kernel."""
    synchronise: Seconds = 0.0
    """Added when the host waits for its kernels, as it does between packing and sending."""
    threads: Count | None = None
    """It takes this many to fill one GPU. A kernel with fewer gets that share of the rates."""
    caches: list[Cache] = []
    """Of one GPU."""
    host_link: Link = Link.model_construct()
    """Between each GPU and the host. Its latency is the cost of one copy."""
    nic_link: Link = Link.model_construct()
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
    nodes: list[Ordinal]
    """Their numbers, from 0."""
    factor: Ratio
    """Their compute takes this many times as long."""


class Node(Section):
    ranks: Parts = 1
    """The natural number of ranks: cores, core groups or GPUs."""
    flops: Flops | None = None
    """Of all the host's cores together."""
    memory_bandwidth: Bandwidth | None = None
    """Of all the host's memory together."""
    memory: Bytes | None = None
    """For reference only: no prediction depends on it."""
    processor: str | None = None
    """Its model name in `/proc/cpuinfo`. A recording from the same processor keeps its jitter."""
    caches: list[Cache] = []
    """The host's levels of cache, for work that states its working set."""
    sockets: Parts = 1
    """Sockets or core groups. Ranks, GPUs and memory bandwidth are split evenly among them."""
    socket_link: Link = Link.model_construct()
    """Each socket's link to the others."""
    gpus: Gpus | None = None
    """GPUs or other accelerators."""
    noise: Noise | None = None
    """Interruptions by the operating system, drawn from the seed."""
    slow: list[SlowNodes] = []
    """Nodes that compute more slowly than the rest."""
    speed_spread: Annotated[float, Field(ge=0, le=1)] = 0.0
    """How nodes differ in compute time, as a relative standard deviation. It is fixed for each."""


class Protocol(Section):
    """Costs that replace the general ones for some messages. Later entries win, key by key."""

    path: Annotated[Literal["socket", "node", "network"], AnyCase] | None = None
    """Within one socket, anywhere within one node, or between nodes. By default, all."""
    buffer: Buffer | None = None
    """Where the data are. By default, anywhere."""
    calls: list[Name] = []
    """`blocking`, `non-blocking`, `collective`, a collective or an NCCL method. By default, all."""
    from_size: Bytes = 0
    """The smallest message that this entry applies to."""
    up_to: Bytes | None = None
    """The largest."""
    send_overhead: Seconds | None = None
    receive_overhead: Seconds | None = None
    latency: Seconds | None = None
    bandwidth: Bandwidth | None = None
    copy_bandwidth: Bandwidth | None = None
    rendezvous: bool | None = None
    """Whether the data wait for their receive, whatever `eager_limit` says."""


class Choice(Section):
    """An algorithm, and when to use it. The first entry that applies wins."""

    algorithm: Name
    """A built-in algorithm, a plug-in's, `nccl`, or a name under `network.offload`."""
    up_to: Bytes | None = None
    """Largest size, as the call gives it."""
    total_up_to: Bytes | None = None
    """Largest size times ranks."""
    min_ranks: Count = 1
    """Of the communicator."""
    max_ranks: Count | None = None
    """Of the communicator."""
    power_of_two: bool = False
    """Only if the number of ranks is a power of two."""
    world_only: bool = False
    """Only if all the job's ranks take part."""
    one_node: bool = False
    """Only if all that take part are on one node."""
    buffer: Buffer | None = None
    """Only if the data are there."""
    forms: list[Form] = []
    """Only for calls with all of these forms: `v`, `non-blocking`, `in-place`, `exclusive`."""
    two_level: bool = False
    """Work inside each node, and run the algorithm among one rank of each."""
    overhead: Seconds = 0.0
    """Processor time to enter it, beyond `mpi.collective_overhead`."""
    overhead_per_rank: Seconds = 0.0
    """The same, for each rank of the communicator."""
    bandwidth: Bandwidth | None = None
    """The most that one rank's messages reach in it."""
    fused: bool = False
    """Transfers hide its sums and copies, as in NCCL, but for one pass over a rank's own block."""
    message_overhead: Seconds | None = None
    """Processor time at each end of its messages, instead of the usual."""
    direct: bool = False
    """It writes into the receivers' memory: no handshake, and no entry of `protocols` applies."""
    nccl_protocols: Annotated[list[NcclProtocol], Field(min_length=1)] = ["ll", "ll128", "simple"]
    """For `nccl`: those that it may choose from, as in `NCCL_PROTO`."""
    channels_per_nic: Parts = 2
    """For an allreduce by `nccl`. More channels make each hop of a simple tree longer."""
    on_network: bool = False
    """For an in-network tree: its data cross the network's own links, as in SHARP."""
    offload: Name | None = None
    """For `nccl`: a name under `network.offload` that it may use for an allreduce in one node."""


class Mpi(Section):
    send_overhead: Seconds = 0.0
    """Processor time to send a message."""
    receive_overhead: Seconds = 0.0
    """Processor time to receive one."""
    latency: Seconds = 0.0
    """Added to each message's flight, without holding a processor."""
    bandwidth: Bandwidth | None = None
    """The most that one rank's messages reach."""
    copy_bandwidth: Bandwidth | None = None
    """The processor at each end spends size / this on a message."""
    eager_limit: Bytes | None = None
    """Larger messages wait for their receive."""
    asynchronous_progress: bool = True
    """If false, they also wait until the receiver waits in MPI, so compute does not hide them."""
    reduce_bandwidth: Bandwidth | None = None
    """How fast a rank combines two vectors."""
    pack_bandwidth: Bandwidth | None = None
    """The most that one rank reaches when it packs or copies a buffer in host memory."""
    collective_overhead: Seconds = 0.0
    """Processor time to enter a collective."""
    gpu_aware: bool = True
    """If false, GPU buffers are staged through the host."""
    protocols: list[Protocol] = []
    """Costs that replace those above for some messages. Later entries win, key by key."""
    library: Annotated[Literal["mpich", "open-mpi", "cray-mpich"], AnyCase] = "mpich"
    """Whose algorithms run the collectives that `collectives` leaves open."""
    collectives: dict[str, Name | list[Choice]] = {}
    """For each collective, an algorithm, or a list of choices of which the first to apply wins."""


class Fit(Section):
    """How well measured runs determined an app's values. `pdes calibrate --app` writes it."""

    ranks: list[Count]
    """Of each run."""
    scatter: Annotated[float, Field(ge=0)]
    """The standard deviation of a run about the fit, as a share of its time."""
    parameters: list[str]
    """Those that were fitted."""
    covariance: list[list[float]]
    """Of those parameters, in that order. Times are in seconds."""


class Machine(Section):
    version: Literal[1, 2] = FORMAT_VERSION
    """Of the file format. Version 2 only adds keys."""
    name: str = ""
    """By default, the file's."""
    description: str = ""
    """One line, for `pdes list` and `pdes show`."""
    validation: str = ""
    """What the model was checked against, over what range and with what error."""
    node: Node = Node.model_construct()
    network: Network
    mpi: Mpi = Mpi.model_construct()
    apps: dict[str, dict[str, bool | int | float | str | list[int]]] = {}
    """For each app or trace, values that replace its parameters' defaults. `-p` overrides them."""
    fits: dict[str, Fit] = {}
    """For each app or trace whose values were fitted."""
    prices: Prices = Prices.model_construct()
    floor: Floor = Floor.model_construct()

    _places: Places = PrivateAttr(default_factory=Places)
