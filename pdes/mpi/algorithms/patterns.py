"""The communication patterns from which the algorithms are put together.

A pattern takes its own step number and returns False once that is past its end, so two run in turn
as `first(call, step) or second(call, step - length of first)`. Its length is the same on all ranks.
A position is a rank counted from the root.
"""

import math

from pdes.jit import inline, kernel
from pdes.jit.primitives import bit_length
from pdes.mpi.step import Call, blocks_bytes

# What messages carry: the whole vector, the ranks' own blocks, or pieces of the vector. There is a
# piece for each rank, or for each rank of the power-of-two core that `fold` leaves.
# ALL_BLOCKS is the whole vector of a collective that has blocks.
WHOLE, BLOCKS, PIECES, CORE_PIECES, ALL_BLOCKS = range(5)
# A pipeline's chunks are sized as if each message's fixed cost were that of this many bytes.
MESSAGE_COST_BYTES = 1 << 16
MAX_CHUNKS = 512


@inline
def rounds(call: Call) -> int:
    """log2 of the number of ranks, rounded up."""
    return bit_length(call.ranks - 1)


@inline
def core_rounds(call: Call) -> int:
    """log2 of the number of ranks, rounded down."""
    return bit_length(call.ranks) - 1


@inline
def position(call: Call) -> int:
    return (call.rank - call.root) % call.ranks


@inline
def send(call: Call, to_position: int, size_bytes: int) -> None:
    call.send_to, call.send_bytes = (to_position + call.root) % call.ranks, size_bytes


@inline
def receive(call: Call, from_position: int) -> None:
    call.receive_from = (from_position + call.root) % call.ranks


@inline
def pieces_bytes(size_bytes: int, pieces: int, first: int, count: int) -> int:
    """The size of `count` pieces from `first` on, of a vector cut as evenly as it can be."""
    each, spare = divmod(size_bytes, pieces)
    return count * each + min(first + count, spare) - min(first, spare)


@inline
def pipeline_chunks(size_bytes: int, stages: int) -> int:
    best = int(math.sqrt(max(stages - 1, 0) * (size_bytes / MESSAGE_COST_BYTES)))
    return min(max(best, 1), MAX_CHUNKS)


@kernel
def share(call: Call, payload: int, first: int, count: int) -> int:
    """The bytes that belong to `count` positions from `first` on."""
    if payload == WHOLE:
        return call.size_bytes
    if payload == BLOCKS:
        return blocks_bytes(call, first + call.root, count)
    if payload == ALL_BLOCKS:
        return blocks_bytes(call, 0, call.ranks)
    pieces = call.ranks if payload == PIECES else 1 << core_rounds(call)
    return pieces_bytes(call.size_bytes, pieces, first, count)


@kernel
def tree_inwards(call: Call, step: int, payload: int) -> bool:
    """A binomial tree towards the root. Whole vectors are combined on the way."""
    if step >= rounds(call):
        return False
    me, distance = position(call), 1 << step
    if me & distance:
        send(call, me - distance, share(call, payload, me, min(distance, call.ranks - me)))
        call.skip_to += rounds(call) - step - 1
    elif me + distance < call.ranks:
        receive(call, me + distance)
        call.reduce_bytes = 0 if payload == BLOCKS else share(call, payload, 0, call.ranks)
    return True


@kernel
def tree_outwards(call: Call, step: int, payload: int) -> bool:
    """A binomial tree from the root, serving the farthest child first."""
    if step >= rounds(call):
        return False
    me, distance = position(call), 1 << (rounds(call) - 1 - step)
    child, to_parent = me + distance, me & -me
    if 0 < to_parent < distance:
        call.skip_to += bit_length(distance) - bit_length(to_parent) - 1
    elif to_parent == distance:
        receive(call, me - distance)
    elif child < call.ranks:
        send(call, child, share(call, payload, child, min(distance, call.ranks - child)))
    return True


@kernel
def star(call: Call, step: int, payload: int, inwards: bool) -> bool:
    """The root posts a message to or from each other rank, then waits. No empty block is sent."""
    me, other, others = position(call), step + 1, call.ranks - 1
    if step >= others:
        return False
    if 0 < me != other:
        call.skip_to += me - other - 1
        return True
    peer, size_bytes = other - me, share(call, payload, other, 1)
    travels = size_bytes > 0 or payload == WHOLE
    if travels and (me > 0) == inwards:
        send(call, peer, size_bytes)
    elif travels:
        receive(call, peer)
    if me > 0:
        call.skip_to += others - other
    elif other < others:
        call.wait = 0
    elif inwards and payload == WHOLE:
        call.reduce_bytes = others * call.size_bytes
    return True


