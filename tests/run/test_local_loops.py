"""A loop that stays within a node is timed once, and the run is as it would have been."""

import pytest

import pdes
from pdes import api
from pdes.run.running import run_here
from pdes.run.skipping import local_loops

COUNTS = ("messages", "bytes", "p2p_messages", "p2p_bytes", "packet_hops")
SLOW = {"node.slow": [{"nodes": [1], "factor": 1.5}]}


@pytest.fixture(autouse=True)
def _even_in_small_jobs(monkeypatch):
    monkeypatch.setattr(local_loops, "LEAST_MESSAGES", 0)


def prepared(app="llm", ranks=32, **options):
    return api.prepare("dgx-h100", app, ranks=ranks, fidelity="analytic", **options)


@pytest.mark.parametrize(
    ("params", "overrides"),
    [
        ({"tp": 8, "pp": 4, "vp": 2, "global_batch": 4}, None),
        ({"tp": 8, "pp": 2, "layers": 7, "sequence_parallel": False}, SLOW),
        ({"tp": 2, "pp": 2, "recompute": "full", "host_time": "1 ms"}, None),
        ({"ep": 8, "experts": 8, "pp": 2, "layers": 8}, None),
    ],
)
def test_it_agrees_with_every_step(params, overrides):
    quick, full = (
        api.run(prepared(params=params, overrides=overrides, every_step=every), workers=1)
        for every in (False, True)
    )
    assert [getattr(quick, name) for name in COUNTS] == [getattr(full, name) for name in COUNTS]
    assert quick.runtime_s == pytest.approx(full.runtime_s, rel=0.005)
    for name, share in full.merit["shares"].items():
        assert quick.merit["shares"][name] == pytest.approx(share, abs=0.005)
    assert quick.simulated_share < 0.7 and quick.skip_error > 0 == full.skip_error


def test_the_last_to_arrive_holds_up_its_team():
    def app(job):
        job.compute(job.rank * 1e-3)
        with job.repeat(10):
            job.compute(1e-3)
            job.allreduce(1 << 20, comm=job.split(job.rank // 4))

    quick, full = (api.run(prepared(app, every_step=every), workers=1) for every in (False, True))
    assert quick.details.finish_s == pytest.approx(full.details.finish_s, rel=1e-3)
    assert quick.simulated_share < 1


@pytest.mark.parametrize(
    "body",
    [
        lambda job, node: job.allreduce(8),
        lambda job, node: job.bcast(8, comm=node),
        lambda job, node: job.allreduce(8, comm=node, gpu=False),
        lambda job, node: job.exchange(job.rank ^ 1, 8),
        lambda job, node: (job.compute(job.rank), job.allreduce(8, comm=node)),
        lambda job, node: job.compute(1, variation=0.1),
    ],
    ids=["between nodes", "rooted", "on the host", "messages", "unequal work", "random work"],
)
def test_other_loops_are_left_alone(body):
    def app(job):
        with job.repeat(3):
            body(job, job.split(job.rank // 8))

    scenario = prepared(app)
    assert local_loops.with_stand_ins(scenario, run_here).scenario is scenario


def test_any_workers_give_one_digest():
    scenario = prepared(params={"tp": 4, "pp": 2, "vp": 2})
    short = local_loops.with_stand_ins(scenario, run_here).scenario
    assert run_here(short).digest == run_here(short, workers=3, delay_seed=1).digest


def test_a_deadlock_after_it_names_its_line():
    def app(job):
        with job.repeat(3):
            job.allreduce(8, comm=job.split(job.rank // 8))
        job.recv(job.rank ^ 1)

    with pytest.raises(pdes.DeadlockError, match=f"line {app.__code__.co_firstlineno + 3}"):
        api.run(prepared(app), workers=1)


def test_the_critical_path_names_lines_after_it():
    def app(job):
        with job.repeat(3):
            job.allreduce(8, comm=job.split(job.rank // 8))
        job.compute(1.0)

    result = api.run(prepared(app, critical_path=True), workers=1)
    (site, time_s), *_ = result.critical_path["by_site"].items()
    assert result.simulated_share < 1
    assert f"line {app.__code__.co_firstlineno + 3}" in site and time_s == pytest.approx(1.0)
