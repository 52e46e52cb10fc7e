"""The sets of collectives and ping-pongs: how to simulate a row, and whether it was fitted to.

They run at `train` fidelity, since there are thousands of points.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import pdes
from pdes.network.trains import LONGEST_TRAIN
from pdes.study.calibrate import benchmarks
from pdes.workload.sources import Source
from validation import programs

DATA = Path(__file__).parent / "data"
MACHINES = Path(__file__).parent / "machines"
US = 1e-6

# The efficiency is fitted to the runs on 32 to 256 nodes.
BLUEGENE_FFT = {"decomposition": "volumetric", "exchange": "alltoallv", "efficiency": 0.17}
# For their cost, jobs that send more messages than this are left out. Those that send over an
# eighth as many are run only at some sizes.
MOST_PAIRS = 1 << 20
GROUP_NODES = 128  # on Frontier and LUMI, where a group is a cabinet
# LUMI has fewer groups than Frontier. That each has as many global links is an estimate.
LUMI = {"network.groups": 24, "network.links_between_groups": 12}
LONG_TRAINS = "train:256"  # for NCCL, whose long messages seldom share a link between switches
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


Reader = Callable[[Path], Iterator[Point]]


@dataclass(frozen=True)
class DataSet:
    title: str
    machine: str
    points: Reader
    # Whether the machine file quotes its error.
    in_statement: bool


SETS: dict[str, DataSet] = {}


def data_set(
    name: str, machine: str, title: str, in_statement: bool = True
) -> Callable[[Reader], Reader]:
    def register(points: Reader) -> Reader:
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


def _simulate(machine: str, workload: Source, **options: object) -> pdes.Result:
    own = MACHINES / f"{machine}.yaml"
    options = {"workers": 1, "fidelity": "train"} | options
    return pdes.simulate(own if own.exists() else machine, workload, **options)


def _runtime_s(machine: str, workload: Source, calls: int = 1, **options: object) -> float:
    return _simulate(machine, workload, **options).runtime_s / calls


def _call_s(machine: str, op: str, size: int, buffer: str = "host", **options: object) -> float:
    params = {"op": op, "size": size, "buffer": buffer}
    return _runtime_s(machine, "collective", params=params, **options)


def _collective_s(machine: str, op: str, vector_bytes: int, ranks: int, **options: object) -> float:
    size = vector_bytes // ranks if op in ("alltoall", "allgather") else vector_bytes
    return _call_s(machine, op, size, ranks=ranks, **options)


def _one_way_s(machine: str, size: int, buffer: str = "host", **options: object) -> float:
    params = {"size": size, "buffer": buffer} | options.pop("params", {})
    return _runtime_s(machine, "pingpong", 2, params=params, **options)


@cache
def _bluegene_fft(n: int, grid: tuple[int, int, int]) -> pdes.Result:
    nodes = grid[0] * grid[1] * grid[2]
    overrides = {"network.shape": grid, "network.wrap": nodes >= 512}
    params = BLUEGENE_FFT | {"n": n}
    return pdes.simulate(
        "bluegene-l", "fft", ranks=nodes, params=params, overrides=overrides, workers=1
    )


@data_set("bluegene-transposes", "bluegene-l", "the FFT's transposes", in_statement=False)
def bluegene_transposes(folder: Path) -> Iterator[Point]:
    def predict(row: NamedTuple) -> float:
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
    def predict(row: NamedTuple) -> float:
        sizes, seconds = np.array([row.bytes]), np.array([np.nan])
        curve = benchmarks.Curve("", "pingpong", sizes, seconds, ranks=2 * row.pairs)
        return float(benchmarks.predict(pdes.load_machine("summit", {"node.ranks": 40}), curve)[0])

    for row in _rows(folder, "summit_multipair_pingpong").itertuples():
        series, is_fitted = f"{row.pairs} pairs", row.pairs == 1
        yield Point(series, 2, row.bytes, row.median_us * US, is_fitted, partial(predict, row))


@data_set("summit-library", "summit", "the library's allreduce and all-to-alls")
def summit_library(folder: Path) -> Iterator[Point]:
    return _summit_calls(folder, lambda op: op != "isend_irecv_all")


@cache
def _summit_halo(ranks: int) -> pdes.Result:
    return _simulate("summit", programs.barriers_then_halo, ranks=ranks, params={"size": 1 << 17})


def _summit_phase(folder: Path, phase: str, column: str) -> Iterator[Point]:
    def predict(ranks: int) -> float:
        return sum(_summit_halo(ranks).phases[phase].values())

    for row in _rows(folder, "summit_halo2d").query("ranks >= 6").itertuples():
        measured_s = getattr(row, column) * US
        yield Point(phase, row.nodes, 0, measured_s, row.nodes <= 4, partial(predict, row.ranks))


@data_set("summit-barrier", "summit", "a barrier")
def summit_barrier(folder: Path) -> Iterator[Point]:
    return _summit_phase(folder, "barrier", "barrier_us")


@data_set("summit-halo", "summit", "a halo exchange")
def summit_halo(folder: Path) -> Iterator[Point]:
    return _summit_phase(folder, "halo", "halo_mean_us")


@data_set("summit-pingpong", "summit", "ping-pong", in_statement=False)
def summit_pingpong(folder: Path) -> Iterator[Point]:
    for row in _rows(folder, "summit_pingpong").itertuples():
        peer = {"same_socket": 1, "cross_socket": 3, "inter_node": 6}[row.path]
        predict = partial(_one_way_s, "summit", row.bytes, row.buffer, params={"peer": peer})
        series, nodes = f"{row.buffer}, {row.path}", 1 + peer // 6
        yield Point(series, nodes, row.bytes, row.median_us * US, True, predict)


def _named_choice(machine: str, op: str, name: str) -> list[dict[str, object]]:
    """An algorithm at every size, with the costs that the machine gives it."""
    name = ALGORITHMS.get(name, name)
    listed = pdes.load_machine(machine).mpi.collectives.get(op, [])
    own = [choice for choice in listed if getattr(choice, "algorithm", "") == name]
    costs = ("overhead_per_rank", "message_overhead")
    seconds = {key: getattr(own[0], key) for key in costs} if own else {}
    return [{"algorithm": name} | {key: f"{s} s" for key, s in seconds.items() if s}]


def _by_algorithm(
    machine: str,
    rows: pd.DataFrame,
    options_of: Callable[[NamedTuple], dict[str, object]],
    is_fitted: Callable[[NamedTuple], bool],
) -> Iterator[Point]:
    def predict(row: NamedTuple) -> float:
        options = {"ranks_per_node": 1, "overrides": {}} | options_of(row)
        if row.algorithm != "default":
            choice = _named_choice(machine, row.op, row.algorithm)
            options["overrides"][f"mpi.collectives.{row.op}"] = choice
        return _collective_s(machine, row.op, row.vector_bytes, row.nodes, **options)

    for row in rows.itertuples():
        # With fewer elements than ranks, the libraries run something else than was asked for.
        if row.algorithm not in ("ring", "rabenseifner") or row.vector_bytes >= 4 * row.nodes:
            where = f"{row.op}, {row.algorithm}", row.nodes, row.vector_bytes
            yield Point(*where, row.median_us * US, is_fitted(row), partial(predict, row))


def _folded(shape: str) -> dict[str, object]:
    partition = {"shape": [int(side) for side in shape.split("x")], "folded": True}
    return {"overrides": {"network.partitions": [partition]}}


def _fugaku_calls(folder: Path, query: str) -> Iterator[Point]:
    def is_fitted(row: NamedTuple) -> bool:
        return bool(row.nodes <= (64 if row.algorithm in ("default", "modified_bruck") else 8))

    def options_of(row: NamedTuple) -> dict[str, object]:
        is_long = row.nodes > (64 if row.algorithm == "ring" else 512)
        coarse = {"fidelity": _trains(row.vector_bytes, 8)} if is_long else {}
        return _folded(row.shape) | coarse

    rows = _rows(folder, "fugaku_collectives_by_algorithm").query(query)
    is_small = (rows["algorithm"] == "default") & (rows["vector_bytes"] <= 32 * rows["nodes"])
    to_all = (rows["op"] == "alltoall") & (rows["algorithm"] != "modified_bruck") & ~is_small
    pairs = to_all * rows["nodes"] ** 2
    rows = rows[pairs <= np.where(rows["vector_bytes"] > 1 << 23, MOST_PAIRS // 8, MOST_PAIRS)]
    return _by_algorithm("fugaku", rows, options_of, is_fitted)


@data_set("fugaku-named", "fugaku", "named collective algorithms")
def fugaku_named(folder: Path) -> Iterator[Point]:
    return _fugaku_calls(folder, "algorithm != 'default'")


@data_set("fugaku-library", "fugaku", "the library's own algorithms")
def fugaku_library(folder: Path) -> Iterator[Point]:
    return _fugaku_calls(folder, "algorithm == 'default'")


@data_set("fugaku-allreduce", "fugaku", "allreduce with four ranks a node")
def fugaku_allreduce(folder: Path) -> Iterator[Point]:
    for row in _rows(folder, "fugaku_allreduce_384_nodes").itertuples():
        predict = partial(_call_s, "fugaku", "allreduce", row.bytes, nodes=384, **_folded("4x6x16"))
        yield Point("allreduce", 384, row.bytes, row.riken_c_us * US, False, predict)


@data_set("fugaku-pingpong", "fugaku", "ping-pong", in_statement=False)
def fugaku_pingpong(folder: Path) -> Iterator[Point]:
    for row in _rows(folder, "fugaku_pingpong").itertuples():
        predict = partial(_one_way_s, "fugaku", row.bytes, nodes=2, ranks_per_node=1)
        yield Point("host", 2, row.bytes, row.riken_c_us * US, True, predict)


def _trains(size_bytes: int, count: int) -> str:
    """The fidelity that cuts a message of 2 KiB packets into about so many trains."""
    return f"train:{min(max(size_bytes // 2048 // count, 1), LONGEST_TRAIN)}"


def _in_cabinets(nodes: int, size_bytes: int, cabinets: float = np.nan) -> dict[str, object]:
    """Nodes at random places in some groups. Recorded jobs took about a cube root of theirs."""
    groups = round(nodes ** (1 / 3)) if np.isnan(cabinets) else int(cabinets)
    places = np.random.default_rng(0).choice(groups * GROUP_NODES, nodes, replace=False)
    fidelity = _trains(size_bytes, 16)  # with fewer, adaptive routing does not learn in time
    return {"allocation": np.sort(places), "overrides": dict(LUMI), "fidelity": fidelity}


@data_set("lumi-allreduce", "frontier", "named allreduce algorithms on its twin LUMI")
def lumi_allreduce(folder: Path) -> Iterator[Point]:
    rows = _rows(folder, "lumi_allreduce_by_algorithm").assign(op="allreduce")
    return _by_algorithm(
        "frontier",
        rows,
        lambda row: _in_cabinets(row.nodes, row.vector_bytes // row.nodes, row.cabinets),
        lambda row: row.nodes <= 8,
    )


@data_set("lumi-library", "frontier", "LUMI's own allreduce and all-to-all")
def lumi_library(folder: Path) -> Iterator[Point]:
    for row in _rows(folder, "lumi_collectives").itertuples():
        job = {"nodes": row.nodes, "ranks_per_node": row.ranks_per_node}
        job |= _in_cabinets(row.nodes, min(row.bytes, 1 << 23), row.cabinets)
        predict = partial(_call_s, "frontier", row.op, row.bytes, row.buffer, **job)
        series = f"{row.op}, {row.buffer}"
        yield Point(series, row.nodes, row.bytes, row.time_us * US, row.nodes <= 4, predict)


@data_set("lumi-large-alltoall", "frontier", "very large all-to-alls on LUMI")
def lumi_large_alltoall(folder: Path) -> Iterator[Point]:
    for row in _rows(folder, "lumi_gpu_alltoall").itertuples():
        job = {"nodes": row.nodes} | _in_cabinets(row.nodes, row.bytes_per_peer)
        predict = partial(_call_s, "frontier", "alltoall", row.bytes_per_peer, "gpu", **job)
        size = row.bytes_per_peer * row.ranks
        yield Point("alltoall", row.nodes, size, row.time_ms * 1e-3, row.nodes <= 2, predict)


@data_set("lumi-pingpong", "frontier", "ping-pong on LUMI", in_statement=False)
def lumi_pingpong(folder: Path) -> Iterator[Point]:
    """One size at the two longer distances gave the switches' latencies."""
    for row in _rows(folder, "lumi_pingpong").itertuples():
        # Neither node of the last pair is on a switch that joins their groups.
        other = {"same_switch": 101, "diff_switch": 104, "diff_group": 200}[row.distance]
        job = {"nodes": 2, "ranks_per_node": 1, "allocation": [100, other]}
        predict = partial(_one_way_s, "frontier", row.bytes, row.buffer, **job)
        is_fitted = row.distance == "same_switch" or (row.buffer, row.bytes) == ("host", 8)
        series = f"{row.buffer}, {row.distance}"
        yield Point(series, 2, row.bytes, row.one_way_us * US, is_fitted, predict)


