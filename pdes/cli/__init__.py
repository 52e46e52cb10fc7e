"""The `pdes` command: finds the subcommand, and turns failures into exit statuses.

A subcommand is the module of its name in this package, with `add_arguments(parser)` and
`main(arguments)`. Only the one that is asked for is imported.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from pdes import __version__
from pdes.common.outputs import guarding
from pdes.common.startup import idle_blas_quietly, spare_the_collector
from pdes.errors import InputError, PdesError
from pdes.run.launcher import share_failure, taking_part

COMMANDS = {
    "run": "predict a workload's runtime on a machine",
    "sweep": "run many predictions into one table",
    "saturate": "find the load at which a network saturates",
    "design": "find the cheapest network that meets a runtime",
    "plot": "draw a sweep's table",
    "list": "list the bundled machines, apps and traces",
    "show": "describe a machine, an app or a trace",
    "convert": "write a trace or an app in the native format",
    "record": "record a trace of an MPI program",
    "extrapolate": "scale recorded traces up to more ranks",
    "map": "write a placement of ranks for a job launcher",
    "jobs": "predict how jobs slow each other on one machine",
    "splits": "rank the ways to divide a language model among GPUs",
    "calibrate": "fit a machine to benchmark results",
}
OUTPUT_OPTIONS = ("output", "report", "timeline", "links", "plot")
INTERRUPTED = 130


def build_parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pdes",
        description="Predict how long a parallel program takes on a supercomputer.",
        epilog="Try: pdes run bluegene-l ljs --ranks 512",
    )
    parser.add_argument("--version", action="version", version=f"pdes {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(
            name, help=summary, description=description, allow_abbrev=False
        )
        if name == chosen:
            module = import_module(f"pdes.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line, and return its exit status."""
    words = [*(sys.argv[1:] if argv is None else argv)] or ["--help"]
    if argv is None:
        spare_the_collector()
        if words[0] in ("run", "sweep"):  # others start a user's programs, which would inherit it
            idle_blas_quietly()
    if sys.stderr is None:  # or `print` would send notices to the standard output
        sys.stderr = io.StringIO()
    if sys.stdout is None:
        return _fail("the standard output is closed", PdesError.exit_status)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if isinstance(sys.stderr, io.TextIOWrapper):
        # Open MPI 5 can pass a line that comes in pieces on to the standard output.
        sys.stderr.reconfigure(write_through=False, line_buffering=True)
    try:
        arguments = build_parser(words[0]).parse_args(words)
        with taking_part(_works_alone(arguments), words):
            return _run(arguments)
    except SystemExit as stop:
        if isinstance(stop.code, str):
            return _fail(stop.code, PdesError.exit_status)
        return stop.code or 0
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)


def _works_alone(arguments: argparse.Namespace) -> bool:
    """Whether each of a launcher's tasks runs the command for itself, as in a task farm."""
    return getattr(arguments, "workers", 1) == 1 and not getattr(arguments, "local", False)


def _run(arguments: argparse.Namespace) -> int:
    try:
        with guarding(*(getattr(arguments, name, None) for name in OUTPUT_OPTIONS)):
            status = arguments.main(arguments)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:  # the reader has gone, as `head` does
        _flush_or_discard()
        return PdesError.exit_status
    except (PdesError, MemoryError, OSError) as error:
        _flush_or_discard()
        first, is_ours_to_report = share_failure(_for_the_user(error))
        return _fail(str(first), first.exit_status) if is_ours_to_report else first.exit_status


def _for_the_user(error: PdesError | MemoryError | OSError) -> PdesError:
    if isinstance(error, PdesError):
        return error
    if isinstance(error, MemoryError):
        return PdesError("out of memory; try fewer ranks or --fidelity analytic")
    if error.filename is None:
        return PdesError(str(error))
    return InputError(f"{error.filename}: {error.strerror}")


def _flush_or_discard() -> None:
    """Python would complain again about output that cannot be written, when it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, status: int) -> int:
    print(f"pdes: {message}", file=sys.stderr)
    return status
