"""Finds the front of cost against runtime, and simulates only what could change it.

A *candidate* is a design with one of its routing rules. Its runtime has a lower bound: the times of
the workloads simulated so far, plus the bounds of the others. The search finds the front of those
lower bounds, and simulates one more workload for each candidate on it. It stops when every
candidate on the front is *whole*, with all its workloads simulated. No other can then join the
front, because a lower bound only rises.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import fmean

from pdes.errors import PdesError
from pdes.model.ranges import RUN_TO_RUN
from pdes.study.design.bounds import bound_s, one_switch, run_on_ideal_switch
from pdes.study.design.keys import DesignFile, Limits
from pdes.study.design.runs import Job, Runs
from pdes.study.design.space import Design
from pdes.study.sweep.design import Point
from pdes.study.sweep.point import OPTIMISERS, run_point
from pdes.study.table import Row


@dataclass(eq=False)
class Candidate:
    design: Design
    rule: str
    # These two are by workload.
    bounds_s: dict[str, float] = field(default_factory=dict)
    rows: dict[str, Row] = field(default_factory=dict)
    least_s: float = 0.0  # of the mix; its runtime, once it is whole
    is_whole: bool = False

    @property
    def cost(self) -> float:
        return self.design.bill.cost

    @property
    def error(self) -> str:
        return next((row["error"] for row in self.rows.values() if row.get("error")), "")

    def shares_of(self, limits: Limits) -> dict[str, float]:
        """How much it takes of each limit that is set."""
        amounts = {"cost": self.cost, "power": self.design.bill.power_w, "runtime": self.least_s}
        return {k: x / getattr(limits, k) for k, x in amounts.items() if getattr(limits, k)}

    def breaks(self, limits: Limits) -> list[str]:
        return [name for name, share in self.shares_of(limits).items() if share > 1]


def front_of(candidates: Iterable[Candidate], least_gain: float, limits: Limits) -> list[Candidate]:
    """In order of cost, each that beats the last by `least_gain` or is first within the limit."""
    front, last_s, limit_s = [], math.inf, limits.runtime or math.inf
    for one in sorted(candidates, key=lambda one: (one.cost, one.least_s)):
        if one.least_s < last_s * (1 - least_gain) or one.least_s <= limit_s < last_s:
            front.append(one)
            last_s = one.least_s
    return front


def nearest_of(candidates: Iterable[Candidate], limits: Limits) -> list[Candidate]:
    """The candidate whose largest excess over a limit is smallest, unless all have failed."""
    working = [one for one in candidates if not one.error]
    return sorted(working, key=lambda c: (max(c.shares_of(limits).values()), c.cost, c.least_s))[:1]


class Search:
    def __init__(self, file: DesignFile, designs: list[Design], jobs: list[Job], runs: Runs):
        self.file, self.jobs, self.runs = file, jobs, runs
        self.candidates = [Candidate(design, rule) for design in designs for rule in design.rules]
        self.bound_runs = 0
        # For each workload, the lowest ratio of a run's time to its bound, up to 1.
        self.undercuts = {job.name: 1.0 for job in jobs}
        # How far runs lay above their bounds, for each kind of run in `_kinds`.
        self.gaps_s: dict[tuple[object, ...], list[float]] = defaultdict(list)

    @property
    def simulations(self) -> int:
        return self.bound_runs + sum(len(one.rows) for one in self.candidates)

    def simulate_all(self) -> None:
        self._simulate([(one, job) for one in self.candidates for job in self.jobs], [])

    def settle(
        self, among: list[Candidate], select: Callable[[list[Candidate]], list[Candidate]]
    ) -> list[Candidate]:
        """What `select` would pick if all had been simulated. It must prefer shorter times."""
        self._find_bounds([one for one in among if not one.is_whole and not one.bounds_s])
        while unsure := [one for one in select(among) if not one.is_whole]:
            next_in_line = select([one for one in among if one not in unsure])
            spare = [(one, self._next_job(one)) for one in next_in_line if not one.is_whole]
            self._simulate([(one, self._next_job(one)) for one in unsure], spare)
        return select(among)

    def mixed_s(self, candidate: Candidate, column: str) -> float:
        return sum(job.weight * float(candidate.rows[job.name][column]) for job in self.jobs)

    def margin_s(self, candidate: Candidate) -> float:
        """The part of its range that other designs do not share: the simulation's own error."""
        errors_s = [
            job.weight * float(row["runtime_s"]) * float(row[error])
            for job in self.jobs
            for row in [candidate.rows[job.name]]
            for error in ("skip_error", "train_error")
        ]
        return max(math.hypot(*errors_s), (RUN_TO_RUN[1] - 1) * candidate.least_s)

    def _find_bounds(self, candidates: list[Candidate]) -> None:
        """An optimised mapping differs on each network, so such a workload has no bound."""
        jobs = [job for job in self.jobs if job.point.values["mapping"] not in OPTIMISERS]
        choices = {one.design.choice.links: one.design.choice for one in candidates}
        points: dict[tuple[str, str], Point] = {}
        for links, choice in choices.items():
            machine, title = one_switch(self.file, choice), f"ideal switch, {links}"
            points |= {(links, job.name): job.on(machine, title) for job in jobs}
        self.bound_runs += sum(point.name not in self.runs.by_name for point in points.values())
        rows = dict(
            zip(points, self.runs.rows(run_on_ideal_switch, [*points.values()]), strict=True)
        )
        for (_, name), row in rows.items():
            if row.get("error"):
                raise PdesError(f"{name} fails even on an ideal switch: {row['error']}")
        for one in candidates:
            one.bounds_s = {j.name: bound_s(rows[one.design.choice.links, j.name]) for j in jobs}
            self._add_up(one)

    def _next_job(self, candidate: Candidate) -> Job:
        """The workload likely to raise the lower bound most, judging by similar runs."""

        def promise_s(job: Job) -> float:
            alike = (self.gaps_s[kind] for kind in _kinds(candidate, job) if kind in self.gaps_s)
            return job.weight * fmean(next(alike, [math.inf]))

        return max((job for job in self.jobs if job.name not in candidate.rows), key=promise_s)

    def _simulate(
        self, wanted: list[tuple[Candidate, Job]], spare: list[tuple[Candidate, Job]]
    ) -> None:
        points = ([j.on_design(c.design, c.rule) for c, j in pairs] for pairs in (wanted, spare))
        for (one, job), row in zip(wanted, self.runs.rows(run_point, *points), strict=True):
            if row.get("offered_load"):
                problem = "open-loop traffic lasts a fixed time, so it cannot tell designs apart"
                raise self.file.error(("workloads", job.name), problem)
            one.rows[job.name] = row
            if not row.get("error"):
                self._compare_with_bound(one, job, float(row["runtime_s"]))
        for one in self.candidates:
            self._add_up(one)

    def _compare_with_bound(self, candidate: Candidate, job: Job, runtime_s: float) -> None:
        least_s = candidate.bounds_s.get(job.name, 0.0)
        if runtime_s < least_s:
            self.undercuts[job.name] = min(self.undercuts[job.name], runtime_s / least_s)
        for kind in _kinds(candidate, job):
            self.gaps_s[kind].append(runtime_s - least_s)

    def _add_up(self, candidate: Candidate) -> None:
        """If a run has beaten a bound, all of that workload's fall by twice as much."""
        times_s = [
            float(candidate.rows[job.name].get("runtime_s", math.inf))
            if job.name in candidate.rows
            else candidate.bounds_s.get(job.name, 0.0) * self.undercuts[job.name] ** 2
            for job in self.jobs
        ]
        candidate.least_s = sum(j.weight * s for j, s in zip(self.jobs, times_s, strict=True))
        candidate.is_whole = len(candidate.rows) == len(self.jobs) and not candidate.error


def _kinds(candidate: Candidate, job: Job) -> list[tuple[object, ...]]:
    """The groups of similar runs that this one belongs to, from the narrowest to the widest."""
    choice = candidate.design.choice
    traits = job.name, choice.kind, candidate.rule, choice.taper, choice.nics
    return [traits[:end] for end in range(len(traits), 0, -1)]
