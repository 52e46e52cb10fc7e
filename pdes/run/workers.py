"""Worker processes that pdes starts for itself. Tasks and outcomes pass through a folder."""

import itertools
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Self, cast

from pdes.common.children import Command, end_with_lifeline, holding_lifeline, when_orphaned
from pdes.common.host import usable_cores
from pdes.common.mapped_pickles import fetch, store
from pdes.common.startup import spare_the_collector
from pdes.errors import PdesError
from pdes.plugins import load_plugins, loaded_plugins
from pdes.run.job_step import environment_outside_job
from pdes.run.launcher import (
    MAX_WORKERS,
    NO_MPI,
    NoWorkersError,
    Outcome,
    Report,
    Task,
    find_mpiexec,
    launched,
    launched_world,
    pause_s,
    taking_part,
)

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

POLL_S = 0.001
# How long a launcher gets to start its workers, and to end by itself once they are told to.
START_S, STOP_S = 300, 1.5
ENVIRONMENT = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OPENBLAS_NUM_THREADS": "1",
}


class LocalWorkers:
    """New processes on this host, which import `module` and then run tasks in turn.

    None of them outlives the `with` block. After a task has failed, they run no other.
    """

    def __init__(self, count: int, module: str) -> None:
        self.count, self.module = count, module
        self._tasks = 0
        self._is_idle = False

    def __enter__(self) -> Self:
        self.mpiexec = find_mpiexec()
        if self.mpiexec is None:
            raise NoWorkersError(NO_MPI)
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pdes-")))
            stack.enter_context(holding_lifeline(self.folder / "lifeline"))
            log = stack.enter_context((self.folder / "log").open("ab"))
            self.launcher = stack.enter_context(self._command(self.mpiexec, log.fileno()).start())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        with self._stack:
            if self._is_idle:  # so that MPI can clear up its shared memory
                (self.folder / "stop").touch()
                self.launcher.has_replied(STOP_S)

    def run(self, task: Task[Outcome], report: Report) -> list[Outcome]:
        if self._tasks and not self._is_idle:
            raise PdesError("these workers have stopped, because their last task did not end")
        turn = self.folder / f"turn-{self._tasks}"
        self._tasks, self._is_idle = self._tasks + 1, False
        turn.mkdir()
        store(loaded_plugins(), turn / "plugins")
        store(task, turn / "task")
        (turn / "progress").touch()
        (turn / "go").touch()
        self._wait_for(turn, report)
        outcomes = [fetch(turn / f"outcome-{worker}") for worker in range(self.count)]
        shutil.rmtree(turn, ignore_errors=True)  # what is mapped stays readable
        self._is_idle = True
        return outcomes

    def _command(self, mpiexec: str, log: int) -> Command:
        program = [sys.executable, "-m", __name__, str(self.folder), str(self.count), self.module]
        search_path = os.pathsep.join(filter(None, sys.path))
        return Command(
            [mpiexec, "-n", str(self.count), *program],
            environment={**ENVIRONMENT, **environment_outside_job(), "PYTHONPATH": search_path},
            stdout=log,
            stderr=subprocess.STDOUT,
            is_detached=True,
            scratch=self.folder,
        )

    def _wait_for(self, turn: Path, report: Report) -> None:
        """Pass on progress until every worker is done, or raise what stopped one."""
        began = time.monotonic()
        with (turn / "progress").open() as progress:
            while not (turn / "done").exists():
                if line := progress.readline():
                    report(*map(float, line.split()))
                has_ended = self.launcher.has_replied(POLL_S + pause_s(began))
                for failure in sorted(self.folder.glob("failure-*")):
                    raise pickle.loads(failure.read_bytes())
                if has_ended:
                    raise self._stopped(self.launcher.wait().returncode)
                if time.monotonic() > began + START_S and not (self.folder / "started").exists():
                    raise self._stopped(None)

    def _stopped(self, status: int | None) -> PdesError:
        lines = (self.folder / "log").read_text(errors="replace").splitlines()
        output = "\n".join(lines[-20:]).strip()
        if (self.folder / "started").exists():
            return PdesError(f"a worker stopped before the end (status {status}):\n{output}")
        limit = f" in {START_S} s" if status is None else ""
        return NoWorkersError(f"{self.mpiexec} could not start the workers{limit}:\n{output}")


@contextmanager
def head_start(workers: object) -> Iterator[LocalWorkers | None]:
    """If the user has asked for workers, let them start while this process prepares their job.

    If that is one worker, it is this process, which then ignores any launcher.
    """
    is_wanted = isinstance(workers, int) and 1 < workers <= min(usable_cores(), MAX_WORKERS)
    if is_wanted and launched()[0] == 1 and find_mpiexec():
        with LocalWorkers(cast(int, workers), "pdes.run.running") as local_workers:
            yield local_workers
    else:
        with taking_part(is_alone=True) if workers == 1 else nullcontext():
            yield None


def _work(folder: Path, count: int, module: str) -> None:
    try:
        end_with_lifeline(folder / "lifeline")
        # Hydra does not notice the death of its own proxy while the workers live.
        orphaned = PdesError("a worker stopped before the end, because its launcher died")
        when_orphaned(os.getppid(), partial(_fail, folder, orphaned))
        import_module(module)
        world = launched_world(count)
        (folder / "started").touch()
        for turn in _turns(folder):
            _take_turn(turn, world)
    except (PdesError, MemoryError) as error:
        _fail(folder, error)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)


def _fail(folder: Path, error: Exception) -> NoReturn:
    """Tell the parent, which ends all the workers, even one whose kernel waits for this one."""
    try:
        draft = folder / f"partial-{os.getpid()}"
        draft.write_bytes(pickle.dumps(error))
        draft.rename(folder / f"failure-{os.getpid()}")
    finally:
        os._exit(1)  # MPI_Finalize would wait for the others


def _turns(folder: Path) -> Iterator[Path]:
    """The folder of each task, once it is ready."""
    for number in itertools.count():
        turn, began = folder / f"turn-{number}", time.monotonic()
        while not (turn / "go").exists():
            if (folder / "stop").exists():
                return
            time.sleep(POLL_S + pause_s(began))
        yield turn


def _take_turn(turn: Path, world: "Intracomm") -> None:
    load_plugins(fetch(turn / "plugins"))  # the task may hold objects of their classes
    with (turn / "progress").open("a", buffering=1) as progress:
        outcome = fetch(turn / "task")(world, partial(print, file=progress))
    store(outcome, turn / f"outcome-{world.rank}")
    world.Barrier()
    if world.rank == 0:
        (turn / "done").touch()


if __name__ == "__main__":
    spare_the_collector()
    _work(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
