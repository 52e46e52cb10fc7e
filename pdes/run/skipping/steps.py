"""Finds the steps of a trace, from who communicates with whom.

A *round* takes every rank through its next communication, and then as far as it must go for no
message or request to be left open. So any rounds can be left out. A *step* is a run of rounds.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.engine.random import mix
from pdes.jit import entry, inline
from pdes.run.skipping.partners import NO_ROW, Partners
from pdes.workload import program as ops
from pdes.workload.program import Program, Row

CONTEXT_ROUNDS = (8, 3, 1)  # how many rounds in a row identify a place in a step
LEAST_OF_A_KIND = 4  # steps that a sample takes
FEW_ROUNDS = 0.05  # a division into steps will do if its sample has only this share of the rounds
LEAST_REPEATS = 8
SIZE_CLASSES_PER_DOUBLING = 2
ODD_NUMBER = 0x1E3779B97F4A7C15  # for hashes that may wrap round


class Steps(NamedTuple):
    edges: Integers  # by rank, the row at which each step starts; and then where the last ends
    kinds: Integers  # a number that steps share if they communicate alike


def find_steps(program: Program, found: Partners) -> Steps:
    entries = (program.list_sizes * ODD_NUMBER + program.list_peers) * ODD_NUMBER
    before = np.append(0, np.cumsum(entries ^ entries >> 29))
    edges, hashes, sizes = _rounds(found, np.diff(before[program.list_start]))
    if not len(hashes):
        return Steps(edges.astype(np.int64), hashes)
    # A long context keeps a step whole, but makes more kinds of step round each irregular round.
    ways = []
    for context_rounds in CONTEXT_ROUNDS:
        starts, kinds = _divide(hashes, sizes, context_rounds)
        lengths = np.diff(starts, append=len(hashes))
        needed = (lengths * np.minimum(LEAST_OF_A_KIND / np.bincount(kinds)[kinds], 1)).sum()
        ways.append((needed, starts, kinds))
        if needed <= FEW_ROUNDS * len(hashes):
            break
    _, starts, kinds = min(ways, key=lambda way: way[0])
    return Steps(edges[np.append(starts, len(hashes))].astype(np.int64), kinds)


def _divide(
    hashes: Integers, sizes: NDArray[np.float64], context_rounds: int
) -> tuple[Integers, Integers]:
    """The first round of each step, and its kind."""
    contexts = hashes.copy()
    for back in range(1, context_rounds):
        contexts[back:] = contexts[back:] * ODD_NUMBER + hashes[:-back]
    starts = np.unique([0, *_step_starts(contexts, 0, len(hashes))])
    places = np.arange(len(hashes)) - np.repeat(starts, np.diff(starts, append=len(hashes)))
    placed = (hashes + places) * ODD_NUMBER
    size_classes = SIZE_CLASSES_PER_DOUBLING * np.log2(1 + np.add.reduceat(sizes, starts))
    keys = np.add.reduceat(placed ^ placed >> 29, starts) + size_classes.astype(np.int64)
    return starts, np.unique(keys, return_inverse=True)[1]


def _step_starts(contexts: Integers, first: int, end: int) -> list[int]:
    """Cut at the commonest context, and again within long parts, which may be other loops."""
    values, counts = np.unique(contexts[first:end], return_counts=True)
    if counts.max(initial=0) < LEAST_REPEATS:
        return []
    starts = first + np.flatnonzero(contexts[first:end] == values[counts.argmax()])
    firsts, ends = np.append(first, starts + 1), np.append(starts, end)
    # Each level takes a fixed share of the rounds, or else ends the search.
    is_long = (ends - firsts > (end - first) / 16) & (len(starts) * 1000 > end - first)
    parts = zip(firsts[is_long].tolist(), ends[is_long].tolist(), strict=True)
    return starts.tolist() + [start for part in parts for start in _step_starts(contexts, *part)]


@inline
def _signature(row: Row, list_hashes: Integers) -> int:
    """What a row must share with one that stands for it. Times and message sizes may differ."""
    bits = mix(mix(row.op + (row.flags << 8) + (row.kind << 16), row.peer), row.comm)
    if row.op == ops.PHASE or (row.op == ops.COLLECTIVE and not row.flags & ops.LIST):
        return mix(bits, row.size)
    if row.op == ops.COLLECTIVE:
        return mix(bits, list_hashes[row.extra])
    return bits


class Rounds(NamedTuple):
    # By round: each rank's first row, a hash of who communicates how, and the bytes.
    edges: NDArray[np.int32]
    hashes: Integers
    sizes: NDArray[np.float64]
    # By rank, within the current round.
    cursor: Integers
    target: Integers
    signatures: Integers
    phases: Integers
    behind: Integers  # a stack of the ranks that have not reached their targets


def _rounds(
    found: Partners, list_hashes: Integers
) -> tuple[NDArray[np.int32], Integers, NDArray[np.float64]]:
    ranks, most = len(found.start) - 1, np.diff(found.start).min()
    by_rank = found.start[:-1].copy(), *np.zeros((4, ranks), np.int64)
    edges = np.empty((most + 1, ranks), np.int32)
    rounds = Rounds(edges, np.zeros(most, np.int64), np.zeros(most), *by_rank)
    count = _fill_rounds(found, list_hashes, rounds)
    return edges[: count + 1], rounds.hashes[:count], rounds.sizes[:count]


@entry
def _fill_rounds(found: Partners, list_hashes: Integers, rounds: Rounds) -> int:
    """Fill in rounds until some rank has no more to communicate, and return how many."""
    ranks, count = len(rounds.cursor), 0
    while True:
        for rank in range(ranks):
            rounds.edges[count, rank] = rounds.cursor[rank]
        for rank in range(ranks):
            index, last = rounds.cursor[rank], found.start[rank + 1] - 1
            while index < last and found.partner[index] == NO_ROW:
                index += 1
            if index >= last:
                return count
            rounds.target[rank], rounds.behind[rank] = index + 1, rank
            rounds.signatures[rank] = mix(rank, rounds.phases[rank])
        rounds.sizes[count] = _close_round(found, list_hashes, rounds)
        for rank in range(ranks):
            if rounds.cursor[rank] == found.start[rank + 1]:  # a request is never waited for
                return count
            rounds.hashes[count] ^= rounds.signatures[rank]
        count += 1


@inline
def _close_round(found: Partners, list_hashes: Integers, rounds: Rounds) -> float:
    """Move each rank to its target, which moves the targets of its partners. Return the bytes."""
    cursor, target, behind = rounds.cursor, rounds.target, rounds.behind
    signatures, count, size_bytes = rounds.signatures, len(behind), 0.0
    while count:
        count -= 1
        rank = behind[count]
        while cursor[rank] < target[rank]:
            index = cursor[rank]
            row, partner = found.rows[index], found.partner[index]
            target[rank] = max(target[rank], found.waiter[index] + 1)
            if partner != NO_ROW:
                other = found.rank[partner]
                if cursor[other] == target[other] <= partner:
                    behind[count], count = other, count + 1
                target[other] = max(target[other], partner + 1)
            if partner != NO_ROW or row.op == ops.PHASE:
                signatures[rank] = mix(signatures[rank], _signature(row, list_hashes))
            if row.op == ops.PHASE:
                rounds.phases[rank] = row.size
            elif row.op == ops.COPY or (row.op == ops.SEND and partner != NO_ROW):
                size_bytes += row.size
            cursor[rank] += 1
    return size_bytes
