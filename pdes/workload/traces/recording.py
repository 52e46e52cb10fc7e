"""Reads the folder that `pdes record` writes."""

import zlib
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pdes.errors import InputError
from pdes.workload.program import WORLD, Collective
from pdes.workload.record.calls import Call, Role, find_call
from pdes.workload.record.folder import (
    HEADER_BYTES,
    MANIFEST,
    RECORD,
    Manifest,
    rank_file,
    read_manifest,
)
from pdes.workload.traces import calls as kinds
from pdes.workload.traces.calls import Calls, Source, latest, new_records, starts_of
from pdes.workload.traces.lowering import lower
from pdes.workload.traces.trace import Trace

Raw = NDArray[np.void]
Roles = NDArray[np.uint8]

# Between two polls of a loop that does nothing else, about this much time goes on reading clocks.
SPIN_NS = 100
NOTABLE_SHARE = 0.01
MARKER_NAMES = {
    "predefined": "MPI_Init",
    "poll": "runs of fruitless polls",
    "polls": "runs of fruitless polls",
    "failed_call": "calls that returned an error",
}

# The kind of a call's own record, and of each of its items.
KINDS = {
    Role.NOTHING: (kinds.POLL, kinds.LOCAL),
    Role.POLLS: (kinds.POLL, kinds.LOCAL),
    Role.SEND: (kinds.SEND, kinds.LOCAL),
    Role.RECEIVE: (kinds.RECEIVE, kinds.LOCAL),
    Role.EXCHANGE: (kinds.SEND, kinds.RECEIVE),
    Role.MATCH: (kinds.POLL, kinds.LOCAL),
    Role.RECEIVE_MATCHED: (kinds.RECEIVE, kinds.LOCAL),
    Role.COLLECTIVE: (kinds.COLLECTIVE, kinds.LOCAL),
    Role.START: (kinds.POLL, kinds.START),
    Role.COMPLETE: (kinds.POLL, kinds.WAIT),
    Role.CANCEL: (kinds.CANCEL, kinds.LOCAL),
    Role.FREE: (kinds.FREE, kinds.LOCAL),
    Role.CREATE: (kinds.COLLECTIVE, kinds.LOCAL),
    Role.INIT: (kinds.BEGIN, kinds.LOCAL),
    Role.FINALIZE: (kinds.FINISH, kinds.LOCAL),
    Role.UNMODELLED: (kinds.UNSEEN, kinds.LOCAL),
    Role.FILE: (kinds.UNMODELLED, kinds.LOCAL),
}


def read(files: list[str]) -> Trace:
    folder = Path(files[0]).parent
    manifest = read_manifest(folder)
    table = [find_call(name) for name in manifest.names]
    if None in table:
        raise InputError(f"{folder / MANIFEST}: unknown call {manifest.names[table.index(None)]}")
    raw, calls = _load(folder, manifest)
    roles = _translate(raw, [call for call in table if call], calls)
    _set_times(raw, roles, manifest, calls)
    _number_communicators(raw, roles, calls)
    _follow_matched_probes(raw, roles, calls)
    _list_sends(raw, calls)
    _confirm_cancellations(raw, calls)
    _adjust_waits(raw, roles, calls)
    del raw
    return lower(calls, "recording", manifest.host, manifest.ranks_per_node)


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
        if not counts[rank] or zlib.crc32(content, checksum) != manifest.checksums[rank]:
            raise InputError(
                f"{path}: cut short or changed since it was recorded; the checksum of its "
                f"{counts[rank]:,} records is wrong"
            )
    names = [MARKER_NAMES.get(name, f"MPI_{name}".removesuffix("_c")) for name in manifest.names]
    return raw, Calls(new_records(len(raw)), start, names, Source([str(path) for path in paths]))


