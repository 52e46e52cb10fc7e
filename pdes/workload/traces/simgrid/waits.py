"""Works out which requests a wait means, where SimGrid's line does not say."""

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.jit import entry
from pdes.workload.program import LARGEST_INT32
from pdes.workload.traces.calls import (
    CALL_RECEIVE,
    CALL_SEND,
    CALL_WAIT,
    CALL_WAIT_ALL,
    LISTED,
    NO_REQUEST,
    Calls,
    Mask,
    as_integers,
    number_rows,
    starts_of,
)

ALL = LARGEST_INT32  # the count of a waitall that gives none


def find_posts(calls: Calls) -> Mask:
    kind = calls.records["kind"]
    return ((kind == CALL_SEND) | (kind == CALL_RECEIVE)) & (calls.records["request"] != NO_REQUEST)


def note_old_waits(calls: Calls) -> None:
    kind = calls.records["kind"]
    is_post, is_wait = find_posts(calls), kind == CALL_WAIT
    depth = np.append(0, np.cumsum(is_post.astype(np.int64) - is_wait))
    fresh = np.union1d(calls.rank_start, np.flatnonzero(kind == CALL_WAIT_ALL))
    waits = np.flatnonzero(is_wait)
    still_open = depth[waits] - depth[fresh[np.searchsorted(fresh, waits, "right") - 1]]
    if unsure := np.count_nonzero(still_open > 1):
        calls.notices.append(
            "In SimGrid's old syntax a wait names no request. Where several were open, in "
            f"{unsure:,} of the waits, it took the newest, as SimGrid does."
        )


def narrow_waitalls(calls: Calls) -> None:
    """A waitall gives only a count, so give it a list if that leaves some request open.

    It leaves those that a later wait names, and the newest of the rest beyond its count, as far as
    later waitalls have room for them. Others were freed or tested, and are waited for here.
    """
    records = calls.records
    kind, is_post = records["kind"], find_posts(calls)
    events = np.flatnonzero(is_post | (kind == CALL_WAIT) | (kind == CALL_WAIT_ALL))
    rank, request = calls.rank_of(events), records["request"][events]
    has_waits = CALL_WAIT in kind
    key = number_rows(request, rank) if has_waits else np.zeros(len(events), np.int64)
    is_named, room = np.zeros(len(events), bool), np.zeros(len(events), np.int64)
    columns = as_integers(rank, kind[events], key, records["size"][events])
    _look_back(columns, np.zeros(len(events), np.int64), is_named, room)
    taken = np.zeros(len(events), np.int64)
    guesses, unawaited = _take(columns, is_named, room, taken)
    if guesses:
        calls.notices.append(
            f"A waitall names no requests. Where it counts fewer than were open, in {guesses:,} of "
            "them, it took the oldest."
        )
    if unawaited:
        calls.notices.append(
            f"No line waits for {unawaited:,} of the receives, so their ranks do so at the end. "
            "SimGrid writes nothing for MPI_Waitsome."
        )
    is_waitall = kind[events] == CALL_WAIT_ALL
    if not (guesses or is_named.any()) or not is_waitall.any():
        return
    queue = np.flatnonzero(is_post[events] & ~is_named)
    lengths = taken[is_waitall]
    # A rank's waitalls take the front of its queue.
    own = rank[queue]
    place = np.arange(len(queue)) - np.searchsorted(own, own)
    listed = queue[place < np.bincount(rank, taken, calls.ranks)[own]]
    starts, waitalls = starts_of(lengths)[:-1], events[is_waitall]
    records["extra"][waitalls] = len(calls.data) + starts + np.arange(len(starts))
    calls.data = np.append(calls.data, np.insert(request[listed], starts, lengths))
    records["kind"][waitalls], records["flags"][waitalls] = CALL_WAIT, LISTED


@entry
def _look_back(
    columns: tuple[Integers, ...], wanted: Integers, is_named: NDArray[np.bool_], room: Integers
) -> None:
    """Mark the posts that later waits name, and note the room that later waitalls have to spare."""
    rank, kind, key, count = columns
    spare = 0
    for at in range(len(rank) - 1, -1, -1):
        if at + 1 < len(rank) and rank[at] != rank[at + 1]:
            spare = 0
        room[at] = spare
        if kind[at] == CALL_WAIT_ALL:
            spare += count[at]
        elif kind[at] == CALL_WAIT:
            wanted[key[at]] += 1
        elif wanted[key[at]]:
            wanted[key[at]] -= 1
            is_named[at] = True
        else:
            spare = max(spare - 1, 0)


@entry
def _take(
    columns: tuple[Integers, ...], is_named: NDArray[np.bool_], room: Integers, taken: Integers
) -> tuple[int, int]:
    """Fill in how many each waitall takes. Count those that choose, and the receives left over."""
    rank, kind, _, count = columns
    queued = receives = guesses = unawaited = 0
    for at in range(len(rank)):
        if kind[at] == CALL_WAIT_ALL:
            left = min(max(queued - count[at], 0), room[at])
            taken[at], queued, receives = queued - left, left, 0
            guesses += left > 0
        elif kind[at] != CALL_WAIT and not is_named[at]:
            queued += 1
            receives += kind[at] == CALL_RECEIVE
        if at + 1 == len(rank) or rank[at] != rank[at + 1]:
            unawaited += receives
            queued = receives = 0
    return guesses, unawaited
