"""A column is found by its header, and a benchmark is fitted only as what it is."""

from dataclasses import replace

import numpy as np
import pytest

import pdes
from pdes.study.calibrate.benchmarks import predict
from pdes.study.calibrate.readers import read_curves

LATENCY = "# OSU MPI Latency Test v7.4\n# Size       Avg Latency(us)\n8   1.50\n1024   2.00\n"
INTEL = """#    Intel(R) MPI Benchmarks {}
# Benchmarking {}
# #processes = {}
       #bytes #repetitions  t_min[usec]  t_max[usec]  t_avg[usec]
         4096         1000         7.00         9.00         8.00
"""
GPU_BANDWIDTH = """# OSU MPI-CUDA Bandwidth Test v7.2
# Send Buffer on DEVICE (D) and Receive Buffer on DEVICE (D)
# Size      Bandwidth (MB/s)
""" + "".join(f"{4**n} {4**n / (2 + 4**n / 90e3):.2f}\n" for n in range(6, 13))


@pytest.fixture
def file(tmp_path):
    def write(text, name="results.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def read(file):
    def only_curve(text, name="results.txt", **given):
        (curve,) = read_curves(file(text, name), given, None, [])
        return curve

    return only_curve


def points(curve):
    return dict(zip(curve.sizes.tolist(), (curve.seconds * 1e6).round(6).tolist(), strict=True))


def nccl(program="all_reduce", hosts="aaaaaaaa", groups=1, times=None, factor=1.75):
    lines = [f"# Collective test starting: {program}_perf"] if program else []
    lines.append("# nThread 1 nGpus 1 minBytes 8 maxBytes 8 iters: 20 agg iters: 1 validation: 1")
    for rank, host in enumerate(hosts):
        lines.append(f"#  Rank {rank:2} Group {rank % groups:2} Pid 1 on {host} device 0 [0] GPU")
    lines.append("#  size  count  type  redop  root" + "  time  algbw  busbw  #wrong" * 2)
    for size, us in (times or {1 << 20: 50.0}).items():
        rates = f"{size / us / 1e3:.2f} {factor * size / us / 1e3:.2f}"
        lines.append(f"{size} {size // 4} float sum -1 {us} {rates} 0 {us + 1} {rates} 0")
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    "label",
    [
        "0: ",
        "  0: ",
        "\x1b[32m0: \x1b[0m",
        "[0] ",
        "[1,0]<stdout>:",
        "[prterun-cn1-7@1,0]<stdout>: ",
        "cn1.site 0: ",
    ],
)
def test_a_launchers_labels_are_passed_over(read, label):
    for text in (LATENCY, nccl(), INTEL.format("2021.7", "Bcast", 4)):
        labelled = "".join(label + line for line in text.splitlines(keepends=True))
        assert points(read(labelled)) == points(read(text))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        *(
            (LATENCY.replace("MPI Latency", title), "is not used")
            for title in (
                "MPI_Get latency",
                "MPI_Put-CUDA Bandwidth",
                "MPI_Accumulate latency",
                "One Sided MPI_Get latency",
                "OpenSHMEM Broadcast Latency",
                "UPC Reduce Latency",
                "MPI Latency Persistent",
                "MPI Multi-threaded Latency",
                "MPI All-to-Allv Personalized Exchange Latency",
            )
        ),
        (LATENCY.replace("(us)", "(us)       Transmit Size"), "derived"),
        (GPU_BANDWIDTH.replace("DEVICE (D)", "HOST (H)", 1), "device and host"),
        (GPU_BANDWIDTH.replace("DEVICE (D)", "MANAGED (MD)"), "managed"),
        (INTEL.format("2021.7", "Multi-PingPong", 2), "Multi-PingPong"),
        (INTEL.format("2021.7", "Sendrecv", 8), "on 8 ranks"),
        (INTEL.format("2021.7\n# IMB-MPI1 -contig_type resize", "Bcast", 8), "derived"),
        (nccl("alltoallv"), "alltoallv_perf"),
        (nccl("hypercube"), "hypercube_perf"),
        (nccl().replace(" time", " cputime"), "time to launch"),
        (nccl().replace("agg iters: 1", "agg iters: 10"), "aggregated"),
        (nccl() + "# Blocking Enabled: wait and barrier after each inner iteration", "barrier"),
        (nccl(groups=3), "unequal"),
    ],
)
def test_what_is_not_simulated_is_not_fitted(read, text, reason):
    with pytest.raises(pdes.InputError, match=f"(?s)no rows.*{reason}"):
        read(text)
    assert points(read(LATENCY + text)) == {8: 1.5, 1024: 2}


