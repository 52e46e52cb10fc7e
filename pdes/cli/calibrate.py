"""`pdes calibrate`: fit a machine to benchmark results, or an app to its measured runs."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from pdes.cli import options
from pdes.cli.printing import table
from pdes.errors import InputError

if TYPE_CHECKING:
    from pdes.study.calibrate import Residuals

SETTINGS = ("pattern", "path", "buffer", "ranks", "ranks_per_node")
MOST_ROWS = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "machine",
        metavar="MACHINE",
        nargs="?",
        default="fat-tree",
        help="the machine to start from (with --local, by default fat-tree)",
    )
    parser.add_argument(
        "files", metavar="MEASUREMENT", nargs="*", help="OSU, IMB or nccl-tests output, or a CSV"
    )
    options.add_output_option(parser, "FILE.yaml", "the machine file to write", required=True)
    parser.add_argument("--local", action="store_true", help="measure this machine's MPI")
    options.add_set_option(parser)
    options.add_parameter_option(parser)
    runs = parser.add_argument_group("to fit an app or a trace to a CSV of ranks and runtime_s")
    runs.add_argument("--app", metavar="APP", help="a bundled name, an app or a trace")
    runs.add_argument(
        "--fit",
        action="append",
        metavar="NAME",
        help="default: efficiencies and times",
    )
    unsaid = parser.add_argument_group("for settings that the files do not state")
    unsaid.add_argument("--path", choices=("socket", "node", "network"), help="default: network")
    unsaid.add_argument("--buffer", choices=("host", "gpu"), help="default: host")
    unsaid.add_argument("--op", dest="pattern", metavar="NAME", help="default: pingpong")
    unsaid.add_argument("--ranks", type=options.count, metavar="N", help="that ran a collective")
    unsaid.add_argument(
        "--ranks-per-node",
        type=options.count,
        metavar="N",
        help="default: 1, or with --app node.ranks",
    )
    unsaid.add_argument("--column", metavar="NAME", help="a CSV file's column of times")


def main(arguments: argparse.Namespace) -> None:
    from pdes.run.launcher import is_root
    from pdes.study.calibrate import calibrate

    if arguments.app:
        return _fit_app(arguments)
    if arguments.params or arguments.fit:
        raise InputError("-p and --fit would have no effect without --app")
    if not arguments.files and not arguments.local:
        raise InputError("give a machine and then files of results, or --local")
    calibration = calibrate(
        arguments.machine,
        arguments.files,
        local=arguments.local,
        overrides=options.assignments(arguments.overrides, "--set"),
        column=arguments.column,
        **{name: getattr(arguments, name) for name in SETTINGS},
    )
    if not is_root():
        return
    calibration.save(arguments.output)
    for residuals in calibration.residuals:
        print(f"{residuals.curve.origin}: {residuals.curve.title}", *_rows(residuals), sep="\n")
    print(f"\n{calibration.machine.validation}\nWrote {arguments.output}.", flush=True)
    options.print_notices(calibration.notices)


def _fit_app(arguments: argparse.Namespace) -> None:
    from pdes.common.units import format_seconds
    from pdes.run.launcher import is_root
    from pdes.study.calibrate.apps import calibrate_app

    for name in ("local", "column", "pattern", "path", "buffer", "ranks"):
        if getattr(arguments, name):
            raise InputError(f"--{name.replace('pattern', 'op')} would have no effect with --app")
    if len(arguments.files) != 1:
        raise InputError("with --app, give a machine and then one CSV file of ranks and runtime_s")
    calibration = calibrate_app(
        arguments.machine,
        arguments.files[0],
        arguments.app,
        fit=arguments.fit or (),
        **options.scenario_keywords(arguments),
    )
    if not is_root():
        return
    calibration.save(arguments.output)
    fit = calibration.fit
    runs = [
        (
            f"{run.ranks:,}",
            *map(format_seconds, (run.runtime_s, s)),
            f"{s / run.runtime_s - 1:+.1%}",
        )
        for run, s in zip(fit.runs, fit.fitted_s, strict=True)
    ]
    values = [(e.name, str(e.value), str(e.standard_error or ""), e.remark) for e in fit.estimates]
    print(*table([("ranks", "measured", "fitted", "residual"), *runs], ">>>>"), "", sep="\n")
    print(*table([("parameter", "value", "standard error", ""), *values], "<>><"), sep="\n")
    print(f"\nWrote {arguments.output}, with these values under apps.{fit.app}.", flush=True)
    options.print_notices(calibration.notices)


def _rows(residuals: Residuals) -> list[str]:
    from pdes.common.units import format_bytes, format_seconds

    curve = residuals.curve
    columns = zip(curve.sizes, curve.seconds, residuals.after_s, residuals.before_s, strict=True)
    rows = [
        (
            format_bytes(int(size)),
            *map(format_seconds, (measured_s, after_s)),
            *(f"{seconds / measured_s - 1:+.1%}" for seconds in (after_s, before_s)),
        )
        for size, measured_s, after_s, before_s in columns
    ]
    shown = rows[:: -(-len(rows) // MOST_ROWS)]
    return table([("size", "measured", "fitted", "residual", "before"), *shown], ">>>>>")
