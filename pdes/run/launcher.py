"""The MPI launcher, and the worker processes that it may already have started."""

from __future__ import annotations

import atexit
import os
import pickle
import shutil
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from pdes.errors import InputError, PdesError
from pdes.run.job_step import place_in_step

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Request  # importing it starts MPI

Outcome = TypeVar("Outcome")
Note = TypeVar("Note")
Report = Callable[..., None]
# A task gets its MPI communicator and a function that passes numbers to the progress display.
Task = Callable[["Intracomm", Report], Outcome]

MAX_WORKERS = 4096
LONGEST_PAUSE_S = 0.02
NO_MPI = (
    "more than one worker needs MPI, and none was found. Install it with `pip install mpich` "
    "(the `mpich` extra of pdes), or load your cluster's MPI, or use --workers 1"
)
FARM_HINT = "For each task to run a job of its own, give --workers 1"

_is_alone = ContextVar("is_alone", default=False)
_command_line: ContextVar[tuple[str, ...]] = ContextVar("command_line", default=())


class NoWorkersError(InputError):
    """MPI is missing, or cannot start processes here."""


class MismatchError(NoWorkersError):
    """The launcher and the MPI library do not belong together."""

    exit_status = 1


@contextmanager
def taking_part(is_alone: bool, command_line: Sequence[str] = ()) -> Iterator[None]:
    """Work alone, whatever launcher started this; or else with tasks that have the same command."""
    was_alone = _is_alone.set(is_alone or _is_alone.get())
    last_command = _command_line.set(tuple(command_line))
    try:
        yield
    finally:
        _is_alone.reset(was_alone)
        _command_line.reset(last_command)


def launched() -> tuple[int, int]:
    """How many tasks a launcher started to work together, and which one this is."""
    if _is_alone.get():
        return 1, 0
    return place_in_step() or (_world().size, _world().rank)


def is_root() -> bool:
    return launched()[1] == 0


def find_mpiexec() -> str | None:
    """The launcher of the library that mpi4py loads: one that is named, or this environment's."""
    library = Path(os.environ.get("MPI4PY_LIBMPI", "").split(os.pathsep)[0])
    prefixes = [*(library.parents[:3] if library.is_absolute() else []), Path(sys.prefix)]
    beside = (shutil.which("mpiexec", path=prefix / "bin") for prefix in prefixes)
    return next(filter(None, beside), None) or shutil.which("mpiexec")


def launched_world(expected: int) -> Intracomm:
    world = _world()
    if world.size != expected:
        from mpi4py import MPI

        raise MismatchError(
            f"the launcher started {expected} tasks, but MPI sees {world.size}. Use the launcher "
            f"that belongs to {MPI.get_vendor()[0]}, which mpi4py loaded. {FARM_HINT}"
        )
    return world


def _world() -> Intracomm:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise NoWorkersError(NO_MPI) from error
    return MPI.COMM_WORLD


def this_host() -> str:
    return socket.gethostname()


def pause_s(began: float) -> float:
    """Between polls, so that a short wait ends promptly, and a long one costs little."""
    return min((time.monotonic() - began) / 100, LONGEST_PAUSE_S)


@dataclass(frozen=True)
class Host:
    name: str
    workers: int
    available_bytes: float


@dataclass(frozen=True)
class Attendee:
    """What one task brings to a meeting. All must bring the same job."""

    host: str
    job: object = None
    note: object = None
    failure: Exception | None = None
    is_leaving: bool = False


class _Meetings:
    """Tasks meet before all that they do together, when one fails, and when one exits.

    Each meeting is the same collective, so a task never waits for one that has gone another way.
    """

    def __init__(self, world: Intracomm) -> None:
        self.communicator = world.Dup()
        self.last: list[Attendee] = []
        self.known_to_all: Exception | None = None
        self._arrival: Request | None = None
        atexit.register(self._leave)

    def attend(self, own: Attendee) -> list[Attendee]:
        if not any(task.is_leaving for task in self.last):
            self._wait_for_all()
            self.last = self.communicator.allgather(own)
        return self.last

    def _wait_for_all(self) -> None:
        """MPI's own wait would keep a core from the task that the others are waiting for."""
        if self._arrival is None:  # or else Ctrl-C cut the last wait short
            self._arrival = self.communicator.Ibarrier()
        began = time.monotonic()
        while not self._arrival.Test():
            time.sleep(pause_s(began))
        self._arrival = None

    def _leave(self) -> None:
        from mpi4py import MPI

        if not MPI.Is_finalized():
            self.attend(Attendee(this_host(), is_leaving=True))


