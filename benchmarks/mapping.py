"""Measure the mappers, and print Markdown tables. docs/placement.md describes the studies."""

import argparse
import shutil
import time
from collections.abc import Callable
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np
from mapping_scotch import scotch_mapping
from measure import table_head, table_row
from scipy.spatial import Delaunay

import pdes
from pdes import api
from pdes.api import trial_runtime_s as runtime_s
from pdes.placement import place
from pdes.placement.mapping import placed
from pdes.workload.program import NOBODY

LEVEL_WITHIN = 0.01


def shuffled_halo(job: pdes.Job, *, shuffle: bool = True, steps: int = 10) -> None:
    """The halo app, with the grid's cells dealt to the ranks at random."""
    cell = np.random.default_rng(1).permutation(job.ranks) if shuffle else job.rank
    rank_of_cell = np.argsort(cell)
    with job.repeat(steps):
        job.compute(1e-3)
        job.exchange([rank_of_cell[side[cell]] for side in job.grid(3).neighbours()], 65536)
        job.allreduce(8)


def unstructured(job: pdes.Job) -> None:
    """Exchanges between the cells of a random triangulation, which is no grid."""
    points = np.random.default_rng(2).random((job.ranks, 2))
    start, neighbour = Delaunay(points).vertex_neighbor_vertices
    degree = np.diff(start)
    peers = np.full((job.ranks, degree.max()), NOBODY)
    peers[np.arange(degree.max()) < degree[:, None]] = neighbour
    with job.repeat(4):
        job.compute(20e-6)
        job.exchange(list(peers.T), 32768, gpu=False)


# Small parts for each rank, as at the end of a strong-scaling run, so that the network matters.
APPS: dict[str, tuple[Any, dict[str, Any]]] = {
    "halo": ("halo", {"steps": 4, "compute": "20 us"}),
    "ljs": ("ljs", {"steps": 4, "atoms_per_rank": 4000}),
    "fft": ("fft", {"n": 256}),
    "stencil": ("stencil", {"steps": 2, "cells_per_rank": 32}),
    "hpgmg": ("hpgmg", {"box": 16, "boxes_per_rank": 1}),
    "unstructured": (unstructured, {}),
}
SMALL_DRAGONFLY = {"nodes": 512, "groups": 16, "switches_per_group": 8, "links_between_groups": 2}
MACHINES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "torus": ("bluegene-l", 256, {"shape": [16, 16, 8], "partitions": [{"shape": [8, 8, 4]}]}),
    "fat tree": ("tianhe-2", 384, {}),
    "dragonfly": ("frontier", 512, SMALL_DRAGONFLY),
}


