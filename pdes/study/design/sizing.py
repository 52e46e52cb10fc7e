"""The wirings of each topology that hold a given number of NICs, within a radix and a taper.

The *taper* means the same for all. If every NIC sends evenly to all the others by minimal routes,
no class of link between switches is offered more than `taper` times what one NIC sends.
"""

import math
from collections.abc import Callable, Iterator
from heapq import nsmallest
from itertools import product
from typing import NamedTuple

from pydantic import JsonValue

MOST_DIMENSIONS = 4
# The smallest wiring may not exist, as a Slim Fly's q has to be a power of a prime.
MOST_WIRINGS = 8


class Wiring(NamedTuple):
    switches: int
    cables: int  # between switches
    keys: dict[str, JsonValue]


def smallest_wirings(topology: str, nics: int, radix: int, taper: float) -> list[Wiring]:
    """The fewest switches first, and then the fewest cables."""
    wirings = SIZERS[topology](nics, radix, taper)
    return nsmallest(MOST_WIRINGS, wirings, key=lambda wiring: (wiring.switches, wiring.cables))


def _fat_trees(nics: int, radix: int, taper: float) -> Iterator[Wiring]:
    """A fat tree sizes itself."""
    yield Wiring(0, 0, {"radix": radix, "taper": taper})


def _dragonflies(nics: int, radix: int, taper: float) -> Iterator[Wiring]:
    for switch_nics in range(1, radix):
        for members in range(2, radix - switch_nics + 2):
            groups = math.ceil(nics / (switch_nics * members))
            links = math.ceil(switch_nics * members / (groups * taper))
            ports = switch_nics + members - 1 + math.ceil((groups - 1) * links / members)
            # A packet needs no local link to leave a switch that has its own global one.
            local_hops = (1 - 1 / groups) * max(1 - links / members, 0) + 1 - 1 / members
            if groups > 1 and ports <= radix and switch_nics * local_hops <= taper * (members - 1):
                cables = groups * math.comb(members, 2) + links * math.comb(groups, 2)
                sizes = {"groups": groups, "switches_per_group": members}
                sizes |= {"nics_per_switch": switch_nics, "links_between_groups": links}
                yield Wiring(groups * members, cables, dict(sizes))


def _dragonfly_pluses(nics: int, radix: int, taper: float) -> Iterator[Wiring]:
    for leaf_nics, leaves in product(range(1, radix), range(2, radix)):
        groups, spines = math.ceil(nics / (leaf_nics * leaves)), math.ceil(leaf_nics / taper)
        links = math.ceil(leaf_nics * leaves / (groups * taper))
        spine_ports = leaves + math.ceil((groups - 1) * links / spines)
        if groups > 1 and max(leaf_nics + spines, spine_ports) <= radix:
            cables = groups * leaves * spines + links * math.comb(groups, 2)
            sizes = {"groups": groups, "leaves_per_group": leaves, "spines_per_group": spines}
            sizes |= {"nics_per_switch": leaf_nics, "links_between_groups": links}
            yield Wiring(groups * (leaves + spines), cables, dict(sizes))


def _hyperxes(nics: int, radix: int, taper: float) -> Iterator[Wiring]:
    for switch_nics, dimensions in product(range(1, radix), range(1, MOST_DIMENSIONS + 1)):
        sides = _even_sides(math.ceil(nics / switch_nics), dimensions)
        switches, degree = math.prod(sides), sum(sides) - dimensions
        if min(sides) > 1 and switch_nics + degree <= radix and switch_nics <= taper * min(sides):
            keys: dict[str, JsonValue] = {"shape": list(sides), "nics_per_switch": switch_nics}
            yield Wiring(switches, switches * degree // 2, keys)


def _even_sides(switches: int, dimensions: int) -> list[int]:
    """The smallest grid that holds them, of those whose sides differ by one at most."""
    sides = [max(int(switches ** (1 / dimensions)), 1)] * dimensions
    while math.prod(sides) < switches:
        sides[sides.index(min(sides))] += 1
    return sides


def _slim_flies(nics: int, radix: int, taper: float) -> Iterator[Wiring]:
    for q in range(3, radix):
        switches, degree = 2 * q * q, q + (q + 1) // 4 * 2
        switch_nics, hops = math.ceil(nics / switches), 2 - degree / (switches - 1)
        if switch_nics + degree <= radix and switch_nics * hops <= taper * degree:
            yield Wiring(switches, switches * degree // 2, {"q": q, "nics_per_switch": switch_nics})


SIZERS: dict[str, Callable[[int, int, float], Iterator[Wiring]]] = {
    "fat-tree": _fat_trees,
    "dragonfly": _dragonflies,
    "dragonfly-plus": _dragonfly_pluses,
    "hyperx": _hyperxes,
    "slim-fly": _slim_flies,
}
