"""Turns a program's marked regions into phases, and cuts a program down to one of them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from pdes.common.arrays import Integers
from pdes.errors import InputError
from pdes.workload import program as ops
from pdes.workload.program import Program
from pdes.workload.traces.calls import Mask
from pdes.workload.traces.contents import Totals
from pdes.workload.traces.sites import new_rows, spliced, turns_of
from pdes.workload.traces.time_steps import SET_UP, STAGES

NESTING = "/"
MAX_PHASES = 256
# Without the rows of a region's outside, these do nothing. They may span its edge.
STRUCTURE = (ops.END, ops.LOOP, ops.NEXT, ops.FORK, ops.WAIT, ops.HOLD, ops.RELEASE)


def follow_regions(marks: Iterable[tuple[str, bool]], phases: dict[str, int]) -> list[int]:
    """One rank's phase after each mark, which enters or leaves a region. It adds to `phases`.

    Phase 0 is outside them all. Once there are too many, a new region counts as the one round it.
    """
    inside: list[str] = []
    numbers = []
    for name, enters in marks:
        if enters:
            inside.append(name)
        elif name in inside:
            del inside[len(inside) - 1 - inside[::-1].index(name)]
        path = list(dict.fromkeys(inside))  # recursion makes no new phase
        while path and len(phases) >= MAX_PHASES and NESTING.join(path) not in phases:
            path.pop()
        numbers.append(phases.setdefault(NESTING.join(path), len(phases) + 1) if path else 0)
    return numbers


def crowding_notices(phases: Sequence[str]) -> list[str]:
    notice = f"Only the first {MAX_PHASES} regions are phases. Others count as the one round them."
    return [notice] if len(phases) > MAX_PHASES else []


def only_region(program: Program, region: str) -> Program:
    """What the ranks do in that phase and in those inside it."""
    rows = program.rows
    chosen = [f"/{region}/" in f"/{phase}/" for phase in program.phases]
    if not any(chosen):
        raise InputError(f"the trace has no region {region!r}, only {', '.join(program.phases)}")
    marks = rows["op"] == ops.PHASE
    if region in STAGES:
        stages = [number for number, phase in enumerate(program.phases) if phase in STAGES]
        marks &= np.isin(rows["size"], stages)
    inside = np.array(chosen)[_phase_of_rows(program, marks)]
    keep = inside | np.isin(rows["op"], STRUCTURE)
    program = spliced(program, keep, np.zeros(0, np.int64), new_rows(0, ops.END))
    sent, received = (_count_messages(program, op) for op in (ops.SEND, ops.RECEIVE))
    if sent != received:
        raise InputError(
            f"the region {region} cannot be replayed by itself: its ranks send {sent:,} messages "
            f"in it and receive {received:,}"
        )
    return replace(program, notices=[*program.notices, f"Only the region {region} was replayed."])


def set_up_share(program: Program) -> float:
    """Of the compute in the rows, however many ranks run each."""
    rows = program.rows
    if program.phases[0] != SET_UP:
        return 0.0
    times_ps = rows["size"] * turns_of(rows) * (rows["op"] == ops.COMPUTE)
    in_set_up = _phase_of_rows(program, rows["op"] == ops.PHASE) == 0
    return float(times_ps[in_set_up].sum() / max(times_ps.sum(), 1))


def _phase_of_rows(program: Program, marks: Mask) -> Integers:
    phase, known = np.where(marks, program.rows["size"], 0), marks.copy()
    known[program.first_row] = True
    return phase[np.maximum.accumulate(np.where(known, np.arange(len(known)), 0))]


def _count_messages(program: Program, op: int) -> int:
    totals, lengths = Totals(program), np.diff(program.list_start)
    index, code, runners = totals.runs(op, "peer")
    for at in np.flatnonzero(program.rows["flags"][index] & ops.LIST):
        lists = program.operand(index[at], "extra", totals.partnered(index[at], code[at]))
        runners[at] = lengths[lists].sum()
    is_probe = (op == ops.RECEIVE) & (program.rows["flags"][index] & ops.PROBE > 0)
    return int((totals.turns[index] * runners)[~is_probe].sum())
