"""What a sweep, a plot, a report and a timeline cost, each at a small and a large size."""

import argparse
import json
import sys
import tempfile
from itertools import product
from pathlib import Path

import pandas as pd
from measure import PDES, measure, table_head, table_row

TINY = "bluegene-l halo --ranks 32 -p steps=1 --workers 1"
LARGE = "bluegene-l halo --ranks 65536 -p steps=1 --workers 1"
# For each part, its rows: a title, and the command at the small and at the large size.
PARTS = {
    "sweep": [
        (title, *(f"sweep {TINY} --vary size=1..{count} -o {count}.csv" for count in (10, 500)))
        for title in ("Sweep 10 or 500 tiny runs", "The same, when they have all been run")
    ],
    "plot": [
        (
            f"Plot 12 or 10,000 rows: `{kind}`",
            *(f"plot {size}.csv --kind {kind} -o figure.png" for size in ("small", "large")),
        )
        for kind in ("scaling", "phase")
    ],
    "run": [
        (title, f"run {TINY} {option}", f"run {LARGE} {option}")
        for title, option in (
            ("Run `halo` on 32 or 65,536 ranks", ""),
            ("The same with `--report`", "--report report.html"),
            ("The same with `--timeline`", "--timeline timeline.json"),
            ("The same with `--links`", "--links links.csv"),
        )
    ],
}
FEW_POINTS, MANY_POINTS = 20, 220
IDEAL = {"network": {"topology": "torus", "shape": [4, 4, 4], "link": {"latency": "1 us"}}}
# Small jobs: the machine, the app, its ranks and parameters, and the key that varies, with a unit.
# Those with no ranks of their own also vary them, from 2 to 21.
POINTS = [
    ("bluegene-l", "halo", 32, {"steps": 1}, "size", "B"),
    ("ideal.yaml", "collective", None, {}, "seed", ""),
    ("ideal.yaml", "halo", 27, {"steps": 1, "size": 1024}, "network.link.latency", "ns"),
    ("bluegene-l", "collective", None, {}, "seed", ""),
    ("bluegene-l", "pingpong", 32, {}, "network.link.bandwidth", "MB/s"),
    ("bluegene-l", "fft", 8, {"n": 16}, "mpi.latency", "ns"),
    ("summit", "collective", None, {}, "seed", ""),
    ("summit", "pingpong", 12, {}, "network.link.latency", "ns"),
    ("summit", "collective", 24, {"op": "bcast"}, "size", "KiB"),
    ("fat-tree", "ljs", 8, {"steps": 1}, "atoms_per_rank", ""),
    ("frontier", "pingpong", 16, {}, "size", "KiB"),
]
FROM_PYTHON = "import pdes, sys; pdes.sweep(sys.argv[1], output=sys.argv[2], workers=1)"


def print_point_costs(folder: Path) -> None:
    """What one more point adds to a whole command that has one worker and writes a table."""
    (folder / "ideal.yaml").write_text(json.dumps(IDEAL))
    commands = [PDES, "sweep", "--workers=1"], [sys.executable, "-c", FROM_PYTHON]
    print(table_head("Sweep", "Varies", "`pdes sweep`, ms a point", "`pdes.sweep`, ms a point"))
    for machine, app, ranks, params, key, unit in POINTS:
        sizes = [ranks] if ranks else list(range(2, 2 + FEW_POINTS))
        study = {"machine": machine, "workload": app, "ranks": sizes, "params": params}
        walls_s = []
        for points in (FEW_POINTS, FEW_POINTS, MANY_POINTS):  # the first warms the caches
            values = [f"{100 + n} {unit}".strip() for n in range(points // len(sizes))]
            (folder / "study.yaml").write_text(json.dumps(study | {"vary": {key: values}}))
            walls_s.append([sweep_s(command, folder) for command in commands])
        extra_s = (many - few for few, many in zip(*walls_s[1:], strict=True))
        costs = (f"{1000 * s / (MANY_POINTS - FEW_POINTS):.1f}" for s in extra_s)
        varies = key if ranks else f"ranks, {key}"
        print(table_row([f"`{app}` on {machine}", varies, *costs]), flush=True)


def sweep_s(command: list[str], folder: Path) -> float:
    (folder / "points.csv").unlink(missing_ok=True)
    output = ["-o", "points.csv"] if command[0] == PDES else ["points.csv"]
    return measure([*command, "study.yaml", *output], folder).wall_s


def write_tables(folder: Path) -> None:
    """Tables to plot: one real row, repeated with made-up axes and runtimes."""
    measure([PDES, "sweep", *TINY.split(), "-o", "one.csv"], folder)
    (row,) = pd.read_csv(folder / "one.csv").to_dict("records")
    for name, sizes, steps in (("small", 3, 2), ("large", 1000, 5)):
        rows = [
            {"size": size, "steps": step, "mapping": mapping}
            | {key: value for key, value in row.items() if key != "mapping"}
            | {"runtime_s": step * (fixed_s + size * 1e-6)}
            for size, step, (mapping, fixed_s) in product(
                range(1, sizes + 1), range(1, steps + 1), {"block": 1e-5, "random": 2e-5}.items()
            )
        ]
        pd.DataFrame(rows).to_csv(folder / f"{name}.csv", index=False)


def print_whole_commands(parts: list[str], folder: Path) -> None:
    print(table_head("Whole command", "Small, s", "Large, s"))
    measure([PDES, "run", *TINY.split(), "--report", "warm.html"], folder)
    write_tables(folder)
    for part in parts:
        for title, *commands in PARTS[part]:
            runs = [measure([PDES, *command.split()], folder) for command in commands]
            print(table_row([title, *(f"{run.wall_s:.2f}" for run in runs)]), flush=True)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*PARTS, "points"])
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as name:
        if only != "points":
            print_whole_commands([only] if only else list(PARTS), Path(name))
        if only in (None, "points"):
            print_point_costs(Path(name))


if __name__ == "__main__":
    main()
