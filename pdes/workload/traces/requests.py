"""Ties each non-blocking operation to the wait that completes it."""

import numpy as np
from numpy.typing import NDArray

from pdes.jit import entry, inline
from pdes.workload.program import ANY, NOBODY
from pdes.workload.traces.calls import (
    ANY_OR_NOBODY,
    CANCEL,
    CANCELLED,
    COLLECTIVE,
    FREE,
    LOCAL,
    MATCHED,
    MAYBE_INACTIVE,
    NO_REQUEST,
    PERSISTENT,
    POLL,
    RECEIVE,
    SAME_CALL,
    SEND,
    START,
    UNKNOWN,
    UNSEEN,
    WAIT,
    WAIT_ALL,
    Calls,
)
from pdes.workload.traces.communicators import Communicators
from pdes.workload.traces.handles import latest, scatter

Numbers = NDArray[np.int32]
NEVER = -1  # in place of a waiter


def expand_persistent(calls: Calls, kinds: NDArray[np.uint8]) -> None:
    """Turn each START into the operation that it starts."""
    records = calls.records
    posts = np.flatnonzero((kinds >= SEND) & (kinds <= COLLECTIVE))
    persistent = (records["flags"][posts] & PERSISTENT) > 0
    uses = np.flatnonzero((kinds == START) | (kinds == WAIT))
    found = latest(
        calls.rank_start, posts, records["request"][posts], uses, records["request"][uses]
    )
    known = np.append(persistent, False)[found]
    is_start = kinds[uses] == START
    records["flags"][uses[known & ~is_start]] |= MAYBE_INACTIVE
    records["kind"][uses[~known & is_start]] = UNSEEN

    starts, definitions = uses[known & is_start], posts[found[known & is_start]]
    for name in ("kind", "variant", "comm", "peer", "tag", "size", "extra"):
        records[name][starts] = records[name][definitions]
    records["flags"][starts] |= records["flags"][definitions] & ~np.uint16(PERSISTENT)
    records["kind"][posts[persistent]] = LOCAL


def match_requests(calls: Calls, kinds: NDArray[np.uint8]) -> tuple[Numbers, int]:
    """For each operation, the first record of the call that waits for it; and how many never ran.

    A waiter is counted among its rank's records. What a wait learnt about a receive is copied back
    to it, and what cannot run changes its kind.
    """
    longest = int(np.diff(calls.rank_start).max())
    buckets = np.empty((2, 2 << min(longest.bit_length(), 19)), np.int32)
    waiter = np.empty(len(calls.records), np.int32)
    chain = np.empty(longest, np.int32)
    lost = _match(calls.records, calls.rank_start, kinds, buckets, chain, waiter)
    return waiter, lost


def settle_sources(calls: Calls, kinds: NDArray[np.uint8], comms: Communicators) -> None:
    """Decide each ANY_OR_NOBODY, by whether the rank is sent more than its other receives take."""
    peer, comm = calls.records["peer"], calls.records["comm"]
    unsettled = np.flatnonzero((kinds == RECEIVE) & (peer == ANY_OR_NOBODY))
    sends = np.flatnonzero((kinds == SEND) & (peer >= 0))
    targets = comms.members.take(comms.start[comm[sends]] + peer[sends], mode="clip")
    others = calls.rank_of(np.flatnonzero((kinds == RECEIVE) & (peer >= ANY)))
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
    records: NDArray[np.void],
    rank_start: NDArray[np.int64],
    kinds: NDArray[np.uint8],
    buckets: Numbers,
    chain: Numbers,
    waiter: Numbers,
) -> int:
    lost = 0
    for rank in range(len(rank_start) - 1):
        begin, end = rank_start[rank], rank_start[rank + 1]
        if _match_rank(records[begin:end], kinds[begin:end], buckets, chain, waiter[begin:end]):
            lost += _drop_unfinished(records[begin:end], kinds[begin:end])
    return lost


