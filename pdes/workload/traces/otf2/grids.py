"""Turns neighbourhood collectives on Cartesian communicators into messages.

Score-P 9 writes each as a dense collective with the bytes that a rank sent in all, and defines the
grid. It defines no graph, so calls on one stay unmodelled.
"""

from math import prod

import numpy as np

from pdes.common.arrays import Integers
from pdes.workload.program import NOBODY, WORLD
from pdes.workload.traces import calls as kinds
from pdes.workload.traces.additions import NEIGHBOUR_TAG, Addition, after, insert, joined
from pdes.workload.traces.calls import NO_REQUEST, Calls, Index, by_value
from pdes.workload.traces.otf2.archive import Axis
from pdes.workload.traces.otf2.unrecorded import completions, named


def resolve_neighbourhoods(calls: Calls, grids: dict[int, list[Axis]]) -> None:
    """`grids` goes by a communicator's handle."""
    posts = named(calls, "i?neighbor_", kinds.CALL_COLLECTIVE)
    if not len(posts):
        return
    ends, added = completions(calls, posts), []
    is_described = calls.records["flags"][ends] & kinds.MATCHED > 0
    for comm, own in by_value(calls.records["comm"][ends], np.flatnonzero(is_described)):
        members = np.arange(calls.ranks) if comm == WORLD else calls.communicators.get(comm, ())
        if comm in grids and prod(axis.size for axis in grids[comm]) == len(members):
            position = np.full(calls.ranks, NOBODY)
            position[members] = np.arange(len(members))
            positions = position[calls.rank_of(posts[own])]
            calls.refuse(posts[own][positions < 0], "the rank is not a member of that communicator")
            added += exchanges(calls, posts[own], ends[own], neighbours(grids[comm], positions))
    if estimated := len(named(calls, "i?neighbor_alltoall[vw]", kinds.CALL_POLL)):
        calls.notices.append(
            f"The trace has only each rank's total for {estimated:,} calls of "
            "MPI_Neighbor_alltoallv or w. Each neighbour gets an equal share, which is an estimate."
        )
    if added:
        insert(calls, joined(added))


def neighbours(grid: list[Axis], positions: Integers) -> Integers:
    """For each position, those below and above it on each axis, or NOBODY beyond an edge."""
    sides, stride = [], prod(axis.size for axis in grid)
    for size, is_periodic in grid:
        stride //= size
        here = positions // stride % size
        for there in (here - 1, here + 1):
            exists = is_periodic | (there == there % size)
            sides.append(np.where(exists, positions + (there % size - here) * stride, NOBODY))
    return np.array(sides, np.int64).reshape(-1, len(positions)).T


def exchanges(calls: Calls, posts: Index, ends: Index, peers: Integers) -> list[Addition]:
    """A receive and a send for each of a call's peers, and their waits if it does not block."""
    records = calls.records
    call, side = np.nonzero(peers != NOBODY)
    request = records["request"][posts[call]]
    message = {"comm": records["comm"][ends[call]], "peer": peers[call, side], "request": request}
    size = records["size"][ends[call]] // np.bincount(call)[call]
    awaited = np.repeat(np.flatnonzero(request != NO_REQUEST), 2)
    for index in (posts, ends):
        records["kind"][index] = kinds.CALL_POLL
        records["flags"][index] &= kinds.SAME_CALL
    return [
        after(calls, posts[call], kinds.CALL_RECEIVE, tag=NEIGHBOUR_TAG, **message),
        after(calls, posts[call], kinds.CALL_SEND, tag=NEIGHBOUR_TAG, size=size, **message),
        after(calls, ends[call[awaited]], kinds.CALL_WAIT, request=request[awaited]),
    ]
