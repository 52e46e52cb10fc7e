"""Which worker owns each node and each switch."""

import numpy as np
from numpy.typing import NDArray

from pdes.model.scenario import Scenario
from pdes.workload.program import NOBODY, PEER_COLUMN, Program

FEWEST_STAGE_NODES = 2  # ranks that differ in shorter runs are the boundary of a grid
# A stage is divided only if each worker gets this many of its nodes. Else too many events cross.
FEWEST_SHARED_NODES = 8
MOST_PEER_COLUMNS = 4096


def partition(scenario: Scenario, workers: int) -> NDArray[np.int16]:
    """Ranges of nodes with equal numbers of ranks: slabs of a torus, or branches of a tree.

    The stages of a pipeline are busy at different times, so each worker gets a range of every one.
    """
    topology, nodes = scenario.topology, np.sort(scenario.node_of_rank)
    edges = stage_edges(scenario, FEWEST_SHARED_NODES * workers) if workers > 1 else [0, len(nodes)]
    cuts = np.c_[edges[:-1]] + np.c_[np.diff(edges)] * np.arange(workers) // workers
    places = np.concatenate([np.arange(topology.nodes), topology.anchors()])
    return (np.searchsorted(nodes[cuts.ravel()[1:]], places, "right") % workers).astype(np.int16)


def stage_edges(scenario: Scenario, fewest_nodes: int = FEWEST_STAGE_NODES) -> list[int]:
    """Where each stage starts among the ranks in order of their nodes, and then their number.

    A job is one stage, unless it consists of runs of ranks with one role, each of `fewest_nodes`.
    """
    roles = _roles(scenario.program)[np.argsort(scenario.node_of_rank, kind="stable")]
    edges = np.r_[0, np.flatnonzero(np.diff(roles)) + 1, len(roles)]
    is_wide = np.diff(edges).min() >= fewest_nodes * scenario.ranks_per_node
    return edges.tolist() if is_wide else [0, len(roles)]


def _roles(program: Program) -> NDArray[np.int64]:
    """A hash that ranks share if they start at the same row, and skip the same messages."""
    roles = program.first_row
    if not roles.any():
        columns = np.unique(program.rows["peer"][program.rows["columns"] & PEER_COLUMN > 0])
        for start in columns[:MOST_PEER_COLUMNS]:
            roles = 3 * roles + (program.values[start : start + program.ranks] == NOBODY)
    return roles
