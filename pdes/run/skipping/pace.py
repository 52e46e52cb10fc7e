"""The time that a turn of a loop takes in the long run, and how far that can be trusted."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Floats
from pdes.run.skipping.dependencies import Groups
from pdes.run.skipping.shortening import Stretch


class Pace(NamedTuple):
    """Picoseconds a turn, for each group of ranks."""

    turn_ps: Floats
    chance_ps: Floats  # the error that comes from sampling, which further passes average out
    doubt_ps: Floats  # the error to allow for signs that the turns have not settled
    is_filling: bool


def student_95(samples: int) -> float:
    """Student's t for a two-sided 95% interval. An approximation, within 5% from 3 samples on."""
    freedom = max(samples - 1, 1)
    return 1.96 + 2.4 / freedom + 4.2 / freedom**2


def measure_pace(stretch: Stretch, clocks_ps: NDArray[np.int64], in_step: bool) -> Pace:
    """`clocks_ps` has a row for each of the stretch's marks, and a column for each rank.

    A group goes at the pace of its *front*, the latest of its clocks. `in_step` says that other
    loops run beside this one, so that its pace may rightly change.
    """
    groups, circles = stretch.loop.dependencies.groups, stretch.loop.dependencies.circles
    clocks = (clocks_ps - clocks_ps.min()).astype(float)
    front = groups.most(clocks).astype(float)
    own, fronts = (np.diff(part[1:-1], axis=0) / stretch.batch_turns for part in (clocks, front))
    own_ps, front_ps = own.mean(axis=0), fronts.mean(axis=0)
    # The front can outrun every rank for a while, by passing from one delayed rank to the next.
    # Unless one rank holds the others back, the pace lies between the front's and the mean.
    mean_ps, slowest_ps = groups.mean(own_ps), _slowest_steady_ps(groups, own)
    is_level = mean_ps >= slowest_ps
    turn_ps = np.where(is_level, (front_ps + mean_ps) / 2, front_ps)
    gap_ps = abs(turn_ps - np.maximum(mean_ps, slowest_ps))
    # The front's lead comes and goes, so the whole loop could end with another.
    gap_ps += np.ptp(front[1:-1] - groups.mean(clocks[1:-1]), axis=0) / stretch.skipped_turns
    if len(own) == 1:  # too few for statistics, so the first turn must agree with it
        chance_ps = np.zeros_like(turn_ps)
        drift_ps = abs(turn_ps - (front[1] - front[0]) / stretch.warm_turns)
    else:
        paces = np.where(is_level, groups.mean(own), fronts)
        chance_ps, drift_ps = _chance_and_drift_ps(stretch, paces, in_step)

    # Ranks that are faster than those that wait for them fill a queue.
    backlog_ps = front_ps - groups.least(circles.mean(own_ps)[circles.of_rank])
    backlog_ps *= groups.most(circles.sizes[circles.of_rank]) < groups.sizes
    doubt_ps = np.sqrt(drift_ps**2 + gap_ps**2 + backlog_ps**2)
    skew_ps = front[1] - groups.least(clocks[1])
    is_filling = (skew_ps > np.maximum((front[-2] - front[1]) / 4, turn_ps)).any()
    return Pace(turn_ps, chance_ps, doubt_ps, bool(is_filling))


def _chance_and_drift_ps(stretch: Stretch, paces: Floats, in_step: bool) -> tuple[Floats, Floats]:
    batches = len(paces)
    # The skipped turns would have had luck of their own.
    luck = 1 + batches * stretch.batch_turns / stretch.skipped_turns
    factor = student_95(batches) * math.sqrt(luck / batches)
    if in_step:  # differences between neighbours are blind to a slow change
        deviation_ps = np.sqrt((np.diff(paces, axis=0) ** 2).mean(axis=0) / 2)
        return factor * deviation_ps, np.zeros_like(deviation_ps)
    early_ps, late_ps = paces[: batches // 2].mean(axis=0), paces[batches // 2 :].mean(axis=0)
    return factor * paces.std(axis=0, ddof=1), abs(late_ps - early_ps)


def _slowest_steady_ps(groups: Groups, own: Floats) -> Floats:
    """The pace of each group's slowest rank, minus what chance adds to the slowest of so many."""
    if len(own) == 1:
        return groups.mean(own[0])
    variance = own.var(axis=0, ddof=1)
    variance = np.maximum(variance, groups.mean(variance)[groups.of_rank])
    luck = np.sqrt(2 * np.log(groups.sizes[groups.of_rank]) * variance / len(own))
    return groups.most(own.mean(axis=0) - luck).astype(float)
