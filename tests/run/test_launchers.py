"""Runs that a launcher, or a batch system, has started."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from collections import defaultdict

import pytest

import pdes
from pdes.run import job_step
from pdes.run.launcher import find_mpiexec

PDES = [sys.executable, "-m", "pdes"]
STEP = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
SHELL = {**STEP, "SLURM_PTY_PORT": "1"}


def launch(*commands, options=()):
    """One task for each command."""
    words = [word for command in commands for word in (":", "-n", "1", *command)][1:]
    command = [find_mpiexec(), *options, *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def set_variables(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, (1, 0)),  # a batch script
        (STEP, (4, 0)),
        (SHELL, (1, 0)),
        ({**SHELL, "PMI_SIZE": "4", "PMI_RANK": "0"}, (1, 0)),
        ({**SHELL, "PMIX_RANK": "0"}, (1, 0)),
        ({**SHELL, "SLURM_PROCID": "2"}, (4, 2)),
        ({**SHELL, "PMI_SIZE": "2", "PMI_RANK": "1", "MPI_LOCALNRANKS": "2"}, (2, 1)),
        ({**SHELL, "OMPI_COMM_WORLD_SIZE": "3", "OMPI_COMM_WORLD_RANK": "2"}, (3, 2)),
        ({**STEP, "PMI_ID": "1"}, None),
        ({"PALS_RANKID": "1", "PMI_RANK": "1"}, None),
        ({"PMIX_RANK": "1"}, None),
        ({"PMI_SIZE": ""}, (1, 0)),
    ],
)
def test_the_innermost_launcher_counts(monkeypatch, variables, place):
    set_variables(monkeypatch, variables)
    monkeypatch.setattr(job_step, "_ancestors", lambda: ["bash"])
    assert job_step.place_in_step() == place


@pytest.mark.parametrize(("has_terminal", "place"), [(True, (1, 0)), (False, (4, 0))])
def test_a_step_that_an_interactive_shell_started_is_joined(monkeypatch, has_terminal, place):
    set_variables(monkeypatch, SHELL)
    monkeypatch.setattr(job_step, "_ancestors", lambda: ["bash", "slurmstepd"])
    monkeypatch.setattr(job_step, "_has_terminal", lambda: has_terminal)
    assert job_step.place_in_step() == place


def test_workers_stay_on_this_host_in_an_interactive_job(torus, monkeypatch):
    """The job's hosts do not exist, and neither does the `srun` that would reach them."""
    job = {"SLURM_JOBID": "7", "SLURM_NODELIST": "n[1-2].invalid", "SLURM_NNODES": "2"}
    job |= {"SLURM_TASKS_PER_NODE": "1(x2)", "HYDRA_BOOTSTRAP": "slurm"}
    set_variables(monkeypatch, SHELL | job)
    assert not job.keys() & job_step.environment_outside_job().keys()
    assert pdes.simulate(torus, "halo", ranks=8, workers=2).engine.processes == 2


def test_each_task_of_a_farm_has_its_own_result(cli, torus, tmp_path, monkeypatch):
    set_variables(monkeypatch, {**STEP, "SLURM_PROCID": "2"})
    job = torus, "halo", "--ranks=8", "--workers=1"
    done = cli("run", *job, "--json", "--links", tmp_path / "links.csv")
    assert json.loads(done.out)["ranks"] == 8
    assert cli("sweep", *job, "-o", tmp_path / "table.csv").status == 0
    assert {path.name for path in tmp_path.iterdir()} == {"links.csv", "table.csv"}
    assert "stpes" in cli("run", *job, "-p", "stpes=1").err
    assert "absent" in cli("show", "absent").err
    assert len(pdes.sweep(torus, "halo", ranks=[8], workers=1)) == 1


def test_a_launcher_that_gives_no_size_runs_one_job(torus):
    version = subprocess.run([find_mpiexec(), "--version"], capture_output=True, text=True)
    if "HYDRA" not in version.stdout:
        pytest.skip("-pmi-port is an option of Hydra")
    command = [*PDES, "run", torus, "halo", "--ranks=64", "--json"]
    done = launch(command, command, options=["-pmi-port"])
    assert json.loads(done.stdout)["engine"]["processes"] == 2


def test_tasks_with_different_commands_are_refused(torus):
    done = launch(*([*PDES, "run", torus, "halo", f"--ranks={ranks}"] for ranks in (8, 64)))
    assert done.returncode == 2
    assert done.stderr.count("other options or files than task 0") == 1


def test_a_script_whose_task_leaves_between_runs_does_not_hang(torus):
    script = f"""
import sys, pdes
pdes.simulate({os.fspath(torus)!r}, "halo", ranks=8)
if sys.argv[1] == "stays":
    pdes.simulate({os.fspath(torus)!r}, "halo", ranks=8)
"""
    done = launch(*([sys.executable, "-c", script, word] for word in ("stays", "leaves")))
    assert done.returncode
    assert "ended before the others" in done.stderr


# Each task runs this, and then some lines of a test. Its arguments are its host and its number.
SCRIPT = """
import json, os, socket, sys, tempfile
import pdes

host, task = sys.argv[1], int(sys.argv[2])
socket.gethostname = lambda: host

def note(name, value=None):
    with open(f"{name}-{sys.argv[2]}.json", "w") as file:
        json.dump(value, file)

def simulate(build, **choices):
    return pdes.simulate("torus.yaml", build, **{"ranks": 16} | choices)
"""


