"""Reads a table of an app's measured runs."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from pdes.errors import InputError
from pdes.study.table import AMBIGUOUS, IS_AMBIGUOUS, Row, Sheet, read_sheet

MAX_RUNS = 1000
COUNTS = ("ranks", "ranks_per_node")
OWN_COLUMNS = (*COUNTS, "runtime_s")
PHASE_COLUMN = re.compile("phase_(.+)_s")


@dataclass(frozen=True)
class Run:
    ranks: int
    runtime_s: float
    params: dict[str, object] = field(default_factory=dict)
    ranks_per_node: int | None = None
    origin: str = "a run"
    phases_s: dict[str, float] = field(default_factory=dict)


def read_runs(path: Path) -> list[Run]:
    """Any column but `OWN_COLUMNS` and the phases is a parameter. An empty cell is its default."""
    sheet = read_sheet(path, re.compile(f"runtime_s|{PHASE_COLUMN.pattern}"), "ranks and runtime_s")
    if missing := {"ranks", "runtime_s"} - set(sheet.columns):
        raise InputError(f"{path}: it has no column called {min(missing)}")
    if not 1 <= len(sheet.rows) <= MAX_RUNS:
        raise InputError(f"{path}: it has {len(sheet.rows):,} runs, not 1 to {MAX_RUNS:,}")
    places = (f"{path}, line {line}" for line in sheet.lines)
    return [_run(sheet, row, place) for row, place in zip(sheet.rows, places, strict=True)]


def _run(sheet: Sheet, row: Row, origin: str) -> Run:
    def positive(name: str) -> float:
        value = sheet.number(row.get(name, ""), name)
        if value is None or not 0 < value < math.inf or (name in COUNTS and value % 1):
            kind = "a whole number from 1" if name in COUNTS else "a number of seconds above 0"
            raise InputError(f"{origin}: {name} must be {kind}, not {row.get(name, '')!r:.60}")
        return value

    def parameter(name: str) -> object:
        number = sheet.number(row[name], name) if sheet.decimal_mark == "," else None
        return row[name] if number is None else number

    for name, cell in row.items():
        if AMBIGUOUS.fullmatch(cell) and sheet.number(cell, name) is None:
            raise InputError(f"{origin}: {name} is {cell!r}, which {IS_AMBIGUOUS}")
    others = [name for name in row if row[name] and name not in OWN_COLUMNS]
    params = {name: parameter(name) for name in others if not PHASE_COLUMN.fullmatch(name)}
    phases_s = {
        found[1]: positive(found[0]) for found in map(PHASE_COLUMN.fullmatch, others) if found
    }
    per_node = int(positive("ranks_per_node")) if row.get("ranks_per_node") else None
    return Run(int(positive("ranks")), positive("runtime_s"), params, per_node, origin, phases_s)
