"""Real MPI processes."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import stopping

import pdes
from pdes.run import launcher as workers
from pdes.run import running as run
from pdes.run import workers as workers_module

COMMAND = [sys.executable, "-m", "pdes", "run"]
LONG_RUN = [*COMMAND, "bluegene-l", "halo", "--ranks=512", "-p", "steps=10000000", "--workers=2"]
LONG_RUN += ["--every-step"]
needs_proc = pytest.mark.skipif(not Path("/proc/self").exists(), reason="reads /proc")


@pytest.mark.parametrize(
    ("machine", "fidelity", "count", "sync"),
    [
        ("bluegene-l", "train", 2, "optimistic"),
        ("bluegene-l", "packet", 3, "optimistic"),
        ("fat-tree", "train", 4, "optimistic"),
        ("fat-tree", "packet", 2, "conservative"),
    ],
)
def test_processes_agree_with_one_worker(machine, fidelity, count, sync):
    job = {"nodes": 32, "ranks_per_node": 1, "fidelity": fidelity}
    job["params"] = {"steps": 2, "size": 10_000}
    alone = pdes.simulate(machine, "halo", workers=1, **job)
    together = pdes.simulate(machine, "halo", workers=count, sync=sync, **job)
    assert together.digest == alone.digest
    assert together.engine.processes == count
    assert (together.engine.rolled_back > 0) == (sync == "optimistic")


def test_the_command_joins_a_launcher(torus):
    command = [workers.find_mpiexec(), "-n", "2", *COMMAND, torus, "halo", "--ranks=64", "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert result["engine"]["processes"] == 2
    assert result["digest"] == pdes.simulate(torus, "halo", ranks=64).digest


@pytest.mark.parametrize("failing", [{0}, {1}, {0, 1}])
def test_bad_input_in_any_of_a_launcher_s_tasks_ends_all_with_one_message(torus, failing):
    first, second = (
        ["-n", "1", *COMMAND, "absent.yaml" if task in failing else torus, "halo", "--ranks=8"]
        for task in range(2)
    )
    command = [workers.find_mpiexec(), *first, ":", *second]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 2
    assert done.stderr.count("absent.yaml") == 1
    assert ("task 1, on" in done.stderr) == (failing == {1})


def test_a_launcher_that_mpi_does_not_know_is_an_error(torus):
    environment = {**os.environ, "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
    command = [*COMMAND, torus, "halo", "--ranks=8"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "started 4 tasks, but MPI sees 1" in done.stderr


def test_workers_must_match_the_launcher(torus, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "4")
    with pytest.raises(pdes.InputError, match="2 workers .* launcher started 4"):
        pdes.simulate(torus, "halo", ranks=8, workers=2)


def test_without_mpi_one_worker_runs_and_two_say_what_to_install(torus, monkeypatch):
    monkeypatch.setattr(workers.shutil, "which", lambda *_, **__: None)
    assert pdes.simulate(torus, "halo", ranks=8).engine.workers == 1
    with pytest.raises(pdes.InputError, match="pip install mpich"):
        pdes.simulate(torus, "halo", ranks=8, workers=2)


def test_the_default_takes_cores_only_where_they_pay(torus, monkeypatch):
    monkeypatch.setattr(run, "EVENTS_PER_WORKER", 1e5)
    monkeypatch.setattr(run, "idle_cores", lambda: 2)

    def workers_for(steps, **options):
        def build(job):
            with job.repeat(steps):
                job.exchange(job.grid(3).neighbours(), 8)

        options |= {"ranks": 2048, "overrides": {"network.shape": [16, 16, 8]}}
        return pdes.simulate(torus, build, **options).engine.processes

    assert workers_for(12) == 2
    assert workers_for(2) == 1  # too little work
    assert workers_for(40, ranks_per_node=2048) == 1  # a node cannot be split
    monkeypatch.setattr(workers.shutil, "which", lambda *_, **__: "false")  # a broken launcher
    assert workers_for(12) == 1


def test_workers_that_started_early_end_with_a_job_that_is_refused(torus, tmp_path, monkeypatch):
    monkeypatch.setattr(workers_module, "usable_cores", lambda: 2)
    monkeypatch.setattr(workers_module.tempfile, "tempdir", str(tmp_path))
    with pytest.raises(pdes.InputError, match="no parameter"):
        pdes.simulate(torus, "halo", ranks=8, params={"colour": 1}, workers=2)
    assert not [*tmp_path.iterdir()]
    wait_until(lambda: not workers_under(tmp_path))


def rank_and_process(number, world, report):
    report(number, 0)
    if number < 0 and world.rank == 1:
        raise pdes.InputError("one worker failed")
    return number + world.allreduce(world.rank), os.getpid()


def test_workers_take_tasks_in_turn_until_one_fails():
    with workers_module.LocalWorkers(2, "pdes") as started:
        turns = [started.run(partial(rank_and_process, n), lambda *_: None) for n in range(3)]
        assert [[total for total, _ in turn] for turn in turns] == [[1, 1], [2, 2], [3, 3]]
        assert len({process for turn in turns for _, process in turn}) == 2
        with pytest.raises(pdes.InputError, match="one worker failed"):
            started.run(partial(rank_and_process, -1), lambda *_: None)
        with pytest.raises(pdes.PdesError, match="have stopped"):
            started.run(partial(rank_and_process, 0), lambda *_: None)


def test_several_jobs_run_on_workers(cli):
    command = "jobs", "fat-tree", "halo --nodes 2", "halo --nodes 2"
    together = cli(*command, "--workers=2")
    assert "Slowdown" in together.out
    assert together.out == cli(*command, "--workers=1").out


@needs_proc
@pytest.mark.parametrize("seed", range(3))
def test_a_run_that_is_stopped_at_a_random_moment_leaves_no_process(seed):
    trial = stopping.trial(seed, latest_s=2, patience_s=60)
    assert trial.has_ended
    assert not trial.survivors


def workers_under(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words = (process / "cmdline").read_text().split("\0")
        except OSError:
            continue
        if words[1:3] == ["-m", workers_module.__name__] and words[3].startswith(str(folder)):
            found.append(int(process.name))
    return found


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@needs_proc
@pytest.mark.parametrize(
    ("victim", "how", "status", "message"),
    [
        ("parent", signal.SIGINT, 130, "interrupted"),
        ("parent", signal.SIGKILL, -signal.SIGKILL, ""),
        ("worker", signal.SIGKILL, 1, "a worker stopped before the end"),
    ],
)
def test_no_worker_is_left_behind(tmp_path, victim, how, status, message):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        LONG_RUN,
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        try:
            wait_until(lambda: len(workers_under(tmp_path)) == 2 and [*tmp_path.glob("*/started")])
            os.kill(parent.pid if victim == "parent" else workers_under(tmp_path)[-1], how)
            errors = parent.communicate(timeout=120)[1]
            wait_until(lambda: not workers_under(tmp_path))
        finally:
            parent.kill()
    assert parent.returncode == status
    assert message in errors
    assert "Traceback" not in errors


@needs_proc
@pytest.mark.parametrize("generations", [1, 2])
def test_the_death_of_a_process_above_the_workers_ends_the_run(tmp_path, generations):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(LONG_RUN, env=environment) as parent:
        try:
            wait_until(lambda: len(workers_under(tmp_path)) == 2 and [*tmp_path.glob("*/started")])
            # Once in the event loop, a worker may be waiting for one that has already ended.
            wait_until(lambda: any(path.read_text() for path in tmp_path.glob("*/*/progress")))
            victim = workers_under(tmp_path)[0]
            for _ in range(generations):
                victim = int(Path(f"/proc/{victim}/stat").read_text().rpartition(")")[2].split()[1])
            os.kill(victim, signal.SIGKILL)
            assert parent.wait(60) == 1
            wait_until(lambda: not workers_under(tmp_path))
        finally:
            parent.kill()
