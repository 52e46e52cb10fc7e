"""Mappings as the files that job launchers read."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pdes.common.host_files import Mention, mentions
from pdes.common.host_lists import (
    HOST_TITLES,
    MAX_FILE_BYTES,
    NODE_TITLES,
    Line,
    is_number,
    lines_of,
    split_domain,
    titled_columns,
    with_titled_slots,
    words,
)
from pdes.common.text_files import read_text
from pdes.errors import InputError
from pdes.model.scenario import Scenario
from pdes.network.topology import Topology
from pdes.placement.allocation import Allocation, Nodes
from pdes.placement.host_names import Directory, Namer

MODEL_NAME = re.compile(r"(node[_-]?)?\d+", re.IGNORECASE)
CRAY_FILE = "MPICH_RANK_ORDER"
# A rank order looks like a list of nodes, so only its name or its first comment tells it apart.
CRAY_COMMENT = re.compile(rf"\s*#.*({CRAY_FILE}|grid_order|rank order)", re.IGNORECASE)

# Where it is written, a rank and its host.
Assignment = tuple[str, int, str]


class Layout(NamedTuple):
    host_of_rank: Sequence[str]
    # The job's hosts, in the order in which a launcher fills them.
    hosts: Sequence[str]


def slurm_lines(layout: Layout) -> Iterable[str]:
    return layout.host_of_rank


def open_mpi_lines(layout: Layout) -> Iterator[str]:
    taken: Counter[str] = Counter()
    for rank, host in enumerate(layout.host_of_rank):
        yield f"rank {rank}={host} slot={taken[host]}"
        taken[host] += 1


def mpich_lines(layout: Layout) -> Iterator[str]:
    return (f"{host}:{len(list(run))}" for host, run in itertools.groupby(layout.host_of_rank))


def cray_lines(layout: Layout) -> list[str]:
    """The ranks of each host in turn. The file has no names, so the hosts must fill in order."""
    ranks_of_host: dict[str, list[str]] = {host: [] for host in layout.hosts}
    for rank, host in enumerate(layout.host_of_rank):
        ranks_of_host.setdefault(host, []).append(str(rank))
    counts = [len(ranks) for ranks in ranks_of_host.values()]
    if len(counts) > len(layout.hosts) or any(count != max(counts) for count in counts[:-1]):
        raise InputError(
            "a Cray rank order fills each node of the allocation but the last, and this mapping "
            "does not; use the slurm format, or a number of ranks that fills the nodes"
        )
    return [f"# {CRAY_FILE}: a line for each node", *map(",".join, ranks_of_host.values())]


class RankFileFormat(NamedTuple):
    lines: Callable[[Layout], Iterable[str]]
    launches: tuple[str, ...]


FORMATS = {
    "slurm": RankFileFormat(
        slurm_lines, ("SLURM_HOSTFILE={file} srun -n {ranks} --distribution=arbitrary PROGRAM",)
    ),
    "openmpi": RankFileFormat(
        open_mpi_lines,
        (
            "mpiexec -n {ranks} --map-by rankfile:file={file} PROGRAM   # Open MPI 5",
            "mpiexec -n {ranks} --rankfile {file} PROGRAM   # Open MPI 4",
        ),
    ),
    "mpich": RankFileFormat(mpich_lines, ("mpiexec -n {ranks} -f {file} PROGRAM",)),
    "cray": RankFileFormat(
        cray_lines,
        (
            "MPICH_RANK_REORDER_METHOD=3 MPICH_RANK_REORDER_FILE={file} srun -n {ranks} "
            "--ntasks-per-node {per_node} --distribution=block,Pack PROGRAM",
        ),
    ),
}


def host_names(allocation: Allocation, topology: Topology, nodes: list[int]) -> list[str]:
    """What a rank file calls each of the nodes."""
    named = dict(zip(allocation.nodes.tolist(), allocation.known_hosts, strict=False))
    return [named.get(node) or topology.vertex_name(node).replace(" ", "") for node in nodes]


def read_rank_file(path: Path, scenario: Scenario, allocation: Allocation) -> Nodes:
    """Each rank's node, from any of the formats or from lines of `rank node`."""
    text = read_text(path, MAX_FILE_BYTES)
    lines = list(lines_of(text, path))
    is_order = path.name.startswith(CRAY_FILE) or CRAY_COMMENT.match(text)
    if is_order and not any(re.search("[a-zA-Z]", line) for _, line in lines):
        assignments = _cray_assignments(lines, allocation.nodes, scenario.ranks_per_node)
    else:
        assignments = _assignments(lines)
    return checked_mapping(assignments, str(path), scenario, allocation)


