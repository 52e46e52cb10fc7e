"""How pdes's own time and memory grow with workers, ranks and steps. Name the parts to run."""

import json
import os
import sys
import tempfile
from pathlib import Path

from measure import PDES, measure, table_head, table_row

import pdes.api
from pdes.run.running import run_here

TORUS = Path(__file__).parents[1] / "tests" / "data" / "torus-8.yaml"
LJS = "bluegene-l ljs --ranks 32768 -p steps=20 --every-step"
FFT = "summit fft --ranks 6144 -p n=1024"
SMALL = "bluegene-l ljs --ranks 512 -p steps=20"
KMC = "bluegene-l kmc --ranks 4096 -p cycles=6"
TRAINING = "selene llm --ranks 4096 --every-step"
DENSE = f"{TRAINING} -p tp=8 -p global_batch=512"
DATA_PARALLEL = f"{DENSE} -p model=llama3-70b -p recompute=full"
PIPELINE = f"{DENSE} -p model=gpt-175b -p pp=8 -p recompute=selective"
EXPERTS = f"{TRAINING} -p model=qwen3-30b-a3b -p layers=2 -p ep=32 -p global_batch=4096"
MODES = ("--workers 1", "--workers 2 --sync conservative", "--workers 2")
REPEATS = int(os.environ.get("REPEATS", 3))


def halo(shape, steps, more=""):
    nodes = shape[0] * shape[1] * shape[2]
    sides = ",".join(map(str, shape))
    job = f"{TORUS} halo --set network.shape=[{sides}] --ranks {nodes}"
    return f"{job} -p steps={steps} --every-step {more}"


def run(job):
    """Its measurement, and the engine's report."""
    took = measure([PDES, "run", *job.split(), "--json"])
    return took, json.loads(took.output)["engine"]


def compare_workers(job):
    print(f"`pdes run {job}`\n")
    print(table_head("Mode", "Process", "Event loop", "Events", "Undone", "Rounds", "Memory"))
    # The modes take turns, so that a slow spell of the machine falls on all of them.
    turns = [[run(f"{job} {mode}") for mode in MODES] for _ in range(REPEATS)]
    for mode, runs in zip(MODES, zip(*turns, strict=True), strict=True):
        took, engine = min(runs, key=lambda outcome: outcome[0].wall_s)
        times = [f"{seconds:.2f} s" for seconds in (took.wall_s, engine["wall_s"])]
        counts = [f"{engine[key]:,}" for key in ("events", "rolled_back", "rounds")]
        print(table_row([f"`{mode}`", *times, *counts, f"{took.peak_mib:,.0f} MiB"]))


def sizes(*jobs):
    print(table_head("Job", "Process", "Events", "Time an event", "Memory"))
    for job in jobs:
        took, engine = run(job)
        event_ns = 1e9 * engine["wall_s"] / engine["events"]
        cells = [f"{took.wall_s:.1f} s", f"{engine['events']:,}", f"{event_ns:.0f} ns"]
        name = job.replace(str(TORUS), TORUS.name).strip()
        print(table_row([f"`{name}`", *cells, f"{took.peak_mib:,.0f} MiB"]))


def shares():
    """What each of four workers holds, beyond an idle one, against one worker."""
    small, large = halo((4, 4, 4), 1), halo((64, 64, 64), 1)
    one = run(f"{large} --workers 1")[0].peak_mib - run(f"{small} --workers 1")[0].peak_mib
    idle, busy = (run(f"{job} --workers 4")[0].process_peaks_mib[-4:] for job in (small, large))
    most = max(busy) - min(idle)
    print(f"One worker: {one:.0f} MiB. The largest of four: {most:.0f} MiB, {most / one:.0%}.")


def start():
    commands = {
        'python -c "import numba"': [sys.executable, "-c", "import numba"],
        "pdes --help": [PDES, "--help"],
        f"pdes run {SMALL}": [PDES, "run", *SMALL.split()],
    }
    print(table_head("Command", "Best of 7"))
    for name, command in commands.items():
        print(table_row([f"`{name}`", f"{min(measure(command).wall_s for _ in range(7)):.2f} s"]))
    with tempfile.TemporaryDirectory() as cache:
        first = measure(["env", f"PDES_CACHE_DIR={cache}", *command])
    print(table_row(["The same with nothing compiled, once", f"{first.wall_s:.0f} s"]))


def counts():
    """Rounds and traffic on more workers than there are cores, for a projection."""
    scenario = pdes.api.prepare("bluegene-l", "ljs", ranks=65536, params={"steps": 1})
    print(table_head("Virtual workers", "Events", "Rounds", "Events between workers"))
    for workers in (2, 8, 64):
        engine = run_here(scenario, workers=workers, optimistic=False).engine
        figures = (workers, engine.events, engine.rounds, engine.remote_events)
        print(table_row(f"{figure:,}" for figure in figures))


ONE = "--workers 1"
PARTS = {
    "ljs": lambda: compare_workers(LJS),
    "fft": lambda: compare_workers(FFT),
    "data-parallel": lambda: compare_workers(DATA_PARALLEL),
    "experts": lambda: compare_workers(EXPERTS),
    "pipeline": lambda: compare_workers(PIPELINE),
    "kmc": lambda: compare_workers(KMC),
    "ranks": lambda: sizes(halo((16, 16, 16), 10, ONE), halo((64, 32, 32), 10, ONE)),
    "steps": lambda: sizes(halo((16, 16, 16), 10, ONE), halo((16, 16, 16), 200, ONE)),
    "full": lambda: sizes("bluegene-l ljs --ranks 65536 -p steps=20 --every-step --workers 2"),
    "million": lambda: sizes(
        halo((128, 128, 64), 10, f"--fidelity analytic {ONE}"),
        halo((128, 128, 64), 10, "--fidelity analytic --workers 2"),
        halo((128, 128, 64), 1, "--workers 2"),
    ),
    "shares": shares,
    "start": start,
    "counts": counts,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
        print()
