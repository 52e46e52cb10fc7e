"""What a run should say about its transport."""

from pdes.common.names import nearest
from pdes.network.keys import NetworkKeys
from pdes.network.routing import find_routing
from pdes.network.topology import Topology

USED_BY = {
    "ecn": ("roce", "ultra-ethernet"),
    "pfc": ("roce",),
    "queue": ("ultra-ethernet",),
    "paths": ("ultra-ethernet",),
    "recycle_paths": ("ultra-ethernet",),
}


def transport_notices(network: NetworkKeys, topology: Topology, fidelity: str) -> list[str]:
    if fidelity == "analytic" and network.has_transport():
        return ["Analytic fidelity has no transport, no traffic classes and no arbiter."]
    keys = network.transport
    given = keys.model_dump(exclude_defaults=True)
    unused = [
        f"transport.{key}" for key in USED_BY if key in given and keys.kind not in USED_BY[key]
    ]
    unused += ["transport.parameters"] if keys.parameters and keys.control_name() == "none" else []
    unused += ["buffer"] if network.buffer and keys.kind in USED_BY["ecn"] else []
    notices = [f"network.{key} does nothing under this transport, {keys.kind}." for key in unused]
    if keys.kind == "roce" and not (routing := find_routing(network, topology)).keeps_order:
        notices.append(
            f"Under {routing.name} routing packets overtake each other. The NICs are taken to "
            "place them out of order, and not to go back N."
        )
    return notices


def idle_class_notices(network: NetworkKeys, job_names: list[str]) -> list[str]:
    return [
        f"network.traffic_classes names the job {name}, which is not running."
        f"{nearest(name, job_names)}"
        for one in network.traffic_classes
        for name in one.jobs
        if name not in job_names
    ]
