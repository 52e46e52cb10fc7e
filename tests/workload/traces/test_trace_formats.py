"""What each format can say, and what the shared back end makes of it."""

import json
import os
import pickle
import random
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from trace_writers import CollectiveOp, MeasurementMode, Rank, write_dumpi, write_otf2, write_text

import pdes
from pdes.errors import InputError
from pdes.workload import program as ops
from pdes.workload.check import TYPES, check_program
from pdes.workload.traces import (
    load_trace,
    native,
    read_native,
    read_trace,
    summarise,
    write_native,
)
from pdes.workload.traces.handles import latest
from pdes.workload.traces.tokens import tokenise

BY_HAND = """\
pdes trace 1  # a comment
ranks 4
comm ends 3 0

rank 0
  compute 1.5 ms
  send 64 KiB to 1 tag 7 request a
  ssend 100 to 0 comm ends request b
  wait a b
rank 1
  compute 2 Mflop
  recv from any tag any
rank 3
  recv from 1 comm ends
rank 0 to 3
  allreduce 8 B request sum
  compute 1ms
  bcast 1 kB root 2
"""
both_forms = pytest.mark.parametrize("text", [False, True])


def rows_of(path, op, *names):
    program = read_trace(path, {"unmodelled_limit": 1})
    check_program(program)
    return program.rows[program.rows["op"] == op][list(names)].tolist()


def lists_of(program, numbers):
    spans = [slice(*program.list_start[number : number + 2]) for number in numbers]
    return [list(zip(program.list_peers[at], program.list_sizes[at], strict=True)) for at in spans]


def test_numbers_and_words():
    numbers = ["0", "-12", "+7", "1e6", "2.5E-3", ".5", "5.", "9007199254740991", "1e+2"]
    words = [f"w{n}" for n in range(5000)]
    lines = tokenise(
        ["f"], [f"{' '.join(numbers)} # no\r\n\r\n4KiB\r{' '.join(words * 2)}".encode()]
    )
    assert lines.number.tolist() == [1, 3, 4]
    assert lines.tokens[: len(numbers)].tolist() == [float(number) for number in numbers]
    assert [lines.spell(token) for token in lines.tokens[len(numbers) : -1]] == [
        "4",
        "KiB",
        *words * 2,
    ]


def test_a_trace_written_by_hand(tmp_path, torus):
    path = write_text(tmp_path, BY_HAND)
    assert rows_of(path, ops.SEND, "peer", "tag", "size", "flags") == [
        (1, 7, 65536, 0),
        (3, 0, 100, ops.SYNCHRONOUS),
    ]
    result = pdes.simulate(torus, path)
    assert (result.p2p_messages, result.p2p_bytes) == (2, 65636)
    assert result.breakdown["compute_s"] == pytest.approx((1.5e-3 + 2e-3) / 4 + 1e-3)
    assert summarise(path)["collectives"] == {"bcast": 4, "allreduce": 4}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\t ").replace("\n", " \n\n"),
    ],
)
@pytest.mark.parametrize(
    "text", [BY_HAND, "0 send 1 0 1e6\n1 recv 0 0 1e6", "num_ranks 1\nrank 0 {\ncalc 5 // x\n}"]
)
def test_text_as_people_save_it(tmp_path, text, save):
    (tmp_path / "saved").write_bytes(save(text).encode())
    assert np.array_equal(
        read_trace(tmp_path / "saved").rows, read_trace(write_text(tmp_path, text)).rows
    )


