"""Fits a machine's costs to benchmark results."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml
from numpy.typing import NDArray

from pdes.common import bundled
from pdes.common.inputs import recording
from pdes.common.outputs import PathName, write_text
from pdes.common.units import format_bytes
from pdes.errors import InputError
from pdes.machine.layers import overrides_layer
from pdes.machine.load import find_machine, load_machine
from pdes.machine.schema import Machine
from pdes.study.calibrate.benchmarks import Curve, predict
from pdes.study.calibrate.draft import Draft
from pdes.study.calibrate.fitting import fit_curves
from pdes.study.calibrate.misfit import check_fit
from pdes.study.calibrate.readers import read_files


@dataclass(frozen=True)
class Residuals:
    curve: Curve
    # Seconds at each of the curve's sizes, on the original machine and on the fitted one.
    before_s: NDArray[np.float64]
    after_s: NDArray[np.float64]

    @property
    def errors(self) -> NDArray[np.float64]:
        return self.after_s / self.curve.seconds - 1


@dataclass(frozen=True)
class FittedMachine:
    machine: Machine
    original: Path
    # The keys, dotted or nested, in which the fitted machine differs from the original.
    changes: dict[str, object]
    notices: list[str]
    # The files that it was made from, which `save` will not replace.
    inputs: set[Path]

    def save(self, path: PathName) -> None:
        """Write a machine file that extends the original."""
        path = Path(path).expanduser()
        parent = os.path.relpath(self.original.resolve(), path.resolve().parent)
        name = self.original.stem
        if self.original == bundled.find("machines", name) and not (path.parent / name).exists():
            parent = name
        keys = {"extends": parent, **overrides_layer(self.changes).data}
        text = yaml.safe_dump(keys, sort_keys=False, default_flow_style=None, width=200)
        write_text(path, f"# Fitted by `pdes calibrate`.\n{text}", [self.original, *self.inputs])


@dataclass(frozen=True)
class Calibration(FittedMachine):
    residuals: list[Residuals]


def calibrate(
    machine: PathName,
    measurements: PathName | Iterable[PathName] = (),
    *,
    local: bool = False,
    overrides: Mapping[str, object] | None = None,
    column: str | None = None,
    pattern: str | None = None,
    path: str | None = None,
    buffer: str | None = None,
    ranks: int | None = None,
    ranks_per_node: int | None = None,
) -> Calibration:
    """Fit a machine, given by name or path, to files of results or to a `local` measurement.

    `column` names a CSV file's column of times. The keywords after it supply the settings that
    the files do not state.
    """
    with recording() as read:
        draft = Draft(load_machine(machine), overrides or {})
        draft.machine()
    names = [measurements] if isinstance(measurements, str | os.PathLike) else measurements
    files = [Path(name).expanduser() for name in names]
    setting = dict(
        pattern=pattern, path=path, buffer=buffer, ranks=ranks, ranks_per_node=ranks_per_node
    )
    given = {key: value for key, value in setting.items() if value is not None}
    curves = read_files(files, given, column, draft.notices)
    if local:
        from pdes.study.calibrate.local import compute_rates, measure_here

        measured, keys = measure_here()
        curves, draft.keys = curves + measured, keys | draft.keys
        draft.keys = compute_rates(draft.machine().node.ranks) | draft.keys
        draft.notices.append("node.flops and node.memory_bandwidth are scaled up from one core.")
    if not curves:
        raise InputError("there is nothing to fit: give files of results, or --local")
    start = draft.machine()
    for curve in curves:
        if curve.buffer == "gpu" and not start.node.gpus:
            raise InputError(f"{curve.origin}: it used GPUs, and the machine has none (--buffer)")
    with recording() as simulated:
        before = [predict(start, curve) for curve in curves]
    read |= simulated | {file.absolute() for file in files}
    fit_curves(draft, curves)
    fitted = draft.machine()
    residuals = [
        Residuals(curve, old, predict(fitted, curve))
        for curve, old in zip(curves, before, strict=True)
    ]
    check_fit(draft, [(one.curve, one.after_s) for one in residuals])
    draft.keys["validation"] = _statement(residuals)
    notices = list(dict.fromkeys(draft.notices))
    return Calibration(draft.machine(), find_machine(machine), draft.keys, notices, read, residuals)


def _statement(residuals: list[Residuals]) -> str:
    errors = np.abs(np.concatenate([one.errors for one in residuals]))
    patterns = dict.fromkeys(one.curve.pattern for one in residuals)
    largest = max(int(one.curve.sizes[-1]) for one in residuals)
    return (
        f"Fitted, not validated: {', '.join(patterns)} up to {format_bytes(largest)}, with a "
        f"median residual of {np.median(errors):.1%} and a worst of {errors.max():.1%}."
    )
