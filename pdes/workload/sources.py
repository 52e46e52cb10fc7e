"""Turns an app, a trace or a ready program into a checked `Program`."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TypedDict

from pdes.common import bundled
from pdes.common.names import nearest, plain_name
from pdes.common.user_code import blaming, run_file
from pdes.errors import InputError
from pdes.machine.schema import Machine
from pdes.network.building import build_topology
from pdes.workload.check import check_program
from pdes.workload.job import Job
from pdes.workload.params import (
    Parameter,
    ParameterDescription,
    parameters_of,
    resolve,
    summary_and_help,
    to_json,
    with_defaults,
)
from pdes.workload.program import Program

Build = Callable[..., object]
Source = str | PathLike[str] | Build | Program

DEFAULT_RANKS = 512


@dataclass(frozen=True)
class Workload:
    name: str
    program: Program
    params: dict[str, object]  # all of them, resolved and ready for JSON
    fidelity: str | None = None  # the one that the app prefers


class AppDescription(TypedDict):
    name: str
    path: str
    summary: str
    description: str
    parameters: list[ParameterDescription]


def load_workload(
    source: Source,
    machine: Machine,
    *,
    ranks: int | None = None,
    ranks_per_node: int | None = None,
    params: Mapping[str, object] | None = None,
    seed: int = 0,
) -> Workload:
    """Build or read a workload. `source` is a bundled name, a path, a function or a Program."""
    params = dict(params or {})
    if isinstance(source, Program):
        if params:
            raise InputError(f"a ready program has no parameters, so not {next(iter(params))}")
        check_program(source)
        workload = _load_program(source, machine, ranks_per_node)
    elif callable(source) or is_app(source):
        ranks_per_node = ranks_per_node or machine.node.ranks
        size = _default_ranks(machine, ranks_per_node) if ranks is None else ranks
        job = Job(machine, size, ranks_per_node=ranks_per_node, seed=seed, resizable=ranks is None)
        workload = _build(source, job, params)
        check_program(workload.program)
    else:
        # Imported late, so that an app starts without the trace readers.
        from pdes.workload.conversion import load_trace_for

        defaults = machine.apps.get(app_key(source), {})
        workload = load_trace_for(source, machine, ranks_per_node, {**defaults, **params})
    if ranks is not None and ranks != workload.program.ranks:
        raise InputError(
            f"{workload.name} has {workload.program.ranks:,} ranks, not {ranks:,}. "
            "Leave the number out, or make a trace of that size with `pdes extrapolate`."
        )
    return workload


def _load_program(program: Program, machine: Machine, ranks_per_node: int | None) -> Workload:
    if type(program) is not Program:
        # Imported late, so that other programs start without the trace readers.
        from pdes.workload.conversion import load_replay
        from pdes.workload.traces.replay import Replay

        if isinstance(program, Replay):
            return load_replay(program, machine, ranks_per_node)
    return Workload("program", program, {})


def find_workload(source: str | PathLike[str]) -> Path:
    """The file or folder of an app or a trace."""
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"a workload is a name, a path, a function or a Program, not {source!r:.60}"
        )
    path = Path(source).expanduser()
    # A bare word means the bundled one, whatever folders happen to be in the working directory.
    found = isinstance(source, str) and (
        bundled.find("apps", source) or bundled.find("traces", source)
    )
    if found:
        return found
    if str(source) and path.exists():
        return path
    names = bundled.names("apps") + bundled.names("traces")
    hint = nearest(str(source), names) or f" The bundled ones are {', '.join(names)}."
    raise InputError(f"there is no app, trace or file called {source}.{hint}")


def app_key(source: str | PathLike[str] | Build) -> str:
    """Its name under a machine's `apps`. Only a bundled app has a bundled app's name."""
    if callable(source):
        name = _open_app(source)[0]
        return f"my-{name}" if bundled.find("apps", name) else name
    path = find_workload(source).resolve()
    namesake = bundled.find("apps", path.stem)
    return f"my-{path.stem}" if namesake and namesake.resolve() != path else path.stem


def app_parameters(source: str | PathLike[str] | Build, machine: Machine) -> list[Parameter]:
    """With the machine's defaults."""
    _, path, build = _open_app(source)
    with blaming(path):
        return with_defaults(parameters_of(build), machine, app_key(source))


def is_app(source: str | PathLike[str]) -> bool:
    """Only a name that ends in .py is run as code, so a file passed as a trace never is."""
    path = find_workload(source)
    return path.suffix.lower() == ".py" and path.is_file()


def describe_app(source: str | PathLike[str] | Build) -> AppDescription:
    name, path, build = _open_app(source)
    with blaming(path):
        description = summary_and_help(build)[0]
        return {
            "name": name,
            "path": path,
            "summary": " ".join(description.partition("\n\n")[0].split()),
            "description": description,
            "parameters": [parameter.describe() for parameter in parameters_of(build)],
        }


def _build(source: str | PathLike[str] | Build, job: Job, params: dict[str, object]) -> Workload:
    name, path, build = _open_app(source)
    with blaming(path):
        parameters = parameters_of(build)
    key = app_key(source)
    values = resolve(with_defaults(parameters, job.machine, key), params, name)
    with blaming(path):
        _call(build, job, values)
        given = {plain_name(str(each)) for each in params}
        defaults = job.machine.apps.get(key, {})
        if taken := [each for each in defaults if plain_name(each) not in given]:
            job.notice(f"The machine's apps.{key} sets {', '.join(taken)}.")
        if job.resizable:
            job.notice(f"The job has {job.ranks:,} ranks by default; --ranks or --nodes sets it.")
    values = {key: to_json(value) for key, value in values.items()}
    return Workload(name, job.finish(), values, job.fidelity)


def _open_app(source: str | PathLike[str] | Build) -> tuple[str, str, Build]:
    """Its name, the file that defines it, and its function."""
    if callable(source):
        function = inspect.unwrap(getattr(source, "func", source))
        code = getattr(function, "__code__", None)
        return getattr(function, "__name__", "app"), code.co_filename if code else "", source
    path = find_workload(source).absolute()
    module = run_file(path, path.read_bytes(), "app")
    if not callable(getattr(module, "build", None)):
        raise InputError(f"{source} is not an app: it has no function build(job, ...)")
    return str(source), str(path), module.build


def _call(build: Build, job: Job, values: dict[str, object]) -> None:
    try:
        outcome = build(job, **values)
    except ValueError as error:
        if "truth value of an array" not in str(error):
            raise
        advice = "an `if` cannot choose ranks; use where= or `with job.only(...)`"
        raise InputError(advice).with_traceback(error.__traceback__) from None
    if inspect.isgenerator(outcome):
        raise InputError("an app is a plain function, with no yield")


def _default_ranks(machine: Machine, ranks_per_node: int) -> int:
    """All of a small machine, or else a power of two of its nodes: a job that takes seconds."""
    if machine.network.shape:
        nodes = math.prod(machine.network.shape)
    else:
        nodes = build_topology(machine.network, 1).nodes
    most = max(DEFAULT_RANKS // ranks_per_node, 1)
    return (nodes if nodes <= most else 1 << most.bit_length() - 1) * ranks_per_node
