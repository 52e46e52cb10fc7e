"""Splits text files into lines of numbers and words at once, for all the text formats.

Readers then work on whole columns: the third token of every `send` line, say.
"""

import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from stat import S_ISREG
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.errors import InputError
from pdes.jit import entry, inline
from pdes.workload.program import LARGEST_INT32
from pdes.workload.traces.calls import Column, Index, Mask, Selection, starts_of

Tokens = NDArray[np.float64]

# A token is a float. From WORD downwards it stands for word number `WORD - token`.
WORD = -(2.0**52)
ABSENT = WORD  # word 0 is the empty one, which lines have past their end

LETTER, DIGIT, POINT, SIGN, BLANK, NEWLINE, COMMENT, SYMBOL = range(8)
LINE_FEED, RETURN, ZERO, MINUS, SMALL_E = b"\n\r0-e"
NO_BREAK_SPACE = "\u00a0".encode()  # as text copied from a web page has
TABLE_FULL = -1


def read_bytes(path: str) -> bytes:
    # With the fewest system calls, because a trace may be thousands of small files.
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (FileNotFoundError, ValueError):
        raise InputError(f"{path}: the file is missing") from None
    try:
        status = os.fstat(descriptor)
        if not S_ISREG(status.st_mode):
            raise InputError(f"{path}: it is not an ordinary file")
        content = os.read(descriptor, status.st_size)
        while len(content) < status.st_size and (more := os.read(descriptor, status.st_size)):
            content += more
        return content.removeprefix(BOM_UTF8)
    finally:
        os.close(descriptor)


class Words:
    """A text's distinct words, by number. There may be millions, if they are labels."""

    def __init__(self, spellings: list[str]) -> None:
        self.spellings = spellings
        self.looked_up: dict[tuple[tuple[str, ...], bool], Integers] = {}

    @cached_property
    def lower_case(self) -> list[str]:
        return "\n".join(self.spellings).lower().split("\n")

    def positions(self, among: Iterable[str], any_case: bool = True) -> Integers:
        """Where each word is among these, or -1. A last -1 is for tokens that are numbers."""
        key = tuple(among), any_case
        if key not in self.looked_up:
            table = {word: position for position, word in enumerate(key[0])}
            words = self.lower_case if any_case else self.spellings
            self.looked_up[key] = np.array([*map(table.get, words, repeat(-1)), -1])
        return self.looked_up[key]


@dataclass
class Lines:
    """The lines that are not empty. Line i has `count[i]` tokens, from `tokens[start[i]]`."""

    files: Sequence[str]
    tokens: Tokens
    words: Words
    start: Index
    count: Index
    file: Index
    number: Index

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, chosen: Selection) -> "Lines":
        columns = (self.start, self.count, self.file, self.number)
        return Lines(self.files, self.tokens, self.words, *(column[chosen] for column in columns))

    def skip(self, tokens: Column) -> "Lines":
        """The same lines without their first tokens."""
        start, count = self.start + tokens, self.count - tokens
        return Lines(self.files, self.tokens, self.words, start, count, self.file, self.number)

    @cached_property
    def shortest(self) -> int:
        return int(self.count.min(initial=LARGEST_INT32))

    def column(self, at: Column, default: float | Tokens | Index = ABSENT) -> Tokens:
        values = self.tokens.take(self.start + at, mode="clip")
        present = isinstance(at, int) and at < self.shortest
        return values if present else np.where(at < self.count, values, default)

    def positions(self, tokens: Tokens, among: Iterable[str]) -> Integers:
        """Where each token is among these words, whatever its case, or -1."""
        return self.words.positions(among).take(word_numbers(tokens))

    def scales(self, tokens: Tokens, units: Mapping[str, float], any_case: bool = True) -> Tokens:
        """The value of each token that is one of these units, or 0."""
        by_word = np.array([*units.values(), 0.0])[self.words.positions(units, any_case)]
        return by_word.take(word_numbers(tokens))

    def numbers(
        self,
        at: Column,
        what: str,
        low: float,
        high: float,
        default: float | Tokens | Index = ABSENT,
    ) -> Tokens:
        values = self.column(at, default)
        if len(values) and not low <= values.min() <= values.max() <= high:
            expected = f"a number from {low:,.0f} to {high:,.0f}"
            self.refuse_token((values < low) | (values > high), values, what, expected)
        return values

    def integers(
        self,
        at: Column,
        what: str,
        low: float = 0,
        high: float = LARGEST_INT32,
        default: float | Tokens | Index = ABSENT,
    ) -> NDArray[np.int64]:
        values = self.numbers(at, what, low, high, default)
        whole = values.astype(np.int64)
        self.refuse_token(whole != values, values, what, "a whole number")
        return whole

    def spell(self, token: float) -> str:
        return self.words.spellings[int(WORD - token)][:60] if token <= WORD else f"{token:.15g}"

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.files[self.file[line]]}, line {self.number[line]}: {cause}")

    def refuse(self, wrong: Mask, cause: str | Callable[[int], str]) -> None:
        """Raise an error about the first wrong line, if there is one."""
        if wrong.any():
            line = int(wrong.argmax())
            raise self.error(line, cause if isinstance(cause, str) else cause(line))

    def refuse_token(self, wrong: Mask, tokens: Tokens, what: str, right: str) -> None:
        def cause(line: int) -> str:
            found = "missing" if tokens[line] == ABSENT else repr(self.spell(tokens[line]))
            return f"{what} is {found}; it must be {right}"

        self.refuse(wrong, cause)


