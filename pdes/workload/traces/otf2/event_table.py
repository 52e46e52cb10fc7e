"""Compiled callbacks for the OTF2 library, which collect its events in a table.

An event is held as a call record with one time, in ticks. Beside the kinds of `calls` it may be an
ENTER or a LEAVE, whose `request` is the region.
"""

from collections.abc import Callable
from functools import cache

from pdes.common.records import Int32, UInt8
from pdes.jit.callbacks import Callback, Pointer, array_at, callback_helper
from pdes.workload.program import NOBODY
from pdes.workload.traces.calls import (
    CALL_BEGIN,
    CALL_COLLECTIVE,
    CALL_FINISH,
    CALL_ONE_SIDED,
    CALL_POLL,
    CALL_RECEIVE,
    CALL_SEND,
    CALL_WAIT,
    CANCELLED,
    MATCHED,
    NO_REQUEST,
    PROBES,
    UNKNOWN,
    Call,
)

ENTER, LEAVE, IGNORED, ALIAS = range(100, 104)  # an ALIAS makes `request` another name for `extra`
AS_COLLECTIVE = 1 << 15  # a flag: `variant` is OTF2's operation, `size` sent and `extra` received
MEASUREMENT_ON, LOCK_EXCLUSIVE = 1, 0
MESSAGE = 1 << 62  # keeps the ids of probed messages apart from those of requests

EventTable = Pointer[Call]


# Every callback gets a location, a time, a position, our table of events, and attributes.
@callback_helper
def _add(table: EventTable, position: int, time: int, kind: int, request: int) -> Call:
    """The table's first record counts the others."""
    events = array_at(table, 1 << 40)
    events[0].size += 1
    event = events[events[0].size]
    event.kind, event.place, event.request = kind, position, request
    event.enter_ns = event.exit_ns = time
    return event


@callback_helper
def _message(event: Call, peer: int, comm: int, tag: int, size: int) -> int:
    # Handle 0 is the world's, which here may have any id.
    event.peer, event.comm, event.tag, event.size = peer, comm + 1, tag, size
    return 0


@callback_helper
def _collective(event: Call, op: int, comm: int, root: int, sent: int, received: int) -> int:
    event.flags, event.variant, event.extra = AS_COLLECTIVE | MATCHED, op, received
    return _message(event, root, comm, 0, sent)


def _enter(
    location: int, time: int, position: int, table: EventTable, attributes: int, region: Int32
) -> Int32:
    _add(table, position, time, ENTER, region)
    return 0


def _leave(
    location: int, time: int, position: int, table: EventTable, attributes: int, region: Int32
) -> Int32:
    _add(table, position, time, LEAVE, region)
    return 0


def _switch(
    location: int, time: int, position: int, table: EventTable, attributes: int, mode: UInt8
) -> Int32:
    _add(table, position, time, CALL_BEGIN if mode == MEASUREMENT_ON else CALL_FINISH, NO_REQUEST)
    return 0


def _flush(
    location: int, time: int, position: int, table: EventTable, attributes: int, end: int
) -> Int32:
    _add(table, position, time, CALL_POLL, NO_REQUEST).exit_ns = end
    return 0


def _collective_begin(
    location: int, time: int, position: int, table: EventTable, attributes: int
) -> Int32:
    _add(table, position, time, IGNORED, NO_REQUEST)
    return 0


def _test_failed(
    location: int, time: int, position: int, table: EventTable, attributes: int, request: int
) -> Int32:
    _add(table, position, time, IGNORED, NO_REQUEST)
    return 0


def _send(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    peer: Int32,
    comm: Int32,
    tag: Int32,
    size: int,
) -> Int32:
    return _message(_add(table, position, time, CALL_SEND, NO_REQUEST), peer, comm, tag, size)


def _receive(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    peer: Int32,
    comm: Int32,
    tag: Int32,
    size: int,
) -> Int32:
    return _message(_add(table, position, time, CALL_RECEIVE, NO_REQUEST), peer, comm, tag, size)


def _post_send(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    peer: Int32,
    comm: Int32,
    tag: Int32,
    size: int,
    request: int,
) -> Int32:
    return _message(_add(table, position, time, CALL_SEND, request), peer, comm, tag, size)


def _send_done(
    location: int, time: int, position: int, table: EventTable, attributes: int, request: int
) -> Int32:
    _add(table, position, time, CALL_WAIT, request)
    return 0


def _post_receive(
    location: int, time: int, position: int, table: EventTable, attributes: int, request: int
) -> Int32:
    _add(table, position, time, CALL_RECEIVE, request).peer = UNKNOWN
    return 0


def _receive_done(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    peer: Int32,
    comm: Int32,
    tag: Int32,
    size: int,
    request: int,
) -> Int32:
    event = _add(table, position, time, CALL_WAIT, request)
    event.flags = MATCHED
    return _message(event, peer, comm, tag, size)


def _cancelled(
    location: int, time: int, position: int, table: EventTable, attributes: int, request: int
) -> Int32:
    _add(table, position, time, CALL_WAIT, request).flags = CANCELLED
    return 0


