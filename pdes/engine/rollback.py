"""Time Warp's history: undoing speculative events, and committing them.

Anti-messages pass through the queue, just ahead of their twins. Whatever comes off the queue first
undoes its LP's later events, so stragglers and cancellations need no other bookkeeping.
"""

from pdes.engine.core import Engine, add_to_outbox, edit, event_in, free_slot, is_remote, past_event
from pdes.engine.model import Model
from pdes.engine.queue import is_due, peek, pop, push
from pdes.engine.sorting import Entry, precedes
from pdes.engine.undo_log import forget_before, is_sent, item_start, restore, sent_entry
from pdes.jit import copy_record, inline, kernel

UNDONE = -1  # the slot of a past event that was rolled back


@inline
def is_anti_message(entry: Entry) -> bool:
    return entry.serial & 1 == 0


@inline
def is_straggler(engine: Engine, entry: Entry) -> bool:
    lp = engine.lps[entry.lp]
    if entry.time_ps > lp.newest_ps or lp.newest < engine.history_start:
        return False
    return precedes(entry, past_event(engine, lp.newest).entry)


@kernel
def begin_history(engine: Engine, entry: Entry) -> None:
    past = past_event(engine, engine.history_end)
    copy_record(past.entry, entry)
    past.log_start = engine.log.end
    engine.history_end += 1
    lp = edit(engine, engine.lps[entry.lp])
    lp.newest, lp.newest_ps = engine.history_end - 1, entry.time_ps
    engine.uncommitted += 1
    engine.frontier_ps = max(engine.frontier_ps, entry.time_ps)


@inline
def end_history(engine: Engine) -> None:
    past_event(engine, engine.history_end - 1).log_end = engine.log.end


@kernel
def undo_newest(engine: Engine, lp: int) -> None:
    past = past_event(engine, engine.lps[lp].newest)
    end = past.log_end
    while end > past.log_start:
        if is_sent(engine.log, end):
            _cancel(engine, sent_entry(engine.log, end))
        else:
            restore(engine.log, end)
        end = item_start(engine.log, end)
    push(engine.queue, past.entry)
    past.entry.slot = UNDONE
    engine.uncommitted -= 1
    engine.rolled_back += 1


@inline
def _cancel(engine: Engine, sent: Entry) -> None:
    """Turn the copy of an event into its anti-message, and send that."""
    sent.serial, sent.slot = sent.serial - 1, 0
    if is_remote(engine, sent.lp):
        add_to_outbox(engine, sent)
    else:
        push(engine.queue, sent)


@kernel
def annihilate(engine: Engine, anti_message: Entry) -> None:
    assert is_due(engine.queue, anti_message.time_ps + 1), "an anti-message has no twin"
    twin = peek(engine.queue)
    assert twin.order == anti_message.order and twin.serial == anti_message.serial + 1
    free_slot(engine, twin.slot)
    pop(engine.queue)


@inline
def commit(model: Model, entry: Entry) -> None:
    model.commit(entry.lp, entry.time_ps, event_in(model.engine, entry.slot))
    free_slot(model.engine, entry.slot)


@kernel
def collect_fossils(model: Model) -> None:
    """Commit the history up to GVT, before which nothing can be rolled back."""
    engine, needed_from = model.engine, model.engine.log.start
    while engine.history_start < engine.history_end:
        past = past_event(engine, engine.history_start)
        if past.entry.slot != UNDONE:
            if past.entry.time_ps >= engine.gvt_ps:
                break
            commit(model, past.entry)
            engine.uncommitted -= 1
        needed_from = past.log_end
        engine.history_start += 1
    forget_before(engine.log, needed_from)
