"""What a command imports, which is most of the time that a short one takes."""

import subprocess
import sys
from pathlib import Path

import pytest

TABLE = Path(__file__).parents[1] / "data/released/0.1.0/sweep.csv"
COMMAND = """
import sys
from pdes import cli
from pdes.run import workers

def report(*_):
    print("imported:", sorted({"numba", "pdes.api"} & set(sys.modules)))
    sys.exit()

workers.head_start = report
report(cli.main(sys.argv[1:]))
"""


@pytest.mark.parametrize(
    "words",
    [
        ["--help"],
        ["plot", TABLE, "-o", "figure.svg"],
        ["record", "-o", "trace", "--", "./absent"],
        ["run", "fat-tree", "halo", "--workers=2"],
    ],
    ids=["help", "plot", "record", "run until its workers start"],
)
def test_the_simulator_is_not_imported(tmp_path, words):
    command = [sys.executable, "-c", COMMAND, *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.endswith("imported: []\n")


def test_a_run_imports_neither_trace_readers_nor_fast_forward():
    script = "import sys, pdes; pdes.simulate('fat-tree', 'pingpong', ranks=2); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pdes.workload.traces", "pdes.run.skipping.loops", "pandas"} & set(modules)
