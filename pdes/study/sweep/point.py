"""Checks one point of a sweep, or runs it into a row of the table."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cache

from pdes import api
from pdes.common import bundled
from pdes.common.inputs import hash_of_files
from pdes.machine.load import load_machine
from pdes.model import spreads
from pdes.model.scenario import Scenario
from pdes.result import Result, is_saturated
from pdes.run.coarsening import fidelity_name
from pdes.run.fingerprint import fingerprint
from pdes.run.memory import critical_path_bytes, estimate_bytes
from pdes.study.costing import machine_bill
from pdes.study.sweep import kept_points
from pdes.study.sweep.design import MACHINE_KEY, OPTIONS, PARAMETER, Point, as_json
from pdes.study.sweep.journal import seal
from pdes.study.sweep.kept_points import Prepared
from pdes.study.table import ENGINE, FORMAT_VERSION, RANGE, SAVINGS, SETTINGS, TOTALS, Row
from pdes.workload.sources import find_workload

# These mappings search, and may simulate. A check needs only their names.
OPTIMISERS = ("auto", "qtms")
MAX_SITES, MAX_SITE_LENGTH = 50, 300
# A sweep of recordings traces the critical path unasked, if that needs no more memory than this.
AFFORDABLE_PATH_BYTES = 1e9
MAX_CELL_LENGTH = 32_000  # about the most that a spreadsheet's cell holds


@dataclass(frozen=True)
class Checked:
    inputs: str
    memory_bytes: int
    ranks: int
    nodes: int
    train_length: int | None  # if `auto` chooses the fidelity


def check_point(point: Point) -> Checked:
    asked = prepare_point(point, optimise=False)
    scenario, inputs = prepared = _settled(point, asked)
    kept_points.keep(point, prepared)
    length = scenario.train_length if asked.is_auto else None
    memory_bytes = int(estimate_bytes(scenario))
    return Checked(inputs, memory_bytes, scenario.program.ranks, scenario.node_count, length)


def _settled(point: Point, asked: Scenario) -> Prepared:
    scenario = api.settled(asked)
    return Prepared(scenario, _hash_inputs(point, scenario))


def run_point(point: Point) -> Row:
    # What is prepared again is hashed again, because a file may have been edited since the check.
    prepared = kept_points.take(point) or _settled(point, prepare_point(point, optimise=False))
    scenario, inputs = prepared
    if _optimiser(point):
        # The fidelity stays the one that was checked.
        point = replace(point, values=point.values | {"fidelity": fidelity_name(scenario)})
        scenario = prepare_point(point, optimise=True)
    bill = machine_bill(scenario.machine, scenario.topology)
    result = api.run(scenario, workers=1)
    merit = result.merit or {}
    values = {
        **{name: result.options.get(name) for name in SETTINGS},
        **{
            name: getattr(result, name)
            for name in ("ranks", "nodes", "runtime_s", *TOTALS, *SAVINGS)
        },
        **{name: getattr(result.engine, name) for name in ENGINE},
        # The ranks of open-loop traffic only pause and inject, so their breakdown means nothing.
        **(result.traffic or result.breakdown),
        "saturated": int(is_saturated(result)) if result.traffic else None,
        **dict(zip(RANGE, result.range_s, strict=True)),
        "node_hours": result.nodes * result.runtime_s / 3600,
        **({"cost": bill.cost, "power_w": bill.power_w} if bill else {}),
        "sites": _sites(result),
        "fidelity": fidelity_name(scenario),
        "merit": merit.get("value"),
        "merit_unit": merit.get("unit"),
        "notices": " | ".join(result.notices),
        "digest": result.digest,
        "seed": result.seed,
        "params": as_json(point.section(PARAMETER) | result.params),
        "overrides": as_json(point.section(MACHINE_KEY)),
        "plugins": " | ".join(point.plugins),
        "scaling": point.scaling,
        "version": result.version,
    }
    return seal(_cells(values), inputs)


def _sites(result: Result) -> str | None:
    sites = list(result.critical_path["by_site"].items()) if result.critical_path else []
    longest = {name[:MAX_SITE_LENGTH]: float(f"{s:.6g}") for name, s in sites[:MAX_SITES]}
    return as_json(longest) if longest else None


def failed_row(checked: Checked, message: str) -> Row:
    return _cells({"ranks": checked.ranks, "nodes": checked.nodes, "error": message})


def _cells(values: dict[str, object]) -> Row:
    """One line of text for each value, so that a row is one line of the file."""
    return {
        name: " ".join(str(value).split())[:MAX_CELL_LENGTH]
        for name, value in (values | {"format_version": FORMAT_VERSION}).items()
        if value is not None
    }


def _optimiser(point: Point) -> str:
    name = str(point.values.get("mapping")).lower()
    return name if name in OPTIMISERS else ""


def prepare_point(point: Point, optimise: bool) -> Scenario:
    keywords = {key: value for key, value in point.values.items() if key in OPTIONS}
    machine = load_machine(keywords.pop("machine"), point.section(MACHINE_KEY))
    workload, params = keywords.pop("workload"), point.section(PARAMETER)
    if _optimiser(point) and not optimise:
        del keywords["mapping"]
    if point.scaling:
        from pdes.workload.extrapolate import extrapolate_traces

        per_node = keywords.get("ranks_per_node", machine.node.ranks)
        ranks = keywords.get("ranks") or keywords["nodes"] * per_node
        paths = [find_workload(source) for source in workload]
        workload, params = extrapolate_traces(paths, ranks, point.scaling, params), {}
    scenario = api.prepare(machine, workload, params=params, plugins=point.plugins, **keywords)
    return _with_sites(scenario) if point.scaling and "critical_path" not in keywords else scenario


def _with_sites(scenario: Scenario) -> Scenario:
    from pdes.workload.traces.sites import sites_of

    if len(sites_of(scenario.program).names) < 2:
        return scenario
    traced = replace(scenario, critical_path=True)
    if critical_path_bytes(traced) <= AFFORDABLE_PATH_BYTES:
        return traced
    notice = "The largest jobs' call sites need much memory, so only --critical-path finds them."
    return replace(scenario, notices=[*scenario.notices, notice])


def _hash_inputs(point: Point, scenario: Scenario) -> str:
    """Stands for all that decides a row."""
    settings = [
        point.section(PARAMETER),
        point.section(MACHINE_KEY),
        scenario.params,
        scenario.options,
        [_optimiser(point), point.scaling, scenario.critical_path],
    ]
    digest = hashlib.sha256(_hash_of_simulator() + fingerprint(scenario))
    digest.update(json.dumps(json.loads(as_json(settings)), sort_keys=True).encode())
    return digest.hexdigest()[:16]


@cache
def _hash_of_simulator() -> bytes:
    """The version number would miss edits to a checkout."""
    return bundled.hash_of_source(without=("cli", "study")) + hash_of_files([spreads.TABLE])
