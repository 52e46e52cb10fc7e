"""Each row's call site, and the edits of a program's rows that keep it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.workload import program as ops
from pdes.workload.program import ROW, Program
from pdes.workload.traces.calls import Mask

Rows = NDArray[np.void]


@dataclass(frozen=True)
class Sites:
    """A program's `locate` that also knows the place in the source that made each row.

    Compute belongs to the call that follows it. Name 0 is empty, for a site that is not known.
    """

    names: list[str]
    of_row: NDArray[np.int32]
    locate: Callable[[int, int], str] | None = None
    source_row: Integers | None = None  # the row that `locate` knows, if rows have moved since

    def __call__(self, rank: int, row: int) -> str:
        source = row if self.source_row is None else int(self.source_row[row])
        place = self.locate(rank, source) if self.locate else ""
        return ", ".join(filter(None, [self.names[self.of_row[row]], place])) or f"row {row}"

    def take(self, old: Integers) -> "Sites":
        source_row = old if self.source_row is None else self.source_row[old]
        return replace(self, of_row=self.of_row[old], source_row=source_row)


def sites_of(program: Program) -> Sites:
    if isinstance(program.locate, Sites):
        return program.locate
    return Sites([""], np.zeros(len(program.rows), np.int32), program.locate)


def new_rows(count: int, op: int, **operands: int | Integers) -> Rows:
    rows = np.zeros(count, ROW)
    rows["op"], rows["request"] = op, ops.BLOCKING
    for name, value in operands.items():
        rows[name] = value
    return rows


def copied(rows: Rows) -> Rows:
    return rows.view(np.uint8).copy().view(ROW)  # as bytes, which is faster


def splice(rows: Rows, keep: Mask, at: Integers, added: Rows) -> tuple[Rows, Integers, Integers]:
    """The kept rows, with each added one before the row that `at` names, in their order.

    Also, for each new row: the old row that it is or stands before, and its number among the added
    ones, or -1. Loops and lanes stay whole.
    """
    kept = np.flatnonzero(keep)
    order = np.argsort(np.concatenate([at, kept]), kind="stable")
    old, number = np.concatenate([at, kept])[order], np.where(order < len(at), order, -1)
    rows = np.concatenate([added.view(np.uint8), rows.take(kept).view(np.uint8)])
    rows = rows.view(ROW).take(order)
    forks = np.flatnonzero((rows["op"] == ops.FORK) & (number < 0))
    ends = np.searchsorted(old, old[forks] + rows["size"][forks], "right") - 1
    rows["size"][forks] = ends - forks
    starts, ends = loop_rows(rows)
    rows["extra"][ends] = ends - starts
    return rows, old, number


def spliced(
    program: Program, keep: Mask, at: Integers, added: Rows, like: Integers | None = None
) -> Program:
    """`splice` for a program. An added row has the site of the row that `like` or `at` names."""
    rows, old, number = splice(program.rows, keep, at, added)
    first_row = np.searchsorted(old, program.first_row)
    if like is not None:
        old[number >= 0] = like[number[number >= 0]]
    return replace(program, rows=rows, first_row=first_row, locate=sites_of(program).take(old))


def loop_rows(rows: Rows) -> tuple[Integers, Integers]:
    """Each LOOP row, and its NEXT."""
    return brackets(rows["op"] == ops.LOOP, rows["op"] == ops.NEXT)


def brackets(opens: Mask, closes: Mask) -> tuple[Integers, Integers]:
    """Each row that opens something, and the one that closes it."""
    marks = np.flatnonzero(opens | closes)
    depth = np.cumsum(np.where(closes[marks], -1, 1)) + closes[marks]
    paired = marks[np.argsort(depth, kind="stable")]
    return paired[::2], paired[1::2]


def turns_of(rows: Rows) -> NDArray[np.float64]:
    """How often each row runs."""
    step = (rows["op"] == ops.LOOP).astype(np.int8) - (rows["op"] == ops.NEXT)
    return np.rint(np.exp2(np.cumsum(step * np.log2(np.where(step, rows["size"], 1)))))
