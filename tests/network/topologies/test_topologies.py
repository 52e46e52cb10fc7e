"""Wiring, and the routes that each rule takes on an idle or a randomly busy network."""

import itertools
import pickle

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, shortest_path

from pdes import InputError, load_machine
from pdes.engine.core import Present
from pdes.jit import call_hook, entry, hook
from pdes.network.building import build_topology
from pdes.network.events import Packet
from pdes.network.port_choice import Switched, install_rule
from pdes.network.routing import RULE_ARGUMENTS, find_routing
from pdes.network.rule_helpers import divide, divisor
from pdes.network.topology import MAX_PORTS

LATENCIES_PS = np.array([1, 100, 10_000])


def machine(topology, nics=1, **keys):
    link = {"bandwidth": "1 GB/s"}
    return load_machine(
        {"network": dict(topology=topology, link=link, nic={"count": nics}, **keys)}
    )


def dragonfly(groups, switches, switch_nics, links, **keys):
    sizes = dict(switches_per_group=switches, nics_per_switch=switch_nics, groups=groups)
    return dict(topology="dragonfly", links_between_groups=links, **sizes, **keys)


def dragonfly_plus(groups, leaves, spines, links, **keys):
    sizes = dict(leaves_per_group=leaves, spines_per_group=spines, groups=groups, nics_per_switch=2)
    return dict(topology="dragonfly-plus", links_between_groups=links, **sizes, **keys)


def edges(pairs):
    return "\n".join(f"{a} {b}" for a, b in pairs)


RANDOM = np.random.default_rng(0).permuted(np.tile(np.arange(24), (2, 1)), axis=1)
NETWORKS = {
    "torus": dict(topology="torus", shape=[6, 5, 2]),
    "part-wrapped": dict(topology="torus", shape=[4, 1, 7], wrap=[False, True, True]),
    "mesh": dict(topology="mesh", shape=[5, 4]),
    "tree": dict(topology="fat-tree", down=[4, 3, 4], up=[1, 2, 3]),
    "one switch": dict(topology="fat-tree", down=[5], up=[1]),
    "part-fitted": dict(topology="fat-tree", down=[4, 3, 4], up=[1, 4, 3], nodes=13, nics=2),
    "rails": dict(topology="fat-tree", down=[3, 2, 3], up=[2, 3, 2], nics=2),
    "rail-optimised": dict(
        topology="fat-tree", down=[3, 12], up=[1, 3], nics=4, rail_optimised=True
    ),
    "tree by radix": dict(topology="fat-tree", nodes=70, radix=6, taper=2),
    "dragonfly": dragonfly(9, 4, 2, 1),
    "dragonfly, many links": dragonfly(3, 3, 2, 7),
    "dragonfly, part-fitted": dragonfly(4, 5, 3, 2, nics=2, nodes=27),
    "one group": dragonfly(1, 4, 2, 1),
    "dragonfly by radix": dict(topology="dragonfly", nodes=60, radix=7),
    "dragonfly+": dragonfly_plus(5, 3, 4, 1),
    "dragonfly+, many links": dragonfly_plus(3, 3, 2, 5, nics=2),
    "dragonfly+, one group": dragonfly_plus(1, 3, 2, 1),
    "hyperx": dict(topology="hyperx", shape=[3, 2, 1, 3, 2], nics_per_switch=1),
    **{f"slim fly {q}": dict(topology="slim-fly", q=q, nics_per_switch=1) for q in (4, 5, 7)},
    "slim fly 3": dict(topology="slim-fly", q=3, nics_per_switch=4, nics=2),
    "ring": dict(topology="graph", text=edges((n, (n + 1) % 40) for n in range(40))),
    "random": dict(
        topology="graph", text=edges(p for row in RANDOM for p in itertools.pairwise(row))
    ),
    "leaf-spine": dict(topology="graph", text="a[0-3] l0\nb[0-3] l1\nc[0-3] l2\nl[0-2] s[0-3]"),
    "two planes": dict(
        topology="graph",
        nics=2,
        parameters={"hosts": "n*"},
        text="n[0-2] a0\nn[0-2] b0\nn[3-5] b1\nn[3-5] a1\na0 a1\nb[0-1] top",
    ),
}
RULES = {
    "torus": ["dimension-order", "adaptive"],
    "mesh": ["dimension-order", "adaptive"],
    "fat-tree": ["d-mod-k", "adaptive"],
    "dragonfly": ["minimal", "valiant", "ugal"],
    "dragonfly-plus": ["minimal"],
    "hyperx": ["minimal"],
    "slim-fly": ["minimal"],
    "graph": ["shortest", "adaptive"],
}
SHARED_RULES = ["ecmp", "spray", "valiant", "ugal"]
ROUTED = [
    (name, rule)
    for name, keys in NETWORKS.items()
    for rule in dict.fromkeys(RULES[keys["topology"]] + SHARED_RULES)
]


