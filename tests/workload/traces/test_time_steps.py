"""A short recording, run for more or fewer steps, must send what a recording of that many does."""

from functools import cache

import pytest
from mpi_programs import DATA, MPICH
from trace_writers import write_text

import pdes
from pdes.errors import InputError
from pdes.workload.extrapolate import extrapolate_traces
from pdes.workload.record.launch import record

RECORDED_STEPS = 6


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loops")
    app = MPICH.compile("mpicc", DATA / "loops.c", folder)

    @cache
    def recording(case, steps, ranks=3):
        path = folder / f"{case}-{steps}-{ranks}"
        record(MPICH.launch(ranks, app, case, steps), path, clock="cpu")
        return path

    return recording


def traffic(workload, **params):
    result = pdes.simulate("fat-tree", workload, params=params, workers=1, fidelity="analytic")
    return result.p2p_messages, result.messages


@pytest.mark.parametrize("steps", [1, 20])
@pytest.mark.parametrize(
    "case",
    ["receive ahead", "halo before", "halo after", "output in the first", "output in the last"],
)
def test_an_odd_first_or_last_step_does_not_change_the_count(recorded, case, steps):
    assert traffic(recorded(case, RECORDED_STEPS), steps=steps) == traffic(recorded(case, steps))


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("case", ["dynamics", "thin grid", "unlike halves"])
def test_a_step_may_make_a_call_more_than_once(recorded, case, ranks):
    short, long = (recorded(case, steps, ranks) for steps in (RECORDED_STEPS, 20))
    assert traffic(short, steps=20) == traffic(long)


def test_recordings_of_different_sizes_agree_on_the_step(recorded):
    paths = [recorded("dynamics", RECORDED_STEPS, ranks) for ranks in (2, 3)]
    assert traffic(extrapolate_traces(paths, 10, "weak", {"steps": 20}))[0] == 10 * 4 * 20


def test_a_few_repeated_calls_in_a_long_run_are_no_time_step(tmp_path):
    calls = ["compute 1 s"] * 100 + ["barrier"] + ["allreduce 8 B"] * 4
    lines = ["pdes trace 1", "ranks 2", "rank 0", *calls, "rank 1", *calls]
    with pytest.raises(InputError, match="no time step to repeat"):
        traffic(write_text(tmp_path, "; ".join(lines)), steps=20)
