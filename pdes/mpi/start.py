"""Builds one worker's ranks, on the NICs and nodes that they use."""

import numpy as np
from numpy.typing import NDArray

from pdes.common.pages import return_freed_pages
from pdes.jit import entry, inline
from pdes.machine.schema import Machine
from pdes.mpi.accounts import Accounts, first_account
from pdes.mpi.communicators import build_collectives
from pdes.mpi.costs import Costs
from pdes.mpi.datagrams import Datagrams
from pdes.mpi.execution import first_draw_key
from pdes.mpi.interpreter import STEPS_PER_EVENT, resume_at
from pdes.mpi.lanes import NONE
from pdes.mpi.layout import ANY_SOURCE, ANY_TAG, DATAGRAMS, Survey, own_requests
from pdes.mpi.mailboxes import Mailboxes
from pdes.mpi.ranks import Ranks
from pdes.mpi.wildcards import mark_any_tags
from pdes.nic.nics import Nics
from pdes.node.links import build_node_links
from pdes.node.processors import build_processors
from pdes.workload.program import Program

SPARE_ITEMS_PER_RANK = 8  # room that is never used takes no memory
MANY_RANKS = 1 << 16  # from here on, the temporary arrays of a build add up to megabytes


def build_ranks(
    nics: Nics,
    machine: Machine,
    program: Program,
    found: Survey,
    locations: NDArray[np.void],
    ranks_per_node: int,
    items_per_rank: int,
) -> Ranks:
    """`items_per_rank` is how many open messages and partners matching is expected to hold."""
    mpi, engine, totals = Ranks(), nics.engine, found.layouts[-1]
    mpi.engine, mpi.nics, mpi.seed, mpi.locations = engine, nics, nics.net.seed, locations
    mpi.node_links = build_node_links(nics.net, machine.node, ranks_per_node)
    mpi.processors = build_processors(machine, nics.net.nodes, ranks_per_node)
    mpi.code, mpi.costs = found.code(program), Costs(machine)
    mpi.collectives = build_collectives(
        mpi.code, mpi.costs, program, locations["node"], found.collectives
    )
    if found.features & ANY_TAG:
        mark_any_tags(mpi.collectives)
    mpi.accounts = Accounts(engine, mpi.code)
    mpi.datagrams = Datagrams(
        engine, nics.net.nodes if found.features & DATAGRAMS else 0, program.window_ps
    )
    items = (SPARE_ITEMS_PER_RANK + 2 * items_per_rank) * program.ranks // engine.workers
    any_wildcard = bool(found.features & (ANY_TAG | ANY_SOURCE))
    mpi.mailboxes = Mailboxes(engine, program.ranks, items, items_per_rank, any_wildcard)
    mpi.allocate("ranks", program.ranks)
    mpi.allocate("streams", program.ranks)
    mpi.allocate("lanes", int(totals["first_lane"]))
    mpi.allocate("requests", int(totals["first_request"]))
    mpi.allocate("call_histories", len(program.comm_members))
    mpi.allocate("runnable", 8 * STEPS_PER_EVENT)
    if program.ranks >= MANY_RANKS:
        return_freed_pages()
    return mpi


@entry
def start_ranks(mpi: Ranks) -> None:
    """Give this worker's ranks their lanes, and start the first of each at time zero."""
    engine = mpi.engine
    engine.now_ps = -1
    for rank in range(len(mpi.ranks)):
        engine.lp = mpi.locations[rank].node
        if engine.owner[engine.lp] == engine.worker:
            _start_rank(mpi, rank)


@inline
def _start_rank(mpi: Ranks, rank: int) -> None:
    code = mpi.code
    layout, following = code.layouts[rank], code.layouts[rank + 1]
    count = following.first_lane - layout.first_lane
    for number in range(count):
        lane = mpi.lanes[layout.first_lane + number]
        lane.rank, lane.in_step = rank, count > 1
        lane.own_request = layout.first_request + number
        lane.first_request = layout.first_request + own_requests(count)
        lane.account = first_account(code, rank, number)
        lane.send_to = lane.waits_for = lane.core = NONE
    for index in range(layout.first_request, following.first_request):
        mpi.requests[index].waiter = NONE
    first = mpi.lanes[layout.first_lane]
    first.row, first.running, first.is_first = code.first_row[rank], True, True
    first.draw_key = first_draw_key(code, mpi.seed, rank)
    if following.first_core > layout.first_core:
        first.core = layout.first_core
    resume_at(mpi, layout.first_lane, 0)