@pytest.fixture
def network(tmp_path):
    def load(text=None, **keys):
        if text is not None:
            keys["file"] = str(tmp_path / "links.txt")
            (tmp_path / "links.txt").write_bytes(text.encode())
        return machine(**keys).network

    return load


def vertex_of(topology):
    return np.repeat(np.arange(topology.vertices), np.diff(topology.port_start))


def fabric_for(topology, routing, seed=None):
    """With a seed, ports have random backlogs and half the buffers are full."""
    net, ports = Switched(), len(topology.peer_port)
    install_rule(net, topology, routing)
    net.nics, net.direct, net.seed = topology.nics, topology.direct, seed or 0
    net.present = Present()
    net.wiring, net.port_start, net.options = topology.wiring, topology.port_start, routing.options
    net.channel_count, net.payload_bytes, net.absorbs = routing.channels, 64, True
    net.allocate("links", 3)
    net.allocate("ports", ports)
    net.allocate("channels", ports * routing.channels)
    net.links["latency_ps"], net.links["buffer_bytes"] = LATENCIES_PS, 512
    net.ports["peer"], net.ports["link"] = (
        vertex_of(topology)[topology.peer_port],
        topology.link_class,
    )
    if seed is not None:
        draw = np.random.default_rng(seed)
        net.ports["free_ps"] = draw.integers(0, 1000, ports)
        net.channels["used"] = 512 * draw.integers(0, 2, len(net.channels))
    return net


@entry
def call_for_each(net, address, vertices, packets, ports):
    for index in range(len(ports)):
        ports[index] = call_hook(address, (net, int(vertices[index]), packets[index]))


def apply(function, net, vertices, packets):
    ports = np.zeros(len(packets), np.int64)
    call_for_each(net, hook(function, RULE_ARGUMENTS), vertices, packets, ports)
    return ports


def all_packets(topology, nic=0):
    pairs = np.array(list(itertools.permutations(range(topology.nodes), 2)))
    packets = np.zeros(len(pairs), Packet.dtype)
    packets["source"], packets["target"] = packets["sender"], packets["receiver"] = pairs.T
    packets["via"], packets["nic"], packets["unit_bytes"] = -1, nic, 64
    return packets


def trace(topology, routing, net, packets, source_nic=0):
    """Each packet's ports and channels, a row for each hop, with -1 once it has arrived."""
    here, vertex, rows = packets["source"].astype(np.int64), vertex_of(topology), []
    while (moving := np.flatnonzero(here != packets["target"])).size:
        at, some = here[moving], packets[moving]
        if topology.direct or rows:
            assert topology.direct or (at >= topology.nodes).all(), "a node forwards"
            local = apply(routing.rule, net, at, some)
        else:
            local = source_nic
        ports = topology.port_start[at] + local
        assert (vertex[ports] == at).all() and (topology.peer_port[ports] >= 0).all()
        assert some["channel"].max() < routing.channels and len(rows) < 45
        some["hops"] += 1
        some["in_port"] = topology.peer_port[ports]
        packets[moving], here[moving] = some, vertex[topology.peer_port[ports]]
        rows.append(np.full((2, len(packets)), -1))
        rows[-1][:, moving] = ports, some["channel"]
    return np.stack(rows, axis=1)


