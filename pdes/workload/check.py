"""Refuses a program that could send a kernel out of bounds. Kernels trust whatever passes."""

from collections.abc import Iterator
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from pdes.common.collective_kinds import Collective
from pdes.common.limits import MAX_RANKS
from pdes.errors import InputError
from pdes.workload import program as ops
from pdes.workload.program import (
    ANY,
    COLUMN_BITS,
    LARGEST_INT32,
    MAX_COUNT,
    MAX_SLOTS,
    NOBODY,
    V_FORMS,
    Program,
)
from pdes.workload.tables import Integers

Mask = NDArray[np.bool_]

MAX_BYTES = 1 << 50
MAX_COLLECTIVE_BYTES = 1 << 60  # a size times the members
MAX_VARIATION = 10
CHUNK = 1 << 20  # values looked at in one go
BLOCK = 1 << 14  # rows that fit the processor's cache
NARROW_FIELDS = ("op", "flags", "columns", "kind")
WIDE_FIELDS = ("comm", "peer", "tag", "request", "variation", "size")
TYPES = {
    "rows": ops.ROW,
    "first_row": np.int64,
    "comm_start": np.int64,
    "comm_members": np.int32,
    "values": np.int64,
    "list_start": np.int64,
    "list_peers": np.int32,
    "list_sizes": np.int64,
}


def check_program(program: Program) -> None:
    """Raise InputError, naming the place, unless the program is safe to interpret."""
    _check_tables(program)
    rows = _Rows(program)
    _check_nesting(rows)
    _check_columns(rows)
    _check_operands(rows)
    _check_requests(rows)
    _check_collectives(rows)


def segment_ends(op: Integers, size: Integers) -> Integers:
    """The rows at which ranks stop: each END that does not close a forked lane."""
    ends, forks = op == ops.END, np.flatnonzero(op == ops.FORK)
    ends[forks + size[forks]] = False
    return np.flatnonzero(ends)


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise InputError(f"the workload is malformed: {problem}")


def _within(values: NDArray[np.number], low: float, high: float) -> bool:
    return not values.size or bool(low <= values.min() and values.max() <= high)


def _divides(starts: Integers, entries: Integers) -> bool:
    ends_right = len(starts) and starts[0] == 0 and starts[-1] == len(entries)
    return bool(ends_right and (starts[1:] >= starts[:-1]).all())


def _check_tables(program: Program) -> None:
    for name, dtype in TYPES.items():
        table = getattr(program, name)
        is_right = isinstance(table, np.ndarray) and table.ndim == 1 and table.dtype == dtype
        _require(is_right, f"its table `{name}` has the wrong type")
    ranks, rows = program.ranks, program.rows
    _require(1 <= ranks <= MAX_RANKS, f"it has {ranks:,} ranks, not 1 to {MAX_RANKS:,}")
    _require(len(rows) and rows["op"][-1] == ops.END, "its last row is not END")
    _require(_within(program.first_row, 0, len(rows) - 1), "a rank starts outside the rows")
    _require(len(program.phases), "it has no phases")
    _require(0 <= program.window_ps[0] <= program.window_ps[1] <= MAX_COUNT, "a bad time window")

    members, starts = program.comm_members, program.comm_start
    _require(_divides(starts, members), "communicators do not divide their table")
    _require(_within(members, 0, ranks - 1), "a communicator has a member that is no rank")
    world = members[: starts[1]] if len(starts) > 1 else members
    _require(np.array_equal(world, np.arange(ranks)), "communicator 0 is not all ranks in order")

    _require(_divides(program.list_start, program.list_peers), "lists do not divide their table")
    _require(len(program.list_sizes) == len(program.list_peers), "lists lack sizes or peers")
    _require(_within(program.list_peers, 0, ranks - 1), "a list has a peer that is no rank")
    _require(_within(program.list_sizes, 0, MAX_BYTES), "a list has a negative or absurd size")


