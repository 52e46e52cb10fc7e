"""Carries remote events between workers that share one process."""

import random
from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pdes.engine.core import ENTRY_WORDS, Engine
from pdes.engine.sorting import Entry

HELD_BACK_SHARE = 0.7

Batch = NDArray[np.void]  # a row of words for each remote event


class VirtualExchange:
    """With a seed, it holds batches back at random."""

    def __init__(self, seed: int | None = None) -> None:
        self.delays = None if seed is None else random.Random(seed)
        self.in_flight: dict[tuple[int, int], deque[Batch]] = {}

    def exchange(self, engines: Sequence[Engine]) -> None:
        """Deliver batches, in order between each pair of workers, and set GVT."""
        for engine in engines:
            self._collect(engine)
        waiting = [batch for route in self.in_flight.values() for batch in route]
        gvt_ps = min([*map(_earliest_ps, waiting), *(engine.earliest_ps for engine in engines)])
        for engine in engines:
            engine.gvt_ps = gvt_ps
            self._deliver(engine, gvt_ps + engine.lookahead_ps)

    def _collect(self, engine: Engine) -> None:
        end, rows = 0, engine.batches.reshape(-1, engine.remote_words)
        for worker in engine.receivers[: engine.receiver_count].tolist():
            start, end = end, end + int(engine.batch_sizes[worker])
            route = self.in_flight.setdefault((engine.worker, worker), deque())
            route.append(rows[start:end].copy())

    def _deliver(self, engine: Engine, safe_before_ps: int) -> None:
        arrived = []
        for (_, worker), route in self.in_flight.items():
            # Whatever the next round counts as safe must have arrived.
            while worker == engine.worker and route:
                due = any(_earliest_ps(batch) < safe_before_ps for batch in route)
                if not due and self.delays and self.delays.random() < HELD_BACK_SHARE:
                    break
                arrived.append(route.popleft())
        engine.inbox_count = sum(map(len, arrived))
        if arrived:
            engine.inbox = np.concatenate(arrived).ravel()


def _earliest_ps(batch: Batch) -> int:
    return int(batch[:, :ENTRY_WORDS].view(Entry.dtype)["time_ps"].min())
