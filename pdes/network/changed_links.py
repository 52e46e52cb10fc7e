"""What `network.changed_links` says of each link, at each moment when something changes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.common.time import picoseconds
from pdes.common.units import format_seconds
from pdes.errors import InputError
from pdes.network.keys import ChangedLink, NetworkKeys
from pdes.network.topology import Topology, vertex_of

MAX_MOMENTS = 1000
MAX_PORT_MOMENTS = 1 << 26


@dataclass(frozen=True)
class LinkStates:
    times_ps: Integers  # of the moments, from 0
    ports: Integers  # in rising order: both ends of each link that some change names
    # Moments by ports. A bandwidth of 0 is no limit.
    bandwidths: NDArray[np.float64]
    latencies_s: NDArray[np.float64]
    is_down: NDArray[np.bool_]


def link_states(
    network: NetworkKeys, topology: Topology, seed: int, follows_time: bool
) -> LinkStates:
    """Changes to one link add up, in order of time and then as they are listed."""
    changes = [
        (change, _ports_named(topology, change, seed, number))
        for number, change in enumerate(network.changed_links)
        if follows_time or not change.is_timed
    ]
    times_ps = _moments([change for change, _ in changes], topology)
    ports = np.unique(np.concatenate([np.zeros(0, np.int64), *(own for _, own in changes)]))
    usual = np.array([(link.bandwidth or 0, link.latency) for link in topology.links], float)
    usual = usual[topology.link_class[ports]].T[:, None]
    speeds = np.repeat(usual, len(times_ps), axis=1)
    is_down = np.zeros(speeds.shape[1:], bool)
    for change, own in sorted(changes, key=lambda pair: pair[0].at):
        first = np.searchsorted(times_ps, picoseconds(change.at))
        end = np.searchsorted(times_ps, picoseconds(change.until)) if change.until else None
        cells = slice(first, end), np.searchsorted(ports, own)
        for table, value in zip(speeds, (change.bandwidth, change.latency), strict=True):
            if value is not None:
                table[cells] = value
        if change.failed or (change.failed is not None and change.is_timed):
            is_down[cells] = change.failed
    bandwidths, latencies_s = np.where(is_down, usual, speeds)
    return LinkStates(times_ps, ports, bandwidths, latencies_s, is_down)


def change_notices(network: NetworkKeys, fidelity: str) -> list[str]:
    notices = []
    if network.changes_in_time:
        notices.append(
            "Analytic fidelity leaves out the changes to links that have a time."
            if fidelity == "analytic"
            else "Links change during the run, so no step is skipped."
        )
    if network.reroute_delay and not any(c.failed and c.is_timed for c in network.changed_links):
        notices.append("network.reroute_delay has no effect, since no link fails at a given time.")
    return notices


def late_change_notices(network: NetworkKeys, runtime_s: float) -> list[str]:
    late_s = [change.at for change in network.changed_links if change.at > runtime_s]
    if not late_s:
        return []
    return [f"The job ends before the change to links at {format_seconds(min(late_s))}."]


def _moments(changes: list[ChangedLink], topology: Topology) -> Integers:
    seconds = {0.0, *(time or 0.0 for change in changes for time in (change.at, change.until))}
    times_ps = np.unique([picoseconds(time) for time in seconds])
    most = min(MAX_MOMENTS, max(MAX_PORT_MOMENTS // len(topology.peer_port), 2))
    if len(times_ps) - 1 > most:
        raise InputError(
            f"network.changed_links has {len(times_ps) - 1:,} different times, "
            f"and the limit for this network is {most:,}"
        )
    return times_ps


def _ports_named(topology: Topology, change: ChangedLink, seed: int, number: int) -> Integers:
    if change.between:
        ports = _ports_between(topology, *change.between)
    elif change.switch is not None:
        ports = _ports_of(topology, topology.find_vertex(change.switch))
    else:
        ports = _random_ports(topology, change, np.random.default_rng([seed, number]))
    return np.concatenate([ports, topology.peer_port[ports]])


def _ports_of(topology: Topology, vertex: int) -> Integers:
    """Those that have a cable."""
    ports = np.arange(topology.port_start[vertex], topology.port_start[vertex + 1], dtype=np.int64)
    return ports[topology.peer_port[ports] >= 0]


def _ports_between(topology: Topology, first: str, second: str) -> Integers:
    ports = _ports_of(topology, topology.find_vertex(first))
    ports = ports[vertex_of(topology, topology.peer_port[ports]) == topology.find_vertex(second)]
    if not len(ports):
        raise InputError(f"network.changed_links: no link joins {first} and {second}")
    return ports


# The generator's type is in quotes, since importing it would slow the start of every run.
def _random_ports(
    topology: Topology, change: ChangedLink, random: "np.random.Generator"
) -> Integers:
    """A larger share takes all that a smaller one does, so a sweep only adds to the damage."""

    def drawn(candidates: Integers, share: float, what: str) -> Integers:
        if not len(candidates):
            raise InputError(f"network.changed_links: this {topology.kind} has no {what}")
        return random.permutation(candidates)[: max(round(share * len(candidates)), share > 0)]

    ports = np.flatnonzero(topology.peer_port >= 0)
    if change.share_of_links is not None:
        cables = topology.between_routers(ports[ports < topology.peer_port[ports]])
        return drawn(cables, change.share_of_links, "links between switches")
    with_nodes = vertex_of(topology, topology.peer_port[: topology.port_start[topology.nodes]])
    switches = np.setdiff1d(np.arange(topology.nodes, topology.vertices), with_nodes)
    chosen = drawn(switches, change.share_of_switches or 0, "switches without nodes")
    return ports[np.isin(vertex_of(topology, ports), chosen)]
