"""Compiled callbacks for the OTF2 library, and the folding of their events into calls.

An event is held as a call record with one time, in ticks. Beside the kinds of `calls` it may be an
ENTER or a LEAVE, whose `request` is the region.
"""

# mypy: allow-untyped-defs
# (The callbacks take their types from CALLBACKS.)

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core.ccallback import CFunc
from numba.extending import register_jitable
from numpy.typing import NDArray

from pdes.jit import entry, inline, keep_on_disk
from pdes.workload.program import NOBODY
from pdes.workload.traces.calls import (
    BEGIN,
    CALL,
    CANCELLED,
    COLLECTIVE,
    FINISH,
    FREE,
    LOCAL,
    MATCHED,
    NO_REQUEST,
    POLL,
    RECEIVE,
    SAME_CALL,
    SEND,
    UNKNOWN,
    WAIT,
)

ENTER, LEAVE, IGNORED, ALIAS = range(100, 104)  # an ALIAS makes `request` another name for `extra`
AS_COLLECTIVE = 1 << 15  # a flag: `variant` is OTF2's operation, `size` sent and `extra` received
MEASUREMENT_ON = 1
MESSAGE = 1 << 62  # keeps the ids of probed messages apart from those of requests
NOT_MPI, UNNAMED = -1, 0
CUT_SHORT = -1


# Every callback gets a location, a time, a position, our table of events, and attributes.
@register_jitable
def _add(table: Any, position: int, time: int, kind: int, request: int) -> Any:
    """The table's first record counts the others."""
    events = numba.carray(table, 1 << 40)
    events[0]["size"] += 1
    event = events[events[0]["size"]]
    event["kind"], event["place"], event["request"] = kind, position, request
    event["enter_ns"] = event["exit_ns"] = time
    return event


@register_jitable
def _message(event: Any, peer: int, comm: int, tag: int, size: int) -> int:
    # Handle 0 is the world's, which here may have any id.
    event["peer"], event["comm"], event["tag"], event["size"] = peer, comm + 1, tag, size
    return 0


@register_jitable
def _collective(event: Any, op: int, comm: int, root: int, sent: int, received: int) -> int:
    event["flags"], event["variant"], event["extra"] = AS_COLLECTIVE | MATCHED, op, received
    return _message(event, root, comm, 0, sent)


def _enter(location, time, position, table, attributes, region):
    _add(table, position, time, ENTER, region)
    return 0


def _leave(location, time, position, table, attributes, region):
    _add(table, position, time, LEAVE, region)
    return 0


def _switch(location, time, position, table, attributes, mode):
    _add(table, position, time, BEGIN if mode == MEASUREMENT_ON else FINISH, NO_REQUEST)
    return 0


def _flush(location, time, position, table, attributes, end):
    _add(table, position, time, POLL, NO_REQUEST)["exit_ns"] = end
    return 0


def _collective_begin(location, time, position, table, attributes):
    _add(table, position, time, IGNORED, NO_REQUEST)
    return 0


def _test_failed(location, time, position, table, attributes, request):
    _add(table, position, time, IGNORED, NO_REQUEST)
    return 0


def _send(location, time, position, table, attributes, peer, comm, tag, size):
    return _message(_add(table, position, time, SEND, NO_REQUEST), peer, comm, tag, size)


def _receive(location, time, position, table, attributes, peer, comm, tag, size):
    return _message(_add(table, position, time, RECEIVE, NO_REQUEST), peer, comm, tag, size)


def _post_send(location, time, position, table, attributes, peer, comm, tag, size, request):
    return _message(_add(table, position, time, SEND, request), peer, comm, tag, size)


def _send_done(location, time, position, table, attributes, request):
    _add(table, position, time, WAIT, request)
    return 0


def _post_receive(location, time, position, table, attributes, request):
    _add(table, position, time, RECEIVE, request)["peer"] = UNKNOWN
    return 0


def _receive_done(location, time, position, table, attributes, peer, comm, tag, size, request):
    event = _add(table, position, time, WAIT, request)
    event["flags"] = MATCHED
    return _message(event, peer, comm, tag, size)


def _cancelled(location, time, position, table, attributes, request):
    _add(table, position, time, WAIT, request)["flags"] = CANCELLED
    return 0


def _collective_end(location, time, position, table, attributes, op, comm, root, sent, received):
    return _collective(
        _add(table, position, time, COLLECTIVE, NO_REQUEST), op, comm, root, sent, received
    )


def _post_collective(location, time, position, table, attributes, request):
    _add(table, position, time, COLLECTIVE, request)["peer"] = UNKNOWN
    return 0


def _collective_done(
    location, time, position, table, attributes, op, comm, root, sent, got, request
):
    return _collective(_add(table, position, time, WAIT, request), op, comm, root, sent, got)


def _probe(location, time, position, table, attributes, peer, comm, tag, message):
    if message != -1:  # a matched probe takes the message, as posting a receive does
        _message(_add(table, position, time, RECEIVE, message | MESSAGE), peer, comm, tag, 0)
    return 0


