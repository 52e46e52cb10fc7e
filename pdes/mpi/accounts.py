"""Where each lane's time goes. A lane's clock moves only here, so the parts always add up."""

from typing import Any

from pdes.engine.core import edit
from pdes.jit import inline, kernel
from pdes.mpi.ranks import Ranks
from pdes.network.clocks import later, occupy

COMPUTING, OVERHEAD, LATE_PARTNER, TRANSFER, CONGESTION = range(5)
CAUSE_COUNT = 5
SPANS_PER_RANK = 2048


@inline
def first_account(sim: Ranks, rank: int) -> int:
    """A rank has an account for each phase of its first lane, then one for each other lane."""
    return rank * (sim.phases - 1) + sim.layouts[rank].first_lane


@inline
def charge_until(sim: Ranks, lane: Any, cause: int, time_ps: int) -> None:
    if time_ps > lane.clock_ps:
        edit(sim, sim.accounts[lane.account * CAUSE_COUNT + cause]).value += time_ps - lane.clock_ps
        if sim.span_stride:
            _note_span(sim, lane, cause, time_ps)
        lane.clock_ps = time_ps


@inline
def spend(sim: Ranks, lane: Any, cause: int, time_ps: int) -> None:
    """Use the lane's processor."""
    if time_ps:
        _spend(sim, lane, cause, time_ps)


@kernel
def _spend(sim: Ranks, lane: Any, cause: int, time_ps: int) -> None:
    end_ps = later(lane.clock_ps, time_ps)
    if lane.processor >= 0:
        end_ps = occupy(sim, sim.processors[lane.processor], lane.clock_ps, time_ps, False)
    charge_until(sim, lane, cause, end_ps)


@kernel
def _note_span(sim: Ranks, lane: Any, cause: int, end_ps: int) -> None:
    sample = lane.rank // sim.span_stride
    if not lane.is_first or lane.rank % sim.span_stride:
        return
    count = edit(sim, sim.span_counts[sample])
    if count.value < SPANS_PER_RANK:
        # Beyond the count nothing is read, so a rollback need not restore the span itself.
        span = sim.spans[sample * SPANS_PER_RANK + count.value]
        span.start_ps, span.end_ps, span.cause = lane.clock_ps, end_ps, cause
        span.phase = lane.account - first_account(sim, lane.rank)
    count.value += 1


@inline
def charge_wait(sim: Ranks, lane: Any, request: Any, end_ps: int) -> None:
    """Explain a wait by whatever finished last."""
    if request.lane_account:
        _charge_like(sim, lane, request.lane_account - 1, end_ps)
        return
    # The ideal is a single-precision sum, so allow for its rounding.
    ideal_ps = int(min(request.ideal_ps * (1 + 2.0**-18), float(end_ps))) + 64
    charge_until(sim, lane, LATE_PARTNER, min(request.sent_ps, end_ps))
    charge_until(sim, lane, TRANSFER, min(request.sent_ps + ideal_ps, end_ps))
    charge_until(sim, lane, CONGESTION, end_ps)


@kernel
def _charge_like(sim: Ranks, lane: Any, account: int, end_ps: int) -> None:
    """Split a wait for another lane as that lane's own time was split."""
    left_ps = 0
    for cause in range(CAUSE_COUNT):
        left_ps += sim.accounts[account * CAUSE_COUNT + cause].value
    for cause in range(CAUSE_COUNT):
        part_ps = sim.accounts[account * CAUSE_COUNT + cause].value
        if part_ps:
            share_ps = int((end_ps - lane.clock_ps) * (part_ps / left_ps))
            until_ps = end_ps if part_ps == left_ps else min(lane.clock_ps + share_ps, end_ps)
            charge_until(sim, lane, cause, until_ps)
            left_ps -= part_ps
    charge_until(sim, lane, LATE_PARTNER, end_ps)
