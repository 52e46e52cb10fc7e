"""Drives the OTF2 library over an archive. It all runs in a child process: see `isolation`."""

import ctypes
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import _otf2
import numpy as np
from numpy.typing import NDArray

from pdes.errors import InputError
from pdes.workload.traces.calls import CALL
from pdes.workload.traces.isolation import Reading
from pdes.workload.traces.otf2.event_table import compiled_callbacks

MPI = _otf2.PARADIGM_MPI.value
CPU_THREAD = _otf2.LOCATION_TYPE_CPU_THREAD.value
COMM_LOCATIONS = _otf2.GROUP_TYPE_COMM_LOCATIONS.value
END_OF_FILE = b"\x02\x01"
BATCH_EVENTS = 1 << 14  # few enough to stay in the processor's cache

Handle = object  # a pointer that only the library looks into
Events = tuple[NDArray[np.void], int]  # those that we use, and how many there were in all


class Otf2Location(NamedTuple):
    kind: int
    events: int
    process: int


class Region(NamedTuple):
    name: int
    paradigm: int


class Axis(NamedTuple):
    size: int
    is_periodic: bool


class GroupDefinition(NamedTuple):
    kind: int
    flags: int
    ranks: list[int]


@dataclass
class Definitions:
    """The fields of the global definitions that we use, by id. A name is a string's id."""

    creator: str
    ticks_per_second: int = 0
    strings: dict[int, str] = field(default_factory=dict)
    nodes: dict[int, int] = field(default_factory=dict)  # name
    processes: dict[int, int] = field(default_factory=dict)  # node
    locations: dict[int, Otf2Location] = field(default_factory=dict)
    regions: dict[int, Region] = field(default_factory=dict)
    groups: dict[int, GroupDefinition] = field(default_factory=dict)
    comms: dict[int, int] = field(default_factory=dict)  # group
    parents: dict[int, int] = field(default_factory=dict)  # of communicators
    axes: dict[int, Axis] = field(default_factory=dict)
    grids: dict[int, list[Axis]] = field(default_factory=dict)  # by communicator
    windows: dict[int, int] = field(default_factory=dict)  # communicator
    rank_locations: list[int] = field(default_factory=list)

    def threads(self) -> list[tuple[int, int]]:
        """Rank and location of the MPI processes' threads, by rank and with its own first."""
        own = {location: rank for rank, location in enumerate(self.rank_locations)}
        rank_of = {self.locations[location].process: rank for location, rank in own.items()}
        others = [
            (rank_of[process], location)
            for location, (kind, _, process) in self.locations.items()
            if kind == CPU_THREAD and process in rank_of and location not in own
        ]
        return sorted([*enumerate(self.rank_locations), *others], key=lambda thread: thread[0])


def event_file(anchor: str, location: int) -> str:
    return os.path.join(anchor.removesuffix(".otf2"), f"{location}.evt")


def read_archive(anchor: str) -> Iterator[Reading | Definitions | Events]:
    """Yield the definitions, then for each of their threads its events."""
    yield Reading(anchor)
    reader = _otf2.Reader_Open(anchor)
    _otf2.Reader_SetSerialCollectiveCallbacks(reader)
    yield _whole(anchor.removesuffix(".otf2") + ".def")
    definitions = _read_definitions(reader)
    threads = definitions.threads()
    yield definitions

    for _, location in threads:
        _otf2.Reader_SelectLocation(reader, location)
    _otf2.Reader_OpenDefFiles(reader)
    _otf2.Reader_OpenEvtFiles(reader)
    callbacks = _otf2.EvtReaderCallbacks_New()
    for record, callback in compiled_callbacks().items():
        _call(
            f"EvtReaderCallbacks_Set{record}Callback", callbacks, ctypes.c_void_p(callback.address)
        )
    paths = [event_file(anchor, location) for _, location in threads]
    # Local definitions translate ids and clocks. An archive has them for every location or none.
    has_local = any(os.path.exists(path.removesuffix("evt") + "def") for path in paths)
    for (_, location), path in zip(threads, paths, strict=True):
        if has_local:
            yield _whole(path.removesuffix("evt") + "def")
            local = _otf2.Reader_GetDefReader(reader, location)
            _otf2.Reader_ReadAllLocalDefinitions(reader, local)
            _otf2.Reader_CloseDefReader(reader, local)
        yield _whole(path)
        yield _read_events(reader, location, callbacks, path)


