"""DCQCN, as Mellanox's NICs run it according to the ns-3 model published with HPCC.

A marked acknowledgement is a notice. Three timers start with the first: one ages alpha, one cuts
the rate if a notice has come, and one raises it towards a target.
"""

from collections.abc import Mapping

from pdes.jit import inline
from pdes.nic.flows import NO_WINDOW, Flow, Signal
from pdes.plugins import congestion_control

# Rates are shares of the line rate, and the window is in bandwidth-delay products.
OPTIONS = {
    "alpha_period_us": 1.0,
    "decrease_period_us": 4.0,
    "increase_period_us": 300.0,
    "g": 1 / 256,
    "fast_recovery_steps": 1.0,
    "additive_increase": 0.0002,
    "hyper_increase": 0.002,
    "least_rate": 0.01,
    "clamp_target": 0.0,
    "window": 0.0,
}
FRACTIONS = {"g", "additive_increase", "hyper_increase", "least_rate"}  # options of at most 1
ALPHA_PERIOD, DECREASE_PERIOD, INCREASE_PERIOD, GAIN, FAST_STEPS = range(5)
ADDITIVE, HYPER, LEAST_RATE, CLAMP, WINDOW = range(5, 10)
MOST_STEPS = 4096  # of increase, in one call
# A connection takes up a higher rate only after a train or two, so that must be a small part of the
# time between increases.
TRAINS_IN_AN_INCREASE_PERIOD = 20


class Dcqcn(Flow):
    alpha: float
    target_rate: float
    steps: int  # of increase since the last cut
    first_notice_ps: int
    # When each timer next acts, or 0 if it has nothing to do.
    alpha_ps: int
    decrease_ps: int
    increase_ps: int
    # A train's notices stand for those that its packets would have brought since the last call.
    called_ps: int
    noticed_periods: float  # of alpha, that it has yet to count
    cuts: float  # that are due


def longest_gap_s(parameters: Mapping[str, float]) -> float:
    """Between the trains of a throttled connection."""
    period_us = {**OPTIONS, **parameters}["increase_period_us"]
    return period_us * 1e-6 / TRAINS_IN_AN_INCREASE_PERIOD


@congestion_control("dcqcn", options=OPTIONS)
def dcqcn(flow: Dcqcn, signal: Signal) -> float:
    now_ps = signal.now_ps
    if 0 < flow.decrease_ps <= now_ps:
        _catch_up(flow, signal, flow.decrease_ps)
        _decrease(flow, signal)
    if flow.alpha_ps:
        _catch_up(flow, signal, now_ps)
    if signal.marked:
        _take_notice(flow, signal)
    flow.called_ps = now_ps
    if signal.options[WINDOW] > 0:
        return signal.options[WINDOW] * flow.rate * signal.longest_round_trip_ps * 1e-12
    return NO_WINDOW


@inline
def _period_ps(signal: Signal, option: int) -> int:
    return int(min(max(signal.options[option] * 1e6, 1.0), 1e18))


@inline
def _periods(flow: Dcqcn, signal: Signal, option: int) -> float:
    """How many of a timer's periods have had a notice."""
    return min(max((signal.now_ps - flow.called_ps) / _period_ps(signal, option), 1), signal.marked)


@inline
def _take_notice(flow: Dcqcn, signal: Signal) -> None:
    now_ps = signal.now_ps
    if flow.alpha_ps:
        flow.noticed_periods = max(flow.noticed_periods, _periods(flow, signal, ALPHA_PERIOD))
    else:
        flow.alpha, flow.target_rate, flow.first_notice_ps = 1.0, flow.rate, now_ps
        flow.alpha_ps = now_ps + _period_ps(signal, ALPHA_PERIOD)
    flow.cuts = max(flow.cuts, _periods(flow, signal, DECREASE_PERIOD))
    period_ps = _period_ps(signal, DECREASE_PERIOD)
    flow.decrease_ps = now_ps + period_ps - (now_ps - flow.first_notice_ps) % period_ps


@inline
def _decrease(flow: Dcqcn, signal: Signal) -> None:
    if flow.steps or signal.options[CLAMP]:
        flow.target_rate = flow.rate
    rate = flow.rate * (1 - flow.alpha / 2) ** flow.cuts
    flow.rate = max(rate, signal.options[LEAST_RATE] * flow.line_rate)
    flow.increase_ps = flow.decrease_ps + _period_ps(signal, INCREASE_PERIOD)
    flow.cuts = flow.steps = flow.decrease_ps = 0


@inline
def _catch_up(flow: Dcqcn, signal: Signal, until_ps: int) -> None:
    if flow.alpha_ps <= until_ps:
        gain, period_ps = signal.options[GAIN], _period_ps(signal, ALPHA_PERIOD)
        quiet_periods = (until_ps - flow.alpha_ps) // period_ps
        flow.alpha = min((1 - gain) * flow.alpha + gain * flow.noticed_periods, 1.0)
        flow.alpha *= (1 - gain) ** quiet_periods
        flow.alpha_ps += (quiet_periods + 1) * period_ps
        flow.noticed_periods = 0
    for _ in range(MOST_STEPS):
        if not 0 < flow.increase_ps <= until_ps:
            break
        _increase(flow, signal)


@inline
def _increase(flow: Dcqcn, signal: Signal) -> None:
    beyond = flow.steps - signal.options[FAST_STEPS]
    if beyond >= 0:
        rise = signal.options[ADDITIVE if beyond < 1 else HYPER] * flow.line_rate
        flow.target_rate = min(flow.target_rate + rise, flow.line_rate)
    flow.rate, flow.steps = (flow.rate + flow.target_rate) / 2, flow.steps + 1
    flow.increase_ps += _period_ps(signal, INCREASE_PERIOD)
    if flow.rate > (1 - 1e-4) * flow.line_rate:  # which ends the pacing
        flow.rate, flow.increase_ps = flow.line_rate, 0
