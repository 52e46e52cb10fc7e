"""From a scenario's traffic to the two mappings that optimise it."""

from collections.abc import Callable

import numpy as np

from pdes.errors import InputError
from pdes.model.scenario import Scenario
from pdes.model.traffic import TooMuchTraffic, count_traffic
from pdes.placement import bisection
from pdes.placement.allocation import Nodes
from pdes.placement.auto import choose_mapping
from pdes.placement.bisection import Graph, Reals, graph_of
from pdes.placement.node_order import order_by_distance
from pdes.placement.qtms import qtms
from pdes.placement.target import in_clusters

MAX_QTMS_NODES = 1 << 17
WITHOUT_METIS = (
    "auto ran without METIS, so it may miss better mappings of irregular traffic. "
    "`pip install pymetis` adds it, and may need a C++ compiler."
)


def traffic_graph(scenario: Scenario) -> Graph:
    """Bytes between ranks, plus a link's bandwidth-delay product for each message."""
    link = scenario.machine.network.link
    # Two-level collectives follow the mapping, so count them as if no ranks shared a node.
    apart = np.arange(scenario.program.ranks)
    traffic = count_traffic(scenario.program, scenario.machine, apart)
    return graph_of(traffic.bytes + traffic.messages * max(link.latency * (link.bandwidth or 0), 1))


def auto_mapping(scenario: Scenario, judge: Callable[[Scenario], float]) -> tuple[Nodes, list[str]]:
    """A mapping onto the nodes that the scenario uses, and notices."""
    if np.ptp(scenario.node_of_rank) == 0:
        return scenario.node_of_rank, []
    try:
        graph = traffic_graph(scenario)
    except TooMuchTraffic as error:
        return scenario.node_of_rank, [f"auto kept the block mapping: {error}."]
    if not len(graph.weight):
        return scenario.node_of_rank, ["auto kept the block mapping: no rank has a fixed partner."]
    node_of_rank, notice = choose_mapping(scenario, graph, judge)
    return node_of_rank, [notice] if bisection.HAS_METIS else [notice, WITHOUT_METIS]


def qtms_mapping(scenario: Scenario, nodes: Nodes, distances: Reals | None = None) -> Nodes:
    """`distances` between the nodes, if given, take the place of the topology's hops."""
    if len(nodes) > MAX_QTMS_NODES:
        raise InputError(f"qtms maps up to {MAX_QTMS_NODES:,} nodes; use auto for {len(nodes):,}")
    graph = traffic_graph(scenario)
    if distances is None:
        order = in_clusters(scenario.topology, nodes.astype(np.int64))
    else:
        order, _ = order_by_distance(len(nodes), lambda one, others: distances[one, others])
    return nodes[qtms(graph, order, scenario.ranks_per_node)]