HEAD = "pdes trace 1; ranks 2; rank 0; "


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pdes trace 2; ranks 2", "line 1: .*pdes trace 1"),
        ("pdes trace 1; ranks 1e9", "line 2: 1,000,000,000 ranks; .* 16,777,216"),
        (HEAD + "sned 8 to 1", "line 4: 'sned' is not a statement. Did you mean send"),
        (HEAD + "send 8 B", "line 4: `to` is missing"),
        (HEAD + "send 8 B to 2", "line 4 .*peer, 2, is not in the communicator of 2"),
        (HEAD + "send 1,000 B to 1", "line 4: the next word is ',000'"),
        (HEAD + "compute 5", "line 4: the unit is missing"),
        (HEAD + "barrier comm row", "line 4: `comm` is 'row'"),
        (HEAD + "wait a", "line 4 .*no earlier call"),
        ("pdes trace 1; ranks 1e7; rank 0 to 9999999" + "; barrier" * 20, "limit of 100,000,000"),
        ("0 init; 0 fly 3", "line 2: 'fly' is not an action"),
        ("0 init; 0 waitAny 3", "line 2: SimGrid records too little of waitAny"),
        ("0 compute 1; 2 compute 1", "line 2: .*rank 1 has no lines"),
        ("0 compute 1; 99999999 compute 1", "line 2: the rank is '99999999'"),
        ("0 compute -1", "line 1: the number of flops is '-1'"),
        ("0 send 0 0 8 -1", "line 1: the type has no known size"),
        ("0 compute 1; 0 finalize; 1 compute 1", "line 3: .*cut short"),
        ("0 recv -333 0 80; 0 recv -333 0 80; 1 send 0 0 80", "MPI_ANY_SOURCE and MPI_PROC_NULL"),
        ("num_ranks 2; rank 0 {; calc 1; }", "no block for rank 1"),
        ("num_ranks 1; rank 0 {; calc 1", "line 3: .*the end of the file"),
        ("num_ranks 1; rank 0 {; a: calc 1; a requires z; }", "line 4: .*label 'z'"),
        ("num_ranks 1; rank 0 {; a: calc 1; a: calc 2; }", "line 4: the label 'a' is used twice"),
        ("num_ranks 1; rank 0 {; send 1b to 4; }", "line 3: the peer, '4'"),
        (
            "num_ranks 1; rank 0 {; a: calc 1; b: calc 1; a requires b; b irequires a; }",
            "line 3: .*cycle",
        ),
        ("num_ranks 99999999999", "16,777,216"),
    ],
)
def test_mistakes_in_text_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_trace(write_text(tmp_path, text))


def test_text_reads_the_same_in_batches_of_any_size(tmp_path, monkeypatch):
    path = write_text(tmp_path, BY_HAND)
    whole = read_trace(path)
    for lines in (1, 2, 5):
        monkeypatch.setattr("pdes.workload.traces.plain_text.BATCH_LINES", lines)
        program = read_trace(path)
        assert program.rows.tolist() == whole.rows.tolist()
        assert program.first_row.tolist() == whole.first_row.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_a_handle_means_its_ranks_latest_definition(seed):
    generator = np.random.default_rng(seed)
    rank_start = np.array([0, 0, 40, 41, 150, 200])
    handles = generator.choice(generator.integers(-(2**62), 2**62, 30), 200)
    defines = generator.random(200) < 0.5
    definitions, uses = np.flatnonzero(defines), np.flatnonzero(~defines)
    found = latest(rank_start, definitions, handles[definitions], uses, handles[uses])
    for use, one in zip(uses, found, strict=True):
        own = (definitions >= rank_start[rank_start <= use].max()) & (definitions < use)
        assert one == np.flatnonzero(own & (handles[definitions] == handles[use])).max(initial=-1)


def test_rows_are_the_same_when_records_are_released_in_batches(tmp_path, monkeypatch):
    steps = (f"{rank} compute {step + 1}" for rank in range(5) for step in range(300 * rank + 1))
    path = write_text(tmp_path, "; ".join(steps))
    whole = read_trace(path)
    monkeypatch.setattr("pdes.workload.traces.rows.BATCH_RECORDS", 200)
    program = read_trace(path)
    assert program.rows.tolist() == whole.rows.tolist()
    assert program.first_row.tolist() == whole.first_row.tolist()


def test_goal_comments_do_not_open_inside_each_other(tmp_path):
    body = "num_ranks 1; rank 0 { # see logs/*.txt; calc 1 // or /*; /* #; calc 9 */ calc 2; }"
    assert rows_of(write_text(tmp_path, body), ops.COMPUTE, "size") == [(1000,), (2000,)]


def test_simgrid_sizes_types_and_undefined_peers(tmp_path):
    path = write_text(
        tmp_path,
        "0 init 1; 0 Ssend 1 3 100; 0 send -333 3 100; 0 sendRecv 5 1 5 -333 1 1; "
        "1 recv -333 -444 100; 1 recv 0 0 5",
    )
    assert rows_of(path, ops.SEND, "peer", "size") == [(1, 800), (ops.NOBODY, 0), (1, 20)]
    assert rows_of(path, ops.RECEIVE, "peer", "tag") == [
        (ops.NOBODY, 0),
        (ops.ANY, ops.ANY),
        (0, 0),
    ]


