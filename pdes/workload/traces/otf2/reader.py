"""Reads OTF2 archives, as Score-P writes them."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from typing import cast

import _otf2
import numpy as np
from numpy.typing import NDArray

from pdes.common.inputs import note_read
from pdes.errors import InputError
from pdes.workload.program import WORLD
from pdes.workload.traces import calls as kinds
from pdes.workload.traces.assembly import RecordList
from pdes.workload.traces.call_names import kind_of_call, mode_of_send
from pdes.workload.traces.calls import (
    CALL,
    SELF,
    Call,
    Calls,
    Source,
    by_value,
    check_ranks,
    starts_of,
)
from pdes.workload.traces.handles import latest
from pdes.workload.traces.isolation import isolated
from pdes.workload.traces.lowering import lower
from pdes.workload.traces.otf2 import phases
from pdes.workload.traces.otf2.archive import (
    CPU_THREAD,
    MPI,
    Axis,
    Definitions,
    Events,
    Region,
    event_file,
    read_archive,
)
from pdes.workload.traces.otf2.collective_sizes import size_collectives
from pdes.workload.traces.otf2.event_table import ALIAS, ENTER, LEAVE, compiled_callbacks
from pdes.workload.traces.otf2.grids import resolve_neighbourhoods
from pdes.workload.traces.otf2.regions import CUT_SHORT, NOT_MPI, Regions, fold
from pdes.workload.traces.otf2.unrecorded import count_unrecorded
from pdes.workload.traces.otf2.windows import follow_windows
from pdes.workload.traces.phases import crowding_notices
from pdes.workload.traces.record_arrays import array_of
from pdes.workload.traces.trace import Trace, describe_hosts


def read(files: list[str]) -> Trace:
    anchor = files[0]
    if not anchor.endswith(".otf2"):
        raise InputError(f"{anchor}: the name of an OTF2 anchor file must end in .otf2")
    for part in (anchor.removesuffix(".otf2") + ending for ending in ("", ".def")):
        note_read(part)
    compiled_callbacks()
    with closing(isolated(lambda: read_archive(anchor), anchor)) as items:
        reader = Otf2Reader(anchor, cast(Definitions, next(items)))
        threads = zip(reader.found.threads(), cast(Iterator[Events], items), strict=True)
        for _, own in groupby(threads, lambda thread: thread[0][0]):
            reader.add_rank([reader.fold(location, *events) for (_, location), events in own])
    return lower(reader.calls(), "otf2", *reader.host())


def sort_of(name: str, region: Region) -> int:
    if re.fullmatch("mpi_(init(_thread)?|finalize)", name.lower()):
        return phases.MPI_END
    if name.lower().startswith("mpi_"):
        return phases.MPI_CALL
    sorts = {_otf2.PARADIGM_USER.value: phases.USER, _otf2.PARADIGM_COMPILER.value: phases.FUNCTION}
    return sorts.get(region.paradigm, phases.OTHER)


class Otf2Reader:
    def __init__(self, anchor: str, found: Definitions) -> None:
        self.anchor, self.found = anchor, found
        if not found.rank_locations:
            raise InputError(f"{anchor}: the trace has no MPI, so there is nothing to replay")
        if not found.ticks_per_second:
            raise InputError(f"{anchor}: the archive defines no clock")
        self.ranks = check_ranks(len(found.rank_locations), anchor)
        declared = sum(location.events for location in found.locations.values())
        self.records, self.has_threads = RecordList(declared), False
        self.counts: list[int] = []
        self.own_threads = set(found.rank_locations)
        self.notices: list[str] = []
        self.other_events = 0
        self.phases: dict[str, int] = {}
        self.names = ["a call with no region"]
        self.is_score_p = True
        found.regions = dict(sorted(found.regions.items()))
        self.region_ids = np.array(list(found.regions), np.int64)
        self.region_names = [found.strings.get(name, "") for name, _ in found.regions.values()]
        sorts = map(sort_of, self.region_names, found.regions.values())
        self.sorts = np.array([*sorts, phases.OTHER], np.uint8)
        self.regions = self.find_calls()

    def find_calls(self) -> Regions:
        """Give each region that is an MPI call its number among `names`."""
        numbers = np.full(len(self.region_ids) + 1, NOT_MPI, np.int32)  # the last is for any other
        for region, (_, paradigm) in enumerate(self.found.regions.values()):
            name = self.region_names[region]
            if name.lower().startswith("mpi_") and (paradigm == MPI or not self.found.creator):
                numbers[region] = len(self.names)
                self.names.append(name)
                self.is_score_p &= paradigm == MPI
        without_events = [
            kinds.CALL_FREE if name == "MPI_Request_free" else kind_of_call(name)
            for name in self.names
        ]
        modes = np.array([mode_of_send(name) for name in self.names], np.uint16)
        entered = np.zeros(len(numbers), np.int64)
        return Regions(numbers, entered, np.array(without_events, np.uint8), modes)

    def fold(self, location: int, events: NDArray[np.void], total: int) -> NDArray[np.void]:
        path, declared = event_file(self.anchor, location), self.found.locations[location].events
        if self.is_score_p and declared and total != declared:
            raise InputError(f"{path}: it has {total:,} events, but the archive lists {declared:,}")
        self.other_events += total - len(events)
        if self.region_ids.max(initial=0) >= len(self.region_ids):
            marks = np.flatnonzero((events["kind"] == ENTER) | (events["kind"] == LEAVE))
            ids = events["request"][marks].astype(np.uint32)
            numbers = np.searchsorted(self.region_ids, ids)
            events["request"][marks] = np.where(np.isin(ids, self.region_ids), numbers, -1)
        if self.sorts.max() >= phases.FUNCTION and location in self.own_threads:
            phases.mark_phases(events, self.sorts, self.region_names, self.phases)
        records = array_of(Call, np.zeros(len(events) + 2, CALL))
        count = fold(array_of(Call, events), self.regions, records) if len(events) else 0
        if count == CUT_SHORT:
            raise InputError(f"{path}, event {total}: it ends inside a call, so it is cut short")
        if self.regions.entered[-1]:
            raise InputError(f"{path}: it enters a region that is not defined, so it is damaged")
        return records[:count]

    def add_rank(self, threads: list[NDArray[np.void]]) -> None:
        records = threads[0]
        others = [other[other["kind"] > kinds.CALL_POLL] for other in threads[1:]]
        if any(map(len, others)):
            self.has_threads = True
            records = np.concatenate([records, *others], dtype=CALL)
            records = records[np.argsort(records["enter_ns"], kind="stable")]
        # Clocks count from about 1e15, so the origin comes off in integers.
        origin, scale = records["enter_ns"][:1].copy(), 1e9 / self.found.ticks_per_second
        for name in ("enter_ns", "exit_ns"):
            records[name] = ((records[name] - origin) * scale + 0.5).clip(-(2.0**62), 2.0**62)
        self.records.extend(records)
        self.counts.append(len(records))

    def calls(self) -> Calls:
        if self.has_threads:
            self.notices.append(
                "Several threads of a rank call MPI. Their calls run one after another, in the "
                "order in which they began."
            )
        files = [event_file(self.anchor, location) for location in self.found.rank_locations]
        starts = starts_of(self.counts)
        calls = Calls(self.records.finish(), starts, self.names, Source(files, "event"))
        calls.phases += self.phases
        calls.notices = self.notices
        calls.notices += crowding_notices(calls.phases)
        follow_windows(calls, self.found.windows)
        kind = calls.records["kind"].copy()
        self.check_completeness(calls, kind)
        world = self.define_communicators(calls)
        resolve_aliases(calls, kind)
        resolve_neighbourhoods(calls, self.grids(world))
        size_collectives(calls, self.found.creator, self.is_score_p)
        count_unrecorded(calls)
        self.note_skipped(calls, kind)
        return calls

    def grids(self, world: int) -> dict[int, list[Axis]]:
        """By handle. A duplicate has its parent's grid, unless it could be a graph instead."""
        found, grids = self.found, dict(self.found.grids)
        regions = zip(self.region_names, self.regions.entered, strict=False)
        if not any(times and "graph_create" in name.lower() for name, times in regions):
            for comm, parent in found.parents.items():
                if parent in grids:
                    grids.setdefault(comm, grids[parent])
        return {WORLD if comm + 1 == world else comm + 1: grid for comm, grid in grids.items()}

    def check_completeness(self, calls: Calls, kind: NDArray[np.uint8]) -> None:
        """Refuse a tracer's output that lacks whole classes of messages, as EZTrace 2.0's does."""
        if self.is_score_p:
            return
        empty = {
            self.names[name] for name in np.unique(calls.records["name"][kind <= kinds.CALL_POLL])
        }
        lost = sorted(name for name in empty if re.match("mpi_(wait|sendrecv)", name.lower()))
        posted = np.count_nonzero((kind >= kinds.CALL_SEND) & (calls.records["request"] >= 0))
        lacks_waits = posted > 2 * np.count_nonzero(kind == kinds.CALL_WAIT)
        if any(lacks_waits or "sendrecv" in name.lower() for name in lost):
            raise InputError(
                f"{self.anchor}: the trace does not say what {' and '.join(lost)} did, so messages "
                "and the sources of receives are missing. EZTrace 2.0 records no more than this. "
                "Record the program with `pdes record` or Score-P instead"
            )

    def define_communicators(self, calls: Calls) -> int:
        """Returns the handle that became the world's."""
        comm, peer, everyone = calls.records["comm"], calls.records["peer"], np.arange(self.ranks)
        world = WORLD
        for handle, index in by_value(comm, np.flatnonzero(comm != WORLD)):
            group = self.found.groups.get(self.found.comms.get(handle - 1, -1))
            if group is None:
                continue  # between two groups, so its calls are UNSEEN
            kind, flags, listed = group
            if kind == _otf2.GROUP_TYPE_COMM_SELF.value:
                comm[index] = SELF
                continue
            if not listed or max(listed) >= self.ranks or len(set(listed)) < len(listed):
                raise InputError(f"{self.anchor}: communicator {handle - 1} has impossible members")
            members = calls.communicators[handle] = np.array(listed)
            if flags & _otf2.GROUP_FLAG_GLOBAL_MEMBERS.value:
                position = np.full(self.ranks + 1, self.ranks)
                position[members] = everyone[: len(members)]
                chosen = index[peer[index] >= 0]
                peer[chosen] = position[peer[chosen].clip(max=self.ranks)]
            # The first that holds everybody is the world, or as good as.
            if world == WORLD and np.array_equal(members, everyone):
                comm[index], world = WORLD, handle
        return world

    def note_skipped(self, calls: Calls, kind: NDArray[np.uint8]) -> None:
        if np.count_nonzero(kind == kinds.CALL_BEGIN) > 2 * self.ranks:
            self.notices.append(
                "Measurement was switched off for part of the run, which is left out."
            )

        skipped: Counter[str] = Counter()
        for region, (_, paradigm) in enumerate(self.found.regions.values()):
            if self.regions.name[region] == NOT_MPI:
                label = str(_otf2.Paradigm(paradigm)).rpartition(".")[2].lower()
                skipped[f"{label} regions"] += int(self.regions.entered[region])
        skipped["other events (metrics, threads and the like)"] = self.other_events
        streams = (one.events for one in self.found.locations.values() if one.kind != CPU_THREAD)
        skipped["events of GPU streams and metric sources"] = sum(streams)
        if listed := ", ".join(f"{count:,} {what}" for what, count in (+skipped).items()):
            self.notices.append(f"What is not MPI was skipped, and its time is compute: {listed}.")

    def host(self) -> tuple[str, int]:
        found = self.found
        nodes = (
            found.processes.get(found.locations[at].process, -1) for at in found.rank_locations
        )
        names = [found.strings.get(found.nodes.get(node, -1), "") for node in nodes]
        host, ranks_per_node = describe_hosts(names)
        return f"{host} ({found.creator})" if host and found.creator else host, ranks_per_node


def resolve_aliases(calls: Calls, kind: NDArray[np.uint8]) -> None:
    """Make the wait after MPI_Imrecv name the message that was probed."""
    if ALIAS not in kind:
        return
    records, request = calls.records, calls.records["request"]
    posts = np.flatnonzero(
        (kind == ALIAS) | ((kind >= kinds.CALL_SEND) & (kind <= kinds.CALL_COLLECTIVE))
    )
    waits = np.flatnonzero(kind == kinds.CALL_WAIT)
    found = latest(calls.rank_start, posts, request[posts], waits, request[waits])
    aliased = (found >= 0) & (kind[posts[found]] == ALIAS)
    request[waits[aliased]] = records["extra"][posts[found[aliased]]]
    records["kind"][kind == ALIAS] = kinds.CALL_LOCAL
