"""Writes files so that none replaces an input or another output, and a failure loses nothing."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import combinations
from pathlib import Path

from pdes.common.inputs import listening, recording, unrecorded
from pdes.errors import InputError

PathName = str | os.PathLike[str]
STANDARD_OUTPUT = 1

_read_so_far: ContextVar[Iterable[Path]] = ContextVar("read_so_far", default=())


@contextmanager
def guarding(*outputs: PathName | None) -> Iterator[None]:
    """Wrap a command that will write these files, and stop it if it reads one of them."""
    paths = [Path(output).expanduser() for output in outputs if output]
    _refuse_twins([path for path in paths if not _is_stream(path)])
    existing = [path for path in paths if path.exists()]

    def refuse_outputs(source: Path) -> None:
        for path in existing:
            protect([source], path)

    with recording() as read, listening(refuse_outputs):
        read.update(_read_so_far.get())
        token = _read_so_far.set(read)
        try:
            yield
        finally:
            _read_so_far.reset(token)


def protect(inputs: Iterable[PathName | None], output: Path | None) -> None:
    """Refuse an output that is an input file, or an existing file in an input folder."""
    if not output or not output.exists() or not (output.is_file() or output.is_dir()):
        return
    for path in (Path(given) for given in inputs if given and os.path.exists(given)):
        is_within = path.is_dir() and output.resolve().is_relative_to(path.resolve())
        if is_within or output.samefile(path):
            raise InputError(
                f"{output} is one of the inputs, or a part of one; give the output another name"
            )


@contextmanager
def writing(output: PathName, inputs: Iterable[PathName] = ()) -> Iterator[Path]:
    """Gives a draft to write, which takes the output's place if the block ends well.

    It refuses to replace one of `inputs`, or any file that the enclosing command has read.
    """
    path = Path(output).expanduser()
    protect([*inputs, *_read_so_far.get()], path)
    if _is_stream(path):
        yield path
        return
    target = Path(os.path.realpath(path))  # a link stays a link
    draft = target.with_name(f".pdes-{secrets.token_hex(6)}{target.suffix[:16]}")
    try:
        if target.exists() and not os.access(target, os.W_OK):  # renaming would get round that
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with unrecorded():
            yield draft
            _put_in_place(draft, target)
    except OSError as error:
        if error.errno and error.filename in (None, draft, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(output: PathName, text: str, inputs: Iterable[PathName] = ()) -> None:
    with writing(output, inputs) as draft:
        draft.write_text(text, encoding="utf-8")


def _put_in_place(draft: Path, target: Path) -> None:
    with draft.open("ab") as file:
        os.fsync(file.fileno())  # a full disk or quota may show only now
    if target.exists():
        shutil.copymode(target, draft)
    draft.replace(target)


def _is_stream(path: Path) -> bool:
    """A pipe or a device has nothing to lose, and must not be replaced by a file."""
    names_descriptor = path.is_relative_to("/dev/fd") or path.parent == Path("/dev")
    return names_descriptor or (path.exists() and not path.is_file() and not path.is_dir())


def _refuse_twins(paths: list[Path]) -> None:
    for one, other in combinations(paths, 2):
        is_linked = one.exists() and other.exists() and one.samefile(other)
        if is_linked or os.path.realpath(one) == os.path.realpath(other):
            raise InputError(f"{other} is named for two outputs; give each a name of its own")
    for path in paths:
        with suppress(OSError):  # it is new, or there is no standard output
            if os.path.samestat(path.stat(), os.fstat(STANDARD_OUTPUT)):
                raise InputError(f"{path} is also the standard output; give it another name")
