"""The Pareto figure: each design's cost against its runtime, over a table of the front."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from pdes.common.units import parse_seconds
from pdes.errors import InputError
from pdes.network.bill.price_list import format_money
from pdes.study.canvas import Canvas, log_marks, our_style
from pdes.study.costing import ESTIMATE
from pdes.study.design.findings import ANSWER, NEAREST, format_runtime
from pdes.study.design.front_table import ALIGNMENT, front_table, listed_designs
from pdes.study.style import BLACK, COLOURS, FAINT, GREY, MARKERS

WIDTH_IN, PLOT_IN, LINE_IN = 8.0, 4.3, 0.19
VERDICT_COLUMNS, NOTE_COLUMNS = 108, 128
# Costs that span more than this factor get a logarithmic axis.
LINEAR_SPAN = 5
# The runtime axis ends this far above the slowest design that matters.
HEADROOM = 1.25
# A limit that is further than this factor from the designs would squeeze them, and is not drawn.
LIMIT_REACH = 2
NUMBERS = ("front", "cost", "power_w", "runtime_s", "margin_s", "least_runtime_s", "level")
NUMBERS_OF_CHOICES = ("radix", "taper", "nics", "nodes", "cost_limit", "runtime_limit_s")
TEXTS = ("status", "topology", "bandwidth", "routing", "verdict", "study", "currency", "prices")


def pareto_figure(table: pd.DataFrame, title: str | None = None) -> Canvas:
    designs = _checked(table)
    if title is None:
        title = designs["study"].iloc[0] or f"Networks for {designs['nodes'].iloc[0]:,} nodes"
    with our_style():
        return _figure(designs, title)


def _figure(designs: pd.DataFrame, title: str) -> Canvas:
    lines = front_table(designs)
    verdict = textwrap.wrap(" ".join(designs["verdict"]).strip(), VERDICT_COLUMNS)
    notes = textwrap.wrap(_notes(designs), NOTE_COLUMNS)
    heights = [LINE_IN * len(verdict), PLOT_IN, LINE_IN * len(lines), 0.7 * LINE_IN * len(notes)]
    figure = Canvas(figsize=(WIDTH_IN, sum(heights) + 1.3), layout="constrained")
    ratios = [height or LINE_IN for height in heights]
    heading, axes, listing, footer = figure.subplots(len(ratios), height_ratios=ratios)
    if title:
        figure.suptitle(textwrap.fill(title, 80), fontsize=12, fontweight="bold")
    _write(heading, verdict, size=8.8)
    _draw_designs(axes, designs)
    _draw_front(axes, designs)
    _draw_limits(axes, designs)
    _draw_axes(axes, designs)
    _draw_table(listing, lines)
    _write(footer, notes, size=7.5, color=GREY)
    return figure


def _checked(table: pd.DataFrame) -> pd.DataFrame:
    numbers = [*NUMBERS, *NUMBERS_OF_CHOICES]
    if missing := [name for name in (*numbers, *TEXTS) if name not in table]:
        raise InputError(
            "a pareto figure needs the table of `pdes design`, and this has no column "
            f"{missing[0]}. For a sweep, use --kind scaling -y cost"
        )
    if wrong := [name for name in numbers if not pd.api.types.is_numeric_dtype(table[name])]:
        raise InputError(f"the column {wrong[0]} should hold only numbers")
    designs = table.assign(**{name: table[name].astype("string").fillna("") for name in TEXTS})
    listed = listed_designs(designs)
    if listed.empty or listed[["cost", "power_w", "runtime_s"]].isna().any(axis=None):
        raise InputError("a pareto figure needs a front, with a cost, power and runtime for each")
    return designs.sort_values(["cost", "runtime_s"])


def _write(axes: Axes, lines: list[str], size: float, color: str = BLACK) -> None:
    axes.set_axis_off()
    text = axes.text(0, 1, "\n".join(lines), va="top", fontsize=size, color=color, linespacing=1.4)
    text.set_in_layout(False)


def _draw_designs(axes: Axes, designs: pd.DataFrame) -> None:
    handles = []
    for index, (topology, rows) in enumerate(designs.groupby("topology")):
        colour, marker = COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)]
        on_front, pruned = rows["front"].notna(), rows[rows["runtime_s"].isna()]
        look = {"linestyle": "", "marker": marker, "color": colour}
        for shown, time, own_look in (
            (pruned, "least_runtime_s", {"mfc": "none", "mew": 0.7, "alpha": 0.7}),
            (rows[on_front], "runtime_s", {"markersize": 7, "zorder": 4}),
            (rows[~on_front], "runtime_s", {"label": topology}),
        ):
            (line,) = axes.plot(shown["cost"], shown[time])
            line.set(**look, **own_look)
        handles.append(line)
    handles.append(Line2D([], [], color=BLACK, linewidth=1, label="the front"))
    if (designs["runtime_s"].isna() & designs["least_runtime_s"].notna()).any():
        label = "pruned: no faster than this"
        handles.append(Line2D([], [], ls="", marker="o", color=GREY, mfc="none", label=label))
    axes.legend(handles=handles, loc="upper right", frameon=True, edgecolor=FAINT, fontsize=8)


def _draw_front(axes: Axes, designs: pd.DataFrame) -> None:
    front = designs[designs["front"].notna()]
    costs, times_s = front["cost"].to_numpy(), front["runtime_s"].to_numpy()
    axes.step(costs, times_s, where="post", color=BLACK, linewidth=1, zorder=3)
    axes.errorbar(costs, times_s, front["margin_s"], fmt="none", color=GREY, linewidth=0.7)
    for number, cost, time_s in zip(front["front"], costs, times_s, strict=True):
        label = axes.annotate(f"{number:g}", (cost, time_s), (-7, -5), textcoords="offset points")
        label.set(ha="right", va="top", fontsize=8, fontweight="bold")
    chosen = designs[designs["status"].isin((ANSWER, NEAREST))]
    axes.plot(chosen["cost"], chosen["runtime_s"], "o", ms=14, mfc="none", color=BLACK, zorder=5)


def _draw_limits(axes: Axes, designs: pd.DataFrame) -> None:
    first, costs = designs.iloc[0], designs["cost"]
    look = {"color": GREY, "linestyle": "--", "linewidth": 0.9}
    if costs.min() / LIMIT_REACH <= (cost := first["cost_limit"]) <= costs.max() * LIMIT_REACH:
        axes.axvline(cost).set(**look)
        label = axes.text(cost, 0.02, "cost limit", transform=axes.get_xaxis_transform())
        label.set(color=GREY, fontsize=8, rotation=90, ha="right")
    if (time_s := first["runtime_limit_s"]) < _top_s(designs):
        axes.axhline(time_s).set(**look)
        label = axes.text(0.008, time_s, "runtime limit", transform=axes.get_yaxis_transform())
        label.set(color=GREY, fontsize=8, va="bottom")


def _draw_axes(axes: Axes, designs: pd.DataFrame) -> None:
    first, top_s = designs.iloc[0], _top_s(designs)
    unit = format_runtime(top_s / HEADROOM).split()[1]
    unit_s = parse_seconds(f"1 {unit}")
    ticks = MaxNLocator(steps=[1, 2, 5, 10]).tick_values(0, top_s / unit_s)
    axes.set_yticks([tick * unit_s for tick in ticks], [f"{tick:g}" for tick in ticks])
    axes.set(ylim=(0, top_s), ylabel=f"Runtime of the mix ({unit})")
    low, high = designs["cost"].min(), designs["cost"].max()
    if high > LINEAR_SPAN * low > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(log_marks(1, 2) if high < 30 * low else log_marks(low, high))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: format_money(x, first["currency"])))
    axes.set_xlabel("Cost" + " (logarithmic scale)" * (axes.get_xscale() == "log"))
    axes.grid(True)


def _top_s(designs: pd.DataFrame) -> float:
    slowest_s = listed_designs(designs)["runtime_s"].max()
    limit_s = designs["runtime_limit_s"].iloc[0]
    return HEADROOM * float(limit_s if slowest_s < limit_s < LIMIT_REACH * slowest_s else slowest_s)


def _draw_table(axes: Axes, lines: list[list[str]]) -> None:
    axes.set_axis_off()
    axes.set_ylim(len(lines) - 0.5, -0.5)
    widths = np.array([max(map(len, column)) + 3 for column in zip(*lines, strict=True)])
    ends, gap = widths.cumsum() / widths.sum(), 1.5 / widths.sum()
    starts = np.append(0, ends[:-1])
    for row, cells in enumerate(lines):
        is_chosen = cells[-1] in (ANSWER, NEAREST)
        if is_chosen:
            axes.axhspan(row - 0.5, row + 0.5, color=FAINT, alpha=0.6, linewidth=0)
        weight = "bold" if is_chosen or row == 0 else "normal"
        for cell, side, start, end in zip(cells, ALIGNMENT, starts, ends, strict=True):
            x, edge = (start + gap, "left") if side == "<" else (end - gap, "right")
            axes.text(x, row, cell, ha=edge, va="center", fontsize=8, fontweight=weight)
    axes.axhline(0.5, color=GREY, linewidth=0.6)


def _notes(designs: pd.DataFrame) -> str:
    above = int((designs["runtime_s"].fillna(designs["least_runtime_s"]) > _top_s(designs)).sum())
    unknown = int(designs["least_runtime_s"].isna().sum())
    notes = [
        f"These are predictions for {len(designs):,} designs.",
        f"{above:,} of them lie above the figure." if above else "",
        f"{unknown:,} are not drawn, because they broke a limit or failed." if unknown else "",
        "Bars show the simulation's own error, and designs whose bars overlap are level.",
        "The error against a real machine is larger, but the designs share most of it.",
        f"Costs are {ESTIMATE}." if (designs["prices"] == "estimate").any() else "",
    ]
    return " ".join(filter(None, notes))
