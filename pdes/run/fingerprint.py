"""Hashes by which processes tell whether they have the same job, or are about to build it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import TYPE_CHECKING

import numpy as np

from pdes.common.user_code import is_library
from pdes.machine.load import machine_to_dict
from pdes.plugins import plugins_fingerprint

if TYPE_CHECKING:
    from pdes.model.scenario import Scenario


def fingerprint(scenario: Scenario) -> bytes:
    """A hash of the tables that a scenario was built into, which covers all that its code read.

    It is the same on any host that has the same inputs, wherever it keeps them.
    """
    machine, program = scenario.machine, scenario.program
    keys = machine_to_dict(machine)
    keys["network"].pop("file", None)
    settings = [
        keys,
        [
            scenario.fidelity,
            scenario.train_length,
            scenario.seed,
            scenario.ranks_per_node,
            scenario.every_step,
        ],
        [program.phases, program.merit, program.window_ps],
    ]
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
    digest.update(plugins_fingerprint())
    for table in tables_of(scenario):
        digest.update(_table_hash(table))
    return digest.digest()


def tables_of(scenario: Scenario) -> list[np.ndarray]:
    """Those that its fingerprint covers, in a fixed order."""
    parts = scenario, scenario.program, scenario.topology
    values = (getattr(part, field.name) for part in parts for field in fields(part))
    return [value for value in values if isinstance(value, np.ndarray)]


def call_fingerprint(call: Callable[[], object]) -> bytes:
    """A hash of a `partial`'s arguments, and of the variables that the user's functions name.

    An object that is known only by its address makes it differ between processes, which is safe.
    """
    return hashlib.sha256(repr([os.getcwd(), _described(call, {})]).encode()).digest()


def _table_hash(table: np.ndarray) -> bytes:
    digest = hashlib.sha256(str(table.shape).encode())
    digest.update(np.ascontiguousarray(table).view(np.uint8).data)
    return digest.digest()


def _described(value: object, seen: dict[int, tuple[int, object]]) -> object:
    """`seen` numbers what has been described, and keeps it alive so that its id stays its own."""
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return str(value.dtype), _table_hash(value)
    if id(value) in seen:
        return "as before", seen[id(value)][0]
    if (parts := _parts(value)) is None:
        return repr(value)
    seen[id(value)] = len(seen), value
    return type(value).__name__, [_described(part, seen) for part in parts]


def _parts(value: object) -> list[object] | None:
    """What a value consists of, unless its `repr` says as much."""
    if isinstance(value, list | tuple):
        return [*value]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Mapping):
        return [*value.items()]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType):
        is_own = not is_library(Path(value.__code__.co_filename))
        return [value.__module__, value.__qualname__, *(_variables(value) if is_own else ())]
    if is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in fields(value)]
    return None


def _variables(function: FunctionType) -> Iterator[object]:
    yield function.__code__.co_firstlineno, function.__defaults__, function.__kwdefaults__
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            yield cell.cell_contents
    yield {name: function.__globals__.get(name) for name in _names(function.__code__)}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
