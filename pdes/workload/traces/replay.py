"""Applies a trace's parameters, and fits it to the machine that replays it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from math import inf, nan, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdes.common.names import nearest
from pdes.errors import InputError
from pdes.machine.schema import Machine
from pdes.workload import program as ops
from pdes.workload.check import check_program
from pdes.workload.program import COLUMN_BITS, Program
from pdes.workload.traces.jitter import without_jitter
from pdes.workload.traces.phases import only_region, set_up_share
from pdes.workload.traces.repeat_steps import with_steps
from pdes.workload.traces.sites import copied
from pdes.workload.traces.trace import (
    AT_HOST_SPEED,
    ON_NODE,
    Origin,
    Range,
    Trace,
    combined,
    describe,
    list_calls,
)

CHOICES = {"buffer": ("recorded", "host", "gpu"), "jitter": ("auto", "drop", "keep")}
MAX_STEPS = 10**12
# Codes differ in how much of a processor's peak they use. This range for that is a guess.
UNLIKE_PROCESSORS = (1 / 1.3, 1.3)
NOTABLE_SET_UP = 0.25


@dataclass(frozen=True)
class Parameters:
    compute_scale: float | None = None  # None follows the machine, if the trace allows
    unmodelled_limit: float = 0.05
    region: str = ""
    buffer: str = "recorded"
    jitter: str = "auto"
    steps: int = 0  # as recorded


@dataclass
class Replay(Program):
    """A trace's program, with what `on_machine` has yet to apply."""

    origin: Origin = field(default_factory=Origin)
    parameters: Parameters = Parameters()


def trace_parameters(params: Mapping[str, object] | None) -> Parameters:
    """Every parameter of a trace, with the given ones checked."""
    names = [each.name for each in fields(Parameters)]
    checked = {}
    for name, given in (params or {}).items():
        if name not in names:
            hint = nearest(name, names) or f" It has {', '.join(names)}."
            raise InputError(f"A trace has no parameter {name!r}.{hint}")
        checked[name] = _checked(name, given)
    return Parameters(**checked)  # type: ignore[arg-type]


def _checked(name: str, given: object) -> str | float:
    text = str(given).strip()
    if name == "region":
        return text
    if name in CHOICES:
        if text.lower() not in CHOICES[name]:
            raise InputError(f"{name} must be {' or '.join(CHOICES[name])}, not {given!r}")
        return text.lower()
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = nan
    if name == "steps":
        if not (0 <= number <= MAX_STEPS and number % 1 == 0):
            raise InputError(f"steps must be a whole number up to {MAX_STEPS:,}, not {given!r}")
        return int(number)
    if not 0 <= number < inf:
        raise InputError(f"{name} must be a number from 0 up, such as 0.5, not {given!r}")
    return number


def replayable(
    trace: Trace, path: str, parameters: Parameters, processor: str | None = None
) -> Replay:
    """The program to run, with every notice. It may share and change the trace's rows.

    `processor` is that of the machine that will replay it, if that is known.
    """
    origin, program = trace.origin, trace.program
    if not trace.is_checked:
        check_program(program)
    unseen = [call for call in origin.skipped if call.communicates]
    if origin.share(unseen) > (limit := parameters.unmodelled_limit):
        raise InputError(
            f"{path}: communication that cannot be modelled took {origin.share(unseen):.1%} of the "
            f"recorded time, over the limit of {limit * 100:g}%: "
            f"{list_calls(origin, unseen)}. To replay it with those calls taking their recorded "
            "time, add -p unmodelled_limit=100%"
        )
    if origin.has_jitter and parameters.jitter == "auto" and origin.is_from(processor):
        notice = "The machine has the recording host's processor, so the host's jitter is kept."
        program = replace(program, notices=[*program.notices, notice])
    elif origin.has_jitter and parameters.jitter != "keep":
        program = without_jitter(program)
    if parameters.steps:
        program = with_steps(program, parameters.steps)
    if parameters.region:
        program = only_region(program, parameters.region)
    elif (share := set_up_share(program)) > NOTABLE_SET_UP:
        notice = f"Set-up has {share:.0%} of the compute. -p region=steps leaves it out."
        program = replace(program, notices=[*program.notices, notice])
    if parameters.buffer != "recorded":
        _move_buffers(program, parameters.buffer == "gpu")
    if (scale := parameters.compute_scale) is not None and scale != 1:
        program = scale_compute(program, scale)
    program = replace(program, notices=describe(origin, scale) + program.notices)
    return Replay(**_fields_of(program), origin=origin, parameters=parameters)


