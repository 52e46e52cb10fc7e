"""Which nodes a job gets: by rule, from a Slurm host list, or from a file."""

import itertools
import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pdes.common.host_files import Mention, mentions
from pdes.common.host_lists import (
    HOST_TITLES,
    NODE_TITLES,
    is_number,
    read_lines,
    titled_columns,
    with_titled_slots,
)
from pdes.common.names import nearest, plain_name
from pdes.errors import InputError
from pdes.model.scenario import Scenario
from pdes.network.topologies.graph import Graph
from pdes.network.topology import Topology
from pdes.placement.host_names import ADVICE, Directory, Namer, check_node, has_number

# The name of a rule, a host list, a file, or node numbers.
Source = str | os.PathLike[str] | Sequence[int] | NDArray[np.integer]
Nodes = NDArray[np.integer]

RULES = ("compact", "random", "shared")


@dataclass(frozen=True)
class Allocation:
    """A job's nodes, in the order in which `block` fills them."""

    nodes: Nodes
    # Each node's name on the real machine, if the user gave them.
    hosts: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    # False for the default allocation: a mapping's file may then name any of the machine's nodes.
    binding: bool = True
    # Measured between each pair of nodes, for `qtms`.
    distances: NDArray[np.float64] | None = None

    @property
    def known_hosts(self) -> list[str]:
        """A job on one node needs no name from the user."""
        return self.hosts or ["localhost"] * (len(self.nodes) == 1)


def random_stream(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed % 2**64, *purpose.encode()])


