"""Measures the MPI of the machine that this runs on, between the first and the last process."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pdes.common.host import usable_cores
from pdes.run.launched_workers import LaunchedWorkers
from pdes.run.launcher import Report, launched
from pdes.run.workers import LocalWorkers
from pdes.study.calibrate.benchmarks import THIS_MACHINE, Curve
from pdes.workload.record.folder import own_processor
from pdes.workload.record.host_speed import measure_host

if TYPE_CHECKING:
    from mpi4py.MPI import Comm, Datatype  # importing it starts MPI

    Buffer = tuple[NDArray[np.uint8], Datatype]

SIZES = np.array([0, *(1 << power for power in range(3, 24))])
WINDOW = 16
# A stream shows the overhead of small messages. Its large ones would only show a warm cache.
STREAM_SIZES = SIZES[SIZES <= 1024]
TRIAL_S = 0.004
MOST_REPEATS = 2000


def measure_here(passes: int = 9) -> tuple[list[Curve], dict[str, object]]:
    """The curves, and what else is known of the machine as dotted keys."""
    task = partial(_measure, passes)
    if launched()[0] > 1:
        tasks = LaunchedWorkers()
        outcomes = tasks.lead(partial(tasks.run, task, print))
    else:
        with LocalWorkers(2, __name__) as workers:
            outcomes = workers.run(task, print)
    (host, library, seconds), (other_host, *_) = outcomes[0], outcomes[-1]
    path = "node" if host == other_host else "network"
    curves = [
        Curve(THIS_MACHINE, pattern, TRIALS[pattern][1], times, path=path, window=WINDOW)
        for pattern, times in seconds.items()
    ]
    keys: dict[str, object] = {"description": f"{host} with {library}"}
    if path == "node":
        keys |= {"node.ranks": max(usable_cores(), launched()[0], 2), "node.sockets": 1}
    return curves, keys


def compute_rates(ranks: int) -> dict[str, object]:
    """By the recorder's own benchmark, so that a recording made here replays at its own speed."""
    core = measure_host()
    return {
        "node.processor": own_processor(),
        "node.flops": f"{ranks * core.flops / 1e9:.4g} Gflop/s",
        "node.memory_bandwidth": f"{ranks * core.memory_bandwidth / 1e9:.4g} GB/s",
    }


def _measure(
    passes: int, world: Comm, _report: Report
) -> tuple[str, str, dict[str, NDArray[np.float64]]]:
    from mpi4py import MPI

    takes_part = world.rank in (0, world.size - 1)
    pair = world.Split(0 if takes_part else MPI.UNDEFINED)
    times = defaultdict(list)
    for _ in range(passes if takes_part else 0):
        for pattern, (trial, sizes) in TRIALS.items():
            times[pattern].append([_net_time_s(pair, trial, size) for size in sizes])
    # A shared machine's speed shifts from second to second. Passes of a like speed agree with each
    # other, so the middle third of them is kept.
    ranked = np.argsort(sum(np.log(rows).sum(axis=1) for rows in times.values()), axis=None)
    typical = ranked[passes // 3 : passes - passes // 3]
    seconds = {name: np.median(np.array(rows)[typical], axis=0) for name, rows in times.items()}
    name, version = MPI.get_vendor()
    return MPI.Get_processor_name(), f"{name} {'.'.join(map(str, version))}", seconds


def _net_time_s(pair: Comm, trial: Callable[..., int], size: int) -> float:
    """Python's own cost is found by making the same calls to nobody, and taken off."""
    from mpi4py import MPI

    buffers = [(np.ones(size, np.uint8), MPI.BYTE) for _ in range(2)]

    def time_s(peer: int, repeats: int) -> float:
        pair.Barrier()
        start = perf_counter()
        messages = trial(pair, peer, *buffers, repeats)
        return (perf_counter() - start) / messages

    peer = 1 - pair.rank
    time_s(peer, 1)
    once_s = time_s(peer, 2) * trial(pair, MPI.PROC_NULL, *buffers, 1)
    repeats = pair.bcast(int(np.clip(TRIAL_S / once_s, 2, MOST_REPEATS)))
    gross_s = time_s(peer, repeats)
    return max(gross_s - time_s(MPI.PROC_NULL, repeats), gross_s / 10)


def _pingpong(pair: Comm, peer: int, outgoing: Buffer, incoming: Buffer, repeats: int) -> int:
    send, receive, leads = pair.Send, pair.Recv, pair.rank == 0
    for _ in range(repeats):
        # What came in goes back out, so that it is fresh data, as a program's is.
        if leads:
            send(incoming, peer)
        receive(incoming, peer)
        if not leads:
            send(incoming, peer)
    return 2 * repeats


def _exchange(pair: Comm, peer: int, outgoing: Buffer, incoming: Buffer, repeats: int) -> int:
    for _ in range(repeats):
        pair.Sendrecv(outgoing, peer, 0, incoming, peer)
        outgoing, incoming = incoming, outgoing
    return repeats


def _stream(pair: Comm, peer: int, outgoing: Buffer, incoming: Buffer, repeats: int) -> int:
    from mpi4py import MPI

    start = pair.Isend if pair.rank == 0 else pair.Irecv
    acknowledge = pair.Recv if pair.rank == 0 else pair.Send
    for _ in range(repeats):
        MPI.Request.Waitall([start(outgoing, peer) for _ in range(WINDOW)])
        acknowledge([incoming[0][:0], MPI.BYTE], peer)
    return WINDOW * repeats


TRIALS = {
    "pingpong": (_pingpong, SIZES),
    "exchange": (_exchange, SIZES),
    "stream": (_stream, STREAM_SIZES),
}
