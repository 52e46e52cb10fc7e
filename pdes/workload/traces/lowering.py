"""Turns the calls of each rank into a program."""

import numpy as np
from numpy.typing import NDArray

from pdes.common.records import Array
from pdes.errors import InputError
from pdes.jit import entry
from pdes.workload import program as ops
from pdes.workload.program import Program
from pdes.workload.traces.calls import (
    CALL_COLLECTIVE,
    CALL_START,
    EXCLUSIVE,
    MAX_RECORDS,
    NO_REQUEST,
    PERSISTENT,
    Call,
    Calls,
    starts_of,
)
from pdes.workload.traces.collective_matching import resolve_collectives, separate_persistent
from pdes.workload.traces.communicator_tracking import resolve_communicators
from pdes.workload.traces.one_sided import resolve_one_sided, wait_at_flushes
from pdes.workload.traces.record_arrays import array_of
from pdes.workload.traces.request_matching import expand_persistent, match_requests, settle_sources
from pdes.workload.traces.rows import Output, allocate, write_rows
from pdes.workload.traces.trace import Locator, Origin, Skipped, Trace


def lower(calls: Calls, format: str, host: str = "", ranks_per_node: int = 0) -> Trace:
    """Build the program. This uses up the records."""
    flushed = resolve_one_sided(calls)
    records, first_file = calls.records, calls.source.files[0]
    if len(records) > MAX_RECORDS:
        raise InputError(f"{first_file}: the trace has over {MAX_RECORDS:,} records, the limit")
    kinds, elsewhere = np.empty(len(records), np.uint8), np.empty(len(records), bool)
    has_persistent = _survey(array_of(Call, records), kinds, elsewhere)
    mark_exclusive_scans(calls)
    comms = resolve_communicators(calls, kinds, np.flatnonzero(elsewhere))
    if has_persistent:
        comms = separate_persistent(calls, expand_persistent(calls, kinds), comms)
    waiter, lost = match_requests(calls, kinds)
    wait_at_flushes(calls, flushed, waiter)
    if lost:
        calls.notices.append(f"{lost:,} operations never completed in the trace, and are left out.")
    if calls.has_unsettled_sources:
        settle_sources(calls, kinds, comms)
    collectives = np.flatnonzero(kinds == CALL_COLLECTIVE)
    lists = resolve_collectives(calls, collectives, comms)

    output = allocate(calls, int(np.sum(records["request"][collectives] != NO_REQUEST)))
    write_rows(calls, waiter, comms, output)
    count = int(output.counters["rows"][0])
    if count == calls.ranks:
        raise InputError(f"{first_file}: the trace holds no compute and no communication")

    program = Program(
        rows=output.rows[:count],
        first_row=output.first_row,
        comm_start=comms.start,
        comm_members=comms.members,
        list_start=starts_of(np.concatenate(lists.lengths)),
        list_peers=np.concatenate(lists.peers),
        list_sizes=np.concatenate(lists.sizes),
        phases=calls.phases,
        notices=calls.notices,
        locate=Locator(calls.source, output.places[:count]),
    )
    recorded_s = float(output.counters["recorded_ns"][0]) / 1e9
    return Trace(program, Origin(format, host, ranks_per_node, recorded_s, *tally(calls, output)))


def mark_exclusive_scans(calls: Calls) -> None:
    is_exclusive = np.array(["exscan" in name.lower() for name in calls.names])
    if is_exclusive.any():
        calls.records["flags"][is_exclusive[calls.records["name"]]] |= EXCLUSIVE


def tally(calls: Calls, output: Output) -> tuple[dict[str, int], list[Skipped]]:
    counts: dict[str, int] = {}
    for name in np.argsort(-output.calls, kind="stable")[: np.count_nonzero(output.calls)]:
        counts[calls.names[name]] = counts.get(calls.names[name], 0) + int(output.calls[name])
    number, time_ns = output.skipped[..., 0], output.skipped[..., 1]
    return counts, [
        Skipped(calls.names[at[0]], int(number[at]), float(time_ns[at]) / 1e9, bool(at[1]))
        for at in zip(*np.nonzero(number), strict=True)
    ]


@entry
def _survey(records: Array[Call], kinds: NDArray[np.uint8], elsewhere: NDArray[np.bool_]) -> bool:
    """Note each record's kind, and whether its communicator is not the world."""
    has_persistent = False
    for index in range(len(records)):
        record = records[index]
        kinds[index], elsewhere[index] = record.kind, record.comm != ops.WORLD
        has_persistent |= record.kind == CALL_START or record.flags & PERSISTENT != 0
    return has_persistent