@data_set("frontier-pingpong", "frontier", "ping-pong after a kernel", in_statement=False)
def frontier_pingpong(folder: Path) -> Iterator[Point]:
    for row in _rows(folder, "frontier_gpu_pingpong").itertuples():
        job = {"nodes": 2, "ranks_per_node": 1, "params": {"size": row.bytes}}
        predict = partial(_runtime_s, "frontier", programs.filled_pingpong, **job)
        yield Point("gpu", 2, row.bytes, row.round_trip_us * US, row.bytes <= 256, predict)


@data_set("csd3-library", "csd3-intel-mpi", "Intel MPI's allgather and all-to-all")
def csd3_library(folder: Path) -> Iterator[Point]:
    for row in _rows(folder, "csd3_collectives").itertuples():
        job = {"nodes": row.nodes, "allocation": "random"}  # the scheduler's choice is not recorded
        predict = partial(_call_s, "csd3-intel-mpi", row.op, row.bytes, **job)
        yield Point(row.op, row.nodes, row.bytes, row.time_us * US, row.nodes <= 4, predict)


def _nccl_point(series: str, op: str, gpus: int, size: int, time_us: float) -> Point:
    # The largest runs had one node more than a SuperPOD has.
    options = {"buffer": "gpu", "overrides": {"network.nodes": 128}, "fidelity": LONG_TRAINS}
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


