"""`pdes convert`: a trace, or an app at one size, to the native format."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from pdes.cli import options
from pdes.errors import InputError

if TYPE_CHECKING:
    from pdes.workload.traces import Trace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workload", metavar="WORKLOAD", help="a bundled name, an app or a trace")
    parser.add_argument(
        "-o", "--output", type=options.output_path, required=True, metavar="FILE", help="the result"
    )
    parser.add_argument("--ranks", type=options.count, metavar="N", help="the size of an app's job")
    parser.add_argument("--ranks-per-node", type=options.count, metavar="N", help="for an app")
    parser.add_argument(
        "--machine", help="build an app for this machine; by default it adapts to any machine"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="for an app's random choices")
    options.add_parameter_option(parser)


def main(arguments: argparse.Namespace) -> None:
    from pdes.workload.conversion import convert_app
    from pdes.workload.sources import find_workload, is_app
    from pdes.workload.traces import load_trace

    source, output = arguments.workload, arguments.output
    keywords = options.scenario_keywords(arguments)
    if is_app(source):
        if arguments.ranks is None:
            raise InputError(f"{source} is an app, so it needs --ranks")
        trace = convert_app(source, arguments.machine, **keywords)
    elif keywords["params"] or arguments.machine or keywords.keys() & {"seed", "ranks_per_node"}:
        raise InputError(
            "a trace is converted as it was recorded; give -p, the machine, --seed and "
            "--ranks-per-node to `pdes run`"
        )
    else:
        trace = load_trace(find_workload(source))
    ranks = trace.program.ranks
    if arguments.ranks not in (None, ranks):
        raise InputError(f"{source} has {ranks:,} ranks; `pdes extrapolate` makes other sizes")
    save(trace, output)


def save(trace: "Trace", output: Path) -> None:
    from pdes.common.units import format_bytes
    from pdes.workload.traces import write_trace

    write_trace(trace, output)
    options.print_notices(trace.program.notices)
    print(f"{output}: {trace.program.ranks:,} ranks in {format_bytes(output.stat().st_size)}")
