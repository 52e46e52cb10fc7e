"""Gathers the larger program's columns, lists and communicators."""

from dataclasses import dataclass, field
from hashlib import sha256

import numpy as np

from pdes.common.arrays import Integers
from pdes.errors import InputError
from pdes.workload.program import Program
from pdes.workload.traces.calls import starts_of
from pdes.workload.traces.sites import Rows

MAX_TABLE_ENTRIES = 1 << 28


@dataclass
class Tables:
    ranks: int
    columns: list[Integers] = field(default_factory=list)
    column_starts: dict[bytes, int] = field(default_factory=dict)
    groups: list[Integers] = field(default_factory=list)  # each row of these is a communicator
    lists: list[tuple[Integers, Integers, Integers]] = field(default_factory=list)
    list_count: int = 0
    entries: int = 0

    def add_column(self, values: Integers) -> int:
        key = sha256(values.tobytes()).digest()
        if key not in self.column_starts:
            self._count(len(values))
            self.column_starts[key] = len(self.columns) * self.ranks
            self.columns.append(values)
        return self.column_starts[key]

    def add_communicators(self, groups: Integers) -> Integers:
        """Each rank's, after those of the world."""
        self._count(groups.size)
        comm = np.empty(self.ranks, np.int64)
        comm[groups] = 1 + sum(map(len, self.groups)) + np.arange(len(groups))[:, None]
        self.groups.append(groups)
        return comm

    def add_lists(self, lengths: Integers, peers: Integers, sizes: Integers) -> int:
        """Returns the number of the first."""
        self._count(len(peers))
        self.lists.append((lengths, peers, sizes))
        self.list_count += len(lengths)
        return self.list_count - len(lengths)

    def _count(self, entries: int) -> None:
        self.entries += entries
        if self.entries > MAX_TABLE_ENTRIES:
            raise InputError(f"it needs more than {MAX_TABLE_ENTRIES:,} table entries, the limit")

    def program(self, rows: Rows, first_row: Integers) -> Program:
        nothing, groups = np.zeros(0, np.int64), [np.arange(self.ranks)[None], *self.groups]
        lengths, peers, sizes = map(np.concatenate, zip((nothing,) * 3, *self.lists, strict=True))
        return Program(
            rows=rows,
            first_row=first_row,
            comm_start=starts_of(np.concatenate([np.full(*table.shape) for table in groups])),
            comm_members=np.concatenate([table.ravel() for table in groups]).astype(np.int32),
            values=np.concatenate([nothing, *self.columns]),
            list_start=starts_of(lengths),
            list_peers=peers.astype(np.int32),
            list_sizes=sizes,
        )


def scaled(amounts: np.ndarray, factors: np.ndarray | float) -> Integers:
    """Nothing shrinks to zero, since an empty collective sends no messages."""
    result = np.rint(amounts * factors).clip(amounts > 0, 2.0**62).astype(np.int64)
    return np.where(factors == 1, amounts.astype(np.int64), result)
