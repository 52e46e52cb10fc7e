"""From what a user names to a prediction."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pdes.common.collective_kinds import Collective
from pdes.common.limits import MAX_RANKS
from pdes.errors import InputError
from pdes.machine.load import load_machine, locating_errors
from pdes.machine.notices import machine_notices
from pdes.machine.schema import Machine
from pdes.model.scenario import SYNCS, Scenario
from pdes.mpi.algorithms import choices_for
from pdes.network.building import build_topology
from pdes.network.changed_links import change_notices
from pdes.network.link_kinds import classify_links
from pdes.network.routing import find_routing
from pdes.network.topologies.graph import Graph
from pdes.network.topology import Topology
from pdes.network.transport_notices import transport_notices
from pdes.plugins import load_plugins
from pdes.result import Result
from pdes.run import memory
from pdes.run.coarsening import parse_fidelity, with_affordable_fidelity, with_fidelity
from pdes.run.compiling import compile_kernels
from pdes.run.fingerprint import fingerprint, tables_of
from pdes.run.host_copies import built_once
from pdes.run.launched_workers import LaunchedWorkers
from pdes.run.launcher import MAX_WORKERS, is_root, launched
from pdes.run.progress import progress_bar
from pdes.run.running import run_here, run_on_cores_that_pay, run_on_mpi
from pdes.run.skipping.local_loops import run_with_stand_ins, with_stand_ins
from pdes.run.workers import LocalWorkers, head_start
from pdes.workload.sources import Source, load_workload

PathName = str | os.PathLike[str]
Built = TypeVar("Built")

MAX_RANKS_PER_NODE = 1 << 16


def simulate(
    machine: PathName | Machine,
    workload: Source,
    *,
    workers: int | None = None,
    sync: str = "optimistic",
    progress: bool = False,
    **choices: Any,
) -> Result:
    """Predict how long a workload takes on a machine. `prepare` lists the other keywords."""
    with head_start(workers) as local_workers:
        scenario = once_on_each_host(workers, partial(prepare, machine, workload, **choices))
        return run(scenario, workers, sync, progress, local_workers)


def once_on_each_host(workers: int | None, build: partial[Built]) -> Built:
    """Build what a run on these workers needs. A launcher's tasks on one host share one copy."""
    return built_once(build) if _joins_launcher(workers) else build()


