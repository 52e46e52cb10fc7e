"""Fits the keys that measurements of collectives determine."""

from copy import deepcopy

import numpy as np

from pdes import plugins
from pdes.common import units
from pdes.study.calibrate.benchmarks import Curve, predict
from pdes.study.calibrate.draft import OVERHEADS, Draft, Entry, Knob, costs_of, fit
from pdes.study.calibrate.misfit import WORST_FACTOR
from pdes.study.calibrate.segments import find_segments, size_range

NCCL_ALGORITHMS = dict.fromkeys(("allreduce", "allgather", "reduce_scatter"), "nccl-ring")
NCCL_ALGORITHMS |= {"bcast": "ring", "reduce": "ring"}
# On GPUs, other algorithms are tried only if some error is larger than this.
CLOSE_ENOUGH = 0.02

# The entries of `mpi.collectives` whose costs are fitted, for each collective.
Choices = dict[str, list[Entry]]


def fit_collectives(draft: Draft, curves: list[Curve]) -> None:
    """No benchmark prints its algorithm, so where the machine's miss, others are tried."""
    other = deepcopy(draft)
    _fit(draft, curves, {})
    errors = np.abs(draft.errors(curves))
    choices = _other_choices(draft, curves)
    if not choices:
        return
    for pattern, listed in choices.items():
        key = f"mpi.collectives.{pattern}"
        other.list_at(key)[:0] = listed
        other.notices.append(
            f"{listed[0]['algorithm']} fits the measurements better than the machine's choice, "
            f"so {key} now has it for jobs of the measured size."
        )
    _fit(other, curves, choices)
    patterns = np.concatenate([[curve.pattern] * len(curve.sizes) for curve in curves])
    gain = (errors - np.abs(other.errors(curves))).sum()
    if gain > errors[np.isin(patterns, list(choices))].sum() / 2:
        draft.keys, draft.notices = other.keys, other.notices


def _other_choices(fitted: Draft, curves: list[Curve]) -> Choices:
    choices = {}
    for pattern in dict.fromkeys(curve.pattern for curve in curves):
        own = [curve for curve in curves if curve.pattern == pattern]
        if f"mpi.collectives.{pattern}" in fitted.given:
            continue
        ranks = [curve.ranks for curve in own]
        scope: Entry = {"buffer": own[0].buffer, "min_ranks": min(ranks), "max_ranks": max(ranks)}
        scope |= {} if own[0].path == "network" else {"one_node": True}
        worst = np.abs(fitted.errors(own)).max()
        if own[0].buffer == "gpu":
            if worst > CLOSE_ENOUGH:
                choices[pattern] = [one | scope for one in _protocols(own[-1])]
        elif worst > np.log(WORST_FACTOR):
            choices[pattern] = [{"algorithm": _closest_algorithm(fitted, own)} | scope]
    return choices


def _closest_algorithm(fitted: Draft, curves: list[Curve]) -> str:
    """The one whose curve has the closest shape. Its costs are fitted afterwards."""
    pattern = curves[0].pattern

    def spread(name: str) -> float:
        machine = fitted.machine(**{f"mpi.collectives.{pattern}": name})
        errors = np.concatenate([np.log(predict(machine, one) / one.seconds) for one in curves])
        return float(errors.std() + 0.1 * abs(errors.mean()))

    return min(plugins.ALGORITHMS[plugins.collective_kind(pattern)], key=spread)


def _fit(draft: Draft, curves: list[Curve], choices: Choices) -> None:
    lead, machine = curves[0], draft.machine()
    least_s = min(float(curve.seconds.min()) for curve in curves)
    scope: Entry = {"path": lead.path, "buffer": lead.buffer, "calls": ["collective"]}
    protocols = draft.list_at("mpi.protocols")
    entry = next((old for old in protocols if scope.items() <= old.items()), scope)
    if entry is scope:
        protocols.append(entry)
    costs = costs_of(machine, lead, 0)
    knobs = [Knob(entry, OVERHEADS, min(costs["send_overhead"], least_s / 10), least_s / 10)]
    if lead.buffer == "gpu":
        entry["rendezvous"] = False
        knobs.append(Knob(entry, ("latency",), min(costs["latency"], least_s / 10), least_s / 10))
        for curve in {curve.pattern: curve for curve in curves}.values():
            knobs += _protocol_knobs(choices.get(curve.pattern) or _on_gpus(draft, curve), curve)
    else:
        if len({curve.ranks for curve in curves}) > 1:
            start_s = machine.mpi.collective_overhead
            knobs.append(Knob(draft.keys, ("mpi.collective_overhead",), start_s, least_s))
        if any("reduce" in curve.pattern for curve in curves):
            cost = 1 / (machine.mpi.reduce_bandwidth or 1e10)
            knobs.append(Knob(draft.keys, ("mpi.reduce_bandwidth",), cost, cost))
    fit(draft, knobs, curves)


def _on_gpus(draft: Draft, curve: Curve) -> list[Entry]:
    """The machine's choices for GPU buffers, which are made if it has none."""
    key = f"mpi.collectives.{curve.pattern}"
    choices = draft.list_at(key)
    own = [choice for choice in choices if choice.get("buffer") == "gpu"]
    if not own:
        is_set = key in draft.given and choices and "buffer" not in choices[-1]
        own = _protocols(curve, choices[-1]["algorithm"] if is_set else None)
        choices[:0] = own
    return own


def _protocols(curve: Curve, algorithm: object = None) -> list[Entry]:
    """A choice for each straight piece of the curve."""
    segments = find_segments(curve.sizes, curve.seconds)
    algorithm = algorithm or NCCL_ALGORITHMS.get(curve.pattern, "linear")
    choices: list[Entry] = [
        {"algorithm": algorithm, "buffer": "gpu", "fused": True, **size_range(segments, index)}
        for index in range(len(segments))
    ]
    for choice in choices:
        choice.pop("from_size", None)
    return choices


def _protocol_knobs(choices: list[Entry], curve: Curve) -> list[Knob]:
    """Each of NCCL's protocols has its own cost of a call and its own bandwidth."""
    # A first guess at a rank's seconds per byte, from the slope of the largest sizes.
    sizes_sent = {"allreduce": 2 - 2 / curve.ranks, "bcast": 1, "reduce": 1}
    slope = find_segments(curve.sizes, curve.seconds)[-1].s_per_byte
    knobs, cost = [], max(slope / sizes_sent.get(curve.pattern, curve.ranks - 1), 1e-14)
    for choice in choices:
        start_s = units.parse_seconds(choice.get("overhead", 0))
        knobs.append(Knob(choice, ("overhead",), start_s, 4 * float(curve.seconds.min())))
        rate = units.parse_bandwidth(choice["bandwidth"]) if "bandwidth" in choice else 0
        knobs.append(Knob(choice, ("bandwidth",), 1 / rate if rate else cost, cost))
    return knobs