def test_simgrid_v_collectives(tmp_path):
    lines = [
        "0 alltoallv 9 1 2 0 9 1 3 0",
        "1 alltoallv 9 3 0 4 9 2 0 0",
        "2 alltoallv 9 0 0 0 9 0 4 0",
    ]
    lines += [f"{rank} gatherv {rank + 5} 5 6 7 1 1 1" for rank in range(3)]
    program = read_trace(write_text(tmp_path, "\n".join(lines)))
    rows = program.rows[program.rows["op"] == ops.COLLECTIVE]
    assert lists_of(program, rows["extra"][::2]) == [[(1, 2)], [(2, 4), (0, 3)], []]
    assert lists_of(program, rows["tag"][::2]) == [[(1, 3)], [(0, 2)], [(1, 4)]]
    assert lists_of(program, rows["extra"][1::2]) == [[(0, 20), (1, 24), (2, 28)]] * 3


def test_simgrid_files_by_folder_or_by_a_list_from_elsewhere(tmp_path):
    (tmp_path / "files").mkdir()
    for rank in range(11):
        write_text(tmp_path / "files", f"{rank} compute {rank + 1}", f"rank-{rank}.txt")
    listing = write_text(tmp_path, "\n".join(f"/gone/files/rank-{rank}.txt" for rank in range(11)))
    for path in (tmp_path, tmp_path / "files", listing):
        assert rows_of(path, ops.WORK, "size") == [(rank + 1,) for rank in range(11)]
    (tmp_path / "files/rank-10.txt").unlink()
    with pytest.raises(InputError, match="rank-10.txt: the file is missing"):
        read_trace(listing)


def test_a_folder_with_two_traces_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no trace"):
        read_trace(tmp_path)
    for name in ("a.txt", "b.txt"):
        assert read_trace(write_text(tmp_path, BY_HAND, name)).ranks
    with pytest.raises(InputError, match="several traces"):
        read_trace(tmp_path)


@both_forms
def test_dumpi_follows_datatypes_whose_ids_come_round_again(tmp_path, text):
    rank = Rank()
    for count in (2, 3):
        rank.call("Type_vector", count=count, blocklength=5, oldtype=14, newtype=28)
        rank.call("Type_struct", lengths=[2, 1], indices=[0, 0], oldtypes=[28, 9], newtype=29)
        rank.call("Bsend", count=10, datatype=29)
    sends = rows_of(write_dumpi(tmp_path, [rank], text), ops.SEND, "size", "flags")
    assert sends == [(1640, ops.BUFFERED), (2440, ops.BUFFERED)]


@both_forms
def test_dumpi_grids_and_ranges(tmp_path, text):
    ranks = [Rank() for _ in range(6)]
    for rank in ranks:
        rank.call("Cart_create", dims=[2, 3], periods=[0, 0], newcomm=4)
        rank.call("Cart_sub", oldcomm=4, remain_dims=[1, 0], newcomm=5).call("Comm_group", group=3)
        rank.call("Group_range_incl", group=3, ranges=[[5, 0, -2], [0, 0, 1]], newgroup=4)
        rank.call("Comm_create", group=4, newcomm=6)
    program = read_trace(write_dumpi(tmp_path, ranks, text))
    comms = [part.tolist() for part in np.split(program.comm_members, program.comm_start[1:-1])]
    assert comms[2:] == [[0, 3], [1, 4], [2, 5], [5, 3, 1, 0]]


@both_forms
def test_dumpi_persistent_cancelled_and_wildcard_requests(tmp_path, text):
    rank = Rank().call("Ssend_init", count=8, tag=1, request=2).call("Wait", request=2)
    for _ in range(2):
        rank.call("Irecv", source=-1, tag=-1, request=3).call("Startall", requests=[2])
        rank.call(
            "Waitsome", requests=[2, 3], outcount=2, indices=[1, 0], statuses=[(0, 1, 0), (9, 9, 9)]
        )
    rank.call("Irecv", tag=5, request=3).call("Cancel", request=3).call("Wait", request=3)
    rank.call("Irecv", tag=6, request=3).call("Cancel", request=3).call(
        "Wait", request=3, status=[(0, 6, 0)]
    )
    path = write_dumpi(tmp_path, [rank], text)
    assert rows_of(path, ops.SEND, "size", "flags") == [(8, ops.SYNCHRONOUS)] * 2
    assert rows_of(path, ops.RECEIVE, "peer", "tag") == [(0, 1), (0, 1), (0, 6)]
    assert summarise(path)["skipped"] == {}


