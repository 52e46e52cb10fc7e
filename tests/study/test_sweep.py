"""Sweeps: what they run, what they write, and how they stop and resume."""

import csv
import json
import os
import subprocess
import sys
import time
from contextlib import closing

import pandas as pd
import pytest

import pdes
from pdes.cli.sweep import split_values
from pdes.common import locks
from pdes.run.launcher import find_mpiexec
from pdes.study import sweep as sweep_module
from pdes.study.sweep import kept_points
from pdes.study.sweep import point as point_module
from pdes.study.sweep.process_pools import Failure, LocalPool
from pdes.study.table import BREAKDOWN, read_table

APP = """
import pdes

def build(job, *, seconds: float = 1.0, unused: int = 0):
    job.compute(seconds=seconds * {factor})
"""
ENGINE_TIME = "wall_s"


@pytest.fixture
def app(tmp_path):
    path = tmp_path / "app.py"
    path.write_text(APP.format(factor=1))
    return path


@pytest.fixture
def output(tmp_path):
    return tmp_path / "r.csv"


@pytest.fixture
def runs(monkeypatch, tmp_path):
    """Gives the process id of each run so far."""
    log, run = tmp_path / "runs", pdes.api.run
    log.touch()

    def logged(scenario, **keywords):
        with log.open("a") as file:
            print(os.getpid(), file=file)
        return run(scenario, **keywords)

    monkeypatch.setattr(point_module.api, "run", logged)
    return lambda: log.read_text().split()


def same_tables(first, second):
    tables = (
        read_table(path).drop(columns=[ENGINE_TIME, "fingerprint"]) for path in (first, second)
    )
    pd.testing.assert_frame_equal(*tables)


def test_each_row_is_what_a_single_run_gives(torus, fat_tree):
    table = pdes.sweep([torus, fat_tree], "halo", ranks=[8, 64], params={"steps": 1})
    assert table[["machine", "ranks"]].values.tolist() == [
        [name, ranks] for name in ("torus-8", "fat-tree-256") for ranks in (8, 64)
    ]
    alone = pdes.simulate(fat_tree, "halo", ranks=64, params={"steps": 1}, workers=1)
    row = table.iloc[-1]
    assert (row.runtime_s, row.digest, row.bytes) == (alone.runtime_s, alone.digest, alone.bytes)
    assert row[list(BREAKDOWN)].sum() == pytest.approx(row.runtime_s)
    assert json.loads(row.params)["steps"] == 1


def test_machine_keys_parameters_and_options_vary(cli, torus, output):
    varied = ["network.link.latency=1us,2us", "size=0,175", "mapping=block,cyclic"]
    words = [word for text in varied for word in ("--vary", text)]
    status, out, err = cli("sweep", torus, "pingpong", *words, "-o", output)
    assert status == 0 and f"Wrote {output}" in out
    times = read_table(output).groupby(["network.link.latency", "size"])["runtime_s"].mean()
    assert times.tolist() == pytest.approx([2e-6, 4e-6, 4e-6, 6e-6], rel=1e-5)
    assert "Varying mapping changes nothing" in err and "Varying size" not in err


def test_without_a_file_the_table_goes_to_standard_output(cli, torus, app):
    words = "sweep", torus, app, "--ranks", 2, "--vary", "seconds=1..2"
    assert [row["runtime_s"] for row in csv.DictReader(cli(*words).out.splitlines())] == [
        "1.0",
        "2.0",
    ]
    assert [row["runtime_s"] for row in json.loads(cli(*words, "--json").out)] == [1, 2]


def test_a_function_from_a_notebook_can_be_swept(torus):
    def build(job, *, seconds: float = 1.0):
        job.compute(seconds=seconds)

    table = pdes.sweep(torus, build, ranks=2, vary={"seconds": [1, 3]})
    assert table.runtime_s.tolist() == [1, 3]


