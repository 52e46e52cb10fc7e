"""Estimates what a run needs, so that one which cannot fit is refused before it starts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pdes.common.memory_limits import available_bytes
from pdes.common.units import format_bytes
from pdes.errors import InputError
from pdes.run.launcher import Host

if TYPE_CHECKING:
    from pdes.model.scenario import Scenario

# From the sizes of the records that the model keeps for each.
PROCESS_BYTES = 150e6
RANK_BYTES = 900
PORT_BYTES = 200
MESSAGE_BYTES = 260
PAIR_BYTES = 128


def estimate_bytes(scenario: Scenario, workers: int = 1) -> float:
    program, effort = scenario.program, scenario.effort
    ports = 0 if scenario.fidelity == "analytic" else len(scenario.topology.peer_port)
    messages = MESSAGE_BYTES * effort.open_messages + PAIR_BYTES * effort.pairs
    return (
        PROCESS_BYTES * workers
        + _program_bytes(scenario)
        + RANK_BYTES * program.ranks
        + PORT_BYTES * ports
        + messages
        + critical_path_bytes(scenario)
    )


def critical_path_bytes(scenario: Scenario) -> float:
    if not scenario.critical_path:
        return 0
    from pdes.mpi.dependency_log import Stretch
    from pdes.run.plan import expected_stretches
    from pdes.run.skipping import first_trial

    whole_bytes = Stretch.dtype.itemsize * expected_stretches(scenario)
    if whole_bytes < PROCESS_BYTES:  # not worth finding out what fast-forward will skip
        return whole_bytes
    return Stretch.dtype.itemsize * expected_stretches(first_trial(scenario))


def admit(scenario: Scenario, workers: int, hosts: Sequence[Host] = ()) -> None:
    """Refuse a job that this host cannot hold, or else one of a launcher's hosts."""
    program_bytes = _program_bytes(scenario)  # each host has one copy
    worker_bytes = (estimate_bytes(scenario, workers) - program_bytes) / workers
    for host in hosts or [Host("this host", workers, available_bytes())]:
        refuse_if_too_large(program_bytes + worker_bytes * host.workers, host)


def _program_bytes(scenario: Scenario) -> int:
    program = scenario.program
    return sum(table.nbytes for table in (program.rows, program.values, program.list_sizes))


def refuse_if_too_large(needed_bytes: float, host: Host | None = None) -> None:
    limit_bytes = host.available_bytes if host else available_bytes()
    if needed_bytes > limit_bytes:
        raise InputError(
            f"this job needs about {format_bytes(round(needed_bytes, -7))} of memory "
            f"(an estimate), and there is {format_bytes(round(limit_bytes, -7))} "
            f"for it on {host.name if host else 'this host'}. "
            "Use fewer ranks, --fidelity analytic, or workers on several hosts under mpiexec"
        )
