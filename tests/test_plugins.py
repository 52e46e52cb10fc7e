"""The examples of docs/plugins.md, as written there, and the mistakes that an author can make."""

import re
import shlex
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import pdes
import pdes.toolkit
from pdes.jit import COMPILED

PAGE = (Path(__file__).parents[1] / "docs" / "plugins.md").read_text(encoding="utf-8")
TRANSPORTS_PAGE = (Path(__file__).parents[1] / "docs" / "transports.md").read_text(encoding="utf-8")
DRAGONFLY = {"network.topology": "dragonfly", "network.nodes": 72, "network.radix": 7}
RULE = "import pdes\n@pdes.routing_rule('mine')\ndef mine(net, here, packet):\n"
TOPOLOGY = "import pdes\n@pdes.topology('mine')\ndef mine(size=2):\n"
ALGORITHM = "import pdes\n@pdes.collective('allreduce', 'mine')\ndef mine(call, step):\n"
KEYS = {"routing_rule": "network.routing", "topology": "network.topology"}


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    for source, name in re.findall(r"```python\n(# (\S+)\n.*?)```", PAGE, re.DOTALL):
        (folder / name).write_text(source)
    return folder


def test_the_ugal_example_on_two_workers_is_the_built_in_rule(examples, fat_tree):
    def run(routing, **options):
        params = {"pattern": "shift", "distance": 8, "load": 0.4, "packets": 40}
        overrides = DRAGONFLY | {"network.routing": routing}
        return pdes.simulate(fat_tree, "synthetic", params=params, overrides=overrides, **options)

    mine = run("my-ugal", plugins=[examples / "ugal.py"], workers=2)
    assert mine.engine.processes == 2
    assert mine.digest == run("ugal").digest != run("minimal").digest


@pytest.mark.parametrize("command", re.findall(r"^    pdes (run fat-tree .*)", PAGE, re.MULTILINE))
def test_the_commands_run(command, examples, cli, monkeypatch):
    monkeypatch.chdir(examples)
    status, _, errors = cli(*shlex.split(command))
    assert status == 0, errors


def test_the_topology_example_has_a_hyperx_s_hops(examples, fat_tree):
    options = dict(plugins=[examples / "hyperx.py"], overrides={"network.topology": "hyperx"})
    for peer, hops in [(1, 2), (2, 3), (31, 4)]:
        params = {"peer": peer, "size": 8}
        result = pdes.simulate(fat_tree, "pingpong", ranks=32, params=params, **options)
        assert result.packet_hops == 2 * hops


def test_the_algorithm_example_reaches_21_ranks_in_two_levels(examples, fat_tree):
    overrides = {"mpi.collectives.bcast": "quad-tree", "network.down": [32], "network.up": [1]}
    options = dict(plugins=[examples / "quad.py"], overrides=overrides, params={"op": "bcast"})
    result = pdes.simulate(fat_tree, "collective", ranks=21, **options)
    assert result.messages == 20
    assert result.runtime_s == pytest.approx(400e-9, rel=0.02)


def run_plugin(source, tmp_path, machine):
    (tmp_path / "mine.py").write_text(source)
    keys = [key for word, key in KEYS.items() if word in source] or ["mpi.collectives.allreduce"]
    options = dict(plugins=[tmp_path / "mine.py"], overrides={keys[0]: "mine"})
    return pdes.simulate(machine, "collective", ranks=2, **options)


COUNTING = """
import sys
from numba.core.ccallback import CFunc
from pdes import cli
compile_anew = CFunc._compile_uncached
CFunc._compile_uncached = lambda self: print("compiling", self.__name__) or compile_anew(self)
sys.exit(cli.main(sys.argv[1:]))
"""


@pytest.mark.skipif(not COMPILED, reason="nothing is compiled")
def test_each_kind_of_plugin_compiles_in_one_run_only(examples, tmp_path):
    (control,) = re.findall(r"```python\n(# \S+\n.*?)```", TRANSPORTS_PAGE, re.DOTALL)
    sources = [control, *((examples / name).read_text() for name in ("ugal.py", "quad.py"))]
    # The comment makes it new to the cache.
    (tmp_path / "all.py").write_text("\n".join([*sources, f"# {uuid.uuid4()}"]))
    (name,) = re.findall(r'congestion_control\("(.*?)"', control)
    keys = DRAGONFLY | {"network.routing": "my-ugal", "mpi.collectives.bcast": "quad-tree"}
    keys |= {
        "network.down": "null",
        "network.up": "null",
        "network.transport.congestion_control": name,
    }
    words = ["run", "fat-tree", "collective", "-p", "op=bcast", "--plugin", tmp_path / "all.py"]
    words += [f"--set={key}={value}" for key, value in keys.items()]
    command = [sys.executable, "-c", COUNTING, *words]
    first, second = (subprocess.check_output(command, text=True) for _ in range(2))
    assert all(first.count(f"compiling {hook}\n") == 1 for hook in ("ugal", "quad_tree", "dctcp"))
    assert "compiling" not in second and second.splitlines()[0] in first


