"""One self-contained HTML page that explains a result. Its size does not grow with the job's."""

import base64
import os
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from string import Template

import numpy as np
import yaml
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm
from matplotlib.ticker import FuncFormatter, MaxNLocator

from pdes.common.outputs import write_text
from pdes.common.units import format_bytes
from pdes.model.traffic import TooMuchTraffic, traffic_matrix
from pdes.result import CAUSES, Result, machine_warning, savings_text
from pdes.run.coarsening import fidelity_name
from pdes.study.canvas import Canvas, in_one_unit, log_marks, our_style, panels
from pdes.study.digits import counted, supported, time_and_range
from pdes.study.link_map import link_map
from pdes.study.sensitivity import Change
from pdes.study.style import (
    CAUSE_COLOURS,
    CAUSE_LABELS,
    SHADES,
    format_number,
    format_time,
    longest_parts,
)
from pdes.study.traffic_figures import latency_distribution, links_in_time

MAX_BINS = 128
MAX_PHASES = 30
MAX_PATH_PARTS = 12
PIXELS_PER_INCH = 100


class Markup(str):
    """Text that is HTML already. Any other text is escaped on its way into the page."""


def write_report(
    result: Result, path: str | os.PathLike[str], changes: Mapping[str, Change] | None = None
) -> None:
    machine_name = result.machine.get("name") or "the machine"
    runtime, span = (
        t.replace("us", "µs") for t in time_and_range(result.runtime_s, *result.range_s)
    )
    basis = [machine_warning(result), result.range_basis]
    skipped = savings_text(result)
    notices = dict.fromkeys(
        filter(None, [*basis, skipped and f"To save time, {skipped}.", *result.notices])
    )
    with our_style():
        parts = {
            "title": f"{result.workload} on {machine_name}",
            "version": result.version,
            "runtime": runtime,
            "range": span,
            "size": _size(result),
            "meaning": "until the last packet is in" if result.traffic else "predicted runtime",
            "breakdown": _open_loop(result.traffic) if result.traffic else _breakdown(result),
            "latencies": _latencies(result),
            "critical_path": _critical_path(result),
            "changes": _changes(changes or {}, result),
            "traffic": _traffic(result),
            "links": _join(_links(result), _links_in_time(result)),
            "notices": _tag("ul", *(_tag("li", notice) for notice in notices)),
            "settings": _settings(result),
            "machine": yaml.safe_dump(result.machine, sort_keys=False, default_flow_style=None),
        }
    template = Template(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
    page = template.substitute({name: _join(part) for name, part in parts.items()})
    write_text(path, page)


def _join(*parts: str) -> Markup:
    return Markup("".join(part if isinstance(part, Markup) else escape(part) for part in parts))


def _tag(name: str, *children: str, **attributes: str) -> Markup:
    opening = "".join(f' {key.rstrip("_")}="{escape(text)}"' for key, text in attributes.items())
    closing = "" if name == "img" else f"{_join(*children)}</{name}>"
    return Markup(f"<{name}{opening}>{closing}")


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]], kind: str = "") -> Markup:
    head = _tag("tr", *(_tag("th", title) for title in titles))
    body = (_tag("tr", *(_tag("td", cell) for cell in row)) for row in rows)
    return _tag("div", _tag("table", head, *body, class_=kind), class_="scroll")


def _note(text: str) -> Markup:
    return _tag("p", text, class_="note")


def _image(figure: Canvas, description: str) -> Markup:
    png = base64.b64encode(figure.to_bytes(dpi=1.5 * PIXELS_PER_INCH, metadata={"Software": None}))
    width = str(round(figure.get_figwidth() * PIXELS_PER_INCH))
    return _tag("img", src=f"data:image/png;base64,{png.decode()}", alt=description, width=width)


def _size(result: Result) -> str:
    facts = [
        f"{counted(result.ranks, 'rank')} on {counted(result.nodes, 'node')}",
        counted(result.messages, "message"),
        format_bytes(result.bytes),
    ]
    if merit := result.merit:
        facts.append(f"{format_number(supported(merit['value'], result))} {merit['unit']}")
    return " · ".join(facts)


