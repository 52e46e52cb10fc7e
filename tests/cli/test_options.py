"""Each option of each command changes a suitable run, or is refused."""

import argparse
import csv
import json
import re
import shlex
from contextlib import suppress
from itertools import product
from pathlib import Path

import pytest

from pdes.cli import COMMANDS, build_parser

FILES = {
    "m.yaml": """
extends: fat-tree
node: {ranks: 1, sockets: 1}
network: {down: [4, 4], up: [1, 2]}
""",
    "app.py": """
def build(job, size: int = 100_000):
    job.compute(job.random.uniform(1e-6, 2e-6, job.ranks) * job.ranks_per_node)
    job.compute(1e-6 * job.machine.node.sockets)
    with job.repeat(8):
        job.exchange((job.rank + job.ranks // 2) % job.ranks, size)
""",
    "steps.py": """
def build(job, efficiency: float = 0.5, step_time: float = 1e-4, flops: float = 1e9):
    job.compute(flops=flops / efficiency / job.ranks)
    job.compute(step_time)
""",
    "runs.csv": "ranks,runtime_s\n2,0.011\n4,0.006\n8,0.0035\n",
    "plugin.py": "raise ValueError('it was loaded')",
    "table.csv": "ranks,runtime_s,compute_s,merit\n8,2,1,5\n16,3,1,7\n32,5,1,8\n",
    "measured.csv": "ranks,runtime_s\n8,2.5\n",
    "times.csv": "bytes,time_us,slow_us\n8,2,4\n1024,2.2,4.4\n65536,9,18\n1048576,99,198\n",
}
MODEL = {
    "--ranks": "12",
    "--ranks-per-node": "2",
    "--param": "size=7",
    "--set": "network.link.latency=9us",
    "--fidelity": "analytic",
    "--seed": "5",
    "--allocation": "random",
    "--mapping": "random",
    "--plugin": "plugin.py",
}
CONVERSION = {
    "--ranks": "4",
    "--ranks-per-node": "2",
    "--machine": "bluegene-l",
    "--seed": "5",
    "--param": "size=7",
}
JOB = "m.yaml app.py"
RUN, MAP, JOBS = (f"{command} {JOB} --json" for command in ("run", "map", "jobs"))
CONVERT = "convert app.py --ranks 8 -o out"
CALIBRATE = "calibrate m.yaml times.csv --column time_us -o out"
SATURATE = "saturate m.yaml -p packets=40 --workers 1"
SPLITS = "splits selene -p layers=2 -p hidden=256 -p vocab=64 -p seq=16 -p global_batch=2 -p cp=1"
# A command line, and the options to add to it one at a time, with their values.
CASES = {
    **{f"{line} --ranks 8": MODEL for line in (RUN, MAP, JOBS, f"sweep {JOB}")},
    **{f"{line} --nodes 8": {"--nodes": "4", "--workers": "2"} for line in (RUN, MAP, JOBS)},
    **{f"{line} --ranks 8 --workers 2": {"--sync": "conservative"} for line in (RUN, MAP, JOBS)},
    f"run {JOB} --ranks 8": {"--json": "", "--sensitivity": "", "--critical-path": ""}
    | dict.fromkeys(("--report", "--timeline", "--links"), "out"),
    f"run {JOB} --ranks 8 --report out": {"--sensitivity": ""},
    f"jobs {JOB} --ranks 8": {"--json": ""},
    f"map {JOB} --ranks 8": {
        "--json": "",
        "--hosts": "n[1-3]",
        "--distances": "table.csv",
        "--format": "openmpi",
        "--output": "out",
    },
    f"map {JOB} --ranks 8 --hosts n[1-8] -o out": {"--format": "openmpi"},
    f"sweep {JOB} --nodes 8": {
        "--nodes": "4",
        "--vary": "size=1,2",
        "--scaling": "weak",
        "--critical-path": "",
        "--plot": "out.svg",
        "--json": "",
        "--output": "out",
    },
    **{
        f"plot table.csv --kind {kind} -o out.svg": {
            "--measured": "measured.csv",
            "--x": "merit",
            "--y": "merit",
            "--scaling": "strong",
            "--title": "Mine",
        }
        for kind in ("scaling", "efficiency", "breakdown")
    },
    "plot table.csv -o out.svg": {"--kind": "efficiency", "--output": "out.pdf"},
    "list": {"--json": ""},
    **{
        f"show {name}": {"--set": MODEL["--set"], "--plugin": "plugin.py", "--json": ""}
        for name in ("m.yaml", "halo", "fft-64")
    },
    f"{CONVERT} -p size=5": {"--output": "out2"},
    **{line: CONVERSION for line in (CONVERT, "convert fft-64 -o out")},
    "extrapolate kmc-64 --ranks 128 --scaling weak -o out": {
        "--ranks": "256",
        "--scaling": "strong",
        "--grid": "2x8x8",
        "--steps": "3",
        "--output": "out2",
    },
    CALIBRATE: {
        "--output": "out2",
        "--set": "network.link.bandwidth=1GB/s",
        "--path": "node",
        "--buffer": "gpu",
        "--op": "allreduce",
        "--column": "slow_us",
    },
    f"{CALIBRATE} --op allreduce --ranks 2": {"--ranks": "4", "--ranks-per-node": "2"},
    "calibrate m.yaml runs.csv --app steps.py -o out": {
        "--app": "halo",
        "--fit": "step_time",
        "--param": "flops=2e9",
    },
    f"{SATURATE} --nodes 8": {"--nodes": "4", "--json": "", "--output": "out"},
    f"{SATURATE} --ranks 8 --json": MODEL | {"--param": "packets=30", "--vary": "seed=1,2"},
    f"{SPLITS} --nodes 1 --top 1": {"--nodes": "2", "--json": "", "--all": "", "--top": "2"},
    # The seed needs something random to change.
    f"{SPLITS} --ranks 4 --ranks-per-node 1 --top 1 --json --allocation random": MODEL
    | {"--ranks": "2", "--param": "seq=32", "--allocation": "compact"},
}
# A sweep's --workers and --sync never change a row, and --local measures this host.
TESTED_ELSEWHERE = {("sweep", "--workers"), ("sweep", "--sync"), ("calibrate", "--local")}
# It shows only in a run that is long enough to fast-forward.
TESTED_ELSEWHERE |= {(command, "--every-step") for command in ("run", "sweep", "map", "jobs")}
# tests/study/test_saturation.py and test_splits.py have these.
TESTED_ELSEWHERE |= set(product(("saturate", "splits"), ("--every-step", "--workers", "--sync")))
# tests/study/design has these.
TESTED_ELSEWHERE |= set(product(["design"], ("--every-design", "--workers", "--json", "--output")))


