"""Fits a rank's compute at each call site against the number of ranks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from pdes.common.arrays import Floats, Integers
from pdes.workload import program as ops
from pdes.workload.extrapolate.alignment import next_of
from pdes.workload.extrapolate.caveats import Caveats
from pdes.workload.extrapolate.events import NONE, Events
from pdes.workload.extrapolate.fitting import NINE_IN_TEN, Fit, fit_forms
from pdes.workload.extrapolate.pattern import Pattern
from pdes.workload.traces.calls import Index, Mask
from pdes.workload.traces.keys import firsts, mixed
from pdes.workload.traces.time_steps import STEPS

# Past this change in a rank's compute, recordings look like those of the other kind of scaling.
SAME_WORK = 1.25


@dataclass(frozen=True)
class Work:
    """A rank's mean work in each part of the program, with a row for each recording."""

    ranks: Floats
    amounts: Floats
    calls: Floats
    part: Integers  # for each row of the recording that is repeated, or NONE
    is_timed: Mask  # for each part: it is compute, not a copy

    @property
    def totals(self) -> Floats:
        return self.amounts[:, self.is_timed].sum(axis=1)


def amounts_of(events: Events) -> Floats:
    return (events.rows["size"] + events.rows["extra"].astype(float)) * events.turns


def measure_work(patterns: Sequence[Pattern], base: Pattern) -> Work:
    """A part ends at a site that all ranks call equally often.

    Which other call follows the work depends on where a rank is on the grid.
    """
    everyone = [pattern.events for pattern in patterns]
    anchors = reduce(np.intersect1d, map(_even_sites, everyone))
    has_stages = all(STEPS in events.program.phases for events in everyone)
    counts = {np.sum(events.are(ops.COLLECTIVE) & (events.rank == 0)) for events in everyone}
    by_stretch = not base.events.site.any() and len(counts) == 1
    found = [_parts(events, anchors, has_stages, by_stretch) for events in everyone]
    index, keys = found[patterns.index(base)]
    known, part = np.unique(keys, return_inverse=True)
    amounts, calls = np.zeros((2, len(patterns), len(known)))
    for number, (events, (rows, keys)) in enumerate(zip(everyone, found, strict=True)):
        shared = np.isin(keys, known)
        at, rows = np.searchsorted(known, keys[shared]), rows[shared]
        for table, each in ((amounts, amounts_of(events)), (calls, events.turns)):
            table[number] = np.bincount(at, each[rows], len(known)) / events.ranks
    of_row = np.full(len(base.events.rows), NONE)
    of_row[index] = part
    ranks = np.array([events.ranks for events in everyone], float)
    return Work(ranks, amounts, calls, of_row, base.events.op[index[firsts(part)]] != ops.COPY)


def _are_calls(events: Events) -> Mask:
    return events.are(ops.SEND, ops.RECEIVE, ops.WAIT, ops.COLLECTIVE)


def _even_sites(events: Events) -> Integers:
    index = np.flatnonzero(_are_calls(events))
    sites, site = np.unique(events.site[index], return_inverse=True)
    cells = site * events.ranks + events.rank[index]
    counts = np.bincount(cells, minlength=len(sites) * events.ranks).reshape(-1, events.ranks)
    return sites[(np.ptp(counts, axis=1) == 0) & (sites != 0)]


def _parts(
    events: Events, anchors: Integers, has_stages: bool, by_stretch: bool
) -> tuple[Integers, Integers]:
    """The rows of work, and a key for each one's part. With no sites, collectives divide them."""
    index = np.flatnonzero(events.are(ops.COMPUTE, ops.WORK, ops.COPY) & (events.rows["kind"] == 0))
    ends = next_of((_are_calls(events) & np.isin(events.site, anchors)) | events.are(ops.END))
    keys: list[Index | Mask] = [events.site[ends[index]], events.op[index]]
    if by_stretch or has_stages:
        divides = events.are(ops.COLLECTIVE) if by_stretch else _starts_steps(events)
        passed = np.append(0, np.cumsum(divides))
        passed = passed[index] - passed[np.searchsorted(events.rank, events.rank[index])]
        keys.append(passed if by_stretch else passed > 0)
    return index, mixed(*keys).view(np.int64)


def _starts_steps(events: Events) -> Mask:
    return events.are(ops.PHASE) & (events.rows["size"] == events.program.phases.index(STEPS))


def fit_work(work: Work, ranks: int, is_weak: bool, axes: int, noise: float) -> Fit:
    """A rank's work in each part. It is NaN where the recorded rows can stay as they are."""
    nothing = np.full(work.amounts.shape[1], np.nan)
    if len(work.ranks) == 1:
        return Fit(nothing, nothing, nothing, [""] * len(nothing))
    fit = fit_forms(work.ranks, work.amounts, ranks, axes, noise)
    if not is_weak:
        return fit
    # Noise hides a slow growth, and a loop's turns explain another.
    limit = SAME_WORK if noise else 1.001
    stays = _spread(work.amounts) < limit
    stays |= (_spread(work.amounts / work.calls.clip(1e-9)) < limit) & (_spread(work.calls) > limit)
    stays |= (work.amounts[-1] < work.amounts[0]) & (noise > 0)
    value, low, high = (np.where(stays, np.nan, of) for of in (fit.value, fit.low, fit.high))
    return Fit(value, low, high, fit.form)


def _spread(amounts: Floats) -> Floats:
    return amounts.max(axis=0) / amounts.min(axis=0).clip(1e-9)


def work_factors(work: Work, fit: Fit, unscaled: Floats, noise: float, caveats: Caveats) -> Floats:
    """For each part, given what a new rank would do there with the recorded rows."""
    stays = np.isnan(fit.value)
    value = np.where(stays, unscaled, fit.value)
    per_call = work.amounts / work.calls.clip(1e-9)
    drift = np.minimum(_spread(work.amounts), _spread(per_call)).clip(1, SAME_WORK**2)
    margin = drift * np.exp(NINE_IN_TEN * noise * np.sqrt(2))
    low, high = np.where(stays, value / margin, fit.low), np.where(stays, value * margin, fit.high)
    if total := value[work.is_timed].sum():
        caveats.compute.append(
            (low[work.is_timed].sum() / total, high[work.is_timed].sum() / total)
        )
    return value / unscaled.clip(1e-9)
