"""Lines up each collective's records across its ranks, checks that they agree, and sizes it."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pdes.workload.check import MAX_COLLECTIVE_BYTES
from pdes.workload.program import Collective
from pdes.workload.traces.calls import (
    LISTED,
    MAX_BYTES,
    TOTALS,
    UNKNOWN,
    VARIED,
    Calls,
    spread,
    starts_of,
)
from pdes.workload.traces.communicators import Communicators

Integers = NDArray[np.int64]

ROOTED = [Collective.BCAST, Collective.REDUCE, Collective.GATHER, Collective.SCATTER]
NO_LIST = -1
# Past this many pairs in a trace, an all-to-all known only by its totals is taken to be uniform.
MAX_ESTIMATED_PAIRS = 20_000_000


@dataclass
class Lists:
    """The program's lists, as they are gathered."""

    lengths: list[Integers] = field(default_factory=lambda: [np.zeros(0, np.int64)])
    peers: list[NDArray[np.integer]] = field(default_factory=lambda: [np.zeros(0, np.int32)])
    sizes: list[Integers] = field(default_factory=lambda: [np.zeros(0, np.int64)])

    def add(self, lengths: Integers, peers: NDArray[np.integer], sizes: Integers) -> Integers:
        """Append lists, and return their numbers."""
        first = sum(map(len, self.lengths))
        self.lengths.append(lengths)
        self.peers.append(peers)
        self.sizes.append(sizes)
        return first + np.arange(len(lengths))


@dataclass(frozen=True)
class Lineup:
    """Collective records, ordered by call and then by position in the communicator."""

    index: Integers
    rank: Integers
    position: Integers
    width: Integers  # the size of the communicator

    @property
    def leader(self) -> Integers:
        """Where the same call's first member is."""
        return np.arange(len(self.index)) - self.position

    def select(self, chosen: NDArray[np.bool_]) -> "Lineup":
        return Lineup(*(column[chosen] for column in vars(self).values()))

    def reduce(self, operation: np.ufunc, values: NDArray[np.generic]) -> NDArray[np.int64]:
        """Combine the values of each call, and give the outcome to all its members."""
        first = np.flatnonzero(self.position == 0)
        return np.repeat(operation.reduceat(values, first), self.width[first])


