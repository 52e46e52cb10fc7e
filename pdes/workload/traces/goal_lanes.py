"""Turns each rank's dependency graph into a few lanes.

A lane is a chain of operations, each of which depends on the one before it, so running them in
turn loses nothing. A dependency across lanes is a RELEASE of the later operation's request.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.errors import InputError
from pdes.jit import entry, inline
from pdes.workload.program import BLOCKING, END, FORK, HOLD, RECEIVE, RELEASE, ROW, WAIT
from pdes.workload.traces.calls import Source

NONE = -1
SPARES_SEARCHED = 8

NODE = np.dtype(
    [("size", "i8"), ("tag", "i8"), ("peer", "i4"), ("line", "i4")]
    + [(name, "u1") for name in ("op", "cpu", "nic")],
    align=True,
)
# `on_start` is GOAL's irequires. A node's edges are linked through `next_in` and `next_out`.
EDGE = np.dtype([(name, "i4") for name in ("later", "earlier", "on_start", "next_in", "next_out")])
# `blockers` counts the edges in that are not yet dealt with, and `dependants` the edges out.
# `first_spare` to `last_spare` are lanes that have ended by the time the node starts.
PLAN = np.dtype(
    [
        (name, "i4")
        for name in (
            *("first_in", "first_out", "blockers", "dependants", "lane", "next_in_lane"),
            *("first_spare", "last_spare", "request"),
        )
    ]
)
LANE = np.dtype([(name, "i4") for name in ("first", "last", "next_spare", "is_spare")])


class Graph(NamedTuple):
    nodes: NDArray[np.void]
    edges: NDArray[np.void]
    blocks: NDArray[np.int32]  # each rank's first node, and the one after its last


class Layout(NamedTuple):
    plans: NDArray[np.void]  # by node
    lanes: NDArray[np.void]  # of the rank in hand
    ready: NDArray[np.int32]
    rows: NDArray[np.void]
    places: NDArray[np.int32]
    first_row: NDArray[np.int64]
    used: NDArray[np.int64]  # rows, and lanes


def lay_out_lanes(
    graph: Graph, source: Source
) -> tuple[NDArray[np.void], NDArray[np.int64], NDArray[np.int32]]:
    """The rows, each rank's first, and each row's line."""
    nodes, ranks = len(graph.nodes), len(graph.blocks)
    longest, most_rows = np.diff(graph.blocks).max(), 5 * nodes + len(graph.edges) + ranks
    layout = Layout(
        plans=np.full(nodes * PLAN.itemsize // 4, NONE, np.int32).view(PLAN),
        lanes=np.empty(longest, LANE),
        ready=np.empty(longest, np.int32),
        rows=np.zeros(most_rows, ROW),
        places=np.zeros(most_rows, np.int32),
        first_row=np.zeros(ranks, np.int64),
        used=np.zeros(2, np.int64),
    )
    layout.plans["blockers"] = layout.plans["dependants"] = 0
    stuck = _lay_out(graph, layout)
    if stuck != NONE:
        place = source.describe(0, graph.nodes["line"][stuck])
        raise InputError(f"{place}: this operation waits for a cycle of dependencies")
    return layout.rows[: layout.used[0]], layout.first_row, layout.places[: layout.used[0]]


@entry
def _lay_out(graph: Graph, layout: Layout) -> int:
    """Give a node that can never start, or NONE."""
    for index in range(len(graph.edges) - 1, -1, -1):
        edge = graph.edges[index]
        later, earlier = layout.plans[edge["later"]], layout.plans[edge["earlier"]]
        edge["next_in"], later["first_in"] = later["first_in"], index
        edge["next_out"], earlier["first_out"] = earlier["first_out"], index
        later["blockers"] += 1
        earlier["dependants"] += 1
    for rank in range(len(graph.blocks)):
        begin, end = graph.blocks[rank, 0], graph.blocks[rank, 1]
        _assign_lanes(graph, layout, begin, end)
        for node in range(begin, end):
            if layout.plans[node]["lane"] == NONE:
                return node
        layout.first_row[rank] = layout.used[0]
        _write_rank(graph, layout, begin, end)
    return NONE


@inline
def _assign_lanes(graph: Graph, layout: Layout, begin: int, end: int) -> None:
    """Visit the nodes in an order that respects their dependencies."""
    plans, queued, visited = layout.plans, 0, 0
    layout.used[1] = 0
    for node in range(begin, end):
        if not plans[node]["blockers"]:
            layout.ready[queued], queued = node, queued + 1
    while visited < queued:
        node, visited = layout.ready[visited], visited + 1
        _join_lane(graph, layout, node)
        _inherit_spares(graph, layout, node)
        out = plans[node]["first_out"]
        while out != NONE:
            later, out = graph.edges[out]["later"], graph.edges[out]["next_out"]
            plans[later]["blockers"] -= 1
            if not plans[later]["blockers"]:
                layout.ready[queued], queued = later, queued + 1


@inline
def _join_lane(graph: Graph, layout: Layout, node: int) -> None:
    plan, cpu, lane = layout.plans[node], graph.nodes[node]["cpu"], NONE
    at = plan["first_in"]
    while at != NONE and lane == NONE:
        edge = graph.edges[at]
        if _leaves_lane(layout, edge) and graph.nodes[edge["earlier"]]["cpu"] == cpu:
            lane = layout.plans[edge["earlier"]]["lane"]
        else:
            lane = _take_spare(graph, layout, layout.plans[edge["earlier"]], cpu)
        at = edge["next_in"]
    if lane == NONE:
        lane, layout.used[1] = layout.used[1], layout.used[1] + 1
        layout.lanes[lane]["first"] = node
    else:
        layout.plans[layout.lanes[lane]["last"]]["next_in_lane"] = node
    plan["lane"], layout.lanes[lane]["last"], layout.lanes[lane]["is_spare"] = lane, node, False


@inline
def _leaves_lane(layout: Layout, edge: np.void) -> bool:
    """Whether the earlier node's lane has ended, unclaimed, when the later node starts."""
    lane = layout.lanes[layout.plans[edge["earlier"]]["lane"]]
    return not edge["on_start"] and lane["last"] == edge["earlier"] and not lane["is_spare"]