def _spans(starts: Integers, lengths: Integers) -> Iterator[tuple[Integers, Integers]]:
    """Every index of many ranges, with the number of its range, about CHUNK at a time."""
    ends = np.cumsum(lengths)
    cuts = np.unique(np.searchsorted(ends, np.arange(0, lengths.sum(), CHUNK), side="right"))
    for first, last in zip(cuts, [*cuts[1:], len(ends)], strict=False):
        owner = np.repeat(np.arange(first, last), lengths[first:last])
        flat = np.arange(ends[first] - lengths[first], ends[last - 1])
        yield (
            owner,
            flat + (starts[first:last] - ends[first:last] + lengths[first:last])[owner - first],
        )


def _survey(rows: NDArray[np.void]) -> tuple[Integers, dict[str, NDArray[np.number]]]:
    """Copies of the one-byte fields, and the least and greatest value of each other field.

    It goes block by block, so that the rows come from memory only once.
    """
    narrow = np.empty((len(NARROW_FIELDS), len(rows)), np.uint8)
    found: dict[str, list[np.generic]] = {name: [] for name in WIDE_FIELDS}
    for start in range(0, len(rows), BLOCK):
        block = rows[start : start + BLOCK]
        for copy, name in zip(narrow, NARROW_FIELDS, strict=True):
            copy[start : start + BLOCK] = block[name]
        for name, extremes in found.items():
            values = np.ascontiguousarray(block[name])
            extremes += values.min(), values.max()
    return narrow, {name: np.array([np.min(some), np.max(some)]) for name, some in found.items()}


class _Rows:
    """A program's rows, and the ranks that run each. Rows up to a rank's END form a segment."""

    def __init__(self, program: Program) -> None:
        self.program = program
        narrow, self.extremes = _survey(program.rows)
        self.op, self.flags, self.columns, self.kind = narrow
        self.forks = np.flatnonzero(self.op == ops.FORK)

    def __getitem__(self, name: str) -> Integers:
        return self.kind if name == "kind" else self.program.rows[name]

    @cached_property
    def last_rows(self) -> Integers:
        return segment_ends(self.op, self["size"])

    def segment(self, rows: Integers) -> Integers:
        return np.searchsorted(self.last_rows, rows)

    @cached_property
    def runners(self) -> tuple[Integers, Integers, Integers]:
        """Ranks in order of segment, and where each segment's ranks start and how many they are."""
        segment = self.segment(self.program.first_row)
        counts = np.bincount(segment, minlength=len(self.last_rows))
        return np.argsort(segment, kind="stable"), np.cumsum(counts) - counts, counts

    def uses(self, chosen: Mask, *names: str) -> Iterator[tuple[Integers, Integers]]:
        """Each (row, rank) that runs a chosen row. Of shared rows alike in `names`, only one."""
        ranks, starts, counts = self.runners
        rows = np.flatnonzero(chosen)
        shared = counts[self.segment(rows)] > 1
        if shared.any():
            alike = rows[shared]
            bits = self.columns[alike] & sum(COLUMN_BITS.get(name, 0) for name in names)
            keys = np.array([self.segment(alike), bits, *(self[name][alike] for name in names)])
            order = np.lexsort(keys)
            differs = np.append(True, np.diff(keys[:, order]).any(axis=0))
            rows = np.sort(np.concatenate([rows[~shared], alike[order[differs]]]))
        segment = self.segment(rows)
        for owner, index in _spans(starts[segment], counts[segment]):
            yield rows[owner], ranks[index]

    def refuse(
        self,
        wrong: Mask,
        problem: str,
        rows: Integers | None = None,
        ranks: Integers | None = None,
        values: Integers | None = None,
    ) -> None:
        """Fail at the first wrong entry, if any. `problem` has a {} for its value."""
        if not wrong.any():
            return
        at = int(np.argmax(wrong))
        row = at if rows is None else int(rows[at])
        if ranks is None:
            starts = self.program.first_row
            rank = int(np.argmax(np.where(starts <= row, starts, -1)))
        else:
            rank = int(ranks[at])
        locate = self.program.locate
        place = locate(rank, row) if locate else f"row {row}"
        problem = problem.format(None if values is None else f"{values[at]:,}")
        raise InputError(f"{place}: rank {rank} has {problem}")

    def limit(
        self,
        chosen: Mask,
        name: str,
        what: str,
        low: int,
        high: int,
        also: tuple[int, ...] = (),
    ) -> None:
        """Require an operand of the chosen rows to be in a range, or one of `also`."""
        if not chosen.any():
            return
        problem = f"{what} of {{}}; it must be from {low:,} to {high:,}"

        def outside(values: Integers) -> Mask:
            wrong = (values < low) | (values > high)
            for special in also:
                wrong &= values != special
            return wrong

        in_column = self.columns & COLUMN_BITS.get(name, 0) > 0
        # Most often, every row of any kind has this operand in range.
        lowest = low - 1 if low - 1 in also else low
        if name not in self.extremes or not _within(self.extremes[name], lowest, high):
            plain = np.flatnonzero(chosen & ~in_column)
            values = self[name][plain]
            self.refuse(outside(values), problem, plain, values=values)
        for rows, ranks in self.uses(chosen & in_column, name):
            values = self.program.operand(rows, name, ranks)
            self.refuse(outside(values), problem, rows, ranks, values)

    def are(self, *kinds: int) -> Mask:
        return reduce(np.logical_or, (self.op == kind for kind in kinds))


