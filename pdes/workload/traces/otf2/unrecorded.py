"""Accounts for the calls of which Score-P writes too little to replay them.

Most have only an enter and a leave: persistent collectives, partitioned messages, MPI_Isendrecv,
probes and matched receives, and before version 8 the non-blocking collectives. So have their waits.
"""

import re

import numpy as np

from pdes.common.arrays import Integers
from pdes.workload.program import WORLD
from pdes.workload.traces import calls as kinds
from pdes.workload.traces.additions import Addition, insert
from pdes.workload.traces.calls import (
    NO_REQUEST,
    SAME_CALL,
    Calls,
    Mask,
    by_value,
    number_rows,
    occurrences,
)
from pdes.workload.traces.handles import latest

# Their records name only the callers' side of what they wait for.
MISLEADING = "comm_(spawn|accept|connect|join|disconnect)"
WAITING_TO_FREE = "comm_disconnect"
POSTS = "i(?!ntercomm)|r(put|get|accumulate)|start"
OTHER_POSTS = "file_i|grequest_start|(buffer|comm|session)_iflush|comm_idup"


def count_unrecorded(calls: Calls) -> None:
    kind = calls.records["kind"]
    # These have no known neighbours. A wait for one then finds no open request, and is counted too.
    kind[named(calls, "i?neighbor_", kinds.CALL_COLLECTIVE)] = kinds.CALL_UNSEEN
    kind[named(calls, MISLEADING)] = kinds.CALL_UNSEEN
    kind[named(calls, WAITING_TO_FREE)] = kinds.CALL_UNMODELLED
    persistent = named(calls, r"\w+_init", kinds.CALL_UNSEEN)
    starts = named(calls, "start", kinds.CALL_LOCAL)
    kind[starts[follows(calls, persistent, starts)]] = kinds.CALL_UNSEEN
    # MPI_Startall may start one of these beside others that have records.
    mixed = named(calls, "startall")
    posts = np.union1d(
        named(calls, POSTS, kinds.CALL_UNSEEN), mixed[follows(calls, persistent, mixed)]
    )
    if len(named(calls, "isendrecv|i?mrecv", kinds.CALL_UNSEEN)):
        drop_unpaired(calls)
    settle_probes(calls)
    keep_waits(calls, posts, kinds.CALL_UNSEEN)
    keep_waits(calls, named(calls, OTHER_POSTS, kinds.CALL_UNMODELLED), kinds.CALL_UNMODELLED)


def named(calls: Calls, pattern: str, kind: int | None = None) -> Integers:
    """The records of the calls whose names start so, after MPI_."""
    fits = np.array([bool(re.match(f"mpi_({pattern})", name.lower())) for name in calls.names])
    index = np.flatnonzero(fits[calls.records["name"]]) if fits.any() else np.zeros(0, np.int64)
    return index if kind is None else index[calls.records["kind"][index] == kind]


def last_before(calls: Calls, earlier: Integers, index: Integers) -> Integers:
    """For each record, the last of `earlier` that its rank made before it, or -1."""
    last = np.append(earlier, -1)[np.searchsorted(earlier, index) - 1]
    return np.where(last >= calls.rank_start[calls.rank_of(index)], last, -1)


def follows(calls: Calls, earlier: Integers, index: Integers) -> Mask:
    return last_before(calls, earlier, index) >= 0


def keep_waits(calls: Calls, posts: Integers, kept: int) -> None:
    """The waits for these operations have no records either, and keep their time as they do."""
    if not len(posts):
        return
    records = calls.records
    empty = named(calls, "wait|test|request_get_status", kinds.CALL_POLL)
    records["kind"][empty[follows(calls, posts, empty)]] = kept
    # If no empty wait follows a post, it ended among others in the next wait for several.
    answered = last_before(calls, posts, named(calls, "wait|test", kept))
    several = named(calls, "(wait|test)(all|some)", kinds.CALL_WAIT)
    post, first = np.unique(last_before(calls, posts, several), return_index=True)
    hosts = several[first[(post >= 0) & ~np.isin(post, answered)]]
    added = records[hosts]
    added["kind"], added["flags"], added["request"], added["comm"] = kept, 0, NO_REQUEST, WORLD
    records["flags"][hosts] |= SAME_CALL
    insert(calls, Addition(hosts - 1, added))


def completions(calls: Calls, posts: Integers) -> Integers:
    """The record that describes each receive or collective: its own, or that of its wait."""
    records = calls.records
    waits = np.flatnonzero(records["kind"] == kinds.CALL_WAIT)
    found = latest(
        calls.rank_start, posts, records["request"][posts], waits, records["request"][waits]
    )
    described = posts.copy()
    described[found[found >= 0]] = waits[found >= 0]
    return np.where(records["peer"][posts] == kinds.UNKNOWN, described, posts)


def settle_probes(calls: Calls) -> None:
    """An empty MPI_Probe waited for the message that its rank receives next, if it does so next."""
    records, probes = calls.records, named(calls, "m?probe", kinds.CALL_POLL)
    if not len(probes):
        return
    kind = records["kind"]
    acts = np.flatnonzero(
        (kind == kinds.CALL_FINISH) | ((kind >= kinds.CALL_UNSEEN) & (kind != kinds.CALL_PHASE))
    )
    following = acts[np.searchsorted(acts, probes)]  # every rank has a FINISH
    receives = np.flatnonzero(kind == kinds.CALL_RECEIVE)
    known = kind[following] == kinds.CALL_RECEIVE
    kind[probes] = kinds.CALL_UNSEEN
    source = completions(calls, receives)[np.searchsorted(receives, following[known])]
    is_described = records["peer"][source] >= 0
    probes, source = probes[known][is_described], source[is_described]
    for name in ("comm", "peer", "tag"):
        records[name][probes] = records[name][source]
    kind[probes] = kinds.CALL_RECEIVE
    records["flags"][probes] |= kinds.PROBES


def drop_unpaired(calls: Calls) -> None:
    """A message of which only one end has a record cannot be replayed, so that end is UNSEEN."""
    records = calls.records
    kind = records["kind"]
    takes = (records["flags"] & kinds.PROBES == 0) | (records["request"] != NO_REQUEST)
    sends = np.flatnonzero(kind == kinds.CALL_SEND)
    receives = np.flatnonzero((kind == kinds.CALL_RECEIVE) & takes)
    index, described = np.append(sends, receives), np.append(sends, completions(calls, receives))
    known = records["peer"][described] >= 0
    index, described = index[known], described[known]
    comm, peer = records["comm"][described], records["peer"][described].astype(np.int64)
    rank, is_send = calls.rank_of(index), kind[index] == kinds.CALL_SEND
    for handle, part in by_value(comm, np.arange(len(index))):
        if handle in calls.communicators:
            peer[part] = calls.communicators[handle].take(peer[part], mode="clip")
    peer[comm == kinds.SELF] = rank[comm == kinds.SELF]
    ends = np.where(is_send, rank, peer), np.where(is_send, peer, rank)
    channel = number_rows(comm, records["tag"][described], *ends)
    side = 2 * channel + is_send
    counts = np.bincount(side, minlength=2 * len(side))
    kind[index[occurrences(side) >= counts[side ^ 1]]] = kinds.CALL_UNSEEN
