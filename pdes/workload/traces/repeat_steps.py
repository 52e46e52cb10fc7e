"""Runs a trace's time-step loop for more or fewer steps than were recorded."""

from dataclasses import replace

import numpy as np

from pdes.common.arrays import Integers
from pdes.errors import InputError
from pdes.workload import program as ops
from pdes.workload.program import Program
from pdes.workload.traces.calls import Mask, rank_of
from pdes.workload.traces.keys import Hashes, mixed, numbered
from pdes.workload.traces.sites import copied, new_rows, sites_of, spliced, turns_of
from pdes.workload.traces.time_steps import (
    LEAST_STEPS,
    STEPS,
    between,
    calls_of,
    mark_stages,
    steps_of,
)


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
    is_first_odd, is_last_odd = _odd_ends(program, edges)
    # An odd first or last step counts as a step, but runs only once.
    first_once = is_first_odd and steps > is_last_odd
    repeats = steps - first_once - is_last_odd
    used = min((usable or recorded) - first_once, repeats)
    edges = edges[:, int(first_once) :]
    turns, longer = divmod(repeats, max(used, 1))
    keep = ~between(program.rows, edges[:, used], edges[:, -1])
    _check_whole(program, ~keep)
    at, added = [np.zeros(0, np.int64)], [new_rows(0, ops.END)]
    for first, end, count in ((0, longer, turns + 1), (longer, used, turns)):
        if first < end and count > 1:
            _check_whole(program, between(program.rows, edges[:, first], edges[:, end]))
            at += [edges[:, first], edges[:, end]]
            added += [new_rows(program.ranks, op, size=count) for op in (ops.LOOP, ops.NEXT)]
    sites, start = sites_of(program), edges[0, 1]
    start += np.isin(program.rows["op"][start:], (ops.SEND, ops.RECEIVE, ops.COLLECTIVE)).argmax()
    place = sites.names[sites.of_row[start]] or sites(0, start)
    notice = f"The time step from {place} runs {steps:,} times, made of {recorded:,} recorded."
    program = spliced(program, keep, np.concatenate(at), np.concatenate(added))
    return replace(program, notices=[*program.notices, notice])


def _odd_ends(program: Program, edges: Integers) -> tuple[bool, bool]:
    """Whether the first step is like no other, and whether the wrap-up holds one more step.

    It does if all the sends and collectives of a usual step come again in it. Such a last step
    differs from the others, perhaps by posting no receives for a next one.
    """
    calls, tokens = calls_of(program.rows, sites_of(program).of_row.astype(np.int64))
    rank = rank_of(program.first_row, calls)
    is_sent = program.rows["op"][calls] != ops.RECEIVE

    def made(chosen: Mask) -> Hashes:
        keys = rank[chosen & is_sent], tokens[chosen & is_sent]
        return mixed(*keys, numbered(*keys))

    lengths = np.diff(np.searchsorted(calls, edges)).sum(axis=0)
    usual = np.argsort(lengths, kind="stable")[len(lengths) // 2]
    step = made((edges[rank, usual] <= calls) & (calls < edges[rank, usual + 1]))
    wrap_up = made(calls >= edges[rank, -1])
    return lengths[0] not in lengths[1:], bool(np.isin(step, wrap_up).all())


def _check_whole(program: Program, chosen: Mask) -> None:
    """Rows can be repeated or left out only if each rank receives in them what it is sent."""
    rows, turns = program.rows, turns_of(program.rows)
    sends = chosen & (rows["op"] == ops.SEND) & (rows["peer"] >= 0)
    takes = (rows["op"] == ops.RECEIVE) & (rows["flags"] & ops.PROBE == 0)
    receives = np.flatnonzero(chosen & takes & (rows["peer"] != ops.NOBODY))
    ranks = rank_of(program.first_row, receives)
    sent = np.bincount(rows["peer"][sends], turns[sends], program.ranks)
    for rank in np.flatnonzero(sent != np.bincount(ranks, turns[receives], program.ranks))[:1]:
        raise InputError(
            f"the steps of the trace of {program.ranks:,} ranks cannot be repeated, since rank "
            f"{rank} receives in one what was sent in another. Record as many as you need"
        )
