"""What `auto` chooses. The jobs are small, so the tests lower what counts as affordable."""

import numpy as np
import pytest

import pdes
from pdes import api, plugins
from pdes.result import savings_text
from pdes.run import coarsening
from pdes.study.table import read_table

SHUFFLED = {"ranks": 64, "ranks_per_node": 1, "mapping": "random"}


@pytest.fixture
def frugal(monkeypatch):
    monkeypatch.setattr(coarsening, "AFFORDABLE_EVENTS", 2e5)
    monkeypatch.setattr(coarsening, "LARGE_EVENTS", 2e5)


def halo(size, **options):
    return api.prepare("fat-tree", "halo", params={"size": size, "steps": 1}, **SHUFFLED | options)


def test_an_affordable_job_gets_packets_and_says_nothing():
    default, packets = (api.run(halo(1 << 20, fidelity=name), 1) for name in (None, "packet"))
    assert (default.digest, default.options["fidelity"]) == (packets.digest, "packet")
    assert savings_text(default) == ""


def test_a_larger_job_gets_the_shortest_trains_that_fit(frugal):
    chosen = [api.settled(halo(size)) for size in (1 << 16, 1 << 20, 1 << 22)]
    assert [scenario.fidelity for scenario in chosen] == ["packet", "train", "train"]
    assert 1 == chosen[0].train_length < chosen[1].train_length < chosen[2].train_length
    assert all(1e5 < scenario.effort.events <= 2e5 for scenario in chosen[1:])


def test_a_coarsened_result_says_so_and_can_be_repeated(frugal):
    default, packets = (api.run(halo(1 << 20, fidelity=name), 1) for name in (None, "packet"))
    length = default.options["train_length"]
    assert f"trains of {length} or more; the estimated error is" in savings_text(default)
    assert abs(default.runtime_s / packets.runtime_s - 1) <= default.train_error < 0.1
    assert api.run(halo(1 << 20, fidelity=f"train:{length}"), 1).digest == default.digest


def test_a_message_keeps_enough_trains_while_that_is_not_too_dear(monkeypatch):
    monkeypatch.setattr(coarsening, "AFFORDABLE_EVENTS", 1)
    assert 1024 / api.settled(halo(4 << 20)).train_length >= 40


def test_short_messages_keep_their_packets_whatever_they_cost(monkeypatch):
    monkeypatch.setattr(coarsening, "AFFORDABLE_EVENTS", 1)
    monkeypatch.setattr(coarsening, "LARGE_EVENTS", 1)
    assert {api.settled(halo(size)).fidelity for size in (3000, 16_384, 65_536)} == {"packet"}


def first_port(net, here, packet):
    return 0


@pytest.mark.parametrize("name", ["flowlet", "ugal"])
def test_a_plug_in_rule_gets_the_same_trains_under_any_name(frugal, monkeypatch, name):
    def train_length(routing):
        rule = plugins.Rule(first_port, 1, {}, False)
        monkeypatch.setitem(plugins.RULES["fat-tree"].own, routing, rule)
        return api.settled(halo(1 << 22, overrides={"network.routing": routing})).train_length

    assert train_length(name) == train_length("mine") > 1


@pytest.mark.parametrize(
    "name", ["train:0", "train:", "packet:2", "train:1e3", "trains", "train:000000001000000"]
)
def test_a_misspelt_fidelity_is_refused(name):
    with pytest.raises(pdes.InputError, match="fidelity must be one of"):
        halo(8, fidelity=name)


def test_a_large_point_of_a_sweep_does_not_coarsen_a_small_one(frugal, cli, tmp_path):
    words = ["sweep", "fat-tree", "halo", "--ranks", "8,216", "--ranks-per-node", 1]
    words += ["-p", "size=1MiB", "-p", "steps=1", "--workers", 1, "-o", tmp_path / "r.csv"]
    assert cli(*words).status == 0
    small, large = read_table(tmp_path / "r.csv").fidelity
    assert small == "packet" and large.startswith("train:")


def test_trains_lengthen_in_small_steps_along_a_curve(frugal):
    lengths = np.array(
        [api.settled(halo(int(2**power))).train_length for power in np.arange(16, 23, 0.25)]
    )
    assert lengths[0] == 1 and lengths[-1] > 8
    assert (lengths[1:] <= np.maximum(1.5 * lengths[:-1], 4)).all()
