"""Trees and orders of sending from libraries other than MPICH."""

import math

from pdes.jit import inline, kernel
from pdes.jit.primitives import bit_length
from pdes.mpi.algorithms.patterns import core_rounds, position, receive, rounds, send
from pdes.mpi.step import Call, listed_receive, listed_send
from pdes.plugins import collective

GOLDEN_RATIO = 0.618
HASH_FACTOR = 2654435761


@collective("bcast", "binomial-doubling")
def bcast_binomial_doubling(call: Call, step: int) -> bool:
    """Open MPI's binomial tree. A rank posts to all its children at once, the nearest first."""
    if step >= rounds(call):
        return False
    me, distance = position(call), 1 << step
    if bit_length(me) == step + 1:
        receive(call, me - distance)
    elif me < distance and me + distance < call.ranks:
        send(call, me + distance, call.size_bytes)
        call.wait = 0
    return True


@collective("bcast", "four-nomial")
def bcast_four_nomial(call: Call, step: int) -> bool:
    """A binomial tree in base 4. A rank posts to all its children at once, the farthest first."""
    me, levels = position(call), (rounds(call) + 1) // 2
    height = (bit_length(me & -me) - 1) // 2 if me else levels
    if step > 3 * height:
        return False
    call.send_tag = call.receive_tag = 0
    call.wait = step == 0
    if step > 0:
        level, digit = divmod(step - 1, 3)
        child = me + ((digit + 1) << 2 * (height - 1 - level))
        if child < call.ranks:
            send(call, child, call.size_bytes)
    elif me:
        receive(call, me & ~(3 << 2 * height))
    return True


@kernel
def _shuffled(call: Call, step: int, count: int) -> int:
    """Visit each of `count` places once, in long strides from a start of the rank's own."""
    stride = int(count * GOLDEN_RATIO) + 1
    while math.gcd(stride, count) != 1:
        stride += 1
    return ((call.rank * HASH_FACTOR >> 12) + step * stride) % count


@collective("alltoall", "shuffled")
def alltoall_shuffled(call: Call, step: int) -> bool:
    """Post everything in a scrambled order, as Blue Gene does to load all its links at once."""
    if step >= call.ranks - 1:
        return False
    send(call, position(call) + 1 + _shuffled(call, step, call.ranks - 1), call.size_bytes)
    receive(call, position(call) - 1 - step)
    call.send_tag = call.receive_tag = call.wait = 0
    return True


@collective("alltoallv", "shuffled")
def alltoallv_shuffled(call: Call, step: int) -> bool:
    if step >= max(call.sends, call.receives):
        return False
    if step < call.sends:
        listed_send(call, _shuffled(call, step, call.sends))
    if step < call.receives:
        listed_receive(call, step)
    call.wait = 0
    return True


@collective("alltoall", "in-order")
@inline
def alltoall_in_order(call: Call, step: int) -> bool:
    """Post everything from the first rank up, so that all ranks start on the same receiver."""
    if step >= call.ranks - 1:
        return False
    call.send_to = call.receive_from = step + (step >= call.rank)
    call.send_bytes = call.size_bytes
    call.send_tag = call.receive_tag = call.wait = 0
    return True


@collective("alltoallv", "in-order")
def alltoallv_in_order(call: Call, step: int) -> bool:
    if step >= max(call.sends, call.receives):
        return False
    if step < call.sends:
        listed_send(call, (call.lowest_send + step) % call.sends)
    if step < call.receives:
        listed_receive(call, step)
    call.wait = 0
    return True


@collective("barrier", "radix-four")
def barrier_radix_four(call: Call, step: int) -> bool:
    """Recursive doubling in base 4. Ranks beyond a power of four report to one below it."""
    if call.ranks < 4:
        return alltoall_in_order(call, step)
    levels = core_rounds(call) // 2
    core, me = 1 << 2 * levels, call.rank
    level, digit = divmod(step, 3)
    if level > levels + 1:
        return False
    call.send_tag = call.receive_tag = level
    call.wait = digit == 2
    if 0 < level <= levels:
        if me < core:
            call.send_to = call.receive_from = me ^ (digit + 1) << 2 * (level - 1)
        return True
    extra = me % core + (digit + 1) * core
    if extra < call.ranks and (me < core or me == extra):
        peer = extra if me < core else me % core
        if (me < core) == (level == 0):
            call.receive_from = peer
        else:
            call.send_to = peer
    return True
