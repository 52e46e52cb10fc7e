"""The loops of a program, and which of them can be shortened without leaving work open."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.mpi.layout import survey
from pdes.run.skipping.dependencies import Dependencies, Groups, spread
from pdes.workload import program as ops
from pdes.workload.program import Program


class Tenant:
    """One job of a program. Ranks that start at one row run one *text*."""

    def __init__(self, program: Program, ranks: slice, end_rows: NDArray[np.integer]) -> None:
        self.program, self.ranks = program, ranks
        self.first, sharer, self.text_of_rank = np.unique(
            program.first_row[ranks], return_index=True, return_inverse=True
        )
        self.end = end_rows[ranks][sharer].astype(np.int64)
        self.size = ranks.stop - ranks.start
        self.is_idle = bool((self.end - self.first == 1).all())
        self.brackets = self._brackets()
        self.loops = self._nest()

    def _brackets(self) -> Integers:
        """The LOOP and NEXT rows of each text. There are none unless all texts agree on them."""
        rows = self.program.rows[self.first[0] : self.end[-1]]
        found = self.first[0] + np.flatnonzero((rows["op"] == ops.LOOP) | (rows["op"] == ops.NEXT))
        starts, ends = np.searchsorted(found, self.first), np.searchsorted(found, self.end)
        if not np.ptp(ends - starts):
            table = found[starts[:, None] + np.arange(ends[0] - starts[0])]
            if not any(np.ptp(self.program.rows[n][table], axis=0).any() for n in ("op", "size")):
                return table
        return np.zeros((len(self.first), 0), np.int64)

    def _nest(self) -> list[Loop]:
        outermost: list[Loop] = []
        inside: list[Loop] = []
        self.times = [1.0]  # how often the rows after each bracket run
        for rows in self.brackets.T:
            row = self.program.rows[rows[0]]
            if row["op"] == ops.LOOP:
                parent = inside[-1] if inside else None
                inside.append(Loop(self, parent, int(row["size"]), rows, rows))
                (parent.inner if parent else outermost).append(inside[-1])
            else:
                inside.pop().last = rows
            self.times.append(inside[-1].times if inside else 1.0)
        return outermost

    def all_loops(self) -> Iterator[Loop]:
        for loop in self.loops:
            yield from loop.with_inner()

    def rows_between(self, first: Integers, end: Integers) -> tuple[Integers, Integers]:
        """Every row of a span of each text, and the text that it belongs to."""
        return spread(first, end - first), np.repeat(np.arange(len(first)), end - first)

    def times_of(self, rows: Integers, texts: Integers) -> NDArray[np.float64]:
        """How often each of some rows runs."""
        passed = np.searchsorted(self.brackets.ravel(), rows) - texts * self.brackets.shape[1]
        return np.array(self.times)[passed]

    def dependencies(self, first: Integers, end: Integers) -> Dependencies:
        rows, texts = self.rows_between(first, end)
        times = self.times_of(rows, texts)
        return Dependencies(self.program, self.ranks, self.text_of_rank, rows, texts, times)


@dataclass(eq=False)
class Loop:
    tenant: Tenant
    outer: Loop | None
    turns: int
    first: Integers  # its LOOP row in each text
    last: Integers  # and its NEXT row
    inner: list[Loop] = field(default_factory=list)

    @property
    def times(self) -> float:
        """How often its body runs in all."""
        return self.turns * (self.outer.times if self.outer else 1.0)

    @property
    def outermost(self) -> Loop:
        return self.outer.outermost if self.outer else self

    def with_inner(self) -> Iterator[Loop]:
        yield self
        for loop in self.inner:
            yield from loop.with_inner()

    @cached_property
    def body(self) -> NDArray[np.void]:
        return self.tenant.program.rows[self.tenant.rows_between(self.first, self.last)[0]]

    @cached_property
    def rows_per_turn(self) -> Integers:
        """For each text. Random draws follow a count of rows, which skipped turns must advance."""
        rows, texts = self.tenant.rows_between(self.first, self.last)
        op = self.body["op"]
        forks = np.cumsum((op == ops.FORK).astype(int) - (op == ops.END))
        is_counted = forks - (op == ops.FORK) + (op == ops.END) == 0
        is_counted &= (
            (op != ops.LOOP) & (op != ops.NEXT) & ((op != ops.STEPS) | (self.body["tag"] == 0))
        )
        times = self.tenant.times_of(rows, texts) / self.times
        return np.rint(np.bincount(texts, times * is_counted)).astype(np.int64)

    @cached_property
    def dependencies(self) -> Dependencies:
        return self.tenant.dependencies(self.first, self.last)

    @cached_property
    def parties(self) -> Groups:
        """The ranks that meet at any time from this loop on."""
        return self.tenant.dependencies(self.outermost.first, self.tenant.end).groups

    @cached_property
    def is_relayed(self) -> bool:
        """Whether some ranks may start it only after others have finished it, as in a chain."""
        if len(self.dependencies.circles.sizes) == 1:
            return False
        if len(self.tenant.first) > 1:  # even one collective may be on both sides of the loop
            return True
        return not self.tenant.dependencies(self.tenant.first, self.first).is_balanced

    @property
    def is_random(self) -> bool:
        body = self.body
        is_drawn = (body["op"] == ops.COMPUTE) & (body["flags"] & ops.EXPONENTIAL > 0)
        return bool(body["variation"].any() or is_drawn.any())

    @property
    def has_random_sizes(self) -> bool:
        return bool(self.body["variation"][self.body["op"] == ops.SEND].any())

    @cached_property
    def is_closed(self) -> bool:
        """Whether a turn finishes what it starts, so that no work piles up outside the loop."""
        body = self.body
        is_datagram = (body["op"] == ops.SEND) & (body["flags"] & ops.DATAGRAM > 0)
        if is_datagram.any() or np.isin(body["op"], (ops.HOLD, ops.RELEASE)).any():
            return False
        started, awaited = self._requests(self.first, self.last)
        started_before, awaited_before = self._requests(self.tenant.first, self.first)
        still_open = {
            key for key, row in started_before.items() if row > awaited_before.get(key, -1)
        }
        # A loop on a forked lane also fails here, since the lane's own request is open.
        return (started.keys() | still_open) <= awaited.keys() and self.dependencies.is_balanced

    def _requests(self, first: Integers, end: Integers) -> tuple[dict[int, int], dict[int, int]]:
        """The last row of a span that starts each request of each text, and that waits for it."""
        rows, texts = self.tenant.rows_between(first, end)
        op, request = (self.tenant.program.rows[name][rows] for name in ("op", "request"))
        keys = (texts << 32) + request
        starts = np.isin(op, (ops.SEND, ops.RECEIVE, ops.FORK, ops.HOLD)) & (request >= 0)
        started, awaited = (
            dict(zip(keys[chosen].tolist(), rows[chosen].tolist(), strict=True))
            for chosen in (starts, op == ops.WAIT)
        )
        return started, awaited


def find_tenants(program: Program) -> list[Tenant]:
    starts = [0, program.ranks] if program.job_start is None else program.job_start.tolist()
    end_rows = survey(program).layouts["end_row"]
    return [
        Tenant(program, slice(*ends), end_rows) for ends in zip(starts, starts[1:], strict=False)
    ]
