"""Runs a scenario: in this process, on workers that it starts, or on a launcher's."""

import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from pdes.common.host import idle_cores
from pdes.engine.rounds import run_to_end
from pdes.jit import precompile
from pdes.model.scenario import Scenario
from pdes.model.simulation import Simulation
from pdes.plugins import load_plugins
from pdes.result import Result
from pdes.run.compiling import compile_kernels
from pdes.run.launched_workers import LaunchedWorkers
from pdes.run.launcher import NoWorkersError, Report, find_mpiexec
from pdes.run.partition import stage_edges
from pdes.run.plan import Plan, build_worker, make_plan
from pdes.run.progress import Reporter
from pdes.run.share import Share, read_share
from pdes.run.skipping import fast_forward, first_trial
from pdes.run.workers import LocalWorkers

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# A worker must have enough events to pay for its start, and enough nodes to fill its rounds.
EVENTS_PER_WORKER, NODES_PER_WORKER = 8e6, 256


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

    def simulate(trial: Scenario) -> tuple[Plan, list[Share]]:
        plan = make_plan(trial, workers, optimistic)
        simulations = [build_worker(plan, worker) for worker in range(workers)]
        return plan, _work(plan, simulations, report, delay_seed)

    return fast_forward(scenario, simulate)


def run_on_mpi(
    scenario: Scenario, report: Report, workers: LocalWorkers | LaunchedWorkers, optimistic: bool
) -> Result:
    compile_kernels()

    def simulate(trial: Scenario) -> tuple[Plan, list[Share]]:
        plan = make_plan(trial, workers.count, optimistic)
        return plan, workers.run(partial(_mpi_task, plan), report)

    return fast_forward(scenario, simulate)


def run_on_cores_that_pay(scenario: Scenario, report: Report, optimistic: bool) -> Result:
    count = workers_that_pay(scenario)
    if count > 1 and find_mpiexec() and (count := min(count, idle_cores())) > 1:
        # Nobody asked for workers, so an MPI that cannot start them is no reason to fail.
        with suppress(NoWorkersError), LocalWorkers(count, __name__) as workers:
            return run_on_mpi(scenario, report, workers, optimistic)
    return run_here(scenario, report)


def workers_that_pay(scenario: Scenario) -> int:
    by_work = int(first_trial(scenario).effort.events / EVENTS_PER_WORKER)
    if by_work < 2:
        return by_work
    stages = len(stage_edges(scenario)) - 1  # they do not fill the same rounds
    return min(by_work, scenario.node_count // stages // NODES_PER_WORKER)


def _mpi_task(plan: Plan, world: "Intracomm", report: Report) -> Share:
    load_plugins(plan.scenario.plugins)
    simulation = build_worker(plan, world.rank)
    simulation.exchange.connect(world)
    return _work(plan, [simulation], report if world.rank == 0 else None)[0]


def _work(
    plan: Plan, simulations: list[Simulation], report: Report | None, delay_seed: int | None = None
) -> list[Share]:
    precompile(Simulation.advance, Simulation)  # so that only the loop itself is timed
    began = time.perf_counter()
    run_to_end(simulations, Reporter(plan, simulations[0], report), delay_seed)
    wall_s = time.perf_counter() - began
    for simulation in simulations:
        simulation.engine.release_events()
    return [read_share(plan, simulation.mpi, wall_s) for simulation in simulations]
