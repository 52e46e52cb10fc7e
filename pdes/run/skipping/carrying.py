"""Adds the skipped time to what the workers found, so that the accounts still add up."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.common.time import PS_PER_SECOND
from pdes.engine.durations import LONGEST_RUN_PS
from pdes.mpi.accounts import COMPUTING, LATE_PARTNER
from pdes.run.diagnosis import too_long
from pdes.run.share import Share, exact_sum


class Observed:
    """What a shortened run shows, for all ranks."""

    def __init__(self, shares: Sequence[Share]) -> None:
        order = np.argsort(np.concatenate([share.ranks for share in shares]))

        def joined(name: str) -> Integers:
            return np.concatenate([getattr(share, name) for share in shares])[order]

        self.finish_ps, self.rank_ps = joined("finish_ps"), joined("rank_ps")
        self.clocks_ps = np.ascontiguousarray(joined("marked_clocks_ps").T)  # marks by ranks


@dataclass(frozen=True)
class Skipped:
    """What a shortened run left out. Arrays are by rank."""

    time_ps: Integers
    error: float  # as a share of the runtime
    exact_until_ps: Integers  # up to here a rank's times are those of the whole run
    is_paused: bool = False  # the run's clocks hold `time_ps` already
    dropped_wait_ps: Integers | None = None  # before a tenant starts
    # Corrections, for skipped steps that differ from the simulated ones that stand for them.
    more_compute_ps: Integers | None = None
    more_counts: dict[str, int] = field(default_factory=dict)


def carry_forward(share: Share, skipped: Skipped) -> Share:
    ranks, weighted_ps = share.ranks, share.skipped_ps.astype(float)
    if skipped.more_compute_ps is not None:
        _change_cause(weighted_ps, COMPUTING, skipped.more_compute_ps[ranks])
    spent_ps = _adding_up_to(weighted_ps, skipped.time_ps[ranks])
    finish_ps = share.finish_ps + (0 if skipped.is_paused else skipped.time_ps[ranks])
    if skipped.dropped_wait_ps is not None:
        spent_ps[:, 0, COMPUTING] += skipped.dropped_wait_ps[ranks]
        finish_ps = finish_ps + skipped.dropped_wait_ps[ranks]
    if finish_ps.max(initial=0) > LONGEST_RUN_PS:
        raise too_long()
    spans = share.spans
    return replace(
        share,
        finish_ps=finish_ps,
        rank_ps=share.rank_ps + spent_ps.sum(axis=1),
        phase_ps=share.phase_ps + exact_sum(spent_ps),
        spans=spans[spans["end_s"] <= skipped.exact_until_ps[spans["rank"]] / PS_PER_SECOND],
    )


def _adding_up_to(spent_ps: NDArray[np.float64], total_ps: Integers) -> Integers:
    """Fit each rank's phases and causes to its total. Any shortfall is a wait for a partner."""
    _change_cause(spent_ps, LATE_PARTNER, total_ps - spent_ps.sum(axis=(1, 2)))
    cells = spent_ps.reshape(-1, spent_ps.shape[1] * spent_ps.shape[2])
    whole = (cells * (total_ps / np.maximum(cells.sum(axis=1), 1))[:, None]).astype(np.int64)
    whole[np.arange(len(whole)), cells.argmax(axis=1)] += total_ps - whole.sum(axis=1)
    return whole.reshape(spent_ps.shape)


def _change_cause(
    spent_ps: NDArray[np.float64], cause: int, change_ps: NDArray[np.float64] | Integers
) -> None:
    """Spread a change over the phases that have the cause, or else that communicate."""
    total_ps = np.maximum(spent_ps[:, :, cause].sum(axis=1) + change_ps, 0)
    pattern = np.ones(spent_ps.shape[:2])
    for better in (
        spent_ps.sum(axis=2),
        spent_ps[:, :, COMPUTING + 1 :].sum(axis=2),
        spent_ps[:, :, cause],
    ):
        pattern = np.where(better.any(axis=1, keepdims=True), better, pattern)
    spent_ps[:, :, cause] = pattern * (total_ps / pattern.sum(axis=1))[:, None]
