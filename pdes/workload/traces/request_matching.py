"""Ties each non-blocking operation to the wait that completes it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.common.records import Array
from pdes.jit import entry, inline
from pdes.workload.program import ANY, NOBODY
from pdes.workload.traces.calls import (
    ANY_OR_NOBODY,
    CALL_CANCEL,
    CALL_COLLECTIVE,
    CALL_FREE,
    CALL_LOCAL,
    CALL_POLL,
    CALL_RECEIVE,
    CALL_SEND,
    CALL_START,
    CALL_UNSEEN,
    CALL_WAIT,
    CALL_WAIT_ALL,
    CANCELLED,
    LISTED,
    MATCHED,
    MAYBE_INACTIVE,
    NO_REQUEST,
    PERSISTENT,
    PROBES,
    SAME_CALL,
    UNKNOWN,
    Call,
    Calls,
)
from pdes.workload.traces.communicator_tracking import Communicators
from pdes.workload.traces.handles import latest, scatter
from pdes.workload.traces.record_arrays import array_of

Numbers = NDArray[np.int32]
NEVER = -1  # in place of a waiter


class Open(NamedTuple):
    """A rank's open operations: a hash table by handle, with each bucket's oldest first."""

    head: Numbers
    tail: Numbers
    chain: Numbers  # by record: the next in its bucket


class Started(NamedTuple):
    """Each start of a persistent request, and the record that made the request."""

    starts: Integers
    definitions: Integers


def expand_persistent(calls: Calls, kinds: NDArray[np.uint8]) -> Started:
    """Turn each START into the operation that it starts."""
    records = calls.records
    # Once freed, a handle may come back from a call that is not modelled.
    posts = np.flatnonzero(
        ((kinds >= CALL_SEND) & (kinds <= CALL_COLLECTIVE)) | (kinds == CALL_FREE)
    )
    persistent = (records["flags"][posts] & PERSISTENT) > 0
    uses = np.flatnonzero((kinds == CALL_START) | (kinds == CALL_WAIT))
    found = latest(
        calls.rank_start, posts, records["request"][posts], uses, records["request"][uses]
    )
    known = np.append(persistent, False)[found]
    is_start = kinds[uses] == CALL_START
    records["flags"][uses[known & ~is_start]] |= MAYBE_INACTIVE
    records["kind"][uses[~known & is_start]] = CALL_UNSEEN

    starts, definitions = uses[known & is_start], posts[found[known & is_start]]
    for name in ("kind", "variant", "comm", "peer", "tag", "size", "extra"):
        records[name][starts] = records[name][definitions]
    records["flags"][starts] |= records["flags"][definitions] & ~np.uint16(PERSISTENT)
    records["kind"][posts[persistent]] = CALL_LOCAL
    return Started(starts, definitions)


def match_requests(calls: Calls, kinds: NDArray[np.uint8]) -> tuple[Numbers, int]:
    """For each operation, the first record of the call that waits for it; and how many never ran.

    A waiter is counted among its rank's records. What a wait learnt about a receive is copied back
    to it, and what cannot run changes its kind.
    """
    longest = int(np.diff(calls.rank_start).max())
    buckets = np.empty((2, 2 << min(longest.bit_length(), 19)), np.int32)
    table = Open(buckets[0], buckets[1], np.empty(longest, np.int32))
    waiter = np.empty(len(calls.records), np.int32)
    records = array_of(Call, calls.records)
    return waiter, _match(records, calls.rank_start, calls.data, kinds, table, waiter)


def settle_sources(calls: Calls, kinds: NDArray[np.uint8], comms: Communicators) -> None:
    """Decide each ANY_OR_NOBODY, by whether the rank is sent more than its other receives take."""
    peer, comm = calls.records["peer"], calls.records["comm"]
    receives = (kinds == CALL_RECEIVE) & (calls.records["flags"] & PROBES == 0)
    unsettled = np.flatnonzero(receives & (peer == ANY_OR_NOBODY))
    sends = np.flatnonzero((kinds == CALL_SEND) & (peer >= 0))
    targets = comms.members.take(comms.start[comm[sends]] + peer[sends], mode="clip")
    others = calls.rank_of(np.flatnonzero(receives & (peer >= ANY)))
    ranks = calls.rank_of(unsettled)
    sent, taken, unsure = (
        np.bincount(some, minlength=calls.ranks)[ranks] for some in (targets, others, ranks)
    )
    calls.refuse(
        unsettled[(taken < sent) & (sent < taken + unsure)],
        "the tracer wrote MPI_ANY_SOURCE and MPI_PROC_NULL alike, and this rank uses both; "
        "record the program with `pdes record`",
    )
    peer[unsettled] = np.where(sent > taken, ANY, NOBODY)


@entry
def _match(
    records: Array[Call],
    rank_start: Integers,
    data: Integers,
    kinds: NDArray[np.uint8],
    room: Open,
    waiter: Numbers,
) -> int:
    lost = 0
    for rank in range(len(rank_start) - 1):
        begin, end, slots = rank_start[rank], rank_start[rank + 1], 2
        while slots < min(end - begin, len(room.head)):
            slots *= 2
        table = Open(room.head[:slots], room.tail[:slots], room.chain)
        table.head.fill(-1)
        rank_records: Array[Call] = records[begin:end]  # type: ignore[assignment]
        if _match_rank(rank_records, data, kinds[begin:end], table, waiter[begin:end]):
            lost += _drop_unfinished(rank_records, kinds[begin:end])
    return lost


@inline
def _match_rank(
    records: Array[Call],
    data: Integers,
    kinds: NDArray[np.uint8],
    table: Open,
    waiter: Numbers,
) -> bool:
    """Says whether some operation may have been cancelled, or never described."""
    floor, leader, doubtful = 0, NEVER, False  # operations before `floor` are no longer open
    for index in range(len(records)):
        record = records[index]
        kind, flags = record.kind, record.flags
        doubtful |= kind == CALL_CANCEL or flags & CANCELLED != 0 or record.peer == UNKNOWN
        waiter[index], leader = NEVER, leader if flags & SAME_CALL else NEVER
        if CALL_SEND <= kind <= CALL_COLLECTIVE and record.comm == UNKNOWN:
            record.kind = CALL_UNSEEN
        elif CALL_SEND <= kind <= CALL_COLLECTIVE and record.request != NO_REQUEST:
            _append(table, floor, index, record.request)
        elif kind == CALL_WAIT_ALL:
            for post in range(floor, index):
                if waiter[post] == NEVER:
                    waiter[post] = index
            floor = index
        elif kind == CALL_WAIT:
            for number in range(data[record.extra] if flags & LISTED else 1):
                handle = data[record.extra + 1 + number] if flags & LISTED else record.request
                post = _find(table, floor, records, handle, True)
                if post >= floor:
                    waiter[post] = leader = index if leader == NEVER else leader
                    _complete(records[post], record)
                elif handle != NO_REQUEST and not flags & (MAYBE_INACTIVE | CANCELLED):
                    record.kind = CALL_UNSEEN
        elif CALL_FREE <= kind <= CALL_CANCEL:
            post = _find(table, floor, records, record.request, kind == CALL_FREE)
            if post >= floor and kind == CALL_CANCEL:
                records[post].flags |= CANCELLED
        kinds[index] = record.kind
    return doubtful


@inline
def _append(table: Open, floor: int, post: int, handle: int) -> None:
    bucket = scatter(handle, len(table.head))
    if table.head[bucket] < floor:
        table.head[bucket] = post
    else:
        table.chain[table.tail[bucket]] = post
    table.tail[bucket], table.chain[post] = post, -1


@inline
def _find(table: Open, floor: int, records: Array[Call], handle: int, remove: bool) -> int:
    """The oldest open operation with this handle, or else a number below `floor`."""
    bucket = scatter(handle, len(table.head))
    previous, post = -1, int(table.head[bucket])
    while post >= floor and records[post].request != handle:
        previous, post = post, table.chain[post]
    if remove and post >= floor:
        if previous < 0:
            table.head[bucket] = table.chain[post]
        else:
            table.chain[previous] = table.chain[post]
        if table.tail[bucket] == post:
            table.tail[bucket] = previous
    return post


@inline
def _complete(post: Call, wait: Call) -> None:
    post.flags |= wait.flags & CANCELLED
    if not wait.flags & MATCHED:
        return
    post.flags = int(post.flags) & ~CANCELLED
    if post.peer == UNKNOWN:
        post.variant, post.comm = wait.variant, wait.comm
        post.peer, post.tag = wait.peer, wait.tag
        post.size, post.extra = wait.size, wait.extra
        post.flags |= int(wait.flags) & ~SAME_CALL
        if wait.comm == UNKNOWN:
            post.kind = wait.kind = CALL_UNSEEN
    elif post.kind == CALL_RECEIVE:
        post.peer = wait.peer if post.peer in (ANY, ANY_OR_NOBODY) else post.peer
        post.tag = wait.tag if post.tag == ANY else post.tag


@inline
def _drop_unfinished(records: Array[Call], kinds: NDArray[np.uint8]) -> int:
    lost = 0
    for index in range(len(records)):
        record = records[index]
        if CALL_SEND <= record.kind <= CALL_COLLECTIVE and record.request != NO_REQUEST:
            if record.flags & CANCELLED:
                record.kind = CALL_POLL
            elif record.peer == UNKNOWN and record.kind != CALL_SEND:
                record.kind = CALL_UNSEEN
                lost += 1
        kinds[index] = record.kind
    return lost
