"""Stores an app as a trace, and makes that trace do on each machine what the app would.

An app asks the machine whether it has GPUs, and may ask much more. A bundled app is therefore built
again for the machine that replays it. A user's app cannot be, since a file never runs code, so the
trace holds it twice: for hosts and for GPUs.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from os import PathLike

import numpy as np

from pdes.common import bundled
from pdes.errors import InputError
from pdes.machine.load import load_machine
from pdes.machine.schema import Machine
from pdes.workload.check import TYPES
from pdes.workload.program import Program
from pdes.workload.sources import Workload, find_workload, load_workload
from pdes.workload.traces import Origin, Trace, load_trace, trace_parameters
from pdes.workload.traces.replay import Replay, on_machine, replayable
from pdes.workload.traces.trace import ConvertedApp

USUAL_MACHINE = "fat-tree"


def convert_app(
    source: str,
    machine: str | None,
    *,
    ranks: int,
    params: Mapping[str, str],
    ranks_per_node: int | None = None,
    seed: int = 0,
) -> Trace:
    """With a `machine`, the trace is the app as built for that one, wherever it is replayed."""

    def build(overrides: Mapping[str, object] | None) -> Workload:
        loaded = load_machine(machine or USUAL_MACHINE, overrides)
        return load_workload(
            source, loaded, ranks=ranks, ranks_per_node=ranks_per_node, params=params, seed=seed
        )

    path = find_workload(source)
    on_gpus = None if machine else build({"node.gpus": {"count": 1}})
    try:
        plain = build(None)
    except InputError:
        if on_gpus is None:
            raise
        plain = on_gpus  # it runs on nothing else
    follows = not machine and path == bundled.find("apps", path.stem)
    checksum = _checksum(path.stem) if follows else ""
    built_for = machine or USUAL_MACHINE
    app = ConvertedApp(path.stem, built_for, dict(params), seed, plain.fidelity, checksum)
    second = on_gpus.program if on_gpus and _differ(on_gpus.program, plain.program) else None
    return Trace(plain.program, Origin(format=f"the app {path.stem}"), True, app, second)


def load_trace_for(
    source: str | PathLike[str],
    machine: Machine,
    ranks_per_node: int | None,
    params: Mapping[str, object],
) -> Workload:
    path, resolved = find_workload(source), trace_parameters(params)
    trace, fidelity = load_trace(path), None
    if trace.app:
        program, fidelity = _follow_machine(trace, trace.app, machine, ranks_per_node)
        trace = replace(trace, program=program)
    replay = replayable(trace, str(path), resolved, machine.node.processor)
    return replace(
        load_replay(replay, machine, ranks_per_node), name=str(source), fidelity=fidelity
    )


def load_replay(replay: Replay, machine: Machine, ranks_per_node: int | None) -> Workload:
    program, parameters = on_machine(replay, machine, ranks_per_node or machine.node.ranks)
    return Workload("program", program, asdict(parameters))


def _follow_machine(
    trace: Trace, app: ConvertedApp, machine: Machine, ranks_per_node: int | None
) -> tuple[Program, str | None]:
    # If the app has changed since the trace was made, the stored tables hold.
    if app.checksum and app.checksum == _checksum(app.name):
        built = load_workload(
            app.name,
            machine,
            ranks=trace.program.ranks,
            ranks_per_node=ranks_per_node,
            params=app.params,
            seed=app.seed,
        )
        return built.program, built.fidelity
    on_gpus = trace.on_gpus if machine.node.gpus else None
    program = on_gpus or trace.program
    built_for = app.machine + (" with GPUs" if on_gpus else "")
    notice = (
        f"The trace is {app.name} as it was built for {built_for}. Whatever else the app takes "
        "from a machine, such as a torus's shape, its caches or its fitted rates, is from that one."
    )
    return replace(program, notices=[*program.notices, notice]), app.fidelity


def _checksum(name: str) -> str:
    """Of a bundled app, with the package of its parts if it has one."""
    if not (path := bundled.find("apps", name)):
        return ""
    parts = sorted(path.with_name(f"_{path.stem}").glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in (path, *parts))).hexdigest()


def _differ(one: Program, other: Program) -> bool:
    return not all(np.array_equal(getattr(one, name), getattr(other, name)) for name in TYPES)
