"""Arithmetic and measures of load that the routing rules of several topologies share."""

import numpy as np

from pdes.common.records import Array
from pdes.jit import inline
from pdes.network.events import Packet
from pdes.network.fabric import Fabric, backlog_ps, has_credit, has_failed
from pdes.network.topology import GLOBAL_LINK, LINK, MAX_PORTS, SWITCH_LINK

DIVISOR_WORDS = 3
CHOICES = MAX_PORTS // 2  # a choice among equal ports starts below this, so `divide` can take it
# Under Valiant's rule and UGAL, the values of `packet.via` that are not a router.
UNDECIDED, STRAIGHT = -1, -2


def divisor(value: int) -> list[int]:
    """The words of wiring that let `divide` use a multiplication instead of a division."""
    shift = MAX_PORTS.bit_length() + value.bit_length()
    return [value, (1 << shift) // value + 1, shift]


@inline
def divide(number: int, wiring: Array[int], at: int) -> tuple[int, int]:
    """Quotient and remainder of a number from 0 to MAX_PORTS, by the `divisor` at `wiring[at]`."""
    quotient = (number * wiring[at + 1]) >> wiring[at + 2]
    return quotient, number - quotient * wiring[at]


@inline
def wrapped(number: int, count: int) -> int:
    """`number % count`, for a number from -count to count - 1."""
    return number + count if number < 0 else number


@inline
def load_ps(net: Fabric, here: int, port: int) -> float:
    """A port's backlog, or infinity if it has failed."""
    return np.inf if has_failed(net, here, port) else backlog_ps(net, here, port)


@inline
def queueing_ps(net: Fabric, here: int, port: int, channel: int, packet: Packet) -> float:
    """A port's load, and the time to drain the buffer beyond it if that is full."""
    if has_credit(net, here, port, channel, packet):
        return load_ps(net, here, port)
    link = net.links[net.ports[net.port_start[here] + port].link]
    return load_ps(net, here, port) + link.buffer_bytes * link.ps_per_byte


@inline
def arrive_by_switches(net: Fabric, packet: Packet, switch_links: int, global_links: int) -> int:
    """Finish a `minimal_route` on an indirect network, given the links between its switches."""
    packet.hops = 2 + switch_links + global_links
    packet.flight_ps = (
        2 * net.links[LINK].latency_ps
        + switch_links * net.links[SWITCH_LINK].latency_ps
        + global_links * net.links[GLOBAL_LINK].latency_ps
    )
    packet.in_port = net.port_start[packet.target] + packet.nic
    packet.via = min(switch_links, 1) << SWITCH_LINK | min(global_links, 1) << GLOBAL_LINK
    return 0
