"""What a sweep, a plot, a report and a timeline cost beyond the simulations themselves."""

import tempfile
from pathlib import Path

from measure import PDES, measure, table_head, table_row

SMALL = "bluegene-l halo --ranks 32 -p steps=1"
LARGE = "bluegene-l ljs --ranks 65536 -p steps=1 --workers 1"
SWEEP = f"sweep {SMALL} --vary size=1..100 -o r.csv"
COMMANDS = {
    "one small run": f"run {SMALL}",
    "a sweep of 100 such runs": SWEEP,
    "resuming it when it has finished": SWEEP,
    "plotting it": "plot r.csv -o r.png",
    "a run on 65,536 ranks": f"run {LARGE}",
    "with a report": f"run {LARGE} --report r.html",
    "with a timeline": f"run {LARGE} --timeline r.json",
}


def main() -> None:
    print(table_head("Command", "Seconds", "Size of its file, kB"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure([PDES, "run", *SMALL.split(), "--report", "warm.html"], folder)
        for title, command in COMMANDS.items():
            wall_s = measure([PDES, *command.split()], folder).wall_s
            written = folder / command.split()[-1]
            size = f"{written.stat().st_size / 1e3:.0f}" if written.exists() else ""
            print(table_row([title, f"{wall_s:.2f}", size]), flush=True)


if __name__ == "__main__":
    main()
