"""From the marks of a shortened run to the time that its skipped turns would have taken."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pdes.common.arrays import Floats, Integers
from pdes.common.time import picoseconds
from pdes.engine.durations import TOO_LATE_PS
from pdes.machine.schema import Machine
from pdes.mpi.accounts import COMPUTING, CONGESTION, QUEUEING
from pdes.run.diagnosis import too_long
from pdes.run.skipping.carrying import Observed
from pdes.run.skipping.loops import Loop, Tenant
from pdes.run.skipping.pace import Pace, measure_pace
from pdes.run.skipping.shortening import Shortened, Stretch

# Ranks that meet later may skip times that differ by this share, and count as skipping the same.
EVEN = 0.001
# The most by which the share of a loop that overlaps another may differ from the true share.
MOST_MISMATCH = 0.1
# If a trial is expected to see more interruptions than this, its own turns show their effect.
MANY_INTERRUPTIONS = 30


@dataclass
class Forecast:
    skipped_ps: Integers  # for each rank
    # Each loop's error, as a share of its tenant's time. It is infinite if the loop is unsettled.
    errors: dict[Loop, float] = field(default_factory=dict)
    times_ps: dict[Tenant, float] = field(default_factory=dict)
    # Loops in which ranks that meet later skip different times, and whether each loop is nested.
    uneven: dict[Loop, bool] = field(default_factory=dict)
    # What each rank skips in each outermost stretch, by its last mark.
    pauses_ps: dict[int, Integers] = field(default_factory=dict)


class Activity(NamedTuple):
    """A tenant or one of its outermost stretches, as three spans of time."""

    tenant: Tenant
    loop: Loop | None
    simulated: tuple[int, int]
    measured: tuple[int, int]
    real: tuple[int, int]


def forecast(
    machine: Machine, tenants: Sequence[Tenant], short: Shortened, seen: Observed, in_step: bool
) -> Forecast:
    outlook, activities = Forecast(np.zeros_like(seen.finish_ps)), []
    for tenant, stretches, dropped_ps in zip(
        tenants, short.stretches, short.dropped_waits_ps, strict=True
    ):
        if not tenant.is_idle:
            forecaster = _Forecaster(machine, tenant, seen, outlook, in_step)
            activities += forecaster.run(stretches, dropped_ps)
    if in_step:
        _compare_overlaps(activities, seen, outlook)
    return outlook


class _Forecaster:
    """Goes through one tenant's stretches, moving later clocks on by the time that each skips."""

    def __init__(
        self, machine: Machine, tenant: Tenant, seen: Observed, outlook: Forecast, in_step: bool
    ) -> None:
        self.machine, self.tenant, self.outlook, self.in_step = machine, tenant, outlook, in_step
        self.seen_ps, self.finish_ps = seen.clocks_ps[:, tenant.ranks], seen.finish_ps[tenant.ranks]
        self.clocks_ps, self.marks_moved = self.seen_ps.copy(), 0
        self.skipped_ps = outlook.skipped_ps[tenant.ranks]
        spent_ps = seen.rank_ps[tenant.ranks].astype(float)
        self.computing_ranks = spent_ps[:, COMPUTING].sum() / max(spent_ps.sum(axis=1).max(), 1)
        self.variances: dict[Loop, float] = defaultdict(float)
        self.doubts_ps: dict[Loop, float] = defaultdict(float)

    def run(self, stretches: list[Stretch], dropped_ps: int) -> list[Activity]:
        tenant, outlook, activities = self.tenant, self.outlook, []
        paused_ps = self.skipped_ps.copy()
        for stretch in stretches:
            self._carry(stretch)
            if not stretch.is_nested:
                outlook.pauses_ps[stretch.marks[-1]] = self.skipped_ps - paused_ps
                paused_ps = self.skipped_ps.copy()
                if self.in_step and stretch.loop.dependencies.communicates.any():
                    activities.append(self._activity(stretch, dropped_ps))
        is_merged = tenant.program.job_start is not None
        start_ps = int(tenant.program.rows["size"][tenant.first[0]]) if is_merged else 0
        end_ps = int((self.finish_ps + self.skipped_ps).max()) + dropped_ps
        time_ps = outlook.times_ps[tenant] = max(end_ps - start_ps, 1)
        for loop, variance in self.variances.items():
            outlook.errors[loop] = math.hypot(math.sqrt(variance), self.doubts_ps[loop]) / time_ps
        simulated = start_ps - dropped_ps, int(self.finish_ps.max())
        return [*activities, Activity(tenant, None, simulated, simulated, (start_ps, end_ps))]

    def _carry(self, stretch: Stretch) -> None:
        loop, end = stretch.loop, stretch.marks[-1] + 1
        self.clocks_ps[self.marks_moved : end] += self.skipped_ps
        self.marks_moved = end
        pace = measure_pace(stretch, self.clocks_ps[stretch.marks], self.in_step)
        skipped_ps = (pace.turn_ps * stretch.skipped_turns)[loop.dependencies.groups.of_rank]
        if (skipped_ps + self.skipped_ps).max() > TOO_LATE_PS:
            raise too_long()
        self.skipped_ps += np.rint(self._evened(stretch, skipped_ps)).astype(np.int64)
        turns = stretch.times * stretch.skipped_turns
        self.variances[loop] += (turns * float(pace.chance_ps.max())) ** 2
        doubt_ps = max(float(pace.doubt_ps.max()), self._unseen_noise_ps(stretch, pace))
        self.doubts_ps[loop] += math.inf if pace.is_filling else turns * doubt_ps

    def _evened(self, stretch: Stretch, skipped_ps: Floats) -> Floats:
        loop = stretch.loop
        if not loop.is_relayed:  # or else one rank's skipped time would come on top of another's
            if not np.ptp(skipped_ps):
                return skipped_ps
            most_ps = loop.parties.most(skipped_ps)[loop.parties.of_rank].astype(float)
            if (most_ps - skipped_ps <= EVEN * most_ps).all():
                return most_ps
        self.outlook.uneven[loop] = stretch.is_nested
        return skipped_ps

    def _unseen_noise_ps(self, stretch: Stretch, pace: Pace) -> float:
        """What rare interruptions could add to a turn, though the timed turns show none."""
        noise = self.machine.node.noise
        if not noise or not noise.duration:
            return 0.0
        turn_ps = float(pace.turn_ps.max())
        each_turn = self.computing_ranks * turn_ps / picoseconds(noise.interval)
        expected = each_turn * (len(stretch.marks) - 3) * stretch.batch_turns
        if not 0 < expected < MANY_INTERRUPTIONS:
            return 0.0
        return each_turn * picoseconds(noise.duration) * min(math.sqrt(8 / expected), 1)

    def _activity(self, stretch: Stretch, dropped_ps: int) -> Activity:
        active = stretch.loop.dependencies.communicates
        start, warm, *_, cool, end = (int(row[active].max()) for row in self.seen_ps[stretch.marks])
        real_start = int(self.clocks_ps[stretch.marks[0], active].max()) + dropped_ps
        real_end = int((self.seen_ps[stretch.marks[-1]] + self.skipped_ps)[active].max())
        real = real_start, real_end + dropped_ps
        return Activity(self.tenant, stretch.loop, (start, end), (warm, cool), real)


