"""The options that several commands share, and how they become arguments of the Python API."""

import argparse
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pdes.errors import InputError
from pdes.model.scenario import FIDELITIES, SYNCS

SCENARIO_OPTIONS = (
    "ranks",
    "nodes",
    "ranks_per_node",
    "fidelity",
    "seed",
    "allocation",
    "mapping",
    "every_step",
)


def count(text: str) -> int:
    """An argparse type: a whole number from 1."""
    if not text.replace("_", "").strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def output_path(text: str) -> Path:
    """An argparse type: a place to write to, checked before the work starts."""
    path = Path(text).expanduser()
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the folder {path.parent} does not exist")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{path} cannot be written")
    return path


def output_file(text: str) -> Path:
    """As `output_path`, for output that cannot be a folder."""
    if os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"{text} is a folder")
    return output_path(text)


def add_output_option(
    parser: argparse.ArgumentParser, metavar: str, purpose: str, required: bool = False
) -> None:
    parser.add_argument(
        "-o", "--output", type=output_file, required=required, metavar=metavar, help=purpose
    )


def add_machine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("machine", metavar="MACHINE", help="a bundled name or a YAML file")


def add_machine_and_workload(parser: argparse.ArgumentParser) -> None:
    add_machine(parser)
    parser.add_argument("workload", metavar="WORKLOAD", help="a bundled name, an app or a trace")


def add_size_options(parser: argparse.ArgumentParser) -> None:
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--ranks", type=count, metavar="N", help="size of the job, in ranks")
    size.add_argument("--nodes", type=count, metavar="N", help="size of the job, in nodes")
    parser.add_argument(
        "--ranks-per-node", type=count, metavar="N", help="default: the machine's node.ranks"
    )


def add_parameter_option(parser: argparse.ArgumentParser) -> None:
    _add_repeated(parser, ("-p", "--param"), "params", "NAME=VALUE", "set a workload parameter")


def add_set_option(parser: argparse.ArgumentParser) -> None:
    _add_repeated(parser, ("--set",), "overrides", "KEY=VALUE", "set a machine key")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Everything that shapes a prediction, apart from the job's size."""
    add_parameter_option(parser)
    add_set_option(parser)
    parser.add_argument(
        "--fidelity",
        metavar="NAME",
        help=f"detail of the network model: {', '.join(FIDELITIES)} or train:N",
    )
    parser.add_argument(
        "--every-step",
        action="store_true",
        default=None,
        help="simulate every step, even those that repeat",
    )
    parser.add_argument("--seed", type=int, metavar="N", help="for all random choices (default 0)")
    parser.add_argument("--allocation", metavar="RULE|FILE", help="which nodes the job gets")
    parser.add_argument("--mapping", metavar="RULE|FILE", help="which of them each rank gets")
    add_plugin_option(parser)


def add_plugin_option(parser: argparse.ArgumentParser) -> None:
    _add_repeated(parser, ("--plugin",), "plugins", "FILE.py", "add routing, topology or algorithm")


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=count, metavar="N", help="processes that simulate")
    parser.add_argument(
        "--sync",
        choices=SYNCS,
        default="optimistic",
        help="how workers keep in step; it never changes the result",
    )


def _add_repeated(
    parser: argparse.ArgumentParser, flags: Sequence[str], name: str, metavar: str, purpose: str
) -> None:
    parser.add_argument(
        *flags, dest=name, action="append", default=[], metavar=metavar, help=purpose
    )


def assignments(texts: Iterable[str], option: str) -> dict[str, str]:
    """Split each NAME=VALUE. Values stay as typed, and the last one for a name wins."""
    values = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or not name.strip():
            raise InputError(f"{option} {text}: write it as NAME=VALUE")
        values[name.strip()] = value.strip()
    return values


def scenario_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `pdes.api.prepare`, from the options that this command has."""
    given = vars(arguments)
    keywords = {name: given[name] for name in SCENARIO_OPTIONS if given.get(name) is not None}
    for name, option in (("params", "-p"), ("overrides", "--set")):
        if name in given:
            keywords[name] = assignments(given[name], option)
    if "plugins" in given:
        keywords["plugins"] = tuple(given["plugins"])
    return keywords


def print_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        print(f"note: {notice}", file=sys.stderr)
