"""Runs the rows of a program. `pdes.workload.program` says what each one means.

A lane's clock runs ahead of the simulation through computing, posting receives and waits that are
already decided. It needs an event only to send, or to be woken.
"""

from typing import Any

from pdes.engine.core import edit, schedule
from pdes.engine.random import below, lognormal
from pdes.jit import inline, kernel
from pdes.mpi.accounts import COMPUTING, OVERHEAD, charge_until, first_account, spend
from pdes.mpi.collectives import run_collective
from pdes.mpi.compute import disturbed_ps, draw, work_ps
from pdes.mpi.messages import prepare_send, receive, send
from pdes.mpi.ranks import NONE, Ranks, job_of, make_runnable, operand, seat_of
from pdes.mpi.requests import complete, finish_wait, hold
from pdes.network.fabric import RESUMES
from pdes.network.node import copy_end_ps
from pdes.workload.program import (
    BLOCKING,
    COLLECTIVE,
    COMM_COLUMN,
    COMPUTE,
    COPY,
    END,
    EXTRA_COLUMN,
    FORK,
    GPU,
    HOLD,
    LIST,
    LOOP,
    NEXT,
    NOBODY,
    PEER_COLUMN,
    PHASE,
    RANDOM_PEER,
    RECEIVE,
    SEND,
    SIZE_COLUMN,
    TAG_COLUMN,
    WAIT,
    WORK,
)

# Keeps an event's work within the engine's room. Lanes with more to do go on a picosecond later.
STEPS_PER_EVENT = 64


@kernel
def run_lanes(sim: Ranks) -> None:
    steps_left = STEPS_PER_EVENT
    while sim.runnable_count:
        sim.runnable_count -= 1
        index = int(sim.runnable[sim.runnable_count])
        lane = edit(sim, sim.lanes[index])
        while _catch_up(sim, index, steps_left > 0):
            steps_left -= 1
            if not _execute(sim, index, sim.rows[lane.row]):
                break


@inline
def _catch_up(sim: Ranks, index: int, may_go_on: bool) -> bool:
    """Do what the last step left: its send, its wait and its work. Say if another can follow."""
    lane = sim.lanes[index]
    if may_go_on and lane.send_to != NONE and lane.clock_ps <= sim.now_ps:
        send(sim, lane)
    if may_go_on and lane.send_to == NONE:
        if lane.waits_for != NONE and not finish_wait(sim, index):
            return False
        charge_until(sim, lane, OVERHEAD, sim.now_ps)
        spend(sim, lane, OVERHEAD, lane.after_ps)
        lane.after_ps = 0
        if not lane.in_step or lane.clock_ps == sim.now_ps:
            return True
    resume_at(sim, index, max(lane.clock_ps, sim.now_ps + 1))
    return False


@inline
def resume_at(sim: Ranks, index: int, time_ps: int) -> None:
    event = schedule(sim, sim.lp, time_ps)
    event.event, event.port, event.receiver = RESUMES, index, sim.lanes[index].rank


@inline
def _execute(sim: Ranks, index: int, row: Any) -> bool:
    """Take one step of a row, and say whether the lane goes on."""
    lane = sim.lanes[index]
    lane.last_row = lane.row
    if row.op == SEND or row.op == RECEIVE:
        done = _communicate(sim, lane, row)
    elif row.op == COLLECTIVE:
        done = run_collective(sim, lane, row)
    elif row.op == END:
        return _end(sim, lane)
    elif row.op == FORK:
        return _fork(sim, index, row)
    else:
        done = True
        _act_locally(sim, lane, row)
    if done:
        _next_row(lane, 1)
    return True


@inline
def _next_row(lane: Any, rows: int) -> None:
    lane.row += rows
    lane.rows_run += 1
    lane.step = 0


