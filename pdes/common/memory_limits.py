"""How much memory this process may use: the host's, its control groups' and its batch job's."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from pdes.common.host import control_groups, status_words
from pdes.common.units import format_bytes
from pdes.errors import PdesError

KIB, MIB = 1 << 10, 1 << 20
# For each version of control groups: its limit's file, and its counters of unreclaimable memory.
GROUP_FILES = {
    "memory.max": ("anon", "shmem"),
    "memory.limit_in_bytes": ("total_rss", "total_shmem"),
}
# What a run may grow by between two checks.
MARGIN_BYTES, MARGIN_SHARE = 256 * MIB, 0.1


def available_bytes() -> float:
    """The tightest limit, for all of the job's processes on this host together."""
    return min(limit for limit, _ in _limits())


def require_room(more_bytes: int = 0) -> None:
    """Stop a run that is growing, with a message, before the system kills it without one."""
    for limit, read_used in _limits():
        used = read_used()
        if used + more_bytes + min(MARGIN_BYTES, MARGIN_SHARE * limit) > limit:
            raise PdesError(
                f"the run's queues are outgrowing the memory: {format_bytes(round(used, -6))} of "
                f"{format_bytes(round(limit, -6))} is in use. Ask for more memory, or use fewer "
                "ranks, a lighter load or a coarser --fidelity"
            )


def _limits() -> Iterator[tuple[float, Callable[[], float]]]:
    """Each limit in bytes, and how to read how much of it is taken."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    yield physical, lambda: physical - (_free_bytes() or physical)
    for group in control_groups("memory"):
        for name, counts in GROUP_FILES.items():
            for word in status_words(group / name):
                if word.isdigit() and int(word) < physical:
                    yield int(word), partial(_sum_of, group / "memory.stat", *counts)
    if (limit := _slurm_limit_bytes()) < physical:
        yield limit, lambda: _sum_of(Path("/proc/self/status"), "VmRSS:") * KIB


def _free_bytes() -> int:
    return _sum_of(Path("/proc/meminfo"), "MemAvailable:", "SwapFree:") * KIB


def _sum_of(path: Path, *names: str) -> int:
    words = status_words(path)
    return sum(int(words[words.index(name) + 1]) for name in names if name in words)


def _slurm_limit_bytes() -> float:
    """Some sites enforce it by polling, with no control group. Zero stands for the whole node."""
    for factors in (["SLURM_MEM_PER_NODE"], ["SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"]):
        with suppress(KeyError, ValueError):
            return math.prod(int(os.environ[name]) for name in factors) * MIB or math.inf
    return math.inf
