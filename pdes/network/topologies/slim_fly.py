"""Slim Fly: the McKay-Miller-Širáň graph, in which no two switches are more than two links apart.

There are two sides, each of q lines of q switches, and lines and points are numbered by the
elements of the field of order q. Point p of line a is joined to point ab - p of each line b on the
other side, and to the points of its own line that differ from it by one of its side's offsets.
A switch's ports lead to its NICs, then to each line of the other side, then along each offset.
Besta and Hoefler, "Slim Fly: a cost effective low-diameter network topology", SC 2014.
"""

import itertools
from dataclasses import dataclass
from typing import Annotated, cast

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from pdes.common.arrays import Integers
from pdes.common.records import Array
from pdes.common.sections import Count
from pdes.errors import InputError
from pdes.jit import entry, inline
from pdes.network.events import Packet
from pdes.network.fabric import Fabric
from pdes.network.keys import FittedKeys
from pdes.network.routing import distance_on, way_on
from pdes.network.rule_helpers import arrive_by_switches, divide, divisor
from pdes.network.topologies.filled_in_order import FilledInOrder, attach_nodes
from pdes.network.topology import SWITCH_LINK, Cabling, check_size
from pdes.plugins import routing_rule, topology

# The wiring starts with these words, of which the last two are divisors. Then come four tables with
# rows of q. OFFSETS has four rows. The first two, one for each side, give each element's number
# among that side's offsets, or -1. The other two list each side's offsets.
NODES, NICS, OFFSET_COUNT, SWITCH_NICS, Q, TABLES = 0, 1, 2, 3, 6, 9
DIFFERENCES, PRODUCTS, QUOTIENTS, OFFSETS = range(4)


class SlimFlyKeys(FittedKeys):
    q: Annotated[Count, Field(ge=3)] | None = None
    """Slim Fly: a prime or a power of one. There are twice its square of switches."""
    nics_per_switch: Count | None = None
    """Slim Fly: by default, half of its links to other switches."""


@inline
def _attachment(wiring: Array[int], node: int, nic: int) -> tuple[int, int]:
    """A NIC's switch, counted from the first, and its port there."""
    return divide(node * wiring[NICS] + nic, wiring, SWITCH_NICS)


@inline
def _place(wiring: Array[int], switch: int) -> tuple[int, int, int]:
    """A switch's side, line and point."""
    row, point = divide(switch, wiring, Q)
    side, line = divide(row, wiring, Q)
    return side, line, point


@inline
def _cell(wiring: Array[int], table: int, row: int, column: int) -> int:
    return wiring[TABLES + (table * wiring[Q] + row) * wiring[Q] + column]


@inline
def _minus(wiring: Array[int], one: int, other: int) -> int:
    return _cell(wiring, DIFFERENCES, one, other)


@inline
def _route(wiring: Array[int], start: int, end: int, choice: int) -> tuple[int, int]:
    """A first port towards another switch, and how many links away it is."""
    side, line, point = _place(wiring, start)
    end_side, end_line, end_point = _place(wiring, end)
    across, along = wiring[SWITCH_NICS], wiring[SWITCH_NICS] + wiring[Q]
    if side != end_side:
        landing = _minus(wiring, _cell(wiring, PRODUCTS, line, end_line), point)
        miss = _minus(wiring, landing, end_point)
        if miss == 0:
            return across + end_line, 1
        # The miss is made up before crossing or after. Every number is an offset of some side.
        before, after = _cell(wiring, OFFSETS, side, miss), _cell(wiring, OFFSETS, end_side, miss)
        crosses_first = before < 0 or (after >= 0 and choice & 1 == 1)
        return (across + end_line if crosses_first else along + before), 2
    apart = _minus(wiring, end_point, point)
    if line != end_line:
        return across + _cell(wiring, QUOTIENTS, apart, _minus(wiring, end_line, line)), 2
    if _cell(wiring, OFFSETS, side, apart) >= 0:
        return along + _cell(wiring, OFFSETS, side, apart), 1
    return along + _first_of_two_offsets(wiring, side, apart, choice), 2


