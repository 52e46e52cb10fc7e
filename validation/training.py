"""Predicts measured training iterations with `llm`, whose compute is fitted to single nodes."""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

import pdes
from pdes.machine.load import machine_to_dict
from validation.publishing import replace_table, store
from validation.tables import span

HERE = Path(__file__).parent
DATA, RESULTS = HERE / "data", HERE / "training_results.csv"
PAGE = HERE.parent / "docs" / "training.md"
COLUMNS = ["tp", "cp", "pp", "vp", "ep", "seq", "micro_batch", "global_batch"]
COLUMNS += ["precision", "sharding", "recompute"]
# vTrain's models are named by their layers and width.
VTRAIN_HEADS = {1024: 16, 2048: 16, 3072: 32, 6144: 48, 8192: 64, 12288: 96}
VTRAIN_VOCAB = 50257

# What Megatron-LM did in May 2022, and in April 2021. Megatron-DeepSpeed branched off in 2021.
MEGATRON_2022 = {
    "flash_attention": False,
    "overlap_pipeline": False,
    "overlap_data": False,
    "scatter_gather": True,
}
MEGATRON_2021 = MEGATRON_2022 | {"fused_accumulation": False, "overlap_tensor": "none"}
# As `--fit` finds them. Selene's are also its machine file's.
SELENE_FIT = {"efficiency": 0.764}
VTRAIN_FIT = {"efficiency": 0.868, "host_time": 0.00115}
# vTrain's single node was not one of its cluster's, so the cluster takes the mean of both fits.
POOLED_FIT = VTRAIN_FIT | {"efficiency": (SELENE_FIT["efficiency"] + VTRAIN_FIT["efficiency"]) / 2}


@dataclass(frozen=True)
class TrainingSet:
    machine: str | Path
    params: dict[str, object]
    fit: dict[str, float]


VTRAIN = HERE / "machines" / "vtrain-a100.yaml"
SETS = {
    "selene_2022": TrainingSet("selene", MEGATRON_2022, SELENE_FIT),
    "selene_2021": TrainingSet("selene", MEGATRON_2021, SELENE_FIT),
    "vtrain_single": TrainingSet(VTRAIN, MEGATRON_2021, VTRAIN_FIT),
    "vtrain_multi": TrainingSet(VTRAIN, MEGATRON_2021, POOLED_FIT),
}


def runs_of(name: str, folder: Path = DATA) -> list[NamedTuple]:
    path = folder / f"train_{name}.csv"
    return list(pd.read_csv(path).fillna({"vp": 1}).itertuples()) if path.exists() else []


def params_of(name: str, run: NamedTuple) -> dict[str, object]:
    params = SETS[name].params | SETS[name].fit | {key: getattr(run, key) for key in COLUMNS}
    params["sequence_parallel"] = run.note == "sp"
    if name == "selene_2021":  # its script takes PyTorch's DDP wherever there is no pipeline
        params["overlap_data"] = run.pp == 1
    if shape := re.fullmatch(r"vtrain-(\d+)x(\d+)", run.model):
        layers, hidden = map(int, shape.groups())
        sizes = {"layers": layers, "hidden": hidden, "heads": VTRAIN_HEADS[hidden]}
        return params | sizes | {"vocab": VTRAIN_VOCAB}
    return params | {"model": run.model}


def simulate(
    machine: pdes.Machine, run: NamedTuple, params: dict[str, object], fidelity: str
) -> pdes.Result:
    return pdes.simulate(
        machine, "llm", ranks=run.gpus, params=params, fidelity=fidelity, workers=1
    )


def with_free_network(machine: pdes.Machine) -> pdes.Machine:
    """The same nodes, with their NVLink, but nothing between them costs any time."""
    keys = machine_to_dict(machine)
    del keys["node"]["gpus"]["nic_link"]
    keys["network"] = {"topology": "fat-tree", "nodes": 1 << 12, "radix": 128}
    keys["mpi"]["protocols"].append({"path": "network", "latency": 0})
    return pdes.load_machine(keys)


