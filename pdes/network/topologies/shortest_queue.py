"""Adaptive routing on a torus by the state of the next buffer, in the manner of Blue Gene."""

from typing import Any

from pdes.network.fabric import Fabric, credits_in_use, has_credit, has_failed
from pdes.network.topologies.torus import (
    ADAPTIVE_CHANNEL,
    MAX_HOPS,
    WORDS,
    dateline_channel,
    dimensions,
    shortest_way,
    split_coordinate,
    ways_round,
)
from pdes.plugins import routing_rule

# How finely a router tells full buffers from empty ones.
LEVELS = 4


@routing_rule("shortest-queue", "torus", channels=3)
def shortest_queue(net: Fabric, here: int, packet: Any) -> int:
    """The minimal port with the emptiest buffer beyond it, and then the most hops to go.

    The escape takes the longest dimension first. Its links are the bottleneck, and packets that
    waited for them in the other dimensions' buffers would block those too.
    """
    best_port, best_cost = -1, (LEVELS + 1) * MAX_HOPS
    escape_port, escape_channel, longest = -1, 0, 0
    here_rest, target_rest = here, packet.target + 0
    for dimension in range(dimensions(net)):
        here_rest, start = split_coordinate(net, dimension, here_rest)
        target_rest, end = split_coordinate(net, dimension, target_rest)
        if start == end:
            continue
        first, hops = shortest_way(net, dimension, start, end)
        size = net.wiring[WORDS * dimension]
        if size > longest:
            escape_port, escape_channel, longest = first, dateline_channel(first, start, end), size
        for turn in range(ways_round(net, dimension, hops)):
            port = first ^ turn
            used = credits_in_use(net, here, port, ADAPTIVE_CHANNEL)
            cost = used * LEVELS // (net.links[0].buffer_bytes + 1) * MAX_HOPS - hops
            is_better = cost < best_cost and not has_failed(net, here, port)
            if is_better and has_credit(net, here, port, ADAPTIVE_CHANNEL, packet):
                best_port, best_cost = port, cost
    packet.channel = escape_channel if best_port < 0 else ADAPTIVE_CHANNEL
    return escape_port if best_port < 0 else best_port
