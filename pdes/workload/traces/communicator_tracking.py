"""Rebuilds communicators by following the calls that made them, on all ranks together."""

from collections import defaultdict, deque
from collections.abc import Generator
from itertools import compress
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.collective_kinds import Collective
from pdes.workload.program import WORLD
from pdes.workload.traces.call_names import kind_of_call
from pdes.workload.traces.calls import (
    CALL_CART,
    CALL_CART_SUB,
    CALL_COLLECTIVE,
    CALL_CREATE,
    CALL_FORGET,
    CALL_GROUP,
    CALL_PHASE,
    CALL_SPLIT,
    NO_REQUEST,
    SELF,
    UNKNOWN,
    Calls,
    Index,
    starts_of,
)
from pdes.workload.traces.groups import EMPTY, Group, Groups
from pdes.workload.traces.handles import latest

NO_COLOUR = -1


class Communicators(NamedTuple):
    """Communicator c is `members[start[c]:start[c + 1]]`."""

    start: NDArray[np.int64]
    members: NDArray[np.int32]


class SplitChoice(NamedTuple):
    """One rank's part in dividing a communicator."""

    record: int
    parent: int
    colour: int
    key: int
    grid: tuple[int, ...] = ()


def resolve_communicators(calls: Calls, kinds: NDArray[np.uint8], uses: Index) -> Communicators:
    """Replace each handle by a communicator's number or UNKNOWN, and each split by a barrier.

    `uses` are the records whose handle is not the world's.
    """
    records = calls.records
    makers = np.flatnonzero((kinds >= CALL_SPLIT) & (kinds != CALL_PHASE))
    follower = Follower(calls)
    follower.follow(makers)

    definitions = np.array(sorted(follower.made), np.int64)
    handles = records["comm"][uses]
    found = latest(calls.rank_start, definitions, records["size"][definitions], uses, handles)
    numbers = np.array([*map(follower.made.get, definitions.tolist()), UNKNOWN])[found]
    numbers[found < 0] = follower.given_numbers(uses[found < 0], handles[found < 0])
    records["comm"][uses] = numbers

    by_name = np.array([kind_of_call(name) for name in calls.names] if len(makers) else [], "u1")
    together = kinds[makers] <= CALL_CART_SUB
    kinds[makers] = np.where(together, CALL_COLLECTIVE, by_name[records["name"][makers]])
    records["kind"][makers] = kinds[makers]
    barrier = {"variant": Collective.BARRIER, "peer": 0, "size": 0, "request": NO_REQUEST}
    for name, value in barrier.items():
        records[name][makers] = value
    members = [group.members for group in follower.communicators]
    return Communicators(starts_of([*map(len, members)]), np.concatenate(members).astype(np.int32))


