"""The last step of `lowering`: writes each rank's rows, and numbers its requests and lanes."""

import ctypes
import mmap
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.records import Array, Record
from pdes.jit import entry, inline
from pdes.workload import forms
from pdes.workload import program as ops
from pdes.workload.check import MAX_BYTES
from pdes.workload.program import ANY, BLOCKING, NOBODY, ROW, Row
from pdes.workload.traces.calls import (
    AMID_WORK,
    CALL_BEGIN,
    CALL_COLLECTIVE,
    CALL_COMPUTE,
    CALL_FINISH,
    CALL_LOCAL,
    CALL_PHASE,
    CALL_POLL,
    CALL_RECEIVE,
    CALL_SEND,
    CALL_UNMODELLED,
    CALL_UNSEEN,
    CALL_WORK,
    EXCLUSIVE,
    GRANTS,
    IN_PLACE,
    MAX_GAP_NS,
    NO_REQUEST,
    POSTED,
    PROBES,
    SAME_CALL,
    VARIED,
    WITHIN_NODE,
    Call,
    Calls,
)
from pdes.workload.traces.collective_matching import NO_LIST
from pdes.workload.traces.communicator_tracking import Communicators
from pdes.workload.traces.record_arrays import array_of, item_at
from pdes.workload.traces.request_matching import NEVER
from pdes.workload.traces.trace import ON_NODE

ROW_FLAGS = ops.GPU | ops.SYNCHRONOUS | ops.BUFFERED
ALLTOALLV = int(ops.Collective.ALLTOALLV)
NONE = -1
BATCH_RECORDS = 1 << 19
PAIR_REQUEST = 0  # for a blocking send and receive that run together

FINE, BAD_TIME, BAD_PEER, BAD_TAG, BAD_SIZE = range(5)
FAULTS = {
    BAD_TIME: "its times run backwards, or jump by more than 50 days",
    BAD_PEER: "its peer, {peer}, is not in the communicator of {width} ranks",
    BAD_TAG: "its tag, {tag}, is negative",
    BAD_SIZE: "its size, {size}, is out of range",
}


class Counters(Record):
    """How far the kernel has come."""

    rows: int
    index: int  # of the current record
    place: int
    clock_ns: int
    kept_until_ns: int
    compute_ns: int  # this and the next two are not yet written as rows
    polling_ns: int
    kept_ns: int
    file_ns: int  # the part of `kept_ns` that went on file I/O
    requests: int
    free_requests: int
    lanes: int
    free_lane: int
    recorded_ns: float


class Output(NamedTuple):
    """What the kernel fills, and its scratch space."""

    counters: Array[Counters]
    rows: Array[Row]
    places: NDArray[np.int32]
    first_row: NDArray[np.int64]
    calls: NDArray[np.int64]  # by name
    is_file: NDArray[np.bool_]  # by name
    skipped: NDArray[np.float64]  # by name and by whether it communicates: calls, nanoseconds
    # By a waiter's position among its rank's records, the last being NEVER's.
    request_of: NDArray[np.int32]
    lane_of: NDArray[np.int32]
    free_requests: NDArray[np.int32]
    # By lane. A lane is in the list of its waiter, or in the free list.
    next_lane: NDArray[np.int32]
    lane_request: NDArray[np.int32]


def allocate(calls: Calls, forks: int) -> Output:
    longest = int(np.diff(calls.rank_start).max()) + 2
    # An upper bound: pages that stay untouched cost no memory.
    rows = len(calls.records) * (4 if calls.timed else 2) + 3 * forks + 3 * calls.ranks
    return Output(
        counters=array_of(Counters, np.zeros(1, Counters.dtype)),
        rows=array_of(Row, np.zeros(rows, ROW)),
        places=np.zeros(rows, np.int32),
        first_row=np.zeros(calls.ranks, np.int64),
        calls=np.zeros(len(calls.names), np.int64),
        is_file=np.array([name.lower().startswith("mpi_file_") for name in calls.names], bool),
        skipped=np.zeros((len(calls.names), 2, 2)),
        request_of=np.full(longest, NONE, np.int32),
        lane_of=np.full(longest, NONE, np.int32),
        free_requests=np.empty(longest, np.int32),
        next_lane=np.empty(longest, np.int32),
        lane_request=np.empty(longest, np.int32),
    )


