"""Bills of materials against closed forms and published counts, and the price list."""

import json
from math import comb

import pytest

import pdes
from pdes.common.memo import Memo
from pdes.network.bill.counting import COPPER, OPTICAL, SWITCH
from pdes.study.costing import machine_bill

LINK = {"bandwidth": "200 Gb/s"}
# Two racks of two nodes, each with a leaf. The spine stands in the first.
TINY = {"topology": "fat-tree", "down": [2, 2], "up": [1, 1]}
OWN = {"switch_port": 1000, "nic": 100, "copper_cable": 10, "transceiver": 1, "fibre_per_m": 0.1}


def bill(network, **keys):
    return machine_bill(pdes.load_machine({"network": {"link": LINK} | network, **keys}))


def cables(found, link_class=""):
    items = [item for item in found.items if item.part in (COPPER, OPTICAL)]
    return sum(item.count for item in items if item.kind.startswith(link_class))


def switches(found):
    return {item.radix: item.count for item in found.items if item.radix}


@pytest.mark.parametrize("k", [4, 8, 16])
def test_a_full_fat_tree(k):
    found = bill({"topology": "fat-tree", "nodes": k**3 // 4, "radix": k})
    assert switches(found) == {k: 5 * k**2 // 4}
    assert (cables(found, "node"), cables(found, "switch")) == (k**3 // 4, k**3 // 2)


def test_a_tapered_fat_tree_shares_its_top_chips():
    found = bill({"topology": "fat-tree", "nodes": 96, "radix": 16, "taper": 3})
    assert switches(found) == {16: 8 + 2} and cables(found, "switch") == 8 * 4


@pytest.mark.parametrize("h", [2, 4])
def test_a_balanced_dragonfly(h):
    a, g = 2 * h, 2 * h * h + 1
    keys = {"groups": g, "switches_per_group": a, "nics_per_switch": h, "links_between_groups": 1}
    found = bill({"topology": "dragonfly"} | keys, prices={"radixes": [4 * h - 1, 64]})
    assert switches(found) == {4 * h - 1: a * g}
    counts = [cables(found, name) for name in ("node", "switch", "global")]
    assert counts == [a * g * h, g * comb(a, 2), comb(g, 2)]


def test_a_dragonfly_plus():
    keys = {"groups": 9, "leaves_per_group": 8, "nics_per_switch": 8, "links_between_groups": 8}
    found = bill({"topology": "dragonfly-plus", "nic": {"count": 2}} | keys)
    assert switches(found) == {16: 9 * 16} and found.count("NIC") == 9 * 8 * 8
    assert (cables(found, "switch"), cables(found, "global")) == (9 * 8 * 8, 8 * comb(9, 2))


def test_a_hyperx_that_is_not_full():
    found = bill({"topology": "hyperx", "shape": [6, 5, 4], "nics_per_switch": 4, "nodes": 470})
    assert switches(found) == {16: 120}
    assert (cables(found, "node"), cables(found, "switch")) == (470, 120 * (5 + 4 + 3) // 2)


@pytest.mark.parametrize(("q", "delta"), [(5, 1), (7, -1), (8, 0)])
def test_a_slim_fly(q, delta):
    found = bill({"topology": "slim-fly", "q": q, "nics_per_switch": 4})
    assert switches(found) == {16: 2 * q * q}
    assert cables(found, "switch") == q * q * (3 * q - delta) // 2


@pytest.mark.parametrize(("kind", "count"), [("torus", 3 * 60), ("mesh", 3 * 60 - 47)])
def test_the_routers_of_a_grid_are_in_its_nodes(kind, count):
    found = bill({"topology": kind, "shape": [5, 4, 3]})
    assert cables(found) == count and found.count(SWITCH) == 0
    assert sum(radix * routers for radix, routers in switches(found).items()) == 2 * count


def test_a_graph(tmp_path):
    (path := tmp_path / "edges.txt").write_text("n[0-19] leaf0\nn[20-23] leaf1\nleaf[0-1] top\n")
    found = bill({"topology": "graph", "file": str(path)})
    assert switches(found) == {24: 1, 16: 2} and cables(found) == 26


@pytest.mark.parametrize(
    ("nodes", "published_switches", "published_cables"),
    [(64, 24, 1024), (128, 48, 2048), (256, 96, 4096), (512, 320, 12288), (2048, 1280, 49152)],
)
def test_the_published_counts_of_a_dgx_superpod(nodes, published_switches, published_cables):
    """From the B200 reference architecture, which docs/design.md cites."""
    keys = {"nodes": nodes, "radix": 64, "rail_optimised": True, "nic": {"count": 8}}
    found = bill({"topology": "fat-tree"} | keys)
    assert (found.count(SWITCH), cables(found)) == (published_switches, published_cables)


def test_the_published_counts_of_lise():
    """56 edge switches of 48 ports, and two directors of 16 + 12 modules with 96 each."""
    found = bill({"topology": "fat-tree", "nodes": 1312, "radix": 48})
    assert 48 * found.count(SWITCH) == pytest.approx(56 * 48 + 2 * 28 * 96, rel=0.1)
    assert cables(found) == pytest.approx(1312 + 2 * 15 * 48 + 2 * 16 * 48, rel=0.1)


def test_cost_and_power_by_hand():
    parts = OWN | {"copper_reach_m": 2.5, "switch_port_w": 100, "nic_w": 10, "transceiver_w": 1}
    prices = {"currency": "EUR", "radixes": [4], "speeds": {"25 GB/s": parts}, "node_w": 1000}
    found = bill(TINY, prices=prices, floor={"nodes_per_rack": 2})
    assert (found.count(COPPER), found.count(OPTICAL), found.is_estimate) == (5, 1, False)
    assert found.cost == pytest.approx(12 * 1000 + 4 * 100 + 5 * 10 + 2 + 2.6 * 0.1)
    assert found.power_w == 12 * 100 + 4 * 10 + 2 + 4 * 1000


def test_each_row_of_racks_runs_back_along_the_last():
    floor = {"nodes_per_rack": 1, "racks_per_row": 2, "rack_width_m": 10, "row_pitch_m": 100}
    found = bill({"topology": "mesh", "shape": [4]}, floor=floor)
    assert sum(item.length_m or 0 for item in found.items) == 3 * 2 + 10 + 100 + 10


def test_one_price_changes_and_the_rest_stay_bundled():
    usual, free = bill(TINY), bill(TINY, prices={"speeds": {"200 Gb/s": {"nic": 0}}})
    assert usual.cost - free.cost == pytest.approx(4 * 1079) and free.is_estimate


@pytest.mark.parametrize(("speed", "nic", "words"), [(56, 659, "one of 100"), (1600, 4496, "2 of")])
def test_a_speed_that_is_not_on_sale(speed, nic, words):
    found = bill(TINY | {"link": {"bandwidth": f"{speed} Gb/s"}})
    assert [item.cost for item in found.items if item.part == "NIC"] == [4 * nic]
    assert words in found.notices[0]


@pytest.mark.parametrize(
    ("prices", "message"),
    [
        ("{currency: EUR}", "line 2: prices.speeds needs switch_port for 200 Gb/s"),
        ("{speeds: {200: {nic: 1}}}", "line 2: prices.speeds.200: '200' needs a unit"),
        ("{speeds: {200 Gb/s: {nic: -1}}}", "line 2: prices.speeds.200 Gb/s.nic should be greater"),
        ("{speeds: {200 Gb/s: {nics: 1}}}", "Did you mean nic?"),
    ],
)
def test_bad_prices(prices, message, cli, tmp_path):
    (path := tmp_path / "m.yaml").write_text(f"extends: gpu-cluster\nprices: {prices}\n")
    status, _, err = cli("show", path)
    assert status == 2 and message in err


def test_show_and_a_sweep_agree_on_the_whole_machine(cli):
    shown = json.loads(cli("show", "bluegene-l", "--json").out)
    (row,) = pdes.sweep("bluegene-l", "pingpong", ranks=2, workers=1).to_dict("records")
    assert (row["cost"], row["power_w"]) == (shown["cost"], shown["power_w"])
    assert shown["cost"] == pytest.approx(sum(item["cost"] for item in shown["bill"]["items"]))
    assert "an estimate" in cli("show", "gpu-cluster").out


def test_unlimited_links_have_no_price():
    assert bill(TINY | {"link": {}}) is None


@pytest.mark.parametrize("name", ["bluegene-l", "fat-tree", "frontier"])
@pytest.mark.parametrize(
    "change",
    [{"network.link.bandwidth": "3 GB/s"}, {"network.nic.count": 2}, {"floor.nodes_per_rack": 7}],
)
def test_what_is_remembered_of_one_machine_does_not_reach_another(name, change, monkeypatch):
    machine_bill(pdes.load_machine(name))
    after_another = machine_bill(changed := pdes.load_machine(name, change))
    monkeypatch.setattr(Memo, "get", lambda self, key, work: work())
    assert after_another == machine_bill(changed)
