"""Rebuilds communicators by following the calls that made them, on all ranks together."""

from collections import Counter, defaultdict, deque
from collections.abc import Generator
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.workload.program import WORLD, Collective
from pdes.workload.traces.calls import (
    CART,
    CART_SUB,
    COLLECTIVE,
    CREATE,
    FORGET,
    GROUP,
    MEMBERS,
    NO_REQUEST,
    SELF,
    SPLIT,
    UNKNOWN,
    Calls,
    GroupOperation,
    latest,
    starts_of,
)
from pdes.workload.traces.names import kind_of_call

Ranks = NDArray[np.integer]
NO_RANKS = np.zeros(0, np.int32)


@dataclass(frozen=True)
class Communicators:
    """Communicator c is `members[start[c]:start[c + 1]]`."""

    start: NDArray[np.int64]
    members: NDArray[np.int32]


class Choice(NamedTuple):
    """One rank's part in dividing a communicator."""

    record: int
    parent: int
    colour: int
    key: int
    grid: tuple[int, ...] = ()


def resolve_communicators(calls: Calls, kinds: NDArray[np.uint8], uses: Ranks) -> Communicators:
    """Replace each handle by a communicator's number or UNKNOWN, and each split by a barrier.

    `uses` are the records whose handle is not the world's.
    """
    records = calls.records
    makers = np.flatnonzero(kinds >= SPLIT)
    follower = Follower(calls)
    follower.follow(makers)

    definitions = np.array(list(follower.made), np.int64)
    handles = records["comm"][uses]
    found = latest(calls.rank_start, definitions, records["size"][definitions], uses, handles)
    numbers = np.array([*follower.made.values(), UNKNOWN])[found]
    numbers[found < 0] = follower.given_numbers(uses[found < 0], handles[found < 0])
    records["comm"][uses] = numbers

    by_name = np.array([kind_of_call(name) for name in calls.names] if len(makers) else [], "u1")
    together = kinds[makers] <= CART_SUB
    kinds[makers] = np.where(together, COLLECTIVE, by_name[records["name"][makers]])
    records["kind"][makers] = kinds[makers]
    barrier = {"variant": Collective.BARRIER, "peer": 0, "size": 0, "request": NO_REQUEST}
    for name, value in barrier.items():
        records[name][makers] = value
    sizes = [len(members) for members in follower.members]
    return Communicators(starts_of(sizes), np.concatenate(follower.members).astype(np.int32))


