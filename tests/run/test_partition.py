"""How nodes are shared among workers."""

import numpy as np
import pytest

from pdes.api import prepare
from pdes.run.partition import partition
from pdes.run.running import run_here, workers_that_pay

PIPELINE = {"model": "gpt-1.7b", "tp": 8, "pp": 4, "global_batch": 64, "layers": 4}


def owners_of_ranks(scenario, workers):
    return partition(scenario, workers)[scenario.node_of_rank]


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_a_halo_is_cut_into_equal_slabs(workers):
    owners = owners_of_ranks(prepare("bluegene-l", "stencil", ranks=512), workers)
    assert np.array_equal(owners, np.arange(512) * workers // 512)


def test_each_worker_has_half_of_every_stage():
    scenario = prepare("selene", "llm", ranks=512, params=PIPELINE, fidelity="analytic")
    assert np.array_equal(owners_of_ranks(scenario, 2), np.tile(np.repeat([0, 1], 64), 4))
    assert run_here(scenario, workers=2, delay_seed=1).digest == run_here(scenario).digest


def test_narrow_stages_are_not_divided():
    scenario = prepare("selene", "llm", ranks=256, params=PIPELINE, fidelity="analytic")
    assert np.array_equal(owners_of_ranks(scenario, 2), np.repeat([0, 1], 128))


@pytest.mark.parametrize(("stages", "workers"), [(1, 2), (8, 0)])
def test_only_the_nodes_of_one_stage_earn_workers(stages, workers):
    params = {"model": "gpt-175b", "tp": 8, "pp": stages, "global_batch": 512}
    assert workers_that_pay(prepare("selene", "llm", ranks=4096, params=params)) == workers
