"""A QTMS-style mapper: cluster nodes and ranks, order both, and lay one list along the other.

It follows the published outline of QTMS (Yan et al., doi:10.1016/j.parco.2020.102637). The
clustering and ordering rules are our own. Time is at most quadratic, and memory beyond the
traffic's own is linear.
"""

import numpy as np

from pdes.common.arrays import Integers
from pdes.jit import routine
from pdes.placement.bisection import Graph, Reals


def qtms(graph: Graph, ordered_nodes: Integers, ranks_per_node: int) -> Integers:
    """Each rank's node. `node_order.py` puts the nodes in order."""
    place_of_rank = _order_leaves(*graph, _cluster(*graph))
    return ordered_nodes[place_of_rank // ranks_per_node]


@routine
def _cluster(start: Integers, neighbour: Integers, weight: Reals) -> Integers:
    """The two children of each merge. Merge m makes cluster number `ranks + m`.

    Clauset, Newman and Moore merge the pair whose traffic most exceeds what their totals predict.
    Taking the ratio instead of the difference lets a chain of nearest neighbours find the merges,
    with at most three scans of a cluster's neighbours for each.
    """
    ranks = len(start) - 1
    # The last cluster to absorb each one, and each cluster's edges and total traffic.
    owner, total = np.arange(2 * ranks), np.zeros(2 * ranks)
    targets = [neighbour[start[rank] : start[rank + 1]].copy() for rank in range(ranks)]
    weights = [weight[start[rank] : start[rank + 1]].copy() for rank in range(ranks)]
    for rank in range(ranks):
        total[rank] = weights[rank].sum()
    children, slot = np.empty((ranks - 1, 2), np.int64), np.full(2 * ranks, -1)
    chain, depth, unseen, isolated = np.empty(ranks + 1, np.int64), 0, 0, -1
    while len(targets) < 2 * ranks - 1:
        while depth == 0:
            depth = int(owner[unseen] == unseen and unseen != isolated)
            chain[0], unseen = unseen, unseen + 1
        here, before = chain[depth - 1], chain[depth - 2] if depth > 1 else -1
        count = _gather_edges(here, targets[here], weights[here], owner, slot)
        targets[here], weights[here] = targets[here][:count], weights[here][:count]
        best = _closest(targets[here], weights[here], total, before)
        if best >= 0 and best != before:
            chain[depth], depth = best, depth + 1
            continue
        depth, merged = max(depth - 2, 0), len(targets)
        if best < 0:  # clusters with no traffic left join in turn
            best, isolated = isolated, here if isolated < 0 else merged
            if best < 0:
                continue
        children[merged - ranks, 0], children[merged - ranks, 1] = best, here
        owner[best] = owner[here] = merged
        total[merged] = total[best] + total[here]
        targets.append(np.concatenate((targets[best], targets[here])))
        weights.append(np.concatenate((weights[best], weights[here])))
        targets[best] = targets[here] = neighbour[:0]
        weights[best] = weights[here] = weight[:0]
    return children


@routine
def _gather_edges(
    cluster: int, targets: Integers, weights: Reals, owner: Integers, slot: Integers
) -> int:
    """Leave one edge for each present neighbour at the front of the lists, and count them."""
    count = 0
    for edge in range(len(targets)):
        target = targets[edge]
        while owner[target] != target:
            owner[target] = owner[owner[target]]
            target = owner[target]
        if slot[target] >= 0:
            weights[slot[target]] += weights[edge]
        elif target != cluster:
            targets[count], weights[count], slot[target] = target, weights[edge], count
            count += 1
    for edge in range(count):
        slot[targets[edge]] = -1
    return count


@routine
def _closest(targets: Integers, weights: Reals, total: Reals, favoured: int) -> int:
    """The neighbour with the most traffic for its total. A near tie goes to `favoured`."""
    best, best_ratio = -1, 0.0
    for edge in range(len(targets)):
        ratio = weights[edge] / total[targets[edge]] * (1 + 1e-9 * (targets[edge] == favoured))
        if ratio > best_ratio:
            best, best_ratio = targets[edge], ratio
    return best


@routine
def _order_leaves(
    start: Integers, neighbour: Integers, weight: Reals, children: Integers
) -> Integers:
    """Each rank's place in a list where every cluster is a run.

    From the top down, the smaller child goes first if more of its traffic goes to ranks before
    the run than after it.
    """
    ranks = len(start) - 1
    size = np.ones(2 * ranks - 1, np.int64)
    for merge in range(ranks - 1):
        size[ranks + merge] = size[children[merge, 0]] + size[children[merge, 1]]
    # A first layout, in which a cluster's members are a slice that no later turn disturbs.
    offset, members = np.zeros(2 * ranks - 1, np.int64), np.empty(ranks, np.int64)
    for merge in range(ranks - 2, -1, -1):
        one, other = children[merge, 0], children[merge, 1]
        offset[one], offset[other] = offset[ranks + merge], offset[ranks + merge] + size[one]
    for rank in range(ranks):
        members[offset[rank]] = rank
    # `place` is always somewhere within the run of the smallest cluster laid out so far.
    first, place = np.zeros(2 * ranks - 1, np.int64), np.zeros(ranks, np.int64)
    for merge in range(ranks - 2, -1, -1):
        one, other = children[merge, 0], children[merge, 1]
        low, high = first[ranks + merge], first[ranks + merge] + size[ranks + merge]
        small = one if size[one] <= size[other] else other
        forward = 0.0
        for rank in members[offset[small] : offset[small] + size[small]]:
            for edge in range(start[rank], start[rank + 1]):
                there = place[neighbour[edge]]
                forward += weight[edge] * (int(there < low) - int(there >= high))
        leader = small if forward >= 0 else one + other - small
        first[leader], first[one + other - leader] = low, low + size[leader]
        for child in (one, other):
            for rank in members[offset[child] : offset[child] + size[child]]:
                place[rank] = first[child]
    return place