def _check_nesting(rows: _Rows) -> None:
    """Loops and lanes must nest like brackets, and ranks must start and end outside them."""
    op, size, count = rows.op, rows["size"], len(rows.op)
    rows.refuse(op > ops.RELEASE, "an unknown operation, number {}", values=op)
    pauses = np.flatnonzero(rows.are(ops.COMPUTE, ops.WORK) & (rows.flags & ops.IDLE > 0))
    rows.refuse(rows["tag"][pauses] != 0, "a pause with a tag", pauses)
    fixed = rows.are(ops.LOOP, ops.NEXT, ops.FORK, ops.PHASE, ops.HOLD)
    rows.refuse(fixed & (rows.columns > 0), "a column where only a number can be")
    forks = rows.forks
    rows.refuse((size[forks] < 1) | (size[forks] >= count - forks), "a lane with no END", forks)
    rows.refuse(op[forks + size[forks]] != ops.END, "a lane with no END", forks)

    step = rows.are(ops.LOOP, ops.FORK).astype(np.int8) - (op == ops.NEXT)
    step[forks + size[forks]] = -1
    brackets = np.flatnonzero(step != 0)
    depths = np.append(0, np.cumsum(step[brackets]))  # before each bracket, and after the last
    stops = np.flatnonzero((op == ops.END) & (step == 0))
    unbalanced = "a loop or lane that does not close where it should"
    rows.refuse(depths[1:] < 0, unbalanced, brackets)
    rows.refuse(depths[np.searchsorted(brackets, stops)] != 0, unbalanced, stops)
    _require(depths[-1] == 0 and step[-1] == 0, "its last lane or loop is left open")
    first = rows.program.first_row
    inside = depths[np.searchsorted(brackets, first)] != 0
    rows.refuse(inside, "a start inside a loop or lane", first)

    level = depths[1:] + (step[brackets] < 0)
    order = np.argsort(level, kind="stable")
    opens, closes = brackets[order[::2]], brackets[order[1::2]]
    is_loop = op[opens] == ops.LOOP
    loop_matches = (rows["extra"][closes] == closes - opens) & (size[closes] == size[opens])
    matches = np.where(
        is_loop, loop_matches & (op[closes] == ops.NEXT), size[opens] == closes - opens
    )
    rows.refuse(~matches, unbalanced, opens)

    turns = np.where(
        op[brackets] == ops.END, 1, np.where(op[brackets] == ops.FORK, 1, size[brackets])
    )
    rows.refuse(turns < 1, "a loop of {} turns", brackets, values=turns)
    # Logarithms in fixed point, rounded up, so that each NEXT takes off just what its LOOP added.
    bits = np.cumsum(np.ceil(np.log2(turns) * 2**24).astype(np.int64) * step[brackets])
    rows.refuse(bits >= 62 * 2**24, "loops that run 2^62 times or more", brackets)