@pytest.mark.parametrize("name", NETWORKS)
def test_cables_pair_up_and_hops_are_shortest(name, network):
    topology = pickle.loads(pickle.dumps(build_topology(network(**NETWORKS[name]))))
    ports, vertex = np.flatnonzero(topology.peer_port >= 0), vertex_of(topology)
    peers = topology.peer_port[ports]
    assert (topology.peer_port[peers] == ports).all()
    assert (topology.link_class[peers] == topology.link_class[ports]).all()
    nodes = np.arange(topology.nodes)
    hops = topology.hops(nodes[:, None], nodes)
    matrix = coo_array((np.ones(len(ports)), (vertex[ports], vertex[peers]))).tocsr()
    shortest = shortest_path(matrix, unweighted=True)[: topology.nodes, : topology.nodes]
    # A dragonfly's minimal route crosses one global link even where two would be shorter.
    assert (hops >= shortest).all() if topology.kind == "dragonfly" else (hops == shortest).all()
    assert topology.summary()["diameter"] == hops.max()
    assert topology.hops(0, 1) == hops[0, 1]
    anchors = topology.anchors()
    assert len(anchors) == topology.vertices - topology.nodes and np.isin(anchors, nodes).all()
    names = [topology.vertex_name(vertex) for vertex in range(topology.vertices)]
    assert [topology.find_vertex(name.upper()) for name in names] == list(range(len(names)))


@pytest.mark.parametrize(("name", "rule"), ROUTED)
def test_routes_arrive_and_no_buffers_wait_in_a_circle(name, rule, network):
    keys = network(**NETWORKS[name], routing=rule)
    topology = build_topology(keys)
    routing, waits = find_routing(keys, topology), []
    for seed, nic in itertools.product([None, 1, 2, 3], range(topology.nics)):
        packets = all_packets(topology, nic)
        ports, channels = trace(topology, routing, fabric_for(topology, routing, seed), packets)
        if nic == 0 and rule != "valiant" and (rule != "ugal" or seed is None):
            hops = topology.hops(packets["source"], packets["target"])
            # Which of a dragonfly's global links a packet takes decides its local hops.
            slack = 2 * (topology.kind == "dragonfly" and routing.is_shared)
            assert (abs(packets["hops"] - hops) <= slack).all()
        if topology.nics > 1 and name not in ("rails", "two planes"):
            last = topology.peer_port[ports[packets["hops"] - 1, np.arange(len(packets))]]
            assert (last == topology.port_start[packets["target"]] + nic).all()
        buffers = ports * routing.channels + channels
        # A packet takes a torus's adaptive channel only if it has room, so it never waits for it.
        can_wait = (ports[1:] >= 0) & ~(
            (topology.direct and rule == "adaptive") & (channels[1:] == 2)
        )
        waits.append([buffers[:-1][can_wait], buffers[1:][can_wait]])
    held, wanted = np.concatenate(waits, axis=1)
    size = len(topology.peer_port) * routing.channels
    dependencies = coo_array((np.ones(len(held)), (held, wanted)), (size, size))
    assert connected_components(dependencies, connection="strong")[0] == size


@pytest.mark.parametrize("name", NETWORKS)
def test_minimal_route_matches_the_route(name, network):
    keys = network(**NETWORKS[name], routing=RULES[NETWORKS[name]["topology"]][0])
    topology = build_topology(keys)
    routing, nic = find_routing(keys, topology), topology.nics - 1
    net, routed, whole = (
        fabric_for(topology, routing),
        *(all_packets(topology, nic) for _ in "ab"),
    )
    ports, _ = trace(topology, routing, net, routed, nic)
    first = apply(routing.minimal_route, net, whole["source"].astype(np.int64), whole)
    assert (whole["hops"] == routed["hops"]).all()
    flight_ps = np.where(ports < 0, 0, LATENCIES_PS[topology.link_class[ports]]).sum(axis=0)
    assert (whole["flight_ps"] == flight_ps).all()
    last = topology.peer_port[ports[routed["hops"] - 1, np.arange(len(routed))]]
    assert (last == whole["in_port"]).all()
    assert not topology.direct or (ports[0] == topology.port_start[whole["source"]] + first).all()


