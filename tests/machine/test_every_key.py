"""Each key of a machine file changes a suitable run, or is refused. A new key needs a case."""

from functools import cache

import pytest

import pdes
from pdes.machine.complaints import all_keys
from pdes.machine.notices import machine_notices

LINK = {"bandwidth": "10 GB/s", "latency": "100 ns"}
NODE = {"ranks": 4, "sockets": 2, "flops": "1 Tflop/s", "memory_bandwidth": "100 GB/s"}
TREE = {"topology": "fat-tree", "down": [2, 4], "up": [1, 2]}
CHOICE, PROTOCOL = "mpi.collectives.allreduce.0", "mpi.protocols.0"


def machine(network=TREE, node=None, **mpi):
    network = {"link": LINK, "packet": {"payload": "1 KiB"}} | network
    return {"node": NODE | (node or {}), "network": network, "mpi": {"eager_limit": 4096} | mpi}


def on_gpus(**keys):
    return {"gpus": {"count": 4, "host_link": LINK, "nic_link": LINK} | keys}


def choosing(algorithm, node=None, **keys):
    network = TREE | {"offload": {"tree": {"latency": "1 us", "bandwidth": "1 TB/s"}}}
    return machine(network, node, collectives={"allreduce": [{"algorithm": algorithm} | keys]})


def carrying(kind, **keys):
    return machine(TREE | {"transport": {"kind": kind} | keys})


DRAGONFLY = {"groups": 3, "switches_per_group": 2, "nics_per_switch": 2, "links_between_groups": 1}
DRAGONFLY_PLUS = {"groups": 3, "leaves_per_group": 2, "nics_per_switch": 2}
TORUS = {"topology": "torus", "shape": [4, 2]}
CACHED = {"caches": [{"size": "1 MiB", "bandwidth": "1 GB/s"}]}
MACHINES = {
    "plain": machine(),
    "gpus": machine(node=on_gpus()),
    "cached": machine(
        node=CACHED | on_gpus(flops="1 Gflop/s", memory_bandwidth="1 MB/s", **CACHED)
    ),
    "matrix": machine(node=on_gpus(matrix={"flops": {"bf16": "1 Tflop/s"}})),
    "switch": machine(node=on_gpus(switch=LINK)),
    "links": machine(node=on_gpus(links=[{"between": [0, 1]} | LINK])),
    "noisy": machine(node={"noise": {"interval": "1 us", "duration": "1 us"}}),
    "slow": machine(node={"slow": [{"nodes": [0], "factor": 9}]}),
    "protocol": machine(node=on_gpus(), protocols=[{"latency": "1 us"}]),
    "choice": choosing("ring", on_gpus(memory_bandwidth="1 GB/s")),
    "offload": choosing("tree"),
    "nccl": choosing("nccl", on_gpus(switch=LINK)),
    "roce": carrying("roce", ecn={"above": 2000, "always_above": 20_000, "probability": 0.5}),
    "pfc": carrying("roce", congestion_control="none", pfc={"buffer": 100_000}),
    "ultra": carrying("ultra-ethernet"),
    "classes": machine(TREE | {"traffic_classes": [{"calls": ["alltoall"]}]}),
    "torus": machine(TORUS),
    "parts": machine(TORUS | {"shape": [8, 8], "partitions": [{"shape": [4, 2]}]}),
    "line": machine(TORUS | {"shape": [8, 2], "partitions": [{"shape": [6]}]}),
    "direct": machine(
        protocols=[{"latency": "1 us"}], collectives={"allreduce": [{"algorithm": "ring"}]}
    ),
    "radix": machine({"topology": "fat-tree", "nodes": 8, "radix": 4}),
    "rails": machine(TREE | {"down": [4, 4], "nic": {"count": 2}}),
    "dragonfly": machine(DRAGONFLY | {"topology": "dragonfly", "routing": "ugal"}),
    "dragonfly+": machine(DRAGONFLY_PLUS | {"topology": "dragonfly-plus"}),
    "slim fly": machine({"topology": "slim-fly", "q": 3, "nics_per_switch": 1}),
    "changed": machine(
        TORUS | {"changed_links": [{"between": ["node 0", "node 1"], "latency": "1us"}]}
    ),
    "failing": machine(
        TORUS | {"changed_links": [{"between": [0, 1], "failed": True, "at": "1ns"}]}
    ),
    **{
        f"by {key}": machine(TREE | {"changed_links": [{key: value, "latency": "1 us"}]})
        for key, value in dict(switch="node 0", share_of_links=0, share_of_switches=0).items()
    },
}


def under(section, base, **values):
    return {f"{section}.{key}": (base, value) for key, value in values.items()}


def link(key, base):
    return under(key, base, bandwidth="100 MB/s", latency="3 us")


