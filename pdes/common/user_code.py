"""Runs a user's Python file, an app or a plug-in, so that its failures name their line."""

import importlib
import os
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import CodeType, ModuleType

from pdes.common.bundled import PACKAGE
from pdes.common.inputs import note_read
from pdes.common.names import nearest
from pdes.common.printing_aside import printing_aside
from pdes.errors import InputError

_one_at_a_time = threading.RLock()
# The user's own modules that the last app, and the last plug-in, imported.
_imported: defaultdict[str, list[str]] = defaultdict(list)


def place_text(path: str, line: int) -> str:
    return f"{Path(path).name}, line {line}"


def run_file(path: Path, source: bytes, kind: str) -> ModuleType:
    module = ModuleType(f"pdes_{kind}_{path.stem}")
    module.__file__ = str(path)
    with _one_at_a_time:
        sys.modules[module.__name__] = module  # dataclasses look their module up there
        with _importing_afresh(path.parent, kind), blaming(str(path)):
            code = _compiled(source, path)
            exec(code, vars(module))
    # A module that the caller had imported already is not opened again.
    note_read(*filter(None, map(_own_source, code.co_names)))
    return module


@lru_cache(maxsize=16)
def _compiled(source: bytes, path: Path) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


def is_library(path: Path) -> bool:
    """Whether a file is part of Python, of an installed package or of the system."""
    folders = PACKAGE, Path(os.__file__).parent, Path("/proc"), Path("/sys")
    is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return is_installed or any(map(path.is_relative_to, folders))


def _file_of(module_name: str) -> str:
    return getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__") or ""


def _own_source(module_name: str) -> Path | None:
    """The file of an imported module, if the user wrote it."""
    path = Path(_file_of(module_name))
    return path if path.suffix == ".py" and not is_library(path) else None


@contextmanager
def _importing_afresh(folder: Path, kind: str) -> Iterator[None]:
    """Let a file import its neighbours, as a script can, and as they are now on disk."""
    while _imported[kind]:
        sys.modules.pop(_imported[kind].pop(), None)
    importlib.invalidate_caches()
    before, writes_none = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True  # bytecode would hide an edit made within the same second
    try:
        yield
    finally:
        sys.dont_write_bytecode = writes_none
        sys.path.remove(str(folder))
        _imported[kind].extend(_helpers_among(set(sys.modules) - before))


def _helpers_among(names: set[str]) -> list[str]:
    """The modules that can be imported again, which is none of a package with compiled parts."""
    compiled = {name.partition(".")[0] for name in names if _file_of(name).endswith(".so")}
    return [name for name in names if _own_source(name) and name.partition(".")[0] not in compiled]


@contextmanager
def blaming(path: str, line: int | None = None) -> Iterator[None]:
    """An error names the last line of `path` that ran, or else `line`.

    What the code prints stays out of the results.
    """
    try:
        with printing_aside():
            yield
    except (Exception, SystemExit) as error:
        for frame, number in traceback.walk_tb(error.__traceback__):
            line = number if frame.f_code.co_filename == path else line
        problem = _in_words(error)
        if isinstance(error, SyntaxError) and error.filename == path and error.lineno:
            line, problem = error.lineno, error.msg
        place = place_text(path, line) if line else Path(path).name
        raise InputError(f"{place}: {problem}") from error


def _in_words(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"it called sys.exit({'' if error.code is None else repr(error.code)})"
    if isinstance(error, InputError):
        return str(error)
    problem = f"{type(error).__name__}: {error}"
    if isinstance(error, AttributeError) and error.name:
        public = [name for name in dir(error.obj) if not name.startswith("_")]
        return f"{problem}.{nearest(error.name, public)}"
    return problem
