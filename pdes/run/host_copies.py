"""Gives all of a launcher's tasks a value, of which each host holds one copy.

One task of a host, its *keeper*, writes the value to a file, and all of them map that. The file
loses its name while it is still empty, so not even a task that is killed leaves any data behind.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import BinaryIO, TypeVar, cast

from pdes.common.inputs import unrecorded
from pdes.common.mapped_pickles import Parcel, pack, read, unpack, write
from pdes.errors import PdesError
from pdes.plugins import load_plugins, loaded_plugins
from pdes.run.fingerprint import call_fingerprint
from pdes.run.launcher import (
    aborting,
    failing_together,
    launched,
    own_communicator,
    swap_notes,
    this_host,
)

Value = TypeVar("Value")


def built_once(build: partial[Value]) -> Value:
    """Of a host's tasks that make the same call, only the first runs it. If it raises, all do."""
    with failing_together():
        return cast(Value, _shared(call_fingerprint(build), lambda _: pack(build())))


def from_root(value: object, known: Sequence[object]) -> object:
    """The first task's value. Every task has the `known` objects, so they do not travel."""
    with failing_together():
        parcel = pack(value, known) if launched()[1] == 0 else None
        return _shared(b"", partial(_broadcast, parcel), known)


def _shared(
    key: bytes, make: Callable[[list[int]], Parcel], known: Sequence[object] = ()
) -> object:
    """Tasks with the same key share a copy. Keepers call `make` with the numbers of all keepers."""
    own = launched()[1]
    with _keeper_s_file(key) as (file, keepers):
        if keepers[own] == own:
            _write(make(sorted(set(keepers))), file)
        # The value may hold objects of the plug-ins' classes.
        load_plugins(swap_notes("written", loaded_plugins())[keepers[own]])
        value = unpack(read(file), known)
    swap_notes("read", None)  # nobody goes on without a task that could not
    return value


@contextmanager
def _keeper_s_file(key: bytes) -> Iterator[tuple[BinaryIO, list[int]]]:
    """An empty file with no name, and the keeper of each task."""
    groups = swap_notes("arrived", (this_host(), key))
    own_group = groups[launched()[1]]
    with ExitStack() as stack:
        with tempfile.NamedTemporaryFile(prefix="pdes-") as offer:
            paths = enumerate(swap_notes("offered", offer.name))
            keeper, file = _open_first({n: path for n, path in paths if groups[n] == own_group})
            stack.enter_context(file)
            keepers = swap_notes("opened", keeper)
        yield file, keepers


def _open_first(paths: dict[int, str]) -> tuple[int, BinaryIO]:
    """Tasks in containers may have one host's name and yet not see each other's files."""
    for task, path in paths.items():
        with suppress(OSError), unrecorded():
            return task, open(path, "r+b")
    raise PdesError(f"a file in {tempfile.gettempdir()} was removed while it was in use")


def _write(parcel: Parcel, file: BinaryIO) -> None:
    try:
        write(parcel, file)
    except OSError as error:
        with suppress(OSError):  # closing tries the write again
            file.close()
        raise PdesError(
            f"cannot share the job with this host's tasks through {tempfile.gettempdir()}: "
            f"{error.strerror}. TMPDIR names another folder"
        ) from None


def _broadcast(parcel: Parcel | None, keepers: list[int]) -> Parcel:
    from mpi4py.util import pkl5

    with aborting(), ExitStack() as stack:
        everyone = own_communicator().Get_group()
        group = everyone.Incl(keepers)
        among_keepers = pkl5.Intracomm(own_communicator().Create_group(group))
        for handle in (everyone, group, among_keepers):
            stack.callback(handle.free)
        return cast(Parcel, among_keepers.bcast(parcel))
