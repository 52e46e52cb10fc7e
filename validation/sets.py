"""For each set of measurements: how to simulate a row, and whether a parameter was fitted to it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pdes
from pdes.study.calibrate import benchmarks
from validation import programs

DATA = Path(__file__).parent / "data"
US = 1e-6

# The efficiency is fitted to the runs on 32 to 256 nodes.
BLUEGENE_FFT = {"decomposition": "volumetric", "exchange": "alltoallv", "efficiency": 0.17}
# MFC's structure, with its rates fitted to runs on one die and on 8 nodes.
FRONTIER_WENO = {
    **{"scheme": "weno5", "fields": 8, "depth": 4, "overlap": False, "periodic": False},
    **{"efficiency": 0.014, "stage_overhead": "6 ms", "pack_efficiency": 0.02, "steps": 1},
}
# The sources' names for algorithms, where ours differ. Fujitsu's library is built on Open MPI.
ALGORITHMS = {
    "recursive_doubling": "recursive-doubling",
    "modified_bruck": "bruck",
    "pairwise": "ring",
    "binomial": "binomial-doubling",
}
NCCL_OPS = {"all_reduce": "allreduce", "all_gather": "allgather"}


@dataclass(frozen=True)
class Point:
    series: str
    nodes: int
    # The size of the problem: bytes, or points along an edge.
    size: int
    measured_s: float
    is_fitted: bool
    predict: Callable[[], float]


@dataclass(frozen=True)
class DataSet:
    title: str
    machine: str
    points: Callable[[Path], Iterator[Point]]
    # Whether the machine file quotes its error.
    in_statement: bool


SETS: dict[str, DataSet] = {}


def data_set(
    name: str, machine: str, title: str, in_statement: bool = True
) -> Callable[[Any], Any]:
    def register(points: Callable[[Path], Iterator[Point]]) -> Any:
        SETS[name] = DataSet(title, machine, points, in_statement)
        return points

    return register


def simulate_points(name: str, points: list[Point]) -> pd.DataFrame:
    rows = [
        (name, p.series, p.nodes, p.size, p.is_fitted, p.measured_s, p.predict()) for p in points
    ]
    columns = ["set", "series", "nodes", "size", "fitted", "measured_s", "predicted_s"]
    return pd.DataFrame(rows, columns=columns)


def _rows(folder: Path, name: str) -> pd.DataFrame:
    path = folder / f"{name}.csv"
    return pd.read_csv(path) if path.exists() else pd.read_csv(DATA / path.name).iloc[:0]


def _runtime_s(machine: str, workload: Any, calls: int = 1, **options: Any) -> float:
    return pdes.simulate(machine, workload, workers=1, **options).runtime_s / calls


def _collective_s(machine: str, op: str, vector_bytes: int, ranks: int, **options: Any) -> float:
    size = vector_bytes // ranks if op in ("alltoall", "allgather") else vector_bytes
    params = {"op": op, "size": size, "buffer": options.pop("buffer", "host")}
    return _runtime_s(machine, "collective", ranks=ranks, params=params, **options)


@cache
def _bluegene_fft(n: int, grid: tuple[int, int, int]) -> pdes.Result:
    nodes = grid[0] * grid[1] * grid[2]
    overrides = {"network.shape": grid, "network.wrap": nodes >= 512}
    params = BLUEGENE_FFT | {"n": n}
    return pdes.simulate(
        "bluegene-l", "fft", ranks=nodes, params=params, overrides=overrides, workers=1
    )


def _bluegene_ffts(folder: Path, query: str) -> Iterator[Point]:
    def predict(row: Any) -> float:
        return _bluegene_fft(row.n, (row.px, row.py, row.pz)).runtime_s

    for row in _rows(folder, "bgl_fft3d").query(f"layer == 'mpi' and {query}").itertuples():
        series, is_fitted = f"{row.n}^3 ({row.series})", 32 <= row.nodes < 512
        yield Point(series, row.nodes, row.n, row.time_s, is_fitted, partial(predict, row))


@data_set("bluegene-fft", "bluegene-l", "a 3-D FFT")
def bluegene_fft(folder: Path) -> Iterator[Point]:
    return _bluegene_ffts(folder, "nodes >= 32")


@data_set("bluegene-few-nodes", "bluegene-l", "the FFT on a few nodes", in_statement=False)
def bluegene_few_nodes(folder: Path) -> Iterator[Point]:
    return _bluegene_ffts(folder, "nodes < 32")


@data_set("bluegene-transposes", "bluegene-l", "the FFT's transposes", in_statement=False)
def bluegene_transposes(folder: Path) -> Iterator[Point]:
    def predict(row: Any) -> float:
        phases = _bluegene_fft(64, (row.px, row.py, row.pz)).phases
        return sum(phases[f"reshape {'zyx'.index(row.phase) + 1}"].values())

    for row in _rows(folder, "bgl_fft64_transposes").query("distribution == 'full'").itertuples():
        series = f"{row.phase} on {row.px}x{row.py}x{row.pz}"
        is_fitted = row.px == row.py and row.phase != "z"
        yield Point(series, row.nodes, 64, row.mpi_us * US, is_fitted, partial(predict, row))


def _summit_calls(folder: Path, wanted: Callable[[str], bool]) -> Iterator[Point]:
    rows = _rows(folder, "summit_collectives")
    medians = rows.groupby(["op", "buffer", "nodes", "bytes"])["time_us"].median()
    for (op, buffer, nodes, size), time_us in medians.items():
        if wanted(op):
            params = {"op": op, "size": size, "staged": buffer == "host_staged", "repeats": 3}
            predict = partial(
                _runtime_s, "summit", programs.all_ranks, 3, nodes=nodes, params=params
            )
            yield Point(f"{op}, {buffer}", nodes, size, time_us * US, nodes == 2, predict)


@data_set("summit-isend", "summit", "a send to every rank")
def summit_isend(folder: Path) -> Iterator[Point]:
    return _summit_calls(folder, lambda op: op == "isend_irecv_all")


@data_set("summit-pairs", "summit", "many ping-pongs at once")
def summit_pairs(folder: Path) -> Iterator[Point]:
    def predict(row: Any) -> float:
        sizes, seconds = np.array([row.bytes]), np.array([np.nan])
        curve = benchmarks.Curve("", "pingpong", sizes, seconds, ranks=2 * row.pairs)
        return float(benchmarks.predict(pdes.load_machine("summit", {"node.ranks": 40}), curve)[0])

    for row in _rows(folder, "summit_multipair_pingpong").itertuples():
        series, is_fitted = f"{row.pairs} pairs", row.pairs == 1
        yield Point(series, 2, row.bytes, row.median_us * US, is_fitted, partial(predict, row))


@data_set("summit-library", "summit", "the library's allreduce and alltoallv")
def summit_library(folder: Path) -> Iterator[Point]:
    return _summit_calls(folder, lambda op: op in ("allreduce", "alltoallv"))


def _by_algorithm(
    machine: str, rows: pd.DataFrame, overrides: Callable[[Any], dict[str, Any]], fitted_nodes: int
) -> Iterator[Point]:
    for row in rows.itertuples():
        # With fewer elements than ranks, the libraries run something else than was asked for.
        if row.algorithm in ("ring", "rabenseifner") and row.vector_bytes < 4 * row.nodes:
            continue
        keys = overrides(row)
        if row.algorithm != "default":
            keys[f"mpi.collectives.{row.op}"] = ALGORITHMS.get(row.algorithm, row.algorithm)
        call = machine, row.op, row.vector_bytes, row.nodes
        predict = partial(_collective_s, *call, ranks_per_node=1, overrides=keys)
        series, is_fitted = f"{row.op}, {row.algorithm}", row.nodes <= fitted_nodes
        yield Point(series, row.nodes, row.vector_bytes, row.median_us * US, is_fitted, predict)


def _fugaku_shape(row: Any) -> dict[str, Any]:
    """As the machine's own partitions are, for any shape."""
    shape = [int(side) for side in row.shape.split("x")]
    return {"network.shape": shape, "network.wrap": [2 < side <= 4 for side in shape]}


