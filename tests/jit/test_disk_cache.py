"""The cache of compiled kernels, on the file systems and processors of a cluster."""

import os
import subprocess
import sys
import time

import pytest

from pdes.common import cache
from pdes.common.inputs import hash_of_files
from pdes.run import compiling

SCRIPT = """
import fcntl
from pdes.common.locks import exclusive
from pdes.jit import routine
from pdes.jit.disk_cache import cache_folder

def no_locks(*_):
    raise OSError(524, "Unknown error 524")

@routine
def double(number):
    return 2 * number

fcntl.flock = no_locks
with exclusive(cache_folder() / "lock"):
    assert double(21) == 42
print(len(double.stats.cache_misses))
"""


@pytest.fixture
def compiles(tmp_path):
    """Runs a kernel in a new process with no `flock`, and tells whether that compiled it."""
    (tmp_path / "script.py").write_text(SCRIPT)

    def run(**variables):
        places = {"PDES_CACHE_DIR": str(tmp_path / "cache"), "TMPDIR": str(tmp_path)}
        command = [sys.executable, tmp_path / "script.py"]
        environment = {**os.environ, **places, **variables}
        return bool(int(subprocess.check_output(command, env=environment)))

    return run


def test_a_damaged_cache_is_compiled_again_once(compiles, tmp_path):
    assert compiles()
    (index,), (code,) = tmp_path.rglob("*.nbi"), tmp_path.rglob("*.nbc")
    content = bytearray(code.read_bytes())
    content[len(content) // 3] ^= 1
    code.write_bytes(content)
    assert compiles()
    index.write_bytes(b"")
    assert compiles()
    assert not compiles()


def test_a_cache_that_cannot_be_written_has_a_spare(compiles, tmp_path):
    beneath_a_file = str(tmp_path / "script.py" / "cache")
    assert compiles(PDES_CACHE_DIR=beneath_a_file)
    assert not compiles(PDES_CACHE_DIR=beneath_a_file)


CALLERS = """
import sys
from pdes.jit import entry, inline

@entry
def double(number):
    return 2 * number

@inline
def twice(number):
    return double(double(number))

@entry
def eightfold(number):
    return twice(double(number))

print(double(1), *([eightfold(1)] if sys.argv[1:] else []), len(double.stats.cache_misses))
"""


def test_a_new_kernel_can_call_a_stored_one(tmp_path):
    (script := tmp_path / "script.py").write_text(CALLERS)
    environment = {**os.environ, "PDES_CACHE_DIR": str(tmp_path / "cache")}
    for words, expected in (([], "2 1"), (["both"], "2 8 0")):
        printed = subprocess.check_output(
            [sys.executable, script, *words], env=environment, text=True
        )
        assert printed.strip() == expected


def test_another_processor_has_a_folder_of_its_own():
    script = "from pdes.jit.disk_cache import cache_folder; print(cache_folder())"
    folders = {
        subprocess.check_output([sys.executable, "-c", script], env={**os.environ, **variables})
        for variables in ({}, {"NUMBA_CPU_NAME": "generic"})
    }
    assert len(folders) == 2


def test_the_first_compile_is_repeated_if_any_of_its_files_changes(tmp_path):
    (kernel := tmp_path / "kernel.nbc").write_text("code")
    (listing := tmp_path / "compiled").write_text(f"{hash_of_files([kernel]).hex()}\nkernel.nbc")
    assert compiling._is_whole(listing)
    kernel.write_text("cod")
    assert not compiling._is_whole(listing)


def test_only_old_kernels_are_removed(tmp_path):
    days = {f"kernels-{n}": 0.1 * n for n in range(9)} | {"kernels-x": 2, "recorders": 99}
    for name, age in days.items():
        (tmp_path / name).mkdir()
        os.utime(tmp_path / name, (time.time() - age * cache.DAY_S,) * 2)
    cache.remove_unused(tmp_path, "kernels-*")
    assert days.keys() - set(os.listdir(tmp_path)) == {"kernels-x"}
