"""Runs a scenario: in this process, on workers that it starts, or on a launcher's."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pdes.engine.rounds import MpiPost, Post, VirtualPost, run_rounds
from pdes.engine.workers import NoWorkersError, Report, find_mpiexec, join_workers, start_workers
from pdes.host import idle_cores, usable_cores
from pdes.model.compiling import compile_kernels, load_event_loop
from pdes.model.effort import estimate_effort
from pdes.model.outcome import assemble
from pdes.model.plan import Plan, build_worker, make_plan
from pdes.model.progress import Reporter
from pdes.model.scenario import Scenario
from pdes.model.share import Share, read_share
from pdes.model.simulation import Simulation
from pdes.plugins import load_plugins
from pdes.result import Result

# What a worker needs to pay for its start, and for each of its rounds.
EVENTS_PER_WORKER = 10e6
ROUND_EVENTS_PER_WORKER = 1000
TRIAL_EVENTS = 1_000_000
# So many ranks fill rounds whatever they do, and setting them up twice would be slow.
RANKS_NEEDING_NO_TRIAL, RANKS_PER_WORKER = 1 << 17, 1 << 14


def run_here(
    scenario: Scenario,
    report: Report | None = None,
    *,
    workers: int = 1,
    optimistic: bool = True,
    delay_seed: int | None = None,
) -> Result:
    """More than one worker makes them virtual, with seeded delays between them, for tests."""
    compile_kernels()
    plan = make_plan(scenario, workers, optimistic)
    return assemble(plan, _work(plan, range(workers), VirtualPost(delay_seed), report))


def run_on_mpi(
    scenario: Scenario, report: Report, *, workers: int, optimistic: bool, joining: bool = False
) -> Result:
    compile_kernels()
    plan = make_plan(scenario, workers, optimistic)
    task = partial(_mpi_task, plan)
    shares = join_workers(task, report) if joining else start_workers(task, workers, report)
    return assemble(plan, shares)


def run_on_cores_that_pay(scenario: Scenario, report: Report, optimistic: bool) -> Result:
    """Start on one worker. If a long job's first events would fill rounds, start again on more."""
    most = min(usable_cores(), int(estimate_effort(scenario).events / EVENTS_PER_WORKER))
    if most > 1 and find_mpiexec():
        if scenario.program.ranks >= RANKS_NEEDING_NO_TRIAL:
            workers = min(most, idle_cores(), scenario.program.ranks // RANKS_PER_WORKER)
        else:
            try:
                return _run_as_trial(scenario, report, most)
            except _WorkersWouldPay as verdict:
                workers = verdict.args[0]
        # Nobody asked for workers, so an MPI that cannot start them is no reason to fail.
        with suppress(NoWorkersError):
            if workers > 1:
                return run_on_mpi(scenario, report, workers=workers, optimistic=optimistic)
    return run_here(scenario, report)


class _WorkersWouldPay(Exception):
    """Ends a trial on one worker. Its argument is how many to use."""


def _run_as_trial(scenario: Scenario, report: Report, most: int) -> Result:
    def judge(sim: Simulation) -> None:
        nonlocal most
        if most > 1 and sim.handled >= TRIAL_EVENTS:
            filled = sim.handled // (sim.horizons * ROUND_EVENTS_PER_WORKER)
            most = min(most, filled, idle_cores())
            if most > 1:
                raise _WorkersWouldPay(most)

    compile_kernels()
    plan = make_plan(scenario, 1, optimistic=False)
    return assemble(plan, _work(plan, range(1), VirtualPost(), report, judge))


def _mpi_task(plan: Plan, world: Any, report: Report) -> Share:
    load_plugins(plan.scenario.plugins)
    mine = range(world.rank, world.rank + 1)
    return _work(plan, mine, MpiPost(world), report if world.rank == 0 else None)[0]


def _work(
    plan: Plan,
    workers: range,
    post: Post,
    report: Report | None,
    watch: Callable[[Simulation], None] = lambda sim: None,
) -> list[Share]:
    sims = [build_worker(plan, worker) for worker in workers]
    reporter = Reporter(plan, sims[0], report)

    def on_pause() -> None:
        reporter()
        watch(sims[0])

    load_event_loop()
    began = time.perf_counter()
    rounds = run_rounds(sims, post, plan.optimistic, on_pause)
    wall_s = time.perf_counter() - began
    for sim in sims:
        sim.release_events()
    return [read_share(plan, sim, rounds, wall_s) for sim in sims]