def _receive_probed(location, time, position, table, attributes, message, size):
    _add(table, position, time, WAIT, message | MESSAGE)
    return 0


def _post_probed(location, time, position, table, attributes, message, request):
    _add(table, position, time, ALIAS, request)["extra"] = message | MESSAGE
    return 0


def _probed_done(location, time, position, table, attributes, request, size):
    _add(table, position, time, WAIT, request)
    return 0


# OTF2's name for a record, its callback, and the width in bytes of each of its fields
CALLBACKS: dict[str, tuple[Callable[..., int], str]] = {
    "Enter": (_enter, "4"),
    "Leave": (_leave, "4"),
    "MeasurementOnOff": (_switch, "1"),
    "BufferFlush": (_flush, "8"),
    "MpiCollectiveBegin": (_collective_begin, ""),
    "MpiRequestTest": (_test_failed, "8"),
    "MpiSend": (_send, "4448"),
    "MpiRecv": (_receive, "4448"),
    "MpiIsend": (_post_send, "44488"),
    "MpiIsendComplete": (_send_done, "8"),
    "MpiIrecvRequest": (_post_receive, "8"),
    "MpiIrecv": (_receive_done, "44488"),
    "MpiRequestCancelled": (_cancelled, "8"),
    "MpiCollectiveEnd": (_collective_end, "14488"),
    "NonBlockingCollectiveRequest": (_post_collective, "8"),
    "NonBlockingCollectiveComplete": (_collective_done, "144888"),
    "MpiProbe": (_probe, "4448"),
    "MpiMrecv": (_receive_probed, "88"),
    "MpiImrecvRequest": (_post_probed, "88"),
    "MpiImrecv": (_probed_done, "88"),
}


@cache
def compiled_callbacks() -> dict[str, CFunc]:
    widths = {"1": numba.uint8, "4": numba.int32, "8": numba.int64}
    table = numba.types.CPointer(numba.from_dtype(CALL))
    common = (numba.int64, numba.int64, numba.int64, table, numba.types.voidptr)
    compiled = {}
    for record, (function, fields) in CALLBACKS.items():
        signature: Any = ((*common, *(widths[field] for field in fields)), numba.int32)
        compiled[record] = keep_on_disk(CFunc(function, signature, {}, {}), function)
        compiled[record].compile()
    return compiled


class Regions(NamedTuple):
    name: NDArray[np.int32]  # by region: the number of its name, or NOT_MPI
    entered: NDArray[np.int64]  # by region: how often
    kind: NDArray[np.uint8]  # by name: what the call is if it has no events
    flags: NDArray[np.uint16]  # by name: for its sends


@entry
def fold(events: NDArray[np.void], regions: Regions, records: NDArray[np.void]) -> int:
    """Fill `records` with one location's calls, and count them. It needs two more than events."""
    _mark(records[0], BEGIN, events[0]["enter_ns"])
    count, depth, first, name, entered = 1, 0, 0, UNNAMED, 0
    for index in range(len(events)):
        event = events[index]
        kind, time = event["kind"], event["enter_ns"]
        if kind in (ENTER, LEAVE):
            region = event["request"] if 0 <= event["request"] < len(regions.name) - 1 else -1
            regions.entered[region] += kind == ENTER
            if regions.name[region] == NOT_MPI or (kind == LEAVE and depth == 0):
                continue
            depth += 1 if kind == ENTER else -1
            if kind == ENTER and depth == 1:
                first, name, entered = count, regions.name[region], time
            elif depth == 0:
                if count == first or regions.kind[name] in (BEGIN, FINISH):
                    _mark(records[first], regions.kind[name], time)
                    records[first]["place"], count = event["place"], first + 1
                for at in range(first, count):
                    _close(records[at], regions, name, entered, time)
                    records[at]["flags"] |= SAME_CALL if at > first else 0
        elif kind != IGNORED and (kind != POLL or depth == 0):
            records[count] = event
            if kind <= POLL:
                records[count]["flags"], depth = SAME_CALL, 0  # no call, so it is not counted
            count += 1
    if depth:
        return CUT_SHORT
    last = count - 1
    while records[last]["kind"] == LOCAL:
        last -= 1
    if records[last]["kind"] != FINISH:
        _mark(records[count], FINISH, events[-1]["exit_ns"])
        count += 1
    return count


@inline
def _mark(record: np.void, kind: int, time: int) -> None:
    record["kind"], record["flags"], record["request"] = kind, SAME_CALL, NO_REQUEST
    record["comm"], record["enter_ns"], record["exit_ns"] = 0, time, time


@inline
def _close(record: np.void, regions: Regions, name: int, entered: int, left: int) -> None:
    record["name"], record["enter_ns"], record["exit_ns"] = name, entered, left
    record["flags"] &= ~SAME_CALL
    if record["kind"] == SEND:
        record["flags"] |= regions.flags[name]
        record["peer"] = NOBODY if record["peer"] < 0 else record["peer"]
    elif record["kind"] == WAIT and regions.kind[name] == FREE and not record["flags"]:
        record["kind"] = FREE
