"""Distinguishes a failed fit from noisy measurements, and explains the failure."""

import numpy as np
from numpy.typing import NDArray

from pdes.common.units import format_bytes, format_seconds
from pdes.errors import InputError
from pdes.study.calibrate.benchmarks import COLLECTIVES, THIS_MACHINE, Curve, predict
from pdes.study.calibrate.draft import Draft, hardware_of, without_software

# Noise moves single sizes. A fit has failed if several in a row are out by this factor, one way.
WORST_FACTOR = 1.5
SIZES_IN_A_ROW = 3


def check_fit(draft: Draft, fitted: list[tuple[Curve, NDArray[np.float64]]]) -> None:
    """A failed fit is refused, because the file was probably measured with other settings.

    A suite's collectives share their costs, so a few that miss get only a notice. So does this
    machine's own measurement, whose settings are known.
    """
    missed = [
        (curve, _explanation(draft, curve, seconds, worst))
        for curve, seconds in fitted
        if (worst := _worst_of_a_run(seconds / curve.seconds)) is not None
    ]
    collectives = sum(curve.pattern in COLLECTIVES for curve, _ in fitted)
    for curve, explanation in missed:
        is_doubtful = curve.pattern not in COLLECTIVES or 2 * len(missed) >= collectives
        if is_doubtful and curve.origin != THIS_MACHINE:
            raise InputError(explanation)
        draft.notices.append(f"{explanation}.")


def _worst_of_a_run(ratios: NDArray[np.float64]) -> int | None:
    """The index of the worst size where fitted over measured times show a failure."""
    length = max(min(SIZES_IN_A_ROW, -(-len(ratios) // 4)), len(ratios) // 8)
    errors = np.log(ratios)
    runs = np.lib.stride_tricks.sliding_window_view(errors, length)
    least = np.maximum(runs.min(axis=1), -runs.max(axis=1))
    if least.max() < np.log(WORST_FACTOR):
        return None
    return int(least.argmax() + np.abs(runs[least.argmax()]).argmax())


def _explanation(draft: Draft, curve: Curve, seconds: NDArray[np.float64], at: int) -> str:
    return (
        f"{curve.origin}: the fit fails for {curve.title}. At {format_bytes(int(curve.sizes[at]))} "
        f"it gives {format_seconds(seconds[at])}, and {format_seconds(curve.seconds[at])} was "
        f"measured. {_cause(draft, curve, at, seconds[at] > curve.seconds[at])}"
    )


def _cause(draft: Draft, curve: Curve, at: int, is_slow: bool) -> str:
    other = f"another algorithm (--set mpi.collectives.{curve.pattern}=NAME)"
    if is_slow and curve.buffer == "gpu" and not draft.machine().mpi.gpu_aware:
        return "mpi.gpu_aware is false, so every message is copied through the host"
    bare_s = predict(without_software(draft), curve)[at]
    if is_slow and bare_s > curve.seconds[at]:
        cause = (
            f"Even with no software costs it takes {format_seconds(bare_s)}, so "
            "the ranks were closer (--path), or the hardware is faster than the machine's "
            f"({', '.join(hardware_of(curve))})"
        )
    else:
        cause = (
            "No one set of costs gives both this and the other times, so they may be of "
            "different settings (--path, --buffer, --ranks-per-node)"
        )
    return f"{cause}, or the library used {other}" if curve.pattern in COLLECTIVES else cause