def write_rows(
    calls: Calls, waiter: NDArray[np.int32], comms: Communicators, output: Output
) -> None:
    """Each batch of ranks gives up its records' memory, which the next one's rows then take."""
    records, starts = array_of(Call, calls.records), calls.rank_start
    cuts = np.unique(
        np.searchsorted(starts, np.arange(BATCH_RECORDS, len(records), BATCH_RECORDS))
    ).tolist()
    for first, last in pairwise([0, *cuts, calls.ranks]):
        ranks = starts[first : last + 1], output.first_row[first:last]
        if fault := _emit(records, *ranks, waiter, comms, output, not calls.timed):
            index = int(output.counters["index"][0])
            fields = {name: records[name][index] for name in ("peer", "tag", "size")}
            width = np.diff(comms.start)[max(records["comm"][index], 0)]
            raise calls.error(index, FAULTS[fault].format(width=width, **fields))
        release(records[starts[first] : starts[last]])


def release(array: NDArray[np.void]) -> None:
    """Hand the whole pages inside an array back to the system. Their contents are lost."""
    skipped = -array.ctypes.data % mmap.PAGESIZE
    if (pages := (array.nbytes - skipped) // mmap.PAGESIZE) > 0:
        start, size = array.ctypes.data + skipped, pages * mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_DONTNEED)


@entry
def _emit(
    records: Array[Call],
    rank_start: NDArray[np.int64],
    first_row: NDArray[np.int64],
    waiter: NDArray[np.int32],
    comms: Communicators,
    output: Output,
    waits_at_end: bool,
) -> int:
    state = output.counters[0]
    for rank in range(len(rank_start) - 1):
        begin, end = rank_start[rank], rank_start[rank + 1]
        first_row[rank] = state.rows
        state.requests, state.free_requests = PAIR_REQUEST + 1, 0
        state.lanes, state.free_lane = 0, NONE
        output.request_of[NEVER] = output.lane_of[NEVER] = NONE
        started = paired = False
        for index in range(begin, end):
            record = item_at(records, index)
            kind = record.kind
            state.index, state.place = index, record.place
            if not record.flags & SAME_CALL:
                output.calls[record.name] += 1
            if kind == CALL_LOCAL:
                continue
            if not started or kind == CALL_BEGIN:
                state.clock_ns = record.exit_ns if kind == CALL_BEGIN else record.enter_ns
                state.kept_until_ns = state.clock_ns
                started = True
            if kind != CALL_BEGIN and not _advance_clock(output, record):
                return BAD_TIME
            if CALL_COMPUTE <= kind <= CALL_WORK:
                if not 0 <= record.size <= MAX_GAP_NS * 1000:
                    return BAD_SIZE
                row = _add_row(output, ops.COMPUTE if kind == CALL_COMPUTE else ops.WORK)
                row.size = record.size
            elif kind == CALL_RECEIVE and record.flags & GRANTS:
                _add_lock_queue(output, record, waiter[index])
            elif CALL_SEND <= kind <= CALL_RECEIVE:
                fault = _check_message(record, comms.start)
                if fault:
                    return fault
                if record.flags & PROBES:
                    _add_message(output, record, comms).flags = ops.PROBE
                    if record.request == NO_REQUEST:
                        continue
                row = _add_message(output, record, comms)
                if record.request != NO_REQUEST:
                    row.request = _request_for(output, waiter[index])
                elif index + 1 < end and _joins(records[index + 1]):
                    row.request, paired = PAIR_REQUEST, True
                elif paired:
                    _add_row(output, ops.WAIT).request, paired = PAIR_REQUEST, False
            elif kind == CALL_COLLECTIVE:
                _add_collective(output, record, waiter[index])
            elif kind == CALL_PHASE:
                _flush_time(output)
                _add_row(output, ops.PHASE).size = record.size
            else:
                _add_waits(output, index - begin)
        if waits_at_end:
            _add_waits(output, NEVER)
        _flush_time(output)
        _add_row(output, ops.END)
    return FINE


