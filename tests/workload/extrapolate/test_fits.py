"""Amounts that change with the ranks, and what the range makes of noise."""

import numpy as np
import pytest

import pdes
from pdes.workload import program as ops
from pdes.workload.extrapolate import extrapolate, extrapolate_traces
from pdes.workload.extrapolate.events import write_out
from pdes.workload.extrapolate.fitting import fit_forms
from pdes.workload.extrapolate.hold_out import traffic_of
from pdes.workload.traces import Origin, load_trace, read_trace, summarise, write_native


def compute_ms(program):
    events = write_out(program)
    return (events.rows["size"] * events.turns)[events.are(ops.COMPUTE)].sum() / program.ranks / 1e9


def amdahl(job, *, error: float = 1):
    job.compute(error * (1e-3 + 0.27 / job.ranks))
    job.exchange(job.grid(2, periodic=True, fastest="last", reorder=False).neighbours(), 800)
    job.allreduce(8)


def write_ring(folder, ranks):
    lines = ["pdes trace 1", f"ranks {ranks}"]
    for rank in range(ranks):
        left, right = (rank - 1) % ranks, (rank + 1) % ranks
        turn = f"recv from {left} request q\nsend 256 KiB to {right} request q\nwaitall"
        lines += [f"rank {rank}", "compute 1 ms", *[turn] * (ranks - 1), "allreduce 8 B"]
    (folder / f"ring{ranks}.txt").write_text("\n".join(lines))
    return folder / f"ring{ranks}.txt"


def test_a_ring_grows_with_the_job(tmp_path):
    paths = [write_ring(tmp_path, ranks) for ranks in (4, 8)]
    ours, theirs = (
        pdes.simulate("fugaku", it, workers=1, fidelity="analytic")
        for it in (extrapolate_traces(paths, 64, "weak"), write_ring(tmp_path, 64))
    )
    assert ours.p2p_messages == 64 * 63
    assert ours.runtime_s == pytest.approx(theirs.runtime_s, rel=1e-3)


def test_the_serial_part_stays_and_the_largest_is_held_out(built):
    program = extrapolate([built(amdahl, ranks) for ranks in (9, 16, 25)], 4096, "strong")
    assert compute_ms(program) == pytest.approx(1 + 270 / 4096, rel=1e-4)
    assert program.uncertainty.compute == pytest.approx((1, 1), abs=1e-3)
    notices = " ".join(program.notices)
    assert "a + b/p (100%)" in notices and "Held out and predicted from 9 and 16" in notices


def test_two_sizes_cannot_choose_so_the_range_holds_the_truth(built):
    program = extrapolate([built(amdahl, ranks) for ranks in (9, 16)], 4096, "strong")
    low, high = np.multiply(program.uncertainty.compute, compute_ms(program))
    assert low < 1 + 270 / 4096 <= high * 1.001


@pytest.mark.parametrize(
    ("form", "law"),
    [
        ("a + b log(p)", lambda ranks: 3 + 2 * np.log2(ranks)),
        ("a + b p", lambda ranks: 50 + ranks),
        ("a + b/p^(1/2)", lambda ranks: 1 + 40 / np.sqrt(ranks)),
        ("a p + b/p", lambda ranks: ranks / 50 + 900 / ranks),
    ],
)
def test_cross_validation_finds_the_form(form, law):
    ranks = np.array([8.0, 27, 64])
    fit = fit_forms(ranks, law(ranks)[:, None], 8000, 3, 0)
    assert (fit.form, fit.value[0]) == ([form], pytest.approx(law(8000)))


def test_the_range_of_each_repeat_holds_all_the_others(built, tmp_path):
    paths = []
    for number, errors in enumerate([(1.0, 1.03), (1.03, 0.98), (0.98, 1.02)]):
        paths.append([tmp_path / f"{ranks}-{number}.pdes" for ranks in (9, 16)])
        for path, ranks, error in zip(paths[-1], (9, 16), errors, strict=True):
            write_native(built(amdahl, ranks, error=error), path, Origin(recorded_s=1))
    paths.append([path for pair in paths for path in pair])
    programs = [extrapolate_traces(some, 256, "strong") for some in paths]
    times = [compute_ms(program) for program in programs]
    assert max(times) > 1.5 * min(times)
    for program, time in zip(programs, times, strict=True):
        low, high = np.multiply(program.uncertainty.compute, time)
        assert low <= min(times) and max(times) <= high
    assert any("median of 3 recordings" in notice for notice in programs[-1].notices)