def resolve_collectives(calls: Calls, index: Integers, comms: Communicators) -> Lists:
    """Give these records one size a call, or list numbers in `extra` and `tag`."""
    lists = Lists()
    if not len(index):
        return lists
    records = calls.records
    lineup = line_up(calls, index, comms)
    index = lineup.index
    variant = records["variant"][index]
    calls.refuse(index[variant > max(Collective)], "it is no known collective")
    records["peer"][index[~np.isin(variant, ROOTED)]] = 0
    check_agreement(calls, lineup)
    listed = lineup.select(records["flags"][index] & LISTED > 0)
    records["size"][listed.index] = calls.data[list_starts(calls, listed) + listed.position]
    sizes = records["size"][index]
    largest = np.minimum(MAX_BYTES, MAX_COLLECTIVE_BYTES // lineup.width)
    wrong = ((sizes < 0) & (sizes != UNKNOWN)) | (sizes > largest)
    calls.refuse(index[wrong], "its size is out of range")

    pairwise = variant == Collective.ALLTOALLV
    records["extra"][index[~pairwise]] = NO_LIST
    settle_sizes(calls, lineup.select(~pairwise), lists)
    totals = lineup.reduce(np.maximum, records["flags"][index] & TOTALS) > 0
    for chosen, find_pairs in ((pairwise & ~totals, listed_pairs), (pairwise & totals, estimate)):
        if chosen.any():
            list_pairs(calls, *find_pairs(calls, lineup.select(chosen)), lists)
    return lists


def line_up(calls: Calls, index: Integers, comms: Communicators) -> Lineup:
    widths = np.diff(comms.start)
    comm_of_seat, position_of_seat = spread(widths)
    seat_keys = comm_of_seat * calls.ranks + comms.members
    order = np.argsort(seat_keys)
    rank = calls.rank_of(index)
    comm = calls.records["comm"][index].astype(np.int64)
    keys = comm * calls.ranks + rank
    seat = order[np.searchsorted(seat_keys[order], keys, side="right") - 1]
    calls.refuse(index[seat_keys[seat] != keys], "the rank is not a member of that communicator")

    counts = np.bincount(seat, minlength=len(seat_keys))
    number = np.empty_like(index)
    number[np.argsort(seat, kind="stable")] = spread(counts)[1]
    fewest = np.minimum.reduceat(counts, comms.start[:-1])
    for at in np.flatnonzero(number >= fewest[comm])[:1]:
        absent = comms.members[(comm_of_seat == comm[at]) & (counts == fewest[comm[at]])][0]
        cause = f"this is collective {number[at] + 1} on its communicator, but rank {absent} makes"
        raise calls.error(index[at], f"{cause} only {fewest[comm[at]]}")

    position, width = position_of_seat[seat], widths[comm]
    table = np.empty_like(index)
    table[starts_of(fewest * widths)[comm] + number * width + position] = np.arange(len(index))
    return Lineup(index[table], rank[table], position[table], width[table])


def check_agreement(calls: Calls, lineup: Lineup) -> None:
    index, leader = lineup.index, lineup.leader
    root = calls.records["peer"][index]
    calls.refuse(index[(root < 0) | (root >= lineup.width)], "its root is not in the communicator")
    for values, what in ((calls.records["variant"][index], "collective"), (root, "root")):
        for at in np.flatnonzero(values != values[leader])[:1]:
            other = calls.where(index[leader[at]])
            raise calls.error(index[at], f"it disagrees about the {what} with {other}")


def settle_sizes(calls: Calls, lineup: Lineup, lists: Lists) -> None:
    records, index = calls.records, lineup.index
    sizes = records["size"][index]
    largest = lineup.reduce(np.maximum, sizes).clip(0)
    sizes = np.where(sizes == UNKNOWN, largest, sizes)
    uneven = largest != lineup.reduce(np.minimum, sizes)
    varied = uneven & (lineup.reduce(np.maximum, records["flags"][index] & VARIED) > 0)
    for at in np.flatnonzero((sizes != largest) & ~varied)[:1]:
        count = np.count_nonzero(uneven & ~varied & (lineup.position == 0))
        calls.notices.append(
            f"Ranks disagree about the size of {count:,} of the collectives, so the largest was "
            f"used. The first is {calls.where(index[at])}: {sizes[at]:,} bytes, not "
            f"{largest[at]:,}."
        )
    records["size"][index] = largest
    listed = lineup.select(varied)
    widths = listed.width[listed.position == 0]
    numbers = lists.add(widths, listed.rank, sizes[varied])
    records["extra"][listed.index] = np.repeat(numbers, widths)


def list_starts(calls: Calls, lineup: Lineup) -> Integers:
    """Where in the data each record's sizes are."""
    at = calls.records["extra"][lineup.index]
    wrong = (at < 0) | (at + lineup.width >= len(calls.data))
    wrong[~wrong] = calls.data[at[~wrong]] != lineup.width[~wrong]
    calls.refuse(lineup.index[wrong], "it needs one size for each member of the communicator")
    return at + 1


def listed_pairs(calls: Calls, lineup: Lineup) -> tuple[Lineup, Integers]:
    """The bytes from each record to each member of its communicator."""
    starts = list_starts(calls, lineup)
    sender, target = spread(lineup.width)
    sizes = calls.data[starts[sender] + target]
    wrong = (sizes < 0) | (sizes > MAX_BYTES)
    calls.refuse(lineup.index[sender[wrong]], "a size is out of range")
    return lineup, sizes


def estimate(calls: Calls, lineup: Lineup) -> tuple[Lineup, Integers]:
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
        records["size"][index] = np.rint(total / lineup.width**2)
        records["extra"][index] = NO_LIST
        return lineup.select(np.zeros(len(index), bool)), np.zeros(0, np.int64)
    sender, target = spread(lineup.width)
    share = (received / total)[lineup.leader[sender] + target]
    return lineup, np.rint(sent[sender] * share).astype(np.int64)


def list_pairs(calls: Calls, lineup: Lineup, sizes: Integers, lists: Lists) -> None:
    """Make each record's lists of sends and of sources, nearest first."""
    owner, distance = spread(lineup.width)
    position, width, leader = lineup.position[owner], lineup.width[owner], lineup.leader[owner]
    row = starts_of(lineup.width)
    for name, direction in (("extra", 1), ("tag", -1)):
        other = (position + direction * distance) % width
        pair_bytes = sizes[row[owner] + other if direction > 0 else row[leader + other] + position]
        used = (pair_bytes > 0) & (distance > 0)
        lengths = np.bincount(owner[used], minlength=len(lineup.index))
        peers = lineup.rank[(leader + other)[used]]
        calls.records[name][lineup.index] = lists.add(lengths, peers, pair_bytes[used])
    calls.records["size"][lineup.index] = 0
