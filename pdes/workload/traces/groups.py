"""MPI's operations on groups of ranks."""

from functools import cached_property

import numpy as np

from pdes.workload.traces.calls import Calls, GroupOperation, Index


class Group:
    def __init__(self, members: Index) -> None:
        self.members = members  # world ranks

    def __len__(self) -> int:
        return len(self.members)

    @cached_property
    def position(self) -> dict[int, int]:
        return {rank: at for at, rank in enumerate(self.members.tolist())}


EMPTY = Group(np.zeros(0, np.int32))


class Groups:
    """All ranks tend to make the same groups, so each is worked out once."""

    def __init__(self, calls: Calls) -> None:
        self.calls = calls
        self.known: dict[tuple[GroupOperation, Group, Group | bytes], Group] = {}

    def make(self, index: int, communicator: Group, by_handle: dict[int, Group]) -> Group:
        """The outcome of a GROUP record, given its communicator and its rank's groups."""
        record = self.calls.records[index]
        operation = GroupOperation(record["variant"])
        if operation == GroupOperation.OF_COMM:
            return communicator
        first = by_handle.get(int(record["request"]), EMPTY)
        second = None
        if operation >= GroupOperation.UNION:
            second = by_handle.get(int(record["extra"]), EMPTY)
        key = operation, first, self.calls.list_of(index).tobytes() if second is None else second
        if key not in self.known:
            others = self.listed(index, operation, first) if second is None else second.members
            self.known[key] = Group(combine(operation, first.members, others))
        return self.known[key]

    def listed(self, index: int, operation: GroupOperation, group: Group) -> Index:
        positions: Index = self.calls.list_of(index)
        if operation >= GroupOperation.INCLUDE_RANGES:
            positions = self.expand_ranges(index, positions, len(group))
        ordered = np.sort(positions)
        if not np.diff(ordered, prepend=-1, append=len(group)).min() > 0:
            raise self.calls.error(index, f"it needs distinct ranks below {len(group)}")
        return group.members[positions]

    def expand_ranges(self, index: int, listed: Index, size: int) -> Index:
        if len(listed) % 3 or not listed[2::3].all():
            raise self.calls.error(index, "each range needs a first rank, a last and a stride")
        ranges = [
            range(first, last + (1 if stride > 0 else -1), stride)
            for first, last, stride in listed.reshape(-1, 3).tolist()
        ]
        if sum(map(len, ranges)) > size:
            raise self.calls.error(index, f"the ranges hold more than the group's {size} ranks")
        return np.array([at for part in ranges for at in part], np.int64)


def combine(operation: GroupOperation, first: Index, second: Index) -> Index:
    if operation in (GroupOperation.INCLUDE, GroupOperation.INCLUDE_RANGES):
        return second
    if operation == GroupOperation.UNION:
        return np.concatenate([first, second[~np.isin(second, first)]])
    return first[np.isin(first, second, invert=operation != GroupOperation.INTERSECTION)]
