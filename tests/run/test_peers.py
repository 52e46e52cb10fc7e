"""Which workers hear from each other in a round."""

from functools import partial

import pytest

from pdes.api import prepare
from pdes.engine.rounds import run_to_end
from pdes.run.outcome import assemble
from pdes.run.plan import build_worker, make_plan
from pdes.run.running import run_here
from pdes.run.share import read_share
from pdes.run.workers import LocalWorkers

WORKERS = 5


def peers_and_share(plan, world, report):
    simulation = build_worker(plan, world.rank)
    exchange = simulation.exchange
    exchange.connect(world)
    run_to_end([simulation], lambda: None)
    peers = set(exchange.peers[: exchange.peer_count].tolist())
    return peers, exchange.sender_count, read_share(plan, simulation.mpi, 0)


@pytest.fixture(scope="module")
def workers():
    with LocalWorkers(WORKERS, "pdes") as started:
        yield started


@pytest.mark.parametrize("ends_with_all", [False, True])
def test_a_worker_keeps_only_the_peers_that_it_has_events_for(fat_tree, workers, ends_with_all):
    def build(job):
        for _ in range(2):
            job.alltoall(8)
            with job.only(job.rank < 2), job.repeat(40):
                job.exchange([job.rank ^ 1], 8)
        if ends_with_all:
            job.alltoall(8)

    scenario = prepare(fat_tree, build, ranks=WORKERS, ranks_per_node=1, fidelity="analytic")
    plan = make_plan(scenario, WORKERS, optimistic=False)
    peers, senders, shares = zip(*workers.run(partial(peers_and_share, plan), print), strict=True)
    assert assemble(plan, shares).digest == run_here(plan.scenario).digest
    assert list(senders) == [sum(worker in each for each in peers) for worker in range(WORKERS)]
    if ends_with_all:
        assert all(peers)
    else:
        assert peers == ({1}, {0}, set(), set(), set())
