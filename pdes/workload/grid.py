"""Ranks arranged as a Cartesian grid."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from pdes.workload.program import NOBODY
from pdes.workload.tables import Integers


def factorings(count: int, dimensions: int) -> Iterator[tuple[int, ...]]:
    """Every grid shape with `count` cells, in ascending order."""
    if dimensions == 1:
        yield (count,)
        return
    small = [factor for factor in range(1, math.isqrt(count) + 1) if count % factor == 0]
    for factor in sorted({*small, *(count // factor for factor in small)}):
        for rest in factorings(count // factor, dimensions - 1):
            yield (factor, *rest)


def balanced_shape(count: int, dimensions: int) -> tuple[int, ...]:
    """The most nearly cubic shape, longest side first, in the manner of MPI_Dims_create."""
    shape = min(factorings(count, dimensions), key=lambda sides: (sum(sides), max(sides)))
    return tuple(sorted(shape, reverse=True))


def order_on_torus(
    shape: Sequence[int], order: Sequence[int], torus: Sequence[int]
) -> Sequence[int]:
    """The axes, fastest first, that lay `shape` exactly on `torus`; `order` if none do."""
    sides = [side for side in torus if side > 1]
    for candidate in itertools.permutations(order):
        if [shape[axis] for axis in candidate if shape[axis] > 1] == sides:
            return candidate
    return order


class Grid:
    """Made by `Job.grid`. `coordinates[axis]` has one value for each rank."""

    def __init__(
        self, shape: Sequence[int], periodic: Sequence[bool], order: Sequence[int]
    ) -> None:
        self.shape = tuple(shape)
        self.periodic = tuple(periodic)
        self._strides = [
            math.prod(shape[faster] for faster in order[: order.index(axis)])
            for axis in range(len(shape))
        ]
        rank = np.arange(math.prod(shape))
        self.coordinates = np.array(
            [rank // stride % side for stride, side in zip(self._strides, shape, strict=True)]
        )

    def rank_at(self, coordinates: Sequence[ArrayLike]) -> Integers:
        """The rank at these coordinates, which wrap round; NOBODY beyond an edge that does not."""
        rank, inside = np.zeros((), np.int64), np.ones((), bool)
        for axis, given in enumerate(coordinates):
            wrapped = np.asarray(given) % self.shape[axis]
            rank = rank + wrapped * self._strides[axis]
            if not self.periodic[axis]:
                inside = inside & (wrapped == given)
        return np.where(inside, rank, NOBODY)

    def neighbour(self, offset: Sequence[int]) -> Integers:
        """Each rank's neighbour at an offset such as (1, 0, -1)."""
        steps = zip(self.coordinates, offset, strict=True)
        return self.rank_at([coordinate + step for coordinate, step in steps])

    def shift(self, axis: int, distance: int) -> Integers:
        """Each rank's neighbour `distance` places up an axis."""
        offset = [0] * len(self.shape)
        offset[axis] = distance
        return self.neighbour(offset)

    def neighbours(self) -> list[Integers]:
        """The neighbours across each face: down, then up, along each axis in turn."""
        return [self.shift(axis, step) for axis in range(len(self.shape)) for step in (-1, 1)]

    def share(self, cells: int | Sequence[int]) -> Integers:
        """Each rank's extent along each axis, when the first ranks take the cells left over."""
        total = np.broadcast_to(cells, len(self.shape))[:, None]
        sides = np.array(self.shape)[:, None]
        return total // sides + (self.coordinates < total % sides)
