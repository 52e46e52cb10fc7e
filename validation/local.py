"""End to end on this machine: calibrate, record real programs on two ranks, and predict them.

`python -m validation.local` needs Debian's packages lammps, hpcc and libopenmpi-dev.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import pdes
from pdes.workload.record.folder import HEADER_BYTES, RECORD

PDES = [sys.executable, "-m", "pdes"]
LAUNCH = ["/usr/bin/mpiexec", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "MPI4PY_LIBMPI": "libmpi.so.40"}
MELT = Path(__file__).parents[1] / "tests" / "data" / "record" / "in.melt"
HPCC_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
EXCHANGES = Path(__file__).with_name("exchanges.c")
PROGRAMS = {
    "LAMMPS, 32,000 atoms": ["lmp", "-in", MELT, "-var", "cells", 20, "-log", "none"],
    "HPCC": ["hpcc"],
    "Exchanges of 100 B to 300 kB": ["./exchanges"],
}


def run(command: list[object], folder: Path) -> None:
    words, environment = map(str, command), os.environ | ENVIRONMENT
    subprocess.run([*words], cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)


def measured_s(trace: Path) -> tuple[float, float]:
    """The time from MPI_Init to MPI_Finalize, and the ranks' mean time inside MPI."""
    files = [np.fromfile(path, RECORD, offset=HEADER_BYTES) for path in trace.glob("*.calls")]
    inside = np.array([calls["inside_ns"]["wall"][:-1].sum(dtype=float) for calls in files])
    outside = np.array([calls["gap_ns"]["wall"].sum(dtype=float) for calls in files])
    return (inside + outside).max() * 1e-9, inside.mean() * 1e-9


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m validation.local", description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="default: a temporary one")
    parser.add_argument("--repeats", type=int, default=3, help="the median run is shown")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.keep or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        one_row = re.sub(r"2( +Ps)", r"1\1", HPCC_INPUT.read_text())
        (folder / "hpccinf.txt").write_text(one_row)
        run(["/usr/bin/mpicc", "-O2", EXCHANGES, "-o", "exchanges"], folder)
        run([*LAUNCH, *PDES, "calibrate", "--local", "-o", "here.yaml"], folder)
        print("| Program | Wall time | Error | Time in MPI | Error |\n|---|--:|--:|--:|--:|")
        for number, (title, command) in enumerate(PROGRAMS.items()):
            rows = []
            for repeat in range(arguments.repeats):
                trace = folder / f"trace-{number}-{repeat}"
                run([*PDES, "record", "-o", trace, "--", *LAUNCH, *command], folder)
                result = pdes.simulate(folder / "here.yaml", trace, workers=1)
                wall_s, inside_s = measured_s(trace)
                ours_s = (
                    result.runtime_s - result.breakdown["compute_s"] - result.breakdown["idle_s"]
                )
                rows.append(
                    (result.runtime_s / wall_s - 1, wall_s, inside_s, ours_s / inside_s - 1)
                )
            error, wall_s, inside_s, inside_error = sorted(rows)[len(rows) // 2]
            cells = f"{wall_s:.3f} s", f"{error:+.1%}", f"{inside_s:.3f} s", f"{inside_error:+.1%}"
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