@pytest.mark.parametrize(
    "keys",
    [dict(topology="fat-tree", down=[4, 4, 4], up=[1, 4, 4]), NETWORKS["leaf-spine"]],
    ids=["fat-tree", "graph"],
)
def test_static_routes_carry_any_shift_without_sharing_a_link(keys, network):
    keys = network(**keys)
    topology = build_topology(keys)
    routing, packets = find_routing(keys, topology), all_packets(topology)
    ports, _ = trace(topology, routing, fabric_for(topology, routing), packets)
    shifts = (packets["target"] - packets["source"]) % topology.nodes
    for shift in range(1, topology.nodes):
        used = ports[:, shifts == shift]
        assert np.bincount(used[used >= 0]).max() == 1


def test_division_by_multiplication_is_exact():
    draw = np.random.default_rng(0)
    for value in [1, 2, 3, 7, MAX_PORTS - 1, *draw.integers(1, 1 << 24, 200).tolist()]:
        top = MAX_PORTS // value * value
        numbers = np.array([0, value - 1, value, top - 1, top, MAX_PORTS])
        assert np.array_equal(divide.py_func(numbers, divisor(value), 0), np.divmod(numbers, value))


@pytest.mark.parametrize(
    ("keys", "switches", "cables", "diameter", "bisection", "is_estimate"),
    [
        (dict(topology="torus", shape=[8, 8, 16]), 0, 3072, 16, 128, False),
        (dict(topology="mesh", shape=[3, 3]), 0, 12, 4, 3, True),
        (dict(topology="fat-tree", down=[16, 16], up=[1, 4]), 20, 320, 4, 32, False),
        (dict(topology="fat-tree", nodes=1024, radix=16), 320, 3072, 6, 512, False),
        (dict(topology="fat-tree", nodes=1024, radix=64), 48, 2048, 4, 512, False),
        (dict(topology="fat-tree", nodes=1024, radix=40, taper=4), 40, 1280, 4, 128, False),
        (dict(topology="dragonfly", nodes=1056, radix=15), 264, 2508, 5, 272, True),
        (dict(topology="slim-fly", q=5), 50, 375, 4, 65, True),
        (dragonfly_plus(4, 3, 2, 1), 20, 54, 5, 4, True),
        (dict(topology="graph", text="a[0-7] l0\nb[0-7] l1\nl[0-1] s[0-2]"), 5, 22, 4, 3, True),
    ],
)
def test_summary(keys, switches, cables, diameter, bisection, is_estimate, network):
    summary = build_topology(network(**keys)).summary()
    assert list(summary.values())[1:] == [switches, cables, diameter, bisection * 1e9, is_estimate]


def test_a_graph_of_many_switches_has_the_shortest_distances(network):
    chords = np.random.default_rng(0).permutation(150).reshape(-1, 2)
    pairs = np.vstack([np.c_[np.arange(149), np.arange(1, 150)], chords])
    topology = build_topology(network(edges(pairs.tolist()), topology="graph"))
    matrix = coo_array((np.ones(len(pairs)), pairs.T.astype(np.int32)), (150, 150))
    assert (topology.distances == shortest_path(matrix, directed=False, unweighted=True)).all()


def test_a_job_gets_the_smallest_partition_that_holds_it(network):
    partitions = [{"shape": [8, 8, 8]}, {"shape": [4, 8], "wrap": False}]
    keys = network(topology="torus", shape=[16, 8, 8], partitions=partitions)
    shapes = [build_topology(keys, needed).shape for needed in (1, 32, 33, 513, None)]
    assert shapes == [(4, 8), (4, 8), (8, 8, 8), (16, 8, 8), (16, 8, 8)]
    assert build_topology(keys, 32).hops(0, 3) == 3


