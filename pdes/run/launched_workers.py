"""A launcher's tasks as workers. The first, the root, gives orders that all of them follow."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar, cast

from pdes.common.memory_limits import available_bytes
from pdes.run.host_copies import from_root
from pdes.run.launcher import (
    Host,
    Outcome,
    Report,
    Task,
    aborting,
    failing_together,
    is_root,
    meet,
    own_communicator,
)

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class _Finished:
    """The last order."""

    answer: object


class LaunchedWorkers:
    """The processes that a launcher started, of which this is one."""

    def __init__(self, job: object = None, known: Sequence[object] = ()) -> None:
        """All tasks need the same `job`, which vouches that their `known` objects are equal."""
        tasks = meet(job, available_bytes())
        self.count, self.known = len(tasks), known
        limits = {task.host: cast(float, task.note) for task in tasks}
        counts = Counter(task.host for task in tasks)
        self.hosts = [Host(name, count, limits[name]) for name, count in counts.items()]

    def lead(self, work: Callable[[], Answer]) -> Answer:
        """Call `work`, which may call `run`, in the root alone. All get its answer or its error."""
        if is_root():
            with failing_together():
                answer = work()
            from_root(_Finished(answer), self.known)
            return answer
        while not isinstance(order := from_root(None, self.known), _Finished):
            _take_turn(cast(Task[object], order), lambda *_: None)
        return cast(Answer, order.answer)

    def run(self, task: Task[Outcome], report: Report) -> list[Outcome]:
        """Run a task in each process, and gather the outcomes here."""
        from_root(task, self.known)
        return _take_turn(task, report)


def _take_turn(task: Task[Outcome], report: Report) -> list[Outcome]:
    from mpi4py.util import pkl5

    with aborting():
        world = own_communicator()
        return pkl5.Intracomm(world).gather(task(world, report)) or []
