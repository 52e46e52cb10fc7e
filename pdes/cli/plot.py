"""`pdes plot`: a figure from a sweep's table."""

import argparse
import warnings
from pathlib import Path

from pdes.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", type=Path, metavar="TABLE.csv", help="what `pdes sweep` wrote")
    parser.add_argument(
        "--kind",
        choices=("scaling", "efficiency", "breakdown", "phase", "latency", "pareto"),
        help="default: the one that suits what was swept",
    )
    parser.add_argument("--measured", metavar="FILE.csv", help="times to lay over the predictions")
    parser.add_argument("-x", "--x", metavar="COLUMN", help="for the horizontal axis")
    parser.add_argument("-y", "--y", metavar="COLUMN", help="for the vertical axis")
    parser.add_argument(
        "--scaling", choices=("weak", "strong"), help="default: inferred from the compute per rank"
    )
    parser.add_argument("--title", metavar="TEXT", help="an empty one removes the title")
    options.add_output_option(parser, "FILE", "a .png, .svg or .pdf file", required=True)


def main(arguments: argparse.Namespace) -> None:
    from pdes.study.plot import plot

    names = ("table", "kind", "measured", "x", "y", "scaling", "title", "output")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        plot(**{name: getattr(arguments, name) for name in names})
    options.print_notices(dict.fromkeys(str(warning.message) for warning in caught))
    print(f"Wrote {arguments.output}")