@inline
def _act_locally(sim: Ranks, lane: Any, row: Any) -> None:
    size = operand(sim, lane, row, SIZE_COLUMN, row.size)
    if row.op == COMPUTE or row.op == WORK:
        if row.op == WORK:
            size = work_ps(sim, size, operand(sim, lane, row, EXTRA_COLUMN, row.extra), row.flags)
        spend(sim, lane, COMPUTING, disturbed_ps(sim, lane, row, size))
    elif row.op == WAIT:
        lane.waits_for = lane.first_request + row.request
    elif row.op == LOOP:
        lane.loops = lane.loops * size + size - 1
    elif row.op == NEXT:
        _next_iteration(lane, row)
    elif row.op == PHASE:
        if lane.is_first:
            lane.account = first_account(sim, lane.rank) + size
    elif row.op == COPY:
        if size:
            seat, to_gpu = seat_of(sim, lane.rank), row.flags & GPU != 0
            charge_until(sim, lane, OVERHEAD, copy_end_ps(sim, seat, to_gpu, lane.clock_ps, size))
    elif row.op == HOLD:
        hold(sim, lane.first_request + row.request, size)
    else:
        _release(sim, lane, lane.first_request + row.request)


@inline
def _next_iteration(lane: Any, row: Any) -> None:
    if lane.loops % row.size:
        lane.loops -= 1
        lane.row -= row.extra
    else:
        lane.loops //= row.size


@kernel
def _communicate(sim: Ranks, lane: Any, row: Any) -> bool:
    """Send or receive one message, and say whether it was the row's last."""
    peer = operand(sim, lane, row, PEER_COLUMN, row.peer)
    size_bytes, done = operand(sim, lane, row, SIZE_COLUMN, row.size), True
    if row.flags & LIST and peer != NOBODY:
        number = operand(sim, lane, row, EXTRA_COLUMN, row.extra)
        place = sim.list_start[number] + lane.step
        if place == sim.list_start[number + 1]:
            return True
        peer, size_bytes, done = sim.list_peers[place], sim.list_sizes[place], False
        lane.step += 1
    if peer == NOBODY:
        return done
    request = lane.first_request + row.request
    if row.request == BLOCKING:
        request = lane.waits_for = lane.own_request
    lane.context = 2 * operand(sim, lane, row, COMM_COLUMN, row.comm)
    tag = operand(sim, lane, row, TAG_COLUMN, row.tag)
    if row.op == RECEIVE:
        receive(sim, lane, peer, tag, request, row.flags)
        return done
    if peer == RANDOM_PEER:
        first, ranks = job_of(sim, lane.rank)
        peer = first + (lane.rank - first + 1 + below(draw(sim, lane), ranks - 1)) % ranks
    if row.variation:
        size_bytes = round(size_bytes * lognormal(draw(sim, lane), float(row.variation)))
    lane.send_tag, lane.send_request = tag, request
    prepare_send(sim, lane, peer, size_bytes, row.flags)
    return done


@kernel
def _release(sim: Ranks, lane: Any, index: int) -> None:
    """Complete an operation on a lane's behalf. Whoever waits takes over its split of the time."""
    request = complete(sim, index, lane.clock_ps, lane.clock_ps, 0.0)
    if request.done_ps == lane.clock_ps and not lane.is_first:
        request.lane_account = lane.account + 1


@inline
def _waits_first(lane: Any, request: int) -> bool:
    """Make a row's first step a wait."""
    if lane.step:
        return False
    lane.waits_for, lane.step = request, 1
    return True


@kernel
def _fork(sim: Ranks, index: int, row: Any) -> bool:
    lane = sim.lanes[index]
    request = lane.first_request + row.request
    if _waits_first(lane, request):
        return True
    child_index = sim.layouts[lane.rank].first_lane + row.peer
    child = edit(sim, sim.lanes[child_index])
    child.clock_ps, child.row, child.joins = lane.clock_ps, lane.row + 1, request
    child.running, child.step, child.loops = 1, 0, 0
    shares = row.tag >= 0
    child.processor = sim.layouts[lane.rank].first_processor + row.tag if shares else NONE
    hold(sim, request, 1)
    hold(sim, lane.first_request - 1, 1)
    _next_row(lane, row.size + 1)
    # The child goes first, so that non-blocking collectives are numbered in program order.
    make_runnable(sim, index)
    make_runnable(sim, child_index)
    return False


@kernel
def _end(sim: Ranks, lane: Any) -> bool:
    if not lane.is_first:
        _release(sim, lane, lane.joins)
        _release(sim, lane, lane.first_request - 1)
    elif lane.in_step and _waits_first(lane, lane.first_request - 1):
        return True
    lane.running = 0
    return False
