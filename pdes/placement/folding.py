"""Finding a grid in the traffic, however its ranks are numbered, and folding it onto a torus."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from pdes.common.arrays import Integers
from pdes.placement.bisection import Graph

MAX_DEGREE = 16
MAX_FOLDS_LISTED = 5000
# Fractions of the heaviest edge. Lighter edges are corners, collectives and the like.
THRESHOLDS = 0.9 / 1.5 ** np.arange(16)


class TrafficGrid(NamedTuple):
    shape: tuple[int, ...]
    coordinates: Integers  # dimensions by vertices


def find_grid(graph: Graph) -> TrafficGrid | None:
    """The product of paths and rings that the heavy edges form, if they form one.

    A ring of four is the same graph as a 2 x 2 grid, and is found as one.
    """
    tried = 0
    for threshold in THRESHOLDS * graph.weight.max(initial=0):
        heavy = graph.weight >= threshold
        start = np.append(0, np.cumsum(heavy))[graph.start]
        degree = np.diff(start)
        if degree.max() > MAX_DEGREE:
            break
        if degree.min() > 0 and start[-1] > tried:
            tried = start[-1]
            table = np.full((graph.size, degree.max()), -1)
            table[np.arange(table.shape[1]) < degree[:, None]] = graph.neighbour[heavy]
            if grid := _grid_from_corner(table, int(degree.argmin())):
                return grid
    return None


def _grid_from_corner(table: Integers, corner: int) -> TrafficGrid | None:
    axes: list[list[int]] = []
    for first in table[corner].tolist():
        if first >= 0 and not any(first == axis[-1] for axis in axes):
            axes.append(_axis(table, corner, first))
    shape = tuple(len(axis) for axis in axes)
    if math.prod(shape) != len(table):
        return None
    vertices = np.array([corner])
    for count, axis in enumerate(axes):
        vertices = _sweep(table, vertices, shape[:count], axis)
    if not np.array_equal(np.sort(vertices), np.arange(len(table))):
        return None
    return TrafficGrid(shape, np.array(np.unravel_index(np.argsort(vertices), shape, order="F")))


def _axis(table: Integers, corner: int, first: int) -> list[int]:
    """Walk straight on: every step that turns would close a square with the step before."""

    def around(vertex: int) -> set[int]:
        return set(table[vertex].tolist()) - {-1}

    axis, seen = [corner, first], {corner, first}
    while True:
        before, here = axis[-2:]
        onward = [step for step in around(here) - seen if around(step) & around(before) == {here}]
        if len(onward) != 1:
            return axis
        axis += onward
        seen.update(onward)


def _sweep(table: Integers, face: Integers, shape: Sequence[int], axis: list[int]) -> Integers:
    """Extend a face along a new axis, square by square. Both have their first dimension fastest."""
    block = np.empty((len(axis), len(face)), np.int64)
    block[0], block[:, 0] = face, axis
    if not shape:
        return block.ravel()
    # Each cell has a parent in the face that is one step nearer to the corner.
    place = np.array(np.unravel_index(np.arange(len(face)), shape, order="F"))
    parent = np.arange(len(face)) - np.cumprod([1, *shape])[(place > 0).argmax(axis=0)]
    distance = np.add.outer(np.arange(1, len(axis)), place.sum(axis=0)[1:])
    by_distance = np.argsort(distance, axis=None)
    for wave in np.split(by_distance, np.flatnonzero(np.diff(distance.flat[by_distance])) + 1):
        layer, cell = np.add(np.unravel_index(wave, distance.shape), 1)
        options, beside = table[block[layer - 1, cell]], table[block[layer, parent[cell]]]
        closes = (options[:, :, None] == beside[:, None, :]).any(axis=2) & (options >= 0)
        closes &= options != block[layer - 1, parent[cell], None]
        block[layer, cell] = options[np.arange(len(wave)), closes.argmax(axis=1)]
    return block.ravel()


def factorings(number: int, limits: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Each way to write a number as a product of one divisor of each limit, largest first."""
    if math.prod(limits) % number:
        return
    if not limits:
        yield ()
        return
    common = math.gcd(number, limits[0])
    for factor in range(common, 0, -1):
        if common % factor == 0:
            yield from ((factor, *rest) for rest in factorings(number // factor, limits[1:]))


def tile(grid: TrafficGrid, graph: Graph, size: int) -> tuple[Integers, TrafficGrid] | None:
    """Each vertex's tile, and the grid of tiles, for the tiles of `size` that cut least."""
    source = np.repeat(np.arange(graph.size), np.diff(graph.start))
    ends = [(line[source], line[graph.neighbour]) for line in grid.coordinates]
    cut = {
        (dimension, edge): graph.weight[one // edge != other // edge].sum()
        for dimension, (one, other) in enumerate(ends)
        for edge in range(1, size + 1)
        if math.gcd(size, grid.shape[dimension]) % edge == 0
    }
    options = list(islice(factorings(size, grid.shape), MAX_FOLDS_LISTED))
    if not options:
        return None
    edges = np.array(min(options, key=lambda edges: sum(cut[key] for key in enumerate(edges))))
    shape = tuple((grid.shape // edges).tolist())
    group = np.ravel_multi_index(tuple(grid.coordinates // edges[:, None]), shape, order="F")
    coordinates = np.unravel_index(np.arange(math.prod(shape)), shape, order="F")
    return np.asarray(group), TrafficGrid(shape, np.array(coordinates))


def folds(grid: TrafficGrid, box: Sequence[int]) -> Iterator[Integers]:
    """Ways to fold a grid into a box of equal size, simplest first: each vertex's coordinates.

    A fold cuts each of the grid's dimensions into factors, and deals them to the box's dimensions.
    """
    plans = np.array(list(islice(_plans(grid.shape, box), MAX_FOLDS_LISTED)))
    for plan in plans[np.argsort((plans > 1).sum(axis=(1, 2)), kind="stable")]:
        digits = [_snake(line, row) for line, row in zip(grid.coordinates, plan, strict=True)]
        yield np.array(
            [_unsnake([row[side] for row in digits], plan[:, side]) for side in range(len(box))]
        )


def _plans(shape: Sequence[int], box: Sequence[int]) -> Iterator[list[tuple[int, ...]]]:
    """Tables of factors whose rows multiply to the grid's shape, and columns to the box's."""
    if not shape:
        yield []
        return
    for row in sorted(factorings(shape[0], box), key=max, reverse=True):
        rest = [side // factor for side, factor in zip(box, row, strict=True)]
        yield from ([row, *rows] for rows in _plans(shape[1:], rest))


def _snake(position: Integers, radices: Integers) -> list[Integers]:
    """Digits that count back and forth, so that the next position differs by one in one digit."""
    digits = []
    for radix in radices:
        position, digit = np.divmod(position, radix)
        digits.append(np.where(position % 2, radix - 1 - digit, digit))
    return digits


def _unsnake(digits: list[Integers], radices: Integers) -> Integers:
    position = np.zeros_like(digits[0])
    for digit, radix in zip(digits[::-1], radices[::-1], strict=True):
        position = position * radix + np.where(position % 2, radix - 1 - digit, digit)
    return position