@both_forms
@pytest.mark.parametrize("tag", [3, -1])
def test_dumpi_waits_for_a_list_with_null_and_unknown_requests(tmp_path, text, tag):
    rank = Rank().call("Irecv", tag=tag, request=2).call("Isend", count=8, tag=3, request=3)
    rank.call("Waitall", count=3, requests=[1, 3, 2]).call("Waitall", count=2, requests=[1, 9])
    trace = load_trace(write_dumpi(tmp_path, [rank], text))
    rows = trace.program.rows[["op", "request"]].tolist()
    assert rows[:3] == [(ops.RECEIVE, 1), (ops.SEND, 1), (ops.WAIT, 1)]
    assert [(call.name, call.count) for call in trace.origin.skipped] == [("MPI_Waitall", 1)]


def test_a_matched_wildcard_is_read_with_the_compiler_off(tmp_path):
    rank = Rank().call("Irecv", source=-1, request=2).call("Send", count=8)
    folder = write_dumpi(tmp_path, [rank.call("Wait", request=2, status=[(0, 0, 0)])])
    command = [sys.executable, "-m", "pdes", "convert", folder, "-o", tmp_path / "out.pdes"]
    subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True)
    assert rows_of(tmp_path / "out.pdes", ops.RECEIVE, "peer") == [(0,)]


@both_forms
def test_dumpi_with_a_rank_missing(tmp_path, text):
    folder = write_dumpi(
        tmp_path, [Rank().call("Comm_size", size=3).compute(1) for _ in range(3)], text
    )
    files = sorted(folder.iterdir())
    files[2].unlink()
    with pytest.raises(InputError, match="3 ranks, but there are files for 2"):
        read_trace(folder)
    files[0].unlink()
    with pytest.raises(InputError, match="file of rank 0 is missing"):
        read_trace(folder)


def test_skipped_calls_keep_their_time_and_too_many_are_refused(tmp_path, torus, cli):
    rank = Rank().compute(600).call("File_write", microseconds=300).call("Put", microseconds=100)
    cli("convert", write_dumpi(tmp_path, [rank]), "-o", tmp_path / "native")
    for path in (tmp_path / "dumpi", tmp_path / "native"):
        with pytest.raises(InputError, match=r"10.0% .*1 MPI_Put.*unmodelled_limit"):
            pdes.simulate(torus, path)
        result = pdes.simulate(
            torus, path, params={"unmodelled_limit": "11%", "compute_scale": 0.5}
        )
        assert result.runtime_s == pytest.approx(700e-6)
        notices = " ".join(result.notices)
        assert "1 MPI_File_write (30.00%), 1 MPI_Put (10.00%)" in notices
        assert "login1, ranks per node: 1" in notices
        assert "recording host's speed" not in notices


@pytest.mark.parametrize(
    "params", [{"compute_scale": "fast"}, {"compute_scale": -1}, {"compute_scal": 1}]
)
def test_wrong_parameters(tmp_path, params):
    with pytest.raises(InputError, match="compute_scale"):
        read_trace(write_text(tmp_path, BY_HAND), params)


@pytest.mark.parametrize("creator", ["Score-P 5.0", "Score-P 8.4"])
def test_otf2_block_sizes_come_from_the_totals(tmp_path, creator):
    ranks, own = [Rank() for _ in range(4)], 3 if creator == "Score-P 8.4" else 4
    for r, rank in enumerate(ranks):
        for name, sent, received in [
            ("BCAST", 400 * (r == 1), 100),
            ("GATHER", 100 * (r != 1), 300 * (r == 1)),
            ("ALLTOALL", 400, 400),
            ("SCAN", (4 - r) * 100, (r + 1) * 100),
            ("REDUCE_SCATTER_BLOCK", 400, 400),
            ("ALLREDUCE", own * 100, own * 100),
        ]:
            rank.call(
                name.title(),
                ("mpi_collective_end", getattr(CollectiveOp, name), "world", 1, sent, received),
            )
    path = write_otf2(tmp_path, ranks, creator=creator)
    assert set(rows_of(path, ops.COLLECTIVE, "size")) == {(100,)}
    assert any("IN_PLACE" in notice for notice in read_trace(path).notices) == (own == 3)


def test_otf2_alltoallv_is_called_an_estimate(tmp_path):
    totals = [(100, 0), (300, 200), (0, 200)]
    ranks = [
        Rank().call("Alltoallv", ("mpi_collective_end", CollectiveOp.ALLTOALLV, "world", 0, *pair))
        for pair in totals
    ]
    program = read_trace(write_otf2(tmp_path, ranks))
    sends = program.rows["extra"][program.rows["op"] == ops.COLLECTIVE]
    assert lists_of(program, sends) == [[(1, 50), (2, 50)], [(2, 150)], []]
    assert any("an estimate" in notice for notice in program.notices)


