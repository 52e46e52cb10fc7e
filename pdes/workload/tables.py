"""Collects rows, columns, lists and communicators, and joins them into a `Program`."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdes.common.user_code import place_text
from pdes.errors import InputError
from pdes.workload.program import COLUMN_BITS, END, NEXT, ROW, Program

Integers = NDArray[np.integer]

MAX_ROWS = 5_000_000
OWN_FOLDER = str(Path(__file__).parent)


@dataclass(frozen=True)
class SourceLines:
    """A program's `locate`: the line of the app that made each row."""

    places: list[tuple[str, int]]

    def __call__(self, rank: int, row: int) -> str:
        return place_text(*self.places[row])


def caller() -> tuple[str, int]:
    """The innermost frame that belongs to the app."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_code.co_filename.startswith(OWN_FOLDER)
        or frame.f_globals.get("__name__") == "contextlib"
    ):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _starts(lengths: list[Integers]) -> NDArray[np.int64]:
    return np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int64)


class Tables:
    """One program that all ranks share, while it is being written."""

    def __init__(self, ranks: int) -> None:
        self.ranks = ranks
        self.rows: list[dict[str, int]] = []  # but a variation is a float
        self._places: list[tuple[str, int]] = []
        self._columns: dict[int, tuple[int, Integers]] = {}
        # A column's hash is its product with these: several times quicker than hashing its bytes.
        self._weights = (np.arange(1, ranks + 1) * 0x5851F42D4C957F2D >> 17) ** 3
        self._list_lengths: list[Integers] = []
        self._list_entries: list[tuple[Integers, Integers | None]] = []
        self._comm_lengths: list[Integers] = [np.array([ranks])]
        self._comm_members: list[Integers] = [np.arange(ranks)]

    def add_row(self, op: int, **operands: ArrayLike | None) -> int:
        """Append a row and return its number. An operand may have one value for each rank."""
        if len(self.rows) == MAX_ROWS:
            raise InputError(f"an app may make {MAX_ROWS:,} calls; write loops with job.repeat()")
        row = {"op": op, "columns": 0}
        for name, value in operands.items():
            values = np.asarray(value)
            if values.ndim and (values != values[0]).any():
                row["columns"] |= COLUMN_BITS[name]
                row[name] = self._column(values)
            else:
                row[name] = values.item(0)
        self.rows.append(row)
        self._places.append(caller())
        return len(self.rows) - 1

    def insert_row(self, index: int, op: int, **operands: ArrayLike | None) -> None:
        """Put a row before others of its lane."""
        self.add_row(op, **operands)
        self.rows.insert(index, self.rows.pop())
        self._places.insert(index, self._places.pop())
        for place, row in enumerate(self.rows[index + 1 :], index):
            if row["op"] == NEXT and place - row["extra"] < index:
                row["extra"] += 1

    def repeat_rows(self, first: int, end: int) -> int:
        """Append the same rows again, so that a change to one changes both. Return their start."""
        self.rows += self.rows[first:end]
        self._places += self._places[first:end]
        return len(self.rows) - (end - first)

    def drop_rows_from(self, row: int) -> None:
        del self.rows[row:], self._places[row:]

    def _column(self, values: Integers) -> int:
        """Where a column starts. Identical columns are stored once."""
        key = int(values @ self._weights)
        while key in self._columns and not np.array_equal(self._columns[key][1], values):
            key += 1
        if key not in self._columns:
            self._columns[key] = (len(self._columns) * self.ranks, values.astype(np.int64))
        return self._columns[key][0]

    def add_lists(self, lengths: Integers, peers: Integers, sizes: Integers | None) -> int:
        """Store consecutive lists and return the first one's number."""
        first = sum(map(len, self._list_lengths))
        self._list_lengths.append(lengths)
        self._list_entries.append((peers.astype(np.int32, copy=False), sizes))
        return first

    def add_comms(self, lengths: Integers, members: Integers) -> int:
        """Store consecutive communicators and return the first one's number."""
        first = sum(map(len, self._comm_lengths))
        self._comm_lengths.append(lengths)
        self._comm_members.append(members)
        return first

    def finish(self) -> Program:
        """Hand the tables over. They are left empty."""
        self.add_row(END)
        rows = np.zeros(len(self.rows), ROW)
        for name in ROW.names or ():
            rows[name] = [row.get(name, 0) for row in self.rows]
        values = np.empty(len(self._columns) * self.ranks, np.int64)
        while self._columns:
            offset, column = self._columns.popitem()[1]
            values[offset : offset + self.ranks] = column
        list_start = _starts(self._list_lengths)
        list_peers, list_sizes = self._join_lists(int(list_start[-1]))
        return Program(
            rows=rows,
            first_row=np.zeros(self.ranks, np.int64),
            comm_start=_starts(self._comm_lengths),
            comm_members=np.concatenate(self._comm_members).astype(np.int32),
            values=values,
            list_start=list_start,
            list_peers=list_peers,
            list_sizes=list_sizes,
            locate=SourceLines(self._places),
        )

    def _join_lists(self, end: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        # Each part is freed once copied, and sizes that nobody writes take no memory.
        all_peers, all_sizes = np.empty(end, np.int32), np.zeros(end, np.int64)
        while self._list_entries:
            peers, sizes = self._list_entries.pop()
            all_peers[end - len(peers) : end] = peers
            if sizes is not None:
                all_sizes[end - len(peers) : end] = sizes
            end -= len(peers)
        return all_peers, all_sizes
