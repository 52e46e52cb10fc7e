"""Scotch's mapper on a scenario, with the same traffic graph that `auto` gets."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from pdes.model.scenario import Scenario
from pdes.network.topology import Topology
from pdes.placement.bisection import Graph
from pdes.placement.optimisers import traffic_graph

HEAVIEST_EDGE = 1000


def scotch_mapping(scenario: Scenario, gmap: str) -> np.ndarray:
    """Each rank's node, from Scotch's default (quality) strategy with strict balance."""
    nodes, graph = np.unique(scenario.node_of_rank), traffic_graph(scenario)
    with tempfile.TemporaryDirectory() as folder:
        source, target, output = (Path(folder, name) for name in ("grf", "tgt", "map"))
        source.write_text(_source(graph))
        target.write_text(_target(scenario.topology, nodes))
        subprocess.run([gmap, source, target, output, "-b0", "-cqb", "-Cd"], check=True)
        rank, position = np.loadtxt(output, int, skiprows=1).T
    return _without_overfilling(scenario, nodes, position[np.argsort(rank)])


def _source(graph: Graph) -> str:
    weights = np.ceil(graph.weight * HEAVIEST_EDGE / graph.weight.max()).astype(int)
    edges = np.split(np.column_stack([weights, graph.neighbour]), graph.start[1:-1])
    lines = [" ".join(map(str, [len(row), *row.ravel()])) for row in edges]
    return "\n".join(["0", f"{graph.size} {len(weights)}", "0 010", *lines, ""])


def _target(topology: Topology, nodes: np.ndarray) -> str:
    if topology.shape:
        kind = "torus" if any(topology.wrap) else "mesh"
        whole = f"{kind}XD {len(topology.shape)} {' '.join(map(str, topology.shape))}"
    else:
        if topology.family == "dragonfly":
            per_switch = topology.nics_per_switch // topology.nics
            levels = [(topology.groups, 2), (topology.switches_per_group, 1), (per_switch, 2)]
        else:
            levels = [(level.children, 2) for level in reversed(topology.levels)]
        whole = f"tleaf {len(levels)} " + " ".join(f"{size} {hops}" for size, hops in levels)
    if len(nodes) == topology.nodes:
        return f"{whole}\n"
    return f"sub {len(nodes)} {' '.join(map(str, nodes))} {whole}\n"


def _without_overfilling(scenario: Scenario, nodes: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Scotch's balance is not exact. Move each rank too many to the nearest node with room."""
    load = np.bincount(position, minlength=len(nodes))
    for rank, here in enumerate(position):
        if load[here] > scenario.ranks_per_node:
            roomy = np.flatnonzero(load < scenario.ranks_per_node)
            position[rank] = roomy[scenario.topology.hops(nodes[here], nodes[roomy]).argmin()]
            load[here] -= 1
            load[position[rank]] += 1
    return nodes[position]