def test_routing_rules_are_compared_packet_by_packet(torus):
    vary = {"network.routing": ["dimension-order", "adaptive"]}
    keywords = {"ranks": 64, "params": {"op": "alltoall", "size": 512}, "vary": vary}
    assert set(pdes.sweep(torus, "collective", **keywords).fidelity) == {"packet"}
    assert set(pdes.sweep(torus, "collective", fidelity="train", **keywords).fidelity) == {"train"}


def test_one_bad_point_stops_the_sweep_before_any_runs(cli, torus, app, output, runs):
    status, _, err = cli("sweep", torus, app, "--ranks", "8,64,1024", "-o", output)
    assert status == 2 and "ranks=1024: " in err
    assert not runs() and not output.exists()


def test_a_point_too_large_for_memory_is_refused(monkeypatch, torus, app):
    monkeypatch.setattr(sweep_module, "available_bytes", lambda: 1000)
    with pytest.raises(pdes.InputError, match="needs about .* of memory, and there is 1 kB"):
        pdes.sweep(torus, app, ranks=8)


def test_a_failing_point_is_reported_and_the_rest_go_on(cli, torus, tmp_path, output, runs):
    app = tmp_path / "stuck.py"
    app.write_text(
        "def build(job):\n    if job.ranks == 4:\n        job.recv((job.rank + 1) % 4)\n"
    )
    for expected_runs in (3, 4):  # the second time, only the failure is tried again
        status, _, err = cli("sweep", torus, app, "--ranks", "2,4,8", "-o", output)
        assert status == 1 and "ranks=4 failed" in err
        assert len(runs()) == expected_runs
    table = read_table(output)
    assert table.runtime_s.isna().tolist() == [False, True, False]
    assert "deadlock" in table.error[1].lower()


def test_a_hundred_points_start_one_process_a_core(torus, app, runs):
    table = pdes.sweep(torus, app, ranks=2, vary={"seconds": range(1, 101)}, workers=2)
    assert table.runtime_s.tolist() == list(range(1, 101))
    assert len(runs()) == 100 and len(set(runs())) == 2


COUNTED_APP = """
def build(job, *, seconds: float = 1.0):
    with open(__file__ + ".log", "a") as log:
        print(seconds, file=log)
    job.compute(seconds=seconds)
"""


@pytest.mark.parametrize("room_bytes, builds", [(kept_points.ROOM_BYTES, 5), (0, 10)])
def test_a_point_is_prepared_once_if_there_is_room(torus, app, monkeypatch, room_bytes, builds):
    monkeypatch.setattr(kept_points, "ROOM_BYTES", room_bytes)
    app.write_text(COUNTED_APP)
    table = pdes.sweep(torus, app, ranks=2, vary={"seconds": range(1, 6)}, workers=1)
    assert table.runtime_s.tolist() == [1, 2, 3, 4, 5]
    assert len(app.with_name("app.py.log").read_text().split()) == builds


def test_an_edit_that_keeps_a_file_s_size_and_time_is_seen(torus, app, tmp_path):
    machine = tmp_path / "m.yaml"
    for slowness, factor in ((2, 1), (3, 1), (3, 2)):
        machine.write_text(
            f"extends: {torus}\nnode: {{slow: [{{nodes: [0], factor: {slowness}}}]}}"
        )
        app.write_text(APP.format(factor=factor))
        for path in (machine, app):
            os.utime(path, (0, 0))
        assert pdes.sweep(machine, app, ranks=2).runtime_s[0] == slowness * factor


# Stalls at the fourth point, so that the kill always comes half way.
STALLING = """
import sys, time
from pdes import api, cli
run, done = api.run, []
def stalling(scenario, **keywords):
    done.append(time.sleep(600 * (len(done) == 3)))
    return run(scenario, **keywords)
api.run = stalling
cli.main(sys.argv[1:])
"""