def test_otf2_non_blocking_collectives_overlap_compute(tmp_path, torus):
    ranks = [Rank(), Rank()]
    for rank in ranks:
        for request in (1, 2):
            rank.call("Ibcast", ("non_blocking_collective_request", request)).compute(2000)
            done = (
                "non_blocking_collective_complete",
                CollectiveOp.BCAST,
                "world",
                0,
                0,
                175_000,
                request,
            )
            rank.call("Wait", done)
    result = pdes.simulate(torus, write_otf2(tmp_path, ranks))
    assert (result.bytes, result.runtime_s) == (350_000, pytest.approx(4e-3, rel=1e-3))


def test_otf2_cancelled_probed_and_global_peers(tmp_path):
    rank = Rank().call("Irecv", ("mpi_irecv_request", 1)).call("Wait", ("mpi_request_cancelled", 1))
    rank.call("Mprobe", ("mpi_probe", 1, "back", 4, 1)).call("Imrecv", ("mpi_imrecv_request", 1, 1))
    rank.call("Wait", ("mpi_imrecv", 1, 8))
    other = Rank().call("Ssend", ("mpi_send", 0, "back", 4, 8))
    path = write_otf2(tmp_path, [rank, other], {"back": [1, 0]}, relative=False)
    assert len(rows_of(path, ops.WAIT, "request")) == 1
    assert rows_of(path, ops.RECEIVE, "peer", "tag", "flags") == [(1, 4, ops.PROBE), (1, 4, 0)]
    assert rows_of(path, ops.SEND, "peer", "flags") == [(0, ops.SYNCHRONOUS)]


def test_otf2_time_with_measurement_off_is_left_out(tmp_path):

    rank = Rank().compute(5).call("switch off", ("measurement_on_off", MeasurementMode.OFF))
    rank.compute(900).call("switch on", ("measurement_on_off", MeasurementMode.ON), microseconds=2)
    path = write_otf2(tmp_path, [rank])
    assert rows_of(path, ops.COMPUTE, "size") == [(7_000_000,)]
    assert any("switched off" in notice for notice in read_trace(path).notices)


