"""Traces the chain of dependencies that ends last, backwards through the workers' logs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Floats, Integers
from pdes.common.time import PS_PER_SECOND
from pdes.jit import entry, inline
from pdes.mpi.accounts import CONGESTION, OVERHEAD, QUEUEING, TRANSFER, explained_until_ps
from pdes.mpi.dependency_log import FLIGHT, NO_STRETCH, OTHER_LANE, PAUSE, Stretch
from pdes.mpi.lanes import NONE
from pdes.result import CAUSES, CriticalPath
from pdes.run.call_sites import site_names
from pdes.run.plan import Plan
from pdes.run.share import SPAN_SECONDS, Share

MOST_SPANS = 1 << 14
END_OF_TIME_PS = (1 << 63) - 1


class Ledger(NamedTuple):
    """Picoseconds on the path, in two columns: those simulated, and those that weights add."""

    by_cause: Floats
    by_phase: Floats
    by_row: Floats
    weights: Floats
    is_visited: NDArray[np.bool_]  # by rank
    # A ring of the spans that were entered last, which are the earliest, and how many there were.
    spans: NDArray[np.void]
    span_count: Integers


def critical_path(
    plan: Plan, shares: Sequence[Share], last_rank: int, runtime_ps: int
) -> tuple[CriticalPath, NDArray[np.void]]:
    """Where its time goes, and its first spans."""
    program = plan.simulated
    ledger = Ledger(
        by_cause=np.zeros((len(CAUSES), 2)),
        by_phase=np.zeros((len(program.phases), 2)),
        by_row=np.zeros((len(program.rows), 2)),
        weights=np.array(program.weights, float),
        is_visited=np.zeros(program.ranks, bool),
        spans=np.zeros(MOST_SPANS, SPAN_SECONDS),
        span_count=np.zeros(1, np.int64),
    )
    first_lanes = plan.survey.layouts["first_lane"].astype(np.int64)
    _walk_back(*_joined_logs(shares), first_lanes, last_rank, ledger)
    simulated_ps, weighted_ps = ledger.by_cause.sum(axis=0)
    to_seconds = _with_skipped(simulated_ps, weighted_ps, runtime_ps) / PS_PER_SECOND
    causes = zip(CAUSES, (ledger.by_cause @ to_seconds).tolist(), strict=True)
    rows = np.flatnonzero(ledger.by_row[:, 0])
    sites, site_of_row = site_names(program, rows)
    site_s = np.bincount(site_of_row, ledger.by_row[rows] @ to_seconds) if sites else np.zeros(0)
    path = CriticalPath(
        by_cause={f"{cause}_s": cause_s for cause, cause_s in causes},
        by_phase=_longest_first(program.phases, ledger.by_phase @ to_seconds),
        by_site=_longest_first(sites, site_s.astype(float)),
        last_rank=last_rank,
        ranks=int(ledger.is_visited.sum()),
    )
    spans = ledger.spans[: ledger.span_count[0]]
    return path, spans[np.argsort(spans["start_s"])]


def _with_skipped(simulated_ps: float, weighted_ps: float, runtime_ps: int) -> Floats:
    """What each column counts for, so that the weighted one makes up the time that was skipped."""
    if weighted_ps:
        return np.array([1, (runtime_ps - simulated_ps) / weighted_ps])
    return np.array([runtime_ps / (simulated_ps or 1), 0])


def _longest_first(names: Sequence[str], seconds: Floats) -> dict[str, float]:
    order = np.argsort(-seconds, kind="stable")
    return {names[number]: float(seconds[number]) for number in order if seconds[number]}


def _joined_logs(shares: Sequence[Share]) -> tuple[NDArray[np.void], Integers]:
    """All stretches, and the newest of each lane."""
    if len(shares) == 1:
        return shares[0].stretches, shares[0].newest_stretches.copy()
    log = np.concatenate([share.stretches for share in shares], dtype=Stretch.dtype)
    newest, first = np.zeros_like(shares[0].newest_stretches), 0
    for share in shares:
        previous = log["previous"][first : first + len(share.stretches)]
        previous[previous != NO_STRETCH] += first
        newest += np.where(share.newest_stretches != NO_STRETCH, share.newest_stretches + first, 0)
        first += len(share.stretches)
    return log, newest


@entry
def _walk_back(
    log: NDArray[np.void], newest: Integers, first_lanes: Integers, rank: int, ledger: Ledger
) -> None:
    """Time only falls, so each lane's place in the log only moves back."""
    lane, phase, time_ps = first_lanes[rank], 0, END_OF_TIME_PS
    while True:
        lane = _latest_lane(log, newest, first_lanes[rank], first_lanes[rank + 1], lane, time_ps)
        if lane == NONE:
            return
        stretch = log[newest[lane]]
        if stretch["phase"] != OTHER_LANE:  # whose work belongs to the phase that waited for it
            phase = stretch["phase"]
        ledger.is_visited[rank] = True
        if time_ps != END_OF_TIME_PS:  # the odd picosecond between events, or a copy to a GPU
            _enter(ledger, stretch, (rank, phase, OVERHEAD), stretch["end_ps"], time_ps)
        _enter_stretch(ledger, stretch, rank, phase)
        newest[lane], rank, time_ps = stretch["previous"], stretch["origin"], stretch["start_ps"]


