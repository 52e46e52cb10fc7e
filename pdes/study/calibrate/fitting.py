"""Fits the curves in order, and fits the keys that point-to-point measurements determine."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from pdes.common import units
from pdes.machine.schema import Machine
from pdes.study.calibrate.benchmarks import COLLECTIVES, PATHS, Curve, predict
from pdes.study.calibrate.collective_fitting import fit_collectives
from pdes.study.calibrate.draft import (
    HARDWARE,
    OVERHEADS,
    Draft,
    Entry,
    Knob,
    costs_of,
    fit,
    hardware_of,
    without_software,
)
from pdes.study.calibrate.segments import Segment, find_segments, size_range, split_at_knees

RATES = ("bandwidth", "injection", "ejection", "memory_bandwidth")
# One pair of ranks that gets less than this share of a link is taken to show a slower link.
LEAST_LINK_SHARE = 0.5


def fit_curves(draft: Draft, curves: list[Curve]) -> None:
    """Point to point first, since collectives are built from it. Wider paths come first too."""

    def setting(curve: Curve) -> tuple[bool, int, bool]:
        return curve.pattern in COLLECTIVES, -PATHS.index(curve.path), curve.buffer == "gpu"

    if any(curve.buffer == "gpu" for curve in curves):
        _stop_staging(draft)
    for (is_collective, _, _), group in groupby(sorted(curves, key=setting), setting):
        (fit_collectives if is_collective else _fit_messages)(draft, list(group))


def _stop_staging(draft: Draft) -> None:
    """The benchmark gave GPU buffers to its library, so any copies are in its times."""
    if not draft.machine().mpi.gpu_aware and "mpi.gpu_aware" not in draft.given:
        draft.keys["mpi.gpu_aware"] = True
        draft.notices.append("The library was given GPU buffers, so mpi.gpu_aware is now true.")


def _fit_messages(draft: Draft, curves: list[Curve]) -> None:
    lead = min(
        curves, key=lambda curve: (curve.is_stream, curve.pattern != "pingpong", curve.ranks)
    )
    segments = find_segments(lead.sizes, lead.seconds)
    least_s = min(segments[0].time_s(lead.sizes[0]), lead.seconds[0])
    flight_s = _match_hardware(draft, lead, curves, segments[-1])
    if lead.is_stream:
        segments = split_at_knees(segments, lead.sizes)
    overhead_s = _first_overhead_s(draft, lead, curves, max(least_s - flight_s, 0.0))
    handshake_s = 2 * max(least_s - 2 * overhead_s, 0.0)
    eager = len(segments) if lead.is_stream else _count_eager(segments, handshake_s)
    is_general = (lead.path, lead.buffer) == ("network", "host")
    if is_general and not lead.is_stream:
        _set_eager_limit(draft, segments, eager)

    protocols, knobs = draft.list_at("mpi.protocols"), []
    scope = {"path": lead.path, "buffer": lead.buffer}
    if not lead.is_stream and lead.sizes[0] <= 64:  # a whole curve replaces what was there
        protocols[:] = _outside(protocols, lead, draft.base)
    for index, segment in enumerate(segments):
        entry: Entry = {**scope, **size_range(segments, index)}
        protocols.append(entry)
        if not is_general and not lead.is_stream:
            entry["rendezvous"] = index >= eager
        scale_s = segment.time_s(segment.first_bytes)
        if any(c.is_stream and c.sizes[-1] >= segment.first_bytes for c in curves):
            knobs.append(Knob(entry, OVERHEADS, overhead_s, scale_s))
        else:
            entry |= dict.fromkeys(OVERHEADS, units.format_seconds(overhead_s))
        if not lead.is_stream:
            rest_s = segment.fixed_s - flight_s - 2 * overhead_s - handshake_s * (index >= eager)
            knobs.append(Knob(entry, ("latency",), max(rest_s, 0.0), scale_s))
        # Processors copy an eager message. Large ones flow at the pace of some engine.
        is_copied = index < min(eager, len(segments) - 1) and lead.buffer == "host"
        rate = "copy_bandwidth" if is_copied and not lead.is_stream else "bandwidth"
        inherited = costs_of(draft.machine(), lead, segment.last_bytes)
        knobs += _rate_knobs(entry, segment, rate, inherited)
    crowds = [curve for curve in curves if curve.is_stream and curve.ranks > 2]
    if crowds and lead.path == "network":
        gap_s = min(2 * curve.seconds.min() / curve.ranks for curve in crowds)
        knobs.append(Knob(draft.keys, ("network.nic.message_gap",), gap_s, gap_s))
    fit(draft, knobs, curves)


def _rate_knobs(
    entry: Entry, segment: Segment, rate: str, inherited: dict[str, float]
) -> list[Knob]:
    """`rate` explains the slope. If the machine sets the other, its fit starts at unlimited."""
    scale = segment.time_s(segment.last_bytes) / max(segment.last_bytes, 1)
    return [
        Knob(entry, (name,), segment.s_per_byte * share if name == rate else 0.0, scale)
        for name, share in (("copy_bandwidth", 1 / 3), ("bandwidth", 1))
        if name == rate or inherited[name]
    ]


def _outside(protocols: list[Entry], curve: Curve, machine: Machine) -> list[Entry]:
    """The entries, narrowed so that they leave out the curve's path and buffer."""
    other = "gpu" if curve.buffer == "host" else "host"
    kept = []
    for entry in protocols:
        if entry.get("path") != curve.path or entry.get("calls"):
            kept.append(entry)
        elif machine.node.gpus and entry.get("buffer", other) == other:
            kept.append(entry | {"buffer": other})
    return kept


