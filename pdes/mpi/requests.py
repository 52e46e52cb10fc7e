"""Requests count open operations. One may complete at a future time, which saves an event."""

from typing import Any

from pdes.engine.core import edit
from pdes.jit import inline, kernel
from pdes.mpi.accounts import OVERHEAD, charge_wait, spend
from pdes.mpi.ranks import NONE, Ranks, make_runnable
from pdes.network.clocks import later


@inline
def hold(sim: Ranks, index: int, count: int) -> None:
    edit(sim, sim.requests[index]).pending += count


@kernel
def complete(sim: Ranks, index: int, time_ps: int, sent_ps: int, ideal_ps: float) -> Any:
    """Finish one operation, and return the request."""
    request = edit(sim, sim.requests[index])
    if time_ps >= request.done_ps:
        request.done_ps, request.sent_ps, request.ideal_ps = time_ps, sent_ps, ideal_ps
        request.lane_account = 0
    request.pending -= 1
    if request.pending <= 0:
        _wake_next(sim, request)
    return request


@inline
def add_overhead(request: Any, time_ps: int, overhead_ps: int) -> None:
    """Processor time that a message needs once it is in, which the waiting lane pays."""
    request.processed_ps = later(max(request.processed_ps, time_ps), overhead_ps)
    request.overhead_ps = later(request.overhead_ps, overhead_ps)


@inline
def complete_departures(sim: Ranks) -> None:
    for index in range(sim.departure_count):
        gone = sim.departures[index]
        complete(sim, gone.request, gone.time_ps, gone.sent_ps, gone.ideal_ps)
    sim.departure_count = 0


@inline
def _wake_next(sim: Ranks, request: Any) -> None:
    """Wake one waiter, who wakes the next, so that an event's work stays bounded."""
    if request.waiter:
        make_runnable(sim, request.waiter - 1)
        request.waiter = sim.lanes[request.waiter - 1].next_waiter


@inline
def finish_wait(sim: Ranks, lane_index: int) -> bool:
    """Move a lane past its wait, or else put it to sleep and return False."""
    lane = sim.lanes[lane_index]
    request = edit(sim, sim.requests[lane.waits_for])
    if request.pending > 0:
        lane.next_waiter, request.waiter = request.waiter, lane_index + 1
        return False
    _wake_next(sim, request)
    end_ps = max(request.done_ps, request.processed_ps, sim.now_ps) - request.overhead_ps
    if end_ps > lane.clock_ps:
        charge_wait(sim, lane, request, end_ps)
    spend(sim, lane, OVERHEAD, request.overhead_ps)
    request.overhead_ps = 0
    lane.waits_for = NONE
    return True
