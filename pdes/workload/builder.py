"""The part of `Job` that gives a program its structure: loops, phases, masks, lanes and waits."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import wraps
from typing import Literal, ParamSpec, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdes.common.limits import MAX_RANKS
from pdes.common.user_code import place_text
from pdes.errors import InputError
from pdes.machine.schema import Machine
from pdes.workload.program import END, FORK, GPU, LOOP, MAX_COUNT, NEXT, OWN_PROCESSOR, PHASE, WAIT
from pdes.workload.tables import MAX_ROWS, Integers, Tables, caller

Device = Literal["auto", "host", "gpu"]
Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def whole(value: ArrayLike, name: str, low: int = 0, high: int = MAX_COUNT) -> Integers:
    """Numbers from an app, rounded and checked against a range."""
    array = np.asarray(value)
    if array.dtype.kind == "O":  # Python integers too large for NumPy
        array = array.astype(float)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be a number or an array of numbers, not {value!r}")
    if array.size and not (low <= array.min().item() and array.max().item() <= high):
        wrong = array[~((array >= low) & (array <= high))]
        shown = wrong[0] if wrong.size else array.max()
        raise InputError(f"{name} must be from {low:,} to {high:,}, not {shown:,}")
    if array.dtype.kind == "i":
        return array
    return (np.rint(array) if array.dtype.kind == "f" else array).astype(np.int64)


def block(
    method: Callable[Arguments, Iterator[Value]],
) -> Callable[Arguments, AbstractContextManager[Value]]:
    """Make a context manager that the job notices if nobody enters, since it would do nothing."""

    @wraps(method)
    def call(*args: Arguments.args, **keywords: Arguments.kwargs) -> AbstractContextManager[Value]:
        unentered, token = cast("Builder", args[0])._unentered, object()
        unentered[token] = f"{place_text(*caller())}: job.{method.__name__}() needs a `with`"

        @contextmanager
        def enter() -> Iterator[Value]:
            del unentered[token]
            yield from method(*args, **keywords)

        return enter()

    return call


@dataclass(eq=False)
class Request:
    """Something that was started and can be waited for."""

    lane: int  # the row that forked the lane it was started on, or -1
    loops: tuple[int, ...]  # the first rows of the loops round it
    row: int = -1
    number: int | None = None  # given at once by `Job.request`, and to others by their wait
    # A fork that stays open from turn to turn has a copy for each further turn.
    copies: list["Request"] = field(default_factory=list)
    is_carried: bool = False  # a loop's next turn waits for it, but the last turn's is still open


def _with_copies(requests: Iterable[Request]) -> Iterator[Request]:
    for request in requests:
        yield request
        yield from _with_copies(request.copies)


@dataclass
class _Lane:
    """A sequence of calls that is still being written."""

    row: int
    pending: list[Request] = field(default_factory=list)
    # For messages, and apart from them for forks: request number -> the row that last used it.
    last_use: tuple[dict[int, int], dict[int, int]] = field(default_factory=lambda: ({}, {}))
    carried_number: int | None = None  # of the messages that a loop's next turn waits for


@dataclass(eq=False)
class _WaitForAll:
    """The first `wait()` in a loop, which also waits for what the turn before has left open."""

    row: int  # where it starts
    messages: list[Request]  # of its own turn
    end_row: int


class Builder:
    """See `Job`."""

    def __init__(self, machine: Machine, ranks: int) -> None:
        self.machine = machine
        self.on_gpu = machine.node.gpus is not None
        self._resize(ranks)
        self._mask: NDArray[np.bool_] | None = None
        self._loops: list[int] = []
        self._waits_for_all: dict[int, _WaitForAll] = {}  # by the loop's first row
        self._shared_numbers: set[int] = set()  # from `request`
        self._lanes = [_Lane(-1)]
        self._lane_of_request: dict[int, int] = {}
        self._request_count = 0
        self._phases = ["other"]
        self._phase = 0
        self._unentered: dict[object, str] = {}

    def _resize(self, ranks: int) -> None:
        self.ranks = int(whole(ranks, "the number of ranks", 1, MAX_RANKS))
        self.rank = np.arange(self.ranks)
        self.rank.flags.writeable = False
        self._tables = Tables(self.ranks)

    def run_on(self, device: Device) -> None:
        """Say where later work and buffers are. "auto" is the GPU, if the machine has any."""
        if device not in ("auto", "host", "gpu"):
            raise InputError(f"the device must be auto, host or gpu, not {device!r}")
        has_gpus = self.machine.node.gpus is not None
        self.on_gpu = bool(self._gpu_flag(has_gpus if device == "auto" else device == "gpu"))

    @block
    def repeat(self, times: int) -> Iterator[None]:
        """Run the block `times` times. Python goes through it once."""
        if np.ndim(times) or times != whole(times, "the number of repeats"):
            advice = "; job.turns() takes one for each rank" if np.ndim(times) else ""
            raise InputError(f"the number of repeats must be one whole number, not {times}{advice}")
        first = self._tables.add_row(LOOP, size=int(times))
        self._loops.append(first)
        yield
        self._loops.pop()
        rows, lane = self._tables.rows, self._lanes[-1]
        wait = self._waits_for_all.pop(first, None)
        if not times or len(rows) == first + 1:
            self._drop_loop(first, has_run=bool(times))
            return
        forks = [r for r in lane.pending if r.row > first and rows[r.row]["op"] == FORK]
        if times > 1 and wait:
            self._carry_over(wait)
        elif times > 1 and forks:
            self._write_out(first, forks)
        self._tables.add_row(NEXT, size=rows[first]["size"], extra=len(rows) - first)

    def turns(self, counts: ArrayLike) -> Iterator[None]:
        """`for _ in job.turns(counts):` runs its body as often as each rank's count says.

        Python goes through it once for each distinct count.
        """
        numbers, done = self._operand(counts, "a number of turns", self._mask), 0
        while (is_left := numbers > done).any():
            count = int(numbers[is_left].min())
            with self.repeat(count - done), nullcontext() if is_left.all() else self.only(is_left):
                yield
            done = count

    def _drop_loop(self, first: int, has_run: bool) -> None:
        self._tables.drop_rows_from(first)
        lane = self._lanes[-1]
        lane.pending = [request for request in lane.pending if request.row < first]
        for loop in [loop for loop, wait in self._waits_for_all.items() if wait.row > first]:
            del self._waits_for_all[loop]
            if has_run:
                self._waits_for_all[loop] = _WaitForAll(first, [], first)

    def _carry_over(self, wait: _WaitForAll) -> None:
        """Make a loop's `wait()` cover what is open at the end of its turn."""
        rows, lane = self._tables.rows, self._lanes[-1]
        messages = [r for r in lane.pending if r.row >= 0 and rows[r.row]["op"] != FORK]
        others = [r for r in lane.pending if r.row < 0 or rows[r.row]["op"] == FORK]
        for fork in (request for request in others if request.number is None):
            self._number([fork], self._new_number())
        if messages:
            if lane.carried_number is None:
                lane.carried_number = self._new_number()
            self._number(messages + wait.messages, lane.carried_number)
            if wait.messages:
                rows[wait.end_row - 1]["request"] = lane.carried_number
        covered = {row["request"] for row in rows[wait.row : wait.end_row]}
        if messages and lane.carried_number not in covered:
            self._insert_wait(wait.end_row, lane.carried_number, wait)
        for number in reversed(dict.fromkeys(r.number for r in others if r.number not in covered)):
            self._insert_wait(wait.row, number, wait)
        for request in lane.pending:
            request.is_carried = request.row >= 0

    def _insert_wait(self, row: int, number: int | None, wait: _WaitForAll) -> None:
        self._tables.insert_row(row, WAIT, request=number)
        lane, waits = self._lanes[-1], {wait, *self._waits_for_all.values()}
        for request in {*lane.pending, *(request for one in waits for request in one.messages)}:
            request.row += request.row >= row
        for one in waits:
            one.end_row += one.end_row >= row
        for last_use in lane.last_use:
            last_use.update({number: used + (used >= row) for number, used in last_use.items()})

    def _write_out(self, first: int, forks: list[Request]) -> None:
        """Forks that outlast their turn run side by side, so each turn needs lanes of its own."""
        rows, end = self._tables.rows, len(self._tables.rows)
        turns, rows[first]["size"] = rows[first]["size"], 1
        if (turns - 1) * (end - first - 1) + end >= MAX_ROWS:
            raise InputError(
                f"this loop leaves {turns * len(forks):,} non-blocking collectives or blocks "
                "open at once, which is too many; wait for them inside the loop"
            )
        for _ in range(turns - 1):
            offset = self._tables.repeat_rows(first + 1, end) - first - 1
            for fork in forks:
                fork.copies.append(Request(fork.lane, fork.loops, fork.row + offset))
                self._lanes[-1].pending.append(fork.copies[-1])
                self._renumber_lane(fork.row + offset)

    def _renumber_lane(self, first: int) -> None:
        rows, numbers = self._tables.rows, defaultdict[int, int](self._new_number)
        for index in range(first, first + rows[first]["size"]):
            row = rows[index] = dict(rows[index])
            if row.get("request", -1) >= 0 and row["request"] not in self._shared_numbers:
                self._set_number(index, numbers[row["request"]])

    @block
    def phase(self, name: str) -> Iterator[None]:
        """Count the block's time under `name` in the result."""
        if len(self._lanes) > 1:  # phases divide the time of the first lane only
            yield
            return
        if str(name) not in self._phases:
            self._phases.append(str(name))
        outer, self._phase = self._phase, self._phases.index(str(name))
        self._tables.add_row(PHASE, size=self._phase)
        yield
        self._phase = outer
        self._tables.add_row(PHASE, size=outer)

    @block
    def only(self, where: ArrayLike) -> Iterator[None]:
        """Leave the block to the ranks for which `where` is true."""
        outer, self._mask = self._mask, self._active(where)
        yield
        self._mask = outer

    @block
    def concurrently(
        self, *, own_processor: bool = True, into: Request | None = None
    ) -> Iterator[Request]:
        """Start the block and carry on, as with a GPU stream or a thread. Wait for it to join.

        Without `own_processor`, it takes turns to compute with the rank's main sequence.
        Blocks that go `into` one request run in order: each starts once that request is complete.
        """
        if into and any(
            self._tables.rows[lane.row].get("request") == into.number for lane in self._lanes[1:]
        ):
            raise InputError("a block cannot go into the same request as a block round it")
        first = len(self._tables.rows)
        request = self._start(FORK, into, tag=OWN_PROCESSOR if own_processor else 0)
        if request.number is not None:
            self._set_number(first, request.number)
        self._lanes.append(_Lane(first))
        yield request
        self.wait()
        self._lanes.pop()
        self._tables.rows[first]["size"] = self._tables.add_row(END) - first

    def request(self) -> Request:
        """A request to pass as `into=`, for what spans the turns of a loop, or lanes."""
        self._shared_numbers.add(number := self._new_number())
        return Request(self._lanes[-1].row, (), number=number)

    def wait(self, *requests: Request) -> None:
        """Wait for the requests, or with none given, for all that this lane has started."""
        lane = self._lanes[-1]
        if not all(isinstance(request, Request) for request in requests):
            raise InputError("wait takes requests, such as isend returns; write wait(*a_list)")
        chosen = dict.fromkeys(_with_copies(requests) if requests else lane.pending)
        lane.pending = [request for request in lane.pending if request not in chosen]
        first_row, messages, carried = len(self._tables.rows), [], []
        for request in chosen:
            if request.row < 0:
                self._tables.add_row(WAIT, request=request.number)
            elif request.is_carried:
                self._check_can_wait(request)
                request.is_carried = False
                carried.append(request)
            elif request.number is None and request.row < len(self._tables.rows):
                self._check_can_wait(request)
                if self._tables.rows[request.row]["op"] == FORK:
                    self._wait_as_one([request], forks=True)
                else:
                    messages.append(request)
        self._wait_for_carried(carried, messages)
        if messages and messages[0].number is None:
            self._wait_as_one(messages, forks=False)
        for loop in self._loops if not requests else []:
            if loop > lane.row:
                wait = _WaitForAll(first_row, messages, len(self._tables.rows))
                self._waits_for_all.setdefault(loop, wait)

    def _wait_for_carried(self, carried: list[Request], messages: list[Request]) -> None:
        """Messages that were started since share the wait of the last carried message."""
        rows = self._tables.rows
        carried.sort(key=lambda request: rows[request.row]["op"] != FORK)
        for number in dict.fromkeys(request.number for request in carried):
            self._tables.add_row(WAIT, request=number)
        last = carried[-1] if carried else None
        if last and last.number is not None and rows[last.row]["op"] != FORK:
            self._number(messages, last.number)

    def _check_can_wait(self, request: Request) -> None:
        if request.lane != self._lanes[-1].row:
            problem = "on another lane"
        elif request.loops[: len(self._loops)] != tuple(self._loops):
            problem = "outside this job.repeat()"
        else:
            return
        raise InputError(
            f"this waits for something that was started {problem}; "
            "for messages, make one request with job.request() and pass it as into="
        )

    def _wait_as_one(self, requests: list[Request], forks: bool) -> None:
        """Give requests that end together one number, reusing any that is free all that time."""
        depth = len(self._loops)
        # One that was started in a loop which has since ended is open for all of that loop.
        since = min((*request.loops, request.row)[depth] for request in requests)
        last_use = self._lanes[-1].last_use[forks]
        number = next(iter(last_use), None)  # the one that has been free for longest
        if number is None or last_use[number] >= since:
            number = self._new_number()
        last_use.pop(number, None)
        last_use[number] = self._tables.add_row(WAIT, request=self._number(requests, number))

    def _number(self, requests: list[Request], number: int) -> int:
        for request in requests:
            request.number = number
            self._set_number(request.row, number)
        return number

    def _set_number(self, index: int, number: int) -> None:
        row = self._tables.rows[index]
        row["request"] = number
        if row["op"] == FORK:
            row["peer"] = self._lane_of_request.setdefault(number, len(self._lane_of_request) + 1)

    def _new_number(self) -> int:
        self._request_count += 1
        return self._request_count - 1

    def _start(self, op: int, into: Request | None, **operands: ArrayLike) -> Request:
        """Add a row that a later wait completes."""
        lane = self._lanes[-1]
        if into is None:
            into = Request(lane.row, tuple(self._loops), self._tables.add_row(op, **operands))
        elif into.row < 0:
            self._tables.add_row(op, request=into.number, **operands)
        else:
            raise InputError("into= takes a request made by job.request()")
        lane.pending.append(into)
        return into

    def _per_rank(self, value: ArrayLike, name: str) -> NDArray[np.number]:
        array = np.asarray(value)
        if array.shape not in ((), (self.ranks,)):
            raise InputError(
                f"{name} must be one value, or one for each of the {self.ranks:,} ranks, "
                f"but it has shape {array.shape}"
            )
        return array

    def _active(self, where: ArrayLike | None) -> NDArray[np.bool_] | None:
        """The ranks that a call applies to, or None for all."""
        if where is None:
            return self._mask
        mask = self._per_rank(where, "where")
        if mask.dtype != bool:
            raise InputError("where must be true or false for each rank, such as job.rank == 0")
        outer = np.ones(self.ranks, bool) if self._mask is None else self._mask
        return np.logical_and(mask, outer)

    def _operand(
        self,
        value: ArrayLike,
        name: str,
        active: NDArray[np.bool_] | None,
        limits: tuple[int, int] = (0, MAX_COUNT),
        otherwise: int = 0,
    ) -> Integers:
        """A checked operand. What inactive ranks were given is replaced unseen."""
        array = self._per_rank(value, name)
        if active is not None and array.dtype.kind in "biuf":
            array = np.where(active, array, np.int64(otherwise))
        return whole(array, name, *limits)

    def _gpu_flag(self, gpu: bool | None) -> int:
        if gpu and self.machine.node.gpus is None:
            raise InputError(f"{self.machine.name or 'the machine'} has no GPUs (node.gpus)")
        return GPU if (self.on_gpu if gpu is None else gpu) else 0
