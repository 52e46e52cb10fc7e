"""Keeps compiled kernels on disk, in a folder named by a hash of the package."""

import hashlib
import os
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import caching
from numba.core.codegen import JITCodeLibrary, get_host_cpu_features
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from pdes.common.bundled import PACKAGE, hash_of_source
from pdes.common.cache import cache_root as cache_root
from pdes.common.cache import remove_unused, writable_folder
from pdes.common.inputs import unrecorded
from pdes.jit.settings import CHECK_BOUNDS, COMPILED

PLUGINS_KEPT = 200


@cache
def cache_folder() -> Path:
    """Numba's own cache looks only at a function's file, so it would miss an edit to a callee."""
    config: Any = numba.config
    processor = (
        config.CPU_NAME or llvm.get_host_cpu_name(),
        config.CPU_FEATURES,
        get_host_cpu_features(),
    )
    tools = numba.__version__, np.__version__, sys.implementation.cache_tag, CHECK_BOUNDS
    digest = hashlib.sha256(f"{tools} {processor}".encode())
    with unrecorded():
        digest.update(hash_of_source())
        return writable_folder(f"kernels-{digest.hexdigest()[:16]}")


def remove_old_caches() -> None:
    remove_unused(cache_folder().parent, "kernels-" + "[0-9a-f]" * 16)


def keep_on_disk(compiled: Any, function: Callable[..., object], allocates: bool = True) -> Any:
    """Give a Numba dispatcher or C callback this cache."""
    if COMPILED:
        compiled._cache = _Cache(function, allocates)
    return compiled


def keep_plugin_on_disk(callback: Any, function: Callable[..., object], digest: str) -> None:
    """`digest` stands for all that its code depends on, outside this package."""
    callback._cache = _PluginCache(function, cache_folder() / "plugins" / digest)


class _Locator(caching._CacheLocator):
    def __init__(self, function: Callable[..., object]) -> None:
        self.module = function.__module__
        self.line = function.__code__.co_firstlineno
        self._py_file = function.__code__.co_filename

    def get_cache_path(self) -> str:
        return str(cache_folder() / self.module)

    def get_source_stamp(self) -> bytes:
        """The folder's name stands for the package. This covers a kernel from outside it."""
        path = Path(self._py_file)
        return b"" if PACKAGE in path.parents else hashlib.sha256(path.read_bytes()).digest()

    def get_disambiguator(self) -> str:
        return str(self.line)

    @classmethod
    def from_function(cls, py_func: Callable[..., object], py_file: str) -> "_Locator":
        return cls(py_func)

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(parents=True, exist_ok=True)


class _StoredLibrary(JITCodeLibrary):
    """Its bitcode is parsed only if a new kernel calls it. Running it takes only machine code."""

    bitcode: bytes

    @cached_property
    def _shared_module(self) -> Any:
        return llvm.parse_bitcode(self.bitcode)


class _CacheFormat(caching.CompileResultCacheImpl):
    """Numba would parse the bitcode just to list its symbols, which is a tenth of a warm start."""

    _locator_classes: Any = [_Locator]

    def reduce(self, cres: Any) -> Any:
        (name, kind, (machine_code, bitcode)), *rest = super().reduce(cres)
        module = cres.library._get_module_for_linking()
        members = *module.functions, *module.global_variables
        symbols = {member.name for member in members if not member.is_declaration}
        library = name, kind, (machine_code, llvm.parse_assembly("").as_bitcode())
        return (library, *rest), symbols, bitcode

    def rebuild(self, target_context: Any, payload: Any) -> Any:
        stored, symbols, bitcode = payload
        target_context.codegen()._engine._defined_symbols |= symbols
        rebuilt = super().rebuild(target_context, stored)
        del rebuilt.library._shared_module
        rebuilt.library.__class__, rebuilt.library.bitcode = _StoredLibrary, bitcode
        return rebuilt


class _CheckedFiles(caching.IndexDataCacheFile):
    """Takes a damaged file for a missing one. Damaged machine code could do anything."""

    def _load_index(self) -> Any:
        try:
            return super()._load_index()  # type: ignore[misc]
        except Exception:  # unpickling may raise any
            return {}

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            checksum, body = super().load(key)
            if zlib.crc32(body) == checksum:
                own_key, data = pickle.loads(body)
                # Two processes that save at once can give one file name to different kernels.
                return data if own_key == key else None
        return None

    def save(self, key: Any, data: Any) -> None:
        body = dumps((key, data))
        super().save(key, (zlib.crc32(body), body))
        self.load(key)  # which puts its files on the record of what was read


class _Cache(caching.FunctionCache):
    _impl_class = _CacheFormat

    def __init__(self, function: Callable[..., object], allocates: bool) -> None:
        super().__init__(function)
        self.allocates = allocates
        locator, name = _Locator(function), self._impl.filename_base  # type: ignore[attr-defined]
        self._cache_file = _CheckedFiles(locator.get_cache_path(), name, locator.get_source_stamp())

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk is no reason to stop a run
            super().save_overload(sig, data)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import all that it needs to compile, which doubles a warm start."""
        if self.allocates:
            rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)  # type: ignore[attr-defined]


class _PluginCache(_Cache):
    """Each version of a plug-in's hook has a folder, so that those not in use can be removed."""

    def __init__(self, function: Callable[..., object], folder: Path) -> None:
        with unrecorded():
            super().__init__(function, allocates=False)
        self.folder, self._cache_file = folder, _CheckedFiles(str(folder), "hook", b"")

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return self.folder.name

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            os.utime(self.folder)
        with unrecorded():  # a sweep must not count these among a plug-in's inputs
            return super().load_overload(sig, target_context)

    def _save_overload(self, sig: Any, data: Any) -> None:
        if data.library.has_dynamic_globals:  # it holds an address in this process
            return
        remove_unused(self.folder.parent, "*", PLUGINS_KEPT)
        self.folder.mkdir(parents=True, exist_ok=True)
        with unrecorded():
            self._cache_file.save(self.folder.name, self._impl.reduce(data))  # type: ignore[attr-defined]