def _translate(raw: Raw, table: list[Call], calls: Calls) -> Roles:
    """Fill in all that one record says by itself. An item takes the name and role of its call."""
    records, number = calls.records, np.ascontiguousarray(raw["call"])
    if number.min() < 0 or number.max() >= len(table):
        raise InputError(f"{calls.source.files[0]}: it has calls that {MANIFEST} does not list")
    is_item = np.array([call.role == Role.ITEM for call in table])[number]
    index = np.arange(len(raw), dtype=np.int32)
    head = np.maximum.accumulate(np.where(is_item, 0, index))
    number = number[head]
    templates = np.array([_template(call, item) for call in table for item in (False, True)])
    templates["name"] = np.arange(len(templates)) // 2
    np.take(templates, 2 * number + is_item, out=records, mode="clip")
    records["place"] = index + 1 - np.repeat(calls.rank_start[:-1], np.diff(calls.rank_start))
    for ours, theirs in (("peer", "peer"), ("tag", "tag"), ("size", "bytes")):
        records[ours] = raw[theirs]
    roles = np.array([call.role for call in table], np.uint8)[number]
    halves = np.flatnonzero(is_item & (roles == Role.EXCHANGE))
    raw["comm"][halves], raw["request"][halves] = (
        raw["comm"][halves - 1],
        raw["request"][halves - 1],
    )
    np.copyto(records["request"], raw["request"], where=records["request"] != kinds.NO_REQUEST)
    return roles


def _template(call: Call, item: bool) -> np.void:
    record = new_records(1)[0]
    record["kind"] = kind = KINDS.get(call.role, (kinds.LOCAL, kinds.LOCAL))[item]
    flags = kinds.SAME_CALL * item | kinds.PERSISTENT * call.persistent
    if kind == kinds.SEND:
        flags |= call.kind
    elif kind == kinds.COLLECTIVE:
        record["variant"] = call.kind
        flags |= kinds.VARIED * ("counts" in call.parameters)
        if call.role == Role.CREATE and "comm" not in call.parameters.split():
            record["kind"] = kinds.UNMODELLED
    elif kind == kinds.WAIT:
        flags |= kinds.MATCHED
    if call.has_request or kinds.START <= kind <= kinds.CANCEL:
        record["request"] = 0  # to be filled in
    record["flags"] = flags
    return record


def _set_times(raw: Raw, roles: Roles, manifest: Manifest, calls: Calls) -> None:
    gap_ns = raw["gap_ns"][manifest.clock].astype(np.int64)
    inside_ns = raw["inside_ns"][manifest.clock].astype(np.int64)
    polls = np.flatnonzero(roles == Role.POLLS)
    spinning = polls[gap_ns[polls] < SPIN_NS * raw["bytes"][polls]]
    inside_ns[spinning] += gap_ns[spinning]
    gap_ns[spinning] = 0
    if gap_ns[polls].sum() > NOTABLE_SHARE * gap_ns.sum():
        calls.notices.append(
            f"{gap_ns[polls].sum() / gap_ns.sum():.0%} of the compute lay between tests or probes "
            "that found nothing. If the program only waited there, the prediction is too long."
        )
    # Items take no time of their own, so they end with their call.
    exit_ns = np.cumsum(gap_ns + inside_ns)
    enter_ns = exit_ns - inside_ns
    enter_ns[calls.records["flags"] & kinds.SAME_CALL > 0] = 0
    calls.records["exit_ns"] = exit_ns
    calls.records["enter_ns"] = np.maximum.accumulate(enter_ns)


def _number_communicators(raw: Raw, roles: Roles, calls: Calls) -> None:
    """Ranks that make a communicator of the same members for the nth time make the same one."""
    records = calls.records
    is_item = records["flags"] & kinds.SAME_CALL > 0
    creates = (roles == Role.CREATE) | (roles == Role.INIT)
    made = np.flatnonzero(creates[1:] & is_item[1:] & ~is_item[:-1]) + 1
    seen: Counter[tuple[int, int]] = Counter()
    identities: dict[tuple[int, int], int] = {}
    numbers = []
    details = raw[made][["request", "bytes"]].tolist()
    for index, rank, (members, size) in zip(made, calls.rank_of(made), details, strict=True):
        seen[rank, members] += 1
        number = identities.setdefault((members, seen[rank, members]), len(identities))
        listed = raw["peer"][index + 1 : index + 1 + size]
        if size and is_item[index + 1] and number != WORLD and listed.min() >= 0:
            calls.communicators[number] = listed.copy()
        numbers.append(number)
    # What is left has no members: an intercommunicator, or one with spawned processes.
    kind = records["kind"]
    communicates = (kind >= kinds.SEND) & (kind <= kinds.COLLECTIVE)
    world = np.repeat(raw["comm"][calls.rank_start[:-1] + 1], np.diff(calls.rank_start))
    uses = np.flatnonzero((communicates | (roles == Role.MATCH)) & (raw["comm"] != world))
    found = latest(calls.rank_start, made, raw["comm"][made], uses, raw["comm"][uses])
    records["comm"][uses] = np.array([*numbers, len(identities)])[found]
    # These go on from the record before, and are not to be counted as calls.
    records["flags"][roles == Role.POLLS] |= kinds.SAME_CALL
    records["flags"][made[roles[made] == Role.INIT][1::2] - 1] |= kinds.SAME_CALL


