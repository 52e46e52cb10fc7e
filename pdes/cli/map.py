"""`pdes map`: a rank file, and what it gains."""

from __future__ import annotations

import argparse
import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING

from pdes.cli import options
from pdes.cli.printing import print_json, table
from pdes.errors import InputError

if TYPE_CHECKING:
    from pdes.study.advice import Advice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The mapping is auto unless --mapping names another."
    options.add_machine_and_workload(parser)
    options.add_size_options(parser)
    options.add_model_options(parser)
    options.add_engine_options(parser)
    parser.add_argument("--hosts", metavar="LIST|FILE", help="names for the job's nodes, in order")
    parser.add_argument("--distances", metavar="FILE", help="a matrix of node distances, for qtms")
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=("slurm", "openmpi", "mpich", "cray"),
        help="the launcher that will read the file (default slurm)",
    )
    options.add_output_option(parser, "FILE", "the rank file to write")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def main(arguments: argparse.Namespace) -> None:
    from pdes.placement.rank_file import FORMATS
    from pdes.run.launcher import is_root
    from pdes.study.advice import map_ranks

    if arguments.format and not arguments.output:
        raise InputError("--format would have no effect without -o FILE")
    launcher = arguments.format or "slurm"
    advice = map_ranks(
        arguments.machine,
        arguments.workload,
        hosts=arguments.hosts,
        distances=arguments.distances,
        workers=arguments.workers,
        sync=arguments.sync,
        progress=True,
        **options.scenario_keywords(arguments),
    )
    if not is_root():
        return
    lines = _comparison(advice, arguments.mapping or "auto")
    if arguments.output:
        advice.write(arguments.output, launcher)
        file = shlex.quote(str(arguments.output))
        per_node = advice.result.details.scenario.ranks_per_node
        lines += ["", f"Wrote {file}. Start the job with:"]
        for launch in FORMATS[launcher].launches:
            lines.append(
                "  " + launch.format(file=file, ranks=advice.result.ranks, per_node=per_node)
            )
    if arguments.json:
        scores = {"before": asdict(advice.before), "after": asdict(advice.after)}
        print_json(advice.result.to_dict() | scores | {"notices": advice.notices})
    else:
        print("\n".join(lines), flush=True)
    options.print_notices(advice.notices)


def _comparison(advice: Advice, mapping: str) -> list[str]:
    from pdes.common.units import format_bytes, format_seconds

    rows = [("", "block", mapping, "change")]
    for title, key, write in (
        ("Predicted runtime", "runtime_s", format_seconds),
        ("Hop-bytes", "hop_bytes", format_bytes),
        ("Busiest link", "busiest_link_bytes", format_bytes),
    ):
        before, after = getattr(advice.before, key), getattr(advice.after, key)
        if before is not None and after is not None:
            change = f"{after / before - 1:+.1%}" if before else ""
            rows.append((title, write(before), write(after), change))
    return table(rows, "<>>>")
