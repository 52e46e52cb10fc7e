"""What one run of a benchmark printed, and the names of benchmarks."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypedDict, cast

from pdes.common.units import parse_bytes
from pdes.errors import InputError
from pdes.study.calibrate.benchmarks import COLLECTIVES, PATHS, PATTERNS
from pdes.workload.builder import Device

BENCHMARKS = {
    **{re.sub("[-_]", "", name): name for name in (*PATTERNS, *COLLECTIVES)},
    "latency": "pingpong",
    "bandwidth": "stream",
    "multiplebandwidthmessagerate": "stream",
    "bidirectionalbandwidth": "two-way-stream",
    "pingping": "exchange",
    "sendrecv": "exchange",
    "alltoallpersonalizedexchange": "alltoall",
    "broadcast": "bcast",
}
PATH_NAMES = {"same_socket": "socket", "cross_socket": "node", "same_node": "node"}
PATH_NAMES |= {"intra_node": "node", "inter_node": "network"}
NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?", re.IGNORECASE)

# The cells of a row, by the titles of their columns.
Row = dict[str, str]


class Setting(TypedDict, total=False):
    """How a benchmark was run. Most keys are the fields of a `Curve`."""

    pattern: str
    path: str
    buffer: Device
    ranks: int
    ranks_per_node: int
    window: int
    group_of_rank: tuple[int, ...]
    nodes: int
    pairs: int


class NotUsed(Exception):
    """A table measures something that calibration does not simulate. The message says what."""


@dataclass
class OutputTable:
    """One benchmark's rows, and as much of its setting as the file states."""

    origin: str
    setting: Setting = field(default_factory=Setting)
    rows: list[tuple[int, float]] = field(default_factory=list)
    # Whether a size counts all the blocks of a collective, instead of one.
    is_total: bool = False
    # What the file only suggests. The user's options override it.
    likely: Setting = field(default_factory=Setting)
    notices: list[str] = field(default_factory=list)

    def add_row(self, size: str, seconds: float) -> None:
        if not 0 < seconds < 1e6:
            raise InputError(f"{self.origin}: the time for {size} bytes is {seconds:g} s")
        self.rows.append((parse_bytes(size), seconds))

    def checked_rows(self, rows: list[list[str]], titles: list[str], value: str) -> list[Row]:
        """The rows that start with a number and have one under `value`.

        Other lines are the library's chatter, unless they start as a row does.
        """
        found, index = [], titles.index(value)
        for cells in rows:
            if not cells or not NUMBER.fullmatch(cells[0]):
                continue
            if index < len(cells) <= len(titles) and NUMBER.fullmatch(cells[index]):
                # Of two columns with one title, the first counts.
                found.append(dict(reversed(list(zip(titles, cells, strict=False)))))
            else:
                line = " ".join(cells)[:60]
                self.notices.append(f"{self.origin}: {line!r} is not a whole row, so is not used.")
        return found

    def refuse_wrong_data(self, size: str) -> None:
        raise InputError(f"{self.origin}: the benchmark found wrong data at {size} bytes")


def pattern_named(name: str) -> str | None:
    letters = re.sub("[^a-z]", "", name.lower())
    return BENCHMARKS.get(letters) or BENCHMARKS.get(letters.removesuffix("latency"))


def checked_setting(given: Mapping[str, object]) -> Setting:
    """From a CSV file's cells or the user's options, with each name as a `Curve` spells it."""
    return cast(Setting, {key: _checked(key, str(value).lower()) for key, value in given.items()})


def _checked(key: str, cell: str) -> int | str:
    allowed = {"pattern": (*PATTERNS, *COLLECTIVES), "path": PATHS, "buffer": ("host", "gpu")}
    if key not in allowed:
        if not cell.isdecimal() or not 0 < int(cell[:9]) < 1 << 24:
            raise InputError(f"{key} is {cell!r:.40}, which is not a whole number from 1")
        return int(cell)
    value = pattern_named(cell) if key == "pattern" else PATH_NAMES.get(cell, cell)
    if value not in allowed[key]:
        raise InputError(f"{cell!r:.40} is not one of {', '.join(allowed[key])}")
    return value
