"""Reruns the validation, and rewrites its table, its figures and each machine's statement."""

import argparse
import sys
from pathlib import Path

import pandas as pd
import yaml

from pdes.run import coarsening
from validation import app_predictions, ranges, report, tables
from validation.app_sets import APP_SETS
from validation.publishing import store
from validation.sets import DATA, SETS, simulate_points

NAMES = [*APP_SETS, *SETS]


def simulate(name: str, folder: Path) -> pd.DataFrame:
    print(name, file=sys.stderr)
    if name in APP_SETS:
        return app_predictions.simulate_set(name, folder)
    return simulate_points(name, list(SETS[name].points(folder)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m validation", description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"of {', '.join(NAMES)}")
    parser.add_argument(
        "--data",
        type=Path,
        metavar="FOLDER",
        help="predict other runs, in files like those of validation/data, and only print them",
    )
    parser.add_argument(
        "--events",
        type=float,
        default=coarsening.AFFORDABLE_EVENTS,
        help="the most events in an application's run before its packets go in trains",
    )
    parser.add_argument(
        "--rates", nargs=2, metavar=("MACHINE", "APP"), help="only fit a bundled machine's rates"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.sets) - set(NAMES):
        parser.error(f"there is no set called {min(unknown)}")
    coarsening.AFFORDABLE_EVENTS = arguments.events
    if arguments.rates:
        fit = app_predictions.fit_bundled(*arguments.rates)
        print(yaml.safe_dump(fit.keys, default_flow_style=None))
        return
    found = 0
    for name in arguments.sets or NAMES:
        results = simulate(name, arguments.data or DATA)
        found += len(results)
        if len(results) and arguments.data:
            print(results.assign(error=tables.errors(results).round(3)).to_string(index=False))
        elif len(results) and name in APP_SETS:
            store(report.APP_RESULTS, results, [*APP_SETS])
        elif len(results):
            store(report.RESULTS, results, [*SETS])
    if not found:
        parser.error(f"{arguments.data} has no files named like those of {DATA}")
    if not arguments.data:
        report.publish()
        ranges.publish()
        print(tables.summary_table(*report.stored()))


if __name__ == "__main__":
    main()