def clocked(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """What the work gives, and its processor time."""
    began = time.process_time()
    return work(*arguments), time.process_time() - began


def tianhe(arguments: argparse.Namespace) -> None:
    """The gain over block on the allocations of a busy queue."""
    print(table_head("App", "qtms: mean", "worst", "best", "auto: mean", "worst", "best"))
    for app in arguments.apps or ("halo", "ljs", "fft", "stencil"):
        workload, params = APPS[app]
        gains: dict[str, list[float]] = {"qtms": [], "auto": []}
        for seed in range(arguments.seed, arguments.seed + 10):
            blocked = api.prepare(
                "tianhe-2", workload, ranks=512, params=params, allocation="shared", seed=seed
            )
            block_s = runtime_s(blocked)
            for rule, found in gains.items():
                found.append(1 - runtime_s(place(blocked, "shared", rule, runtime_s)) / block_s)
        figures = [summary(found) for found in gains.values() for summary in (fmean, min, max)]
        print(table_row([app, *(f"{figure:+.2%}" for figure in figures)]), flush=True)


def scotch(arguments: argparse.Namespace) -> None:
    """Predicted runtime with auto's mapping and with Scotch's."""
    if not arguments.scotch:
        print("Scotch's mapper was not found; give its path with --scotch.")
        return
    print(
        table_head("Network", "Allocation", "App", "block, ms", "Scotch", "auto", "auto / Scotch")
    )
    ratios = []
    for network, allocation, app in product(
        MACHINES, ("compact", "shared"), arguments.apps or APPS
    ):
        (machine, ranks, keys), (workload, params) = MACHINES[network], APPS[app]
        overrides = {f"network.{key}": value for key, value in keys.items()}
        choices = {"params": params, "overrides": overrides, "seed": arguments.seed}
        blocked = api.prepare(machine, workload, ranks=ranks, allocation=allocation, **choices)
        theirs = placed(blocked, scotch_mapping(blocked, arguments.scotch))
        ours = place(blocked, allocation, "auto", runtime_s)
        times_s = [runtime_s(scenario) for scenario in (blocked, theirs, ours)]
        ratios.append(times_s[2] / times_s[1])
        cells = [*(f"{1000 * time_s:.4g}" for time_s in times_s), f"{ratios[-1]:.3f}"]
        print(table_row([network, allocation, app, *cells]), flush=True)
    level = sum(ratio <= 1 + LEVEL_WITHIN for ratio in ratios)
    print(
        f"\nOf {len(ratios)} cases, auto is no slower in {sum(ratio <= 1 for ratio in ratios)}, "
        f"and within {LEVEL_WITHIN:.0%} or faster in {level}. Geometric mean of the ratio: "
        f"{np.exp(np.log(ratios).mean()):.3f}; worst: {max(ratios):.3f}."
    )


def shuffled(_: argparse.Namespace) -> None:
    """A 16 x 16 x 16 halo, numbered at random, on a torus of that shape."""
    print(table_head("Ranks", "Mapping", "Predicted, ms"))
    for shuffle, mapping in ((False, "block"), (True, "block"), (True, "auto")):
        choices = {"ranks": 4096, "params": {"shuffle": shuffle}, "mapping": mapping}
        time_s = runtime_s(api.prepare("bluegene-l", shuffled_halo, **choices))
        print(table_row(["shuffled" if shuffle else "natural", mapping, f"{1000 * time_s:.3f}"]))


def growth(_: argparse.Namespace) -> None:
    """How the time of qtms grows, with one rank on each node: its worst case."""
    print(table_head("Ranks", "qtms, s", "Exponent since the row above"))
    api.prepare("bluegene-l", "ljs", ranks=32, mapping="qtms")  # load the kernels
    last_s = None
    for ranks in (2048, 4096, 8192, 16384, 32768, 65536):
        blocked = api.prepare("bluegene-l", "ljs", ranks=ranks, allocation="random")
        time_s = clocked(place, blocked, "random", "qtms", runtime_s)[1]
        print(
            table_row([ranks, f"{time_s:.3f}", f"{np.log2(time_s / last_s):.2f}" if last_s else ""])
        )
        last_s = time_s


def large(_: argparse.Namespace) -> None:
    """The time of auto on 65,536 ranks, beside that of simulating the same 20 LJS steps."""
    api.prepare("bluegene-l", "ljs", ranks=64, mapping="auto")  # load the kernels
    blocked = api.prepare("bluegene-l", "ljs", ranks=65536, params={"steps": 20})
    simulating_s = clocked(runtime_s, blocked)[1]
    mapping_s = clocked(place, blocked, "compact", "auto", runtime_s)[1]
    print(table_head("Simulating, s", "auto, s", "Ratio"))
    print(
        table_row(f"{value:.2f}" for value in (simulating_s, mapping_s, mapping_s / simulating_s))
    )


STUDIES = {study.__name__: study for study in (tianhe, scotch, shuffled, growth, large)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"of {', '.join(STUDIES)}")
    parser.add_argument("--scotch", default=shutil.which("scotch_gmap") or shutil.which("gmap"))
    parser.add_argument("--apps", nargs="+", choices=APPS, help="only these, in tianhe and scotch")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - set(STUDIES):
        parser.error(f"there is no study called {min(unknown)}")
    for name in arguments.studies or STUDIES:
        print(f"\n{STUDIES[name].__doc__}\n")
        STUDIES[name](arguments)


if __name__ == "__main__":
    main()
