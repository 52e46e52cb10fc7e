"""Distances between a graph's switches, by breadth-first searches that run side by side.

Each search has one bit of a word, so a pass over the links takes a step in all of them.
"""

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.jit import routine

UNREACHABLE = 255
SEARCHES = 63  # the bits of a positive word
MOST_TURNS = UNREACHABLE // 2 + 1
CLIMBED, DESCENDED = range(2)


@routine
def search(
    starts: Integers, neighbours: Integers, heights: Integers, distances: NDArray[np.uint8]
) -> int:
    """Fill in each row of distances. Return the most turns upwards on any shortest path."""
    rows, switches = distances.shape
    # The searches whose source is at least so many turns from a switch, by how it was entered.
    turns = np.zeros((MOST_TURNS + 1, switches, 2), np.int64)
    most = 0
    for first_row in range(0, rows, SEARCHES):
        block = distances[first_row : first_row + SEARCHES]
        front = np.zeros(switches, np.int64)
        for bit in range(len(block)):
            front[first_row + bit] = 1 << bit
        seen, deepest = front.copy(), 0
        turns[0].fill(-1)
        for distance in range(UNREACHABLE):
            if not _note_distance(block, front, distance):
                break
            front, deepest = _step(starts, neighbours, heights, front, seen, turns, deepest)
        for count in range(1, deepest + 1):
            for row in range(rows):
                most = max(most, count if turns[count, row, CLIMBED] else 0)
            turns[count].fill(0)
    return most


@routine
def _note_distance(block: NDArray[np.uint8], front: Integers, distance: int) -> bool:
    """Say whether any search is still going."""
    for bit in range(len(block)):
        row = block[bit]
        for switch in range(len(front)):
            before = row[switch]
            row[switch] = distance if front[switch] >> bit & 1 else before
    return bool(front.any())


@routine
def _step(
    starts: Integers,
    neighbours: Integers,
    heights: Integers,
    front: Integers,
    seen: Integers,
    turns: Integers,
    deepest: int,
) -> tuple[Integers, int]:
    """The next front, and the most turns that any search has met. Packets go from far to near."""
    next_front = np.zeros(len(front), np.int64)
    for near in range(len(front)):
        if not front[near]:
            continue
        for link in range(starts[near], starts[near + 1]):
            far = neighbours[link]
            searches = front[near] & ~seen[far]
            if not searches:
                continue
            next_front[far] |= searches
            climbs = int(heights[near] > heights[far])
            entered = CLIMBED if climbs else DESCENDED
            for count in range(deepest + 1):
                onward = searches & turns[count, near, entered]
                if not onward:
                    break
                turns[count, far, CLIMBED] |= onward
                turns[count + climbs, far, DESCENDED] |= onward
                deepest = max(deepest, count + climbs)
    for switch in range(len(front)):
        seen[switch] |= next_front[switch]
    return next_front, deepest
