"""The tables that every app and every trace becomes, and that the ranks interpret.

A rank starts at `first_row[rank]` and runs until an END row. Ranks that run the same code share
rows: an operand is then either one number for all, or a column with one value for each rank. A
row's `columns` bits say which; for a column, rank r's value is `values[operand + r]`.

Peers are always world ranks. A request is a small number local to the rank. Any number of
operations may be posted under one request, and WAIT waits for all that were posted under it so
far. Each number up to the largest that a rank uses costs memory, so number them from 0.

==========  ======================================================================================
Op          Operands
==========  ======================================================================================
END         none. Ends the lane; a rank has finished when all its lanes have.
COMPUTE     size: picoseconds. variation. Flag EXPONENTIAL draws a time with that mean.
            Flags IDLE, POLLING.
            kind: 0, KEPT_TIME or FILE_TIME.
            tag: with IDLE, the cause that it counts as, which only fast-forward sets.
WORK        size: flops. extra: bytes of memory traffic. variation. Flag GPU.
SEND        peer, size (bytes), tag, comm, request, variation (of the size).
            Flags GPU, SYNCHRONOUS, BUFFERED, PACK, DATAGRAM, LIST.
            kind: which NIC it takes at each end, counted round the node from the rank's own.
RECEIVE     peer, tag, comm, request. Flags GPU, PACK, LIST, PROBE. The size comes from the send.
WAIT        request.
COLLECTIVE  kind, comm, size, peer: the root, as a position in the communicator. Flags GPU, LIST.
COPY        size: bytes between the rank's GPU and the host. Flag GPU means towards the GPU.
LOOP        size: how many times to run the rows up to its NEXT; at least 1, never a column.
NEXT        size: as in its LOOP. extra: its own row number minus its LOOP's.
PHASE       size: index into `phases`. Later time on the rank's first lane counts towards it.
FORK        peer: a lane number from 1. request. size: how many rows after this one the lane runs,
            the last being END; this lane skips them. tag: the lane's processor.
            It first waits for the request, which then stays open until the new lane ends.
            A rank must use a lane number with one request only.
HOLD        request. size: how many RELEASE rows must run before a WAIT on it returns.
RELEASE     request.
MARK        tag: its number. The rank notes its clock, then pauses for `extra` picoseconds.
            size: the rows skipped here, so that later ones draw the same random numbers.
            kind: index into `weights`. What the lane does next counts that many times.
STEPS       As COLLECTIVE, but only the algorithm's steps from `tag` to before `request`.
==========  ======================================================================================

Only fast-forward writes MARK and STEPS; no file holds them. `pdes.workload.forms` has more flags
for a COLLECTIVE.

SEND and RECEIVE block if `request` is BLOCKING. A rank skips the row if its peer is NOBODY, and
skips a COLLECTIVE if its `comm` is NOBODY. A non-blocking collective is FORK, COLLECTIVE, END.
Lanes with the same processor number take turns to compute; the first lane's is 0, and
OWN_PROCESSOR shares with none.

With the LIST flag, `extra` is a list number, and list n is the slice
`list_start[n]:list_start[n + 1]` of `list_peers` and `list_sizes`:

- SEND and RECEIVE run once for each entry, in order.
- ALLTOALLV takes its sends from list `extra` and its sources from list `tag`, without the empty
  pairs. Each is ordered by distance round the communicator from the rank itself: upwards for
  sends, downwards for sources.
- ALLGATHER, GATHER, SCATTER and REDUCE_SCATTER take each member's block size from list `extra`,
  in communicator order. That makes them the `v` forms.

Without it, a collective's size is one block (what one rank holds for, or gets from, one other)
for those four and ALLTOALL, and the whole vector for the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdes.common.collective_kinds import Collective
from pdes.common.records import Float32, Int32, Record, UInt8

MAX_COUNT = (1 << 62) - 1  # picoseconds, flops, and the turns of nested loops
MAX_SLOTS = 1 << 28  # requests, or lanes, of all ranks together
LARGEST_INT32 = (1 << 31) - 1

# Ops. These are plain integers because kernels compile them in as constants.
END, COMPUTE, WORK, SEND, RECEIVE, WAIT, COLLECTIVE, COPY = range(8)
LOOP, NEXT, PHASE, FORK, HOLD, RELEASE = range(8, 14)
MARK, STEPS = range(14, 16)

# Flags
GPU = 1  # the buffer, or the work, is on the rank's GPU
SYNCHRONOUS = 2  # the send completes only once it is matched
PROBE = 2  # the receive completes when a message's envelope is in, and leaves the message there
POLLING = 2  # the compute is MPI's own, in tests and probes that found nothing
BUFFERED = 4  # the send is eager whatever its size, and completes at once
PACK = 8  # each message is packed before its send, or unpacked after its receive, at memory speed
LIST = 16
DATAGRAM = 32  # open-loop traffic: no software cost, no receive, and its latency is recorded
EXPONENTIAL = 64
IDLE = 128  # a pause of exactly this long, which noise and slow nodes do not stretch

# The `kind` of a COMPUTE row that stands for a recorded call, which a faster node does not shorten
KEPT_TIME, FILE_TIME = 1, 2

# Bits of `columns`
PEER_COLUMN, SIZE_COLUMN, EXTRA_COLUMN, TAG_COLUMN, COMM_COLUMN = 1, 2, 4, 8, 16

# Special operands
ANY = -1  # a receive's source or tag
NOBODY = -2
RANDOM_PEER = -3  # a datagram's destination: any other rank of its job, drawn anew each time
BLOCKING = -1
OWN_PROCESSOR = -1
WORLD = 0


# Those that take a list of block sizes.
V_FORMS = (Collective.GATHER, Collective.SCATTER, Collective.ALLGATHER, Collective.REDUCE_SCATTER)


class Row(Record):
    """One operation. The layout is part of the native trace format."""

    op: UInt8
    flags: UInt8
    columns: UInt8
    kind: UInt8
    comm: Int32
    peer: Int32
    tag: Int32
    request: Int32
    variation: Float32  # relative standard deviation, drawn anew each time the row runs
    size: int
    extra: int


ROW = Row.dtype


@dataclass(frozen=True)
class TimeShare:
    """A part of the runtime: so many seconds, or what a mean rank spends in a phase."""

    name: str
    seconds: float
    phase: str
    late: bool | None  # only the waits for late partners, or only the rest

    def seconds_of(self, phases: dict[str, dict[str, float]]) -> float:
        spent = phases.get(self.phase, {}).items()
        chosen = (
            time_s for cause, time_s in spent if self.late in (None, cause == "late_partner_s")
        )
        return self.seconds + sum(chosen)


@dataclass(frozen=True)
class Merit:
    """A workload's own figure of merit: `amount` divided by the runtime, in `unit`."""

    amount: float
    unit: str
    shares: tuple[TimeShare, ...] = ()

    def at(self, runtime_s: float, phases: dict[str, dict[str, float]]) -> dict[str, object]:
        """As a result gives it."""
        shares = {one.name: one.seconds_of(phases) / runtime_s for one in self.shares}
        figure: dict[str, object] = {"value": self.amount / runtime_s, "unit": self.unit}
        return figure | {"shares": shares} if shares else figure