@pytest.mark.parametrize(
    ("body", "expected_us"),
    [
        ("calc 3000; calc 4000", 7),
        ("calc 3000; calc 4000 cpu 1", 4),
        ("a: calc 3000 cpu 2; b: calc 4000 cpu 1; a requires b", 7),
        ("a: calc 1000; b: calc 5000; c: calc 3000 cpu 1; b requires a; c irequires b", 6),
        (
            "a: calc 2000 /*; */; b: calc 1000; c: calc 3000 cpu 1; b requires a; c irequires b",
            5,
        ),
    ],
)
def test_goal_processors_and_both_kinds_of_edge(tmp_path, torus, body, expected_us):
    path = write_text(tmp_path, f"num_ranks 1; rank 0 {{; {body}; }}")
    assert pdes.simulate(torus, path).runtime_s == pytest.approx(expected_us * 1e-6, rel=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_a_random_goal_graph_takes_as_long_as_its_longest_path(tmp_path, torus, seed):
    """Each calc that takes time has a processor of its own."""
    draw, start, finish, nodes, edges = random.Random(seed), [], [], [], []
    for node in range(60):
        time_ns = draw.randrange(1, 9) * 1000 * (draw.random() < 0.4)
        nodes.append(f"n{node}: calc {time_ns} cpu {node + 1 if time_ns else 0}")
        earlier = {
            draw.randrange(max(node - 6, 0), node): draw.random() < 0.3
            for _ in range(min(node, draw.randrange(4)))
        }
        edges += [f"n{node} {'i' * early}requires n{other}" for other, early in earlier.items()]
        start.append(
            max(
                ((start if early else finish)[other] for other, early in earlier.items()), default=0
            )
        )
        finish.append(start[-1] + time_ns)
    lines = draw.sample(nodes, len(nodes)) + draw.sample(edges, len(edges))
    path = write_text(tmp_path, "\n".join(["num_ranks 1", "rank 0 {", *lines, "}"]))
    assert pdes.simulate(torus, path).runtime_s * 1e9 == pytest.approx(max(finish), abs=0.1)


def test_goal_lanes_are_used_again_and_nics_are_mentioned(tmp_path):
    lines = ["num_ranks 1", "rank 0 {", "w0: calc 1"]
    for step in range(1, 50):
        lines += [
            f"r{step}: recv 8b from -1 tag 4000000000",
            f"s{step}: send 8b to 0 tag 4000000000 nic 1",
            f"c{step}: calc 1",
            f"w{step}: calc 1",
        ]
        lines += [
            f"r{step} requires w{step - 1}",
            f"s{step} irequires r{step}",
            f"c{step} irequires s{step}",
        ]
        lines += [f"w{step} requires {name}{step}" for name in "rsc"]
    path = write_text(tmp_path, "\n".join([*lines, "}"]))
    assert len(rows_of(path, ops.FORK, "peer")) == 2
    assert any("names 2 NICs" in notice for notice in read_trace(path).notices)


@pytest.mark.parametrize(
    "workload",
    [["lammps-8"], ["fft", "--ranks", 12, "-p", "n=24"], ["ljs", "--ranks", 8, "-p", "steps=20"]],
)
def test_a_converted_workload_replays_the_same(tmp_path, cli, workload):
    path = tmp_path / "out.pdes"
    assert cli("convert", *workload, "-o", path).status == 0
    before, after = (
        json.loads(cli("run", "fat-tree", *words, "--json").out) for words in (workload, [path])
    )
    assert before["digest"] == after["digest"]
    summary = json.loads(cli("show", path, "--json").out)
    assert (summary["p2p_messages"], summary["p2p_bytes"]) == (
        after["p2p_messages"],
        after["p2p_bytes"],
    )
    idle = json.loads(cli("run", "fat-tree", path, "-p", "compute_scale=0", "--json").out)
    assert idle["breakdown"]["compute_s"] < 0.01 * after["breakdown"]["compute_s"]


def test_native_round_trip_and_ranges(tmp_path, monkeypatch, torus):
    monkeypatch.setattr(native, "BLOCK_ROWS", 5000)
    pytest.importorskip("otf2")
    trace = load_trace(torus.with_name("lammps-8"))
    program = trace.program
    write_native(program, tmp_path / "t", trace.origin)
    again = read_native(tmp_path / "t")
    assert again.origin == trace.origin
    assert all(
        np.array_equal(getattr(program, name), getattr(again.program, name)) for name in TYPES
    )
    part = read_native(tmp_path / "t", range(2, 5)).program
    assert np.array_equal(part.rows[:-1], program.rows[program.first_row[2] : program.first_row[5]])
    assert part.rows["op"][part.first_row[[0, 1, 5, 6, 7]]].tolist() == [ops.END] * 5
    for whole, place in ((program, "3.evt, event"), (again.program, "record 1 of rank 3")):
        assert place in pickle.loads(pickle.dumps(whole.locate))(3, int(program.first_row[3]))


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    path = write_text(tmp_path, BY_HAND)
    program = read_trace(path)
    monkeypatch.setattr(native, "_write_table", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_native(program, path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text().startswith(BY_HAND)


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ("pdes-trace.json", lambda text: text.replace(b'"version":2', b'"version":3'), "version 3"),
        ("pdes-trace.json", lambda text: text.replace(b'"rows":', b'"rows":99999999999'), "limit"),
        ("rows/peer/0", lambda content: b"\x7f" * len(content), "destination of 127"),
    ],
)
def test_a_native_file_is_checked(tmp_path, member, change, message):
    write_native(read_trace(write_text(tmp_path, BY_HAND)), tmp_path / "good")
    with zipfile.ZipFile(tmp_path / "good") as good, zipfile.ZipFile(tmp_path / "bad", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, change(good.read(name)) if name == member else good.read(name))
    with pytest.raises(InputError, match=f"bad: .*{message}"):
        read_trace(tmp_path / "bad")


def test_convert_refuses_what_would_lose_something(tmp_path, cli):
    path = write_text(tmp_path, BY_HAND)
    for words, message in [
        ((path, "-o", path), "one of the inputs"),
        ((tmp_path, "-o", path), "or a part of one"),
        ((path, "-o", tmp_path / "t", "--ranks", 8), "has 4 ranks"),
        (("halo", "-o", tmp_path / "t"), "needs --ranks"),
    ]:
        status, _, err = cli("convert", *words)
        assert status == 2
        assert message in err
    assert list(tmp_path.iterdir()) == [path]
