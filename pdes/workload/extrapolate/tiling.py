"""Chooses the larger grid, and the recorded rank (the donor) that each of its ranks repeats."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from math import ceil, prod

import numpy as np

from pdes.common.arrays import Integers
from pdes.errors import InputError
from pdes.workload import program as ops
from pdes.workload.extrapolate.pattern import Pattern
from pdes.workload.extrapolate.process_grid import ProcessGrid, Shape, Span, bisected_shape
from pdes.workload.extrapolate.schemes import (
    BUTTERFLY,
    HALVES,
    TRANSPOSE,
    is_power_of_two,
    square_side,
)
from pdes.workload.grid import balanced_shape, factorings
from pdes.workload.traces.keys import grouped, mixed, numbered

SUGGESTION_RANGE = 200
# An axis that is the same in recordings this far apart in size does not grow.
FIXED_OVER = 4


@dataclass(frozen=True)
class Axis:
    """Along one axis: `edge` ranks at each end, and between them a repeat of `period` ranks."""

    extent: int
    edge: int
    period: int
    shortest: int

    def allows(self, extent: int) -> bool:
        return extent >= self.shortest and (extent - self.extent) % self.period == 0

    def donors(self, extent: int) -> Integers:
        inner = self.extent - 2 * self.edge
        if inner <= 0:
            return np.append(np.arange(extent - 1) % self.extent, self.extent - 1)
        donors = self.edge + (np.arange(extent) - self.edge) % (inner - inner % self.period)
        donors[: self.edge] = np.arange(self.edge)
        donors[extent - self.edge :] = np.arange(self.extent - self.edge, self.extent)
        return donors


@dataclass(frozen=True)
class Need:
    """Something that a program needs of its grid."""

    what: str
    is_met: Callable[[Shape], bool]


def reach_of(pattern: Pattern) -> Integers:
    return abs(pattern.offsets).max(axis=0, initial=0)


def find_axes(pattern: Pattern) -> list[Axis]:
    grid, signatures = pattern.grid, _signatures(pattern)
    axes = []
    for axis, (extent, reach) in enumerate(
        zip(grid.shape, reach_of(pattern).tolist(), strict=True)
    ):
        edge = 0 if grid.periodic[axis] else reach
        inner = signatures.swapaxes(0, axis)[edge : extent - edge]
        # Even and odd ranks often take turns to send. Seeing that takes two of each.
        alternates = (
            extent >= 4 and (inner[2:] == inner[:-2]).all() and (inner[1:] != inner[:-1]).any()
        )
        alternates &= not grid.is_bisected and not pattern.is_irregular
        axes.append(Axis(extent, edge, 1 + bool(alternates), min(2 * reach + 1, extent)))
    return axes


def _signatures(pattern: Pattern) -> Integers:
    """For each place on the grid, a hash of where its rank sends, and whether it receives first."""
    rounds, messages = pattern.rounds, pattern.rounds.messages
    way = grouped(*rounds.offset.T)[rounds.of_message]
    signatures = np.zeros(pattern.ranks, np.uint64)
    np.add.at(signatures, messages.source, mixed(way, numbered(messages.source)))
    np.add.at(signatures, messages.target, mixed(way, _listens_first(pattern)))
    return signatures.view(np.int64)[pattern.grid.numbers]


def _listens_first(pattern: Pattern) -> np.ndarray:
    """For each message, whether its receiver blocks for it before ever sending to its sender."""
    messages, rows = pattern.rounds.messages, pattern.events.rows
    there, back = (
        mixed(*ends)
        for ends in ((messages.source, messages.target), (messages.target, messages.source))
    )
    links, first = np.unique(there, return_index=True)
    reply = first[np.searchsorted(links, back).clip(max=len(links) - 1)]
    blocks = rows["request"][messages.receive] == ops.BLOCKING
    return blocks & (there[reply] == back) & (messages.receive < messages.send[reply])


def too_narrow(pattern: Pattern) -> np.ndarray:
    """Along these axes, left and right are the same rank, or no rank has both."""
    return _needed(pattern) > pattern.grid.shape


def _needed(pattern: Pattern) -> Integers:
    reach = reach_of(pattern)
    return 2 * reach + 1 + (pattern.grid.periodic & (reach > 1))


def wide_enough(pattern: Pattern) -> ProcessGrid:
    """The least grid that shows every side. One of powers of two stays so, as it may have to."""
    shape = np.maximum(_needed(pattern), pattern.grid.shape)
    if is_power_of_two(pattern.ranks) and len(set(pattern.grid.shape)) > 1:
        shape = 2 ** np.ceil(np.log2(shape)).astype(np.int64)
    return replace(pattern.grid, shape=tuple(shape.tolist()))


def check_wide_enough(pattern: Pattern) -> None:
    """An axis of two ranks can be taken to be like a longer one, but there must be one."""
    grid, narrow, reach = pattern.grid, too_narrow(pattern), reach_of(pattern)
    if narrow.any() and (narrow[reach > 0].all() or reach[narrow].max() > 1):
        enough, doubled = wide_enough(pattern), 4 ** len(grid.shape)
        other = f", or {doubled} if it needs a power of two" * (set(grid.shape) == {2})
        call = pattern.events.call(pattern.rounds.row[pattern.rounds.is_regular.argmax()])
        raise InputError(
            f"its likeliest grid, {grid}, is too small to show on which side {call} goes. If the "
            f"program has such a grid, record it on {enough} = {enough.ranks} ranks{other}"
        )


def needs_of(patterns: Sequence[Pattern], base: Pattern, axes: list[Axis]) -> Iterator[Need]:
    grid = base.grid
    rules = ", ".join(
        f"{axis.shortest} or more" + f" and {('even', 'odd')[axis.extent % 2]}" * (axis.period - 1)
        for axis in axes
    )
    yield Need(
        f"the recorded grid is {grid}, and a larger one needs extents of {rules}",
        lambda shape: all(map(Axis.allows, axes, shape)),
    )
    if grid.is_bisected:
        yield Need(
            "the ranks are numbered by bisection, which makes a grid only of a power of two",
            lambda shape: shape == bisected_shape(prod(shape), len(shape)),
        )
    for layout, row in {exchange.layout: exchange.row for exchange in base.exchanges}.items():
        name, span = layout.scheme.name, base.spans[layout]
        subject = f"{base.events.call(row)} is part of {name}, which needs"
        if name == BUTTERFLY and all(is_power_of_two(of.grid.width(span)) for of in patterns):
            yield Need(f"{subject} a power of two", partial(_doubles, span))
        elif name == TRANSPOSE:
            yield Need(f"{subject} a square of ranks, or twice one", _can_transpose)
        elif name == HALVES:
            yield Need(f"{subject} an even number of ranks", lambda shape: prod(shape) % 2 == 0)


def _doubles(span: Span, shape: Shape) -> bool:
    return is_power_of_two(int(np.prod(shape, where=span)))


def _can_transpose(shape: Shape) -> bool:
    side = square_side(prod(shape))
    return bool(side) and (len(shape) != 2 or shape[0] == side)


def choose_grid(
    patterns: Sequence[Pattern], base: Pattern, needs: list[Need], ranks: int, wanted: Shape | None
) -> ProcessGrid:
    """The grid that is wanted, or else the one that the program would most likely choose."""
    old, shapes = base.grid, np.array([pattern.grid.shape for pattern in patterns])
    is_fixed = (np.ptp(shapes, axis=0) == 0) & (
        patterns[-1].ranks >= FIXED_OVER * patterns[0].ranks
    )
    is_fixed &= len(patterns) > 2
    # A program that always took the most nearly cubic grid, as MPI_Dims_create does, will again.
    is_balanced = all(sum(balanced_shape(prod(it), len(it))) == sum(it) for it in shapes.tolist())

    def fitting(count: int, needs: list[Need] = needs) -> list[Shape]:
        shapes = factorings(count, len(old.shape))
        return [shape for shape in shapes if all(need.is_met(shape) for need in needs)]

    def unlikeness(shape: Shape) -> tuple[float, ...]:
        moved = np.not_equal(shape, old.shape)[is_fixed].sum()
        others = round(sum(pattern.grid.distortion(shape) for pattern in patterns), 6)
        return sum(shape) * is_balanced, moved, old.distortion(shape), others

    if choices := [shape for shape in fitting(ranks) if wanted in (None, shape)]:
        # Of equals, the longer axes go first, as in MPI_Dims_create, unless they went last.
        ordered = choices if old.shape[0] < old.shape[-1] else choices[::-1]
        return replace(old, shape=min(ordered, key=unlikeness))
    if wanted:
        is_whole = prod(wanted) == ranks and len(wanted) == len(old.shape)
        need = next((need for need in needs if is_whole and not need.is_met(wanted)), needs[0])
        shown = ProcessGrid(wanted, ())
        raise InputError(f"{need.what}, in a grid of {ranks:,} ranks, unlike {shown}")
    need = next(need for at, need in enumerate(needs) if not fitting(ranks, needs[: at + 1]))
    advice = next((f"; {count:,} can" for count in _sizes_from(ranks) if fitting(count)), "")
    raise InputError(f"{need.what}. {ranks:,} ranks cannot form one{advice}")


def _sizes_from(ranks: int) -> list[int]:
    """The next few, and the next squares, cubes and powers of two."""
    powers = (ceil(ranks ** (1 / power) + more) ** power for power in (2, 3) for more in (0, 1))
    doublings = (1 << ranks.bit_length() + more for more in range(3))
    return sorted(chain(range(ranks, ranks + SUGGESTION_RANGE), powers, doublings))


def choose_donors(pattern: Pattern, axes: list[Axis], grid: ProcessGrid) -> Integers:
    donors = np.empty(grid.ranks, np.int64)
    donors[grid.numbers] = pattern.grid.numbers[np.ix_(*map(Axis.donors, axes, grid.shape))]
    if not pattern.events.are(ops.FORK).any():  # lanes do not run in the order of their rows
        _check_turns(pattern, grid, donors)
    return donors


def _check_turns(pattern: Pattern, grid: ProcessGrid, donors: Integers) -> None:
    """No two new neighbours may each insist on receiving first."""
    rounds, messages, listens = pattern.rounds, pattern.rounds.messages, _listens_first(pattern)
    offsets, index = rounds.offset[rounds.of_message[listens]], np.flatnonzero(listens)
    for offset in pattern.offsets:
        one, other = (index[(offsets == way * offset).all(axis=1)] for way in (-1, 1))
        peers = grid.neighbours(offset)
        stuck = np.isin(donors, messages.target[one]) & np.isin(
            donors[peers], messages.target[other]
        )
        if (stuck & (peers >= 0)).any():
            larger = ProcessGrid(tuple(max(4, n + n % 2) for n in pattern.grid.shape), ())
            raise InputError(
                f"at {pattern.events.call(messages.receive[one[0]])}, two new ranks side by side "
                "would wait for each other. If even and odd ranks take turns, record the program "
                f"on {larger} = {larger.ranks} ranks"
            )
