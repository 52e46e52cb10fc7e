"""Decodes what dumpi2ascii prints: a line on entering a call, one an argument, one on returning."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.errors import InputError
from pdes.workload.program import LARGEST_INT32
from pdes.workload.traces.calls import Column, Index, Source
from pdes.workload.traces.dumpi.decoded import NAMES, Decoded, rank_files
from pdes.workload.traces.dumpi.translation import read_ranks
from pdes.workload.traces.tokens import WORD, Lines, read_bytes, tokenise, word_numbers
from pdes.workload.traces.trace import Trace

# With the point among them, a time is two whole numbers and loses no digits.
PUNCTUATION = b"=,.[]{}()"
NEITHER, ENTERING, RETURNING = -1, 0, 1
TIME_AT = 4  # NAME entering at walltime SECONDS NANOSECONDS
STATUS_TOKENS = 10  # bytes B cancelled C source S tag T error E


@dataclass
class Text(Decoded):
    arguments: Lines = field(kw_only=True)  # each from its name on
    owner: Index = field(kw_only=True)  # their calls
    name: Index = field(kw_only=True)  # their names, as word numbers

    def __post_init__(self) -> None:
        self.lines_by_name: dict[str, Index] = {}

    def line_of(self, index: Index, name: str) -> Index:
        if name not in self.lines_by_name:
            lines = np.flatnonzero((self.arguments.words.positions([name]) == 0)[self.name])
            self.lines_by_name[name] = np.full(len(self.label), -1)
            self.lines_by_name[name][self.owner[lines]] = lines
        found = self.lines_by_name[name][index]
        self.refuse(index[found < 0], f"its argument {name} is missing")
        return found

    def position(self, index: Index, name: str) -> Index:
        return self.arguments.start[self.line_of(index, name)] + 1

    def at(self, index: Index, positions: Index, name: str) -> Integers:
        values = self.values.take(positions, mode="clip")
        self.refuse(index[np.abs(values) > LARGEST_INT32 + 1], f"its {name} is not a proper number")
        return values.astype(np.int64)

    def status(
        self, index: Index, name: str, number: Column
    ) -> tuple[NDArray[np.bool_], Index, Index]:
        lines = self.arguments[self.line_of(index, name)]
        first = 1 + (name == "statuses") + number * STATUS_TOKENS
        cancelled, source, tag = (lines.column(first + at) for at in (3, 5, 7))
        known = (cancelled == 0) & (np.maximum(np.abs(source), np.abs(tag)) <= LARGEST_INT32)
        return known, np.where(known, source, 0).astype(int), np.where(known, tag, 0).astype(int)


def read(files: list[str]) -> Trace:
    return read_ranks(rank_files(files), decode, "dumpi text")


def decode(files: list[str]) -> Text:
    texts = [read_bytes(file) for file in files]
    lines = tokenise(files, texts, blanks=PUNCTUATION, comment=b"")
    second = lines.column(1)
    role = lines.positions(second, ("entering", "returning"))
    entries, exits = pair_up(lines, role)
    rank_start = np.searchsorted(entries.file, np.arange(len(files) + 1))
    for empty in np.flatnonzero(np.diff(rank_start) == 0)[:1]:
        raise InputError(f"{files[empty]}: the file holds no calls")

    label = lines.positions(entries.column(0), map(str.lower, NAMES))
    entries.refuse(label < 0, lambda at: f"{entries.spell(entries.column(0)[at])} cannot be read")
    inside = np.flatnonzero((role == NEITHER) & (second <= WORD))
    owner = np.cumsum(role == ENTERING)[inside] - 1
    inside, owner = inside[owner >= 0], owner[owner >= 0]
    calls = Text(
        Source(files, "line"),
        rank_start,
        label,
        entries.number,
        enter_ns=time_ns(entries),
        exit_ns=time_ns(exits),
        values=lines.tokens,
        type_sizes=[],
        arguments=lines[inside].skip(1),
        owner=owner,
        name=word_numbers(second[inside]).astype(np.int32),
    )
    for text in texts:
        read_extras(text, calls)
    return calls


def pair_up(lines: Lines, role: Index) -> tuple[Lines, Lines]:
    """The line on which each call enters, and the one on which it returns."""
    at = np.flatnonzero(role != NEITHER)
    bounds = lines[at]
    in_turn = role[at] == np.where(np.arange(len(at)) % 2, RETURNING, ENTERING)
    bounds.refuse(~in_turn, "a line that enters or leaves a call is missing before this one")
    if len(bounds) % 2:
        raise bounds.error(-1, "the call never returns")
    entries, exits = bounds[::2], bounds[1::2]
    unpaired = (entries.file != exits.file) | (entries.column(0) != exits.column(0))
    entries.refuse(unpaired, "the call never returns")
    return entries, exits


def time_ns(lines: Lines) -> Integers:
    seconds = lines.integers(TIME_AT, "the time", 0, 9e9)
    return seconds * 10**9 + lines.integers(TIME_AT + 1, "the time's fraction", 0, 10**9)


def read_extras(text: bytes, calls: Text) -> None:
    """What the options -H, -X and -F print before and after the calls."""
    head, tail = text[: text.find(b" entering at")], text[text.rfind(b" returning at") :]
    calls.hosts += [host.decode(errors="replace") for host in re.findall(rb"hostname=(\S+)", head)]
    sizes = re.findall(rb"Datatype \d+ .* has size (\d{1,9})", tail)
    calls.type_sizes.append(np.array([int(size) for size in sizes], np.int64))
    counts = re.findall(rb"(MPI_[A-Z][a-z]\w*) called \d+ times and ignored ([1-9]\d{0,17})", tail)
    calls.ignored += Counter({name.decode(): int(count) for name, count in counts})
