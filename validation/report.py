"""The table of errors, the figures, and what each machine file says of itself."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from pdes.study.canvas import our_style, panels
from pdes.study.style import COLOURS, FAINT, GREY, format_time
from validation.sets import SETS

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "validation" / "results.csv"
PAGE = ROOT / "docs" / "validation.md"
CLOSE = 0.25


def errors(results: pd.DataFrame) -> pd.Series:
    return results["predicted_s"] / results["measured_s"] - 1


def node_range(rows: pd.DataFrame) -> str:
    return " to ".join(f"{nodes:,}" for nodes in sorted({rows["nodes"].min(), rows["nodes"].max()}))


def summary_table(results: pd.DataFrame) -> str:
    lines = [
        "| Set | Nodes | Predicted points | Median error | Within 25% | Worst "
        "| Fitted points | Their median error |",
        "|---|---|--:|--:|--:|--:|--:|--:|",
    ]
    for name, rows in results.groupby("set", sort=False):
        fitted, predicted = rows[rows["fitted"]], rows[~rows["fitted"]]
        cells = [f"{SETS[name].machine}: {SETS[name].title} (`{name}`)", "", "0", "", "", ""]
        if len(predicted):
            size = errors(predicted).abs()
            worst = errors(predicted).iloc[size.argmax()]
            cells[1:3] = node_range(predicted), str(len(predicted))
            cells[3:] = f"{size.median():.1%}", f"{(size <= CLOSE).mean():.0%}", f"{worst:+.0%}"
        cells += [str(len(fitted)), f"{errors(fitted).abs().median():.1%}" if len(fitted) else ""]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def ratio_table(results: pd.DataFrame) -> str:
    rows = results[results["set"] == "bluegene-transposes"].set_index("series")
    lines = ["| Phase | Measured | Predicted |", "|---|--:|--:|"]
    for phase in "zyx":
        long, cube = (rows.loc[f"{phase} on {shape}"] for shape in ("8x32x16", "16x16x16"))
        ratios = [f"{long[time] / cube[time]:.2f}" for time in ("measured_s", "predicted_s")]
        lines.append(f"| {phase} | {' | '.join(ratios)} |")
    return "\n".join(lines)


def statement(results: pd.DataFrame, machine: str) -> str:
    parts = [
        f"{errors(rows).abs().median():.0%} for {SETS[name].title} ({node_range(rows)} "
        f"node{'s' if rows['nodes'].max() > 1 else ''})"
        for name, rows in results[~results["fitted"]].groupby("set", sort=False)
        if SETS[name].machine == machine and SETS[name].in_statement
    ]
    return f"Validated. The median error is {'; '.join(parts)}."


def _draw(axes: Axes, rows: pd.DataFrame) -> None:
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
    axes.legend(ncols=3, fontsize=6.5, loc="lower right", columnspacing=0.4, handletextpad=0)


def draw_figure(results: pd.DataFrame, path: Path) -> None:
    groups = list(results.groupby("set", sort=False))
    with our_style():
        figure, grid = panels(len(groups), 3.7, 2.5)
        for axes, (name, rows) in zip(grid, groups, strict=True):
            _draw(axes, rows)
            axes.set_title(name)
        figure.savefig(path, dpi=110)


def _replace(path: Path, pattern: str, text: str) -> None:
    changed = re.sub(pattern, lambda _: text, path.read_text(encoding="utf-8"), count=1)
    path.write_text(changed, encoding="utf-8")


def publish(fresh: pd.DataFrame) -> None:
    """Sets that were not rerun keep their stored results."""
    stored = pd.read_csv(RESULTS) if RESULTS.exists() else fresh
    results = pd.concat([stored[~stored["set"].isin(fresh["set"])], fresh], ignore_index=True)
    results = results.sort_values("set", key=lambda names: names.map([*SETS].index), kind="stable")
    results.to_csv(RESULTS, index=False, float_format="%.5g")
    results = pd.read_csv(RESULTS)
    _replace(PAGE, r"\| Set \|.*(\n\|.*)*", summary_table(results))
    _replace(PAGE, r"\| Phase \|.*(\n\|.*)*", ratio_table(results))
    draw_figure(results, PAGE.with_name("figures") / "validation.png")
    for machine in {SETS[name].machine for name in results["set"]}:
        line = f"validation: {statement(results, machine)}"
        _replace(ROOT / "machines" / f"{machine}.yaml", r"(?m)^validation: .*", line)
