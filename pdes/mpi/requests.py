"""Requests count open operations. One may complete at a future time, which saves an event."""

from pdes.engine.core import edit
from pdes.engine.durations import later
from pdes.jit import inline, kernel, new_record
from pdes.mpi.accounts import OVERHEAD, charge_wait, spend
from pdes.mpi.dependency_log import log_wait
from pdes.mpi.envelopes import Envelope
from pdes.mpi.lanes import NONE, Lane, RequestState
from pdes.mpi.ranks import Ranks, make_runnable
from pdes.nic.nics import Completion, origin_of


@inline
def hold(mpi: Ranks, index: int, count: int) -> None:
    edit(mpi.engine, mpi.requests[index]).pending += count


@kernel
def complete(mpi: Ranks, done: Completion) -> RequestState:
    """Finish one operation, and return the request."""
    request = edit(mpi.engine, mpi.requests[done.request])
    if done.time_ps >= request.done_ps:
        # A message that finds the core still taking in earlier ones holds nothing up.
        if mpi.accounts.logs_dependencies and done.time_ps >= request.processed_ps:
            _note_flight(mpi, done)
        request.done_ps, request.sent_ps = done.time_ps, done.sent_ps
        request.ideal_ps, request.queued_ps = done.flight_ps, done.queued_ps
    request.pending -= 1
    if request.pending <= 0:
        _wake_next(mpi, request)
    return request


@inline
def _note_flight(mpi: Ranks, done: Completion) -> None:
    flight = edit(mpi.engine, mpi.accounts.log.flights[done.request])
    flight.start_ps, flight.end_ps, flight.origin = done.sent_ps, done.time_ps, done.origin
    flight.ideal_ps, flight.queued_ps = done.flight_ps, done.queued_ps


@inline
def complete_message(mpi: Ranks, index: int, time_ps: int, envelope: Envelope) -> RequestState:
    done = new_record(Completion)
    done.request, done.time_ps, done.origin = index, time_ps, origin_of(envelope)
    done.sent_ps, done.flight_ps = envelope.sent_ps, envelope.flight_ps
    done.queued_ps = envelope.queued_ps
    return complete(mpi, done)


@kernel
def release(mpi: Ranks, lane: Lane, index: int) -> None:
    """Complete an operation on a lane's behalf. Whoever waits takes over its split of the time."""
    done = new_record(Completion)
    done.request, done.origin = index, lane.rank
    done.time_ps = done.sent_ps = lane.clock_ps
    request = complete(mpi, done)
    if request.done_ps == lane.clock_ps and not lane.is_first:
        request.sent_ps = ~lane.account


@inline
def add_overhead(request: RequestState, time_ps: int, overhead_ps: int) -> None:
    """Processor time that a message needs once it is in, which the waiting lane pays."""
    request.processed_ps = later(max(request.processed_ps, time_ps), overhead_ps)
    request.overhead_ps = later(request.overhead_ps, overhead_ps)


@inline
def poll_completions(mpi: Ranks) -> None:
    """Finish the sends on the NICs' completion queue."""
    for index in range(mpi.nics.completion_count):
        complete(mpi, mpi.nics.completions[index])
    mpi.nics.completion_count = 0


@inline
def _wake_next(mpi: Ranks, request: RequestState) -> None:
    """Wake one waiter, who wakes the next, so that an event's work stays bounded."""
    if request.waiter != NONE:
        make_runnable(mpi, request.waiter)
        request.waiter = mpi.lanes[request.waiter].next_waiter


@inline
def finish_wait(mpi: Ranks, lane_index: int) -> bool:
    """Move a lane past its wait, or else put it to sleep and return False."""
    lane = mpi.lanes[lane_index]
    request = edit(mpi.engine, mpi.requests[lane.waits_for])
    if request.pending > 0:
        lane.next_waiter, request.waiter = request.waiter, lane_index
        return False
    _wake_next(mpi, request)
    ready_ps = max(request.done_ps, request.processed_ps) - request.overhead_ps
    if mpi.accounts.logs_dependencies and ready_ps > lane.clock_ps:
        log_wait(mpi.accounts.log, lane)
    end_ps = max(ready_ps, mpi.engine.now_ps - request.overhead_ps)
    if end_ps > lane.clock_ps:
        charge_wait(mpi.accounts, lane, request, end_ps)
    spend(mpi.accounts, lane, OVERHEAD, request.overhead_ps)
    request.overhead_ps = 0
    lane.waits_for = NONE
    return True
