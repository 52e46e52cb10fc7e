"""The queue lengths at which an Ethernet switch marks, pauses and trims.

RoCE's defaults are those of the ns-3 model published with HPCC, and Ultra Ethernet's are htsim's.
Both are given for 100 Gb/s, and grow with a link's speed. On a slow or a short link they never fall
below a few packets.
"""

import numpy as np
from numpy.typing import NDArray

from pdes.common.records import Record
from pdes.common.time import PS_PER_SECOND, picoseconds, ps_per_byte
from pdes.errors import InputError
from pdes.network.keys import NetworkKeys
from pdes.network.link_kinds import payload_bytes
from pdes.network.topology import GLOBAL_LINK, LINK, SWITCH_LINK, Topology

REFERENCE_BYTES_PER_PS = 100e9 / 8 / PS_PER_SECOND
ROCE_MARK_ALWAYS_BYTES, ROCE_BUFFER_BYTES = 1_600_000, 32 << 20
FEWEST_QUEUE_PACKETS, FEWEST_BUFFER_PACKETS = 16, 1024
LARGEST_QUEUE_BYTES = 1 << 30  # a queue's length has 31 bits


class Thresholds(Record):
    mark_above_bytes: float
    mark_always_bytes: float
    mark_chance: float
    queue_bytes: float
    booking_ps: float  # a unit with a shorter wait is booked on the link
    share: float
    pause_at_bytes: float
    headroom_bytes: float


def packet_bytes(network: NetworkKeys) -> int:
    return payload_bytes(network) + network.packet.header


def longest_round_trip_ps(network: NetworkKeys, topology: Topology) -> int:
    """Of a packet and its acknowledgement on an empty network, by the longest minimal route."""
    latencies_ps = [picoseconds(link.latency) for link in topology.links]
    hops = topology.diameter()
    node_links = hops if topology.direct else min(hops, 2)
    global_links = min(hops - node_links, int((topology.link_class == GLOBAL_LINK).any()))
    way_ps = (
        node_links * latencies_ps[LINK]
        + global_links * latencies_ps[GLOBAL_LINK]
        + (hops - node_links - global_links) * latencies_ps[SWITCH_LINK]
    )
    return max(2 * way_ps + round(packet_bytes(network) * ps_per_byte(network.link.bandwidth)), 1)


def shared_buffer_bytes(network: NetworkKeys) -> int:
    speed = 1 / ps_per_byte(network.link.bandwidth) / REFERENCE_BYTES_PER_PS
    usual = max(ROCE_BUFFER_BYTES * speed, FEWEST_BUFFER_PACKETS * packet_bytes(network))
    return int(min(network.transport.pfc.buffer or usual, LARGEST_QUEUE_BYTES))


def find_thresholds(
    network: NetworkKeys, topology: Topology, links: NDArray[np.void], train_length: int = 1
) -> NDArray[np.void]:
    """For each kind of link."""
    keys, table = network.transport, np.zeros(len(links), Thresholds.dtype)
    bytes_per_ps = 1 / links["ps_per_byte"]
    least_bytes = FEWEST_QUEUE_PACKETS * packet_bytes(network)
    if keys.kind == "roce":
        always = ROCE_MARK_ALWAYS_BYTES * bytes_per_ps / REFERENCE_BYTES_PER_PS
        always, chance = np.maximum(always, least_bytes), 0.2
        wire_bytes = bytes_per_ps * links["latency_ps"]
        lossless_bytes = 2 * wire_bytes + 2 * train_length * packet_bytes(network)
        table["headroom_bytes"] = _given(
            keys.pfc.headroom, np.maximum(3 * wire_bytes, lossless_bytes)
        )
        table["share"] = keys.pfc.share * bytes_per_ps / bytes_per_ps[LINK]
        table["pause_at_bytes"] = keys.pfc.pause_at or 0
    else:
        usual = np.maximum(bytes_per_ps * longest_round_trip_ps(network, topology), least_bytes)
        table["queue_bytes"] = np.minimum(_given(keys.queue, usual), LARGEST_QUEUE_BYTES)
        always, chance = 0.8 * table["queue_bytes"], 1.0
    # If only one of the two thresholds is given, the other's default follows it.
    always = _given(keys.ecn.always_above, np.maximum(always, keys.ecn.above or 0))
    table["mark_always_bytes"] = always
    table["mark_above_bytes"] = _given(keys.ecn.above, always / 4)
    table["mark_chance"] = chance if keys.ecn.probability is None else keys.ecn.probability
    if (table["mark_above_bytes"] > always).any():
        raise InputError("network.transport.ecn.above is more than its always_above")
    short_bytes = np.minimum(table["mark_above_bytes"], table["queue_bytes"] / 2)
    table["booking_ps"] = short_bytes / bytes_per_ps
    return table


def _given(size_bytes: int | None, usual: NDArray[np.float64]) -> NDArray[np.float64]:
    return usual if size_bytes is None else np.full(len(usual), float(size_bytes))
