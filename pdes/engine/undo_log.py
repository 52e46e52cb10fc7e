"""What speculative events have done: the records that they changed, and the events that they sent.

Each item is a copy of a record, followed by a word that gives its address and its length. So the
log is read backwards, as a rollback needs. Positions in it only grow.
"""

from numpy.typing import NDArray

from pdes.common.records import WORD_BYTES, Record, Word
from pdes.engine.sorting import Entry
from pdes.jit import State, Table, address_of, copy_words, inline, kernel, size_of, view, word_at

LENGTH_BITS = 12
SENT = 0  # in place of an address, marks the `Entry` of an event that was sent
ENTRY_WORDS = Entry.dtype.itemsize // WORD_BYTES
RECENT_SAVES = 64
# The log moves back to the start of its table once the part that it has left is this many times its
# length. It then stays in the processor's cache.
SPENT_RATIO = 2


class RecentSave(Record):
    address: int
    event: int


class UndoLog(State):
    table: Table[Word]
    base: int  # the position of the table's first word
    start: int
    end: int
    recent: Table[RecentSave]  # an event need save a record only once

    def __init__(self) -> None:
        super().__init__()
        self.allocate("recent", RECENT_SAVES)

    def reserve(self, room_words: int) -> None:
        needed = self.end - self.base + room_words
        if needed > len(self.table):
            self.enlarge("table", 2 * needed)

    def follow(self, old: NDArray, new: NDArray) -> None:
        """Point the copies of a table's records at the place to which it has moved."""
        words, last = self.table["value"], self.end - self.base - 1
        while last >= self.start - self.base:
            address, length = divmod(int(words[last]), 1 << LENGTH_BITS)
            if 0 <= address - old.ctypes.data < old.nbytes:
                words[last] += (new.ctypes.data - old.ctypes.data) << LENGTH_BITS
            last -= length + 1


@inline
def can_save(log: UndoLog, room_words: int) -> bool:
    return log.end - log.base + room_words <= len(log.table)


@inline
def _word(log: UndoLog, position: int) -> Word:
    return log.table[position - log.base]


@inline
def _append(log: UndoLog, address: int, length: int) -> Word:
    """Add an item, and return its first word for the caller to fill in."""
    first = log.end
    _word(log, first + length).value = (address << LENGTH_BITS) + length
    log.end = first + length + 1
    return _word(log, first)


@kernel
def save(log: UndoLog, item: Record, event: int) -> None:
    address, length = address_of(item), size_of(item) // WORD_BYTES
    recent = log.recent[((address >> 3) ^ (address >> 9)) & (RECENT_SAVES - 1)]
    if recent.address != address or recent.event != event:
        recent.address, recent.event = address, event
        copy_words(_append(log, address, length), item, length)


@inline
def add_sent(log: UndoLog) -> Entry:
    return view(_append(log, SENT, ENTRY_WORDS), Entry)


@inline
def is_sent(log: UndoLog, end: int) -> bool:
    """Whether the item that ends here is an event that was sent."""
    return _word(log, end - 1).value >> LENGTH_BITS == SENT


@inline
def item_start(log: UndoLog, end: int) -> int:
    return end - 1 - (_word(log, end - 1).value & (1 << LENGTH_BITS) - 1)


@inline
def sent_entry(log: UndoLog, end: int) -> Entry:
    return view(_word(log, item_start(log, end)), Entry)


@inline
def restore(log: UndoLog, end: int) -> None:
    start, address = item_start(log, end), _word(log, end - 1).value >> LENGTH_BITS
    copy_words(word_at(address), _word(log, start), end - 1 - start)


@inline
def forget_before(log: UndoLog, position: int) -> None:
    log.start, length = position, log.end - position
    if position - log.base > SPENT_RATIO * length:
        if length:
            copy_words(log.table[0], _word(log, position), length)
        log.base = position