def word_numbers(tokens: Tokens) -> NDArray[np.int64]:
    """Each token's index into `words`, or -1 for a number."""
    return np.maximum(WORD - tokens, -1).astype(np.int64)


class Scan(NamedTuple):
    tokens: Tokens
    start: NDArray[np.int64]
    file: NDArray[np.int32]
    number: NDArray[np.int32]
    # The distinct words, each followed by a line feed; where each starts; and their hash table.
    spelling: NDArray[np.uint8]
    word_start: NDArray[np.int64]
    table: NDArray[np.int32]
    word_count: NDArray[np.int64]


def tokenise(
    files: Sequence[str],
    texts: Iterable[bytes],
    *,
    blanks: bytes = b"",
    symbols: bytes = b"",
    comment: bytes = b"#",
) -> Lines:
    """`blanks` separate tokens as white space does, and each of `symbols` is a word by itself.

    A word ends only at one of those. A number ends where it can go no further, so 4KiB is two.
    """
    classes = np.full(256, LETTER, np.uint8)
    plain = {DIGIT: b"0123456789", POINT: b".", SIGN: b"+-", NEWLINE: b"\r\n", COMMENT: comment}
    for kind, members in {**plain, BLANK: b" \t\v\f" + blanks, SYMBOL: symbols}.items():
        classes[list(members)] = kind
    text, file_start = _join(list(texts))
    # Room for the worst case: pages that stay untouched cost no memory.
    most_lines = len(text) // 2 + 1
    lines, slots = TABLE_FULL, 1 << 8
    while lines == TABLE_FULL:
        slots <<= 4
        scan = Scan(
            tokens=np.empty(len(text)),
            start=np.empty(most_lines, np.int64),
            file=np.empty(most_lines, np.int32),
            number=np.empty(most_lines, np.int32),
            spelling=np.empty(2 * len(text), np.uint8),
            word_start=np.zeros(slots, np.int64),
            table=np.zeros(slots, np.int32),
            word_count=np.ones(1, np.int64),
        )
        lines = _scan(text, file_start, classes, scan)
    spelling = scan.spelling[: scan.word_start[scan.word_count[0]]].tobytes()
    words = Words(["", *spelling.decode(errors="replace").split("\n")[:-1]])
    start = scan.start[: lines + 1]
    columns = start[:-1], np.diff(start), scan.file[:lines], scan.number[:lines]
    return Lines(files, scan.tokens[: start[-1] + 1], words, *columns)