COSTS = dict.fromkeys(["send_overhead", "receive_overhead", "latency"], "2 us")
COSTS |= dict.fromkeys(["bandwidth", "copy_bandwidth"], "100 MB/s")
SLOW = "100 MB/s"
# Each key, with the machine on which it is changed and its new value.
CHANGES = {
    **under("node", "plain", ranks=2, flops="1 Gflop/s", memory_bandwidth=SLOW, sockets=4),
    **link("node.socket_link", "plain"),
    **under("node.gpus", "gpus", count=2, flops="1 Gflop/s", memory_bandwidth=SLOW, launch="1 us"),
    **under("node.gpus", "cached", synchronise="1 us", threads=10_000),
    **under("node.gpus.matrix", "matrix", flops={"bf16": "1 Gflop/s"}, efficiency=0.5),
    **under("node.gpus.matrix", "matrix", half_outputs=1000, half_depth=100),
    **under("node.gpus.caches.0", "cached", size="1 KiB", bandwidth="1 MB/s"),
    **under("node.caches.0", "cached", size="1 KiB", bandwidth="1 MB/s"),
    "apps": ("plain", {"everything": {"flops": 1e9}}),
    **link("node.gpus.host_link", "gpus"),
    **link("node.gpus.nic_link", "gpus"),
    **link("node.gpus.switch", "switch"),
    **link("node.gpus.links.0", "links"),
    **under("node.gpus.links.0", "links", between=[1, 2, 3]),
    **under("node.noise", "noisy", interval="5 us", duration="5 us"),
    **under("node", "plain", speed_spread=0.1),
    **under("node.slow.0", "slow", nodes=[1], factor=3),
    **under("network", "torus", topology="mesh", routing="adaptive", shape=[8], wrap=False),
    **under("network", "torus", buffer="1 KiB", transit_first=True),
    **under("network", "plain", arbiter="age"),
    **under("network.transport", "roce", kind="credits", congestion_control="nscc"),
    **under("network.transport", "roce", parameters={"least_rate": 0.9}),
    **under("network.transport.ecn", "roce", above=19_999, always_above=3000, probability=1),
    **under("network.transport.pfc", "pfc", buffer=20_000, share=1, pause_at=2000),
    **under("network.transport.pfc", "pfc", resume_gap=9000, headroom=0),
    **under("network.transport", "ultra", queue=3000, paths=1, recycle_paths=False),
    **under("network.traffic_classes.0", "classes", jobs=["other"], calls=["barrier"]),
    **under("network.traffic_classes.0", "classes", priority=-1, weight=0.01),
    **link("network.link", "plain"),
    **link("network.switch_link", "plain"),
    **link("network.global_link", "dragonfly"),
    **under("network.packet", "plain", payload=256, header=64, granule=512, minimum=512),
    **under("network.nic", "plain", injection=SLOW, ejection=SLOW, message_gap="5 us"),
    **under("network.nic", "dragonfly", count=2),
    **under("network.nic", "rails", stripe_from="2 KiB"),
    **link("network.changed_links.0", "changed"),
    **under("network.changed_links.0", "changed", between=["node 2", "node 3"], failed=True),
    **under("network.changed_links.0", "changed", at="1 s", until="1 ns"),
    **under("network.changed_links.0", "by switch", switch="switch 0.0"),
    **under("network.changed_links.0", "by share_of_links", share_of_links=1),
    **under("network.changed_links.0", "by share_of_switches", share_of_switches=1),
    **under("network", "failing", reroute_delay="1 s"),
    **link("network.offload.tree", "offload"),
    **under("network.offload.tree", "offload", overhead="1 us", arity=8),
    **under("network.partitions.0", "parts", shape=[8, 1], wrap=False),
    **under("network", "plain", down=[4, 2], up=[1, 1]),
    **under("network", "rails", rail_optimised=True),
    **under("network", "radix", radix=8, taper=3),
    **under("network", "dragonfly", groups=4, switches_per_group=3, nics_per_switch=3),
    **under("network", "dragonfly", links_between_groups=2, parameters={"bias_ns": 1e6}),
    **under("network", "dragonfly+", leaves_per_group=1, spines_per_group=1),
    **under("network", "slim fly", q=5),
    **under("mpi", "plain", **COSTS, eager_limit=0, reduce_bandwidth=SLOW, pack_bandwidth=SLOW),
    **under("mpi", "plain", collective_overhead="1 us", library="open-mpi"),
    **under("mpi", "gpus", gpu_aware=False),
    **under("mpi", "plain", asynchronous_progress=False),
    **under(PROTOCOL, "protocol", **COSTS, path="node", buffer="gpu", calls=["collective"]),
    **under(PROTOCOL, "protocol", from_size=100, up_to=100, rendezvous=True),
    **under(CHOICE, "choice", algorithm="binomial", up_to=100, total_up_to=100, min_ranks=99),
    **under(CHOICE, "choice", max_ranks=2, power_of_two=True, world_only=True, one_node=True),
    **under(CHOICE, "choice", buffer="gpu", forms=["non-blocking"], two_level=True, fused=True),
    **under(CHOICE, "choice", overhead="1 us", overhead_per_rank="1 us", bandwidth=SLOW),
    **under(CHOICE, "offload", on_network=True),
    **under(CHOICE, "nccl", offload="tree", nccl_protocols=["simple"]),
    **under(CHOICE, "direct", direct=True, message_overhead="1 us"),
    **under("network.partitions.0", "line", folded=True),
}
REFUSED = {
    "version": ("plain", 99),
    **under(CHOICE, "choice", channels_per_nic=4),  # tests/mpi/test_nccl.py has its effect
    **under("network", "radix", nodes=2),
    **under("network", "plain", file="cables.txt"),
}
NOTICED = under("node", "plain", memory="1 KiB") | under("node.gpus", "gpus", memory="1 KiB")
DESCRIPTIVE = {"name", "description", "validation"}
DESCRIPTIVE |= {"node.processor"}  # only a recording reads it, and the tests of jitter cover that
DESCRIPTIVE |= {f"fits.{key}" for key in ("ranks", "scatter", "parameters", "covariance")}
# These change only the bill of materials, which has tests of its own.
DESCRIPTIVE |= {
    ".".join(key)
    for key in all_keys()
    if key[0] in ("prices", "floor") and key[1:] not in [(), ("speeds",)]
}


