"""The Ethernet transports beside htsim: finish times of flows, and the time of a whole process.

The second argument is htsim's `htsim/sim/datacenter`, with `htsim_uec` and `htsim_roce` built.
"""

import argparse
import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import flows
import numpy as np
from measure import PDES, measure, table_head, table_row

import pdes

APP = Path(flows.__file__)
SEEDS, ECMP_SEEDS = 4, 8
# For each transport: htsim's command, its payload, and our keys for the same.
UEC = {"kind": "ultra-ethernet"}
PFC = {
    "kind": "roce",
    "congestion_control": "none",
    "pfc": {"pause_at": 60_000, "resume_gap": 12_000},
}
TRANSPORTS = {
    "NSCC, recycled paths": ("htsim_uec", 4086, {"transport": UEC}),
    "NSCC, spraying": (
        "htsim_uec -load_balancing_algo oblivious",
        4086,
        {"transport": UEC | {"recycle_paths": False}},
    ),
    "NSCC, ECMP": (
        "htsim_uec -load_balancing_algo oblivious -paths 1",
        4086,
        {"transport": UEC, "routing": "ecmp"},
    ),
    "PFC, ECMP": ("htsim_roce -strat ecmp_host -paths 1 -q 1000", 4000, {"transport": PFC}),
}


@dataclass(frozen=True)
class Case:
    matrix: str
    transport: str
    gigabits: int = 100


# The model was written with the first six in view. The others were run once it was finished.
CASES = [
    *(Case("perm_128n_128c_2MB", transport) for transport in TRANSPORTS),
    Case("incast_128", "NSCC, recycled paths"),
    Case("incast_128", "PFC, ECMP"),
    Case("outcast_incast", "NSCC, recycled paths"),
    Case("outcast_incast", "PFC, ECMP"),
    Case("perm_128n_128c_2MB", "NSCC, recycled paths", 400),
    Case("perm_1024n_1024c_0u_20000b", "NSCC, recycled paths"),
]
TIMED = Case("perm_1024n_1024c_0u_2000000b", "NSCC, recycled paths")


def matrix_of(case: Case, htsim: Path) -> Path:
    return htsim / "connection_matrices" / f"{case.matrix}.cm"


def machine_for(case: Case, htsim: Path) -> dict[str, object]:
    """htsim's fat tree of three tiers.

    Its links take 1 us, and its five switches store a packet before they forward it. Ours cut
    through, so that time is spread over the twelve links of a round trip.
    """
    nodes, rows = flows.read_flows(matrix_of(case, htsim))
    half = round((nodes / 2) ** (1 / 3))
    _, payload, keys = TRANSPORTS[case.transport]
    latency_ns = 1000 + 5 / 12 * (payload + 64) * 8 / case.gigabits
    network = {
        "topology": "fat-tree",
        "down": [half, half, 2 * half],
        "up": [1, half, half],
        "link": {"bandwidth": f"{case.gigabits} Gb/s", "latency": f"{latency_ns:.0f} ns"},
        "packet": {"payload": payload, "header": 64},
    }
    return {"node": {"ranks": flows.ranks_of(rows)[2]}, "network": network | keys}


def run_htsim(case: Case, htsim: Path, seed: int, folder: Path) -> tuple[list[float], float]:
    """Each flow's finish in microseconds, and the seconds that the process took."""
    program, *options = TRANSPORTS[case.transport][0].split()
    nodes, rows = flows.read_flows(matrix_of(case, htsim))
    options += ["-tm", matrix_of(case, htsim), "-nodes", nodes, "-linkspeed", 1000 * case.gigabits]
    options += ["-end", 30_000 if "incast" in case.matrix else 5000, "-seed", seed]
    run = measure([htsim / program, *options], folder)
    finishes = [float(time) for time in re.findall(r"finished at ([\d.]+)", run.output)]
    assert len(finishes) == len(rows), f"{len(finishes)} of htsim's {len(rows)} flows finished"
    return finishes, run.wall_s


def run_pdes(case: Case, htsim: Path, seed: int) -> list[float]:
    matrix = matrix_of(case, htsim)
    nodes, rows = flows.read_flows(matrix)
    options = {"nodes": nodes, "params": {"matrix": str(matrix)}, "seed": seed, "workers": 1}
    result = pdes.simulate(machine_for(case, htsim), APP, **options)
    return list(1e6 * result.details.finish_s[flows.ranks_of(rows)[0]])


def mean_and_last(runs: list[list[float]]) -> list[float]:
    return [np.mean(runs), np.mean(np.max(runs, axis=1))]


def compare(cases: list[Case], htsim: Path, folder: Path) -> None:
    titles = [f"{what}: {who}" for what in ("Mean", "Last") for who in ("htsim", "pdes", "error")]
    print(table_head("Matrix", "Transport", "Gb/s", *titles))
    for case in cases:
        seeds = range(1, 1 + (ECMP_SEEDS if "ECMP" in case.transport else SEEDS))
        theirs = mean_and_last([run_htsim(case, htsim, seed, folder)[0] for seed in seeds])
        ours = mean_and_last([run_pdes(case, htsim, seed) for seed in seeds])
        cells = [case.matrix, case.transport, case.gigabits]
        for reference, value in zip(theirs, ours, strict=True):
            cells += [f"{reference:,.1f}", f"{value:,.1f}", f"{value / reference - 1:+.1%}"]
        print(table_row(cells), flush=True)


def race(htsim: Path, folder: Path) -> None:
    (folder / "machine.yaml").write_text(json.dumps(machine_for(TIMED, htsim)))
    command = [PDES, "run", "machine.yaml", APP, "--nodes", 1024, "--workers", 1, "--json"]
    command += ["-p", f"matrix={matrix_of(TIMED, htsim)}"]
    measure(command, folder)  # which compiles the kernels
    finishes, htsim_s = run_htsim(TIMED, htsim, 1, folder)
    run = measure(command, folder)
    result = json.loads(run.output)
    print(table_head("Simulator", "Process (s)", "Last finish (us)", "Speed-up"))
    print(table_row(["htsim", f"{htsim_s:.2f}", f"{max(finishes):.1f}", ""]))
    took = f"{run.wall_s:.2f}, with {result['engine']['wall_s']:.2f} in the event loop"
    print(
        table_row(["pdes", took, f"{1e6 * result['runtime_s']:.1f}", f"{htsim_s / run.wall_s:.1f}"])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["finishes", "speed"])
    parser.add_argument("htsim", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.part == "finishes":
            compare(CASES, arguments.htsim.resolve(), Path(folder))
        else:
            race(arguments.htsim.resolve(), Path(folder))


if __name__ == "__main__":
    main()