@pytest.mark.parametrize(
    "text",
    [
        "# OSU MPI Latency Test\n# Size  P50 Tail Lat(us)  Avg Latency(us)\n8 9.00 1.50\n",
        "# OSU MPI Latency Test\n# Size Avg Latency(us) Validation P9 Tail Lat(us)\n8 1.5 Pass 9\n",
        "# OSU NCCL-CUDA Latency Test v7.4\n# Size  Latency (us)\n8 1.50\n3 more processes\n",
        "size (bytes),time (seconds)\n8,0.0000015\n",
        "Size [B],Latency (microseconds)\n8,1.5\n",
        "size_kb,msec\n0.008,0.0015\n",
    ],
)
def test_the_time_is_found_by_its_title(read, text):
    assert points(read(text)) == {8: 1.5}


def test_wrong_data_are_refused(read):
    failed = "# OSU MPI Latency Test\n# Size  Latency (us)  Validation\n8 1.50 Fail\n"
    for text in (failed, nccl().replace(" 0 51", " 7 51")):
        with pytest.raises(pdes.InputError, match="wrong data"):
            read(text)


def test_varied_windows_are_not_message_rates(read):
    windows = "#    32    64    128\n"
    curve = read(
        "# OSU MPI Multiple Bandwidth / Message Rate Test v7.4\n"
        "# [ pairs: 16 ] [ window size: varied ]\n\n# Uni-directional Bandwidth (MB/sec)\n"
        f"{windows}1000 4000.00 8000.00 9000.00\n\n# Message Rate Profile\n"
        f"{windows}1000 4000000.00 8000000.00 9000000.00\n"
    )
    assert (curve.ranks, curve.window, points(curve)) == (32, 64, {1000: 2})


@pytest.mark.parametrize(("version", "block"), [("2021.7", 4096), ("2019", 4096), ("2017", 64)])
def test_intels_reduce_scatter_follows_its_version(read, version, block):
    assert points(read(INTEL.format(version, "Reduce_scatter", 64))) == {block: 8}


def test_intels_gpu_build_uses_gpu_buffers(read):
    banner = "2021.11, MPI-1 part (GPU)"
    assert read(INTEL.format(banner, "Bcast", 4)).buffer == "gpu"
    assert read(INTEL.format(f"{banner}\n# IMB -mem_alloc_type cpu", "Bcast", 4)).buffer == "host"


def test_nccls_extra_columns_do_not_move_the_time(read):
    *head, row = nccl().replace("#wrong", "#wrong i_min i_max i_p99 i_cv%").splitlines()
    row = row.replace(" 0 51", " 0 1 2 3 4 51") + " 1 2 3 4 2025-01-01 10:00:00"
    assert points(read("\n".join(head) + f" timestamp\n{row}")) == {1 << 20: 50}


def test_an_unnamed_nccl_test_is_known_by_its_bus_bandwidth(read):
    assert read(nccl("", factor=0.875)).pattern == "reduce_scatter"
    with pytest.raises(pdes.InputError, match="not those of all_gather, but of allreduce"):
        read(nccl(""), "all_gather.log")


def test_split_groups_run_at_once(read):
    curve = read(nccl(hosts="a" * 8 + "b" * 8, groups=8, times={1 << 26: 1500.0}, factor=1))
    assert curve.title == "allreduce, 8 groups of 2 ranks, network path, gpu buffers"
    alone = replace(curve, group_of_rank=(), ranks_per_node=1)
    one_nic = pdes.load_machine("gpu-cluster", {"mpi.gpu_aware": True})
    assert predict(one_nic, curve) > 2 * predict(one_nic, alone)


