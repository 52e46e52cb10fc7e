"""What open-loop traffic measured, and whether the network kept up with it."""

import math

import numpy as np
from numpy.typing import NDArray

from pdes.common.time import PS_PER_SECOND
from pdes.mpi import datagrams
from pdes.run.plan import Plan

# A backlog that grows by this share of what is offered is not chance. A lone queue reaches it at
# about 97% of its capacity.
GROWTH_SHARE = 0.01
STANDARD_DEVIATIONS = 3

Totals = NDArray[np.object_]  # Python's integers, which may pass 64 bits


def traffic_figures(plan: Plan, totals: Totals, is_a_link_overloaded: bool) -> dict[str, float]:
    """Loads are shares of what the job's nodes can inject."""
    scenario, network = plan.scenario, plan.scenario.machine.network
    rates = network.nic.injection, (network.link.bandwidth or 0) * network.nic.count
    start_ps, end_ps = scenario.program.window_ps
    node_seconds = scenario.node_count * (end_ps - start_ps) / PS_PER_SECOND
    capacity_bytes = min(filter(None, rates), default=float("inf")) * node_seconds
    bins = totals[datagrams.FIRST_BIN :]
    count = max(bins.sum(), 1)
    p99_ps = datagrams.latency_quantile_ps(bins, 0.99) if bins.any() else 0
    return {
        "offered_load": totals[datagrams.OFFERED_BYTES] / capacity_bytes,
        "accepted_load": totals[datagrams.ACCEPTED_BYTES] / capacity_bytes,
        "mean_latency_s": totals[datagrams.LATENCY_PS] / count / PS_PER_SECOND,
        "p99_latency_s": p99_ps / PS_PER_SECOND,
        "mean_hops": totals[datagrams.HOPS] / count,
        "saturated": is_a_link_overloaded or _backlog_grows(plan, totals, count),
    }


def saturation_notice(is_a_link_overloaded: bool) -> str:
    """One overloaded link may hold back so little that the accepted load hides it."""
    cause = (
        "its busiest link is offered more than it can carry"
        if is_a_link_overloaded
        else "it accepts less than is offered"
    )
    return (
        f"The network is saturated: {cause}, so latency grows with the length of the run, and the "
        "figures for it are lower bounds."
    )


def _backlog_grows(plan: Plan, totals: Totals, count: int) -> bool:
    """Whether more is under way when measuring ends than when it starts, beyond chance."""
    start_ps, end_ps = plan.scenario.program.window_ps
    window_ps, offered_bytes = end_ps - start_ps, totals[datagrams.OFFERED_BYTES]
    if not offered_bytes:
        return False
    growth = 1 - totals[datagrams.ACCEPTED_BYTES] / offered_bytes
    # By Little's law, as shares of the datagrams that were measured.
    under_way = min(totals[datagrams.LATENCY_PS] / count / window_ps, 1)
    chance = STANDARD_DEVIATIONS * math.sqrt(2 * under_way / count)
    # After a short warm-up, even an idle network is still filling.
    filling = max(2 * totals[datagrams.IDEAL_PS] / count - start_ps, 0) / window_ps
    return bool(growth > GROWTH_SHARE + chance + filling)
