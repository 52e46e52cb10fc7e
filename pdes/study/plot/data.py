"""Works out from a table what was swept, and puts its columns and values into words."""

import json
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import pandas as pd

from pdes.common import units
from pdes.common.names import nearest
from pdes.errors import InputError
from pdes.study.style import CAUSE_LABELS, format_number, format_time
from pdes.study.table import COUNTS, OUTPUTS, SCALINGS, SETTINGS, SIZES, UNSET

WORDS = {
    **{name: label[0].upper() + label[1:] for name, label in CAUSE_LABELS.items()},
    "runtime_s": "Predicted runtime",
    "mean_latency_s": "Mean packet latency",
    "p99_latency_s": "99th-percentile packet latency",
    "offered_load": "Offered load (share of injection bandwidth)",
    "accepted_load": "Accepted load",
    "node_hours": "Node-hours",
    "power_w": "Power (W)",
    "n": "n",
}
Cell = str | float
QUANTITIES: tuple[tuple[Callable[[Cell], float], Callable[[float], str]], ...] = (
    (units.parse_bytes, units.format_bytes),
    (units.parse_seconds, format_time),
    (units.parse_bandwidth, units.format_bandwidth),
    (units.parse_flops, units.format_flops),
)
# Values of these speak for themselves in a legend.
SELF_EXPLAINING = ("machine", "workload", "case")
FLAGS = {"true": "on", "false": "off"}
WORD = re.compile(r"[a-z][a-z0-9-]*", re.IGNORECASE)
# Compute per rank goes as ranks to the power 0 in weak scaling, and nearly -1 in strong.
WEAK_EXPONENT = -0.2


@dataclass(frozen=True)
class Scale:
    """How the cells of a numeric column are read, and how its numbers are written."""

    read: Callable[[Cell], float]
    write: Callable[[float], str]


@dataclass(frozen=True)
class Data:
    """The finished rows of a sweep."""

    rows: pd.DataFrame
    # The columns that were swept, apart from the seed.
    axes: list[str]
    _scales: dict[str, Scale | None] = field(default_factory=dict)

    def require(self, name: str, purpose: str) -> str:
        """The column that the user means by `name`."""
        for found in self.rows:
            if str(found).lower() == name.lower() and self.rows[found].notna().any():
                return str(found)
        hint = nearest(name, [str(c) for c in self.rows if self.rows[c].notna().any()])
        raise InputError(f"{purpose} needs the column {name}, which is missing or empty.{hint}")

    def scale(self, name: str) -> Scale | None:
        """None for a column of names."""
        if name not in self._scales:
            self._scales[name] = self._find_scale(name)
        return self._scales[name]

    def _find_scale(self, name: str) -> Scale | None:
        cells = self.rows[name].dropna().unique()
        if pd.api.types.is_bool_dtype(self.rows[name]):
            return None
        if pd.api.types.is_numeric_dtype(self.rows[name]):
            if name.endswith("_s"):
                return Scale(float, format_time)
            if name == "merit" and self.fixed("merit_unit") == "flop/s":
                return Scale(float, units.format_flops)
            if name == "size" or name.endswith("bytes"):
                return Scale(units.SIZE.parse, units.format_bytes)
            return Scale(float, format_number)
        for read, write in QUANTITIES if name not in SELF_EXPLAINING else ():
            with suppress(InputError):
                for cell in cells:
                    read(cell)
                return Scale(read, write)
        return None

    def numbers(self, rows: pd.DataFrame, name: str) -> pd.Series:
        scale = self.scale(name)
        if scale is None:
            raise InputError(f"{name} holds names, and this axis needs numbers")
        return rows[name].map(scale.read, na_action="ignore").astype(float)

    def values(self, name: str) -> list[Cell]:
        """Numbers in their order, and names in the table's."""
        cells, scale = list(self.rows[name].unique()), self.scale(name)
        return sorted(cells, key=scale.read) if scale else cells

    def count_groups(self, names: Sequence[str]) -> int:
        return self.rows.groupby(list(names)).ngroups if names else 1

    def groups(self, names: Sequence[str]) -> list[tuple[dict[str, Cell], pd.DataFrame]]:
        """The rows for each combination of these columns, in the order of their values."""
        if not names:
            return [({}, self.rows)]
        places = [pd.Index(self.values(name)).get_indexer(self.rows[name]) for name in names]
        parts = (rows for _, rows in self.rows.groupby(places))
        return [({name: rows[name].iloc[0] for name in names}, rows) for rows in parts]

    def text(self, name: str, value: Cell) -> str:
        scale = self.scale(name)
        return scale.write(scale.read(value)) if scale else str(value)

    def describe(self, key: dict[str, Cell]) -> str:
        """Such as "summit, 96 ranks, random mapping"."""
        phrases = []
        for name, value in key.items():
            text, noun = self.text(name, value), self.noun(name)
            if name in SELF_EXPLAINING:
                phrases.append(text)
            elif text.lower() in FLAGS:
                phrases.append(f"{noun} {FLAGS[text.lower()]}")
            elif name in COUNTS or WORD.fullmatch(text):
                phrases.append(f"{text} {noun}")
            else:
                phrases.append(f"{noun} = {text}")
        return ", ".join(phrases)

    def noun(self, name: str) -> str:
        """`network.link.latency` is "link latency"."""
        return re.sub(r"[._]", " ", re.sub(r"^(network|params)\.", "", name))

    def axis_label(self, name: str) -> str:
        if name == "merit" and "merit_unit" in self.rows:
            return "Predicted " + " or ".join(map(str, self.rows["merit_unit"].unique()))
        return WORDS.get(name) or _capitalised(self.noun(name))

    def fixed(self, name: str) -> Cell | None:
        """The value that a column has in every row, if it has one."""
        cells = self.rows[name].unique() if name in self.rows else []
        return cells[0] if len(cells) == 1 else None

    def subject(self) -> str:
        return " on ".join(str(name) for name in map(self.fixed, ("workload", "machine")) if name)


