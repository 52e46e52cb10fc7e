"""Turns a machine's choices of algorithm into the rules that kernels go through."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pdes.common.collective_kinds import Collective
from pdes.common.names import plain_name
from pdes.common.time import limit, picoseconds, ps_per_byte
from pdes.errors import InputError
from pdes.jit import hook
from pdes.machine.schema import Choice
from pdes.mpi.algorithms import (
    ALGORITHM_ARGUMENTS,
    find_algorithm,
    is_nccl,
    nccl_tuning,
    needs_lowest_send,
    needs_teams,
)
from pdes.mpi.algorithms.nccl_tuning import Method, Shape
from pdes.mpi.algorithms.pipelines import pipeline_for
from pdes.mpi.costs import Costs, Transport
from pdes.mpi.lanes import NONE
from pdes.mpi.stages import ChoiceRule
from pdes.workload.forms import FORMS

BUFFER_BITS = {"host": 1, "gpu": 2, None: 3}
COPIED_KEYS = ("min_ranks", "power_of_two", "world_only", "one_node", "two_level", "fused")
MOST_RULES = 32_767  # what a lane's `choice` holds

Fields = dict[str, float]


def form_bits(choice: Choice) -> int:
    return sum({FORMS[form] for form in choice.forms})


def build_rules(
    costs: Costs, choices: dict[Collective, list[Choice]], shapes: list[Shape]
) -> tuple[NDArray[np.void], NDArray[np.int64]]:
    """All rules, and where those of each collective start. `shapes` are the communicators'."""
    rules = [
        [rule for choice in choices.get(kind, []) for rule in _rules(costs, kind, choice, shapes)]
        for kind in Collective
    ]
    if sum(map(len, rules)) > MOST_RULES:
        raise InputError(
            f"mpi.collectives makes more than {MOST_RULES:,} choices for this job's communicators"
        )
    names = ChoiceRule.dtype.names or ()
    records = [tuple(rule.get(name, 0) for name in names) for listed in rules for rule in listed]
    return np.array(records, ChoiceRule.dtype), np.cumsum([0, *map(len, rules)])


def _rules(costs: Costs, kind: Collective, choice: Choice, shapes: list[Shape]) -> Iterator[Fields]:
    machine = costs.machine
    fields: Fields = {name: getattr(choice, name) for name in COPIED_KEYS} | {
        "up_to": limit(choice.up_to),
        "total_up_to": limit(choice.total_up_to),
        "max_ranks": limit(choice.max_ranks),
        "buffers": BUFFER_BITS[choice.buffer],
        "forms": form_bits(choice),
        "shape": NONE,
        "entry_ps": picoseconds(machine.mpi.collective_overhead + choice.overhead),
        "member_ps": picoseconds(choice.overhead_per_rank),
        "needs_teams": needs_teams(kind, choice, machine),
        "needs_lowest_send": needs_lowest_send(kind, choice),
    }
    if choice.algorithm in machine.network.offload:
        yield fields | _in_network(costs, choice.algorithm, choice)
    elif is_nccl(kind, choice.algorithm):
        switch = machine.network.offload.get(choice.offload or "")
        for number, shape in enumerate(shapes):
            methods = nccl_tuning.cheapest_methods(
                kind, shape, machine, switch, choice.nccl_protocols
            )
            for up_to, method in methods:
                scope = {"shape": number, "up_to": min(limit(up_to), fields["up_to"])}
                yield _by_nccl(costs, kind, choice, shape, method, fields | scope)
    else:
        algorithm = hook(find_algorithm(kind, choice.algorithm), ALGORITHM_ARGUMENTS)
        transport = Transport(
            choice.bandwidth, is_eager=choice.direct, overhead=choice.message_overhead
        )
        cost_set = costs.cost_set(set() if choice.direct else _calls(kind), transport)
        yield fields | {"algorithm": algorithm, "cost_set": cost_set}


def _calls(kind: Collective) -> set[str]:
    return {"collective", plain_name(kind.name)}


def _in_network(costs: Costs, name: str, choice: Choice) -> Fields:
    trees = costs.machine.network.offload
    tree = trees[name]
    return {
        "latency_ps": max(picoseconds(tree.latency), 1),
        "overhead_ps": picoseconds(tree.overhead),
        "ps_per_byte": max(ps_per_byte(tree.bandwidth), ps_per_byte(choice.bandwidth)),
        "arity": tree.arity,
        "tree": list(trees).index(name),
        "on_network": choice.on_network,
    }


def _by_nccl(
    costs: Costs, kind: Collective, choice: Choice, shape: Shape, method: Method, fields: Fields
) -> Fields:
    if method.algorithm == nccl_tuning.SWITCH:
        return fields | _in_network(costs, str(choice.offload), choice) | {"fused": False}
    call_s, node_s, network_s = nccl_tuning.added_latencies_s(method, shape)
    wire_factor = nccl_tuning.WIRE_FACTOR[method.protocol]
    rate = min(nccl_tuning.pace(method, shape, costs.machine), choice.bandwidth or math.inf)
    ceiling = rate * wire_factor if rate < nccl_tuning.NO_LIMIT else math.inf
    transport = Transport(None, node_s, network_s, is_eager=True, ceiling=ceiling)
    calls = _calls(kind) | ({method.name} if shape.nodes > 1 else set())
    return fields | {
        "channels": choice.channels_per_nic * nccl_tuning.nics_in_use(shape, costs.machine),
        "algorithm": hook(pipeline_for(kind, method), ALGORITHM_ARGUMENTS),
        "cost_set": costs.cost_set(calls, transport),
        "entry_ps": fields["entry_ps"] + picoseconds(call_s),
        "flag_share": wire_factor - 1,
        "fused": True,
    }