def prepare(
    machine: PathName | Machine,
    workload: Source,
    *,
    ranks: int | None = None,
    nodes: int | None = None,
    ranks_per_node: int | None = None,
    params: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    fidelity: str | None = None,
    seed: int = 0,
    allocation: Any = "compact",
    mapping: Any = "block",
    plugins: Sequence[PathName] = (),
    timeline: bool = False,
    critical_path: bool = False,
    link_history: bool = False,
    every_step: bool = False,
) -> Scenario:
    """Load, check and place everything that a run needs.

    `params` sets the workload's parameters, and `overrides` the machine's keys by dotted name.
    `every_step` turns off fast-forward, which skips the steps that repeat.
    `link_history` keeps the links' loads and queues over time, for the report.
    """
    plugins = [plugins] if isinstance(plugins, str | os.PathLike) else plugins
    plugin_files = tuple(str(Path(plugin).absolute()) for plugin in plugins)
    load_plugins(plugin_files)
    machine = load_machine(machine, overrides)
    seed = _whole("seed", seed, 0, (1 << 63) - 1)
    ranks, per_node = job_size(machine, ranks, nodes, ranks_per_node)
    compact = isinstance(allocation, str) and allocation == "compact"
    # Asking for too much is refused before any time goes into the workload.
    topology = _topology(machine, ranks, per_node, compact) if ranks else None
    loaded = load_workload(
        workload, machine, ranks=ranks, ranks_per_node=per_node, params=params, seed=seed
    )
    program = loaded.program
    topology = topology or _topology(machine, program.ranks, per_node, compact)
    fidelity, train_length = parse_fidelity(fidelity or loaded.fidelity or "auto")
    if not isinstance(every_step, bool | np.bool_):
        raise InputError(f"every_step must be True or False, not {every_step!r}")
    if critical_path and any(program.window_ps):
        raise InputError("open-loop traffic waits for nothing, so it has no critical path")
    options = {"ranks_per_node": per_node, "plugins": list(plugin_files)}
    options |= {"allocation": as_given(allocation), "mapping": as_given(mapping)}
    options |= {"every_step": bool(every_step)}
    scenario = Scenario(
        machine=machine,
        topology=topology,
        program=program,
        node_of_rank=topology.first_nodes(program.ranks)[np.arange(program.ranks) // per_node],
        ranks_per_node=per_node,
        is_auto=fidelity == "auto",
        seed=seed,
        plugins=plugin_files,
        timeline=timeline,
        critical_path=critical_path,
        link_history=link_history,
        every_step=bool(every_step),
        workload=loaded.name,
        params=loaded.params,
        options=options,
        notices=[*program.notices, *topology.notices, *_notices(machine, per_node, fidelity)],
    )
    scenario.notices.extend(transport_notices(machine.network, topology, fidelity))
    scenario = with_fidelity(scenario, "packet" if scenario.is_auto else fidelity, train_length)
    if compact and options["mapping"] == "block":
        if isinstance(topology, Graph):
            topology.check_joined(scenario.node_of_rank)
        return scenario
    from pdes.placement import place  # most runs need none of it

    return place(scenario, allocation, mapping, trial_runtime_s)


def run(
    scenario: Scenario,
    workers: int | None = None,
    sync: str = "optimistic",
    progress: bool = False,
    local_workers: LocalWorkers | None = None,
) -> Result:
    """Run a prepared scenario. By default it takes as many workers as pay for themselves.

    `local_workers` is what `head_start` gave for those workers.
    """
    optimistic = _one_of("sync", sync, SYNCS) == "optimistic"
    load_plugins(scenario.plugins)  # a later scenario may have loaded others

    def run_on(processes: LocalWorkers | LaunchedWorkers | None) -> Result:
        on_workers = partial(_run, workers, optimistic, progress, processes)
        return run_with_stand_ins(scenario, on_workers, run_here)

    if not _joins_launcher(workers):
        return run_on(local_workers)
    compile_kernels()  # each host may have a cache of its own
    tasks = LaunchedWorkers(fingerprint(scenario), [*tables_of(scenario), scenario.program.locate])
    return tasks.lead(partial(run_on, tasks))


def _joins_launcher(workers: int | None) -> bool:
    """Whether a launcher's tasks are the workers. It refuses a number that cannot be had."""
    tasks = launched()[0]
    count = _whole("workers", tasks if workers is None else workers, 1, MAX_WORKERS)
    if tasks > 1 and count not in (1, tasks):
        raise InputError(f"{count} workers were asked for, but the launcher started {tasks}")
    return tasks > 1 and count > 1


def _run(
    workers: int | None,
    optimistic: bool,
    progress: bool,
    processes: LocalWorkers | LaunchedWorkers | None,
    scenario: Scenario,
) -> Result:
    scenario = settled(scenario)
    count = int(processes.count if processes else workers or 1)
    memory.admit(scenario, count, processes.hosts if isinstance(processes, LaunchedWorkers) else ())
    with progress_bar(progress and is_root()) as report:
        if processes:
            return run_on_mpi(scenario, report, processes, optimistic)
        if workers is None:
            return run_on_cores_that_pay(scenario, report, optimistic)
        if count == 1:
            return run_here(scenario, report)
        with LocalWorkers(count, run_on_mpi.__module__) as processes:
            return run_on_mpi(scenario, report, processes, optimistic)


def settled(scenario: Scenario) -> Scenario:
    """With the fidelity that `auto` chooses for it, now that its ranks are placed."""
    compile_kernels()
    if not scenario.is_auto:
        return scenario
    scenario = replace(scenario, is_auto=False)
    chosen = with_affordable_fidelity(with_stand_ins(scenario, run_here).scenario)
    return (
        chosen if chosen.program is scenario.program else replace(chosen, program=scenario.program)
    )


def trial_runtime_s(scenario: Scenario) -> float:
    return run(replace(scenario, timeline=False, critical_path=False), workers=1).runtime_s


def job_size(
    machine: Machine, ranks: int | None, nodes: int | None, per_node: int | None
) -> tuple[int | None, int]:
    per_node = machine.node.ranks if per_node is None else per_node
    per_node = _whole("ranks per node", per_node, 1, MAX_RANKS_PER_NODE)
    if nodes is not None:
        if ranks is not None:
            raise InputError("give the job's ranks or its nodes, not both")
        ranks = _whole("nodes", nodes, 1, MAX_RANKS) * per_node
    return None if ranks is None else _whole("ranks", ranks, 1, MAX_RANKS), per_node


def _topology(machine: Machine, ranks: int, per_node: int, compact: bool) -> Topology:
    """The job's part of the machine, once every name in the machine file has been looked up."""
    needed = -(-ranks // per_node)
    memory.refuse_if_too_large(ranks * memory.RANK_BYTES / launched()[0])
    with locating_errors(machine):
        topology = build_topology(machine.network, needed if compact else None)
        find_routing(machine.network, topology)
        if machine.network.has_transport():
            from pdes.nic.transports import check_transport  # most runs need none of it

            check_transport(machine.network, topology)
        classify_links(machine.network, topology)
        for kind in Collective:
            choices_for(kind, machine)
    if needed > topology.nodes:
        raise InputError(
            f"the job has {ranks:,} ranks, but the machine has room for "
            f"{topology.nodes * per_node:,}: {topology.nodes:,} nodes with {per_node:,} on each"
        )
    return topology


def _notices(machine: Machine, per_node: int, fidelity: str) -> list[str]:
    notices = [*machine_notices(machine), *change_notices(machine.network, fidelity)]
    if per_node != machine.node.ranks:
        use = "used by 1 rank" if per_node == 1 else f"shared by {per_node} ranks"
        notices.append(f"A node's hardware is {use} instead of {machine.node.ranks}.")
    if fidelity == "analytic":
        slow = any(not change.failed for change in machine.network.changed_links)
        ignored = ", and no slow links" if slow else ""
        notices.append(f"Analytic fidelity has no contention inside the network{ignored}.")
    return notices


def _whole(name: str, value: Any, least: int, most: int) -> int:
    if (
        not isinstance(value, Integral)
        or isinstance(value, bool)
        or not least <= int(value) <= most
    ):
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}")
    return int(value)


def _one_of(name: str, value: str, allowed: tuple[str, ...]) -> str:
    if str(value).lower() not in allowed:
        raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")
    return value.lower()


def as_given(rule: Any) -> Any:
    return str(rule) if isinstance(rule, str | os.PathLike) else np.asarray(rule).tolist()
