"""Works out what each rank's program needs, and gives the ranks their lanes and requests."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdes.errors import InputError
from pdes.jit import entry, routine
from pdes.mpi.accounts import CAUSE_COUNT, SPANS_PER_RANK, first_account
from pdes.mpi.datagrams import COUNTERS
from pdes.mpi.interpreter import STEPS_PER_EVENT, resume_at
from pdes.mpi.ranks import LAYOUT, NONE, ROOTS, ItemPool, Ranks
from pdes.workload.program import (
    ANY,
    COLLECTIVE,
    DATAGRAM,
    END,
    FORK,
    HOLD,
    LIST,
    PEER_COLUMN,
    RECEIVE,
    RELEASE,
    SEND,
    TAG_COLUMN,
    WAIT,
    Collective,
    Program,
)

TIMELINE_RANKS = 64
# Bits of a survey's features, after one for each collective.
ANY_SOURCE, ANY_TAG, DATAGRAMS = (1 << len(Collective) + bit for bit in range(3))


@dataclass(frozen=True)
class Survey:
    layouts: NDArray[np.void]  # for each rank, and one more for the totals
    features: int

    @property
    def collectives(self) -> set[Collective]:
        return {kind for kind in Collective if self.features >> kind & 1}


def survey(program: Program) -> Survey:
    needs = np.zeros((program.ranks, 4), np.int64)
    tables = program.rows, program.first_row, program.values
    features = _survey(*(np.require(table, requirements="CW") for table in tables), needs)
    if (program.list_peers == ANY).any():
        features |= ANY_SOURCE
    layouts = np.zeros(program.ranks + 1, LAYOUT)
    layouts["end_row"][:-1] = needs[:, 3]
    for column, name in enumerate(("first_lane", "first_request", "first_processor")):
        totals = np.cumsum(needs[:, column])
        if totals[-1] >= 1 << 28:
            raise InputError(f"the workload needs {totals[-1]:,} {name[6:]}s; the limit is {1 << 28:,}")
        layouts[name][1:] = totals
    return Survey(layouts, features)


@routine
def _survey(rows: Any, first_row: Any, values: Any, needs: Any) -> int:
    """Fill in each rank's lanes, requests, shared processors and last row."""
    features = start = 0
    while start < len(first_row):
        end = start + 1
        while end < len(first_row) and first_row[end] == first_row[start]:
            end += 1
        lanes, requests, processors, open_lanes, place = 1, 0, 0, 1, first_row[start]
        while open_lanes:
            row = rows[place]
            place += 1
            open_lanes += (row.op == FORK) - (row.op == END)
            if row.op in (SEND, RECEIVE, WAIT, FORK, HOLD, RELEASE):
                requests = max(requests, row.request + 1)
            if row.op == FORK:
                lanes, processors = max(lanes, row.peer + 1), max(processors, row.tag + 1)
            elif row.op == COLLECTIVE:
                features |= 1 << row.kind
            elif row.op == SEND and row.flags & DATAGRAM:
                features |= DATAGRAMS
            for rank in range(start, end if row.op == RECEIVE else start):
                peer = values[row.peer + rank] if row.columns & PEER_COLUMN else row.peer
                tag = values[row.tag + rank] if row.columns & TAG_COLUMN else row.tag
                features |= ANY_SOURCE * (peer == ANY and not row.flags & LIST) | ANY_TAG * (tag == ANY)
        for rank in range(start, end):
            # Each lane has a request of its own, and one more counts the running lanes.
            needs[rank, 0], needs[rank, 1] = lanes, lanes + 1 + requests
            needs[rank, 2], needs[rank, 3] = processors, place
        start = end
    return features


def set_up_ranks(sim: Ranks, program: Program, found: Survey, timeline: bool) -> None:
    sim.rows, sim.first_row, sim.values = program.rows, program.first_row, program.values
    sim.list_start, sim.list_peers = program.list_start, program.list_peers
    sim.list_sizes, sim.phases = program.list_sizes, len(program.phases)
    sim.any_tag = bool(found.features & ANY_TAG)
    sim.any_wildcard = bool(found.features & (ANY_TAG | ANY_SOURCE))
    sim.layouts, totals = found.layouts, found.layouts[-1]
    sim.allocate("ranks", program.ranks)
    sim.allocate("roots", program.ranks * ROOTS)
    sim.allocate("lanes", int(totals["first_lane"]))
    sim.allocate("requests", int(totals["first_request"]))
    sim.allocate("processors", int(totals["first_processor"]))
    sim.allocate("runnable", 8 * STEPS_PER_EVENT)
    sim.allocate("accounts", (program.ranks * (sim.phases - 1) + len(sim.lanes)) * CAUSE_COUNT)
    sim.items = ItemPool(sim.nodes, 32 * program.ranks // sim.workers)
    if found.features & DATAGRAMS:
        sim.allocate("traffic", sim.nodes * COUNTERS)
        sim.window_start_ps, sim.window_end_ps = program.window_ps
    if timeline:
        sim.span_stride = -(-program.ranks // TIMELINE_RANKS)
        sim.allocate("span_counts", TIMELINE_RANKS)
        sim.allocate("spans", TIMELINE_RANKS * SPANS_PER_RANK)


@entry
def start_ranks(sim: Ranks) -> None:
    """Give this worker's ranks their lanes, and start the first of each at time zero."""
    sim.now_ps = -1
    for rank in range(len(sim.ranks)):
        sim.lp = sim.homes[rank].node
        if sim.owner[sim.lp] != sim.worker:
            continue
        layout, following = sim.layouts[rank], sim.layouts[rank + 1]
        count = following.first_lane - layout.first_lane
        for number in range(count):
            lane = sim.lanes[layout.first_lane + number]
            lane.rank, lane.in_step = rank, count > 1
            lane.own_request = layout.first_request + number
            lane.first_request = layout.first_request + count + 1
            lane.account = first_account(sim, rank) + (sim.phases - 1 + number if number else 0)
            lane.send_to = lane.waits_for = lane.processor = NONE
        first = sim.lanes[layout.first_lane]
        first.row, first.running, first.is_first = sim.first_row[rank], 1, 1
        if following.first_processor > layout.first_processor:
            first.processor = layout.first_processor
        resume_at(sim, layout.first_lane, 0)
