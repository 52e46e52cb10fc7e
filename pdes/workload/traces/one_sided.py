"""Turns one-sided calls into messages, whose other ends their targets never wrote down.

A target posts its end when the epoch opens, and waits for it when the epoch closes. Epochs lie
between MPI_Win_post and MPI_Win_wait, or else between two calls that all the window's ranks make
together. Windows on one communicator share their epochs, but each has its own locks.
"""

import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.common.collective_kinds import Collective
from pdes.workload.program import ANY, NOBODY, SYNCHRONOUS, WORLD
from pdes.workload.traces import calls as kinds
from pdes.workload.traces.additions import (
    LOCK_HANDLES,
    LOCK_TAGS,
    PULL_TAG,
    PUSH_TAG,
    WINDOW_HANDLES,
    Addition,
    after,
    insert,
    joined,
    moved,
)
from pdes.workload.traces.calls import NO_REQUEST, Calls, Column, Index, by_value, number_rows
from pdes.workload.traces.handles import NONE, latest
from pdes.workload.traces.request_matching import NEVER


class Action(IntEnum):
    OTHER = 0  # it stays unmodelled
    PUT = 1
    GET = 2
    ATOMIC = 3
    LOCK = 4  # its peer is NOBODY unless it is exclusive
    FENCE = 5
    FLUSH = 6
    UNLOCK = 7
    START = 8
    COMPLETE = 9
    POST = 10
    WAIT = 11


ACTIONS = {
    "r?(put|accumulate)": Action.PUT,
    "r?get": Action.GET,
    "r?get_accumulate|fetch_and_op|compare_and_swap": Action.ATOMIC,
    "win_lock(_all)?": Action.LOCK,
    "win_(create.*|allocate.*|free|fence)": Action.FENCE,
    "win_(flush.*|unlock_all)": Action.FLUSH,
    "win_unlock": Action.UNLOCK,
    "win_start": Action.START,
    "win_complete": Action.COMPLETE,
    "win_post": Action.POST,
    "win_(wait|test)": Action.WAIT,
}


class Epochs(NamedTuple):
    """The records at which origins and targets open them, and at which targets close them."""

    starts: Index
    posts: Index
    closes: Index
    handle: int  # of the targets' requests


class Flushed(NamedTuple):
    """Transfers with requests of their own, and the next call that completes each in any case."""

    transfers: Index
    ends: Index


def action_of(name: str) -> Action:
    bare = name.lower().removeprefix("mpi_").removesuffix("_c")
    return next(
        (it for pattern, it in ACTIONS.items() if re.fullmatch(pattern, bare)), Action.OTHER
    )


def resolve_one_sided(calls: Calls) -> list[Flushed]:
    actions, records = np.array([*map(action_of, calls.names)]), calls.records
    if not actions.any() or not len(
        index := np.flatnonzero(records["kind"] == kinds.CALL_ONE_SIDED)
    ):
        return []
    records["variant"][index] = actions[records["name"][index]]
    records["kind"][index] = kinds.CALL_UNSEEN
    is_joint = (records["kind"] == kinds.CALL_COLLECTIVE) & (records["request"] == NO_REQUEST)
    is_joint &= np.isin(records["variant"], (Collective.BARRIER, Collective.ALLREDUCE))
    joint = np.flatnonzero(is_joint)
    added: list[Addition] = []
    flushed: list[Flushed] = []
    for comm, own in by_value(records["comm"], index):
        members = np.arange(calls.ranks) if comm == WORLD else calls.communicators.get(comm)
        if members is not None:
            window = Window(calls, comm, members, own)
            window.resolve(joint[np.isin(records["comm"][joint], (comm, WORLD))])
            added += window.added
            flushed += window.flushed
    if not added:
        return []
    host, new = joined(added)
    # Within a call, waits come first, and what it posts comes last.
    order = np.lexsort((new["kind"] != kinds.CALL_COLLECTIVE, new["kind"] != kinds.CALL_WAIT))
    addition = Addition(host[order], new[order])
    insert(calls, addition)
    return [Flushed(*(moved(part, addition) for part in some)) for some in flushed]