class Follower:
    """Runs each rank's communicator calls, pausing it until the parent's other members arrive."""

    def __init__(self, calls: Calls) -> None:
        self.calls = calls
        self.members: list[Ranks] = [np.arange(calls.ranks)]
        self.grids: dict[int, tuple[int, ...]] = {}
        self.positions: dict[int, dict[int, int]] = {}
        self.shared: dict[object, int] = {}
        self.made: dict[int, int] = {}  # by record

    def add(self, members: Ranks) -> int:
        self.members.append(members)
        return len(self.members) - 1

    def share(self, identity: object, members: Ranks) -> int:
        if identity not in self.shared:
            self.shared[identity] = self.add(members)
        return self.shared[identity]

    def given(self, rank: int, handle: int) -> int:
        """The communicator that a handle means if no call has made it."""
        if handle == SELF:
            return self.share(("self", rank), np.array([rank]))
        if handle in self.calls.communicators:
            return self.share(handle, self.calls.communicators[handle])
        return WORLD if handle == WORLD else UNKNOWN

    def given_numbers(self, uses: Ranks, handles: Ranks) -> NDArray[np.int64]:
        ranks = np.where(handles == SELF, self.calls.rank_of(uses), 0)
        pairs, which = np.unique(ranks + handles * np.int64(self.calls.ranks), return_inverse=True)
        split_pairs = (divmod(pair, self.calls.ranks) for pair in pairs.tolist())
        return np.array([self.given(rank, handle) for handle, rank in split_pairs], np.int64)[which]

    def position(self, index: int, comm: int, rank: int) -> int:
        if comm not in self.positions:
            self.positions[comm] = {r: at for at, r in enumerate(self.members[comm].tolist())}
        if rank not in self.positions[comm]:
            raise self.calls.error(index, "the rank is not a member of that communicator")
        return self.positions[comm][rank]

    def follow(self, makers: Ranks) -> None:
        ranks, first = np.unique(self.calls.rank_of(makers), return_index=True)
        parts = zip(ranks.tolist(), np.split(makers, first)[1:], strict=True)
        runs = {rank: self.run_rank(rank, part) for rank, part in parts}
        ready = deque(runs)
        arrived: dict[int, dict[int, Choice]] = defaultdict(dict)
        while ready:
            rank = ready.popleft()
            if choice := next(runs[rank], None):
                arrived[choice.parent][rank] = choice
                if len(arrived[choice.parent]) == len(self.members[choice.parent]):
                    self.divide(choice.parent, arrived[choice.parent])
                    ready.extend(arrived.pop(choice.parent))
        for parent, choices in arrived.items():
            absent = next(rank for rank in self.members[parent] if rank not in choices)
            index = next(iter(choices.values())).record
            raise self.calls.error(index, f"rank {absent} never joins in making this communicator")

    def divide(self, parent: int, choices: dict[int, Choice]) -> None:
        colours = defaultdict(list)
        for rank in sorted(self.members[parent].tolist(), key=lambda rank: choices[rank].key):
            colours[choices[rank].colour].append(rank)
        for colour, ranks in colours.items():
            comm = self.add(np.array(ranks)) if colour >= 0 else UNKNOWN
            self.grids[comm] = choices[ranks[0]].grid
            self.made.update((choices[rank].record, comm) for rank in ranks)

    def run_rank(self, rank: int, indices: Ranks) -> Generator[Choice, None, None]:
        handles: dict[int, int] = {}
        groups: dict[int, Ranks] = {}
        seen: Counter[bytes] = Counter()
        fields = self.calls.records[indices][["kind", "comm", "request", "size"]].tolist()
        for index, (kind, handle, group, new) in zip(indices.tolist(), fields, strict=True):
            parent = handles[handle] if handle in handles else self.given(rank, handle)
            if kind == GROUP:
                groups[new] = self.make_group(index, parent, groups)
                continue
            if kind == MEMBERS:
                members = self.listed_members(index, rank)
                seen[members.tobytes()] += 1
                self.made[index] = self.share((members.tobytes(), seen[members.tobytes()]), members)
            elif kind == FORGET or parent == UNKNOWN:
                self.made[index] = UNKNOWN
            else:
                yield self.choose(index, rank, parent, groups.get(group, NO_RANKS))
            handles[new] = self.made[index]

    def listed_members(self, index: int, rank: int) -> Ranks:
        members = self.pick(index, self.members[WORLD], self.calls.list_of(index))
        if rank not in members:
            raise self.calls.error(index, "the rank is not among the members")
        return members

    def choose(self, index: int, rank: int, parent: int, group: Ranks) -> Choice:
        record = self.calls.records[index]
        position = self.position(index, parent, rank)
        grid = self.grids.get(parent, ())
        if record["kind"] == SPLIT:
            return Choice(index, parent, int(record["tag"]), int(record["peer"]), grid)
        if record["kind"] == CREATE:
            at = np.flatnonzero(group == rank)
            return Choice(index, parent, *((int(group[0]), int(at[0])) if len(at) else (-1, 0)))
        listed = tuple(self.calls.list_of(index).tolist())
        if record["kind"] == CART:
            if min(listed, default=1) < 1 or prod(listed) > len(self.members[parent]):
                raise self.calls.error(index, f"a grid of {listed} does not fit the communicator")
            return Choice(index, parent, 0 if position < prod(listed) else -1, 0, listed)
        if len(listed) != len(grid):
            raise self.calls.error(index, f"the communicator is no {len(listed)}-dimensional grid")
        colour = 0
        for extent, remains in zip(grid[::-1], listed[::-1], strict=True):
            position, coordinate = divmod(position, extent)
            colour = colour * extent + (0 if remains else coordinate)
        remaining = tuple(extent for extent, remains in zip(grid, listed, strict=True) if remains)
        return Choice(index, parent, colour, 0, remaining)

    def make_group(self, index: int, comm: int, groups: dict[int, Ranks]) -> Ranks:
        record = self.calls.records[index]
        operation = GroupOperation(record["variant"])
        if operation == GroupOperation.OF_COMM:
            return NO_RANKS if comm == UNKNOWN else self.members[comm]
        first = groups.get(int(record["request"]), NO_RANKS)
        if operation >= GroupOperation.UNION:
            second = groups.get(int(record["extra"]), NO_RANKS)
        elif operation >= GroupOperation.INCLUDE_RANGES:
            second = self.pick(index, first, self.expand_ranges(index, len(first)))
        else:
            second = self.pick(index, first, self.calls.list_of(index))
        if operation in (GroupOperation.INCLUDE, GroupOperation.INCLUDE_RANGES):
            return second
        if operation == GroupOperation.UNION:
            return np.concatenate([first, second[~np.isin(second, first)]])
        return first[np.isin(first, second, invert=operation != GroupOperation.INTERSECTION)]

    def expand_ranges(self, index: int, size: int) -> Ranks:
        listed = self.calls.list_of(index)
        if len(listed) % 3 or not listed[2::3].all():
            raise self.calls.error(index, "each range needs a first rank, a last and a stride")
        triples = listed.reshape(-1, 3).tolist()
        ranges = [range(a, b + (1 if step > 0 else -1), step) for a, b, step in triples]
        if sum(map(len, ranges)) > size:
            raise self.calls.error(index, f"the ranges hold more than the group's {size} ranks")
        return np.array([at for part in ranges for at in part], np.int64)

    def pick(self, index: int, group: Ranks, positions: Ranks) -> Ranks:
        inside = ((positions >= 0) & (positions < len(group))).all()
        if not inside or len(np.unique(positions)) < len(positions):
            raise self.calls.error(index, f"it needs distinct ranks below {len(group)}")
        return group[positions]
