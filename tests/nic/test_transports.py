"""RoCE and Ultra Ethernet against their closed forms, and what must hold under any transport."""

from itertools import product

import numpy as np
import pytest
from flow_jobs import (
    LATENCY_S,
    ONE_SWITCH,
    PAYLOAD,
    PFC_ALONE,
    RATE,
    ROCE,
    TWO_LEAVES,
    ULTRA,
    incast,
    machine,
    run,
)
from random_jobs import RANKS, ROUTED, random_job

import pdes
from pdes.api import prepare, settled
from pdes.common import bundled
from pdes.network.arbiters import Segment
from pdes.nic.nics import Message
from pdes.run.running import run_here

MEGABYTE = 256 * PAYLOAD
SLINGSHOT = {"kind": "slingshot"}
SMALL_PFC = PFC_ALONE | {"pfc": {"pause_at": 15 * PAYLOAD}}


def test_a_segment_lies_over_the_fields_that_it_may_use():
    for own, borrowed in ("message", "number"), ("left_tick", "send_request"):
        assert Segment.dtype.fields[own][1] == Message.dtype.fields[borrowed][1]


@pytest.mark.parametrize("transport", [ROCE, ULTRA, SLINGSHOT])
@pytest.mark.parametrize("size", [0, 100, MEGABYTE + 1])
def test_a_lone_message_takes_as_long_as_under_credits(transport, size):
    times = [run(machine(TWO_LEAVES, keys), [(0, 9)], size).runtime_s for keys in (None, transport)]
    assert times[1] == pytest.approx(times[0], abs=1e-11)


@pytest.mark.parametrize("transport", [SMALL_PFC, ULTRA])
def test_an_incast_keeps_its_last_link_full(transport):
    result = run(machine(TWO_LEAVES, transport), incast(range(1, 16)), MEGABYTE)
    assert result.runtime_s == pytest.approx(15 * MEGABYTE / RATE, rel=0.01)
    has_trimmed, has_paused = (result.transport[key] > 0 for key in ("resent_packets", "pauses"))
    assert (has_trimmed, has_paused) == (transport is ULTRA, transport is SMALL_PFC)


def test_headroom_must_cover_the_pause_s_round_trip():
    def resent(headroom):
        transport = PFC_ALONE | {"pfc": {"pause_at": 15 * PAYLOAD, "headroom": int(headroom)}}
        result = run(machine(ONE_SWITCH, transport), incast(range(1, 16)), MEGABYTE)
        assert result.packet_hops == 2 * 15 * 256, "every packet arrives once"
        return result.transport["resent_packets"]

    in_flight = 2 * RATE * LATENCY_S
    assert resent(in_flight + 2 * PAYLOAD) == 0 < resent(in_flight - 2 * PAYLOAD)


@pytest.mark.parametrize("inputs", [2, 8])
def test_backed_up_inputs_share_the_buffer(inputs):
    """What the switch holds is how far the senders end ahead of the receiver."""
    buffer, alpha = 16 * MEGABYTE, 1 / 8
    transport = PFC_ALONE | {"pfc": {"buffer": buffer}}
    result = run(machine(ONE_SWITCH, transport), incast(range(1, inputs + 1)), 8 * MEGABYTE)
    ahead_s = result.runtime_s - result.details.finish_s[1 : inputs + 1].mean()
    held = alpha * buffer / (1 + inputs * alpha)
    assert ahead_s * RATE / inputs == pytest.approx(held, rel=0.03)


def victim_s(transport):
    """The victim shares only the fast link between the leaves with an incast on node 8."""
    network = machine(TWO_LEAVES, transport, switch_link={"bandwidth": "800 Gb/s"})
    pairs, sizes = [(0, 9), *incast(range(1, 5), 8)], [4 * MEGABYTE] + [8 * MEGABYTE] * 4
    return run(network, pairs, sizes).details.finish_s[9]


def test_a_pause_slows_a_flow_that_shares_only_the_paused_link():
    alone_s = 4 * MEGABYTE / RATE
    # The link carries five flows alike, and four of them fill the last link.
    assert victim_s(SMALL_PFC) == pytest.approx(4 * alone_s, rel=0.1)
    assert victim_s(ROCE) == pytest.approx(alone_s, rel=0.03)
    assert victim_s(ULTRA) == pytest.approx(alone_s, rel=0.03)


