"""Finds the process grid on which a trace's messages and communicators are most regular."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.workload import program as ops
from pdes.workload.extrapolate.schemes import is_power_of_two
from pdes.workload.grid import factorings
from pdes.workload.traces.calls import Index, Mask
from pdes.workload.traces.keys import grouped

Shape = tuple[int, ...]
Span = tuple[bool, ...]  # the axes along which a group of ranks extends

MAX_AXES = 4
# Partners further off than this are no neighbours.
MAX_REACH = 2
# An offset is regular if this share of the ranks that could send that way do.
REGULAR_SHARE = 0.75
# With more of its messages than this at other offsets, a pattern is irregular.
MOST_ODD = 0.4


@dataclass(frozen=True)
class ProcessGrid:
    """Ranks in row-major order, as MPI_Cart_create numbers them, or as bisection does.

    Bisection halves each axis in turn, and numbers all the ranks of one half first.
    """

    shape: Shape
    periodic: tuple[bool, ...]
    is_bisected: bool = False

    def __str__(self) -> str:
        return "x".join(map(str, self.shape))

    @property
    def ranks(self) -> int:
        return prod(self.shape)

    @cached_property
    def numbers(self) -> Integers:
        """The rank at each place."""
        ranks: Integers = np.arange(self.ranks)
        axes = len(self.shape)
        if self.is_bisected:
            cuts = np.arange(self.ranks.bit_length() - 1)
            ranks = ranks.reshape((2,) * len(cuts)).transpose(
                np.argsort(cuts % axes, kind="stable")
            )
        return ranks.reshape(self.shape)

    @cached_property
    def coordinates(self) -> Integers:
        """By rank and axis."""
        return np.stack(np.unravel_index(np.argsort(self.numbers.ravel()), self.shape), axis=-1)

    def offsets(self, ranks: Index, peers: Index) -> Integers:
        """The shortest way from each rank to its peer. Half way round counts as upwards."""
        direct = self.coordinates[peers] - self.coordinates[ranks]
        below = (np.array(self.shape) - 1) // 2
        return np.where(self.periodic, (direct + below) % self.shape - below, direct)

    def neighbours(self, offset: Integers, wraps: bool = False) -> Integers:
        """Every rank's neighbour at an offset, or NOBODY."""
        places = self.coordinates + offset
        is_inside = (((places >= 0) & (places < self.shape)) | self.periodic).all(axis=1) | wraps
        return np.where(is_inside, self.numbers[tuple((places % self.shape).T)], ops.NOBODY)

    def room(self, offsets: Integers) -> Integers:
        """How many ranks have a neighbour at each offset."""
        return np.prod(self.shape - abs(offsets) * np.logical_not(self.periodic), axis=-1)

    def span(self, members: Index) -> Span | None:
        """The axes of a whole line, plane or other slice of the grid. None if it is not one."""
        span = np.ptp(self.coordinates[members], axis=0) > 0
        return tuple(span.tolist()) if self.width(tuple(span)) == len(members) else None

    def width(self, span: Span) -> int:
        return int(np.prod(self.shape, where=span))

    def slices(self, span: Span) -> Integers:
        """The ranks of each slice along these axes."""
        by_slice = self.numbers.transpose(np.argsort(span, kind="stable"))
        return np.sort(by_slice.reshape(-1, self.width(span)), axis=1)

    def distortion(self, shape: Shape) -> float:
        """How far another shape is from this one's proportions."""
        return round(float(np.var(np.log(np.divide(shape, self.shape)))), 9)


def bisected_shape(ranks: int, axes: int) -> Shape:
    cuts = ranks.bit_length() - 1
    return tuple(1 << len(range(axis, cuts, axes)) for axis in range(axes))


@dataclass(frozen=True)
class Links:
    """The pairs of ranks that send to each other, and the share of the messages of each."""

    source: Integers
    target: Integers
    share: NDArray[np.float64]

    def are_regular(self, grid: ProcessGrid) -> Mask:
        offsets = grid.offsets(self.source, self.target)
        way = grouped(*offsets.T)
        is_near = abs(offsets).max(axis=1) <= MAX_REACH
        return is_near & (np.bincount(way)[way] >= REGULAR_SHARE * grid.room(offsets))

    def odd_share(self, grid: ProcessGrid) -> float:
        return float(self.share[~self.are_regular(grid)].sum())


def likeliest_grid(
    ranks: int, links: Links, groups: Sequence[Index], like: ProcessGrid | None
) -> ProcessGrid | None:
    """Of those on which each group is a slice, the one that needs the fewest offsets.

    `like` is the grid of a larger recording, whose axes this one must have.
    """

    def cost(grid: ProcessGrid) -> tuple[float, ...]:
        odd = round(links.odd_share(grid), 2)
        if like:
            return odd, like.distortion(grid.shape), *np.negative(grid.shape)
        offsets = grid.offsets(links.source, links.target)
        # Cut finely enough, any pattern has a regular part.
        narrow = grid.shape.count(2) if len(offsets) else 0
        ways = grouped(*offsets.T).max(initial=0)
        return odd + 0.02 * narrow, ways, abs(offsets).max(initial=0), len(grid.shape)

    smallest_first = sorted(groups, key=len)
    grids = _like(ranks, like) if like else (_with_ends(grid, links) for grid in _all_grids(ranks))
    return min(
        (grid for grid in grids if all(map(grid.span, smallest_first))), key=cost, default=None
    )


def _all_grids(ranks: int) -> Iterator[ProcessGrid]:
    for axes in range(1, MAX_AXES + 1):
        for shape in factorings(ranks, axes):
            if min(shape) > 1 or axes == 1:
                yield ProcessGrid(shape, (False,) * axes)
        if 1 < axes < ranks.bit_length() - 1 and is_power_of_two(ranks):
            yield ProcessGrid(bisected_shape(ranks, axes), (False,) * axes, True)


def _like(ranks: int, like: ProcessGrid) -> list[ProcessGrid]:
    if like.is_bisected and is_power_of_two(ranks):
        return [replace(like, shape=bisected_shape(ranks, len(like.shape)))]
    return [ProcessGrid(shape, like.periodic) for shape in factorings(ranks, len(like.shape))]


def _with_ends(grid: ProcessGrid, links: Links) -> ProcessGrid:
    """An axis is periodic if its ends are linked as other neighbours are.

    One of two ranks cannot show that, and is taken to be like the others.
    """
    shape, distance = np.array(grid.shape), abs(grid.offsets(links.source, links.target))
    across, between = (np.sum(distance == apart, axis=0) for apart in (shape - 1, 1))
    periodic = (shape > 2) & (across > 0) & (across * (shape - 1) >= REGULAR_SHARE * between)
    periodic[shape == 2] = periodic.any() and periodic[shape > 2].all()
    return replace(grid, periodic=tuple(periodic.tolist()))
