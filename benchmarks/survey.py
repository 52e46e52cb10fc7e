"""Times every network, fidelity and app, to find the slowest. Name the parts to run."""

import json
import sys
import tempfile
import time
from pathlib import Path

from measure import PDES, measure, table_head, table_row

import pdes
from pdes.common import bundled

SIZES = (384, 12_000)
LINK = {"bandwidth": "16 GB/s", "latency": "140 ns"}
RULES = {
    "torus": ("dimension-order", "adaptive", "shortest-queue"),
    "fat-tree": ("d-mod-k", "adaptive"),
    "dragonfly": ("minimal", "valiant", "ugal"),
    "graph": ("shortest", "adaptive"),
}
APPS = ("pingpong", "collective", "halo", "ljs", "fft", "kmc", "stencil", "hpgmg", "synthetic")
# Long enough that workers might pay.
LONG_JOBS = (
    "bluegene-l ljs --ranks 8192",
    "bluegene-q kmc --ranks 2048 -p cycles=4",
    "frontier kmc",
    "fugaku ljs",
    "fugaku halo --ranks 8192",
    "summit fft --ranks 6144 -p n=1024",
    "summit kmc",
    "gpu-cluster hpgmg --ranks 1000",
    "taihulight ljs --ranks 2048 -p steps=50",
    "fat-tree collective --ranks 2048 -p op=alltoall -p size=16KiB",
    "dgx-h100 kmc",
    "selene llm --ranks 4096 -p model=gpt-175b -p tp=8 -p pp=8 -p global_batch=512",
)
MODES = ("--workers 1", "", "--workers 2 --sync conservative", "--workers 2")


def scattered(job):
    """Each rank swaps messages with four random others, of sizes from 100 B to 200 kB."""
    senders = job.rank.repeat(4)
    sizes = 100 * 2000 ** job.random.random(len(senders))
    job.exchange(job.messages(senders, job.random.permutation(senders), sizes))


def network(topology, nodes, folder):
    if topology == "torus":
        return {"shape": [8, 8, 6] if nodes == SIZES[0] else [25, 24, 20]}
    if topology != "graph":
        return {"nodes": nodes, "radix": 48}
    leaves = nodes // 24
    lines = [f"{node} leaf{node // 24}" for node in range(nodes)]
    (folder / "edges").write_text("\n".join([*lines, f"leaf[0-{leaves - 1}] spine[0-15]"]))
    return {"file": str(folder / "edges")}


def networks():
    """Through Python: the seconds of the whole call, and the nanoseconds of each event."""
    cases = [(fidelity, nodes) for fidelity in ("analytic", "train", "packet") for nodes in SIZES]
    print(table_head("Network", *(f"`{fidelity}`, {nodes:,}" for fidelity, nodes in cases)))
    pdes.simulate("fat-tree", "pingpong")
    with tempfile.TemporaryDirectory() as folder:
        for topology, rules in RULES.items():
            for rule in rules:
                cells = []
                for fidelity, nodes in cases:
                    keys = {"topology": topology, "routing": rule, "link": LINK}
                    machine = {"network": keys | network(topology, nodes, Path(folder))}
                    began = time.perf_counter()
                    engine = pdes.simulate(
                        machine, scattered, ranks=nodes, fidelity=fidelity, workers=1
                    ).engine
                    took_s = time.perf_counter() - began
                    cells.append(f"{took_s:.2f} s ({1e9 * engine.wall_s / engine.events:.0f})")
                print(table_row([f"{topology}, {rule}", *cells]), flush=True)


def apps():
    """Through the command line, with every default: the seconds of the whole process."""
    print(table_head("Machine", *(f"`{app}`" for app in APPS)))
    for machine in bundled.names("machines"):
        cells = [f"{_best_of_two(f'{machine} {app}').wall_s:.1f}" for app in APPS]
        print(table_row([machine, *cells]), flush=True)


def workers():
    """The default against one worker, as whole processes; then the two modes' event loops."""
    print(table_head("Job", "One worker", "Default", "Its workers", "Conservative", "Optimistic"))
    for job in LONG_JOBS:
        runs = [_best_of_two(f"{job} {mode}") for mode in MODES]
        results = [json.loads(run.output) for run in runs]
        assert len({result["digest"] for result in results}) == 1
        whole = [f"{run.wall_s:.1f} s" for run in runs[:2]]
        loops = [f"{result['engine']['wall_s']:.2f} s" for result in results[2:]]
        print(table_row([f"`{job}`", *whole, results[1]["engine"]["workers"], *loops]), flush=True)


def _best_of_two(job):
    runs = [measure([PDES, "run", *job.split(), "--json"]) for _ in range(2)]
    return min(runs, key=lambda run: run.wall_s)


PARTS = {"networks": networks, "apps": apps, "workers": workers}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
        print()