@inline
def _match_rank(
    records: NDArray[np.void],
    kinds: NDArray[np.uint8],
    buckets: Numbers,
    chain: Numbers,
    waiter: Numbers,
) -> bool:
    """Says whether some operation may have been cancelled, or never described."""
    # Open operations hang in a hash table by handle, oldest first. Those before `floor` are gone.
    slots = 2
    while slots < min(len(records), buckets.shape[1]):
        slots *= 2
    head, tail = buckets[0, :slots], buckets[1, :slots]
    head.fill(-1)
    floor, leader, doubtful = 0, NEVER, False
    for index in range(len(records)):
        record = records[index]
        kind, handle = record["kind"], record["request"]
        waiter[index], bucket = NEVER, scatter(handle, slots)
        doubtful |= kind == CANCEL or record["flags"] & CANCELLED != 0 or record["peer"] == UNKNOWN
        if not record["flags"] & SAME_CALL:
            leader = NEVER
        if SEND <= kind <= COLLECTIVE and record["comm"] == UNKNOWN:
            record["kind"] = UNSEEN
        elif SEND <= kind <= COLLECTIVE and handle != NO_REQUEST:
            chain[index] = -1
            if head[bucket] < floor:
                head[bucket] = index
            else:
                chain[tail[bucket]] = index
            tail[bucket] = index
        elif kind == WAIT_ALL:
            for post in range(floor, index):
                if waiter[post] == NEVER:
                    waiter[post] = index
            floor = index
        elif WAIT <= kind <= CANCEL:
            previous, post = -1, head[bucket]
            while post >= floor and records[post]["request"] != handle:
                previous, post = post, chain[post]
            if post < floor:
                _complete_nothing(record)
            elif kind == CANCEL:
                records[post]["flags"] |= CANCELLED
            else:
                _unlink(head, tail, chain, bucket, previous, post)
                if kind != FREE:
                    waiter[post] = leader = index if leader == NEVER else leader
                    _complete(records[post], record)
        kinds[index] = record["kind"]
    return doubtful


@inline
def _unlink(
    head: Numbers, tail: Numbers, chain: Numbers, bucket: int, previous: int, post: int
) -> None:
    if previous < 0:
        head[bucket] = chain[post]
    else:
        chain[previous] = chain[post]
    if tail[bucket] == post:
        tail[bucket] = previous


@inline
def _complete_nothing(wait: np.void) -> None:
    if wait["kind"] == WAIT:
        harmless = wait["request"] == NO_REQUEST or wait["flags"] & (MAYBE_INACTIVE | CANCELLED)
        wait["kind"] = POLL if harmless else UNSEEN


@inline
def _complete(post: np.void, wait: np.void) -> None:
    post["flags"] |= wait["flags"] & CANCELLED
    if not wait["flags"] & MATCHED:
        return
    post["flags"] &= ~CANCELLED
    if post["peer"] == UNKNOWN:
        post["variant"], post["comm"] = wait["variant"], wait["comm"]
        post["peer"], post["tag"] = wait["peer"], wait["tag"]
        post["size"], post["extra"] = wait["size"], wait["extra"]
        post["flags"] |= wait["flags"] & ~SAME_CALL
        if wait["comm"] == UNKNOWN:
            post["kind"] = wait["kind"] = UNSEEN
    elif post["kind"] == RECEIVE:
        post["peer"] = wait["peer"] if post["peer"] in (ANY, ANY_OR_NOBODY) else post["peer"]
        post["tag"] = wait["tag"] if post["tag"] == ANY else post["tag"]


@inline
def _drop_unfinished(records: NDArray[np.void], kinds: NDArray[np.uint8]) -> int:
    lost = 0
    for index in range(len(records)):
        record = records[index]
        if SEND <= record["kind"] <= COLLECTIVE and record["request"] != NO_REQUEST:
            if record["flags"] & CANCELLED:
                record["kind"] = POLL
            elif record["peer"] == UNKNOWN and record["kind"] != SEND:
                record["kind"] = UNSEEN
                lost += 1
        kinds[index] = record["kind"]
    return lost
