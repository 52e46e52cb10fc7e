"""`pdes extrapolate`: a trace for more ranks, from one or more small recordings."""

import argparse
import re

from pdes.cli import options
from pdes.cli.convert import save
from pdes.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "traces",
        nargs="+",
        metavar="TRACE",
        help="recordings of one program; those of one size are repeats",
    )
    parser.add_argument(
        "--ranks", type=options.count, required=True, metavar="N", help="size of the new trace"
    )
    parser.add_argument(
        "--scaling",
        type=str.lower,
        choices=("weak", "strong"),
        required=True,
        help="weak: the same work per rank; strong: the same problem (needs two recordings)",
    )
    parser.add_argument(
        "--grid",
        type=extents,
        metavar="AxBxC",
        help="the new process grid, slowest axis first; default: the recording's proportions",
    )
    parser.add_argument(
        "--steps",
        type=options.count,
        default=0,
        metavar="N",
        help="repeat the recorded time step this often; default: as recorded",
    )
    parser.add_argument(
        "-o", "--output", type=options.output_path, required=True, metavar="FILE", help="the result"
    )


def extents(text: str) -> tuple[int, ...]:
    return tuple(map(options.count, re.split("[xX×,]", text)))


def main(arguments: argparse.Namespace) -> None:
    from pdes.workload.extrapolate import extrapolate_trace_files
    from pdes.workload.sources import find_workload, is_app

    output, paths = arguments.output, [find_workload(source) for source in arguments.traces]
    for path in paths:
        if is_app(path):
            raise InputError(f"{path} is an app, which runs at any size: give --ranks to pdes run")
    choices = arguments.ranks, arguments.scaling, arguments.grid, arguments.steps
    save(extrapolate_trace_files(paths, *choices), output)
