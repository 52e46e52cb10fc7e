"""What MPI's software costs, by path, buffer and size."""

from typing import Any

import numpy as np

from pdes.errors import InputError
from pdes.jit import inline
from pdes.machine.schema import Machine
from pdes.mpi.compute import pack_ps
from pdes.mpi.ranks import PROTOCOL, Ranks, seat_of
from pdes.network.clocks import duration_ps, later
from pdes.network.rates import picoseconds, ps_per_byte
from pdes.workload.program import GPU, PACK

PATHS = ("socket", "node", "network")
BUFFERS = ("host", "gpu")
COSTS = ("send_overhead", "receive_overhead", "latency", "bandwidth", "copy_bandwidth")
FREE_PROTOCOL = 0
MOST_PROTOCOLS = 256


@inline
def protocol_for(sim: Ranks, rank: int, peer: int, size_bytes: int, flags: int) -> int:
    path = 2
    if sim.homes[peer].node == sim.lp:
        path = int(seat_of(sim, rank).socket != seat_of(sim, peer).socket)
    index = int(sim.first_protocol[2 * path + (flags & GPU & sim.gpu_aware)])
    while size_bytes < sim.protocols[index].from_bytes:
        index += 1
    return index


@inline
def send_cost_ps(sim: Ranks, protocol: Any, size_bytes: int, flags: int) -> int:
    cost_ps = protocol.send_ps + duration_ps(size_bytes, protocol.copy_ps_per_byte)
    return later(cost_ps, pack_ps(sim, size_bytes, flags) if flags & PACK else 0)


@inline
def receive_cost_ps(sim: Ranks, packet: Any) -> int:
    protocol, size_bytes = sim.protocols[packet.protocol], packet.size_bytes
    cost_ps = protocol.receive_ps + duration_ps(size_bytes, protocol.copy_ps_per_byte)
    if packet.flags & PACK:
        cost_ps = later(cost_ps, pack_ps(sim, size_bytes, packet.flags))
    if packet.flags & GPU and not sim.gpu_aware:
        route = sim.routes[seat_of(sim, packet.receiver).to_host]
        cost_ps = later(cost_ps, route.latency_ps + duration_ps(size_bytes, route.ps_per_byte))
    return cost_ps


def _costs_at(machine: Machine, path: str, buffer: str, size_bytes: int) -> dict[str, Any]:
    mpi = machine.mpi
    costs = {name: getattr(mpi, name) for name in COSTS}
    costs["rendezvous"] = mpi.eager_limit is not None and size_bytes > mpi.eager_limit
    paths = (None, path, "node") if path == "socket" else (None, path)
    for entry in mpi.protocols:
        if entry.path in paths and entry.buffer in (None, buffer) and size_bytes >= entry.from_size:
            costs |= {
                name: getattr(entry, name) for name in costs if getattr(entry, name) is not None
            }
    if machine.node.gpus and (path, buffer) == ("network", "gpu"):
        costs["latency"] += 2 * machine.node.gpus.nic_link.latency
    return costs


def _protocols(machine: Machine, path: str, buffer: str) -> list[tuple[Any, ...]]:
    """One record for each range of sizes, the largest first."""
    starts = {0, *(entry.from_size for entry in machine.mpi.protocols)}
    if machine.mpi.eager_limit is not None:
        starts.add(machine.mpi.eager_limit + 1)
    control_latency_ps = picoseconds(_costs_at(machine, path, buffer, 0)["latency"])
    records: list[tuple[Any, ...]] = []
    for start in sorted(starts):
        costs = _costs_at(machine, path, buffer, start)
        times = [picoseconds(costs[name]) for name in COSTS[:3]]
        rates = [ps_per_byte(costs[name]) for name in COSTS[3:]]
        record = (start, *times, control_latency_ps, *rates, costs["rendezvous"], buffer == "gpu")
        if not records or records[-1][1:] != record[1:]:
            records.append(record)
    return records[::-1]


def set_up_costs(sim: Ranks, machine: Machine) -> None:
    tables = [np.zeros(1, PROTOCOL)]
    for path in PATHS:
        for buffer in BUFFERS:
            usable = buffer if machine.node.gpus else "host"
            tables.append(np.array(_protocols(machine, path, usable), PROTOCOL))
    sim.protocols = np.concatenate(tables)
    sim.first_protocol = np.cumsum([len(table) for table in tables])
    if len(sim.protocols) > MOST_PROTOCOLS:
        raise InputError(f"mpi.protocols makes more than {MOST_PROTOCOLS} ranges of size")
    sim.gpu_aware = machine.mpi.gpu_aware
    sim.message_gap_ps = picoseconds(machine.network.nic.message_gap)
    sim.collective_overhead_ps = picoseconds(machine.mpi.collective_overhead)
    sim.allocate("streams", len(sim.homes))
    sim.allocate("nic_gaps", sim.nodes * sim.nics)
