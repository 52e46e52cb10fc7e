"""A prediction on one screen."""

from collections.abc import Mapping

from pdes.cli.printing import definitions, section, table
from pdes.common.units import format_bytes, format_seconds
from pdes.result import Result, is_saturated, machine_warning, savings_text
from pdes.study.digits import counted, supported, time_and_range
from pdes.study.sensitivity import Change
from pdes.study.style import longest_parts

BAR_WIDTH = 30
SHORT_LABELS = {"queueing_s": "NIC or node queue", "file_io_s": "file I/O"}
MOST_PHASES = 6
MOST_LINKS = 3
MOST_SITES = 5


def summary_lines(result: Result, changes: dict[str, Change]) -> list[str]:
    merit = result.merit
    figure = f" ({supported(merit['value'], result):,.4g} {merit['unit']})" if merit else ""
    runtime, span = time_and_range(result.runtime_s, *result.range_s)
    state = "; the network is saturated" if is_saturated(result) else ""
    shares = (merit or {}).get("shares", {})
    return [
        f"Predicted runtime: {runtime}{figure}, likely {span}{state}",
        f"{result.workload} on {result.machine.get('name', 'the machine')}: "
        f"{counted(result.ranks, 'rank')} on {counted(result.nodes, 'node')}, "
        f"{counted(result.messages, 'message')}, {format_bytes(result.bytes)}",
        *(section("Traffic", _traffic(result.traffic)) if result.traffic else _time(result)),
        *_critical_path(result),
        *section("Shares", table([(name, f"{part:.1%}") for name, part in shares.items()], "<>")),
        *section("Transport", _transport(result.transport or {})),
        *section("Busiest links", _links(result)),
        *section("What would help", _changes(changes, result)),
        *section("Assumed", _assumed(result)),
    ]


def _time_text(seconds: float, result: Result) -> str:
    return format_seconds(supported(seconds, result))


def _label(cause: str) -> str:
    return SHORT_LABELS.get(cause) or cause.removesuffix("_s").replace("_", " ")


def _transport(counts: Mapping[str, int]) -> list[str]:
    found = [f"{name.replace('_', ' ')}: {count:,}" for name, count in counts.items() if count]
    return [", ".join(found)] if found else []


def _time(result: Result) -> list[str]:
    causes = {_label(cause): seconds for cause, seconds in result.breakdown.items()}
    return [
        *section("Where the time went (mean of the ranks)", _bars(causes, result)),
        *section("By phase", _phases(result)),
    ]


def _bars(parts: Mapping[str, float], result: Result) -> list[str]:
    rows = []
    for name, seconds in parts.items():
        if seconds:
            share = seconds / result.runtime_s
            rows.append(
                (name, _time_text(seconds, result), f"{share:.1%}", "#" * round(share * BAR_WIDTH))
            )
    return table(rows, "<>>")


def _critical_path(result: Result) -> list[str]:
    if not (path := result.critical_path):
        return []
    causes = {_label(cause): seconds for cause, seconds in path["by_cause"].items()}
    title = f"Critical path (through {counted(path['ranks'], 'rank')}, to rank {path['last_rank']})"
    lines = section(title, _bars(causes, result))
    for noun, parts in (("phase", path["by_phase"]), ("call site", path["by_site"])):
        if len(parts) > 1:
            shown = longest_parts(parts, MOST_SITES)
            lines += section(f"Critical path by {noun}", _bars(shown, result))
    return lines


def _phases(result: Result) -> list[str]:
    totals = {name: sum(parts.values()) for name, parts in result.phases.items()}
    names = sorted(filter(totals.__getitem__, totals), key=totals.__getitem__, reverse=True)
    if len(names) < 2:
        return []
    rows = []
    for name in names[:MOST_PHASES]:
        parts, total = result.phases[name], totals[name]
        cause = max(parts, key=parts.__getitem__)
        largest = f"{parts[cause] / total:.0%} {_label(cause)}"
        rows.append((name, _time_text(total, result), f"{total / result.runtime_s:.1%}", largest))
    if rest := names[MOST_PHASES:]:
        total = sum(totals[name] for name in rest)
        rows.append(
            (f"{len(rest)} more", _time_text(total, result), f"{total / result.runtime_s:.1%}", "")
        )
    return table(rows, "<>>")


def _traffic(traffic: dict[str, float]) -> list[str]:
    mean, tail = (format_seconds(traffic[f"{part}_latency_s"]) for part in ("mean", "p99"))
    at_least = "over " if traffic["saturated"] else ""
    return table(
        [
            (
                "load",
                f"{traffic['offered_load']:.3f} offered, {traffic['accepted_load']:.3f} accepted",
            ),
            ("latency", f"{at_least}{mean} mean, {at_least}{tail} at the 99th percentile"),
            ("hops", f"{traffic['mean_hops']:.2f} mean"),
        ]
    )


def _links(result: Result) -> list[str]:
    rows = [
        (link["link"], f"{link['utilisation']:.1%} busy", format_bytes(link["bytes"]))
        for link in result.busiest_links[:MOST_LINKS]
    ]
    return table(rows, "<>>")


def _changes(changes: dict[str, Change], result: Result) -> list[str]:
    rows = [
        (change["what"], _time_text(change["runtime_s"], result), f"{change['change']:+.1%}")
        for change in changes.values()
    ]
    return table(rows, "<>>")


def _assumed(result: Result) -> list[str]:
    chosen, engine = result.options, result.engine
    parameters = [f"{name}={x}" for name, x in result.params.items() if x not in (None, "")]
    model = (
        f"{chosen['fidelity']} fidelity, {chosen['allocation']} allocation, "
        f"{chosen['mapping']} mapping, seed {result.seed}"
    )
    effort = f"{counted(engine.events, 'event')} in {engine.wall_s:.2f} s"
    if engine.workers > 1:
        effort += f" on {engine.workers} {engine.sync} workers, {engine.rolled_back:,} rolled back"
    pairs = [
        ("workload", " ".join(parameters)),
        ("machine", machine_warning(result)),
        ("range", result.range_basis),
        ("model", model),
        ("simulated", effort),
        ("savings", savings_text(result)),
    ]
    return definitions(pair for pair in pairs if pair[1])
