"""The ways in which programs write collectives out of sends and receives, for any number of ranks.

A scheme's function gets the positions 0, 1, ... of a group's members, and yields the senders and
receivers of each stage.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import isqrt

import numpy as np

from pdes.common.arrays import Integers

Stage = tuple[Integers, Integers]
Stages = Callable[[Integers], Iterator[Stage]]


@dataclass(frozen=True)
class Scheme:
    name: str
    stages: Stages
    least: int = 4  # the fewest members on which it cannot be an exchange between neighbours
    is_stepwise: bool = False  # each stage must wait for the one before
    is_of_world: bool = False  # it is not looked for in rows or columns


def is_power_of_two(count: int) -> bool:
    return count & count - 1 == 0


def square_side(count: int) -> int:
    """The side of a square of ranks, or of pairs of them. 0 if they make neither."""
    return next((isqrt(n) for n in (count, count // 2) if isqrt(n) ** 2 * (count // n) == count), 0)


def _doublings(members: Integers) -> list[int]:
    return [1 << bit for bit in range((len(members) - 1).bit_length())]


def _butterfly(members: Integers) -> Iterator[Stage]:
    for bit in _doublings(members):
        senders = members[members ^ bit < len(members)]
        yield senders, senders ^ bit


def _one_way_butterfly(members: Integers) -> Iterator[Stage]:
    """As mpi4py reduces objects."""
    for bit in _doublings(members):
        senders = members[members & bit > 0]
        yield senders, senders - bit


def _tree_near_first(members: Integers) -> Iterator[Stage]:
    for bit in _doublings(members):
        yield members[bit :: 2 * bit], members[bit :: 2 * bit] - bit


def _tree_far_first(members: Integers) -> Iterator[Stage]:
    for bit in reversed(_doublings(members)):
        yield members[bit : 2 * bit], members[bit : 2 * bit] - bit


def _binary_tree(members: Integers) -> Iterator[Stage]:
    for depth in reversed(range(1, len(members).bit_length())):
        level = members[(1 << depth) - 1 : (2 << depth) - 1]
        yield from ((side, (side - 1) // 2) for side in (level[1::2], level[::2]) if len(side))


def _dissemination(members: Integers) -> Iterator[Stage]:
    for bit in _doublings(members):
        yield members, np.roll(members, -bit)


def _scan(members: Integers) -> Iterator[Stage]:
    for bit in _doublings(members):
        yield members[:-bit], members[bit:]


def _shifts(first: int, members: Integers) -> Iterator[Stage]:
    for distance in range(first, len(members)):
        yield members, np.roll(members, -distance)


def _gather(root: int, with_root: bool, members: Integers) -> Iterator[Stage]:
    senders = members if with_root else np.delete(members, root)
    yield senders, np.full_like(senders, members[root])


def _transpose(with_diagonal: bool, members: Integers) -> Iterator[Stage]:
    if side := square_side(len(members)):
        partners = members.reshape(side, side, -1).swapaxes(0, 1).ravel()
        moves = (partners != members) | with_diagonal
        yield members[moves], partners[moves]


def _mirror(members: Integers) -> Iterator[Stage]:
    yield members, members[::-1]


def _halves(members: Integers) -> Iterator[Stage]:
    yield members, np.roll(members, len(members) // 2)


def _backwards(stages: Stages, members: Integers) -> Iterator[Stage]:
    return ((receivers, senders) for senders, receivers in reversed(list(stages(members))))


def _both_ways(to: str, back: str, stages: Stages, least: int = 4) -> list[Scheme]:
    return [Scheme(to, stages, least), Scheme(back, partial(_backwards, stages), least)]


BUTTERFLY, TRANSPOSE, ALL_TO_ALL = "a butterfly", "a transpose", "an all-to-all"
ONE_WAY, FROM_ROOT = "a one-way butterfly", "a tree from its root"
MIRROR, HALVES = "an exchange with the mirror image", "an exchange between halves"

# The first that fits is taken, so those with more messages come first.
SCHEMES = [
    *(Scheme(ALL_TO_ALL, partial(_shifts, first)) for first in (0, 1)),
    Scheme(BUTTERFLY, _butterfly, is_stepwise=True),
    Scheme(ONE_WAY, _one_way_butterfly),
    *_both_ways("a dissemination", "a dissemination", _dissemination, 5),
    *_both_ways("a scan by doubling", "a scan by doubling", _scan, 5),
    *(Scheme(TRANSPOSE, partial(_transpose, full), is_of_world=True) for full in (True, False)),
    *(
        scheme
        for tree in (_tree_near_first, _tree_far_first, _binary_tree)
        for scheme in _both_ways("a tree to its root", FROM_ROOT, tree)
    ),
    *(
        scheme
        for with_root in (True, False)
        for root in (0, -1)
        for scheme in _both_ways("a gather", "a scatter", partial(_gather, root, with_root))
    ),
    Scheme(MIRROR, _mirror, is_of_world=True),
    Scheme(HALVES, _halves, is_of_world=True),
]
