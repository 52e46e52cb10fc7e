"""Carries letters between workers that share one process."""

import random
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from pdes.engine.core import Engine

HELD_BACK_SHARE = 0.7


class VirtualPost:
    """With a seed, it holds parcels back at random."""

    def __init__(self, seed: int | None = None) -> None:
        self.delays = None if seed is None else random.Random(seed)
        self.in_flight: dict[tuple[int, int], deque[Any]] = {}

    def exchange(self, sims: Sequence[Engine]) -> None:
        """Deliver parcels, in order between each pair of workers, and set GVT."""
        for sim in sims:
            self._collect(sim)
        waiting = [parcel for route in self.in_flight.values() for parcel in route]
        gvt_ps = min([*map(_earliest_ps, waiting), *(sim.earliest_ps for sim in sims)])
        for sim in sims:
            sim.gvt_ps = gvt_ps
            self._deliver(sim, gvt_ps + sim.lookahead_ps)

    def _collect(self, sim: Engine) -> None:
        end = 0
        for worker in sim.parcel_sizes.nonzero()[0].tolist():
            start, end = end, end + int(sim.parcel_sizes[worker])
            route = self.in_flight.setdefault((sim.worker, worker), deque())
            route.append(sim.parcels[start:end].copy())

    def _deliver(self, sim: Engine, safe_before_ps: int) -> None:
        arrived = []
        for (_, worker), route in self.in_flight.items():
            # Whatever the next round counts as safe must have arrived.
            while worker == sim.worker and route:
                due = any(_earliest_ps(parcel) < safe_before_ps for parcel in route)
                if not due and self.delays and self.delays.random() < HELD_BACK_SHARE:
                    break
                arrived.append(route.popleft())
        sim.inbox_count = sum(map(len, arrived))
        if arrived:
            sim.inbox = np.concatenate(arrived)


def _earliest_ps(parcel: Any) -> int:
    return int(parcel["entry"]["time_ps"].min())
