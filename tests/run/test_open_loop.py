"""Open-loop traffic past saturation is marked wherever it is shown."""

import pytest
from flow_jobs import machine

import pdes
from pdes.study.report import write_report


def traffic(torus, **params):
    small = {"network.shape": [8, 4]}
    return pdes.simulate(torus, "synthetic", ranks=32, overrides=small, params=params)


@pytest.mark.parametrize(
    ("params", "is_saturated"),
    [
        ({"load": 0.05}, False),
        ({"load": 0.5}, False),
        ({"load": 0.3, "packets": 5}, False),
        ({"load": 0.5, "packets": 20, "warm_up": 0}, False),
        ({"load": 3}, True),
        ({"load": 3, "packets": 30, "warm_up": 0}, True),
        ({"load": 0.9, "pattern": "tornado"}, True),
        ({"load": 0.5, "pattern": "hot-spot", "hot_share": 0.4}, True),
    ],
)
def test_saturation_is_marked(torus, params, is_saturated):
    result = traffic(torus, **params)
    assert result.to_dict()["traffic"]["saturated"] is is_saturated
    assert any("saturated" in notice for notice in result.notices) == is_saturated


def test_the_notice_blames_a_link_that_the_accepted_load_hardly_shows():
    slow = {"between": ["switch 0.0", "node 0"], "bandwidth": "25 Gb/s"}
    network = machine({"topology": "fat-tree", "down": [64], "up": [1]}, changed_links=[slow])
    result = pdes.simulate(network, "synthetic", ranks=64, params={"load": 0.3})
    assert result.traffic["accepted_load"] > 0.99 * result.traffic["offered_load"]
    assert any("its busiest link is offered more" in notice for notice in result.notices)


def test_the_run_lasts_until_its_last_packet_is_in(torus, tmp_path):
    result = traffic(torus, load=5)
    assert result.runtime_s >= result.details.links["busy_s"].max() > result.details.finish_s.max()
    assert sum(result.breakdown.values()) == pytest.approx(result.runtime_s)
    write_report(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "The network is saturated" in page
    assert ">compute<" not in page


def test_the_table_and_the_figure_mark_it(torus, cli, tmp_path):
    words = ["--ranks", 32, "--set", "network.shape=[8,4]", "--vary", "load=0.2,3", "--workers", 1]
    outcome = cli("sweep", torus, "synthetic", *words, "-o", tmp_path / "loads.csv")
    assert ["saturated" in line for line in outcome.out.splitlines()[1:3]] == [False, True]
    latency, accepted = pdes.plot(tmp_path / "loads.csv").axes
    (crosses,) = [line for line in accepted.lines if line.get_marker() == "x"]
    assert list(crosses.get_xdata()) == [3]
    assert (
        list(latency.lines[0].get_xdata()) == [0.2] and 0.2 < latency.lines[-1].get_xdata()[0] < 3
    )
