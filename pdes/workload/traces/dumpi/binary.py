"""Decodes SST DUMPI's binary files."""

import os
import re
import struct
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.errors import InputError
from pdes.jit import entry, inline
from pdes.workload.traces.calls import Column, Index, Source, check_ranks
from pdes.workload.traces.dumpi.decoded import LABELS, LAYOUTS, NAMES, Decoded, rank_files
from pdes.workload.traces.dumpi.translation import GROUP_BYTES, read_ranks
from pdes.workload.traces.tokens import read_bytes
from pdes.workload.traces.trace import Trace

ByteArray = NDArray[np.uint8]
Values = NDArray[np.int32]

DUMPI_MAGIC = b"\xff\xaa\xddDUMPI"
OLDEST_VERSION = (0, 6, 9)
END_OF_STREAM, ALL_FUNCTIONS = 293, 290
HAS_STATUS, HAS_CPU_TIME, HAS_WALL_TIME, HAS_THREAD, HAS_COUNTERS = 3, 4, 8, 64, 128
CLOCK_WRAP_NS = 65_536 * 10**9
STATUS_BYTES, STATUS_VALUES = 14, 3
MAX_TYPES = 1 << 15
INDEX_BYTES = 64  # end the file. They outlast a record's times, which are read without a check.

# A field's code is its width in bytes, plus these.
WIDTH, IS_LIST, NESTED, STATUSES, ONLY_ROOT, IS_ROOT, IS_RANK = 15, 16, 32, 64, 128, 256, 512
NO_LAYOUT = -1
DAMAGED, UNKNOWN_CALL = -1, -2


def _field_code(text: str) -> int:
    name, width = re.findall(r"(\w+):?(\d?)", text)[0]
    marks = {"[]": IS_LIST, "[][]": NESTED, "?": STATUSES, "@": ONLY_ROOT}
    roles = {"root": IS_ROOT, "commrank": IS_RANK}
    return (
        int(width or 4)
        + sum(code for mark, code in marks.items() if mark in text)
        + roles.get(name, 0)
    )


def _layout_codes() -> NDArray[np.int16]:
    """By label: the number of fields, and their codes."""
    codes = np.full((LABELS, 16), NO_LAYOUT, np.int16)
    for label, fields in LAYOUTS.items():
        codes[label, : len(fields) + 1] = [len(fields), *map(_field_code, fields)]
    return codes


CODES = _layout_codes()
FIELDS = {label: [re.split(r"\W", text)[0] for text in texts] for label, texts in LAYOUTS.items()}

COLUMNS = ("label", "place", "first", "enter_ns", "exit_ns")
LABEL, PLACE, FIRST, ENTER_NS, EXIT_NS = range(len(COLUMNS))


