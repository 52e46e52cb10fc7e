"""Finds the loops whose number of turns depends on the size of the job, and fits that number."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import log2

import numpy as np

from pdes.common.arrays import Integers
from pdes.common.collective_kinds import Collective
from pdes.workload import program as ops
from pdes.workload.extrapolate.caveats import Caveats, listed
from pdes.workload.extrapolate.events import Events
from pdes.workload.extrapolate.fitting import fit_power
from pdes.workload.extrapolate.pattern import Pattern
from pdes.workload.extrapolate.process_grid import ProcessGrid
from pdes.workload.extrapolate.schemes import SCHEMES
from pdes.workload.traces.calls import Mask, by_value
from pdes.workload.traces.keys import firsts, grouped, mixed

ROOTED = (Collective.BCAST, Collective.REDUCE, Collective.GATHER, Collective.SCATTER)
MOST_PERIODS = 1000  # that are tried at one place
NOTABLE_SHARE = 0.02


@dataclass(frozen=True)
class Outline:
    """A recording's rounds, exchanges and collectives in order, each as a token for what it is."""

    token: Integers
    axes: Integers  # a bit for each along which a round goes
    slot: Integers
    row: Integers

    def __getitem__(self, chosen: Mask | Integers) -> "Outline":
        return Outline(*(column[chosen] for column in vars(self).values()))

    def among(self, other: "Outline") -> "Outline":
        """A small job may lack a whole axis."""
        return self[np.isin(mixed(self.token, self.axes), mixed(other.token, other.axes))]


@dataclass
class Loop:
    """Of the recording that is repeated. Its turns end with the slots `ends`."""

    ends: Integers
    row: int
    turns: dict[int, int] = field(default_factory=dict)  # by ranks, where they differ
    width: int = 0  # of a communicator whose members are each the root in one turn


@dataclass(frozen=True)
class Run:
    """The same `period` tokens from `start` on: `turns` times here, `others` elsewhere."""

    start: int
    period: int
    turns: int
    others: int


def find_loops(
    patterns: Sequence[Pattern], base: Pattern, ignored_sites: Integers, caveats: Caveats
) -> list[Loop]:
    own = _outline(base, ignored_sites)
    loops: dict[tuple[int, int], Loop] = {}
    for pattern in (pattern for pattern in patterns if pattern is not base):
        other = _outline(pattern, ignored_sites)
        ours, theirs = own.among(other), other.among(own)
        runs, odd = _compare(ours.token, theirs.token)
        for run in runs:
            loop = _loop_of(ours, run)
            loop = loops.setdefault((loop.ends[0], loop.ends[-1]), loop)
            loop.turns[pattern.ranks] = run.others
        if len(odd) > NOTABLE_SHARE * len(own.token):
            caveats.doubt(
                f"the recordings on {pattern.ranks:,} and {base.ranks:,} ranks differ in "
                f"{len(odd):,} calls of {len(own.token):,} in a way that no loop explains, "
                f"starting near {base.events.call(ours.row[min(odd[0], len(ours.row) - 1)])}. "
                "Their number is taken to stay."
            )
    if len(patterns) == 1:
        _doubt_rings(base, caveats)
        return list(_roots_in_turn(base, own))
    return list(loops.values())


def _outline(pattern: Pattern, ignored_sites: Integers) -> Outline:
    events, rounds, exchanges = pattern.events, pattern.rounds, pattern.exchanges
    index, call = pattern.collectives
    calls = index[firsts(call)]
    is_told = rounds.offset.any(axis=1) & ~np.isin(events.site[rounds.row], ignored_sites)
    is_told &= not pattern.is_irregular
    axes = (rounds.offset[is_told] != 0) @ (1 << np.arange(len(pattern.grid.shape)))
    schemes = [SCHEMES.index(exchange.layout.scheme) for exchange in exchanges]
    parts = [
        (calls, pattern.aligned.slot[calls], -1 - events.rows["kind"][calls].astype(np.int64)),
        (rounds.row[is_told], rounds.slot[is_told], len(SCHEMES) + axes),
        ([each.row for each in exchanges], [each.slot for each in exchanges], schemes),
    ]
    row, slot, what = (np.concatenate(part).astype(np.int64) for part in zip(*parts, strict=True))
    # Ranks may take the neighbours of one site in any order.
    axes, site = (what - len(SCHEMES)).clip(0), events.site[row]
    outline = Outline(mixed(site, what - axes * (site != 0)).view(np.int64), axes, slot, row)
    return outline[np.argsort(slot, kind="stable")]


