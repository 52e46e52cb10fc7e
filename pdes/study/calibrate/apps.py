"""Fits an app's or a trace's compute rates to a few of its measured runs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from pdes.api import simulate
from pdes.common import units
from pdes.common.arrays import Floats
from pdes.common.inputs import recording
from pdes.common.names import plain_name
from pdes.common.outputs import PathName
from pdes.errors import InputError
from pdes.machine.layers import apply, overrides_layer
from pdes.machine.load import find_machine, load_machine
from pdes.machine.schema import Machine
from pdes.result import Result
from pdes.study.calibrate import FittedMachine
from pdes.study.calibrate.app_fitting import Costs, Solution, solve
from pdes.study.calibrate.timings import Run, read_runs
from pdes.study.choices import RunChoices
from pdes.workload.params import Efficiency, Parameter, by_name
from pdes.workload.sources import Build, app_key, app_parameters, find_workload, is_app

App = PathName | Build
MOST_PARAMETERS = 8
POOR_FIT = 0.15
# Where a time starts at zero, the first change tried is this share of the shortest run.
FIRST_TIME = 1e-3
# A phase's error is relative to its own time, or to this share of its run if that is longer.
LEAST_PHASE = 0.1


@dataclass(frozen=True)
class Knob:
    """A parameter that may be fitted, and the cost that stands for it."""

    name: str
    default: float
    is_efficiency: bool = False
    is_time: bool = False

    def flip(self, number: float) -> float:
        """From a value to its cost, or back."""
        return 1 / number if self.is_efficiency else number

    @property
    def least_cost(self) -> float:
        """An efficiency is at most 1. An app may refuse zero for anything but a time."""
        return 1.0 if self.is_efficiency else 0.0 if self.is_time else 1e-6 * self.default

    def written(self, value: float) -> float | str:
        return units.format_seconds(value) if self.is_time else float(f"{value:.4g}")


@dataclass(frozen=True)
class Estimate:
    name: str
    value: float | str
    # None if the parameter was left at its default.
    standard_error: float | str | None
    remark: str


@dataclass(frozen=True)
class AppFit:
    app: str
    estimates: list[Estimate]
    runs: list[Run]
    fitted_s: Floats
    # The machine's `apps` and `fits`.
    keys: dict[str, object]
    notices: list[str]


@dataclass(frozen=True)
class AppCalibration(FittedMachine):
    fit: AppFit


def calibrate_app(
    machine: PathName,
    timings: PathName,
    app: App,
    *,
    overrides: Mapping[str, object] | None = None,
    params: Mapping[str, object] | None = None,
    fit: Collection[str] = (),
    ranks_per_node: int | None = None,
    **options: Unpack[RunChoices],
) -> AppCalibration:
    """Fit an app or a trace to a CSV file of its runs. The other keywords are `fit_app`'s."""
    with recording() as read:
        base, runs = load_machine(machine, overrides), read_runs(Path(timings).expanduser())
        found = fit_app(
            base, app, runs, params=params, fit=fit, ranks_per_node=ranks_per_node, **options
        )
    read |= set() if callable(app) else {find_workload(app)}
    # An override may itself be under `apps`.
    changes = apply(overrides_layer(overrides or {}), overrides_layer(found.keys)).data
    fitted = load_machine(base, found.keys)
    return AppCalibration(fitted, find_machine(machine), changes, found.notices, read, found)


def fit_app(
    machine: Machine,
    app: App,
    runs: Sequence[Run],
    *,
    params: Mapping[str, object] | None = None,
    fit: Collection[str] = (),
    ranks_per_node: int | None = None,
    **options: Unpack[RunChoices],
) -> AppFit:
    """`params` hold for every run, and `fit` names the parameters that may change.

    The other keywords are those of `simulate`.
    """
    runs = [_with_settings(run, params or {}, ranks_per_node) for run in runs]
    knobs = _knobs(machine, app, {plain_name(name) for run in runs for name in run.params}, fit)
    shortest_s = min(run.runtime_s for run in runs)

    def ratios_at(choices: RunChoices, costs: Floats) -> Floats:
        values = {k.name: k.flip(cost) for k, cost in zip(knobs, costs.tolist(), strict=True)}
        return _ratios(machine, app, runs, values, choices)

    start = np.array([knob.flip(knob.default) for knob in knobs])
    least = np.array([knob.least_cost for knob in knobs])
    scale = np.where([k.is_time for k in knobs], FIRST_TIME * shortest_s, start + (start == 0))
    options.setdefault("workers", 1)
    rough_at = partial(ratios_at, options | {"fidelity": "analytic"})
    solution = solve(partial(ratios_at, options), rough_at, Costs(start, least, scale))
    if not solution.fitted:
        names = ", ".join(knob.name for knob in knobs)
        raise InputError(f"nothing can be fitted: the runs' times do not depend on {names}")
    return _describe(app_key(app), knobs, runs, solution)


def _with_settings(run: Run, params: Mapping[str, object], ranks_per_node: int | None) -> Run:
    if both := set(map(plain_name, params)) & set(map(plain_name, run.params)):
        raise InputError(f"{run.origin}: {min(both)} is both a column and given with -p")
    if ranks_per_node and run.ranks_per_node:
        raise InputError(f"{run.origin}: ranks_per_node is both a column and an option")
    per_node = run.ranks_per_node or ranks_per_node
    return replace(run, params={**params, **run.params}, ranks_per_node=per_node)