def test_a_slow_receiver_pauses_its_switch():
    network = machine(ONE_SWITCH, SMALL_PFC, nic={"ejection": "25 Gb/s"})
    finish_s = run(network, [(1, 0)], 4 * MEGABYTE).details.finish_s
    assert finish_s[:2] == pytest.approx([16 * MEGABYTE / RATE] * 2, rel=0.05)


def test_recycling_keeps_packets_off_a_slow_link():
    def runtime_s(recycle_paths):
        slow = {"between": ["switch 0.0", "switch 1.0"], "bandwidth": "10 Gb/s"}
        transport = ULTRA | {"recycle_paths": recycle_paths}
        network = machine(TWO_LEAVES | {"up": [1, 8]}, transport, changed_links=[slow])
        return run(network, [(node, 8 + node) for node in range(6)], 4 * MEGABYTE).runtime_s

    assert runtime_s(True) < 1.2 * 4 * MEGABYTE / RATE < runtime_s(False)


@pytest.mark.parametrize("fidelity", ["packet", "train:8"])
def test_slingshot_keeps_a_victim_apart_from_an_incast(fidelity):
    """As in GPCNeT, 13 nodes exchange round a ring while 51 congest. It measured under 0.5%."""

    def victim(job):
        job.compute(100e-6)
        with job.repeat(10):
            job.exchange([(job.rank + 9) % job.ranks, (job.rank - 9) % job.ranks], 8)
            job.allreduce(8)

    def congestor(job):
        job.exchange(job.messages(job.rank[8:], job.rank[8:] % 2 * 2, 1 << 17))

    def slowdown_and_incast_s(kind):
        nodes = np.arange(64)
        jobs = [
            {"workload": victim, "nodes": 13, "allocation": nodes[nodes % 5 == 0]},
            {"workload": congestor, "nodes": 51, "allocation": nodes[nodes % 5 > 0]},
        ]
        overrides = {"network.transport.kind": kind}
        ring, rest = pdes.simulate_jobs(
            "frontier", jobs, overrides=overrides, fidelity=fidelity
        ).jobs
        return (ring.runtime_s - 100e-6) / (ring.alone_s - 100e-6), rest.runtime_s

    (plain, plain_s), (apart, apart_s) = map(slowdown_and_incast_s, ["credits", "slingshot"])
    assert apart < 1.02 and plain > 3
    assert apart_s == pytest.approx(plain_s, rel=0.02)


def test_slingshot_holds_the_senders_of_an_incast_back():
    result = run(machine(TWO_LEAVES, SLINGSHOT), incast(range(1, 5)), 8 * MEGABYTE)
    assert result.details.finish_s[:5] == pytest.approx([32 * MEGABYTE / RATE] * 5, rel=0.03)


STRESSED = [
    ROCE | {"pfc": {"pause_at": 600, "resume_gap": 256}, "ecn": {"above": 0, "always_above": 900}},
    PFC_ALONE | {"pfc": {"buffer": 8000, "headroom": 256}},
    ULTRA | {"queue": 600},
    {},
    SLINGSHOT,
]


@pytest.mark.parametrize(("seed", "routed"), list(enumerate(ROUTED * 2, 2000)))
def test_virtual_workers_agree_with_one(tmp_path, seed, routed):
    path, app, _ = random_job(tmp_path, *routed, seed)
    overrides = {"network.transport": STRESSED[seed % 5]}
    overrides["network.arbiter"] = "age" if seed % 3 == 0 else "turn"
    has_failed = any(link.failed for link in pdes.load_machine(path).network.changed_links)
    if seed % 4 == 1 and not has_failed:
        overrides["network.traffic_classes"] = [{"calls": ["collective"], "weight": 3}]
    fidelity = "train:3" if seed % 2 == 0 else "packet"
    scenario = prepare(path, app, ranks=RANKS, overrides=overrides, fidelity=fidelity)
    alone, speculative = run_here(scenario), run_here(scenario, workers=3, delay_seed=seed)
    assert not [notice for notice in alone.notices if "never" in notice]
    assert speculative.engine.rolled_back > 0
    assert (speculative.digest, speculative.transport) == (alone.digest, alone.transport)


