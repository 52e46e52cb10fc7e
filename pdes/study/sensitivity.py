"""How much faster a job would run with less latency, more bandwidth or faster nodes."""

from dataclasses import replace
from typing import TypedDict, TypeVar

from pdes.api import run
from pdes.common.sections import Section
from pdes.machine.schema import Machine, SlowNodes
from pdes.model.scenario import Scenario
from pdes.network.building import build_topology
from pdes.result import Result

TIMES = {"latency"}
RATES = {"bandwidth", "injection", "ejection"}
Part = TypeVar("Part", bound=Section)


class Change(TypedDict):
    what: str
    runtime_s: float
    change: float


def sensitivity(
    scenario: Scenario, workers: int | None = None, baseline: Result | None = None
) -> dict[str, Change]:
    """Run again with each of latency, bandwidth and compute speed twice as good.

    For each, gives `what` was changed, the new `runtime_s`, and its relative `change`. The program
    and the placement stay as they are. `baseline` is the scenario's own result, if it is at hand.
    """
    scenario = replace(scenario, timeline=False, critical_path=False, link_history=False)
    before_s = (baseline or run(scenario, workers=workers)).runtime_s
    machine = scenario.machine
    changes: dict[str, tuple[str, Machine]] = {
        "latency": ("half the latency", _half_the_latency(machine)),
        "bandwidth": ("twice the bandwidth", _scaled(machine, RATES, 2)),
        "compute": ("twice the compute speed", _faster_nodes(scenario)),
    }
    outcomes: dict[str, Change] = {}
    for name, (what, changed) in changes.items():
        after_s = before_s
        if changed != machine:
            topology = build_topology(changed.network, scenario.topology.nodes)
            rerun = replace(scenario, machine=changed, topology=topology)
            after_s = run(rerun, workers=workers).runtime_s
        change = after_s / before_s - 1 if before_s else 0.0
        outcomes[name] = {"what": what, "runtime_s": after_s, "change": change}
    return outcomes


def _scaled(section: Part, keys: set[str], factor: float) -> Part:
    """A machine, or a part of one, with these keys multiplied wherever they stand."""

    def within(value: object) -> object:
        if isinstance(value, list):
            return [within(item) for item in value]
        if isinstance(value, dict):
            return {name: within(item) for name, item in value.items()}
        return _scaled(value, keys, factor) if isinstance(value, Section) else value

    changed = {name: x * factor if name in keys and x else within(x) for name, x in section}
    return section.model_copy(update=changed)


def _half_the_latency(machine: Machine) -> Machine:
    """Default buffers follow latency. They keep their sizes by holding twice the round trips."""
    changed = _scaled(machine, TIMES, 0.5)
    changed.network._buffer_round_trips *= 2
    return changed


def _faster_nodes(scenario: Scenario) -> Machine:
    """Unlike a higher flop rate, this also shortens compute that is given in seconds."""
    node = scenario.machine.node
    everywhere = SlowNodes(nodes=list(range(scenario.topology.nodes)), factor=1)
    slow = [_scaled(group, {"factor"}, 0.5) for group in (everywhere, *node.slow)]
    return scenario.machine.model_copy(update={"node": node.model_copy(update={"slow": slow})})
