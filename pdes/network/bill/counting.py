"""Counts the switches, NICs and cables of a built topology, and prices them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.network.bill.floor_plan import cable_lengths_m
from pdes.network.bill.keys import Floor, Prices
from pdes.network.bill.price_list import SPEED_TOLERANCE, PriceList, bundled_prices, format_speed
from pdes.network.topologies.fat_tree import FatTree
from pdes.network.topology import LINK, Topology, vertex_of

CLASS_NAMES = ("node", "switch", "global")
SWITCH, COPPER, OPTICAL = "switch", "copper cable", "optical cable"


@dataclass(frozen=True)
class Item:
    """One line of a bill. The cost and the power are of all its parts together."""

    part: str
    kind: str
    count: int
    cost: float
    power_w: float
    radix: int | None = None
    length_m: float | None = None


@dataclass(frozen=True)
class Bill:
    items: list[Item]
    currency: str
    is_estimate: bool  # some prices are the bundled ones
    notices: list[str]

    @property
    def cost(self) -> float:
        return round(sum(item.cost for item in self.items), 2)

    @property
    def power_w(self) -> float:
        return round(sum(item.power_w for item in self.items), 2)

    def count(self, part: str) -> int:
        return sum(item.count for item in self.items if item.part == part)


@dataclass(frozen=True)
class Census:
    """The parts of a network, whatever their speeds."""

    nodes: int
    nics: int  # in all
    direct: bool
    largest_on_sale: int
    # How many switches have each number of ports and each set of link classes, a bit for each.
    switches: dict[tuple[int, int], int]
    # For each link class, the lengths in metres and how many cables have each.
    cables: dict[int, tuple[NDArray[np.float64], Integers]]


def bill_of(topology: Topology, prices: Prices, floor: Floor, radix: int | None) -> Bill | None:
    census = count_parts(topology, floor, radixes_on_sale(prices, radix))
    return price_parts(census, topology.bandwidths, prices)


def radixes_on_sale(prices: Prices, radix: int | None) -> list[int]:
    """`radix` is the network's own, if it has one."""
    return sorted(prices.radixes or ([radix] if radix else bundled_prices().radixes or []))


def count_parts(topology: Topology, floor: Floor, radixes: list[int]) -> Census:
    ports = np.flatnonzero(topology.peer_port >= 0)
    return Census(
        topology.nodes,
        topology.nodes * topology.nics,
        topology.direct,
        radixes[-1],
        _count_switches(topology, ports, radixes),
        _count_cables(topology, floor, ports[ports < topology.peer_port[ports]]),
    )


def price_parts(census: Census, bandwidths: Sequence[float], prices: Prices) -> Bill | None:
    """`bandwidths` are of the link classes. Links of unlimited bandwidth have no price."""
    speeds = {bandwidths[link_class] for link_class in (LINK, *census.cables)}
    if math.inf in speeds:
        return None
    price_list = PriceList(prices)
    items = [
        *_switches(census, bandwidths, price_list),
        *_node_parts(census, bandwidths[LINK], price_list, prices),
        *_cables(census, bandwidths, price_list),
    ]
    notices = [note for speed in sorted(speeds) if (note := _other_speed(price_list, speed))]
    if (largest := max((item.radix or 0 for item in items), default=0)) > census.largest_on_sale:
        notices.append(f"No switch on sale has {largest:,} ports, so it is priced by the port.")
    return Bill(items, prices.currency, price_list.is_estimate, notices)


def _count_switches(
    topology: Topology, ports: Integers, radixes: list[int]
) -> dict[tuple[int, int], int]:
    """Each is the smallest on sale that has enough ports."""
    owners, first = vertex_of(topology, ports), topology.first_router
    used = np.bincount(owners, minlength=topology.vertices)
    classes = np.zeros(topology.vertices, np.uint8)
    for link_class in range(len(CLASS_NAMES)):
        classes[owners[topology.link_class[ports] == link_class]] |= 1 << link_class
    if topology.direct:
        sizes = used
    else:
        fitting = np.minimum(np.searchsorted(radixes, used), len(radixes) - 1)
        sizes = np.maximum(np.array(radixes)[fitting], used) * (used > 0)
    if isinstance(topology, FatTree):
        _share_top_chips(topology, sizes)
    kinds = Counter(zip(sizes[first:].tolist(), classes[first:].tolist(), strict=True))
    return {kind: count for kind, count in kinds.items() if kind[0]}