@cache
def _nccl_s(machine: str, op: str, size: int, gpus: int) -> float:
    return _collective_s(machine, op, size, gpus, buffer="gpu", fidelity=LONG_TRAINS)


def _nccl_runs(rows: pd.DataFrame, machine_of: Callable[[str], str]) -> Iterator[Point]:
    for row in rows.itertuples():
        op = NCCL_OPS.get(row.collective, row.collective)
        pairs, is_sampled = (op != "allreduce") * row.gpus**2, round(np.log2(row.bytes)) % 8 == 6
        if pairs <= (MOST_PAIRS if is_sampled else MOST_PAIRS // 8):
            predict = partial(_nccl_s, machine_of(row.run), op, row.bytes, row.gpus)
            where = f"{op}, {row.run}", row.nodes, row.bytes
            yield Point(*where, row.out_of_place_us * US, row.nodes <= 8, predict)


@data_set("alps-nccl", "alps", "NCCL's allreduce")
def alps_nccl(folder: Path) -> Iterator[Point]:
    return _nccl_runs(_rows(folder, "nccl_alps"), lambda _: "alps")


@data_set("polaris-nccl", "polaris", "NCCL's allreduce, allgather and all-to-all")
def polaris_nccl(folder: Path) -> Iterator[Point]:
    # The source warns that the first set-up's large all-to-alls were faulty.
    rows = _rows(folder, "nccl_polaris")
    rows = rows.query("not (run == 'setup-4' and collective == 'alltoall' and nodes > 8)")
    return _nccl_runs(rows, lambda run: "polaris" if run == "setup-4" else "polaris-setup-5")
