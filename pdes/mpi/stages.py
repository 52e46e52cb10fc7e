"""Which algorithm a collective runs, and among which ranks.

A two-level collective runs in stages: a reduce inside each node, the call itself among the nodes'
leaders, and a broadcast inside each node, as far as the call needs them. The root leads its node.
"""

from pdes.common.collective_kinds import Collective
from pdes.common.records import Int32, Record, UInt8
from pdes.engine.resources import Resource
from pdes.jit import State, Table, inline, kernel
from pdes.mpi.code import Code, job_of, operand
from pdes.mpi.lanes import NONE, Lane
from pdes.mpi.step import MOST_STEPS, Call, begin_step, team_size
from pdes.mpi.teams import Seat, Spread
from pdes.workload.forms import IN_PLACE, V_FORM
from pdes.workload.program import EXTRA_COLUMN, GPU, LIST, PEER_COLUMN, SIZE_COLUMN, TAG_COLUMN, Row

BARRIER, BCAST, REDUCE = int(Collective.BARRIER), int(Collective.BCAST), int(Collective.REDUCE)
GATHER, SCATTER = int(Collective.GATHER), int(Collective.SCATTER)
ALLREDUCE, ALLTOALLV = int(Collective.ALLREDUCE), int(Collective.ALLTOALLV)
NOT_BEGUN, INWARDS, LEADERS, OUTWARDS, FLAT = range(5)


class ChoiceRule(Record):
    """A machine file's `Choice`."""

    up_to: int
    total_up_to: int
    min_ranks: int
    max_ranks: int
    algorithm: int
    entry_ps: int
    member_ps: float
    flag_share: float  # what its protocol sends beside the data
    channels: Int32
    cost_set: Int32
    shape: Int32  # of the communicators that it is for, or NONE
    # For an in-network collective, which has an arity.
    latency_ps: int
    overhead_ps: int
    ps_per_byte: float
    arity: Int32
    tree: Int32
    on_network: bool
    forms: UInt8
    needs_teams: bool
    needs_lowest_send: bool
    buffers: UInt8  # a bit for the host and one for the GPU
    power_of_two: bool
    world_only: bool
    one_node: bool
    two_level: bool
    fused: bool


class Communicator(Record):
    start: Int32  # in `members`
    size: Int32
    ranks_per_node: Int32
    leaders: Int32  # the communicator of its nodes' leaders
    shape: Int32  # the same for those among which NCCL chooses alike
    any_tag: bool  # some receive on it has a wildcard tag


class Member(Record):
    """Members stand in communicator order."""

    rank: Int32
    by_rank: Int32  # lists the members' positions in order of world rank
    node_comm: Int32
    node_position: Int32


class CollectiveTables(State):
    code: Code
    call: Call
    comms: Table[Communicator]
    members: Table[Member]
    choices: Table[ChoiceRule]
    first_choice: Table[Int32]  # for each kind of collective
    # Only if a choice needs them.
    seats: Table[Seat]
    spreads: Table[Spread]
    trees: int
    tree_links: Table[Resource]  # for each node and in-network tree: into it, then out of it


@kernel
def _position_in(collectives: CollectiveTables, comm: int, rank: int) -> int:
    start, low, high = collectives.comms[comm].start, 0, collectives.comms[comm].size - 1
    if rank <= high and collectives.members[start + rank].rank == rank:
        return rank
    while low < high:
        middle = (low + high) // 2
        if collectives.members[start + collectives.members[start + middle].by_rank].rank < rank:
            low = middle + 1
        else:
            high = middle
    return collectives.members[start + low].by_rank


@inline
def _root_of(collectives: CollectiveTables, lane: Lane, row: Row) -> int:
    rooted = row.kind == BCAST or row.kind == REDUCE or row.kind == GATHER or row.kind == SCATTER
    return operand(collectives.code, lane, row, PEER_COLUMN, row.peer) if rooted else 0


@inline
def begin_call(collectives: CollectiveTables, lane: Lane, row: Row, comm: int) -> None:
    """Choose the algorithm, as for a call with one stage."""
    lane.context, lane.group, lane.step = 2 * comm + 1, comm, 0
    lane.position, lane.root = (
        _position_in(collectives, comm, lane.rank),
        _root_of(collectives, lane, row),
    )
    _describe_sizes(collectives, lane, row)
    lane.stage, lane.choice = (
        FLAT,
        _choose(collectives, row.kind, collectives.comms[comm], row, False),
    )


@inline
def has_stages(collectives: CollectiveTables, lane: Lane, comm: int) -> bool:
    return (
        collectives.choices[lane.choice].two_level != 0 and collectives.comms[comm].leaders != NONE
    )


@inline
def describe_step(collectives: CollectiveTables, lane: Lane, row: Row) -> None:
    call, group = collectives.call, collectives.comms[lane.group]
    call.rank, call.ranks, call.root = lane.position, group.size, lane.root
    call.ranks_per_node = group.ranks_per_node
    _describe_sizes(collectives, lane, row)
    choice = collectives.choices[lane.choice]
    if choice.needs_teams:
        _describe_teams(collectives, lane)
    call.lowest_send = NONE
    if row.kind == ALLTOALLV and (row.flags & IN_PLACE or choice.needs_lowest_send):
        call.lowest_send = _lowest_send(collectives, lane)
    begin_step(call, lane.step)


