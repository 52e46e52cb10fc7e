"""Writes what a sample of ranks did and when, in the Trace Event Format that Perfetto opens."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdes.errors import InputError
from pdes.result import CAUSES, Result
from pdes.study.style import CAUSE_LABELS

FORMAT_VERSION = 1
MAX_SPANS = 100_000
Spans = NDArray[np.void]


def write_timeline(result: Result, path: str | os.PathLike[str]) -> None:
    """One track for each sampled rank: its phases, and under them what it spent its time on."""
    spans = result.details.spans
    if not len(spans) and result.runtime_s:
        raise InputError("this result has no timeline; simulate with timeline=True")
    spans = _within_limit(spans[np.lexsort((spans["start_s"], spans["rank"]))])
    ranks = np.unique(spans["rank"]).tolist()
    title = f"{result.workload} on {result.machine.get('name') or 'the machine'}"
    title += f", {len(ranks):,} of {result.ranks:,} ranks"
    if len(spans) and spans["end_s"].max() < result.details.finish_s[ranks].max() * (1 - 1e-9):
        title += ", the start of the run only"
    events = [_name("process", 0, title)]
    events += [_name("thread", rank, f"rank {rank}") for rank in ranks]
    phases = result.details.scenario.program.phases
    if len(phases) > 1:
        events += _slices(spans, ["phase"], phases)
    events += _slices(spans, ["cause", "phase"], [CAUSE_LABELS[f"{cause}_s"] for cause in CAUSES])
    about = {"format_version": FORMAT_VERSION, "pdes": result.version, "digest": result.digest}
    trace = {"traceEvents": events, "displayTimeUnit": "ns", "metadata": about}
    Path(path).write_text(json.dumps(trace, separators=(",", ":")), encoding="utf-8")


def _within_limit(spans: Spans) -> Spans:
    """Leave out ranks first, evenly, and then the end of the run."""
    if len(spans) <= MAX_SPANS:
        return spans
    ranks = np.unique(spans["rank"])
    kept = min(max(len(ranks) * MAX_SPANS // len(spans), 8), len(ranks))
    spans = spans[np.isin(spans["rank"], ranks[np.arange(kept) * len(ranks) // kept])]
    return spans[np.sort(np.argsort(spans["start_s"], kind="stable")[:MAX_SPANS])]


def _name(kind: str, rank: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": f"{kind}_name", **_track(rank), "args": {"name": name}}


def _track(rank: int) -> dict[str, int]:
    # Perfetto keeps thread 0 for a kernel's idle task.
    return {"pid": 1, "tid": rank + 1}


def _slices(spans: Spans, fields: list[str], names: list[str]) -> Iterator[dict[str, Any]]:
    """Join neighbouring spans that agree in the fields. The first field gives the name."""
    if not len(spans):
        return
    changes = np.any([np.diff(spans[name].astype(int)) != 0 for name in ("rank", *fields)], axis=0)
    firsts, lasts = spans[np.r_[True, changes]], spans[np.r_[changes, True]]
    # Perfetto counts nanoseconds, and drops a slice that rounding pushes out of its parent.
    starts_ns, ends_ns = np.rint(firsts["start_s"] * 1e9), np.rint(lasts["end_s"] * 1e9)
    columns = firsts["rank"], firsts[fields[0]], starts_ns / 1e3, (ends_ns - starts_ns) / 1e3
    for rank, name, start_us, length_us in zip(*(c.tolist() for c in columns), strict=True):
        if length_us:
            yield {"ph": "X", "name": names[name], **_track(rank), "ts": start_us, "dur": length_us}