@inline
def _advance_clock(output: Output, record: Call) -> bool:
    """Put aside the gap before a call, and the call's own time if it is kept."""
    state = output.counters[0]
    enter_ns, exit_ns, clock_ns = record.enter_ns, record.exit_ns, state.clock_ns
    exit_ns = enter_ns if record.kind == CALL_FINISH else exit_ns
    if exit_ns < enter_ns or abs(float(enter_ns) - clock_ns) > MAX_GAP_NS:
        return False
    state.compute_ns += max(enter_ns - clock_ns, 0)
    state.clock_ns = max(clock_ns, exit_ns)
    state.recorded_ns += state.clock_ns - clock_ns
    if record.kind == CALL_POLL and record.flags & AMID_WORK:
        state.polling_ns += exit_ns - enter_ns
    if CALL_UNMODELLED <= record.kind <= CALL_UNSEEN:
        kept_ns = max(exit_ns - max(enter_ns, state.kept_until_ns), 0)
        if kept_ns or not record.flags & SAME_CALL:
            output.skipped[record.name, record.kind - CALL_UNMODELLED, 0] += 1
            output.skipped[record.name, record.kind - CALL_UNMODELLED, 1] += kept_ns
        state.kept_ns += kept_ns
        state.file_ns += kept_ns * output.is_file[record.name]
        state.kept_until_ns = state.clock_ns
    if float(exit_ns) - enter_ns > MAX_GAP_NS:
        return False
    if CALL_COMPUTE <= record.kind <= CALL_COLLECTIVE:
        _flush_time(output)
    return max(state.compute_ns, state.polling_ns, state.kept_ns) <= MAX_GAP_NS


@inline
def _flush_time(output: Output) -> None:
    state = output.counters[0]
    if state.compute_ns:
        _add_row(output, ops.COMPUTE).size = state.compute_ns * 1000
    if state.polling_ns:
        row = _add_row(output, ops.COMPUTE)
        row.size, row.flags = state.polling_ns * 1000, ops.POLLING
    if state.kept_ns > state.file_ns:
        row = _add_row(output, ops.COMPUTE)
        row.size, row.kind = (state.kept_ns - state.file_ns) * 1000, ops.KEPT_TIME
    if state.file_ns:
        row = _add_row(output, ops.COMPUTE)
        row.size, row.kind = state.file_ns * 1000, ops.FILE_TIME
    state.compute_ns = state.polling_ns = state.kept_ns = state.file_ns = 0


@inline
def _add_row(output: Output, op: int) -> Row:
    state = output.counters[0]
    row = output.rows[state.rows]
    output.places[state.rows] = state.place
    state.rows += 1
    row.op, row.request = op, BLOCKING
    return row


@inline
def _check_message(record: Call, comm_start: NDArray[np.int64]) -> int:
    lowest = ANY if record.kind == CALL_RECEIVE else 0
    width = comm_start[record.comm + 1] - comm_start[record.comm]
    if record.peer == NOBODY:
        return FINE
    if not lowest <= record.peer < width:
        return BAD_PEER
    if record.tag < lowest:
        return BAD_TAG
    return FINE if record.kind == CALL_RECEIVE or 0 <= record.size <= MAX_BYTES else BAD_SIZE


