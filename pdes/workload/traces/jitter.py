"""Tells the recording host's jitter from the program's imbalance.

What a rank does in most steps is the program's, and so is what most ranks do in one step. The rest
is taken for the host's, unless it is too large to be. A host only ever adds time, and may do so for
half of a run, so levels and spreads are measured on the quicker steps.
"""

from dataclasses import replace
from math import inf, sqrt
from statistics import NormalDist

import numpy as np

from pdes.common.arrays import Floats, Integers
from pdes.workload import program as ops
from pdes.workload.program import Program
from pdes.workload.traces.calls import rank_of
from pdes.workload.traces.keys import grouped, largest, mixed, numbered, quantiles, sums_before
from pdes.workload.traces.sites import Rows, copied, sites_of
from pdes.workload.traces.time_steps import steps_of

# A rank's step that is this many times longer than expected had more work.
REAL_EXCESS = 2
# That is, unless it is as short as a host's hiccup, and rare on that rank.
HICCUP_PS, RARE_SHARE = 2e10, 0.05
# So had steps that usually stray further than this from what is expected, as a standard deviation.
REAL_SPREAD = 0.2
# The chance of taking jitter for a difference between ranks, in any rank of a job.
FALSE_ALARMS = 0.05
QUARTILE, TAIL = 0.25, 0.05
# In standard deviations of a normal distribution
QUARTILE_BELOW_MEDIAN, QUARTILE_ABOVE_TAIL = 0.674, 0.970


def without_jitter(program: Program, draws_anew: bool = False) -> Program:
    """With `draws_anew`, variation that is the program's own becomes random, to suit new ranks."""
    edges = steps_of(program)
    if edges is None and (edges := steps_of(program, size_ratio=inf)) is None:
        return program
    rows = copied(program.rows)
    timed = np.flatnonzero((rows["op"] == ops.COMPUTE) & (rows["kind"] == 0))
    rank, step = np.divmod(np.searchsorted(edges.ravel(), timed, "right") - 1, edges.shape[1])
    inside = step < edges.shape[1] - 1
    if not inside.any():
        return program
    steps = _Steps(program, edges, timed[inside], rank[inside], step[inside])
    if steps.scatter > REAL_SPREAD:
        notice = (
            f"Compute varies by {steps.scatter:.0%} between ranks and steps. That is too much for "
            "the recording host's jitter, so it is taken for the program's own."
        )
        if draws_anew:
            steps.make_random(rows)
            notice += " Each new rank draws it anew."
    else:
        delays = steps.make_steady(rows)
        _even_out(program, rows, timed[~inside], float(delays.max()))
        notice = (
            f"Compute in the {edges.shape[1] - 1:,} steps follows the usual time of each step and "
            f"rank. It varied by {np.mean(abs(delays - 1)):.1%} beyond that, which was taken for "
            "the recording host's jitter."
        )
    return replace(program, rows=rows, notices=[*program.notices, notice])


