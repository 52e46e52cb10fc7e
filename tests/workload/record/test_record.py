"""Records real MPI jobs, under each MPI library that is installed."""

import json
import os
import shlex
import shutil
import sys

import numpy as np
import pytest
from mpi_programs import DATA, LIBRARIES, MPICH

import pdes
from pdes.common.collective_kinds import Collective
from pdes.common.time import PS_PER_SECOND
from pdes.errors import InputError, PdesError
from pdes.workload import forms
from pdes.workload import program as ops
from pdes.workload.record.folder import HEADER_BYTES, MANIFEST, RECORD
from pdes.workload.record.launch import record
from pdes.workload.record.shim import shim_source
from pdes.workload.traces import load_trace, read_trace, summarise

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="recording needs Linux")


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return MPICH.compile("mpicc", DATA / "calls.c", tmp_path_factory.mktemp("app"))


@pytest.fixture(scope="module")
def recordings(tmp_path_factory, app):
    """calls.c as C under MPICH, and as C++ under Open MPI, each recorded when first asked for."""
    folder = tmp_path_factory.mktemp("with a space")

    def recording(name):
        if not (folder / name).exists():
            library = LIBRARIES[name]
            built = app if library is MPICH else library.compile("mpicxx", DATA / "calls.c", folder)
            record(library.launch(3, built), folder / name)
        return folder / name

    return recording


@pytest.fixture(params=LIBRARIES)
def recording(request, recordings):
    return recordings(request.param)


@pytest.fixture
def copy(recordings, tmp_path):
    return shutil.copytree(recordings("mpich"), tmp_path / "trace")


def rows_of(program, rank, op):
    rows = np.split(program.rows, program.first_row[1:])[rank]
    is_probe = (rows["op"] == ops.RECEIVE) & (rows["flags"] & ops.PROBE > 0)
    return rows[(rows["op"] == op) & (rows["peer"] != ops.NOBODY) & ~is_probe]


def test_messages_have_their_true_peers_and_sizes(recording):
    program = read_trace(recording)
    sends, receives = rows_of(program, 2, ops.SEND), rows_of(program, 0, ops.RECEIVE)
    assert sends["size"].tolist() == [80, 2, 3, 3, 4, 5, 6, 7, 8]
    assert sends["flags"].tolist() == [ops.SYNCHRONOUS, 0, 0, 0, 0, 0, ops.BUFFERED, 0, 0]
    assert set(sends["peer"]) == {0} and set(receives["peer"]) == {2}
    assert receives["tag"].tolist() == sends["tag"].tolist() == [1, 2, 3, 3, 4, 5, 6, 7, 8]
    start = program.comm_start[sends["comm"][-1] :]
    assert program.comm_members[start[0] : start[1]].tolist() == [2, 0]


def test_every_posted_message_is_waited_for(recording):
    program = read_trace(recording)
    pending = set()
    for row in np.split(program.rows, program.first_row[1:])[1]:
        if row["op"] in (ops.SEND, ops.RECEIVE, ops.FORK) and row["request"] != ops.BLOCKING:
            pending.add(row["request"])
        elif row["op"] == ops.WAIT:
            pending.remove(row["request"])
    assert not pending


def test_collectives_have_their_roots_and_sizes(recording):
    program = read_trace(recording)
    rows = rows_of(program, 1, ops.COLLECTIVE)
    by_kind = {Collective(row["kind"]).name: row for row in rows}
    plain = {name: (by_kind[name]["size"], by_kind[name]["peer"]) for name in by_kind}
    assert [plain[name] for name in ("ALLREDUCE", "GATHER", "BCAST", "SCAN")] == [
        (24, 0),
        (20, 1),
        (11, 2),
        (52, 0),
    ]
    assert by_kind["SCAN"]["comm"] != ops.WORLD
    lists = np.split(program.list_sizes, program.list_start[1:])
    assert lists[by_kind["ALLGATHER"]["extra"]].tolist() == [4, 8, 12]
    assert lists[by_kind["ALLTOALLV"]["extra"]].tolist() == [36]


def test_a_recording_replays_and_states_its_host(recording, torus):
    result = pdes.simulate(torus, recording, workers=1)
    assert (result.p2p_messages, result.p2p_bytes) == (3 * 8 + 1, 3 * 110 + 8)
    assert "ranks per node: 3" in " ".join(result.notices)
    assert not summarise(recording)["skipped"]


