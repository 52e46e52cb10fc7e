"""Lines up each collective's records across its ranks, checks that they agree, and sizes it."""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.common.collective_kinds import Collective
from pdes.jit import entry
from pdes.workload.check import MAX_BYTES, MAX_COLLECTIVE_BYTES
from pdes.workload.traces.calls import (
    CALL_COLLECTIVE,
    EXCLUSIVE,
    IN_PLACE,
    LISTED,
    NO_REQUEST,
    POSTED,
    ROOTED,
    TOTALS,
    UNKNOWN,
    VARIED,
    Calls,
    Index,
    Selection,
    as_integers,
    spread,
    starts_of,
)
from pdes.workload.traces.communicator_tracking import Communicators
from pdes.workload.traces.request_matching import Started

Scalar = TypeVar("Scalar", bound=np.generic)

NO_LIST = -1
# Past this many pairs in a trace, an all-to-all known only by its totals is taken to be uniform.
MAX_ESTIMATED_PAIRS = 20_000_000


class Lists:
    """The program's lists, as they are gathered."""

    def __init__(self) -> None:
        self.lengths = [np.zeros(0, np.int64)]
        self.peers = [np.zeros(0, np.int32)]
        self.sizes = [np.zeros(0, np.int64)]

    def add(self, lengths: Integers, peers: Index, sizes: Integers) -> Integers:
        """Append lists, and return their numbers."""
        first = sum(map(len, self.lengths))
        self.lengths.append(lengths)
        self.peers.append(peers.astype(np.int32, copy=False))
        self.sizes.append(sizes)
        return first + np.arange(len(lengths))