@dataclass(frozen=True)
class Uncertainty:
    """Factors between which a workload's true amounts should lie, nine times in ten."""

    compute: tuple[float, float] = (1.0, 1.0)
    communication: tuple[float, float] = (1.0, 1.0)

    def __post_init__(self) -> None:
        if not all(0 <= low <= 1 <= high for low, high in (self.compute, self.communication)):
            raise ValueError("a range must run from 1 or less to 1 or more")


@dataclass
class Program:
    """What every rank of one job does."""

    rows: NDArray[np.void]
    first_row: NDArray[np.int64]
    # Communicator c is comm_members[comm_start[c]:comm_start[c + 1]]: world ranks, in its order.
    comm_start: NDArray[np.int64]
    comm_members: NDArray[np.int32]
    values: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    list_start: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))
    list_peers: NDArray[np.int32] = field(default_factory=lambda: np.zeros(0, np.int32))
    list_sizes: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    phases: list[str] = field(default_factory=lambda: ["other"])
    notices: list[str] = field(default_factory=list)
    merit: Merit | None = None
    uncertainty: Uncertainty = Uncertainty()  # of a trace that was fitted or rescaled
    # Datagrams count towards throughput if they arrive in this span, and latency if sent in it.
    window_ps: tuple[int, int] = (0, 0)
    # Where a row came from, such as "halo.py, line 12", for error messages. It gets (rank, row).
    locate: Callable[[int, int], str] | None = None
    # If several jobs were merged into this program: each one's first rank, and then the total.
    job_start: NDArray[np.int64] | None = None
    # If fast-forward has shortened it: the most MARK rows of a rank, and their weights.
    marks: int = 0
    weights: tuple[int, ...] = (1,)

    @property
    def ranks(self) -> int:
        return len(self.first_row)

    def operand(self, rows: ArrayLike, name: str, ranks: ArrayLike) -> NDArray[np.int64]:
        """An operand's value for each pair of a row and a rank. One of the two may be a number."""
        rows, ranks = np.broadcast_arrays(rows, ranks)
        values = self.rows[name][rows].astype(np.int64)
        in_column = self.rows["columns"][rows] & COLUMN_BITS[name] > 0
        if in_column.all():
            return self.values[values + ranks]
        values[in_column] = self.values[values[in_column] + ranks[in_column]]
        return values


COLUMN_BITS = {
    "peer": PEER_COLUMN,
    "size": SIZE_COLUMN,
    "extra": EXTRA_COLUMN,
    "tag": TAG_COLUMN,
    "comm": COMM_COLUMN,
}
