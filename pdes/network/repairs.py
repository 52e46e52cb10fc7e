"""What a subnet manager works out when links have failed: how far each goal now is.

A *goal* is a vertex at which routes end: a switch with nodes, or any node of a direct network. Each
topology has a formula for the distance to a goal, so only the distances that failures have
lengthened are tabled. They are found by searching outwards from the failed links.

If links fail or recover during the run, there are tables for each *epoch* between two changes.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.common.records import Int32, UInt8
from pdes.errors import InputError
from pdes.jit import State, Table, call_hook, entry, hook, inline, kernel
from pdes.network.cuts import connected_parts, spanning_forests, vertices_ahead
from pdes.network.events import Packet
from pdes.network.interconnect import Interconnect, is_striped, node_link_ps_per_byte
from pdes.network.link_kinds import Epoch
from pdes.network.routing import DISTANCE_ARGUMENTS, find_distance
from pdes.network.topology import Topology, vertex_of

MAX_LENGTHENED = 1 << 25
UNCHANGED, FAR = 0, 1 << 30


class Repairs(State):
    """The manager's view of the whole network."""

    healthy_rule: int  # the hook that would route if no link had failed
    healthy_distance: int  # the topology's hook
    first_spare_channel: int
    adapts: bool  # the rule lets the packets of a message take different routes
    present_rule: int  # the hook that routes in the present epoch, if there are several
    epoch_starts_ps: Table[int]
    # These follow from the time alone, and `keep_up` sets them. So they need no rollback.
    epoch: int
    first_port: int  # where the epoch's rows start, in the tables that have rows for each
    first_vertex: int
    # Of each port.
    peer_port: Table[Int32]
    link_class: Table[UInt8]
    # Of each port in each epoch.
    ahead: Table[Int32]  # the vertex that it leads to, or -1 if no route can go on that way
    # Of each vertex in each epoch.
    part: Table[Int32]  # which connected part it is in
    parent: Table[Int32]  # in a tree that spans its part, or -1 at the root
    first_lengthened: Table[Int32]  # where its entries as a goal start, in the next two tables
    lengthened: Table[Int32]  # vertices, in rising order for each goal
    lengths: Table[Int32]


class Repairable(Interconnect):
    has_failures: bool
    repairs: Repairs  # only if it has failures


@inline
def keep_up(net: Repairable) -> None:
    """Turn to the epoch of the present event. After a rollback, that may be an earlier one."""
    repairs, now_ps, epoch = net.repairs, net.engine.now_ps, net.repairs.epoch
    while epoch + 1 < len(repairs.epoch_starts_ps) and repairs.epoch_starts_ps[epoch + 1] <= now_ps:
        epoch += 1
    while epoch > 0 and repairs.epoch_starts_ps[epoch] > now_ps:
        epoch -= 1
    repairs.epoch, repairs.first_port = epoch, epoch * len(repairs.peer_port)
    repairs.first_vertex = epoch * (len(net.port_start) - 1)


@inline
def next_epoch_ps(net: Repairable) -> int:
    """When the routes will change again, or 0 if they never will."""
    starts_ps, following = net.repairs.epoch_starts_ps, net.repairs.epoch + 1
    return starts_ps[following] if following < len(starts_ps) else 0


@inline
def ahead_of(net: Repairable, port: int) -> int:
    return net.repairs.ahead[net.repairs.first_port + port]


@inline
def part_of(net: Repairable, vertex: int) -> int:
    return net.repairs.part[net.repairs.first_vertex + vertex]


@inline
def parent_of(net: Repairable, vertex: int) -> int:
    return net.repairs.parent[net.repairs.first_vertex + vertex]


@inline
def healthy_distance(net: Repairable, vertex: int, goal: int) -> int:
    return call_hook(net.repairs.healthy_distance, (net, vertex, goal))


@kernel
def lengthened_to(net: Repairable, vertex: int, goal: int) -> int:
    """A vertex's distance from a goal if failures have lengthened it, or else UNCHANGED."""
    repairs, row = net.repairs, net.repairs.first_vertex + goal
    low, high = int(repairs.first_lengthened[row]), int(repairs.first_lengthened[row + 1])
    while low < high:
        middle = (low + high) >> 1
        if repairs.lengthened[middle] == vertex:
            return repairs.lengths[middle]
        if repairs.lengthened[middle] < vertex:
            low = middle + 1
        else:
            high = middle
    return UNCHANGED


@inline
def distance(net: Repairable, vertex: int, goal: int) -> int:
    """Over the links that work. Every vertex that can reach the goal has a nearer neighbour."""
    return lengthened_to(net, vertex, goal) or healthy_distance(net, vertex, goal)


@inline
def working_link_ps_per_byte(net: Repairable, packet: Packet) -> float:
    """Of the current node's link, or of those that work if the message is striped over them."""
    cost = node_link_ps_per_byte(net, packet)
    if not net.has_failures or not is_striped(net, packet):
        return cost
    working = 0
    for port in range(net.port_start[net.engine.lp], net.port_start[net.engine.lp + 1]):
        working += ahead_of(net, port) >= 0
    return cost * (net.nics / max(working, 1))


class Search(State):
    """Finds the vertices whose distance from one goal has grown."""

    net: Repairable
    goal: int
    owners: Table[Int32]  # the vertex of each port
    lengths: Table[Int32]  # of each vertex, or UNCHANGED
    found: Table[Int32]
    found_count: int
    # The vertices to look at again, in a ring that holds each at most once.
    queue: Table[Int32]
    is_queued: Table[UInt8]
    queued_count: int
    taken_count: int


