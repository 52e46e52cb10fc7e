"""Keeps what a point's check prepared, so that its run need not prepare it again."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from pdes.model.scenario import Scenario
from pdes.plugins import load_plugins, plugins_fingerprint
from pdes.study.sweep.design import Point

ROOM_BYTES = 64 << 20  # in each process
OBJECT_BYTES = 32 << 10  # what a scenario holds besides its tables


class Prepared(NamedTuple):
    scenario: Scenario
    inputs: str  # their hash


class _Kept(NamedTuple):
    prepared: Prepared
    plugins: bytes
    size_bytes: int


# Each sweep makes its own points, so nothing here outlasts an edit between two sweeps.
_kept: WeakKeyDictionary[Point, _Kept] = WeakKeyDictionary()


def keep(point: Point, prepared: Prepared) -> None:
    """If there is room."""
    others, scenario = list(_kept.values()), prepared.scenario
    parts = [scenario, scenario.program, scenario.effort.routes]
    wiring = scenario.topology.peer_port
    if not any(other.prepared.scenario.topology.peer_port is wiring for other in reversed(others)):
        parts.append(scenario.topology)
    size_bytes = OBJECT_BYTES + sum(map(_table_bytes, parts))
    if size_bytes + sum(other.size_bytes for other in others) <= ROOM_BYTES:
        _kept[point] = _Kept(prepared, plugins_fingerprint(), size_bytes)


def take(point: Point) -> Prepared | None:
    """A run compiles the plug-ins as they are now, so an edit to one undoes the check."""
    kept = _kept.pop(point, None)
    load_plugins(point.plugins)
    return kept.prepared if kept and kept.plugins == plugins_fingerprint() else None


def _table_bytes(part: object) -> int:
    return sum(value.nbytes for value in vars(part).values() if isinstance(value, np.ndarray))