def test_compute_is_cpu_time_only_when_ranks_outnumber_cores(tmp_path, cli):
    script = (
        "import time; from mpi4py import MPI; world = MPI.COMM_WORLD; time.sleep(0.3);"
        "world.sendrecv('x', 1 - world.rank); world.Allreduce(MPI.IN_PLACE, bytearray(5), MPI.BOR)"
    )
    cores = [str(core) for core in os.sched_getaffinity(0)]
    for count in range(1, min(len(cores), 2) + 1):
        command = MPICH.launch(2, "taskset", "-c", ",".join(cores[:count]), sys.executable)
        assert cli("record", "-o", tmp_path / "trace", "--", *command, "-c", script).status == 0
        trace = load_trace(tmp_path / "trace")
        slept = rows_of(trace.program, 0, ops.COMPUTE)["size"].sum() >= 0.3 * PS_PER_SECOND
        assert (slept, "wall time" in trace.origin.host) == (count == 2, count == 2)
        assert rows_of(trace.program, 0, ops.RECEIVE)["peer"].tolist() == [1]
        assert rows_of(trace.program, 0, ops.COLLECTIVE)["size"][-1] == 5


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
def test_all_three_fortran_interfaces(library, tmp_path):
    if not shutil.which("gfortran"):
        pytest.skip("no gfortran")
    options = "-ffree-line-length-none", "-fallow-argument-mismatch", "-w"
    built = library.compile("mpifort", DATA / "ring.F90", tmp_path, *options)
    record(library.launch(2, built), tmp_path / "trace")
    summary = summarise(tmp_path / "trace")
    assert (summary["p2p_messages"], summary["p2p_bytes"]) == (6, 480)
    assert summary["collectives"] == {"allreduce": 6}


@pytest.mark.skipif(not shutil.which("lmp"), reason="no LAMMPS")
def test_lammps_sends_what_open_mpi_counts(tmp_path):
    words = "lmp", "-in", DATA / "in.melt", "-var", "cells", 20, "-log", "none", "-screen", "none"
    record(LIBRARIES["openmpi"].launch(8, *words), tmp_path / "trace")
    summary = summarise(tmp_path / "trace")
    assert (summary["p2p_messages"], summary["p2p_bytes"]) == (10_272, 232_517_888)


def test_an_unmodelled_call_is_refused_unless_allowed(app, tmp_path):
    record(MPICH.launch(3, app, "one-sided", tmp_path / "data"), tmp_path / "trace")
    skipped = {call.name: call for call in load_trace(tmp_path / "trace").origin.skipped}
    assert skipped["MPI_Win_sync"].communicates and skipped["MPI_Win_sync"].count == 3
    assert not skipped["MPI_File_open"].communicates and not skipped["MPI_Wait"].communicates
    with pytest.raises(InputError, match="MPI_Win_"):
        read_trace(tmp_path / "trace", {"unmodelled_limit": 0})
    program = read_trace(tmp_path / "trace", {"unmodelled_limit": "100%"})
    assert any("keep their recorded time" in notice for notice in program.notices)


@pytest.fixture(scope="module")
def waiting(tmp_path_factory):
    """Records a case of waiting.c on two ranks, by the CPU clock."""
    folder = tmp_path_factory.mktemp("waiting")
    built = MPICH.compile("mpicc", DATA / "waiting.c", folder, "-pthread")

    def recording(case):
        record(MPICH.launch(2, built, case), folder / case, clock="cpu")
        return folder / case

    return recording


@pytest.mark.parametrize("case", ["probe", "iprobe", "mprobe", "status", "status_all", "threads"])
def test_work_that_was_done_in_turn_is_replayed_in_turn(waiting, torus, case):
    path = waiting(case)
    program = read_trace(path)
    works = [rows_of(program, rank, ops.COMPUTE)["size"] / PS_PER_SECOND for rank in (0, 1)]
    in_turn = works[:1] if case == "threads" else works
    assert sum(np.sum(times >= 0.0199) for times in in_turn) == 2
    assert pdes.simulate(torus, path, workers=1).runtime_s >= 0.0398
    assert not summarise(path)["skipped"]


def test_polls_between_work_are_overhead(waiting, torus):
    rows = rows_of(read_trace(waiting("poll_and_work")), 1, ops.COMPUTE)
    polling_s = rows["size"][rows["flags"] & ops.POLLING > 0].sum() / PS_PER_SECOND
    result = pdes.simulate(torus, waiting("poll_and_work"), params={"compute_scale": 1}, workers=1)
    assert polling_s > 0 < result.breakdown["overhead_s"]


def test_persistent_collectives_start_in_any_order(waiting, torus):
    result = pdes.simulate(torus, waiting("persistent"), workers=1)
    assert result.bytes == 3 * (800 + 2 * 8)


def test_a_handle_that_comes_back_does_not_start_its_old_send(waiting):
    summary = summarise(waiting("reused"))
    assert summary["p2p_messages"] == 0
    assert {"MPI_Start", "MPI_Wait", "MPI_Buffer_detach"} <= summary["skipped"].keys()