def nodes_needed(scenario: Scenario) -> int:
    return -(-scenario.program.ranks // scenario.ranks_per_node)


def node_numbers(values: object, what: str) -> Nodes:
    numbers = np.asarray(values)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
        raise InputError(f"{what} is a rule, a file or a list of node numbers, not {values!r:.60}")
    return numbers.astype(np.int64)


def allocate(scenario: Scenario, source: Source, free: Nodes | None = None) -> Allocation:
    """Nodes for the scenario's job. A rule chooses among `free`, by default the whole topology."""
    if not isinstance(source, str | os.PathLike):
        source = ",".join(map(str, node_numbers(source, "an allocation"))) + ","
    count, rule = nodes_needed(scenario), plain_name(str(source))
    if rule not in RULES:
        return _listed_allocation(str(source), scenario.topology, count)
    if free is None and rule == "compact" and scenario.topology.logical_order is not None:
        free = scenario.topology.logical_order
    elif free is None:
        free = np.arange(scenario.topology.nodes)
    if isinstance(scenario.topology, Graph):
        free = scenario.topology.on_one_island(free, count)
    if count > len(free):
        raise InputError(f"the job needs {count:,} nodes, and {len(free):,} are free")
    random = random_stream(scenario.seed, "allocation")
    if rule == "compact":
        return Allocation(free[:count], binding=False)
    if rule == "random":
        return Allocation(np.sort(random.choice(free, count, replace=False)))
    # Imported late, because only this rule needs SimPy.
    from pdes.placement.batch_queue import nodes_from_queue

    return Allocation(free[nodes_from_queue(len(free), count, random)])


def _listed_allocation(source: str, topology: Topology, count: int) -> Allocation:
    listed, is_table = _read_hosts(source)
    notices: list[str] = []
    nodes = _nodes_of(listed, topology, is_table, notices)
    host_of_node = _one_host_each(listed, nodes, topology)
    if len(host_of_node) < count:
        raise InputError(
            f"the job needs {count:,} nodes, and {source[:200]} lists {len(host_of_node):,}"
        )
    if len(host_of_node) > count:
        notices.append(
            f"The job takes the first {count:,} of the {len(host_of_node):,} nodes listed."
        )
    hosts = list(host_of_node.values())[:count]
    taken = np.array(list(host_of_node)[:count], np.int64)
    return Allocation(taken, [] if all(map(is_number, hosts)) else hosts, notices)


def list_hosts(text: str) -> list[str]:
    """The hosts of a file or a host list. A host that repeats, once for each slot, counts once."""
    listed, _ = _read_hosts(text, any_name=True)
    hosts: dict[int, str] = {}
    for one, index in zip(listed, _in_order_of_appearance(listed), strict=True):
        hosts.setdefault(index, one.host)
    return list(hosts.values())


def _read_hosts(text: str, any_name: bool = False) -> tuple[list[Mention], bool]:
    """The hosts, and whether titles say that the numbers after them are nodes."""
    if os.path.exists(os.path.expanduser(text)):
        lines = list(read_lines(Path(text).expanduser()))
        table, is_table = titled_columns(lines, HOST_TITLES, NODE_TITLES)
        listed = mentions(table if is_table else with_titled_slots(lines))
    elif (any_name or _is_host_list(text)) and not re.search(
        r"/(?![\d*,-]+(\+|$))|\.(txt|csv)$", text
    ):
        lines = [("the host list", line.strip()) for line in text.splitlines() if line.strip()]
        listed, is_table = [replace(one, after=None) for one in mentions(lines)], False
    else:
        raise InputError(
            f"{text!r} is not a file, a host list such as cn[0-7,12] or an allocation rule "
            f"({', '.join(RULES)}).{nearest(text, RULES)}"
        )
    return sorted((one for one in listed if one.slots), key=lambda one: one.rank or 0), is_table


def _is_host_list(text: str) -> bool:
    """Any other lone word is more likely a misspelt rule."""
    return bool(re.search(r"[\d,]", text)) or text in ("localhost", platform.node())


def _nodes_of(
    listed: list[Mention], topology: Topology, is_table: bool, notices: list[str]
) -> list[int]:
    namer = Namer(topology)
    stated = _stated_nodes(listed, is_table)
    if stated and (is_table or 0 in stated or any(one.in_run is not None for one in listed)):
        return stated
    if not stated and not namer.has_names and not any(has_number(one.host) for one in listed):
        notices.append("The allocation's hosts have no numbers, so they are nodes 0, 1, 2...")
        return _in_order_of_appearance(listed)
    try:
        named = [namer.node(one.host, one.where) for one in listed]
        _one_host_each(listed, named, topology)
    except InputError:
        if not stated or namer.has_names:
            raise
        notices.append("The number after each host of the allocation is taken as its node.")
        return stated
    if stated and stated != named and not namer.has_names:
        raise InputError(
            f"{listed[0].where}: the number after a host could be its node or its count of slots; "
            "say which with a first line of 'host node' or 'host slots'"
        )
    return named


def _stated_nodes(listed: list[Mention], is_table: bool) -> list[int]:
    """The numbers after the hosts, if they can be node numbers: a different one for each host."""
    nodes = [one.after + (one.in_run or 0) for one in listed if one.after is not None]
    lacking = next((one for one in listed if one.after is None), None)
    is_meant = is_table or any(None not in (one.after, one.in_run) for one in listed)
    if lacking and is_meant:
        raise InputError(
            f"{lacking.where}: expected a host and its node's number, as in 'a01n01 0'"
        )
    if lacking or is_table:
        return [] if lacking else nodes
    pairs = set(zip(_in_order_of_appearance(listed), nodes, strict=True))
    is_one_to_one = len(pairs) == len(set(nodes)) == len({host for host, _ in pairs})
    return nodes if is_one_to_one or is_meant else []


def _in_order_of_appearance(listed: list[Mention]) -> list[int]:
    """A number for each host, which it keeps when it comes up again."""
    seen, fresh, numbers = Directory(), itertools.count(), []
    for one in listed:
        number = seen.find(one.host, one.where)
        numbers.append(next(fresh) if number is None else number)
        seen.add(one.host, numbers[-1])
    return numbers


def _one_host_each(listed: list[Mention], nodes: list[int], topology: Topology) -> dict[int, str]:
    """Each node's host, as first written."""
    seen = Directory()
    host_of_node: dict[int, str] = {}
    for one, node in zip(listed, nodes, strict=True):
        check_node(node, one.host, one.where, topology)
        known = seen.find(one.host, one.where)
        if known is None and node in host_of_node:
            raise InputError(
                f"{one.where}: {host_of_node[node]} and {one.host} are both node {node}; {ADVICE}"
            )
        if known not in (None, node):
            raise InputError(f"{one.where}: {one.host} is already another node")
        seen.add(one.host, node)
        host_of_node.setdefault(node, one.host)
    return host_of_node
