"""What a collective algorithm sees.

An algorithm is `algorithm(call, step) -> bool`. Each rank calls it with step = 0, 1, 2... until it
returns False; a step that returns False does nothing. It is a pure function of the call and step.

It reads `call.rank`, `call.ranks` and `call.root` (positions in the communicator) and
`call.size_bytes`, and asks for at most one send and one receive by setting:

- `send_to` and `send_bytes`; `receive_from`. Both peers start each step as -1, meaning none.
- `send_tag` and `receive_tag`, which start as the step number. A message matches the receive with
  its source and tag; equal ones match in the order in which they arrive.
- `wait`, which starts as 1: finish everything posted so far before the next step. Set it to 0 to
  go straight on. The collective always waits at its end.
- `buffered`: set it to 1 for a send that no wait includes.
- `reduce_bytes` and `copy_bytes`: local work after that wait.
- `skip_to`: the next step, to jump over steps in which this rank does nothing.

In the `v` forms `size_bytes` is the mean block, and `blocks_bytes` gives the exact sizes. For
alltoallv, `call.sends` and `call.receives` count the rank's non-empty pairs, and `listed_send` and
`listed_receive` post them.
"""

from pdes.common.records import Int32
from pdes.jit import State, Table, inline

MOST_STEPS = 1 << 27  # of one algorithm: eight times the most ranks


class Call(State):
    rank: int
    ranks: int
    root: int
    size_bytes: int
    # Ranks on each node, if the communicator's members fill nodes evenly and in order; else 1.
    ranks_per_node: int
    job_ranks: int
    sends: int
    receives: int

    send_to: int
    send_bytes: int
    send_tag: int
    receive_from: int
    receive_tag: int
    wait: int
    buffered: int
    reduce_bytes: int
    copy_bytes: int
    skip_to: int

    # Where the call's lists start, or -1.
    send_list: int
    receive_list: int
    # Set when `send_to` and `receive_from` are world ranks, as they are in lists.
    world_peers: int
    list_peers: Table[Int32]
    # The sum of all list sizes before each entry.
    bytes_before: Table[int]
    # In an alltoallv in place or in order, the send to the first member; else -1.
    lowest_send: int
    # On a torus, all sides but the last of the grid that the job's nodes form.
    sides: Table[int]

    # As `pdes.mpi.teams` has them, and only for the built-in algorithms that need them.
    node: int
    local: int
    width: int
    root_node: int
    root_local: int
    nodes: int
    rails: int
    channels: int  # NCCL's, on all rails together
    in_order: int
    first_team: int
    team_start: Table[Int32]
    team_positions: Table[Int32]


@inline
def team_size(call: Call, node: int) -> int:
    team = call.first_team + node % call.nodes
    return call.team_start[team + 1] - call.team_start[team]


@inline
def team_member(call: Call, node: int, local: int) -> int:
    """A member's position. Both numbers go round."""
    start = call.team_start[call.first_team + node % call.nodes]
    return call.team_positions[start + local % team_size(call, node)]


@inline
def blocks_bytes(call: Call, first: int, count: int) -> int:
    """The size of the blocks of `count` members from `first` on, going round the communicator."""
    if call.send_list < 0:
        return count * call.size_bytes
    before, start = call.bytes_before, call.send_list
    first %= call.ranks
    wrapped = max(first + count - call.ranks, 0)
    straight = before[start + first + count - wrapped] - before[start + first]
    return straight + before[start + wrapped] - before[start]


@inline
def listed_send(call: Call, index: int) -> None:
    entry = call.send_list + index
    call.world_peers, call.send_to, call.send_tag = 1, call.list_peers[entry], 0
    call.send_bytes = call.bytes_before[entry + 1] - call.bytes_before[entry]


@inline
def listed_receive(call: Call, index: int) -> None:
    call.world_peers, call.receive_tag = 1, 0
    call.receive_from = call.list_peers[call.receive_list + index]


@inline
def begin_step(call: Call, step: int) -> None:
    """Reset what an algorithm sets. Call it before each step."""
    call.send_to = call.receive_from = -1
    call.send_tag = call.receive_tag = step
    call.send_bytes = call.reduce_bytes = call.copy_bytes = call.world_peers = call.buffered = 0
    call.wait = 1
    call.skip_to = step + 1
