"""Predict how long a parallel program takes on a supercomputer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Each name's module is imported on first use, so that `import pdes` costs nothing.
_EXPORTS = {
    "Bandwidth": "pdes.common.units",
    "Buffer": "pdes.workload.params",
    "Bytes": "pdes.common.units",
    "Comm": "pdes.workload.comm",
    "Count": "pdes.workload.params",
    "DeadlockError": "pdes.errors",
    "Device": "pdes.workload.builder",
    "Efficiency": "pdes.workload.params",
    "Flops": "pdes.common.units",
    "Grid": "pdes.workload.grid",
    "InputError": "pdes.errors",
    "Job": "pdes.workload.job",
    "Machine": "pdes.machine.schema",
    "MatrixRates": "pdes.workload.products",
    "Messages": "pdes.workload.irregular",
    "NonNegative": "pdes.workload.params",
    "PdesError": "pdes.errors",
    "Positive": "pdes.workload.params",
    "Request": "pdes.workload.builder",
    "Result": "pdes.result",
    "RoutingDeadlockError": "pdes.errors",
    "Seconds": "pdes.common.units",
    "Share": "pdes.workload.params",
    "factorings": "pdes.workload.grid",
    "collective": "pdes.plugins",
    "congestion_control": "pdes.plugins",
    "calibrate": "pdes.study.calibrate",
    "calibrate_app": "pdes.study.calibrate.apps",
    "design": "pdes.study.design",
    "load_machine": "pdes.machine.load",
    "map_ranks": "pdes.study.advice",
    "rank_splits": "pdes.study.splits",
    "routing_rule": "pdes.plugins",
    "plot": "pdes.study.plot",
    "saturate": "pdes.study.saturation",
    "simulate": "pdes.api",
    "simulate_jobs": "pdes.study.neighbours",
    "sweep": "pdes.study.sweep",
    "topology": "pdes.plugins",
}
__all__ = list(_EXPORTS)

if TYPE_CHECKING:
    from pdes.common.units import Bandwidth as Bandwidth
    from pdes.common.units import Bytes as Bytes
    from pdes.common.units import Flops as Flops
    from pdes.common.units import Seconds as Seconds


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'pdes' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return [*_EXPORTS, "__version__"]