def _open_loop(traffic: Mapping[str, float]) -> Markup:
    """Its ranks only pause and inject, so their time has no breakdown worth showing."""
    bound = "over " if traffic["saturated"] else ""
    rows = [
        ("Offered load", f"{traffic['offered_load']:.3f}"),
        ("Accepted load", f"{traffic['accepted_load']:.3f}"),
        ("Mean latency", bound + format_time(traffic["mean_latency_s"])),
        ("99th-percentile latency", bound + format_time(traffic["p99_latency_s"])),
        ("Mean hops", f"{traffic['mean_hops']:.2f}"),
    ]
    title = "The network is saturated" if traffic["saturated"] else "The network keeps up"
    return _join(_tag("h2", title), _table(("Traffic", ""), rows))


def _changes(changes: Mapping[str, Change], result: Result) -> Markup:
    if not changes:
        return Markup()
    rows = [
        (one["what"], format_time(supported(one["runtime_s"], result)), f"{one['change']:+.1%}")
        for one in changes.values()
    ]
    return _join(_tag("h2", "What would help"), _table(["Change", "Runtime", "Difference"], rows))


def _bar(seconds: Mapping[str, float], full_s: float, kind: str = "") -> Markup:
    pieces = (
        _tag(
            "span",
            style=f"width:{part_s / full_s:.2%};background:{CAUSE_COLOURS[cause]}",
            title=f"{CAUSE_LABELS[cause]}: {format_time(part_s)}",
        )
        for cause, part_s in seconds.items()
        if part_s > 0
    )
    return _tag("div", *pieces, class_=f"bar {kind}")


def _amounts(seconds: float, result: Result) -> tuple[str, str]:
    return format_time(supported(seconds, result)), f"{seconds / (result.runtime_s or 1):.1%}"


def _causes(parts: Mapping[str, float], title: str, result: Result) -> Markup:
    def named(cause: str) -> Markup:
        swatch = _tag("span", class_="swatch", style=f"background:{CAUSE_COLOURS[cause]}")
        return _join(swatch, CAUSE_LABELS[cause])

    rows = [
        (named(cause), *_amounts(seconds, result)) for cause, seconds in parts.items() if seconds
    ]
    return _join(_bar(parts, result.runtime_s, "whole"), _table(("Cause", title, "Share"), rows))


def _critical_path(result: Result) -> Markup:
    if not (path := result.critical_path):
        return Markup()
    about = (
        f"The chain of dependencies that ends last, on rank {path['last_rank']}. It passes through "
        f"{path['ranks']:,} of the ranks. The run gets shorter only if this chain does."
    )
    parts = [_tag("h2", "The critical path"), _note(about)]
    parts.append(_causes(path["by_cause"], "On the path", result))
    for title, split in (("Phase", path["by_phase"]), ("Call site", path["by_site"])):
        if len(split) > 1:
            shown = longest_parts(split, MAX_PATH_PARTS).items()
            rows = [(name, *_amounts(seconds, result)) for name, seconds in shown]
            parts.append(_table((title, "On the path", "Share"), rows))
    return _join(*parts)


def _breakdown(result: Result) -> Markup:
    parts = [_tag("h2", "Where the time goes"), _causes(result.breakdown, "Mean per rank", result)]
    totals = {name: sum(phase.values()) for name, phase in result.phases.items()}
    if len(totals) > 1:
        longest = sorted(totals, key=totals.__getitem__, reverse=True)[:MAX_PHASES]
        full_s = totals[longest[0]]
        phases = [
            (n, *_amounts(totals[n], result), _bar(result.phases[n], full_s)) for n in longest
        ]
        parts.append(_table(("Phase", "Mean per rank", "Share", ""), phases))
        if len(totals) > MAX_PHASES:
            parts.append(_note(f"These are the longest of {len(totals):,} phases."))
    if result.runtime_s:
        parts.append(_image(_time_by_rank(result), "Time by cause, for each rank"))
    return _join(*parts)


def _bin_width(ranks: int) -> int:
    return -(-ranks // MAX_BINS)


def _count_ranks(*axis_list: Axis) -> None:
    for axis in axis_list:
        axis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(lambda rank, _: f"{int(rank):,}"))