@pytest.fixture
def on_hosts(torus, tmp_path, monkeypatch):
    """Runs lines in a task on each of some made-up hosts. Gives their notes, by name and task."""
    shutil.copy(torus, tmp_path / "torus.yaml")
    (tmp_path / "scratch").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))

    def run(hosts, lines, succeeds=True):
        (tmp_path / "script.py").write_text(SCRIPT + textwrap.dedent(lines))
        done = launch(*([sys.executable, "script.py", h, str(n)] for n, h in enumerate(hosts)))
        assert (done.returncode == 0) == succeeds, done.stderr
        assert not [*tmp_path.glob("scratch/pdes-*")]
        notes = defaultdict(dict)
        for path in tmp_path.glob("*.json"):
            name, task = path.stem.split("-")
            notes[name][int(task)] = json.loads(path.read_text())
        return notes

    return run


def test_one_task_of_each_host_builds_and_only_the_root_assembles(on_hosts):
    notes = on_hosts(
        "abab",
        """
        from pdes.common import mapped_pickles
        from pdes.run import skipping

        mapped_pickles.LEAST_MAPPED_BYTES = 0
        assemble = skipping.assemble
        skipping.assemble = lambda *given: note("assembled") or assemble(*given)

        def build(job):
            note("built")
            job.exchange(job.grid(2).neighbours(), 100 + job.rank)

        result = simulate(build)
        note("result", [result.digest, result.engine.processes, result.details.finish_s.tolist()])
        address = result.details.scenario.program.rows.ctypes.data
        for line in open("/proc/self/maps") if os.path.exists("/proc/self") else ():
            start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
            if start <= address < end:
                note("file", line.split()[5:])
        """,
    )
    assert notes["built"].keys() == {0, 1}
    assert notes["assembled"].keys() == {0}
    alone = pdes.simulate(
        "torus.yaml", lambda job: job.exchange(job.grid(2).neighbours(), 100 + job.rank), ranks=16
    )
    assert notes["result"] == dict.fromkeys(
        range(4), [alone.digest, 4, alone.details.finish_s.tolist()]
    )
    if files := notes["file"]:
        assert files[0] == files[2] != files[1] == files[3]
        assert files[0][-1] == "(deleted)"


def test_all_tasks_follow_fast_forward_and_the_studies_of_several_runs(on_hosts):
    notes = on_hosts(
        "aab",
        """
        from pdes.study.sensitivity import sensitivity

        def outcomes(workers):
            long = simulate("halo", params={"steps": 20_000, "size": 8}, workers=workers)
            job = {"workload": "halo", "ranks": 8, "params": {"steps": 1, "size": 8}}
            jobs = pdes.simulate_jobs("torus.yaml", [job, job], workers=workers)
            advice = pdes.map_ranks("torus.yaml", mapping="random", workers=workers, **job)
            changes = sensitivity(advice.result.details.scenario, workers)
            digests = [each.digest for each in (long, jobs.together, advice.result)]
            return long.simulated_share, digests, advice.host_of_rank, changes

        note("together", outcomes(None))
        if task == 2:
            note("alone", outcomes(1))
        """,
    )
    assert notes["alone"][2][0] < 0.1
    assert notes["together"] == dict.fromkeys(range(3), notes["alone"][2])


def test_every_task_gets_each_error_and_can_go_on(on_hosts):
    notes = on_hosts(
        "aabb",
        """
        def fails_on_b(job):
            assert socket.gethostname() != "b", "no such file here"

        def deadlocks(job):
            job.recv((job.rank + 1) % job.ranks)

        def differs(job):
            job.allreduce(8 * (1 + (task == 3)))

        def error_of(build, **choices):
            try:
                simulate(build, **choices)
            except Exception as error:
                return f"{type(error).__name__}: {error}"

        errors = [*map(error_of, (fails_on_b, deadlocks, differs))]
        errors += [error_of("collective", colour=1), error_of("collective", seed=task)]
        tempfile.tempdir = "absent" if task == 1 else None
        errors.append(error_of("collective"))
        tempfile.tempdir = None
        note("errors", [*errors, error_of(lambda job: job.barrier())])
        """,
    )
    assert notes["errors"] == dict.fromkeys(range(4), notes["errors"][0])
    in_build, deadlock, variable, keyword, seed, folder, none = notes["errors"][0]
    assert in_build.startswith("InputError: task 2, on b:") and "no such file here" in in_build
    assert deadlock.startswith("DeadlockError")
    assert "task 3, on b, has other options" in variable
    assert keyword.startswith("TypeError")
    assert "task 1, on a, has other options" in seed
    assert "task 1, on a" in folder and "absent" in folder
    assert none is None


def test_a_task_that_cannot_see_its_host_s_files_builds_for_itself(on_hosts):
    notes = on_hosts(
        "aa",
        """
        from pdes.run import host_copies

        offer, offered = tempfile.NamedTemporaryFile, set()

        def recorded_offer(**given):
            file = offer(**given)
            offered.add(file.name)
            return file

        tempfile.NamedTemporaryFile = recorded_offer
        host_copies.open = lambda path, mode: open(path if path in offered else "absent", mode)
        note("processes", simulate(lambda job: note("built") or job.barrier()).engine.processes)
        """,
    )
    assert notes["built"].keys() == {0, 1}
    assert notes["processes"] == {0: 2, 1: 2}


def test_a_task_that_is_killed_as_it_builds_ends_the_rest_and_leaves_no_file(on_hosts):
    assert not on_hosts(
        "aa", 'note("result", simulate(lambda job: os.kill(os.getpid(), 9)).digest)', succeeds=False
    )