def _whole(path: str) -> Reading:
    """The library reads on past the end of a file that was cut short, so we look first."""
    if not os.path.isfile(path):
        raise InputError(f"{path}: this part of the archive is missing")
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - len(END_OF_FILE) - 1, 0))
        if END_OF_FILE not in file.read():
            raise InputError(f"{path}, byte {size}: the file is cut short")
    return Reading(path)


def _call(name: str, *arguments: object) -> None:
    """Call the library itself, where its Python wrapper would insist on Python callbacks."""
    if code := _otf2.Config.conf.lib[f"OTF2_{name}"](*arguments):
        raise RuntimeError(f"{name} gave error {code}")


def _read_definitions(reader: Handle) -> Definitions:
    found = Definitions(_otf2.Reader_GetCreator(reader))

    def clock(_: object, resolution: int, *rest: object) -> None:
        found.ticks_per_second = resolution

    def string(_: object, key: int, text: str) -> None:
        found.strings[key] = text

    def node(_: object, key: int, name: int, *rest: object) -> None:
        found.nodes[key] = name

    def process(_: object, key: int, name: int, kind: object, node: int, *rest: object) -> None:
        found.processes[key] = node

    def location(
        _: object, key: int, name: int, kind: ctypes.c_uint8, events: int, process: int
    ) -> None:
        found.locations[key] = Otf2Location(kind.value, events, process)

    def region(_: object, key: int, name: int, *rest: ctypes.c_uint8) -> None:
        found.regions[key] = Region(name, paradigm=rest[3].value)

    def group(
        _: object,
        key: int,
        name: int,
        kind: ctypes.c_uint8,
        paradigm: ctypes.c_uint8,
        flags: ctypes.c_uint32,
        members: list[int],
    ) -> None:
        if paradigm.value == MPI and kind.value == COMM_LOCATIONS:
            found.rank_locations = members
        elif paradigm.value == MPI:
            found.groups[key] = GroupDefinition(kind.value, flags.value, members)

    def comm(_: object, key: int, name: int, group: int, parent: int, *rest: object) -> None:
        found.comms[key], found.parents[key] = group, parent

    def axis(_: object, key: int, name: int, size: int, periodic: ctypes.c_uint8) -> None:
        found.axes[key] = Axis(size, bool(periodic.value))

    def grid(_: object, key: int, name: int, comm: int, axes: list[int]) -> None:
        found.grids[comm] = [found.axes.get(each, Axis(0, False)) for each in axes]

    def window(_: object, key: int, name: int, comm: int, *rest: object) -> None:
        found.windows[key] = comm

    handlers = {
        "ClockProperties": clock,
        "String": string,
        "SystemTreeNode": node,
        "LocationGroup": process,
        "Location": location,
        "Region": region,
        "Group": group,
        "Comm": comm,
        "CartDimension": axis,
        "CartTopology": grid,
        "RmaWin": window,
    }
    callbacks = _otf2.GlobalDefReaderCallbacks_New()
    for record, handler in handlers.items():
        getattr(_otf2, f"GlobalDefReaderCallbacks_Set{record}Callback")(callbacks, handler)
    definitions = _otf2.Reader_GetGlobalDefReader(reader)
    _otf2.Reader_RegisterGlobalDefCallbacks(reader, definitions, callbacks, None)
    _otf2.Reader_ReadAllGlobalDefinitions(reader, definitions)
    return found


def _read_events(reader: Handle, location: int, callbacks: Handle, path: str) -> Events:
    source = _otf2.Reader_GetEvtReader(reader, location)
    table, total, count = np.zeros(1, CALL), 0, BATCH_EVENTS
    while count == BATCH_EVENTS:
        if table["size"][0] + BATCH_EVENTS >= len(table):
            table.resize(len(table) * 3 // 2 + BATCH_EVENTS, refcheck=False)
            _call("Reader_RegisterEvtCallbacks", reader, source, callbacks, table.ctypes)
        try:
            count = _otf2.Reader_ReadLocalEvents(reader, source, BATCH_EVENTS)
        except _otf2.Error as error:
            last = table["place"][table["size"][0]]
            raise InputError(f"{path}, after event {last}: the file is damaged ({error})") from None
        total += count
        if total > os.path.getsize(path):
            raise InputError(f"{path}: the file is damaged, and its events never end")
    _otf2.Reader_CloseEvtReader(reader, source)
    return table[1 : table["size"][0] + 1], total
