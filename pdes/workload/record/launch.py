"""Run a command with the shim preloaded, and move the finished recording into place."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pdes.errors import InputError, PdesError
from pdes.workload.record.folder import MANIFEST, Clock, Manifest, is_recording, seal
from pdes.workload.record.shim import build_shim

_OPEN_MPI_EXPORTS = "OMPI_MCA_mca_base_env_list"


def record(
    command: Sequence[str], output: Path, *, mpicc: str | None = None, clock: Clock | None = None
) -> Manifest:
    """Record the MPI job that `command` starts, as the folder `output`.

    An earlier recording there is replaced, but only by a complete one.
    """
    if sys.platform != "linux":
        raise InputError("pdes record needs Linux, whose loader can preload the recorder")
    if not command:
        raise InputError("no command to record. Try: pdes record -o TRACE -- mpiexec -n 8 ./app")
    command = [str(word) for word in command]
    launcher = shutil.which(command[0])
    if launcher is None:
        raise InputError(f"{command[0]}: no such command, or it is not executable")
    output = output.resolve()
    _check_replaceable(output)
    # Work beside the output, the one place that all nodes are known to see.
    with tempfile.TemporaryDirectory(prefix=".pdes-record-", dir=output.parent) as scratch:
        folder = Path(scratch, "calls")
        folder.mkdir()
        library = Path(scratch, "libpdes-record.so")
        names = build_shim(mpicc or _compiler_beside(Path(launcher)), library, folder)
        status = _run(list(command), library)
        ended = f"{command[0]} ended with status {status}"
        if status and not any(folder.iterdir()):
            raise PdesError(f"no trace was written: {ended} before MPI had started")
        try:
            manifest = seal(folder, command, names, clock)
        except PdesError as error:
            raise PdesError(
                f"no trace was written: {error}" + f"; {ended}" * bool(status)
            ) from error
        _move_into_place(folder, output)
    if status:
        raise PdesError(f"{ended}. Every rank finished, so the recording is kept in {output}")
    return manifest


def _check_replaceable(output: Path) -> None:
    if not output.exists():
        return
    if output.is_dir():
        others = {path.name for path in output.iterdir()}
        if is_recording(output):
            others -= {MANIFEST, *(path.name for path in output.glob("rank-*.calls"))}
        if not others:
            return
    raise InputError(f"{output} exists, and holds more than a recording. Choose another name.")


def _move_into_place(folder: Path, output: Path) -> None:
    try:
        _check_replaceable(output)
    except InputError as error:
        # The program itself has written there.
        kept = folder.rename(tempfile.mkdtemp(prefix=f"{output.name}-", dir=output.parent))
        raise PdesError(f"{output} is now in use, so the recording is in {kept}") from error
    if output.exists():
        output.rename(folder.with_name("replaced"))
    folder.rename(output)


def _compiler_beside(launcher: Path) -> str:
    """With several MPI libraries installed, the compiler next to the launcher is the right one."""
    for prefix in ("mpiexec", "mpirun"):
        if launcher.name.startswith(prefix):
            for name in ("mpicc" + launcher.name.removeprefix(prefix), "mpicc"):
                if found := shutil.which(launcher.with_name(name)):
                    return str(found)
    return "mpicc"


def _run(command: list[str], library: Path) -> int:
    with tempfile.TemporaryDirectory() as local:
        if set(str(library)) & set(" :"):
            # LD_PRELOAD has no way to quote these.
            library = Path(shutil.copy(library, local))
        environment = dict(os.environ)
        environment["LD_PRELOAD"] = f"{library} {os.environ.get('LD_PRELOAD', '')}".strip()
        # Open MPI passes only listed variables to other nodes, and takes one kind of list only.
        if "-x" in command and Path(command[0]).name.startswith(("mpiexec", "mpirun")):
            command[1:1] = ["-x", "LD_PRELOAD"] if _is_open_mpi(command[0]) else []
        else:
            listed = os.environ.get(_OPEN_MPI_EXPORTS)
            environment[_OPEN_MPI_EXPORTS] = f"{listed};LD_PRELOAD" if listed else "LD_PRELOAD"
        return subprocess.run(command, env=environment).returncode


def _is_open_mpi(launcher: str) -> bool:
    version = subprocess.run([launcher, "--version"], capture_output=True).stdout
    return b"open-mpi" in version
