"""The pending events, in order.

Later events wait unsorted in a radix wheel: an entry's bucket is given by the highest byte in which
its time differs from `base_ps`. The earliest bucket is either split over finer buckets or, once it
is small or holds a single instant, sorted into the front. So bucket widths follow the events, and
each entry moves only a few times. A great many entries of one instant are split by LP, over a level
of *ties* below the finest, so that the front is never a second copy of them all.
"""

from pdes.common.records import Int32, Record
from pdes.engine.sorting import CHUNK, Entry, Sorter, precedes, sort_into_front
from pdes.jit import Table, bit_length, inline, kernel

NEVER = (1 << 63) - 1

LEVEL = 256  # buckets
BUCKETS = 9 * LEVEL  # the ties, and a level for each byte of a time
WORD_BITS = 62  # keeps the bit masks positive
FRONT_SLACK = 64  # room before the front, for entries that arrive after it was sorted
FRONT_MOST = 4096  # a larger bucket is split, unless all its entries tie
FRONT_LEAST = 12  # a bucket this small is never split
TIES_MOST = 1 << 15  # more are split by LP
TO_FRONT, TO_TIES, TO_WHEEL = range(3)


class Bucket(Record):
    earliest_ps: int
    latest_ps: int
    count: int
    first: Int32  # chunk
    last: Int32


