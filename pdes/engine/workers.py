"""Starts worker processes under MPI, or joins those that a launcher has started."""

import contextlib
import mmap
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from pdes.errors import InputError, PdesError
from pdes.startup import spare_the_collector

Outcome = TypeVar("Outcome")
Report = Callable[..., None]
# A task gets its MPI communicator and a function that passes numbers to the progress display.
Task = Callable[[Any, Report], Outcome]

MAX_WORKERS = 4096
LAUNCHER_VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)
NO_MPI = (
    "more than one worker needs MPI, and none was found. Install it with `pip install mpich` "
    "(the `mpich` extra of pdes), or load your cluster's MPI, or use --workers 1"
)
PROGRESS_MARK = "pdes-progress"


class NoWorkersError(InputError):
    """MPI is missing, or cannot start processes here."""


class MismatchError(NoWorkersError):
    """The launcher and the MPI library do not belong together."""

    exit_status = 1


def launched() -> tuple[int, int]:
    """How many tasks a launcher started, and which one this is."""
    for size, rank in LAUNCHER_VARIABLES:
        if size in os.environ:
            return int(os.environ[size]), int(os.environ.get(rank, 0))
    return 1, 0


def is_root() -> bool:
    return launched()[1] == 0


def find_mpiexec() -> str | None:
    # mpi4py prefers an MPI in this environment to the system's, so the launcher must too.
    beside_python = shutil.which("mpiexec", path=Path(sys.prefix) / "bin")
    return beside_python or shutil.which("mpiexec")


def launched_world(expected: int) -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise NoWorkersError(NO_MPI) from error
    if MPI.COMM_WORLD.size != expected:
        raise MismatchError(
            f"the launcher started {expected} tasks, but MPI sees {MPI.COMM_WORLD.size}. "
            f"Use the launcher that belongs to {MPI.get_vendor()[0]}, which mpi4py loaded"
        )
    return MPI.COMM_WORLD


def join_workers(task: Task[Outcome], report: Report) -> list[Outcome]:
    """Run a task in each of the launcher's processes. All of them get every outcome."""
    world = launched_world(launched()[0])
    from mpi4py.util import pkl5

    try:
        outcome = task(world, report)
    except BaseException as error:
        # The others would wait for ever for this worker's next round.
        cause = str(error) if isinstance(error, PdesError) else repr(error)
        print(f"pdes: worker {world.rank} stopped: {cause}", file=sys.stderr, flush=True)
        world.Abort(getattr(error, "exit_status", 1))
    return pkl5.Intracomm(world).allgather(outcome)


def start_workers(task: Task[Outcome], count: int, report: Report) -> list[Outcome]:
    """Run a task in `count` new processes. None of them outlives this call."""
    mpiexec = find_mpiexec()
    if mpiexec is None:
        raise NoWorkersError(NO_MPI)
    with tempfile.TemporaryDirectory(prefix="pdes-") as name:
        folder = Path(name)
        _store(task, folder / "task")
        command = [mpiexec, "-n", str(count), sys.executable, "-m", __name__, name, str(count)]
        status, output = _supervise(command, report)
        for failure in sorted(folder.glob("failure-*")):
            raise pickle.loads(failure.read_bytes())
        if status and not (folder / "started").exists():
            raise NoWorkersError(f"{mpiexec} could not start the workers:\n{output.strip()}")
        if status:
            raise PdesError(f"a worker stopped before the end (status {status}):\n{output.strip()}")
        return [_fetch(folder / f"outcome-{worker}") for worker in range(count)]


def _supervise(command: list[str], report: Report) -> tuple[int, str]:
    environment = {
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "OPENBLAS_NUM_THREADS": "1",
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # A session of their own keeps Ctrl-C from the workers, so that they end in one known way.
    with subprocess.Popen(
        command,
        env=environment,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **pipes,
    ) as launcher:
        assert launcher.stdout
        output = []
        try:
            for line in launcher.stdout:
                if line.startswith(PROGRESS_MARK):
                    report(*map(float, line.split()[1:]))
                else:
                    output.append(line)
            return launcher.wait(), "".join(output[-20:])
        finally:
            with contextlib.suppress(ProcessLookupError):
                launcher.send_signal(signal.SIGTERM)
            launcher.wait()


def _store(value: Any, path: Path) -> None:
    """Pickle with arrays kept apart, so that workers map them and read only what they need."""
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    places = []
    with path.with_suffix(".arrays").open("wb") as arrays:
        for buffer in buffers:
            places.append((arrays.tell(), arrays.write(buffer.raw())))
            arrays.write(bytes(-arrays.tell() % 64))
        arrays.write(bytes(1))  # an empty file cannot be mapped
    path.write_bytes(pickle.dumps((body, places)))


def _fetch(path: Path) -> Any:
    body, places = pickle.loads(path.read_bytes())
    with path.with_suffix(".arrays").open("rb") as arrays:
        memory = memoryview(mmap.mmap(arrays.fileno(), 0, access=mmap.ACCESS_COPY))
    return pickle.loads(body, buffers=[memory[start : start + size] for start, size in places])


def _exit_with_parent(folder: Path) -> None:
    """The launcher feeds worker 0 from the parent's pipe, which closes if the parent is killed."""
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _work(folder: Path, count: int) -> None:
    rank = launched()[1]
    try:
        world = launched_world(count)
        (folder / "started").touch()
        if world.rank == 0:
            threading.Thread(target=_exit_with_parent, args=[folder], daemon=True).start()
        task = _fetch(folder / "task")
        outcome = task(world, lambda *numbers: print(PROGRESS_MARK, *numbers, flush=True))
        _store(outcome, folder / f"outcome-{world.rank}")
    except PdesError as error:
        (folder / f"partial-{rank}").write_bytes(pickle.dumps(error))
        (folder / f"partial-{rank}").rename(folder / f"failure-{rank}")
        os._exit(1)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)  # leaving without MPI_Finalize makes the launcher end the others


if __name__ == "__main__":
    spare_the_collector()
    # Under its own name, so that the parent can unpickle its errors.
    import_module("pdes.engine.workers")._work(Path(sys.argv[1]), int(sys.argv[2]))
