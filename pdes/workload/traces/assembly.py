"""Puts the table of calls together from what a reader has decoded, one kind of call at a time."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.common.records import Array
from pdes.jit import entry, inline
from pdes.workload.traces.calls import (
    CALL,
    CALL_LOCAL,
    NO_REQUEST,
    SAME_CALL,
    Call,
    Column,
    Index,
    as_integers,
    starts_of,
)
from pdes.workload.traces.record_arrays import array_of, item_at

Fields = dict[str, Column]
Columns = tuple[Integers, ...]

MOST_EXPECTED = 1 << 25
COMMON_FIELDS = {"kind": CALL_LOCAL, "name": 0, "place": 0, "enter_ns": 0, "exit_ns": 0}
PART_FIELDS = dict.fromkeys(("kind", "variant", "flags", "comm", "peer", "tag", "size", "extra"), 0)
PART_FIELDS["request"] = NO_REQUEST


class Part(NamedTuple):
    """A record for each of some calls. A field is a number, or an array with one for each."""

    call: Index
    fields: Fields
    offset: Column = 0  # among the records of one call


def assemble(
    common: Mapping[str, Index], parts: list[Part], table: "RecordList | None" = None
) -> tuple[NDArray[np.void], Integers]:
    """The records, and where each call's first is. `common` has the COMMON_FIELDS of every call."""
    counts = np.ones(len(common["name"]), np.int64)
    for part in parts:
        if np.any(part.offset):
            np.maximum.at(counts, part.call, part.offset + 1)
    first = starts_of(counts)
    records = table.reserve(first[-1]) if table else np.empty(first[-1], CALL)
    columns: Fields = {**COMMON_FIELDS, **common}
    calls = array_of(Call, records)
    _fill_calls(calls, first, as_integers(*columns.values()))
    for call, fields, offset in parts:
        _fill_part(calls, first, as_integers(call, offset, *(PART_FIELDS | fields).values()))
    return records, first


@entry
def _fill_calls(records: Array[Call], first: Integers, columns: Columns) -> None:
    kind, name, place, enter_ns, exit_ns = columns
    for at in range(len(name)):
        for index in range(first[at], first[at + 1]):
            record = item_at(records, index)
            record.kind, record.name, record.place = _pick(kind, at), name[at], place[at]
            record.enter_ns, record.exit_ns = _pick(enter_ns, at), _pick(exit_ns, at)
            record.flags, record.request = SAME_CALL * (index > first[at]), NO_REQUEST
            record.variant = record.comm = record.peer = record.tag = 0
            record.size = record.extra = 0


@entry
def _fill_part(records: Array[Call], first: Integers, columns: Columns) -> None:
    call, offset, kind, variant, flags, comm, peer, tag, size, extra, request = columns
    for at in range(len(call)):
        record = item_at(records, first[np.uint64(call[at])] + _pick(offset, at))
        record.kind, record.variant = _pick(kind, at), _pick(variant, at)
        record.flags |= _pick(flags, at)
        record.comm, record.peer = _pick(comm, at), _pick(peer, at)
        record.tag, record.request = _pick(tag, at), _pick(request, at)
        record.size, record.extra = _pick(size, at), _pick(extra, at)


@inline
def _pick(column: Integers, at: int) -> int:
    return column[np.uint64(min(at, len(column) - 1))]  # unsigned saves a test for the sign


class RecordList:
    """Records that come a batch at a time. Room that stays untouched costs no memory."""

    def __init__(self, expected: int) -> None:
        self.table = np.empty(min(expected, MOST_EXPECTED), CALL)
        self.used = 0

    def reserve(self, count: int) -> NDArray[np.void]:
        """The next records, to be filled."""
        if self.used + count > len(self.table):
            old, self.table = self.finish(), np.empty(2 * self.used + count, CALL)
            self.table[: self.used].view(np.uint8)[:] = old.view(np.uint8)
        self.used += count
        return self.table[self.used - count : self.used]

    def extend(self, records: NDArray[np.void]) -> None:
        # As bytes, which NumPy copies several times faster than fields.
        self.reserve(len(records)).view(np.uint8)[:] = records.view(np.uint8)

    def finish(self) -> NDArray[np.void]:
        return self.table[: self.used]