@kernel
def _describe_teams(collectives: CollectiveTables, lane: Lane) -> None:
    call, start = collectives.call, collectives.comms[lane.group].start
    spread = collectives.spreads[lane.group]
    call.first_team, call.nodes = spread.first_team, spread.nodes
    call.rails, call.in_order = spread.rails, spread.in_order
    call.channels = collectives.choices[lane.choice].channels
    seat, root = collectives.seats[start + lane.position], collectives.seats[start + lane.root]
    call.node, call.local, call.width = seat.node, seat.local, team_size(call, seat.node)
    call.root_node, call.root_local = root.node, root.local


@kernel
def _lowest_send(collectives: CollectiveTables, lane: Lane) -> int:
    """A list of sends goes up from the rank itself, and then on from the first member."""
    call, low, high = collectives.call, 0, collectives.call.sends
    while low < high:
        middle = (low + high) // 2
        peer = call.list_peers[call.send_list + middle]
        if _position_in(collectives, lane.group, peer) >= lane.position:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _describe_sizes(collectives: CollectiveTables, lane: Lane, row: Row) -> None:
    call = collectives.call
    call.size_bytes = operand(collectives.code, lane, row, SIZE_COLUMN, row.size)
    call.send_list = call.receive_list = NONE
    call.sends = call.receives = 0
    call.job_ranks = job_of(collectives.code, lane.rank)[1]
    if row.flags & LIST:
        number = operand(collectives.code, lane, row, EXTRA_COLUMN, row.extra)
        first, end = collectives.code.list_start[number], collectives.code.list_start[number + 1]
        call.send_list, call.sends = first, end - first
        call.size_bytes = (call.bytes_before[end] - call.bytes_before[first]) // max(call.sends, 1)
    if row.kind == ALLTOALLV:
        number = operand(collectives.code, lane, row, TAG_COLUMN, row.tag)
        call.receive_list = collectives.code.list_start[number]
        call.receives = collectives.code.list_start[number + 1] - call.receive_list
        call.size_bytes = 0  # it differs between ranks, which must all choose alike


@kernel
def _choose(
    collectives: CollectiveTables, kind: int, group: Communicator, row: Row, inside_node: bool
) -> int:
    index, size_bytes, ranks = (
        int(collectives.first_choice[kind]),
        collectives.call.size_bytes,
        group.size,
    )
    on_gpu = 0 if row.kind == BARRIER else row.flags & GPU
    forms = row.flags | (V_FORM if row.flags & LIST else 0)
    while True:
        choice = collectives.choices[index]
        if (
            size_bytes <= min(choice.up_to, choice.total_up_to // ranks)
            and choice.min_ranks <= ranks <= choice.max_ranks
            and choice.buffers & (1 << on_gpu)
            and choice.forms & forms == choice.forms
            and (choice.shape == NONE or choice.shape == group.shape)
            and not (choice.power_of_two and ranks & (ranks - 1))
            and not (choice.world_only and ranks != collectives.call.job_ranks)
            and not (choice.one_node and ranks != group.ranks_per_node)
            and not (choice.arity and inside_node)
        ):
            return index
        index += 1


@kernel
def begin_stage(collectives: CollectiveTables, lane: Lane, row: Row, stage: int) -> None:
    comm = lane.context >> 1
    group = collectives.comms[comm]
    me = collectives.members[group.start + _position_in(collectives, comm, lane.rank)]
    root = collectives.members[group.start + _root_of(collectives, lane, row)]
    leader = (
        _position_in(collectives, me.node_comm, root.rank) if root.node_comm == me.node_comm else 0
    )
    lane.stage, lane.step, lane.choice = stage, 0, NONE
    lane.group, lane.root = me.node_comm, leader
    lane.position = _position_in(collectives, me.node_comm, lane.rank)
    _describe_sizes(collectives, lane, row)
    if stage == LEADERS and lane.position == leader:
        lane.group, lane.position, lane.root = group.leaders, me.node_position, root.node_position
        lane.choice = _choose(collectives, row.kind, group, row, False)
        if not _suits(collectives.choices[lane.choice], collectives.comms[group.leaders].size):
            lane.choice = _choose(
                collectives, row.kind, collectives.comms[group.leaders], row, False
            )
    elif stage != LEADERS and row.kind != (BCAST if stage == INWARDS else REDUCE):
        kind = REDUCE if stage == INWARDS else BCAST
        lane.choice = _choose(collectives, kind, collectives.comms[me.node_comm], row, True)


@inline
def _suits(choice: ChoiceRule, ranks: int) -> bool:
    return not (choice.power_of_two and ranks & (ranks - 1))


@inline
def world_rank(collectives: CollectiveTables, lane: Lane, row: Row, position: int) -> int:
    if collectives.call.world_peers:
        return position
    if lane.stage == LEADERS and position == lane.root:
        return collectives.members[
            collectives.comms[lane.context >> 1].start + _root_of(collectives, lane, row)
        ].rank
    return collectives.members[collectives.comms[lane.group].start + position].rank


@inline
def is_impossible_step(collectives: CollectiveTables) -> bool:
    """Whether a plug-in has named a peer that does not exist or a negative size, or never ends."""
    call = collectives.call
    peers = len(collectives.code.first_row) if call.world_peers else call.ranks
    return (
        max(call.send_to, call.receive_from) >= peers
        or call.send_bytes < 0
        or call.skip_to > MOST_STEPS
    )
