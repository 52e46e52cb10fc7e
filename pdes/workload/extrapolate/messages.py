"""Pairs each send of a recording with its receive."""

from dataclasses import dataclass

import numpy as np

from pdes.common.arrays import Integers
from pdes.errors import InputError
from pdes.workload import program as ops
from pdes.workload.extrapolate.events import Events
from pdes.workload.traces.calls import Selection
from pdes.workload.traces.keys import mixed, numbered


@dataclass(frozen=True)
class Messages:
    """In the order of their sends. Each end has the row that posts it and the one that waits."""

    source: Integers
    target: Integers
    send: Integers
    receive: Integers
    sent: Integers
    received: Integers

    def __getitem__(self, chosen: Selection) -> "Messages":
        return Messages(*(column[chosen] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(self.send)


def pair_up(events: Events) -> tuple[Events, Messages]:
    """If a message's ends are in unlike loops, the events come back with their loops unrolled."""
    try:
        return events, _match(events)
    except InputError:
        if not events.are(ops.LOOP).any():
            raise
    events = events.unrolled()
    return events, _match(events)


def _match(events: Events) -> Messages:
    rows, rank = events.rows, events.rank
    sends, receives = (np.flatnonzero(events.are(op)) for op in (ops.SEND, ops.RECEIVE))
    takes_any_tag = np.isin(
        np.arange(events.ranks), rank[receives[rows["tag"][receives] == ops.ANY]]
    )

    def mailbox(index: Integers, target: Integers) -> Integers:
        tags = np.where(takes_any_tag[target], 0, rows["tag"][index])
        return mixed(target, rows["comm"][index], tags).view(np.int64)

    source, target = rank[sends], rows["peer"][sends].astype(np.int64)
    to, at = mailbox(sends, target), mailbox(receives, rank[receives])
    named = rows["peer"][receives]
    turn = numbered(to, source)
    offers, wishes = mixed(to, source, turn), mixed(at, named, numbered(at, named))
    _, offered, wished = np.intersect1d(offers, wishes, True, return_indices=True)
    receive = np.full(len(sends), -1)
    receive[offered] = receives[wished]
    # Wildcards take what is left, from each sender in turn.
    left, wild = np.flatnonzero(receive < 0), np.flatnonzero(named == ops.ANY)
    left, wild = left[np.lexsort((turn[left], to[left]))], wild[np.argsort(at[wild], kind="stable")]
    if np.array_equal(to[left], at[wild]):
        receive[left] = receives[wild]
    for index in np.append(sends[receive < 0], np.setdiff1d(receives, receive))[:1]:
        raise InputError(f"on rank {rank[index]}, {events.call(index)} has no partner")
    if (events.turns[sends] != events.turns[receive]).any():
        raise InputError("the ends of a message are in unlike loops")
    waiter = _waiters(events)
    return Messages(source, target, sends, receive, waiter[sends], waiter[receive])


def _waiters(events: Events) -> Integers:
    """For each message's row, the one at which it must be complete."""
    rows, waiter = events.rows, np.arange(len(events.rows))
    index = np.flatnonzero(events.are(ops.SEND, ops.RECEIVE, ops.WAIT) & (rows["request"] >= 0))
    request = events.rank[index] << 32 | rows["request"][index]
    order = np.argsort(request, kind="stable")
    index, request = index[order], request[order]
    waits = np.flatnonzero(events.op[index] == ops.WAIT)
    following = np.append(waits, 0)[np.searchsorted(waits, np.arange(len(index)))]
    is_awaited = (request[following] == request) & (index[following] >= index)
    is_awaited &= events.op[index[following]] == ops.WAIT
    last_row = np.searchsorted(events.rank, events.rank[index], "right") - 1
    waiter[index] = np.where(is_awaited, index[following], last_row)
    return waiter
