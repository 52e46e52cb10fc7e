"""The report's figures of links over time, and of the latencies of open-loop traffic."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter
from numpy.typing import NDArray

from pdes.common.time import PS_PER_SECOND
from pdes.common.units import format_bytes
from pdes.network.history import LinkHistory
from pdes.network.link_kinds import classify_links
from pdes.result import Result
from pdes.run.diagnosis import link_name
from pdes.study.canvas import Canvas, in_one_unit, log_marks, panels
from pdes.study.style import BLUE, GREY, SHADES, VERMILION, format_time

LINKS_SHOWN = 10
MAX_CHANGES_MARKED = 20
HISTOGRAM_BINS = 60

Numbers = NDArray[np.float64]


def links_in_time(result: Result, history: LinkHistory) -> tuple[Canvas, str]:
    """The figure, and a caption for it."""
    scenario = result.details.scenario
    kinds = classify_links(scenario.machine.network, scenario.topology, scenario.seed)
    count = np.flatnonzero(history.bins["sent_bytes"].any(axis=0)).max(initial=0) + 1
    bins, edges_s = history.bins[:, :count], np.arange(count + 1) * history.bin_s
    costs_ps = kinds.links["ps_per_byte"][scenario.topology.link_class[history.ports], None]
    loads = np.minimum(bins["sent_bytes"] * costs_ps / (history.bin_s * PS_PER_SECOND), 1)

    figure = Canvas(figsize=(9, 6), layout="constrained")
    by_load, by_queue, by_link = figure.subplots(3, 1, sharex=True, height_ratios=[2, 2, 3])
    _most_and_mean(by_load, loads, edges_s, "Link load")
    by_load.yaxis.set_major_formatter(PercentFormatter(1))
    by_load.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    _most_and_mean(by_queue, bins["queue_bytes"], edges_s, "Queue")
    by_queue.set_ylim(top=max(by_queue.get_ylim()[1], 8))
    by_queue.yaxis.set_major_formatter(FuncFormatter(lambda size, _: format_bytes(round(size))))
    busiest = np.argsort(-loads.sum(axis=1), kind="stable")[:LINKS_SHOWN]
    rows = np.arange(len(busiest) + 1)
    top = loads[busiest].max() or 1
    cells = by_link.pcolormesh(edges_s, rows, loads[busiest], cmap=SHADES, vmin=0, vmax=top)
    names = [link_name(scenario.topology, port)[:60] for port in history.ports[busiest]]
    by_link.set_yticks(rows[:-1] + 0.5, names, fontsize=8)
    by_link.set(xlim=(0, edges_s[-1]), ylim=(rows[-1], 0))
    by_link.set_xlabel(in_one_unit(by_link.xaxis, "Time", edges_s[-1]))
    figure.colorbar(cells, ax=by_link, format=PercentFormatter(1), label="Link load", pad=0.01)
    changes_s = np.unique(kinds.steps["time_ps"])[:MAX_CHANGES_MARKED] / PS_PER_SECOND
    for axes in (by_load, by_queue):
        for time_s in changes_s:
            axes.axvline(time_s, color=GREY, linestyle=":", linewidth=1)
    return figure, _caption(result, history, len(changes_s) > 0)


def _most_and_mean(axes: Axes, values: Numbers, edges_s: Numbers, label: str) -> None:
    axes.stairs(values.mean(axis=0), edges_s, fill=True, color=BLUE, label="mean of the links used")
    axes.stairs(values.max(axis=0), edges_s, baseline=None, color=VERMILION, label="highest")
    axes.set(ylabel=label, ylim=(0, None))
    axes.grid(True, axis="y")


def _caption(result: Result, history: LinkHistory, has_changes: bool) -> str:
    caption = (
        f"Each step is {format_time(history.bin_s)}. A load is a share of the link's usual "
        "bandwidth, and a queue is the most bytes that waited for the link in a step."
    )
    if has_changes:
        caption += " Dotted lines are changes to links or routes."
    if history.stride > 1:
        caption += f" The network is large, so one link in {history.stride} is counted."
    if result.simulated_share < 1:
        caption += " Skipped steps are left out. --every-step has them all."
    return caption


def latency_distribution(latencies: NDArray[np.void]) -> Canvas:
    """The bulk as a histogram, and the tail as the share that is slower."""
    counts, starts_s, ends_s = (latencies[name] for name in ("count", "start_s", "end_s"))
    slower = 1 - np.cumsum(counts) / counts.sum()
    figure, (bulk, tail) = panels(2, 4.5, 2.8)
    # Bins grow with the latency, so each bar is the share in a fixed ratio of latencies.
    edges_s = np.geomspace(starts_s[0] or ends_s[0] / 2, ends_s[-1], HISTOGRAM_BINS + 1)
    places_s, tail_shares = np.c_[starts_s, ends_s].ravel(), np.r_[1, slower.repeat(2)[:-1]]
    bulk.stairs(-np.diff(np.interp(edges_s, places_s, tail_shares)), edges_s, fill=True, color=BLUE)
    bulk.set_ylabel("Share of packets")
    tail.plot(places_s, np.maximum(tail_shares, 1 / counts.sum()), color=BLUE)
    tail.set(yscale="log", ylabel="Share that is slower")
    for axes in (bulk, tail):
        axes.set(xscale="log", xlabel="Latency")
        axes.xaxis.set_major_locator(log_marks(edges_s[0], edges_s[-1]))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: format_time(seconds)))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
        axes.grid(True)
    return figure
