"""The form that readers fill: each rank's MPI calls, in order, as one table of records.

A reader only decodes its format. `lowering.lower` does the rest: compute from the gaps between
calls, requests, communicators, collectives and the account of what was skipped.

Every record has `name` (an index into `Calls.names`), `place` (its line or record number, for
messages) and, if the trace is timed, `enter_ns` and `exit_ns` on the rank's own clock. A call that
does several things (Sendrecv, Waitall, Startall) is several records with the same times, all but
the first flagged SAME_CALL.

Communicators, groups and requests go by the handles that the rank itself used, which it may use
again once freed. Several open requests may share a handle: a WAIT takes the oldest. Peers and roots
are positions in the communicator, or ANY or NOBODY. A list is `data[extra + 1 :][: data[extra]]`.

In code each kind has the prefix CALL_, which tells it from the program's op of the same name.

==========  ======================================================================================
Kind        Fields
==========  ======================================================================================
LOCAL       none. It does not communicate, so its time stays as compute.
BEGIN       none. Time counts from its exit: MPI_Init, or measurement switched on.
FINISH      none. Time counts up to its entry: MPI_Finalize, or measurement switched off.
POLL        none. A probe or a test that failed. Its time was waiting, so it is dropped.
            With AMID_WORK the program had work to do instead, so its time is MPI's overhead.
UNMODELLED  none. File I/O and the like. It keeps its recorded time, and is listed.
UNSEEN      none. The same, for communication: too much of it makes a refusal.
COMPUTE     size: picoseconds, for traces with no clock.
WORK        size: flops.
SEND        comm, peer, tag, size (bytes), request. Flags SYNCHRONOUS, BUFFERED, GPU, PERSISTENT.
RECEIVE     comm, peer, tag, request. Flags GPU, PERSISTENT. With PROBES it first waits for the
            message to show itself, and takes it only if it has a request. With GRANTS it grants a
            lock `size` times, beside the rank's other work: it takes a message with its tag, and
            then one with the tag below, which releases the lock.
COLLECTIVE  comm, variant (a `Collective`), peer (the root), size, request. Flags GPU, PERSISTENT.
            The size is one block for GATHER, SCATTER, ALLGATHER, REDUCE_SCATTER and ALLTOALL, and
            the whole vector for the rest. With VARIED (the `v` forms) it is the rank's own block.
            With LISTED too, the list has every member's. An UNKNOWN size is taken from the others.
            An all-to-all may be IN_PLACE. `lowering` adds the flags POSTED and EXCLUSIVE.
            ALLTOALLV has the list of bytes sent to each member or, with TOTALS, only the bytes
            sent (size) and received (extra) in all.
START       request. Posts the latest PERSISTENT record with that handle.
WAIT        request, which completed here, in a wait or a successful test. With MATCHED, peer and
            tag say what a receive got; a receive or collective whose peer is UNKNOWN takes all its
            fields from here. With CANCELLED, the operation never ran. If no call that we model
            made the request, the wait counts as UNSEEN. With LISTED instead, it waits for each
            request in its list, none of which is persistent.
WAIT_ALL    none. Waits for every open request.
FREE        request. The operation goes on, but nobody waits for it.
CANCEL      request. Taken to succeed, unless its WAIT is MATCHED.
SPLIT       comm: the parent. tag: colour, negative for none. peer: key. size: the new handle.
            A dup has colour and key 0. Any call that is collective over the parent can be given so.
CREATE      comm: the parent. request: a group. size: the new handle.
CART        comm: the parent. List: the grid's dimensions. size: the new handle.
CART_SUB    comm: the parent. List: 1 for each dimension that remains. size: the new handle.
FORGET      size: a handle that now means a communicator we cannot follow. Calls on it are UNSEEN.
GROUP       variant (a `GroupOperation`), size: the new group. Its operands are comm, or the group
            in request and a list, or the groups in request and extra.
PHASE       size: an index into `Calls.phases`, towards which later time counts.
ONE_SIDED   comm: that of the window, which must be in `Calls.communicators`. Its name says what it
            does. For a transfer: peer, size and request. For a lock or an unlock: peer, and as the
            tag a number for the window on which all ranks agree.
==========  ======================================================================================

A call blocks if `request` is NO_REQUEST. A blocking send and receive in one call run together.
If the trace is not timed, a rank ends by waiting for the requests that are still open.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdes.common.arrays import Integers
from pdes.common.collective_kinds import Collective
from pdes.common.limits import MAX_RANKS
from pdes.common.records import Int32, Record, UInt8, UInt16
from pdes.errors import InputError

Index = NDArray[np.integer]
Mask = NDArray[np.bool_]
Selection = slice | Index | Mask
Column = int | Index  # one number for all, or one for each

# Kinds. These are plain integers because kernels compile them in as constants.
CALL_LOCAL, CALL_BEGIN, CALL_FINISH, CALL_POLL, CALL_UNMODELLED, CALL_UNSEEN = range(6)
CALL_COMPUTE, CALL_WORK, CALL_SEND, CALL_RECEIVE, CALL_COLLECTIVE = range(6, 11)
CALL_START, CALL_WAIT, CALL_WAIT_ALL, CALL_FREE, CALL_CANCEL = range(11, 16)
CALL_SPLIT, CALL_CREATE, CALL_CART, CALL_CART_SUB, CALL_FORGET, CALL_GROUP = range(16, 22)
CALL_PHASE, CALL_ONE_SIDED = 22, 23

# Flags, beside the program's GPU, SYNCHRONOUS and BUFFERED
SAME_CALL, PERSISTENT, VARIED, TOTALS, MATCHED, CANCELLED = (1 << bit for bit in range(3, 9))
MAYBE_INACTIVE = 1 << 9  # a WAIT that returns at once if its request is not open
LISTED = 1 << 10
PROBES = 1 << 11
POSTED, EXCLUSIVE, IN_PLACE = (1 << bit for bit in range(12, 15))  # forms of a collective
WITHIN_NODE = PROBES  # in a collective: its communicator is the ranks that share memory
GRANTS = TOTALS  # in a receive
AMID_WORK = EXCLUSIVE  # in a poll

NO_REQUEST = -1
UNKNOWN = -4  # a peer, a size or a communicator
ANY_OR_NOBODY = -5  # a source, where a tracer writes both alike
SELF = -1  # the handle of MPI_COMM_SELF; that of MPI_COMM_WORLD is WORLD

ROOTED = (Collective.BCAST, Collective.REDUCE, Collective.GATHER, Collective.SCATTER)

MAX_RECORDS = 2_000_000_000
MAX_GAP_NS = 50 * 86_400 * 10**9


class Call(Record):
    """An MPI call, or one of the things that it does."""

    kind: UInt8
    variant: UInt8
    flags: UInt16
    name: Int32
    place: Int32
    comm: Int32
    peer: Int32
    tag: Int32
    request: int
    size: int
    extra: int
    enter_ns: int
    exit_ns: int


CALL = Call.dtype


class GroupOperation(IntEnum):
    OF_COMM = 0
    INCLUDE = 1
    EXCLUDE = 2
    INCLUDE_RANGES = 3  # the list holds triples: first, last, stride
    EXCLUDE_RANGES = 4
    UNION = 5
    INTERSECTION = 6
    DIFFERENCE = 7


@dataclass(frozen=True)
class Source:
    """Where the ranks' records came from: one file for all, or one each."""

    files: Sequence[str]
    unit: str = "record"

    def describe(self, rank: int, place: int) -> str:
        return f"{self.files[rank if len(self.files) > 1 else 0]}, {self.unit} {place}"


