"""Several jobs on one machine at once, and how much they slow each other."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Required, TypedDict, Unpack

import numpy as np

from pdes import api
from pdes.common.names import nearest, plain_name
from pdes.common.time import PS_PER_SECOND
from pdes.common.units import parse_seconds
from pdes.errors import InputError
from pdes.machine.load import load_machine
from pdes.machine.schema import Machine
from pdes.model.scenario import FIDELITIES, Scenario
from pdes.placement.allocation import RULES, Nodes, Source, allocate
from pdes.placement.mapping import map_onto
from pdes.placement.merging import merge, only
from pdes.result import Result
from pdes.run.workers import head_start
from pdes.study.choices import JobChoices
from pdes.workload.check import check_program
from pdes.workload.sources import Source as Workload

MAX_JOBS = 256
MAX_START_S = 30 * 86400


class JobKeys(TypedDict, total=False):
    workload: Required[Workload]
    name: str
    start: str | float
    ranks: int | None
    nodes: int | None
    params: Mapping[str, object] | None
    allocation: Source
    mapping: Source


@dataclass(frozen=True)
class JobResult:
    name: str
    ranks: int
    nodes: int
    start_s: float
    runtime_s: float  # from its start
    alone_s: float  # on the same nodes, with the rest of the machine idle
    slowdown: float


@dataclass(frozen=True)
class JobsResult:
    jobs: list[JobResult]
    together: Result


def simulate_jobs(
    machine: api.PathName | Machine,
    jobs: Sequence[JobKeys],
    *,
    allocation: Source = "compact",
    mapping: Source = "block",
    workers: int | None = None,
    sync: str = "optimistic",
    progress: bool = False,
    **choices: Unpack[JobChoices],
) -> JobsResult:
    """Simulate jobs together, and each alone. Other keywords are `simulate`'s, and hold for all.

    A job has a `workload`, and may have `ranks` or `nodes`, `params`, `allocation`, `mapping`, a
    `start` time and a `name`. Each job has its own nodes.
    """
    _check_keys(jobs)
    jobs = [{"allocation": allocation, "mapping": mapping, **job} for job in jobs]
    names, starts_s = _names(jobs), [_start_s(job) for job in jobs]
    with head_start(workers) as started:
        run = partial(api.run, workers=workers, sync=sync, progress=progress, local_workers=started)
        join = partial(_place_and_join, machine, jobs, names, starts_s, choices)
        return _compare(*api.once_on_each_host(workers, join), names, starts_s, run)


def _place_and_join(
    machine: api.PathName | Machine,
    jobs: Sequence[JobKeys],
    names: list[str],
    starts_s: list[float],
    choices: JobChoices,
) -> tuple[Scenario, list[Scenario]]:
    """With one fidelity for the jobs together and alone."""
    scenarios = _place_all(machine, jobs, names, choices)
    return api.settled(_joined(scenarios, names, starts_s)), scenarios


def _compare(
    scenario: Scenario,
    scenarios: list[Scenario],
    names: list[str],
    starts_s: list[float],
    run: Callable[[Scenario], Result],
) -> JobsResult:
    together = run(scenario)
    results, end = [], 0
    for name, start_s, part in zip(names, starts_s, scenarios, strict=True):
        ranks = slice(end, end + part.program.ranks)
        end = ranks.stop
        alone = replace(scenario, program=only(scenario.program, ranks))
        alone_s = run(alone).runtime_s - start_s
        runtime_s = float(together.details.finish_s[ranks].max()) - start_s
        slowdown = runtime_s / alone_s if alone_s else 1.0
        size = part.program.ranks, len(np.unique(part.node_of_rank))
        results.append(JobResult(name, *size, start_s, runtime_s, alone_s, slowdown))
    return JobsResult(results, together)


def _check_keys(jobs: Sequence[object]) -> None:
    if not 1 <= len(jobs) <= MAX_JOBS:
        raise InputError(f"give 1 to {MAX_JOBS} jobs, not {len(jobs):,}")
    for number, job in enumerate(jobs, 1):
        if not isinstance(job, Mapping) or "workload" not in job:
            raise InputError(f"job {number} must be a dictionary with a workload")
        if unknown := job.keys() - JobKeys.__annotations__.keys():
            key = min(map(str, unknown))
            hint = nearest(key, JobKeys.__annotations__)
            raise InputError(f"job {number} has the unknown key {key}.{hint}")


def _choices_for(job: JobKeys, shared: JobChoices) -> JobChoices:
    """A job's own size replaces the shared one, and its parameters add to the shared ones."""
    own = shared | {"params": {**(shared.get("params") or {}), **(job.get("params") or {})}}
    if "ranks" in job or "nodes" in job:
        own |= {"ranks": job.get("ranks"), "nodes": job.get("nodes")}
    return own


