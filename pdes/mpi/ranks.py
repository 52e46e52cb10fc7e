"""The state of MPI, and the parts of the machine that it runs on."""

from pdes.common.records import Int32, Record, UInt8
from pdes.engine.core import Engine, edit
from pdes.engine.resources import Resource
from pdes.jit import State, Table, inline
from pdes.mpi.accounts import Accounts
from pdes.mpi.code import Code
from pdes.mpi.costs import Costs
from pdes.mpi.datagrams import Datagrams
from pdes.mpi.envelopes import Envelope
from pdes.mpi.lanes import Lane, RequestState
from pdes.mpi.mailboxes import Mailboxes
from pdes.mpi.stages import CollectiveTables
from pdes.mpi.traffic_classes import CALL_COUNT
from pdes.network.transport_keys import POINT_TO_POINT
from pdes.nic.nics import Nics
from pdes.node.links import LocalRank, NodeLinks
from pdes.node.processors import Processors
from pdes.workload.program import SEND


class Location(Record):
    node: Int32
    local_rank: Int32


class Rank(Record):
    p2p_messages: int
    p2p_bytes: int
    collective_messages: int
    collective_bytes: int
    simulated_messages: int  # the counts above include those that fast-forward skips
    unanswered: Int32  # posted receives
    unreceived: Int32  # unexpected messages


class CallHistory(Record):
    """The collectives that one member of a communicator has called."""

    count: int
    signature: int  # a hash of them, on which all members must agree


class Ranks(State):
    engine: Engine
    nics: Nics
    node_links: NodeLinks
    processors: Processors

    code: Code
    costs: Costs
    collectives: CollectiveTables
    accounts: Accounts
    datagrams: Datagrams
    mailboxes: Mailboxes

    seed: int
    locations: Table[Location]
    ranks: Table[Rank]
    lanes: Table[Lane]
    requests: Table[RequestState]
    streams: Table[Resource]  # the limit on one rank's messages together
    call_histories: Table[CallHistory]
    traffic_classes: Table[UInt8]  # for each kind of call of each rank, if there are several

    # Lanes that can run within the current event.
    runnable: Table[Int32]
    runnable_count: int


@inline
def local_rank_of(mpi: Ranks, rank: int) -> LocalRank:
    return mpi.node_links.local_ranks[mpi.locations[rank].local_rank]


@inline
def traffic_class_of(mpi: Ranks, lane: Lane) -> int:
    if len(mpi.traffic_classes) == 0:
        return 0
    row = mpi.code.rows[lane.last_row]
    call = POINT_TO_POINT if row.op == SEND else row.kind
    return mpi.traffic_classes[lane.rank * CALL_COUNT + call]


@inline
def count_message(mpi: Ranks, lane: Lane, envelope: Envelope, is_collective: bool) -> None:
    rank, weight = edit(mpi.engine, mpi.ranks[lane.rank]), mpi.code.weights[lane.weight]
    rank.simulated_messages += 1
    envelope.weight = lane.weight
    if is_collective:
        rank.collective_messages += weight
        rank.collective_bytes += weight * envelope.size_bytes
    else:
        rank.p2p_messages += weight
        rank.p2p_bytes += weight * envelope.size_bytes


@inline
def make_runnable(mpi: Ranks, lane_index: int) -> None:
    mpi.runnable[mpi.runnable_count] = lane_index
    mpi.runnable_count += 1