class _Steps:
    """The compute in the time steps. A *cell* is one step of one rank."""

    def __init__(
        self, program: Program, edges: Integers, index: Integers, rank: Integers, step: Integers
    ) -> None:
        self.shape = program.ranks, edges.shape[1] - 1
        self.index, self.cell = index, np.ravel_multi_index((rank, step), self.shape)
        times_ps = program.rows["size"][index].astype(float)
        self.usual_ps = quantiles(_places(program, edges, index, rank, step), times_ps, QUARTILE)
        self.totals_ps = self._by_cell(times_ps)
        self.expected_ps, self.scatter = _expected(self.totals_ps.reshape(self.shape))

    def _by_cell(self, times_ps: Floats) -> Floats:
        return np.bincount(self.cell, times_ps, self.shape[0] * self.shape[1]).clip(1)

    def _shared_as_usual(self, totals_ps: Floats) -> Floats:
        """Each cell's total, divided among its rows."""
        return np.rint(self.usual_ps * (totals_ps / self._by_cell(self.usual_ps))[self.cell])

    def make_steady(self, rows: Rows) -> Floats:
        """Give cells their expected times. Returns the factors that the host had added."""
        is_real = self.totals_ps > REAL_EXCESS * self.expected_ps
        is_habit = is_real.reshape(self.shape).sum(axis=1) >= max(RARE_SHARE * self.shape[1], 2)
        is_long = self.totals_ps - self.expected_ps > HICCUP_PS
        is_real &= np.repeat(is_habit, self.shape[1]) | is_long
        steadied = ~is_real[self.cell]
        rows["size"][self.index[steadied]] = self._shared_as_usual(self.expected_ps)[steadied]
        return (self.totals_ps / self.expected_ps)[~is_real]

    def make_random(self, rows: Rows) -> None:
        """The longest row of a step has most of its time, and gets all of its variation."""
        mean_ps = self.expected_ps * self.totals_ps.sum() / self.expected_ps.sum()
        rows["size"][self.index] = self._shared_as_usual(mean_ps)
        longest_ps = largest(self.cell, self.usual_ps)[self.cell]
        share = longest_ps.clip(1) / self._by_cell(self.usual_ps)[self.cell]
        variation = (np.std(self.totals_ps / mean_ps) / share).clip(0, 2)
        rows["variation"][self.index] = np.where(self.usual_ps == longest_ps, variation, 0)


def _places(
    program: Program, edges: Integers, index: Integers, rank: Integers, step: Integers
) -> Integers:
    """A number that rows share if they are at one place in like steps of one rank."""
    rows = program.rows
    tokens = mixed(rows["op"], sites_of(program).of_row)
    kinds = np.diff(sums_before(tokens)[edges])
    return grouped(rank, kinds[rank, step], index - edges[rank, step])


def _expected(totals_ps: Floats) -> tuple[Floats, float]:
    """For each cell, a level for its rank times one for its step. Also the cells' scatter."""
    logs = np.log(totals_ps)
    of_rank = np.median(logs, axis=1, keepdims=True)
    for _ in range(2):
        of_step = np.quantile(logs - of_rank, QUARTILE, axis=0)
        of_rank = np.quantile(logs - of_step, QUARTILE, axis=1, keepdims=True)
    residuals, excess = logs - of_step - of_rank, of_rank - np.median(of_rank)
    # A rank that stayed on a disturbed core has a few quick steps, unlike one with more work.
    quickest = np.quantile(logs - of_step, TAIL, axis=1, keepdims=True, method="lower")
    excess = np.minimum(excess, (quickest - np.median(quickest)).clip(0))
    low, high = np.quantile(residuals, _chance_bounds(*logs.shape))
    levels = of_step + np.where((excess < low) | (excess > high), excess, 0)
    scatter = float(-np.quantile(residuals, TAIL)) / QUARTILE_ABOVE_TAIL
    offset = np.quantile(logs - levels, QUARTILE) + QUARTILE_BELOW_MEDIAN * scatter
    return np.exp(levels + offset).ravel(), scatter


def _chance_bounds(ranks: int, steps: int) -> tuple[float, float]:
    """The quantiles of all cells between which chance keeps a rank's quartile, after Wilson."""
    weight = NormalDist().inv_cdf(FALSE_ALARMS / 2 / ranks) ** 2 / steps
    middle, half = QUARTILE + weight / 2, sqrt(weight * QUARTILE * (1 - QUARTILE) + weight**2 / 4)
    return (middle - half) / (1 + weight), (middle + half) / (1 + weight)


def _even_out(program: Program, rows: Rows, index: Integers, worst_delay: float) -> None:
    """Outside the steps nothing repeats, so a row is compared with the same one of other ranks."""
    if not len(index):
        return
    site, rank = sites_of(program).of_row[index], rank_of(program.first_row, index)
    times_ps = rows["size"][index].astype(float)
    usual_ps = quantiles(grouped(site, numbered(rank, site)), times_ps, QUARTILE)
    is_delayed = (times_ps > usual_ps) & (times_ps <= min(worst_delay, REAL_EXCESS) * usual_ps)
    rows["size"][index[is_delayed]] = np.rint(usual_ps[is_delayed])