def _join(texts: list[bytes]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """One text with a line feed after each file and one to spare, and where each file starts."""
    joined = b"\n".join([*texts, b"\n"])
    if not joined.isascii():
        joined = joined.replace(NO_BREAK_SPACE, b"  ")
    return np.frombuffer(joined, np.uint8), starts_of([len(text) + 1 for text in texts])


@entry
def _scan(
    text: NDArray[np.uint8], file_start: NDArray[np.int64], classes: NDArray[np.uint8], scan: Scan
) -> int:
    """Fill `scan`, and give the number of lines. Each file ends with a line feed."""
    lines = tokens = scan.start[0] = 0
    for file in range(len(file_start) - 1):
        at, end, number = file_start[file], file_start[file + 1], 1
        while at < end:
            kind = classes[_byte(text, at)]
            if kind == BLANK:
                at += 1
            elif kind == NEWLINE:
                if tokens > scan.start[lines]:
                    scan.file[lines], scan.number[lines] = file, number
                    lines += 1
                    scan.start[lines] = tokens
                number += not (text[at] == RETURN and text[at + 1] == LINE_FEED)
                at += 1
            elif kind == COMMENT:
                while classes[_byte(text, at)] != NEWLINE:
                    at += 1
            elif kind == DIGIT or (POINT <= kind <= SIGN and classes[text[at + 1]] == DIGIT):
                scan.tokens[tokens], at = _number(text, at, classes)
                tokens += 1
            elif 2 * scan.word_count[0] > len(scan.table):
                return TABLE_FULL
            else:
                scan.tokens[tokens], at = _word(text, at, classes, scan)
                tokens += 1
    scan.tokens[tokens] = ABSENT
    return lines


@inline
def _byte(text: NDArray[np.uint8], at: int) -> np.uint8:
    return text[np.uint64(at)]  # unsigned, which saves the test for a negative index


@inline
def _digits(text: NDArray[np.uint8], at: int, value: float) -> tuple[float, int]:
    while ZERO <= _byte(text, at) <= ZERO + 9:
        value = value * 10 + (_byte(text, at) - ZERO)
        at += 1
    return value, at


@inline
def _number(text: NDArray[np.uint8], at: int, classes: NDArray[np.uint8]) -> tuple[float, int]:
    negative = _byte(text, at) == MINUS
    value, at = _digits(text, at + (classes[_byte(text, at)] == SIGN), 0.0)
    if classes[_byte(text, at)] < BLANK:
        exponent = 0.0
        if classes[text[at]] == POINT:
            value, end = _digits(text, at + 1, value)
            exponent, at = at + 1.0 - end, end
        first = at + 1 + (classes[text[at + 1]] == SIGN)
        if text[at] | 32 == SMALL_E and classes[text[first]] == DIGIT:
            power, at = _digits(text, first, 0.0)
            exponent += -power if text[first - 1] == MINUS else power
        value = value * 10.0**exponent if exponent > 0 else value / 10.0**-exponent
    if not value < 1e300:
        value = 1e300
    return (max(-value, WORD + 1) if negative else value), at


@inline
def _word(
    text: NDArray[np.uint8], first: int, classes: NDArray[np.uint8], scan: Scan
) -> tuple[float, int]:
    end, code = first + 1, np.int64(text[first])
    if classes[code] != SYMBOL:
        while classes[_byte(text, end)] < BLANK:
            code = code * 131 + _byte(text, end)
            end += 1
    slot = code * 0x5851F42D4C957F2D >> 32
    while True:
        slot = (slot + 1) & (len(scan.table) - 1)
        word = scan.table[slot]
        if word == 0:
            word = scan.table[slot] = _add_word(text, first, end, scan)
        known, at = scan.word_start[word], first
        while at < end and _byte(scan.spelling, known) == _byte(text, at):
            known, at = known + 1, at + 1
        if at == end and scan.spelling[known] == LINE_FEED:
            return WORD - word, end


@inline
def _add_word(text: NDArray[np.uint8], first: int, end: int, scan: Scan) -> int:
    word = scan.word_count[0]
    start = scan.word_start[word]
    for at in range(end - first):
        scan.spelling[start + at] = text[first + at]
    scan.spelling[start + end - first] = LINE_FEED
    scan.word_start[word + 1], scan.word_count[0] = start + end - first + 1, word + 1
    return word
