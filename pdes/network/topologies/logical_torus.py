"""Folds the torus that a job asks for into a machine that has more dimensions, as Fugaku does.

Each logical side gets some of the machine's short dimensions, which a job takes whole, and a
stretch of some long ones. The shortest of these gives the side its rows, and a snake through the
others gives its columns. Its ring goes out along the first row and comes back through the rest.
So logical neighbours are real neighbours, but all other routes follow the real dimensions.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.errors import InputError

SHORT_NODES = 3  # a dimension up to this size is short
MOST_DIMENSIONS = 8

Sides = tuple[int, ...]


class Folding(NamedTuple):
    box: Sides  # the nodes that the job holds along each real dimension
    owners: Sides  # the logical side that each real dimension serves


def check_folding(key: str, logical: Sides, wrap: bool | list[bool], real: Sides) -> None:
    """Quick, since every run checks every partition. Whether there is room is found on use."""
    if isinstance(wrap, list):
        raise InputError(f"{key}.wrap cannot be a list: a folded side has no dimension of its own")
    short = sum(size <= SHORT_NODES for size in real)
    if min(short, len(real) - short) < len(logical) or len(real) > MOST_DIMENSIONS:
        raise InputError(
            f"{key}.folded: each side needs a dimension of up to {SHORT_NODES} nodes and a longer "
            f"one, among at most {MOST_DIMENSIONS}, and the network is {shape_text(real)}"
        )


def fold(
    logical: Sides, real: Sides, wrap: bool | list[bool]
) -> tuple[list[int], list[bool], NDArray[np.int64]]:
    """The box of real nodes, which of its dimensions wrap, and its nodes in logical order."""
    folding = _find_folding(logical, real)
    wraps = np.equal(folding.box, real) & wrap
    return list(folding.box), wraps.tolist(), _logical_order(logical, folding, real)


def _find_folding(logical: Sides, real: Sides) -> Folding:
    short = [axis for axis, size in enumerate(real) if size <= SHORT_NODES]
    long = [axis for axis, size in enumerate(real) if size > SHORT_NODES]
    foldings = []
    for dealt in itertools.product(
        _deals(len(long), len(logical)), _deals(len(short), len(logical))
    ):
        owner_of = dict(zip(long + short, dealt[0] + dealt[1], strict=True))
        owners = tuple(owner_of[axis] for axis in range(len(real)))
        if box := _box(logical, real, owners):
            foldings.append(Folding(box, owners))
    if not foldings:
        raise InputError(
            f"network.partitions: {shape_text(logical)} is too long to be folded "
            f"into {shape_text(real)}"
        )
    return min(foldings, key=_sprawl)


def _sprawl(folding: Folding) -> tuple[int, int, int]:
    """The shortest box is best, then the smallest, then one that is longest in its first side."""
    longest = max(folding.box)
    return longest, math.prod(folding.box), folding.owners[folding.box.index(longest)]


def _logical_order(logical: Sides, folding: Folding, real: Sides) -> NDArray[np.int64]:
    """The box's node at each logical place. In both, the first dimension is the fastest."""
    order = np.zeros(1, np.int64)
    for side, length in enumerate(logical):
        axes = [axis for axis, owner in enumerate(folding.owners) if owner == side]
        shortest, *others = sorted(axes, key=real.__getitem__)
        rows, columns = _snake(folding.box, [shortest]), _snake(folding.box, others)
        order = np.add.outer(_ring(length, rows, columns), order).ravel()
    return order


def shape_text(sides: Sides) -> str:
    return "x".join(map(str, sides))


def _deals(dimensions: int, sides: int) -> Iterator[Sides]:
    """Every way to give each dimension to a side, so that each side gets one."""
    ways = itertools.product(range(sides), repeat=dimensions)
    return (way for way in ways if len(set(way)) == sides)


def _box(logical: Sides, real: Sides, owners: Sides) -> Sides | None:
    box = list(real)
    for side, length in enumerate(logical):
        axes = [axis for axis, owner in enumerate(owners) if owner == side]
        long = [axis for axis in axes if real[axis] > SHORT_NODES]
        rows = math.prod(real[axis] for axis in axes if axis not in long)
        stretches = _stretches(-(-length // rows), tuple(real[axis] for axis in long))
        if stretches is None:
            return None
        for axis, stretch in zip(long, stretches, strict=True):
            box[axis] = stretch
    return tuple(box)


@cache
def _stretches(columns: int, limits: Sides) -> Sides | None:
    """The most nearly equal lengths, within the limits, whose product is at least `columns`."""
    if columns > math.prod(limits):
        return None
    if len(limits) == 1:
        return (columns,)
    options = [
        (first, *rest)
        for first in range(1, min(limits[0], columns) + 1)
        if (rest := _stretches(-(-columns // first), limits[1:]))
    ]
    return min(options, key=lambda lengths: (max(lengths), math.prod(lengths)))


def _snake(box: Sides, axes: Sequence[int]) -> list[int]:
    """A path through some dimensions of the box, as offsets from its first node."""
    path = [0]
    for axis in axes:
        stride = math.prod(box[:axis])
        path = [
            at * stride + node for at in range(box[axis]) for node in path[:: -1 if at % 2 else 1]
        ]
    return path


def _ring(length: int, rows: list[int], columns: list[int]) -> list[int]:
    """Out along the first row, and back through the others. The far columns leave a node out."""
    columns = columns[: -(-length // len(rows))]
    back = rows[1 : -(-length // len(columns))]
    spare = len(columns) * (1 + len(back)) - length
    ring = [rows[0] + column for column in columns]
    for number, column in enumerate(reversed(columns)):
        ring += [row + column for row in (back[:-1] if number < spare else back)]
        back = back if number < spare else back[::-1]
    return ring
