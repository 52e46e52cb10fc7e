"""Routes on the shortest paths of any graph.

Switches are put in an order, lowest next to the nodes. Routes that only climb and then descend
cannot wait for each other in a circle, so a packet takes a new channel only where it turns from
descending to climbing. A tree needs one channel, a ring two.
"""

import numpy as np

from pdes.engine.random import below, mix
from pdes.jit import inline
from pdes.network.events import Packet
from pdes.network.fabric import Fabric
from pdes.network.routing import distance_on, way_on
from pdes.network.rule_helpers import arrive_by_switches, load_ps
from pdes.network.topologies.graph_search import UNREACHABLE
from pdes.plugins import routing_rule

# The wiring starts with these words. The last five say where its tables start:
# - for each NIC, its switch's row of distances and its port there, as row << 32 | port;
# - each switch's place in the order;
# - where each switch's neighbouring switches start, and those, in the order of its first ports;
# - a row for each switch that has nodes, of the distances to it, a byte for each switch.
NODES, NICS, SWITCHES, ATTACHMENTS, HEIGHTS, STARTS, NEIGHBOURS, DISTANCES = range(8)
# `packet.via` holds whether the last hop descended, the channel, and the product of the numbers of
# choices so far.
CHANNEL_SHIFT, CHOICES_SHIFT, MAX_CHOICES = 1, 5, (1 << 26) - 1


@inline
def _attachment(net: Fabric, node: int, nic: int) -> tuple[int, int]:
    word = net.wiring[net.wiring[ATTACHMENTS] + node * net.wiring[NICS] + nic]
    return word >> 32, word & 0xFFFFFFFF


@inline
def _distance(net: Fabric, row: int, switch: int) -> int:
    cell = row * net.wiring[SWITCHES] + switch
    return (net.wiring[net.wiring[DISTANCES] + (cell >> 3)] >> 8 * (cell & 7)) & 0xFF


@inline
def _goal(net: Fabric, switch: int, packet: Packet) -> tuple[int, int, int]:
    """The target's row, its port and its distance: by another NIC if its own is on another rail."""
    row = port = distance = 0
    for other in range(-1, net.wiring[NICS]):
        row, port = _attachment(net, packet.target, packet.nic if other < 0 else other)
        distance = _distance(net, row, switch)
        if distance != UNREACHABLE:
            break
    return row, port, distance


@inline
def _neighbours(net: Fabric, switch: int) -> tuple[int, int]:
    """Where a switch's neighbours start in the wiring, and how many there are."""
    start = net.wiring[net.wiring[STARTS] + switch]
    return net.wiring[NEIGHBOURS] + start, net.wiring[net.wiring[STARTS] + switch + 1] - start


@inline
def _count_nearer(net: Fabric, switch: int, row: int, distance: int) -> int:
    first, ports = _neighbours(net, switch)
    count = 0
    for port in range(ports):
        count += _distance(net, row, net.wiring[first + port]) < distance
    return count


@inline
def _route(net: Fabric, here: int, packet: Packet, adapts: bool) -> int:
    wiring, switch = net.wiring, here - net.wiring[NODES]
    row, exit_port, distance = _goal(net, switch, packet)
    if distance == 0:
        return exit_port
    first, ports = _neighbours(net, switch)
    count = _count_nearer(net, switch, row, distance)

    # The target's number is spent digit by digit, which on a fat tree is d-mod-k.
    note = 1 << CHOICES_SHIFT if packet.via < 0 else packet.via + 0
    choices, endpoint = note >> CHOICES_SHIFT, packet.target * wiring[NICS] + packet.nic
    if choices * count <= wiring[NODES] * wiring[NICS]:
        choice = endpoint // choices % count
    else:
        choice = below(mix(endpoint, here), count)

    best, best_ps = -1, np.inf
    for port in range(ports):
        if _distance(net, row, wiring[first + port]) < distance:
            cost_ps = load_ps(net, here, port) if adapts else 0.0
            if best < 0 or cost_ps < best_ps or (cost_ps == best_ps and choice == 0):
                best, best_ps = port, cost_ps
            choice -= 1

    descends = wiring[wiring[HEIGHTS] + wiring[first + best]] < wiring[wiring[HEIGHTS] + switch]
    channel = ((note >> CHANNEL_SHIFT) & 15) + (note & 1 == 1 and not descends)
    packet.channel = channel
    choices = min(choices * count, MAX_CHOICES)
    packet.via = choices << CHOICES_SHIFT | channel << CHANNEL_SHIFT | descends
    return best


@routing_rule("shortest", "graph", channels=lambda graph: graph.channels, single_path=True)
def shortest(net: Fabric, here: int, packet: Packet) -> int:
    """Targets are spread over the shortest paths."""
    return _route(net, here, packet, False)


@routing_rule("adaptive", "graph", channels=lambda graph: graph.channels)
def adaptive(net: Fabric, here: int, packet: Packet) -> int:
    """The least busy port that is on a shortest path."""
    return _route(net, here, packet, True)


def minimal_route(net: Fabric, here: int, packet: Packet) -> int:
    # Switches with nodes are numbered first, so each has the number of its row.
    switch, _ = _attachment(net, here, packet.nic)
    return arrive_by_switches(net, packet, _goal(net, switch, packet)[2], 0)


@distance_on("graph")
def switch_distance(net: Fabric, switch: int, goal: int) -> int:
    return _distance(net, goal - net.wiring[NODES], switch - net.wiring[NODES])


@way_on("graph")
def way(net: Fabric, here: int, goal: int, choice: int, packet: Packet) -> int:
    switch, row = here - net.wiring[NODES], goal - net.wiring[NODES]
    first, ports = _neighbours(net, switch)
    distance = _distance(net, row, switch)
    choice %= _count_nearer(net, switch, row, distance)
    for port in range(ports):
        choice -= _distance(net, row, net.wiring[first + port]) < distance
        if choice < 0:
            return port
    return -1
