"""A trace that has been read: its program, and the facts about how it was recorded."""

from collections import Counter
from dataclasses import dataclass, field
from math import exp, hypot, inf, log

import numpy as np
from numpy.typing import NDArray

from pdes.workload.program import Program
from pdes.workload.record.host_speed import HostSpeed
from pdes.workload.traces.calls import Source

# The flag of a COLLECTIVE row among the ranks of one node, which only a replay knows.
ON_NODE = 128

AT_HOST_SPEED = (
    "Compute ran at the recording host's speed, not this machine's; "
    "-p compute_scale=0.5 would halve it."
)
LISTED_CALLS = 5

Range = tuple[float, float]


@dataclass(frozen=True)
class Skipped:
    """The calls of one name that are not modelled, summed over the ranks."""

    name: str
    count: int
    seconds: float
    communicates: bool


@dataclass(frozen=True)
class Origin:
    format: str = "native"
    host: str = ""
    ranks_per_node: int = 0  # 0 if unknown
    recorded_s: float = 0.0  # summed over the ranks; 0 if the trace has no clock
    calls: dict[str, int] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    speed: HostSpeed | None = None  # what a rank had of the host while its compute was timed
    has_jitter: bool = False  # whether a replay should take the host's jitter out of the compute
    processor: str = ""
    clock: str = ""  # that timed the compute: wall or cpu

    def is_from(self, processor: str | None) -> bool:
        """Whether its ranks had cores of this kind to themselves."""
        return self.clock == "wall" and self.processor.lower() == (processor or "").strip().lower()

    def share(self, skipped: list[Skipped]) -> float:
        return sum(call.seconds for call in skipped) / (self.recorded_s or inf)


@dataclass(frozen=True)
class ConvertedApp:
    """How an app was built. What it does may depend on the machine, which a table cannot follow."""

    name: str
    machine: str
    params: dict[str, str]
    seed: int
    fidelity: str | None  # the one that it prefers
    checksum: str  # of the source of a bundled app that is to follow the machine; else empty


@dataclass(frozen=True)
class Trace:
    program: Program
    origin: Origin
    is_checked: bool = False  # its reader has already run `check_program`
    app: ConvertedApp | None = None
    on_gpus: Program | None = None  # what the app does if the machine has GPUs, if that differs


@dataclass(frozen=True)
class Locator:
    """A program's `locate`: the line or record that each row came from."""

    source: Source
    places: NDArray[np.int32]

    def __call__(self, rank: int, row: int) -> str:
        return self.source.describe(rank, int(self.places[row]))


def combined(*ranges: Range) -> Range:
    """The factors that independent doubts allow between them."""
    below = hypot(*(log(min(max(low, 1e-6), 1)) for low, _ in ranges))
    return exp(-below), exp(hypot(*(log(max(high, 1)) for _, high in ranges)))


def describe_hosts(names: list[str]) -> tuple[str, int]:
    """An origin's host and ranks per node, from the name of each rank's node."""
    nodes = Counter(names)
    name, ranks = nodes.most_common(1)[0] if names else ("", 0)
    others = f" and others, {len(nodes):,} nodes in all" if len(nodes) > 1 else ""
    return (name + others, ranks) if name else ("", 0)


def describe(origin: Origin, compute_scale: float | None = None) -> list[str]:
    notices = []
    if origin.host or origin.ranks_per_node:
        sharing = f", ranks per node: {origin.ranks_per_node}" if origin.ranks_per_node else ""
        notices.append(f"The trace was recorded on {origin.host or 'an unnamed host'}{sharing}.")
    if compute_scale not in (None, 1):
        notices.append(f"The trace's compute was multiplied by {compute_scale:g}.")
    elif origin.recorded_s:
        notices.append(AT_HOST_SPEED)
    if origin.skipped and not origin.recorded_s:
        listed = ", ".join(f"{call.count:,} {call.name}" for call in origin.skipped)
        notices.append(f"Calls that match no earlier request were skipped: {listed}.")
    elif origin.skipped:
        notices.append(
            f"Calls that are not modelled keep their recorded time, "
            f"{origin.share(origin.skipped):.2%} of the run: {list_calls(origin, origin.skipped)}."
        )
    return notices


def list_calls(origin: Origin, skipped: list[Skipped]) -> str:
    longest = sorted(skipped, key=lambda call: -call.seconds)
    parts = [f"{call.count:,} {call.name} ({origin.share([call]):.2%})" for call in longest]
    rest = [f"{len(parts) - LISTED_CALLS} more that `pdes show` lists"]
    return ", ".join(parts if len(parts) <= LISTED_CALLS else parts[:LISTED_CALLS] + rest)
