"""Runs one function on many items, in processes that are started once and then reused."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from pdes.errors import PdesError

Task = Callable[[Any], Any]
# An item's position, and what the task returned for it or else a Failure.
Outcomes = Iterator[tuple[int, Any]]


@dataclass(frozen=True)
class Failure:
    message: str


def attempt(task: Task, item: Any) -> Any:
    try:
        return task(item)
    except PdesError as error:
        return Failure(str(error))
    except Exception as error:  # whatever stops one item must not stop the rest
        return Failure(f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class ClusterPool:
    """Processes that an MPI launcher started. It has decided how many share a host's memory."""

    executor: Any

    def run(self, task: Task, items: Sequence[Any], needs_bytes: Sequence[int]) -> Outcomes:
        order = _largest_first(needs_bytes)
        futures = {self.executor.submit(attempt, task, items[index]): index for index in order}
        try:
            for future in as_completed(futures):
                yield futures[future], future.result()
        finally:
            for future in futures:
                future.cancel()


@dataclass(frozen=True)
class LocalPool:
    """Forked processes. They inherit the imports, the kernels and the items, and pickle neither.

    The standard library's pools give up on every item when one process is killed.
    """

    processes: int
    memory_bytes: float

    def run(self, task: Task, items: Sequence[Any], needs_bytes: Sequence[int]) -> Outcomes:
        waiting = _largest_first(needs_bytes)
        workers: dict[Connection, BaseProcess] = {}
        busy: dict[Connection, int] = {}
        try:
            while waiting or busy:
                free_bytes = self.memory_bytes - sum(needs_bytes[i] for i in busy.values())
                fitting = (i for i in waiting if not busy or needs_bytes[i] <= free_bytes)
                if len(busy) < self.processes and (index := next(fitting, None)) is not None:
                    if len(workers) == len(busy):
                        workers.update([_start(task, items)])
                    pipe = next(pipe for pipe in workers if pipe not in busy)
                    pipe.send(index)
                    waiting.remove(index)
                    busy[pipe] = index
                else:
                    ready: Any = wait(list(busy))[0]
                    yield busy.pop(ready), _collect(ready, workers)
        finally:
            for pipe, process in workers.items():
                process.kill()
                process.join()
                pipe.close()


def _largest_first(needs_bytes: Sequence[int]) -> list[int]:
    """Large items take longest, and one that started last would leave the other cores idle."""
    return sorted(range(len(needs_bytes)), key=lambda index: -needs_bytes[index])


def _start(task: Task, items: Sequence[Any]) -> tuple[Connection, BaseProcess]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_serve, args=(theirs, task, items))
    process.start()
    theirs.close()
    return ours, process


def _collect(pipe: Connection, workers: dict[Connection, BaseProcess]) -> Any:
    try:
        return pipe.recv()
    except (EOFError, ConnectionError):
        process = workers.pop(pipe)
        process.join()
        pipe.close()
        if process.exitcode == -signal.SIGKILL:
            return Failure("its process was killed, perhaps for lack of memory")
        return Failure(f"its process ended with status {process.exitcode}")


def _serve(pipe: Connection, task: Task, items: Sequence[Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_end_with_parent, daemon=True).start()
    while True:
        pipe.send(attempt(task, items[pipe.recv()]))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