def test_a_killed_sweep_resumes_to_the_same_table(cli, torus, tmp_path, output, runs, monkeypatch):
    monkeypatch.setattr(locks, "TAKEOVER_S", 0.5)
    words = ["sweep", str(torus), "halo", "--ranks", "8,27", "--vary", "steps=1..3", "--workers=1"]
    command = [sys.executable, "-c", STALLING, *words, "-o", output]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as killed:
        assert any(line.startswith("[3/6]") for line in killed.stderr)
        status, _, err = cli(*words, "-o", output)
        killed.kill()
        killed.stderr.read()  # ends only when its worker has gone too
    assert status == 2 and "another sweep is writing" in err
    assert len(read_table(output)) == 3
    assert cli(*words, "-o", output).status == 0
    assert len(runs()) == 3
    assert cli(*words, "-o", tmp_path / "unbroken.csv").status == 0
    same_tables(output, tmp_path / "unbroken.csv")


def test_a_wider_sweep_runs_only_its_new_points(torus, app, output, runs):
    pdes.sweep(torus, app, ranks=[2, 4], output=output)
    assert pdes.sweep(torus, app, ranks=[2, 3, 4], output=output).ranks.tolist() == [2, 3, 4]
    assert len(runs()) == 3
    assert [path.name for path in output.parent.glob("*r.*")] == ["r.csv"]


@pytest.mark.parametrize("edited", ["app", "machine"])
def test_changed_inputs_never_reuse_a_row_and_the_old_table_is_kept(torus, app, output, edited):
    machine = output.with_name("m.yaml")
    machine.write_text(f"extends: {torus}\n")
    assert pdes.sweep(machine, app, ranks=2, output=output).runtime_s[0] == 1
    before = output.read_bytes()
    if edited == "app":
        app.write_text(APP.format(factor=2))
    else:
        machine.write_text(f"extends: {torus}\nnode: {{slow: [{{nodes: [0], factor: 2}}]}}\n")
    assert pdes.sweep(machine, app, ranks=2, output=output).runtime_s[0] == 2
    assert output.with_name("r.1.csv").read_bytes() == before


@pytest.mark.parametrize("damage", [lambda t: t[:-30], lambda t: t.replace(",2.0,", ",2.5,")])
def test_a_torn_or_edited_row_is_run_again(torus, app, output, runs, damage):
    keywords = {"ranks": 2, "vary": {"seconds": [1, 2]}, "output": output}
    pdes.sweep(torus, app, **keywords)
    output.write_text(damage(output.read_text()))
    assert pdes.sweep(torus, app, **keywords).runtime_s.tolist() == [1, 2]
    assert len(runs()) == 3


@pytest.mark.parametrize("content", [b"my notes\n", b"ranks,runtime_s\n8,1.5\n", b"\x89PNG\xff"])
def test_an_unrelated_file_is_never_overwritten(cli, torus, app, output, content):
    output.write_bytes(content)
    status, _, err = cli("sweep", torus, app, "--ranks", "2", "-o", output)
    assert status == 2 and "left as it is" in err
    assert output.read_bytes() == content


@pytest.mark.parametrize("name", ['=HYPERLINK("x","y")', "@home, again", "-x", "'=1", "007", "NA"])
def test_names_stay_text(torus, app, output, runs, name):
    machine = pdes.load_machine(torus, {"name": name})
    for _ in range(2):
        assert pdes.sweep(machine, app, ranks=2, output=output).machine[0] == name
    assert len(runs()) == 1 and read_table(output).machine[0] == name
    cells = [cell for row in csv.reader(output.read_text().splitlines()) for cell in row]
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)