def _check_columns(rows: _Rows) -> None:
    ranks, starts, counts = rows.runners
    with_columns = np.flatnonzero(rows.columns > 0)
    with_columns = with_columns[counts[rows.segment(with_columns)] > 0]
    segment = rows.segment(with_columns)
    lowest, highest = ranks[starts[segment]], ranks[starts[segment] + counts[segment] - 1]
    for name, bit in COLUMN_BITS.items():
        offset = rows[name][with_columns]
        outside = (offset < -lowest) | (offset >= len(rows.program.values) - highest)
        in_column = rows.columns[with_columns] & bit > 0
        rows.refuse(in_column & outside, f"a column of {name} outside the table", with_columns)


def _check_operands(rows: _Rows) -> None:
    program = rows.program
    last_rank, last_list = program.ranks - 1, len(program.list_start) - 2
    sends, receives, collectives = map(rows.are, (ops.SEND, ops.RECEIVE, ops.COLLECTIVE))
    datagrams, listed = sends & (rows.flags & ops.DATAGRAM > 0), rows.flags & ops.LIST > 0
    drawn = (NOBODY, ops.RANDOM_PEER) if program.ranks > 1 else (NOBODY,)
    rows.limit(sends & ~datagrams, "peer", "a destination", 0, last_rank, (NOBODY,))
    rows.limit(datagrams, "peer", "a destination", 0, last_rank, drawn)
    rows.limit(receives, "peer", "a source", 0, last_rank, (NOBODY, ANY))
    rows.limit(sends, "tag", "a tag", 0, LARGEST_INT32)
    rows.limit(receives, "tag", "a tag", 0, LARGEST_INT32, (ANY,))
    last_comm = len(program.comm_start) - 2
    rows.limit(sends | receives, "comm", "a communicator number", 0, last_comm)
    rows.limit(collectives, "comm", "a communicator number", 0, last_comm, (NOBODY,))
    rows.limit(collectives, "kind", "a collective number", 0, max(Collective))
    rows.limit(sends | collectives | rows.are(ops.COPY), "size", "a size in bytes", 0, MAX_BYTES)
    rows.limit(rows.are(ops.COMPUTE), "size", "a time in picoseconds", 0, MAX_COUNT)
    rows.limit(rows.are(ops.WORK), "size", "a flop count", 0, MAX_COUNT)
    rows.limit(rows.are(ops.WORK), "extra", "memory traffic", 0, MAX_COUNT)
    rows.limit(rows.are(ops.PHASE), "size", "a phase number", 0, len(program.phases) - 1)
    rows.limit(rows.are(ops.HOLD), "size", "a count of releases", 0, LARGEST_INT32)
    rows.limit((sends | receives | collectives) & listed, "extra", "a list number", 0, last_list)
    pairwise = collectives & (rows["kind"] == Collective.ALLTOALLV)
    rows.refuse(pairwise & ~listed, "an alltoallv without lists")
    rows.limit(pairwise, "tag", "a list number", 0, last_list)
    if not _within(rows.extremes["variation"], 0, MAX_VARIATION):
        variation = rows["variation"]
        plausible = (variation >= 0) & (variation <= MAX_VARIATION)
        rows.refuse(~plausible, f"a variation of {{}}, not 0 to {MAX_VARIATION}", values=variation)


