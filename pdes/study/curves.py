"""Figures of lines: scaling, parallel efficiency, and latency against load."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from pdes.errors import InputError
from pdes.study.canvas import Canvas, in_one_unit, log_marks, panels
from pdes.study.data import Data, scaling_of
from pdes.study.design import SIZES
from pdes.study.measured import Measured
from pdes.study.style import COLOURS, DASHES, FAINT, GREY, MARKERS

MAX_SERIES = 28
MAX_TICKS = 10
MAX_LEGEND_INSIDE = 5
# Values that span more than this factor get a logarithmic axis.
LINEAR_SPAN = 7
IDEAL: dict[str, Any] = {"linestyle": (0, (1, 2)), "linewidth": 1.2, "zorder": 1.5}
HOLLOW: dict[str, Any] = {"linestyle": "", "markersize": 8, "markerfacecolor": "none"}


@dataclass(frozen=True)
class Request:
    """What the user asked of a figure. Whatever is None is chosen from the table."""

    x: str | None
    y: str | None
    scaling: str | None
    measured: Measured | None


@dataclass(frozen=True)
class Series:
    key: dict[str, Any]
    rows: pd.DataFrame
    look: dict[str, Any]
    scaling: str | None


def scaling_figure(data: Data, request: Request) -> Canvas:
    x, y = request.x or _default_x(data), request.y or "runtime_s"
    figure, drawn = _lay_out(data, x, request.scaling)
    for axes, members in drawn.items():
        legend = _Legend(data, members)
        for series in members:
            mean = legend.draw(axes, series, _spread(data, series.rows, x, y))
            if series.scaling and y == "runtime_s":
                legend.draw_ideal(axes, series, _ideal(mean, mean.index, series.scaling))
            if request.measured:
                legend.draw_measured(axes, series, request.measured.beside(data, series.rows, x, y))
        _x_axis(axes, data, x, members)
        _y_axis(axes, data, y, is_log=members[0].scaling == "strong")
        legend.place(axes)
    return figure


def efficiency_figure(data: Data, request: Request) -> Canvas:
    x = request.x or _default_x(data)
    figure, drawn = _lay_out(data, x, request.scaling)
    for axes, members in drawn.items():
        legend = _Legend(data, members)
        for series in members:
            if not series.scaling:
                raise InputError(
                    "efficiency needs a sweep over ranks or nodes. If this is one, its workload "
                    "has no compute to tell its scaling by: give --scaling weak or strong"
                )
            runtime = _spread(data, series.rows, x, "runtime_s")
            ideal = _ideal(runtime["mean"], runtime.index, series.scaling)
            legend.draw(axes, series, runtime.rdiv(ideal, axis="index"))
            if request.measured:
                times = request.measured.beside(data, series.rows, x, "runtime_s")
                if len(times):
                    ideal = _ideal(times.groupby(level=0).mean(), times.index, series.scaling)
                    legend.draw_measured(axes, series, ideal / times.to_numpy())
        legend.extras["ideal"] = axes.axhline(1, color=GREY, **IDEAL)
        _x_axis(axes, data, x, members)
        axes.set(ylabel="Parallel efficiency", ylim=(0, max(axes.dataLim.y1, 1) * 1.06))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.grid(True)
        legend.place(axes)
    return figure


def latency_figure(data: Data, request: Request) -> Canvas:
    x = request.x or data.require("offered_load", "latency against load")
    figure, (left, right) = panels(2, 4.0, 3.3)
    members = _series(data, [name for name in data.axes if name not in ("load", x)], x, None)
    # The measured load differs a little from seed to seed, and the one asked for does not.
    along = "load" if x == "offered_load" and "load" in data.axes else x
    for axes, y in ((left, request.y or "mean_latency_s"), (right, "accepted_load")):
        legend = _Legend(data, members)
        for series in members:
            legend.draw(axes, series, _spread(data, series.rows, along, data.require(y, "latency")))
        axes.set(xlabel=data.axis_label(x), xlim=(0, None))
        _y_axis(axes, data, y, is_log=False)
    legend.extras["all accepted"] = right.axline((0, 0), slope=1, color=GREY, **IDEAL)
    legend.place(right)
    figure.suptitle(data.subject())
    return figure


def _default_x(data: Data) -> str:
    numeric = [name for name in data.axes if data.scale(name)]
    if not numeric:
        raise InputError("no column of numbers was swept; --kind breakdown compares the rows")
    return max(numeric, key=lambda name: (name in SIZES, data.rows[name].nunique()))


def _series(data: Data, names: list[str], x: str, scaling: str | None) -> list[Series]:
    groups = list(data.groups(data.rows, names))
    if len(groups) > MAX_SERIES:
        raise InputError(
            f"{', '.join(names)} make {len(groups)} lines, and a figure holds {MAX_SERIES}. "
            "Plot some of the rows, or try --kind phase"
        )
    # With two columns, one sets the colour and the other the marker and dashes.
    firsts = list(dict.fromkeys(tuple(key.values())[:1] for key, _ in groups))
    rests = list(dict.fromkeys(tuple(key.values())[1:] for key, _ in groups))
    members = []
    for key, rows in groups:
        first, rest = firsts.index(tuple(key.values())[:1]), rests.index(tuple(key.values())[1:])
        look = {
            "color": COLOURS[first % len(COLOURS)],
            "marker": MARKERS[(rest if len(rests) > 1 else first) % len(MARKERS)],
            "linestyle": DASHES[(rest + first // len(COLOURS)) % len(DASHES)],
        }
        members.append(Series(key, rows, look, scaling or scaling_of(rows, x)))
    return members


def _lay_out(data: Data, x: str, scaling: str | None) -> tuple[Canvas, dict[Axes, list[Series]]]:
    """Weak and strong scaling get panels of their own, and so does each workload."""
    same_as_x = SIZES if x in SIZES and x not in data.axes else (x,)
    names = [name for name in data.axes if name not in same_as_x]
    parts: dict[tuple[str | None, str | None], list[Series]] = {}
    for series in _series(data, sorted(names, key=lambda name: name == "workload"), x, scaling):
        parts.setdefault((series.scaling, series.key.get("workload")), []).append(series)
    figure, grid = panels(len(parts), 5.0 if len(parts) == 1 else 4.4, 3.5)
    if len(parts) > 1:
        figure.suptitle(data.subject())
    for axes, ((kind, _), members) in zip(grid, parts.items(), strict=True):
        shared = data.describe(_shared(members))
        about = shared if len(parts) > 1 else data.subject()
        axes.set_title(": ".join(filter(None, [kind and f"{kind.capitalize()} scaling", about])))
    return figure, dict(zip(grid, parts.values(), strict=True))


def _shared(members: list[Series]) -> dict[str, Any]:
    first, *others = (series.key for series in members)
    return {name: value for name, value in first.items() if all(k[name] == value for k in others)}


def _spread(data: Data, rows: pd.DataFrame, x: str, y: str) -> pd.DataFrame:
    """The mean, least and most over seeds, by x."""
    return data.numbers(rows, y).groupby(data.numbers(rows, x)).agg(["mean", "min", "max"])


def _ideal(runtime: pd.Series, sizes: pd.Index, scaling: str) -> pd.Series:
    """Perfect scaling from the smallest size."""
    exponent = -1 if scaling == "strong" else 0
    return pd.Series(runtime.iloc[0] * (sizes.to_numpy() / runtime.index[0]) ** exponent, sizes)


class _Legend:
    """Draws a panel's lines, and remembers what needs explaining."""

    def __init__(self, data: Data, members: list[Series]) -> None:
        self.data, self.shared = data, _shared(members)
        self.is_single = len(members) == 1
        self.lines: dict[str, Any] = {}
        self.extras: dict[str, Any] = {}

    def draw(self, axes: Axes, series: Series, spread: pd.DataFrame) -> pd.Series:
        own = {name: value for name, value in series.key.items() if name not in self.shared}
        (line,) = axes.plot(spread["mean"], **series.look)
        self.lines[self.data.describe(own) or "predicted"] = line
        if (spread["min"] != spread["max"]).any():
            colour = series.look["color"]
            axes.fill_between(
                spread.index, spread["min"], spread["max"], color=colour, alpha=0.2, linewidth=0
            )
            seeds = series.rows["seed"].nunique() if "seed" in series.rows else 1
            self.extras[f"range of {seeds} seeds" if seeds > 1 else "range"] = Patch(color=FAINT)
        return spread["mean"]

    def draw_ideal(self, axes: Axes, series: Series, ideal: pd.Series) -> None:
        axes.plot(ideal, color=GREY if self.is_single else series.look["color"], **IDEAL)
        self.extras["ideal"] = Line2D([], [], color=GREY, **IDEAL)

    def draw_measured(self, axes: Axes, series: Series, values: pd.Series) -> None:
        look: dict[str, Any] = series.look | HOLLOW | ({"color": "black"} if self.is_single else {})
        axes.plot(values, **look)
        self.extras["measured"] = Line2D([], [], color="black", marker="o", **HOLLOW)

    def place(self, axes: Axes) -> None:
        entries = [*self.lines.items(), *self.extras.items()]
        labels, handles = zip(*entries, strict=True)
        if len(entries) > MAX_LEGEND_INSIDE:
            figure: Any = axes.figure
            legend = axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1.01, 1))
            inches = legend.get_window_extent().width / figure.dpi
            figure.set_figwidth(figure.get_figwidth() + inches)
        elif len(entries) > 1:
            axes.legend(handles, labels)


