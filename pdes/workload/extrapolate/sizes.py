"""How the sizes of messages and collectives change with the number of ranks.

A call's mean over the ranks is what is compared between recordings. Each function gives factors on
the base recording's sizes, which keep their own spread between ranks and steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pdes.common.arrays import Floats, Integers
from pdes.common.collective_kinds import Collective
from pdes.workload import program as ops
from pdes.workload.extrapolate.fitting import CLEAN, CLEARLY_BETTER, fit_power, slope
from pdes.workload.extrapolate.pattern import Pattern
from pdes.workload.extrapolate.process_grid import ProcessGrid, Span
from pdes.workload.extrapolate.schemes import SCHEMES
from pdes.workload.traces.keys import Hashes, firsts, grouped, means, mixed, numbered

# For each call of a recording: a key for what it is, and its size.
Calls = tuple[Hashes, Floats]

# A block this small is a count or a flag, not a share of the data.
MESSAGE_HEADER_BYTES = 16
# Lengths that differ by less than this share show nothing but noise.
LEAST_CHANGE = 0.05
# Under weak scaling, so do the sizes of messages that differ by less than this factor.
SAME_SIZE = 1.25
# How far noise may lift a measured exponent above a whole number.
EXPONENT_SLACK = 0.15
# How well the measures of a halo must agree, and how much it must add to a face to be measured.
RELAY_TOLERANCE = 0.1
SHARED_OUT = (Collective.ALLTOALL, Collective.REDUCE_SCATTER)


@dataclass(frozen=True)
class Sizes:
    patterns: Sequence[Pattern]
    base: Pattern
    grid: ProcessGrid  # the new one
    is_weak: bool

    @property
    def _ranks(self) -> Floats:
        return np.array([[pattern.ranks] for pattern in self.patterns], float)

    def of_rounds(self) -> Floats:
        if len(self.patterns) == 1 or not len(self.base.rounds):
            return np.ones(len(self.base.rounds))
        if self.base.is_irregular:
            return self._of_irregular_rounds()
        call, sizes = self._compare(_rounds)
        if self.is_weak:
            changes = np.nanmax(sizes, axis=0) > SAME_SIZE * np.nanmin(sizes, axis=0)
            changes &= (np.diff(sizes, axis=0) > 0).all(0) | (np.diff(sizes, axis=0) < 0).all(0)
            fitted = fit_power(self._ranks, sizes, self.grid.ranks / self.base.ranks)
            return np.where(changes & _are_most(call, changes, self.base.rounds.size), fitted, 1)[
                call
            ]
        factors = self._of_faces(self.base.rounds.offset[firsts(call)], sizes)[call]
        return factors * self._relay_correction(factors)

    def _of_faces(self, offsets: Integers, sizes: Floats) -> Floats:
        """A message is a face, an edge or a volume of a block with a halo: (a length + b) ** k."""
        along = offsets == 0
        dimensions = along.sum(axis=1)
        along[dimensions == 0] = True

        def length(of: ProcessGrid) -> Floats:
            return np.exp(-(along * np.log(of.shape)).sum(axis=1) / along.sum(axis=1))

        lengths = np.array([length(pattern.grid) for pattern in self.patterns])
        base, change = self.patterns.index(self.base), length(self.grid) / length(self.base.grid)
        exponent = slope(np.log(lengths), np.log(sizes.clip(1)))
        seen = np.log(np.where(np.isnan(sizes), np.nan, lengths))
        unseen = np.nanmax(seen, axis=0) - np.nanmin(seen, axis=0) < LEAST_CHANGE
        exponent[unseen] = (dimensions * (sizes[base] > MESSAGE_HEADER_BYTES))[unseen]
        power = np.ceil(exponent - EXPONENT_SLACK).clip(1)
        roots = sizes.clip(1) ** (1 / power)
        # Neither a nor b may be negative.
        shrinking = (slope(lengths, roots) * lengths[base] / roots[base]).clip(0, 1)
        with_halo = (1 + shrinking * (change - 1)) ** power
        plain = change ** exponent.clip(-1, len(self.grid.shape))
        is_between = ~unseen & (exponent > 0) & (exponent < power)
        # Where faces on the boundary are left out, the size is length ** k (a - b length) instead.
        densities = sizes.clip(1) / lengths**power
        thinning = slope(lengths, densities) * lengths[base] / densities[base]
        is_cut = (
            power * _misfit(lengths, roots) > CLEARLY_BETTER * _misfit(lengths, densities) + CLEAN
        )
        without_boundary = change**power * (1 + thinning * (change - 1))
        return np.select([is_between & is_cut, is_between], [without_boundary, with_halo], plain)

    def _relay_correction(self, factors: Floats) -> Floats | float:
        """For an exchange that goes axis by axis, passing on what it has received.

        Each face is then wider than the last by the halo, so every recording measures the halo by
        itself. That is far surer than the difference between two, which a little noise spoils.
        """
        base, grid, axes = self.base, self.grid, len(self.grid.shape)
        patterns = [pattern for pattern in self.patterns if min(pattern.grid.shape) > 2]
        if (
            axes < 2
            or len(patterns) < 2
            or len(base.offsets) != 2 * axes
            or (abs(base.rounds.offset).sum(1) != 1).any()
        ):
            return 1.0
        # Bytes across a face, over the face's area in a box of edge 1.
        depths = np.array([_face_bytes(of) * of.ranks / of.grid.shape for of in patterns])
        order = np.argsort(depths[0])
        extents = np.array([pattern.grid.shape for pattern in patterns])[:, order[:-1]]
        widening = depths[:, order[1:]] / depths[:, order[:-1]].clip(1) - 1
        halos = widening / extents
        if widening.min() < RELAY_TOLERANCE or np.ptp(halos) > RELAY_TOLERANCE * halos.mean():
            return 1.0
        depth = np.empty(axes)
        widths = 1 + halos.mean() * np.take(grid.shape, order[:-1])
        depth[order] = depths[:, order[0]].mean() * np.cumprod([1, *widths])
        correction = depth * grid.shape / grid.ranks / _face_bytes(base, factors)
        return np.where(factors != 1, correction[abs(base.rounds.offset).argmax(axis=1)], 1)

    def _of_irregular_rounds(self) -> Floats:
        """The mean message at each site goes with a power of the ranks."""
        sites, site = np.unique(self.base.events.site[self.base.rounds.row], return_inverse=True)
        sizes = np.full((len(self.patterns), len(sites)), np.nan)
        for number, pattern in enumerate(self.patterns):
            sends = pattern.rounds.messages.send
            own, which = np.unique(pattern.events.site[sends], return_inverse=True)
            mean = means(which, pattern.events.rows["size"][sends])
            sizes[number, np.isin(sites, own)] = mean[np.isin(own, sites)]
        growth = self.grid.ranks / self.base.ranks
        # More of its neighbours are edges and corners in a larger job, but only up to a point.
        partners = np.array([[_messages_a_rank(pattern)] for pattern in self.patterns])
        return fit_power(self._ranks, sizes * partners, growth)[site] / self.more_partners()

    def more_partners(self) -> float:
        """How many times more messages a rank of an irregular pattern sends.

        A slow growth is taken to be that of a mesh, in which ever fewer ranks are on the surface.
        """
        if len(self.patterns) == 1 or not self.base.is_irregular:
            return 1.0
        counts = np.array([[_messages_a_rank(pattern)] for pattern in self.patterns])
        growth = self.grid.ranks / self.base.ranks
        if slope(np.log(self._ranks), np.log(counts))[0] > 1 / 2:
            return max(float(fit_power(self._ranks, counts, growth)[0]), 1)
        surface = (self._ranks / self.base.ranks) ** (-1 / 3)
        more = slope(surface, counts)[0] * (growth ** (-1 / 3) - 1)
        return max(1 + float(more) / _messages_a_rank(self.base), 1)

    def of_exchanges(self) -> Floats:
        """A power of the ranks, or of one extent of the grid if that fits clearly better."""
        if len(self.patterns) == 1 or not self.base.exchanges:
            return np.ones(len(self.base.exchanges))
        call, sizes = self._compare(_exchanges)
        grids = [pattern.grid for pattern in self.patterns]
        *extents, new = (np.log([grid.ranks, *grid.shape]) for grid in (*grids, self.grid))
        here, logs = extents[self.patterns.index(self.base)], np.log(sizes.clip(1))
        exponents, errors = [], []
        for x in np.array(extents).T[:, :, None]:
            exponents.append(slope(x, logs))
            errors.append(np.nanstd(logs - exponents[-1] * x, axis=0))
        chosen = (errors <= np.min(errors, axis=0) + LEAST_CHANGE).argmax(axis=0)
        return np.exp(np.choose(chosen, exponents) * (new - here)[chosen])[call]

    def of_collectives(self) -> Floats:
        """A power of the ranks: for a block or, if it is shared out, for all of them."""
        base, (index, call) = self.base, self.base.collectives
        rows = index[firsts(call)]
        is_shared_out = np.isin(base.events.rows["kind"][rows], SHARED_OUT)
        spans = [span for span, _ in base.families]

        def partners(grid: ProcessGrid) -> Floats:
            return np.where(is_shared_out, _widths(grid, spans)[base.family[rows]], 1)

        growth = partners(self.grid) / partners(base.grid)
        if len(self.patterns) == 1 or not len(rows):
            least = MESSAGE_HEADER_BYTES / _collectives(base)[1].clip(1)
            return np.maximum(1 / growth, least).clip(max=1)
        call, sizes = self._compare(_collectives)
        totals = sizes[:, call].clip(1) * [partners(pattern.grid) for pattern in self.patterns]
        fitted = fit_power(self._ranks, totals, self.grid.ranks / base.ranks) / growth
        return np.where((np.nanmax(sizes, axis=0) > np.nanmin(sizes, axis=0))[call], fitted, 1)

    def _compare(self, calls_of: Callable[[Pattern], Calls]) -> tuple[Integers, Floats]:
        """A number for each of the base's calls, and each recording's size for it, or NaN.

        Calls of one kind are compared one by one if all recordings have equally many. If not, they
        are compared together, by a mean in which the large ones count most.
        """
        found = [calls_of(pattern) for pattern in self.patterns]
        recording = np.repeat(np.arange(len(found)), [len(keys) for keys, _ in found])
        kind, sizes = (
            grouped(np.concatenate([k for k, _ in found])),
            np.concatenate([s for _, s in found]),
        )
        counts = np.zeros((len(found), kind.max() + 1), np.int64)
        np.add.at(counts, (recording, kind), 1)
        are_even = ((counts == 0) | (counts == counts.max(axis=0))).all(axis=0)
        call = grouped(kind, numbered(recording, kind) * are_even[kind])
        squares, sums, seen = np.zeros((3, len(found), call.max() + 1))
        for table, amounts in ((squares, sizes**2), (sums, sizes), (seen, 1.0)):
            np.add.at(table, (recording, call), amounts)
        known, call = np.unique(
            call[recording == self.patterns.index(self.base)], return_inverse=True
        )
        return call, np.where(seen, squares / sums.clip(1e-9), np.nan)[:, known].round(3)


def _misfit(x: Floats, y: Floats) -> Floats:
    """How far each column is from a straight line, as a share of its mean."""
    return np.nanstd(y - slope(x, y) * x, axis=0) / np.nanmean(y, axis=0)


def _are_most(call: Integers, chosen: np.ndarray, sizes: Floats) -> bool:
    """Whether the chosen calls carry enough of the bytes not to be a matter of chance."""
    return bool(sizes[chosen[call]].sum() > (SAME_SIZE - 1) * sizes.sum())


def _keys(pattern: Pattern, rows: Integers, sizes: Floats, *others: np.ndarray) -> Calls:
    return mixed(pattern.events.site[rows], sizes <= MESSAGE_HEADER_BYTES, *others), sizes


def _rounds(pattern: Pattern) -> Calls:
    rounds = pattern.rounds
    return _keys(pattern, rounds.row, rounds.size, *(rounds.offset != 0).T)


def _exchanges(pattern: Pattern) -> Calls:
    exchanges = pattern.exchanges
    rows = np.array([exchange.row for exchange in exchanges], np.int64)
    schemes = np.array([SCHEMES.index(exchange.layout.scheme) for exchange in exchanges])
    return _keys(pattern, rows, np.array([exchange.size for exchange in exchanges]), schemes)


def _collectives(pattern: Pattern) -> Calls:
    """The size of a `v` form is its mean block."""
    events, (index, call) = pattern.events, pattern.collectives
    rows, program = events.rows[index], events.program
    blocks, listed = rows["size"].astype(float), rows["flags"] & ops.LIST > 0
    sums = np.concatenate([[0], np.cumsum(program.list_sizes, dtype=float)])
    totals = np.diff(sums[program.list_start])[rows["extra"][listed]]
    blocks[listed] = totals / events.width(index[listed])
    first = firsts(call)
    return mixed(events.site[index[first]], rows["kind"][first]), means(call, blocks)


def _widths(grid: ProcessGrid, spans: list[Span]) -> Floats:
    return np.array([grid.width(span) for span in spans], float)


def _messages_a_rank(pattern: Pattern) -> float:
    return (
        max(float(pattern.rounds.count @ pattern.events.turns[pattern.rounds.row]), 1)
        / pattern.ranks
    )


def _face_bytes(pattern: Pattern, factors: Floats | float = 1) -> Floats:
    """For each axis, the mean of all the bytes from a rank to one neighbour along it."""
    rounds, axes = pattern.rounds, np.eye(len(pattern.grid.shape), dtype=np.int64)
    sizes = rounds.size * rounds.count * pattern.events.turns[rounds.row] * factors
    return np.bincount(abs(rounds.offset).argmax(axis=1), sizes) / (2 * pattern.grid.room(axes))
