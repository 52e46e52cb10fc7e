"""One iteration, in Megatron's pipeline schedules: 1F1B, and interleaved 1F1B.

The program is a series of *ticks*, in each of which a stage may run one forward and one backward
pass of a chunk. Stage r runs its kth forward pass in tick k + r, so what one stage sends in a tick
another receives in that tick. Ticks only order the program: no rank waits for the end of one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

import pdes
from _llm.groups import Groups
from _llm.layers import Layers
from _llm.replicas import Replicas
from _llm.split import Split

IDLE = -1
FORWARD, BACKWARD = range(2)  # also the tags of their messages


@dataclass
class Iteration:
    job: pdes.Job
    split: Split
    groups: Groups
    layers: Layers
    replicas: Replicas
    overlap_pipeline: bool
    scatter_gather: bool

    def run(self) -> None:
        split, period = self.split, self.split.pp * self.split.vp if self.split.vp > 1 else 1
        passes, delay = split.micro_batches * split.vp, int(split.warm_up[0])
        # In between, every stage is busy, and no tick has a part in the data-parallel traffic.
        first = max([delay, *(tick + 1 for tick in self._gathering_ticks)])
        end = min([passes, *self._summing_ticks])
        turns = max(end - first, 0) // period
        for tick in range(first):
            self._tick(tick)
        if turns:
            with self.job.repeat(turns):
                for tick in range(first, first + period):
                    self._tick(tick)
        for tick in range(first + turns * period, passes + delay):
            self._tick(tick)
        self._update()

    @cached_property
    def _hides_data(self) -> bool:
        split = self.split
        return split.replicas > 1 and self.replicas.overlap and not split.gathers_each_pass

    @cached_property
    def _gathering_ticks(self) -> dict[int, int]:
        """When stage 0 first runs each chunk. Like Megatron, the other stages keep time with it."""
        chunks = self.split.vp if self._hides_data and self.split.sharding != "ddp" else 0
        return {chunk * self.split.pp: chunk for chunk in range(chunks)}

    @cached_property
    def _summing_ticks(self) -> dict[int, int]:
        """When it last runs each."""
        split = self.split
        last = split.micro_batches * split.vp + int(split.warm_up[0]) - 1
        return {last - chunk * split.pp: chunk for chunk in range(split.vp * self._hides_data)}

    def _chunks(self, tick: int, direction: int) -> np.ndarray:
        """The chunk that each stage runs, or IDLE."""
        split = self.split
        number = tick - np.arange(split.pp) - (split.warm_up if direction == BACKWARD else 0)
        chunk = number // split.pp % split.vp
        chunk = split.vp - 1 - chunk if direction == BACKWARD else chunk
        return np.where((number >= 0) & (number < split.micro_batches * split.vp), chunk, IDLE)

    def _tick(self, tick: int) -> None:
        """Unless they overlap, a stage's messages block in the pairs that Megatron posts."""
        overlaps = self.overlap_pipeline and self.split.vp > 1
        if overlaps:
            self._wait(FORWARD)
        self._forward(tick)
        if self.split.vp == 1:
            self._exchange(tick, sends=[FORWARD], receives=[BACKWARD])
        elif overlaps:
            self._post(tick, sends=[FORWARD], receives=[FORWARD])
            self._wait(BACKWARD)
        self._backward(tick)
        if self.split.vp == 1:
            self._exchange(tick, sends=[BACKWARD], receives=[FORWARD])
        elif overlaps:
            self._post(tick, sends=[BACKWARD], receives=[BACKWARD])
        else:
            self._exchange(tick, sends=[FORWARD, BACKWARD], receives=[FORWARD, BACKWARD])

    def _forward(self, tick: int) -> None:
        layers, (is_first, is_last, counts) = self.layers, self._work(tick, FORWARD)
        if self._scatters:
            self._times(self._is_busy(tick, FORWARD) & ~is_first, layers.gather_input)
        self._times(is_first, layers.embedding_forward)
        run = partial(self._times, action=layers.forward)
        if self._gathers_each_pass or tick in self._gathering_ticks:
            self.replicas.forward_chunk(self._gathering_ticks.get(tick, 0), counts, run)
        else:
            run(counts)
        self._times(is_last, layers.output_forward)

    def _backward(self, tick: int) -> None:
        layers, (is_first, is_last, counts) = self.layers, self._work(tick, BACKWARD)
        if self._scatters:
            self._times(self._is_busy(tick, BACKWARD) & ~is_last, layers.gather_input)
        self._times(is_last, layers.output_backward)
        run = partial(self._times, action=layers.backward)
        chunk = 0 if self._gathers_each_pass else self._summing_ticks.get(tick)
        run(self.replicas.backward_buckets(counts, run) if chunk == 0 else counts)
        self._times(is_first, layers.embedding_backward)
        if chunk is not None:
            self.replicas.sum_chunk(chunk, after_buckets=chunk == 0)
        if self._gathers_each_pass:
            self.replicas.finish()

    @property
    def _gathers_each_pass(self) -> bool:
        return self.split.gathers_each_pass and self.split.replicas > 1

    @property
    def _scatters(self) -> bool:
        split = self.split
        return self.scatter_gather and not split.sequence_parallel and min(split.tp, split.pp) > 1

    def _is_busy(self, tick: int, direction: int) -> np.ndarray:
        return self._chunks(tick, direction)[self.groups.stage] != IDLE

    def _work(self, tick: int, direction: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which ranks run the model's first chunk and its last, and how many layers each runs."""
        split, chunks, stages = self.split, self._chunks(tick, direction), np.arange(self.split.pp)
        place = np.where(chunks == IDLE, IDLE, chunks * split.pp + stages)[self.groups.stage]
        counts = np.where(chunks == IDLE, 0, split.layers[chunks, stages])[self.groups.stage]
        return place == 0, place == split.pp * split.vp - 1, counts

    def _times(self, counts: ArrayLike, action: Callable[[], None]) -> None:
        for _ in self.job.turns(counts):
            action()

    @cached_property
    def _transfers(self) -> list[pdes.Request]:
        return [self.job.request(), self.job.request()]

    def _post(self, tick: int, sends: list[int], receives: list[int]) -> None:
        job, split, groups = self.job, self.split, self.groups
        size = split.activation_bytes // (split.tp if self._scatters else split.sequence_parts)
        neighbours = groups.next_stage, groups.previous_stage
        with job.phase("pipeline"):
            for way in receives:
                source = neighbours[1 - way]
                if (hears := self._senders(tick, way)[source]).any():
                    job.irecv(source, tag=way, where=hears, into=self._transfers[way])
            for way in sends:
                if (senders := self._senders(tick, way)).any():
                    options = {"tag": way, "mode": "synchronous", "into": self._transfers[way]}
                    job.isend(neighbours[way], size, where=senders, **options)

    def _senders(self, tick: int, direction: int) -> np.ndarray:
        is_first, is_last, _ = self._work(tick, direction)
        return self._is_busy(tick, direction) & ~(is_last if direction == FORWARD else is_first)

    def _wait(self, *directions: int) -> None:
        with self.job.phase("pipeline"):
            self.job.wait(*(self._transfers[way] for way in directions))

    def _exchange(self, tick: int, sends: list[int], receives: list[int]) -> None:
        if self.split.pp > 1:
            self._post(tick, sends, receives)
            self._wait(FORWARD, BACKWARD)

    def _update(self) -> None:
        job, split, replicas = self.job, self.split, self.replicas
        is_late = split.replicas > 1 and not (self._hides_data or self._gathers_each_pass)
        if split.pp > 1:
            self._wait(FORWARD, BACKWARD)
        for chunk in range(split.vp * is_late):
            replicas.sum_chunk(chunk, after_buckets=False)
        replicas.finish()
        # Later stages finish first, so their wait here is the end of the bubble.
        with job.phase("pipeline" if split.pp > 1 else "optimizer"):
            if self.groups.ends:
                job.allreduce(split.gradient_bytes * split.vocab_weights, comm=self.groups.ends)
            job.allreduce(4)  # the gradients' norm
        with job.phase("optimizer"):
            job.compute(np.take(self.layers.kernels.optimizer_s, self.groups.stage))
        for chunk in range(split.vp * (is_late and split.sharding != "ddp")):
            replicas.gather_chunk(chunk)