def _compare_overlaps(activities: list[Activity], seen: Observed, outlook: Forecast) -> None:
    """Whatever shares the network must overlap in the short run as it would in the whole one."""
    for one in activities:
        mismatches = [
            abs(_covered(one.measured, other.simulated) - _covered(one.real, other.real))
            for other in activities
            if _are_apart(one, other)
        ]
        mismatch, spent_ps = max(mismatches, default=0.0), seen.rank_ps[one.tenant.ranks]
        # One rank's congestion is the next one's late partner, so it costs about twice its time.
        delayed_ps = spent_ps[:, QUEUEING] + spent_ps[:, CONGESTION]
        congested = 2 * delayed_ps.max() / max(np.ptp(one.simulated), 1)
        error = math.inf if mismatch > MOST_MISMATCH else mismatch * min(congested, 1)
        for loop in [one.loop] if one.loop else outlook.errors:
            outlook.errors[loop] = max(outlook.errors[loop], error)


def _are_apart(one: Activity, other: Activity) -> bool:
    if one.tenant is not other.tenant:
        return True
    if one.loop is None or other.loop is None:
        return False
    return not (one.loop.dependencies.communicates & other.loop.dependencies.communicates).any()


def _covered(span: tuple[int, int], other: tuple[int, int]) -> float:
    return max(min(span[1], other[1]) - max(span[0], other[0]), 0) / max(span[1] - span[0], 1)
