"""NSCC, Ultra Ethernet's sender-based control, with the constants that htsim uses.

It weighs two signals. Without a mark the window grows, faster the shorter the delay. With a mark it
shrinks only if the delay is long too, since otherwise another path will do.
"""

from pdes.jit import inline
from pdes.nic.flows import Flow, Signal
from pdes.plugins import congestion_control

# In longest round trips, and in bandwidth-delay products.
OPTIONS = {"target_delay": 0.75, "largest_window": 1.5}
TARGET_DELAY, LARGEST_WINDOW = range(2)
# The gains were chosen for this network, and grow with the bandwidth-delay product.
REFERENCE_ROUND_TRIP_PS, REFERENCE_BYTES = 12e6, 150_000
DELAY_GAIN = 0.0125
FEWEST_PACKETS = 8  # in the largest window, or a short path could not keep its link busy


class Nscc(Flow):
    window: float
    credit: float  # the window grows by this over its own size
    credited_bytes: int
    adjusted_ps: int
    mean_delay_ps: float
    decreased_ps: int
    calm_bytes: int  # acknowledged in a row with next to no delay
    # For quick adapt.
    period_end_ps: int
    achieved_bytes: int
    stale_bytes: int  # that were in flight when it last acted
    has_lost: bool
    is_racing: bool


@congestion_control("nscc", options=OPTIONS)
def nscc(flow: Nscc, signal: Signal) -> float:
    product_bytes = flow.line_rate * flow.least_round_trip_ps * 1e-12
    largest = signal.options[LARGEST_WINDOW] * product_bytes
    largest = max(largest, FEWEST_PACKETS * signal.packet_bytes)
    flow.stale_bytes -= signal.acked_bytes + signal.lost_bytes
    if signal.is_first:
        flow.window, flow.adjusted_ps = largest, signal.now_ps
    elif signal.lost_bytes:
        _on_loss(flow, signal, largest)
    elif signal.acked_bytes:
        _on_acknowledgement(flow, signal, largest)
    flow.window = min(max(flow.window, signal.packet_bytes), largest)
    return flow.window


@inline
def _target_ps(signal: Signal) -> float:
    return signal.options[TARGET_DELAY] * signal.longest_round_trip_ps


@inline
def _on_loss(flow: Nscc, signal: Signal, largest: float) -> None:
    """A queue that trims is full, so it is taken to be one round trip long."""
    flow.mean_delay_ps += DELAY_GAIN * (signal.longest_round_trip_ps - flow.mean_delay_ps)
    flow.has_lost = True
    if not _adapts_quickly(flow, signal, 0, largest):
        flow.window -= signal.lost_bytes


@inline
def _on_acknowledgement(flow: Nscc, signal: Signal, largest: float) -> None:
    delay_ps, target_ps = signal.round_trip_ps - flow.least_round_trip_ps, _target_ps(signal)
    is_outlier = delay_ps > target_ps and not signal.marked
    sample_ps = flow.least_round_trip_ps / 4 if is_outlier else delay_ps
    flow.mean_delay_ps += DELAY_GAIN * (sample_ps - flow.mean_delay_ps)
    flow.achieved_bytes += signal.acked_bytes
    flow.credited_bytes += signal.acked_bytes
    if _adapts_quickly(flow, signal, delay_ps, largest):
        return
    scale = flow.line_rate * signal.longest_round_trip_ps * 1e-12 / REFERENCE_BYTES
    if not signal.marked:
        _increase(flow, signal, delay_ps, scale)
    elif delay_ps >= target_ps:
        _decrease(flow, signal)
    is_due = signal.now_ps - flow.adjusted_ps > signal.longest_round_trip_ps
    if is_due or flow.credited_bytes > 8 * signal.packet_bytes:
        flow.window += flow.credit / max(flow.window, signal.packet_bytes)
        flow.credit = flow.credited_bytes = 0
    if is_due:
        flow.window += 0.15 * signal.packet_bytes * scale
        flow.adjusted_ps = signal.now_ps


@inline
def _increase(flow: Nscc, signal: Signal, delay_ps: int, scale: float) -> None:
    gain, spare_ps = scale * signal.acked_bytes, _target_ps(signal) - delay_ps
    if spare_ps <= 0:
        flow.credit += 5 * signal.packet_bytes * gain
        return
    is_calm = delay_ps < min(1e6, _target_ps(signal) / 4)
    flow.calm_bytes = flow.calm_bytes + signal.acked_bytes if is_calm else 0
    flow.is_racing = is_calm and (flow.is_racing != 0 or flow.calm_bytes > flow.window)
    if flow.is_racing:
        flow.window += gain / 4
    else:
        flow.credit += 4 * signal.packet_bytes * gain * spare_ps / REFERENCE_ROUND_TRIP_PS


@inline
def _decrease(flow: Nscc, signal: Signal) -> None:
    flow.is_racing, flow.calm_bytes = False, 0
    excess_ps = flow.mean_delay_ps - _target_ps(signal)
    if excess_ps > 0 and signal.now_ps - flow.decreased_ps > flow.least_round_trip_ps:
        flow.window *= max(1 - 0.8 * excess_ps / flow.mean_delay_ps, 0.5)
        flow.decreased_ps = signal.now_ps


@inline
def _adapts_quickly(flow: Nscc, signal: Signal, delay_ps: int, largest: float) -> bool:
    """In heavy congestion, cut the window to what got through. Say if the signal is dealt with."""
    is_settled = flow.stale_bytes > 0 and (signal.marked != 0 or signal.lost_bytes > 0)
    if not is_settled and signal.now_ps > flow.period_end_ps:
        is_heavy = flow.has_lost != 0 or delay_ps > 4 * _target_ps(signal)
        if flow.period_end_ps and is_heavy and flow.achieved_bytes < largest / 8:
            flow.window, flow.stale_bytes = flow.achieved_bytes, flow.in_flight_bytes
            flow.has_lost, is_settled = False, True
        flow.achieved_bytes = 0
        flow.period_end_ps = signal.now_ps + flow.least_round_trip_ps + int(_target_ps(signal))
    if is_settled:
        flow.credit = flow.credited_bytes = 0
    return is_settled