def _x_axis(axes: Axes, data: Data, x: str, members: list[Series]) -> None:
    values = np.unique(np.concatenate([data.numbers(series.rows, x) for series in members]))
    scale = data.scale(x)
    assert scale is not None
    steps = np.diff(values)
    is_even = len(steps) > 1 and np.allclose(steps, steps[0])
    if values[0] > 0 and (x in SIZES or (values[-1] > LINEAR_SPAN * values[0] and not is_even)):
        axes.set_xscale("log", base=2)
        axes.minorticks_off()
    axes.set_xticks(_spaced_out(axes, values, max(len(scale.write(v)) for v in values)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: scale.write(value)))
    axes.set_xlabel(data.axis_label(x))


def _spaced_out(axes: Axes, values: np.ndarray, letters: int) -> list[float]:
    """The swept values, from the largest down, less those whose labels would touch."""
    transform = axes.xaxis.get_transform().transform
    width = np.ptp(transform(np.array(axes.dataLim.intervalx)))
    least_gap = width * max(1 / (2 * MAX_TICKS), (letters + 1) / 52)
    kept = [values[-1]]
    for value in values[-2::-1]:
        if np.ptp(transform(np.array([kept[-1], value]))) >= least_gap:
            kept.append(value)
    return kept[::-1]


def _y_axis(axes: Axes, data: Data, y: str, is_log: bool) -> None:
    scale, label = data.scale(y), data.axis_label(y)
    assert scale is not None
    low, high = axes.dataLim.intervaly
    axes.grid(True)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: scale.write(value)))
    if low > 0 and (is_log or high > 2 * LINEAR_SPAN * low):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(log_marks(low, high))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: scale.write(value)))
    else:
        axes.set_ylim(0, high * 1.15 or 1)
        if y.endswith("_s"):
            label = in_one_unit(axes.yaxis, label, high)
    axes.set_ylabel(label)
