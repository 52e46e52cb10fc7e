"""Fat trees of any height and taper, with one rail or several.

The leaves are level 0. A switch is one of the `copies` that serve the same subtree, and its ports
lead first to its children and then to its parents. An endpoint is a place on a leaf. Each NIC has
its own, except that separate rails are copies of the whole tree, with one endpoint for each node.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdes.common.limits import MAX_NODES
from pdes.common.sections import Counts
from pdes.errors import InputError
from pdes.jit import inline
from pdes.network.events import Packet
from pdes.network.fabric import Fabric
from pdes.network.keys import RadixKeys
from pdes.network.routing import distance_on, way_on
from pdes.network.rule_helpers import arrive_by_switches, divide, divisor, load_ps, wrapped
from pdes.network.topology import LINK, SWITCH_LINK, Cabling, Topology, check_size
from pdes.plugins import routing_rule, topology

# The wiring starts with the number of endpoints of a node. Next is a divisor: how many consecutive
# nodes share a leaf with the same NIC. Each level then has three plain words and four divisors.
NODE_ENDPOINTS, RAIL_RUN, LEVELS = 0, 1, 4
FIRST_SWITCH, END_SWITCH, CHILDREN = 0, 1, 2
COPIES, CHILD_ENDPOINTS, ROUTES_BELOW, PARENTS, WORDS = 3, 6, 9, 12, 15

Numbers = TypeVar("Numbers", int, NDArray[np.int64])


class FatTreeKeys(RadixKeys):
    down: Counts | None = None
    """Fat tree: children of a switch, from the leaves upwards."""
    up: Counts | None = None
    """Fat tree: parents of a node, then of a switch at each level but the top."""
    rail_optimised: bool = False
    """Fat tree: a leaf joins the same NIC of several nodes."""

    needed: ClassVar[set[str]] = {"down", "up"}
    detailed: ClassVar[set[str]] = needed

    @classmethod
    def check(cls, network: Self) -> None:
        super().check(network)
        if network.down and network.up and len(network.down) != len(network.up):
            raise InputError(
                f"network.up has {len(network.up)} levels and down has {len(network.down)}; they "
                "must agree. The first of up is the number of leaves that a node joins, usually 1"
            )
        if network.down and math.prod(network.down) > MAX_NODES:
            raise InputError(f"network.down makes more than the limit of {MAX_NODES:,} nodes")


def _endpoint(
    node: Numbers, nic: Numbers, run: int, run_index: Numbers, node_endpoints: int
) -> Numbers:
    """Shared by kernels and by arrays. `run_index` is node // run."""
    return node + run * (run_index * (node_endpoints - 1) + nic * (node_endpoints > 1))


_compiled_endpoint = inline(_endpoint)


@inline
def endpoint_of(net: Fabric, node: int, nic: int) -> int:
    run_index, _ = divide(node, net.wiring, RAIL_RUN)
    run, node_endpoints = net.wiring[RAIL_RUN], net.wiring[NODE_ENDPOINTS]
    return _compiled_endpoint(node, nic, run, run_index, node_endpoints)


@inline
def tree_ports(net: Fabric, here: int, packet: Packet) -> tuple[int, int, int]:
    """The first minimal port, how many there are in a row, and which of them d-mod-k takes."""
    return _ports_towards(net, here, endpoint_of(net, packet.target, packet.nic))


@inline
def _ports_towards(net: Fabric, here: int, endpoint: int) -> tuple[int, int, int]:
    wiring, at = net.wiring, LEVELS
    while here >= wiring[at + END_SWITCH]:
        at += WORDS
    subtree, _ = divide(here - wiring[at + FIRST_SWITCH], wiring, at + COPIES)
    target_subtree, _ = divide(endpoint, wiring, at + CHILD_ENDPOINTS)
    children = wiring[at + CHILDREN]
    child = target_subtree - subtree * children
    if 0 <= child < children:
        return child, 1, 0
    route, _ = divide(endpoint, wiring, at + ROUTES_BELOW)
    _, parent = divide(route, wiring, at + PARENTS)
    return children, wiring[at + PARENTS], parent


@routing_rule("d-mod-k", "fat-tree", single_path=True)
def d_mod_k(net: Fabric, here: int, packet: Packet) -> int:
    """The target's number picks the way up, so that all routes to it come down the same way."""
    packet.channel = 0
    first, _, choice = tree_ports(net, here, packet)
    return first + choice


