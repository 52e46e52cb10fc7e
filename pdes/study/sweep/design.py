"""What a sweep asks for: the keys that are fixed, those that vary, and the points that they give.

A key is an option such as `ranks`, a machine key such as `network.routing`, or else a workload
parameter. `params.` before a name makes it a parameter whatever it is called.
"""

import json
import math
import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any

from pdes.errors import InputError
from pdes.machine.load import load_machine
from pdes.machine.schema import Machine
from pdes.study.table import COUNTS, OUTPUTS, SCALINGS, SETTINGS, SIZES, UNSET

MAX_POINTS = 100_000
OPTIONS = (
    "machine",
    "workload",
    *COUNTS,
    "fidelity",
    "seed",
    "allocation",
    "mapping",
    "every_step",
    "critical_path",
)
CASE, RUNS = "case", "runs"
PARAMETER, MACHINE_KEY = "params.", "set."


@dataclass(frozen=True, eq=False)
class Point:
    """One prediction of a sweep."""

    # By full key: an option, "params.NAME" or "set.KEY".
    values: dict[str, Any]
    # By column: the machine, the workload, and every key that varies.
    labels: dict[str, str]
    # The labels that tell it from the other points.
    name: str
    plugins: tuple[str, ...]
    # If set, the workload is a tuple of recordings to extrapolate.
    scaling: str | None

    def section(self, prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): v for k, v in self.values.items() if k.startswith(prefix)}


@dataclass
class Study:
    """Every combination of the choices, once for each case."""

    # By full key. A key with one value is fixed.
    choices: dict[str, list[object]] = field(default_factory=dict)
    # Keys that get a column of their own, even with one value.
    shown: list[str] = field(default_factory=list)
    cases: dict[str, dict[str, object]] = field(default_factory=dict)
    plugins: tuple[str, ...] = ()
    scaling: str | None = None
    # If there are any, they are all that runs. Each has this study's choices, and then its own.
    programs: dict[str, "Study"] = field(default_factory=dict)
    runs: int = 1  # how often each of a program's points would be run on the real machine

    def add(self, **keywords: Any) -> "Study":
        """Take the keywords of `pdes.sweep`. Each replaces an earlier value for its key."""
        for program in self.programs.values():
            program.add(**keywords)
        fixed = {PARAMETER + k: v for k, v in (keywords.pop("params", None) or {}).items()}
        fixed |= {MACHINE_KEY + k: v for k, v in (keywords.pop("overrides", None) or {}).items()}
        varied = {full_key(k): v for k, v in (keywords.pop("vary", None) or {}).items()}
        for name, case in (keywords.pop("cases", None) or {}).items():
            self.cases[str(name)] = {full_key(key): value for key, value in case.items()}
        self.plugins += tuple(map(os.fspath, as_list(keywords.pop("plugins", None) or [])))
        self.scaling = keywords.pop("scaling", None) or self.scaling
        options = {key: value for key, value in keywords.items() if value is not None}
        if unknown := options.keys() - set(OPTIONS):
            raise InputError(f"a sweep has no option {min(unknown)}; use params, overrides or vary")
        if both := varied.keys() & (fixed | options):
            raise InputError(f"{column(min(both))} is both set and varied")
        if (options | varied).keys() & SIZES:
            self.choices = {k: v for k, v in self.choices.items() if k not in SIZES}
        self.choices |= {key: [value] for key, value in fixed.items()}
        self.choices |= {key: as_list(values) for key, values in (options | varied).items()}
        self.shown += varied
        return self

    def add_program(self, name: str, runs: object = 1, **keywords: Any) -> None:
        program = deepcopy(replace(self, programs={}, runs=_whole_number(RUNS, runs)))
        self.programs[name] = program.add(**keywords)
        if len(program._choices().get("workload", [])) != 1:
            raise InputError("it needs one workload, or recordings of one and a scaling")

    @property
    def axes(self) -> list[str]:
        """The columns that tell the points apart."""
        if self.programs:
            axes = [axis for program in self.programs.values() for axis in program.axes]
            return list(dict.fromkeys(["workload", *axes]))
        keys = [key for key, values in self._choices().items() if len(values) > 1]
        return [*map(column, keys), *([CASE] if len(self.cases) > 1 else [])]

    @property
    def compares_routing(self) -> bool:
        """Whether it compares routing rules at a fidelity that is ours to choose."""
        if self.programs:
            return any(program.compares_routing for program in self.programs.values())
        rules = [case.get("set.network.routing") for case in self.cases.values()]
        is_varied = len(self.choices.get("set.network.routing", [])) > 1 or len(set(rules)) > 1
        return is_varied and "fidelity" not in self.choices

    def points(self) -> list[Point]:
        if self.programs:
            return self._points_of_programs()
        choices = self._choices()
        self._check(choices)
        axes = self.axes
        named = {key: _labelled(key, values) for key, values in choices.items()}
        shown = {"machine", "workload", *self.shown, *(k for k in named if len(named[k]) > 1)}
        defaults = {"fidelity": "packet"} if self.compares_routing else {}
        points = []
        for case, changes in (self.cases or {"": {}}).items():
            own = {key: _labelled(key, [value])[0] for key, value in changes.items()}
            for combination in product(*named.values()):
                chosen = dict(zip(named, combination, strict=True)) | own
                labels = {column(key): chosen[key][0] for key in chosen if key in shown}
                labels |= {CASE: case} if self.cases else {}
                values = defaults | {key: value for key, (_, value) in chosen.items()}
                name = ", ".join(f"{axis}={labels[axis]}" for axis in axes) or labels["workload"]
                points.append(Point(values, labels, name, self.plugins, self.scaling))
        return points

    def _points_of_programs(self) -> list[Point]:
        """All get the same columns, and a program's name stands for its workload."""
        points = []
        for name, program in self.programs.items():
            try:
                own = program.points()
            except InputError as error:
                raise InputError(f"program {name}: {error}") from None
            for point in own:
                labels = point.labels | {"workload": name, RUNS: str(program.runs)}
                title = f"{name}, {point.name}" if program.axes else name
                points.append(replace(point, labels=labels, name=title))
        if len(points) > MAX_POINTS:
            raise InputError(f"the sweep has {len(points):,} points; the limit is {MAX_POINTS:,}")
        # Every row has its size and settings, whether or not they were varied.
        names = (name for point in points for name in point.labels)
        unset = {name: UNSET for name in names if name not in (*COUNTS, *SETTINGS)}
        return [replace(point, labels=unset | point.labels) for point in points]

    def _choices(self) -> dict[str, list[object]]:
        if self.scaling and "workload" in self.choices:
            return self.choices | {"workload": [tuple(self.choices["workload"])]}
        return self.choices

    def _check(self, choices: dict[str, list[object]]) -> None:
        if self.scaling not in (None, *SCALINGS):
            raise InputError(f"scaling is weak or strong, not {self.scaling}")
        count = math.prod(map(len, choices.values())) * max(len(self.cases), 1)
        if count > MAX_POINTS:
            raise InputError(f"the sweep has {count:,} points; the limit is {MAX_POINTS:,}")
        for name, case in (self.cases or {"": {}}).items():
            given = choices.keys() | case.keys()
            if missing := {"machine", "workload"} - given:
                raise InputError(f"the sweep needs a {min(missing)}")
            if given >= set(SIZES):
                raise InputError("give the job's size as ranks or as nodes, not both")
            if varied := [key for key in case if len(choices.get(key, [])) > 1]:
                raise InputError(f"{column(varied[0])} is both varied and set by the case {name}")