def survey_failures(net: Repairable, topology: Topology, epochs: list[Epoch]) -> None:
    """Fill in the tables of `net.repairs`."""
    repairs = net.repairs = Repairs()
    net.has_failures = True
    repairs.healthy_distance = hook(find_distance(topology), DISTANCE_ARGUMENTS)
    repairs.peer_port, repairs.link_class = topology.peer_port, topology.link_class
    starts_ps, failures = zip(*epochs, strict=True)
    parts = [connected_parts(topology, ports) for ports in failures]
    repairs.epoch_starts_ps, repairs.part = starts_ps, np.concatenate(parts)
    ahead = [vertices_ahead(topology, ports).astype(np.int32) for ports in failures]
    repairs.ahead = np.concatenate(ahead)
    repairs.parent = np.concatenate(spanning_forests(topology, failures, parts))
    _table_lengths(net, topology, failures)


def _table_lengths(net: Repairable, topology: Topology, failures: Sequence[Integers]) -> None:
    search, repairs = Search(), net.repairs
    search.net, search.owners = net, vertex_of(topology, np.arange(len(topology.peer_port)))
    for name in ("lengths", "found", "queue", "is_queued"):
        search.allocate(name, topology.vertices)
    counts, total = np.zeros(len(failures) * topology.vertices + 1, np.int64), 0
    entries = [np.zeros((2, 0), np.int32)]
    for epoch, failed_ports in enumerate(failures):
        repairs.first_port = epoch * len(topology.peer_port)
        repairs.first_vertex = epoch * topology.vertices
        for goal, ports in topology.goals_at_risk(topology.between_routers(failed_ports)):
            if count := _search_from(search, goal, ports):
                vertices = np.sort(search.found[:count])
                entries.append(np.array([vertices, search.lengths[vertices]]))
                search.lengths[vertices] = UNCHANGED
                counts[repairs.first_vertex + goal + 1], total = count, total + count
            if total > MAX_LENGTHENED:
                raise InputError(
                    f"network.changed_links: the failed links lengthen more than "
                    f"{MAX_LENGTHENED:,} routes between routers, which is the limit"
                )
    repairs.first_lengthened = np.cumsum(counts)
    repairs.lengthened, repairs.lengths = np.concatenate(entries, axis=1)


@entry
def _search_from(search: Search, goal: int, failed_ports: NDArray[np.int64]) -> int:
    """Fill in `found` and `lengths`, and return how many were found."""
    net, repairs = search.net, search.net.repairs
    search.goal, search.found_count = goal, 0
    for index in range(len(failed_ports)):
        port = failed_ports[index]
        vertex, peer = search.owners[port], search.owners[repairs.peer_port[port]]
        can_reach = part_of(net, vertex) == part_of(net, goal)
        if can_reach and healthy_distance(net, peer, goal) < healthy_distance(net, vertex, goal):
            _look_again(search, vertex)
    while search.taken_count < search.queued_count:
        _note_if_lengthened(search, _take(search))
    for index in range(search.found_count):
        _look_again(search, search.found[index])
    while search.taken_count < search.queued_count:
        _shorten(search, _take(search))
    return search.found_count


@kernel
def _note_if_lengthened(search: Search, vertex: int) -> None:
    """A distance is unchanged if a working link leads to a nearer vertex that is unchanged too."""
    net = search.net
    first, end = net.port_start[vertex], net.port_start[vertex + 1]
    own = healthy_distance(net, vertex, search.goal)
    for port in range(end - 1, first - 1, -1):  # a tree's ways up come last
        peer = ahead_of(net, port)
        stands = peer >= 0 and search.lengths[peer] == UNCHANGED
        if stands and healthy_distance(net, peer, search.goal) < own:
            return
    search.lengths[vertex], search.found[search.found_count] = FAR, vertex
    search.found_count += 1
    for port in range(first, end):
        peer = ahead_of(net, port)
        stands = peer >= 0 and search.lengths[peer] == UNCHANGED
        if stands and healthy_distance(net, peer, search.goal) > own:
            _look_again(search, peer)


@kernel
def _shorten(search: Search, vertex: int) -> None:
    """Bring a lengthened distance down to one more than the nearest neighbour's."""
    net = search.net
    first, end = net.port_start[vertex], net.port_start[vertex + 1]
    length = int(search.lengths[vertex])
    for port in range(first, end):
        peer = ahead_of(net, port)
        if peer >= 0:
            length = min(length, _length_so_far(search, peer) + 1)
    search.lengths[vertex] = length
    for port in range(first, end):
        peer = ahead_of(net, port)
        if peer >= 0 and search.lengths[peer] > length + 1:
            _look_again(search, peer)


@inline
def _length_so_far(search: Search, vertex: int) -> int:
    if search.lengths[vertex] == UNCHANGED:
        return healthy_distance(search.net, vertex, search.goal)
    return search.lengths[vertex]


@inline
def _look_again(search: Search, vertex: int) -> None:
    if not search.is_queued[vertex]:
        search.is_queued[vertex] = True
        search.queue[search.queued_count % len(search.queue)] = vertex
        search.queued_count += 1


@inline
def _take(search: Search) -> int:
    vertex = search.queue[search.taken_count % len(search.queue)]
    search.is_queued[vertex] = False
    search.taken_count += 1
    return vertex
