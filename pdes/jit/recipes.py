"""Hashes all that goes into a plug-in's machine code: its bytecode, helpers and constants.

The compiler freezes each global and closure value that a function reads, so those are followed,
by value, as far as this package and the libraries that Numba has built in.
"""

import dis
import hashlib
import sys
from collections.abc import Iterable
from enum import Enum, EnumType
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core import imputils, types
from numba.core.caching import NullCache
from numba.core.dispatcher import Dispatcher
from numba.core.typing import templates

from pdes.common.inputs import unrecorded
from pdes.common.records import Record

# The cache's folder stands for their versions, so what they define goes by its name.
FIXED_PACKAGES = {"pdes", "numba", "numpy", "builtins", "math", "cmath", "operator", "_operator"}
PLAIN_KINDS = (type(None), type(...), bool, int, float, complex, bytes)
LARGEST_COPIED_ARRAY_BYTES = 10**6  # Numba compiles in the address of a larger one


class Recipe:
    """Two functions with the same `digest` compile to the same code."""

    def __init__(self, function: FunctionType, arguments: tuple[object, ...]) -> None:
        # The user's kernels that it calls. Each holds the code that it last compiled to.
        self.helpers: list[Any] = []
        # What is known only by its address. That means nothing to another process.
        self.opaque: list[object] = []
        self._hash = hashlib.sha256()
        self._seen: dict[int, int] = {}
        self._names: set[str] = set()
        self._modules: list[ModuleType] = []
        self._add_function(function)
        self._add(arguments)
        self._add_attributes()
        if self.opaque or _is_numba_extended():
            self._add_opaque(function)
        self.digest = self._hash.hexdigest()[:32]

    def _note(self, *facts: object) -> None:
        self._hash.update(repr(facts).encode())

    def _add_opaque(self, value: object) -> None:
        self.opaque.append(value)
        self._note("address", id(value))

    def _add(self, value: Any) -> None:
        if type(value) in PLAIN_KINDS:
            self._note(value)
        elif type(value) is str:
            self._note(value)
            self._names.add(value)  # `getattr` may take it
        elif isinstance(value, tuple):
            self._note(type(value).__name__, getattr(value, "_fields", ()), len(value))
            self._add_all(value)
        elif isinstance(value, frozenset):
            self._add(("set", *sorted(value, key=repr)))
        elif isinstance(value, np.ndarray | np.generic):
            self._add_array(value)
        elif isinstance(value, Enum):
            self._add((type(value), value.name))
        elif isinstance(value, np.dtype | types.Type):
            self._note(value)
        elif isinstance(value, CodeType):
            self._add_code(value)
        elif name := _fixed_name(value):
            self._note("fixed", name)
        elif id(value) in self._seen:
            self._note("again", self._seen[id(value)])
        else:
            self._seen[id(value)] = len(self._seen)
            self._add_definition(value)

    def _add_all(self, values: Iterable[object]) -> None:
        for value in values:
            self._add(value)

    def _add_array(self, array: Any) -> None:
        is_contiguous = array.flags.c_contiguous or array.flags.f_contiguous
        if array.nbytes > LARGEST_COPIED_ARRAY_BYTES or not is_contiguous or array.dtype.hasobject:
            self._add_opaque(array)
        else:
            self._note(type(array), array.dtype, array.shape, array.strides)
            self._hash.update(array.tobytes())

    def _add_definition(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            # It is an `@overload` or `@register_jitable`, which holds what it first compiled to.
            self._add_opaque(value)
            self._add_function(value)
        elif isinstance(value, Dispatcher):
            self._add_kernel(value)
        elif isinstance(value, ModuleType) and "__getattr__" not in vars(value):
            self._note("module", value.__name__)
            self._modules.append(value)
        elif isinstance(value, EnumType):
            members: Any = value.__members__
            self._add((value.__bases__, *((name, one.value) for name, one in members.items())))
        elif isinstance(value, type) and issubclass(value, Record):
            self._note(value.dtype)
        elif isinstance(value, type) and issubclass(value, tuple):
            defaults = tuple(getattr(value, "_field_defaults", {}).items())
            self._add((value.__name__, getattr(value, "_fields", ()), defaults))
        else:
            self._add_opaque(value)

    def _add_kernel(self, kernel: Any) -> None:
        # With signatures or a cache of its own, it may hold code from older values.
        if kernel._can_compile and isinstance(kernel._cache, NullCache):
            self.helpers.append(kernel)
        else:
            self._add_opaque(kernel)
        self._note(kernel.targetoptions, kernel.locals)
        self._add_function(kernel.py_func)

    def _add_function(self, function: FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        try:
            with unrecorded():
                self._hash.update(Path(code.co_filename).read_bytes())
        except OSError:  # it was typed at a prompt
            self._add_opaque(function)
        cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
        keywords = tuple((function.__kwdefaults__ or {}).items())
        self._add((scope.get("__name__"), code, function.__defaults__, keywords, cells))
        self._add(tuple((name, scope[name]) for name in _global_names(code) if name in scope))

    def _add_code(self, code: CodeType) -> None:
        counts = code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_firstlineno
        self._note(code.co_code, code.co_exceptiontable, code.co_varnames, code.co_freevars, counts)
        self._add((code.co_qualname, code.co_names, code.co_consts))

    def _add_attributes(self) -> None:
        """A module can be passed on, so any name that the code has may be read from any module."""
        done: set[tuple[int, str]] = set()
        while wanted := [
            (number, name)
            for number, module in enumerate(self._modules)
            for name in sorted(self._names & vars(module).keys())
            if (number, name) not in done
        ]:
            done.update(wanted)
            self._add_all((n, name, vars(self._modules[n])[name]) for n, name in wanted)


@lru_cache(maxsize=256)
def _global_names(code: CodeType) -> list[str]:
    own = [one.argval for one in dis.get_instructions(code) if one.opname == "LOAD_GLOBAL"]
    inner = [_global_names(one) for one in code.co_consts if isinstance(one, CodeType)]
    return sorted(set(own).union(*inner))


def _is_fixed(module: object) -> bool:
    return str(module).partition(".")[0] in FIXED_PACKAGES


def _fixed_name(value: object) -> str | None:
    """The full name of a module, function or class, if a fixed package defines it."""
    if isinstance(value, ModuleType):
        return value.__name__ if _is_fixed(value.__name__) else None
    module = "numpy" if isinstance(value, np.ufunc) else getattr(value, "__module__", "")
    if not _is_fixed(module) or module not in sys.modules:
        return None
    names = (name for name, member in vars(sys.modules[module]).items() if member is value)
    return next((f"{module}.{name}" for name in names), None)


def _is_numba_extended() -> bool:
    """An `@overload` changes what a call compiles to, and nothing leads from the call to it."""
    typing, lowering = templates.builtin_registry, imputils.builtin_registry
    overloads = (
        getattr(one, "_overload_func", None) for one in typing.functions + typing.attributes
    )
    definitions = [*filter(None, overloads), *(entry[0] for entry in lowering.functions)]
    modules = {definition.__module__ for definition in definitions}
    return not all(map(_is_fixed, modules - {None}))  # Numba generates some with no module
