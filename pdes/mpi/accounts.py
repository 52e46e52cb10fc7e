"""Where each lane's time goes. A lane's clock moves only here, so the parts always add up."""

import numpy as np
from numpy.typing import NDArray

from pdes.common.records import Int32, Record, Word
from pdes.engine.core import Engine, edit
from pdes.engine.durations import duration_ps, later
from pdes.engine.resources import Resource, occupy
from pdes.jit import State, Table, inline, kernel
from pdes.mpi.code import Code
from pdes.mpi.dependency_log import PAUSE, DependencyLog, log_work, phase_of
from pdes.mpi.lanes import NONE, Lane, RequestState

COMPUTING, OVERHEAD, LATE_PARTNER, TRANSFER, QUEUEING, CONGESTION, FILE_IO = range(7)
CAUSE_COUNT = 7
STRIDE_PADDING = 8  # a cache line, so that the causes of one account fall in different sets
TIMELINE_RANKS, SPANS_PER_RANK = 64, 2048


class Span(Record):
    start_ps: int
    end_ps: int
    phase: Int32
    cause: Int32


class Computing(Record):
    """When any lane of a rank computes. It is kept if some lanes take turns on a core."""

    unshown_ps: int  # not yet in the first lane's accounts
    until_ps: int


class Accounts(State):
    engine: Engine
    code: Code
    # Picoseconds, for each account under each cause. Most phases meet only a few causes, and in
    # this order the rest take no memory.
    totals: Table[Word]
    stride: int  # from one cause to the next
    skipped: Table[Word]  # the same for the steps that fast-forward skips
    marked_clocks: Table[Word]  # for each mark of each rank
    cores: Table[Resource]  # on which a rank's lanes take turns
    computing: Table[Computing]  # by rank
    # The timeline of every `span_stride`th rank, if one is kept.
    span_stride: int
    spans: Table[Span]
    span_counts: Table[Word]
    logs_dependencies: bool
    log: DependencyLog

    def __init__(self, engine: Engine, code: Code) -> None:
        super().__init__()
        self.engine, self.code, self.log = engine, code, DependencyLog(engine, code)
        lanes, cores = (int(code.layouts[name][-1]) for name in ("first_lane", "first_core"))
        self.stride = len(code.first_row) * (code.phases - 1) + lanes + STRIDE_PADDING
        self.allocate("totals", self.stride * CAUSE_COUNT)
        self.allocate("skipped", len(self.totals) if code.marks else 0)
        self.allocate("marked_clocks", len(code.first_row) * code.marks)
        self.allocate("cores", cores)
        self.allocate("computing", len(code.first_row) if cores else 0)

    def keep_dependencies(self, expected: int) -> None:
        self.logs_dependencies = True
        self.log.keep(expected)

    def keep_timeline(self) -> None:
        self.span_stride = -(-len(self.code.first_row) // TIMELINE_RANKS)
        self.allocate("span_counts", TIMELINE_RANKS)
        self.allocate("spans", TIMELINE_RANKS * SPANS_PER_RANK)

    def by_phase(self, table: NDArray[np.void]) -> NDArray[np.int64]:
        """The first lanes' part of `totals` or of `skipped`, as phases by causes by ranks."""
        ranks, phases = len(self.code.first_row), self.code.phases if len(table) else 0
        first_lanes = table["value"].reshape(CAUSE_COUNT, -1)[:, : phases * ranks]
        return first_lanes.reshape(CAUSE_COUNT, phases, ranks).swapaxes(0, 1)


@inline
def account_in_phase(code: Code, rank: int, phase: int) -> int:
    """Each phase has an account for every rank's first lane."""
    return phase * len(code.first_row) + rank


@inline
def first_account(code: Code, rank: int, lane_number: int) -> int:
    """The other lanes have one account each, after those of the phases."""
    if lane_number == 0:
        return account_in_phase(code, rank, 0)
    earlier_lanes = code.layouts[rank].first_lane - rank + lane_number - 1
    return code.phases * len(code.first_row) + earlier_lanes


@inline
def total_of(accounts: Accounts, account: int, cause: int) -> Word:
    return accounts.totals[cause * accounts.stride + account]


@inline
def charge_until(accounts: Accounts, lane: Lane, cause: int, time_ps: int) -> None:
    """Time that follows from nothing but the lane's own past."""
    if time_ps > lane.clock_ps and accounts.logs_dependencies:
        log_work(accounts.log, lane, cause, lane.clock_ps, time_ps)
    _charge(accounts, lane, cause, time_ps)


@inline
def _charge(accounts: Accounts, lane: Lane, cause: int, time_ps: int) -> None:
    if time_ps > lane.clock_ps:
        total = edit(accounts.engine, total_of(accounts, lane.account, cause))
        total.value += time_ps - lane.clock_ps
        if lane.weight:
            _charge_skipped(accounts, lane, cause, time_ps - lane.clock_ps)
        if accounts.span_stride:
            _note_span(accounts, lane, cause, time_ps)
        lane.clock_ps = time_ps


@kernel
def _charge_skipped(accounts: Accounts, lane: Lane, cause: int, time_ps: int) -> None:
    account = edit(accounts.engine, accounts.skipped[cause * accounts.stride + lane.account])
    account.value = later(
        account.value, duration_ps(time_ps, accounts.code.weights[lane.weight] - 1.0)
    )


@inline
def mark(accounts: Accounts, lane: Lane, number: int, pause_ps: int) -> None:
    """Note the clock. A pause is skipped time, which fast-forward accounts for after the run."""
    place = lane.rank * accounts.code.marks + number
    edit(accounts.engine, accounts.marked_clocks[place]).value = lane.clock_ps
    if pause_ps and accounts.logs_dependencies:
        log_work(accounts.log, lane, PAUSE, lane.clock_ps, later(lane.clock_ps, pause_ps))
    lane.clock_ps = later(lane.clock_ps, pause_ps)


@inline
def spend(accounts: Accounts, lane: Lane, cause: int, time_ps: int) -> None:
    """Use the lane's core."""
    if time_ps:
        _spend(accounts, lane, cause, time_ps)


@kernel
def _spend(accounts: Accounts, lane: Lane, cause: int, time_ps: int) -> None:
    end_ps = later(lane.clock_ps, time_ps)
    if lane.core != NONE:
        end_ps = occupy(accounts.engine, accounts.cores[lane.core], lane.clock_ps, time_ps, False)
        _charge_computing(accounts, lane, end_ps - time_ps)
    if cause == COMPUTING and lane.in_step and len(accounts.computing):
        computing = edit(accounts.engine, accounts.computing[lane.rank])
        computing.unshown_ps += min(max(end_ps - computing.until_ps, 0), time_ps)
        computing.unshown_ps -= end_ps - lane.clock_ps if lane.is_first else 0
        computing.until_ps = max(computing.until_ps, end_ps)
    if accounts.logs_dependencies:
        log_work(accounts.log, lane, cause, end_ps - time_ps, end_ps)
    _charge(accounts, lane, cause, end_ps)


@kernel
def _charge_computing(accounts: Accounts, lane: Lane, end_ps: int) -> None:
    """While the first lane stands still and another computes, the rank is computing."""
    if lane.is_first:
        computing = edit(accounts.engine, accounts.computing[lane.rank])
        past_ps = computing.unshown_ps - max(computing.until_ps - end_ps, 0)
        shown_ps = max(min(past_ps, end_ps - lane.clock_ps), 0)
        computing.unshown_ps -= shown_ps
        _charge(accounts, lane, COMPUTING, lane.clock_ps + shown_ps)


@kernel
def _note_span(accounts: Accounts, lane: Lane, cause: int, end_ps: int) -> None:
    sample = lane.rank // accounts.span_stride
    if not lane.is_first or lane.rank % accounts.span_stride:
        return
    count = edit(accounts.engine, accounts.span_counts[sample])
    if count.value < SPANS_PER_RANK:
        # Beyond the count nothing is read, so a rollback need not restore the span itself.
        span = accounts.spans[sample * SPANS_PER_RANK + count.value]
        span.start_ps, span.end_ps, span.cause = lane.clock_ps, end_ps, cause
        span.phase = phase_of(accounts.code, lane)
    count.value += 1


@inline
def charge_wait(accounts: Accounts, lane: Lane, request: RequestState, end_ps: int) -> None:
    """Explain a wait by whatever finished last."""
    if lane.core != NONE:
        _charge_computing(accounts, lane, end_ps)
    if request.sent_ps < 0:
        _charge_like(accounts, lane, ~request.sent_ps, end_ps)
        return
    ideal_ps = float(request.ideal_ps)
    _charge(accounts, lane, LATE_PARTNER, min(request.sent_ps, end_ps))
    _charge(accounts, lane, TRANSFER, explained_until_ps(request.sent_ps, ideal_ps, end_ps))
    queued_ps = ideal_ps + request.queued_ps
    _charge(accounts, lane, QUEUEING, explained_until_ps(request.sent_ps, queued_ps, end_ps))
    _charge(accounts, lane, CONGESTION, end_ps)


@inline
def explained_until_ps(sent_ps: int, time_ps: float, end_ps: int) -> int:
    """A message's times are single-precision sums, so allow for their rounding."""
    return min(sent_ps + int(min(time_ps * (1 + 2.0**-18), float(end_ps))) + 64, end_ps)


@kernel
def _charge_like(accounts: Accounts, lane: Lane, account: int, end_ps: int) -> None:
    """Split a wait for another lane as that lane's own time was split."""
    left_ps, first_cause = 0, COMPUTING + (lane.core != NONE)  # which has its compute already
    for cause in range(first_cause, CAUSE_COUNT):
        left_ps += total_of(accounts, account, cause).value
    for cause in range(first_cause, CAUSE_COUNT):
        part_ps = total_of(accounts, account, cause).value
        if part_ps:
            share_ps = int((end_ps - lane.clock_ps) * (part_ps / left_ps))
            until_ps = end_ps if part_ps == left_ps else min(lane.clock_ps + share_ps, end_ps)
            _charge(accounts, lane, cause, until_ps)
            left_ps -= part_ps
    _charge(accounts, lane, LATE_PARTNER, end_ps)
