"""A short recording, run for more or fewer steps, must send what a recording of that many does."""

import sys
from functools import cache
from pathlib import Path
from subprocess import check_call

import pytest

import pdes
from pdes.workload.record.launch import record

SOURCE = Path(__file__).parents[2] / "data" / "record" / "loops.c"
RECORDED_STEPS = 6


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("recording needs Linux")
    folder, tools = tmp_path_factory.mktemp("loops"), Path(sys.executable).parent
    check_call([tools / "mpicc", SOURCE, "-o", folder / "app"])

    @cache
    def recording(case, steps, ranks=3):
        path = folder / f"{case}-{steps}-{ranks}"
        words = tools / "mpiexec", "-n", ranks, folder / "app", case, steps
        record([str(word) for word in words], path, clock="cpu")
        return path

    return recording


def traffic(workload, **params):
    result = pdes.simulate("fat-tree", workload, params=params, workers=1, fidelity="analytic")
    return result.p2p_messages, result.messages


@pytest.mark.parametrize("steps", [1, 20])
@pytest.mark.parametrize(
    "case", ["receive ahead", "halo before", "halo after", "output in the last"]
)
def test_an_odd_first_or_last_step_does_not_change_the_count(recorded, case, steps):
    assert traffic(recorded(case, RECORDED_STEPS), steps=steps) == traffic(recorded(case, steps))
