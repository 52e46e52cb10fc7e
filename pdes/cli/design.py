"""`pdes design`: the cheapest network that meets a runtime."""

from __future__ import annotations

import argparse
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from pdes.cli import options
from pdes.cli.printing import WIDTH, print_json, section, table
from pdes.errors import PdesError

if TYPE_CHECKING:
    from pdes.study.design import Outcome

MAX_FAILURES_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, metavar="DESIGN.yaml", help="the node, workloads, choices and limits"
    )
    parser.add_argument(
        "--every-design", action="store_true", help="simulate all the designs, and prune none"
    )
    parser.add_argument(
        "--workers", type=options.count, metavar="N", help="processes that simulate"
    )
    parser.add_argument("--json", action="store_true", help="print the answer and table as JSON")
    options.add_output_option(
        parser,
        "FILE.csv",
        "write the table, the runs and machine files",
    )


def main(arguments: argparse.Namespace) -> None:
    from pdes.study.design import front_folder, run_design, runs_path
    from pdes.study.sweep import say_on_stderr

    output = arguments.output
    outcome = run_design(
        arguments.file, output, arguments.workers, arguments.every_design, say_on_stderr
    )
    if outcome is None:
        return
    if arguments.json:
        print_json(_data(outcome))
    else:
        print("\n".join(_summary(outcome)))
        if output:
            print(f"Wrote {output}, {runs_path(output)} and {front_folder(output)}/")
    options.print_notices(outcome.notices)
    if failures := outcome.failures:
        count = f"{len(failures)} designs failed with a routing rule, and are left off the front:"
        raise PdesError("\n  ".join([count, *failures[:MAX_FAILURES_SHOWN]]))


def _data(outcome: Outcome) -> dict[str, object]:
    findings, frame = outcome.findings, outcome.frame()
    return {
        "verdict": findings.verdict(),
        "meets_limits": not findings.answer.breaks(findings.limits),
        "simulations": findings.search.simulations,
        "simulations_of_all": len(findings.search.candidates) * len(findings.search.jobs),
        "designs": frame.astype(object).where(frame.notna(), None).to_dict("records"),
    }


def _summary(outcome: Outcome) -> list[str]:
    from pdes.study.costing import ESTIMATE
    from pdes.study.design.front_table import ALIGNMENT, front_table

    findings, search = outcome.findings, outcome.findings.search
    paragraphs = [findings.verdict(), findings.level_text(), findings.shares_text()]
    effort = (
        f"The search of {len(outcome.rows):,} designs took {search.simulations:,} simulations, "
        f"including {search.bound_runs:,} for bounds. Every design with every rule takes "
        f"{len(search.candidates) * len(search.jobs):,}."
    )
    caveat = f" Costs are {ESTIMATE}." if findings.answer.design.bill.is_estimate else ""
    return [
        "\n\n".join(textwrap.fill(text, WIDTH, break_on_hyphens=False) for text in paragraphs),
        *section("The front", table(front_table(outcome.frame()), ALIGNMENT)),
        "",
        textwrap.fill(effort + caveat, WIDTH),
    ]
