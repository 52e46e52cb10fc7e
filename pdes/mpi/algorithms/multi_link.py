"""Algorithms that keep all the links of a torus busy, as Fujitsu's and IBM's libraries do.

The data are cut into two parts for each dimension. Each part takes the dimensions in another order,
or goes the other way round, so that no two parts share a link.
"""

import math

from pdes.jit import kernel
from pdes.machine.schema import Machine
from pdes.mpi.algorithms.patterns import pieces_bytes, pipeline_chunks
from pdes.mpi.step import Call
from pdes.plugins import collective

CHEAPER = 3  # a turn's fixed cost is this many times lower than in other pipelines


def leading_sides(machine: Machine, nodes: int) -> list[int]:
    """All sides but the last of the grid that a job's nodes form.

    That is the job's partition if the nodes fill whole planes of it. Otherwise it is as even as
    their number allows, and its neighbours are not the network's.
    """
    network = machine.network
    if network.topology not in ("torus", "mesh") or not network.shape:
        return []
    holding = [part.shape for part in network.partitions if math.prod(part.shape) >= nodes]
    shape = min([*holding, network.shape], key=math.prod)
    if nodes % math.prod(shape[:-1]) == 0:
        return shape[:-1]
    sides = []
    for left in range(len(shape), 1, -1):
        most = round(nodes ** (1 / left))
        sides.append(max(side for side in range(1, most + 1) if nodes % side == 0))
        nodes //= sides[-1]
    return sides


@kernel
def _axis(call: Call, wanted: int) -> tuple[int, int]:
    """The side and the stride of one of the ranks' dimensions. Beyond the last, the side is 1."""
    stride, rest = 1, call.ranks + 0
    for index in range(len(call.sides)):
        side = call.sides[index] * (1 if index else call.ranks_per_node)
        side = math.gcd(side, rest) if rest % side else side
        if side > 1 and wanted == 0:
            return side, stride
        wanted, stride, rest = wanted - (side > 1), stride * side, rest // side
    return rest if wanted == 0 else 1, stride


@kernel
def _extent(call: Call) -> tuple[int, int, int]:
    """The number of dimensions, the sum of their sides, and the longest."""
    dimensions, total, longest = 0, 0, 1
    for index in range(len(call.sides) + 1):
        side, _ = _axis(call, index)
        if side > 1:
            dimensions, total, longest = dimensions + 1, total + side, max(longest, side)
    return dimensions, total, longest


