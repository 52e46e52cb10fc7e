"""Where the real runtime should lie, nine times in ten. See docs/results.md."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from pdes.common.units import parse_seconds
from pdes.errors import InputError
from pdes.machine.schema import Fit
from pdes.model.scenario import Scenario
from pdes.model.spreads import ALIKE, Factors, app_traits, evidence, network_traits
from pdes.workload.program import WORK

# These two are assumptions, not measurements.
UNCHECKED: Factors = 1 / 3, 3.0
RUN_TO_RUN: Factors = 1 / 1.02, 1.02
EXACT: Factors = 1.0, 1.0
TRAINING = "llm"
# The nodes that `pdes calibrate` usually sees.
BENCHMARK_NODES = 2
# A part of the runtime that is smaller than this is not worth explaining.
SLIGHT = 0.005


class Range(NamedTuple):
    factors: Factors
    basis: str  # what it rests on, in a sentence or two


def runtime_range(scenario: Scenario, waiting: float, simulation_error: float) -> Range:
    """`waiting` is the share of the runtime that is not compute."""
    model, workload = _model_range(scenario, waiting), scenario.program.uncertainty
    errors = [
        model.factors,
        _mixed(workload.compute, workload.communication, waiting),
        (1 / (1 + simulation_error), 1 + simulation_error),
    ]
    # They are independent, so their logarithms add as squares. A low end may be zero.
    low, high = (
        math.hypot(*(math.log(max(factor, 1e-3)) for factor in ends))
        for ends in zip(*errors, strict=True)
    )
    factors = min(math.exp(-low), RUN_TO_RUN[0]), max(math.exp(high), RUN_TO_RUN[1])
    is_estimated = (workload.compute, workload.communication) != (EXACT, EXACT)
    own = " The trace's own rescaling and extrapolation add to that." * is_estimated
    return Range(factors, model.basis + own)


def _model_range(scenario: Scenario, waiting: float) -> Range:
    if fit := _fit_in_use(scenario):
        traits = app_traits(fit.scatter, waiting, scenario.program.ranks, max(fit.ranks))
        spread = evidence().spreads["apps"]
        return Range(
            _at_most_unchecked(spread.factors(traits)),
            f"The app's rates were fitted on up to {max(fit.ranks):,} ranks. The range is that "
            f"of {spread.runs:,} measured runs that were predicted from such fits.",
        )
    machine, known = scenario.machine, evidence()
    is_unchanged = "changed from" not in machine.validation
    if scenario.workload == TRAINING and machine.name in known.training_machines and is_unchanged:
        spread = known.spreads["training"]
        basis = f"The range is that of {spread.runs:,} measured training runs on A100 clusters."
        return Range(spread.factors(ALIKE), basis)
    compute, network = _compute_range(scenario), _network_range(scenario)
    parts = [compute.basis] * (waiting < 1 - SLIGHT) + [network.basis] * (waiting > SLIGHT)
    return Range(_mixed(compute.factors, network.factors, waiting), " ".join(parts))


def _fit_in_use(scenario: Scenario) -> Fit | None:
    """The machine's fit of this workload, unless a fitted value has been overridden."""
    machine = scenario.machine
    for key in (scenario.workload, f"my-{scenario.workload}"):
        fit, values = machine.fits.get(key), machine.apps.get(key, {})
        if (
            fit
            and fit.ranks
            and all(_agree(name, values, scenario.params) for name in fit.parameters)
        ):
            return fit
    return None


def _agree(name: str, fitted: Mapping[str, object], used: Mapping[str, object]) -> bool:
    if name not in fitted or not isinstance(value := used.get(name), int | float):
        return False
    for parse in (float, parse_seconds):
        with suppress(ValueError, InputError):
            return math.isclose(parse(str(fitted[name])), value, rel_tol=1e-6)
    return False


def _compute_range(scenario: Scenario) -> Range:
    if scenario.workload == TRAINING:  # it gives seconds, but from estimated rates
        low, high = evidence().spreads["training"].factors(ALIKE)
        basis = "Compute is given twice the error of measured training runs on other machines."
        return Range((low**2, high**2), basis)
    if (scenario.program.rows["op"] == WORK).any():
        return Range(UNCHECKED, "No measured run of this app supports its compute rates here.")
    return Range(EXACT, "Compute times are taken as the workload gives them.")


def _network_range(scenario: Scenario) -> Range:
    machine, nodes, known = scenario.machine, scenario.node_count, evidence()
    if not machine.validation or machine.validation.lower().startswith("not validated"):
        return Range(UNCHECKED, "Nothing measured supports this network.")
    spread = known.spreads["networks"]
    if own := known.networks.get(machine.name):
        basis = (
            f"The network was checked against {own.runs:,} benchmark runs on up to "
            f"{own.checked_nodes:,} nodes{', fewer than here' * (nodes > own.checked_nodes)}."
        )
        traits = network_traits(machine.name, nodes, own.fitted_nodes)
        return Range(_at_most_unchecked(spread.factors(traits)), basis)
    spread, traits = known.spreads["any network"], network_traits("any", nodes, BENCHMARK_NODES)
    basis = "The network's error is taken to be that of other machines fitted to benchmarks."
    return Range(_at_most_unchecked(spread.factors(traits)), basis)


def _mixed(compute: Factors, rest: Factors, waiting: float) -> Factors:
    low, high = (c * (1 - waiting) + r * waiting for c, r in zip(compute, rest, strict=True))
    return low, high


def _at_most_unchecked(factors: Factors) -> Factors:
    return max(factors[0], UNCHECKED[0]), min(factors[1], UNCHECKED[1])
