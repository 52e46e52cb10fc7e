"""Runs a scenario: in this process, on workers that it starts, or on a launcher's."""

import time
from functools import partial
from typing import Any

from pdes.engine.rounds import MpiPost, Post, VirtualPost, run_rounds
from pdes.engine.workers import Report, join_workers, start_workers
from pdes.model.compiling import compile_kernels
from pdes.model.outcome import assemble
from pdes.model.plan import Plan, build_worker, make_plan
from pdes.model.progress import Reporter
from pdes.model.scenario import Scenario
from pdes.model.share import Share, read_share
from pdes.plugins import load_plugins
from pdes.result import Result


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
    scenario: Scenario, report: Report, *, workers: int, optimistic: bool, joining: bool
) -> Result:
    compile_kernels()
    plan = make_plan(scenario, workers, optimistic)
    task = partial(_mpi_task, plan)
    shares = join_workers(task, report) if joining else start_workers(task, workers, report)
    return assemble(plan, shares)


def _mpi_task(plan: Plan, world: Any, report: Report) -> Share:
    load_plugins(plan.scenario.plugins)
    mine = range(world.rank, world.rank + 1)
    return _work(plan, mine, MpiPost(world), report if world.rank == 0 else None)[0]


def _work(plan: Plan, workers: range, post: Post, report: Report | None) -> list[Share]:
    sims = [build_worker(plan, worker) for worker in workers]
    began = time.perf_counter()
    rounds = run_rounds(sims, post, plan.optimistic, Reporter(plan, sims[0], report))
    wall_s = time.perf_counter() - began
    for sim in sims:
        sim.release_events()
    return [read_share(plan, sim, rounds, wall_s) for sim in sims]