@pytest.mark.parametrize(
    "text",
    [
        "cn[08-09] leaf0\ncn[10-11] leaf1\nleaf[0-1] top",
        '\ufeffOur cluster\r\n\r\nFrom;To\r\nCN08;Leaf0\r\ncn09;leaf0\r\n;\r\n"cn10",leaf1\r\n'
        "cn11\tleaf1 {}\r\nleaf0 top # up\r\ntop leaf0\r\nleaf1 top",
        "cn08 leaf0\ncn09 leaf[0]\ncn[10-11] leaf1\nleaf[0-1] top",
        "# racks\nSwitchName=leaf0 Nodes=cn[08-09]\nswitchname = leaf1 nodes=cn10,\\\ncn11\n"
        "SwitchName=top Switches=leaf[0-1] LinkSpeed=900",
        "SwitchName=leaf0 Level=0 LinkSpeed=1 Nodes=cn[08-09]\nSwitchName=leaf1 Level=0 "
        "Nodes=cn[10-11]\nSwitchName=top Level=1 Nodes=cn[08-11] Switches=leaf[0-1]",
    ],
    ids=["ranges", "spreadsheet", "no heading", "topology.conf", "scontrol"],
)
def test_ways_of_writing_one_graph(text, network):
    topology = build_topology(network(text, topology="graph", parameters={"cables": 2}))
    assert [name.lower() for name in topology.names] == [
        "cn08",
        "cn09",
        "cn10",
        "cn11",
        "leaf0",
        "leaf1",
        "top",
    ]
    assert topology.hops(0, [0, 1, 2, 3]).tolist() == [0, 2, 4, 4]
    assert topology.summary()["cables"] == 8


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (dict(topology="tours"), "network.topology .*Did you mean torus"),
        (NETWORKS["torus"] | dict(routing="d-mod-k"), "choices are .*dimension-order, adaptive"),
        (NETWORKS["dragonfly"] | dict(parameters={"bias": 1}), "Did you mean bias_ns"),
        (NETWORKS["dragonfly"] | dict(parameters={"bias_ns": "much"}), "should be a number"),
        (NETWORKS["dragonfly"] | dict(parameters={"bias_ns": np.nan}), "number, not nan"),
        (NETWORKS["hyperx"] | dict(shape=[2], nics=4), "no room for a node with 4 NICs"),
        (NETWORKS["slim fly 3"] | dict(q=6), "such as 5 or 7, not 6"),
        (NETWORKS["rails"] | dict(rail_optimised=True), "separate rails"),
        (NETWORKS["tree"] | dict(routing="ecmp", parameters={"queue_pairs": 0}), "from 1 to"),
        (NETWORKS["tree"] | dict(nodes=49), "room for 48 nodes"),
        (NETWORKS["rails"] | dict(nics=1), "network.nic.count should be 2"),
        (dict(topology="dragonfly", nodes=5000, radix=7), "radix 7 is too small"),
        (dict(topology="fat-tree", down=[4096, 4096], up=[1, 4096 * 8]), "ports, and the limit"),
        (dict(topology="torus", shape=[70_000]), "at most 32,766 hops"),
        (dict(text=""), "has no links"),
        (dict(text="0 1\n1 2 0.5"), "line 2: a link is two names"),
        (dict(text="my node a\nb a\nc a"), "line 1: a link is two names"),
        (dict(text="0 1\n1 1"), "line 2: 1 is linked to itself"),
        (dict(text="a b\nb c\nc a"), "cannot tell the nodes"),
        (dict(text="n[0-1] a\nn[2-3] b"), "no route joins n0 and n2"),
        (dict(text="0 a\n0 b\n1 a"), "node 0 has 2 links"),
        (dict(text="n[0-9999] s[0-9999]"), "line 1: a graph can have at most"),
        (dict(text=edges((n, n + 1) for n in range(300))), "at most 254 links"),
        (dict(text="SwitchName=a Switches=b"), "line 1: b is not another switch"),
        (dict(text="SwitchName=a Nodes=n1\nSwitchName=b Nodes=n2,\\"), "line 2: .* backslash"),
        (dict(text="BlockName=a Nodes=n[1-4]"), "not BlockName"),
    ],
)
def test_mistakes_are_named(keys, message, network):
    with pytest.raises(InputError, match=message):
        keys = network(**{"topology": "graph"} | keys)
        find_routing(keys, build_topology(keys))
