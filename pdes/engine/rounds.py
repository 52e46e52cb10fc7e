"""Drives workers through rounds: run events, exchange letters, agree on GVT."""

import os
import random
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from pdes.engine.core import Engine
from pdes.engine.loop import NEEDS_ROOM, ROUND_OVER
from pdes.engine.queue import NEVER

FULL_ROUND_EVENTS = 400  # beside these, the cost of a round is small
# Undone work that is worth the rounds it spares: a share of all, or a few events in each round.
TOLERATED_SHARE, TOLERATED_EVENTS = 0.1, 20
SMALLEST_WINDOW, FIRST_WINDOW, LARGEST_WINDOW = 4, 200, 2048
ROUNDS_BETWEEN_TUNING = 16


class Post(Protocol):
    def exchange(self, sims: Sequence[Engine]) -> int:
        """Deliver parcels, in order between each pair of workers, and return GVT."""


def run_rounds(
    sims: Sequence[Engine], post: Post, optimistic: bool, on_pause: Callable[[], None]
) -> int:
    """Run the workers of this process to the end, and return the number of rounds."""
    tuners = [_Tuner(sim) for sim in sims if optimistic]
    rounds = gvt_ps = 0
    while gvt_ps != NEVER:
        for sim in sims:
            sim.gvt_ps = gvt_ps
            while (status := type(sim).advance(sim)) != ROUND_OVER:
                if status == NEEDS_ROOM:
                    sim.make_room()
                on_pause()
        gvt_ps = post.exchange(sims)
        rounds += 1
        if rounds % ROUNDS_BETWEEN_TUNING == 0:
            on_pause()
            for tuner in tuners:
                tuner.tune()
    return rounds


class _Tuner:
    """Sets a worker's window from what its last few rounds did."""

    def __init__(self, sim: Engine) -> None:
        self.sim = sim
        self.window = sim.window = FIRST_WINDOW
        self.before = 0, 0, 0

    def tune(self) -> None:
        sim = self.sim
        counts = sim.handled, sim.rolled_back, sim.horizons
        handled, undone, horizons = (
            now - then for now, then in zip(counts, self.before, strict=True)
        )
        self.before = counts
        # Once safe rounds are full, saving state costs more than the rounds that it spares.
        if handled - undone > FULL_ROUND_EVENTS * max(horizons, ROUNDS_BETWEEN_TUNING):
            sim.window = 0
            return
        tolerated = max(TOLERATED_SHARE * handled, TOLERATED_EVENTS * ROUNDS_BETWEEN_TUNING)
        if undone > tolerated:
            self.window = max(self.window * 2 // 3, SMALLEST_WINDOW)
        elif undone < tolerated / 2:
            self.window = min(self.window * 5 // 4, LARGEST_WINDOW)
        sim.window = self.window


def _parcels(sim: Engine) -> list[tuple[int, slice]]:
    """Each worker that has a parcel, and its place in `sim.parcels`."""
    found, start = [], 0
    for worker in sim.parcel_sizes.nonzero()[0].tolist():
        end = start + int(sim.parcel_sizes[worker])
        found.append((worker, slice(start, end)))
        start = end
    sim.remote_events += start
    return found


def _expect(sim: Engine, letters: int) -> None:
    if letters > len(sim.inbox):
        sim.allocate("inbox", 2 * letters)
    sim.inbox_count = letters


class VirtualPost:
    """Joins workers that share one process. With a seed, it holds parcels back at random."""

    def __init__(self, seed: int | None = None) -> None:
        self.delays = None if seed is None else random.Random(seed)
        self.in_flight: dict[tuple[int, int], deque[Any]] = {}

    def exchange(self, sims: Sequence[Engine]) -> int:
        for sim in sims:
            for worker, place in _parcels(sim):
                route = self.in_flight.setdefault((sim.worker, worker), deque())
                route.append(sim.parcels[place].copy())
        waiting = [parcel for route in self.in_flight.values() for parcel in route]
        times = [int(parcel["entry"]["time_ps"].min()) for parcel in waiting]
        gvt_ps = min([*times, *(sim.earliest_ps for sim in sims)])
        for sim in sims:
            self._deliver(sim, gvt_ps + sim.lookahead_ps)
        return gvt_ps

    def _deliver(self, sim: Engine, safe_before_ps: int) -> None:
        arrived = []
        for (_, worker), route in self.in_flight.items():
            # Whatever the next round counts as safe must have arrived.
            while worker == sim.worker and route:
                due = any(parcel["entry"]["time_ps"].min() < safe_before_ps for parcel in route)
                if not due and self.delays and self.delays.random() < 0.7:
                    break
                arrived.append(route.popleft())
        _expect(sim, sum(map(len, arrived)))
        if arrived:
            sim.inbox[: sim.inbox_count] = np.concatenate(arrived)


class MpiPost:
    """One send to each worker that has a parcel, and one reduction."""

    def __init__(self, communicator: Any) -> None:
        from mpi4py import MPI

        self.mpi, self.communicator = MPI, communicator
        self.rank, self.size = communicator.rank, communicator.size
        # Summed over workers, these give each one's earliest time and the letters bound for it.
        self.mine, self.all = np.zeros((2, 2 * self.size), np.int64)
        self.status = MPI.Status()
        # A quick worker may send its next parcel before a slow one has taken this round's.
        self.tag = 0

    def exchange(self, sims: Sequence[Engine]) -> int:
        (sim,), world, mine = sims, self.communicator, self.mine
        self.tag ^= 1
        sends = [
            world.Isend(sim.parcels[place].view(np.int64), worker, self.tag)
            for worker, place in _parcels(sim)
        ]
        mine[self.rank] = sim.earliest_ps
        mine[self.size :] = sim.parcel_sizes
        _finish(world.Iallreduce(mine, self.all))
        totals = self.all.tolist()
        letters = totals[self.size + self.rank]
        if letters:
            _expect(sim, letters)
            self._receive(sim.inbox.view(np.int64), letters * sim.inbox.itemsize // 8)
        for send in sends:
            _finish(send)
        return min(totals[: self.size])

    def _receive(self, inbox: Any, words: int) -> None:
        # A receive from any source would do, but between hosts it hangs in MPICH 5.0 over UCX.
        received = 0
        while received < words:
            while not self.communicator.Iprobe(self.mpi.ANY_SOURCE, self.tag, self.status):
                os.sched_yield()
            _finish(self.communicator.Irecv(inbox[received:], self.status.source, self.tag))
            received += self.status.Get_count(self.mpi.INT64_T)


def _finish(request: Any) -> None:
    # MPI's own wait spins, which starves the other workers when they share cores.
    while not request.Test():
        os.sched_yield()
