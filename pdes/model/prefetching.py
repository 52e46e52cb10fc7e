"""What an event will need from memory, fetched in two steps while earlier events run.

A large job spends most of its time waiting for memory. Nothing here changes a result.
"""

from typing import Any

from pdes.engine.primitives import prefetch
from pdes.jit import inline
from pdes.mpi.accounts import CAUSE_COUNT
from pdes.mpi.index import prefetch_item, prefetch_spare_root
from pdes.mpi.matching import message_key, order_key
from pdes.mpi.ranks import NONE, ROOTS, Ranks
from pdes.network.fabric import CREDIT_RETURNS, PORT_WAKES, RESUMES


@inline
def anticipate(sim: Ranks, lp: int, event: Any) -> None:
    if event.event == CREDIT_RETURNS or event.event == PORT_WAKES:
        prefetch(sim.ports[event.port])
        prefetch(sim.channels[event.port * sim.channel_count])
    elif event.event == RESUMES:
        _prefetch_rank(sim, lp, event.receiver)
        prefetch(sim.lanes[event.port])
    elif event.target == lp:
        _prefetch_rank(sim, lp, event.receiver)
        if sim.any_crowded:
            who, what = message_key(event)
            prefetch_spare_root(sim, event.receiver, who, what)


@inline
def _prefetch_rank(sim: Ranks, lp: int, rank: int) -> None:
    prefetch(sim.ranks[rank])
    prefetch(sim.layouts[rank])
    prefetch(sim.items.holders[lp])
    for pair in range(0, ROOTS // 2, 8):  # a cache line holds eight
        prefetch(sim.roots[rank * ROOTS // 2 + pair])


@inline
def anticipate_again(sim: Ranks, lp: int, event: Any) -> None:
    if event.event == CREDIT_RETURNS or event.event == PORT_WAKES:
        channel = sim.channels[event.port * sim.channel_count]
        prefetch(sim.waiting_packets.cells[max(channel.source_tail, channel.transit_tail)])
    elif event.event == RESUMES:
        lane = sim.lanes[event.port]
        prefetch(sim.requests[max(lane.send_request, lane.own_request)])
        prefetch(sim.accounts[lane.account * CAUSE_COUNT])
        if lane.send_to != NONE and not lane.context & 1:
            who, what = order_key(sim, lane.send_to, lane.context, lane.send_tag)
            prefetch_item(sim, lane.rank, who, what)
    elif event.target == lp:
        layout = sim.layouts[event.receiver]
        prefetch(sim.lanes[layout.first_lane])
        prefetch(sim.requests[layout.first_request])
        who, what = message_key(event)
        prefetch_item(sim, event.receiver, who, what)
        if not event.context & 1:
            who, what = order_key(sim, event.sender, event.context, event.tag)
            prefetch_item(sim, event.receiver, who, what)
