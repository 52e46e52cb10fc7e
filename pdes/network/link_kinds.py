"""The kinds of link in a network: one for each link class, and more for the links that change."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.common.records import Int32, Record
from pdes.common.time import UNLIMITED, picoseconds, ps_per_byte
from pdes.errors import InputError
from pdes.network.changed_links import LinkStates, link_states
from pdes.network.fabric import LinkKind
from pdes.network.keys import NetworkKeys
from pdes.network.topology import Topology

DEFAULT_PAYLOAD_BYTES = 4096
DEFAULT_BUFFER_PACKETS = 8
LARGEST_BUFFER_BYTES = 1 << 29

Flags = NDArray[np.bool_]


class Step(Record):
    """The state of a port from some time on."""

    time_ps: int
    port: Int32
    link: Int32
    is_down: bool
    is_avoided: bool  # by the routes, which lag behind the links


class Epoch(NamedTuple):
    """From some time on, routes avoid these ports: both ends of each failed link."""

    start_ps: int
    failed_ports: Integers


@dataclass(frozen=True)
class LinkKinds:
    """The kinds of link, and which ports differ from their topology's class."""

    links: NDArray[np.void]
    changed_ports: Integers  # in rising order
    # Of each changed port.
    first_kinds: Integers
    fastest_kinds: Integers
    epochs: list[Epoch]
    steps: NDArray[np.void]  # after the start
    least_latency_ps: int

    @property
    def failed_ports(self) -> Integers:
        """Those that never recover."""
        return self.epochs[-1].failed_ports

    def link_of(self, topology: Topology, ports: NDArray[np.integer]) -> NDArray[np.int32]:
        """Each port's kind. A link that changes during the run is given its fastest."""
        kinds = topology.link_class[ports].astype(np.int32)
        if len(self.changed_ports):
            is_changed = np.isin(ports, self.changed_ports)
            places = np.searchsorted(self.changed_ports, ports[is_changed])
            kinds[is_changed] = self.fastest_kinds[places]
        return kinds


def payload_bytes(network: NetworkKeys) -> int:
    return network.packet.payload or DEFAULT_PAYLOAD_BYTES


def classify_links(
    network: NetworkKeys, topology: Topology, seed: int = 0, follows_time: bool = True
) -> LinkKinds:
    """The seed picks the links and switches of a random share."""
    states = link_states(network, topology, seed, follows_time)
    usual = [_link_record(network, link.bandwidth or 0, link.latency) for link in topology.links]
    changed, kinds = _kinds_in_time(network, states)
    table = np.concatenate([np.array(usual, LinkKind.dtype), changed])
    kinds += len(usual)
    delay_ps = picoseconds(network.reroute_delay)
    is_noticed = _noticed(states, delay_ps)
    return LinkKinds(
        table,
        states.ports,
        kinds[0],
        kinds[table["ps_per_byte"][kinds].argmin(0), np.arange(len(states.ports))],
        _epochs(states, is_noticed, delay_ps),
        _steps(states, kinds, is_noticed, delay_ps),
        table["latency_ps"].min(),
    )


def _kinds_in_time(network: NetworkKeys, states: LinkStates) -> tuple[NDArray[np.void], Integers]:
    """The kinds of the changed ports, and each one's kind at each moment.

    Credits are in flight when a link changes, so it keeps its largest buffer throughout.
    """
    speeds, speed_of = np.unique(states.bandwidths + 1j * states.latencies_s, return_inverse=True)
    rows = [_link_record(network, speed.real, speed.imag) for speed in speeds.tolist()]
    records, speed_of = np.array(rows, LinkKind.dtype), speed_of.reshape(states.is_down.shape)
    roomiest = speed_of[records["buffer_bytes"][speed_of].argmax(0), np.arange(len(states.ports))]
    pairs, kinds = np.unique(speed_of * len(speeds) + roomiest, return_inverse=True)
    own, buffered = (records[numbers] for numbers in np.divmod(pairs, max(len(speeds), 1)))
    for name in ("buffer_bytes", "credit_batch_bytes"):
        own[name] = buffered[name]
    return own, kinds.reshape(speed_of.shape)


def _noticed(states: LinkStates, delay_ps: int) -> Flags:
    """Which failures the routes avoid: those from the start, and those that outlast the delay."""
    starts_ps = np.where(states.is_down, -UNLIMITED // 2, np.r_[states.times_ps[1:], 0][:, None])
    ends_ps = np.where(states.is_down, UNLIMITED // 2, states.times_ps[:, None])
    spans_ps = np.minimum.accumulate(ends_ps[::-1])[::-1] - np.maximum.accumulate(starts_ps)
    is_noticed: Flags = states.is_down & (spans_ps > delay_ps)
    return is_noticed


def _epochs(states: LinkStates, is_noticed: Flags, delay_ps: int) -> list[Epoch]:
    moments = 1 + np.flatnonzero(np.diff(is_noticed, axis=0).any(axis=1))
    starts_ps = [0, *(states.times_ps[moments] + delay_ps).tolist()]
    return list(map(Epoch, starts_ps, (states.ports[is_noticed[at]] for at in [0, *moments])))


def _steps(
    states: LinkStates, kinds: Integers, is_noticed: Flags, delay_ps: int
) -> NDArray[np.void]:
    times_ps = np.union1d(states.times_ps, states.times_ps[1:] + delay_ps)
    present, known = (
        np.searchsorted(states.times_ps[1:], times_ps - lag_ps, "right") for lag_ps in (0, delay_ps)
    )
    columns = {
        "link": kinds[present],
        "is_down": states.is_down[present],
        "is_avoided": is_noticed[known],
    }
    differences = [np.diff(column, axis=0) for column in columns.values()]
    moments, places = np.nonzero(np.any(differences, axis=0))
    steps = np.zeros(len(places), Step.dtype)
    steps["time_ps"], steps["port"] = times_ps[moments + 1], states.ports[places]
    for name, column in columns.items():
        steps[name] = column[moments + 1, places]
    return steps


def _link_record(
    network: NetworkKeys, bandwidth: float, latency_s: float
) -> tuple[float, int, int, int]:
    payload = payload_bytes(network)
    round_trip_bytes = round(2 * bandwidth * latency_s)
    # What is on the wire holds credits too, so the room for queueing comes on top of it.
    in_flight_bytes = round(round_trip_bytes * network._buffer_round_trips)
    buffer = network.buffer or DEFAULT_BUFFER_PACKETS * payload + in_flight_bytes
    if buffer < payload:
        raise InputError(f"network.buffer ({buffer} B) cannot hold one packet of {payload} B")
    buffer = min(buffer, LARGEST_BUFFER_BYTES)
    # Credits may be held back only as far as the buffer exceeds what a full link needs.
    batch = max(min(buffer // 4, buffer - round_trip_bytes - 2 * payload), 1)
    return ps_per_byte(bandwidth), max(picoseconds(latency_s), 1), buffer, batch


def least_queueing_bytes(links: NDArray[np.void]) -> float:
    """The least room that any buffer has for a queue, beyond the round trip of its link."""
    byte_ps = np.where(links["ps_per_byte"], links["ps_per_byte"], np.inf)
    return float((links["buffer_bytes"] - 2 * links["latency_ps"] / byte_ps).min())
