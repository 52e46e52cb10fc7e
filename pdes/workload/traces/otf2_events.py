"""Compiled callbacks for the OTF2 library, which collect its events in a table.

An event is held as a call record with one time, in ticks. Beside the kinds of `calls` it may be an
ENTER or a LEAVE, whose `request` is the region.
"""

# mypy: allow-untyped-defs
# (The callbacks take their types from CALLBACKS.)

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

from pdes.jit import keep_on_disk
from pdes.workload.traces.calls import (
    BEGIN,
    CALL,
    CANCELLED,
    COLLECTIVE,
    FINISH,
    MATCHED,
    NO_REQUEST,
    POLL,
    RECEIVE,
    SEND,
    UNKNOWN,
    WAIT,
)

ENTER, LEAVE, IGNORED, ALIAS = range(100, 104)  # an ALIAS makes `request` another name for `extra`
AS_COLLECTIVE = 1 << 15  # a flag: `variant` is OTF2's operation, `size` sent and `extra` received
MEASUREMENT_ON = 1
MESSAGE = 1 << 62  # keeps the ids of probed messages apart from those of requests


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
