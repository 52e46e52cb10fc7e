import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

import pdes
from pdes.api import prepare
from pdes.network.building import build_topology
from pdes.network.topology import vertex_of
from pdes.run.running import run_here


def hyperx(shape, nics_per_switch, **keys):
    link = {"bandwidth": "1 GB/s", "latency": "100 ns"}
    keys |= dict(topology="hyperx", shape=shape, nics_per_switch=nics_per_switch, link=link)
    return pdes.load_machine({"network": keys})


def all_to_all(job):
    job.alltoall(20_000)


@pytest.mark.parametrize(("shape", "nics"), [([4, 3, 2], 1), ([5], 2), ([2, 1, 3], 1), ([1], 1)])
def test_routes_are_shortest_and_packets_take_them(shape, nics):
    machine = hyperx(shape, 2 * nics, nic={"count": nics}, buffer="4 KiB")
    topology = build_topology(machine.network)
    nodes, ports = np.arange(topology.nodes), np.flatnonzero(topology.peer_port >= 0)
    ends = vertex_of(topology, ports), vertex_of(topology, topology.peer_port[ports])
    shortest = shortest_path(coo_array((np.ones(len(ports)), ends)).tocsr(), unweighted=True)
    hops = topology.hops(nodes[:, None], nodes)
    assert (hops == shortest[: topology.nodes, : topology.nodes]).all()
    assert topology.diameter() == hops.max()
    for fidelity in ("packet", "train", "analytic"):
        result = pdes.simulate(machine, all_to_all, ranks=topology.nodes, fidelity=fidelity)
        assert result.packet_hops == 5 * hops.sum()


def test_the_summary_has_the_closed_forms():
    summary = build_topology(hyperx([8, 4], 4).network).summary()
    assert (summary["nodes"], summary["switches"], summary["diameter"]) == (128, 32, 4)
    assert summary["cables"] == 128 + 32 * (7 + 3) // 2
    assert (summary["bisection_bandwidth"], summary["bisection_is_estimate"]) == (32e9, False)


def test_the_bisection_is_an_estimate_if_some_switches_are_empty():
    assert build_topology(hyperx([8, 4], 4, nodes=70).network).summary()["bisection_is_estimate"]


def test_workers_agree():
    scenario = prepare(hyperx([4, 3], 3), all_to_all, ranks=36, fidelity="packet")
    assert run_here(scenario, workers=3, delay_seed=1).digest == run_here(scenario).digest


def test_missing_and_foreign_keys_are_named():
    with pytest.raises(pdes.InputError, match="network.nics_per_switch is missing"):
        pdes.simulate(hyperx([4], None), all_to_all, ranks=2)
    with pytest.raises(pdes.InputError, match="network.radix means nothing for a hyperx"):
        hyperx([4], 2, radix=8)
