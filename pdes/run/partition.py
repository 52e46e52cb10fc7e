"""Which worker owns each node and each switch."""

import numpy as np
from numpy.typing import NDArray

from pdes.model.scenario import Scenario
from pdes.workload.program import NOBODY, PEER_COLUMN, Program

# A stage is divided only if each worker gets this many of its nodes. Else too many events cross.
FEWEST_NODES = 8
MOST_PEER_COLUMNS = 4096


def partition(scenario: Scenario, workers: int) -> NDArray[np.int16]:
    """Ranges of nodes with equal numbers of ranks: slabs of a torus, or branches of a tree.

    The stages of a pipeline are busy at different times, so each worker gets a range of every one.
    """
    topology, by_node = scenario.topology, np.argsort(scenario.node_of_rank, kind="stable")
    nodes = scenario.node_of_rank[by_node]
    edges = _stage_edges(scenario, by_node, workers)
    cuts = edges[:-1, None] + np.diff(edges)[:, None] * np.arange(workers) // workers
    places = np.concatenate([np.arange(topology.nodes), topology.anchors()])
    return (np.searchsorted(nodes[cuts.ravel()[1:]], places, "right") % workers).astype(np.int16)


def _stage_edges(scenario: Scenario, by_node: NDArray[np.int64], workers: int) -> NDArray[np.int64]:
    """Where each stage starts among the ranks, and then their number. Most jobs are one stage."""
    ends = np.array([0, len(by_node)])
    if workers == 1:
        return ends
    edges = np.union1d(ends, np.flatnonzero(np.diff(_roles(scenario.program)[by_node])) + 1)
    is_wide = np.diff(edges).min() >= FEWEST_NODES * workers * scenario.ranks_per_node
    return edges if is_wide else ends


def _roles(program: Program) -> NDArray[np.int64]:
    """A hash that ranks share if they start at the same row, and skip the same messages."""
    roles = program.first_row
    if not roles.any():
        columns = np.unique(program.rows["peer"][program.rows["columns"] & PEER_COLUMN > 0])
        for start in columns[:MOST_PEER_COLUMNS]:
            roles = 3 * roles + (program.values[start : start + program.ranks] == NOBODY)
    return roles
