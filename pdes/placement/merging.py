"""Joins several jobs' programs into one, in which each job keeps its own communicators."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.collective_kinds import Collective
from pdes.mpi.layout import survey
from pdes.workload import program as ops
from pdes.workload.program import COLUMN_BITS, Program

WAITING_PHASE = "before its start"
PROLOGUE_ROWS = 2

Locate = Callable[[int, int], str]  # never a closure, since a program is pickled for its workers


class Offsets(NamedTuple):
    """Where a job's numbers start in the merged program."""

    rank: int
    comm: int
    list: int
    phase: int
    value: int


def merge(programs: Sequence[Program], names: Sequence[str], starts_ps: Sequence[int]) -> Program:
    """The jobs' ranks follow each other in order. The last row is an END that no rank runs."""
    parts, at = [], Offsets(rank=0, comm=1, list=0, phase=1, value=0)
    for program, start_ps in zip(programs, starts_ps, strict=True):
        end_rows = survey(program).layouts["end_row"]
        part = _delayed(_shifted(program, at), end_rows, start_ps, at.phase)
        parts.append(part)
        sizes = part.ranks, len(part.comm_start) - 1, len(part.list_start) - 1, len(part.phases)
        at = Offsets(*np.add(at, (*sizes, len(part.values))).tolist())
    job_start = np.cumsum([0, *(part.ranks for part in parts)])
    row_start = np.cumsum([0, *(len(part.rows) for part in parts)])

    def starts(table: str, *first_sizes: int) -> NDArray[np.int64]:
        sizes = [np.diff(getattr(part, table)) for part in parts]
        return np.cumsum(np.concatenate([[0, *first_sizes], *sizes]))

    first_rows = np.concatenate([part.first_row for part in parts])
    members = [np.arange(at.rank, dtype=np.int32), *(part.comm_members for part in parts)]
    finders = [part.locate for part in parts]
    phases = [f"{names[job]}: {phase}" for job, part in enumerate(parts) for phase in part.phases]
    return Program(
        rows=np.concatenate([*(part.rows for part in parts), np.zeros(1, ops.ROW)]).astype(ops.ROW),
        first_row=first_rows + np.repeat(row_start[:-1], np.diff(job_start)),
        comm_start=starts("comm_start", at.rank),
        comm_members=np.concatenate(members),
        values=np.concatenate([part.values for part in parts]),
        list_start=starts("list_start"),
        list_peers=np.concatenate([part.list_peers for part in parts]),
        list_sizes=np.concatenate([part.list_sizes for part in parts]),
        phases=[WAITING_PHASE, *phases],
        locate=partial(_locate_in_job, finders, list(names), job_start, row_start),
        job_start=job_start,
    )


def _locate_in_job(
    finders: list[Locate | None],
    names: list[str],
    job_start: NDArray[np.int64],
    row_start: NDArray[np.int64],
    rank: int,
    row: int,
) -> str:
    job = int(np.searchsorted(job_start, rank, "right")) - 1
    find, own_rank = finders[job], rank - job_start[job]
    place = f": {find(own_rank, row - row_start[job])}" if find else ""
    return f"rank {own_rank} of job {names[job]}{place}"


def _locate_source(find: Locate, source: NDArray[np.int64], rank: int, row: int) -> str:
    return find(rank, max(int(source[row]), 0))


def only(merged: Program, ranks: slice) -> Program:
    """The merged program with the other jobs idle. Ranks keep their numbers and random draws."""
    first_row = np.full(merged.ranks, len(merged.rows) - 1)
    first_row[ranks] = merged.first_row[ranks]
    start = first_row.min()
    end = merged.first_row[ranks.stop :].min(initial=len(merged.rows))
    rows = np.zeros_like(merged.rows)
    rows[start:end] = merged.rows[start:end]
    # Every rank keeps accounts for every phase, which many jobs would make slow.
    is_phase = rows["op"] == ops.PHASE
    rows["size"][is_phase] = rows["columns"][is_phase] = 0
    return replace(merged, rows=rows, first_row=first_row, phases=[WAITING_PHASE])


def _shifted(program: Program, at: Offsets) -> Program:
    """The program with its ranks, communicators, lists and phases renumbered."""
    rows, values = program.rows.copy(), [program.values]
    op = rows["op"]
    messages, collectives = (op == ops.SEND) | (op == ops.RECEIVE), op == ops.COLLECTIVE
    for name, chosen, offset in (
        ("peer", messages, at.rank),
        ("comm", messages | collectives, at.comm),
        ("extra", (messages | collectives) & (rows["flags"] & ops.LIST > 0), at.list),
        ("tag", collectives & (rows["kind"] == Collective.ALLTOALLV), at.list),
        ("size", op == ops.PHASE, at.phase),
    ):
        in_column = rows["columns"] & COLUMN_BITS[name] > 0
        # Negative operands are not numbers but meanings, such as ANY.
        rows[name][chosen & ~in_column & (rows[name] >= 0)] += offset
        rows[name][in_column] += at.value - at.rank
        if offset and (chosen & in_column).any():
            # One column may serve as a peer and as a size, so each use gets its own copy.
            rows[name][chosen & in_column] += len(values) * len(program.values)
            values.append(np.where(program.values >= 0, program.values + offset, program.values))
    return replace(
        program,
        rows=rows,
        values=np.concatenate(values),
        comm_members=program.comm_members + at.rank,
        list_peers=program.list_peers + at.rank,
    )


def _delayed(
    program: Program, end_rows: NDArray[np.integer], start_ps: int, first_phase: int
) -> Program:
    """The program with each rank first waiting for its start, then entering its first phase."""
    firsts, sharer, code = np.unique(program.first_row, return_index=True, return_inverse=True)
    lengths = end_rows[sharer] - firsts + PROLOGUE_ROWS
    new_firsts = np.cumsum(lengths) - lengths
    source = np.arange(lengths.sum()) + np.repeat(firsts - PROLOGUE_ROWS - new_firsts, lengths)
    prologue = np.zeros(PROLOGUE_ROWS, ops.ROW)
    prologue["op"], prologue["size"] = (ops.COMPUTE, ops.PHASE), (start_ps, first_phase)
    prologue["flags"][0] = ops.IDLE
    rows = program.rows.take(source, mode="clip")
    rows[new_firsts[:, None] + np.arange(PROLOGUE_ROWS)] = prologue
    find = program.locate
    return replace(
        program,
        rows=rows,
        first_row=new_firsts[code],
        locate=partial(_locate_source, find, source) if find else None,
    )
