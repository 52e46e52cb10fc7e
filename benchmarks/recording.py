"""Check `pdes record` and `pdes extrapolate` on LAMMPS and HPCC, under Open MPI.

Name the parts to run, or none for all. Recordings are made once and kept in --keep.
"""

import argparse
import os
import re
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from measure import PDES, measure, table_head, table_row

import pdes
from pdes.machine.load import load_machine
from pdes.machine.schema import Machine
from pdes.model.traffic import traffic_matrix
from pdes.workload.extrapolate import extrapolate_traces
from pdes.workload.program import Program
from pdes.workload.record.folder import RECORD
from pdes.workload.traces import read_trace, summarise

MELT = Path(__file__).parents[1] / "tests" / "data" / "record" / "in.melt"
HPCC_INPUT = "/usr/share/doc/hpcc/examples/_hpccinf.txt"
LAUNCH = [
    "/usr/bin/mpiexec",
    "--allow-run-as-root",
    "--oversubscribe",
    "--mca",
    "btl",
    "self,vader",
]
MACHINES = ["bluegene-l", "fat-tree"]
PAIRS = 25

# Each recording is (ranks, cells along the edge of the box).
CASES = [
    ("weak", [(27, 30)], (64, 40)),
    ("weak", [(27, 30)], (125, 50)),
    ("strong", [(27, 20), (64, 20)], (216, 20)),
    ("strong", [(27, 48), (64, 48)], (216, 48)),
    ("strong", [(27, 30), (64, 30)], (125, 30)),
]


def lammps(ranks: int, cells: int) -> list[object]:
    return [*LAUNCH, "-n", ranks, "lmp", "-in", MELT, "-var", "cells", cells, "-log", "none"]


def recorded(folder: Path, ranks: int, cells: int) -> Path:
    path = folder / f"lj-{ranks}-{cells}"
    if not path.exists():
        measure([PDES, "record", "-o", path, "--", *lammps(ranks, cells)])
    return path


def overhead(folder: Path) -> None:
    """Medians of alternating runs with and without the recorder."""
    print(table_head("Ranks", "Loop", "Recorded", "Change", "Whole command", "Recorded"))
    for ranks in (2, 8):
        times = []
        for prefix in [[], [PDES, "record", "-o", folder / "overhead", "--"]] * PAIRS:
            run = measure([*prefix, *lammps(ranks, 20)])
            times.append((float(re.findall(r"Loop time of (\S+)", run.output)[0]), run.wall_s))
        plain, traced = np.median(times[::2], axis=0), np.median(times[1::2], axis=0)
        loops = f"{plain[0]:.3f} s", f"{traced[0]:.3f} s", f"{traced[0] / plain[0] - 1:+.1%}"
        print(table_row([ranks, *loops, f"{plain[1]:.2f} s", f"{traced[1]:.2f} s"]), flush=True)


def hpcc(folder: Path) -> None:
    path = folder / "hpcc-4"
    if not path.exists():
        shutil.copy(HPCC_INPUT, folder / "hpccinf.txt")
        measure([PDES, "record", "-o", path, "--", *LAUNCH, "-n", 4, "hpcc"], cwd=folder)
    result = pdes.simulate("fat-tree", path, workers=1)
    print(f"HPCC: {result.p2p_messages:,} messages replay in {result.runtime_s:.3f} s")
    print("\n".join(result.notices))


def reader(folder: Path) -> None:
    script = (
        "import sys; from mpi4py import MPI; world, data = MPI.COMM_WORLD, bytearray(8)\n"
        "for _ in range(int(sys.argv[1])): request = world.Irecv(data, 0); "
        "world.Send(b'12345678', 0); request.Wait()"
    )
    for records in (10**6, 10**7):
        path = folder / f"records-{records}"
        command = ["mpiexec", "-n", 1, Path(PDES).with_name("python"), "-c", script, records // 4]
        if not path.exists():
            measure([PDES, "record", "-o", path, "--", *command])
        peak_mib = measure([PDES, "show", path]).peak_mib
        read_trace(path)
        start = time.process_time()
        read_trace(path)
        rate = (path / "rank-0.calls").stat().st_size / RECORD.itemsize
        rate /= time.process_time() - start
        print(f"{records:,} records: {rate / 1e6:.1f} million a second, {peak_mib:.0f} MiB")


def outcome(machine: Machine, program: Program) -> tuple[int, float, float]:
    result = pdes.simulate(machine, program, ranks_per_node=1, workers=1)
    return result.p2p_bytes, result.runtime_s - result.breakdown["compute_s"], result.runtime_s


def extrapolation(folder: Path) -> None:
    for name in MACHINES:
        print(f"\nOn {name}:\n")
        compare(folder, load_machine(name, None))


def compare(folder: Path, machine: Machine) -> None:
    titles = "Bytes", "Communication time", "Runtime", "Runtime with no compute"
    print(table_head("Scaling", "Atoms", "From", "To", "Same neighbours", *titles))
    replay = partial(outcome, machine)
    for scaling, sources, (ranks, cells) in CASES:
        paths, real = (
            [recorded(folder, *source) for source in sources],
            recorded(folder, ranks, cells),
        )
        whole, bare = (
            [extrapolate_traces(paths, ranks, scaling, params), read_trace(real, params)]
            for params in ({}, {"compute_scale": 0})
        )
        ours, theirs = (traffic_matrix(program, machine) > 0 for program in whole)
        errors = [*np.divide(*map(replay, whole)), np.divide(*map(replay, bare))[-1]]
        start = " and ".join(str(source[0]) for source in sources)
        row = scaling, f"{4 * cells**3:,}", start, ranks, "no" if (ours != theirs).nnz else "yes"
        print(table_row([*row, *(f"{error - 1:+.1%}" for error in errors)]), flush=True)


def large(folder: Path) -> None:
    source = recorded(folder, 27, 30)
    for ranks in (1_000_000, 32_768):
        path = folder / f"lj-{ranks}.pdes"
        options = "--ranks", ranks, "--scaling", "weak", "-o", path
        made = measure([PDES, "extrapolate", source, *options])
        print(f"{ranks:,} ranks made in {made.wall_s:.1f} s: {path.stat().st_size:,} bytes")
    print(f"{summarise(path)['p2p_messages']:,} messages", flush=True)
    run = measure([PDES, "run", "bluegene-l", path, "--workers", 1])
    print(f"{run.output}Ran in {run.wall_s:.0f} s and {run.peak_mib:.0f} MiB")


PARTS = {part.__name__: part for part in (overhead, hpcc, reader, extrapolation, large)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="default: a temporary one")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.keep or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        for name in arguments.parts or PARTS:
            PARTS[name](folder)


if __name__ == "__main__":
    main()