@inline
def _first_of_two_offsets(wiring: Array[int], side: int, total: int, choice: int) -> int:
    count = 0
    for number in range(wiring[OFFSET_COUNT]):
        count += _leaves_an_offset(wiring, side, total, number)
    choice %= count
    for number in range(wiring[OFFSET_COUNT]):
        choice -= _leaves_an_offset(wiring, side, total, number)
        if choice < 0:
            return number
    return -1


@inline
def _leaves_an_offset(wiring: Array[int], side: int, total: int, number: int) -> bool:
    rest = _minus(wiring, total, _cell(wiring, OFFSETS, 2 + side, number))
    return _cell(wiring, OFFSETS, side, rest) >= 0


@inline
def _links_between(wiring: Array[int], start: int, end: int) -> int:
    return 0 if start == end else _route(wiring, start, end, 0)[1]


@routing_rule("minimal", "slim-fly", channels=2, single_path=True)
def minimal(net: Fabric, here: int, packet: Packet) -> int:
    """Each of the two links between switches has its own channel."""
    last, exit_port = _attachment(net.wiring, packet.target, packet.nic)
    switch, packet.channel = here - net.wiring[NODES], packet.hops > 1
    if switch == last:
        return exit_port
    return _route(net.wiring, switch, last, packet.target * net.wiring[NICS] + packet.nic)[0]


def minimal_route(net: Fabric, here: int, packet: Packet) -> int:
    start = _attachment(net.wiring, here, packet.nic)[0]
    end = _attachment(net.wiring, packet.target, packet.nic)[0]
    return arrive_by_switches(net, packet, _links_between(net.wiring, start, end), 0)


@distance_on("slim-fly")
def distance(net: Fabric, switch: int, goal: int) -> int:
    return _links_between(net.wiring, switch - net.wiring[NODES], goal - net.wiring[NODES])


@way_on("slim-fly")
def way(net: Fabric, here: int, goal: int, choice: int, packet: Packet) -> int:
    return _route(net.wiring, here - net.wiring[NODES], goal - net.wiring[NODES], choice)[0]


@entry
def count_links(wiring: Array[int], ends: Integers, links: Integers) -> None:
    for index in range(len(links)):
        links[index] = _links_between(wiring, ends[0, index], ends[1, index])