@inline
def _latest_lane(
    log: NDArray[np.void], newest: Integers, first: int, end: int, current: int, time_ps: int
) -> int:
    """Of a rank's lanes, the one that had just finished something. A tie keeps the current one."""
    chosen, latest_ps = NONE, -1
    for lane in range(first, end):
        while newest[lane] != NO_STRETCH and log[newest[lane]]["end_ps"] > time_ps:
            newest[lane] = log[newest[lane]]["previous"]
        end_ps = log[newest[lane]]["end_ps"] if newest[lane] != NO_STRETCH else -1
        if end_ps > latest_ps or (end_ps == latest_ps >= 0 and lane == current):
            chosen, latest_ps = lane, end_ps
    return chosen


@inline
def _enter_stretch(ledger: Ledger, stretch: np.void, rank: int, phase: int) -> None:
    start_ps, end_ps, cause = stretch["start_ps"], stretch["end_ps"], np.int64(stretch["cause"])
    if cause == FLIGHT:
        ideal_ps = float(stretch["ideal_ps"])
        flown_ps = explained_until_ps(start_ps, ideal_ps, end_ps)
        queued_ps = explained_until_ps(start_ps, ideal_ps + stretch["queued_ps"], end_ps)
        _enter(ledger, stretch, (rank, phase, CONGESTION), queued_ps, end_ps)
        _enter(ledger, stretch, (rank, phase, QUEUEING), flown_ps, queued_ps)
        _enter(ledger, stretch, (rank, phase, TRANSFER), start_ps, flown_ps)
    elif cause != PAUSE:
        _enter(ledger, stretch, (rank, phase, int(cause)), start_ps, end_ps)


@inline
def _enter(
    ledger: Ledger, stretch: np.void, whose: tuple[int, int, int], start_ps: int, end_ps: int
) -> None:
    if end_ps <= start_ps:
        return
    rank, phase, cause = whose
    for column, count in enumerate((1.0, ledger.weights[stretch["weight"]] - 1)):
        time_ps = count * (end_ps - start_ps)
        ledger.by_cause[cause, column] += time_ps
        ledger.by_phase[phase, column] += time_ps
        ledger.by_row[stretch["row"], column] += time_ps
    span = ledger.spans[ledger.span_count[0] % MOST_SPANS]
    span["rank"], span["phase"], span["cause"] = rank, phase, cause
    span["start_s"], span["end_s"] = start_ps / PS_PER_SECOND, end_ps / PS_PER_SECOND
    ledger.span_count[0] += 1
