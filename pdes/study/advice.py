"""A mapping for a real job: what it gains, and the file that a launcher reads."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from pdes import api
from pdes.common.inputs import recording
from pdes.common.names import plain_name
from pdes.common.outputs import write_text
from pdes.errors import InputError
from pdes.machine.schema import Machine
from pdes.model.scenario import Scenario
from pdes.model.traffic import TooMuchTraffic, traffic_matrix
from pdes.placement.allocation import Allocation, Source, allocate, list_hosts
from pdes.placement.distances import distances_between
from pdes.placement.host_names import Namer
from pdes.placement.mapping import map_onto
from pdes.placement.rank_file import FORMATS, Layout, host_names
from pdes.result import Result
from pdes.study.choices import JobChoices
from pdes.workload.sources import Source as Workload


@dataclass(frozen=True)
class Score:
    """How good one mapping is."""

    runtime_s: float
    # Bytes times the links on their shortest route. None if the traffic is too dense to list.
    hop_bytes: float | None
    busiest_link_bytes: int


@dataclass(frozen=True)
class Advice:
    before: Score  # of the block mapping
    after: Score
    host_of_rank: list[str]
    result: Result  # of the new mapping
    notices: list[str]
    hosts: list[str]  # of the allocation, in its order
    inputs: set[Path]  # which `write` will not replace

    def write(self, path: str | os.PathLike[str], format: str = "slurm") -> None:
        """Write the mapping for `slurm`, `openmpi`, `mpich` or `cray`."""
        if format not in FORMATS:
            raise InputError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
        lines = FORMATS[format].lines(Layout(self.host_of_rank, self.hosts))
        write_text(path, "".join(f"{line}\n" for line in lines), self.inputs)


def map_ranks(
    machine: api.PathName | Machine,
    workload: Workload,
    *,
    allocation: Source = "compact",
    mapping: Source = "auto",
    hosts: api.PathName | None = None,
    distances: str | Path | ArrayLike | None = None,
    workers: int | None = None,
    sync: str = "optimistic",
    progress: bool = False,
    **choices: Unpack[JobChoices],
) -> Advice:
    """Map a job's ranks, and simulate it before and after. Other keywords are `simulate`'s.

    `hosts`, a host list or file, names the allocation's nodes in order. `distances`, a file or an
    array, holds the measured distances between them, which `qtms` uses instead of hops.
    """
    if distances is not None and plain_name(str(mapping)) != "qtms":
        raise InputError("only the qtms mapping uses measured distances")
    place = partial(_map, machine, workload, allocation, mapping, hosts, distances, choices)
    blocked, mapped, nodes, in_order, read = api.once_on_each_host(workers, place)
    mapped = replace(mapped, options=mapped.options | {"mapping": api.as_given(mapping)})

    result = api.run(mapped, workers, sync, progress)
    before = after = _score(result)
    if not np.array_equal(mapped.node_of_rank, blocked.node_of_rank):
        baseline = api.run(blocked, workers, sync, progress)
        before = _score(baseline)
        if plain_name(str(mapping)) == "auto" and before.runtime_s < after.runtime_s:
            notice = "auto kept the block mapping: the trial's winner was slower in the full run."
            result, after = replace(baseline, notices=[*baseline.notices, notice]), before
    notices = list(result.notices)
    if not nodes.hosts and result.nodes > 1:
        notices.append("The file has the model's node names; --hosts or --allocation gives yours.")
    names = host_names(nodes, mapped.topology, result.details.scenario.node_of_rank.tolist())
    return Advice(before, after, names, result, notices, in_order, read)


def _map(
    machine: api.PathName | Machine,
    workload: Workload,
    allocation: Source,
    mapping: Source,
    hosts: api.PathName | None,
    distances: str | Path | ArrayLike | None,
    choices: JobChoices,
) -> tuple[Scenario, Scenario, Allocation, list[str], set[Path]]:
    """The job in blocks and as mapped, its nodes, their hosts in order, and the files read."""
    with recording() as read:
        # Every mapping is judged at one fidelity.
        blocked = api.settled(api.prepare(machine, workload, allocation=allocation, **choices))
        nodes = _named(replace(allocate(blocked, allocation), notices=[]), blocked, hosts)
        in_order = host_names(nodes, blocked.topology, nodes.nodes.tolist())
        if distances is not None:
            notice = "The mapping uses the measured distances. The predictions do not."
            nodes = replace(
                nodes, distances=distances_between(in_order, distances), notices=[notice]
            )
        mapped = map_onto(blocked, nodes, mapping, api.trial_runtime_s)
    return blocked, mapped, nodes, in_order, read


def _named(allocation: Allocation, scenario: Scenario, hosts: api.PathName | None) -> Allocation:
    if hosts is None:
        return allocation
    names = list_hosts(str(hosts))
    count = len(allocation.nodes)
    if len(names) < count:
        raise InputError(f"the job needs {count:,} hosts, and {hosts} lists {len(names):,}")
    if (namer := Namer(scenario.topology)).has_names:
        # Names for other nodes would put the ranks where the mapping did not mean them.
        for name, node in zip(names, allocation.nodes.tolist(), strict=False):
            if namer.directory.find(name, str(hosts)) not in (None, node):
                raise InputError(
                    f"{name} is another node of this network than the one that it would name; "
                    "give these hosts as the allocation"
                )
    return replace(allocation, hosts=names[:count], binding=True)


def hop_bytes(scenario: Scenario) -> float:
    node = scenario.node_of_rank
    pairs = traffic_matrix(scenario.program, scenario.machine, node).tocoo()
    return float((pairs.data * scenario.topology.hops(node[pairs.row], node[pairs.col])).sum())


def _score(result: Result) -> Score:
    try:
        total = hop_bytes(result.details.scenario)
    except TooMuchTraffic:
        total = None
    return Score(result.runtime_s, total, int(result.details.links["bytes"].max(initial=0)))