def wait_at_flushes(calls: Calls, flushed: list[Flushed], waiter: NDArray[np.int32]) -> None:
    """A flush or an unlock completes MPI_Rput and its like, unless their own wait came first."""
    for transfers, ends in flushed:
        flush, own = ends - calls.rank_start[calls.rank_of(ends)], waiter[transfers]
        waiter[transfers] = np.where(own == NEVER, flush, np.minimum(own, flush))


class Window:
    def __init__(self, calls: Calls, comm: int, members: Index, own: Index) -> None:
        self.calls, self.records = calls, calls.records
        self.comm, self.members, self.own = comm, members, own
        self.actions = calls.records["variant"][own]
        self.handle = WINDOW_HANDLES + 3 * comm
        self.added: list[Addition] = []
        self.flushed: list[Flushed] = []

    def doing(self, *actions: Action) -> Index:
        return self.own[np.isin(self.actions, actions)]

    def resolve(self, collectives: Index) -> None:
        starts, posts, waits = map(self.doing, (Action.START, Action.POST, Action.WAIT))
        counts = [
            np.bincount(self.calls.rank_of(some), minlength=self.calls.ranks)[self.members]
            for some in (starts, posts, waits)
        ]
        if np.ptp(counts):
            return  # only the groups, which no trace has, could say which epochs belong together
        self.records["kind"][self.own[self.actions >= Action.FENCE]] = kinds.CALL_POLL
        fences = self.doing(Action.FENCE)
        self._add(fences, kinds.CALL_COLLECTIVE, variant=Collective.BARRIER)
        transfers = self._with_targets(self.doing(Action.PUT, Action.GET, Action.ATOMIC))
        completes = self.doing(Action.COMPLETE)
        in_group = np.searchsorted(starts, transfers) > np.searchsorted(completes, transfers)
        joint = np.union1d(fences, collectives)
        self._pair(transfers[in_group], Epochs(starts, posts, waits, self.handle + 1))
        self._pair(transfers[~in_group], Epochs(joint, joint, joint, self.handle + 2))
        self._lock(self._with_targets(self.doing(Action.LOCK)), joint)

    def _with_targets(self, index: Index) -> Index:
        """Those of these calls that have a target. One for MPI_PROC_NULL does nothing."""
        peers = self.records["peer"][index]
        idle = index[peers == NOBODY]
        is_awaited = self.records["request"][idle] != NO_REQUEST
        self.records["kind"][idle] = np.where(is_awaited, kinds.CALL_SEND, kinds.CALL_POLL)
        return index[(peers >= 0) & (peers < len(self.members))]

    def _pair(self, transfers: Index, epochs: Epochs) -> None:
        records = self.records
        target = self.members[records["peer"][transfers]]
        epoch = self._count_before(epochs.starts, transfers) - 1
        opens = self._nth(epochs.posts, target, epoch)
        closes = self._nth(epochs.closes, target, epoch + (epochs.closes is epochs.posts))
        enders = self.doing(Action.FENCE, Action.FLUSH, Action.UNLOCK, Action.COMPLETE)
        origin = self.calls.rank_of(transfers)
        ends = self._nth(enders, origin, self._count_before(enders, transfers))
        is_whole = (opens != NONE) & (closes != NONE) & (ends != NONE)
        transfers, origin, opens, closes, ends = (
            column[is_whole] for column in (transfers, origin, opens, closes, ends)
        )
        # A passive target cannot be made to send in time, so a get is then a round trip to it.
        is_passive = np.isin(records["variant"][ends], (Action.FLUSH, Action.UNLOCK))
        action = records["variant"][transfers]
        pulls = (action == Action.GET) & ~is_passive
        records["kind"][transfers] = np.where(pulls, kinds.CALL_RECEIVE, kinds.CALL_SEND)
        records["tag"][transfers] = tag = np.where(pulls, PULL_TAG, PUSH_TAG)
        records["flags"][transfers[is_passive | (action == Action.ATOMIC)]] |= SYNCHRONOUS
        position = np.zeros(self.calls.ranks, np.int64)
        position[self.members] = np.arange(len(self.members))
        kind = np.where(pulls, kinds.CALL_SEND, kinds.CALL_RECEIVE)
        size = records["size"][transfers]
        self._add(opens, kind, peer=position[origin], tag=tag, size=size, request=epochs.handle)
        self._add(closes, kinds.CALL_WAIT, request=epochs.handle)
        is_plain = records["request"][transfers] == NO_REQUEST
        records["request"][transfers[is_plain]] = self.handle
        self._add(ends[is_plain], kinds.CALL_WAIT, request=self.handle)
        self.flushed.append(Flushed(transfers[~is_plain], ends[~is_plain]))

    def _lock(self, locks: Index, joint: Index) -> None:
        """Asking for a lock is a synchronous send, which the target takes once the lock is free."""
        records, unlocks = self.records, self.doing(Action.UNLOCK)
        keys = [
            records["tag"][at].astype(np.int64) << 32 | records["peer"][at]
            for at in (locks, unlocks)
        ]
        found = latest(self.calls.rank_start, locks, keys[0], unlocks, keys[1])
        held, first = np.unique(found, return_index=True)  # a later unlock ends a shared lock
        locks, unlocks = locks[held[held != NONE]], unlocks[first[held != NONE]]
        peer, tag = records["peer"][locks], LOCK_TAGS - 2 * records["tag"][locks]
        queue, first_epoch, last_epoch = form_queues(
            number_rows(peer, tag), *(self._count_before(joint, at) - 1 for at in (locks, unlocks))
        )
        opens = self._nth(joint, self.members[peer], first_epoch)
        closes = self._nth(joint, self.members[peer], last_epoch + 1)
        is_whole = (opens != NONE) & (closes != NONE)
        locks, unlocks, peer, tag, queue, opens, closes = (
            column[is_whole] for column in (locks, unlocks, peer, tag, queue, opens, closes)
        )
        records["kind"][locks], records["tag"][locks] = kinds.CALL_SEND, tag
        records["flags"][locks] |= SYNCHRONOUS
        self._add(unlocks, kinds.CALL_SEND, peer=peer, tag=tag - 1)
        _, at, count = np.unique(queue, return_index=True, return_counts=True)
        handle, flags = LOCK_HANDLES + locks[at], kinds.SAME_CALL | kinds.GRANTS
        self._add(
            opens[at],
            kinds.CALL_RECEIVE,
            peer=ANY,
            tag=tag[at],
            size=count,
            request=handle,
            flags=flags,
        )
        self._add(closes[at], kinds.CALL_WAIT, request=handle)

    def _count_before(self, chosen: Index, index: Index) -> Integers:
        """How many of the chosen records each one's rank makes before it."""
        rank_start = self.calls.rank_start[self.calls.rank_of(index)]
        return np.searchsorted(chosen, index) - np.searchsorted(chosen, rank_start)

    def _nth(self, chosen: Index, ranks: Index, number: Integers) -> Integers:
        """Each rank's chosen record with that number, or NONE."""
        start = np.searchsorted(chosen, self.calls.rank_start)
        at = start[ranks] + number
        return np.append(chosen, NONE)[np.where((number >= 0) & (at < start[ranks + 1]), at, NONE)]

    def _add(self, host: Index, kind: Column, **fields: Column) -> None:
        self.added.append(after(self.calls, host, kind, comm=self.comm, **fields))


def form_queues(lock: Integers, first: Integers, last: Integers) -> tuple[Integers, ...]:
    """For each holding of a lock, from one epoch to another: its queue, and that queue's epochs.

    Holdings of one lock share a queue if their epochs overlap.
    """
    order = np.lexsort((first, lock))
    offset = lock[order] * (last.max(initial=0) + 2)  # keeps the epochs of different locks apart
    reach = np.maximum.accumulate(last[order] + offset)
    is_new = first[order] + offset > np.append(-2, reach)[:-1]
    queue = np.empty(len(order), np.int64)
    queue[order] = np.cumsum(is_new) - 1
    return queue, first[order][is_new][queue], (reach - offset)[np.roll(is_new, -1)][queue]
