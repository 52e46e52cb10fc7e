"""What a sweep, a plot, a report and a timeline cost, each at a small and a large size."""

import argparse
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    only = parser.parse_args().only
    print(table_head("Whole command", "Small, s", "Large, s"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure([PDES, "run", *TINY.split(), "--report", "warm.html"], folder)
        write_tables(folder)
        for part in [only] if only else PARTS:
            for title, *commands in PARTS[part]:
                runs = [measure([PDES, *command.split()], folder) for command in commands]
                print(table_row([title, *(f"{run.wall_s:.2f}" for run in runs)]), flush=True)


if __name__ == "__main__":
    main()
