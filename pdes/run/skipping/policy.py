"""How much fast-forward simulates, and how much error it accepts. Work is counted in events."""

from pdes.model.scenario import Scenario

EVENTS_PER_ROW = 0.25  # what running a row costs
# A job of less work takes about a fifth of a second, and runs every step.
SMALL_WORK = 2e6
SMALL_TRACE_WORK = 2e5  # lower, since a long trace has no closed form that it must match
FIRST_WORK = 1e6  # a first trial takes about this much, if a few turns fit in it
LEAST_GROWTH, GROWTH = 2, 4  # from one trial to the next
# Trials stop before they cost this share of the whole run, which then follows them.
MOST_TRIAL_SHARE = 0.7
# Every estimate allows this much for what a short run cannot show.
LEAST_ERROR = 0.001
LONG_TRIAL_TURNS = 64


def work_of(scenario: Scenario) -> float:
    return scenario.effort.events + EVENTS_PER_ROW * scenario.effort.rows


def tolerance(turns: int) -> float:
    """The estimated error to accept. Chance shrinks slowly, so a long trial is allowed more."""
    return 0.015 if turns < LONG_TRIAL_TURNS else 0.02


def lengthened(turns: int, excess: float) -> int:
    """For a trial whose error was `excess` times too large. Chance falls as a square root."""
    return round(turns * min(max(excess * excess, LEAST_GROWTH), GROWTH))
