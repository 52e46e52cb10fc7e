"""Runs a trace on a network without contention, which needs no events.

The result is not a prediction, but it covers every step's compute and the waits that this causes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Floats
from pdes.common.time import ps_per_byte
from pdes.jit import entry, inline
from pdes.model.scenario import Scenario
from pdes.node.processors import Processors, build_processors, work_ps
from pdes.run.skipping.partners import NO_ROW, Partners
from pdes.workload import program as ops
from pdes.workload.program import Program, Row


class Rehearsal(NamedTuple):
    """By rank. Compute and messages count as often as their weights say."""

    clocks_ps: Floats
    compute_ps: Floats
    marked_clocks_ps: Floats  # for each mark
    row_weights: NDArray[np.uint8]  # by row


class Costs(NamedTuple):
    slowdowns: Floats  # by rank
    byte_ps: float
    weights: Floats
    comm_sizes: NDArray[np.int64]


class Waits(NamedTuple):
    # By row: the messages and collectives that a rank waits for there, and when the last came.
    missing: NDArray[np.int32]
    ready_ps: Floats
    # By the row of a collective's first member: who has called it, and when the last did.
    first_member: NDArray[np.int32]
    callers: NDArray[np.int32]
    called_ps: Floats
    # By rank.
    cursor: NDArray[np.int64]
    is_waiting: NDArray[np.bool_]
    weight: NDArray[np.uint8]
    # The ranks that can go on, and how many.
    ready: NDArray[np.int64]
    ready_count: NDArray[np.int64]


def rehearse(scenario: Scenario, program: Program, found: Partners) -> Rehearsal | None:
    """None if it deadlocks, which can happen because it treats every collective as a barrier."""
    machine, ranks, rows = scenario.machine, program.ranks, len(found.rows)
    processors = build_processors(machine, scenario.topology.nodes, scenario.ranks_per_node)
    slowdowns = np.ones(ranks)
    if len(processors.slowdowns):
        slowdowns = processors.slowdowns[scenario.node_of_rank]
    byte_ps, weights = ps_per_byte(machine.network.link.bandwidth), np.array(program.weights, float)
    costs = Costs(slowdowns, float(byte_ps), weights, np.diff(program.comm_start))
    marked_ps, row_weights = np.zeros((program.marks, ranks)), np.zeros(rows, np.uint8)
    run = Rehearsal(np.zeros(ranks), np.zeros(ranks), marked_ps, row_weights)
    waits = Waits(
        missing=np.zeros(rows, np.int32),
        ready_ps=np.zeros(rows),
        first_member=np.zeros(rows, np.int32),
        callers=np.zeros(rows, np.int32),
        called_ps=np.zeros(rows),
        cursor=found.start[:-1].copy(),
        is_waiting=np.zeros(ranks, bool),
        weight=np.zeros(ranks, np.uint8),
        ready=np.arange(ranks),
        ready_count=np.full(1, ranks),
    )
    _run(found, run, processors, costs, waits)
    return None if waits.is_waiting.any() else run


@entry
def _run(
    found: Partners, run: Rehearsal, processors: Processors, costs: Costs, waits: Waits
) -> None:
    for index in range(len(found.rows)):
        partner, op = found.partner[index], found.rows[index].op
        if partner != NO_ROW and op != ops.SEND:
            waits.missing[found.waiter[index]] += 1
        if partner != NO_ROW and op == ops.COLLECTIVE:
            waits.first_member[index] = waits.first_member[partner] if partner < index else index
    while waits.ready_count[0]:
        waits.ready_count[0] -= 1
        rank = waits.ready[waits.ready_count[0]]
        for index in range(waits.cursor[rank], found.start[rank + 1]):
            if not waits.is_waiting[rank]:
                _run_row(found, run, processors, costs, waits, index)
            waits.is_waiting[rank] = waits.missing[index] > 0
            if waits.is_waiting[rank]:
                break
            run.clocks_ps[rank] = max(run.clocks_ps[rank], waits.ready_ps[index])
            waits.cursor[rank] += 1


@inline
def _run_row(
    found: Partners, run: Rehearsal, processors: Processors, costs: Costs, waits: Waits, index: int
) -> None:
    row, partner, rank = found.rows[index], found.partner[index], found.rank[index]
    clock_ps = run.clocks_ps[rank]
    if row.op == ops.COMPUTE or row.op == ops.WORK:
        time_ps = _compute_ps(processors, row, costs.slowdowns[rank])
        run.clocks_ps[rank] += time_ps
        run.compute_ps[rank] += time_ps * costs.weights[waits.weight[rank]]
    elif row.op == ops.MARK:
        run.marked_clocks_ps[row.tag, rank], waits.weight[rank] = clock_ps, row.kind
    elif row.op == ops.SEND and partner != NO_ROW:
        run.row_weights[index] = waits.weight[rank]
        _arrive(found, waits, partner, clock_ps + costs.byte_ps * row.size)
    elif row.op == ops.COLLECTIVE and partner != NO_ROW:
        call, members = waits.first_member[index], costs.comm_sizes[row.comm]
        waits.callers[call] += 1
        waits.called_ps[call] = max(waits.called_ps[call], clock_ps)
        for _ in range(members if waits.callers[call] == members else 0):
            _arrive(found, waits, partner, waits.called_ps[call])
            partner = found.partner[partner]


@inline
def _compute_ps(processors: Processors, row: Row, slowdown: float) -> float:
    if row.op == ops.WORK:
        return slowdown * work_ps(processors, row.size, row.extra, row.flags & ops.GPU)
    return row.size * (1.0 if row.flags & ops.IDLE else slowdown)


@inline
def _arrive(found: Partners, waits: Waits, index: int, time_ps: float) -> None:
    waiter, rank = found.waiter[index], found.rank[index]
    waits.ready_ps[waiter] = max(waits.ready_ps[waiter], time_ps)
    waits.missing[waiter] -= 1
    if waits.missing[waiter] == 0 and waits.is_waiting[rank] and waits.cursor[rank] == waiter:
        waits.ready[waits.ready_count[0]] = rank
        waits.ready_count[0] += 1
