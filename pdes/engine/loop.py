"""The event loop: sequential, conservative and Time Warp in one.

An event earlier than GVT plus the lookahead is safe, and runs with nothing saved. While a round
holds fewer events than the window, later ones run too, speculatively. A window of zero is the
conservative mode, and for a single worker every event is safe.
"""

from pdes.engine.batches import close_outbox, open_inbox
from pdes.engine.core import (
    EVENT_ROOM,
    EVENTS_BETWEEN_CHECKS,
    SAVED_ROOM,
    Engine,
    event_in,
)
from pdes.engine.model import Model
from pdes.engine.queue import NEVER, has_new_front, is_due, peek, pop, sorted_count, upcoming
from pdes.engine.rollback import (
    annihilate,
    begin_history,
    commit,
    end_history,
    is_anti_message,
    is_straggler,
    undo_newest,
)
from pdes.engine.sorting import Entry
from pdes.engine.undo_log import can_save
from pdes.engine.window import count_event, is_in_burst
from pdes.jit import copy_record, inline, new_record, prefetch

ROUND_OVER, PAUSED, NEEDS_ROOM = range(3)
FULL_OUTBOX_EVENTS = 1 << 16  # they end a round, because each is kept three times on its way
# How many events before its turn each stage of an event's prefetching runs.
RECORD_DISTANCE, STATE_DISTANCE, POINTER_DISTANCE = 15, 8, 3


@inline
def run_round(model: Model, pause_at: int) -> int:
    """Run this worker's part of a round, or as much of it as fits before Python is needed."""
    engine = model.engine
    if engine.inbox_count:
        if not _has_room(model):
            return NEEDS_ROOM
        open_inbox(engine)
    safe_before_ps = NEVER if engine.workers == 1 else engine.gvt_ps + engine.lookahead_ps
    while engine.handled < pause_at:
        if not _has_room(model):
            return NEEDS_ROOM
        is_full = engine.outbox_count >= FULL_OUTBOX_EVENTS
        for _ in range(EVENTS_BETWEEN_CHECKS):
            if is_full or not is_due(
                engine.queue, max(safe_before_ps, _speculate_before_ps(engine))
            ):
                close_outbox(engine)
                return ROUND_OVER
            _step(model, safe_before_ps)
    return PAUSED


@inline
def _speculate_before_ps(engine: Engine) -> int:
    window = engine.window
    if engine.round_events >= window.events or is_in_burst(window):
        return 0
    # A worker that is far ahead still repairs its past, but goes no further.
    return NEVER if engine.uncommitted < 2 * window.events else engine.frontier_ps


@inline
def _has_room(model: Model) -> bool:
    engine = model.engine
    held = max(engine.slots_used - engine.free_count, engine.queue.count)
    return (
        held + engine.inbox_count + EVENT_ROOM <= engine.slots
        and (engine.outbox_count + EVENT_ROOM) * engine.remote_words <= len(engine.outbox)
        and engine.history_end - engine.history_start + EVENTS_BETWEEN_CHECKS <= len(engine.history)
        and can_save(engine.log, SAVED_ROOM)
        and model.has_room()
    )


@inline
def _step(model: Model, safe_before_ps: int) -> None:
    engine, entry = model.engine, new_record(Entry)
    copy_record(entry, peek(engine.queue))
    if engine.uncommitted and is_straggler(engine, entry):
        undo_newest(engine, entry.lp)
        return
    pop(engine.queue)
    if is_anti_message(entry):
        annihilate(engine, entry)
        return
    if engine.queue.count + engine.uncommitted > engine.prefetch_from:
        _prefetch_coming_events(model)
    engine.now_ps, engine.lp, engine.order = entry.time_ps, entry.lp, entry.order
    count_event(engine.window, entry.time_ps, engine.lookahead_ps)
    engine.handled += 1
    engine.round_events += 1
    engine.speculating = entry.time_ps >= safe_before_ps
    if engine.speculating:
        begin_history(engine, entry)
    model.handle(event_in(engine, entry.slot))
    if engine.speculating:
        end_history(engine)
    else:
        commit(model, entry)


@inline
def _prefetch_coming_events(model: Model) -> None:
    """A large model waits on memory, so fetch an event, then its state, then what that names."""
    engine, queue = model.engine, model.engine.queue
    known = sorted_count(queue)
    if has_new_front(queue):
        for distance in range(min(RECORD_DISTANCE, known)):
            _prefetch_record(engine, upcoming(queue, distance))
    if known > RECORD_DISTANCE:
        _prefetch_record(engine, upcoming(queue, RECORD_DISTANCE))
    if known > STATE_DISTANCE:
        later, sooner = upcoming(queue, STATE_DISTANCE), upcoming(queue, POINTER_DISTANCE)
        if not is_anti_message(later) and not is_anti_message(sooner):
            model.anticipate(later.lp, event_in(engine, later.slot))
            model.anticipate_again(sooner.lp, event_in(engine, sooner.slot))


@inline
def _prefetch_record(engine: Engine, entry: Entry) -> None:
    """An event lies in at most three cache lines."""
    first_word, words = entry.slot * engine.event_words, engine.event_words
    prefetch(engine.events[first_word])
    prefetch(engine.events[first_word + (words >> 1)])
    prefetch(engine.events[first_word + words - 1])
    prefetch(engine.lps[entry.lp])
