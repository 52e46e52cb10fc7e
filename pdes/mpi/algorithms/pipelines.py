"""NCCL's rings and trees, as the pipelines that they are.

NCCL runs a ring or a pair of trees for each *rail*: a rank of every node, with its NIC. The data of
all rails between the same two ranks travel as one message. While a pipeline is full all its links
are busy at once, so each link's chunks are one message too, called a *stream*. Only the last
bytes, which drain the pipeline, go from hop to hop.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pdes.common.collective_kinds import Collective
from pdes.jit import inline, kernel
from pdes.jit.primitives import bit_length
from pdes.mpi.algorithms.nccl import TREE_STEPS, tree_edge
from pdes.mpi.algorithms.nccl_tuning import (
    DEEP_TREE_SHARE,
    FIRST_OCTAVE,
    LL128,
    RING,
    SIMPLE,
    TREE_EFFICIENCY,
    TREE_SHARES,
    WIRE_FACTOR,
    Method,
)
from pdes.mpi.algorithms.patterns import BLOCKS, PIECES, pieces_bytes, ring
from pdes.mpi.step import Call, team_member

LAST_BYTES = 128  # of a stream: these wait for the hop before, and so carry the latency
LL128_SHARES = TREE_SHARES[LL128] * TREE_EFFICIENCY[LL128] * WIRE_FACTOR[LL128]
SIMPLE_SHARES = TREE_SHARES[SIMPLE] * TREE_EFFICIENCY[SIMPLE]
SIMPLE_CHUNK_BYTES = 1 << 19  # one of the eight slots of a channel's buffer


@inline
def _pass_in_node(call: Call, size_bytes: int) -> None:
    call.send_to, call.send_bytes = team_member(call, call.node, call.local + 1), size_bytes
    call.receive_from = team_member(call, call.node, call.local - 1)


@kernel
def _rail_rings(call: Call, step: int, passes: int, edge_bytes: int) -> bool:
    """In each turn the rings go round a node, and then on to the next node.

    Most of what leaves the node does so meanwhile. `edge_bytes` is what the rings together carry
    from one place to the next.
    """
    width, turns = call.width, passes * call.nodes
    turn, slot = divmod(step, width + 2)
    if turn >= turns:
        return False
    if 0 < slot < width:
        in_node_bytes, hop = edge_bytes - edge_bytes // width, turn * (width - 1) + slot - 1
        _pass_in_node(call, pieces_bytes(in_node_bytes, turns * (width - 1), hop, 1))
        return True
    call.wait = slot > width
    if call.local >= call.rails:
        return True
    size_bytes = pieces_bytes(edge_bytes // call.rails, turns, turn, 1)
    ends_pass, is_last = (turn + 1) % call.nodes == 0, slot == width
    last_bytes = 0 if ends_pass else min(size_bytes, LAST_BYTES)
    if ends_pass if is_last else size_bytes == last_bytes:
        return True
    call.send_tag = call.receive_tag = 2 * turn + is_last
    if slot <= width:
        call.send_to, call.buffered = team_member(call, call.node + 1, call.local), 1
        call.send_bytes = last_bytes if is_last else size_bytes - last_bytes
    if slot >= width:
        call.receive_from = team_member(call, call.node - 1, call.local)
    return True


@inline
def _is_plain(call: Call) -> bool:
    return call.nodes == 1 or call.nodes == call.ranks


def allreduce_rings(call: Call, step: int) -> bool:
    if _is_plain(call):
        return ring(call, step, PIECES, True) or ring(call, step - call.ranks + 1, PIECES, False)
    return _rail_rings(call, step, 2, 2 * (call.size_bytes - call.size_bytes // call.ranks))


def block_rings(call: Call, step: int) -> bool:
    """An allgather, or a reduce-scatter, whose sums the transfers hide."""
    if _is_plain(call):
        return ring(call, step, BLOCKS, False)
    return _rail_rings(call, step, 1, (call.ranks - 1) * call.size_bytes)


@kernel
def _in_line(call: Call, node: int, local: int) -> int:
    """A member of a line through all nodes that starts at the root, or -1 beyond its ends."""
    if not 0 <= node < call.nodes:
        return -1
    return team_member(call, call.root_node + node, local + (0 if node else call.root_local))


@kernel
def _line(call: Call, step: int, inwards: bool) -> bool:
    """The steps are: stream in the node, stream on the rails, hear the last bytes, pass them on."""
    if step >= 4:
        return False
    node = (call.node - call.root_node) % call.nodes
    local = (call.local - (0 if node else call.root_local)) % call.width
    is_first, is_last = local == 0, local == call.width - 1
    before = _in_line(call, node - is_first, -1 if is_first else local - 1)
    after = _in_line(call, node + is_last, 0 if is_last else local + 1)
    last_bytes = min(call.size_bytes, LAST_BYTES)
    call.send_bytes, call.wait = call.size_bytes - last_bytes, step >= 2
    if step >= 2:
        call.send_bytes, call.send_tag = last_bytes, 2
    elif call.send_bytes == 0 or (step == 1 and call.local >= call.rails):
        return True
    elif step == 0:
        before, after = -1 if is_first else before, -1 if is_last else after
    else:
        call.send_bytes = pieces_bytes(call.send_bytes, call.rails, call.local, 1)
        before = team_member(call, call.node - 1, call.local) if node else -1
        after = team_member(call, call.node + 1, call.local) if node < call.nodes - 1 else -1
    if step != 3:
        call.receive_from = after if inwards else before
    if step != 2:
        call.send_to = before if inwards else after
    return True


def bcast_rings(call: Call, step: int) -> bool:
    return _line(call, step, False)


def reduce_rings(call: Call, step: int) -> bool:
    return _line(call, step, True)


@kernel
def _on_tree_edge(call: Call, slot: int, size_bytes: int, turn: int, stages: int) -> None:
    """Exchange a vector's part for this rail and tree: in its turn, or both ways if that is -1."""
    other, height = tree_edge(call.node, call.nodes, slot)
    if other < 0 or call.local >= call.rails:
        return
    is_up, is_down = turn < 0 or turn == height, turn < 0 or turn == stages - 1 - height
    peer, to_parent = team_member(call, other, call.local), slot % 3 == 0
    if is_up if to_parent else is_down:
        call.send_to = peer
        call.send_bytes = pieces_bytes(size_bytes, 2 * call.rails, 2 * call.local + slot // 3, 1)
    if is_down if to_parent else is_up:
        call.receive_from = peer
    call.send_tag = call.receive_tag = 2 * (turn + 1) + slot // 3


@kernel
def _rail_trees(call: Call, step: int, last_bytes: int) -> bool:
    """Stream on every edge. Meanwhile the last chunk goes round the node, and then on the trees.

    The steps are: send the streams, go round, take in the streams, go up and down, go round.
    """
    width, stages = call.width, 2 * (bit_length(call.nodes) - 1)
    streamed_bytes, trees_start = call.size_bytes - last_bytes, 2 * TREE_STEPS + width
    turn, slot = divmod(step - trees_start, TREE_STEPS)
    if step >= trees_start + stages * TREE_STEPS + width - 1:
        return False
    if step < TREE_STEPS:
        if streamed_bytes:
            _on_tree_edge(call, step, streamed_bytes, -1, stages)
        call.receive_from, call.buffered, call.wait = -1, 1, 0
    elif step == TREE_STEPS:
        if streamed_bytes and width > 1:
            _pass_in_node(call, 2 * (streamed_bytes - streamed_bytes // width))
        call.wait = 0
    elif turn == -1:
        if streamed_bytes:
            _on_tree_edge(call, slot, streamed_bytes, -1, stages)
        call.send_to, call.wait = -1, 0
    elif 0 <= turn < stages:
        _on_tree_edge(call, slot, last_bytes, turn, stages)
        call.wait = slot == TREE_STEPS - 1
    else:
        _pass_in_node(call, pieces_bytes(last_bytes, width, call.local, 1))
    return True


def allreduce_whole_trees(call: Call, step: int) -> bool:
    return _rail_trees(call, step, call.size_bytes + 0)


@inline
def _draining_bytes(call: Call, shares: NDArray[np.float64]) -> int:
    """The size of last chunk at which a tree reaches the bandwidth that NCCL measured."""
    octave = math.log2(max(call.size_bytes, 1)) - FIRST_OCTAVE
    octave = min(max(octave, 0.0), len(shares) - 1.001)
    low, high = shares[int(octave)], shares[int(octave) + 1]
    share = (low + (high - low) * (octave % 1)) * (DEEP_TREE_SHARE if call.nodes > 2 else 1)
    return int(call.size_bytes * min((1 / share - 1) / (bit_length(call.nodes) - 1), 1.0))


def allreduce_ll128_trees(call: Call, step: int) -> bool:
    return _rail_trees(call, step, _draining_bytes(call, LL128_SHARES))


def allreduce_simple_trees(call: Call, step: int) -> bool:
    """A hop passes on only whole chunks, and each channel has one on its way."""
    last_bytes = _draining_bytes(call, SIMPLE_SHARES) + call.channels * SIMPLE_CHUNK_BYTES
    return _rail_trees(call, step, min(last_bytes, call.size_bytes))


TREES = (allreduce_whole_trees, allreduce_ll128_trees, allreduce_simple_trees)
RINGS = {
    Collective.ALLREDUCE: allreduce_rings,
    Collective.ALLGATHER: block_rings,
    Collective.REDUCE_SCATTER: block_rings,
    Collective.BCAST: bcast_rings,
    Collective.REDUCE: reduce_rings,
}


def pipeline_for(kind: Collective, method: Method) -> Callable[[Call, int], bool]:
    if method.algorithm == RING:
        return RINGS[kind]
    return TREES[method.protocol]
