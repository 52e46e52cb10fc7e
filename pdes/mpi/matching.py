"""MPI's matching rules: communicators, tags, wildcards, and no overtaking.

A context is twice the communicator, plus 1 for its collectives. A collective's messages carry its
number as their sequence, and match on that. Other messages carry their place among those between
the same pair that one receive could match, and are held back until the earlier ones are in.
"""

from pdes.engine.core import edit
from pdes.engine.index import LASTING, find, found_or_new
from pdes.engine.pool import NO_CELL, oldest_in_ring
from pdes.jit import copy_record, inline, kernel, new_record, view
from pdes.mpi.envelopes import HAS_TURN, Envelope, schedule_envelope
from pdes.mpi.lanes import Lane
from pdes.mpi.mailboxes import (
    HELD,
    KeptMessage,
    Mailbox,
    Mailboxes,
    add_receive,
    drop_message,
    keep_message,
    newest_at,
    oldest_message,
    take_receive,
    what_key,
    who_key,
)
from pdes.mpi.ranks import Ranks
from pdes.network.events import Packet
from pdes.workload.program import ANY


@inline
def is_collective(context: int) -> bool:
    return context & 1 == 1


@inline
def _key(peer: int, context: int, tag: int, call: int) -> tuple[int, int]:
    if is_collective(context):
        return who_key(peer, context, 0), what_key(tag, call)
    return who_key(peer, context, LASTING), what_key(tag, 0)


@inline
def message_key(envelope: Envelope) -> tuple[int, int]:
    return _key(envelope.sender, envelope.context, envelope.label, envelope.sequence)


@inline
def _order_tag(mpi: Ranks, context: int, tag: int) -> int:
    return ANY if mpi.collectives.comms[context >> 1].any_tag else tag


@inline
def order_key(mpi: Ranks, peer: int, context: int, tag: int) -> tuple[int, int]:
    return who_key(peer, context, LASTING), what_key(_order_tag(mpi, context, tag), 0)


@kernel
def order_between(mpi: Ranks, rank: int, peer: int, context: int, tag: int) -> Mailbox:
    """It counts the messages between a rank and one peer that the same receive could match."""
    boxes, (who, what) = mpi.mailboxes, order_key(mpi, peer, context, tag)
    return boxes.cells[found_or_new(boxes, find(boxes, rank, who, what), who, what)]


@inline
def is_in_turn(mpi: Ranks, envelope: Envelope) -> bool:
    """Hold a message that overtook another. Otherwise let the next one follow it."""
    order = order_between(mpi, envelope.receiver, envelope.sender, envelope.context, envelope.label)
    in_turn = envelope.sequence == order.taken
    order.taken += in_turn
    if not in_turn or mpi.mailboxes.overtaken[envelope.receiver]:
        _hold_or_release(mpi, envelope, in_turn)
    return in_turn


@kernel
def _hold_or_release(mpi: Ranks, envelope: Envelope, in_turn: bool) -> None:
    boxes, who = mpi.mailboxes, who_key(envelope.sender, envelope.context, HELD)
    what = what_key(_order_tag(mpi, envelope.context, envelope.label), envelope.sequence + in_turn)
    place = find(boxes, envelope.receiver, who, what)
    if not in_turn:
        keep_message(boxes, place, who, what, envelope)
        boxes.overtaken[envelope.receiver] = True
    elif newest_at(boxes, place):
        follower = new_record(Envelope)
        copy_record(view(follower, Packet), oldest_message(boxes, place).packet)
        drop_message(boxes, place)
        follower.tail_ps = max(follower.tail_ps, envelope.tail_ps)
        schedule_envelope(mpi.engine, mpi.engine.lp, mpi.engine.now_ps + 1, HAS_TURN, follower)


@inline
def _tracks_wildcards(boxes: Mailboxes, context: int) -> bool:
    return len(boxes.wildcards) > 0 and not is_collective(context)


