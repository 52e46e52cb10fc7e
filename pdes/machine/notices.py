"""What a run should say about its machine: costs that are left out, and limits that bind."""

import math

from pdes.common.units import format_bandwidth
from pdes.machine.schema import Machine

Limit = tuple[str, float | None, float, str]  # its key and value, the links' rate, what it is on


def machine_notices(machine: Machine) -> list[str]:
    """What the machine leaves out, what is assumed instead, and which limits bind."""
    network, mpi = machine.network, machine.mpi

    def is_left_out(cost: str) -> bool:
        return not any(getattr(part, cost, None) for part in (mpi, *mpi.protocols))

    costs = {
        "network.link.latency": not network.link.latency,
        "mpi.send_overhead": is_left_out("send_overhead"),
        "mpi.receive_overhead": is_left_out("receive_overhead"),
    }
    limits = {
        "network.link.bandwidth": network.link.bandwidth is None,
        "node.flops": machine.node.flops is None,
        "node.memory_bandwidth": machine.node.memory_bandwidth is None,
        "mpi.reduce_bandwidth": mpi.reduce_bandwidth is None,
    }
    notices = []
    for keys, assumption in ((costs, "zero"), (limits, "unlimited")):
        if missing := [key for key, is_missing in keys.items() if is_missing]:
            notices.append(
                f"Left out of the machine, so taken as {assumption}: {', '.join(missing)}."
            )
    if mpi.eager_limit is None and is_left_out("rendezvous"):
        notices.append("Every send is eager, because the machine sets no mpi.eager_limit.")
    return notices + _binding_limits(machine)


def _binding_limits(machine: Machine) -> list[str]:
    """A notice of the limits that are tighter than `network.link.bandwidth`, if there are any."""
    network, link = machine.network, machine.network.link.bandwidth
    if link is None:
        return []
    node_rate = link * network.nic.count
    limits: list[Limit] = [
        ("network.nic.injection", network.nic.injection, node_rate, "a node"),
        ("network.nic.ejection", network.nic.ejection, node_rate, "a node"),
    ]
    # A limit above the node's own never binds, so it is not listed.
    link = min(link, network.nic.injection or math.inf, network.nic.ejection or math.inf)
    limits += _software_limits(machine, link) + _gpu_limits(machine, link)
    for key in ("switch_link", "global_link"):
        if (inner := getattr(network, key, None)) is not None:
            limits.append((f"network.{key}.bandwidth", inner.bandwidth, link, "such links"))
    binding = [
        f"{key} ({format_bandwidth(value)} for {scope})"
        for key, value, rate, scope in limits
        if value and value < rate
    ]
    if not binding:
        return []
    return [f"A faster network.link gains nothing where a lower limit binds: {', '.join(binding)}."]


def _software_limits(machine: Machine, link: float) -> list[Limit]:
    """The limits on a rank's largest messages between nodes."""
    mpi, limits = machine.mpi, []
    for name in ("bandwidth", "copy_bandwidth"):
        limits.append((f"mpi.{name}", getattr(mpi, name), link, "a rank"))
        for index, entry in enumerate(mpi.protocols):
            value = getattr(entry, name)
            if value and entry.path in (None, "network") and entry.up_to is None:
                is_general = not entry.calls and not entry.buffer
                if is_general:
                    limits = [limit for limit in limits if not limit[0].endswith(f".{name}")]
                scope = "a rank" if is_general else "some of a rank's messages"
                limits.append((f"mpi.protocols.{index}.{name}", value, link, scope))
    return limits


def _gpu_limits(machine: Machine, link: float) -> list[Limit]:
    if not machine.node.gpus:
        return []
    key = "nic_link" if machine.mpi.gpu_aware else "host_link"
    bandwidth = getattr(machine.node.gpus, key).bandwidth
    return [(f"node.gpus.{key}.bandwidth", bandwidth, link, "a GPU")]
