"""Learns from recordings how a program scales, and makes it for another number of ranks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np

from pdes.common.arrays import Floats, Integers
from pdes.errors import InputError
from pdes.workload import program as ops
from pdes.workload.extrapolate.alignment import Aligned
from pdes.workload.extrapolate.caveats import Caveats, listed
from pdes.workload.extrapolate.collectives import move_collectives, move_roots
from pdes.workload.extrapolate.compute import SAME_WORK, fit_work, measure_work, work_factors
from pdes.workload.extrapolate.description import describe_pattern
from pdes.workload.extrapolate.events import NONE, relink
from pdes.workload.extrapolate.loops import exact_turns, find_loops, fit_turns, root_changes
from pdes.workload.extrapolate.multigrid import find_levels
from pdes.workload.extrapolate.pattern import Pattern, find_pattern
from pdes.workload.extrapolate.process_grid import MOST_ODD, ProcessGrid, Shape
from pdes.workload.extrapolate.rebuild import Draft, Writer, resize_loops, turn_roots
from pdes.workload.extrapolate.schemes import is_power_of_two
from pdes.workload.extrapolate.sizes import Sizes
from pdes.workload.extrapolate.tables import Tables, scaled
from pdes.workload.extrapolate.tiling import (
    Need,
    check_wide_enough,
    choose_donors,
    choose_grid,
    find_axes,
    needs_of,
)
from pdes.workload.extrapolate.transfers import Plan
from pdes.workload.program import Program
from pdes.workload.traces.sites import copied, sites_of, turns_of


class Scaling:
    """The largest recording is the base, whose ranks the new ones repeat.

    `noise` is the relative standard deviation of a recording's compute from run to run.
    """

    def __init__(self, recordings: Sequence[Aligned], is_weak: bool, noise: float) -> None:
        self.is_weak, self.noise, self.caveats = is_weak, noise, Caveats()
        with refusing(recordings[-1].ranks):
            self.base = base = find_pattern(recordings[-1])
            check_wide_enough(base)
        self.patterns = [*(self._like_base(recording) for recording in recordings[:-1]), base]
        self.axes, self.levels = find_axes(base), find_levels(base)
        coarse = base.rounds.row[self.levels.points > 0] if self.levels else np.zeros(0, np.int64)
        self.loops = find_loops(self.patterns, base, base.events.site[coarse], self.caveats)
        self.work = measure_work(self.patterns, base)

    def _like_base(self, recording: Aligned) -> Pattern:
        with refusing(recording.ranks):
            pattern, base = find_pattern(recording, self.base), self.base
            if not base.is_irregular and pattern.odd_share > base.odd_share + MOST_ODD / 2:
                row = pattern.rounds.row[pattern.rounds.is_regular.argmin()]
                raise InputError(
                    f"it has other neighbours than that of {base.ranks:,} ranks, whose grid is "
                    f"{base.grid}: {recording.events.call(row)} goes to none on such a grid. They "
                    "must be recordings of one program"
                )
        return pattern

    @cached_property
    def needs(self) -> list[Need]:
        base, needs = self.base, list(needs_of(self.patterns, self.base, self.axes))
        if self.levels:
            call = base.events.call(base.rounds.row[(self.levels.points > 0).argmax()])
            what = f"{call} is part of a multigrid, which needs powers of two"
            needs.append(Need(what, lambda shape: all(map(is_power_of_two, shape))))
        # A loop as long as either side of a square has no length on any other grid.
        uneven = replace(base.grid, shape=tuple(range(100, 100 + len(base.grid.shape))))
        for loop in self.loops:
            known = [loop.turns.get(each.ranks, len(loop.ends) - 1) for each in self.patterns]
            if len(set(exact_turns(known, self.patterns, uneven, along_one_axis=True))) > 1:
                what = f"the loop round {base.events.call(loop.row)} needs a grid with equal sides"
                return [*needs, Need(what, lambda shape: len(set(shape)) == 1)]
        return needs

    def extrapolate(self, ranks: int, wanted: Shape | None) -> tuple[Program, Caveats]:
        base, caveats = self.base, Caveats()
        with refusing(base.ranks):
            grid = choose_grid(self.patterns, base, self.needs, ranks, wanted)
            describe_pattern(self.patterns, self.levels, grid, caveats)
            caveats.notices += self.caveats.notices
            caveats.communication += self.caveats.communication
            donors, tables = choose_donors(base, self.axes, grid), Tables(ranks)
            draft = self._write(grid, donors, tables, caveats)
        self._scale_work(draft, np.bincount(donors) / ranks, ranks, caveats)
        program = tables.program(draft.rows, np.searchsorted(draft.donor, donors))
        program.phases = base.events.program.phases
        sites = sites_of(base.events.program).take(base.events.source_row[draft.old])
        program.locate = replace(sites, locate=None, source_row=None)
        return program, caveats

    def _write(
        self, grid: ProcessGrid, donors: Integers, tables: Tables, caveats: Caveats
    ) -> Draft:
        base, sizes = self.base, Sizes(self.patterns, self.base, grid, self.is_weak)
        rows, factors = copied(base.events.rows), self._round_factors(sizes)
        plan = Plan(base, grid, donors)
        plan.add_rounds(factors, self.levels, self.is_weak)
        if (partners := sizes.more_partners()) > 1:
            plan.add_partners(partners)
            caveats.note(f"A rank gets {partners:.3g} times the partners, a fit to their growth.")
        for exchange, factor in zip(base.exchanges, sizes.of_exchanges(), strict=True):
            plan.add_exchange(exchange, factor)
        move_collectives(base, grid, donors, sizes.of_collectives(), rows, tables)
        call, moves = root_changes(base.events, base.family)
        move_roots(base, grid, call > 0, rows)
        writer = Writer(plan, tables)
        draft = writer.write(rows, factors)
        if self.loops:
            turns = [fit_turns(loop, self.patterns, base, grid, caveats) for loop in self.loops]
            draft = resize_loops(draft, self.loops, turns)
            writer.check_balance(draft, self.loops[0].row)
        widths = np.array([*(grid.width(span) for span, _ in base.families), 1])
        draft = turn_roots(draft, call, moves, widths[base.family])
        relink(draft.rows, draft.donor)
        return draft

    def _round_factors(self, sizes: Sizes) -> Floats:
        """A coarse level's faces have one point, and cannot shrink."""
        factors, rounds = sizes.of_rounds(), self.base.rounds
        if self.levels is None:
            return factors
        is_coarse = rounds.count < self.base.grid.room(np.sign(rounds.offset))
        return np.where(is_coarse, 1, factors.clip(self.levels.least_size / rounds.size.clip(1)))

    def _scale_work(self, draft: Draft, shares: Floats, ranks: int, caveats: Caveats) -> None:
        """`shares` has, for each donor, the share of the new ranks that repeat it."""
        rows, work = draft.rows, self.work
        at = np.flatnonzero(np.isin(rows["op"], (ops.COMPUTE, ops.WORK, ops.COPY)))
        at = at[work.part[draft.old[at]] != NONE]
        part, amounts = work.part[draft.old[at]], rows["size"][at] + rows["extra"][at].astype(float)
        weights = turns_of(rows)[at] * shares[draft.donor[at]]
        unscaled = np.bincount(part, amounts * weights, len(work.is_timed)).astype(float)
        fit = fit_work(work, ranks, self.is_weak, len(self.base.grid.shape), self.noise)
        factors = work_factors(work, fit, unscaled, self.noise, caveats)
        for name in ("size", "extra"):
            rows[name][at] = scaled(rows[name][at], factors[part])
        self._describe_work(
            unscaled * factors * work.is_timed, np.where(np.isnan(fit.value), "", fit.form), caveats
        )

    def _describe_work(self, amounts: Floats, forms: np.ndarray, caveats: Caveats) -> None:
        sizes, totals = listed([pattern.ranks for pattern in self.patterns]), self.work.totals
        if len(self.patterns) == 1:
            caveats.note(
                "Weak scaling: a rank's compute, message sizes and steps are assumed not to "
                "change, and it shares out the same bytes in an alltoall. A second recording "
                "would test that."
            )
            return
        kind = "Weak" if self.is_weak else "Strong"
        story = f"{kind} scaling: sizes and compute are a fit to the recordings on {sizes} ranks."
        if totals[-1] and amounts.sum():
            shares = Counter[str]()
            for form, amount in zip(forms.tolist(), amounts / amounts.sum(), strict=True):
                shares[form or "a constant"] += amount
            parts = [
                f"{form} ({share:.0%})" for form, share in shares.most_common(3) if share > 0.005
            ]
            story += (
                f" A rank has {amounts.sum() / totals[-1]:.3g} times the compute that it had on "
                f"{self.base.ranks:,}. For p ranks it follows {', '.join(parts)}."
            )
        caveats.note(story)
        if totals[0] and totals[-1]:
            spread = self.base.ranks / self.patterns[0].ranks
            if (totals[0] / totals[-1] < min(SAME_WORK, spread**0.5)) != self.is_weak:
                caveats.note(
                    f"A rank of the largest recording has {totals[-1] / totals[0]:.2f} times the "
                    "compute of one of the smallest, which does not look like "
                    f"{'weak' if self.is_weak else 'strong'} scaling."
                )


@contextmanager
def refusing(ranks: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"cannot extrapolate the trace of {ranks:,} ranks: {error}.") from error