def _first_overhead_s(draft: Draft, lead: Curve, curves: list[Curve], software_s: float) -> float:
    """A stream shows the overhead. A ping-pong shows only its sum with the latency."""
    streams = [float(curve.seconds.min()) for curve in curves if curve.is_stream]
    if streams:
        return min(streams) if lead.is_stream else min(*streams, software_s / 2)
    draft.notices.append(
        f"{lead.origin}: without a bandwidth test, the split between overhead and latency on the "
        f"{lead.path} path is an estimate."
    )
    costs = costs_of(draft.machine(), lead, 0)
    return min(sum(costs[name] for name in OVERHEADS) or software_s / 2, software_s) / 2


def _count_eager(segments: list[Segment], handshake_s: float) -> int:
    """Rendezvous starts at the largest jump beyond which there is always time for a handshake."""
    jumps = {}
    for index in range(1, len(segments)):
        least_s = segments[0].fixed_s + handshake_s * 0.7
        if all(
            later.fixed_s >= least_s or handshake_s < 0.03 * later.time_s(later.first_bytes)
            for later in segments[index:]
        ):
            size = segments[index - 1].last_bytes
            jumps[index] = segments[index].time_s(size) / segments[index - 1].time_s(size)
    return max(jumps, key=jumps.__getitem__, default=len(segments))


def _set_eager_limit(draft: Draft, segments: list[Segment], eager: int) -> None:
    size, before = segments[eager - 1].last_bytes, draft.machine().mpi.eager_limit
    if eager == len(segments):
        draft.notices.append(f"No rendezvous shows up to {units.format_bytes(size)}.")
        if before is None or before >= size or segments[0].first_bytes > before:
            return
    draft.keys["mpi.eager_limit"] = units.format_bytes(size, exact=True)


def _match_hardware(draft: Draft, lead: Curve, curves: list[Curve], last: Segment) -> float:
    """Change the links if they contradict the measurements, and return their latency."""
    sections = hardware_of(lead)
    large = 1 << 30
    probe = replace(lead, pattern="pingpong", ranks=2, sizes=np.array([0, large]), group_of_rank=())

    def bare_s() -> list[float]:
        return predict(without_software(draft), probe).tolist()

    flight_s, large_s = bare_s()
    if flight_s > lead.seconds.min() and not lead.is_stream:
        _scale(draft, sections, ("latency",), 0.5 * float(lead.seconds.min()) / flight_s)
    peak = max(float(np.max(curve.sizes / curve.seconds)) for curve in curves)
    is_flowing = last.last_bytes * last.s_per_byte > 4 * last.fixed_s
    share = (max(peak, 1 / last.s_per_byte) if is_flowing else peak) * large_s / large
    is_slower = is_flowing and share < LEAST_LINK_SHARE and all(c.ranks == 2 for c in curves)
    gpus = draft.machine().node.gpus
    lacks_links = sections == HARDWARE["node", "gpu"] and gpus and not (gpus.switch or gpus.links)
    if share > 1.02 and lacks_links:
        _join_gpus(draft, share * large / large_s)
    elif share > 1.02 or (is_slower and sections == HARDWARE["network", "host"]):
        _scale(draft, sections, RATES, share)
    return bare_s()[0]


def _join_gpus(draft: Draft, bytes_per_s: float) -> None:
    rate = units.format_bandwidth(bytes_per_s)
    draft.keys["node.gpus.switch"] = {"bandwidth": rate}
    draft.notices.append(
        f"The GPUs reach each other faster than through the host, so node.gpus.switch now joins "
        f"them at {rate}. If only some are joined, use node.gpus.links instead."
    )


def _scale(draft: Draft, sections: tuple[str, ...], names: tuple[str, ...], factor: float) -> None:
    dimension = units.BANDWIDTH if names == RATES else units.TIME
    for key in sections:
        section = draft.get(key) or {}
        is_list = isinstance(section, list)
        for part in [section] if isinstance(section, dict) else draft.list_at(key):
            for name in part.keys() & set(names):
                old, part[name] = part[name], dimension.format(dimension.parse(part[name]) * factor)
                draft.keys |= {} if is_list else {f"{key}.{name}": part[name]}
                draft.notices.append(
                    f"The measurements put {key}.{name} at {part[name]}, not {old}."
                )
