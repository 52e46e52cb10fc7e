"""Finds the time-step loop of a trace, as the calls that every rank makes again and again."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from pdes.common.arrays import Integers
from pdes.workload import program as ops
from pdes.workload.program import Program
from pdes.workload.traces.calls import Mask, rank_of
from pdes.workload.traces.keys import Hashes, firsts, mixed, sums_before
from pdes.workload.traces.sites import Rows, new_rows, sites_of, spliced

STAGES = SET_UP, STEPS, WRAP_UP = "set-up", "steps", "wrap-up"
LEAST_STEPS = 3
# Of a loop's calls, and of its steps, the share that must be in steps that are just alike.
USUAL_SHARE = 0.6
# The levels of a multigrid make the same calls, but one sends more than this many times another.
SIZE_RATIO = 3
MOST_TRIES = 32
# How often one call may come in a step. On a small grid, both neighbours on an axis are one rank.
CALLS_A_STEP = np.array([1, 2, 3])
# A loop with less than this share of the rows, and of the compute, is not the time step.
LEAST_SHARE = 0.05


def has_own_rows(program: Program) -> bool:
    """Whether each rank has rows of its own, in order and with no columns, as recorded ones do."""
    return bool((np.diff(program.first_row) > 0).all() and not program.rows["columns"].any())


def find_steps(
    rows: Rows, first_row: Integers, site: Integers, size_ratio: float
) -> Integers | None:
    """By rank, the row at which each step starts, and then where the last ends.

    A step starts with the compute before its first call. None if there is no such loop.
    """
    calls, tokens = calls_of(rows, site)
    op, sizes = rows["op"][calls], rows["size"][calls]
    bounds = np.searchsorted(calls, np.append(first_row, len(rows)))
    for count in _likely_counts(op[: bounds[1]], tokens[: bounds[1]]):
        found = []
        for first, end in pairwise(bounds):
            own = slice(first, end)
            starts = _starts(op[own] != ops.COLLECTIVE, tokens[own], sizes[own], count, size_ratio)
            if starts is None:
                break
            found.append(first + starts)
        else:
            fewest = min(map(len, found))
            edges = np.array([starts[:fewest] for starts in found])
            skipped = max(_false_starts(tokens, op, each) for each in edges)
            edges = _as_rows(rows, first_row, calls, edges[:, skipped:], bounds[1:])
            if _is_much_of(rows, edges):
                return edges
    return None


def calls_of(rows: Rows, site: Integers) -> tuple[Integers, Hashes]:
    """The rows that communicate, each with a token that is the same when its call comes again."""
    op = rows["op"]
    depth = np.cumsum(op == ops.LOOP) - np.cumsum(op == ops.NEXT)
    acts = np.isin(op, (ops.SEND, ops.RECEIVE, ops.COLLECTIVE)) & (depth == 0)
    acts &= (op != ops.RECEIVE) | (rows["flags"] & ops.PROBE == 0)
    calls = np.flatnonzero(acts)
    # A wildcard's source is a matter of chance, and many programs count steps in the tag.
    peers = np.where(op == ops.SEND, rows["peer"], 0)
    return calls, mixed(*(key[calls] for key in (op, rows["kind"], rows["comm"], peers, site)))


def _likely_counts(op: Integers, tokens: Hashes) -> list[int]:
    """How many steps there may be, the most first, from the calls that span much of the run."""
    _, first, counts = np.unique(tokens, return_index=True, return_counts=True)
    spans = len(tokens) - np.unique(tokens[::-1], return_index=True)[1] - first
    often = counts >= LEAST_STEPS
    wide = often & (2 * spans >= spans[often].max(initial=0))
    # Receives from all peers share a token, so they would show an inner loop over the neighbours.
    if (sent := wide & (op[first] != ops.RECEIVE)).any():
        wide = sent
    steps, left_over = np.divmod(np.unique(counts[wide])[-MOST_TRIES:, None], CALLS_A_STEP)
    return np.unique(steps[(left_over == 0) & (steps >= LEAST_STEPS)])[::-1].tolist()


def _starts(
    is_message: Mask, tokens: Hashes, sizes: Integers, count: int, size_ratio: float
) -> Integers | None:
    """The edges of the steps, if one of a rank's calls starts a step `count` times."""
    before = sums_before(tokens)
    best, most_calls = None, 0
    for starts in _possible_starts(tokens, before, count):
        steps, lengths = np.diff(before[starts]), np.diff(starts)
        kinds, example, alike = np.unique(steps, return_index=True, return_counts=True)
        usual, length = kinds[alike.argmax()], lengths[example[alike.argmax()]]
        if alike.max() < 2 or alike.max() * length < USUAL_SHARE * lengths.sum():
            continue
        # Two unlike halves that take turns are one step, however much longer one of them is.
        if alike.max() < USUAL_SHARE * (np.ptp(np.flatnonzero(steps == usual)) + 1):
            continue
        sent = np.add.reduceat(sizes, starts)[:-1][steps == usual].clip(1)
        if np.mean(abs(np.log(sent / np.median(sent))) < np.log(size_ratio)) < USUAL_SHARE:
            continue
        starts -= _calls_before(starts, tokens, is_message, length)
        end = min(starts[-1] + length, len(tokens))
        if np.diff(before[[starts[-1], end]])[0] == usual:
            starts = np.append(starts, end)
        if (usual_calls := (len(starts) - 1) * length) > most_calls:
            best, most_calls = starts, usual_calls
    return best