@kernel
def _neighbour(call: Call, part: int, leg: int, dimensions: int, onwards: bool) -> int:
    """The next rank, or the one before, along the dimension that a part takes as its `leg`."""
    side, stride = _axis(call, (part // 2 + leg) % dimensions)
    place, way = call.rank // stride % side, 1 if onwards == (part & 1 == 0) else -1
    return call.rank + ((place + way) % side - place) * stride


@collective("allgather", "multi-ring")
def allgather_multi_ring(call: Call, step: int) -> bool:
    """A ring along each dimension in turn. A short ring takes as many turns as the longest."""
    dimensions, _, longest = _extent(call)
    parts, turns = 2 * dimensions, longest - 1
    if step >= dimensions * turns * parts:
        return False
    turn, part = divmod(step, parts)
    leg, turn = divmod(turn, turns)
    held_bytes = pieces_bytes(call.size_bytes, parts, part, 1)
    for earlier in range(leg):
        held_bytes *= _axis(call, (part // 2 + earlier) % dimensions)[0]
    side, _ = _axis(call, (part // 2 + leg) % dimensions)
    call.send_to = _neighbour(call, part, leg, dimensions, True)
    call.receive_from = _neighbour(call, part, leg, dimensions, False)
    call.send_bytes = pieces_bytes(held_bytes * (side - 1), turns, turn, 1)
    call.wait = part == parts - 1
    return True


@kernel
def _tree_place(call: Call, tree: int, dimensions: int) -> tuple[int, int, int]:
    """A rank's depth in a tree, the leg that leads to it, and a bit for each leg with a child.

    A tree spreads from the root along each dimension in turn. It leaves out the root's plane, whose
    links the other trees need, and reaches that last, over the links that close its first rings.
    """
    depth, last_leg, children, first_side, first_place = 0, 0, 0, 0, 0
    for leg in range(dimensions):
        side, stride = _axis(call, (tree // 2 + leg) % dimensions)
        place = (call.rank // stride - call.root // stride) * (-1 if tree & 1 else 1) % side
        if leg == 0:
            first_side, first_place = side, place
        elif place:
            last_leg, children = leg, int(first_place == first_side - 1)
        depth, children = depth + place, children | int(place + 1 < side) << leg
    if first_place:
        return depth, last_leg, children
    return (depth + first_side, 0, 0) if depth else (0, 0, 1)


@kernel
def _tree_sizes(call: Call) -> tuple[int, int, int, int]:
    """The dimensions, the chunks of each tree, the pipeline's turns, and the steps of a turn."""
    dimensions, total, _ = _extent(call)
    height = total - dimensions + (dimensions > 1)
    chunks = pipeline_chunks(CHEAPER * call.size_bytes // max(2 * dimensions, 1), height)
    return dimensions, chunks, chunks + height - 1, 2 * dimensions * (dimensions + 1) + 1


@kernel
def _trees(call: Call, step: int, inwards: bool) -> bool:
    """In each turn, a chunk crosses each edge. A tree has slots for children, then the parent."""
    dimensions, chunks, turns, turn_steps = _tree_sizes(call)
    turn, first_slot = divmod(step, turn_steps)
    if turn >= turns:
        return False
    time, slots = turns - 1 - turn if inwards else turn, dimensions + 1
    for tree in range(first_slot // slots, 2 * dimensions):
        depth, last_leg, children = _tree_place(call, tree, dimensions)
        for slot in range(max(first_slot - tree * slots, 0), slots):
            to_child = slot < dimensions
            chunk = time - depth + (not to_child)
            if (children >> slot & 1 if to_child else depth) and 0 <= chunk < chunks:
                peer = _neighbour(call, tree, slot if to_child else last_leg, dimensions, to_child)
                if to_child == inwards:
                    call.receive_from = peer
                else:
                    call.send_to = peer
                    call.send_bytes = _chunk_bytes(call, dimensions, chunks, tree, chunk)
                call.send_tag = call.receive_tag = 2 * dimensions * turn + tree
                call.wait = 0
                call.skip_to += tree * slots + slot - first_slot
                return True
    idle_turns = min(_end_turn(call, dimensions, chunks, time, inwards), turns - 1 - turn)
    call.skip_to += (1 + idle_turns) * turn_steps - first_slot - 1
    return True


@kernel
def _chunk_bytes(call: Call, dimensions: int, chunks: int, tree: int, chunk: int) -> int:
    return pieces_bytes(call.size_bytes, 2 * dimensions * chunks, tree * chunks + chunk, 1)


@kernel
def _end_turn(call: Call, dimensions: int, chunks: int, time: int, inwards: bool) -> int:
    """Sum what has come from the children, and return how many of the next turns are idle."""
    idle_turns = call.ranks + chunks
    for tree in range(2 * dimensions):
        depth, _, children = _tree_place(call, tree, dimensions)
        while inwards and children and 0 <= time - depth < chunks:
            call.reduce_bytes += _chunk_bytes(call, dimensions, chunks, tree, time - depth)
            children &= children - 1
        first, last = depth - 1, depth + chunks - 1  # the times at which this tree has work
        to_start, to_end = (time - last, time - first) if inwards else (first - time, last - time)
        if to_end > 0:
            idle_turns = min(idle_turns, max(to_start - 1, 0))
    return idle_turns


@collective("bcast", "multi-tree")
def bcast_multi_tree(call: Call, step: int) -> bool:
    return _trees(call, step, False)


@collective("reduce", "multi-tree")
def reduce_multi_tree(call: Call, step: int) -> bool:
    return _trees(call, step, True)


@collective("allreduce", "multi-tree")
def allreduce_multi_tree(call: Call, step: int) -> bool:
    _, _, turns, turn_steps = _tree_sizes(call)
    if step < turns * turn_steps:
        return _trees(call, step, True)
    return _trees(call, step - turns * turn_steps, False)
