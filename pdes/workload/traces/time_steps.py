"""Finds the time-step loop of a trace, as the calls that every rank makes again and again."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from pdes.common.arrays import Integers
from pdes.errors import InputError
from pdes.workload import program as ops
from pdes.workload.program import Program
from pdes.workload.traces.calls import Mask
from pdes.workload.traces.keys import Hashes, firsts, mixed, numbered, sums_before
from pdes.workload.traces.sites import Rows, copied, new_rows, sites_of, spliced, turns_of

STAGES = SET_UP, STEPS, WRAP_UP = "set-up", "steps", "wrap-up"
LEAST_STEPS = 3
# Of a loop's calls, the share that must be in steps that are just alike.
USUAL_SHARE = 0.6
# The levels of a multigrid make the same calls, but one sends more than this many times another.
SIZE_RATIO = 3
MOST_TRIES = 32


def has_own_rows(program: Program) -> bool:
    """Whether each rank has rows of its own, in order and with no columns, as recorded ones do."""
    return bool((np.diff(program.first_row) > 0).all() and not program.rows["columns"].any())


def find_steps(
    rows: Rows, first_row: Integers, site: Integers, size_ratio: float
) -> Integers | None:
    """By rank, the row at which each step starts, and then where the last ends.

    A step starts with the compute before its first call. None if there is no such loop.
    """
    calls, tokens = _calls(rows, site)
    op, sizes = rows["op"][calls], rows["size"][calls]
    bounds = np.searchsorted(calls, np.append(first_row, len(rows)))
    for count in _likely_counts(tokens[bounds[0] : bounds[1]]):
        found = []
        for first, end in pairwise(bounds):
            if (
                starts := _starts(
                    op[first:end] != ops.COLLECTIVE,
                    tokens[first:end],
                    sizes[first:end],
                    count,
                    size_ratio,
                )
            ) is None:
                break
            found.append(first + starts)
        else:
            edges = np.array([starts[: min(map(len, found))] for starts in found])
            skipped = max(_false_starts(tokens, op, each) for each in edges)
            return _as_rows(rows, first_row, calls, edges[:, skipped:], bounds[1:])
    return None


def _calls(rows: Rows, site: Integers) -> tuple[Integers, Hashes]:
    """The rows that communicate, each with a token that is the same when its call comes again."""
    op = rows["op"]
    depth = np.cumsum(op == ops.LOOP) - np.cumsum(op == ops.NEXT)
    acts = np.isin(op, (ops.SEND, ops.RECEIVE, ops.COLLECTIVE)) & (depth == 0)
    acts &= (op != ops.RECEIVE) | (rows["flags"] & ops.PROBE == 0)
    calls = np.flatnonzero(acts)
    # A wildcard's source is a matter of chance, and many programs count steps in the tag.
    peers = np.where(op == ops.SEND, rows["peer"], 0)
    return calls, mixed(*(key[calls] for key in (op, rows["kind"], rows["comm"], peers, site)))


def _likely_counts(tokens: Hashes) -> list[int]:
    """How often a call that starts a step may come. Those that span half the calls are first."""
    _, first, counts = np.unique(tokens, return_index=True, return_counts=True)
    spans = len(tokens) - np.unique(tokens[::-1], return_index=True)[1] - first
    often = counts >= LEAST_STEPS
    wide = often & (2 * spans >= spans[often].max(initial=0))
    return np.unique(counts[wide])[::-1][:MOST_TRIES].tolist()


def _starts(
    is_message: Mask, tokens: Hashes, sizes: Integers, count: int, size_ratio: float
) -> Integers | None:
    """The edges of the steps that one of a rank's calls starts, if it comes `count` times."""
    values, first, counts = np.unique(tokens, return_index=True, return_counts=True)
    before = sums_before(tokens)
    best, most_calls = None, 0
    for token in values[counts == count][np.argsort(first[counts == count])][:MOST_TRIES]:
        starts = np.flatnonzero(tokens == token)
        steps, lengths = np.diff(before[starts]), np.diff(starts)
        kinds, example, alike = np.unique(steps, return_index=True, return_counts=True)
        usual, length = kinds[alike.argmax()], lengths[example[alike.argmax()]]
        if alike.max() < 2 or alike.max() * length < USUAL_SHARE * lengths.sum():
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