@inline
def _add_message(output: Output, record: Call, comms: Communicators) -> Row:
    row = _add_row(output, ops.SEND if record.kind == CALL_SEND else ops.RECEIVE)
    comm, peer = record.comm, record.peer
    row.comm = comm
    row.peer = comms.members[comms.start[comm] + peer] if peer >= 0 else peer
    if peer != NOBODY:
        row.flags, row.tag = record.flags & ROW_FLAGS, record.tag
        row.size = record.size if record.kind == CALL_SEND else 0
    return row


@inline
def _joins(record: Call) -> bool:
    """Whether a record is the second half of a blocking send and receive."""
    blocks = CALL_SEND <= record.kind <= CALL_RECEIVE and record.request == NO_REQUEST
    return blocks and record.flags & SAME_CALL != 0


@inline
def _request_for(output: Output, waiter: int) -> int:
    """All the messages that one call waits for share a request."""
    state = output.counters[0]
    if output.request_of[waiter] == NONE:
        if state.free_requests:
            state.free_requests -= 1
            output.request_of[waiter] = output.free_requests[state.free_requests]
        else:
            output.request_of[waiter] = state.requests
            state.requests += 1
    return output.request_of[waiter]


@inline
def _add_fork(output: Output, waiter: int, rows: int) -> None:
    lane = _lane_for(output, waiter)
    fork = _add_row(output, ops.FORK)
    fork.peer, fork.request = lane, output.lane_request[lane]
    fork.size, fork.tag = rows, ops.OWN_PROCESSOR


@inline
def _add_lock_queue(output: Output, record: Call, waiter: int) -> None:
    _add_fork(output, waiter, 5)
    _add_row(output, ops.LOOP).size = record.size
    for is_release in range(2):
        row = _add_row(output, ops.RECEIVE)
        row.comm, row.peer, row.tag = record.comm, ANY, record.tag - is_release
    row = _add_row(output, ops.NEXT)
    row.size, row.extra = record.size, 3
    _add_row(output, ops.END)


@inline
def _add_collective(output: Output, record: Call, waiter: int) -> None:
    if record.request != NO_REQUEST:
        _add_fork(output, waiter, 2)
    row = _add_row(output, ops.COLLECTIVE)
    row.kind, row.comm, row.peer = record.variant, record.comm, record.peer
    row.size, row.flags = record.size, record.flags & ops.GPU | _form(record)
    if record.extra != NO_LIST:
        row.flags |= ops.LIST
        row.extra = record.extra
        row.tag = record.tag if record.variant == ALLTOALLV else 0
    if record.request != NO_REQUEST:
        _add_row(output, ops.END)


@inline
def _form(record: Call) -> int:
    flags = int(record.flags)
    form = forms.V_FORM if flags & VARIED and record.variant != ALLTOALLV else 0
    form |= forms.NON_BLOCKING if flags & POSTED else 0
    form |= forms.EXCLUSIVE if flags & EXCLUSIVE else 0
    form |= ON_NODE if flags & WITHIN_NODE else 0
    return form | (forms.IN_PLACE if flags & IN_PLACE else 0)


@inline
def _lane_for(output: Output, waiter: int) -> int:
    state = output.counters[0]
    lane = state.free_lane
    if lane == NONE:
        state.lanes += 1
        lane = state.lanes
        output.lane_request[lane] = state.requests
        state.requests += 1
    else:
        state.free_lane = output.next_lane[lane]
    output.next_lane[lane], output.lane_of[waiter] = output.lane_of[waiter], lane
    return lane


@inline
def _add_waits(output: Output, waiter: int) -> None:
    state = output.counters[0]
    request, lane = output.request_of[waiter], output.lane_of[waiter]
    if request != NONE or lane != NONE:
        _flush_time(output)
    if request != NONE:
        _add_row(output, ops.WAIT).request = request
        output.free_requests[state.free_requests] = request
        state.free_requests += 1
    while lane != NONE:
        _add_row(output, ops.WAIT).request = output.lane_request[lane]
        following = output.next_lane[lane]
        output.next_lane[lane], state.free_lane = state.free_lane, lane
        lane = following
    output.request_of[waiter] = output.lane_of[waiter] = NONE
