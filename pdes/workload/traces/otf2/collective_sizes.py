"""Sizes collectives, of which OTF2 has only the bytes that a rank sent and received in all."""

import re

import numpy as np

from pdes.common.arrays import Integers
from pdes.common.collective_kinds import Collective
from pdes.workload.program import WORLD
from pdes.workload.traces import calls as kinds
from pdes.workload.traces.calls import (
    ROOTED,
    UNKNOWN,
    Calls,
    Index,
    Mask,
    any_in,
    by_value,
    number_rows,
    occurrences,
)
from pdes.workload.traces.otf2.event_table import AS_COLLECTIVE

FIRST_SCORE_P_WITH_IN_PLACE = 6
# Powers of two from 256, and floats, doubles or complex numbers in powers of ten from 1,000
FAVOURED_BYTES = [1 << power for power in range(8, 50)] + [
    size * 10**power for size in (4, 8, 16) for power in range(3, 13)
]
# OTF2's operations, in its order. Making a communicator counts as a barrier on its parent.
OPERATIONS = (
    *("barrier", "bcast", "gather", "gatherv", "scatter", "scatterv", "allgather", "allgatherv"),
    *("alltoall", "alltoallv", "alltoallw", "allreduce", "reduce", "reduce_scatter", "scan"),
    *("exscan", "reduce_scatter_block", "create_handle"),
)
SYNONYMS = {
    **{f"{name}v": name for name in ("gather", "scatter", "allgather")},
    **{"alltoallw": "alltoallv", "exscan": "scan", "create_handle": "barrier"},
    "reduce_scatter_block": "reduce_scatter",
}


def size_collectives(calls: Calls, creator: str, is_score_p: bool) -> None:
    records = calls.records
    index = np.flatnonzero(records["flags"] & AS_COLLECTIVE)
    version = re.match(r"Score-P (\d+)", creator)
    may_be_in_place = version and int(version[1]) >= FIRST_SCORE_P_WITH_IN_PLACE
    guessed = 0
    for operation, chosen in list(by_value(records["variant"], index)):
        if operation >= len(OPERATIONS):
            records["kind"][chosen] = kinds.CALL_LOCAL  # freeing a handle
            continue
        name = OPERATIONS[operation]
        records["variant"][chosen] = variant = Collective[SYNONYMS.get(name, name).upper()]
        if variant == Collective.ALLTOALLV:
            records["flags"][chosen] |= kinds.TOTALS
            continue
        if name.endswith("v") or name == "reduce_scatter":
            records["flags"][chosen] |= kinds.VARIED
        sent, received = records["size"][chosen], records["extra"][chosen]
        total, blocks, fewer = blocks_in(name, sent, received, widths_of(calls, chosen))
        if not is_score_p:
            blocks = np.ones_like(total)
        elif may_be_in_place:
            in_place, is_certain = find_in_place(calls, name, chosen, total)
            guess = roundness(total, fewer) > roundness(total, blocks)
            guessed += int(np.sum(~is_certain & (blocks != fewer) & (total > 0)))
            in_place = np.where(is_certain, in_place, guess)
            blocks = np.where(in_place, fewer, blocks)
            if name == "alltoall":
                records["flags"][chosen[in_place]] |= kinds.IN_PLACE
        records["size"][chosen] = total // np.maximum(blocks, 1)
        if variant in ROOTED and not name.endswith("v"):
            forget_root_sizes(calls, chosen)
    if guessed:
        calls.notices.append(
            "This Score-P leaves a rank's own block out of its totals under MPI_IN_PLACE, and "
            f"does not say when. The sizes of {guessed:,} collective calls are estimates."
        )


def widths_of(calls: Calls, index: Index) -> Integers:
    """The size of these records' communicators."""
    handles, which = np.unique(calls.records["comm"][index], return_inverse=True)
    known = {WORLD: range(calls.ranks), **calls.communicators}
    return np.array([len(known.get(handle, [0])) for handle in handles.tolist()])[which]


def blocks_in(
    name: str, sent: Integers, received: Integers, width: Integers
) -> tuple[Integers, ...]:
    """One of Score-P's totals, the blocks in it, and the blocks in it under MPI_IN_PLACE."""
    one = np.ones_like(sent)
    if name in ("barrier", "create_handle"):
        return 0 * one, one, one
    if name in ("bcast", "scatter", "scatterv"):
        return received, one, one
    if name in ("reduce", "gather", "gatherv"):
        return sent, one, one
    if name in ("scan", "exscan"):
        return sent + received, width + (1 if name == "scan" else -1), width - 1
    return received if name.startswith("reduce") else sent, width, width - 1


def find_in_place(calls: Calls, name: str, index: Index, total: Integers) -> tuple[Mask, Mask]:
    """Whether each call was in place, and whether the totals of all its ranks prove that."""
    if name not in ("scan", "allgatherv", "reduce_scatter"):
        return np.zeros(len(index), bool), np.zeros(len(index), bool)
    records = calls.records[index]
    turn = occurrences(number_rows(records["comm"], calls.rank_of(index)))
    call = number_rows(records["comm"], turn)

    def varies(values: Integers) -> Mask:
        return any_in(call, values != values[np.unique(call, return_index=True)[1]][call])

    if name == "scan":  # in place, the first rank receives nothing
        return any_in(call, records["extra"] == 0), np.ones(len(index), bool)
    # The other total is the sum of all blocks, which in place lacks the rank's own.
    return varies(records["size"] + records["extra"] - total), varies(total)


def roundness(total: Integers, blocks: Integers) -> Integers:
    """0 if the blocks do not divide the total, 1 if they do, 2 if into whole 4-byte numbers.

    3 if a block is also a size that programs favour, and too large to be that by chance.
    """
    block, rest = np.divmod(total, np.maximum(blocks, 1))
    return (rest == 0) * (1 + (block % 4 == 0) + np.isin(block, FAVOURED_BYTES))


def forget_root_sizes(calls: Calls, index: Index) -> None:
    """Tracers differ on the root's totals, but not on those of the others."""
    for handle, part in by_value(calls.records["comm"], index):
        root = calls.records["peer"][part]
        if handle in calls.communicators:
            root = calls.communicators[handle].take(root, mode="clip")
        calls.records["size"][part[root == calls.rank_of(part)]] = UNKNOWN