def test_the_forms_of_collectives_are_recorded(waiting):
    flags = rows_of(read_trace(waiting("forms")), 1, ops.COLLECTIVE)["flags"].tolist()
    assert flags == [0, forms.V_FORM, forms.IN_PLACE, forms.EXCLUSIVE | forms.NON_BLOCKING]


def test_a_script_may_export_variables_to_open_mpi(tmp_path):
    library = LIBRARIES["openmpi"]
    words = library.launch(3, "-x", "PATH", library.compile("mpicc", DATA / "calls.c", tmp_path))
    (tmp_path / "job.sh").write_text(shlex.join(words))
    manifest = record(["sh", tmp_path / "job.sh"], tmp_path / "t", mpicc=library.tool("mpicc"))
    assert len(manifest.checksums) == 3


def test_a_failed_run_leaves_the_earlier_recording(app, copy):
    before = (copy / MANIFEST).read_bytes()
    with pytest.raises(PdesError, match="did not reach MPI_Finalize"):
        record(MPICH.launch(1, app, "quit"), copy)
    assert (copy / MANIFEST).read_bytes() == before
    assert list(copy.parent.iterdir()) == [copy]


def test_prototypes_need_no_parameter_names():
    header = "int PMPI_File_open(MPI_Comm, const char *,\n int mode, MPI_Info [], MPI_File*);"
    source, names = shim_source(header + "int PMPI_Comm_rank(MPI_Comm comm, int *rank);")
    assert names[-1] == "File_open"
    assert (
        "const char * argument1, int argument2, MPI_Info argument3[], MPI_File* argument4" in source
    )


def test_extensions_that_communicate_are_traced():
    source, names = shim_source(
        "int PMPIX_Comm_agree(MPI_Comm, int *); int PMPIX_Stream_free(int);"
    )
    assert names[-1] == "MPIX_Comm_agree"
    assert 'alias("PMPIX_Comm_agree")' in source


def test_threads_that_overlap_are_refused(tmp_path):
    script = (
        "from threading import Thread; from mpi4py import MPI; world = MPI.COMM_WORLD;"
        "other = Thread(target=world.Ssend, args=(b'x', 0)); other.start();"
        "world.Recv(bytearray(1), 0); other.join()"
    )
    with pytest.raises(PdesError, match="several threads"):
        record(MPICH.launch(1, sys.executable, "-c", script), tmp_path / "trace")


def test_ranks_of_different_jobs_are_refused(app, tmp_path):
    with pytest.raises(PdesError, match="2 MPI jobs"):
        record(["sh", "-c", '"$0" quit; "$0" quit', app], tmp_path / "trace")


def test_the_compiler_of_another_mpi_is_named(app, tmp_path, capfd):
    with pytest.raises(PdesError, match="no trace was written"):
        record(MPICH.launch(1, app), tmp_path / "trace", mpicc=LIBRARIES["openmpi"].tool("mpicc"))
    assert "--mpicc" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no command"),
        (["--", "no-such-launcher"], "no such command"),
        (["--mpicc", "no-such-compiler", "--", "true"], "cannot run the MPI compiler"),
        (["--mpicc", "false", "--", "true"], "could not build"),
    ],
)
def test_bad_commands(cli, tmp_path, words, message):
    status, _, err = cli("record", "-o", tmp_path / "trace", *words)
    assert (status, message in err) == (2, True)
    assert not list(tmp_path.iterdir())


def test_other_files_are_never_replaced(cli, copy):
    (copy / "notes.txt").write_text("mine")
    for output in (copy, copy / "notes.txt"):
        assert cli("record", "-o", output, "--", "true").status == 2
    assert (copy / "notes.txt").read_text() == "mine"


def test_any_damage_names_its_file(copy):
    random = np.random.default_rng(0)
    path = copy / "rank-1.calls"
    intact = path.read_bytes()
    for at in [
        0,
        HEADER_BYTES,
        len(intact) - RECORD.itemsize,
        *random.integers(0, len(intact), 30),
    ]:
        for damaged in (intact[:at], intact[:at] + bytes([intact[at] ^ 1]) + intact[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match="rank-1.calls"):
                read_trace(copy)
    path.unlink()
    with pytest.raises(InputError, match="rank-1.calls is missing"):
        read_trace(copy)


@pytest.mark.parametrize(
    "change",
    [{"version": 3}, {"clock": "sun"}, {"names": ["Teleport"]}, {"names": []}, {"checksums": []}],
)
def test_a_damaged_manifest_is_named(copy, change):
    path = copy / MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=MANIFEST):
        read_trace(copy)