@pytest.mark.parametrize("transport", [SMALL_PFC, ULTRA, SLINGSHOT])
@pytest.mark.parametrize("ends", [["switch 0.0", "switch 1.0"], ["switch 0.1", "node 8"]])
def test_every_packet_arrives_although_a_link_fails_for_a_while(transport, ends):
    changes = [{"between": ends, "failed": True, "at": "20 us", "until": "400 us"}]
    keys = {"changed_links": changes, "reroute_delay": "100 us", "routing": "spray"}
    keys["traffic_classes"] = [{"calls": ["barrier"]}]  # so that the messages are in the second
    network = machine(TWO_LEAVES | {"up": [1, 2]}, transport, **keys)

    def build(job):
        job.exchange([(job.rank + 8) % 16], MEGABYTE)

    scenario = settled(prepare(network, build, ranks=16))
    alone, speculative = run_here(scenario), run_here(scenario, workers=2, delay_seed=1)
    assert speculative.digest == alone.digest
    assert alone.details.links["bytes"][alone.details.links["target"] == 8].sum() >= MEGABYTE
    assert 400e-6 < alone.runtime_s < 1200e-6


SHAPES = {
    "torus": ({"shape": [4, 4]}, ["dimension-order", "adaptive", "shortest-queue", "valiant"]),
    "dragonfly": ({"nodes": 24, "radix": 7}, ["minimal", "ugal", "ecmp"]),
    "hyperx": ({"shape": [3, 3], "nics_per_switch": 3}, ["spray", "ugal"]),
    "fat-tree": ({"nodes": 16, "radix": 4}, ["ecmp", "adaptive"]),
}


@pytest.mark.parametrize(
    ("topology", "routing"), [(name, rule) for name in SHAPES for rule in SHAPES[name][1]]
)
def test_saturating_traffic_never_deadlocks(topology, routing):
    tight = PFC_ALONE | {"pfc": {"pause_at": 2 * PAYLOAD}}
    for transport, pattern in product([tight, ULTRA | {"queue": PAYLOAD}], ["uniform", "tornado"]):
        network = machine({"topology": topology, **SHAPES[topology][0]}, transport, routing=routing)
        params = {"load": 4, "packets": 150, "pattern": pattern}
        result = pdes.simulate(network, "synthetic", ranks=16, params=params, workers=1)
        assert result.traffic["accepted_load"] > 0.05
        assert transport is not tight or result.transport["resent_packets"] == 0


def test_a_pfc_deadlock_is_called_one(tmp_path):
    (tmp_path / "ring.py").write_text(
        "import pdes\n@pdes.routing_rule('one-way')\ndef rule(net, here, packet):\n"
        "    packet.channel = 0\n    return 0\n"
    )
    ring = machine({"topology": "torus", "shape": [16]}, SMALL_PFC, routing="one-way")
    pairs = [(node, (node + 8) % 16) for node in range(16)]
    with pytest.raises(pdes.RoutingDeadlockError, match="^PFC deadlock.*\n  node 0 -> node"):
        run(ring, pairs, MEGABYTE, plugins=[tmp_path / "ring.py"])


@pytest.mark.parametrize("name", bundled.names("machines"))
def test_one_line_switches_any_machine_over(name):
    options = {"nodes": 2, "params": {"size": "256 KiB"}, "workers": 1}
    options["ranks_per_node"] = 1
    times = [
        pdes.simulate(name, "halo", overrides={"network.transport.kind": kind}, **options).runtime_s
        for kind in ("credits", "roce", "ultra-ethernet")
    ]
    assert times[1:] == pytest.approx([times[0]] * 2, rel=0.25)


