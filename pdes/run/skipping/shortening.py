"""Writes a program with fewer turns of its loops, in which those that are left count for more."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.run.skipping.dependencies import spread
from pdes.run.skipping.loops import Loop, Tenant
from pdes.workload import program as ops
from pdes.workload.moved_rows import moved
from pdes.workload.program import Program

MOST_WEIGHTS = 256  # a packet names its weight in one byte
MOST_STRETCHES = 4096
# Turns are timed in batches. Tenants need many, because their pace changes as others come and go.
BATCHES, BATCHES_IN_STEP = 16, 256


class TooIntricate(Exception):
    """A shortened program would need too many weights or marks."""


class Stretch(NamedTuple):
    """One pass through a shortened loop."""

    loop: Loop
    times: int  # how many passes it stands for
    # Numbers of marks: at its start, before the first batch, after each batch, and at its end.
    marks: list[int]
    warm_turns: int
    batch_turns: int
    skipped_turns: int
    is_nested: bool  # in another stretch


@dataclass(frozen=True)
class Cuts:
    turns: Mapping[Loop, int]  # that each shortened loop keeps
    # Loops that run side by side keep this share of their turns. Start times shrink with them.
    shrink: float | None = None
    # Time that each rank lets pass after a mark, by the mark's number. Only for a single job.
    pauses_ps: Mapping[int, Integers] = field(default_factory=dict)


@dataclass(frozen=True)
class Shortened:
    program: Program
    stretches: list[list[Stretch]]  # of each tenant, in the order in which they end
    dropped_waits_ps: list[int]  # how much sooner each tenant starts


class Weights(dict[int, int]):
    """Numbers the weights as they come up. A weight is how many turns one stands for."""

    def __init__(self) -> None:
        super().__init__({1: 0})

    def __missing__(self, weight: int) -> int:
        if len(self) == MOST_WEIGHTS:
            raise TooIntricate
        return self.setdefault(weight, len(self))


def shorten(program: Program, tenants: Sequence[Tenant], cuts: Cuts) -> Shortened:
    weights, first_row = Weights(), np.zeros_like(program.first_row)
    writers = [_Writer(tenant, cuts, weights) for tenant in tenants]
    parts, sources, dropped_ps, written = [], [], [], 0
    for tenant, writer in zip(tenants, writers, strict=True):
        rows, firsts, source_rows = writer.rows()
        sources.append(source_rows)
        dropped_ps.append(0)
        if cuts.shrink and program.job_start is not None and not tenant.is_idle:
            wait_ps = int(rows["size"][0])  # a merged job's first row
            rows["size"][firsts] = round(wait_ps * cuts.shrink)
            dropped_ps[-1] = wait_ps - int(rows["size"][0])
        first_row[tenant.ranks] = written + firsts[tenant.text_of_rank]
        parts.append(rows)
        written += len(rows)
    short = replace(
        program,
        rows=np.concatenate(parts).astype(ops.ROW, copy=False),
        first_row=first_row,
        locate=moved(program.locate, np.concatenate(sources)),
        marks=max(writer.marks for writer in writers),
        weights=tuple(weights),
    )
    stretches = [writer.stretches for writer in writers]
    return Shortened(_with_pauses(short, cuts.pauses_ps), stretches, dropped_ps)


def _with_pauses(program: Program, pauses_ps: Mapping[int, Integers]) -> Program:
    if not pauses_ps:
        return program
    rows = program.rows
    for column, number in enumerate(pauses_ps):
        marks = (rows["op"] == ops.MARK) & (rows["tag"] == number)
        rows["columns"][marks] = ops.EXTRA_COLUMN
        rows["extra"][marks] = len(program.values) + column * program.ranks
    return replace(program, values=np.concatenate([program.values, *pauses_ps.values()]))


class _Piece(NamedTuple):
    """Rows to copy from each text. A mark takes the place of one row."""

    first: Integers
    end: Integers
    turns: int = 0  # if it is a loop, its new count
    mark: tuple[int, int] | None = None  # its number, and that of its weight
    skipped_rows: Integers | int = 0


class _Writer:
    """Writes all the texts of one tenant at once."""

    def __init__(self, tenant: Tenant, cuts: Cuts, weights: Weights) -> None:
        self.tenant, self.cuts, self.weights = tenant, cuts, weights
        self.pieces: list[_Piece] = []
        self.stretches: list[Stretch] = []
        self.marks = self.depth = 0
        self._span(tenant.first, tenant.end, tenant.loops, 1)

    def _span(self, first: Integers, end: Integers, loops: list[Loop], times: int) -> None:
        for loop in filter(self._changes, loops):
            self.pieces.append(_Piece(first, loop.first))
            if loop in self.cuts.turns:
                self._stretch(loop, times)
            else:
                self._turns(loop, loop.turns, times)
            first = loop.last + 1
        self.pieces.append(_Piece(first, end))

    def _changes(self, loop: Loop) -> bool:
        return any(inner in self.cuts.turns for inner in loop.with_inner())

    def _turns(self, loop: Loop, count: int, times: int) -> None:
        if any(map(self._changes, loop.inner)):
            for _ in range(count):
                self._span(loop.first + 1, loop.last, loop.inner, times)
        elif count:
            self.pieces.append(_Piece(loop.first, loop.last + 1, count))

    def _stretch(self, loop: Loop, times: int) -> None:
        """Warm-up turns, timed batches that also stand for the skipped turns, and last turns."""
        if len(self.stretches) >= MOST_STRETCHES:
            raise TooIntricate
        kept, in_step = self.cuts.turns[loop], self.cuts.shrink is not None
        warm, cool = max(kept // (64 if in_step else 4), 1), kept // (64 if in_step else 16)
        batch = -(-(kept - warm - cool) // (BATCHES_IN_STEP if in_step else BATCHES))
        batches = (kept - warm - cool) // batch
        warm += (loop.turns - warm - cool) % batch  # so that whole weights add up
        each, spare = divmod((loop.turns - warm - cool) // batch, batches)
        self.depth += 1
        marks = [self._mark(times)]
        self._turns(loop, warm, times)
        for index in range(batches):
            weight = times * (each + (index >= batches - spare))
            marks.append(self._mark(weight))
            self._turns(loop, batch, weight)
        skipped = loop.turns - warm - cool - batches * batch
        marks.append(self._mark(times, skipped * loop.rows_per_turn))
        self._turns(loop, cool, times)
        marks.append(self._mark(times))
        self.depth -= 1
        self.stretches.append(Stretch(loop, times, marks, warm, batch, skipped, self.depth > 0))

    def _mark(self, weight: int, skipped_rows: Integers | int = 0) -> int:
        first, mark = self.tenant.first, (self.marks, self.weights[weight])
        self.pieces.append(_Piece(first, first + 1, mark=mark, skipped_rows=skipped_rows))
        self.marks += 1
        return self.marks - 1

    def rows(self) -> tuple[NDArray[np.void], Integers, Integers]:
        """The new texts, where each starts, and the row that each row is a copy of."""
        firsts = np.column_stack([piece.first for piece in self.pieces])
        lengths = np.column_stack([piece.end for piece in self.pieces]) - firsts
        sources = spread(firsts.ravel(), lengths.ravel())
        rows = self.tenant.program.rows[sources]
        ends = np.cumsum(lengths).reshape(lengths.shape)
        starts = ends - lengths
        for piece, start, end in zip(self.pieces, starts.T, ends.T, strict=True):
            if piece.turns:
                rows["size"][start] = rows["size"][end - 1] = piece.turns
            elif piece.mark:
                write_marks(rows, start, *piece.mark)
                rows["size"][start] = piece.skipped_rows
        return rows, starts[:, 0], sources


def write_marks(
    rows: NDArray[np.void], places: Integers, numbers: Integers | int, weights: Integers | int
) -> None:
    rows[places] = np.zeros((), ops.ROW)
    rows["op"][places], rows["tag"][places], rows["kind"][places] = ops.MARK, numbers, weights


def with_replacements(program: Program, parts: Mapping[range, NDArray[np.void]]) -> Program:
    """The program with other rows in the place of some runs of rows, each of whole loops."""
    counts = np.ones(len(program.rows), np.int64)
    for span, part in parts.items():
        counts[span.start : span.stop], counts[span.start] = 0, len(part)
    rows, places = np.repeat(program.rows, counts), np.cumsum(counts) - counts
    closes = np.flatnonzero((program.rows["op"] == ops.NEXT) & (counts > 0))
    rows["extra"][places[closes]] = places[closes] - places[closes - program.rows["extra"][closes]]
    for span, part in parts.items():
        rows[places[span.start] : places[span.start] + len(part)] = part
    locate = moved(program.locate, np.repeat(np.arange(len(counts)), counts))
    return replace(program, rows=rows, first_row=places[program.first_row], locate=locate)
