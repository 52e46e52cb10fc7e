"""Rewrites the page, its figures and the machines' statements from the stored results."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from pdes.study.canvas import our_style, panels
from pdes.study.style import COLOURS, FAINT, GREY, format_time
from validation.publishing import replace, replace_table
from validation.sets import SETS
from validation.tables import CLOSE, errors, ratio_table, statement, summary_table

ROOT = Path(__file__).parents[1]
APP_RESULTS = ROOT / "validation" / "app_results.csv"
RESULTS = ROOT / "validation" / "results.csv"
PAGE = ROOT / "docs" / "validation.md"


def _draw_errors(axes: Axes, rows: pd.DataFrame) -> None:
    axes.axhspan(-100 * CLOSE, 100 * CLOSE, color=FAINT, alpha=0.5, linewidth=0)
    axes.axhline(0, color=GREY, linewidth=0.7)
    counts = sorted(set(rows.loc[~rows["fitted"], "nodes"]))
    for (fitted, nodes), part in rows.groupby(["fitted", rows["nodes"].mask(rows["fitted"], 0)]):
        percent = 100 * errors(part)
        look = {"marker": "o", "facecolors": "none", "edgecolors": GREY, "label": "fitted"}
        if not fitted:
            label = f"{nodes:,} node{'s' if nodes > 1 else ''}"
            look = {"color": COLOURS[counts.index(nodes) % len(COLOURS)], "label": label}
        axes.scatter(part["measured_s"], np.clip(percent, -100, 100), 13, linewidths=0.6, **look)
    axes.set(xscale="log", ylim=(-104, 104), xlabel="measured time", ylabel="error (%)")
    times = rows["measured_s"]
    axes.set_xlim(10 ** np.floor(np.log10(times.min())), 10 ** np.ceil(np.log10(times.max())))
    axes.xaxis.set_major_locator(LogLocator(numticks=5))
    axes.xaxis.set_major_formatter(lambda seconds, _: format_time(seconds))
    axes.minorticks_off()
    _legend_below(axes, columns=4)


def _legend_below(axes: Axes, columns: int) -> None:
    """Inside the axes, its markers would pass for measurements."""
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.25)}
    axes.legend(ncols=columns, fontsize=7, columnspacing=0.8, handletextpad=0.3, **place)


def _draw_sets(
    results: pd.DataFrame, draw: Callable[[Axes, pd.DataFrame], None], height: float, file: str
) -> None:
    groups = list(results.groupby("set", sort=False))
    with our_style():
        figure, grid = panels(len(groups), 3.7, height)
        for axes, (name, rows) in zip(grid, groups, strict=True):
            draw(axes, rows)
            axes.set_title(name)
        figure.savefig(PAGE.with_name("figures") / file, dpi=110)


def _draw_scaling(axes: Axes, rows: pd.DataFrame) -> None:
    """Lines are simulated and points measured. Those that were fitted to are hollow."""
    on_one_size = rows["ranks"].nunique() == 1
    for number, (series, part) in enumerate(rows.groupby("series", sort=False)):
        colour = COLOURS[number % len(COLOURS)]
        across = np.arange(1, len(part) + 1) if on_one_size else part["ranks"]
        faces = ["none" if fitted else colour for fitted in part["fitted"]]
        line = "_-" if number < len(COLOURS) else "_:"
        axes.plot(across, part["predicted_s"], line, color=colour, linewidth=1, label=series)
        axes.scatter(across, part["measured_s"], 14, faces, edgecolors=colour, linewidths=0.7)
    axes.set(yscale="log", xlabel="problem, from the smallest" if on_one_size else "ranks")
    if not on_one_size:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_locator(LogLocator(base=2, numticks=6))
        axes.xaxis.set_major_formatter(lambda ranks, _: f"{ranks:,.0f}")
    low, high = np.log10(axes.get_ylim())
    axes.set_ylim(10 ** np.floor(low), 10 ** np.ceil(high))
    axes.yaxis.set_major_formatter(lambda seconds, _: format_time(seconds))
    axes.minorticks_off()
    _legend_below(axes, columns=2)


def validated_machines() -> list[Path]:
    """The bundled ones."""
    paths = {ROOT / "machines" / f"{one.machine}.yaml" for one in SETS.values()}
    return sorted(path for path in paths if path.exists())


def stored() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The results of the applications, and of the collectives and messages."""
    calls = pd.read_csv(RESULTS)
    return pd.read_csv(APP_RESULTS), calls[calls["set"].isin(SETS)]


def publish() -> None:
    apps, calls = stored()
    replace_table(PAGE, summary_table(apps, calls))
    replace_table(PAGE, ratio_table(calls))
    _draw_sets(apps[apps["mode"] == "calibrated"], _draw_scaling, 3.3, "validation-apps.png")
    _draw_sets(calls, _draw_errors, 2.9, "validation.png")
    for path in validated_machines():
        replace(path, r"(?m)^validation: .*", f"validation: {statement(apps, calls, path.stem)}")