@inline
def match_message(mpi: Ranks, envelope: Envelope) -> int:
    """Take the receive that a message matches, or else keep the message and return NO_CELL."""
    boxes, rank, (who, what) = mpi.mailboxes, envelope.receiver, message_key(envelope)
    place = best = find(boxes, rank, who, what)
    if _tracks_wildcards(boxes, envelope.context) and boxes.wildcards[rank].posted:
        best = _oldest_posted(boxes, envelope, place)
    if newest_at(boxes, best) > 0:
        if best != place:
            edit(mpi.engine, boxes.wildcards[rank]).posted -= 1
        edit(mpi.engine, mpi.ranks[rank]).unanswered -= 1
        return take_receive(boxes, best)
    cell = keep_message(boxes, place, who, what, envelope)
    edit(mpi.engine, mpi.ranks[rank]).unreceived += 1
    if _tracks_wildcards(boxes, envelope.context):
        _list_unexpected(boxes, rank, cell)
    return NO_CELL


@kernel
def _oldest_posted(boxes: Mailboxes, envelope: Envelope, exact_place: int) -> int:
    best = exact_place
    for form in range(1, 4):
        peer, tag = ANY if form & 1 else envelope.sender, ANY if form & 2 else envelope.label
        who, what = _key(peer, envelope.context, tag, 0)
        place = find(boxes, envelope.receiver, who, what)
        newest, rival = newest_at(boxes, place), newest_at(boxes, best)
        if newest > 0 and (rival <= 0 or _first_stamp(boxes, newest) < _first_stamp(boxes, rival)):
            best = place
    return best


@inline
def _first_stamp(boxes: Mailboxes, newest: int) -> int:
    return boxes.receives.stamps[oldest_in_ring(boxes.receives, newest)].value


@inline
def match_receive(
    mpi: Ranks, lane: Lane, peer: int, tag: int, envelope: Envelope, probes: bool
) -> int:
    """Post a receive and return its cell, or else take its message and return NO_CELL.

    One that only `probes` takes a copy.
    """
    boxes, (who, what) = mpi.mailboxes, _key(peer, lane.context, tag, lane.number)
    wild = peer == ANY or tag == ANY
    cell = _oldest_unexpected(boxes, lane, peer, tag) if wild else NO_CELL
    if cell:
        who, what = message_key(view(boxes.messages.cells[cell].packet, Envelope))
    place = find(boxes, lane.rank, who, what)
    if newest_at(boxes, place) < 0:
        kept = oldest_message(boxes, place)
        copy_record(view(envelope, Packet), kept.packet)
        if not probes:
            if _tracks_wildcards(boxes, lane.context):
                _unlist_unexpected(boxes, lane.rank, kept)
            drop_message(boxes, place)
            edit(mpi.engine, mpi.ranks[lane.rank]).unreceived -= 1
        return NO_CELL
    cell = add_receive(boxes, place, who, what)
    edit(mpi.engine, mpi.ranks[lane.rank]).unanswered += 1
    if _tracks_wildcards(boxes, lane.context):
        wildcards = edit(mpi.engine, boxes.wildcards[lane.rank])
        edit(mpi.engine, boxes.receives.stamps[cell]).value = wildcards.stamp
        wildcards.stamp += 1
        wildcards.posted += wild
    return cell


@kernel
def _oldest_unexpected(boxes: Mailboxes, lane: Lane, peer: int, tag: int) -> int:
    cell = int(boxes.wildcards[lane.rank].oldest)
    while cell:
        kept = boxes.messages.cells[cell]
        envelope = view(kept.packet, Envelope)
        fits = (peer == ANY or peer == envelope.sender) and (tag == ANY or tag == envelope.label)
        if fits and lane.context == envelope.context:
            break
        cell = kept.newer
    return cell


@kernel
def _list_unexpected(boxes: Mailboxes, rank: int, cell: int) -> None:
    ends, cells = edit(boxes.engine, boxes.wildcards[rank]), boxes.messages.cells
    cells[cell].older, cells[cell].newer = ends.newest, NO_CELL
    if ends.newest:
        edit(boxes.engine, cells[ends.newest]).newer = cell
    else:
        ends.oldest = cell
    ends.newest = cell


@kernel
def _unlist_unexpected(boxes: Mailboxes, rank: int, kept: KeptMessage) -> None:
    ends, cells = edit(boxes.engine, boxes.wildcards[rank]), boxes.messages.cells
    if kept.older:
        edit(boxes.engine, cells[kept.older]).newer = kept.newer
    else:
        ends.oldest = kept.newer
    if kept.newer:
        edit(boxes.engine, cells[kept.newer]).older = kept.older
    else:
        ends.newest = kept.older