def everything(job, flops=1e6):
    job.compute(job.matrix_rates("bf16").product_s(64, 64, 64))
    for gpu in (False, True)[: 1 + job.on_gpu]:
        job.memory(1 << 20, gpu=gpu)
        job.compute(flops=flops * (1 + job.rank), bytes=1e5, gpu=gpu)
        job.compute(bytes=1e5, working_set=1e5, threads=1000, gpu=gpu)
        job.copy(1000 * gpu, to="gpu") if gpu else None
        for shift, size in ((1, 8), (2, 20_000), (9, 20_000)):
            peers = [(job.rank + shift) % job.ranks, (job.rank - shift) % job.ranks]
            job.exchange(peers, size, gpu=gpu, pack=True)
        job.alltoall(3000, gpu=gpu)
        job.allreduce(20_000, gpu=gpu)
        job.allreduce(100_000, gpu=gpu, comm=job.split(job.rank // job.ranks_per_node))


def outcome(base, overrides=None):
    options = {"nodes": 6, "fidelity": "packet", "workers": 1, "overrides": overrides}
    result = pdes.simulate(MACHINES[base], everything, **options)
    return result.details.finish_s.tolist(), result.notices


unchanged = cache(outcome)


def test_every_key_has_a_case():
    keys = {".".join(path) for path in all_keys()}
    leaves = {key for key in keys if not any(other.startswith(f"{key}.") for other in keys)}
    cases = {*CHANGES, *REFUSED, *NOTICED, *DESCRIPTIVE}
    names = ("0", "tree", "allreduce")
    assert {".".join(s for s in key.split(".") if s not in names) for key in cases} == leaves


@pytest.mark.parametrize("key", CHANGES)
def test_a_key_changes_a_run(key):
    base, value = CHANGES[key]
    assert outcome(base, {key: value})[0] != unchanged(base)[0]


@pytest.mark.parametrize("key", REFUSED)
def test_a_key_is_refused(key):
    base, value = REFUSED[key]
    with pytest.raises(pdes.InputError):
        outcome(base, {key: value})


@pytest.mark.parametrize("key", NOTICED)
def test_too_little_memory_is_noticed(key):
    base, value = NOTICED[key]
    assert "would not fit" in " ".join(outcome(base, {key: value})[1])


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("summit", "network.nic.injection (12.3 GB/s"),
        ("taihulight", "mpi.bandwidth (6 GB/s"),
        ("gpu-cluster", "node.gpus.host_link.bandwidth (13 GB/s"),
        ("frontier", "node.gpus.nic_link.bandwidth (25 GB/s"),
        ("dgx-h100", "mpi.protocols.2.bandwidth (36 GB/s"),
    ],
)
def test_a_run_says_which_limit_binds_a_faster_link(name, limit):
    faster = {"network.link.bandwidth": "400 Gb/s"}
    result = pdes.simulate(name, "halo", nodes=2, overrides=faster, fidelity="analytic", workers=1)
    assert limit in " ".join(result.notices)


def test_nothing_is_said_if_the_links_bind():
    assert not any("binds" in text for text in machine_notices(pdes.load_machine("fat-tree")))
