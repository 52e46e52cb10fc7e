"""The search for the saturation load, and its figure."""

import json

import pytest

import pdes
from pdes.study import saturation
from pdes.study.sweep import open_pool
from pdes.study.table import read_table

HYPERX = """
network:
  topology: hyperx
  shape: [4, 4]
  nics_per_switch: 4
  link: {bandwidth: 1 GB/s, latency: 50 ns}
  packet: {payload: 256}
  buffer: 8 KiB
"""
SHIFT = {"pattern": "shift", "distance": 4}


@pytest.fixture
def hyperx(tmp_path):
    (tmp_path / "hyperx.yaml").write_text(HYPERX)
    return tmp_path / "hyperx.yaml"


def test_loads_are_near_the_bounds_and_the_figure_has_their_asymptotes(hyperx, cli, tmp_path):
    """Four nodes share one link to the next switch, or else two hops on each of four."""
    words = ["--nodes", 64, "-p", "pattern=shift", "-p", "distance=4", "--json", "--workers", 1]
    vary, curves = ["--vary", "network.routing=minimal,valiant"], tmp_path / "curves.csv"
    minimal, valiant = json.loads(cli("saturate", hyperx, *words, *vary, "-o", curves).out)
    loads = [minimal["saturation_load"], valiant["saturation_load"]]
    assert loads == pytest.approx([1 / 4, 1 / 2], rel=0.1)
    assert minimal["overload_throughput"] == pytest.approx(1 / 4, rel=0.02)
    assert minimal["light_hops"] == pytest.approx(3.25, rel=0.02)

    lines = pdes.plot(curves).axes[0].lines
    upright = [line.get_xdata()[0] for line in lines if len({*line.get_xdata()}) == 1]
    assert sorted({*upright}) == pytest.approx(loads, rel=0.03)


def test_a_torus_may_saturate_above_a_load_of_one():
    network = {"topology": "torus", "shape": [3, 3], "link": {"bandwidth": "1 GB/s"}}
    found = pdes.saturate(pdes.load_machine({"network": network}), nodes=9, workers=1)
    assert found.saturation_load[0] == pytest.approx(4 / 1.5, rel=0.15)  # links over mean hops


def test_mistakes_are_named(hyperx, tmp_path):
    with pytest.raises(pdes.InputError, match="load cannot be set"):
        pdes.saturate(hyperx, nodes=4, params={"load": 0.5})
    with pytest.raises(pdes.InputError, match="load"):
        pdes.saturate(hyperx, "pingpong", nodes=4)
    (tmp_path / "idle.py").write_text("def build(job, *, load: float = 1):\n    job.compute(load)")
    with pytest.raises(pdes.PdesError, match="no open-loop traffic"):
        pdes.saturate(hyperx, tmp_path / "idle.py", nodes=4)


def test_the_engine_options_arrive_and_change_no_load(hyperx, cli, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        saturation, "open_pool", lambda count: asked.append(count) or open_pool(count)
    )
    words = ["saturate", hyperx, "--nodes", 16, "-p", "packets=40", "--vary", "seed=1,2", "--json"]
    one = cli(*words, "--workers", 1, "-o", tmp_path / "one.csv")
    two = cli(
        *words, "--workers", 2, "--sync", "conservative", "--every-step", "-o", tmp_path / "two.csv"
    )
    assert asked == [1, 2] and len(json.loads(one.out)) == 2 and two.out == one.out
    assert "--sync has nothing to change" in two.err and "--sync" not in one.err
    for name, every_step in (("one.csv", "False"), ("two.csv", "True")):
        assert set(read_table(tmp_path / name).every_step) == {every_step}
