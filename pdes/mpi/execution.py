"""What each operation does to the lane that runs it."""

from pdes.common.faults import BAD_OPERATION
from pdes.engine.core import edit, fault
from pdes.engine.durations import whole_ps
from pdes.engine.random import below, exponential, lognormal, mix
from pdes.jit import inline, kernel
from pdes.mpi.accounts import (
    COMPUTING,
    FILE_IO,
    OVERHEAD,
    account_in_phase,
    charge_until,
    mark,
    spend,
)
from pdes.mpi.code import Code, job_of, operand
from pdes.mpi.collectives import step_collective
from pdes.mpi.lanes import NONE, Lane
from pdes.mpi.messages import prepare_send, receive
from pdes.mpi.ranks import Ranks, local_rank_of, make_runnable
from pdes.mpi.requests import hold, release
from pdes.node.links import copy_end_ps
from pdes.node.processors import disturbed_ps, is_steady, work_ps
from pdes.workload.program import (
    BLOCKING,
    COMM_COLUMN,
    EXPONENTIAL,
    EXTRA_COLUMN,
    FILE_TIME,
    GPU,
    IDLE,
    LIST,
    NOBODY,
    OWN_PROCESSOR,
    PEER_COLUMN,
    POLLING,
    RANDOM_PEER,
    RECEIVE,
    SIZE_COLUMN,
    TAG_COLUMN,
    Row,
)

# What an operation returns.
NEXT_ROW, SAME_ROW, LANE_STOPS = range(3)
TOO_EARLY = 3  # the row must run when the simulation has reached the lane's clock
PASSED = 4  # the row has moved the lane on, and is no step of the program


@inline
def move_on(lane: Lane, rows: int) -> None:
    lane.row += rows
    lane.rows_run += 1
    lane.step = 0


@inline
def _size(mpi: Ranks, lane: Lane, row: Row) -> int:
    return operand(mpi.code, lane, row, SIZE_COLUMN, row.size)


@inline
def first_draw_key(code: Code, seed: int, rank: int) -> int:
    return mix(seed, rank - job_of(code, rank)[0])


@inline
def _draw(lane: Lane) -> int:
    """Random bits for a lane's current row.

    They do not depend on the machine, the placement, other jobs, or whether a loop is written out.
    """
    return mix(mix(lane.draw_key, lane.rows_run + lane.rows_skipped), lane.step)


@inline
def run_compute(mpi: Ranks, lane: Lane, row: Row) -> int:
    if row.kind == FILE_TIME:
        spend(mpi.accounts, lane, FILE_IO, _size(mpi, lane, row))
        return NEXT_ROW
    return _compute_for(mpi, lane, row, _size(mpi, lane, row))


@inline
def run_work(mpi: Ranks, lane: Lane, row: Row) -> int:
    size_bytes = operand(mpi.code, lane, row, EXTRA_COLUMN, row.extra)
    time_ps = work_ps(mpi.processors, _size(mpi, lane, row), size_bytes, row.flags & GPU)
    return _compute_for(mpi, lane, row, time_ps)


@inline
def _compute_for(mpi: Ranks, lane: Lane, row: Row, time_ps: int) -> int:
    if row.flags & EXPONENTIAL:
        time_ps = whole_ps(time_ps * exponential(mix(_draw(lane), 3)))
    if not row.flags & IDLE and (row.variation or not is_steady(mpi.processors)):
        time_ps = disturbed_ps(
            mpi.processors, mpi.engine.lp, time_ps, float(row.variation), _draw(lane)
        )
    cause = OVERHEAD if row.flags & POLLING else COMPUTING
    spend(mpi.accounts, lane, row.tag if row.flags & IDLE else cause, time_ps)
    return NEXT_ROW


@kernel
def run_message(mpi: Ranks, lane: Lane, row: Row) -> int:
    """Send or receive one message. A row with a list takes a step for each entry."""
    code = mpi.code
    peer = operand(code, lane, row, PEER_COLUMN, row.peer)
    size_bytes, outcome = _size(mpi, lane, row), NEXT_ROW
    if row.flags & LIST and peer != NOBODY:
        number = operand(code, lane, row, EXTRA_COLUMN, row.extra)
        place = code.list_start[number] + lane.step
        if place == code.list_start[number + 1]:
            return NEXT_ROW
        peer, size_bytes, outcome = code.list_peers[place], code.list_sizes[place], SAME_ROW
        lane.step += 1
    if peer == NOBODY:
        return outcome
    request = lane.first_request + row.request
    if row.request == BLOCKING:
        request = lane.waits_for = lane.own_request
    lane.context = 2 * operand(code, lane, row, COMM_COLUMN, row.comm)
    tag = operand(code, lane, row, TAG_COLUMN, row.tag)
    if row.op == RECEIVE:
        receive(mpi, lane, peer, tag, request, row.flags)
        return outcome
    if peer == RANDOM_PEER:
        first, ranks = job_of(code, lane.rank)
        peer = first + (lane.rank - first + 1 + below(_draw(lane), ranks - 1)) % ranks
    if row.variation:
        size_bytes = round(size_bytes * lognormal(_draw(lane), float(row.variation)))
    lane.send_tag, lane.send_request = tag, request
    prepare_send(mpi, lane, peer, size_bytes, row.flags)
    return outcome