@routing_rule("adaptive", "fat-tree")
def adaptive(net: Fabric, here: int, packet: Packet) -> int:
    """Go up by the least busy port, looking first at the one that d-mod-k takes."""
    packet.channel = 0
    first, count, choice = tree_ports(net, here, packet)
    best, best_ps = choice, load_ps(net, here, first + choice)
    for _ in range(count - 1):
        if best_ps == 0:
            break
        choice = wrapped(choice + 1 - count, count)
        wait_ps = load_ps(net, here, first + choice)
        if wait_ps < best_ps:
            best, best_ps = choice, wait_ps
    return first + best


def minimal_route(net: Fabric, here: int, packet: Packet) -> int:
    start, end = endpoint_of(net, here, packet.nic), endpoint_of(net, packet.target, packet.nic)
    return arrive_by_switches(net, packet, 2 * _levels_to_climb(net, start, end, LEVELS), 0)


@distance_on("fat-tree")
def distance(net: Fabric, switch: int, leaf: int) -> int:
    wiring, at, links = net.wiring, LEVELS, 0
    while switch >= wiring[at + END_SWITCH]:
        at, links = at + WORDS, links + 1
    start, end = _first_endpoint(net, switch, at), _first_endpoint(net, leaf, LEVELS)
    return links + 2 * _levels_to_climb(net, start, end, at)


@way_on("fat-tree")
def way(net: Fabric, here: int, leaf: int, choice: int, packet: Packet) -> int:
    first, count, _ = _ports_towards(net, here, _first_endpoint(net, leaf, LEVELS))
    return first + choice % count


@inline
def _first_endpoint(net: Fabric, switch: int, at: int) -> int:
    """Under a switch of the level whose words start at `at`."""
    subtree, _ = divide(switch - net.wiring[at + FIRST_SWITCH], net.wiring, at + COPIES)
    return subtree * net.wiring[at + CHILDREN] * net.wiring[at + CHILD_ENDPOINTS]


@inline
def _levels_to_climb(net: Fabric, start: int, end: int, at: int) -> int:
    """From the level whose words start at `at`, to the first that has both endpoints under it."""
    levels = 0
    for size_at in range(at + WORDS + CHILD_ENDPOINTS, len(net.wiring), WORDS):
        if divide(start, net.wiring, size_at)[0] == divide(end, net.wiring, size_at)[0]:
            break
        levels += 1
    return levels


@dataclass(frozen=True)
class Level:
    children: int
    parents: int
    copies: int
    subtrees: int
    endpoints: int  # under each subtree
    first: int

    @property
    def end(self) -> int:
        return self.first + self.subtrees * self.copies


