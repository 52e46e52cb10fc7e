"""Reruns the validation, and rewrites its table, its figures and each machine's statement."""

import argparse
import sys
from pathlib import Path

import pandas as pd

from validation import report
from validation.sets import DATA, SETS, simulate_points


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m validation", description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"of {', '.join(SETS)}")
    parser.add_argument(
        "--data",
        type=Path,
        metavar="FOLDER",
        help="predict other runs, in files like those of validation/data, and only print them",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.sets) - set(SETS):
        parser.error(f"there is no set called {min(unknown)}")
    tables = []
    for name in arguments.sets or SETS:
        if points := list(SETS[name].points(arguments.data or DATA)):
            print(f"{name}: {len(points)} points", file=sys.stderr)
            tables.append(simulate_points(name, points))
    if not tables:
        parser.error(f"{arguments.data} has no files named like those of {DATA}")
    results = pd.concat(tables)
    if arguments.data:
        print(results.assign(error=report.errors(results).round(3)).to_string(index=False))
    else:
        report.publish(results)
    print(report.summary_table(results))


if __name__ == "__main__":
    main()
