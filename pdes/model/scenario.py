"""Everything that decides a prediction."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from pdes.machine.schema import Machine
    from pdes.network.topology import Topology
    from pdes.workload.program import Program

FIDELITIES = ("train", "packet", "analytic")
SYNCS = ("optimistic", "conservative")


@dataclass(frozen=True)
class Scenario:
    """A checked program, placed on a machine. A node's ranks take its seats in rank order."""

    machine: Machine
    topology: Topology
    program: Program
    node_of_rank: NDArray[np.int32]
    ranks_per_node: int
    fidelity: str = "train"
    seed: int = 0
    plugins: tuple[str, ...] = ()
    timeline: bool = False
    # These only describe it.
    workload: str = "program"
    params: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
