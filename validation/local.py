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
from numpy.typing import NDArray

import pdes
from pdes.workload.record.folder import HEADER_BYTES, RECORD

PDES = [sys.executable, "-m", "pdes"]
LAUNCH = ["/usr/bin/mpiexec", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
COMPILE = ["/usr/bin/mpicc", "-O2"]
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "MPI4PY_LIBMPI": "libmpi.so.40"}
HERE = Path(__file__).parent
MELT = HERE.parent / "tests" / "data" / "record" / "in.melt"
HPCC_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
PROGRAMS = {
    "LAMMPS, 32,000 atoms": ["lmp", "-in", MELT, "-var", "cells", 20, "-log", "none"],
    "HPCC": ["hpcc"],
    "Exchanges of 100 B to 300 kB": ["./exchanges"],
}


def run(command: list[object], folder: Path) -> str:
    words, environment = map(str, command), os.environ | ENVIRONMENT
    return subprocess.check_output([*words], cwd=folder, env=environment, text=True)


def trial(command: list[object], folder: Path) -> tuple[float, float, float, float]:
    """The wall time and its prediction, then the ranks' mean time in MPI and its prediction.

    The wall time is from a run without the recorder, which slows a program that polls.
    """
    plain = run([*LAUNCH, "-x", f"LD_PRELOAD={folder / 'stopwatch.so'}", *command], folder)
    wall_s = max(map(float, re.findall(r"stopwatch ([\d.]+)", plain)))
    trace = folder / "trace"
    run([*PDES, "record", "-o", trace, "--", *LAUNCH, *command], folder)
    files = [np.fromfile(path, RECORD, offset=HEADER_BYTES) for path in trace.glob("*.calls")]
    inside_ns = np.mean([calls["inside_ns"]["wall"][:-1].sum(dtype=float) for calls in files])
    result = pdes.simulate(folder / "here.yaml", trace, workers=1)
    outside_s = result.breakdown["compute_s"] + result.breakdown["idle_s"]
    return wall_s, result.runtime_s, float(inside_ns) * 1e-9, result.runtime_s - outside_s


def summary(real_s: NDArray[np.float64], predicted_s: NDArray[np.float64]) -> str:
    least, median, most = np.percentile(predicted_s / real_s - 1, (0, 50, 100))
    return f"{np.median(real_s):.3f} s | {median:+.0%} ({least:+.0%} to {most:+.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m validation.local", description=__doc__)
    parser.add_argument("--repeats", type=int, default=7, help="of which the medians are shown")
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "hpccinf.txt").write_text(re.sub(r"2( +Ps)", r"1\1", HPCC_INPUT.read_text()))
        run([*COMPILE, HERE / "exchanges.c", "-o", "exchanges"], folder)
        run([*COMPILE, HERE / "stopwatch.c", "-shared", "-fPIC", "-o", "stopwatch.so"], folder)
        # A virtual machine's latency drifts, so each repeat has a calibration of its own.
        times = []
        for _ in range(repeats):
            run([*LAUNCH, *PDES, "calibrate", "--local", "-o", "here.yaml"], folder)
            times.append([trial(command, folder) for command in PROGRAMS.values()])
    print("| Program | Wall time | Error | Time in MPI | Error |\n|---|--:|--:|--:|--:|")
    for title, trials in zip(PROGRAMS, np.transpose(times, (1, 2, 0)), strict=True):
        print(f"| {title} | {summary(*trials[:2])} | {summary(*trials[2:])} |")


if __name__ == "__main__":
    main()
