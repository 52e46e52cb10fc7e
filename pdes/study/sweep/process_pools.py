"""Runs one function on many items, in processes that are started once and then reused."""

import gc
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass
from itertools import islice
from selectors import EVENT_READ, DefaultSelector
from typing import TypeVar, cast

from pdes.common.children import Child, ChildDiedError
from pdes.errors import PdesError

Item = TypeVar("Item")
Value = TypeVar("Value")
Worker = Child[tuple[int, int], object]

OFFERS_PER_PROCESS, EQUAL_SHARE = 4, 0.99


@dataclass(frozen=True)
class Failure:
    message: str


# An item's position, and what the task returned for it.
Outcomes = Iterator[tuple[int, Value | Failure]]


def attempt(task: Callable[[Item], Value], item: Item) -> Value | Failure:
    try:
        return task(item)
    except PdesError as error:
        return Failure(str(error))
    except Exception as error:  # whatever stops one item must not stop the rest
        return Failure(f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class ClusterPool:
    """Processes that an MPI launcher started."""

    executor: Executor
    memory_bytes: float  # of each

    def expect(self, *tasks_and_items: object) -> None:
        """Its processes are sent all that they need, so they need no notice."""

    def run(
        self, task: Callable[[Item], Value], items: Sequence[Item], needs_bytes: Sequence[int]
    ) -> Outcomes[Value]:
        order = _largest_first(needs_bytes)
        futures = {self.executor.submit(attempt, task, items[index]): index for index in order}
        try:
            for future in as_completed(futures):
                yield futures[future], future.result()
        finally:
            for future in futures:
                future.cancel()


class LocalPool:
    """Forked processes. They inherit the imports, the kernels and the items, and pickle neither.

    They serve one `run` after another, until one brings a task or an item that they did not
    inherit. The standard library's pools give up on every item when one process is killed.
    """

    def __init__(self, processes: int, memory_bytes: float) -> None:
        self.processes, self.memory_bytes = processes, memory_bytes
        # A task or an item is named by its id, which a fork leaves as it is.
        self._inherited: dict[int, object] = {}
        self._idle: list[Worker] = []
        self._last_worker: dict[int, Worker] = {}

    def expect(self, *tasks_and_items: object) -> None:
        """Give notice of a later `run`, so that it needs no new processes."""
        if new := {id(one): one for one in tasks_and_items if id(one) not in self._inherited}:
            self.close()
            self._inherited |= new

    def close(self) -> None:
        self._last_worker.clear()
        while self._idle:
            self._idle.pop().close()

    def run(
        self, task: Callable[[Item], Value], items: Sequence[Item], needs_bytes: Sequence[int]
    ) -> Outcomes[Value]:
        self.expect(task, *items)
        waiting = _largest_first(needs_bytes)
        busy: dict[Worker, int] = {}
        ended: list[tuple[int, Value | Failure]] = []
        try:
            while waiting or busy or ended:
                free_bytes = self.memory_bytes - sum(needs_bytes[i] for i in busy.values())
                fitting = (i for i in waiting if not busy or needs_bytes[i] <= free_bytes)
                if len(busy) < self.processes and (offers := self._offers(fitting, needs_bytes)):
                    child = self._idle.pop() if self._idle else Child(self._serve)
                    # It may have kept something from an earlier task on the same item.
                    own = (i for i in offers if self._last_worker.get(id(items[i])) is child)
                    index = busy[child] = next(own, offers[0])
                    self._last_worker[id(items[index])] = child
                    child.send((id(task), id(items[index])))
                    waiting.remove(index)
                elif ended:  # only now, so that no process waits while the caller stores it
                    yield ended.pop()
                else:
                    child = _first_to_reply(list(busy))
                    outcome = cast(Value | Failure, self._reply_of(child))
                    ended.append((busy.pop(child), outcome))
        finally:
            for child in busy:
                child.close()

    def _offers(self, fitting: Iterator[int], needs_bytes: Sequence[int]) -> list[int]:
        """The largest item that fits, and the next few if they are as good as equal to it."""
        first = list(islice(fitting, OFFERS_PER_PROCESS * self.processes))
        return [i for i in first if needs_bytes[i] >= EQUAL_SHARE * needs_bytes[first[0]]]

    def _reply_of(self, child: Worker) -> object:
        try:
            outcome = next(child)
        except ChildDiedError as death:
            child.close()
            return _failure_of(death)
        self._idle.append(child)
        return outcome

    def _serve(self, requests: Iterator[tuple[int, int]]) -> Iterator[object]:
        gc.freeze()  # sweeping what it inherited would also copy every page of that
        for task, item in requests:
            yield attempt(
                cast(Callable[[object], object], self._inherited[task]), self._inherited[item]
            )


def _largest_first(needs_bytes: Sequence[int]) -> list[int]:
    """Large items take longest, and one that started last would leave the other cores idle."""
    return sorted(range(len(needs_bytes)), key=lambda index: -needs_bytes[index])


def _first_to_reply(children: list[Worker]) -> Worker:
    with DefaultSelector() as selector:
        for child in children:
            selector.register(child, EVENT_READ, child)
        key, _ = selector.select()[0]
        return key.data


def _failure_of(death: ChildDiedError) -> Failure:
    if death.status == -signal.SIGKILL:
        return Failure("its process was killed, perhaps for lack of memory")
    return Failure(f"its process ended with status {death.status}")
