"""Locks, transfers with requests and neighbourhood collectives, recorded or from OTF2."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from mpi_programs import DATA, MPICH
from trace_writers import CollectiveOp, Otf2Constants, Rank, write_otf2

import pdes
from pdes.workload import program as ops
from pdes.workload.extrapolate import extrapolate_traces
from pdes.workload.record.launch import record
from pdes.workload.traces import read_trace, summarise

STEPS, WORK_S = 4, 0.01
SCORE_P, NO_ROOT = "Score-P 9.0", 0xFFFFFFFF


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    app = MPICH.compile("mpicc", DATA / "windows.c", folder)

    @cache
    def recording(case, ranks=3):
        record(MPICH.launch(ranks, app, case), folder / case, clock="cpu")
        assert not summarise(folder / case)["skipped"]
        return folder / case

    return recording


def run(workload, **params):
    params |= {"compute_scale": 1} if isinstance(workload, Path) else {}
    return pdes.simulate("fat-tree", workload, params=params, workers=1, fidelity="analytic")


def rows_of(path, rank):
    program = read_trace(path)
    return np.split(program.rows, program.first_row[1:])[rank]


def sends_of(path, rank):
    rows = rows_of(path, rank)
    return rows[rows["op"] == ops.SEND][["peer", "size"]].tolist()


@pytest.mark.parametrize(
    ("case", "turns", "locks"),
    [("exclusive", 2, 2), ("shared", 1, 0), ("two windows", 1, 2), ("barrier", 3, 3)],
)
def test_holders_of_one_exclusive_lock_take_turns(recorded, case, turns, locks):
    result = run(recorded(case))
    assert result.runtime_s == pytest.approx(turns * WORK_S, abs=0.4 * WORK_S)
    assert (result.p2p_messages, result.p2p_bytes) == (2 + 2 * locks, 2000)


def test_steps_with_locks_are_repeated_and_extrapolated(recorded):
    assert run(recorded("ring")).runtime_s == pytest.approx(2 * STEPS * WORK_S, rel=0.2)
    assert run(recorded("ring"), steps=10).p2p_messages == 3 * 6 * 10
    result = run(extrapolate_traces([recorded("ring")], 12, "weak", {"compute_scale": 1}))
    assert result.runtime_s == pytest.approx(2 * STEPS * WORK_S, rel=0.2)
    assert (result.p2p_messages, result.p2p_bytes) == (12 * 2 * STEPS, 12 * 2000 * STEPS)
    assert any("locks were left out" in notice for notice in result.notices)


@pytest.mark.parametrize(("case", "overlaps"), [("wait", False), ("flush", False), ("work", True)])
def test_a_transfer_ends_at_its_wait_or_an_earlier_flush(recorded, case, overlaps):
    path = recorded(case, 2)
    result, rows = run(path), rows_of(path, 1)
    assert (result.p2p_messages, result.p2p_bytes) == (4, 1111)
    sends = np.flatnonzero((rows["op"] == ops.SEND) & (rows["peer"] == 0))
    (request,) = set(rows["request"][sends])
    (wait, *_) = np.flatnonzero((rows["op"] == ops.WAIT) & (rows["request"] == request))
    work = np.argmax(rows["size"] * (rows["op"] == ops.COMPUTE))
    assert sends[-1] < wait and (work < wait) == overlaps


def test_persistent_neighbourhood_collectives_start_in_any_order(recorded):
    path = recorded("persistent")
    result = run(path)
    assert (result.p2p_messages, result.p2p_bytes) == (4 * 2 * STEPS, 4 * 101 * STEPS)
    assert sends_of(path, 1)[:4] == [(0, 1), (2, 1), (0, 100), (2, 100)]
    tags = [
        dict(rows[(rows["op"] == ops.SEND) & (rows["peer"] >= 0)][["size", "tag"]].tolist())
        for rows in (rows_of(path, 0), rows_of(path, 1))
    ]
    assert tags[0] == tags[1] and tags[0][1] != tags[0][100]


def on_grid(folder, name, op, comm="grid", before=()):
    """Six ranks in two rows, of which each is a ring. So each rank has three neighbours."""
    ranks = [Rank() for _ in range(6)]
    for number, rank in enumerate(ranks):
        for call in before:
            rank.call(call)
        totals = getattr(CollectiveOp, op), comm, NO_ROOT, 300 * (number + 1), 0
        if name.startswith("I"):
            rank.call(name, ("non_blocking_collective_request", 1)).compute(1000)
            rank.call("Wait", ("non_blocking_collective_complete", *totals, 1))
        else:
            rank.call(name, ("mpi_collective_end", *totals))
    return write_otf2(folder, ranks, creator=SCORE_P, grid=[(2, False), (3, True)])


@pytest.mark.parametrize("comm", ["grid", "copy"])
@pytest.mark.parametrize(
    "name", ["Neighbor_allgatherv", "Ineighbor_allgatherv", "Neighbor_alltoallv"]
)
def test_score_p_neighbours_come_from_the_grid(tmp_path, name, comm):
    path = on_grid(tmp_path, name, name.partition("_")[2].upper(), comm)
    assert sends_of(path, 0) == [(3, 100), (2, 100), (1, 100)]
    assert sends_of(path, 5) == [(2, 600), (4, 600), (3, 600)]
    assert not summarise(path)["skipped"] and not summarise(path)["collectives"]
    result = run(path)
    assert (result.p2p_messages, result.p2p_bytes) == (18, 6300)
    assert any("equal share" in notice for notice in result.notices) == ("alltoall" in name)
    if name.startswith("I"):
        assert rows_of(path, 0)["op"][-3:].tolist() == [ops.COMPUTE, ops.WAIT, ops.END]


def test_score_p_a_copy_of_a_grid_may_be_a_graph(tmp_path):
    path = on_grid(tmp_path, "Neighbor_alltoall", "ALLTOALL", "copy", ["Dist_graph_create"])
    assert "MPI_Neighbor_alltoall" in summarise(path)["skipped"]


@pytest.mark.parametrize(("mode", "turns"), [("EXCLUSIVE", 2), ("SHARED", 1)])
def test_score_p_locks_and_transfers_with_requests(tmp_path, mode, turns):
    level, lock = Otf2Constants("RmaSyncLevel").PROCESS, getattr(Otf2Constants("LockType"), mode)
    fence = "rma_collective_end", CollectiveOp.BARRIER, level, "window", 0, 0, 0
    ranks = [Rank().call("Win_create", fence) for _ in range(3)]
    for rank in ranks[1:]:
        rank.call("Win_lock", ("rma_request_lock", "window", 0, 0, lock))
        rank.call("Rput", ("rma_put", "window", 0, 50, 1)).call(
            "Rget", ("rma_get", "window", 0, 7, 2)
        )
        ends = ("non_blocking", 1), ("non_blocking", 2), ("remote", 2)
        rank.call("Waitall", *((f"rma_op_complete_{end}", "window", match) for end, match in ends))
        rank.compute(1000).call("Win_unlock", ("rma_release_lock", "window", 0, 0))
    path = write_otf2(tmp_path, [rank.call("Win_free", fence) for rank in ranks], creator=SCORE_P)
    result, order = run(path), rows_of(path, 1)["op"].tolist()
    assert not summarise(path)["skipped"] and result.p2p_bytes == 114
    assert result.runtime_s == pytest.approx(turns * 1e-3, rel=0.05)
    assert order.index(ops.WAIT) < order.index(ops.COMPUTE)
