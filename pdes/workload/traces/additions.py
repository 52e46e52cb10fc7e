"""Adds to a table of calls the messages and waits that a trace implies but does not hold."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.workload.program import ANY, LARGEST_INT32, RECEIVE, SEND
from pdes.workload.traces.calls import SAME_CALL, Calls, Column, Index, Mask, new_records

# Tags that no program is likely to use. A name in the plural starts a range that runs downwards.
NEIGHBOUR_TAG, PUSH_TAG, PULL_TAG, PERSISTENT_TAGS = (LARGEST_INT32 - n for n in range(4))
TAG_RANGE = 1 << 24
LOCK_TAGS = PERSISTENT_TAGS - TAG_RANGE
# Ranges of requests that no MPI library gives out
WINDOW_HANDLES, LOCK_HANDLES, PART_HANDLES, TRANSFER_HANDLES = (n << 58 for n in range(1, 5))


class Addition(NamedTuple):
    """Records, each of which goes after the one that `host` names."""

    host: Index
    records: NDArray[np.void]


def after(calls: Calls, host: Index, kind: Column, **fields: Column) -> Addition:
    """A further record for the call of each host."""
    records = new_records(len(host))
    for name in ("name", "place", "enter_ns", "exit_ns"):
        records[name] = calls.records[name][host]
    for name, value in {"kind": kind, "flags": SAME_CALL, **fields}.items():
        records[name] = value
    return Addition(host, records)


def joined(additions: list[Addition]) -> Addition:
    return Addition(*map(np.concatenate, zip(*additions, strict=True)))


def insert(calls: Calls, addition: Addition) -> None:
    """Records with the same host keep their order."""
    calls.records = np.insert(calls.records, addition.host + 1, addition.records)
    calls.rank_start = moved(calls.rank_start, addition)


def moved(index: Index, addition: Addition) -> NDArray[np.int64]:
    """Where these records are once the addition is in."""
    return np.searchsorted(np.sort(addition.host), index) + index


def are_for_locks(rows: NDArray[np.void]) -> Mask:
    """Which of a program's rows ask for, grant or release an exclusive lock."""
    op, tag = rows["op"], rows["tag"]
    grants = (op == RECEIVE) & (rows["peer"] == ANY) & (tag > LOCK_TAGS - TAG_RANGE)
    grants &= tag <= LOCK_TAGS
    return grants | ((op == SEND) & np.isin(tag, tag[grants]))
