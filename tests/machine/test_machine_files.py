import re
from pathlib import Path

import pytest

from pdes.common import bundled
from pdes.errors import InputError
from pdes.machine import reference
from pdes.machine.load import load_machine, machine_to_dict
from pdes.machine.notices import machine_notices

RING = "network:\n  topology: torus\n  shape: [4]\n"
TREE = "network:\n  topology: fat-tree\n"


@pytest.fixture
def write(tmp_path):
    def write(text, name="m.yaml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write


@pytest.mark.parametrize("name", bundled.names("machines"))
def test_a_bundled_machine_loads_back_from_its_dictionary(name):
    machine = load_machine(name)
    assert machine.name == name and machine.description and machine.validation
    assert load_machine(machine_to_dict(machine)) == machine


def test_values_come_out_in_base_units(torus):
    machine = load_machine(torus)
    assert (machine.network.link.bandwidth, machine.network.link.latency) == (175e6, 1e-7)
    assert (machine.node.flops, machine.network.packet.payload) == (1e9, 256)


def test_a_file_saved_on_windows_reads_the_same(torus, write):
    text = "\ufeff" + torus.read_text().replace("torus\n", "Torus\n").replace("\n", "\r\n\r\n")
    assert load_machine(write(text, torus.name)) == load_machine(torus)


def test_extends_is_relative_to_the_file_and_merges_sections(write):
    write("extends: bluegene-l\nnetwork: {link: {latency: 1 us}}", "sub/base.yaml")
    machine = load_machine(write("extends: base.yaml\nmpi: {eager_limit: null}", "sub/top.yaml"))
    assert (machine.network.link.bandwidth, machine.network.link.latency) == (175e6, 1e-6)
    assert (machine.name, machine.mpi.eager_limit) == ("top", None)


def test_a_changed_machine_does_not_claim_its_parents_validation():
    assert "changed from summit" in load_machine("summit", {"node.ranks": 4}).validation
    assert "changed from" not in load_machine("summit", {"name": "mine"}).validation


@pytest.mark.parametrize("shape", ["[8, 32, 16]", [8, 32, 16], (8, 32, 16)])
def test_a_new_shape_replaces_the_partitions(shape):
    network = load_machine("bluegene-l", {"network.shape": shape}).network
    assert (network.shape, network.partitions) == ([8, 32, 16], [])


def test_a_new_topology_drops_the_old_ones_keys():
    changes = {"network.topology": "fat-tree", "network.nodes": 64, "network.radix": 16}
    network = load_machine("bluegene-l", changes).network
    assert (network.shape, network.routing, network.link.bandwidth) == (None, None, 175e6)


def test_a_torus_turned_into_a_mesh_keeps_its_shape():
    network = load_machine("bluegene-l", {"network.topology": "mesh"}).network
    assert network.shape == [64, 32, 32]
    assert not any(partition.wrap for partition in network.partitions)


def test_levels_and_radix_replace_each_other(fat_tree):
    assert load_machine(fat_tree, {"network.radix": 8, "network.nodes": 32}).network.down is None
    network = load_machine("fat-tree", {"network.down": [4, 4], "network.up": [1, 2]}).network
    assert (network.radix, network.taper, network.nodes) == (None, None, None)


def test_one_item_of_a_list_can_be_set():
    before = load_machine("fat-tree").mpi.protocols[0]
    after = load_machine("fat-tree", {"mpi.protocols.0.latency": "1 us"}).mpi.protocols[0]
    assert (after.latency, after.bandwidth) == (1e-6, before.bandwidth)


def test_special_links_take_what_they_leave_out_from_the_general_one():
    network = load_machine("frontier", {"network.link.bandwidth": "50 GB/s"}).network
    assert network.global_link.bandwidth == 50e9
    assert network.global_link.latency > network.link.latency


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RING + "  link: {bandwith: 1 GB/s}", "line 4: unknown key .*Did you mean bandwidth"),
        (RING + "  latency: 1 us", "line 4: .*Did you mean network.link.latency"),
        (RING + "  shap: null", "line 4: .*Did you mean shape"),
        (RING + "  shape: [8]", "line 4: network.shape is repeated from .*line 3"),
        (RING + "  link:\n    latency: 100", "line 5: network.link.latency: '100' needs a unit"),
        (RING + "  wrap: [true, false]", "line 4: network.wrap has 2 entries for 1"),
        (RING + "  radix: 8", "line 4: network.radix means nothing for a torus"),
        (RING + "  packet: {payload: 0}", "line 4: .*at least 1 B"),
        (RING + "  packet: {payload: 64}\n  buffer: 32", "line 5: .*whole packet"),
        (RING + "  partitions: [{shape: [8]}]", "line 4: .*8 nodes, and can have 4"),
        (RING + "node: {ranks: yes}", "line 4: node.ranks: should be a number"),
        (RING + "node: {gpus: {count: 2, links: [{between: [0, 2]}]}}", "line 4: .*from 0 to 1"),
        (RING + "mpi: {collectives: {all_reduce: ring}}", "line 4: .*Did you mean allreduce"),
        (RING + "mpi: {collectives: {bcast: [{algorithm: a, upto: 1}]}}", "Did you mean up_to"),
        (RING + "version: 3", "line 4: version should be 1 or 2"),
        (RING + "\tnode: 1", "line 4: .*not tabs"),
        (RING.replace("[4]", "[4, 0]"), "line 3: network.shape.1 should be greater"),
        (RING.replace("[4]", "[9999, 9999]"), "line 3: .*can have 16,777,216"),
        (TREE, "line 1: network.down is missing.*nodes and radix"),
        (TREE + "  down: [4, 4]\n  up: [4]", "line 4: network.up has 1 levels"),
        (TREE + "  down: [4]\n  up: [1]\n  taper: 2", "line 5: network.taper cannot be used"),
        ("node: {ranks: 2}", "network is missing"),
        ("extends: sumit", "line 1: .*Did you mean summit"),
        ("extends: m.yaml", "line 1: .*circle"),
        ("", "not a machine file"),
        ("name: !!python/object/apply:os.getcwd []", "line 1: tags such as"),
        ("a: " + "[" * 100, "nested over"),
        ("a: &a [*a]", "with aliases expanded"),
    ],
    ids=lambda value: value[-30:],
)
def test_errors_name_the_file_the_line_and_the_cause(write, text, message):
    with pytest.raises(InputError, match=f"m.yaml.*{message}"):
        load_machine(write(text))