@kernel
def heap_tree(call: Call, step: int, arity: int, inwards: bool) -> bool:
    """Whole vectors, along a tree in which each rank has `arity` children."""
    if step > arity:
        return False
    me, slot = position(call), arity - step if inwards else step
    peer = me * arity + slot if slot else (me - 1) // arity
    if 0 <= peer < call.ranks and (slot == 0) == inwards:
        send(call, peer, call.size_bytes)
        call.wait = 0
    elif 0 <= peer < call.ranks:
        receive(call, peer)
        call.reduce_bytes = call.size_bytes if inwards else 0
    call.send_tag = call.receive_tag = 0
    return True


@kernel
def ring(call: Call, step: int, payload: int, reduces: bool) -> bool:
    """Pass each share all the way round: from its owner, or, if it reduces, to its owner."""
    if step >= call.ranks - 1:
        return False
    me = position(call)
    owner = (me - step - reduces) % call.ranks
    send(call, me + 1, share(call, payload, owner, 1))
    receive(call, me - 1)
    if reduces:
        call.reduce_bytes = share(call, payload, (owner - 1) % call.ranks, 1)
    return True


@kernel
def chain(call: Call, step: int, inwards: bool) -> bool:
    """Pipeline the vector in chunks along a line of all the ranks, to or from the root."""
    chunks = pipeline_chunks(call.size_bytes, call.ranks - 1)
    if step > chunks:
        return False
    me, onwards = position(call), -1 if inwards else 1
    if step < chunks and 0 <= me - onwards < call.ranks:
        receive(call, me - onwards)
        call.reduce_bytes = pieces_bytes(call.size_bytes, chunks, step, 1) if inwards else 0
    if step > 0 and 0 <= me + onwards < call.ranks:
        send(call, me + onwards, pieces_bytes(call.size_bytes, chunks, step - 1, 1))
        call.send_tag = step - 1
    return True


@inline
def _extra_ranks(call: Call) -> int:
    return call.ranks - (1 << core_rounds(call))


@kernel
def fold(call: Call, payload: int, inwards: bool, reduces: bool) -> bool:
    """One step that leaves a core whose size is a power of two, or that undoes this.

    Each of the first few odd positions hands its work to the position before it. It sends all the
    data if that is to be reduced, or else its own share; what it gets back is the opposite.
    """
    me = position(call)
    if me < 2 * _extra_ranks(call):
        is_all = inwards == reduces
        size_bytes = share(call, payload, 0 if is_all else me | 1, call.ranks if is_all else 1)
        if (me & 1) == inwards:
            send(call, me ^ 1, size_bytes)
        else:
            receive(call, me ^ 1)
            call.reduce_bytes = size_bytes if inwards and reduces else 0
    return True


@kernel
def _mirrored(number: int, bits: int) -> int:
    mirror = 0
    for bit in range(bits):
        mirror = 2 * mirror + ((number >> bit) & 1)
    return mirror


@inline
def _unfolded(call: Call, member: int) -> int:
    return member + min(member, _extra_ranks(call))


@kernel
def _core_share(call: Call, payload: int, member: int, count: int) -> int:
    """The bytes that belong to the aligned run of `count` members of the core around one."""
    first = member & -count
    if payload == CORE_PIECES:
        return share(call, payload, first, count)
    start = _unfolded(call, first)
    return share(call, payload, start, _unfolded(call, first + count) - start)


@kernel
def butterfly(call: Call, step: int, payload: int, halves: bool, to_root: bool) -> bool:
    """Exchanges within the core: recursive halving (which reduces), or recursive doubling.

    Core pieces are numbered in mirror image, which sends the largest messages the shortest way.
    Doubling `to_root` gathers instead of exchanging.
    """
    bits, me, extra = core_rounds(call), position(call), _extra_ranks(call)
    if step >= bits:
        return False
    if me < 2 * extra and me & 1:
        call.skip_to += bits - step - 1
        return True
    member = me - min(me >> 1, extra)
    bit = bits - 1 - step if halves else step
    count = distance = 1 << bit
    own = member
    if payload == CORE_PIECES:
        own, distance = _mirrored(member, bits), 1 << (bits - 1 - bit)
    partner = _unfolded(call, member ^ distance)
    if not to_root or own & count:
        send(call, partner, _core_share(call, payload, own ^ count if halves else own, count))
    if to_root and own & count:
        call.skip_to += bits - step - 1
    else:
        receive(call, partner)
    if halves or payload == WHOLE:
        call.reduce_bytes = _core_share(call, payload, own, count)
    return True


@kernel
def folded_butterfly(call: Call, step: int, payload: int, halves: bool) -> bool:
    """A butterfly on any number of ranks. It takes two steps more than `core_rounds`."""
    last, reduces = core_rounds(call) + 1, halves or payload == WHOLE
    if step == 0 or step == last:
        # A reduced whole vector goes back whole, which `share` sees to.
        return fold(call, payload, step == 0, reduces)
    return butterfly(call, step - 1, payload, halves, False)