def _switches(census: Census, bandwidths: Sequence[float], price_list: PriceList) -> Iterator[Item]:
    """Each has the speed of its fastest link."""
    kinds: Counter[tuple[int, float]] = Counter()
    for (size, classes), count in census.switches.items():
        speeds = (speed for link_class, speed in enumerate(bandwidths) if classes >> link_class & 1)
        kinds[size, max(speeds)] += count
    for (size, speed), count in sorted(kinds.items(), reverse=True):
        yield Item(
            "router in a node" if census.direct else SWITCH,
            f"{size:,} ports of {format_speed(speed)}",
            count,
            count * size * price_list.price(speed, "switch_port"),
            count * size * price_list.power_w(speed, "switch_port"),
            radix=size,
        )


def _share_top_chips(tree: FatTree, sizes: Integers) -> None:
    """Top switches that use half of a chip or less are bought together, with parallel cables."""
    top = tree.levels[-1]
    ports = int(np.count_nonzero(tree.peer_port[tree.port_start[top.first] :] >= 0)) // top.copies
    sizes[top.first + math.ceil(top.copies / (sizes[top.first] // ports)) :] = 0


def _node_parts(
    census: Census, speed: float, price_list: PriceList, prices: Prices
) -> Iterator[Item]:
    nodes, nics = census.nodes, census.nics
    cost, power_w = price_list.price(speed, "nic"), price_list.power_w(speed, "nic")
    yield Item("NIC", format_speed(speed), nics, nics * cost, nics * power_w)
    if prices.node or prices.node_w:
        yield Item("node", "without NICs", nodes, nodes * prices.node, nodes * prices.node_w)


def _count_cables(
    topology: Topology, floor: Floor, ports: Integers
) -> dict[int, tuple[NDArray[np.float64], Integers]]:
    """`ports` has one end of each cable."""
    ends = vertex_of(topology, np.array([ports, topology.peer_port[ports]]))
    lengths_m, classes = cable_lengths_m(topology, floor, ends), topology.link_class[ports]
    return {
        link_class: np.unique(lengths_m[classes == link_class], return_counts=True)
        for link_class in np.unique(classes).tolist()
    }


def _cables(census: Census, bandwidths: Sequence[float], price_list: PriceList) -> Iterator[Item]:
    for link_class, (lengths_m, counts) in census.cables.items():
        speed, totals_m = bandwidths[link_class], lengths_m * counts
        kind = f"{CLASS_NAMES[link_class]} link of {format_speed(speed)}"
        is_copper = lengths_m.round(6) <= price_list.copper_reach_m(speed)
        if count := int(counts[is_copper].sum()):
            cost, metres = price_list.price(speed, "copper_cable"), float(totals_m[is_copper].sum())
            yield Item(COPPER, kind, count, count * cost, 0.0, length_m=round(metres, 1))
        if count := int(counts[~is_copper].sum()):
            metres = round(float(totals_m[~is_copper].sum()), 1)
            cost = 2 * count * price_list.price(speed, "transceiver")
            cost += metres * price_list.price(speed, "fibre_per_m")
            power_w = 2 * count * price_list.power_w(speed, "transceiver")
            yield Item(OPTICAL, kind, count, cost, power_w, length_m=metres)


def _other_speed(price_list: PriceList, bandwidth: float) -> str:
    speed, count = price_list.parts_for(bandwidth)
    if count == 1 and speed <= bandwidth * SPEED_TOLERANCE:
        return ""
    parts = f"{count:,} of" if count > 1 else "one of"
    return (
        f"No parts of {format_speed(bandwidth)} are priced, "
        f"so each such link counts as {parts} {format_speed(speed)}."
    )
