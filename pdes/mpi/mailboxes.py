"""Where receives and messages wait for each other. `matching.py` has the rules.

A rank has a mailbox for each key in use: a peer, a context, a tag and, in a collective, the call's
number. It holds a ring of posted receives or a ring of kept messages, but never both.
"""

from pdes.common.records import Int32, Record, UInt32, Word
from pdes.engine.core import Engine, edit
from pdes.engine.index import LASTING, Forest, Fork, cell_at, found_or_new, remove
from pdes.engine.pool import Cell, Pool, join_ring, leave_ring, oldest_in_ring
from pdes.jit import Table, copy_record, inline, kernel, view
from pdes.mpi.envelopes import Envelope
from pdes.network.events import Packet
from pdes.workload.program import GPU, MAX_SLOTS, PACK, PROBE

HELD = 2  # a bit of `who`: the mailbox is for a message that overtook another
POSTED_FLAGS, FLAG_BITS = GPU | PROBE | PACK, 4
assert POSTED_FLAGS < 1 << FLAG_BITS and MAX_SLOTS << FLAG_BITS <= 1 << 32


class Mailbox(Fork):
    who: int
    tag: Int32
    newest: Int32  # a cell of `receives`, or minus a cell of `messages`
    # A lasting mailbox counts the messages to its peer and from it. Any other is for one sequence
    # number, which is in `taken`.
    sent: Int32
    taken: Int32


class PostedReceive(Cell):
    request_and_flags: UInt32
    time_ps: int


class KeptMessage(Cell):
    # Its neighbours among the rank's unexpected messages, if there are wildcards.
    older: Int32
    newer: Int32
    packet: Packet


class Wildcards(Record):
    """What a rank keeps if the program has any."""

    posted: Int32  # receives that have one
    stamp: Int32  # orders the posted receives
    oldest: Int32  # ends of the list of unexpected messages
    newest: Int32


class Receives(Pool):
    cells: Table[PostedReceive]
    stamps: Table[Word]  # if there are wildcards, each one's place among its rank's

    def make_room(self) -> None:
        super().make_room()
        if 0 < len(self.stamps) < len(self.cells):
            self.engine.enlarge_edited(self, "stamps", len(self.cells))


class Messages(Pool):
    cells: Table[KeptMessage]


class Mailboxes(Forest):
    cells: Table[Mailbox]
    receives: Receives
    messages: Messages
    wildcards: Table[Wildcards]  # by rank, or empty
    # By rank: it has had to hold a message back. This only spares a look for held messages, so it
    # is never rolled back.
    overtaken: Table[bool]

    def __init__(
        self, engine: Engine, ranks: int, items: int, roots: int, any_wildcard: bool
    ) -> None:
        super().__init__(engine, ranks, items, roots)
        self.receives, self.messages = Receives(engine, items), Messages(engine)
        self.allocate("overtaken", ranks)
        if any_wildcard:
            self.allocate("wildcards", ranks)
            self.receives.allocate("stamps", len(self.receives.cells))

    @inline
    def has_key(self, cell: int, who: int, what: int) -> bool:
        box = self.cells[cell]
        return box.who == who and what_key(box.tag, 0 if who & LASTING else box.taken) == what

    @inline
    def start_item(self, cell: int, who: int, what: int) -> None:
        box = self.cells[cell]
        box.next = box.right = box.newest = box.sent = 0
        box.who, box.tag, box.taken = who, what >> 32, what & 0xFFFFFFFF

    def first_waiting(self, rank: int, is_receive: bool) -> tuple[int, int, int]:
        """The least peer, context and tag of a rank's posted receives or unexpected messages."""
        boxes = self.items_of(rank)
        waiting = boxes["newest"] > 0 if is_receive else boxes["newest"] < 0
        who, tag = min(boxes[waiting & (boxes["who"] & HELD == 0)][["who", "tag"]].tolist())
        return (who >> 34) - 1, (who >> 2) & 0xFFFFFFFF, tag


@inline
def who_key(peer: int, context: int, bits: int) -> int:
    return ((peer + 1) << 34) + (context << 2) + bits


@inline
def what_key(tag: int, sequence: int) -> int:
    return (tag << 32) + (sequence & 0xFFFFFFFF)


@inline
def newest_at(boxes: Mailboxes, place: int) -> int:
    """Above 0 if receives wait at a place, and below 0 if messages do."""
    cell = cell_at(boxes, place)
    return boxes.cells[cell].newest if cell else 0


@inline
def add_receive(boxes: Mailboxes, place: int, who: int, what: int) -> int:
    box = boxes.cells[found_or_new(boxes, place, who, what)]
    box.newest = join_ring(boxes.receives, box.newest)
    return box.newest


@inline
def describe_receive(receive: PostedReceive, request: int, flags: int, time_ps: int) -> None:
    receive.request_and_flags = (request << FLAG_BITS) + (flags & POSTED_FLAGS)
    receive.time_ps = time_ps


@inline
def request_and_flags(receive: PostedReceive) -> tuple[int, int]:
    return receive.request_and_flags >> FLAG_BITS, receive.request_and_flags & POSTED_FLAGS


@inline
def take_receive(boxes: Mailboxes, place: int) -> int:
    """The cell of the oldest at a place. It can be read until the next is added."""
    box = edit(boxes.engine, boxes.cells[cell_at(boxes, place)])
    cell = oldest_in_ring(boxes.receives, box.newest)
    box.newest = leave_ring(boxes.receives, box.newest)
    _remove_if_idle(boxes, place, box)
    return cell


@kernel
def keep_message(boxes: Mailboxes, place: int, who: int, what: int, envelope: Envelope) -> int:
    box = boxes.cells[found_or_new(boxes, place, who, what)]
    cell = join_ring(boxes.messages, -box.newest)
    box.newest = -cell
    copy_record(boxes.messages.cells[cell].packet, view(envelope, Packet))
    return cell


@inline
def oldest_message(boxes: Mailboxes, place: int) -> KeptMessage:
    return boxes.messages.cells[oldest_in_ring(boxes.messages, -newest_at(boxes, place))]


@kernel
def drop_message(boxes: Mailboxes, place: int) -> None:
    """Remove the oldest at a place."""
    box = edit(boxes.engine, boxes.cells[cell_at(boxes, place)])
    box.newest = -leave_ring(boxes.messages, -box.newest)
    _remove_if_idle(boxes, place, box)


@inline
def _remove_if_idle(boxes: Mailboxes, place: int, box: Mailbox) -> None:
    has_counts = box.who & LASTING != 0 and box.sent | box.taken != 0
    if box.newest == 0 and not has_counts:
        remove(boxes, place)