def _knobs(machine: Machine, app: App, given: set[str], wanted: Collection[str]) -> list[Knob]:
    if callable(app) or is_app(app):
        parameters = app_parameters(app, machine)
    else:
        scale = machine.apps.get(app_key(app), {}).get("compute_scale", 1.0)
        parameters = [Parameter("compute_scale", float, False, scale, "")]
    if wanted:
        names = by_name(parameters, dict.fromkeys(wanted), app_key(app))
        if both := [name for name in names if plain_name(name) in given]:
            raise InputError(f"{both[0]} cannot be both given and fitted")
        chosen = [one for name in names for one in parameters if one.name == name]
    else:
        free = [one for one in parameters if plain_name(one.name) not in given]
        chosen = [one for one in free if _is_rate(one) and not one.required]
        chosen = [one for one in chosen if one.default is not None]
    if not 1 <= len(chosen) <= MOST_PARAMETERS:
        raise InputError(
            f"{app_key(app)} has {len(chosen)} efficiencies and times that are not given; "
            f"name 1 to {MOST_PARAMETERS} parameters with --fit"
        )
    return [_knob(one) for one in chosen]


def _is_efficiency(parameter: Parameter) -> bool:
    return parameter.type == Efficiency or parameter.name.endswith("efficiency")


def _is_rate(parameter: Parameter) -> bool:
    is_time = parameter.type == units.Seconds
    return is_time or _is_efficiency(parameter) or parameter.name == "compute_scale"


def _knob(parameter: Parameter) -> Knob:
    default = None if parameter.required else parameter.resolve({})
    if not isinstance(default, int | float) or not isinstance(parameter.convert(default), float):
        raise InputError(f"{parameter.name} cannot be fitted: it needs a real number as a default")
    is_efficiency = _is_efficiency(parameter)
    if default < 0 or (is_efficiency and not default):
        raise InputError(f"{parameter.name} cannot be fitted from a default of {default}")
    return Knob(parameter.name, default, is_efficiency, parameter.type == units.Seconds)


def _ratios(
    machine: Machine, app: App, runs: list[Run], values: dict[str, float], options: RunChoices
) -> Floats:
    """Simulated over measured: each run's time, and then the phases that were measured."""
    results: dict[str, Result] = {}
    whole, parts = [], []
    for run in runs:
        case = repr((run.ranks, run.ranks_per_node, run.params))  # repeats are simulated once
        try:
            result = results[case] = results.get(case) or simulate(
                machine,
                app,
                ranks=run.ranks,
                ranks_per_node=run.ranks_per_node,
                params=run.params | values,
                **options,
            )
            whole.append(result.runtime_s / run.runtime_s)
            for name, measured_s in run.phases_s.items():
                scale_s = max(measured_s, LEAST_PHASE * run.runtime_s)
                parts.append(1 + (phase_s(result, name) - measured_s) / scale_s)
        except InputError as error:
            raise InputError(f"{run.origin}: {error}") from None
    return np.array(whole + parts)


def phase_s(result: Result, name: str) -> float:
    """A rank's mean time in a phase, or in several joined by +. `reshape` covers `reshape 1`."""
    if "+" in name and name not in result.phases:
        return sum(phase_s(result, part) for part in name.split("+"))
    named = [
        causes
        for phase, causes in result.phases.items()
        if plain_name(name) in (plain_name(phase), plain_name(phase.rstrip("0123456789 ")))
    ]
    if not named:
        raise InputError(f"there is no phase called {name}, only {', '.join(result.phases)}")
    return sum(sum(causes.values()) for causes in named)


def _describe(app: str, knobs: list[Knob], runs: list[Run], solution: Solution) -> AppFit:
    values = np.array([k.flip(cost) for k, cost in zip(knobs, solution.costs, strict=True)])
    by_cost = np.where([knob.is_efficiency for knob in knobs], -(values**2), 1)[solution.fitted]
    covariance = solution.covariance * np.outer(by_cost, by_cost)
    errors = dict(zip(solution.fitted, np.sqrt(np.diag(covariance)).tolist(), strict=True))
    estimates = []
    for index, (knob, value) in enumerate(zip(knobs, values.tolist(), strict=True)):
        error, remark = None, "kept: no other value fits clearly better"
        if index in errors:
            error, remark = knob.written(float(f"{errors[index]:.2g}")), "fitted"
            if knob.is_efficiency and value >= 1:
                remark = "fitted, and at its limit"
            elif errors[index] > value / 2:
                remark = "fitted, but these runs hardly determine it"
        elif index in solution.without_effect:
            remark = "kept: it has no effect on these runs"
        estimates.append(Estimate(knob.name, knob.written(value), error, remark))
    fitted = {estimates[index].name: estimates[index].value for index in solution.fitted}
    record = {
        "ranks": [run.ranks for run in runs],
        "scatter": round(solution.scatter, 4),
        "parameters": list(fitted),
        "covariance": [[float(f"{entry:.6g}") for entry in row] for row in covariance],
    }
    fitted_s = solution.ratios[: len(runs)] * [run.runtime_s for run in runs]
    keys: dict[str, object] = {"apps": {app: fitted}, "fits": {app: record}}
    return AppFit(app, estimates, runs, fitted_s, keys, _notices(runs, solution))


def _notices(runs: list[Run], solution: Solution) -> list[str]:
    notices = []
    errors = solution.ratios[: len(runs)] - 1
    if abs(errors[worst := int(np.abs(errors).argmax())]) > POOR_FIT:
        notices.append(
            f"{runs[worst].origin}: the fit is out by {errors[worst]:+.0%}. Check the app's other "
            "parameters and the machine's network, which are not fitted."
        )
    if len(solution.ratios) == len(solution.fitted):
        notices.append("There are as many fitted parameters as runs, so nothing checks the fit.")
    return notices