def test_a_study_file_has_cases_and_options_replace_its_keys(cli, torus, app, output):
    study = app.with_name("study.yaml")
    study.write_text(
        f"machine: {torus}\nworkload: app.py\nnodes: [64, 512]\n"
        "cases:\n  short: {seconds: 1}\n  long: {seconds: 5}\n"
    )
    assert cli("sweep", study, "--ranks", "2", "-o", output).status == 0
    rows = read_table(output)[["case", "ranks", "runtime_s"]].values.tolist()
    assert rows == [["short", 2, 1], ["long", 2, 5]]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("machine: summit\nrank: [6]\n", "line 2: unknown key rank. Did you mean ranks"),
        ("machine: summit\nranks: 6, 12\n", "line 2: write a list in brackets"),
        ("machine: summit\nranks: [1,024]\n", "line 2: .* without its comma"),
        ("machine: summit\nvary: [n]\n", "line 2: vary should be a section"),
        ("version: 3\n", "reads versions 1 and 2"),
        ("machine: summit\n", "needs a workload"),
        ("extends: summit\n", "not a study file"),
    ],
)
def test_a_bad_study_file_names_the_cause(tmp_path, text, cause):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(pdes.InputError, match=cause):
        pdes.sweep(tmp_path / "study.yaml")


@pytest.mark.parametrize(
    "words, cause",
    [
        ("--ranks 8,8", "the value 8 twice"),
        ("--ranks 8,x", "'x' is not a whole number"),
        ("--ranks 8,,9", "a value is missing"),
        ("--vary steps=1,2 -p steps=3", "both set and varied"),
        ("--vary steps=1,2 --vary steps=3", "one key twice"),
        ("--vary stepz=1,2", "steps"),
        ("--vary steps=1..1000 --vary seed=1..1000", "the limit is 100,000"),
        ("--ranks 8,27 --scaling weak", "for extrapolating traces"),
    ],
)
def test_bad_options_name_the_cause(cli, torus, words, cause):
    status, _, err = cli("sweep", torus, "halo", *words.split())
    assert status == 2 and cause in err


def test_lists_split_only_outside_brackets():
    assert split_values("[8,8,8], [4,4],2..4,1 GB/s", "") == ["[8,8,8]", "[4,4]", *"234", "1 GB/s"]


def test_a_trace_is_extrapolated_only_when_told_how(cli, torus, tmp_path, output):
    trace = tmp_path / "halo.pdes"
    assert cli("convert", "halo", "--ranks", 64, "-p", "steps=1", "-o", trace).status == 0
    words = "sweep", torus, trace, "--ranks", "64,512", "-o", output
    status, _, err = cli(*words)
    assert status == 2 and "--scaling weak" in err
    assert cli(*words, "--scaling", "weak").status == 0
    assert read_table(output).p2p_messages.tolist() == [6 * 64, 6 * 512]


@pytest.mark.skipif(not find_mpiexec(), reason="no MPI")
def test_a_launcher_s_processes_share_the_points(cli, torus, tmp_path, output):
    words = ["sweep", str(torus), "halo", "--ranks", "8,27", "--vary", "steps=1,2"]
    command = [find_mpiexec(), "-n", "3", sys.executable, "-m", "pdes", *words, "-o", output]
    launched = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert launched.returncode == 0 and launched.stdout.count("Wrote") == 1
    assert cli(*words, "-o", tmp_path / "local.csv").status == 0
    same_tables(output, tmp_path / "local.csv")


def test_the_pool_outlives_a_killed_process():
    def task(item):
        return os.kill(os.getpid(), 9) if item == 1 else 6 // item

    with closing(LocalPool(2, 10)) as pool:
        outcomes = dict(pool.run(task, [0, 1, 2, 3], [1] * 4))
    assert "ZeroDivisionError" in outcomes[0].message
    assert outcomes[1] == Failure("its process was killed, perhaps for lack of memory")
    assert (outcomes[2], outcomes[3]) == (3, 2)


def test_the_pool_never_runs_more_than_fits_in_memory():
    def task(_):
        start = time.monotonic()
        time.sleep(0.02)
        return start, time.monotonic()

    needs = [6, 6, 3, 6, 1, 3]
    with closing(LocalPool(4, 10)) as pool:
        spans = dict(pool.run(task, needs, needs))
    for moment, _ in spans.values():
        assert sum(needs[i] for i, (start, end) in spans.items() if start <= moment < end) <= 10