def _loop_of(outline: Outline, run: Run) -> Loop:
    last = run.start + run.period * np.arange(1, run.turns + 1) - 1
    before = outline.slot[run.start] - 1
    return Loop(np.append(before, outline.slot[last]), int(outline.row[run.start]))


def _compare(ours: Integers, theirs: Integers) -> tuple[list[Run], list[int]]:
    """The runs that are of another length in `theirs`, and the places that they do not explain."""
    surplus = Counter(ours.tolist())
    surplus.subtract(theirs.tolist())
    runs: list[Run] = []
    odd: list[int] = []
    here = there = 0
    while any(surplus.values()):
        alike = _alike(ours[here:], theirs[there:])
        here, there = here + alike, there + alike
        if here == len(ours) and there == len(theirs):
            break
        if extra := _extra_turns(ours, here, theirs[there : there + 1], surplus, 1):
            period, count = extra
            inner = [run for run in runs if run.start >= here - period and run.period < period]
            shifts = range(period, period * count + 1, period)
            runs += [replace(run, start=run.start + by) for by in shifts for run in inner]
            runs.append(_run_until(ours, here + period * count, period, -count))
            surplus.subtract(ours[here : here + period * count].tolist())
            here += period * count
        elif extra := _extra_turns(theirs, there, ours[here : here + 1], surplus, -1):
            period, count = extra
            runs.append(_run_until(ours, here, period, count))
            surplus.update(theirs[there : there + period * count].tolist())
            there += period * count
        elif there == len(theirs) or (here < len(ours) and surplus[ours[here]] > 0):
            odd.append(here)
            surplus[ours[here]] -= 1
            here += 1
        else:
            odd.append(here)
            surplus[theirs[there]] += 1
            there += 1
    return [run for run in runs if run.start >= 0], odd


def _alike(one: Integers, other: Integers) -> int:
    """How many tokens are the same from the start."""
    length, ahead = min(len(one), len(other)), 64
    while ahead < length and np.array_equal(one[:ahead], other[:ahead]):
        ahead *= 8
    ahead = min(ahead, length)
    return int(np.append(one[:ahead] != other[:ahead], True).argmax())


def _extra_turns(
    tokens: Integers, at: int, following: Integers, surplus: Counter[int], sign: int
) -> tuple[int, int] | None:
    """The period and number of the turns that go on from here, if `following` comes after them."""
    if at == len(tokens) or sign * surplus[tokens[at]] <= 0:
        return None
    for period in (1 + np.flatnonzero(tokens[:at][::-1] == tokens[at])[:MOST_PERIODS]).tolist():
        count = _alike(tokens[at:], tokens[at - period :]) // period
        if count and np.array_equal(tokens[at + count * period :][:1], following):
            return period, count
    return None


def _run_until(tokens: Integers, end: int, period: int, change: int) -> Run:
    backwards = tokens[:end][::-1]
    turns = 1 + _alike(backwards, backwards[period:]) // period
    return Run(end - turns * period, period, turns, turns + change)


def root_changes(events: Events, family: Integers) -> tuple[Integers, Integers]:
    """For each row: a number from 1 for a call whose root goes round, and how its root moved."""
    call, moves = np.zeros((2, len(events.rows)), np.int64)
    index = np.flatnonzero(events.are_collective(*ROOTED))
    kind = np.zeros(len(events.rows), np.int64)
    kind[index] = grouped(events.rank[index], family[index], events.rows["kind"][index])
    for number, own in by_value(kind, index):
        roots, width = events.rows["peer"][own], int(events.width(own[:1])[0])
        steps = (np.diff(roots) + 1) % width - 1
        # Before the root starts to go round and after it, there may be calls with a fixed one.
        if width > 2 and len(np.unique(roots)) == width and (steps <= 1).all():
            call[own], moves[own] = number + 1, np.append(0, steps)
    return call, moves


def _roots_in_turn(base: Pattern, outline: Outline) -> Iterator[Loop]:
    """A loop with one turn for each member as the root grows with the communicator."""
    moves = root_changes(base.events, base.family)[1][outline.row]
    turning, done = np.flatnonzero(moves), 0
    for at, following in zip(turning, turning[1:], strict=False):
        period, width = following - at, int(base.events.width(outline.row[at : at + 1])[0])
        if at >= done:
            done = following + _alike(outline.token[following:], outline.token[at:])
            done -= (done - at) % period if done - at < width * period else 0
            run = _run_until(outline.token, done, period, 0)
            if run.turns == width:
                yield replace(_loop_of(outline, run), width=width)


