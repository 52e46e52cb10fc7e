"""Reads a CSV file of sizes and times, as one table for each setting in it."""

import re
from pathlib import Path

from pdes.common.units import parse_seconds
from pdes.errors import InputError
from pdes.study.calibrate.output_table import OutputTable, checked_setting
from pdes.study.table import Sheet, plain_title, read_sheet

SIZE_UNITS = {"b": "B", "bytes": "B", "kb": "kB", "kib": "KiB", "mb": "MB", "mib": "MiB"}
SIZE_UNITS |= {"gb": "GB", "gib": "GiB"}
SIZE_COLUMN = re.compile(
    rf"#?_?(?:(?:message|msg|vector)_)?(?:size|bytes)(?:_(?:in_)?({'|'.join(SIZE_UNITS)}))?"
)
TIME_UNITS = {
    short + ending: f"{short}s" for short in ("", "m", "u", "n") for ending in ("s", "sec", "secs")
}
TIME_UNITS |= {"seconds": "s", "milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}
TIME_COLUMN = re.compile(rf"(?!.*_per_)(?:.+_|(?=.*sec))({'|'.join(TIME_UNITS)})|time|latency")
USUAL_TIMES = ("median", "mean", "avg", "time", "latency", "runtime")
SETTING_COLUMNS = {"op": "pattern", "gpus": "ranks", "processes": "ranks"}
SETTING_COLUMNS |= {name: name for name in ("path", "buffer", "ranks", "nodes", "pairs")}


def read_csv_tables(path: Path, column: str | None) -> list[OutputTable]:
    sheet = read_sheet(path, SIZE_COLUMN, "size or bytes, nor a benchmark's own heading")
    names = {plain_title(name): name for name in sheet.columns}
    size = next(names[name] for name in names if SIZE_COLUMN.fullmatch(name))
    time = _time_column(sheet, list(names), column)
    unit = _unit_of(time)
    settings = {SETTING_COLUMNS[name]: names[name] for name in names if name in SETTING_COLUMNS}
    for name in set(sheet.columns) - {size, names[time], *settings.values()}:
        _refuse_mixture(sheet, name, [size, *settings.values()])
    tables: dict[tuple[str, ...], OutputTable] = {}
    for row, line in zip(sheet.rows, sheet.lines, strict=True):
        try:
            cells = {key: row.get(name, "").lower() for key, name in settings.items()}
            setting = checked_setting({key: cell for key, cell in cells.items() if cell})
            table = tables.setdefault(tuple(cells.values()), OutputTable(str(path), setting))
            table.is_total = "vector" in size or "gpus" in names
            if cell := row.get(names[time], ""):
                number = sheet.number(cell, time)
                seconds = parse_seconds(cell if number is None else f"{number} {unit}".strip())
                table.add_row(_size_text(sheet, row.get(size, ""), size), seconds)
        except InputError as error:
            hint = "" if unit or "unit" not in str(error) else f", or call the column {time}_us"
            problem = str(error).removeprefix(f"{path}: ")
            raise InputError(f"{path}, line {line}: {problem}{hint}") from None
    return list(tables.values())


def _unit_of(column: str) -> str:
    """Empty if the name of a column of times has none, and so each cell needs its own."""
    match = TIME_COLUMN.fullmatch(column)
    return TIME_UNITS[match[1]] if match and match[1] else ""


def _size_text(sheet: Sheet, cell: str, column: str) -> str:
    """A count in the column's unit, or else the cell as it is, such as `4 KiB`."""
    count = sheet.number(cell, "bytes") if cell else None
    title = SIZE_COLUMN.fullmatch(plain_title(column))
    return cell if count is None else f"{count} {SIZE_UNITS[title and title[1] or 'b']}"


def _refuse_mixture(sheet: Sheet, name: str, keys: list[str]) -> None:
    """Rows of one size count as repeats, unless some other column says that they differ."""
    seen: dict[tuple[str, ...], str] = {}
    for row in sheet.rows:
        cell = row.get(name, "")
        is_word = cell[:1].isalpha()
        if is_word and seen.setdefault(tuple(row.get(key, "") for key in keys), cell) != cell:
            raise InputError(f"{sheet.origin}: keep the rows with one value in the column {name}")


def _time_column(sheet: Sheet, names: list[str], chosen: str | None) -> str:
    times = [name for name in names if TIME_COLUMN.fullmatch(name)]
    usual = [name for start in USUAL_TIMES for name in times if name.startswith(start)]
    candidates = (
        [name for name in names if name == plain_title(chosen)] if chosen else usual[:1] or times
    )
    if len(candidates) != 1:
        raise InputError(
            f"{sheet.origin}: cannot tell which of {', '.join(sheet.columns)} holds the time; "
            "call it time_us, or name it with --column"
        )
    return candidates[0]
