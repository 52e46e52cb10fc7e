"""Reads the folder that `pdes record` writes."""

import re
import zlib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.common.collective_kinds import Collective
from pdes.common.records import Array
from pdes.errors import InputError
from pdes.jit import entry
from pdes.workload.program import WORLD, Program
from pdes.workload.record.folder import (
    HEADER_BYTES,
    MANIFEST,
    RECORD,
    Manifest,
    RawRecord,
    rank_file,
    read_manifest,
)
from pdes.workload.record.mpi_functions import LATER_CALLS, MpiFunction, Role, find_call, full_name
from pdes.workload.traces import calls as kinds
from pdes.workload.traces.calls import (
    AMID_WORK,
    CALL_COLLECTIVE,
    IN_PLACE,
    NO_REQUEST,
    UNKNOWN,
    Call,
    Calls,
    Source,
    new_records,
    number_rows,
    occurrences,
    starts_of,
)
from pdes.workload.traces.handles import latest
from pdes.workload.traces.lowering import lower
from pdes.workload.traces.neighbourhoods import repeat_for_messages, tag_messages
from pdes.workload.traces.phases import crowding_notices, follow_regions
from pdes.workload.traces.record_arrays import array_of
from pdes.workload.traces.sites import Sites
from pdes.workload.traces.time_steps import mark_stages
from pdes.workload.traces.trace import Locator, Trace

Raw = NDArray[np.void]
Roles = NDArray[np.uint8]

# Between two polls of a loop that does nothing else there is less time than this, by the format's
# version. In version 1 that time includes the reading of the clocks.
SPIN_NS = {1: 100, 2: 20}
NOTABLE_SHARE = 0.01
# Plain integers, for the kernel
ITEM, POLLS, EXCHANGE, PROBE = map(int, (Role.ITEM, Role.POLLS, Role.EXCHANGE, Role.PROBE))
NEIGHBOURS = int(Role.NEIGHBOURS)
MARKER_NAMES = {
    "predefined": "MPI_Init",
    "poll": "runs of fruitless polls",
    "polls": "runs of fruitless polls",
    "failed_call": "calls that returned an error",
}

# The kind of a call's own record, and of each of its items.
KINDS_BY_ROLE = {
    Role.NOTHING: (kinds.CALL_POLL, kinds.CALL_LOCAL),
    Role.POLLS: (kinds.CALL_POLL, kinds.CALL_LOCAL),
    Role.SEND: (kinds.CALL_SEND, kinds.CALL_LOCAL),
    Role.RECEIVE: (kinds.CALL_RECEIVE, kinds.CALL_LOCAL),
    Role.EXCHANGE: (kinds.CALL_SEND, kinds.CALL_RECEIVE),
    Role.PROBE: (kinds.CALL_POLL, kinds.CALL_RECEIVE),
    Role.MATCH: (kinds.CALL_RECEIVE, kinds.CALL_LOCAL),
    Role.RECEIVE_MATCHED: (kinds.CALL_RECEIVE, kinds.CALL_LOCAL),
    Role.COLLECTIVE: (kinds.CALL_COLLECTIVE, kinds.CALL_LOCAL),
    Role.START: (kinds.CALL_POLL, kinds.CALL_START),
    Role.COMPLETE: (kinds.CALL_POLL, kinds.CALL_WAIT),
    Role.INSPECT: (kinds.CALL_POLL, kinds.CALL_WAIT),
    Role.CANCEL: (kinds.CALL_CANCEL, kinds.CALL_LOCAL),
    Role.FREE: (kinds.CALL_FREE, kinds.CALL_LOCAL),
    Role.CREATE: (kinds.CALL_COLLECTIVE, kinds.CALL_LOCAL),
    Role.INIT: (kinds.CALL_BEGIN, kinds.CALL_LOCAL),
    Role.FINALIZE: (kinds.CALL_FINISH, kinds.CALL_LOCAL),
    Role.MARK: (kinds.CALL_PHASE, kinds.CALL_LOCAL),
    Role.NEIGHBOURS: (kinds.CALL_POLL, kinds.CALL_RECEIVE),
    Role.WINDOW: (kinds.CALL_ONE_SIDED, kinds.CALL_LOCAL),
    Role.ONE_SIDED: (kinds.CALL_ONE_SIDED, kinds.CALL_LOCAL),
    Role.UNMODELLED: (kinds.CALL_UNSEEN, kinds.CALL_LOCAL),
    Role.FILE: (kinds.CALL_UNMODELLED, kinds.CALL_LOCAL),
}


