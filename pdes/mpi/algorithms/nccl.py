"""Algorithms in the style of NCCL: parallel rings, and double binary trees."""

from pdes.jit import kernel
from pdes.jit.primitives import bit_length
from pdes.mpi.algorithms.patterns import (
    BLOCKS,
    PIECES,
    pieces_bytes,
    pipeline_chunks,
    ring,
)
from pdes.mpi.step import Call
from pdes.plugins import collective

# In each round a rank takes a step for its parent and for each child, in both trees.
TREE_STEPS = 6


@kernel
def _pass_round_node(call: Call, width: int) -> None:
    first = call.rank - call.rank % width
    call.send_to = first + (call.rank + 1) % width
    call.receive_from = first + (call.rank - 1) % width


@kernel
def _rings(call: Call, step: int, payload: int, reduces: bool) -> bool:
    """One ring for each rank of a node, each leaving the node by a different rank and so NIC.

    All rings but one lead from a rank to its neighbour in the node. Their data travels as a single
    message, so each step of the plain ring becomes two messages however many rings there are.
    """
    if not ring(call, step >> 1, payload, reduces):
        return False
    width = call.ranks_per_node
    if width == 1 or width == call.ranks:
        call.skip_to += 1
        return True
    nodes = call.ranks // width
    node, local = divmod(call.rank, width)
    leaving_bytes = call.send_bytes // width
    if step & 1 == 0:
        # Rings keep to a rail between nodes. They have turned once for each node when they close.
        next_local = (local + nodes) % width if node == nodes - 1 else local
        last_local = (local - nodes) % width if node == 0 else local
        call.send_to = (node + 1) % nodes * width + next_local
        call.receive_from = (node - 1) % nodes * width + last_local
        call.send_bytes, call.wait, call.reduce_bytes = leaving_bytes, 0, 0
    else:
        _pass_round_node(call, width)
        call.send_bytes -= leaving_bytes
    return True


@collective("allreduce", "nccl-ring")
def allreduce_rings(call: Call, step: int) -> bool:
    later = step - 2 * (call.ranks - 1)
    return _rings(call, step, PIECES, True) if later < 0 else _rings(call, later, PIECES, False)


@collective("allgather", "nccl-ring")
def allgather_rings(call: Call, step: int) -> bool:
    return _rings(call, step, BLOCKS, False)


@collective("reduce_scatter", "nccl-ring")
def reduce_scatter_rings(call: Call, step: int) -> bool:
    return _rings(call, step, BLOCKS, True)


@kernel
def tree_edge(index: int, places: int, slot: int) -> tuple[int, int]:
    """The index at the far end of one of an index's edges, or -1; and the lower end's height.

    A tree's places are numbered in order from 1, so the odd ones are its leaves. The second tree
    is shifted by one place, so that the inner ranks of one tree are leaves of the other.
    """
    tree, edge = divmod(slot, 3)
    place = (index + tree) % places + 1
    low_bit = place & -place
    if edge == 0:
        is_left = place & (2 * low_bit) == 0 and place + low_bit <= places
        other = place + low_bit if is_left else place - low_bit
    else:
        low_bit >>= 1
        while edge == 2 and place + low_bit > places:
            low_bit >>= 1
        other = place + low_bit if edge == 2 else place - low_bit
    if other == 0 or low_bit == 0:
        return -1, 0
    return (other - 1 - tree) % places, bit_length(low_bit) - 1


@kernel
def _tree_edge(call: Call, width: int, slot: int) -> tuple[int, int]:
    """`tree_edge` for a rank. Its trees join the ranks at one place in each run of `width`."""
    other, height = tree_edge(call.rank // width, call.ranks // width, slot)
    return other * width + call.rank % width if other >= 0 else -1, height


@kernel
def _chunk_bytes(call: Call, width: int, slot: int, chunk: int, chunks: int) -> int:
    """The size of a chunk of what a slot's tree carries, or -1 if there is no such chunk."""
    if not 0 <= chunk < chunks:
        return -1
    piece = 2 * (call.rank % width * chunks + chunk) + slot // 3
    return pieces_bytes(call.size_bytes, 2 * chunks * width, piece, 1)


@kernel
def _tree_step(call: Call, width: int, step: int, stages: int, chunks: int) -> None:
    """Each tree reduces its half to its top and broadcasts it back, in a pipeline."""
    turn, slot = divmod(step, TREE_STEPS)
    peer, height = _tree_edge(call, width, slot)
    up_bytes = _chunk_bytes(call, width, slot, turn - height, chunks)
    down_bytes = _chunk_bytes(call, width, slot, turn - (stages - 1 - height), chunks)
    out_bytes, in_bytes = (up_bytes, down_bytes) if slot % 3 == 0 else (down_bytes, up_bytes)
    if out_bytes >= 0:
        call.send_to, call.send_bytes = peer, out_bytes
    if in_bytes >= 0:
        call.receive_from = peer
    call.send_tag = call.receive_tag = 2 * turn + slot // 3
    call.wait = slot == TREE_STEPS - 1
    if call.wait:
        for edge in (1, 2, 4, 5):
            child, height = _tree_edge(call, width, edge)
            if child >= 0:
                call.reduce_bytes += max(_chunk_bytes(call, width, edge, turn - height, chunks), 0)


@kernel
def _node_ring_step(call: Call, width: int, step: int, chunks: int, reduces: bool) -> None:
    _pass_round_node(call, width)
    owner, each = (call.rank - step - reduces) % width, 2 * chunks
    call.send_bytes = pieces_bytes(call.size_bytes, each * width, each * owner, each)
    if reduces:
        arriving = each * ((owner - 1) % width)
        call.reduce_bytes = pieces_bytes(call.size_bytes, each * width, arriving, each)


@kernel
def _trees(call: Call, step: int, width: int) -> bool:
    """Runs of `width` ranks split the vector, and each part has its own pair of trees."""
    stages = 2 * (bit_length(call.ranks // width) - 1)
    chunks = pipeline_chunks(call.size_bytes // width, stages)
    trees_start = width - 1
    trees_end = trees_start + TREE_STEPS * (chunks + stages - 1)
    if step < trees_start:
        _node_ring_step(call, width, step, chunks, True)
    elif step < trees_end:
        _tree_step(call, width, step - trees_start, stages, chunks)
    elif step < trees_end + width - 1:
        _node_ring_step(call, width, step - trees_end, chunks, False)
    else:
        return False
    return True


@collective("allreduce", "double-binary-tree")
def allreduce_trees(call: Call, step: int) -> bool:
    return _trees(call, step, 1)


@collective("allreduce", "nccl-tree")
def allreduce_rail_trees(call: Call, step: int) -> bool:
    return _trees(call, step, call.ranks_per_node)
