"""`pdes splits`: the ways to divide a language model among GPUs, best first."""

from __future__ import annotations

import argparse
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

from pdes.cli import options
from pdes.cli.printing import print_json, table

if TYPE_CHECKING:
    from pdes.study.splits import RankedSplit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The parameters are those of the llm app, and any size that you give stays fixed. "
        "Try: pdes splits selene --ranks 64 -p model=gpt-22b -p global_batch=64"
    )
    options.add_machine(parser)
    options.add_size_options(parser)
    options.add_model_options(parser)
    options.add_engine_options(parser)
    parser.add_argument(
        "--top",
        type=options.count,
        default=8,
        metavar="N",
        help="simulate the N splits with the best estimates (default 8)",
    )
    parser.add_argument("--all", action="store_true", help="also list the splits not simulated")
    parser.add_argument("--json", action="store_true", help="print every valid split as JSON")


def main(arguments: argparse.Namespace) -> None:
    from pdes.run.launcher import is_root
    from pdes.study.splits import SIZES, rank_splits

    def say(line: str) -> None:
        if is_root() and sys.stderr.isatty():
            print(line, file=sys.stderr, flush=True)

    ranking = rank_splits(
        arguments.machine,
        top=arguments.top,
        say=say,
        workers=arguments.workers,
        sync=arguments.sync,
        **options.scenario_keywords(arguments),
    )
    if not is_root():
        return
    if arguments.json:
        print_json(ranking.best.to_dict() | {"splits": [asdict(one) for one in ranking.splits]})
    else:
        simulated = [split for split in ranking.splits if split.runtime_s]
        rows = [
            [*SIZES, "dp", "Memory", "Estimate", "Time", "Tokens/s", "Peak", "Bubble", "Exposed"]
        ]
        rows += map(_cells, ranking.splits if arguments.all else simulated)
        print("\n".join(table(rows, ">" * len(rows[0]))))
        print(
            f"\nOf {len(ranking.splits):,} valid splits, "
            f"{sum(split.fits for split in ranking.splits):,} fit in memory. "
            f"Simulated: the {len(simulated):,} with the best estimates.",
            flush=True,
        )
    options.print_notices(ranking.best.notices)


def _cells(split: RankedSplit) -> list[str]:
    from pdes.common.units import format_seconds

    cells = [*map(str, split.sizes.values()), str(split.dp), f"{split.memory_bytes / 1e9:,.0f} GB"]
    cells.append(format_seconds(split.estimate_s) if split.fits else "too large")
    if not (split.runtime_s and split.shares):
        return [*cells, "", "", "", "", ""]
    exposed = sum(share for name, share in split.shares.items() if name.startswith("exposed"))
    shares = split.shares["peak"], split.shares.get("pipeline bubble", 0), exposed
    figures = format_seconds(split.runtime_s), f"{split.tokens_per_s:,.0f}"
    return [*cells, *figures, *(f"{share:.1%}" for share in shares)]
