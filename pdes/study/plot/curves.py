"""Figures of lines: scaling, parallel efficiency, and latency against load."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from pdes.errors import InputError
from pdes.study.canvas import Canvas, in_one_unit, log_marks, panels
from pdes.study.plot.asymptotes import finish_curves, settled_part
from pdes.study.plot.data import Cell, Data, scaling_of, titled
from pdes.study.plot.measured import Measured
from pdes.study.style import COLOURS, DASHES, FAINT, GREY, MARKERS
from pdes.study.table import RANGE, SIZES, UNSET

MAX_SERIES = 28
MAX_TICKS = 10
MAX_LEGEND_INSIDE = 4
# A taller legend would squeeze its panel.
MAX_LEGEND_ROWS = 13
# More lines than this share one ideal line, since they would all be parallel.
MAX_IDEAL_SLOPES = 3
PREDICTED = "predicted"
# Values that span more than this factor get a logarithmic axis.
LINEAR_SPAN = 7
BAND_ALPHA = 0.2
Look = dict[str, object]  # a line's properties
IDEAL: Look = {"linestyle": (0, (1, 2)), "linewidth": 1.2, "zorder": 1.5, "color": GREY}
CROSSED: Look = {"linestyle": "", "marker": "x", "markersize": 6, "color": "black"}
HOLLOW: Look = {"linestyle": "", "markersize": 8, "markerfacecolor": "none"}


@dataclass(frozen=True)
class FigureRequest:
    """What the user asked of a figure. Whatever is None is chosen from the table."""

    x: str | None
    y: str | None
    scaling: str | None
    measured: Measured | None


@dataclass(frozen=True)
class Series:
    key: dict[str, Cell]
    rows: pd.DataFrame
    scaling: str | None


def scaling_figure(data: Data, request: FigureRequest) -> Canvas:
    x, y = request.x or _default_x(data), request.y or "runtime_s"
    figure, drawn = _lay_out(data, x, request.scaling)
    for panel in drawn:
        for series in panel.members:
            spread = _spread(data, series.rows, x, y)
            panel.draw(series, spread)
            panel.mark_saturated(series, spread["mean"], x)
            panel.draw_range(series, x, y)
            if series.scaling and y == "runtime_s":
                panel.draw_ideal(series, spread["mean"])
            if request.measured:
                panel.draw_measured(series, request.measured.beside(data, series.rows, x, y))
        _x_axis(panel, x)
        _y_axis(panel, y, is_log=True if panel.members[0].scaling == "strong" else None)
    _add_legends(drawn)
    return figure


def efficiency_figure(data: Data, request: FigureRequest) -> Canvas:
    x = request.x or _default_x(data)
    figure, drawn = _lay_out(data, x, request.scaling)
    for panel in drawn:
        for series in panel.members:
            runtime = _spread(data, series.rows, x, "runtime_s")
            ideal = _ideal(runtime["mean"], runtime.index, series.scaling)
            panel.draw(series, runtime.rdiv(ideal, axis="index"))
            if request.measured:
                times = request.measured.beside(data, series.rows, x, "runtime_s")
                if len(times):
                    ideal = _ideal(times.groupby(level=0).mean(), times.index, series.scaling)
                    panel.draw_measured(series, ideal / times.to_numpy())
        axes = panel.axes
        panel.extras["ideal"] = _styled(axes.axhline(1), IDEAL)
        _x_axis(panel, x)
        axes.set_ylabel("Parallel efficiency")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.grid(True)
    # One scale for all panels, which leaves out the bottom only if every line stays near the top.
    low, high = np.array([panel.axes.dataLim.intervaly for panel in drawn]).T
    bottom = low.min() - 0.05 if low.min() > 0.75 else 0
    for panel in drawn:
        panel.axes.set_ylim(bottom, high.max() + 0.06 * (high.max() - bottom))
    _add_legends(drawn)
    return figure


def latency_figure(data: Data, request: FigureRequest) -> Canvas:
    x = request.x or data.require("offered_load", "latency against load")
    figure, grid = panels(2, 4.2, 3.4)
    members = _series(data, [name for name in data.axes if name not in ("load", x)], x, None)
    # The measured load differs a little from seed to seed, and the one asked for does not.
    along = "load" if x == "offered_load" and "load" in data.axes else x
    for axes, y in zip(grid, (request.y or "mean_latency_s", "accepted_load"), strict=True):
        panel, limits = Panel(data, axes, members), []
        for series in members:
            rows, limit = series.rows, None
            if along == "load" and y.lower().endswith("latency_s"):
                rows, limit = settled_part(rows, data.numbers(rows, along))
            spread = _spread(data, rows, along, data.require(y, "latency"))
            panel.draw(series, spread)
            panel.mark_saturated(replace(series, rows=rows), spread["mean"], along)
            limits.append(limit)
        axes.set(xlabel=data.axis_label(x), xlim=(0, None))
        _y_axis(panel, y, is_log=False if y == "accepted_load" else None)
        finish_curves(axes, list(panel.lines.values()), limits)
    panel.extras["all accepted"] = _styled(axes.axline((0, 0), slope=1), IDEAL)
    panel.add_legend()
    figure.suptitle(titled("Latency against load", data.subject()))
    return figure


def _default_x(data: Data) -> str:
    numeric = [name for name in data.axes if data.scale(name)]
    if not numeric:
        raise InputError("no column of numbers was swept; --kind breakdown compares the rows")
    counts = data.rows[numeric].nunique()
    # The job's size, if it has enough values for a curve.
    return max(numeric, key=lambda name: (min(counts[name], 3), name in SIZES, counts[name]))


def _series(data: Data, names: list[str], x: str, scaling: str | None) -> list[Series]:
    if (count := data.count_groups(names)) > MAX_SERIES:
        raise InputError(
            f"{', '.join(names)} make {count:,} lines, and a figure holds {MAX_SERIES}. "
            "Plot some of the rows, or try --kind phase"
        )
    return [Series(key, rows, scaling or scaling_of(rows, x)) for key, rows in data.groups(names)]


def _lay_out(data: Data, x: str, scaling: str | None) -> tuple[Canvas, list[Panel]]:
    """Weak and strong scaling get panels of their own, and so does each workload."""
    same_as_x = SIZES if x in SIZES and x not in data.axes else (x,)
    parts: dict[tuple[str | None, Cell | None], list[Series]] = {}
    for series in _series(data, [name for name in data.axes if name not in same_as_x], x, scaling):
        workload = series.rows.iloc[0].get("workload")
        parts.setdefault((series.scaling, workload), []).append(series)
    figure, grid = panels(len(parts), 5.0, 3.5)
    drawn = [Panel(data, axes, members) for axes, members in zip(grid, parts.values(), strict=True)]
    if len(drawn) > 1:
        figure.suptitle(data.subject())
    for panel, (kind, _) in zip(drawn, parts, strict=True):
        shared = {n: v for n, v in panel.shared.items() if n != "scaling" and v != UNSET}
        about = data.describe(shared) if len(drawn) > 1 else data.subject()
        panel.axes.set_title(titled(kind and f"{kind.capitalize()} scaling", about))
    return figure, drawn


def _spread(data: Data, rows: pd.DataFrame, x: str, y: str) -> pd.DataFrame:
    """The mean, least and most over seeds, by x."""
    return data.numbers(rows, y).groupby(data.numbers(rows, x)).agg(["mean", "min", "max"])


def _ideal(runtime: pd.Series, sizes: pd.Index, scaling: str | None) -> pd.Series:
    """Perfect scaling from the smallest size."""
    if not scaling:
        raise InputError(
            "efficiency needs a sweep over ranks or nodes. If the workload has no compute, "
            "also give --scaling weak or strong"
        )
    exponent = -1 if scaling == "strong" else 0
    return pd.Series(runtime.iloc[0] * (sizes.to_numpy() / runtime.index[0]) ** exponent, sizes)


def _styled(line: Line2D, look: Look) -> Line2D:
    line.set(**look)
    return line


class Panel:
    """Draws some series on one pair of axes, and remembers what the legend has to explain."""

    def __init__(self, data: Data, axes: Axes, members: list[Series]) -> None:
        self.data, self.axes, self.members = data, axes, members
        keys = [series.key for series in members]
        self.shared = {n: v for n, v in keys[0].items() if all(key[n] == v for key in keys)}
        self.lines: dict[str, Line2D] = {}
        self.extras: dict[str, Artist] = {}

    def own_key(self, series: Series) -> dict[str, Cell]:
        return {name: value for name, value in series.key.items() if name not in self.shared}

    def look(self, series: Series) -> Look:
        """With several columns, the first sets the colour and the rest the marker and dashes."""
        keys = [tuple(self.own_key(member).values()) for member in self.members]
        own = tuple(self.own_key(series).values())
        first = list(dict.fromkeys(key[:1] for key in keys)).index(own[:1])
        rest = list(dict.fromkeys(key[1:] for key in keys)).index(own[1:])
        return {
            "color": COLOURS[first % len(COLOURS)],
            "marker": MARKERS[(rest if own[1:] else first) % len(MARKERS)],
            "linestyle": DASHES[(rest + first // len(COLOURS)) % len(DASHES)],
        }

    def plot(self, values: pd.Series, look: Look) -> Line2D:
        return _styled(self.axes.plot(values)[0], look)

    def draw(self, series: Series, spread: pd.DataFrame) -> None:
        line = self.plot(spread["mean"], self.look(series))
        self.lines[self.data.describe(self.own_key(series)) or PREDICTED] = line
        if (spread["min"] != spread["max"]).any():
            low, high, colour = spread["min"], spread["max"], line.get_color()
            self.axes.fill_between(spread.index, low, high, color=colour, alpha=0.2, linewidth=0)
            seeds = series.rows["seed"].nunique() if "seed" in series.rows else 1
            self.extras[f"range of {seeds} seeds" if seeds > 1 else "range"] = Patch(color=FAINT)

    def draw_range(self, series: Series, x: str, y: str) -> None:
        """Where the real runtime, or the figure of merit that follows from it, should lie."""
        rows = series.rows
        if y not in ("runtime_s", "merit", "node_hours") or not set(RANGE) <= set(rows):
            return
        ends = rows[list(RANGE)].div(rows["runtime_s"], axis="index") ** (-1 if y == "merit" else 1)
        ends = ends.mul(rows[y], axis="index").groupby(self.data.numbers(rows, x)).mean().dropna()
        if len(ends):
            low, high = ends.to_numpy().T
            look = {"color": self.look(series)["color"], "zorder": 1}
            look["alpha"] = BAND_ALPHA / math.sqrt(len(self.members))
            if len(ends) > 1:
                self.axes.fill_between(ends.index, low, high, linewidth=0).set(**look)
            else:
                self.axes.vlines(ends.index, low, high, linewidth=8).set(**look)
            self.extras["likely range (9 in 10)"] = Patch(color=GREY, alpha=BAND_ALPHA, linewidth=0)

    def mark_saturated(self, series: Series, values: pd.Series, x: str) -> None:
        """Cross out the points at which open-loop traffic never settles."""
        rows = series.rows
        if "saturated" in rows and rows["saturated"].any():
            places = self.data.numbers(rows[rows["saturated"] == 1], x).unique()
            self.extras["saturated"] = self.plot(values.loc[places], CROSSED)

    def draw_ideal(self, series: Series, runtime: pd.Series) -> None:
        ideal = _ideal(runtime, runtime.index, series.scaling)
        is_alone = len(self.members) == 1
        look = IDEAL if is_alone else IDEAL | {"color": self.look(series)["color"]}
        if series.scaling == "weak":  # from edge to edge, or a perfect result would hide it
            _styled(self.axes.axhline(ideal.iloc[0]), look)
        elif len(self.members) <= MAX_IDEAL_SLOPES:
            self.plot(ideal, look)
        elif series is max(self.members, key=lambda member: member.rows["runtime_s"].max()):
            self.plot(ideal, IDEAL)
        self.extras["ideal"] = _styled(Line2D([], []), IDEAL)
        if is_alone and len(runtime) > 1:
            share, size = ideal.iloc[-1] / runtime.iloc[-1], runtime.index[-1]
            self.lines = {
                f"predicted ({share:.1%} efficient at {size:,.0f})": self.lines[PREDICTED]
            }

    def draw_measured(self, series: Series, values: pd.Series) -> None:
        look = self.look(series) | HOLLOW
        if len(self.members) == 1:
            look["color"] = "black"
        self.plot(values, look)
        self.extras["measured"] = _styled(Line2D([], [], color="black", marker="o"), HOLLOW)

    @property
    def entries(self) -> dict[str, Artist]:
        return {**self.lines, **self.extras}

    def add_legend(self) -> None:
        axes, entries = self.axes, self.entries
        labels, handles = list(entries), list(entries.values())
        if len(entries) > MAX_LEGEND_INSIDE:
            figure = cast(Canvas, axes.figure)
            columns = math.ceil(len(entries) / MAX_LEGEND_ROWS)
            legend = axes.legend(
                handles, labels, ncols=columns, loc="upper left", bbox_to_anchor=(1.01, 1)
            )
            inches = legend.get_window_extent().width / figure.dpi
            figure.set_figwidth(figure.get_figwidth() + inches)
        elif len(entries) > 1:
            axes.legend(handles, labels)


def _add_legends(drawn: list[Panel]) -> None:
    """A legend that the next panel would repeat is left out."""
    for panel, following in zip(drawn, [*drawn[1:], None], strict=True):
        if not following or list(following.entries) != list(panel.entries):
            panel.add_legend()


def _x_axis(panel: Panel, x: str) -> None:
    axes, data, members = panel.axes, panel.data, panel.members
    values = np.unique(np.concatenate([data.numbers(series.rows, x) for series in members]))
    scale = data.scale(x)
    assert scale is not None
    steps = np.diff(values)
    is_even = len(steps) > 1 and np.allclose(steps, steps[0])
    least = values[values > 0].min(initial=np.inf)
    if x in SIZES or (values[-1] > LINEAR_SPAN * least and not is_even):
        if values[0] > 0:
            axes.set_xscale("log", base=2)
        else:
            axes.set_xscale("symlog", linthresh=least, linscale=0.5)
        axes.autoscale_view()
        axes.minorticks_off()
    axes.set_xticks(_spaced_out(axes, values, max(len(scale.write(v)) for v in values)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: scale.write(value)))
    axes.set_xlabel(data.axis_label(x))


def _spaced_out(axes: Axes, values: np.ndarray, letters: int) -> list[float]:
    """The swept values, from the largest down, less those whose labels would touch."""
    transform = axes.xaxis.get_transform().transform
    width = np.ptp(transform(np.array(axes.dataLim.intervalx)))
    least_gap = width * max(1 / (2 * MAX_TICKS), (letters + 1) / 52)
    kept, last_place = [], math.inf
    for value, place in zip(values[::-1], transform(values)[::-1], strict=True):
        if last_place - place >= least_gap:
            kept.append(value)
            last_place = place
    return kept[::-1]


def _y_axis(panel: Panel, y: str, is_log: bool | None) -> None:
    """With `is_log` left open, the axis is logarithmic if its values are far apart."""
    axes, data = panel.axes, panel.data
    scale, label = data.scale(y), data.axis_label(y)
    assert scale is not None
    low, high = axes.dataLim.intervaly
    axes.grid(True)
    written = FuncFormatter(lambda value, _: scale.write(value))
    axes.yaxis.set_major_formatter(written)
    if is_log is None:
        is_log = high > 2 * LINEAR_SPAN * low
    if is_log and low > 0:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(log_marks(low, high))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(written)
    else:
        axes.set_ylim(0, high * 1.15 or 1)
        if y.endswith("_s"):
            label = in_one_unit(axes.yaxis, label, high)
    axes.set_ylabel(label)