def without_clock(text):
    """An output without the time that it took, or the echo of its inputs."""
    with suppress(ValueError, KeyError, TypeError):
        result = json.loads(text)
        engine = result["engine"]
        facts = [engine[key] for key in ("events", "workers", "sync")]
        return result["digest"], *facts, result.get("jobs"), result.get("before")
    if text.startswith("machine,workload"):
        names, *rows = csv.reader(text.splitlines())
        return [[row[names.index(name)] for name in ("digest", "events", "sites")] for row in rows]
    return re.sub(r"events in [\d.]+ s", "", text)


def outcome_of(cli, line):
    done = cli(*shlex.split(line))
    files = {}
    for path in Path().glob("out*"):
        files[path.name] = path.read_bytes()
        path.unlink()
    return done.status, without_clock(done.out), files


@pytest.mark.parametrize("line", CASES)
def test_each_option_has_an_effect_or_is_refused(cli, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    status, printed, files = outcome_of(cli, line)
    assert status == 0, cli(*shlex.split(line)).err
    ignored = []
    for option, value in CASES[line].items():
        status, now_printed, now_files = outcome_of(cli, f"{line} {option} {value}")
        # If the command writes a file, that is what has to change.
        is_changed = now_files != files if files else (now_printed, now_files) != (printed, files)
        if not (status == 2 or status == 0 and is_changed):
            ignored.append((option, status))
    assert not ignored


@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "record"])
def test_every_option_has_a_case(command):
    actions = build_parser(command)._actions
    (commands,) = (one for one in actions if isinstance(one, argparse._SubParsersAction))
    options = {
        one.option_strings[-1] for one in commands.choices[command]._actions if one.option_strings
    }
    tested = {option for line in CASES if line.split()[0] == command for option in CASES[line]}
    elsewhere = {option for name, option in TESTED_ELSEWHERE if name == command}
    assert options - tested - elsewhere == {"--help"}
