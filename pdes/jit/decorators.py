"""The decorators that make kernels of Python functions."""

import ctypes
import itertools
import secrets
from collections.abc import Callable, Mapping
from functools import cache, update_wrapper
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core import types
from numba.core.bytecode import FunctionIdentity
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from pdes.common.records import Layout
from pdes.jit.disk_cache import keep_on_disk, keep_plugin_on_disk
from pdes.jit.linking import FragmentCompiler
from pdes.jit.settings import COMPILED
from pdes.jit.state_types import numba_type_of

Function = TypeVar("Function", bound=Callable[..., object])
Outcome = TypeVar("Outcome")


# Reference counting costs more than most handlers do, and kernels never allocate.
KERNEL_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
INNER_OPTIONS = {**KERNEL_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
INTERPRETED_HOOKS: list[Callable[..., int]] = []
# By digest. A recipe keeps alive whatever its digest has the address of.
_plugin_callbacks: dict[str, tuple[CFunc, object]] = {}
_njit: Any = numba.njit  # its stubs lack the private options


class _Kernel(CPUDispatcher):
    """Takes every integer as 64 bits. Otherwise each width and each constant compiles a copy.

    A run with a warm cache uses none of these hundreds, so each is set up only when first used.
    """

    def __init__(self, function: Callable[..., object], forceinline: bool) -> None:
        update_wrapper(self, function)
        self.py_func, self._can_compile = function, True
        self._pending_options = {"nopython": True, "forceinline": forceinline, **INNER_OPTIONS}

    def _set_up(self) -> None:
        with global_compiler_lock:
            if options := vars(self).pop("_pending_options", None):
                super().__init__(self.py_func, {}, options, FragmentCompiler)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__"):  # classes probe their members for some of those
            self._set_up()
        return object.__getattribute__(self, name)

    def __call__(self, *arguments: object, **keywords: object) -> object:
        self._set_up()
        return super().__call__(*arguments, **keywords)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        plain = map(types.unliteral, arguments)
        widened = [types.int64 if isinstance(kind, types.Integer) else kind for kind in plain]
        template: Any
        template, *rest = super().get_call_template(tuple(widened), keywords)
        # Numba would also weigh the copies for records that are a prefix of these, and warn.
        exact = [case for case in template.cases if list(case.args) == widened]
        template.cases = exact or template.cases
        return template, *rest


def _inner(function: Function, forceinline: bool) -> Function:
    return cast(Function, _Kernel(function, forceinline)) if COMPILED else function


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call."""
    return _inner(function, forceinline=False)


def inline(function: Function) -> Function:
    """Compile a small function into each of the kernels that call it."""
    return _inner(function, forceinline=True)


def entry(function: Function) -> Function:
    """Compile a kernel that Python calls, and keep it on disk. It cannot allocate."""
    if not COMPILED:
        return cast(Function, lambda *arguments: function(*map(_interpreted, arguments)))
    compiled = _njit(no_cfunc_wrapper=True, **KERNEL_OPTIONS)(function)
    return cast(Function, keep_on_disk(compiled, function, allocates=False))


def _interpreted(argument: Any) -> Any:
    return argument.interpreted() if hasattr(argument, "interpreted") else argument


def routine(function: Function) -> Function:
    """Compile a function outside the event loop, and keep it on disk. It may allocate arrays."""
    compiled = _njit(no_cfunc_wrapper=True, error_model="numpy")(function)
    return cast(Function, keep_on_disk(compiled, function))


def _numba_types(arguments: tuple[object, ...]) -> tuple[Any, ...]:
    """Each argument is `int`, or the class of a record or of a state."""
    return tuple(
        numba_type_of(kind) if isinstance(kind, Layout) else types.int64 for kind in arguments
    )


def precompile(function: Any, *arguments: object) -> None:
    """Compile an entry for arguments of these classes, or read it from the cache."""
    if COMPILED:
        function.compile(_numba_types(arguments))


def switch(
    cases: Mapping[int, Callable[..., Outcome]], otherwise: Callable[..., Outcome]
) -> Callable[[int, tuple[object, ...]], Outcome]:
    """A kernel of (key, arguments) that calls the key's kernel with those arguments."""
    if not cases:
        return inline(lambda key, arguments: otherwise(*arguments))
    (first_key, first), *rest = cases.items()
    others = switch(dict(rest), otherwise)
    return inline(
        lambda key, arguments: first(*arguments) if key == first_key else others(key, arguments)
    )


def hook(function: Callable[..., int], arguments: tuple[object, ...]) -> int:
    """Compile a function for arguments of these classes, and return an address for `call_hook`.

    Routing rules and collective algorithms are hooks, so a new one never recompiles the model.
    """
    is_built_in = (
        function.__module__.startswith("pdes.") and "<locals>" not in function.__qualname__
    )
    if COMPILED and not (is_built_in and function.__closure__ is None):
        return _plugin_callback(function, arguments).address
    return _callback(function, arguments).address


@cache  # which also keeps the machine code alive
def _callback(function: Callable[..., int], arguments: tuple[object, ...]) -> Any:
    if not COMPILED:
        INTERPRETED_HOOKS.append(function)
        return SimpleNamespace(address=len(INTERPRETED_HOOKS) - 1)
    callback = keep_on_disk(_new_callback(function, arguments), function, allocates=False)
    callback.compile()
    return callback


def _new_callback(function: Callable[..., int], arguments: tuple[object, ...]) -> Any:
    return CFunc(function, (_numba_types(arguments), numba.int64), {}, KERNEL_OPTIONS)


def _plugin_callback(function: Any, arguments: tuple[object, ...]) -> Any:
    from pdes.jit.recipes import Recipe  # most runs have no plug-in

    with global_compiler_lock:
        recipe = Recipe(function, arguments)
        if recipe.digest not in _plugin_callbacks:
            callback = _new_callback(function, arguments)
            if not recipe.opaque:
                keep_plugin_on_disk(callback, function, recipe.digest)
            for helper in recipe.helpers:
                helper._reset_overloads()
            # Numba numbers its symbols from 1 in every process. Two versions of a plug-in, each
            # compiled in its own, would then stand for each other in a process that loads both.
            FunctionIdentity._unique_ids = itertools.count(secrets.randbits(62))  # type: ignore[attr-defined]
            callback.compile()
            _plugin_callbacks[recipe.digest] = callback, recipe
        return _plugin_callbacks[recipe.digest][0]


def c_hook(function: Any) -> int:
    """The same address for a function of a C library, whose arguments are integers or pointers."""
    if COMPILED:
        return ctypes.cast(function, ctypes.c_void_p).value or 0
    INTERPRETED_HOOKS.append(lambda *words: function(*map(ctypes.c_int64, words)))
    return len(INTERPRETED_HOOKS) - 1