def checked_mapping(
    assignments: Iterable[Assignment], source: str, scenario: Scenario, allocation: Allocation
) -> Nodes:
    ranks, capacity = scenario.program.ranks, scenario.ranks_per_node
    find = _node_finder(allocation, scenario.topology)
    node_of_rank = [-1] * ranks
    found: dict[str, int] = {}
    load: Counter[int] = Counter()
    where = source
    for where, rank, host in assignments:
        if rank >= ranks:
            raise InputError(f"{where}: there is no rank {rank}; the job has 0 to {ranks - 1}")
        if node_of_rank[rank] >= 0:
            raise InputError(f"{where}: rank {rank} has been placed already")
        if host not in found:
            found[host] = find(host, where)
        node = node_of_rank[rank] = found[host]
        load[node] += 1
        if load[node] > capacity:
            raise InputError(
                f"{where}: rank {rank} overfills node {host!r}, which holds {capacity}"
            )
    if load.total() < ranks:
        raise InputError(
            f"{where}: the mapping ends without rank {node_of_rank.index(-1)}; "
            f"it places {load.total():,} of the job's {ranks:,} ranks"
        )
    return np.array(node_of_rank, np.int64)


def _cray_assignments(lines: list[Line], nodes: Nodes, per_node: int) -> Iterator[Assignment]:
    for slot, one in enumerate(mentions(lines)):
        if not is_number(one.host):
            raise InputError(f"{one.where}: expected ranks, as in '0,1,4-7'")
        yield one.where, int(one.host), f"+n{min(slot // per_node, len(nodes) - 1)}"


def _assignments(lines: list[Line]) -> Iterator[Assignment]:
    table, is_titled = titled_columns(lines, {"rank"}, HOST_TITLES | NODE_TITLES)
    if lines and words(lines[0][1].lower()) == ["rank"]:
        raise InputError(f"{lines[0][0]}: expected a column of hosts or nodes beside the ranks")
    first = words(table[0][1]) if table else []
    if is_titled or (len(table) > 1 and len(first) == 2 and all(map(is_number, first))):
        for where, line in table:
            cells = words(line)
            if len(cells) != 2 or not is_number(cells[0]):
                raise InputError(f"{where}: expected a rank and its node, as in '0 cn12'")
            yield where, int(cells[0]), cells[1]
    else:
        yield from _launcher_assignments(mentions(with_titled_slots(table)))


def _launcher_assignments(listed: list[Mention]) -> Iterator[Assignment]:
    # LSF follows a name with its slots, or in an affinity file with one rank's core.
    has_cores = any(one.after == 0 for one in listed)
    ranks = itertools.count()
    for one in listed:
        if (one.rank is None) != (listed[0].rank is None):
            raise InputError(f"{one.where}: expected a rank and its node on every line, or on none")
        if one.rank is not None:
            yield one.where, one.rank, one.host
            continue
        slots = one.slots if one.after is None or has_cores else one.after
        yield from ((one.where, next(ranks), one.host) for _ in range(slots))


def _node_finder(allocation: Allocation, topology: Topology) -> Callable[[str, str], int]:
    nodes, hosts = allocation.nodes.tolist(), allocation.known_hosts
    named, namer = Directory(zip(hosts, nodes, strict=False)), Namer(topology)
    for index, node in enumerate(nodes):
        named.add(f"+n{index}", node)  # Open MPI's relative names
    allowed = set(nodes) if allocation.binding else range(topology.nodes)
    # Where the user has named the nodes, any other name is a mistake, unless it is the model's.
    others = r"\d+" if any(map(MODEL_NAME.fullmatch, hosts)) else MODEL_NAME
    host_of_node: dict[int, str] = {}

    def find(host: str, where: str) -> int:
        node = named.find(host, where)
        is_explicit = re.fullmatch(others, host)
        if node is None and (is_explicit or not allocation.hosts) and host[0] != "+":
            node = namer.node(host, where)
            other = host if is_explicit else host_of_node.setdefault(node, host)
            if split_domain(other.lower())[0] != split_domain(host.lower())[0]:
                raise InputError(f"{where}: {other} and {host} are both node {node}")
        if node is None or node not in allowed:
            raise InputError(
                f"{where}: unknown node {host[:80]!r}. It is not among the {len(allowed):,} "
                "that the job can use, which --allocation sets"
            )
        return node

    return find
