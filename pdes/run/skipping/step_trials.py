"""Simulates a sample of a trace's steps, and enlarges it until it says enough about the rest."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from pdes.common.arrays import Floats, Integers
from pdes.engine.durations import TOO_LATE_PS
from pdes.model.scenario import Scenario
from pdes.network.link_kinds import payload_bytes
from pdes.run.diagnosis import too_long
from pdes.run.share import exact_sum
from pdes.run.skipping.carrying import Observed, Skipped
from pdes.run.skipping.dependencies import spread
from pdes.run.skipping.loops import Tenant
from pdes.run.skipping.pace import student_95
from pdes.run.skipping.partners import NO_ROW, Partners, find_partners
from pdes.run.skipping.policy import GROWTH, LEAST_ERROR, tolerance
from pdes.run.skipping.rehearsal import Rehearsal, rehearse
from pdes.run.skipping.shortening import TooIntricate, Weights, write_marks
from pdes.run.skipping.steps import LEAST_OF_A_KIND, find_steps
from pdes.workload import program as ops
from pdes.workload.moved_rows import moved
from pdes.workload.program import COLUMN_BITS, Program

LEAST_STEPS = 32
MOST_COPIED_ROWS = 20_000_000
# A first sample is this share of the steps, within limits.
FIRST_SHARE, FIRST_SAMPLES = 1 / 32, (12, 48)
WARM_STEPS = 2
GOLDEN = (math.sqrt(5) - 1) / 2  # sampling by its multiples avoids locking on to a period


class StepTrials:
    """Ever larger samples of a trace. `trial` is None once they have run out."""

    def __init__(self, scenario: Scenario, tenant: Tenant) -> None:
        self.scenario = scenario
        self.trial: Scenario | None = None
        program = _with_own_rows(tenant)
        found = program and find_partners(program)
        if not program or not found:
            return
        self.program, self.found, self.steps = program, found, find_steps(program, found)
        if len(self.steps.kinds) >= LEAST_STEPS:
            self._write(int(np.clip(len(self.steps.kinds) * FIRST_SHARE, *FIRST_SAMPLES)))

    def _write(self, samples: int) -> None:
        self.samples, self.trial = samples, None
        self.chosen, self.weights = _sample(self.steps.kinds, samples)
        if self.weights.max() > 1:
            with suppress(TooIntricate):
                self.trial = replace(self.scenario, program=self._shortened())

    def _shortened(self) -> Program:
        """A mark goes before each chosen step, and before the rows that follow the last."""
        program, edges, numbers = self.program, self.steps.edges, Weights()
        firsts = np.vstack([edges[self.chosen], edges[-1]]).T
        ends = np.vstack([edges[self.chosen + 1], self.found.start[1:]]).T
        lengths = (ends - firsts).ravel() + 2
        sources = spread(firsts.ravel() - 2, lengths).clip(0, len(program.rows) - 1)
        rows, locate = program.rows.take(sources), moved(program.locate, sources)
        starts = (np.cumsum(lengths) - lengths).reshape(firsts.shape)
        weights = np.array([numbers[weight] for weight in [*self.weights.tolist(), 1]])
        write_marks(rows, starts, np.arange(len(weights)), weights)
        rows[starts + 1] = np.zeros((), ops.ROW)
        rows["op"][starts + 1], rows["size"][starts + 1] = ops.PHASE, self._phases_at(firsts)
        short = replace(program, rows=rows, first_row=starts[:, 0].copy(), locate=locate)
        return replace(short, marks=len(weights), weights=tuple(numbers))

    def _phases_at(self, places: Integers) -> Integers:
        """The phase that each rank is in when it reaches each of some rows."""
        rows = self.program.rows
        changes = np.append(NO_ROW, np.flatnonzero(rows["op"] == ops.PHASE))
        last = changes[np.searchsorted(changes, places) - 1]
        return np.where(last >= self.found.start[:-1, None], rows["size"][last], 0)

    @cached_property
    def whole(self) -> Rehearsal | None:
        return rehearse(self.scenario, self.program, self.found)

    def judge(self, seen: Observed) -> Skipped | None:
        """What the trial skipped, if it can be trusted. If not, `trial` becomes the next one."""
        assert self.trial
        program, whole = self.trial.program, self.whole
        found = find_partners(program)
        short = found and rehearse(self.scenario, program, found)
        if not (whole and found and short):
            self.trial = None
            return None
        # The rehearsals account for the compute. The sample need only show what the network adds.
        front_ps = seen.clocks_ps.max(axis=1)
        added_ps = np.diff(front_ps - short.marked_clocks_ps.max(axis=1))
        skipped_ps = whole.clocks_ps - short.clocks_ps + ((self.weights - 1) * added_ps).sum()
        if skipped_ps.max() > TOO_LATE_PS:
            raise too_long()
        error = self._error_ps(added_ps) / max(float((seen.finish_ps + skipped_ps).max()), 1)
        if error > tolerance(self.samples) or self._is_filling(seen.clocks_ps):
            self._write(GROWTH * self.samples)
            return None
        counts = self._counts(self.program, self.found, whole), self._counts(program, found, short)
        return Skipped(
            time_ps=np.rint(np.maximum(skipped_ps, 0)).astype(np.int64),
            error=error + LEAST_ERROR,
            exact_until_ps=seen.clocks_ps[np.argmax(self.chosen != np.arange(len(self.chosen)))],
            more_compute_ps=np.rint(whole.compute_ps - short.compute_ps).astype(np.int64),
            more_counts={name: count - counts[1][name] for name, count in counts[0].items()},
        )

    def _error_ps(self, added_ps: Floats) -> float:
        """Each sampled step stands for its neighbours in time, so the next one shows its error."""
        variance, kinds, is_sample = 0.0, self.steps.kinds[self.chosen], self.weights > 1
        for kind in np.unique(kinds[is_sample]):
            own = (kinds == kind) & (self.chosen >= WARM_STEPS)
            weights = self.weights[own].astype(float)
            variance += (weights * (weights - 1)).sum() * (np.diff(added_ps[own]) ** 2).mean() / 2
        return student_95(int(is_sample.sum())) * math.sqrt(variance)

    def _is_filling(self, clocks_ps: Integers) -> bool:
        """Whether some ranks are many steps ahead of others, as behind a queue or in a pipeline."""
        timed_ps = clocks_ps[WARM_STEPS:]
        front_ps = timed_ps.max(axis=1)
        skew_ps = np.median(np.ptp(timed_ps, axis=1))
        return bool(skew_ps > max(np.ptp(front_ps) / 16, np.diff(front_ps).max()))

    def _counts(self, program: Program, found: Partners, run: Rehearsal) -> dict[str, int]:
        """The counts that depend on the sizes of messages. Hops are those of minimal routes."""
        scenario, sends = self.scenario, found.sends[found.sends != NO_ROW]
        if not len(sends):
            return {}
        sizes, receivers = program.rows["size"][sends], program.rows["peer"][sends]
        weights, senders = np.array(program.weights)[run.row_weights[sends]], found.rank[sends]
        packets = np.maximum(-(-sizes // payload_bytes(scenario.machine.network)), 1)
        if (eager_limit := scenario.machine.mpi.eager_limit) is not None:
            packets += 2 * (sizes > eager_limit)
        pairs = np.flatnonzero(np.diff(senders, prepend=-1) | np.diff(receivers, prepend=-1))
        nodes = scenario.node_of_rank
        hops = scenario.topology.hops(nodes[senders[pairs]], nodes[receivers[pairs]])
        return {
            "p2p_bytes": int(exact_sum(sizes * weights)),
            "packet_hops": int(exact_sum(np.add.reduceat(packets * weights, pairs) * hops)),
        }


def _sample(kinds: Integers, samples: int) -> tuple[Integers, Integers]:
    """Steps to simulate, in order, and for how many each stands. Each kind is sampled evenly."""
    weights = np.ones(len(kinds), np.int64)
    by_kind = WARM_STEPS + np.argsort(kinds[WARM_STEPS:], kind="stable")
    counts = np.bincount(kinds[WARM_STEPS:])
    is_common = counts > LEAST_OF_A_KIND
    for end, count in zip(np.cumsum(counts)[is_common], counts[is_common], strict=True):
        kept = min(max(math.ceil(samples * count / len(kinds)), LEAST_OF_A_KIND), count)
        members, edges = by_kind[end - count : end], np.arange(kept + 1) * count // kept
        within = (np.arange(1, kept + 1) * GOLDEN % 1 * np.diff(edges)).astype(np.int64)
        weights[members] = 0
        weights[members[edges[:-1] + within]] = np.diff(edges)
    return np.flatnonzero(weights), weights[weights > 0]


def _with_own_rows(tenant: Tenant) -> Program | None:
    """The program with rows of its own for each rank, in order, if it may have steps."""
    program = tenant.program
    first, end = tenant.first[tenant.text_of_rank], tenant.end[tenant.text_of_rank]
    if (end - first).min() < LEAST_STEPS or (program.rows["op"] == ops.LOOP).any():
        return None
    is_packed = np.array_equal(np.append(0, end), np.append(first, len(program.rows)))
    if is_packed and not program.rows["columns"].any():
        return program if len(program.rows) <= ops.LARGEST_INT32 else None
    if (end - first).sum() > MOST_COPIED_ROWS:
        return None
    places, ranks = spread(first, end - first), np.repeat(np.arange(program.ranks), end - first)
    rows = program.rows[places]
    for name in COLUMN_BITS:
        rows[name] = program.operand(places, name, ranks)
    rows["columns"] = 0
    first_row = np.cumsum(end - first) - (end - first)
    return replace(program, rows=rows, first_row=first_row, locate=moved(program.locate, places))
