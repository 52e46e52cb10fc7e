"""Lays the ranks of a recording side by side, as the one program that they all run.

A slot is a place in that program: the sends, or the collectives, that ranks make at the same point.
Every row also gets a time, which says where it stands among the slots: twice a slot's number for
the slot itself, and one more for what waits on it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pdes.common.arrays import Integers
from pdes.jit import inline, routine
from pdes.workload import program as ops
from pdes.workload.extrapolate.events import NONE, Events
from pdes.workload.extrapolate.messages import Messages, pair_up
from pdes.workload.traces.calls import Mask, as_integers, starts_of
from pdes.workload.traces.keys import firsts, grouped

# A rank that makes a call only after this many others is not about to join in.
FAR = 64
NEVER = 1 << 40


@dataclass(frozen=True, eq=False)
class Aligned:
    events: Events
    messages: Messages
    slot: Integers  # by row, or NONE
    time: Integers  # by row

    @property
    def ranks(self) -> int:
        return self.events.ranks


class Calls(NamedTuple):
    """The rows to align. Those of one form look alike, and a token also says who the partner is."""

    rank_start: Integers
    token: Integers
    form: Integers  # by token
    is_joint: Integers  # by token: all who have it make it together
    # A user is a rank that has a token. Those of one token are numbered consecutively.
    user: Integers
    user_start: Integers
    user_rank: Integers
    following: Integers  # the same user's next call, or NONE
    # The sends whose messages a rank waits for between its last call and this one
    need_start: Integers
    needs: Integers


def align(events: Events) -> Aligned:
    events, messages = pair_up(events)
    index = np.flatnonzero(events.are(ops.SEND, ops.COLLECTIVE, ops.LOOP, ops.NEXT))
    slot = np.full(len(events.rows), NONE)
    if len(index):
        calls = _describe(events, messages, index)
        slot[index] = _merge(calls, firsts(calls.user))
    return Aligned(events, messages, slot, _times(events, messages, slot))


def _describe(events: Events, messages: Messages, index: Integers) -> Calls:
    rows, rank, op = events.rows[index], events.rank[index], events.op[index]
    is_send = op == ops.SEND
    # The members of one collective may call it from different sites.
    form = grouped(op, rows["kind"], events.site[index] * is_send)
    partner = np.select(
        [is_send, op == ops.COLLECTIVE], [rows["peer"] - rank, rows["comm"]], rows["size"]
    )
    token = grouped(form, partner)
    users, user = np.unique(token * events.ranks + rank, return_inverse=True)
    order, following = np.argsort(user, kind="stable"), np.full(len(index), NONE)
    following[order[:-1]] = np.where(np.diff(user[order]) == 0, order[1:], NONE)
    waiting = np.searchsorted(index, messages.received)
    matters = np.append(rank, NONE)[waiting] == messages.target
    waiting, needed = waiting[matters], np.searchsorted(index, messages.send[matters])
    columns = (
        np.searchsorted(rank, np.arange(events.ranks + 1)),
        token,
        form[firsts(token)],
        (op == ops.COLLECTIVE)[firsts(token)],
        user,
        starts_of(np.bincount(users // events.ranks)),
        users % events.ranks,
        following,
        starts_of(np.bincount(waiting, minlength=len(index))),
        needed[np.argsort(waiting, kind="stable")],
    )
    return Calls(*as_integers(*columns))


@routine
def _merge(calls: Calls, next_call: Integers) -> Integers:
    """Again and again, take the call that the other ranks are furthest from joining.

    Among equals, one that waits for no later send goes first, and then the one of fewest ranks.
    """
    head, end = calls.rank_start[:-1].copy(), calls.rank_start[1:]
    slot, tokens = np.full(len(calls.token), NONE), len(calls.form)
    seen, distance = np.full(tokens, NONE), np.zeros(tokens, np.int64)
    is_free, count = np.zeros(tokens, np.bool_), np.zeros(tokens, np.int64)
    for number in range(len(slot)):
        busy = np.flatnonzero(head < end)
        if not len(busy):
            break
        heads = calls.token[head[busy]]
        for rank, token in zip(busy, heads):  # noqa: B905
            if seen[token] != number:
                seen[token], is_free[token], count[token] = number, True, 0
                distance[token] = _distance(calls, next_call, head, token)
            count[token] += 1
            for need in range(calls.need_start[head[rank]], calls.need_start[head[rank] + 1]):
                is_free[token] &= slot[calls.needs[need]] != NONE
        merit = (2 * distance[heads] + is_free[heads]) * (len(head) + 1.0) - count[heads]
        best = heads[np.argmax(merit)]
        for rank, token in zip(busy, heads):  # noqa: B905
            is_ready = (
                distance[token] >= min(distance[best], FAR) and is_free[token] >= is_free[best]
            )
            if is_ready and calls.form[token] == calls.form[best]:
                slot[head[rank]] = number
                next_call[calls.user[head[rank]]] = calls.following[head[rank]]
                head[rank] += 1
    return slot


@inline
def _distance(calls: Calls, next_call: Integers, head: Integers, token: int) -> int:
    """How many calls the nearest rank that is not at this token has before it."""
    nearest = NEVER
    for user in range(calls.user_start[token], calls.user_start[token + 1]):
        calls_before = next_call[user] - head[calls.user_rank[user]]
        if calls_before > 0:
            nearest = min(nearest, calls_before)
    return 0 if calls.is_joint[token] and nearest < NEVER else nearest


def _times(events: Events, messages: Messages, slot: Integers) -> Integers:
    """A wait comes as soon as it can. Compute and posted receives go with what follows them."""
    is_last = np.append(np.diff(events.rank) > 0, True)
    end = 2 * slot.max() + 4
    own = np.where(is_last, end, 2 * slot)
    wanted = own.copy()
    np.maximum.at(wanted, messages.received, 2 * slot[messages.send] + 1)
    wanted = np.minimum(wanted, own[next_of((slot != NONE) | is_last)])
    base = events.rank * (end + 3)
    time = np.maximum.accumulate(base + wanted) - base
    blocks = events.are(ops.RECEIVE) & (events.rows["request"] == ops.BLOCKING)
    return time[next_of((slot != NONE) | blocks | events.are(ops.WAIT, ops.END, ops.RELEASE))]


def next_of(chosen: Mask) -> Integers:
    """For each row, the first chosen one from there on. The last row must be chosen."""
    index = np.flatnonzero(chosen)
    return np.repeat(index, np.diff(index, prepend=-1))
