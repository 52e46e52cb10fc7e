"""Reads a graph from an edge list, from Slurm's topology files or from `ibnetdiscover`."""

from collections import Counter
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import NamedTuple

from pdes.common.host_lists import MAX_FILE_BYTES, Line, expand, is_number, lines_of, words
from pdes.common.text_files import read_text
from pdes.errors import InputError
from pdes.network.topologies import ibnetdiscover, slurm_topology
from pdes.network.topologies.named_links import Pairs, Spellings, check_count


class GraphFile(NamedTuple):
    # Nodes are numbers, and switches are names.
    links: list[tuple[int | str, int | str]]
    node_names: list[str]
    notices: list[str]
    # Slurm allows trees with no common switch, and keeps each job inside one.
    may_have_islands: bool


def read_graph(path: Path, hosts: object, cables: int, tree: object = None) -> GraphFile:
    if cables not in range(1, 1025):
        raise InputError(f"network.parameters.cables should be from 1 to 1024, not {cables!r}")
    text = read_text(path, MAX_FILE_BYTES)
    lines = list(lines_of(text, path))
    notices: list[str] = []
    is_yaml = slurm_topology.is_yaml(lines)
    is_slurm = is_yaml or slurm_topology.is_conf(lines)
    if tree is not None and not is_yaml:
        raise InputError(f"network.parameters.tree is for a topology.yaml, which {path} is not")
    if is_yaml:
        pairs, nodes = slurm_topology.read_yaml(text, path, tree, notices)
    elif is_slurm:
        pairs, nodes = slurm_topology.read_conf(lines)
    elif ibnetdiscover.is_output(text):
        pairs, nodes = ibnetdiscover.read_output(text, path, notices)
    else:
        pairs = _read_edges(lines, notices)
        if not pairs:
            raise InputError(f"{path} has no links: each line should name the two ends of one")
        nodes = _choose_nodes(pairs, hosts, path)
        notices.append(f"{path.name} is taken to have {len(nodes):,} nodes, from {nodes[0]} on.")
    if is_slurm and cables == 1:
        notices.append(
            f"{path.name} does not count cables, so each link between switches is taken as "
            "one. Set network.parameters.cables to change that."
        )
    others = {name for name in nodes if not _matches(name, hosts)}
    pairs = [pair for pair in pairs if others.isdisjoint(pair)]
    nodes = [name for name in nodes if name not in others]
    names = [f"node {name}" if is_number(name) else name for name in nodes]
    return GraphFile(_links(pairs, nodes, int(cables), path), names, notices, is_slurm)


def _links(
    pairs: Pairs, nodes: list[str], cables: int, path: Path
) -> list[tuple[int | str, int | str]]:
    number = {name: index for index, name in enumerate(nodes)}
    links = []
    for a, b in pairs:
        count = 1 if (a in number) != (b in number) else cables
        links += [(number.get(a, a), number.get(b, b))] * count
        check_count(len(links), str(path))
    return links


def _matches(name: str, hosts: object) -> bool:
    return hosts is None or fnmatchcase(name.lower(), str(hosts).lower())


def _read_edges(lines: list[Line], notices: list[str]) -> Pairs:
    rows = [(place, words(text.removesuffix("{}"))) for place, text in lines]
    rows = [(place, row) for place, row in rows if row]
    uses = Counter(word.lower() for _, row in rows for word in row)
    counts: Counter[tuple[str, str]] = Counter()
    total, spell = 0, Spellings()
    for place, row in rows:
        if not counts and len(rows) > 1 and _is_heading([word.lower() for word in row], uses):
            notices.append(f"{place} is taken as a heading.")
            continue
        if len(row) != 2:
            raise InputError(
                f"{place}: a link is two names, not {len(row)}. For parallel cables, repeat it"
            )
        starts, ends = (spell(expand(word, place) if "[" in word else [word]) for word in row)
        total += len(starts) * len(ends)
        check_count(total, place)
        if starts == ends and len(starts) == 1:
            raise InputError(f"{place}: {row[0]} is linked to itself")
        counts.update((a, b) for a, b in product(starts, ends) if a != b)
    # A list that gives both directions of a link means one cable.
    cables: Counter[tuple[str, str]] = Counter()
    for (a, b), count in counts.items():
        cables[(b, a) if (b, a) in cables else (a, b)] = max(count, counts[b, a])
    return list(cables.elements())


def _is_heading(row: list[str], uses: Counter[str]) -> bool:
    """A row is a heading if no other row uses its words, since it would join nothing."""
    if row[0].isdigit() or uses[row[0]] > 1 or any("[" in word for word in row):
        return False
    # A name that ends in a digit may come up again inside a range.
    may_recur = len(row) == 2 and row[1][-1].isdigit() and any("[" in word for word in uses)
    return uses[row[-1]] == 1 and not may_recur


def _choose_nodes(pairs: Pairs, hosts: object, path: Path) -> list[str]:
    """Those that match `hosts`, or else the numbers, or else those with a single neighbour."""
    neighbours = Counter(end for pair in dict.fromkeys(pairs) for end in pair)
    if hosts is None:
        nodes = [name for name in neighbours if is_number(name)]
        nodes = nodes or [name for name, count in neighbours.items() if count == 1]
    else:
        nodes = [name for name in neighbours if _matches(name, hosts)]
    if not nodes:
        raise InputError(
            f"{path}: cannot tell the nodes from the switches. Set network.parameters.hosts to a "
            'pattern that the nodes\' names match, such as "cn*", or "*" for all'
        )
    return sorted(nodes, key=int) if all(map(is_number, nodes)) else nodes
