"""The order of events, and a distribution sort that is linear even when all of them tie."""

from typing import Any

from pdes.engine.primitives import bit_length
from pdes.engine.state import State, record, table
from pdes.jit import inline, kernel

# `order` is the sending LP and its count of sends, which no partition can change. `serial` tells an
# event from one that was sent again after a rollback; it is odd, and its anti-message's is 1 less.
# `slot` is where the model's part of the event is kept.
ENTRY = record(time_ps="i8", order="i8", serial="i8", lp="i4", slot="i4")
RANGE = record(start="i4", end="i4")

FEW = 16  # left to insertion sort
MOST_BIN_BITS = 18
BY_TIME, BY_LP, BY_ORDER = range(3)


class Sorter(State):
    front = table(ENTRY)
    unsorted = table(ENTRY)
    bins = table("i4")
    crowded = table(RANGE)

    def reserve_sorting(self, entries: int, keep: int) -> None:
        self.front = self.front[:keep]
        self.enlarge("front", entries)
        self.allocate("unsorted", entries)
        self.allocate("bins", 1 << MOST_BIN_BITS)
        self.allocate("crowded", entries // FEW + 1)


@inline
def precedes(first: Any, second: Any) -> bool:
    """Simultaneous events go by LP, which visits the model's state in the order of memory."""
    if first.time_ps != second.time_ps:
        return first.time_ps < second.time_ps
    if first.lp != second.lp:
        return first.lp < second.lp
    if first.order != second.order:
        return first.order < second.order
    return first.serial < second.serial


@kernel
def sort_into_front(sorter: Sorter, start: int, end: int) -> None:
    """Sort a range of `unsorted` into the same range of `front`."""
    if end - start <= FEW:
        _copy(sorter.front, sorter.unsorted, start, end)
    else:
        crowded = _distribute(sorter, start, end, 0)
        while crowded:
            low, high = sorter.crowded[crowded - 1].start, sorter.crowded[crowded - 1].end
            _copy(sorter.unsorted, sorter.front, low, high)
            crowded = _distribute(sorter, low, high, crowded - 1)
    front, held = sorter.front, sorter.unsorted[start]
    for place in range(start + 1, end):
        if precedes(front[place], front[place - 1]):
            sorter.unsorted[start] = front[place]
            while place > start and precedes(held, front[place - 1]):
                front[place] = front[place - 1]
                place -= 1
            front[place] = held


@inline
def _copy(target: Any, source: Any, start: int, end: int) -> None:
    for place in range(start, end):
        target[place] = source[place]


@inline
def _key(entry: Any, by: int) -> int:
    return entry.time_ps if by == BY_TIME else entry.lp if by == BY_LP else entry.order


@kernel
def _distribute(sorter: Sorter, start: int, end: int, crowded: int) -> int:
    """Spread entries over bins by the first key that differs, and stack the crowded bins."""
    entries, bins = sorter.unsorted, sorter.bins
    by, least, most = BY_TIME - 1, 0, 0
    while least == most and by < BY_ORDER:
        by += 1
        least = most = _key(entries[start], by)
        for place in range(start, end):
            least, most = min(least, _key(entries[place], by)), max(most, _key(entries[place], by))
    shift = max(bit_length(most - least) - min(bit_length(end - start) + 1, MOST_BIN_BITS), 0)
    count = ((most - least) >> shift) + 1
    for index in range(count):
        bins[index] = 0
    for place in range(start, end):
        bins[(_key(entries[place], by) - least) >> shift] += 1
    total = start
    for index in range(count):
        size = bins[index]
        bins[index] = total
        if size > FEW and count > 1:
            sorter.crowded[crowded].start, sorter.crowded[crowded].end = total, total + size
            crowded += 1
        total += size
    for place in range(start, end):
        index = (_key(entries[place], by) - least) >> shift
        sorter.front[bins[index]] = entries[place]
        bins[index] += 1
    return crowded
