"""Pairs up the rows of a trace. Each rank must have rows of its own, with no loops or columns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.records import Array
from pdes.jit import inline, routine
from pdes.workload import program as ops
from pdes.workload.program import Program, Row
from pdes.workload.traces.record_arrays import array_of

NO_ROW = -1


class Partners(NamedTuple):
    """Tags are ignored. If that pairs rows wrongly, a shortened run shows it by its loose ends."""

    rows: Array[Row]
    start: NDArray[np.int64]  # of each rank's rows, and then their end
    # For each row:
    rank: NDArray[np.int32]
    partner: NDArray[np.int32]  # the other end of a message; in a collective, another member's row
    waiter: NDArray[np.int32]  # the row at which its rank waits for it
    # The SEND rows, by receiver and then by sender.
    sends: NDArray[np.int32]


def find_partners(program: Program) -> Partners | None:
    """None if some row's partner cannot be told without simulating."""
    rows, start = array_of(Row, program.rows), np.append(program.first_row, len(program.rows))
    rank = np.repeat(np.arange(program.ranks, dtype=np.int32), np.diff(start))
    partner, waiter = np.full(len(rows), NO_ROW, np.int32), np.arange(len(rows), dtype=np.int32)
    sends = np.empty(np.count_nonzero(rows["op"] == ops.SEND), np.int32)
    found = Partners(rows, start, rank, partner, waiter, sends)
    return found if _link(found, np.diff(program.comm_start)) else None


@routine
def _link(found: Partners, comm_sizes: NDArray[np.int64]) -> bool:
    return _link_waits(found) and _link_messages(found) and _link_collectives(found, comm_sizes)


@inline
def is_message(row: Row, op: int) -> bool:
    is_probe = op == ops.RECEIVE and row.flags & ops.PROBE != 0
    return row.op == op and row.peer != ops.NOBODY and not is_probe


@inline
def is_collective(row: Row) -> bool:
    return row.op == ops.COLLECTIVE and row.comm != ops.NOBODY


@routine
def _link_waits(found: Partners) -> bool:
    rows = found.rows
    next_wait = np.zeros(rows["request"].max() + 1, np.int64)
    for rank in range(len(found.start) - 1):
        first, last = found.start[rank], found.start[rank + 1] - 1
        for index in range(last, first - 1, -1):
            row = rows[index]
            is_sent = row.op == ops.SEND or row.op == ops.RECEIVE
            if row.op == ops.LOOP or row.op == ops.HOLD or row.op == ops.RELEASE:
                return False
            if is_sent and (
                row.peer == ops.ANY or row.flags & (ops.LIST | ops.DATAGRAM) or row.variation
            ):
                return False
            if row.op == ops.WAIT:
                next_wait[row.request] = index
            elif row.op == ops.FORK or (is_sent and row.request != ops.BLOCKING):
                wait = next_wait[row.request]
                found.waiter[index] = wait if wait > index else last
            if row.op == ops.FORK:  # of which only a non-blocking collective is understood
                if row.size != 2 or rows[index + 1].op != ops.COLLECTIVE:
                    return False
                found.waiter[index + 1] = found.waiter[index]
    return True


@routine
def _link_messages(found: Partners) -> bool:
    """The nth send from one rank to another goes with the nth receive."""
    rows, sends, ranks = found.rows, found.sends, len(found.start) - 1
    ends = np.zeros(ranks + 1, np.int64)
    for row in rows:
        if is_message(row, ops.SEND):
            ends[row.peer + 1] += 1
    starts = np.cumsum(ends)
    ends[:] = starts
    for index in range(len(rows)):
        if is_message(rows[index], ops.SEND):
            sends[ends[rows[index].peer]] = index
            ends[rows[index].peer] += 1
    sends[starts[ranks] :] = NO_ROW
    next_from = np.zeros(ranks, np.int64)
    for rank in range(ranks):
        for place in range(ends[rank] - 1, starts[rank] - 1, -1):
            next_from[found.rank[sends[place]]] = place
        left = ends[rank] - starts[rank]
        for index in range(found.start[rank], found.start[rank + 1]):
            if is_message(rows[index], ops.RECEIVE):
                peer = rows[index].peer
                place = next_from[peer]
                if not starts[rank] <= place < ends[rank] or found.rank[sends[place]] != peer:
                    return False
                found.partner[index], found.partner[sends[place]] = sends[place], index
                next_from[peer], left = place + 1, left - 1
        if left:
            return False
    return True


@routine
def _link_collectives(found: Partners, comm_sizes: NDArray[np.int64]) -> bool:
    """Join the rows of each call in a ring."""
    rows, counts = found.rows, np.zeros(len(comm_sizes), np.int64)
    for row in rows:
        if is_collective(row):
            counts[row.comm] += 1
    if (counts % np.maximum(comm_sizes, 1)).any():
        return False
    calls = counts // np.maximum(comm_sizes, 1)
    first_call, first_row = np.cumsum(calls) - calls, np.full(calls.sum(), NO_ROW, np.int64)
    caller = np.full(len(comm_sizes), NO_ROW, np.int64)
    for index in range(len(rows)):
        if is_collective(rows[index]):
            comm = rows[index].comm
            if caller[comm] != found.rank[index]:
                caller[comm], counts[comm] = found.rank[index], 0
            if counts[comm] == calls[comm]:
                return False
            call = first_call[comm] + counts[comm]
            counts[comm] += 1
            if first_row[call] == NO_ROW:
                first_row[call] = found.partner[index] = index
            first = first_row[call]
            found.partner[index], found.partner[first] = found.partner[first], index
    return True
