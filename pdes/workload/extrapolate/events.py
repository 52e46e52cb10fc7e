"""A program written out rank by rank, with no columns and no lists of peers."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Floats, Integers
from pdes.common.collective_kinds import Collective
from pdes.errors import InputError
from pdes.workload import program as ops
from pdes.workload.check import segment_ends
from pdes.workload.forms import FORMS
from pdes.workload.program import COLUMN_BITS, NOBODY, Program
from pdes.workload.traces.additions import are_for_locks
from pdes.workload.traces.calls import Index, Mask, spread
from pdes.workload.traces.keys import grouped, numbered
from pdes.workload.traces.sites import Rows, brackets, loop_rows, sites_of, turns_of
from pdes.workload.traces.trace import ON_NODE

MAX_EVENTS = 100_000_000
NONE = -1


@dataclass(frozen=True)
class Events:
    """Each rank's rows, in order of rank. Loops stay loops.

    Communicator numbers past the program's own are private copies of them, in the same order.
    """

    program: Program
    rows: Rows
    rank: Integers
    source_row: Integers
    site: Integers  # a number that is the same in every recording, or 0 if it is not known
    notices: tuple[str, ...] = ()

    @property
    def ranks(self) -> int:
        return self.program.ranks

    @cached_property
    def op(self) -> NDArray[np.uint8]:
        return np.ascontiguousarray(self.rows["op"])

    def are(self, *kinds: int) -> Mask:
        return np.logical_or.reduce([self.op == kind for kind in kinds])

    def are_collective(self, *kinds: Collective) -> Mask:
        return self.are(ops.COLLECTIVE) & np.isin(self.rows["kind"], kinds)

    @cached_property
    def turns(self) -> Floats:
        return turns_of(self.rows)

    def take(self, old: Integers) -> "Events":
        rows, rank = self.rows.take(old), self.rank[old]
        relink(rows, rank)
        return replace(
            self, rows=rows, rank=rank, source_row=self.source_row[old], site=self.site[old]
        )

    def unrolled(self) -> "Events":
        return self.take(unrolling(self.rows, self.are(ops.LOOP)))

    def members(self, comm: int) -> NDArray[np.int32]:
        start = self.program.comm_start
        comm %= len(start) - 1
        return self.program.comm_members[start[comm] : start[comm + 1]]

    def width(self, index: Index) -> Integers:
        """The size of these rows' communicators."""
        return np.diff(self.program.comm_start).take(self.rows["comm"][index], mode="wrap")

    def call(self, index: int) -> str:
        """Such as "the send at halo (comm.c:12)". With no site, its place in the trace serves."""
        row, sites = int(self.source_row[index]), sites_of(self.program)
        name = {ops.SEND: "send", ops.RECEIVE: "receive"}.get(self.op[index], "call")
        if self.op[index] == ops.COLLECTIVE:
            name = Collective(self.rows["kind"][index]).name.lower()
        place = sites.names[sites.of_row[row]] or sites(int(self.rank[index]), row)
        return f"the {name} at {place}"


def write_out(program: Program, site_numbers: Integers | None = None) -> Events:
    """`site_numbers` has one for each name among the program's sites."""
    events = _resolve_columns(program)
    if site_numbers is not None:
        events = replace(events, site=site_numbers[sites_of(program).of_row[events.source_row]])
    # A replay finds the ranks of each node for itself.
    on_node = events.are(ops.COLLECTIVE) & (events.rows["flags"] & ON_NODE > 0)
    events.rows["comm"][on_node] = ops.WORLD
    if (events.are(ops.SEND) & (events.rows["flags"] & ops.DATAGRAM > 0)).any():
        raise InputError("it is open-loop traffic, which no rank receives")
    listed = events.are(ops.SEND, ops.RECEIVE) & (events.rows["flags"] & ops.LIST > 0)
    idle = events.are(ops.SEND, ops.RECEIVE) & (events.rows["peer"] == NOBODY)
    idle |= events.are(ops.COLLECTIVE) & (events.rows["comm"] == NOBODY)
    # A probe cannot be paired with a send, so the receive after it does the waiting.
    idle |= events.are(ops.RECEIVE) & (events.rows["flags"] & ops.PROBE > 0)
    # Pairing would fix the order in which ranks get a lock, and so invent waits.
    if (locks := are_for_locks(events.rows)).any():
        idle |= locks
        events = replace(events, notices=("Exclusive locks were left out, with their waits.",))
    counts = np.where(idle, 0, 1)
    counts[listed & ~idle] = np.diff(program.list_start)[events.rows["extra"][listed & ~idle]]
    events, old, position = _repeat(events, counts)
    at = np.flatnonzero(listed[old])
    _take_entries(events, at, program.list_start[events.rows["extra"][at]] + position[at])
    return _simplify_alltoallv(events)


def _resolve_columns(program: Program) -> Events:
    last_rows = segment_ends(program.rows["op"], program.rows["size"])
    lengths = last_rows[np.searchsorted(last_rows, program.first_row)] + 1 - program.first_row
    check_count(lengths)
    rank, position = spread(lengths)
    source_row = program.first_row[rank] + position
    rows = program.rows.take(source_row)  # several times faster than indexing
    for name, bit in COLUMN_BITS.items():
        at = np.flatnonzero(rows["columns"] & bit)
        rows[name][at] = program.values[rows[name][at] + rank[at]]
    rows["columns"] = 0
    return Events(program, rows, rank, source_row, np.zeros(len(rows), np.int64))


