"""`pdes calibrate --app`, on timings that the simulator made with known values."""

import pytest

import pdes

TRUTH = {"efficiency": 0.25, "overhead": 2e-3}
APP = """
import pdes

def build(job, *, work: float = 1e9, efficiency: pdes.Efficiency = 0.5,
          overhead: pdes.Seconds = 0.0, unused: pdes.Seconds = 0.0):
    with job.phase("solve"):
        job.compute(flops=work / job.ranks / efficiency)
    with job.phase("halo 1"):
        job.compute(overhead)
        job.allreduce(8)
"""
MACHINE = """
node: {flops: 100 Gflop/s}
network: {topology: fat-tree, nodes: 128, radix: 16, link: {bandwidth: 1 GB/s, latency: 1 us}}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "solver.py").write_text(APP)
    (tmp_path / "ours.yaml").write_text(MACHINE)
    return tmp_path


def runtime_s(machine, ranks, app="solver.py", **params):
    return pdes.simulate(machine, app, ranks=ranks, params=params, workers=1).runtime_s


def write_runs(folder, *sizes, **params):
    rows = [f"{ranks},{runtime_s('ours.yaml', ranks, **params)}\n" for ranks in sizes]
    (folder / "runs.csv").write_text("ranks,runtime_s\n" + "".join(rows))


def test_small_runs_predict_a_large_one(folder, cli):
    write_runs(folder, 2, 4, 8, **TRUTH)
    status, out, _ = cli(
        "calibrate", "ours.yaml", "runs.csv", "--app", "solver.py", "-o", "fit.yaml"
    )
    assert status == 0
    assert "kept: it has no effect on these runs" in out
    assert runtime_s("fit.yaml", 128) == pytest.approx(
        runtime_s("ours.yaml", 128, **TRUTH), rel=0.01
    )
    assert runtime_s("fit.yaml", 8, overhead=0) < runtime_s("fit.yaml", 8) - 1.9e-3
    fit = pdes.load_machine("fit.yaml").fits["solver"]
    assert (fit.ranks, fit.parameters) == ([2, 4, 8], ["efficiency", "overhead"])


def test_what_the_runs_cannot_tell_is_left_alone(folder):
    write_runs(folder, 1, 2, efficiency=0.25, overhead=1e-5)
    values = pdes.calibrate_app("ours.yaml", "runs.csv", "solver.py").machine.apps["solver"]
    assert values == {"efficiency": pytest.approx(0.25, rel=0.01)}


def test_a_measured_phase_tells_two_values_apart_in_one_run(folder):
    (folder / "runs.csv").write_text("Ranks;Runtime (s);Phase halo (s);work\n2;0,012;0,002;5e8\n")
    estimates = pdes.calibrate_app("ours.yaml", "runs.csv", "solver.py").fit.estimates
    assert estimates[0].value == pytest.approx(0.25, rel=0.01)
    assert estimates[1].value.startswith("1.99")


def test_the_saved_machine_keeps_an_override_of_the_app_and_finds_its_parent(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    write_runs(folder, 1, 2, efficiency=0.25, work=2e9)
    overrides = {"apps.solver.work": 2e9}
    pdes.calibrate_app("ours.yaml", "~/runs.csv", "solver.py", overrides=overrides).save("~/f.yaml")
    values = pdes.load_machine("f.yaml").apps["solver"]
    assert values == {"work": 2e9, "efficiency": pytest.approx(0.25, rel=0.01)}


def test_a_trace_gets_a_scale_for_its_compute(folder, cli):
    assert (
        cli("convert", "solver.py", "--machine", "ours.yaml", "--ranks", 4, "-o", "t.npz").status
        == 0
    )
    slower_s = runtime_s("ours.yaml", 4, "t.npz", compute_scale=3)
    (folder / "runs.csv").write_text(f"ranks,runtime_s\n4,{slower_s}\n")
    fitted = pdes.calibrate_app("ours.yaml", "runs.csv", "t.npz").machine
    assert fitted.apps["t"] == {"compute_scale": pytest.approx(3, rel=0.01)}
    assert runtime_s(fitted, 4, "t.npz") == pytest.approx(slower_s, rel=0.01)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("nodes,runtime_s\n2,1\n", [], "no column called ranks"),
        ("ranks,phase_solve_s\n2,1\n", [], "no column called runtime_s"),
        ("ranks;runtime_s\n2;1,625\n", [], "runtime_s is '1,625', which may be a fraction"),
        ("ranks;runtime_s;work\n2;1;1,500\n", [], "work is '1,500', which may be a fraction"),
        ("ranks,runtime_s\n2,1\n4,-1\n", [], "line 3: runtime_s must be"),
        ("ranks,runtime_s\n2.5,1\n", [], "line 2: ranks must be a whole number"),
        ("ranks,runtime_s,wrok\n2,1,5\n", [], "Did you mean work?"),
        ("ranks,runtime_s,work\n2,1,5\n", ["-p", "work=6"], "both a column and given with -p"),
        ("ranks,runtime_s,phase_io_s\n2,1,0.5\n", [], "line 2: there is no phase called io"),
        ("ranks,runtime_s\n2,1\n", ["--fit", "unused"], "do not depend on unused"),
        ("ranks,runtime_s\n2,1\n", ["--local"], "--local would have no effect"),
    ],
)
def test_bad_input_is_named(folder, cli, text, options, message):
    (folder / "runs.csv").write_text(text)
    words = ["ours.yaml", "runs.csv", "--app", "solver.py", *options, "-o", "fit.yaml"]
    status, _, err = cli("calibrate", *words)
    assert status != 0
    assert message in err
    assert not (folder / "fit.yaml").exists()
