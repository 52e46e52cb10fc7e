"""One worker's engine, and the calls that models make: `schedule`, `edit` and `fault`."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from pdes.common.faults import NO_FAULT
from pdes.common.records import WORD_BYTES, Array, Int16, Record, UInt8, Word
from pdes.engine.queue import Queue, push
from pdes.engine.sorting import Entry
from pdes.engine.undo_log import ENTRY_WORDS, UndoLog, add_sent, save
from pdes.engine.window import Window
from pdes.jit import (
    State,
    Table,
    copy_record,
    inline,
    kernel,
    new_record,
    prefetch,
    view,
)

SENT_BITS = 38
FIRST_TIMER = (1 << SENT_BITS) - (1 << 28)  # an LP's timers follow the other events that it sends
MAX_LPS = 1 << (63 - SENT_BITS)

# One event may schedule this many others, and save this many words.
MOST_SCHEDULED = 512
MOST_SAVED_WORDS = 1 << 15
EVENTS_BETWEEN_CHECKS = 8  # of the room in the pools
EVENT_ROOM = EVENTS_BETWEEN_CHECKS * MOST_SCHEDULED
SAVED_ROOM = EVENTS_BETWEEN_CHECKS * MOST_SAVED_WORDS
CACHED_EVENTS = 4000

Edited = TypeVar("Edited", bound=Record)


class Event(Record):
    """The header of every event. Each kind has a subclass, which `view` gives."""

    kind: UInt8


class RemoteEvent(Record):
    """An event on its way to another worker. The rest of the event follows its header."""

    entry: Entry
    event: Event


class LogicalProcess(Record):
    sent: int
    newest: int  # its last speculative event, in `history`
    newest_ps: int


class Fault(Record):
    """The first thing that went wrong at an LP, with two details."""

    code: int
    first: int
    second: int


class PastEvent(Record):
    """A speculative event, and where its part of the undo log lies."""

    entry: Entry
    log_start: int
    log_end: int


class Present(State):
    """The time and the LP of the event that is being handled."""

    now_ps: int
    lp: int
    order: int  # among simultaneous events; see `Entry`


class Engine(Present):
    queue: Queue
    speculating: bool
    serial: int
    lps: Table[LogicalProcess]
    faults: Table[Fault]

    # Each pending event has a slot of `event_words` words.
    events: Table[Word]
    event_words: int
    slots: int
    slots_used: int
    first_free_slot: int  # each holds the number of the next
    free_count: int

    worker: int
    workers: int
    owner: Table[Int16]
    lookahead_ps: int
    # Remote events: as they were sent, sorted into a batch for each worker, and as they came in.
    outbox: Table[Word]
    batches: Table[Word]
    inbox: Table[Word]
    remote_words: int
    outbox_count: int
    inbox_count: int
    batch_sizes: Table[int]
    receivers: Table[int]  # the workers that have a batch, in the order of `batches`
    receiver_count: int

    # With fewer events pending, the model's state is taken to fit in the processor's cache.
    prefetch_from: int

    gvt_ps: int
    # The earliest time that this worker still has to handle, or has sent in this round.
    earliest_ps: int
    window: Window
    round_events: int
    frontier_ps: int  # the latest time that it has speculated on

    rounds: int
    handled: int
    rolled_back: int
    remote_events: int

    # A ring. Positions only grow, and are taken modulo the length.
    history: Table[PastEvent]
    history_start: int
    history_end: int
    uncommitted: int
    log: UndoLog

    def __init__(
        self,
        owner: NDArray[np.int16],
        worker: int,
        workers: int,
        lookahead_ps: int,
        largest_event: type[Record],
    ) -> None:
        super().__init__()
        assert len(owner) <= MAX_LPS, "an event's order has no room for its sender"
        self.queue, self.window, self.log = Queue(), Window(), UndoLog()
        self.owner, self.worker, self.workers = owner, worker, workers
        self.lookahead_ps, self.prefetch_from = lookahead_ps, CACHED_EVENTS
        self.event_words = largest_event.dtype.itemsize // WORD_BYTES
        self.remote_words = ENTRY_WORDS + self.event_words
        self.serial = self.history_start = self.history_end = 1
        self.allocate("lps", len(owner))
        self.allocate("faults", len(owner))
        self.allocate("batch_sizes", workers)
        self.allocate("receivers", workers)
        self.allocate("history", 2 * EVENTS_BETWEEN_CHECKS)

    def make_room(self) -> None:
        """Grow whichever pools are low."""
        held = max(self.slots_used - self.free_count, self.queue.count)
        self.reserve_events(held + self.inbox_count)
        if self.inbox_count * self.remote_words > len(self.inbox):  # they are still on their way
            self.allocate("inbox", 2 * self.inbox_count * self.remote_words)
        outbox_words = (self.outbox_count + EVENT_ROOM) * self.remote_words
        if outbox_words > len(self.outbox):
            self.enlarge("outbox", 2 * outbox_words)
            self.allocate("batches", 2 * outbox_words)
        self.log.reserve(SAVED_ROOM)
        if self.history_end - self.history_start + EVENTS_BETWEEN_CHECKS > len(self.history):
            # Two copies end to end keep every position valid under the new length.
            self.history = np.concatenate([self.history, self.history])

    def reserve_events(self, count: int) -> None:
        needed = count + EVENT_ROOM
        if needed > self.slots:
            self.queue.reserve(2 * needed)
            self.events = self.events[: self.slots_used * self.event_words]
            self.enlarge_edited(self, "events", 2 * needed * self.event_words)
            self.slots = 2 * needed

    def release_events(self) -> None:
        """Give back the memory of the event pools, after the run."""
        self.queue, self.slots = Queue(), 0
        for name in ("events", "outbox", "batches", "inbox"):
            self.allocate(name, 0)

    def enlarge_edited(self, holder: State, name: str, length: int) -> None:
        """Enlarge a table that handlers edit, so that a rollback still finds its records."""
        old = getattr(holder, name)
        holder.enlarge(name, length)
        self.log.follow(old, getattr(holder, name))


@inline
def past_event(engine: Engine, position: int) -> PastEvent:
    return engine.history[position & (len(engine.history) - 1)]


@inline
def edit(engine: Engine, item: Edited) -> Edited:
    """Return a record of the current LP, ready to be changed. A rollback will restore it."""
    if engine.speculating:
        save(engine.log, item, engine.history_end)
    return item


@kernel
def schedule(engine: Engine, lp: int, time_ps: int) -> Event:
    """Send an event to an LP, and return its record for the caller to fill in."""
    assert time_ps > engine.now_ps, "an event must come after its cause"
    sender = engine.lps[engine.lp]
    sender.sent += 1
    return _add_event(engine, lp, time_ps, (engine.lp << SENT_BITS) + sender.sent)


@kernel
def set_timer(engine: Engine, number: int, time_ps: int) -> Event:
    """Schedule an event for the current LP. Its place among ties depends on its number alone."""
    assert not timer_has_passed(engine, number, time_ps), "an event must come after its cause"
    return _add_event(engine, engine.lp, time_ps, _timer_order(engine.lp, number))


@inline
def timer_has_passed(present: Present, number: int, time_ps: int) -> bool:
    """Whether a timer of the current LP would come before the present event."""
    if time_ps != present.now_ps:
        return time_ps < present.now_ps
    return _timer_order(present.lp, number) < present.order


@inline
def _timer_order(lp: int, number: int) -> int:
    return (lp << SENT_BITS) + FIRST_TIMER + number


@inline
def _add_event(engine: Engine, lp: int, time_ps: int, order: int) -> Event:
    entry = new_record(Entry)
    entry.time_ps, entry.lp, entry.serial, entry.order = time_ps, lp, engine.serial, order
    engine.serial += 2
    if engine.speculating:
        sent = add_sent(engine.log)
        sent.time_ps, sent.lp, sent.serial, sent.order = time_ps, lp, entry.serial, order
    if is_remote(engine, lp):
        assert time_ps >= engine.now_ps + engine.lookahead_ps, "a remote event is too soon"
        return add_to_outbox(engine, entry).event
    entry.slot = take_slot(engine)
    push(engine.queue, entry)
    return event_in(engine, entry.slot)


@kernel
def fault(engine: Engine, code: int, first: int, second: int) -> None:
    """Report a problem. It is state like any other, so speculation that is undone leaves none."""
    if engine.faults[engine.lp].code == NO_FAULT:
        state = edit(engine, engine.faults[engine.lp])
        state.code, state.first, state.second = code, first, second


@inline
def event_in(engine: Engine, slot: int) -> Event:
    return view(engine.events[slot * engine.event_words], Event)


@inline
def remote_event(engine: Engine, table: Array[Word], index: int) -> RemoteEvent:
    return view(table[index * engine.remote_words], RemoteEvent)


@inline
def is_remote(engine: Engine, lp: int) -> bool:
    return engine.workers > 1 and engine.owner[lp] != engine.worker


@inline
def add_to_outbox(engine: Engine, entry: Entry) -> RemoteEvent:
    outgoing = remote_event(engine, engine.outbox, engine.outbox_count)
    copy_record(outgoing.entry, entry)
    engine.outbox_count += 1
    return outgoing


@inline
def take_slot(engine: Engine) -> int:
    if engine.free_count:
        engine.free_count -= 1
        slot = engine.first_free_slot
        engine.first_free_slot = engine.events[slot * engine.event_words].value
        prefetch(engine.events[engine.first_free_slot * engine.event_words])
        return slot
    engine.slots_used += 1
    return engine.slots_used - 1


@inline
def free_slot(engine: Engine, slot: int) -> None:
    engine.events[slot * engine.event_words].value = engine.first_free_slot
    engine.first_free_slot = slot
    engine.free_count += 1