def _time_by_rank(result: Result) -> Canvas:
    width = _bin_width(result.ranks)
    edges = np.r_[0 : result.ranks : width, result.ranks]
    means = np.add.reduceat(result.details.rank_seconds, edges[:-1]) / np.diff(edges)[:, None]
    tops = means.cumsum(axis=1)
    figure, (axes,) = panels(1, 9, 2.3)
    for cause, top, part in zip(CAUSES, tops.T, means.T, strict=True):
        colour = CAUSE_COLOURS[f"{cause}_s"]
        axes.stairs(top, edges - 0.5, baseline=top - part, fill=True, color=colour, linewidth=0)
    axes.set_facecolor(CAUSE_COLOURS["idle_s"])
    axes.set(xlim=(-0.5, result.ranks - 0.5), ylim=(0, result.runtime_s))
    axes.set_xlabel("Rank" if width == 1 else f"Rank (means of {width:,})")
    axes.set_ylabel(in_one_unit(axes.yaxis, "Time", result.runtime_s))
    _count_ranks(axes.xaxis)
    return figure


def _traffic(result: Result) -> Markup:
    scenario = result.details.scenario
    try:
        pairs = traffic_matrix(scenario.program, scenario.machine, scenario.node_of_rank).tocoo()
    except TooMuchTraffic:
        return _note("Too many pairs of ranks exchange data to list them.")
    if not pairs.data.any():
        return _note("No rank sends data to a fixed partner.")
    width = _bin_width(result.ranks)
    bins = -(-result.ranks // width)
    cells = pairs.row // width * bins + pairs.col // width
    matrix = np.bincount(cells, pairs.data, bins * bins).reshape(bins, bins)
    figure, (axes,) = panels(1, 5.8, 4.6)
    end = bins * width - 0.5
    shades = LogNorm(min(matrix[matrix > 0].min(), matrix.max() / 10), matrix.max())
    image = axes.imshow(matrix, SHADES, shades, aspect="auto", interpolation="nearest")
    image.set_extent((-0.5, end, end, -0.5))
    axes.set(xlabel="Receiving rank", ylabel="Sending rank")
    axes.spines[:].set_visible(True)
    _count_ranks(axes.xaxis, axes.yaxis)
    key = figure.colorbar(image, format=FuncFormatter(lambda size, _: format_bytes(size)))
    key.minorticks_off()
    key.locator = log_marks(*image.get_clim())
    caption = "Bytes sent in the whole run, including collectives that are not offloaded."
    if width > 1:
        caption += f" Each cell adds up {width:,} senders by {width:,} receivers."
    return _join(_note(caption), _image(figure, "Traffic matrix"))


def _links(result: Result) -> Markup:
    if not len(result.details.links) or not result.runtime_s:
        if result.options.get("fidelity") == "analytic":
            return _note("Links are not modelled at analytic fidelity.")
        return _note("No message crossed the network.")
    figure, caption = link_map(result)
    busiest = [
        (link["link"], format_bytes(link["bytes"]), f"{link['utilisation']:.1%}")
        for link in result.busiest_links
    ]
    table = _table(("Busiest links", "Carried", "Busy"), busiest)
    return _join(_note(caption), _image(figure, "Map of the load on the links"), table)


def _links_in_time(result: Result) -> Markup:
    if result.details.link_history is None:
        return Markup()
    figure, caption = links_in_time(result, result.details.link_history)
    return _join(_tag("h2", "Links over time"), _note(caption), _image(figure, "Loads and queues"))


def _latencies(result: Result) -> Markup:
    bins = result.details.latencies
    if bins is None or not len(bins):
        return Markup()
    return _image(latency_distribution(bins), "Distribution of latencies")


def _settings(result: Result) -> Markup:
    """As a command line would give them."""
    options = result.options
    rows: list[tuple[str, object]] = [(f"-p {name}", x) for name, x in result.params.items()]
    rows += [
        ("--ranks-per-node", options["ranks_per_node"]),
        ("--allocation", options["allocation"]),
        ("--mapping", options["mapping"]),
        ("--fidelity", fidelity_name(result.details.scenario)),
        ("--every-step", "on" if options["every_step"] else None),
        *(("--plugin", plugin) for plugin in options["plugins"]),
        ("--seed", result.seed),
        ("version", result.version),
        ("digest", result.digest),
    ]
    shown = [(name, f"{value!s:.500}") for name, value in rows if value not in (None, "")]
    return _table(("Setting", ""), shown, "settings")
