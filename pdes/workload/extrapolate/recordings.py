"""Makes recordings comparable: one of each size, at one speed, with the same sites and steps."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from pdes.workload import program as ops
from pdes.workload.extrapolate.alignment import Aligned, align
from pdes.workload.extrapolate.events import write_out
from pdes.workload.extrapolate.scaling import refusing
from pdes.workload.program import Program
from pdes.workload.traces.jitter import without_jitter
from pdes.workload.traces.repeat_steps import count_steps, with_steps
from pdes.workload.traces.replay import Parameters, scale_compute
from pdes.workload.traces.sites import copied, sites_of, turns_of
from pdes.workload.traces.trace import Trace

# Recordings of one program on one host are assumed to differ by at least this much in compute.
LEAST_NOISE = 0.04


def one_of_each_size(traces: Sequence[Trace], parameters: Parameters) -> tuple[list[Trace], float]:
    """In order of size. Also the relative standard deviation of their compute from run to run."""
    traces = sorted(traces, key=lambda trace: trace.program.ranks)
    traces = [_at_speed_of(trace, traces[-1]) for trace in traces]
    sizes = [list(same) for _, same in groupby(traces, lambda trace: trace.program.ranks)]
    logs = [np.log([max(_compute_ps(trace.program), 1) for trace in same]) for same in sizes]
    squares = sum(((each - each.mean()) ** 2).sum() for each in logs)
    noise = float(np.sqrt(squares / max(len(traces) - len(sizes), 1)))
    if any(trace.origin.recorded_s for trace in traces):
        noise = max(noise, LEAST_NOISE)
    merged = [_steadied(_median_of(same), parameters) for same in sizes]
    if parameters.steps:
        usable = min(count_steps(trace.program) for trace in merged)
        merged = [
            replace(trace, program=with_steps(trace.program, parameters.steps, usable))
            for trace in merged
        ]
    return merged, noise


def _compute_ps(program: Program) -> float:
    rows = program.rows
    is_plain = (rows["op"] == ops.COMPUTE) & (rows["kind"] == 0) & (rows["columns"] == 0)
    return float(rows["size"][is_plain] @ turns_of(rows)[is_plain])


def _at_speed_of(trace: Trace, other: Trace) -> Trace:
    """The host's benchmark has noise of its own, so it is used only between processors."""
    own, wanted = trace.origin.speed, other.origin.speed
    if not own or not wanted or trace.origin.processor == other.origin.processor:
        return trace
    scale = (own.flops / wanted.flops * own.memory_bandwidth / wanted.memory_bandwidth) ** 0.5
    program = replace(trace.program, rows=copied(trace.program.rows))
    return Trace(scale_compute(program, scale), replace(trace.origin, speed=wanted))


def _median_of(repeats: list[Trace]) -> Trace:
    """Row by row among those that make the same calls as the middle one."""
    if len(repeats) == 1:
        return repeats[0]
    middle = sorted(repeats, key=lambda trace: _compute_ps(trace.program))[len(repeats) // 2]
    program, rows = middle.program, copied(middle.program.rows)
    at = np.flatnonzero((rows["op"] == ops.COMPUTE) & (rows["columns"] == 0))
    alike = [
        each.program.rows for each in repeats if np.array_equal(each.program.rows["op"], rows["op"])
    ]
    rows["size"][at] = np.median([each["size"][at] for each in alike], axis=0)
    notice = f"Compute on {program.ranks:,} ranks is the median of {len(repeats)} recordings."
    return replace(middle, program=replace(program, rows=rows, notices=[*program.notices, notice]))


def _steadied(trace: Trace, parameters: Parameters) -> Trace:
    program = trace.program
    if trace.origin.has_jitter and parameters.jitter != "keep":
        program = without_jitter(program, draws_anew=True)
    return Trace(program, replace(trace.origin, has_jitter=False))


def align_all(programs: Sequence[Program]) -> list[Aligned]:
    names = [sites_of(program).names for program in programs]
    naming = next(naming for naming in NAMINGS if _agree(names, naming))
    everyone = []
    for program, own in zip(programs, names, strict=True):
        with refusing(program.ranks):
            everyone.append(
                write_out(program, np.array([zlib.crc32(naming(name).encode()) for name in own]))
            )
    # Loops that differ from size to size can be compared only turn by turn.
    if (
        len(
            {
                each.rows["size"][each.are(ops.LOOP) & (each.rank == 0)].tobytes()
                for each in everyone
            }
        )
        > 1
    ):
        everyone = [events.unrolled() for events in everyone]
    aligned = []
    for events in everyone:
        with refusing(events.ranks):
            aligned.append(align(events))
    return aligned


# A program that is compiled for each size has other addresses in each, and maybe no symbols.
NAMINGS: list[Callable[[str], str]] = [str, lambda name: name.rpartition(" (")[0], lambda _: ""]


def _agree(names: list[list[str]], naming: Callable[[str], str]) -> bool:
    """Whether most of the sites of each recording are among those of the largest."""
    *others, last = ({naming(name) for name in own} - {""} for own in names)
    return all(bool(own) == bool(last) and 2 * len(own & last) >= len(own) for own in others)