def test_an_alias_bomb_is_refused(write):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12)]
    with pytest.raises(InputError, match="with aliases expanded"):
        load_machine(write("\n".join(["a0: &a0 x", *levels])))


def test_an_error_in_a_parent_names_the_parent(write):
    write(RING + "  link: {latency: 5}", "base.yaml")
    with pytest.raises(InputError, match="base.yaml, line 4"):
        load_machine(write("extends: base.yaml\nnetwork: {link: {bandwidth: 1 GB/s}}"))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("network.link.latency", 100, "needs a unit"),
        ("network.shap", "[4]", "Did you mean shape"),
        ("network.shape", "[4, 4", "not valid YAML"),
        ("network.shape.7", "4", "has 3 items"),
        ("network.shape", "", "value is missing"),
    ],
)
def test_errors_in_overrides_name_the_option(torus, key, value, message):
    with pytest.raises(InputError, match=f"^--set {re.escape(key)}: .*{message}"):
        load_machine(torus, {key: value})


def test_notices_name_what_is_left_out(torus):
    notices = " ".join(machine_notices(load_machine(torus)))
    assert "mpi.send_overhead" in notices and "eager" in notices
    assert "network.link" not in notices


@pytest.mark.parametrize("name", reference.pages())
def test_the_generated_reference_is_current(name):
    page = Path(__file__).parents[2] / "docs" / name
    assert page.read_text() == reference.pages()[name], "run python -m pdes.machine.reference docs"


def test_the_manuals_examples_load(write):
    page = (Path(__file__).parents[2] / "docs" / "machines.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", page, re.S)
    assert len(examples) > 1 and all(load_machine(write(text)).network for text in examples)