def _follow_matched_probes(raw: Raw, roles: Roles, calls: Calls) -> None:
    """A matched receive names only the message, which its probe describes."""
    records = calls.records
    receives = np.flatnonzero((roles == Role.RECEIVE_MATCHED) & (records["kind"] == kinds.RECEIVE))
    probes = np.flatnonzero(roles == Role.MATCH)
    found = latest(
        calls.rank_start, probes, raw["request"][probes], receives, raw["request"][receives + 1]
    )
    calls.refuse(receives[found < 0], "no probe reserved its message")
    for name in ("comm", "peer", "tag"):
        records[name][receives] = records[name][probes[found]]


def _list_sends(raw: Raw, calls: Calls) -> None:
    """Spread the items of each varied all-to-all over a list with an entry for every member."""
    records = calls.records
    heads = np.flatnonzero(records["variant"] == Collective.ALLTOALLV)
    if not len(heads):
        return
    sizes = {WORLD: calls.ranks} | {comm: len(ranks) for comm, ranks in calls.communicators.items()}
    widths = np.array([sizes.get(comm, 0) for comm in records["comm"][heads].tolist()])
    start = starts_of(widths + 1)
    calls.data = np.zeros(start[-1], np.int64)
    calls.data[start[:-1]], records["extra"][heads] = widths, start[:-1]
    is_item = records["flags"] & kinds.SAME_CALL > 0
    items = np.flatnonzero(is_item & np.isin(records["name"], np.unique(records["name"][heads])))
    call = np.searchsorted(heads, items) - 1
    known = raw["peer"][items] < widths[call]
    calls.data[(start[call] + 1 + raw["peer"][items])[known]] = raw["bytes"][items[known]]


def _confirm_cancellations(raw: Raw, calls: Calls) -> None:
    """Believe a status that says "cancelled" only after a cancel: MPI may leave it unset."""
    records = calls.records
    cancels = np.flatnonzero(records["kind"] == kinds.CANCEL)
    if not len(cancels):
        return
    waits = np.flatnonzero(records["kind"] == kinds.WAIT)
    events = np.union1d(cancels, waits)
    claims = waits[raw["bytes"][waits] != 0]
    found = latest(calls.rank_start, events, raw["request"][events], claims, raw["request"][claims])
    confirmed = claims[(found >= 0) & (records["kind"][events[found]] == kinds.CANCEL)]
    records["flags"][confirmed] ^= kinds.MATCHED | kinds.CANCELLED


def _adjust_waits(raw: Raw, roles: Roles, calls: Calls) -> None:
    """A wait for file I/O is no communication, and one for MPI_Isendrecv takes two operations."""
    records = calls.records
    is_wait = records["kind"] == kinds.WAIT
    posted = (raw["request"] != 0) & ~is_wait
    if not (posted & ((roles == Role.EXCHANGE) | (roles == Role.FILE))).any():
        return
    posts, waits = np.flatnonzero(posted), np.flatnonzero(is_wait)
    found = latest(calls.rank_start, posts, raw["request"][posts], waits, raw["request"][waits])
    awaited = np.append(roles[posts], Role.NOTHING)[found]
    records["kind"][waits[awaited == Role.FILE]] = kinds.UNMODELLED
    twice = waits[awaited == Role.EXCHANGE]
    # Its one status need not describe the receive.
    records["flags"][twice] &= ~np.uint16(kinds.MATCHED)
    calls.records = np.insert(records, twice, records[twice])
    calls.rank_start = calls.rank_start + np.searchsorted(twice, calls.rank_start)
