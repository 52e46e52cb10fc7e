"""`pdes saturate`: the load at which a network stops keeping up."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from pdes.cli import options
from pdes.cli.printing import print_json, table
from pdes.cli.sweep import add_study_options, study_from

if TYPE_CHECKING:
    from pdes.study.saturation import Search


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Try: pdes saturate fat-tree --nodes 128 --vary network.routing=ecmp,spray"
    parser.add_argument("machines", metavar="MACHINE,...", help="bundled names or YAML files")
    parser.add_argument(
        "workloads",
        metavar="APP",
        nargs="?",
        default="synthetic",
        help="an open-loop app with a parameter `load` (default: synthetic)",
    )
    add_study_options(parser)
    parser.add_argument("--json", action="store_true", help="print the table as JSON")
    options.add_output_option(parser, "FILE.csv", "write the latency curves, for `pdes plot`")


def main(arguments: argparse.Namespace) -> None:
    from pdes.common.outputs import write_text
    from pdes.study.saturation import search_study
    from pdes.study.table import csv_text, header, notices_of

    study = study_from(arguments)
    searches = search_study(study, arguments.workers, with_curves=bool(arguments.output))
    if searches is None:
        return
    if arguments.output:
        runs = [run for search in searches for run in search.runs]
        write_text(arguments.output, csv_text(header([*searches[0].point.labels, "load"]), runs))
    if arguments.json:
        print_json([search.point.labels | search.figures() for search in searches])
    else:
        print("\n".join(_summary(searches, study.axes or ["machine"])))
        if arguments.output:
            print(f"Wrote {arguments.output}")
    notices = (notice for search in searches for notice in notices_of(search.runs[0]))
    options.print_notices(dict.fromkeys(notices))


def _summary(searches: list[Search], names: list[str]) -> list[str]:
    from pdes.common.units import format_seconds

    lines = [[*names, "Saturates at", "In overload", "Light-load latency", "Hops"]]
    for search in searches:
        load, throughput, latency_s, hops = search.figures().values()
        figures = [f"{load:.3g}", f"{throughput:.3g}", format_seconds(latency_s), f"{hops:.2f}"]
        lines.append([*(search.point.labels[name] for name in names), *figures])
    return table(lines, "<" * len(names) + ">>>>")
