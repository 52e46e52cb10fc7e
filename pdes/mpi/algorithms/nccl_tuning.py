"""NCCL's choice of algorithm and protocol: whichever its own cost model finds cheapest.

The model and its constants are those of NCCL 2.23's src/graph/tuning.cc. It leaves out CollNet,
PAT, the NVLS tree and LL128's own caps on a channel's bandwidth.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.collective_kinds import Collective
from pdes.machine.schema import Machine
from pdes.network.keys import Offload

US = 1e-6
RING, TREE, SWITCH = "ring", "tree", "switch"
PROTOCOL_NAMES = ("ll", "ll128", "simple")
LL, LL128, SIMPLE = range(len(PROTOCOL_NAMES))

# In microseconds, for each protocol.
BASE_US = (6.6, 14.0, 8.4)
TREE_BASE_US = (6.8, 14.0, 8.4)
NODE_HOP_US = {RING: (0.6, 1.9, 3.4), TREE: (0.6, 1.25, 4.0)}
NETWORK_HOP_US = {RING: (2.7, 4.0, 14.0), TREE: (5.0, 8.5, 14.0)}
POSTING_US = (1.0, 1.0, 3.0)  # the least that a step of a ring over several nodes takes
RING_PLATEAU = 1.4  # on the latency of a simple allreduce over several nodes

# The low-latency protocols send flags among the data.
WIRE_FACTOR = (2.0, 128 / 120, 1.0)
RING_EFFICIENCY = (0.5, 0.92, 1.0)
TREE_EFFICIENCY = (0.92 / 3.8, 0.92 * 120 / 128, 0.92)
# On more than two nodes, a channel of a tree reaches 36 GB/s on Hopper, whose rails have 50.
DEEP_TREE_SHARE = 36 / 50 / TREE_EFFICIENCY[SIMPLE]
# The most that LL reaches. Within a node, NCCL's three generations have 33 to 38% of their links.
LL_SHARE_IN_NODE = 0.38
LL_TWO_NODES, LL_MORE_NODES = 39e9, 20.4e9
# The share of its bandwidth that a tree reaches, for each power of two from 64 B.
TREE_SHARES = (
    np.array([10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10, 10])
    / 10,
    np.array([10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9, 10, 10, 10]) / 10,
    np.array([9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9, 10]) / 10,
)
LL_TREE_SHARE = 0.45  # at the largest sizes that LL serves
FIRST_OCTAVE = 6.5  # NCCL steps at each power of two. Here a line joins the steps' middles.
# The share of a GPU port's bandwidth that a reduction in the switch reaches.
SWITCH_EFFICIENCY = 5 / 6

SIZES = np.unique(np.exp2(np.arange(0, 44, 1 / 16)).astype(np.int64))
NO_LIMIT = 1e18


class Shape(NamedTuple):
    """All that NCCL's choice needs of a communicator."""

    ranks: int
    nodes: int
    rails: int


class Method(NamedTuple):
    algorithm: str
    protocol: int

    @property
    def name(self) -> str:
        """As the `calls` of a machine's protocols have it."""
        return f"nccl-{self.algorithm}-{PROTOCOL_NAMES[self.protocol]}"


def cheapest_methods(
    kind: Collective,
    shape: Shape,
    machine: Machine,
    switch: Offload | None,
    allowed: Sequence[str] = PROTOCOL_NAMES,
) -> list[tuple[int | None, Method]]:
    """The method for each range of sizes, with the largest size in it."""
    protocols = [p for p, name in enumerate(PROTOCOL_NAMES) if name in allowed]
    times = {Method(RING, p): _ring_s(kind, shape, machine, p) for p in protocols}
    if kind == Collective.ALLREDUCE and shape.nodes > 1:
        times |= {Method(TREE, p): _tree_s(shape, machine, p) for p in protocols}
    elif kind == Collective.ALLREDUCE and switch and shape.ranks > 2 and SIMPLE in protocols:
        times[Method(SWITCH, SIMPLE)] = _switch_s(shape, machine, switch)
    methods, best = list(times), np.argmin(list(times.values()), axis=0)
    ends = np.flatnonzero(np.diff(best))
    return [*((int(SIZES[end]), methods[best[end]]) for end in ends), (None, methods[best[-1]])]


def added_latencies_s(method: Method, shape: Shape) -> tuple[float, float, float]:
    """What a method adds to ring LL's latencies: of a call, a hop in a node, and a network hop."""
    own = _latencies_us(method, shape)
    plain = BASE_US[LL], NODE_HOP_US[RING][LL], NETWORK_HOP_US[RING][LL]
    call, node, network = (US * (mine - usual) for mine, usual in zip(own, plain, strict=True))
    return call, node, network


def _most_bandwidth(protocol: int, shape: Shape, machine: Machine) -> float:
    """The limit that a protocol sets on the data that one rank sends."""
    if protocol != LL:
        return NO_LIMIT
    if shape.nodes == 1:
        return LL_SHARE_IN_NODE * _gpu_bandwidth(machine)
    return LL_TWO_NODES if shape.nodes == 2 else LL_MORE_NODES