@dataclass(kw_only=True, eq=False)
class SlimFly(FilledInOrder):
    q: int

    family = "slim-fly"
    default_routing = "minimal"
    minimal_route = minimal_route

    def hops(self, a: ArrayLike, b: ArrayLike) -> Integers:
        nodes = np.array(np.broadcast_arrays(a, b), np.int64)
        links = np.empty(nodes.shape[1:], np.int64)
        switches = self.switch_of(nodes.reshape(2, -1))
        count_links(cast("Array[int]", self.wiring), switches, links.reshape(-1))
        return np.where(np.equal(a, b), 0, 2 + links)

    def leg_channels(self) -> int:
        return 2

    def switch_rows(self) -> Integers:
        return np.arange(self.nodes, self.vertices + 1, self.q)

    def bisection(self) -> tuple[float, bool]:
        """The cut that gives each half one half of each side's lines."""
        cables = self.q * ((self.q**2 + 1) // 2)
        return self.narrowest([cables * self.bandwidths[SWITCH_LINK]]), False


@topology("slim-fly")
def slim_fly(network: SlimFlyKeys) -> SlimFly:
    # Not checked when the machine loads: a plug-in may take this name, and need other keys.
    network.require({"q"})
    assert network.q
    q, nics = network.q, network.nic.count
    offset_count = (q + 1) // 4 * 2
    switches, switch_nics = 2 * q * q, network.nics_per_switch or (q + offset_count + 1) // 2
    nodes = network.fitted_nodes(switches * switch_nics // nics)
    ports = switch_nics + q + offset_count
    check_size(nodes, switches * ports)
    tables = _tables(q)
    differences, products = tables[DIFFERENCES], tables[PRODUCTS]
    offsets = tables[OFFSETS][2:, :offset_count]
    cabling = Cabling((nodes, nics), (switches, ports))
    attach_nodes(cabling, nodes, nics, switch_nics)

    line, point, far_line = np.ogrid[:q, :q, :q]
    far_switch = nodes + (q + far_line) * q + differences[products[line, far_line], point]
    near_end = (nodes + line * q + point, switch_nics + far_line)
    cabling.join(near_end, (far_switch, switch_nics + line), SWITCH_LINK)
    for side in range(2):
        first, opposites = nodes + (side * q + line) * q, differences[0, offsets[side]]
        near_end = (first + point, switch_nics + q + np.arange(offset_count))
        far_ports = switch_nics + q + tables[OFFSETS][side, opposites]
        cabling.join(near_end, (first + differences[point, opposites], far_ports), SWITCH_LINK)

    words = [nodes, nics, offset_count, *divisor(switch_nics), *divisor(q)]
    result = SlimFly(
        nodes=nodes,
        nics=nics,
        q=q,
        nics_per_switch=switch_nics,
        wiring=np.concatenate([words, *(table.ravel() for table in tables)]),
        **cabling.tables(),
    )
    if not network.nics_per_switch:
        result.notices.append(f"The slim-fly is built with nics_per_switch: {switch_nics}.")
    return result


def _tables(q: int) -> list[Integers]:
    differences, powers = _field(q)
    exponents = np.zeros(q, np.int64)
    exponents[powers] = np.arange(q - 1)
    is_not_zero = np.outer(np.arange(q), np.arange(q)) > 0
    products = powers[(exponents[:, None] + exponents) % (q - 1)] * is_not_zero
    quotients = powers[(exponents[:, None] - exponents) % (q - 1)] * is_not_zero
    # Hafner, "Geometric realisation of the graphs of McKay-Miller-Širáň", 2004.
    half = (q + 1) // 2
    chosen = np.r_[0:half:2, half - 1 : q - 1 : 2] if q % 4 == 3 else np.r_[0 : q - 1 : 2]
    offsets = np.full((4, q), -1)
    for side in range(2):
        offsets[2 + side, : len(chosen)] = own = powers[(chosen + side) % (q - 1)]
        offsets[side, own] = np.arange(len(own))
    return [differences, products, quotients, offsets]


def _field(q: int) -> tuple[Integers, Integers]:
    """The table of differences in the field of order q, and the powers of a primitive element.

    An element is a polynomial, whose coefficients are its number's digits in the prime's base.
    """
    if not _degree(q):
        lower = next(other for other in range(q, 0, -1) if _degree(other))
        higher = next(other for other in itertools.count(q) if _degree(other))
        raise InputError(
            f"network.q should be a prime or a power of one, such as {lower} or {higher}, not {q}"
        )
    prime = _least_factor(q)
    weights = prime ** np.arange(_degree(q))
    digits = np.arange(q)[:, None] // weights % prime
    differences = (digits[:, None] - digits) % prime @ weights
    shifted = np.pad(digits[:, :-1], ((0, 0), (1, 0)))
    # Try each value for the power of x that overflows, until x's powers are all the elements.
    for overflow in digits:
        times_x, powers = (shifted + digits[:, -1:] * overflow) % prime @ weights, [1]
        for _ in range(q - 2):
            powers.append(int(times_x[powers[-1]]))
        if len(set(powers) - {0}) == q - 1 and times_x[powers[-1]] == 1:
            break
    return differences, np.array(powers)


def _least_factor(number: int) -> int:
    return next(factor for factor in range(2, number + 1) if number % factor == 0)


def _degree(number: int) -> int:
    """Which power of a prime a number is, or 0."""
    prime = _least_factor(number)
    return next((power for power in range(number.bit_length()) if prime**power == number), 0)
