"""From real recordings of one halo exchange, written in many ways, to predictions."""

import os
import sys
from dataclasses import replace
from functools import cache

import pytest
from mpi_programs import DATA, LIBRARIES, MPICH

import pdes
from pdes.errors import InputError
from pdes.workload.extrapolate import extrapolate_traces
from pdes.workload.record.launch import record
from pdes.workload.traces import load_trace, read_trace, summarise, write_trace
from pdes.workload.traces.sites import sites_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="recording needs Linux")

STEPS, FACE = 6, 4096
AS_RECORDED = {"compute_scale": 1}


@pytest.fixture(scope="module")
def halo(tmp_path_factory):
    """Open MPI's ranks yield their cores, so it is the one to use if it is there."""
    folder = tmp_path_factory.mktemp("halo")
    has_open_mpi = os.path.exists("/usr/bin/mpicc.openmpi")
    library = LIBRARIES["openmpi"] if has_open_mpi else MPICH
    library = replace(library, options=library.options + " --mca osc pt2pt" * has_open_mpi)
    built = library.compile("mpicc", DATA / "halo.c", folder, "-g", "-fopenmp")

    @cache
    def recording(way, ranks=3, threads=1):
        path = folder / f"{way}-{ranks}-{threads}"
        words = "env", f"OMP_NUM_THREADS={threads}", "OMP_WAIT_POLICY=passive", built, way
        record(library.launch(ranks, *words, folder / "out"), path, clock="cpu")
        return path

    return recording


def run(workload, machine="fat-tree", **choices):
    return pdes.simulate(machine, workload, workers=1, fidelity="analytic", **choices)


@pytest.mark.parametrize("way", ["neighbor", "ineighbor", "put", "get", "group", "passive"])
def test_one_sided_and_neighbourhood_calls_are_messages(halo, way):
    assert not summarise(halo(way))["skipped"]
    # On 3 ranks, the second axis has one, whose messages go to itself.
    result = run(extrapolate_traces([halo(way)], 30, "weak", {"steps": 20}))
    assert result.p2p_messages == pytest.approx(30 * 4 * 20, rel=0.11)
    assert result.p2p_bytes == result.p2p_messages * FACE
    assert run(halo(way)).p2p_messages == 3 * 4 * STEPS


def test_a_neighbourhood_collective_takes_as_long_as_its_messages(halo):
    times = [run(halo(way), params={"compute_scale": 0}).runtime_s for way in ("isend", "neighbor")]
    assert times[0] == pytest.approx(times[1], abs=STEPS * 0.5e-6)


def test_calls_have_their_sites_and_regions(halo, tmp_path):
    write_trace(load_trace(halo("isend")), tmp_path / "halo.pdes")
    program = read_trace(tmp_path / "halo.pdes")
    assert {"set-up", "steps", "dot"} <= set(program.phases)
    assert any(name.startswith("exchange (halo.c:") for name in sites_of(program).names)
    result = run(halo("isend"), params={"region": "dot"})
    assert (result.p2p_messages, result.messages > 0) == (0, True)
    with pytest.raises(InputError, match="no region 'solve', only .*dot"):
        read_trace(halo("isend"), {"region": "solve"})


def test_set_up_is_kept_apart_from_the_steps(halo):
    def compute_ms(**params):
        return 1e3 * run(halo("isend"), params=AS_RECORDED | params).breakdown["compute_s"]

    assert compute_ms(region="steps") == pytest.approx(STEPS, rel=0.2)
    assert compute_ms(steps=100) - compute_ms(region="set-up") == pytest.approx(100, rel=0.2)
    assert compute_ms(region="set-up") == pytest.approx(10, rel=0.3)
    assert run(halo("isend"), params={"steps": 100}).p2p_messages == 3 * 4 * 100
    assert run(halo("isend"), params={"steps": 2}).p2p_messages == 3 * 4 * 2


def test_compute_follows_the_machine_unless_it_is_given(halo):
    slow, fast = (run(halo("isend"), machine) for machine in ("bluegene-l", "fugaku"))
    assert slow.breakdown["compute_s"] > 20 * fast.breakdown["compute_s"]
    assert any("compute was multiplied by" in notice for notice in slow.notices)
    slow, fast = (run(halo("isend"), name, params=AS_RECORDED) for name in ("bluegene-l", "fugaku"))
    assert slow.breakdown["compute_s"] == pytest.approx(fast.breakdown["compute_s"], rel=0.05)


def test_the_work_of_all_threads_counts(halo):
    one, four = (run(halo("threads", 1, count), params=AS_RECORDED) for count in (1, 4))
    assert one.breakdown["compute_s"] == pytest.approx(four.breakdown["compute_s"], rel=0.15)


def test_the_communicator_of_a_node_stays_a_node(halo):
    plain, shared = (
        run(extrapolate_traces([halo(way)], 64, "weak"), ranks_per_node=4)
        for way in ("isend", "node")
    )
    assert shared.bytes - plain.bytes == pytest.approx(STEPS * 16 * 3 * FACE, rel=0.01)


def test_file_io_is_a_cause_of_its_own(halo):
    result = run(extrapolate_traces([halo("file")], 64, "weak", {"compute_scale": 0}))
    assert result.breakdown["file_io_s"] > 0 == result.breakdown["compute_s"]
    assert any("File I/O keeps its recorded time" in notice for notice in result.notices)


def test_messages_can_be_put_in_gpu_memory(halo):
    host, gpu = (
        run(halo("isend"), "summit", params={"buffer": it, "compute_scale": 0})
        for it in ("host", "gpu")
    )
    assert host.runtime_s != gpu.runtime_s
    with pytest.raises(InputError, match="no GPUs"):
        run(halo("isend"), params={"buffer": "gpu"})


def test_the_object_collectives_of_mpi4py(tmp_path):
    script = "from mpi4py import MPI\nfor _ in range(4): MPI.COMM_WORLD.allreduce(1.5)"
    record(MPICH.launch(4, sys.executable, "-c", script), tmp_path / "trace")
    # A rank sends its sum once for each bit of its number, with the length in a message before it.
    expected = 4 * 2 * sum(rank.bit_count() for rank in range(100))
    assert run(extrapolate_traces([tmp_path / "trace"], 100, "weak")).p2p_messages == expected


def test_a_busy_host_is_timed_by_the_cpu(tmp_path):
    built = MPICH.compile("mpicc", DATA / "halo.c", tmp_path)
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    # The rival starts beside the rank, so that the scheduler weighs the two alike.
    script = '(while :; do :; done) & "$0" isend; kill $!'
    manifest = record(MPICH.launch(1, *pinned, "sh", "-c", script, built), tmp_path / "trace")
    compute_s = run(tmp_path / "trace", params=AS_RECORDED).breakdown["compute_s"]
    assert (manifest.clock, compute_s) == ("cpu", pytest.approx(0.016, rel=0.25))
