"""Finds the coarse levels of a multigrid, on which only every second, fourth, ... rank is left."""

from dataclasses import dataclass

import numpy as np

from pdes.common.arrays import Floats, Integers
from pdes.workload.extrapolate.pattern import Pattern
from pdes.workload.extrapolate.process_grid import ProcessGrid
from pdes.workload.traces.calls import Mask, by_value
from pdes.workload.traces.keys import firsts, grouped, largest

# The faces of two levels differ in size by more than this.
LEVEL_RATIO = 1.3


@dataclass(frozen=True)
class Levels:
    # For each round: the points along an axis at its level, or 0 if it is on none
    points: Integers
    is_finest: Mask
    least_size: Floats  # that of its face at a level with one point a rank
    stays_last: bool  # of the ranks that merge into one, the last goes on, not the first


def strides_of(points: int, grid: ProcessGrid) -> Integers:
    return (np.array(grid.shape) // points).clip(1)


def ranks_left(points: int, grid: ProcessGrid, stays_last: bool) -> Integers:
    strides = strides_of(points, grid)
    return np.flatnonzero((grid.coordinates % strides == stays_last * (strides - 1)).all(axis=1))


def find_levels(pattern: Pattern) -> Levels | None:
    """It takes the problem for a cube, whose finer levels each have twice the points."""
    rounds, grid = pattern.rounds, pattern.grid
    if pattern.is_irregular or not len(rounds):
        return None
    offsets = rounds.offset[firsts(rounds.route)]
    lattices = [_lattice(grid, *route) for route in zip(rounds.senders(), offsets, strict=True)]
    points, stays_last = np.array(lattices).T
    if not points[abs(offsets).max(axis=1) > 1].any():
        return None
    points = points[rounds.route]
    is_coarse, is_full = points > 0, rounds.count == grid.room(rounds.offset)
    kind = grouped(pattern.events.site[rounds.row], *(rounds.offset != 0).T)
    finer = np.flatnonzero(is_full & ~is_coarse & np.isin(kind, kind[is_coarse]))
    is_finest = np.zeros(len(rounds), bool)
    for _, own in by_value(kind, finer):
        sizes, which = np.unique(rounds.size[own], return_inverse=True)
        level = np.append(0, np.cumsum(sizes[1:] > LEVEL_RATIO * sizes[:-1]))[which]
        points[own], is_finest[own] = max(grid.shape) << level, level == level.max()
    least_size = -largest(kind, -rounds.size)[kind] * (points > 0)
    return Levels(points, is_finest, least_size, bool(stays_last.any()))


def _lattice(grid: ProcessGrid, senders: Integers, offset: Integers) -> tuple[int, bool]:
    """The points along an axis, if these messages are all those one way on a coarse level."""
    ranks = np.union1d(senders, grid.neighbours(offset)[senders])
    points = max(len(np.unique(places)) for places in grid.coordinates[ranks].T)
    strides = strides_of(points, grid)
    if strides.max() > 1 and (abs(offset) == strides * (offset != 0)).all():
        for stays_last in (False, True):
            if np.array_equal(ranks, ranks_left(points, grid, stays_last)):
                return points, stays_last
    return 0, False
