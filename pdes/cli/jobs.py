"""`pdes jobs`: several jobs at once, each with its slowdown."""

import argparse
import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, NoReturn, cast

from pdes.cli import options
from pdes.cli.printing import print_json, table
from pdes.errors import InputError

if TYPE_CHECKING:
    from pdes.study.neighbours import JobKeys


class JobParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Try: pdes jobs fat-tree 'halo --nodes 64' 'fft --nodes 64 --start 1ms'"
    options.add_machine(parser)
    parser.add_argument(
        "jobs",
        nargs="+",
        metavar="JOB",
        help="in quotes: a workload, and any of --ranks, --nodes, -p, --allocation, --mapping, "
        "--start TIME and --name NAME. Outside the quotes, options hold for every job",
    )
    options.add_size_options(parser)
    options.add_model_options(parser)
    options.add_engine_options(parser)
    parser.add_argument("--json", action="store_true", help="print the whole result as JSON")


def main(arguments: argparse.Namespace) -> None:
    from pdes.common.units import format_seconds
    from pdes.run.launcher import is_root
    from pdes.study.neighbours import simulate_jobs

    outcome = simulate_jobs(
        arguments.machine,
        [_read_job(text) for text in arguments.jobs],
        workers=arguments.workers,
        sync=arguments.sync,
        progress=True,
        **options.scenario_keywords(arguments),
    )
    if not is_root():
        return
    if arguments.json:
        print_json(outcome.together.to_dict() | {"jobs": [asdict(job) for job in outcome.jobs]})
    else:
        rows = [["Job", "Ranks", "Nodes", "Start", "Runtime", "Alone", "Slowdown"]]
        for job in outcome.jobs:
            times = map(format_seconds, (job.start_s, job.runtime_s, job.alone_s))
            rows.append(
                [job.name, f"{job.ranks:,}", f"{job.nodes:,}", *times, f"{job.slowdown:.3f}x"]
            )
        print("\n".join(table(rows, "<>>>>>>")), flush=True)
    options.print_notices(outcome.together.notices)


def _read_job(text: str) -> "JobKeys":
    parser = JobParser(add_help=False, allow_abbrev=False)
    parser.add_argument("workload")
    for flag in ("--ranks", "--nodes"):
        parser.add_argument(flag, type=options.count)
    for flag in ("--allocation", "--mapping", "--start", "--name"):
        parser.add_argument(flag)
    options.add_parameter_option(parser)
    try:
        job = vars(parser.parse_args(shlex.split(text)))
    except ValueError as error:
        raise InputError(f"job {text!r}: {error}") from None
    job["params"] = options.assignments(job["params"], "-p")
    return cast("JobKeys", {key: value for key, value in job.items() if value})
