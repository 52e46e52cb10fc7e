"""Runs every point of a study into one table."""

from __future__ import annotations

import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pdes import api
from pdes.common.host import usable_cores
from pdes.common.memory_limits import available_bytes
from pdes.common.outputs import guarding
from pdes.common.units import format_bytes, format_seconds
from pdes.errors import InputError
from pdes.machine.schema import Machine
from pdes.run.launcher import launched, launched_world, meet, taking_part
from pdes.study.sweep.design import Point, Study, as_list
from pdes.study.sweep.journal import open_journal
from pdes.study.sweep.point import Checked, check_point, failed_row, run_point
from pdes.study.sweep.process_pools import ClusterPool, Failure, LocalPool, attempt
from pdes.study.sweep.study_file import read_study
from pdes.study.table import SIZES, Row, Sheet, header
from pdes.workload.sources import Workload, is_app

if TYPE_CHECKING:
    import pandas as pd

MAX_PROBLEMS_SHOWN = 5
MachineSource = api.PathName | Machine
Pool = LocalPool | ClusterPool
Say = Callable[[str], None]


@dataclass(frozen=True)
class Outcome:
    columns: list[str]
    rows: list[Row]
    axes: list[str]
    # What the user should hear about the sweep itself. Each row has its own notices as well.
    warnings: list[str]
    failures: list[str]

    def frame(self) -> pd.DataFrame:
        return Sheet("the sweep", self.columns, self.rows, range(len(self.rows))).frame()


def sweep(
    machines: MachineSource | Iterable[MachineSource],
    workload: Workload | Iterable[Workload] | None = None,
    *,
    vary: Mapping[str, Iterable[object]] | None = None,
    cases: Mapping[str, Mapping[str, object]] | None = None,
    scaling: str | None = None,
    output: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    progress: bool = False,
    **options: object,
) -> pd.DataFrame | None:
    """Predict every combination, and return a table with one row for each.

    `options` are those of `pdes.simulate`; a list of machines, workloads, ranks, nodes, seeds or
    the like is swept. `vary` gives lists for machine keys and workload parameters, and `cases`
    names sets of keys that change together. With no workload, `machines` is a study file.

    Rows are written to the CSV file `output` as they finish, and those that it already holds are
    not run again. Under an MPI launcher, only the first process gets the table; the rest get None.
    """
    path = None if output is None else Path(output).expanduser()
    with guarding(path):
        study = make_study(machines, workload, vary=vary, cases=cases, scaling=scaling, **options)
        outcome = run_study(study, path, workers, say_on_stderr if progress else lambda line: None)
    if outcome is None:
        return None
    for message in (*outcome.warnings, *outcome.failures):
        warnings.warn(message, stacklevel=2)
    return outcome.frame()


def make_study(machines: object, workload: object, **keywords: object) -> Study:
    if workload is not None:
        return Study().add(machine=machines, workload=workload, **keywords)
    path, *others = as_list(machines)
    if others or not isinstance(path, str | Path) or not Path(path).expanduser().is_file():
        raise InputError(
            f"{path} is not a study file. To sweep a machine, name a workload after it"
        )
    return read_study(Path(path).expanduser()).add(**keywords)


def say_on_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def run_study(study: Study, output: Path | None, workers: int | None, say: Say) -> Outcome | None:
    """Returns None in the processes that only work for the first."""
    with open_pool(workers) as pool, ExitStack() as stack:
        if pool is None:
            return None
        for part in study.programs.values() or [study]:
            _check_scaling(part)
        points = study.points()
        checks = check_all(points, pool)
        columns = header(dict.fromkeys(name for point in points for name in point.labels))
        if study.compares_routing:
            say("note: Routing rules are compared at packet fidelity. --fidelity changes that.")
        results: dict[str, Row] = {}

        def rows() -> list[Row]:
            pairs = zip(points, checks, strict=True)
            return [results[c.inputs] | p.labels for p, c in pairs if c.inputs in results]

        journal = stack.enter_context(open_journal(output)) if output else None
        if journal:
            wanted = {check.inputs for check in checks}
            results = journal.finished(wanted)
            if copy := journal.keep_old_rows(columns, wanted):
                say(f"note: {output} has other inputs' rows, or was edited. It is kept as {copy}.")
            journal.replace(columns, rows())
            if results:
                say(f"{len(rows())} of {len(points)} points are already in {output}")
        for point, inputs, row in _run_rest(points, checks, set(results), pool, say):
            results[inputs] = row
            if journal:
                journal.append(row | point.labels)
        table = rows()
        if journal:
            journal.replace(columns, table)
    messages = [note for axis in study.axes if (note := _without_effect(axis, study.axes, table))]
    pairs = zip(points, table, strict=True)
    failures = [f"{point.name} failed: {row['error']}" for point, row in pairs if row.get("error")]
    return Outcome(columns, table, study.axes, messages, failures)


