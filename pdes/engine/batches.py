"""The two ends of a round: remote events leave in batches, and enter the queue from the inbox."""

from pdes.engine.core import Engine, event_in, remote_event, take_slot
from pdes.engine.queue import NEVER, earliest_ps, push, rewind
from pdes.engine.rollback import is_anti_message
from pdes.jit import copy_words, inline, kernel


@kernel
def open_inbox(engine: Engine) -> None:
    first_ps = NEVER
    for index in range(engine.inbox_count):
        first_ps = min(first_ps, remote_event(engine, engine.inbox, index).entry.time_ps)
    if first_ps <= engine.queue.front_until_ps:
        rewind(engine.queue, first_ps)
    for index in range(engine.inbox_count):
        remote = remote_event(engine, engine.inbox, index)
        if not is_anti_message(remote.entry):
            remote.entry.slot = take_slot(engine)
            copy_words(event_in(engine, remote.entry.slot), remote.event, engine.event_words)
        push(engine.queue, remote.entry)
    engine.inbox_count = 0


@kernel
def close_outbox(engine: Engine) -> None:
    """Sort the outbox into a batch for each receiver, keeping the order within each."""
    _measure_batches(engine)
    sizes, receivers = engine.batch_sizes, engine.receivers
    # For the sort itself, each size becomes the place of its batch's next event.
    total = 0
    for index in range(engine.receiver_count):
        sizes[receivers[index]], total = total, total + sizes[receivers[index]]
    engine.earliest_ps = earliest_ps(engine.queue)
    for index in range(engine.outbox_count):
        remote = remote_event(engine, engine.outbox, index)
        worker = engine.owner[remote.entry.lp]
        copy_words(remote_event(engine, engine.batches, sizes[worker]), remote, engine.remote_words)
        sizes[worker] += 1
        engine.earliest_ps = min(engine.earliest_ps, remote.entry.time_ps)
    for index in range(engine.receiver_count - 1, 0, -1):
        sizes[receivers[index]] -= sizes[receivers[index - 1]]
    engine.remote_events += engine.outbox_count
    engine.outbox_count = engine.round_events = 0


@inline
def _measure_batches(engine: Engine) -> None:
    """Find the receivers and their sizes, without a look at any other worker."""
    for index in range(engine.receiver_count):
        engine.batch_sizes[engine.receivers[index]] = 0
    engine.receiver_count = 0
    for index in range(engine.outbox_count):
        worker = engine.owner[remote_event(engine, engine.outbox, index).entry.lp]
        if not engine.batch_sizes[worker]:
            engine.receivers[engine.receiver_count] = worker
            engine.receiver_count += 1
        engine.batch_sizes[worker] += 1
