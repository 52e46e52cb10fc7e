"""The record of the files that a piece of work reads, however it reaches them.

Python's audit hook sees each `open` and `import`, a plug-in's too. It cannot see what a C library
or a child process opens, so code that hands a path to one calls `note_read`.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path

Listener = Callable[[Path], None]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


@contextmanager
def recording() -> Iterator[set[Path]]:
    """Gives a set, which fills with what this thread reads inside the block."""
    read: set[Path] = set()
    with listening(read.add):
        yield read


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Call `listener` with each file that is about to be read. It may raise, to prevent that."""
    _install_hook()
    with _heard_by((*_listeners.get(), listener)):
        yield


@contextmanager
def unrecorded() -> Iterator[None]:
    """For reading what is not an input, such as the table that a sweep resumes."""
    with _heard_by(()):
        yield


def note_read(*paths: str | os.PathLike[str]) -> None:
    """Count these as read. A folder stands for all that is in it."""
    for path in paths:
        for listener in _listeners.get():
            listener(Path(path).absolute())


def hash_of_files(paths: Iterable[Path]) -> bytes:
    """A hash of what these files hold, wherever they are."""
    digests = []
    for path in filter(Path.is_file, paths):
        with suppress(OSError), path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(b"".join(sorted(digests))).digest()


@contextmanager
def _heard_by(listeners: tuple[Listener, ...]) -> Iterator[None]:
    token = _listeners.set(listeners)
    try:
        yield
    finally:
        _listeners.reset(token)


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[str | bytes | int, str | None, int]) -> None:
    """The types of `arguments` are those of the `open` event."""
    if event != "open" or not _listeners.get():
        return
    name, _, flags = arguments
    if isinstance(name, int) or flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        return
    path = os.fsdecode(name)
    if path.endswith(".pyc"):  # an import opens only this, if it is up to date
        with suppress(ValueError):
            path = source_from_cache(path)
    if os.path.isfile(path):
        note_read(path)
