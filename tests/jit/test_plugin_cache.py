"""A plug-in compiles once, and again whenever anything that went into its code has changed."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba.core.ccallback import CFunc

from pdes import plugins
from pdes.jit import COMPILED, decorators, disk_cache, hook

pytestmark = pytest.mark.skipif(not COMPILED, reason="nothing is compiled")

HELPERS = """
from pdes.toolkit import inline
STEP = 1
@inline
def more(number):
    return number + STEP
"""
PLUGIN = """
import enum, math
from pathlib import Path
import numba
import numpy as np
import helpers
from helpers import more
from pdes.toolkit import bit_length, inline

BASE, TABLE = 10, np.array([100, 0])
READ = int(Path(__file__).with_name("data.txt").read_text())
class Level(enum.IntEnum):
    HIGH = 0
@numba.njit
def scaled(number, factor=1):
    return number * factor + BASE
def make(offset):
    def mine(number):
        rest = helpers.STEP + TABLE[0] + READ + Level.HIGH.value + offset
        return more(scaled(number)) + rest + int(math.sqrt(bit_length(0)))
    return mine
mine = make(0)
"""
USUAL = 113  # what `mine(1)` gives


def call(function):
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(hook(function, (int,)))(1)


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """The name of each plug-in's hook that has been compiled, with an empty cache for them."""
    names, compile_anew = [], CFunc._compile_uncached

    def counted(self):
        names.extend([] if plugins.is_built_in(self.__wrapped__) else [self.__name__])
        return compile_anew(self)

    def keep(callback, function, digest):
        callback._cache = disk_cache._PluginCache(function, tmp_path / "cache" / digest)

    monkeypatch.setattr(CFunc, "_compile_uncached", counted)
    monkeypatch.setattr(decorators, "keep_plugin_on_disk", keep)
    monkeypatch.setattr(decorators, "_plugin_callbacks", {})
    return names


@pytest.fixture
def load(tmp_path):
    """Loads the plug-in as a new process would, with nothing compiled in memory."""
    for name, text in {"mine.py": PLUGIN, "helpers.py": HELPERS, "data.txt": "0"}.items():
        (tmp_path / name).write_text(text)

    def loaded():
        decorators._plugin_callbacks.clear()
        plugins.load_plugins([])
        plugins.load_plugins([tmp_path / "mine.py"])
        return sys.modules["pdes_plugin_mine"]

    return loaded


@pytest.mark.parametrize(
    "name, old, new",
    [
        ("mine.py", "+ offset", "+ offset + 1"),
        ("mine.py", "factor=1", "factor=2"),
        ("mine.py", "HIGH = 0", "HIGH = 1"),
        ("helpers.py", "number + STEP", "number + 2 * STEP"),
        ("data.txt", "0", "1"),
    ],
)
def test_an_edit_compiles_once_more(name, old, new, load, compiles, tmp_path):
    assert [call(load().mine), call(load().mine), len(compiles)] == [USUAL, USUAL, 1]
    (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
    assert [call(load().mine), call(load().mine), len(compiles)] == [USUAL + 1, USUAL + 1, 2]


def test_a_value_that_changes_in_memory_is_seen(load, compiles):
    module = load()
    assert call(module.mine) == call(module.make(0)) == USUAL and len(compiles) == 1
    assert call(module.make(1)) == USUAL + 1
    module.BASE += 1  # which only a helper reads
    assert call(module.mine) == USUAL + 1
    module.helpers.STEP += 1
    assert call(module.mine) == USUAL + 3
    module.TABLE[0] += 1
    assert call(module.mine) == USUAL + 4
    assert call(load().mine) == USUAL and len(compiles) == 5


def test_a_table_that_is_compiled_by_address_is_never_stored(load, compiles, tmp_path):
    for first in (1, 2):
        module = load()
        module.TABLE = np.full(200_000, 100 + first)
        assert call(module.mine) == call(module.mine) == USUAL + first
    assert len(compiles) == 2 and not (tmp_path / "cache").exists()


def test_a_function_with_no_file_compiles_in_each_process(compiles, tmp_path):
    typed = {"__name__": "__main__", "SIZE": 5}
    exec("def mine(number):\n    return number + SIZE", typed)
    assert call(typed["mine"]) == call(typed["mine"]) == 6 and len(compiles) == 1
    typed["SIZE"] = 6
    assert call(typed["mine"]) == 7 and not (tmp_path / "cache").exists()


VERSIONS = """
import ctypes, sys
import numba
from pdes.jit import hook

@numba.njit
def helper():
    return SIZE
def mine(number):
    return helper()

for SIZE in map(int, sys.argv[1:]):
    print(ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(hook(mine, (int,)))(0))
print(len(helper.signatures))
"""
OVERLOADED = """
def outside(): ...
@numba.extending.overload(outside)
def _outside():
    return lambda: 0
"""


def run_versions(folder: Path, source: str, *sizes: str) -> list[str]:
    (folder / "script.py").write_text(source)
    environment = {**os.environ, "PDES_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, folder / "script.py", *sizes]
    return subprocess.check_output(command, env=environment, text=True).split()


def test_versions_from_two_processes_stay_apart_in_a_third(tmp_path):
    assert run_versions(tmp_path, VERSIONS, "3") == ["3", "1"]
    assert run_versions(tmp_path, VERSIONS, "4") == ["4", "1"]
    assert run_versions(tmp_path, VERSIONS, "3", "4", "3") == ["3", "4", "3", "0"]


@pytest.mark.parametrize(
    "old, new",
    [
        ("for SIZE", f"{OVERLOADED}for SIZE"),
        ("@numba.njit", "SIZE = 3\n@numba.njit('int64()')"),
        ("@numba.njit", "@numba.extending.register_jitable"),
    ],
    ids=["overload", "signature", "jitable"],
)
def test_what_numba_may_hold_from_older_values_is_never_stored(old, new, tmp_path):
    source = VERSIONS.replace(old, new).replace("print(len(helper.signatures))", "")
    assert run_versions(tmp_path, source, "3") == ["3"]
    assert not list(tmp_path.rglob("*.nbc"))