def on_machine(replay: Replay, machine: Machine, ranks_per_node: int) -> tuple[Program, Parameters]:
    """The program for this machine, and the parameters with the scale that it took."""
    program, parameters = Program(**_fields_of(replay)), replay.parameters
    if parameters.buffer == "gpu" and machine.node.gpus is None:
        raise InputError(f"buffer=gpu, but {machine.name or 'the machine'} has no GPUs (node.gpus)")
    if parameters.compute_scale is None:
        scale, reason, factors = _compute_scale(replay.origin, machine, ranks_per_node)
        parameters = replace(parameters, compute_scale=scale)
        if reason:
            notices = [reason if each == AT_HOST_SPEED else each for each in program.notices]
            compute = combined(program.uncertainty.compute, factors, UNLIKE_PROCESSORS)
            program = replace(program, rows=copied(program.rows), notices=notices)
            program.uncertainty = replace(program.uncertainty, compute=compute)
            program = scale_compute(program, scale)
    return _regroup_nodes(program, ranks_per_node), parameters


def _fields_of(program: Program) -> dict[str, Any]:
    return {each.name: getattr(program, each.name) for each in fields(Program)}


def _compute_scale(
    origin: Origin, machine: Machine, ranks_per_node: int
) -> tuple[float, str, Range]:
    """A recording does not show which rate binds, so this is the geometric mean of the ratios."""
    if origin.speed is None:
        return 1.0, "", (1, 1)
    rates = {
        "flop rate": (origin.speed.flops, machine.node.flops),
        "memory bandwidth": (origin.speed.memory_bandwidth, machine.node.memory_bandwidth),
    }
    ratios = {name: host * ranks_per_node / node for name, (host, node) in rates.items() if node}
    if not ratios:
        return 1.0, "", (1, 1)
    scale = float(f"{sqrt(min(ratios.values()) * max(ratios.values())):.3g}")
    listed = " and ".join(f"{ratio:.3g} times the {name}" for name, ratio in ratios.items())
    reason = (
        f"The trace's compute was multiplied by {scale:g}, an estimate: the recording host gave "
        f"a rank {listed} of its share of this machine's CPUs. -p compute_scale= sets it."
    )
    return scale, reason, (min(ratios.values()) / scale, max(ratios.values()) / scale)


def _move_buffers(program: Program, to_gpu: bool) -> None:
    rows = program.rows
    moved = np.isin(rows["op"], (ops.SEND, ops.RECEIVE, ops.COLLECTIVE))
    rows["flags"][moved] = rows["flags"][moved] & ~np.uint8(ops.GPU) | ops.GPU * to_gpu


def _regroup_nodes(program: Program, ranks_per_node: int) -> Program:
    """A collective among the ranks of a node takes in those of this run's node."""
    at = np.flatnonzero(program.rows["flags"] & ON_NODE)
    at = at[program.rows["op"][at] == ops.COLLECTIVE]
    if not len(at):
        return program
    rows, ranks = copied(program.rows), np.arange(program.ranks)
    ends = np.append(ranks[ranks_per_node::ranks_per_node], program.ranks)
    rows["flags"][at] &= ~np.uint8(ON_NODE)
    rows["columns"][at] |= ops.COMM_COLUMN
    rows["comm"][at], rows["peer"][at] = len(program.values), 0
    notice = (
        f"Collectives among the ranks of a node take in {min(ranks_per_node, program.ranks):,} "
        "consecutive ranks, as block mapping places them."
    )
    return replace(
        program,
        rows=rows,
        values=np.append(program.values, len(program.comm_start) - 1 + ranks // ranks_per_node),
        comm_start=np.append(program.comm_start, program.comm_start[-1] + ends),
        comm_members=np.append(program.comm_members, ranks.astype(np.int32)),
        notices=[*program.notices, notice],
    )


def scale_compute(program: Program, scale: float) -> Program:
    rows, values = program.rows, [program.values]
    compute = ((rows["op"] == ops.COMPUTE) & (rows["kind"] == 0)) | (rows["op"] == ops.WORK)
    for name, chosen in (("size", compute), ("extra", rows["op"] == ops.WORK)):
        by_rank = chosen & (rows["columns"] & COLUMN_BITS[name] > 0)
        rows[name][chosen & ~by_rank] = scaled(rows[name][chosen & ~by_rank], scale)
        # A column may serve other operands too, so each gets a scaled copy.
        columns, which = np.unique(rows[name][by_rank], return_inverse=True)
        rows[name][by_rank] = sum(map(len, values)) + which * program.ranks
        everyone = columns[:, None] + np.arange(program.ranks)
        values.append(scaled(program.values.take(everyone.ravel(), mode="clip"), scale))
    return replace(program, values=np.concatenate(values))


def scaled(amounts: NDArray[np.int64], scale: float) -> NDArray[np.int64]:
    if float(amounts.max(initial=0)) * scale >= 2**62:
        raise InputError(f"compute_scale={scale:g} makes the run too long to simulate")
    return np.rint(amounts * scale).astype(np.int64)
