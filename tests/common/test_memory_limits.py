import pytest

import pdes
from pdes.api import prepare
from pdes.common import host
from pdes.common.memory_limits import MIB, available_bytes, require_room
from pdes.run import memory
from pdes.run.launcher import Host

VERSIONS = {
    1: ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss"),
    2: ("0::/job/step", "job", "memory.max", "anon"),
}


@pytest.fixture(params=VERSIONS)
def group(request, tmp_path, monkeypatch):
    """Slurm limits a job's group, which is above a task's. This one has 100 of 900 MiB left."""
    line, folder, limit, used = VERSIONS[request.param]
    (tmp_path / folder / "step").mkdir(parents=True)
    (tmp_path / folder / limit).write_text(str(900 * MIB))
    (tmp_path / folder / "memory.stat").write_text(f"cache 5\n{used} {800 * MIB}\n")
    (tmp_path / "own").write_text(line)
    monkeypatch.setattr(host, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(host, "GROUPS_ROOT", tmp_path)


def test_a_group_above_this_process_limits_it(group):
    assert available_bytes() == 900 * MIB
    require_room(MIB)
    with pytest.raises(pdes.PdesError, match="outgrowing the memory"):
        require_room(50 * MIB)


@pytest.mark.parametrize(
    "variables",
    [{"SLURM_MEM_PER_NODE": "100"}, {"SLURM_MEM_PER_CPU": "25", "SLURM_CPUS_ON_NODE": "4"}],
)
def test_a_job_beyond_slurm_s_limit_is_refused(torus, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert available_bytes() == 100 * MIB
    with pytest.raises(pdes.InputError, match="needs about"):
        pdes.simulate(torus, "halo", ranks=8)


def test_tasks_that_share_a_host_share_its_memory(torus):
    scenario = prepare(torus, "halo", ranks=8)
    memory.admit(scenario, 8, [Host("a", 4, 900 * MIB), Host("b", 4, 900 * MIB)])
    with pytest.raises(pdes.InputError, match="needs about .* on b"):
        memory.admit(scenario, 8, [Host("a", 1, 900 * MIB), Host("b", 7, 900 * MIB)])


def test_a_run_stops_when_the_memory_runs_low(torus, group, tmp_path):
    (counts,) = tmp_path.rglob("memory.stat")
    counts.write_text(counts.read_text().replace(str(800 * MIB), str(880 * MIB)))
    with pytest.raises(pdes.PdesError, match="outgrowing the memory"):
        pdes.simulate(torus, "halo", ranks=512, params={"steps": 500}, every_step=True, workers=1)