class Queue(Sorter):
    count: int
    base_ps: int
    # The front and the ties hold every entry up to this time, and the wheel all later ones.
    front_until_ps: int
    front_next: int
    front_end: int
    # Insertions may shift this many more entries before the front is given up as too wide.
    shifts_left: int
    widest_front_ps: int
    # The first bucket of ties starts at this LP, and each spans this many bits of LPs.
    first_tied_lp: int
    tied_bits: int
    occupied_words: int
    free_chunk: int
    chunks_used: int
    occupied: Table[int]
    buckets: Table[Bucket]
    next_chunk: Table[Int32]

    def __init__(self) -> None:
        super().__init__()
        self.allocate("occupied", BUCKETS // WORD_BITS + 1)
        self.allocate("buckets", BUCKETS)
        self.front_until_ps = -1
        self.widest_front_ps = 1 << 60
        self.chunks_used = 1  # chunk 0 means none

    def reserve(self, entries: int) -> None:
        chunks = entries // CHUNK + BUCKETS + 2
        self.enlarge("chunked", chunks * CHUNK)
        self.enlarge("next_chunk", chunks)
        self.reserve_sorting(entries + FRONT_SLACK, keep=self.front_end)


@inline
def push(queue: Queue, entry: Entry) -> None:
    queue.count += 1
    if entry.time_ps > queue.front_until_ps:
        _add_to_wheel(queue, entry)
    else:
        _push_early(queue, entry)


@inline
def is_due(queue: Queue, before_ps: int) -> bool:
    """Whether an entry is earlier than `before_ps`. If so, `peek` and `pop` may be called."""
    if queue.front_next == queue.front_end:
        return _refill_front(queue, before_ps)
    return queue.front[queue.front_next].time_ps < before_ps


@inline
def peek(queue: Queue) -> Entry:
    return queue.front[queue.front_next]


@inline
def pop(queue: Queue) -> None:
    queue.front_next += 1
    queue.count -= 1


@inline
def sorted_count(queue: Queue) -> int:
    """How many of the next entries `upcoming` can show."""
    return queue.front_end - queue.front_next


@inline
def upcoming(queue: Queue, distance: int) -> Entry:
    return queue.front[queue.front_next + distance]


@inline
def has_new_front(queue: Queue) -> bool:
    """Whether the entry just popped was the first since the front was filled."""
    return queue.front_next == FRONT_SLACK + 1


@kernel
def earliest_ps(queue: Queue) -> int:
    if queue.front_next < queue.front_end:
        return peek(queue).time_ps
    return queue.buckets[_first_bucket(queue)].earliest_ps if queue.count else NEVER


@inline
def _lowest_bit(word: int) -> int:
    return bit_length(word & -word) - 1


@inline
def _first_bucket(queue: Queue) -> int:
    word = _lowest_bit(queue.occupied_words)
    return word * WORD_BITS + _lowest_bit(queue.occupied[word])


@inline
def _byte_that_differs(queue: Queue, time_ps: int) -> int:
    return (bit_length((time_ps ^ queue.base_ps) | 1) - 1) >> 3


@inline
def _bucket_of_tie(queue: Queue, lp: int) -> int:
    return min(max(lp - queue.first_tied_lp, 0) >> queue.tied_bits, LEVEL - 1)


@inline
def _add_to_wheel(queue: Queue, entry: Entry) -> None:
    byte = _byte_that_differs(queue, entry.time_ps)
    _add_to_bucket(queue, (1 + byte) * LEVEL + ((entry.time_ps >> 8 * byte) & 255), entry)


@inline
def _add_to_bucket(queue: Queue, index: int, entry: Entry) -> None:
    bucket, time_ps = queue.buckets[index], entry.time_ps
    position = bucket.count & (CHUNK - 1)
    if position == 0:
        _add_chunk(queue, index)
    bucket.earliest_ps = min(bucket.earliest_ps, time_ps)
    bucket.latest_ps = max(bucket.latest_ps, time_ps)
    bucket.count += 1
    # Field by field: one wide load would stall on an entry that has only just been written.
    kept = queue.chunked[bucket.last * CHUNK + position]
    kept.time_ps, kept.order, kept.serial = time_ps, entry.order, entry.serial
    kept.lp, kept.slot = entry.lp, entry.slot


@kernel
def _add_chunk(queue: Queue, index: int) -> None:
    chunk = queue.free_chunk
    if chunk:
        queue.free_chunk = queue.next_chunk[chunk]
    else:
        chunk = queue.chunks_used
        queue.chunks_used += 1
    bucket = queue.buckets[index]
    if bucket.count:
        queue.next_chunk[bucket.last] = chunk
    else:
        bucket.first, bucket.earliest_ps, bucket.latest_ps = chunk, NEVER, 0
        queue.occupied[index // WORD_BITS] |= 1 << (index % WORD_BITS)
        queue.occupied_words |= 1 << (index // WORD_BITS)
    bucket.last = chunk


@kernel
def _empty_bucket(queue: Queue, index: int, to: int) -> None:
    """Move a bucket's entries to the sorter's input, to the ties, or to the wheel's new base."""
    bucket = queue.buckets[index]
    chunk, count = bucket.first, bucket.count
    bucket.count = 0
    queue.occupied[index // WORD_BITS] ^= 1 << (index % WORD_BITS)
    if queue.occupied[index // WORD_BITS] == 0:
        queue.occupied_words ^= 1 << (index // WORD_BITS)
    for done in range(0, count, CHUNK):
        if to == TO_FRONT:  # they are sorted before the chunk is taken again
            queue.unsorted_chunks[done // CHUNK] = chunk
        elif to == TO_TIES:
            for position in range(min(CHUNK, count - done)):
                entry = queue.chunked[chunk * CHUNK + position]
                _add_to_bucket(queue, _bucket_of_tie(queue, entry.lp), entry)
        else:
            for position in range(min(CHUNK, count - done)):
                _add_to_wheel(queue, queue.chunked[chunk * CHUNK + position])
        following = queue.next_chunk[chunk]
        queue.next_chunk[chunk] = queue.free_chunk
        queue.free_chunk = chunk
        chunk = following


@kernel
def _refill_front(queue: Queue, before_ps: int) -> bool:
    while queue.count:
        index = _first_bucket(queue)
        bucket = queue.buckets[index]
        if bucket.earliest_ps >= before_ps:
            break
        count, span_ps = bucket.count, bucket.latest_ps - bucket.earliest_ps
        narrow = count <= FRONT_MOST and span_ps <= queue.widest_front_ps
        to_front = narrow or span_ps == 0 or count <= FRONT_LEAST
        queue.base_ps = bucket.earliest_ps
        queue.front_until_ps = bucket.latest_ps if to_front else queue.base_ps - 1
        if span_ps == 0 and count > TIES_MOST and index >= LEVEL:
            _split_ties(queue, index)
            continue
        _empty_bucket(queue, index, TO_FRONT if to_front else TO_WHEEL)
        if to_front:
            queue.front_next, queue.front_end = FRONT_SLACK, FRONT_SLACK + count
            queue.shifts_left = FRONT_SLACK + count
            sort_into_front(queue, queue.front_next, queue.front_end)
            return True
        if count <= FRONT_MOST:  # split only for its width, so try a little wider next time
            queue.widest_front_ps += queue.widest_front_ps // 16 + 1
    return False


@kernel
def _split_ties(queue: Queue, index: int) -> None:
    chunk, count = queue.buckets[index].first, queue.buckets[index].count
    least = most = queue.chunked[chunk * CHUNK].lp
    for done in range(0, count, CHUNK):
        for position in range(min(CHUNK, count - done)):
            lp = queue.chunked[chunk * CHUNK + position].lp
            least, most = min(least, lp), max(most, lp)
        chunk = queue.next_chunk[chunk]
    parts = min(count // FRONT_MOST, LEVEL)
    queue.first_tied_lp, queue.tied_bits = least, bit_length((most - least) // parts)
    _empty_bucket(queue, index, TO_TIES)


@inline
def _is_among_ties(queue: Queue, entry: Entry) -> bool:
    """Whether an early entry belongs with ties that have yet to reach the front."""
    if entry.time_ps != queue.base_ps or queue.occupied_words == 0:
        return False
    return _first_bucket(queue) <= _bucket_of_tie(queue, entry.lp)


@kernel
def _push_early(queue: Queue, entry: Entry) -> None:
    if _is_among_ties(queue, entry):
        _add_to_bucket(queue, _bucket_of_tie(queue, entry.lp), entry)
        return
    if entry.time_ps < queue.base_ps or queue.front_next == 0 or queue.shifts_left < 0:
        if queue.shifts_left < 0:
            queue.widest_front_ps = (queue.front_until_ps - queue.base_ps) // 2
        rewind(queue, entry.time_ps)
        _add_to_wheel(queue, entry)
        return
    queue.front_next -= 1
    place = queue.front_next
    while place + 1 < queue.front_end and precedes(queue.front[place + 1], entry):
        queue.front[place] = queue.front[place + 1]
        place += 1
    queue.front[place] = entry
    queue.shifts_left -= place - queue.front_next


@kernel
def rewind(queue: Queue, time_ps: int) -> None:
    """Put the front and the ties back in the wheel, and let it take entries from `time_ps` on."""
    coarser = LEVEL
    if time_ps < queue.base_ps:
        coarser += _byte_that_differs(queue, time_ps) * LEVEL
        queue.base_ps = time_ps
    while queue.occupied_words and _first_bucket(queue) < coarser:
        _empty_bucket(queue, _first_bucket(queue), TO_WHEEL)
    for place in range(queue.front_next, queue.front_end):
        _add_to_wheel(queue, queue.front[place])
    queue.front_next = queue.front_end
    queue.front_until_ps = queue.base_ps - 1
    queue.shifts_left = 0