def _collective_end(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    op: UInt8,
    comm: Int32,
    root: Int32,
    sent: int,
    received: int,
) -> Int32:
    return _collective(
        _add(table, position, time, CALL_COLLECTIVE, NO_REQUEST), op, comm, root, sent, received
    )


def _post_collective(
    location: int, time: int, position: int, table: EventTable, attributes: int, request: int
) -> Int32:
    _add(table, position, time, CALL_COLLECTIVE, request).peer = UNKNOWN
    return 0


def _collective_done(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    op: UInt8,
    comm: Int32,
    root: Int32,
    sent: int,
    got: int,
    request: int,
) -> Int32:
    return _collective(_add(table, position, time, CALL_WAIT, request), op, comm, root, sent, got)


def _probe(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    peer: Int32,
    comm: Int32,
    tag: Int32,
    message: int,
) -> Int32:
    # A matched probe takes the message, as posting a receive does. Another has the id NO_REQUEST.
    event = _add(table, position, time, CALL_RECEIVE, message | MESSAGE)
    event.flags = PROBES
    return _message(event, peer, comm, tag, 0)


def _receive_probed(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    message: int,
    size: int,
) -> Int32:
    _add(table, position, time, CALL_WAIT, message | MESSAGE)
    return 0


def _post_probed(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    message: int,
    request: int,
) -> Int32:
    _add(table, position, time, ALIAS, request).extra = message | MESSAGE
    return 0


def _probed_done(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    request: int,
    size: int,
) -> Int32:
    _add(table, position, time, CALL_WAIT, request)
    return 0


@callback_helper
def _on_window(
    table: EventTable, position: int, time: int, window: int, peer: int, size: int, match: int
) -> int:
    """The reader puts the window's communicator in `comm`, and may make `extra` the request."""
    event = _add(table, position, time, CALL_ONE_SIDED, NO_REQUEST)
    event.extra = match
    return _message(event, peer, window, window, size)


def _transfer(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    window: Int32,
    peer: Int32,
    size: int,
    match: int,
) -> Int32:
    return _on_window(table, position, time, window, peer, size, match)


def _atomic(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    window: Int32,
    peer: Int32,
    op: UInt8,
    sent: int,
    got: int,
    match: int,
) -> Int32:
    return _on_window(table, position, time, window, peer, max(sent, got), match)


def _fence(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    op: UInt8,
    level: Int32,
    window: Int32,
    root: Int32,
    sent: int,
    got: int,
) -> Int32:
    return _on_window(table, position, time, window, 0, 0, 0)


def _group_sync(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    level: Int32,
    window: Int32,
    group: Int32,
) -> Int32:
    return _on_window(table, position, time, window, 0, 0, 0)


def _lock(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    window: Int32,
    peer: Int32,
    lock: int,
    mode: UInt8,
) -> Int32:
    target = peer if mode == LOCK_EXCLUSIVE else NOBODY
    return _on_window(table, position, time, window, target, 0, 0)


def _unlock(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    window: Int32,
    peer: Int32,
    lock: int,
) -> Int32:
    return _on_window(table, position, time, window, peer, 0, 0)


def _transfer_done(
    location: int,
    time: int,
    position: int,
    table: EventTable,
    attributes: int,
    window: Int32,
    match: int,
) -> Int32:
    return _on_window(table, position, time, window, 0, 0, match)


# OTF2's name for a record, and its callback
CALLBACKS: dict[str, Callable[..., int]] = {
    "Enter": _enter,
    "Leave": _leave,
    "MeasurementOnOff": _switch,
    "BufferFlush": _flush,
    "MpiCollectiveBegin": _collective_begin,
    "MpiRequestTest": _test_failed,
    "MpiSend": _send,
    "MpiRecv": _receive,
    "MpiIsend": _post_send,
    "MpiIsendComplete": _send_done,
    "MpiIrecvRequest": _post_receive,
    "MpiIrecv": _receive_done,
    "MpiRequestCancelled": _cancelled,
    "MpiCollectiveEnd": _collective_end,
    "NonBlockingCollectiveRequest": _post_collective,
    "NonBlockingCollectiveComplete": _collective_done,
    "MpiProbe": _probe,
    "MpiMrecv": _receive_probed,
    "MpiImrecvRequest": _post_probed,
    "MpiImrecv": _probed_done,
    "RmaPut": _transfer,
    "RmaGet": _transfer,
    "RmaAtomic": _atomic,
    "RmaCollectiveEnd": _fence,
    "RmaGroupSync": _group_sync,
    "RmaRequestLock": _lock,
    "RmaReleaseLock": _unlock,
    "RmaOpCompleteBlocking": _transfer_done,
    "RmaOpCompleteNonBlocking": _transfer_done,
    "RmaOpCompleteRemote": _transfer_done,
}


@cache
def compiled_callbacks() -> dict[str, Callback]:
    return {record: Callback(function) for record, function in CALLBACKS.items()}