def read(files: list[str]) -> Trace:
    folder = Path(files[0]).parent
    manifest = read_manifest(folder)
    table = [find_call(name) for name in manifest.names]
    if None in table:
        raise InputError(f"{folder / MANIFEST}: unknown call {manifest.names[table.index(None)]}")
    if manifest.version == 1:
        table = [
            replace(call, role=Role.UNMODELLED) if call and call in LATER_CALLS else call
            for call in table
        ]
    raw, calls = _load(folder, manifest)
    roles = _translate(raw, [call for call in table if call], manifest, calls)
    _number_communicators(raw, roles, calls)
    _follow_windows(raw, roles, calls)
    _tell_neighbours(roles, calls)
    _follow_matched_probes(raw, roles, calls)
    _list_sends(raw, roles, calls)
    _confirm_cancellations(raw, roles, calls)
    _excuse_inspected(raw, roles, calls)
    _follow_marks(raw, roles, calls, manifest.labels)
    labels, rank_start = _label_of_call(raw, calls), calls.rank_start
    _adjust_waits(raw, roles, calls)
    del raw
    trace = lower(calls, "recording", manifest.host, manifest.ranks_per_node)
    if manifest.version == 1:
        return trace
    trace.program.locate = _find_sites(trace.program, labels, rank_start, manifest.labels)
    origin = replace(trace.origin, speed=manifest.speed, has_jitter=True)
    origin = replace(origin, processor=manifest.processor, clock=manifest.clock)
    return Trace(mark_stages(trace.program), origin)


def _label_of_call(raw: Raw, calls: Calls) -> NDArray[np.int32]:
    """For each record, its call site's label. An item has that of its call."""
    is_item = calls.records["flags"] & kinds.SAME_CALL > 0
    return raw["site"][np.maximum.accumulate(np.where(is_item, 0, np.arange(len(raw))))]


def _find_sites(
    program: Program, labels: NDArray[np.int32], rank_start: Integers, texts: dict[int, str]
) -> Sites:
    locator = cast(Locator, program.locate)
    first = np.repeat(rank_start[:-1], np.diff(program.first_row, append=len(program.rows)))
    used, which = np.unique(labels[first + locator.places - 1], return_inverse=True)
    # Calls that the compiler has copied share their line, and so their site.
    names, site = np.unique(
        ["", *(texts.get(label, "") for label in used.tolist())], return_inverse=True
    )
    return Sites(names.tolist(), site[1:].astype(np.int32)[which], locator)


def _follow_marks(raw: Raw, roles: Roles, calls: Calls, texts: dict[int, str]) -> None:
    """Levels 1 and -1 of MPI_Pcontrol enter and leave a named region, as IPM has it.

    Only a name that comes with both is believed, since a call with none passes junk. Any other
    call starts a phase for its level.
    """
    marks = np.flatnonzero(roles == Role.MARK)
    levels, labels = raw["bytes"][marks], raw["tag"][marks]
    regions = set(labels[levels == 1].tolist()) & set(labels[levels == -1].tolist()) & set(texts)
    phases: dict[str, int] = {}
    for own in np.split(marks, np.searchsorted(marks, calls.rank_start[1:-1])):
        moves, current = [], ""
        for level, label in raw[own][["bytes", "tag"]].tolist():
            if label in regions:
                moves += [("", False), (texts[label], level == 1)]
            else:
                moves += [(current, False), (current := f"level {level}", True)]
        calls.records["size"][own] = follow_regions(moves, phases)[1::2]
    calls.phases += phases
    calls.notices += crowding_notices(calls.phases)


