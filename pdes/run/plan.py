"""Splits a scenario among workers, and builds one worker's share of the model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pdes.common.time import picoseconds
from pdes.engine.core import Engine
from pdes.model.scenario import Scenario
from pdes.model.simulation import Simulation
from pdes.mpi.layout import Survey, survey
from pdes.mpi.ranks import Location, Ranks
from pdes.mpi.start import build_ranks, start_ranks
from pdes.mpi.traffic_classes import classes_of_calls
from pdes.network.events import Packet, ShortPacket
from pdes.network.history import watch_links
from pdes.network.link_kinds import LinkKinds, classify_links
from pdes.network.wiring import build_network
from pdes.nic.nics import Nics
from pdes.run.partition import partition
from pdes.workload.program import Program

# Pools grow, but that takes time. Room that is never used takes no memory.
EVENTS_PER_RANK = 2
STRETCHES_PER_MESSAGE = 4
CACHED_PORTS = 2000  # so many, with the packets that wait at them, fill a core's own caches


@dataclass(frozen=True)
class Plan:
    """What every worker needs, worked out once."""

    scenario: Scenario
    simulated: Program  # after fast-forward, the scenario has the whole program again
    survey: Survey
    link_kinds: LinkKinds
    locations: NDArray[np.void]
    owner: NDArray[np.int16]
    workers: int
    optimistic: bool


def make_plan(scenario: Scenario, workers: int, optimistic: bool) -> Plan:
    network, follows_time = scenario.machine.network, scenario.fidelity != "analytic"
    link_kinds = classify_links(network, scenario.topology, scenario.seed, follows_time)
    order = np.argsort(scenario.node_of_rank, kind="stable")
    nodes = scenario.node_of_rank[order]
    locations = np.zeros(len(order), Location.dtype)
    locations["node"] = scenario.node_of_rank
    locations["local_rank"][order] = np.arange(len(order)) - np.searchsorted(nodes, nodes)
    owner = partition(scenario, workers)
    found = survey(scenario.program)
    return Plan(
        scenario, scenario.program, found, link_kinds, locations, owner, workers, optimistic
    )


def lookahead_ps(plan: Plan) -> int:
    trees = plan.scenario.machine.network.offload.values()
    latencies_ps = [
        plan.link_kinds.least_latency_ps,
        *(picoseconds(tree.latency) for tree in trees),
    ]
    return max(int(min(latencies_ps)), 1)


def build_worker(plan: Plan, worker: int) -> Simulation:
    scenario, machine = plan.scenario, plan.scenario.machine
    largest_event = ShortPacket if scenario.fidelity == "analytic" else Packet
    engine = Engine(plan.owner, worker, plan.workers, lookahead_ps(plan), largest_event)
    if plan.optimistic:
        engine.window.open(plan.workers)
    nics = _build_nics(engine, plan)
    if len(nics.net.ports) > CACHED_PORTS * plan.workers:
        engine.prefetch_from = 0
    nics.net.seed, nics.net.weights = scenario.seed, scenario.program.weights
    ranks = np.count_nonzero(plan.owner[scenario.node_of_rank] == worker)
    messages, pairs = scenario.effort.open_messages, scenario.effort.pairs
    mpi = build_ranks(
        nics,
        machine,
        scenario.program,
        plan.survey,
        plan.locations,
        scenario.ranks_per_node,
        items_per_rank=int((messages + pairs) / scenario.program.ranks),
    )
    if scenario.has_transport and machine.network.traffic_classes:
        job_ranks = np.diff(mpi.code.job_start)
        mpi.traffic_classes = classes_of_calls(machine.network, scenario.job_names, job_ranks)
    if scenario.link_history:
        watch_links(nics.net)
    if scenario.timeline:
        mpi.accounts.keep_timeline()
    if scenario.critical_path:
        mpi.accounts.keep_dependencies(expected_stretches(scenario) // plan.workers)
    simulation = Simulation(mpi)
    engine.reserve_events(
        engine.queue.count + int(EVENTS_PER_RANK * ranks + messages / plan.workers)
    )
    simulation.make_room()
    start_ranks(mpi)
    return simulation


def _build_nics(engine: Engine, plan: Plan) -> Nics:
    scenario, network = plan.scenario, plan.scenario.machine.network
    parts = engine, network, scenario.topology, plan.link_kinds
    if not scenario.has_transport:
        return Nics(build_network(*parts, scenario.fidelity, scenario.train_length), network.nic)
    from pdes.nic.transports import build_nics, router_class  # most runs need none of it

    router = router_class(network, scenario.fidelity)
    net = build_network(*parts, scenario.fidelity, scenario.train_length, router)
    return build_nics(net, network, scenario.topology)


def expected_stretches(scenario: Scenario) -> int:
    """In the log behind the critical path."""
    return int(max(scenario.effort.rows, STRETCHES_PER_MESSAGE * scenario.effort.messages))


def own_ranks(mpi: Ranks) -> NDArray[np.int64]:
    return np.flatnonzero(mpi.engine.owner[mpi.locations["node"]] == mpi.engine.worker)
