"""Distils the measured errors into the table behind `range_s`, and tests it on held-out runs."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from pdes.model import spreads
from pdes.model.spreads import ALIKE, Network, Spread, app_traits, network_traits
from validation.publishing import replace_table
from validation.sets import SETS

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "results.md"
TAILS = 0.05, 0.95
LEAST_VARIANCE = 1e-6

Fitter = Callable[[pd.DataFrame], Spread]


def _with_errors(name: str) -> pd.DataFrame:
    rows = pd.read_csv(HERE / name)
    rows["error"] = np.log(rows["measured_s"] / rows["predicted_s"])
    return rows


def app_runs() -> pd.DataFrame:
    """Those that no rate was fitted to, with their traits."""
    rows = _with_errors("app_results.csv").query("not fitted").reset_index()
    columns = rows[["fit_scatter", "comm_share", "ranks", "fitted_up_to"]]
    return rows.assign(traits=[app_traits(*row) for row in columns.itertuples(index=False)])


def training_runs() -> pd.DataFrame:
    rows = _with_errors("training_results.csv").query("not fitted").reset_index()
    return rows.assign(traits=[ALIKE] * len(rows))


def benchmark_runs() -> pd.DataFrame:
    """Those that no key was fitted to."""
    rows = _with_errors("results.csv")
    rows = rows[rows["set"].isin(SETS)]
    rows["machine"] = [SETS[name].machine for name in rows["set"]]
    fitted_nodes = rows["nodes"].where(rows["fitted"], 1).groupby(rows["machine"]).transform("max")
    return rows.assign(fitted_nodes=fitted_nodes).query("not fitted").reset_index()


def with_network_traits(rows: pd.DataFrame, are_pooled: bool) -> pd.DataFrame:
    names = ["any"] * len(rows) if are_pooled else rows["machine"]
    return rows.assign(traits=[*map(network_traits, names, rows["nodes"], rows["fitted_nodes"])])


def fit_spread(rows: pd.DataFrame, least: Mapping[str, float] | None = None) -> Spread:
    """The most likely scales, if errors have Laplace's long tails; then the tails as they are."""
    traits = pd.DataFrame(list(rows["traits"])).fillna(0)
    squares, errors = traits.to_numpy() ** 2, rows["error"].to_numpy()

    def misfit(log_variances: np.ndarray) -> float:
        scales = np.sqrt(squares @ np.exp(log_variances))
        return float(np.mean(np.abs(errors) / scales + np.log(scales)))

    start = np.log(0.003 / np.maximum(squares.mean(axis=0), 1e-3))
    bounds = [(np.log((least or {}).get(name, LEAST_VARIANCE)), None) for name in traits]
    variances = np.exp(minimize(misfit, start, bounds=bounds).x)
    low, high = np.quantile(errors / np.sqrt(squares @ variances), TAILS)
    named = {str(name): float(f"{v:.3g}") for name, v in zip(traits, variances, strict=True)}
    return Spread(named, round(low, 2), round(high, 2), len(rows))


def fit_machines(rows: pd.DataFrame) -> Spread:
    """A machine has too few sets to show that it is predicted better than all of them together."""
    pooled = fit_spread(with_network_traits(rows, are_pooled=True)).variances
    return fit_spread(rows, dict.fromkeys(rows["machine"], pooled["any"]) | pooled)


def held_out(rows: pd.DataFrame, folds: pd.Series, fit: Fitter = fit_spread) -> pd.DataFrame:
    """Each run that has a fold, with the range that the runs outside its fold give it."""
    parts = []
    for _, fold in rows.groupby(folds):
        spread = fit(rows.drop(fold.index))
        known = fold[[traits.keys() <= spread.variances.keys() for traits in fold["traits"]]]
        low, high = np.reshape([spread.factors(t) for t in known["traits"]], (-1, 2)).T
        ratios = np.exp(known["error"])
        parts.append(known.assign(holds=(low <= ratios) & (ratios <= high), half=(high - low) / 2))
    return pd.concat(parts)


def checks() -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Which runs, what was left out of the fit that each was judged by, and the outcome."""
    apps, benchmarks = app_runs(), benchmark_runs()
    judged = held_out(apps, apps["set"])
    yield "Apps, calibrated", "their whole set", judged.query("mode == 'calibrated'")
    yield (
        "Apps, with a bundled machine's rates",
        "their whole set",
        judged.query("mode == 'default'"),
    )
    largest = judged["ranks"] == judged.groupby(["set", "series"])["ranks"].transform("max")
    yield "Apps, the largest run of each series", "their whole set", judged[largest]
    training = training_runs()
    yield "Training", "all runs of their model", held_out(training, training["series"])
    own, pooled = (with_network_traits(benchmarks, are_pooled) for are_pooled in (False, True))
    is_largest = own["nodes"] == own.groupby("set")["nodes"].transform("max")
    folds = own["set"].where(is_largest)
    yield (
        "Benchmarks on a bundled machine",
        "their set's largest jobs",
        held_out(own, folds, fit_machines),
    )
    yield "Benchmarks on another machine", "their whole machine", held_out(pooled, own["machine"])


def coverage_table() -> str:
    lines = [
        "| Runs | Left out of the fit | Count | In the range | Median half-width |",
        "|---|---|--:|--:|--:|",
    ]
    for title, left_out, rows in checks():
        figures = f"{len(rows):,} | {rows['holds'].mean():.0%} | {rows['half'].median():.0%}"
        lines.append(f"| {title} | {left_out} | {figures} |")
    return "\n".join(lines)


def table() -> dict[str, object]:
    benchmarks = benchmark_runs()
    fitted = {
        "apps": fit_spread(app_runs()),
        "training": fit_spread(training_runs()),
        "networks": fit_machines(with_network_traits(benchmarks, are_pooled=False)),
        "any network": fit_spread(with_network_traits(benchmarks, are_pooled=True)),
    }
    networks = {
        name: Network(int(rows["fitted_nodes"].max()), int(rows["nodes"].max()), len(rows))
        for name, rows in benchmarks.groupby("machine")
    }
    return {
        "spreads": {name: asdict(spread) for name, spread in fitted.items()},
        "networks": {name: asdict(network) for name, network in networks.items()},
        "training_machines": sorted(set(training_runs()["machine"])),
    }


def publish() -> None:
    """From the stored results, so it simulates nothing."""
    spreads.TABLE.write_text(json.dumps(table(), indent=1) + "\n", encoding="utf-8")
    text = coverage_table()
    replace_table(PAGE, text)
    print(text)


if __name__ == "__main__":
    publish()