def test_nccls_sendrecv_is_a_ring(read):
    ring = read(nccl("sendrecv", hosts="aabb", times={1 << 26: 1500.0}, factor=1))
    assert (ring.pattern, ring.ranks, ring.ranks_per_node) == ("ring", 4, 2)
    pair = replace(ring, pattern="exchange", ranks=2)
    machine = pdes.load_machine("dgx-h100")
    assert predict(machine, ring) == pytest.approx(predict(machine, pair), rel=0.1)


@pytest.mark.parametrize("overrides", [{}, {"mpi.collectives.allreduce": "ring"}])
def test_an_allreduce_outside_the_switch_is_fitted(file, overrides):
    times = {4**n: round(30 + 4**n / 200e3, 1) for n in range(10, 16)}
    (fit,) = pdes.calibrate("dgx-h100", file(nccl(times=times)), overrides=overrides).residuals
    assert fit.after_s[-1] == pytest.approx(5.399e-3, rel=0.005)
    assert np.abs(fit.errors).max() < 0.1


def test_gpus_that_are_joined_get_a_link(file):
    (fit,) = pdes.calibrate("gpu-cluster", file(GPU_BANDWIDTH), path="node").residuals
    assert fit.after_s[-1] == pytest.approx(188.4e-6, rel=0.005)
    assert np.abs(fit.errors).max() < 0.05


def test_a_fit_that_fails_says_why_and_writes_nothing(cli, file, tmp_path):
    options = ("--path", "node", "--set", "mpi.gpu_aware=false", "-o", tmp_path / "out.yaml")
    status, _, err = cli("calibrate", "gpu-cluster", file(GPU_BANDWIDTH), *options)
    assert status == 2 and "gpu_aware is false" in err
    assert not (tmp_path / "out.yaml").exists()


def test_no_output_replaces_a_parent_machine(cli, file):
    ours = file("extends: fat-tree\n", "ours.yaml")
    child, results = file("extends: ours.yaml\n", "child.yaml"), file(LATENCY)
    assert cli("calibrate", child, results, "-o", ours)[0] == 2
    assert cli("map", child, "halo", "--ranks", 2, "-o", ours)[0] == 2
    with pytest.raises(pdes.InputError, match="one of the inputs"):
        pdes.calibrate(child, results).save(ours)
    with pytest.raises(pdes.InputError, match="one of the inputs"):
        pdes.map_ranks(child, "halo", ranks=2, mapping="block").write(ours)
    assert ours.read_text() == "extends: fat-tree\n"


def test_another_algorithm_is_found_where_the_machines_fails(file):
    rows = "".join(f"{4**n} 1000 1 1 {10 + 4**n * 63 / 10.7e3:.2f}\n" for n in range(1, 9))
    text = INTEL.format("2021.7", "Reduce_scatter", 64).partition("         4096")[0] + rows
    fit = pdes.calibrate("fat-tree", file(text))
    assert "recursive-halving fits the measurements better" in " ".join(fit.notices)
    assert np.abs(fit.residuals[0].errors).max() < 0.2


@pytest.mark.parametrize(
    "option",
    [
        {"pattern": "allreduce"},
        {"buffer": "host"},
        {"ranks": 8},
        {"ranks_per_node": 4},
        {"column": "time_us"},
    ],
)
def test_an_option_that_would_have_no_effect_is_refused(file, option):
    with pytest.raises(pdes.InputError, match="would have no effect"):
        pdes.calibrate("dgx-h100", file(GPU_BANDWIDTH), **option)


def test_an_override_inside_a_list_that_is_fitted_is_kept(file):
    ours = file("extends: fat-tree\nmpi: {protocols: [{path: node, latency: 1 us}]}", "ours.yaml")
    fit = pdes.calibrate(ours, file(LATENCY), overrides={"mpi.protocols.0.latency": "3 us"})
    assert fit.machine.mpi.protocols[0].latency == 3e-6


def test_an_unknown_setting_is_named(file):
    with pytest.raises(pdes.InputError, match="'rack' is not one of socket, node, network"):
        pdes.calibrate("fat-tree", file(LATENCY), path="rack")