def check_count(counts: Integers | Floats) -> None:
    if counts.sum() > MAX_EVENTS:
        raise InputError(f"it has {counts.sum():,.0f} operations, over the limit of {MAX_EVENTS:,}")


def _repeat(events: Events, counts: Integers) -> tuple[Events, Integers, Integers]:
    """Each row so many times. Also each new row's old number, and which copy it is."""
    check_count(counts)
    old, position = spread(counts)
    return events.take(old), old, position


def relink(rows: Rows, rank: Integers) -> None:
    """Give each loop and lane its length again, after rows have come or gone."""
    op = rows["op"]
    closes = (op == ops.NEXT) | ((op == ops.END) & np.append(rank[1:] == rank[:-1], False))
    starts, ends = brackets((op == ops.LOOP) | (op == ops.FORK), closes)
    is_loop = op[starts] == ops.LOOP
    rows["extra"][ends[is_loop]] = (ends - starts)[is_loop]
    rows["size"][starts[~is_loop]] = (ends - starts)[~is_loop]


def unrolling(rows: Rows, wanted: Mask) -> Integers:
    """The rows to take, to write out the loops whose LOOP rows are `wanted`."""
    index = np.arange(len(rows))
    while wanted[index].any():
        starts, ends = loop_rows(rows.take(index))
        chosen = np.flatnonzero(wanted[index[starts]])
        chosen = chosen[np.argsort(starts[chosen])]
        outermost = chosen[ends[chosen] == np.maximum.accumulate(ends[chosen])]
        cuts = np.stack([starts[outermost], ends[outermost]], axis=1).ravel()
        first = np.append(0, cuts + 1)
        lengths, copies = np.append(cuts, len(index)) - first, np.ones(len(first), np.int64)
        copies[1::2] = rows["size"][index[starts[outermost]]]
        check_count(lengths * copies.astype(float))
        piece = np.repeat(np.arange(len(first)), copies)
        run, position = spread(lengths[piece])
        index = index[first[piece][run] + position]
    return index


def _take_entries(events: Events, index: Integers, entries: Integers) -> None:
    events.rows["peer"][index] = events.program.list_peers[entries]
    events.rows["size"][index] = events.program.list_sizes[entries]
    events.rows["flags"][index] &= ~np.uint8(ops.LIST)
    events.rows["extra"][index] = 0


def _simplify_alltoallv(events: Events) -> Events:
    """One among most pairs becomes an even all-to-all, and a sparse one becomes its messages."""
    index = np.flatnonzero(events.are_collective(Collective.ALLTOALLV))
    if not len(index):
        return events
    rows, start = events.rows, events.program.list_start
    sends, comm = rows["extra"][index], rows["comm"][index]
    call = grouped(comm, numbered(events.rank[index], comm))
    sums = np.concatenate([[0], np.cumsum(events.program.list_sizes, dtype=float)])
    pairs = np.bincount(call, np.diff(start)[sends])[call]
    total = np.bincount(call, np.diff(sums[start])[sends])[call]
    possible = events.width(index) * (events.width(index) - 1)
    dense = 2 * pairs > possible
    even = index[dense]
    rows["kind"][even], rows["size"][even] = Collective.ALLTOALL, (total / possible.clip(1))[dense]
    rows["flags"][even] &= ~np.uint8(ops.LIST)
    rows["extra"][even] = rows["tag"][even] = 0
    notices = [
        f"Each alltoallv among {which} pairs of ranks became {what}."
        for which, what, happened in (
            ("most", "an alltoall of its mean block", dense),
            ("few", "messages between neighbours", ~dense),
        )
        if happened.any()
    ]
    return _as_messages(replace(events, notices=(*events.notices, *notices)), index[~dense])


def _as_messages(events: Events, index: Integers) -> Events:
    """Replace each of these all-to-all rows with its receives, its sends and a wait."""
    start, rows = events.program.list_start, events.rows
    sources, sends = np.diff(start)[rows["tag"][index]], np.diff(start)[rows["extra"][index]]
    lane = np.where(rows["op"][index - 1] == ops.FORK, rows["peer"][index - 1], 0)
    rows["request"][index] = max(rows["request"].max(), 0) + 1 + lane
    rows["comm"][index] += len(events.program.comm_start) - 1
    counts = np.ones(len(rows), np.int64)
    counts[index] = sources + sends + 1
    events, old, position = _repeat(events, counts)
    rows = events.rows
    at = np.flatnonzero(np.isin(old, index))
    call, position = np.searchsorted(index, old[at]), position[at]
    receiving, waiting = position < sources[call], position == sources[call] + sends[call]
    first = np.where(receiving, start[rows["tag"][at]], start[rows["extra"][at]] - sources[call])
    _take_entries(events, at[~waiting], (first + position)[~waiting])
    rows["op"][at] = np.select([receiving, waiting], [ops.RECEIVE, ops.WAIT], ops.SEND)
    rows["flags"][at] &= ~np.uint8(sum(FORMS.values()))  # in a message these bits mean other things
    rows["kind"][at] = rows["tag"][at] = rows["flags"][at[waiting]] = rows["comm"][at[waiting]] = 0
    return events