@contextmanager
def open_pool(workers: int | None) -> Iterator[Pool | None]:
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}; it is a whole number from 1")
    if workers == 1 or (tasks := launched()[0]) == 1:
        pool = LocalPool(workers or usable_cores(), available_bytes())
        with taking_part(is_alone=True), closing(pool):
            yield pool
        return
    if workers not in (None, tasks, tasks - 1):
        raise InputError(f"{workers} workers were asked for, but the launcher started {tasks}")
    everyone = launched_world(tasks)
    hosts = [task.host for task in meet()]
    from mpi4py.futures import MPICommExecutor

    # The first task only hands points out. Memory is shared among the rest of a host's tasks.
    share_bytes = available_bytes() / max(hosts[1:].count(hosts[everyone.rank]), 1)
    least_bytes = min(everyone.allgather(share_bytes)[1:])
    with taking_part(is_alone=True), MPICommExecutor(everyone) as executor:
        # mpi4py's stubs give the context manager's type for the executor.
        yield None if executor is None else ClusterPool(cast(Executor, executor), least_bytes)


def _check_scaling(study: Study) -> None:
    sources = study.choices.get("workload", [])
    traces = [source for source in sources if isinstance(source, str | Path) and not is_app(source)]
    sizes = [size for key in SIZES for size in study.choices.get(key, [])]
    if traces and len(sizes) > 1 and not study.scaling:
        raise InputError(
            "a trace has a fixed number of ranks. To extrapolate it, give --scaling weak "
            "(the same work per rank) or --scaling strong (the same problem, from two recordings)"
        )
    if study.scaling and len(traces) < len(sources):
        raise InputError(
            "--scaling is for extrapolating traces. An app's scaling is strong if it is given "
            "its total size, and weak if it is given its size per rank"
        )
    if study.scaling and not sizes:
        raise InputError("--scaling extrapolates a trace, so it needs --ranks or --nodes")


def check_all(points: list[Point], pool: Pool) -> list[Checked]:
    # The first is checked here, so that the processes forked next find everything imported.
    first = attempt(check_point, points[0])
    pool.expect(run_point, *points)  # so that the processes which check them also run them
    needs_bytes = [first.memory_bytes if isinstance(first, Checked) else 0] * (len(points) - 1)
    others = dict(pool.run(check_point, points[1:], needs_bytes))
    checks = [first, *(others[index] for index in sorted(others))]
    memory_bytes = pool.memory_bytes
    problems = defaultdict(list)
    for point, check in zip(points, checks, strict=True):
        if isinstance(check, Failure):
            problems[check.message].append(point.name)
        elif check.memory_bytes > memory_bytes:
            needed, free = format_bytes(check.memory_bytes), format_bytes(int(memory_bytes))
            problems[f"it needs about {needed} of memory, and there is {free}"].append(point.name)
    if problems:
        raise InputError(_describe_problems(problems, len(points)))
    return [check for check in checks if isinstance(check, Checked)]


def _describe_problems(problems: dict[str, list[str]], total: int) -> str:
    bad = sum(map(len, problems.values()))
    if len(problems) == 1 and bad == total:
        return next(iter(problems))
    lines = [f"nothing was run, because {bad} of the {total} points cannot be:"]
    for message, (first, *others) in list(problems.items())[:MAX_PROBLEMS_SHOWN]:
        lines.append(f"  {first}{f' and {len(others)} more' if others else ''}: {message}")
    return "\n".join(lines)


def _run_rest(
    points: list[Point], checks: list[Checked], finished: set[str], pool: Pool, say: Say
) -> Iterator[tuple[Point, str, Row]]:
    """Each unfinished point as it ends, with the hash of its inputs and its row."""
    pairs = zip(points, checks, strict=True)
    rest = list({c.inputs: (p, c) for p, c in pairs if c.inputs not in finished}.values())
    if not rest:
        return
    outcomes = pool.run(run_point, [p for p, _ in rest], [c.memory_bytes for _, c in rest])
    for done, (index, row) in enumerate(outcomes, 1):
        point, check = rest[index]
        if isinstance(row, Failure):
            row = failed_row(check, row.message)
        yield point, check.inputs, row
        seconds = row.get("mean_latency_s") or row.get("runtime_s")
        verdict = format_seconds(float(seconds)) if seconds else "failed"
        verdict += ", saturated" if row.get("saturated") == "1" else ""
        say(f"[{done}/{len(rest)}] {point.name}: {verdict}")


def _without_effect(axis: str, axes: list[str], rows: list[Row]) -> str | None:
    """A warning, if rows that differ only in this column all came out the same."""
    groups = defaultdict(list)
    for row in rows:
        if not row.get("error"):
            groups[tuple(row[other] for other in axes if other != axis)].append(row)
    compared = [group for group in groups.values() if len(group) > 1]

    def is_same(*names: str) -> bool:
        return all(
            len({tuple(row.get(n) or "" for n in names) for row in g}) == 1 for g in compared
        )

    if axis in SIZES or not compared or not is_same("runtime_s", "mean_latency_s"):
        return None
    if is_same("digest", "cost", "power_w"):
        return f"Varying {axis} changes nothing: each of its values gives the same result."
    return f"Varying {axis} does not change the runtime."