def pace(method: Method, shape: Shape, machine: Machine) -> float:
    """The rate of a rank's messages at which a method takes as long as NCCL expects."""
    if method != (TREE, LL):
        return _most_bandwidth(method.protocol, shape, machine)
    bandwidth = _tree_bandwidth(shape, machine, LL)
    # This tree is no pipeline: the vector passes each rank of a node and each level in turn.
    width, depth = shape.ranks // shape.nodes, shape.nodes.bit_length() - 1
    passes = (width - 1 + depth) / width
    return bandwidth * LL_TREE_SHARE * 2 ** (round(4 * math.log2(passes)) / 4)  # few rates in all


def _latencies_us(method: Method, shape: Shape) -> tuple[float, float, float]:
    algorithm, protocol = method
    node_us = NODE_HOP_US[algorithm][protocol]
    if algorithm == RING and shape.nodes > 1:
        node_us = max(node_us, POSTING_US[protocol])
    # With one rank on each node, nothing hides any of the network's latency.
    network_us = NETWORK_HOP_US[TREE if shape.ranks == shape.nodes else algorithm][protocol]
    return (TREE_BASE_US if algorithm == TREE else BASE_US)[protocol], node_us, network_us


def _gpu_bandwidth(machine: Machine) -> float:
    gpus = machine.node.gpus
    if not gpus:
        return machine.node.memory_bandwidth or NO_LIMIT
    if gpus.switch or not gpus.links:
        return (gpus.switch or gpus.host_link).bandwidth or NO_LIMIT
    return min(link.bandwidth or NO_LIMIT for link in gpus.links)


def nics_in_use(shape: Shape, machine: Machine) -> int:
    count, gpus = machine.network.nic.count, machine.node.gpus
    return min(-(-shape.rails * count // (gpus.count if gpus else shape.rails)), count)


def _bus_bandwidth(shape: Shape, machine: Machine, network_load: float = 1.0) -> float:
    """Of the slowest part of a path through all the ranks."""
    nic, gpus = machine.network.nic, machine.node.gpus
    limits = [_gpu_bandwidth(machine) if shape.ranks > shape.nodes else NO_LIMIT]
    if shape.nodes > 1:
        nics = nics_in_use(shape, machine)
        rates = [nics * (machine.network.link.bandwidth or NO_LIMIT), nic.injection, nic.ejection]
        rates.append(shape.rails * (gpus and gpus.nic_link.bandwidth or NO_LIMIT))
        limits += [rate / network_load for rate in rates if rate]
    return min(limits)


def _ring_s(kind: Collective, shape: Shape, machine: Machine, protocol: int) -> NDArray[np.float64]:
    method, passes = Method(RING, protocol), 2 if kind == Collective.ALLREDUCE else 1
    base_us, node_us, network_us = _latencies_us(method, shape)
    hops_us = (shape.ranks - shape.nodes) * node_us + (shape.nodes - 1) * network_us
    latency_us = base_us + passes * hops_us
    if protocol == SIMPLE and shape.nodes > 1 and kind == Collective.ALLREDUCE:
        latency_us *= RING_PLATEAU
    bandwidth = min(
        _bus_bandwidth(shape, machine) * RING_EFFICIENCY[protocol],
        _most_bandwidth(protocol, shape, machine),
    )
    sent = {
        Collective.ALLREDUCE: 2 * (shape.ranks - 1) / shape.ranks,
        Collective.ALLGATHER: shape.ranks - 1,
        Collective.REDUCE_SCATTER: shape.ranks - 1,
    }.get(kind, 1)
    return US * latency_us + SIZES * (sent / bandwidth)


def _tree_bandwidth(shape: Shape, machine: Machine, protocol: int) -> float:
    # Each of two nodes sends the vector once. In a larger tree, a node sends it twice.
    bus = _bus_bandwidth(shape, machine, 0.5 if shape.nodes == 2 else 1.0)
    bus *= DEEP_TREE_SHARE if shape.nodes > 2 else 1
    return min(bus * TREE_EFFICIENCY[protocol], _most_bandwidth(protocol, shape, machine))


def _tree_s(shape: Shape, machine: Machine, protocol: int) -> NDArray[np.float64]:
    method = Method(TREE, protocol)
    base_us, node_us, network_us = _latencies_us(method, shape)
    depth = shape.nodes.bit_length() - 1
    latency_us = base_us + 2 * ((shape.ranks // shape.nodes - 1) * node_us + depth * network_us)
    shares = TREE_SHARES[protocol]
    share = np.interp(np.log2(SIZES) - FIRST_OCTAVE, np.arange(len(shares)), shares)
    return US * latency_us + 2 * SIZES / (_tree_bandwidth(shape, machine, protocol) * share)


def _switch_s(shape: Shape, machine: Machine, switch: Offload) -> NDArray[np.float64]:
    """The machine's own latency stands in for NCCL's."""
    levels = np.ceil(np.log(shape.ranks) / np.log(switch.arity))
    latency_s = US * BASE_US[LL] + switch.overhead + 2 * levels * switch.latency
    ports = _gpu_bandwidth(machine) * SWITCH_EFFICIENCY / (1 + 1 / shape.ranks)
    return latency_s + SIZES / min(ports, switch.bandwidth or NO_LIMIT)