@pytest.mark.parametrize("transport", [ROCE, ULTRA])
def test_fast_forward_keeps_the_counts_and_the_time(transport):
    def build(job):
        with job.repeat(150):
            job.compute(1e-3)
            job.alltoall(16 * PAYLOAD)

    network = machine(TWO_LEAVES | {"up": [1, 4]}, transport)
    skipped, whole = (
        pdes.simulate(network, build, ranks=16, workers=1, every_step=flag)
        for flag in (False, True)
    )
    assert skipped.simulated_share < 0.5
    assert (skipped.bytes, skipped.packet_hops) == (whole.bytes, whole.packet_hops)
    assert skipped.runtime_s == pytest.approx(whole.runtime_s, rel=0.01)


@pytest.mark.parametrize("size", [1 << 32, 1 << 40])
def test_the_default_coarsens_only_far_below_the_thresholds_however_large_the_job(size):
    def train_length(transport, **keys):
        network = machine(TWO_LEAVES, transport, **keys)
        return settled(prepare(network, lambda job: job.alltoall(size), ranks=16)).train_length

    marks_bytes, pauses_bytes = 400_000, (32 << 20) // 8 // 8
    assert train_length(ROCE) == marks_bytes // 16 // PAYLOAD
    assert train_length(ROCE, routing="spray") == marks_bytes // 32 // PAYLOAD
    assert train_length(PFC_ALONE) == pauses_bytes // 4 // PAYLOAD
    assert train_length(PFC_ALONE, routing="spray") == pauses_bytes // 16 // PAYLOAD
    assert train_length(SLINGSHOT) == train_length(None) > train_length(PFC_ALONE)
    assert train_length(ULTRA) == train_length(SMALL_PFC, routing="spray") == 1


@pytest.mark.parametrize("length", [23, 64])
@pytest.mark.parametrize("increase_period_us", [300, 100])
def test_dcqcn_throttles_trains_as_it_does_packets(length, increase_period_us):
    """An incast brings the rates down to a hundredth, where a full train would last a period."""
    transport = ROCE | {"parameters": {"increase_period_us": increase_period_us}}
    network = machine(TWO_LEAVES, transport)
    network["network"]["link"]["bandwidth"] = "400 Gb/s"
    packets, trains = (
        run(network, incast(range(1, 8)), 64 * MEGABYTE, fidelity=fidelity)
        for fidelity in ("packet", f"train:{length}")
    )
    assert packets.transport["marked_packets"] > 0
    assert trains.runtime_s == pytest.approx(packets.runtime_s, rel=0.07)
    assert trains.engine.events < packets.engine.events / 4


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"transport": {"kind": "tcp"}}, "network.transport.kind"),
        ({"transport": ROCE | {"congestion_control": "dcqnc"}}, "Did you mean dcqcn"),
        ({"transport": ROCE | {"parameters": {"gain": 1}}}, "parameters.gain is used by nothing"),
        ({"transport": ROCE | {"parameters": {"g": 2}}}, "parameters.g should be from 0 to 1"),
        ({"transport": ROCE | {"ecn": {"above": 9, "always_above": 8}}}, "ecn.above is more"),
        ({"transport": ROCE, "link": {"latency": "1 us"}}, "link.bandwidth is missing"),
        ({"traffic_classes": [{"calls": ["alreduce"]}]}, "Did you mean allreduce"),
        ({"traffic_classes": [{"jobs": ["a"]}] * 16}, "17 classes"),
    ],
)
def test_bad_keys_are_refused(keys, complaint):
    with pytest.raises(pdes.InputError, match=complaint):
        run(machine(ONE_SWITCH, **keys), [(0, 1)], 8)


@pytest.mark.parametrize(
    ("keys", "fidelity", "notice"),
    [
        ({"transport": ROCE}, "analytic", "Analytic fidelity has no transport"),
        ({"transport": {"pfc": {"share": 1}}}, "auto", "transport.pfc does nothing"),
        ({"transport": ULTRA, "buffer": 99999}, "auto", "network.buffer does nothing"),
        ({"traffic_classes": [{"jobs": ["biuld"]}]}, "auto", "not running. Did you mean build"),
        ({"transport": ROCE, "routing": "spray"}, "auto", "not to go back N"),
    ],
)
def test_what_is_left_out_is_said(keys, fidelity, notice):
    notices = run(machine(ONE_SWITCH, **keys), [(0, 1)], 8, fidelity=fidelity).notices
    assert np.any([notice in text for text in notices])