class Stream(NamedTuple):
    records: NDArray[np.int64]  # a row for each of COLUMNS
    # Each record's fields in order. A list's field says where its length is, and its items follow.
    values: Values
    used: NDArray[np.int64]  # records, values, and the byte reached

    @classmethod
    def for_bytes(cls, size: int) -> "Stream":
        """Room for the worst case: pages that stay untouched cost no memory."""
        records = np.empty((len(COLUMNS), size // 3), np.int64)
        return cls(records, np.empty(size * 2, np.int32), np.zeros(3, np.int64))


@dataclass
class Binary(Decoded):
    values: Values
    first: Index = field(kw_only=True)

    def position(self, index: Index, name: str) -> Index:
        if not len(index):
            return index
        label = self.label[index[0]]
        number = FIELDS[label].index(name)
        first, is_list = self.first.take(index), CODES[label, number + 1] & (IS_LIST | STATUSES)
        return first + (self.values.take(first + number) if is_list else number)

    def status(
        self, index: Index, name: str, number: Column
    ) -> tuple[NDArray[np.bool_], Index, Index]:
        positions = self.position(index, name)
        present = number < self.values[positions]
        if not present.any():
            return present, positions, positions
        at = np.where(present, positions + 1 + number * STATUS_VALUES, 0)
        return present & (self.values[at + 1] == 0), self.values[at], self.values[at + 2]


def read(files: list[str]) -> Trace:
    files = rank_files(files)
    meta = re.sub(r"-\d+\.bin$", ".meta", files[0])
    if meta != files[0] and os.path.isfile(meta):
        return read_meta([meta], files[0].removesuffix("-0000.bin"))
    return read_ranks(files, Decoder().decode, "dumpi")


def read_meta(files: list[str], prefix: str | None = None) -> Trace:
    text = read_bytes(files[0]).decode(errors="replace")
    keys = dict(re.findall(r"(\w+)=([^\r\n]*)", text))
    if not re.fullmatch(r"\d{1,18}", keys.get("numprocs", "").strip()) or "fileprefix" not in keys:
        raise InputError(f"{files[0]}: it needs the lines numprocs=N and fileprefix=NAME")
    name = os.path.basename(keys["fileprefix"].strip())
    prefix = prefix or os.path.join(os.path.dirname(files[0]), name)
    paths = []
    for rank in range(check_ranks(int(keys["numprocs"]), files[0])):
        paths.append(f"{prefix}-{rank:04}.bin")
        if not os.path.isfile(paths[-1]):
            raise InputError(f"{paths[-1]}: the file of rank {rank} is missing")
    return read_ranks(paths, Decoder().decode, "dumpi")


class Decoder:
    """Each group of files overwrites the last, since fresh memory costs more than the decoding."""

    def __init__(self) -> None:
        self.room, self.stream = 0, Stream.for_bytes(0)

    def decode(self, files: list[str]) -> Binary:
        contents = [read_bytes(file) for file in files]
        size = sum(map(len, contents))
        if size > self.room:
            self.room = size + GROUP_BYTES
            self.stream = Stream.for_bytes(self.room)
        self.stream.used[:] = 0
        return decode_into(self.stream, files, contents)


def decode_into(stream: Stream, files: list[str], contents: list[bytes]) -> Binary:
    starts, tables, hosts, ignored = [0], [], [], np.zeros(ALL_FUNCTIONS, np.int64)
    for file, content in zip(files, contents, strict=True):
        try:
            sections = Sections(file, content)
            tables.append(sections.type_sizes())
            hosts.append(sections.host())
            sections.decode_calls(stream)
            ignored += sections.ignored(stream.records[LABEL, starts[-1] : stream.used[0]])
        except (struct.error, OverflowError):
            raise InputError(
                f"{file}: its index points outside the file, so it is damaged"
            ) from None
        starts.append(int(stream.used[0]))
    return Binary(
        Source(files),
        np.array(starts),
        values=stream.values[: stream.used[1] + STATUS_VALUES],
        type_sizes=tables,
        hosts=hosts,
        ignored=Counter({NAMES[at]: int(ignored[at]) for at in np.flatnonzero(ignored)}),
        **dict(zip(COLUMNS, stream.records[:, : starts[-1]], strict=True)),
    )


class Sections:
    """One file, whose last bytes say where its parts are."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path, self.content = path, content
        has_index = content[-INDEX_BYTES:].startswith(DUMPI_MAGIC)
        if not content.startswith(DUMPI_MAGIC) or not has_index:
            raise InputError(
                f"{path}, byte {len(content)}: the file ends without DUMPI's index, so it is cut "
                "short, or the program did not finish"
            )
        index = struct.unpack(">8Q", content[-INDEX_BYTES:])
        _, self.types, _, _, self.header, self.body, self.footer, _ = index
        if not len(DUMPI_MAGIC) <= self.body < len(content) - INDEX_BYTES:
            raise struct.error
        if (version := struct.unpack_from("3B", content, self.header)) < OLDEST_VERSION:
            raise InputError(f"{path}: DUMPI {'.'.join(map(str, version))} is older than 0.6.9")

    def integers(self, at: int, count: int) -> Index:
        if not 0 <= count <= MAX_TYPES or at + 4 * count > len(self.content):
            raise struct.error
        return np.frombuffer(self.content, ">i4", count, at)

    def type_sizes(self) -> Index:
        return self.integers(
            self.types + 4, int(self.integers(self.types, 1)[0]) if self.types else 0
        )

    def host(self) -> str:
        at = self.header + 13  # after the version, the start time and the name's own length
        (length,) = struct.unpack_from(">H", self.content, at - 2)
        return self.content[at : at + min(length, 255)].decode(errors="replace")

    def ignored(self, labels: Index) -> Index:
        """The footer counts each call, and how often it went unrecorded."""
        if not 0 < self.footer < len(self.content) - 8 * ALL_FUNCTIONS:
            return np.zeros(ALL_FUNCTIONS, np.int64)
        counts = self.integers(self.footer + 8, 2 * (ALL_FUNCTIONS + 1)).reshape(2, -1)[:, :-1]
        found = np.bincount(labels, minlength=LABELS)[:ALL_FUNCTIONS]
        for label in np.flatnonzero((found != counts[0] - counts[1]) & (counts[1] == 0))[:1]:
            raise InputError(
                f"{self.path}: it holds {found[label]:,} records of {NAMES[label]}, but its footer "
                f"counts {counts[0, label]:,}, so it is damaged"
            )
        return counts[1].clip(0)

    def decode_calls(self, stream: Stream) -> None:
        data = np.frombuffer(self.content, np.uint8)
        count = _decode(data, self.body + 8, len(self.content) - INDEX_BYTES, CODES, stream)
        place = f"{self.path}, byte {stream.used[2]}"
        if count == UNKNOWN_CALL:
            label = int.from_bytes(data[stream.used[2] :][:2].tobytes())
            cause = "spawning and non-blocking file I/O cannot be read, nor can a damaged file"
            raise InputError(f"{place}: no call that we know has the label {label}; {cause}")
        if count <= 0:
            raise InputError(f"{place}: the record is damaged or cut short")


@entry
def _decode(data: ByteArray, at: int, end: int, codes: NDArray[np.int16], stream: Stream) -> int:
    """Append one file's records, and count them."""
    records, earlier, used = stream.records, stream.used[0], stream.used[1]
    count = wrapped_ns = last_ns = 0
    while at < end:
        stream.used[2] = at
        label, mask = _integer(data, at, 2), data[at + 2]
        if label == END_OF_STREAM:
            stream.used[0], stream.used[1] = earlier + count, used
            return count
        if not 0 <= label < len(codes) or codes[label, 0] == NO_LAYOUT:
            return UNKNOWN_CALL
        at, enter_ns, exit_ns = _times(data, at + (5 if mask & HAS_THREAD else 3), mask, last_ns)
        index = np.uint64(earlier + count)
        count += 1
        records[LABEL, index], records[PLACE, index], records[FIRST, index] = label, count, used
        wrapped_ns += CLOCK_WRAP_NS * (enter_ns < last_ns - CLOCK_WRAP_NS // 2)
        records[ENTER_NS, index], last_ns = enter_ns + wrapped_ns, exit_ns
        wrapped_ns += CLOCK_WRAP_NS * (exit_ns < enter_ns - CLOCK_WRAP_NS // 2)
        records[EXIT_NS, index] = exit_ns + wrapped_ns
        at += 1 + 16 * data[at] if mask & HAS_COUNTERS else 0
        at, used = _fields(data, at, end, mask, codes[label], stream.values, used)
    return DAMAGED


@inline
def _times(data: ByteArray, at: int, mask: int, last_ns: int) -> tuple[int, int, int]:
    """The next byte, and when the call began and ended: by the wall clock, if both are there."""
    if not mask & (HAS_CPU_TIME | HAS_WALL_TIME):
        return at, last_ns, last_ns
    at += 12 if mask & HAS_CPU_TIME and mask & HAS_WALL_TIME else 0
    return at + 12, _time_ns(data, at), _time_ns(data, at + 6)


@inline
def _fields(
    data: ByteArray,
    at: int,
    end: int,
    mask: int,
    codes: NDArray[np.int16],
    values: Values,
    first: int,
) -> tuple[int, int]:
    """Copy a record's fields, and give the next byte and the next value."""
    used, rank, root = first + codes[0], 0, 0
    for number in range(codes[0]):
        code, value = codes[number + 1], 0
        if at > end:
            break
        if code <= WIDTH:
            values[np.uint64(first + number)], at = _integer(data, at, code), at + code
            continue
        absent = (code & ONLY_ROOT and rank != root) or (code & STATUSES and not mask & HAS_STATUS)
        if code & (IS_LIST | STATUSES):
            value, values[used] = used - first, 0
            at, used = (at, used + 1) if absent else _list(data, at, end, code, values, used)
        elif not absent:
            value, at = _integer(data, at, code & WIDTH), at + (code & WIDTH)
        rank, root = value if code & IS_RANK else rank, value if code & IS_ROOT else root
        values[first + number] = value
    return at, used


@inline
def _integer(data: ByteArray, at: int, width: int) -> int:
    """A signed big-endian number. Of one with 8 bytes, which no replay needs, the first half."""
    start = np.uint64(at)  # unsigned, which saves the test for a negative index
    high = np.int64(data[start]) << 8 | np.int64(data[start + np.uint64(1)])
    low = np.int64(data[start + np.uint64(2)]) << 8 | np.int64(data[start + np.uint64(3)])
    signed = np.int64(np.int32(high << 16 | low))
    return signed >> 8 * max(4 - width, 0)  # type: ignore[return-value]


@inline
def _time_ns(data: ByteArray, at: int) -> int:
    return (_integer(data, at, 2) & 0xFFFF) * 10**9 + _integer(data, at + 2, 4)


@inline
def _list(
    data: ByteArray, at: int, end: int, code: int, values: Values, used: int
) -> tuple[int, int]:
    """Copy a list, and give the next byte and the next value. A wrong length leads past the end."""
    width = STATUS_BYTES if code & STATUSES else code & WIDTH
    lists = 1
    if code & NESTED:  # kept as their number, a 3, and all the items: only ranges are ever used
        lists = values[used] = _integer(data, at, 4)
        at, used = at + 4, used + 1
    length_at, used = used, used + 1
    for _ in range(lists):
        length = values[length_at] = _integer(data, at, 4)
        at += 4
        if not 0 <= length * width <= end - at:
            return end + 1, used
        for _ in range(length):
            if code & STATUSES:
                values[used], values[used + 1] = _integer(data, at + 4, 4), data[at + 8]
                values[used + 2], used = _integer(data, at + 10, 4), used + STATUS_VALUES
            else:
                values[used], used = _integer(data, at, width), used + 1
            at += width
    return at, used