def count_steps(program: Program) -> int:
    return _required_steps(program).shape[1] - 1


def _required_steps(program: Program) -> Integers:
    if (edges := steps_of(program)) is None:
        raise InputError(
            f"the trace of {program.ranks:,} ranks shows no time step to repeat. That takes a "
            f"recording in which every rank makes the same calls at least {LEAST_STEPS} times "
            "over. An extrapolated trace gets its steps from `pdes extrapolate --steps`"
        )
    return edges


def with_steps(program: Program, steps: int, usable: int | None = None) -> Program:
    """With this many time steps, made of the first `usable` recorded ones, each equally often."""
    if STEPS not in program.phases:
        program = mark_stages(replace(program, rows=copied(program.rows)))
    edges = _required_steps(program)
    recorded = edges.shape[1] - 1
    repeats = steps - _wrap_up_has_a_step(program, edges)
    used = min(usable or recorded, repeats)
    turns, longer = divmod(repeats, max(used, 1))
    keep = ~_between(program, edges[:, used], edges[:, -1])
    _check_whole(program, ~keep)
    at, added = [np.zeros(0, np.int64)], [new_rows(0, ops.END)]
    for first, end, count in ((0, longer, turns + 1), (longer, used, turns)):
        if first < end and count > 1:
            _check_whole(program, _between(program, edges[:, first], edges[:, end]))
            at += [edges[:, first], edges[:, end]]
            added += [new_rows(program.ranks, op, size=count) for op in (ops.LOOP, ops.NEXT)]
    sites, start = sites_of(program), edges[0, 1]
    start += np.isin(program.rows["op"][start:], (ops.SEND, ops.RECEIVE, ops.COLLECTIVE)).argmax()
    place = sites.names[sites.of_row[start]] or sites(0, start)
    notice = f"The time step from {place} runs {steps:,} times, made of {recorded:,} recorded."
    program = spliced(program, keep, np.concatenate(at), np.concatenate(added))
    return replace(program, notices=[*program.notices, notice])


def _wrap_up_has_a_step(program: Program, edges: Integers) -> bool:
    """Whether all the sends and collectives of the shortest step come again after the steps.

    That is a last step which differs from the others, perhaps by posting no receives for a next.
    """
    calls, tokens = _calls(program.rows, sites_of(program).of_row.astype(np.int64))
    rank = np.searchsorted(program.first_row, calls, "right") - 1
    counts = program.rows["op"][calls] != ops.RECEIVE

    def made(chosen: Mask) -> Hashes:
        keys = rank[chosen & counts], tokens[chosen & counts]
        return mixed(*keys, numbered(*keys))

    shortest = np.diff(np.searchsorted(calls, edges)).sum(axis=0).argmin()
    step = made((edges[rank, shortest] <= calls) & (calls < edges[rank, shortest + 1]))
    return bool(np.isin(step, made(calls >= edges[rank, -1])).all())


def _between(program: Program, starts: Integers, ends: Integers) -> Mask:
    length = len(program.rows)
    return (
        np.cumsum(np.bincount(starts, minlength=length) - np.bincount(ends, minlength=length)) > 0
    )


def _check_whole(program: Program, chosen: Mask) -> None:
    """Rows can be repeated or left out only if each rank receives in them what it is sent."""
    rows, turns = program.rows, turns_of(program.rows)
    sends = chosen & (rows["op"] == ops.SEND) & (rows["peer"] >= 0)
    takes = (rows["op"] == ops.RECEIVE) & (rows["flags"] & ops.PROBE == 0)
    receives = np.flatnonzero(chosen & takes & (rows["peer"] != ops.NOBODY))
    ranks = np.searchsorted(program.first_row, receives, "right") - 1
    sent = np.bincount(rows["peer"][sends], turns[sends], program.ranks)
    for rank in np.flatnonzero(sent != np.bincount(ranks, turns[receives], program.ranks))[:1]:
        raise InputError(
            f"the steps of the trace of {program.ranks:,} ranks cannot be repeated, since rank "
            f"{rank} receives in one what was sent in another. Record as many as you need"
        )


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
    rank = np.searchsorted(program.first_row, outside, "right") - 1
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