def _check_requests(rows: _Rows) -> None:
    messages, forks = rows.are(ops.SEND, ops.RECEIVE), rows.are(ops.FORK)
    others = rows.are(ops.WAIT, ops.FORK, ops.HOLD, ops.RELEASE)
    rows.limit(messages, "request", "a request number", 0, MAX_SLOTS, (ops.BLOCKING,))
    rows.limit(others, "request", "a request number", 0, MAX_SLOTS)
    rows.limit(forks, "peer", "a lane number", 1, MAX_SLOTS)
    rows.limit(forks, "tag", "a processor number", 0, MAX_SLOTS, (ops.OWN_PROCESSOR,))
    counts = rows.runners[2]
    firsts = np.append(0, rows.last_rows[:-1] + 1)
    numbered = [(messages | others, "request", "requests")]
    numbered += [(forks, "peer", "lanes"), (forks, "tag", "processors")] if forks.any() else []
    for chosen, name, what in numbered:
        if int(rows.extremes[name][1]) * rows.program.ranks <= MAX_SLOTS:
            continue
        largest = np.maximum.reduceat(np.where(chosen, rows[name], 0), firsts)
        _require(counts @ largest <= MAX_SLOTS, f"its ranks number over {MAX_SLOTS:,} {what}")

    lane = rows.segment(rows.forks).astype(np.int64) << 32 | rows["peer"][rows.forks]
    order = np.argsort(lane, kind="stable")
    changes = (np.diff(lane[order]) == 0) & (np.diff(rows["request"][rows.forks[order]]) != 0)
    rows.refuse(changes, "a lane number that is used with two requests", rows.forks[order[1:]])


def _check_collectives(rows: _Rows) -> None:
    program = rows.program
    comm_size, list_length = np.diff(program.comm_start), np.diff(program.list_start)
    comm_of_entry = np.repeat(np.arange(len(comm_size)), comm_size)
    memberships = np.sort(comm_of_entry * program.ranks + program.comm_members)
    _require(np.diff(memberships).all(), "a communicator holds a rank twice")

    def strangers(comm: Integers, ranks: Integers) -> Mask:
        keys = comm * program.ranks + ranks
        return memberships[np.searchsorted(memberships[:-1], keys)] != keys

    def calls(chosen: Mask, *names: str) -> Iterator[tuple[Integers, ...]]:
        for row, rank in rows.uses(chosen, "comm", *names):
            comm = program.operand(row, "comm", rank)
            row, rank, comm = (array[comm != NOBODY] for array in (row, rank, comm))
            yield row, rank, comm, *(program.operand(row, name, rank) for name in names)

    collectives = rows.are(ops.COLLECTIVE)
    for row, rank, comm, root, size in calls(collectives, "peer", "size"):
        rows.refuse(strangers(comm, rank), "no place in communicator {}", row, rank, comm)
        outside = (root < 0) | (root >= comm_size[comm])
        rows.refuse(outside, "a root of {}, outside its communicator", row, rank, root)
        too_large = size > MAX_COLLECTIVE_BYTES // comm_size[comm]
        rows.refuse(too_large, "a collective too large to count: {} bytes", row, rank, size)

    listed = collectives & (rows.flags & ops.LIST > 0)
    pairwise = listed & (rows["kind"] == Collective.ALLTOALLV)
    uneven = listed & ~pairwise
    if uneven.any():
        rows.refuse(uneven & ~np.isin(rows["kind"], V_FORMS), "a list on a collective of one size")
    for row, rank, comm, number in calls(uneven, "extra"):
        lengths = list_length[number]
        problem = "{} block sizes, not one for each member"
        rows.refuse(lengths != comm_size[comm], problem, row, rank, lengths)

    known = np.full(program.ranks, NOBODY)
    for name in ("extra", "tag"):
        for row, rank, comm, number in calls(pairwise, name):
            for owner, entry in _spans(program.list_start[number], list_length[number]):
                # One known communicator of each rank settles most entries without a search.
                comms = np.unique(comm[owner[0] : owner[-1] + 1])
                for index, member in _spans(program.comm_start[comms], comm_size[comms]):
                    known[program.comm_members[member]] = comms[index]
                peer = program.list_peers[entry]
                unsure = known[peer] != comm[owner]
                owner, peer = owner[unsure], peer[unsure]
                problem = "an alltoallv with rank {}, outside its communicator"
                rows.refuse(strangers(comm[owner], peer), problem, row[owner], rank[owner], peer)
