"""Runs a C library in a child process, so that a file which crashes it gives an error instead."""

import faulthandler
import os
import pickle
import signal
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from pdes.errors import InputError

# Of processor time for one file, after which the library is taken to hang
PATIENCE_S, PATIENCE_PER_BYTE_S = 5.0, 1e-5


class Reading(NamedTuple):
    """What the child yields before it gives a file to the library."""

    path: str


def isolated(produce: Callable[[], Iterator[Any]], path: str) -> Generator[Any, None, None]:
    """Yield what `produce` yields in a child process. Its failures are blamed on its last file."""
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()  # it warns about other threads, whose locks the child never takes
    if child == 0:
        os.close(reading)
        _serve(produce, writing)
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            while (item := _receive(pipe)) is not None:
                if isinstance(item, InputError):
                    raise item
                if isinstance(item, Exception):
                    raise InputError(f"{path}: the file is damaged ({item})")
                if isinstance(item, Reading):
                    path = item.path
                else:
                    yield item
    finally:
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _receive(pipe: Any) -> Any:
    try:
        return pickle.load(pipe)  # from our own child
    except (EOFError, pickle.UnpicklingError):
        return RuntimeError("it made the library that reads it crash or hang")


def _serve(produce: Callable[[], Iterator[Any]], writing: int) -> NoReturn:
    try:
        faulthandler.disable()
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        with open(writing, "wb") as pipe:
            for item in _with_ending(produce):
                pickle.dump(item, pipe, protocol=5)
                pipe.flush()
    finally:
        os._exit(0)


def _with_ending(produce: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    try:
        for item in produce():
            if isinstance(item, Reading):
                extra_s = os.path.getsize(item.path) * PATIENCE_PER_BYTE_S
                signal.setitimer(signal.ITIMER_PROF, PATIENCE_S + extra_s)
            yield item
    except Exception as error:
        yield error if isinstance(error, InputError) else RuntimeError(str(error))
    yield None
