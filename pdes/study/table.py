"""A sweep's table as a CSV file: its columns, how it is written, and how it is read back."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from pdes.common.text_files import read_text
from pdes.errors import InputError
from pdes.result import CAUSES

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 2
SIZES = ("ranks", "nodes")
COUNTS = (*SIZES, "ranks_per_node")
UNSET = "default"  # for a key that only other rows set
SCALINGS = ("weak", "strong")
BREAKDOWN = (*(f"{cause}_s" for cause in CAUSES), "idle_s")
TOTALS = ("p2p_messages", "p2p_bytes", "messages", "bytes", "packet_hops")
TRAFFIC = ("offered_load", "accepted_load", "mean_latency_s", "p99_latency_s", "mean_hops")
ENGINE = ("workers", "events", "rolled_back", "wall_s")
SAVINGS = ("simulated_share", "skip_error", "train_error")
RANGE = ("low_s", "high_s")
NUMBERS = (
    "runtime_s",
    *RANGE,
    "node_hours",
    "cost",
    "power_w",
    *BREAKDOWN,
    *TOTALS,
    "merit",
    *TRAFFIC,
    "saturated",
    *SAVINGS,
    *ENGINE,
)
TEXTS = (
    "merit_unit",
    "error",
    "notices",
    "sites",
    "digest",
    "params",
    "overrides",
    "plugins",
    "scaling",
)
OUTPUTS = (*NUMBERS, *TEXTS, "version", "format_version", "fingerprint")
SETTINGS = ("ranks_per_node", "fidelity", "allocation", "mapping", "seed", "every_step")
WHOLE = (*COUNTS, "seed")
NAMES = ("machine", "workload", "case", *TEXTS, "version", "fingerprint")

MAX_FILE_BYTES = 1 << 30
MAX_TITLE_LINES = 20
# What a spreadsheet takes for the start of a formula, and the mark that makes it text instead.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
GROUPED = re.compile(r"[1-9]\d{0,2}([,.' \u00a0\u202f])\d{3}(\1\d{3})*")
AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[,.]\d{3}")
IS_AMBIGUOUS = "may be a fraction or thousands; write it with more or fewer digits"
DECIMAL = re.compile(r"[\d,. \u00a0\u202f]*?([,.])(\d{1,2}|\d{4,}|\d+[eE][-+]?\d+)|0([,.])\d+")
SUMMARIES = ("total", "sum", "average", "mean")

Row = dict[str, str]


def header(labels: Collection[str]) -> list[str]:
    """What was swept comes first, then the results, then what is needed to repeat a row."""
    sizes = ("nodes", "ranks") if "nodes" in labels else ("ranks", "nodes")
    first = ["machine", "workload", *sizes, *labels, *NUMBERS, *SETTINGS, *OUTPUTS]
    return list(dict.fromkeys(first))


def notices_of(row: Row) -> list[str]:
    return [notice for notice in row.get("notices", "").split(" | ") if notice]


def csv_line(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(
        f"'{cell}" if cell.startswith(FORMULA_STARTS) and not NUMBER.fullmatch(cell) else cell
        for cell in cells
    )
    return line.getvalue().removesuffix("\r\n") + "\n"


def csv_text(columns: Sequence[str], rows: Iterable[Row]) -> str:
    return csv_line(columns) + "".join(csv_line(row.get(c, "") for c in columns) for row in rows)


@dataclass(frozen=True)
class Sheet:
    """The cells of a CSV file, as text."""

    origin: str
    columns: list[str]
    rows: list[Row]
    # Where each row is in the file.
    lines: Sequence[int]
    # Empty if no cell shows which mark the file uses.
    decimal_mark: str = "."

    def frame(self, numbers: Iterable[str] = NUMBERS) -> pd.DataFrame:
        """Columns that hold only numbers become numeric, and those named here have to."""
        import pandas as pd

        required = {*numbers, *WHOLE}
        return pd.DataFrame({name: self._values(name, name in required) for name in self.columns})

    def _values(self, name: str, is_required: bool) -> Sequence[str | float | None]:
        cells = [row.get(name, "") for row in self.rows]
        if name in NAMES:
            return cells
        numbers = {cell: self.number(cell, name) for cell in set(cells)}
        values = [numbers[cell] for cell in cells]
        if None not in values:
            return values
        if not is_required:
            return cells
        bad = values.index(None)
        problem = IS_AMBIGUOUS if AMBIGUOUS.fullmatch(cells[bad]) else "is not a plain number"
        raise InputError(
            f"{self.origin}, line {self.lines[bad]}: {name} is {cells[bad]!r:.60}, which {problem}"
        )

    def number(self, cell: str, name: str) -> float | None:
        """A cell of the column `name`: NaN if it is empty, and None if it is not a number."""
        if cell.lower() in ("", "nan", "na", "n/a", "#n/a"):
            return float("nan")
        if AMBIGUOUS.fullmatch(cell):
            if name in (*WHOLE, *TOTALS, "events"):
                return int(cell[:-4] + cell[-3:])
            if not self.decimal_mark:
                return None
        mark = self.decimal_mark or "."
        whole, point, fraction = cell.partition(mark)
        if grouped := GROUPED.fullmatch(whole):
            whole = whole.replace(grouped[1], "")
        plain = whole + "." * len(point) + fraction
        if not NUMBER.fullmatch(plain):
            return None
        return int(plain) if plain.isdecimal() else float(plain)


def read_sheet(path: Path, wanted: re.Pattern[str], expected: str) -> Sheet:
    """The header is the first row with a `wanted` name, which `expected` puts into words."""
    text = read_text(path, MAX_FILE_BYTES, save_as="CSV UTF-8")
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        filled = (cells for cells in reader if any(map(str.strip, cells)))
        try:
            for cells in islice(filled, MAX_TITLE_LINES):
                names = [_column_name(cell, wanted) for cell in cells]
                if sum(map(bool, names)) > 1 and any(map(wanted.fullmatch, names)):
                    numbered = [(reader.line_num, cells) for cells in filled]
                    return _sheet(str(path), names, numbered, delimiter)
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: not CSV: {error}") from None
    raise InputError(f"{path}: found no header row with {expected}")


def _sheet(
    origin: str, names: list[str], numbered: list[tuple[int, list[str]]], delimiter: str
) -> Sheet:
    columns = [name for name in names if name]
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise InputError(f"{origin}: there are two columns called {repeated[0]}")
    rows = {}
    for line, cells in numbered:
        if any(map(str.strip, cells[len(names) :])):
            raise InputError(f"{origin}, line {line}: more cells than the header has")
        row = {name: _text(cell) for name, cell in zip(names, cells, strict=False) if name}
        is_comment = cells[0].startswith("#") and len(cells) < len(names)
        is_summary = cells[0].strip().lower() in SUMMARIES and not row.get("fingerprint")
        if not (is_comment or is_summary):
            rows[line] = row
    mark = "." if delimiter == "," else _decimal_mark(rows.values())
    return Sheet(origin, columns, list(rows.values()), list(rows), mark)


def _decimal_mark(rows: Iterable[Row]) -> str:
    """In a file whose cells are not separated by commas, either mark may be in use."""
    cells = (cell for row in rows for name, cell in row.items() if name not in NAMES)
    return next((found[1] or found[3] for found in map(DECIMAL.fullmatch, cells) if found), "")


def _text(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(FORMULA_STARTS) else cell


def plain_title(cell: str) -> str:
    """`Runtime (s)` is `runtime_s`."""
    name = re.sub("[\u00b5\u03bc]", "u", cell.lower())
    return re.sub(r"[\s()\[\]]+", "_", name).strip("_")


def _column_name(cell: str, wanted: re.Pattern[str]) -> str:
    """Known names are put in their plain form, and others stay as they are."""
    name = plain_title(_text(cell))
    return name if name in header(["case"]) or wanted.fullmatch(name) else _text(cell)


def read_table(path: Path) -> pd.DataFrame:
    sheet = read_sheet(path, re.compile("runtime_s"), "runtime_s, as `pdes sweep` writes")
    table = sheet.frame([*NUMBERS, "format_version"])
    if "format_version" in table and (table["format_version"] > FORMAT_VERSION).any():
        raise InputError(f"{path}: written by a newer pdes, in a format that this one cannot read")
    return table
