"""Sorts the messages between neighbours into rounds: those that ranks send one way at one point."""

from dataclasses import dataclass

import numpy as np

from pdes.common.arrays import Floats, Integers
from pdes.workload.extrapolate.alignment import Aligned
from pdes.workload.extrapolate.messages import Messages
from pdes.workload.extrapolate.process_grid import ProcessGrid
from pdes.workload.traces.calls import Mask
from pdes.workload.traces.keys import are_alike, firsts, grouped, largest, means, mixed, numbered


@dataclass(frozen=True)
class Rounds:
    """In the order of their slots."""

    messages: Messages
    of_message: Integers
    offset: Integers  # by round and axis
    slot: Integers
    row: Integers  # one of its sends
    size: Floats  # the mean
    count: Integers  # of its messages
    route: Integers  # a number that rounds share if they have the same senders and offset
    is_regular: Mask  # most ranks send that way at some time

    def __len__(self) -> int:
        return len(self.slot)

    def senders(self) -> list[Integers]:
        """Those of each route."""
        examples = firsts(self.route)
        chosen = np.flatnonzero(np.isin(self.of_message, examples))
        route = self.route[self.of_message[chosen]]
        sources = self.messages.source[chosen[np.argsort(route, kind="stable")]]
        return np.split(sources, np.cumsum(self.count[examples]))[:-1]


def find_rounds(
    aligned: Aligned, messages: Messages, grid: ProcessGrid, is_regular: Mask
) -> Rounds:
    events, slots = aligned.events, aligned.slot[messages.send]
    offsets = _tell_sides(grid, messages, grid.offsets(messages.source, messages.target))
    way = grouped(*offsets.T)
    kind = grouped(events.site[messages.send], way, events.turns[messages.send])
    # Counting is surer than the slots if every rank sends equally often, in whatever order.
    channel = grouped(kind, messages.source)
    is_even = are_alike(kind, np.bincount(channel)[channel])
    number = grouped(kind, np.where(is_even[kind], numbered(channel), slots))
    slot = largest(number, slots).astype(np.int64)
    order = np.lexsort((way[firsts(number)], slot))
    number = np.argsort(order)[number]
    first, senders = firsts(number), np.zeros(len(order), np.uint64)
    np.add.at(senders, number, mixed(messages.source))
    return Rounds(
        messages=messages,
        of_message=number,
        offset=offsets[first],
        slot=slot[order],
        row=messages.send[first],
        size=means(number, events.rows["size"][messages.send]),
        count=np.bincount(number),
        route=grouped(way[first], senders),
        is_regular=is_regular[first],
    )


def _tell_sides(grid: ProcessGrid, messages: Messages, offsets: Integers) -> Integers:
    """Half way round a periodic axis, the two sides are one rank.

    Such messages are taken to go down and up in the order in which they do along a longer axis.
    """
    is_halfway = (2 * offsets == grid.shape) & grid.periodic
    if not is_halfway.any():
        return offsets
    is_plain = (abs(offsets).sum(axis=1) == 1) & ~is_halfway.any(axis=1)
    own = offsets[is_plain & (messages.source == 0)]
    sides = own[:, abs(own).sum(axis=0).argmax()]
    sides = sides[sides != 0] if len(set(sides) - {0}) == 2 else np.array([-1, 1])
    turn = numbered(messages.source, messages.target)[:, None]
    earlier = np.cumsum(is_halfway, axis=1) - is_halfway
    return np.where(is_halfway, offsets * sides[(turn >> earlier) % len(sides)], offsets)
