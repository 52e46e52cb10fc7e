"""What MPI's software costs, by kind of call, path, buffer and size."""

import math
from typing import Any, NamedTuple

import numpy as np

from pdes.common.records import Int32, Record
from pdes.common.time import limit, picoseconds, ps_per_byte
from pdes.errors import InputError
from pdes.jit import State, Table, inline
from pdes.machine.schema import Machine, Protocol

PATHS = ("socket", "node", "network")
WITHIN_SOCKET, WITHIN_NODE, BETWEEN_NODES = range(len(PATHS))
BUFFERS = ("host", "gpu")
COSTS = ("send_overhead", "receive_overhead", "latency", "bandwidth", "copy_bandwidth")
PATH_COUNT, BUFFER_COUNT = len(PATHS), len(BUFFERS)
FREE_PROTOCOL = 0
MOST_PROTOCOLS = 256

CostRange = tuple[float, ...]  # the fields of a ProtocolCosts


class Transport(NamedTuple):
    """What a collective's algorithm changes in the costs of its messages."""

    bandwidth: float | None = None
    node_latency: float = 0.0
    network_latency: float = 0.0
    is_eager: bool = False
    overhead: float | None = None  # at each end
    ceiling: float = math.inf  # on the bandwidth, which the machine's own may be below


PLAIN_TRANSPORT = Transport()


class ProtocolCosts(Record):
    """For messages of `from_bytes` or more."""

    from_bytes: int
    send_ps: int
    receive_ps: int
    latency_ps: int
    control_latency_ps: int
    ps_per_byte: float
    copy_ps_per_byte: float
    rendezvous: bool
    on_gpu: bool


def costs_at(
    machine: Machine, entries: list[Protocol], path: str, buffer: str, size_bytes: int
) -> dict[str, Any]:
    """The general costs, as the entries that apply to one message change them."""
    mpi = machine.mpi
    costs = {name: getattr(mpi, name) for name in COSTS}
    costs["rendezvous"] = size_bytes > limit(mpi.eager_limit)
    for entry in _applying(entries, path, buffer):
        if entry.from_size <= size_bytes <= limit(entry.up_to):
            costs |= {name: value for name in costs if (value := getattr(entry, name)) is not None}
    if machine.node.gpus and (path, buffer) == ("network", "gpu"):
        costs["latency"] += 2 * machine.node.gpus.nic_link.latency
    return costs


def _applying(entries: list[Protocol], path: str, buffer: str) -> list[Protocol]:
    paths = (None, path, "node") if path == "socket" else (None, path)
    return [entry for entry in entries if entry.path in paths and entry.buffer in (None, buffer)]


def _ranges(
    machine: Machine, entries: list[Protocol], path: str, buffer: str, transport: Transport
) -> list[CostRange]:
    """One record for each range of sizes, the largest first."""
    entries = _applying(entries, path, buffer)
    ends = [machine.mpi.eager_limit, *(entry.up_to for entry in entries)]
    starts = {0, *(entry.from_size for entry in entries)}
    starts |= {end + 1 for end in ends if end is not None}
    control_latency_ps = picoseconds(costs_at(machine, entries, path, buffer, 0)["latency"])
    records: list[CostRange] = []
    for start in sorted(starts):
        costs = costs_at(machine, entries, path, buffer, start)
        costs["latency"] += (
            transport.network_latency if path == "network" else transport.node_latency
        )
        costs["bandwidth"] = transport.bandwidth or costs["bandwidth"]
        if transport.ceiling < (costs["bandwidth"] or math.inf):
            costs["bandwidth"] = transport.ceiling
        costs["rendezvous"] &= not transport.is_eager
        if transport.overhead is not None:
            costs["send_overhead"] = costs["receive_overhead"] = transport.overhead
        times = [picoseconds(costs[name]) for name in COSTS[:3]]
        rates = [ps_per_byte(costs[name]) for name in COSTS[3:]]
        record = (start, *times, control_latency_ps, *rates, costs["rendezvous"], buffer == "gpu")
        if not records or records[-1][1:] != record[1:]:
            records.append(record)
    return records[::-1]


class Costs(State):
    """A *cost set* serves one kind of call. It lists protocols for each path and each buffer."""

    protocols: Table[ProtocolCosts]  # in lists, each from the largest messages down to 0 bytes
    list_starts: Table[Int32]  # by cost set, then path, then buffer
    # The cost sets of point-to-point calls.
    blocking: int
    non_blocking: int
    gpu_aware: bool
    host_progress: bool

    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.machine, self.gpu_aware = machine, machine.mpi.gpu_aware
        self.host_progress = not machine.mpi.asynchronous_progress
        self.allocate("protocols", FREE_PROTOCOL + 1)
        self._known: dict[tuple[tuple[int, ...], Transport], int] = {}
        self.blocking, self.non_blocking = (
            self.cost_set({"blocking"}),
            self.cost_set({"non-blocking"}),
        )

    def cost_set(self, calls: set[str], transport: Transport = PLAIN_TRANSPORT) -> int:
        """The number of the set for these kinds of call. With none, it has the general costs."""
        numbers = self._numbers(calls) if calls else ()
        if (numbers, transport) not in self._known:
            entries = [self.machine.mpi.protocols[number] for number in numbers]
            buffers = BUFFERS if self.machine.node.gpus else ("host", "host")
            start_of = {
                (path, buffer): self._place(_ranges(self.machine, entries, path, buffer, transport))
                for path in PATHS
                for buffer in dict.fromkeys(buffers)
            }
            starts = [start_of[path, buffer] for path in PATHS for buffer in buffers]
            self._known[numbers, transport] = len(self._known)
            self.list_starts = np.append(self.list_starts, starts)
        return self._known[numbers, transport]

    def _numbers(self, calls: set[str]) -> tuple[int, ...]:
        entries = enumerate(self.machine.mpi.protocols)
        return tuple(n for n, entry in entries if not entry.calls or calls & set(entry.calls))

    def _place(self, records: list[CostRange]) -> int:
        placed = self.protocols.tolist()
        for first in range(FREE_PROTOCOL + 1, len(placed)):
            if placed[first : first + len(records)] == records:
                return first
        if len(placed) + len(records) > MOST_PROTOCOLS:
            raise InputError(f"mpi.protocols makes more than {MOST_PROTOCOLS} ranges of size")
        self.protocols = np.array(placed + records, ProtocolCosts.dtype)
        return len(placed)


@inline
def protocol_for(costs: Costs, cost_set: int, path: int, on_gpu: int, size_bytes: int) -> int:
    paths_before = cost_set * PATH_COUNT + path
    protocol = int(costs.list_starts[paths_before * BUFFER_COUNT + on_gpu])
    while size_bytes < costs.protocols[protocol].from_bytes:
        protocol += 1
    return protocol
