"""How `train` fidelity groups a message's packets, and what a train takes of a buffer."""

from typing import Any

from pdes.jit import inline

TRAINS_IN_A_BUFFER = 4
FEWEST_PACKETS = 4
MOST_TRAINS = 18
SMALLEST_COST_BYTES = 32


@inline
def packets_per_train(packets: int) -> int:
    trains = min(max(packets // FEWEST_PACKETS, 1), MOST_TRAINS)
    return (packets + trains - 1) // trains


@inline
def credit_cost(unit_bytes: int, payload_bytes: int, buffer_bytes: int) -> int:
    """A packet takes its bytes. A buffer stretches to hold a few trains, however long they are."""
    if unit_bytes <= payload_bytes:
        return min(max(unit_bytes, SMALLEST_COST_BYTES), payload_bytes)
    return min(unit_bytes, buffer_bytes // TRAINS_IN_A_BUFFER)


@inline
def stays_whole(port: Any, packet: Any, now_ps: int) -> bool:
    """A message to a neighbour, over a link that nothing else is using, gains nothing from cuts."""
    alone = port.free_ps <= now_ps and port.waiting == 0 and not port.forwards
    return port.peer == packet.target and alone