def titled(what: str | None, about: str) -> str:
    return ": ".join(filter(None, [what, about]))


def _capitalised(text: str) -> str:
    return "MPI" + text[3:] if text.startswith("mpi ") else text[:1].upper() + text[1:]


def understand(table: pd.DataFrame) -> Data:
    if "runtime_s" not in table:
        raise InputError("the table has no column runtime_s, as a sweep's has")
    rows = table[table["runtime_s"].notna()].reset_index(drop=True)
    if rows.empty:
        raise InputError("the table has no finished points")
    if "scaling" in rows:
        rows["scaling"] = rows["scaling"].astype("string").fillna("")
    unswept = _unswept_settings(rows)
    axes: list[str] = []
    distinct = 1
    # A column is an axis if it tells rows apart that those before it do not.
    everything = rows.assign(**unswept)
    for name in [*_candidates(rows), *unswept]:
        if (count := everything.groupby([*axes, name], dropna=False).ngroups) > distinct:
            axes, distinct = [*axes, name], count
    rows = everything[[*rows, *(name for name in axes if name in unswept)]]
    for name in axes:
        if rows[name].isna().any():
            raise InputError(f"{name} is empty in some rows of the table, and not in others")
    return Data(rows, [name for name in axes if name != "seed"])


def _candidates(rows: pd.DataFrame) -> list[str]:
    """The columns that may have been swept: what was asked for before what followed from it."""
    names = [str(name) for name in rows if name not in OUTPUTS]
    swept = {str(name) for name in rows.loc[:, :"runtime_s"]} | set(SELF_EXPLAINING)  # type: ignore[misc]
    own = [name for name in names if name in swept and name not in SIZES]
    own.sort(key=lambda name: name != "case")  # its name stands for whatever a case changes
    # With `--nodes` on several machines it is the ranks that differ, and the other way round.
    sizes = sorted((name for name in names if name in SIZES), key=lambda name: rows[name].nunique())
    settings = [name for name in ("seed", *SETTINGS) if name in rows]
    scaling = ["scaling"] if "scaling" in rows else []
    return list(dict.fromkeys([*own, *scaling, *sizes, *settings, *names]))


def _unswept_settings(rows: pd.DataFrame) -> dict[str, list[Cell]]:
    """Settings with no column of their own, which may differ if the table joins several sweeps."""
    columns: dict[str, list[Cell]] = {}
    for source in ("overrides", "params"):
        with suppress(KeyError, TypeError, ValueError):
            settings = [dict(json.loads(cell)) for cell in rows[source]]
            for name in dict.fromkeys(name for row in settings for name in row):
                values = [row.get(name, UNSET) for row in settings]
                is_numeric = all(isinstance(value, int | float) for value in values)
                columns[name] = values if is_numeric else [*map(str, values)]
    return {name: cells for name, cells in columns.items() if name not in rows}


def scaling_of(rows: pd.DataFrame, size: str) -> str | None:
    """Whether one series is weak or strong scaling, from how its compute per rank changes."""
    if "scaling" in rows and rows["scaling"].iloc[0] in SCALINGS:
        return str(rows["scaling"].iloc[0])
    if size not in SIZES or "compute_s" not in rows:
        return None
    compute = rows.groupby(size)["compute_s"].mean()
    if len(compute) < 2 or not (compute > 0).all():
        return None
    exponents = compute.map(math.log).diff() / compute.index.to_series().map(math.log).diff()
    # Fixed costs may flatten the end of a strong series, so one steep step is enough.
    if exponents.min() <= WEAK_EXPONENT:
        return "strong"
    # If they flatten all of it, the figure of merit still shows that the total work is constant.
    work = rows["merit"] * rows["runtime_s"] if "merit" in rows else pd.Series()
    return "strong" if _is_level(work) and not _is_level(compute) else "weak"


def _is_level(values: pd.Series) -> bool:
    return bool(values.max() < 1.05 * values.min())


def parameters_of(rows: pd.DataFrame) -> dict[str, Cell]:
    """The settings and workload parameters of a series, by lower-case name."""
    first = rows.iloc[0]
    values: dict[str, Cell] = {}
    with suppress(KeyError, TypeError, ValueError):
        values |= json.loads(first["params"])
    values |= {name: first[name] for name in rows if name not in OUTPUTS}
    return {str(name).lower(): value for name, value in values.items()}
