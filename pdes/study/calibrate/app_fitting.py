"""Least squares for a few costs and runs. A cost that the runs do not determine stays as it is.

A cost is a number in which runtimes are nearly linear, such as a time or one over an efficiency.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.optimize import nnls

from pdes.common.arrays import Floats

# Repeats of a real run differ by about this share, however well a fit passes through them.
LEAST_SCATTER = 0.02
# A cost is fitted only if that lowers chi-squared by this much, which is two standard errors.
EVIDENCE = 4.0
MOST_ROUNDS = 6
SETTLED = 0.003
# A roofline can hide a cost, so the finite-difference step grows until the runtime changes.
STEPS = (0.25, 2, 16, 128)
VISIBLE = 0.002

Model = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Costs:
    start: Floats
    least: Floats
    # A change that might matter, for a cost that is zero.
    scale: Floats


@dataclass(frozen=True)
class Solution:
    costs: Floats
    fitted: list[int]
    without_effect: list[int]
    # Each run's simulated time over its measured time.
    ratios: Floats
    scatter: float
    covariance: Floats


def solve(ratios_at: Model, rough_at: Model, costs: Costs) -> Solution:
    """Gauss-Newton, with the choice of costs made anew in each round.

    Both models give each run's time over its measured time. The rough one is only for slopes.
    """
    at, ratios = costs.start, ratios_at(costs.start)
    found = []
    for _ in range(MOST_ROUNDS):
        rough = rough_at(at)
        slopes = np.column_stack([_slope(rough_at, at, rough, costs, k) for k in range(len(at))])
        fitted, moved = _choose(slopes, ratios - slopes @ at, costs)
        expected = ratios + slopes @ (moved - at)
        at, ratios = moved, ratios_at(moved)
        found.append(_solution(at, fitted, slopes, ratios))
        if np.abs(ratios - expected).max() < SETTLED:
            return found[-1]
    return min(found, key=lambda solution: np.square(solution.ratios - 1).sum())


def _slope(ratios_at: Model, at: Floats, ratios: Floats, costs: Costs, index: int) -> Floats:
    for share in STEPS:
        step = np.zeros(len(at))
        step[index] = share * max(at[index], costs.scale[index])
        change = ratios_at(at + step) - ratios
        if np.abs(change).max() > VISIBLE * ratios.min():
            return change / step[index]
    return np.zeros(len(ratios))


def _choose(slopes: Floats, offsets: Floats, costs: Costs) -> tuple[list[int], Floats]:
    """The fewest costs that explain the runs, and the values of all."""
    runs, usable = len(offsets), np.flatnonzero(slopes.any(axis=0)).tolist()
    trials = []
    for count in range(1, min(len(usable), runs) + 1):
        for chosen in map(list, combinations(usable, count)):
            values = costs.start.copy()
            values[chosen] = costs.least[chosen]
            lengths = np.linalg.norm(slopes[:, chosen], axis=0)
            above, misfit = nnls(slopes[:, chosen] / lengths, 1 - offsets - slopes @ values)
            values[chosen] += above / lengths
            trials.append((chosen, values, misfit**2))
    if not trials:
        return [], costs.start
    variance = min(_variance(squares, runs, len(chosen)) for chosen, _, squares in trials)

    def score(trial: tuple[list[int], Floats, float]) -> float:
        # Of two that explain the runs equally well, the app's earlier parameter is preferred.
        chosen, values, squares = trial
        price = EVIDENCE * (len(chosen) + (usable[0] not in chosen))
        # A later one also pays for each factor of ten by which it leaves a non-zero default.
        later = [index for index in chosen if index != usable[0] and costs.least[index]]
        return (
            squares / variance + price + np.abs(np.log10(values[later] / costs.start[later])).sum()
        )

    return min(trials, key=score)[:2]


def _variance(squares: float, runs: int, fitted: int) -> float:
    return max(squares / max(runs - fitted, 1), LEAST_SCATTER**2)


def _solution(at: Floats, fitted: list[int], slopes: Floats, ratios: Floats) -> Solution:
    variance = _variance(float(np.square(ratios - 1).sum()), len(ratios), len(fitted))
    lengths = np.linalg.norm(slopes[:, fitted], axis=0)
    inverse = np.linalg.pinv(slopes[:, fitted] / lengths) / lengths[:, None]
    idle = np.flatnonzero(~slopes.any(axis=0)).tolist()
    return Solution(at, fitted, idle, ratios, variance**0.5, variance * inverse @ inverse.T)