@dataclass(frozen=True)
class Lineup:
    """Collective records, and the call that each is a part of."""

    index: Integers
    call: Integers
    position: Index  # in the communicator
    width: Index  # the size of the communicator

    def __getitem__(self, chosen: Selection) -> "Lineup":
        return Lineup(*(column[chosen] for column in vars(self).values()))

    def by_call(self, chosen: NDArray[np.bool_]) -> "Lineup":
        """Some whole calls, one after another, each in order of position."""
        some = self[np.flatnonzero(chosen)]
        return some[np.lexsort((some.position, some.call))]

    def reduce(self, operation: np.ufunc, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Combine the values of each call, and give the outcome to all its members."""
        outcome = np.zeros(self.call.max(initial=0) + 1, values.dtype)
        operation.at(outcome, self.call, values)
        return outcome.take(self.call)


class Pairs(NamedTuple):
    """Record i of a lineup sends `sizes[start[i] + p]` bytes to the member at position p."""

    start: Integers
    sizes: Integers


def resolve_collectives(calls: Calls, index: Integers, comms: Communicators) -> Lists:
    """Give these records one size a call, or list numbers in `extra` and `tag`."""
    lists = Lists()
    if not len(index):
        return lists
    lineup = line_up(calls, index, comms)
    variant, flags = calls.records["variant"][index], calls.records["flags"][index]
    settle_roots(calls, lineup, variant)
    settle_forms(calls, lineup, flags)
    sizes = own_sizes(calls, lineup, flags)
    pairwise = variant == Collective.ALLTOALLV
    if not pairwise.any():
        settle_sizes(calls, lineup, sizes, flags, lists)
        return lists
    settle_sizes(calls, lineup[~pairwise], sizes[~pairwise], flags[~pairwise], lists)
    totals = lineup.reduce(np.maximum, flags & TOTALS) > 0
    listed, estimated = lineup.by_call(pairwise & ~totals), lineup.by_call(pairwise & totals)
    list_pairs(calls, listed, Pairs(list_starts(calls, listed), calls.data), lists)
    if len(estimated.index):
        estimate(calls, estimated, lists)
    return lists


def line_up(calls: Calls, index: Integers, comms: Communicators) -> Lineup:
    """A member is one rank in one communicator. Its nth record is part of the nth call."""
    widths = np.diff(comms.start).astype(np.int32)
    members = np.argsort(comms.members, kind="stable")  # by rank, then by communicator
    member_start = starts_of(np.bincount(comms.members))
    comm = calls.records["comm"][index]
    member, number, counts = np.empty_like(index), np.empty_like(index), np.zeros_like(members)
    columns = as_integers(np.searchsorted(index, calls.rank_start), member_start, members)
    _find_members(
        columns, spread(widths)[0], comm, np.full(len(widths), -1), member, number, counts
    )
    calls.refuse(index[member < 0], "the rank is not a member of that communicator")

    fewest = np.minimum.reduceat(counts, comms.start[:-1])
    for at in np.flatnonzero(number >= fewest.take(comm))[:1]:
        first, least = comms.start[comm[at]], fewest[comm[at]]
        absent = comms.members[first + np.argmax(counts[first:] == least)]
        cause = f"this is collective {number[at] + 1} on its communicator, but rank {absent} makes"
        raise calls.error(index[at], f"{cause} only {least}{calls.mismatch_hint}")
    number += starts_of(fewest).take(comm)
    member -= comms.start.take(comm)
    return Lineup(index, number, member, widths.take(comm))


@entry
def _find_members(
    columns: tuple[Integers, ...],
    comm_of_member: Integers,
    comm: NDArray[np.int32],
    own_member: Integers,
    member: Integers,
    number: Integers,
    counts: Integers,
) -> None:
    """Fill in each record's member or -1, its number on that member, and each member's count."""
    record_start, member_start, members = columns
    for rank in range(len(record_start) - 1):
        for at in range(member_start[rank], member_start[rank + 1]):
            own_member[comm_of_member[members[at]]] = members[at]
        for at in range(record_start[rank], record_start[rank + 1]):
            member[at] = own_member[comm[at]]
            number[at] = counts[member[at]]
            counts[member[at]] += 1
        for at in range(member_start[rank], member_start[rank + 1]):
            own_member[comm_of_member[members[at]]] = -1


def separate_persistent(calls: Calls, started: Started, comms: Communicators) -> Communicators:
    """Ranks may start persistent collectives in any order, as they match by the order of making.

    Where the orders differ, each gets a copy of its communicator.
    """
    kind, comm = calls.records["kind"], calls.records["comm"]
    index = np.flatnonzero((kind == CALL_COLLECTIVE) & (comm != UNKNOWN))
    chosen = np.isin(started.starts, index)
    if not chosen.any():
        return comms
    starts = started.starts[chosen]
    made, which = np.unique(started.definitions[chosen], return_inverse=True)
    operation = np.zeros(len(index), np.int64)  # from 1, or 0 if it is not persistent
    own = line_up(calls, made, comms).call[which] + 1
    operation[np.searchsorted(index, starts)] = own
    differs = line_up(calls, index, comms).reduce(np.maximum, operation) != operation
    moved = np.isin(comm[starts], comm[index[differs]])
    _, first, copy = np.unique(own[moved], return_index=True, return_inverse=True)
    parents = comm[starts[moved][first]]
    comm[starts[moved]] = len(comms.start) - 1 + copy
    widths = np.diff(comms.start)
    parent, position = spread(widths[parents])
    members = comms.members[comms.start[parents][parent] + position]
    return Communicators(
        starts_of(np.append(widths, widths[parents])), np.append(comms.members, members)
    )


def settle_roots(calls: Calls, lineup: Lineup, variant: NDArray[np.uint8]) -> None:
    """Check that the members of each call agree on what it is, and on its root."""
    index = lineup.index
    calls.refuse(index[variant > max(Collective)], "it is no known collective")
    is_rooted = np.isin(np.arange(len(Collective)), ROOTED)
    calls.records["peer"][index] = root = calls.records["peer"][index] * is_rooted.take(variant)
    calls.refuse(index[(root < 0) | (root >= lineup.width)], "its root is not in the communicator")
    leader = lineup.reduce(np.maximum, np.arange(len(index)) * (lineup.position == 0))
    for values, what in ((variant, "collective"), (root, "root")):
        for at in np.flatnonzero(values != values.take(leader))[:1]:
            other = calls.where(index[leader[at]])
            cause = f"it disagrees about the {what} with {other}{calls.mismatch_hint}"
            raise calls.error(index[at], cause)


def settle_forms(calls: Calls, lineup: Lineup, flags: NDArray[np.uint16]) -> None:
    """A call's form chooses its algorithm, so all members get any that one of them has."""
    forms = flags & (VARIED | EXCLUSIVE | IN_PLACE)
    forms[calls.records["request"][lineup.index] != NO_REQUEST] |= POSTED
    if forms.any():
        calls.records["flags"][lineup.index] |= lineup.reduce(np.bitwise_or, forms)


def own_sizes(calls: Calls, lineup: Lineup, flags: NDArray[np.uint16]) -> Integers:
    sizes, at = calls.records["size"][lineup.index], np.flatnonzero(flags & LISTED)
    sizes[at] = calls.data[list_starts(calls, lineup[at]) + lineup.position[at]]
    too_large = (sizes > MAX_BYTES) | (sizes * lineup.width.astype(float) > MAX_COLLECTIVE_BYTES)
    wrong = ((sizes < 0) & (sizes != UNKNOWN)) | too_large
    calls.refuse(lineup.index[wrong], "its size is out of range")
    return sizes


def settle_sizes(
    calls: Calls, lineup: Lineup, sizes: Integers, flags: NDArray[np.uint16], lists: Lists
) -> None:
    records, index = calls.records, lineup.index
    largest = lineup.reduce(np.maximum, sizes)
    records["size"][index], records["extra"][index] = largest, NO_LIST
    smaller = (sizes != largest) & (sizes != UNKNOWN)
    if not smaller.any():
        return
    varied = lineup.reduce(np.maximum, flags & VARIED) > 0
    for at in np.flatnonzero(smaller & ~varied)[:1]:
        count = len(np.unique(lineup.call[smaller & ~varied]))
        calls.notices.append(
            f"Ranks disagree about the size of {count:,} of the collectives, so the largest was "
            f"used. The first is {calls.where(index[at])}: {sizes[at]:,} bytes, not "
            f"{largest[at]:,}."
        )
    listed = lineup.by_call(varied & lineup.reduce(np.logical_or, smaller))
    blocks = np.where(smaller, sizes, largest)[np.searchsorted(index, listed.index)]
    widths = listed.width[listed.position == 0].astype(np.int64)
    numbers = lists.add(widths, calls.rank_of(listed.index), blocks)
    records["extra"][listed.index] = np.repeat(numbers, widths)


def list_starts(calls: Calls, lineup: Lineup) -> Integers:
    """Where in the data each record's sizes are."""
    at = calls.records["extra"][lineup.index]
    wrong = (at < 0) | (at + lineup.width >= len(calls.data))
    wrong[~wrong] = calls.data[at[~wrong]] != lineup.width[~wrong]
    calls.refuse(lineup.index[wrong], "it needs one size for each member of the communicator")
    return at + 1


def estimate(calls: Calls, lineup: Lineup, lists: Lists) -> None:
    """Share out each rank's bytes in proportion to what the others received."""
    records, index = calls.records, lineup.index
    sent, received = records["size"][index], records["extra"][index].clip(0, MAX_BYTES)
    total = np.maximum(lineup.reduce(np.add, received.astype(float)), 1)
    too_many = lineup.width.sum() > MAX_ESTIMATED_PAIRS
    calls.notices.append(
        f"The trace has only each rank's totals for {np.count_nonzero(lineup.position == 0):,} "
        "all-to-all calls of varied size. The bytes between each pair are an estimate: "
        + ("the same for all pairs." if too_many else "in proportion to both ranks' totals.")
    )
    if too_many:
        records["variant"][index] = Collective.ALLTOALL
        records["size"][index] = np.rint(total / lineup.width.astype(float) ** 2)
        records["extra"][index] = NO_LIST
        return
    sender, target = spread(lineup.width)
    share = (received / total)[sender - lineup.position[sender] + target]
    sizes = np.rint(sent[sender] * share).astype(np.int64)
    list_pairs(calls, lineup, Pairs(starts_of(lineup.width)[:-1], sizes), lists)


def list_pairs(calls: Calls, lineup: Lineup, pairs: Pairs, lists: Lists) -> None:
    """Make each record's lists of sends and of sources."""
    columns = as_integers(calls.rank_of(lineup.index), lineup.position, lineup.width)
    most = int(lineup.width.sum())  # pages that stay untouched cost no memory
    for name, direction in (("extra", 1), ("tag", -1)):
        lengths = np.zeros(len(lineup.index), np.int64)
        peers, sizes = np.empty(most, np.int32), np.empty(most, np.int64)
        _list_partners(columns, pairs, direction, lengths, peers, sizes)
        calls.refuse(lineup.index[lengths < 0], "a size is out of range")
        used = lengths.sum()
        calls.records[name][lineup.index] = lists.add(lengths, peers[:used], sizes[:used])
    calls.records["size"][lineup.index] = 0


@entry
def _list_partners(
    columns: tuple[Integers, ...],
    pairs: Pairs,
    direction: int,
    lengths: Integers,
    peers: NDArray[np.int32],
    sizes: Integers,
) -> None:
    """List targets upwards or sources downwards, nearest first. A bad size gives a length of -1."""
    rank, position, width = columns
    used = 0
    for at in range(len(rank)):
        for distance in range(width[at]):
            other = at - position[at] + (position[at] + direction * distance) % width[at]
            sender, target = (at, other) if direction > 0 else (other, at)
            size = pairs.sizes[pairs.start[sender] + position[target]]
            if not 0 <= size <= MAX_BYTES:
                lengths[sender] = -1
                return
            if size and distance:
                peers[used], sizes[used] = rank[other], size
                lengths[at] += 1
                used += 1
