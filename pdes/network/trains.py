"""How `train` fidelity stands in for packets. docs/fidelity.md gives the errors of these rules.

A buffer is stretched to hold a few trains, however long they are. The rules below also undo what
that stretch would otherwise do to long links, to routing and to small messages.
"""

from typing import Any

from pdes.jit import inline
from pdes.network.clocks import whole_ps

TRAINS_IN_A_BUFFER = 4
FEWEST_PACKETS = 4
MOST_TRAINS = 18
# An adaptive rule needs many more decisions before it has spread a message over its routes.
MOST_ADAPTIVE_TRAINS = 60
# Messages that leave together spread the load between them, and so share this many.
ADAPTIVE_TRAINS_OF_A_NIC, FEWEST_ADAPTIVE_TRAINS = 240, 2
SMALLEST_COST_BYTES = 32
# Flows that compete for a port fill the buffers by which they come in.
BUFFERS_IN_A_QUEUE = 2.5


@inline
def packets_per_train(net: Any, packets: int, size_bytes: int, has_choice: bool) -> int:
    most = MOST_ADAPTIVE_TRAINS if has_choice else MOST_TRAINS
    if not net.single_path:
        most = min(most, _share_of_trains(net, size_bytes))
    trains = min(max(packets // FEWEST_PACKETS, 1), most)
    return (packets + trains - 1) // trains


@inline
def _share_of_trains(net: Any, size_bytes: int) -> int:
    share = size_bytes / max(net.outflows[net.lp].size_bytes, size_bytes)
    trains = int(share * ADAPTIVE_TRAINS_OF_A_NIC * (1 if net.direct else net.nics))
    return max(trains, FEWEST_ADAPTIVE_TRAINS)


@inline
def _stretch_bytes(net: Any, unit_bytes: int) -> int:
    """How much larger a buffer is for trains of this size than for packets."""
    # With only four, a large adaptive torus under load jams where its packets would flow.
    trains = TRAINS_IN_A_BUFFER + (net.direct & (1 - net.single_path))
    return trains * (unit_bytes - net.payload_bytes)


@inline
def credit_cost(net: Any, unit_bytes: int, buffer_bytes: int) -> int:
    """A packet takes its bytes, and a train its share of the stretched buffer."""
    if unit_bytes <= net.payload_bytes:
        return min(max(unit_bytes, SMALLEST_COST_BYTES), net.payload_bytes)
    share = unit_bytes / (buffer_bytes + _stretch_bytes(net, unit_bytes))
    return int(share * buffer_bytes)


@inline
def credit_limited_ps(net: Any, link: Any, busy_ps: int) -> int:
    """A train's time on a link that carries no more than its real buffers in a round trip."""
    if link.credit_batch_bytes > 1:  # the buffer has room to spare
        return busy_ps
    packet_ps = (net.payload_bytes + net.header_bytes) * link.ps_per_byte
    # An adaptive torus also fills its escape channel.
    channels = 2 if net.direct and not net.single_path else 1
    window_ps = channels * (link.buffer_bytes // net.payload_bytes) * packet_ps
    if window_ps == 0:
        return busy_ps
    return max(busy_ps, whole_ps(busy_ps * ((2 * link.latency_ps + packet_ps) / window_ps)))


@inline
def displaced_bytes(net: Any, port: Any, used_credits: int) -> float:
    """What the stretched buffer beyond a port holds that packets would have left waiting here."""
    link = net.links[port.link]
    if not net.direct:
        # A lone flow's own credits must not drive it off its route, which may be a longer one.
        used_credits = max(used_credits - link.buffer_bytes + 2 * link.credit_batch_bytes, 0)
    stretch_bytes = _stretch_bytes(net, port.train_packets * net.payload_bytes)
    return stretch_bytes * used_credits / link.buffer_bytes


@inline
def queue_ahead_bytes(net: Any, port: Any) -> int:
    """What a lone packet would find ahead of it where trains in transit are waiting.

    Under adaptive routing one waiting train is a chance meeting, which packets would soon steer
    round. Any other wait stands for a lasting queue.
    """
    if port.trains_waiting < (1 if net.single_path else 2):
        return 0
    return min(int(BUFFERS_IN_A_QUEUE * net.links[port.link].buffer_bytes), port.waiting_bytes)


@inline
def stays_whole(port: Any, packet: Any, now_ps: int) -> bool:
    """A message to a neighbour, over a link that nothing else is using, gains nothing from cuts."""
    alone = port.free_ps <= now_ps and port.waiting == 0 and not port.forwards
    return port.peer == packet.target and alone
