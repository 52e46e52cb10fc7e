"""Each library runs the algorithm that its own source chooses, for each form of each call."""

import numpy as np
import pytest

import pdes
from pdes.common.collective_kinds import Collective

LIBRARIES = ("mpich", "open-mpi", "cray-mpich")
KIB = 1024


def run(app, ranks, machine="fat-tree", per_node=1, **options):
    size = {"ranks": ranks, "ranks_per_node": per_node}
    return pdes.simulate(machine, app, fidelity="analytic", workers=1, **size, **options)


def calling(op, size, **options):
    def app(job):
        sizes = size
        if op.endswith("alltoallv"):
            sizes = job.messages(*np.indices((job.ranks, job.ranks)), size)
        if op.startswith("i"):
            job.icollective(op[1:], sizes, **options)
        else:
            job.collective(op, sizes, **options)

    return app


@pytest.mark.parametrize(
    ("library", "op", "ranks", "size", "kind", "algorithm"),
    [
        ("mpich", "gatherv", 16, 8, "gather", "linear"),
        ("mpich", "scatterv", 16, 8, "scatter", "linear"),
        ("mpich", "gather", 16, 8, "gather", "binomial"),
        ("mpich", "allgatherv", 16, 64 * KIB, "allgather", "segmented-ring"),
        ("mpich", "allgather", 16, 64 * KIB, "allgather", "ring"),
        ("mpich", "iallreduce", 16, 2048, "allreduce", "recursive-doubling"),
        ("mpich", "iallreduce", 16, 2049, "allreduce", "rabenseifner"),
        ("mpich", "ibarrier", 16, 0, "barrier", "dissemination"),
        ("mpich", "ialltoall", 16, 2048, "alltoall", "bruck"),
        ("mpich", "alltoall", 16, 2048, "alltoall", "scattered"),
        ("mpich", "exscan", 16, 8, "scan", "butterfly"),
        ("mpich", "bcast", 12, 12_288, "bcast", "binomial"),
        ("mpich", "bcast", 16, 512 * KIB, "bcast", "scatter-doubling"),
        ("open-mpi", "allreduce", 16, 4095, "allreduce", "recursive-doubling"),
        ("open-mpi", "allreduce", 16, 4096, "allreduce", "rabenseifner"),
        ("open-mpi", "allreduce", 128, 8, "allreduce", "binomial"),
        ("open-mpi", "iallreduce", 16, 4096, "allreduce", "binomial"),
        ("open-mpi", "bcast", 64, 8, "bcast", "four-nomial"),
        ("open-mpi", "allgather", 12, 8, "allgather", "bruck"),
        ("open-mpi", "allgather", 32, KIB, "allgather", "neighbours"),
        ("open-mpi", "alltoall", 64, 256 * KIB, "alltoall", "ring"),
        ("open-mpi", "scan", 16, 8, "scan", "linear"),
        ("cray-mpich", "alltoall", 16, 512, "alltoall", "bruck"),
        ("cray-mpich", "alltoallv", 32, 8, "alltoallv", "throttled"),
        ("cray-mpich", "gatherv", 64, 8, "gather", "binomial"),
        ("cray-mpich", "gatherv", 60, 8, "gather", "linear"),
        ("cray-mpich", "allreduce", 16, 257 * KIB, "allreduce", "rabenseifner"),
    ],
)
def test_a_library_runs_its_own_algorithm(library, op, ranks, size, kind, algorithm):
    chosen, named = (
        run(calling(op, size), ranks, per_node=4, overrides=keys).runtime_s
        for keys in ({"mpi.library": library}, {f"mpi.collectives.{kind}": algorithm})
    )
    assert chosen == named


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_call_ends_cleanly_on_communicators_of_any_layout(library):
    def app(job):
        comm = job.split(job.random.integers(4, size=job.ranks) ** 2 // 3, job.rank % 5)
        for size in (0, 8, 3000, 70_000):
            for kind in set(Collective) - {Collective.ALLTOALLV}:
                for members in (comm, job.world):
                    job.collective(kind.name, size, comm=members)
                    job.wait(job.icollective(kind.name, size, comm=members))
            for op in ("gatherv", "scatterv", "allgatherv", "reduce_scatter"):
                job.collective(op, size * (job.rank % 3), comm=comm)

    notices = run(app, 38, per_node=5, overrides={"mpi.library": library}).notices
    assert not [notice for notice in notices if "never" in notice or "disagree" in notice]


def test_gatherv_is_linear_even_if_its_blocks_are_equal():
    assert run(calling("gatherv", 8), 1024).runtime_s == pytest.approx(154e-6, rel=0.01)


def test_empty_blocks_of_a_gatherv_stay_at_home():
    assert run(lambda job: job.gather(8 * (job.rank % 2)), 16).messages == 8


def test_a_large_allgatherv_travels_in_segments():
    result = run(lambda job: job.allgather(64 * KIB * (1 + job.rank % 2)), 6)
    assert result.messages == 5 * 3 * (2 + 4)


def test_mpichs_scan_works_in_each_node_first():
    # In 4 nodes of 4: two swaps each, a total to the leader, two swaps of the leaders and a shift,
    # a flag to all, and a total to all but the first node.
    messages = 16 * 2 + 4 + 4 * 2 + 3 + 4 * 3 + 3 * 3
    assert run(calling("scan", 8), 16, per_node=4).messages == messages
    assert run(calling("scan", 8), 16, per_node=4, mapping="cyclic").messages == 16 * 4


@pytest.mark.parametrize("op", ["alltoall", "alltoallv"])
def test_an_alltoall_in_place_swaps_with_one_rank_after_another(op):
    machine = {"network": {"topology": "fat-tree", "down": [16], "up": [1]}}
    keys = {"network.link.latency": "0.5 s"}
    result = run(calling(op, 8, in_place=True), 16, machine, overrides=keys)
    assert (result.messages, result.runtime_s) == (16 * 15, pytest.approx(2 * 16 - 3))


def test_in_place_is_refused_where_it_cannot_be():
    with pytest.raises(pdes.InputError, match="only alltoall and alltoallv"):
        run(calling("allreduce", 8, in_place=True), 2)
    with pytest.raises(pdes.InputError, match="the same size"):
        run(lambda job: job.alltoallv(job.messages([0], [1], [8]), in_place=True), 2)


@pytest.mark.parametrize(("size", "measured_us"), [(8, 21.58), (4096, 58.84)])
def test_frontiers_gpu_alltoall_is_close_to_lumis(size, measured_us):
    result = run(calling("alltoall", size), 16, "frontier", 8)
    assert result.runtime_s * 1e6 == pytest.approx(measured_us, rel=0.1)


@pytest.mark.parametrize("machine", ["gpu-cluster", "summit", "dgx-h100", "frontier"])
def test_a_barrier_has_no_buffer(machine):
    gpu, host = (run(calling("barrier", 0, gpu=gpu), 64, machine, 4) for gpu in (True, False))
    assert gpu.runtime_s == host.runtime_s


def test_a_choice_for_one_node_serves_the_stages_inside_nodes():
    def runtime_s(overhead):
        inside = [{"algorithm": "linear", "one_node": True, "message_overhead": overhead}]
        keys = {"mpi.collectives.reduce": inside}
        return run(calling("allreduce", 8), 8, per_node=4, overrides=keys).runtime_s

    # A rank sends, and its leader then takes in three messages.
    assert runtime_s("11 us") - runtime_s("1 us") == pytest.approx(40e-6, rel=0.02)


@pytest.mark.parametrize("members", [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [2, 4, 1, 0, 3]])
@pytest.mark.parametrize("sender", [0, 2, 4])
def test_an_alltoallv_in_order_starts_at_the_communicator_s_first_member(members, sender):
    receivers = np.delete(members, sender)

    def app(job):
        comm = job.split(0, np.argsort(members))
        job.alltoallv(job.messages(members[sender], receivers, 8), comm=comm)

    keys = {"mpi.collectives.alltoallv": "in-order", "mpi.send_overhead": "1 ms"}
    finishes_s = run(app, 5, overrides=keys).details.finish_s[receivers]
    assert finishes_s == pytest.approx([1e-3, 2e-3, 3e-3, 4e-3], rel=0.01)
