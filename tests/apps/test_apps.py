"""The bundled apps send what the real codes were counted to send."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

import pdes
from pdes.common import bundled
from pdes.common.collective_kinds import Collective
from pdes.workload import program as ops
from pdes.workload.sources import describe_app, load_workload


class Send(NamedTuple):
    phase: str
    sender: int
    receiver: int
    size: int


def each_row(program):
    """Every row as it runs, with its phase. All ranks of an app share their rows."""
    row, phase, turns_left = 0, "other", []
    while row < len(program.rows):
        record = program.rows[row]
        if record["op"] == ops.PHASE:
            phase = program.phases[record["size"]]
        elif record["op"] == ops.LOOP:
            turns_left.append(record["size"])
        elif record["op"] == ops.NEXT and (left := turns_left.pop() - 1):
            turns_left.append(left)
            row -= record["extra"]
        else:
            yield row, phase
        row += 1


def sends(program):
    """Point-to-point sends, and the pairs of each alltoallv."""
    found, ranks = [], np.arange(program.ranks)
    for row, phase in each_row(program):
        record = program.rows[row]
        if record["op"] != ops.SEND and record["kind"] != Collective.ALLTOALLV:
            continue
        operands = [program.operand(row, name, ranks) for name in ("peer", "size", "extra")]
        is_listed = record["flags"] & ops.LIST
        for rank, (peer, size, number) in enumerate(np.transpose(operands).tolist()):
            pairs = [(peer, size)]
            if is_listed:
                entries = slice(*program.list_start[number : number + 2])
                peers, sizes = program.list_peers[entries], program.list_sizes[entries]
                pairs = zip(peers.tolist(), sizes.tolist(), strict=True)
            found += [Send(phase, rank, to, size) for to, size in pairs if to != ops.NOBODY]
    return found


def calls(program, kind):
    """The rows of each call to a collective."""
    rows = [row for row, _ in each_row(program) if program.rows["op"][row] == ops.COLLECTIVE]
    return [row for row in rows if program.rows["kind"][row] == kind]


def sizes(found, **equal):
    for name, value in equal.items():
        found = [send for send in found if getattr(send, name) == value]
    return Counter(send.size for send in found)


@pytest.fixture(scope="module")
def built(torus):
    def build(app, ranks, machine=torus, **params):
        loaded = pdes.load_machine(machine, None)
        return load_workload(app, loaded, ranks=ranks, params=params).program

    return build


@pytest.mark.parametrize("app", bundled.names("apps"))
def test_every_app_and_parameter_is_described(app):
    description = describe_app(app)
    assert description["summary"]
    assert all(parameter["help"] for parameter in description["parameters"])


def test_halo_sends_to_the_six_neighbours_on_the_torus(built):
    found = sends(built("halo", 512))
    assert sizes(found) == {65536: 512 * 6 * 10}
    assert {send.receiver for send in found if send.sender == 0} == {1, 7, 8, 56, 64, 448}


def test_pingpong_takes_as_many_ranks_as_its_peer_needs(built):
    program = built("pingpong", None, peer=9)
    assert program.ranks == 10
    assert [(send.sender, send.receiver) for send in sends(program)] == [(0, 9), (9, 0)]


def test_ljs_sends_what_lammps_does(built):
    program = built("ljs", 4, atoms=32000)
    first = [send for send in sends(program) if send.sender == 0]
    assert (len(first), sizes(first)[4]) == (810 + 30, 30)
    assert sizes(first, phase="forward") == {37344: 190, 49800: 190}
    assert sum(send.size for send in first) == pytest.approx(35.8e6, rel=0.003)
    assert program.rows["size"][calls(program, Collective.ALLREDUCE)].tolist() == [16, 8, 8, 24, 8]


def test_ljs_relays_ghosts_over_two_hops(built):
    found = sends(built("ljs", 27, atoms=256, steps=1))
    forward = [send for send in found if send.sender == 0 and send.phase == "forward"]
    assert len(forward) == 12
    assert len({send.receiver for send in forward}) == 6
    assert sum(send.size for send in forward) / 24 == pytest.approx(397.3, rel=0.01)


def test_ljs_lies_on_a_long_partition(built):
    found = sends(built("ljs", 1024, "bluegene-l", steps=1))
    assert {send.receiver for send in found if send.sender == 0} == {1, 7, 8, 56, 64, 960}


@pytest.mark.parametrize("exchange", ["alltoallv", "p2p", "pipelined"])
@pytest.mark.parametrize(
    ("ranks", "decomposition", "reshapes", "groups"),
    [
        (8, "pencil", [(8, 32768), (8, 32768), (24, 16384), (14, 32768)], [2, 2, 4, 8]),
        (8, "slab", [(24, 16384), (56, 8192), (12, 32768)], [4, 8, 4]),
        (16, "pencil", [(16, 16384), (48, 8192), (48, 8192), (60, 8192)], [2, 4, 4, 16]),
    ],
)
def test_fft_reshapes_as_heffte_does(built, exchange, ranks, decomposition, reshapes, groups):
    program = built("fft", ranks, n=32, decomposition=decomposition, exchange=exchange)
    found = sends(program)
    for number, (count, size) in enumerate(reshapes, 1):
        assert sizes(found, phase=f"reshape {number}") == {size: count}
    assert program.merit.amount == 2_457_600
    if exchange == "alltoallv":
        rows = calls(program, Collective.ALLTOALLV)
        comms = [program.operand(row, "comm", np.array([0]))[0] for row in rows]
        assert np.diff(program.comm_start)[comms].tolist() == groups


def test_fft_alltoall_pads_to_the_largest_overlap(built):
    program = built("fft", 8, n=32, exchange="alltoall")
    last = program.rows[calls(program, Collective.ALLTOALL)[-1]]
    assert (last["columns"], last["comm"], last["size"]) == (0, ops.WORLD, 32768)


@pytest.mark.parametrize(
    ("layout", "decomposition", "reshapes"),
    [("pencils", "pencil", 2), ("pencils", "slab", 2), ("slabs", "slab", 1)],
)
def test_fft_input_that_suits_it_saves_reshapes(built, layout, decomposition, reshapes):
    found = sends(built("fft", 16, n=32, layout=layout, decomposition=decomposition))
    assert len({send.phase for send in found}) == reshapes


def test_volumetric_fft_sends_what_ibm_reports(built):
    found = sends(built("fft", 4096, "bluegene-l", n=64, decomposition="volumetric"))
    assert sizes(found, phase="reshape 1") == {64: 4096 * 15}
    for phase, fixed in (("reshape 2", lambda r: r % 16), ("reshape 3", lambda r: r // 256)):
        plane = [send for send in found if send.phase == phase]
        assert sizes(plane).keys() == {16}
        assert set(Counter(send.sender for send in plane).values()) <= {63, 64}
        assert all(fixed(send.sender) == fixed(send.receiver) for send in plane)


@pytest.mark.parametrize("seed", range(30))
def test_fft_transforms_every_point_three_times_however_it_is_split(built, seed):
    random = np.random.default_rng(seed)
    ranks = int(random.choice([1, 5, 6, 12, 18, 30]))
    n, workers = int(random.integers(5, 24)), int(random.integers(1, ranks + 1))
    decomposition = ["pencil", "slab", "volumetric"][seed % 3]
    program = built("fft", ranks, n=n, decomposition=decomposition, fft_ranks=workers, efficiency=1)
    rows = [row for row, phase in each_row(program) if phase == "1-D FFTs"]
    rows = [row for row in rows if program.rows["op"][row] == ops.WORK]
    flops = np.array([program.operand(row, "size", np.arange(ranks)) for row in rows])
    assert flops.sum() == pytest.approx(program.merit.amount, rel=1e-3)
    if decomposition != "volumetric":
        assert not flops[:, workers:].any()
        balance = Counter()  # the data ends in the bricks that it started in
        for send in sends(program):
            balance[send.sender] -= send.size
            balance[send.receiver] += send.size
        assert not any(balance.values())


def test_kmc_full_halos(built):
    program = built("kmc", 8, cells=80, cycles=1)
    assert sizes(sends(program), sender=0) == {27648: 48}
    assert ops.COLLECTIVE not in program.rows["op"]


def test_kmc_on_demand_without_events(built):
    program = built("kmc", 8, cells=80, cycles=1, exchange="on-demand", jumps=0)
    assert sizes(sends(program), sender=0) == {28: 24, 0: 24}
    assert len(calls(program, Collective.REDUCE)) == 8


def test_kmc_merges_twenty_stages_and_loses_no_bytes(built):
    apart, merged = (
        sends(built("kmc", 27, cycles=1, vacancy_share=0.01, exchange=exchange))
        for exchange in ("on-demand", "merged")
    )
    assert (len(apart), len(merged)) == (27 * 48, 27 * 28)
    assert sum(send.size for send in apart) == sum(send.size for send in merged) > 27 * 48 * 28


def test_a_problem_that_cannot_fit_gets_a_notice(built):
    def too_large(bytes_per_site):
        program = built("kmc", 64, "gpu-cluster", atoms="8e13", bytes_per_site=bytes_per_site)
        return any("would not fit" in notice for notice in program.notices)

    assert too_large(1)
    assert not too_large(0.01)


@pytest.mark.parametrize(
    ("scheme", "ranks", "faces"), [("atmosphere", 9, {786432: 8}), ("weno5", 27, {2359296: 18})]
)
def test_stencil_faces(built, scheme, ranks, faces):
    program = built("stencil", ranks, scheme=scheme, steps=1)
    assert sizes(sends(program), sender=0) == faces
    assert len(calls(program, Collective.ALLREDUCE)) == (scheme == "weno5")


HPGMG_COUNTS = [
    (8, 16, 1, 2074, 2_506_240),
    (8, 32, 8, 6862, 48_552_960),
    (27, 16, 1, 13742, 13_746_768),
]


@pytest.mark.parametrize(("ranks", "box", "boxes", "messages", "total"), HPGMG_COUNTS)
def test_hpgmg_sends_what_the_real_code_does(built, ranks, box, boxes, messages, total):
    program = built("hpgmg", ranks, box=box, boxes_per_rank=boxes)
    found = sends(program)
    assert (len(found), sum(send.size for send in found)) == (messages, total)
    assert len(calls(program, Collective.ALLREDUCE)) == 2


@pytest.mark.parametrize("pattern", ["permutation", "shift", "complement", "tornado"])
def test_synthetic_patterns_are_permutations(built, pattern):
    pairs = {
        (s.sender, s.receiver) for s in sends(built("synthetic", 512, pattern=pattern, packets=1))
    }
    assert len(pairs) == len({receiver for _, receiver in pairs}) == 512


@pytest.mark.parametrize(
    ("app", "params", "message"),
    [
        ("ljs", {"atoms": 10, "atoms_per_rank": 10}, "not both"),
        ("fft", {"fft_ranks": 9}, "more than the job's 8"),
        ("fft", {"grid": "2x2x3"}, "exactly 8 ranks"),
        ("kmc", {"cells": 4}, "thinner"),
        ("stencil", {"cells": 4}, "thinner"),
        ("hpgmg", {"box": 48}, "power of two"),
        ("pingpong", {"peer": 8}, "at least 9 ranks"),
        ("pingpong", {"buffer": "gpu"}, "has no GPUs"),
    ],
)
def test_impossible_parameters_are_refused(built, app, params, message):
    with pytest.raises(pdes.InputError, match=message):
        built(app, 8, **params)


@pytest.mark.parametrize(
    ("app", "ranks", "params", "messages", "total"),
    [
        ("ljs", 4, {"atoms": 32000}, 3360, pytest.approx(4 * 35.8e6, rel=0.003)),
        ("fft", 8, {"n": 32, "exchange": "p2p"}, 54, 30 * 32768 + 24 * 16384),
        ("fft", 8, {"n": 32, "exchange": "p2p", "decomposition": "slab"}, 92, 1_245_184),
        ("fft", 16, {"n": 32, "exchange": "pipelined"}, 172, 16 * 16384 + 156 * 8192),
        ("kmc", 8, {"cells": 80, "cycles": 1}, 8 * 48, 8 * 1_327_104),
        ("kmc", 8, {"cells": 80, "cycles": 1, "exchange": "on-demand", "jumps": 0}, 384, 8 * 672),
        ("stencil", 27, {"scheme": "weno5", "steps": 1}, 27 * 18, 27 * 18 * 2_359_296),
        *(("hpgmg", p, {"box": b, "boxes_per_rank": n}, *sent) for p, b, n, *sent in HPGMG_COUNTS),
    ],
)
def test_the_simulator_counts_the_same(torus, app, ranks, params, messages, total):
    result = pdes.simulate(torus, app, ranks=ranks, params=params, fidelity="analytic")
    assert (result.p2p_messages, result.p2p_bytes) == (messages, total)
    assert result.merit["value"] > 0


@pytest.mark.parametrize(
    ("exchange", "messages", "total"),
    [("alltoallv", 54, 30 * 32768 + 24 * 16384), ("alltoall", 96, 72 * 32768 + 24 * 16384)],
)
def test_fft_collectives_unfold_into_heffte_messages(torus, exchange, messages, total):
    result = pdes.simulate(torus, "fft", ranks=8, params={"n": 32, "exchange": exchange})
    assert (result.p2p_messages, result.messages, result.bytes) == (0, messages, total)


@pytest.mark.parametrize("op", describe_app("collective")["parameters"][0]["choices"])
def test_every_collective_runs(fat_tree, op):
    result = pdes.simulate(fat_tree, "collective", ranks=6, params={"op": op, "size": 1000})
    assert result.messages >= 5


@pytest.mark.parametrize("pattern", describe_app("synthetic")["parameters"][0]["choices"])
def test_light_synthetic_traffic_is_all_accepted(fat_tree, pattern):
    params = {"pattern": pattern, "load": 0.1}
    result = pdes.simulate(fat_tree, "synthetic", ranks=32, params=params)
    assert result.options["fidelity"] == "packet"
    assert result.traffic["offered_load"] == pytest.approx(0.1, rel=0.1)
    assert result.traffic["accepted_load"] == pytest.approx(
        result.traffic["offered_load"], rel=0.01
    )


@pytest.mark.parametrize(
    ("machine", "app", "params", "saving"),
    [
        (
            "taihulight",
            "stencil",
            {"scheme": "weno5", "steps": 1, "overlap": False},
            {"overlap": True},
        ),
        ("gpu-cluster", "kmc", {"cycles": 1}, {"exchange": "on-demand"}),
        ("gpu-cluster", "kmc", {"cycles": 1, "exchange": "on-demand"}, {"exchange": "merged"}),
        ("gpu-cluster", "kmc", {"cells_per_rank": 2000, "exchange": "merged"}, {"pipeline": True}),
    ],
)
def test_optimisations_save_time(machine, app, params, saving):
    plain, better = (
        pdes.simulate(machine, app, ranks=64, params=given).runtime_s
        for given in (params, params | saving)
    )
    assert better < 0.99 * plain


def test_staging_gpu_buffers_slows_the_fft():
    job = {"ranks": 6, "params": {"efficiency": 0.1}}  # little compute, whatever Summit's own rate
    aware, staged = (
        pdes.simulate("summit", "fft", overrides={"mpi.gpu_aware": aware}, **job)
        for aware in (True, False)
    )
    compute_s = aware.breakdown["compute_s"]
    assert staged.runtime_s - compute_s > 1.2 * (aware.runtime_s - compute_s)


SAMPLES = re.findall(
    r"`pdes (convert \w+ --ranks .*) -o traces/(.*)\.pdes`",
    (bundled.ROOT / "traces" / "README.md").read_text(encoding="utf-8"),
)


@pytest.mark.parametrize(("command", "name"), SAMPLES)
def test_sample_traces_are_what_their_commands_make(cli, torus, tmp_path, command, name):
    assert cli(*command.split(), "-o", tmp_path / "fresh.pdes").status == 0
    kept, fresh = (pdes.simulate(torus, trace) for trace in (name, tmp_path / "fresh.pdes"))
    # NumPy may change how it draws kmc's sizes, so allow for another sample of them.
    assert (kept.messages, kept.bytes) == (fresh.messages, pytest.approx(fresh.bytes, rel=0.01))
