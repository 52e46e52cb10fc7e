"""Reads the plain text form that people write by hand. docs/traces.md describes it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pdes.common.collective_kinds import Collective
from pdes.common.names import nearest
from pdes.common.time import PS_PER_SECOND
from pdes.common.units import DECIMAL, SIZE, TIME
from pdes.errors import InputError
from pdes.workload.program import ANY, LARGEST_INT32, SYNCHRONOUS, WORLD
from pdes.workload.traces import calls as kinds
from pdes.workload.traces.assembly import Fields, Part, RecordList, assemble
from pdes.workload.traces.calls import ROOTED, Calls, Index, Source, spread, starts_of
from pdes.workload.traces.handles import latest
from pdes.workload.traces.lowering import lower
from pdes.workload.traces.tokens import (
    ABSENT,
    WORD,
    Lines,
    Tokens,
    read_bytes,
    tokenise,
    word_numbers,
)
from pdes.workload.traces.trace import Trace

TEXT_VERSION = 1
MAX_CALLS = 100_000_000  # once blocks are copied to all their ranks
MAX_AMOUNT = 4e18
BATCH_LINES = 1 << 16  # few enough to stay in the processor's cache

SIZE_UNITS = {unit: float(scale) for unit, scale in SIZE.units.items()}
TIME_UNITS = {unit: float(scale * PS_PER_SECOND) for unit, scale in TIME.units.items()}
TIME_UNITS |= dict.fromkeys(("\u00b5s", "\u03bcs"), TIME_UNITS["us"])
FLOP_UNITS = {
    f"{p.lower()}flop{s}": float(scale) for p, scale in DECIMAL.items() for s in ("", "s")
}

COLLECTIVE_NAMES = [kind.name.lower() for kind in Collective if kind != Collective.ALLTOALLV]
ROOTED_NAMES = [kind.name.lower() for kind in ROOTED]
# Each statement, and the options that may follow it as `name value`
OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("pdes", "ranks", "comm", "rank", "compute", "wait", "waitall"), ()),
    **dict.fromkeys(("send", "ssend"), ("to", "tag", "comm", "request")),
    "recv": ("from", "tag", "comm", "request"),
    **{name: ("root",) * (name in ROOTED_NAMES) + ("comm", "request") for name in COLLECTIVE_NAMES},
}
STATEMENTS = list(OPTIONS)
PDES, RANKS, COMM, RANK = range(4)


def read(files: list[str]) -> Trace:
    # The tokens are gone by the time the calls are lowered.
    return lower(TextReader(tokenise(files, map(read_bytes, files), blanks=b"=:")).calls(), "text")


def batches(lines: Lines) -> Iterator[tuple[slice, Lines]]:
    for start in range(0, len(lines), BATCH_LINES):
        yield slice(start, start + BATCH_LINES), lines[start : start + BATCH_LINES]


def statement_codes(lines: Lines) -> Index:
    first = lines.column(0)
    code = lines.positions(first, STATEMENTS)
    for line in np.flatnonzero(code < 0)[:1]:
        word = lines.spell(first[line])
        raise lines.error(line, f"{word!r} is not a statement.{nearest(word, STATEMENTS)}")
    return code.astype(np.int8)


def read_heading(lines: Lines, code: Index) -> int:
    """The number of ranks."""
    if lines[:1].column(2)[0] != TEXT_VERSION:
        raise lines.error(0, f"this pdes reads traces that start `pdes trace {TEXT_VERSION}`")
    if len(lines) < 2 or code[1] != RANKS or lines.count[1] != 2:
        raise lines.error(min(len(lines) - 1, 1), "after the first line comes `ranks N`")
    lines[2:].refuse(code[2:] <= RANKS, "this statement belongs at the top of the file, once")
    count = lines[1:2].integers(1, "the number of ranks", 0, 2**52)[0]
    return kinds.check_ranks(count, f"{lines.files[0]}, line {lines.number[1]}")


class TextReader:
    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        self.code = code = np.concatenate([statement_codes(part) for _, part in batches(lines)])
        self.ranks = read_heading(lines, code)
        self.communicators = self.declare(lines[np.flatnonzero(code == COMM)])
        self.is_communicator = np.zeros(len(lines.words.spellings) + 1, bool)  # by word
        self.is_communicator[[WORLD, *self.communicators]] = True
        headings = np.flatnonzero(code == RANK)
        self.blocks = lines[headings]
        before = code[: headings.min(initial=len(code))]
        lines.refuse(before > RANK, "write `rank N` or `rank A to B` before the first call")
        if code.max() <= RANK:
            raise InputError(f"{lines.files[0]}: the trace holds no compute and no communication")

    def declare(self, lines: Lines) -> dict[int, Index]:
        """Read each `comm NAME RANK...`. Its handle is the number of its name."""
        names = word_numbers(lines.column(1))
        lines.refuse((names <= 0) | (lines.count < 3), "write `comm NAME RANK RANK ...`")
        owner, at = spread(lines.count - 2)
        ranks = lines[owner].integers(at + 2, "a member", 0, self.ranks - 1)
        declared: dict[int, Index] = {}
        for line, members in enumerate(np.split(ranks, np.cumsum(lines.count - 2))[:-1]):
            if names[line] in declared or len(set(members.tolist())) < len(members):
                raise lines.error(line, "the communicator's name, or a member, comes twice")
            declared[int(names[line])] = members
        return declared

    def calls(self) -> Calls:
        table = RecordList(len(self.lines))
        starts = [self.add(table, part, self.code[span]) for span, part in batches(self.lines)]
        block_start = np.concatenate([*starts, [table.used]])
        records, rank_start = self.copy_to_ranks(table.finish(), block_start)
        source = Source(self.lines.files, "line")
        calls = Calls(records, rank_start, STATEMENTS, source, timed=False)
        calls.communicators = self.communicators
        self.check_names(calls)
        return calls

    def add(self, table: RecordList, lines: Lines, code: Index) -> Index:
        """Add the records of these lines, and say where the blocks among them start."""
        calls, headings = np.flatnonzero(code > RANK), np.flatnonzero(code == RANK)
        lines, code, earlier = lines[calls], code[calls], table.used
        parts = []
        for statement in np.flatnonzero(np.bincount(code)):
            index = np.flatnonzero(code == statement)
            parts.append(self.translate(STATEMENTS[statement], lines[index].skip(1), index))
        first = assemble({"name": code, "place": lines.number}, parts, table)[1]
        return earlier + first[np.searchsorted(calls, headings)]

    def copy_to_ranks(
        self, records: NDArray[np.void], starts: Index
    ) -> tuple[NDArray[np.void], NDArray[np.int64]]:
        blocks, top = self.blocks, self.ranks - 1
        is_range = (blocks.count == 4) & (blocks.positions(blocks.column(2), ["to"]) == 0)
        blocks.refuse((blocks.count != 2) & ~is_range, "write `rank N` or `rank A to B`")
        low = blocks.integers(1, "the rank", 0, top)
        widths = blocks.integers(3, "the last rank", 0, top, default=low) - low + 1
        blocks.refuse(widths < 1, "the last rank comes before the first")
        lengths = np.diff(starts)
        too_many = np.cumsum(widths * (lengths + 1.0)) > MAX_CALLS
        blocks.refuse(too_many, f"the trace passes the limit of {MAX_CALLS:,} calls; write an app")
        block, offset = spread(widths)
        rank = low[block] + offset
        block = block[np.argsort(rank, kind="stable")]
        rank_start = starts_of(np.bincount(np.sort(rank), lengths[block], self.ranks).astype(int))
        if np.array_equal(block, np.arange(len(blocks))):
            return records, rank_start
        copy, position = spread(lengths[block])
        return records.take(starts[block[copy]] + position), rank_start

    def check_names(self, calls: Calls) -> None:
        is_wait, request = calls.records["kind"] == kinds.CALL_WAIT, calls.records["request"]
        waits = np.flatnonzero(is_wait)
        if not len(waits):
            return
        posts = np.flatnonzero((request != kinds.NO_REQUEST) & ~is_wait)
        found = latest(calls.rank_start, posts, request[posts], waits, request[waits])
        calls.refuse(waits[found < 0], "no earlier call of the rank has a request of that name")

    def translate(self, name: str, lines: Lines, index: Index) -> Part:
        if name == "wait":
            lines.refuse(lines.count == 0, "write `wait NAME...`, or `waitall`")
            owner, at = spread(lines.count)
            request = request_numbers(lines[owner], lines[owner].column(at))
            return Part(index[owner], {"kind": kinds.CALL_WAIT, "request": request}, at)
        fields: Fields = {"kind": kinds.CALL_WAIT_ALL}
        if name == "compute":
            time, flops = (lines.scales(lines.column(1), it) for it in (TIME_UNITS, FLOP_UNITS))
            lines.refuse_token(time + flops == 0, lines.column(1), "the unit", "like ms or Gflop")
            kind = np.where(time > 0, kinds.CALL_COMPUTE, kinds.CALL_WORK)
            fields, lines = {"kind": kind, "size": amounts(lines, time + flops)}, lines.skip(2)
        elif name not in ("waitall", "recv", "barrier"):
            # The case matters here, as everywhere in pdes: B is a byte and b a bit.
            scale = lines.scales(lines.column(1), SIZE_UNITS, any_case=False)
            fields["size"] = amounts(lines, np.where(scale > 0, scale, 1))
            lines = lines.skip(1 + (scale > 0))
        options = self.options(name, lines)
        return Part(index, fields | (self.communication(name, lines, options) if options else {}))

    def options(self, name: str, lines: Lines) -> dict[str, Tokens]:
        allowed = OPTIONS[name]
        found = {key: np.full(len(lines), ABSENT) for key in allowed}
        for at in range(0, int(lines.count.max()), 2):
            words, values = lines.column(at), lines.column(at + 1)
            keys = lines.positions(words, allowed)
            expected = f"one of {', '.join(allowed)}" if allowed else "left out"
            lines.refuse_token((keys < 0) & (words != ABSENT), words, "the next word", expected)
            for code, key in enumerate(allowed):
                if (given := keys == code).any():
                    wrong = given & ((values == ABSENT) | (found[key] != ABSENT))
                    lines.refuse(wrong, f"`{key}` needs one value, and may come only once")
                    np.copyto(found[key], values, where=given)
        return found

    def communication(self, name: str, lines: Lines, options: dict[str, Tokens]) -> Fields:
        def number(key: str, default: float = ABSENT) -> Index:
            values = np.where(options[key] == ABSENT, default, options[key])
            wild = lines.positions(values, ["any"] if name == "recv" else []) == 0
            wrong = ((values < 0) | (values > LARGEST_INT32) | (values != np.floor(values))) & ~wild
            lines.refuse_token(wrong, values, f"`{key}`", "a whole number from 0")
            return np.where(wild, ANY, values).astype(np.int32)

        comm = word_numbers(options["comm"])
        unknown = ~self.is_communicator[comm]
        lines.refuse_token(unknown, options["comm"], "`comm`", "declared by `comm NAME RANK...`")
        fields = {"comm": comm, "request": request_numbers(lines, options["request"])}
        if name in COLLECTIVE_NAMES:
            root = number("root", 0) if name in ROOTED_NAMES else 0
            return {
                "kind": kinds.CALL_COLLECTIVE,
                "variant": Collective[name.upper()],
                "peer": root,
                **fields,
            }
        return {
            "kind": kinds.CALL_RECEIVE if name == "recv" else kinds.CALL_SEND,
            "flags": SYNCHRONOUS * (name == "ssend"),
            "peer": number("from" if name == "recv" else "to"),
            "tag": number("tag", 0),
            **fields,
        }


def amounts(lines: Lines, scale: Tokens) -> Index:
    values = np.minimum(lines.numbers(0, "the amount", 0, MAX_AMOUNT) * scale, 2 * MAX_AMOUNT)
    return np.rint(values).astype(np.int64)


def request_numbers(lines: Lines, names: Tokens) -> Index:
    lines.refuse_token(names > WORD, names, "the request's name", "a word, such as r1")
    return np.where(names == ABSENT, kinds.NO_REQUEST, word_numbers(names))