def as_list(values: object) -> list[Any]:
    if isinstance(values, Iterable) and not isinstance(values, str | Mapping | Machine):
        return list(values)
    return [values]


def full_key(name: str) -> str:
    name = name.strip()
    if (option := name.replace("-", "_")) in OPTIONS:
        return option
    if name.startswith(PARAMETER):
        return name
    return (MACHINE_KEY if "." in name or name in ("node", "network", "mpi") else PARAMETER) + name


def column(key: str) -> str:
    """A key's short name, unless that would be taken for something else."""
    name = key.removeprefix(PARAMETER).removeprefix(MACHINE_KEY)
    return key if name.lower() in (*OPTIONS, *OUTPUTS, CASE, RUNS) else name


def _labelled(key: str, values: list[object]) -> list[tuple[str, object]]:
    """Each value, with the text that stands for it in the table."""
    if not values:
        raise InputError(f"{column(key)} has no values")
    if key in (*COUNTS, "seed"):
        values = [_whole_number(key, value) for value in values]
    if key in ("every_step", "critical_path"):
        values = [_true_or_false(key, value) for value in values]
    labels = [_label(key, value) for value in values]
    if len(set(labels)) < len(labels):  # two files of one name, perhaps
        labels = [
            os.fspath(value) if isinstance(value, str | Path) else label
            for label, value in zip(labels, values, strict=True)
        ]
    seen = set()
    for label in labels:
        if label in seen:
            raise InputError(f"{column(key)} has the value {label} twice")
        seen.add(label)
    return list(zip(labels, values, strict=True))


def _whole_number(key: str, value: object) -> int:
    least, text = 0 if key == "seed" else 1, str(value)
    is_whole = isinstance(value, Integral | str) and text.replace("_", "").isdecimal()
    if not is_whole or int(text) < least:
        raise InputError(f"{key}: {value!r} is not a whole number from {least}")
    return int(text)


def _true_or_false(key: str, value: object) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise InputError(f"{key}: {value!r} is not true or false")
    return str(value).lower() == "true"


def _label(key: str, value: Any) -> str:
    if key == "machine":
        is_name = isinstance(value, str) and not os.path.isfile(value)
        return value if is_name else load_machine(value).name or "machine"
    if key == "workload":
        first = as_list(value)[0]
        if isinstance(first, str | Path):
            return Path(first).stem or os.fspath(first)
        return getattr(first, "__name__", "program")
    return os.fspath(value) if isinstance(value, str | Path) else as_json(value)


def as_json(value: object) -> str:
    def plain(item: object) -> object:
        return item.tolist() if hasattr(item, "tolist") else str(item)

    return json.dumps(value, default=plain, ensure_ascii=False)