def _names(jobs: Sequence[JobKeys]) -> list[str]:
    def name_of(workload: object) -> str:
        if isinstance(workload, str | os.PathLike):
            return Path(workload).name
        return getattr(workload, "__name__", "program")

    names = [str(job.get("name") or name_of(job["workload"])) for job in jobs]
    return [name if names.count(name) == 1 else f"{name}#{n}" for n, name in enumerate(names, 1)]


def _start_s(job: JobKeys) -> float:
    start_s = parse_seconds(job.get("start", 0))
    if start_s > MAX_START_S:
        raise InputError(f"a job starts within {MAX_START_S // 86400} days, not {job['start']}")
    return round(start_s * PS_PER_SECOND) / PS_PER_SECOND


def _place_all(
    machine: api.PathName | Machine, jobs: Sequence[JobKeys], names: list[str], choices: JobChoices
) -> list[Scenario]:
    """Jobs that list their nodes go first, and the rest choose among those left."""
    machine = load_machine(machine, choices.pop("overrides", None))
    scenarios: dict[int, Scenario] = {}
    by_rule = [plain_name(str(job["allocation"])) in RULES for job in jobs]
    for index in np.argsort(by_rule, kind="stable").tolist():
        job = jobs[index]
        try:
            own = _choices_for(job, choices)
            # Any allocation but compact gives the whole machine instead of a partition.
            scenario = api.prepare(machine, job["workload"], allocation="random", **own)
            if not scenarios:
                topology, owner = scenario.topology, np.full(scenario.topology.nodes, -1)
            scenario = replace(scenario, topology=topology)  # one copy serves every job
            scenario = _place(scenario, job, np.flatnonzero(owner < 0))
            taken = scenario.node_of_rank[owner[scenario.node_of_rank] >= 0]
            if len(taken):
                raise InputError(f"node {taken[0]} belongs to job {names[owner[taken[0]]]}")
        except InputError as error:
            raise InputError(f"job {names[index]}: {error}") from None
        owner[scenario.node_of_rank], scenarios[index] = index, scenario
    return [scenarios[index] for index in range(len(jobs))]


def _place(scenario: Scenario, job: JobKeys, free: Nodes) -> Scenario:
    allocation = allocate(scenario, job["allocation"], free)
    scenario = map_onto(scenario, allocation, job["mapping"], api.trial_runtime_s)
    given = {"allocation": api.as_given(job["allocation"]), "mapping": api.as_given(job["mapping"])}
    return replace(scenario, options=scenario.options | given)


def _joined(scenarios: list[Scenario], names: list[str], starts_s: list[float]) -> Scenario:
    starts_ps = [round(start_s * PS_PER_SECOND) for start_s in starts_s]
    program = merge([scenario.program for scenario in scenarios], names, starts_ps)
    check_program(program)
    # The most detailed fidelity that any of the workloads asks for.
    named = [part for part in scenarios if not part.is_auto]
    finest = min(named or scenarios, key=lambda part: FIDELITIES.index(part.fidelity))
    described = {
        name: {"workload": part.workload, "params": part.params, "start_s": start_s}
        | {key: part.options[key] for key in ("allocation", "mapping")}
        for name, part, start_s in zip(names, scenarios, starts_s, strict=True)
    }
    options = finest.options | {"allocation": None, "mapping": None}
    return replace(
        finest,
        program=program,
        node_of_rank=np.concatenate([part.node_of_rank for part in scenarios]),
        workload=", ".join(names),
        params=described,
        options=options,
        notices=list(dict.fromkeys(notice for part in scenarios for notice in part.notices)),
    )
