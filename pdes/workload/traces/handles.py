"""Finds what a handle meant when it was used. A rank may use one again once it is freed."""

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.jit import entry, inline
from pdes.workload.traces.calls import Index, as_integers

NONE = -1


def latest(
    rank_start: Index, definitions: Index, defined: Index, uses: Index, used: Index
) -> Integers:
    """For each use of a handle, which of its rank's earlier definitions holds, or -1.

    `definitions` and `uses` are record numbers in order, and `defined` and `used` their handles.
    """
    found = np.full(len(uses), NONE)
    if len(definitions) and len(uses):
        starts = np.searchsorted(definitions, rank_start), np.searchsorted(uses, rank_start)
        table = np.full(2 << int(np.diff(starts[0]).max()).bit_length(), NONE, np.int32)
        _find(as_integers(*starts, definitions, defined, uses, used), table, found)
    return found


@inline
def scatter(handle: int, slots: int) -> int:
    """A handle's place in a hash table whose size is a power of two."""
    folded = (handle ^ handle >> 31 ^ handle >> 47) & 0x7FFFFFFF
    return (folded * 0x9E3779B1 >> 24) & (slots - 1)


@entry
def _find(columns: tuple[Integers, ...], table: NDArray[np.int32], found: Integers) -> None:
    definition_start, use_start, definitions, defined, uses, used = columns
    for rank in range(len(use_start) - 1):
        first = following = definition_start[rank]
        for use in range(use_start[rank], use_start[rank + 1]):
            while following < definition_start[rank + 1] and definitions[following] < uses[use]:
                table[_slot(table, defined, first, defined[following])] = following
                following += 1
            definition = table[_slot(table, defined, first, used[use])]
            found[use] = definition if definition >= first else NONE


@inline
def _slot(table: NDArray[np.int32], defined: Integers, first: int, handle: int) -> int:
    """Where the handle is or belongs. Slots that hold an earlier rank's definition are free."""
    slot = scatter(handle, len(table))
    while table[slot] >= first and defined[table[slot]] != handle:
        slot = (slot + 1) & (len(table) - 1)
    return slot