def predict(name: str, runs: list[NamedTuple], fidelity: str) -> pd.DataFrame:
    machine, rows = pdes.load_machine(SETS[name].machine), []
    free = with_free_network(machine)
    for run in runs:
        params = params_of(name, run)
        result = simulate(machine, run, params, fidelity)
        is_fitted = result.nodes == 1
        baseline = result if is_fitted else simulate(free, run, params, "analytic")
        split = " ".join(f"{key}={params[key]}" for key in ("tp", "pp", "micro_batch", "recompute"))
        rows.append(
            {"set": name, "machine": machine.name, "series": run.model, "split": split}
            | {"nodes": result.nodes, "ranks": run.gpus, "fitted": is_fitted}
            | {"measured_s": run.step_s, "predicted_s": result.runtime_s}
            | {"free_network_s": baseline.runtime_s}
            | {"comm_share": 1 - result.breakdown["compute_s"] / result.runtime_s}
        )
    return pd.DataFrame(rows)


def fit(name: str) -> dict[str, float]:
    """Least squares on the logarithms of the single-node runs, with less weight on outliers."""
    machine, start = pdes.load_machine(SETS[name].machine), SETS[name].fit
    runs = [run for run in runs_of(name) if run.gpus <= machine.node.ranks]

    def misfit(values: np.ndarray) -> np.ndarray:
        trial = dict(zip(start, values, strict=True))
        results = (simulate(machine, run, params_of(name, run) | trial, "analytic") for run in runs)
        return np.log([one.runtime_s / run.step_s for one, run in zip(results, runs, strict=True)])

    first = list(start.values())
    options = {"loss": "soft_l1", "f_scale": 0.03, "diff_step": 0.01, "xtol": 0.003}
    found = least_squares(misfit, first, bounds=(0, 1), x_scale=first, **options).x
    return {key: float(f"{value:.3g}") for key, value in zip(start, found, strict=True)}


def error_table(results: pd.DataFrame) -> str:
    lines = [
        "| Runs | GPUs | Count | Mean | Median | Worst | Free network: mean | Median | Worst |",
        "|---|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for (name, is_fitted), rows in results.groupby(["set", "fitted"], sort=False):
        cells = [f"`{name}`{', fitted' * is_fitted}", span(rows["ranks"]), str(len(rows))]
        for column in ("predicted_s", "free_network_s"):
            errors = rows[column] / rows["measured_s"] - 1
            size = errors.abs()
            figures = f"{size.mean():.1%}", f"{size.median():.1%}", f"{errors[size.idxmax()]:+.1%}"
            cells += [""] * 3 if is_fitted and column == "free_network_s" else figures
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def ranking_table(results: pd.DataFrame) -> str:
    """How much longer than the fastest measured split the one that is ranked first really took."""
    lines = ["| Model | Splits | Ranked first | Behind the fastest | With a free network |"]
    lines.append("|---|--:|---|--:|--:|")
    for model, rows in results[results["set"] == "vtrain_multi"].groupby("series", sort=False):
        behind = rows["measured_s"] / rows["measured_s"].min() - 1
        ours, free = rows["predicted_s"].idxmin(), rows["free_network_s"].idxmin()
        split = rows["split"][ours].removesuffix(" recompute=full")
        lines.append(
            f"| {model} | {len(rows)} | {split} | {behind[ours]:.1%} | {behind[free]:.1%} |"
        )
    return "\n".join(lines)


def publish(fresh: pd.DataFrame) -> None:
    store(RESULTS, fresh, [*SETS])
    results = pd.read_csv(RESULTS)
    replace_table(PAGE, error_table(results))
    replace_table(PAGE, ranking_table(results))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m validation.training", description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"of {', '.join(SETS)}")
    parser.add_argument("--fidelity", default="analytic", help="default: analytic")
    parser.add_argument("--fit", action="store_true", help="fit the compute again, and print it")
    parser.add_argument(
        "--data",
        type=Path,
        metavar="FOLDER",
        help="predict other runs, in files like those of validation/data, and only print them",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.sets) - set(SETS):
        parser.error(f"there is no set called {min(unknown)}")
    if arguments.fit:
        for name in ("selene_2022", "vtrain_single"):
            print(name, fit(name))
        return
    runs = {name: runs_of(name, arguments.data or DATA) for name in arguments.sets or SETS}
    if not any(runs.values()):
        parser.error(f"{arguments.data} has no files named like train_selene_2021.csv")
    tables = [predict(name, some, arguments.fidelity) for name, some in runs.items() if some]
    results = pd.concat(tables, ignore_index=True)
    if arguments.data:
        print(results.to_string(index=False))
    else:
        publish(results)
    print(error_table(results), ranking_table(results), sep="\n\n")


if __name__ == "__main__":
    main()
