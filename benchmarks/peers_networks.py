"""The ideal networks of the comparison, each in the terms of every simulator that runs it."""

import itertools
import struct
from dataclasses import dataclass, field
from typing import Any

LATENCY_NS = 100
TORUS_BANDWIDTH = 175e6
SWITCHED_BANDWIDTH = 12.5e9
GIB = 2**30  # CODES takes bandwidths in GiB/s


@dataclass(frozen=True)
class Network:
    nodes: int
    bandwidth: float
    packet_bytes: int
    # The topology's keys in a machine file.
    pdes: dict[str, Any]
    # Repetitions of a group of logical processes, what one group holds, and their parameters.
    codes_groups: dict[str, int]
    codes_parameters: dict[str, Any]
    codes_files: dict[str, bytes] = field(default_factory=dict)
    # The attributes of a <cluster>.
    simgrid: str = ""
    # Links that a typical message crosses, for LogGOPSim's single latency.
    typical_hops: int = 1

    def machine(self) -> dict[str, Any]:
        link = {"bandwidth": f"{self.bandwidth:.0f} B/s", "latency": f"{LATENCY_NS} ns"}
        return {
            "node": {"ranks": 1, "flops": "1 Gflop/s"},
            "network": {**self.pdes, "link": link, "packet": {"payload": self.packet_bytes}},
            "mpi": {"collectives": {"allreduce": "recursive-doubling", "alltoall": "pairwise"}},
        }

    def simgrid_platform(self) -> str:
        return (
            "<?xml version='1.0'?>\n"
            '<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">\n'
            '<platform version="4.1">\n'
            f'<cluster id="all" prefix="node" suffix="" radical="0-{self.nodes - 1}" speed="1Gf"'
            f' bw="{self.bandwidth:.0f}Bps" lat="{LATENCY_NS}ns" sharing_policy="SPLITDUPLEX"'
            f" {self.simgrid}/>\n"
            "</platform>\n"
        )

    def codes_configuration(self) -> str:
        models = [
            f'"{name.removeprefix("modelnet_")}"'
            for name in self.codes_groups
            if name.startswith("modelnet_")
        ]
        parameters = {
            "message_size": 768,  # of an event, not of an MPI message
            "modelnet_scheduler": "fcfs",
            "packet_size": self.packet_bytes,
            "chunk_size": self.packet_bytes,
            **self.codes_parameters,
        }

        def settings(values: dict[str, Any]) -> str:
            return "".join(f'{key}="{value}";\n' for key, value in values.items())

        return (
            f"LPGROUPS\n{{\nMODELNET_GRP\n{{\n{settings(self.codes_groups)}}}\n}}\n"
            f"PARAMS\n{{\nmodelnet_order=({','.join(models)});\n{settings(parameters)}}}\n"
        )


def torus(edge: int) -> Network:
    shape = f"{edge},{edge},{edge}"
    return Network(
        nodes=edge**3,
        bandwidth=TORUS_BANDWIDTH,
        packet_bytes=256,
        pdes={"topology": "torus", "shape": [edge] * 3, "routing": "dimension-order"},
        codes_groups={"repetitions": edge**3, "nw-lp": 1, "modelnet_torus": 1},
        codes_parameters={
            "n_dims": 3,
            "dim_length": shape,
            "link_bandwidth": TORUS_BANDWIDTH / GIB,
            "buffer_size": 8192,
        },
        simgrid=f'topology="TORUS" topo_parameters="{shape}"',
    )


def fat_tree(leaves: int, routing: str = "d-mod-k") -> Network:
    """Two levels with full bisection, and as many nodes on a leaf as there are leaves."""
    return Network(
        nodes=leaves**2,
        bandwidth=SWITCHED_BANDWIDTH,
        packet_bytes=4096,
        pdes={"topology": "fat-tree", "down": [leaves] * 2, "up": [1, leaves], "routing": routing},
        codes_groups={
            "repetitions": leaves,
            "nw-lp": leaves,
            "modelnet_fattree": leaves,
            "fattree_switch": 2,
        },
        codes_parameters={
            "num_levels": 2,
            "switch_count": leaves,
            "switch_radix": 2 * leaves,
            "routing": "adaptive",  # its static routing needs forwarding tables from OpenSM
            "router_delay": LATENCY_NS,
            **dict.fromkeys(["vc_size", "cn_vc_size"], 8 * 4096),
            **dict.fromkeys(["link_bandwidth", "cn_bandwidth"], SWITCHED_BANDWIDTH / GIB),
        },
        simgrid=f'topology="FAT_TREE" topo_parameters="2;{leaves},{leaves};1,{leaves};1,1"',
        typical_hops=4,
    )


def dragonfly(width: int) -> Network:
    """A balanced dragonfly: a switch has `width` nodes and `width` global links."""
    switches = 2 * width
    groups = switches * width + 1

    def gateway(group: int, other: int) -> int:
        return group * switches + ((other - group) % groups - 1) // width

    local_links = [(a, b, 0) for a, b in itertools.permutations(range(switches), 2)]
    global_links = [
        (gateway(a, b), gateway(b, a)) for a, b in itertools.permutations(range(groups), 2)
    ]
    kinds = ["local", "global", "cn"]
    return Network(
        nodes=groups * switches * width,
        bandwidth=SWITCHED_BANDWIDTH,
        packet_bytes=4096,
        pdes={
            "topology": "dragonfly",
            "groups": groups,
            "switches_per_group": switches,
            "nics_per_switch": width,
            "links_between_groups": 1,
            "routing": "minimal",
        },
        codes_groups={
            "repetitions": groups * switches,
            "nw-lp": width,
            "modelnet_dragonfly_dally": width,
            "modelnet_dragonfly_dally_router": 1,
        },
        codes_parameters={
            "num_groups": groups,
            "num_routers": switches,
            "num_cns_per_router": width,
            "num_global_channels": width,
            "routing": "minimal",
            "router_delay": LATENCY_NS,
            "intra-group-connections": "local-links",
            "inter-group-connections": "global-links",
            **{f"{kind}_vc_size": 8 * 4096 for kind in kinds},
            **{f"{kind}_bandwidth": SWITCHED_BANDWIDTH / GIB for kind in kinds},
        },
        codes_files={
            "local-links": b"".join(struct.pack("3i", *link) for link in local_links),
            "global-links": b"".join(struct.pack("2i", *link) for link in global_links),
        },
    )
