"""Minimal paths as any topology offers them, for the rules that all topologies share.

A *leg* is a minimal path to a *goal*, which is a router with nodes. Routers have an order, and a
packet takes the next channel wherever it turns from descending in that order to climbing. A circle
of waiting buffers would need such a turn on one channel, so there is none.
"""

import numpy as np

from pdes.common.records import Int32, Record
from pdes.jit import State, Table, call_hook, hook, inline
from pdes.network.cuts import connected_parts
from pdes.network.events import Packet
from pdes.network.fabric import Fabric, neighbour
from pdes.network.repairs import Repairable
from pdes.network.routing import (
    DISTANCE_ARGUMENTS,
    WAY_ARGUMENTS,
    Behaviour,
    Routing,
    find_distance,
    find_way,
)
from pdes.network.topology import Topology, vertex_of

FLOWLETS_PER_PORT = 32


class Flowlet(Record):
    last_ps: int  # when the tail of its latest unit came
    flow: Int32
    choice: Int32


class Paths(State):
    # The topology's hooks.
    way: int
    distance: int
    leg_channels: int
    # Of each vertex.
    heights: Table[Int32]
    part: Table[Int32]  # which connected part it is in: a rail, or an island
    # Of each NIC, on a network with switches.
    switch_of: Table[Int32]
    port_of: Table[Int32]  # on that switch
    goals: Table[Int32]  # in order of part
    first_goal: Table[Int32]  # of each part, and then the end
    flowlets: Table[Flowlet]  # a hash table for each router. Nothing else here changes in a run


class Pathed(Repairable):
    paths: Paths  # only under a shared rule


def survey_paths(topology: Topology, routing: Routing) -> Paths:
    paths = Paths()
    paths.way = hook(find_way(topology), WAY_ARGUMENTS)
    paths.distance = hook(find_distance(topology), DISTANCE_ARGUMENTS)
    paths.leg_channels, paths.heights = topology.leg_channels(), topology.heights()
    paths.part = parts = connected_parts(topology, np.zeros(0, np.int64))
    goals = np.arange(topology.nodes)
    if not topology.direct:
        far_ports = topology.peer_port[: topology.port_start[topology.nodes]]
        paths.switch_of = switches = vertex_of(topology, far_ports)
        paths.port_of, goals = far_ports - topology.port_start[switches], np.unique(switches)
    paths.goals = goals[np.argsort(parts[goals], kind="stable")]
    paths.first_goal = np.cumsum(np.r_[0, np.bincount(parts[goals])])
    if Behaviour.FLOWLETS in routing.behaviour:
        paths.allocate("flowlets", FLOWLETS_PER_PORT * len(topology.peer_port))
    return paths


@inline
def last_hop(net: Pathed, here: int, packet: Packet) -> tuple[int, int]:
    """The last router of a packet's route, and its port to the target (-1 on a direct network).

    If the target's NIC is on another rail, the packet arrives by the next NIC that is on this rail.
    """
    if net.direct:
        return int(packet.target), -1
    paths, nic = net.paths, 0
    for ahead in range(net.nics):
        nic = packet.target * net.nics + (packet.nic + ahead) % net.nics
        if paths.part[paths.switch_of[nic]] == paths.part[here]:
            break
    return paths.switch_of[nic] + 0, paths.port_of[nic] + 0


@inline
def port_towards(net: Pathed, here: int, goal: int, choice: int, packet: Packet) -> int:
    return call_hook(net.paths.way, (net, here, goal, choice, packet))


@inline
def links_between(net: Pathed, start: int, goal: int) -> int:
    return call_hook(net.paths.distance, (net, start, goal))


@inline
def keep_to_leg(net: Pathed, here: int, port: int, packet: Packet) -> int:
    """Set the channel on which a packet goes on by a port, and return the port."""
    heights = net.paths.heights
    if packet.hops == 0:
        packet.channel = 0
    elif heights[_came_from(net, packet)] > heights[here] < heights[neighbour(net, here, port)]:
        packet.channel += 1
    return port


@inline
def _came_from(net: Fabric, packet: Packet) -> int:
    return net.ports[packet.in_port].peer
