"""Measured curves, and the benchmarks that made them, as programs to simulate."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pdes import api
from pdes.common.collective_kinds import Collective
from pdes.machine.schema import Machine
from pdes.workload.builder import Device
from pdes.workload.job import Job

PATTERNS = ("pingpong", "stream", "two-way-stream", "exchange", "ring")
THIS_MACHINE = "this machine"  # the origin of a local measurement
COLLECTIVES = tuple(kind.name.lower() for kind in Collective if kind != Collective.ALLTOALLV)
# Those in which all the ranks take part together, instead of in pairs.
GROUP_PATTERNS = (*COLLECTIVES, "ring")
PATHS = ("socket", "node", "network")
STREAM_WINDOW = 64
ROUND_TRIPS = 64


@dataclass(frozen=True, eq=False)
class Curve:
    """Time against size for one benchmark in one setting.

    The time is that of one message (half a round trip, or one of a stream) or of one call. A
    collective's size is as `Job.collective` takes it.
    """

    origin: str
    pattern: str  # one of PATTERNS or COLLECTIVES
    sizes: NDArray[np.int64]
    seconds: NDArray[np.float64]
    path: str = "network"
    buffer: Device = "host"
    ranks: int = 2
    ranks_per_node: int = 1
    window: int = STREAM_WINDOW
    # If several groups of `ranks` ran it at once, each rank's group, with the ranks in node order.
    group_of_rank: tuple[int, ...] = ()

    @property
    def is_stream(self) -> bool:
        return self.pattern.endswith("stream")

    @property
    def title(self) -> str:
        groups = f"{len(set(self.group_of_rank))} groups of " if self.group_of_rank else ""
        return (
            f"{self.pattern}, {groups}{self.ranks} ranks, {self.path} path, {self.buffer} buffers"
        )


def predict(machine: Machine, curve: Curve) -> NDArray[np.float64]:
    """Simulate the benchmark at all its sizes."""
    pairs, per_node = curve.ranks // 2, curve.ranks_per_node
    if curve.group_of_rank:
        build, ranks = partial(_collectives, curve=curve), len(curve.group_of_rank)
    elif curve.pattern in GROUP_PATTERNS:
        build, ranks = partial(_collectives, curve=curve), curve.ranks
        per_node = per_node if curve.path == "network" else max(ranks, machine.node.ranks)
    else:
        per_node = max(machine.node.ranks, pairs if curve.path == "network" else curve.ranks)
        distance = {"network": per_node, "node": max(per_node // 2, pairs), "socket": pairs}
        build = partial(_pairs, curve=curve, distance=distance[curve.path])
        ranks = distance[curve.path] + pairs
    result = api.simulate(
        machine, lambda job: build(job), ranks=ranks, ranks_per_node=per_node, workers=1
    )
    mean_s = np.array([sum(result.phases[str(size)].values()) for size in curve.sizes])
    if curve.pattern in GROUP_PATTERNS or curve.group_of_rank:
        return mean_s
    messages = curve.window if curve.is_stream else _repeats(curve)
    return mean_s * ranks / pairs / messages / (2 if curve.pattern == "pingpong" else 1)


def _repeats(curve: Curve) -> int:
    return 1 if curve.ranks == 2 or curve.is_stream else ROUND_TRIPS


def _collectives(job: Job, curve: Curve) -> None:
    job.run_on(curve.buffer)
    groups = np.array(curve.group_of_rank or [0] * job.ranks)
    comm = job.split(groups)
    members = np.argsort(groups, kind="stable").reshape(-1, curve.ranks)
    after, before = (
        np.roll(members, step, axis=1).ravel()[members.ravel().argsort()] for step in (-1, 1)
    )
    for size in curve.sizes.tolist():
        with job.phase(str(size)):
            if curve.pattern in COLLECTIVES:
                job.collective(curve.pattern, size, comm=comm)
            else:
                job.sendrecv(after, size, before)
        job.barrier(gpu=False)


def _pairs(job: Job, curve: Curve, distance: int) -> None:
    """Only the first of each pair is timed, since it both starts and ends each trial."""
    job.run_on(curve.buffer)
    first, second = job.rank < curve.ranks // 2, job.rank >= distance
    peer = np.where(second, job.rank - distance, (job.rank + distance) % job.ranks)
    leaders = job.split(first.astype(int))
    for size in curve.sizes.tolist():
        with job.only(first), job.phase(str(size)):
            if _repeats(curve) > 1:
                # Over a real run's many trips the pairs drift apart, so here they start at random.
                round_s = curve.ranks * size / (job.machine.network.link.bandwidth or np.inf)
                job.compute(job.random.uniform(0, round_s, job.ranks))
            with job.repeat(_repeats(curve)):
                _take_part(job, curve, peer, size, leads=True)
            if curve.ranks > 2:
                job.barrier(comm=leaders, gpu=False)  # the slowest pair counts
        with job.only(second), job.repeat(_repeats(curve)):
            _take_part(job, curve, peer, size, leads=False)


def _take_part(job: Job, curve: Curve, peer: NDArray[np.int64], size: int, leads: bool) -> None:
    if curve.pattern == "exchange":
        job.sendrecv(peer, size, peer)
        return
    if curve.is_stream:
        both, request = curve.pattern == "two-way-stream", job.request()
        with job.repeat(curve.window):
            if both or not leads:
                job.irecv(peer, into=request)
            if both or leads:
                job.isend(peer, size, into=request)
        job.wait(request)
    elif leads:
        job.send(peer, size)
    else:
        job.recv(peer)
    if leads:
        job.recv(peer)
    else:
        job.send(peer, 0 if curve.is_stream else size)