class Follower:
    """Runs each rank's communicator calls, pausing it until the parent's other members arrive."""

    def __init__(self, calls: Calls) -> None:
        self.calls = calls
        self.communicators = [Group(np.arange(calls.ranks))]
        self.groups = Groups(calls)
        self.grids: dict[int, tuple[int, ...]] = {}
        self.shared: dict[object, int] = {}
        self.made: dict[int, int] = {}  # by record

    def add(self, members: Index) -> int:
        self.communicators.append(Group(members))
        return len(self.communicators) - 1

    def share(self, identity: object, members: Index) -> int:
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

    def given_numbers(self, uses: Index, handles: Index) -> NDArray[np.int64]:
        ranks = np.where(handles == SELF, self.calls.rank_of(uses), 0)
        pairs, which = np.unique(ranks + handles * np.int64(self.calls.ranks), return_inverse=True)
        split_pairs = (divmod(pair, self.calls.ranks) for pair in pairs.tolist())
        return np.array([self.given(rank, handle) for handle, rank in split_pairs], np.int64)[which]

    def follow(self, makers: Index) -> None:
        ranks, first = np.unique(self.calls.rank_of(makers), return_index=True)
        parts = zip(ranks.tolist(), np.split(makers, first)[1:], strict=True)
        runs = {rank: self.run_rank(rank, part) for rank, part in parts}
        ready = deque(runs)
        arrived: dict[int, dict[int, SplitChoice]] = defaultdict(dict)
        while ready:
            rank = ready.popleft()
            if choice := next(runs[rank], None):
                arrived[choice.parent][rank] = choice
                if len(arrived[choice.parent]) == len(self.communicators[choice.parent]):
                    self.divide(choice.parent, arrived[choice.parent])
                    ready.extend(arrived.pop(choice.parent))
        for parent, choices in arrived.items():
            absent = next(
                rank for rank in self.communicators[parent].position if rank not in choices
            )
            index = next(iter(choices.values())).record
            raise self.calls.error(index, f"rank {absent} never joins in making this communicator")

    def divide(self, parent: int, choices: dict[int, SplitChoice]) -> None:
        colours = defaultdict(list)
        for rank in sorted(self.communicators[parent].position, key=lambda rank: choices[rank].key):
            colours[choices[rank].colour].append(rank)
        for colour, ranks in colours.items():
            comm = self.add(np.array(ranks)) if colour >= 0 else UNKNOWN
            self.grids[comm] = choices[ranks[0]].grid
            self.made.update((choices[rank].record, comm) for rank in ranks)

    def run_rank(self, rank: int, indices: Index) -> Generator[SplitChoice, None, None]:
        handles: dict[int, int] = {}
        groups: dict[int, Group] = {}
        fields = self.calls.records[["kind", "comm", "request", "size", "tag", "peer"]][indices]
        for index, values in zip(indices.tolist(), fields.tolist(), strict=True):
            kind, handle, group, new, colour, key = values
            parent = handles[handle] if handle in handles else self.given(rank, handle)
            whole = EMPTY if parent == UNKNOWN else self.communicators[parent]
            if kind == CALL_GROUP:
                groups[new] = self.groups.make(index, whole, groups)
                continue
            if kind == CALL_FORGET or parent == UNKNOWN:
                self.made[index] = UNKNOWN
            elif rank not in whole.position:
                raise self.calls.error(index, "the rank is not a member of that communicator")
            elif kind == CALL_SPLIT:
                yield SplitChoice(index, parent, colour, key, self.grids.get(parent, ()))
            elif kind == CALL_CREATE:
                yield choose_group(index, parent, rank, groups.get(group, EMPTY))
            elif kind == CALL_CART:
                yield self.choose_grid(index, parent, whole.position[rank])
            else:
                yield self.choose_slice(index, parent, whole.position[rank])
            handles[new] = self.made[index]

    def choose_grid(self, index: int, parent: int, position: int) -> SplitChoice:
        grid = tuple(self.calls.list_of(index).tolist())
        if min(grid, default=1) < 1 or prod(grid) > len(self.communicators[parent]):
            raise self.calls.error(index, f"a grid of {grid} does not fit the communicator")
        return SplitChoice(index, parent, 0 if position < prod(grid) else NO_COLOUR, 0, grid)

    def choose_slice(self, index: int, parent: int, position: int) -> SplitChoice:
        grid, kept = self.grids.get(parent, ()), self.calls.list_of(index).tolist()
        if len(kept) != len(grid):
            raise self.calls.error(index, f"the communicator is no {len(kept)}-dimensional grid")
        colour = 0
        for extent, remains in zip(grid[::-1], kept[::-1], strict=True):
            position, coordinate = divmod(position, extent)
            colour = colour * extent + (0 if remains else coordinate)
        return SplitChoice(index, parent, colour, 0, tuple(compress(grid, kept)))


def choose_group(index: int, parent: int, rank: int, group: Group) -> SplitChoice:
    """Ranks may name different groups, if none overlap. Each goes by its first member."""
    if rank not in group.position:
        return SplitChoice(index, parent, NO_COLOUR, 0)
    return SplitChoice(index, parent, int(group.members[0]), group.position[rank])
