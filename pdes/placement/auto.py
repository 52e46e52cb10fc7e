"""The `auto` mapping: propose many mappings, and let short simulations choose among the best."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from pdes.common.arrays import Integers
from pdes.errors import DeadlockError
from pdes.model.scenario import Scenario
from pdes.placement.allocation import Nodes, random_stream
from pdes.placement.bisection import Graph
from pdes.placement.candidates import candidates
from pdes.placement.target import Target, target_of
from pdes.workload.program import LOOP, NEXT

# What the trial runs may cost. A large job gets `block` and one rival, on one pass of its loops.
MESSAGES_PER_TRIAL = 150_000
MESSAGES_IN_ALL = 2_000_000
MAX_TRIALS = 32
LOOP_LIMITS = (32, 8, 4, 2, 1)


class Scored(NamedTuple):
    cost: float
    method: str
    position: Integers  # of each rank, in the target


def choose_mapping(
    scenario: Scenario, graph: Graph, judge: Callable[[Scenario], float]
) -> tuple[Nodes, str]:
    """A mapping onto the nodes that the scenario's block mapping uses, and a notice about it."""
    trial = shortened(scenario)
    try:
        block_s = judge(trial)
    except DeadlockError:  # a loop's messages had their other ends outside it
        trial, block_s = scenario, judge(scenario)
    trials = int(np.clip(MESSAGES_IN_ALL // (trial.effort.messages + 1), 1, MAX_TRIALS))
    target = target_of(scenario.topology, np.unique(scenario.node_of_rank).astype(np.int64))
    by_number = np.argsort(target.nodes)
    position = by_number[np.searchsorted(target.nodes, scenario.node_of_rank, sorter=by_number)]
    best = block = Scored(block_s, "block", position)

    def better(method: str, position: Integers) -> Scored:
        runtime_s = judge(replace(trial, node_of_rank=target.nodes[position].astype(np.int32)))
        return Scored(runtime_s, method, position) if runtime_s < best.cost else best

    rivals = _shortlist(_by_hops(scenario, graph, target, position), (trials + 1) // 2)
    for rival in rivals:
        best = better(rival.method, rival.position)
    # Hops do not tell which routes collide, nor that a dragonfly may gain from spread traffic.
    leader = best
    for shuffle in islice(_shuffles(target, scenario.seed), trials - len(rivals)):
        best = better(f"{leader.method} with its nodes shuffled", shuffle[leader.position])
    if best is block:
        return scenario.node_of_rank, "auto kept the block mapping: no other was faster in a trial."
    notice = (
        f"auto chose {best.method}, {1 - best.cost / block_s:.1%} faster than block in a trial."
    )
    return target.nodes[best.position], notice


def shortened(scenario: Scenario) -> Scenario:
    """With fewer turns of its loops, if it is too long for a trial."""
    program = scenario.program
    in_loops = np.isin(program.rows["op"], (LOOP, NEXT))
    # Ranks with rows of their own may not agree on where their loops are.
    if not in_loops.any() or np.ptp(program.first_row):
        return scenario
    for limit in LOOP_LIMITS:
        if scenario.effort.messages <= MESSAGES_PER_TRIAL:
            break
        rows = program.rows.copy()
        rows["size"][in_loops] = np.minimum(rows["size"][in_loops], limit)
        scenario = replace(scenario, program=replace(program, rows=rows))
    return scenario


def _by_hops(scenario: Scenario, graph: Graph, target: Target, block: Integers) -> Iterator[Scored]:
    """Each distinct candidate other than `block`, scored by its hop-bytes."""
    pairs = graph.matrix().tocoo()
    one_way = pairs.row < pairs.col
    one, other, weight = pairs.row[one_way], pairs.col[one_way], pairs.data[one_way]
    seen = {hash(block.tobytes())}
    seed = scenario.seed % 2**20 * 2**10  # even, and within METIS's 32 bits
    for method, position in candidates(graph, target, scenario.ranks_per_node, seed):
        if (key := hash(position.tobytes())) not in seen:
            seen.add(key)
            node = target.nodes[position]
            cost = (weight * scenario.topology.hops(node[one], node[other])).sum()
            yield Scored(float(cost), method, position)


def _shortlist(scored: Iterator[Scored], count: int) -> list[Scored]:
    """The best of each method, then the second best of each, and so on."""
    kept: dict[str, list[Scored]] = {}
    for one in scored:
        rivals = [*kept.get(one.method, []), one]
        kept[one.method] = heapq.nsmallest(count, rivals, key=lambda rival: rival.cost)
    ranked = [pair for rivals in kept.values() for pair in enumerate(rivals)]
    return [one for _, one in sorted(ranked, key=lambda pair: (pair[0], pair[1].cost))[:count]]


def _shuffles(target: Target, seed: int) -> Iterator[Integers]:
    """Permutations of a switched network's nodes within each level's clusters, level by level."""
    random = random_stream(seed, "shuffle")
    for widest_gap in cycle(np.unique(target.gaps[1:]) if not len(target.rings) else []):
        yield np.lexsort([random.random(target.size), np.cumsum(target.gaps > widest_gap)])