def _doubt_rings(base: Pattern, caveats: Caveats) -> None:
    """One recording cannot tell a ring from a loop that has just as many turns by chance."""
    rounds = base.rounds
    is_new = (np.diff(rounds.route, prepend=-1) != 0) | (np.diff(rounds.slot, prepend=-1) > 1)
    starts = np.flatnonzero(is_new)
    for first, turns in zip(starts, np.diff(starts, append=len(rounds)), strict=True):
        sizes, row = rounds.size[first : first + turns], rounds.row[first]
        turns = int(turns * (base.events.turns[row] if turns == 1 and _is_alone(base, row) else 1))
        extents = np.array(base.grid.shape)[rounds.offset[first] != 0]
        if turns > 1 and np.isin(extents - turns, (0, 1)).any() and sizes.max() < 2 * sizes.min():
            caveats.doubt(
                f"{base.events.call(row)} goes one way {turns} times in a row, along an axis of "
                f"{extents[0]} ranks. That number is taken to stay, but in a ring it grows with "
                "the job. A recording of another size would show which.",
                (1, 10),
            )
            return


def _is_alone(base: Pattern, row: int) -> bool:
    """Whether a send is all that its loop does."""
    slots = base.aligned.slot
    around = np.flatnonzero(np.isin(slots, (slots[row] - 1, slots[row] + 1)))
    return bool(np.isin(base.events.op[around], (ops.LOOP, ops.NEXT)).all())


def fit_turns(
    loop: Loop, patterns: Sequence[Pattern], base: Pattern, grid: ProcessGrid, caveats: Caveats
) -> int:
    known = [loop.turns.get(pattern.ranks, len(loop.ends) - 1) for pattern in patterns]
    call = base.events.call(loop.row)
    if loop.width:
        turns = grid.width(base.families[base.family[_turning_row(base, loop)]][0])
        caveats.note(f"The loop round {call} is taken to have one turn for each rank as its root.")
        return turns
    sizes = listed([pattern.ranks for pattern in patterns])
    story = f"the loop round {call} has {listed(known)} turns on {sizes} ranks"
    if (turns := next(exact_turns(known, patterns, grid), 0)) > 0:
        caveats.note(f"{story[0].upper()}{story[1:]}, and gets {turns:,}.")
        if _is_time_step(base, loop):
            caveats.doubt("if those recordings differ only in their steps, give --steps.")
        return turns
    ranks = np.array([[pattern.ranks] for pattern in patterns], float)
    factor = fit_power(ranks, np.array(known, float)[:, None], grid.ranks / base.ranks)[0]
    turns = max(round((len(loop.ends) - 1) * factor), 1)
    spread = max(factor, 1 / factor)
    caveats.doubt(
        f"{story}, which no whole rule explains. A power of the ranks gives {turns:,}. If the "
        "recordings differ only in their steps, give --steps.",
        (1 / spread, spread),
    )
    return turns


def exact_turns(
    known: list[int], patterns: Sequence[Pattern], grid: ProcessGrid, along_one_axis: bool = False
) -> Iterator[int]:
    """By each rule of the form m x + c that fits: x is a width of the grid, or its logarithm."""
    spans = sorted(product((True, False), repeat=len(grid.shape)), key=sum)[1:]
    spans = spans[: len(grid.shape) if along_one_axis else None]
    for measure, span in product((float, lambda width: np.ceil(log2(width))), spans):
        *widths, new = (measure(of.width(span)) for of in (*(p.grid for p in patterns), grid))
        if widths[-1] != widths[0]:
            slope = (known[-1] - known[0]) / (widths[-1] - widths[0])
            rest = np.array(known) - slope * np.array(widths)
            is_simple = len(known) > 2 or abs(rest[0]) <= max(slope, 1)
            if slope > 0 and 2 * slope % 1 == 0 and np.ptp(rest) == 0 and is_simple:
                yield int(slope * new + rest[0])


def _rows_of(base: Pattern, loop: Loop) -> Integers:
    """The collectives of its last turn."""
    index = base.collectives[0]
    slots = base.aligned.slot[index]
    return index[(loop.ends[-2] < slots) & (slots <= loop.ends[-1])]


def _turning_row(base: Pattern, loop: Loop) -> int:
    rows = _rows_of(base, loop)
    return int(rows[root_changes(base.events, base.family)[0][rows].argmax()])


def _is_time_step(base: Pattern, loop: Loop) -> bool:
    rows = _rows_of(base, loop)
    return bool(len(rows)) and not np.isin(base.events.rows["kind"][rows], ROOTED).any()
