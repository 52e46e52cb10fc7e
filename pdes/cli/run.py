"""`pdes run`: one prediction."""

from __future__ import annotations

import argparse
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from pdes.cli import options
from pdes.cli.printing import print_json
from pdes.common.outputs import writing

if TYPE_CHECKING:
    from pdes.result import Result
    from pdes.study.sensitivity import Change


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_machine_and_workload(parser)
    options.add_size_options(parser)
    options.add_model_options(parser)
    options.add_engine_options(parser)
    output = parser.add_argument_group("output")
    output.add_argument("--json", action="store_true", help="print the whole result as JSON")
    output.add_argument(
        "--sensitivity",
        action="store_true",
        help="also try half the latency, twice the bandwidth and twice the compute speed",
    )
    output.add_argument(
        "--critical-path",
        action="store_true",
        help="trace the chain of dependencies that ends last",
    )
    for flag, metavar, purpose in (
        ("--report", "FILE.html", "write a page with figures"),
        ("--timeline", "FILE.json", "write a timeline for Perfetto"),
        ("--links", "FILE.csv", "write each link's traffic"),
    ):
        output.add_argument(flag, type=options.output_file, metavar=metavar, help=purpose)


def main(arguments: argparse.Namespace) -> None:
    from pdes.run.launcher import is_root
    from pdes.run.workers import head_start

    with head_start(arguments.workers) as local_workers:
        from pdes import api
        from pdes.cli.run_summary import summary_lines

        keywords = options.scenario_keywords(arguments)
        keywords |= {"timeline": bool(arguments.timeline), "critical_path": arguments.critical_path}
        keywords["link_history"] = bool(arguments.report)
        prepare = partial(api.prepare, arguments.machine, arguments.workload, **keywords)
        scenario = api.once_on_each_host(arguments.workers, prepare)
        result = api.run(
            scenario, arguments.workers, arguments.sync, progress=True, local_workers=local_workers
        )
    changes: dict[str, Change] = {}
    if arguments.sensitivity:
        from pdes.study.sensitivity import sensitivity

        changes = sensitivity(result.details.scenario, arguments.workers, baseline=result)
    if not is_root():
        return
    try:
        if arguments.json:
            print_json(result.to_dict() | ({"sensitivity": changes} if changes else {}))
        else:
            print("\n".join(summary_lines(result, changes)), flush=True)
        options.print_notices(result.notices)
    finally:  # a reader that has gone, as `head` does, must not cost the files
        _write_files(result, changes, arguments)


def _write_files(result: Result, changes: dict[str, Change], arguments: argparse.Namespace) -> None:
    if arguments.report:
        from pdes.study.report import write_report

        write_report(result, arguments.report, changes)
    if arguments.timeline:
        from pdes.study.timeline import write_timeline

        write_timeline(result, arguments.timeline)
    if arguments.links:
        _write_links(result, arguments.links)


def _write_links(result: Result, path: Path) -> None:
    from pdes.study.table import csv_line

    topology, links = result.details.scenario.topology, result.details.links
    columns = ["source", "target", "bytes", "packets", "busy_s"]
    # A vertex has many links, and only its name can need quoting.
    cell = cache(lambda vertex: csv_line([topology.vertex_name(vertex)]).removesuffix("\n"))
    with writing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.write(csv_line(columns))
        for source, target, size_bytes, packets, busy_s in links[columns].tolist():
            file.write(f"{cell(source)},{cell(target)},{size_bytes},{packets},{busy_s}\n")
