"""Which node of its allocation each rank gets."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from pdes.common.names import nearest, plain_name
from pdes.errors import InputError
from pdes.model.scenario import Scenario
from pdes.network.topologies.graph import Graph
from pdes.placement.allocation import Allocation, Nodes, Source, node_numbers, random_stream
from pdes.placement.rank_file import checked_mapping, read_rank_file

# Simulates a scenario, and gives its runtime in seconds.
Judge = Callable[[Scenario], float]

MAPPING_RULES = ("block", "cyclic", "random", "qtms", "auto")
DIMENSION_LETTERS = "xyzabcde"
WITHIN_NODE = "t"


def map_onto(scenario: Scenario, allocation: Allocation, source: Source, judge: Judge) -> Scenario:
    """The scenario with its ranks on the allocation, by a rule or a file."""
    topology = scenario.topology
    if isinstance(topology, Graph) and allocation.binding:
        topology.check_joined(allocation.nodes)  # before an optimiser simulates on them
    mapped = _mapped(scenario, allocation, source, judge)
    if isinstance(topology, Graph):
        topology.check_joined(mapped.node_of_rank)
    return mapped


def _mapped(scenario: Scenario, allocation: Allocation, source: Source, judge: Judge) -> Scenario:
    nodes, rule = allocation.nodes, plain_name(str(source))
    scenario = placed(scenario, block(scenario, nodes), allocation.notices)
    if not isinstance(source, str | os.PathLike):
        numbers = enumerate(node_numbers(source, "a mapping").tolist())
        assignments = ((f"mapping[{rank}]", rank, str(node)) for rank, node in numbers)
        return placed(scenario, checked_mapping(assignments, "mapping", scenario, allocation))
    if rule == "block":
        return scenario
    if rule == "cyclic":
        return placed(scenario, np.resize(nodes, scenario.program.ranks))
    if rule == "random":
        random = random_stream(scenario.seed, "mapping")
        slots = np.repeat(nodes, scenario.ranks_per_node)
        return placed(scenario, random.permutation(slots)[: scenario.program.ranks])
    # The optimisers bring SciPy and their kernels, which the simple rules start without.
    if rule == "qtms":
        from pdes.placement.optimisers import qtms_mapping

        return placed(scenario, qtms_mapping(scenario, nodes, allocation.distances))
    if rule == "auto":
        from pdes.placement.optimisers import auto_mapping

        return placed(scenario, *auto_mapping(scenario, judge))
    if os.path.exists(os.path.expanduser(source)):
        return placed(scenario, read_rank_file(Path(source).expanduser(), scenario, allocation))
    if rule and set(rule) <= set(DIMENSION_LETTERS + WITHIN_NODE):
        return placed(scenario, dimension_order(scenario, nodes, rule))
    raise InputError(
        f"{str(source)!r} is not a file, a torus order such as zyx or a mapping rule "
        f"({', '.join(MAPPING_RULES)}).{nearest(rule, MAPPING_RULES)}"
    )


def placed(scenario: Scenario, node_of_rank: Nodes, notices: Iterable[str] = ()) -> Scenario:
    return replace(
        scenario,
        node_of_rank=node_of_rank.astype(scenario.node_of_rank.dtype),
        notices=[*scenario.notices, *notices],
    )


def block(scenario: Scenario, nodes: Nodes) -> Nodes:
    """Fill the nodes in order."""
    return nodes[np.arange(scenario.program.ranks) // scenario.ranks_per_node]


def dimension_order(scenario: Scenario, nodes: Nodes, order: str) -> Nodes:
    """Count through a torus with the first letter fastest. Without a `t`, nodes fill first."""
    shape = scenario.topology.shape
    if shape is None:
        raise InputError(f"mapping {order}: an order of dimensions needs a torus or a mesh")
    letters = DIMENSION_LETTERS[: len(shape)]
    full_order = order if WITHIN_NODE in order else WITHIN_NODE + order
    if len(shape) > len(letters) or sorted(full_order) != sorted(letters + WITHIN_NODE):
        raise InputError(f"mapping {order}: give each of this network's dimensions {letters} once")
    slots = np.repeat(nodes, scenario.ranks_per_node)
    keys = dict(zip(letters, np.unravel_index(slots, shape, order="F"), strict=True))
    keys[WITHIN_NODE] = np.arange(len(slots)) % scenario.ranks_per_node
    return slots[np.lexsort([keys[letter] for letter in full_order])][: scenario.program.ranks]
