"""The tables of docs/validation.md, and what each machine file says of itself."""

import numpy as np
import pandas as pd

from validation.app_sets import APP_SETS
from validation.sets import SETS

CLOSE = 0.25
HEADER = [
    "| Set | Nodes | Runs | Median error | Within 25% | Worst "
    "| Communication | Free network | Curve |",
    "|---|---|--:|--:|--:|--:|--:|--:|--:|",
]


def errors(rows: pd.DataFrame, column: str = "predicted_s") -> pd.Series:
    return rows[column] / rows["measured_s"] - 1


def communication_errors(rows: pd.DataFrame) -> pd.Series:
    return (rows["predicted_comm_s"] / rows["measured_comm_s"] - 1).dropna()


def predicted(results: pd.DataFrame, mode: str | None = None) -> pd.DataFrame:
    rows = results[~results["fitted"]]
    return rows[rows["mode"] == mode] if mode else rows


def span(counts: pd.Series) -> str:
    return " to ".join(f"{count:,}" for count in sorted({counts.min(), counts.max()}))


def with_baselines(calls: pd.DataFrame) -> pd.DataFrame:
    """On a free network a call takes no time. A power law through one job size is level."""
    curve_s = pd.Series(np.nan, calls.index)
    for _, rows in calls.groupby(["set", "series", "size"]):
        known = rows[rows["fitted"]]
        if len(known):
            degree = min(known["nodes"].nunique() - 1, 1)
            law = np.polyfit(np.log(known["nodes"]), np.log(known["measured_s"]), degree)
            curve_s[rows.index] = np.exp(np.polyval(law, np.log(rows["nodes"])))
    return calls.assign(free_network_s=0.0, curve_fit_s=curve_s)


def _line(title: str, rows: pd.DataFrame) -> str:
    size = errors(rows).abs()

    def baseline(column: str) -> str:
        theirs = errors(rows, column).abs().dropna()
        if theirs.empty:
            return ""
        text = f"{theirs.median():.1%}"
        return f"**{text}**" if theirs.median() <= size[theirs.index].median() else text

    communication = communication_errors(rows).abs() if "measured_comm_s" in rows else size[:0]
    cells = [title, span(rows["nodes"]), f"{len(rows):,}", f"{size.median():.1%}"]
    cells += [f"{(size <= CLOSE).mean():.0%}", f"{errors(rows).iloc[size.argmax()]:+.0%}"]
    cells.append(f"{communication.median():.1%}" if len(communication) else "")
    return f"| {' | '.join([*cells, baseline('free_network_s'), baseline('curve_fit_s')])} |"


def summary_table(apps: pd.DataFrame, calls: pd.DataFrame) -> str:
    lines = list(HEADER)
    calibrated, default = (predicted(apps, mode) for mode in ("calibrated", "default"))
    if len(calibrated):
        lines.append(_line("**Applications, calibrated on their small runs**", calibrated))
    for name, rows in calibrated.groupby("set", sort=False):
        lines.append(_line(f"{APP_SETS[name].title} (`{name}`)", rows))
    # These are the same runs, so they have the same baselines.
    run, baselines = ["set", "series", "ranks", "measured_s"], ["free_network_s", "curve_fit_s"]
    default = default.drop(columns=baselines).merge(calibrated[run + baselines], "left", run)
    if len(default):
        lines.append(_line("**Applications, with the machine's own rates**", default))
    for (app, machine), rows in default.groupby(["app", "machine"]):
        lines.append(_line(f"`{app}` on `{machine}`", rows))
    if len(calls := predicted(with_baselines(calls))):
        lines.append(_line("**Collectives and messages**", calls))
    for name, rows in calls.groupby("set", sort=False):
        lines.append(_line(f"{SETS[name].machine}: {SETS[name].title} (`{name}`)", rows))
    return "\n".join(lines)


def ratio_table(calls: pd.DataFrame) -> str:
    rows = calls[calls["set"] == "bluegene-transposes"].set_index("series")
    lines = ["| Phase | Measured | Predicted |", "|---|--:|--:|"]
    for phase in "zyx":
        long, cube = (rows.loc[f"{phase} on {shape}"] for shape in ("8x32x16", "16x16x16"))
        ratios = [f"{long[time] / cube[time]:.2f}" for time in ("measured_s", "predicted_s")]
        lines.append(f"| {phase} | {' | '.join(ratios)} |")
    return "\n".join(lines)


def statement(apps: pd.DataFrame, calls: pd.DataFrame, machine: str) -> str:
    quoted = [name for name, one in SETS.items() if one.machine == machine and one.in_statement]
    own = apps[apps["machine"] == machine]
    kinds = {
        "calibrated apps": predicted(own, "calibrated"),
        "apps with this file's rates": predicted(own, "default"),
        "collectives and messages": predicted(calls[calls["set"].isin(quoted)]),
    }
    parts = [
        f"{errors(rows).abs().median():.0%} for {kind} ({span(rows['nodes'])} nodes)"
        for kind, rows in kinds.items()
        if len(rows)
    ]
    return f"Validated. The median error is {'; '.join(parts)}."