def _possible_starts(tokens: Hashes, before: Hashes, count: int) -> Iterator[Integers]:
    """For each call that comes equally often in `count` steps, where it first comes in each."""
    values, first, counts = np.unique(tokens, return_index=True, return_counts=True)
    order = np.lexsort((first, counts))
    for call in order[np.isin(counts[order], count * CALLS_A_STEP)][:MOST_TRIES]:
        places = np.flatnonzero(tokens == values[call])
        parts = np.diff(before[places], append=before[-1]).reshape(count, -1)
        if len(places) == count or _are_parts_of_steps(parts):
            yield places[:: len(places) // count]


def _are_parts_of_steps(parts: Hashes) -> bool:
    """Whether most rows are the same unlike parts. Like parts would be an inner loop."""
    kinds, alike = np.unique(parts, axis=0, return_counts=True)
    usual = kinds[alike.argmax()]
    return bool(alike.max() >= USUAL_SHARE * (len(parts) - 1) and (usual != usual[0]).any())


def _calls_before(starts: Integers, tokens: Hashes, is_message: Mask, length: int) -> int:
    """How many messages come before these calls in each step, as its receives may."""
    for count in range(min(starts[0], length - 1)):
        earlier = starts - count - 1
        is_usual = np.mean(tokens[earlier] == tokens[earlier[0]]) >= USUAL_SHARE
        if not (is_usual and is_message[earlier[0]]):
            return count
    return int(min(starts[0], length - 1))


def _false_starts(tokens: Hashes, op: Integers, edges: Integers) -> int:
    """How many of a rank's first steps are really set-up, such as a halo before the loop.

    They begin like a step, but lack a send or a collective that every step makes.
    """
    steps = np.diff(sums_before(tokens[edges[0] : edges[-1]])[edges - edges[0]])
    kinds, alike = np.unique(steps, return_counts=True)
    first, last = np.flatnonzero(steps == kinds[alike.argmax()])[[0, -1]]
    if first in (0, last):
        return 0

    def made_in(step: int) -> set[int]:
        within = slice(edges[step], edges[step + 1])
        return set(tokens[within][op[within] != ops.RECEIVE].tolist())

    always = set.intersection(*map(made_in, first + firsts(steps[first : last + 1])))
    return max((step + 1 for step in range(first) if always - made_in(step)), default=0)


def _as_rows(
    rows: Rows, first_row: Integers, calls: Integers, edges: Integers, ends: Integers
) -> Integers:
    """An edge goes back from its call over the compute, and stops at any wait."""
    op = rows["op"]
    closing = np.append(first_row[1:], len(rows))[:, None] - 1
    at = np.where(edges < ends[:, None], calls.take(edges, mode="clip"), closing)
    leads = np.isin(op, (ops.COMPUTE, ops.WORK, ops.PHASE, ops.FORK))
    leads |= (op == ops.RECEIVE) & (rows["flags"] & ops.PROBE > 0)
    stops = np.append(-1, np.flatnonzero(~leads))
    return stops[np.searchsorted(stops, at) - 1] + 1


def _is_much_of(rows: Rows, edges: Integers) -> bool:
    inside = between(rows, edges[:, 0], edges[:, -1])
    compute_ps = np.where(rows["op"] == ops.COMPUTE, rows["size"], 0.0)
    return bool(inside.mean() > LEAST_SHARE or compute_ps @ inside > LEAST_SHARE * compute_ps.sum())


def between(rows: Rows, starts: Integers, ends: Integers) -> Mask:
    opened, closed = (np.bincount(at, minlength=len(rows)) for at in (starts, ends))
    return np.cumsum(opened - closed) > 0


def steps_of(program: Program, size_ratio: float = SIZE_RATIO) -> Integers | None:
    if not has_own_rows(program):
        return None
    rows = program.rows
    edges = find_steps(
        rows, program.first_row, sites_of(program).of_row.astype(np.int64), size_ratio
    )
    if edges is not None and STEPS in program.phases:
        # What was taken from the first step for set-up comes before its mark.
        marks = np.flatnonzero(
            (rows["op"] == ops.PHASE) & (rows["size"] == program.phases.index(STEPS))
        )
        after = np.append(marks, len(rows))[np.searchsorted(marks, edges[:, 0])] + 1
        edges[:, 0] = np.where(after <= edges[:, 0] + 3, after, edges[:, 0])
    return edges


def mark_stages(program: Program) -> Program:
    """Put the time outside every region in a phase for set-up, the steps, or what follows them."""
    edges = steps_of(program)
    if edges is None:
        return program
    rows, ranks = program.rows, program.ranks
    phases = [SET_UP, *program.phases[1:], STEPS, WRAP_UP]
    stage_numbers = np.array([0, len(phases) - 2, len(phases) - 1])
    marks = np.flatnonzero(rows["op"] == ops.PHASE)
    cuts = edges[:, [0, -1]].ravel()
    # A region that is open at a cut goes on after it.
    last = np.append(marks, -1)[np.searchsorted(marks, cuts) - 1]
    region = np.where(last >= np.repeat(program.first_row, 2), rows["size"][last], 0)
    outside = marks[rows["size"][marks] == 0]
    rank = rank_of(program.first_row, outside)
    rows["size"][outside] = stage_numbers[np.searchsorted(cuts, outside, "right") - 2 * rank]
    excess_ps = _take_set_up_from_first_step(rows, edges)
    added = [
        new_rows(ranks, ops.COMPUTE, size=excess_ps)[excess_ps > 0],
        new_rows(2 * ranks, ops.PHASE, size=np.tile(stage_numbers[1:], ranks)),
        new_rows(2 * ranks, ops.PHASE, size=region)[region > 0],
    ]
    at = np.concatenate([edges[excess_ps > 0, 0], cuts, cuts[region > 0]])
    program = spliced(program, np.ones(len(rows), bool), at, np.concatenate(added))
    return replace(program, phases=phases)


def _take_set_up_from_first_step(rows: Rows, edges: Integers) -> Integers:
    """No call parts the end of set-up from the first step, which keeps what the others have."""
    sizes = rows["size"]
    lead_ps = np.where(rows["op"][edges[:, :-1]] == ops.COMPUTE, sizes[edges[:, :-1]], 0)
    excess_ps = (lead_ps[:, 0] - np.median(lead_ps[:, 1:], axis=1)).astype(np.int64).clip(0)
    sizes[edges[:, 0]] -= excess_ps
    return excess_ps