def test_an_edited_plugin_is_run_again(tmp_path, fat_tree):
    for links, hops in [("(0, 'a'), (1, 'a')", 2), ("(0, 'a'), ('a', 'b'), (1, 'b')", 3)]:
        result = run_plugin(f"{TOPOLOGY}    return {links}", tmp_path, fat_tree)
        assert result.packet_hops == 2 * hops


def test_a_plugin_replaces_a_built_in_name_only_in_its_own_runs(tmp_path, torus):
    (tmp_path / "mine.py").write_text(
        TOPOLOGY.replace("'mine'", "'mesh'") + "    return (0, 'a'), (1, 'a')"
    )
    options = dict(ranks=2, params={"size": 8}, overrides={"network.topology": "mesh"})
    assert (
        pdes.simulate(torus, "pingpong", plugins=[tmp_path / "mine.py"], **options).packet_hops == 4
    )
    assert pdes.simulate(torus, "pingpong", **options).packet_hops == 2


def test_a_plugin_rule_defaults_to_packet_fidelity(tmp_path, torus):
    result = run_plugin(RULE + "    return here", tmp_path, torus)
    assert result.options["fidelity"] == "packet"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (RULE + "    return (", "line 4: .* was never closed"),
        ("import pdes\nimport nothing_at_all", "line 2: ModuleNotFoundError"),
        (RULE.replace("('mine')", "") + "    pass", "line 2: the decorator needs a name"),
        (RULE.replace("net, ", "") + "    pass", "line 2: .*should take 3 arguments"),
        (ALGORITHM.replace("allreduce", "alreduce") + "    pass", "Did you mean allreduce"),
        (TOPOLOGY + "    yield 0, 1\n    yield 1 / 0", "line 5: ZeroDivisionError"),
        (TOPOLOGY + "    pass", "line 2: a topology should return or yield pairs"),
        (TOPOLOGY + "    return [(0, 'a'), (2, 'a')]", "node 1 has no link"),
        (TOPOLOGY + "    return [(0, 1.0)]", "whole number"),
    ],
)
def test_a_mistake_is_named_with_its_line(source, message, tmp_path, torus):
    with pytest.raises(pdes.InputError, match=message):
        run_plugin(source, tmp_path, torus)


@pytest.mark.skipif(not COMPILED, reason="these are the compiler's complaints")
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (RULE + "    x = 1\n    return packet.taget", "line 5: .*no field 'taget'"),
        (RULE + "    assert here\n    return 0", "line 4: .*raise and assert"),
        (
            RULE + "    return f(net)\n@pdes.toolkit.inline\ndef f(x):\n    return x.y",
            "line 7: .*'y'",
        ),
        (RULE + "    return hops", "line 4: .*'hops' is not defined"),
        (RULE + "    return [1, 2][here]", "cannot make lists"),
        (RULE + "    return f()\ndef f(): return 0", "line 4: .*mark f with @pdes.toolkit.inline"),
        (RULE + "    pass", "should return a whole number"),
        (RULE + "    if here:\n        return 1", "should return a whole number"),
        (ALGORITHM + "    return call.rank + 'a'", "line 4: .*no such operation"),
    ],
)
def test_what_cannot_be_compiled_is_named_with_its_line(source, message, tmp_path, torus):
    with pytest.raises(pdes.InputError, match=message):
        run_plugin(source, tmp_path, torus)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (RULE + "    return 6", "port 6"),
        (RULE + "    return 2", "never gets a packet"),
        (ALGORITHM + "    call.send_to = 2\n    return True", "named rank 2"),
    ],
)
def test_a_wrong_answer_stops_the_run(source, message, tmp_path, torus):
    with pytest.raises(pdes.InputError, match=message):
        run_plugin(source, tmp_path, torus)