@inline
def run_collective(mpi: Ranks, lane: Lane, row: Row) -> int:
    return NEXT_ROW if step_collective(mpi, lane, row) else SAME_ROW


@inline
def run_wait(mpi: Ranks, lane: Lane, row: Row) -> int:
    lane.waits_for = lane.first_request + row.request
    return NEXT_ROW


@inline
def run_copy(mpi: Ranks, lane: Lane, row: Row) -> int:
    size_bytes = _size(mpi, lane, row)
    if size_bytes:
        if lane.clock_ps > mpi.engine.now_ps:  # until then, other ranks may use the link
            return TOO_EARLY
        local, to_gpu = local_rank_of(mpi, lane.rank), row.flags & GPU != 0
        end_ps = copy_end_ps(mpi.node_links, local, to_gpu, lane.clock_ps, size_bytes)
        charge_until(mpi.accounts, lane, OVERHEAD, end_ps)
    return NEXT_ROW


@inline
def run_loop(mpi: Ranks, lane: Lane, row: Row) -> int:
    lane.loops = lane.loops * row.size + row.size - 1
    lane.row += 1
    return PASSED


@inline
def run_next(mpi: Ranks, lane: Lane, row: Row) -> int:
    if lane.loops % row.size:
        lane.loops -= 1
        lane.row -= row.extra
    else:
        lane.loops //= row.size
    lane.row += 1
    return PASSED


@inline
def run_mark(mpi: Ranks, lane: Lane, row: Row) -> int:
    mark(mpi.accounts, lane, row.tag, operand(mpi.code, lane, row, EXTRA_COLUMN, row.extra))
    lane.weight = row.kind
    lane.rows_skipped += row.size
    lane.row += 1
    return PASSED


@inline
def run_phase(mpi: Ranks, lane: Lane, row: Row) -> int:
    if lane.is_first:
        lane.account = account_in_phase(mpi.code, lane.rank, _size(mpi, lane, row))
    return NEXT_ROW


@inline
def run_hold(mpi: Ranks, lane: Lane, row: Row) -> int:
    hold(mpi, lane.first_request + row.request, _size(mpi, lane, row))
    return NEXT_ROW


@inline
def run_release(mpi: Ranks, lane: Lane, row: Row) -> int:
    release(mpi, lane, lane.first_request + row.request)
    return NEXT_ROW


@inline
def _waits_first(lane: Lane, request: int) -> bool:
    """Make a row's first step a wait."""
    if lane.step:
        return False
    lane.waits_for, lane.step = request, 1
    return True


@kernel
def run_fork(mpi: Ranks, lane: Lane, row: Row) -> int:
    request, layout = lane.first_request + row.request, mpi.code.layouts[lane.rank]
    if _waits_first(lane, request):
        return SAME_ROW
    child = edit(mpi.engine, mpi.lanes[layout.first_lane + row.peer])
    child.clock_ps, child.row, child.joins = lane.clock_ps, lane.row + 1, request
    child.running, child.step, child.loops = True, 0, 0
    child.rows_run, child.draw_key, child.weight = 0, _draw(lane), lane.weight
    child.core = NONE if row.tag == OWN_PROCESSOR else layout.first_core + row.tag
    hold(mpi, request, 1)
    hold(mpi, lane.first_request - 1, 1)
    move_on(lane, row.size + 1)
    # The child goes first, so that non-blocking collectives are numbered in program order.
    make_runnable(mpi, layout.first_lane + lane.own_request - layout.first_request)
    make_runnable(mpi, layout.first_lane + row.peer)
    return LANE_STOPS


@kernel
def run_end(mpi: Ranks, lane: Lane, row: Row) -> int:
    if not lane.is_first:
        release(mpi, lane, lane.joins)
        release(mpi, lane, lane.first_request - 1)
    elif lane.in_step and _waits_first(lane, lane.first_request - 1):
        return SAME_ROW
    lane.running = False
    return LANE_STOPS


@inline
def run_unknown(mpi: Ranks, lane: Lane, row: Row) -> int:
    fault(mpi.engine, BAD_OPERATION, row.op, lane.rank)
    return LANE_STOPS