@data_set("fugaku-named", "fugaku", "named collective algorithms")
def fugaku_named(folder: Path) -> Iterator[Point]:
    rows = _rows(folder, "fugaku_collectives_by_algorithm").query("algorithm != 'default'")
    return _by_algorithm("fugaku", rows, _fugaku_shape, 8)


@data_set("fugaku-library", "fugaku", "the library's own algorithms")
def fugaku_library(folder: Path) -> Iterator[Point]:
    rows = _rows(folder, "fugaku_collectives_by_algorithm").query("algorithm == 'default'")
    return _by_algorithm("fugaku", rows, _fugaku_shape, 64)


@data_set("frontier-weno", "frontier", "a WENO solver")
def frontier_weno(folder: Path) -> Iterator[Point]:
    for row in _rows(folder, "frontier_mfc_stencil").itertuples():
        size = {"cells_per_rank": 317} if row.scaling == "weak" else {"cells": 1270}
        options = {
            "params": FRONTIER_WENO | size,
            "overrides": {"mpi.gpu_aware": row.gpu_aware_mpi},
        }
        predict = partial(_runtime_s, "frontier", "stencil", ranks=row.ranks, **options)
        series = f"{row.scaling}, {'GPU-aware' if row.gpu_aware_mpi == 'yes' else 'staged'}"
        yield Point(series, row.nodes, *size.values(), row.time_s, row.nodes == 8, predict)


@data_set("lumi-allreduce", "frontier", "allreduce on its twin LUMI")
def lumi_allreduce(folder: Path) -> Iterator[Point]:
    rows = _rows(folder, "lumi_allreduce_by_algorithm").assign(op="allreduce")
    return _by_algorithm("frontier", rows, lambda _: {}, 8)


def _nccl_point(series: str, op: str, gpus: int, size: int, time_us: float) -> Point:
    # The largest runs had one node more than a SuperPOD has.
    options = {"buffer": "gpu", "overrides": {"network.nodes": 128}}
    predict = partial(_collective_s, "dgx-h100", op, size, gpus, **options)
    return Point(series, -(-gpus // 8), size, time_us * US, gpus == 2, predict)


@data_set("h100-node", "dgx-h100", "NCCL in one node")
def h100_node(folder: Path) -> Iterator[Point]:
    for row in _rows(folder, "h100_nccl_one_node").itertuples():
        op = NCCL_OPS.get(row.op, row.op)
        yield _nccl_point(f"{op}, {row.gpus} GPUs", op, row.gpus, row.bytes, row.mean_us)
    for row in _rows(folder, "h100_nccl_allreduce_8_gpus").itertuples():
        yield _nccl_point("allreduce, 8 GPUs (NVIDIA)", "allreduce", 8, row.bytes, row.in_place_us)


@data_set("h100-cluster", "dgx-h100", "large allreduces on other clusters")
def h100_cluster(folder: Path) -> Iterator[Point]:
    for row in _rows(folder, "h100_nccl_allreduce_multi_node").itertuples():
        gpus = row.gpus_inferred
        yield _nccl_point(f"{gpus} GPUs", "allreduce", gpus, row.bytes, row.out_of_place_us)