def write_steps(path, ranks, steps, compute_us):
    lines = ["pdes trace 1", f"ranks {ranks}"]
    for rank in range(ranks):
        lines += [f"rank {rank}", "compute 5 ms", "barrier"]
        for step in range(steps):
            lines += [
                f"compute {compute_us(rank, step):.0f} us",
                f"recv from {(rank - 1) % ranks} request q",
            ]
            lines += [f"send 1 KiB to {(rank + 1) % ranks}", "waitall", "allreduce 8 B"]
    path.write_text("\n".join(lines))
    return path


def test_steps_repeats_the_time_step_however_many_were_recorded(cli, tmp_path):
    paths = [write_steps(tmp_path / f"{n}.txt", n, n, lambda *_: 1000) for n in (4, 6)]
    words = "--ranks", 50, "--scaling", "weak", "-o", tmp_path / "large.pdes"
    assert "give --steps" in cli("extrapolate", *paths, *words)[2]
    assert cli("extrapolate", *paths, *words, "--steps", 1001).status == 0
    assert summarise(tmp_path / "large.pdes")["p2p_messages"] == 50 * 1001
    assert compute_ms(read_trace(tmp_path / "large.pdes")) == pytest.approx(5 + 1001)
    status, _, err = cli("extrapolate", write_ring(tmp_path, 3), *words, "--steps", 9)
    assert (status, "no time step to repeat" in err) == (2, True)


def recorded(folder, spread, slowest=1.0, disturbed=0.0, **origin):
    """A native trace with a recording's jitter, in which rank 3 may have more work."""
    random = np.random.default_rng(1)
    draws = random.lognormal(0, spread, (27, 20))
    draws[3] *= slowest
    draws[random.random(draws.shape) < disturbed] *= 1.6
    path = write_steps(folder / "steps.txt", 27, 20, lambda rank, step: 1000 * draws[rank, step])
    write_native(load_trace(path).program, folder / "steps.pdes", Origin(has_jitter=True, **origin))
    return folder / "steps.pdes"


def waiting_ms(machine, workload, **params):
    result = pdes.simulate(machine, workload, params=params, workers=1, fidelity="analytic")
    return 1e3 * result.breakdown["late_partner_s"]


def test_jitter_is_dropped_and_imbalance_is_kept(tmp_path, machine):
    assert waiting_ms(machine, recorded(tmp_path, 0.1), jitter="keep") > 3
    assert waiting_ms(machine, recorded(tmp_path, 0.1)) < 0.3
    assert waiting_ms(machine, recorded(tmp_path, 0.1, slowest=1.5)) == pytest.approx(10, rel=0.2)


@pytest.mark.parametrize("slowest", [1, 1.15])
def test_a_host_that_slows_half_of_the_steps_adds_nothing(tmp_path, machine, slowest):
    quiet, busy = (
        pdes.simulate(machine, recorded(tmp_path, 0.02, slowest, share), workers=1).runtime_s
        for share in (0, 0.4)
    )
    assert busy == pytest.approx(quiet, rel=0.03)


@pytest.mark.parametrize(
    ("processor", "clock", "is_kept"),
    [("Chip 9", "wall", True), ("Chip 9", "cpu", False), ("Chip 8", "wall", False)],
)
def test_jitter_is_kept_on_the_host_that_had_it(tmp_path, torus, processor, clock, is_kept):
    machine = pdes.load_machine(torus, {"node.processor": "chip 9"})
    path = recorded(tmp_path, 0.1, processor=processor, clock=clock)
    assert (waiting_ms(machine, path) > 3) == is_kept
    assert waiting_ms(machine, path, jitter="drop") < 0.3


def test_a_balanced_grid_stays_balanced(built):
    def app(job):
        grid = job.grid(3, periodic=True, fastest="last", reorder=False)
        job.exchange(grid.neighbours(), 800)

    program = extrapolate([built(app, ranks) for ranks in (8, 16, 32)], 128, "weak")
    assert "grows to 8x4x4" in " ".join(program.notices)


def test_new_ranks_draw_the_programs_own_variation_anew(tmp_path, machine):
    path = recorded(tmp_path, 0.4)
    large = extrapolate_traces([path], 432, "weak")
    assert waiting_ms(machine, large) > 1.4 * waiting_ms(machine, path) > 20


def test_faces_that_leave_out_the_boundary(built):
    def app(job):
        grid = job.grid(2, periodic=True, fastest="last", reorder=False)
        job.exchange(grid.neighbours(), (grid.shape[0] - 1) * 3_600_000 // job.ranks)

    program = extrapolate([built(app, ranks) for ranks in (9, 16, 25)], 400, "strong")
    assert traffic_of(program) == pytest.approx(traffic_of(built(app, 400)), rel=1e-3)