def _load(folder: Path, manifest: Manifest) -> tuple[Raw, Calls]:
    ranks = kinds.check_ranks(len(manifest.checksums), str(folder / MANIFEST))
    paths = [rank_file(folder, rank) for rank in range(ranks)]
    for rank, path in enumerate(paths):
        if not path.is_file():
            raise InputError(f"{path} is missing: it holds rank {rank} of {ranks}")
    counts = [max(path.stat().st_size - HEADER_BYTES, 0) // RECORD.itemsize for path in paths]
    start = starts_of(counts)
    if start[-1] > kinds.MAX_RECORDS:
        raise InputError(f"{folder}: over {kinds.MAX_RECORDS:,} records, the limit")
    raw = np.empty(start[-1], RECORD)
    for rank, path in enumerate(paths):
        content = raw[start[rank] : start[rank + 1]].view(np.uint8).data
        with path.open("rb") as file:
            checksum = zlib.crc32(file.read(HEADER_BYTES))
            file.readinto(content)
        if counts[rank] < 2 or zlib.crc32(content, checksum) != manifest.checksums[rank]:
            raise InputError(
                f"{path}: cut short or changed since it was recorded; the checksum of its "
                f"{counts[rank]:,} records is wrong"
            )
    names = [MARKER_NAMES.get(name, full_name(name).removesuffix("_c")) for name in manifest.names]
    source = Source([str(path) for path in paths])
    return raw, Calls(np.empty(len(raw), kinds.CALL), start, names, source)


def _translate(raw: Raw, table: list[MpiFunction], manifest: Manifest, calls: Calls) -> Roles:
    """Fill in all that one record says by itself. An item takes the name and role of its call."""
    templates = new_records(2 * len(table))
    templates[:] = [_template(call, item) for call in table for item in (False, True)]
    templates["name"] = np.arange(len(templates)) // 2
    role_of_call = np.array([call.role for call in table], np.uint8)
    roles = np.zeros(len(raw), np.uint8)
    gaps, insides = raw["gap_ns"][manifest.clock], raw["inside_ns"][manifest.clock]
    compute_ns, polling_ns = _fill(
        array_of(RawRecord, raw),
        gaps,
        insides,
        SPIN_NS[manifest.version],
        array_of(Call, templates),
        role_of_call,
        calls.rank_start,
        array_of(Call, calls.records),
        roles,
    )
    if not roles.all():
        path = calls.source.files[int(calls.rank_of(int(roles.argmin())))]
        raise InputError(f"{path}: it has calls that {MANIFEST} does not list")
    if polling_ns > NOTABLE_SHARE * compute_ns:
        calls.notices.append(
            f"{polling_ns / compute_ns:.0%} of the compute lay between tests or probes that found "
            "nothing. If the program only waited there, the prediction is too long."
        )
    return roles


@entry
def _fill(
    raw: Array[RawRecord],
    gaps_ns: NDArray[np.float32],
    insides_ns: NDArray[np.float32],
    spin_ns: int,
    templates: Array[Call],
    role_of_call: Roles,
    rank_start: NDArray[np.int64],
    records: Array[Call],
    roles: Roles,
) -> tuple[int, int]:
    """Returns all the compute, and the part between polls. An unknown call is left no role."""
    compute_ns = polling_ns = 0
    for rank in range(len(rank_start) - 1):
        begin: int = rank_start[rank]
        head, enter_ns, exit_ns, spinning = begin, 0, 0, False
        for index in range(begin, rank_start[rank + 1]):
            given = raw[index]
            if not 0 <= given.call < len(role_of_call):
                return 0, 0
            is_item = role_of_call[given.call] == ITEM
            head = head if is_item else index
            roles[index] = role = role_of_call[raw[head].call]
            if not is_item:
                gap_ns = max(int(gaps_ns[index]), 0)
                spinning = role == POLLS and gap_ns < spin_ns * given.bytes
                enter_ns = exit_ns if spinning else exit_ns + gap_ns
                compute_ns += enter_ns - exit_ns
                polling_ns += enter_ns - exit_ns if role == POLLS else 0
                exit_ns += gap_ns + max(int(insides_ns[index]), 0)
            elif role in (EXCHANGE, PROBE, NEIGHBOURS):
                given.comm, given.request = raw[head].comm, raw[head].request
            records[index] = templates[2 * raw[head].call + is_item]
            record = records[index]
            record.place = index + 1 - begin
            record.enter_ns, record.exit_ns = enter_ns, exit_ns
            record.peer, record.tag = given.peer, given.tag
            record.size = given.bytes
            if record.kind == CALL_COLLECTIVE and given.tag:
                record.flags |= IN_PLACE
            if role == POLLS and not spinning:
                record.flags |= AMID_WORK
            if record.request != NO_REQUEST:
                record.request = given.request
            # A rank's second record describes the world. Other handles are looked up later.
            if record.comm == UNKNOWN and given.comm == raw[begin + 1].comm:
                record.comm = WORLD
    return compute_ns, polling_ns


def _template(call: MpiFunction, item: bool) -> np.void:
    record = new_records(1)[0]
    record["kind"] = kind = KINDS_BY_ROLE.get(call.role, (kinds.CALL_LOCAL, kinds.CALL_LOCAL))[item]
    flags = kinds.SAME_CALL * item | kinds.PERSISTENT * call.persistent
    if kind == kinds.CALL_SEND:
        flags |= call.kind
    elif kind == kinds.CALL_COLLECTIVE:
        record["variant"] = call.kind
        flags |= kinds.VARIED * ("counts" in call.parameters)
        if call.role == Role.CREATE and "comm" not in call.parameters.split():
            record["kind"] = kinds.CALL_UNMODELLED
    elif kind == kinds.CALL_WAIT:
        flags |= kinds.MATCHED
    elif kind == kinds.CALL_RECEIVE and call.role in (Role.PROBE, Role.MATCH):
        flags |= kinds.PROBES
    if call.has_request or kinds.CALL_START <= kind <= kinds.CALL_CANCEL:
        record["request"] = 0  # to be filled in
    if kinds.CALL_SEND <= record["kind"] <= kinds.CALL_COLLECTIVE or call.role == Role.WINDOW:
        record["comm"] = UNKNOWN
    record["flags"] = flags
    return record


def _number_communicators(raw: Raw, roles: Roles, calls: Calls) -> None:
    """Ranks that make a communicator of the same members for the nth time make the same one."""
    records = calls.records
    parts = np.flatnonzero((roles == Role.CREATE) | (roles == Role.INIT))
    items = parts[records["flags"][parts] & kinds.SAME_CALL > 0]
    made = items[np.diff(items, prepend=-1) > 1]
    seen: Counter[tuple[int, int]] = Counter()
    identities: dict[tuple[int, int], int] = {}
    numbers = []
    details = raw[made][["request", "bytes"]].tolist()
    for index, rank, (members, size) in zip(made, calls.rank_of(made), details, strict=True):
        seen[rank, members] += 1
        number = identities.setdefault((members, seen[rank, members]), len(identities))
        listed = raw["peer"][index + 1 : index + 1 + size]
        lists = size and records["flags"][index + 1] & kinds.SAME_CALL
        if lists and number != WORLD and listed.min() >= 0:
            calls.communicators[number] = listed.copy()
        numbers.append(number)
    # What is left has no members: an intercommunicator, or one with spawned processes.
    uses = np.flatnonzero(records["comm"] == UNKNOWN)
    found = latest(calls.rank_start, made, raw["comm"][made], uses, raw["comm"][uses])
    records["comm"][uses] = np.array([*numbers, len(identities)])[found]
    _mark_nodes(calls, uses, {numbers[at] for at in np.flatnonzero(raw["tag"][made])})
    # These go on from the record before, and are not to be counted as calls.
    records["flags"][roles == Role.POLLS] |= kinds.SAME_CALL
    records["flags"][made[roles[made] == Role.INIT][1::2] - 1] |= kinds.SAME_CALL


def _mark_nodes(calls: Calls, uses: Integers, nodes: set[int]) -> None:
    """`nodes` are the communicators of ranks that share memory."""
    records = calls.records
    uses = uses[np.isin(records["comm"][uses], list(nodes))]
    makers = np.array([bool(re.match("MPI_(Comm|Cart)_", name)) for name in calls.names])
    follows = records["kind"][uses] == CALL_COLLECTIVE
    follows &= records["variant"][uses] != Collective.ALLTOALLV
    follows &= records["flags"][uses] & kinds.VARIED == 0
    records["flags"][uses[follows]] |= kinds.WITHIN_NODE
    if not follows.all() or makers[records["name"][uses]].any():
        calls.notices.append(
            "The program divides a node's communicator, or uses it for messages or uneven blocks. "
            "Those calls do not follow the nodes of a replay, so its prediction is unsure."
        )


def _follow_windows(raw: Raw, roles: Roles, calls: Calls) -> None:
    made, uses = (np.flatnonzero(roles == role) for role in (Role.WINDOW, Role.ONE_SIDED))
    found = latest(calls.rank_start, made, raw["request"][made], uses, raw["comm"][uses])
    calls.refuse(uses[found < 0], "no call made its window")
    comm = calls.records["comm"][made]
    calls.records["comm"][uses] = comm[found]
    calls.records["tag"][uses] = occurrences(number_rows(calls.rank_of(made), comm))[found]


def _tell_neighbours(roles: Roles, calls: Calls) -> None:
    records, parts = calls.records, np.flatnonzero(roles == Role.NEIGHBOURS)
    items = parts[records["kind"][parts] == kinds.CALL_RECEIVE]
    records["kind"][items[records["size"][items] >= 0]] = kinds.CALL_SEND
    tag_messages(calls, items)


def _follow_matched_probes(raw: Raw, roles: Roles, calls: Calls) -> None:
    """A matched receive names only the message, which its probe describes."""
    records = calls.records
    receives = np.flatnonzero(roles == Role.RECEIVE_MATCHED)[::2]  # each has one item
    probes = np.flatnonzero(roles == Role.MATCH)
    found = latest(
        calls.rank_start, probes, raw["request"][probes], receives, raw["request"][receives + 1]
    )
    calls.refuse(receives[found < 0], "no probe reserved its message")
    for name in ("comm", "peer", "tag"):
        records[name][receives] = records[name][probes[found]]


def _list_sends(raw: Raw, roles: Roles, calls: Calls) -> None:
    """Spread the items of each varied all-to-all over a list with an entry for every member."""
    records = calls.records
    parts = np.flatnonzero(roles == Role.COLLECTIVE)
    heads = parts[records["variant"][parts] == Collective.ALLTOALLV]
    if not len(heads):
        return
    sizes = {WORLD: calls.ranks} | {comm: len(ranks) for comm, ranks in calls.communicators.items()}
    widths = np.array([sizes.get(comm, 0) for comm in records["comm"][heads].tolist()])
    start = starts_of(widths + 1)
    calls.data = np.zeros(start[-1], np.int64)
    calls.data[start[:-1]], records["extra"][heads] = widths, start[:-1]
    items = parts[records["flags"][parts] & kinds.SAME_CALL > 0]
    call = np.searchsorted(heads, items) - 1
    known = raw["peer"][items] < widths[call]
    calls.data[(start[call] + 1 + raw["peer"][items])[known]] = raw["bytes"][items[known]]


def _confirm_cancellations(raw: Raw, roles: Roles, calls: Calls) -> None:
    """Believe a status that says "cancelled" only after a cancel: MPI may leave it unset."""
    records = calls.records
    cancels = np.flatnonzero(roles == Role.CANCEL)
    if not len(cancels):
        return
    waits = np.flatnonzero(records["kind"] == kinds.CALL_WAIT)
    events = np.union1d(cancels, waits)
    claims = waits[raw["bytes"][waits] != 0]
    found = latest(calls.rank_start, events, raw["request"][events], claims, raw["request"][claims])
    confirmed = claims[(found >= 0) & (records["kind"][events[found]] == kinds.CALL_CANCEL)]
    records["flags"][confirmed] ^= kinds.MATCHED | kinds.CANCELLED


def _excuse_inspected(raw: Raw, roles: Roles, calls: Calls) -> None:
    """Once MPI_Request_get_status has seen a request complete, later waits find nothing open."""
    if Role.INSPECT not in roles:
        return
    events = np.flatnonzero(raw["request"])
    waits = np.flatnonzero(calls.records["kind"] == kinds.CALL_WAIT)
    found = latest(calls.rank_start, events, raw["request"][events], waits, raw["request"][waits])
    inspected = np.append(roles[events], Role.NOTHING)[found] == Role.INSPECT
    calls.records["flags"][waits[inspected]] |= kinds.MAYBE_INACTIVE


def _adjust_waits(raw: Raw, roles: Roles, calls: Calls) -> None:
    """A wait for file I/O is no communication, and one request may stand for several messages."""
    records = calls.records
    if not raw["request"][np.isin(roles, (Role.EXCHANGE, Role.NEIGHBOURS, Role.FILE))].any():
        return
    is_use = np.isin(records["kind"], (kinds.CALL_START, kinds.CALL_WAIT))
    posts, uses = np.flatnonzero((raw["request"] != 0) & ~is_use), np.flatnonzero(is_use)
    found = latest(calls.rank_start, posts, raw["request"][posts], uses, raw["request"][uses])
    uses, posts = uses[found >= 0], posts[found[found >= 0]]
    records["kind"][uses[roles[posts] == Role.FILE]] = kinds.CALL_UNMODELLED
    several = np.isin(roles[posts], (Role.EXCHANGE, Role.NEIGHBOURS))
    repeat_for_messages(calls, uses[several], posts[several])
