"""The report, the timeline and sensitivity."""

import json
from collections import Counter
from html.parser import HTMLParser

import pytest

import pdes
from pdes import api
from pdes.study import timeline
from pdes.study.canvas import our_style
from pdes.study.link_map import link_map
from pdes.study.report import write_report
from pdes.study.sensitivity import sensitivity

HOSTILE = '<script>alert("$title")</script> & <img src=x onerror=alert(1)>'
LINKS = {"link": {"bandwidth": "1 GB/s", "latency": "100 ns"}, "packet": {"payload": 4096}}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text


def test_the_report_is_self_contained_and_names_stay_text(torus, tmp_path):
    def build(job, *, label: str = HOSTILE):
        job.notice(HOSTILE)
        job.compute(seconds=1e-3)
        with job.phase(HOSTILE):
            job.allreduce(8)

    result = pdes.simulate(
        torus, build, ranks=8, overrides={"name": HOSTILE, "validation": HOSTILE}
    )
    write_report(result, tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert "script" not in page.tags
    assert len(page.sources) == 3 and all(source.startswith("data:") for source in page.sources)
    assert page.text.count(HOSTILE) >= 5
    assert result.busiest_links[0]["link"] in page.text and result.digest in page.text


def test_the_report_gives_its_settings_as_the_command_line_takes_them(torus, tmp_path):
    write_report(pdes.simulate(torus, "pingpong", ranks=2, fidelity="train:4"), tmp_path / "r.html")
    text = Page(tmp_path / "r.html").text
    assert "--fidelitytrain:4" in text and "--train-length" not in text
    assert "--every-step" not in text


def test_a_job_that_does_nothing_still_gets_its_report_and_timeline(torus, tmp_path):
    result = pdes.simulate(torus, lambda job: None, ranks=1, timeline=True)
    write_report(result, tmp_path / "r.html")
    timeline.write_timeline(result, tmp_path / "t.json")
    assert "No message crossed the network" in Page(tmp_path / "r.html").text
    assert slices(tmp_path / "t.json") == []


@pytest.mark.parametrize(
    "network, lines, noun",
    [
        ({"topology": "torus", "shape": [8]}, 3, "torus"),
        ({"topology": "mesh", "shape": [2, 4]}, 2, "mesh"),
        ({"topology": "fat-tree", "down": [2, 4], "up": [1, 1]}, 4, "fat tree"),
        ({"topology": "dragonfly", "groups": 4, "switches_per_group": 1, "nics_per_switch": 2,
          "links_between_groups": 1}, 3, "dragonfly"),
        ({"topology": "graph"}, 3, "network"),
    ],
)  # fmt: skip
def test_the_link_map_draws_the_path_of_a_message(tmp_path, network, lines, noun):
    def build(job):
        job.send(3, 4096, where=job.rank == 0)
        job.recv(0, where=job.rank == 3)

    if network["topology"] == "graph":
        (tmp_path / "wiring.txt").write_text("0 a\n1 a\n2 b\n3 b\na b\n")
        network = network | {"file": str(tmp_path / "wiring.txt")}
    result = pdes.simulate(pdes.load_machine({"network": network | LINKS}), build, ranks=4)
    with our_style():
        figure, caption = link_map(result)
    assert len(figure.axes[0].collections[0].get_segments()) == lines
    assert noun in caption


def slices(path):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]


def test_the_timeline_adds_up_to_the_breakdown(torus, tmp_path):
    result = pdes.simulate(torus, "halo", ranks=8, params={"steps": 3}, timeline=True)
    timeline.write_timeline(result, tmp_path / "t.json")
    mean_s = Counter()
    for event in slices(tmp_path / "t.json"):
        mean_s[event["name"]] += event["dur"] * 1e-6 / 8
    assert mean_s["transfer"] == pytest.approx(result.breakdown["transfer_s"], abs=1e-8)
    assert mean_s["halo"] == pytest.approx(sum(result.phases["halo"].values()), abs=1e-8)


def test_a_long_timeline_is_cut_and_says_so(torus, tmp_path):
    result = pdes.simulate(torus, "halo", ranks=2, params={"steps": 3000}, timeline=True)
    timeline.write_timeline(result, tmp_path / "t.json")
    assert len(slices(tmp_path / "t.json")) <= 2 * 2 * 2048
    assert "2 of 2 ranks, the start of the run only" in (tmp_path / "t.json").read_text()


def test_sensitivity_matches_the_closed_form(torus):
    def build(job):
        job.compute(seconds=3e-6)
        job.send(1, 175, where=job.rank == 0)
        job.recv(0, where=job.rank == 1)

    slow = {"node.slow": [{"nodes": [0], "factor": 2}]}
    found = sensitivity(api.prepare(torus, build, ranks=2, overrides=slow), workers=1)
    compute_s, latency_s, wire_s = 6e-6, 1e-7, 1e-6
    total_s = compute_s + latency_s + wire_s
    for name, part_s in (("compute", compute_s), ("latency", latency_s), ("bandwidth", wire_s)):
        assert found[name]["runtime_s"] == pytest.approx(total_s - part_s / 2, rel=1e-5)
        assert found[name]["change"] == pytest.approx(-part_s / 2 / total_s, rel=1e-3)


def test_half_the_latency_leaves_default_buffers_as_they_are():
    def build(job):
        job.alltoall(200_000)

    def latency_run_s(**keys):
        link = {"bandwidth": "100 GB/s", "latency": "1 us"}
        machine = {"network": {"topology": "torus", "shape": [4, 4], "link": link, **keys}}
        scenario = api.prepare(machine, build, ranks=16, fidelity="packet")
        return sensitivity(scenario, workers=1)["latency"]["runtime_s"]

    assert latency_run_s() == latency_run_s(buffer="200 kB")