@inline
def _take_spare(graph: Graph, layout: Layout, owner: np.void, cpu: int) -> int:
    previous, lane = NONE, owner["first_spare"]
    for _ in range(SPARES_SEARCHED):
        if lane == NONE:
            break
        following = layout.lanes[lane]["next_spare"]
        if graph.nodes[layout.lanes[lane]["last"]]["cpu"] == cpu:
            if previous == NONE:
                owner["first_spare"] = following
            else:
                layout.lanes[previous]["next_spare"] = following
            if following == NONE:
                owner["last_spare"] = previous
            return lane
        previous, lane = lane, following
    return NONE


@inline
def _inherit_spares(graph: Graph, layout: Layout, node: int) -> None:
    """Take over the idle lanes of predecessors that have no other use for them."""
    plan = layout.plans[node]
    at = plan["first_in"]
    while at != NONE:
        edge = graph.edges[at]
        earlier, at = layout.plans[edge["earlier"]], edge["next_in"]
        earlier["dependants"] -= 1
        if earlier["dependants"] and not edge["on_start"]:
            continue
        if earlier["first_spare"] != NONE:
            _add_spares(layout, plan, earlier["first_spare"], earlier["last_spare"])
            earlier["first_spare"] = earlier["last_spare"] = NONE
        if _leaves_lane(layout, edge):
            layout.lanes[earlier["lane"]]["is_spare"] = True
            _add_spares(layout, plan, earlier["lane"], earlier["lane"])


@inline
def _add_spares(layout: Layout, plan: np.void, first: int, last: int) -> None:
    layout.lanes[last]["next_spare"] = plan["first_spare"]
    if plan["first_spare"] == NONE:
        plan["last_spare"] = last
    plan["first_spare"] = first


@inline
def _write_rank(graph: Graph, layout: Layout, begin: int, end: int) -> None:
    """Hold the requests, and fork the lanes. The rank runs the first itself if it can."""
    lanes, own = layout.used[1], NONE
    requests = lanes  # a lane's request has its number
    for node in range(begin, end):
        releases, at = 0, layout.plans[node]["first_in"]
        while at != NONE:
            releases, at = releases + _crosses(layout, graph.edges[at]), graph.edges[at]["next_in"]
        if releases:
            layout.plans[node]["request"], requests = requests, requests + 1
            _add_row(layout, HOLD, requests - 1, graph.nodes[node]["line"])["size"] = releases
    # A forked lane goes ahead of its parent, which would put the first of several roots last.
    if lanes and graph.nodes[layout.lanes[0]["first"]]["cpu"] == 0:
        own = (
            0 if lanes == 1 or layout.plans[layout.lanes[1]["first"]]["first_in"] != NONE else NONE
        )
    for step in range(lanes):
        lane = (own + 1 + step) % lanes  # which ends with the rank's own
        node, fork = layout.lanes[lane]["first"], layout.used[0]
        line = graph.nodes[node]["line"]
        if lane != own:
            row = _add_row(layout, FORK, lane, line)
            row["peer"], row["tag"] = step + 1, graph.nodes[node]["cpu"]
        while node != NONE:
            _write_node(graph, layout, node)
            node = layout.plans[node]["next_in_lane"]
        if lane != own:
            _add_row(layout, END, BLOCKING, line)
            layout.rows[fork]["size"] = layout.used[0] - fork - 1
    _add_row(layout, END, BLOCKING, graph.nodes[end - 1]["line"] if lanes else 0)


@inline
def _crosses(layout: Layout, edge: np.void) -> bool:
    return layout.plans[edge["earlier"]]["lane"] != layout.plans[edge["later"]]["lane"]


@inline
def _write_node(graph: Graph, layout: Layout, index: int) -> None:
    node, plan = graph.nodes[index], layout.plans[index]
    if plan["request"] != NONE:
        _add_row(layout, WAIT, plan["request"], node["line"])
    for on_start in (1, 0):
        at, first = plan["first_out"], layout.used[0]
        while at != NONE:
            edge = graph.edges[at]
            if edge["on_start"] == on_start and _crosses(layout, edge):
                _add_row(layout, RELEASE, layout.plans[edge["later"]]["request"], node["line"])
            at = edge["next_out"]
        # The lane that is released last runs first, and ties should follow the file.
        for offset in range((layout.used[0] - first) // 2):
            one, other = layout.rows[first + offset], layout.rows[layout.used[0] - 1 - offset]
            one["request"], other["request"] = other["request"], one["request"]
        if on_start:
            row = _add_row(layout, node["op"], BLOCKING, node["line"])
            row["peer"], row["tag"] = node["peer"], node["tag"]
            row["size"] = 0 if node["op"] == RECEIVE else node["size"]


@inline
def _add_row(layout: Layout, op: int, request: int, line: int) -> np.void:
    row, layout.places[layout.used[0]] = layout.rows[layout.used[0]], line
    row["op"], row["request"] = op, request
    layout.used[0] += 1
    return row
