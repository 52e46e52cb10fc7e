"""What each stretch of each lane's time followed from. The critical path is traced through it.

The log only grows. A rollback restores each lane's newest entry, and leaves the later ones unused.
"""

from pdes.common.records import Float32, Int32, Record, UInt8, UInt16, Word
from pdes.engine.core import EVENT_ROOM, Engine, edit
from pdes.errors import InputError
from pdes.jit import State, Table, copy_record, inline, kernel
from pdes.mpi.code import Code
from pdes.mpi.lanes import Lane

NO_STRETCH = 0
# Beside the causes: a message's whole flight, and a pause that stands for skipped steps.
FLIGHT, PAUSE = 254, 255
OTHER_LANE = 0xFFFF  # as a phase, which only a rank's first lane has
ROOM = 8 * EVENT_ROOM
MOST_STRETCHES = 1 << 29  # so that the table can still double


class Stretch(Record):
    """It could begin because the rank `origin` had got as far as `start_ps`."""

    start_ps: int
    end_ps: int
    previous: Int32  # of its lane
    origin: Int32
    row: Int32
    # Of a flight: what an empty network would take, and its queueing at the nodes.
    ideal_ps: Float32
    queued_ps: Float32
    phase: UInt16
    cause: UInt8
    weight: UInt8


class DependencyLog(State):
    engine: Engine
    code: Code
    stretches: Table[Stretch]
    count: int  # 0 unless the log is kept
    newest: Table[Word]  # by lane
    flights: Table[Stretch]  # by request: the one that holds up whoever waits for it

    def __init__(self, engine: Engine, code: Code) -> None:
        super().__init__()
        self.engine, self.code = engine, code

    def keep(self, expected: int) -> None:
        """Room that is never used takes no memory."""
        if self.code.phases > OTHER_LANE:
            raise InputError(f"the critical path can tell {OTHER_LANE:,} phases apart, no more")
        self.count = NO_STRETCH + 1
        self.allocate("newest", int(self.code.layouts["first_lane"][-1]))
        self.allocate("flights", int(self.code.layouts["first_request"][-1]))
        self.allocate("stretches", min(expected, MOST_STRETCHES) + 2 * ROOM)

    def make_room(self) -> None:
        if self.count and self.count + ROOM > len(self.stretches):
            if self.count > MOST_STRETCHES:
                raise InputError("this job is too long to keep its critical path; use fewer steps")
            self.enlarge("stretches", 2 * len(self.stretches))


@inline
def log_has_room(log: DependencyLog) -> bool:
    return log.count == 0 or log.count + ROOM <= len(log.stretches)


@inline
def phase_of(code: Code, lane: Lane) -> int:
    """Of a rank's first lane; see `account_in_phase`."""
    return lane.account // len(code.first_row)


@kernel
def log_work(log: DependencyLog, lane: Lane, cause: int, start_ps: int, end_ps: int) -> None:
    stretch = log.stretches[log.count]
    # The overhead of several messages is paid at once, though some of it came before the last.
    stretch.start_ps = max(start_ps, log.stretches[_newest(log, lane).value].end_ps)
    stretch.end_ps, stretch.origin, stretch.cause = end_ps, lane.rank, cause
    _append(log, lane, stretch)


@kernel
def log_wait(log: DependencyLog, lane: Lane) -> None:
    stretch = log.stretches[log.count]
    copy_record(stretch, log.flights[lane.waits_for])
    stretch.end_ps, stretch.cause = max(stretch.end_ps, lane.clock_ps), FLIGHT
    _append(log, lane, stretch)


@inline
def _newest(log: DependencyLog, lane: Lane) -> Word:
    layout = log.code.layouts[lane.rank]
    return log.newest[layout.first_lane + lane.own_request - layout.first_request]


@inline
def _append(log: DependencyLog, lane: Lane, stretch: Stretch) -> None:
    newest = edit(log.engine, _newest(log, lane))
    stretch.previous, stretch.row, stretch.weight = newest.value, lane.last_row, lane.weight
    stretch.phase = phase_of(log.code, lane) if lane.is_first else OTHER_LANE
    newest.value = log.count
    log.count += 1
