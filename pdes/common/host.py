"""What the machine that runs the simulator has to offer."""

import os
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

OWN_GROUPS, GROUPS_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# A quota and its period: in one file in version 2 of control groups, and in two in version 1.
QUOTA_FILES = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")


def status_words(path: Path) -> list[str]:
    """The words of a file in /proc or /sys, or none if the system lacks it."""
    try:
        return path.read_text(errors="replace").split()
    except OSError:
        return []


def control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, any of which may set a limit."""
    for line in status_words(OWN_GROUPS):
        yield from _groups_on(line, controller, GROUPS_ROOT)


@cache
def _groups_on(line: str, controller: str, root: Path) -> list[Path]:
    controllers, _, name = line.partition(":")[2].partition(":")
    # Version 2 has one tree, and names no controller.
    if not name.startswith("/") or (controllers and controller not in controllers.split(",")):
        return []
    return [root / controllers / one.relative_to("/") for one in (Path(name), *Path(name).parents)]


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for group in control_groups("cpu"):
        quota = [word for name in QUOTA_FILES for word in status_words(group / name)]
        if len(quota) == 2 and quota[0].isdigit():
            limits.append(max(int(quota[0]) // int(quota[1]), 1))
    return min(limits)


def idle_cores() -> int:
    """The usable cores that nothing else is running on just now."""
    running = []
    for _ in range(5):  # something may be running for just an instant
        running += [
            int(word.partition("/")[0]) for word in status_words(Path("/proc/loadavg"))[3:4]
        ]
        time.sleep(0.002)
    return min(usable_cores(), (os.cpu_count() or 1) + 1 - min(running, default=1))