@dataclass(kw_only=True, eq=False)
class FatTree(Topology):
    levels: list[Level]
    radix: int | None

    family = "fat-tree"
    default_routing = "d-mod-k"
    minimal_route = minimal_route

    def endpoints(self, nodes: ArrayLike, nics: ArrayLike = 0) -> NDArray[np.int64]:
        nodes, run = np.asarray(nodes, np.int64), self.wiring[RAIL_RUN]
        return _endpoint(nodes, np.asarray(nics), run, nodes // run, self.wiring[NODE_ENDPOINTS])

    def hops(self, a: ArrayLike, b: ArrayLike) -> NDArray[np.int64]:
        start, end = self.endpoints(a), self.endpoints(b)
        sizes = [1] + [level.endpoints for level in self.levels[:-1]]
        return 2 * np.asarray(sum(start // size != end // size for size in sizes), np.int64)

    def leg_channels(self) -> int:
        return 1

    def anchors(self) -> NDArray[np.int64]:
        per_node, anchors = self.wiring[NODE_ENDPOINTS], []
        for level in self.levels:
            first = np.arange(level.subtrees)[:, None] * level.endpoints
            fitted = np.clip(self.nodes * per_node - first, 0, level.endpoints)
            anchors.append((first + fitted * np.arange(level.copies) // level.copies).ravel())
        return np.minimum(np.concatenate(anchors) // per_node, self.nodes - 1)

    def switch_rows(self) -> NDArray[np.int64]:
        return np.array([level.first for level in self.levels] + [self.vertices])

    def switch_count(self) -> int:
        """Top switches that use half of `radix` or less are counted as sharing a chip."""
        top = self.levels[-1]
        sharing = (self.radix or top.children) // top.children
        return top.first - self.nodes + math.ceil(top.copies / sharing)

    def diameter(self) -> int:
        return 2 * (1 + sum(level.subtrees > 1 for level in self.levels)) if self.nodes > 1 else 0

    def bisection(self) -> tuple[float, bool]:
        if self.nodes == 1:
            return 0.0, True
        cuts = [self.nodes // 2 * self.nics * self.bandwidths[LINK]]
        split = [level for level in self.levels if level.subtrees > 1]
        for level in split:
            cables = level.subtrees * level.copies * level.parents / 2
            cuts.append(cables * self.bandwidths[SWITCH_LINK])
        is_full = self.nodes * self.wiring[NODE_ENDPOINTS] == self.levels[-1].endpoints
        return min(cuts), bool(is_full) and all(level.subtrees % 2 == 0 for level in split)


@topology("fat-tree")
def fat_tree(network: FatTreeKeys) -> FatTree:
    nics = network.nic.count
    down, up = (network.down, network.up) if network.down and network.up else _from_radix(network)
    if up[0] not in (1, nics):
        raise InputError(
            f"network.up starts with {up[0]} rails, so network.nic.count should be {up[0]}, "
            f"not {nics}"
        )
    if up[0] > 1 and network.rail_optimised:
        raise InputError(
            "network.rail_optimised is for one tree that joins all the NICs, but network.up "
            f"starts with {up[0]} separate rails. Start up with 1, or set rail_optimised to false"
        )
    node_endpoints = nics // up[0]
    run = down[0] if network.rail_optimised else 1
    nodes = network.fitted_nodes(math.prod(down) // (run * node_endpoints) * run)
    levels = _levels(down, up, nodes, math.ceil(nodes / run) * run * node_endpoints)
    switches = [(level.end - level.first, level.children + level.parents) for level in levels]
    cabling = Cabling((nodes, nics), *switches)
    wiring = [node_endpoints, *divisor(run)]
    for level in levels:
        wiring += [level.first, level.end, level.children, *divisor(level.copies)]
        wiring += divisor(level.endpoints // level.children)
        wiring += divisor(level.copies // up[0]) + divisor(max(level.parents, 1))
    tree = FatTree(
        nodes=nodes,
        nics=nics,
        levels=levels,
        radix=network.radix,
        wiring=np.array(wiring, np.int64),
        **cabling.tables(),
    )
    _lay_cables(tree, cabling)
    if network.radix:
        tree.notices.append(f"The fat tree is built with down: {down} and up: {up}.")
    return tree


def _from_radix(network: FatTreeKeys) -> tuple[list[int], list[int]]:
    """The lowest tree that holds the nodes. Only the leaves are tapered."""
    nodes, radix = network.nodes, network.radix
    assert nodes and radix, "checked when the machine is loaded"
    nics, taper = network.nic.count, network.taper or 1.0
    check_size(nodes, nodes * nics)
    if nodes * nics <= radix and not network.rail_optimised:
        return [nodes * nics], [1]
    leaf_up = max(int(radix / (1 + taper)), 1)
    leaf_down = min(round(leaf_up * taper), radix - leaf_up)
    if radix < 4 or leaf_down < 1:
        raise InputError(f"network.radix {radix} is too small for a tree with a taper of {taper:g}")
    down, up = [leaf_down], [1, leaf_up]
    subtrees = math.ceil(nodes * nics / leaf_down)
    if network.rail_optimised:
        subtrees = math.ceil(nodes / leaf_down) * nics
    while subtrees > radix:
        down.append(radix // 2)
        up.append(radix // 2)
        subtrees = math.ceil(subtrees / (radix // 2))
    return [*down, subtrees], up


def _levels(down: list[int], up: list[int], nodes: int, fitted_endpoints: int) -> list[Level]:
    """A subtree with no node under it is left out."""
    levels, first, copies, endpoints = [], nodes, 1, 1
    for children, rails, parents in zip(down, up, [*up[1:], 0], strict=True):
        copies, endpoints = copies * rails, endpoints * children
        subtrees = math.ceil(fitted_endpoints / endpoints)
        levels.append(Level(children, parents, copies, subtrees, endpoints, first))
        first = levels[-1].end
    return levels


def _lay_cables(tree: FatTree, cabling: Cabling) -> None:
    leaves = tree.levels[0]
    node, nic = np.ogrid[: tree.nodes, : tree.nics]
    leaf, port = np.divmod(tree.endpoints(node, nic), leaves.children)
    switch = leaves.first + leaf * leaves.copies + nic % leaves.copies
    cabling.join((node, nic), (switch, port), LINK)
    for lower, upper in zip(tree.levels, tree.levels[1:], strict=False):
        subtree, copy, parent = np.ogrid[: lower.subtrees, : lower.copies, : lower.parents]
        above, port = np.divmod(subtree, upper.children)
        cabling.join(
            (lower.first + subtree * lower.copies + copy, lower.children + parent),
            (upper.first + above * upper.copies + parent * lower.copies + copy, port),
            SWITCH_LINK,
        )