@dataclass
class Calls:
    """Rank r's calls are `records[rank_start[r]:rank_start[r + 1]]`."""

    records: NDArray[np.void]
    rank_start: Integers
    names: Sequence[str]
    source: Source
    timed: bool = True
    data: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    # Handles that mean the same on every rank from the start, with their members' world ranks.
    communicators: dict[int, Index] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    phases: list[str] = field(default_factory=lambda: ["other"])
    has_unsettled_sources: bool = False  # whether any is ANY_OR_NOBODY
    mismatch_hint: str = ""  # why ranks may disagree about a collective, if the format is to blame

    @property
    def ranks(self) -> int:
        return len(self.rank_start) - 1

    def rank_of(self, index: Index | int) -> Integers:
        return rank_of(self.rank_start, index)

    def where(self, index: int) -> str:
        rank = int(self.rank_of(index))
        record = self.records[index]
        place = self.source.describe(rank, record["place"])
        return f"{place} (rank {rank}, {self.names[record['name']]})"

    def error(self, index: int, cause: str) -> InputError:
        return InputError(f"{self.where(index)}: {cause}")

    def refuse(self, index: Index, cause: str | Callable[[int], str]) -> None:
        """Raise an error about the first of these records, if there is one."""
        if len(index):
            first = int(index[0])
            raise self.error(first, cause if isinstance(cause, str) else cause(first))

    def list_of(self, index: int) -> Integers:
        at = int(self.records["extra"][index])
        if not (0 <= at < len(self.data) and 0 <= self.data[at] < len(self.data) - at):
            raise self.error(index, "its list is cut short")
        return self.data[at + 1 : at + 1 + self.data[at]]


def rank_of(rank_start: Index, index: Index | int) -> Integers:
    return np.searchsorted(rank_start, index, side="right") - 1


def as_integers(*values: ArrayLike) -> tuple[Integers, ...]:
    """Arrays of one type, so that a kernel compiles once. A number becomes an array of one."""
    return tuple(np.ascontiguousarray(value, np.int64) for value in values)


def new_records(count: int) -> NDArray[np.void]:
    """Records to fill: LOCAL, blocking, and on the world communicator."""
    records = np.zeros(count, CALL)
    records["request"] = NO_REQUEST
    return records


def starts_of(counts: Sequence[int] | Index) -> Integers:
    """Where each of consecutive runs starts, and where the last one ends."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def spread(counts: Index) -> tuple[Integers, Integers]:
    """For each item of consecutive runs: the number of its run, and its position in it."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - starts_of(counts).take(run)


def by_value(values: Index, index: Index) -> Iterator[tuple[int, Index]]:
    """Each distinct one of `values[index]`, with its part of `index`."""
    index = index[np.argsort(values[index], kind="stable")]
    for part in np.split(index, np.flatnonzero(np.diff(values[index])) + 1) if len(index) else ():
        yield int(values[part[0]]), part


def number_rows(*columns: Index) -> Integers:
    """A number from 0 for each row, which rows share if they are alike in every column."""
    order = np.lexsort(columns)
    differs = np.zeros(len(order), bool)
    for column in columns:
        differs[1:] |= np.diff(column[order]) != 0
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(differs)
    return numbers


def any_in(group: Integers, holds: Mask) -> Mask:
    """For each item, whether this holds for any with its number."""
    return (np.bincount(group, holds) > 0)[group]


def occurrences(numbers: Integers) -> Integers:
    """How often each of these numbers from 0 has come before."""
    counted = np.empty(len(numbers), np.int64)
    counted[np.argsort(numbers, kind="stable")] = spread(np.bincount(numbers))[1]
    return counted


def check_ranks(ranks: float, place: str) -> int:
    if not 1 <= ranks <= MAX_RANKS:
        raise InputError(f"{place}: {ranks:,.0f} ranks; a trace may have from 1 to {MAX_RANKS:,}")
    return int(ranks)
