"""An app equals its converted trace."""

import random
import shutil

import pytest

import pdes
from pdes.common import bundled
from pdes.workload import conversion
from pdes.workload.conversion import convert_app
from pdes.workload.traces import write_trace

SMALL = {
    "fft": {"n": "16"},
    "halo": {"size": "4KiB"},
    "kmc": {"cycles": "1"},
    "llm": {"layers": "2", "hidden": "256", "vocab": "64", "seq": "16", "tp": "2", "pp": "2"},
    "ljs": {"steps": "2"},
}


# A stored trace follows a machine's GPUs, but keeps the rates of the machine that it was built for.
PLAIN_SUMMIT = pdes.load_machine(
    "summit",
    {f"node.{key}": None for key in ("caches", "gpus.caches", "gpus.threads", "gpus.synchronise")}
    | {"apps": None, "fits": None},
)


def outcome(machine, workload, **choices):
    result = pdes.simulate(machine, workload, workers=1, **choices)
    return result.digest, result.runtime_s, result.options["fidelity"]


@pytest.mark.parametrize("app", bundled.names("apps"))
def test_a_bundled_app_equals_its_trace(tmp_path, app):
    draw, params, path = random.Random(app), SMALL.get(app, {}), tmp_path / "app.pdes"
    seed = draw.randrange(100)
    write_trace(convert_app(app, None, ranks=8, params=params, seed=seed), path)
    for machine in bundled.names("machines"):
        choices = {"seed": seed, "ranks_per_node": draw.choice([None, 1, 2])}
        direct = outcome(machine, app, ranks=8, params=params, **choices)
        assert outcome(machine, path, **choices) == direct, machine


@pytest.mark.parametrize("machine", [PLAIN_SUMMIT, "fat-tree"])
def test_a_users_app_follows_the_gpus_without_its_code(tmp_path, cli, machine):
    source = tmp_path / "mine.py"
    source.write_bytes(bundled.find("apps", "kmc").read_bytes())
    direct = outcome(machine, source, ranks=8, params=SMALL["kmc"])
    assert cli("convert", source, "--ranks", 8, "-p", "cycles=1", "-o", tmp_path / "t").status == 0
    source.unlink()
    assert outcome(machine, tmp_path / "t") == direct


def test_the_stored_tables_hold_once_a_bundled_app_has_changed(tmp_path, monkeypatch):
    write_trace(convert_app("kmc", None, ranks=8, params=SMALL["kmc"]), tmp_path / "t")
    monkeypatch.setattr(conversion, "_checksum", lambda _: "another")
    result = pdes.simulate(PLAIN_SUMMIT, tmp_path / "t", workers=1)
    assert result.digest == outcome(PLAIN_SUMMIT, "kmc", ranks=8, params=SMALL["kmc"])[0]
    assert any("built for fat-tree with GPUs" in notice for notice in result.notices)


def test_a_change_in_a_part_of_a_bundled_app_is_noticed(tmp_path, monkeypatch):
    write_trace(convert_app("llm", None, ranks=8, params=SMALL["llm"]), tmp_path / "t")
    shutil.copytree(bundled.ROOT / "apps", tmp_path / "apps")
    (tmp_path / "apps" / "_llm" / "__init__.py").write_text("# changed")
    monkeypatch.setattr(bundled, "ROOT", tmp_path)
    notices = pdes.simulate(PLAIN_SUMMIT, tmp_path / "t", workers=1).notices
    assert any("llm as it was built" in notice for notice in notices)


def test_a_named_machine_fixes_the_trace(tmp_path):
    write_trace(convert_app("kmc", "fat-tree", ranks=8, params=SMALL["kmc"]), tmp_path / "t")
    on_hosts = outcome(PLAIN_SUMMIT, "kmc", ranks=8, params=SMALL["kmc"] | {"device": "host"})
    assert outcome(PLAIN_SUMMIT, tmp_path / "t") == on_hosts