@cache
def _meetings() -> _Meetings:
    return _Meetings(launched_world(launched()[0]))


def own_communicator() -> Intracomm:
    """All of the tasks, apart from any messages of the user's script."""
    return _meetings().communicator


def meet(job: object = None, note: object = None) -> list[Attendee]:
    """Wait for a launcher's other tasks. All raise if one has failed, left, or has another job."""
    return _agree(Attendee(this_host(), (_command_line.get(), job), note))


def swap_notes(step: str, note: Note) -> list[Note]:
    """Meet at a step for which the tasks need not have the same job, and get each one's note."""
    return [cast(Note, task.note) for task in _agree(Attendee(this_host(), step, note))]


def _agree(own: Attendee) -> list[Attendee]:
    meetings = _meetings()
    tasks = meetings.attend(own)
    meetings.known_to_all = _first_failure(tasks) or _first_dissent(tasks)
    if meetings.known_to_all:
        raise meetings.known_to_all
    return tasks


def _first_failure(tasks: list[Attendee]) -> Exception | None:
    for number, task in enumerate(tasks):
        if failure := task.failure:
            kind = InputError if isinstance(failure, InputError) else PdesError
            return kind(f"task {number}, on {task.host}: {_cause(failure)}") if number else failure
    return None


def _cause(error: BaseException) -> str:
    return str(error) if isinstance(error, PdesError | OSError) else repr(error)


def _first_dissent(tasks: list[Attendee]) -> PdesError | None:
    for number, task in enumerate(tasks):
        if task.is_leaving:
            return PdesError(f"task {number}, on {task.host}, ended before the others")
        if task.job != tasks[0].job:
            return InputError(
                f"task {number}, on {task.host}, has other options or files than task 0, so they "
                f"cannot work together. {FARM_HINT}"
            )
    return None


def _tell_all(failure: Exception) -> Exception:
    """Bring a failure to the next meeting, unless it came from one. Returns the first task's."""
    meetings = _meetings()
    if failure is not meetings.known_to_all:
        tasks = meetings.attend(Attendee(this_host(), failure=_portable(failure)))
        is_first = is_root() or not any(task.failure for task in tasks)
        meetings.known_to_all = failure if is_first else _first_failure(tasks)
    return meetings.known_to_all or failure


def _portable(failure: Exception) -> Exception:
    try:
        return cast(Exception, pickle.loads(pickle.dumps(failure)))
    except Exception:
        return PdesError(_cause(failure))


def share_failure(failure: PdesError) -> tuple[PdesError, bool]:
    """Tell a launcher's other tasks. Returns the error, and whether this task should report it.

    One may fail alone, since hosts differ in their files and their memory.
    """
    with suppress(NoWorkersError):  # then each task has to speak for itself
        if launched()[0] > 1:
            first = _tell_all(failure)
            present = [n for n, task in enumerate(_meetings().last) if not task.is_leaving]
            return first if isinstance(first, PdesError) else failure, launched()[1] == present[0]
    return failure, True


@contextmanager
def failing_together() -> Iterator[None]:
    """For work that ends in a meeting. If it fails in one task, the others raise there."""
    _meetings()  # without them, there is nobody to tell
    try:
        yield
    except Exception as error:
        if (first := _tell_all(error)) is error:
            raise
        raise first from error


@contextmanager
def aborting() -> Iterator[None]:
    """For work in which the others would wait for ever for a task that failed."""
    try:
        yield
    except BaseException as error:
        print(f"pdes: worker {launched()[1]} stopped: {_cause(error)}", file=sys.stderr, flush=True)
        _world().Abort(getattr(error, "exit_status", 1))
