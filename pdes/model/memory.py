"""Estimates what a run needs, so that one which cannot fit is refused before it starts."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pdes.errors import InputError
from pdes.machine.units import format_bytes
from pdes.workload.program import (
    COLLECTIVE,
    COMM_COLUMN,
    LIST,
    LOOP,
    NEXT,
    RECEIVE,
    SEND,
    Collective,
)

if TYPE_CHECKING:
    from pdes.model.scenario import Scenario
    from pdes.workload.program import Program

# Fitted to the peak memory of halo and all-to-all runs.
PROCESS_BYTES = 150e6
RANK_BYTES = 900
PORT_BYTES = 200
MESSAGE_BYTES = 380
MOST_MESSAGES_COUNTED = 12  # for each rank; beyond that, rows seldom overlap in time
CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def _sharers(program: Program) -> np.ndarray:
    """How many ranks run each row."""
    starts, counts = np.unique(program.first_row, return_counts=True)
    return np.repeat([0, *counts], np.diff([0, *starts, len(program.rows)]))


def _messages_of_rows(program: Program) -> np.ndarray:
    """Roughly how many messages each row sends, for one rank and one pass."""
    rows = program.rows
    mean_list = len(program.list_peers) / max(len(program.list_start) - 1, 1)
    messages = np.where(rows["flags"] & LIST, mean_list, 1.0) * np.isin(
        rows["op"], (SEND, COLLECTIVE)
    )
    whole = (rows["op"] == COLLECTIVE) & (rows["kind"] != Collective.ALLTOALLV)
    sizes = np.diff(program.comm_start)
    members = np.where(
        rows["columns"][whole] & COMM_COLUMN,
        np.median(sizes),
        sizes.take(rows["comm"][whole], mode="clip"),
    )
    messages[whole] = np.where(
        rows["kind"][whole] == Collective.ALLTOALL, members, np.log2(members + 1)
    )
    return messages


def estimate_messages(program: Program) -> float:
    rows = program.rows
    opens = (rows["op"] == LOOP).astype(int) - (rows["op"] == NEXT)
    passes = np.exp(np.cumsum(opens * np.log(np.maximum(rows["size"], 1)))) if opens.any() else 1
    return float((_messages_of_rows(program) * passes * _sharers(program)).sum())


def estimate_bytes(scenario: Scenario, workers: int = 1) -> float:
    program, rows = scenario.program, scenario.program.rows
    receives = np.count_nonzero(rows["op"] == RECEIVE) / len(np.unique(program.first_row))
    messages = (
        program.ranks * min(receives + 1, MOST_MESSAGES_COUNTED) + len(program.list_peers) / 4
    )
    ports = 0 if scenario.fidelity == "analytic" else len(scenario.topology.peer_port)
    tables = sum(table.nbytes for table in (rows, program.values, program.list_sizes))
    state = RANK_BYTES * program.ranks + PORT_BYTES * ports + MESSAGE_BYTES * messages
    return PROCESS_BYTES * workers + tables + state


def available_bytes() -> float:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = CGROUP_LIMIT.read_text().strip() if CGROUP_LIMIT.exists() else ""
    return min(physical, int(limit)) if limit.isdigit() else physical


def refuse_if_too_large(needed_bytes: float) -> None:
    if needed_bytes > available_bytes():
        raise InputError(
            f"this job needs about {format_bytes(round(needed_bytes, -8))} of memory "
            f"(an estimate), and there is {format_bytes(round(available_bytes(), -8))}. "
            "Use fewer ranks, --fidelity analytic, or workers on several hosts under mpiexec"
        )
