"""A machine while it is being fitted, and the least-squares fit of some of its keys."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from pdes.common.units import format_bandwidth, format_seconds
from pdes.machine.load import load_machine, machine_to_dict
from pdes.machine.schema import Machine
from pdes.mpi.costs import costs_at
from pdes.study.calibrate.benchmarks import Curve, predict

MOST_EVALUATIONS = 12
MOST_SIZES = 200
# Errors beyond this count linearly, so that an outlier does not drag the fit.
TYPICAL_ERROR = 0.05
# The weight that keeps a value near its first guess, where the data do not determine it.
PULL = 0.003
FASTEST = 1e15
OVERHEADS = ("send_overhead", "receive_overhead")
NETWORK_LINKS = ("network.link", "network.switch_link", "network.global_link")
HARDWARE = {
    ("network", "host"): (*NETWORK_LINKS, "network.nic"),
    ("network", "gpu"): (*NETWORK_LINKS, "network.nic", "node.gpus.nic_link"),
    ("node", "host"): ("node.socket_link", "node"),
    ("node", "gpu"): ("node.gpus.switch", "node.gpus.links"),
}

Entry = dict[str, object]


class Draft:
    """The keys that will differ from the base machine."""

    def __init__(self, base: Machine, overrides: Mapping[str, object]) -> None:
        self.base = base
        self.keys = deepcopy(dict(overrides))
        # What the user set is known, and a fit does not choose otherwise.
        self.given = set(overrides)
        self.notices: list[str] = []

    def machine(self, **changes: object) -> Machine:
        kept = {key: value for key, value in self.keys.items() if not _is_inside(key, *changes)}
        return load_machine(self.base, kept | changes)

    def get(self, key: str) -> object:
        """A dotted key's value as a file would give it, or None."""
        value: object = machine_to_dict(self.machine())
        for name in key.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def list_at(self, key: str) -> list[Entry]:
        """A list that is the draft's own, to edit in place."""
        own = self.keys.get(key)
        if isinstance(own, list) and all(isinstance(entry, dict) for entry in own):
            return own
        value = self.get(key) or []
        listed: list[Entry] = value if isinstance(value, list) else [{"algorithm": value}]
        # The list now has whatever the user set inside it.
        for inner in [name for name in self.keys if _is_inside(name, key)]:
            del self.keys[inner]
        self.keys[key] = listed
        return listed

    def errors(self, curves: list[Curve]) -> NDArray[np.float64]:
        machine = self.machine()
        return np.concatenate([np.log(predict(machine, c) / c.seconds) for c in curves])


def _is_inside(key: str, *sections: str) -> bool:
    return key.startswith(tuple(f"{section}." for section in sections))


def costs_of(machine: Machine, curve: Curve, size_bytes: int) -> dict[str, float]:
    general = [entry for entry in machine.mpi.protocols if not entry.calls]
    return costs_at(machine, general, curve.path, curve.buffer, size_bytes)


def hardware_of(curve: Curve) -> tuple[str, ...]:
    return HARDWARE["network" if curve.path == "network" else "node", curve.buffer]


def without_software(draft: Draft) -> Machine:
    software: Entry = dict.fromkeys(("send_overhead", "receive_overhead", "latency"), 0)
    software |= dict.fromkeys(("bandwidth", "copy_bandwidth", "eager_limit", "protocols"))
    return draft.machine(**{f"mpi.{name}": value for name, value in software.items()})


@dataclass(frozen=True)
class Knob:
    """Keys of one section that share a value: seconds, or for a bandwidth, seconds per byte."""

    section: Entry
    names: tuple[str, ...]
    start: float
    # A change that would matter.
    scale: float

    def turn_to(self, value: float, exact: bool) -> None:
        for name in self.names:
            if name.endswith("bandwidth"):
                self.section[name] = format_bandwidth(1 / max(value, 1 / FASTEST), exact)
            else:
                self.section[name] = format_seconds(round(value, 12), exact)


def fit(draft: Draft, knobs: list[Knob], curves: list[Curve]) -> None:
    """Turn the knobs until the simulator best repeats the curves."""
    curves = [_thinned(curve) for curve in curves]
    scales = np.array([knob.scale for knob in knobs])
    # Values are shifted by one, so that a relative step is a real one even at zero.
    start = np.array([knob.start for knob in knobs]) / scales + 1

    def turn(values: NDArray[np.float64], exact: bool) -> None:
        for knob, value in zip(knobs, ((values - 1) * scales).tolist(), strict=True):
            knob.turn_to(value, exact)

    def residuals(values: NDArray[np.float64]) -> NDArray[np.float64]:
        turn(values, exact=True)
        return np.concatenate([draft.errors(curves), PULL * (values - start)])

    solution = least_squares(
        residuals,
        start,
        bounds=(1, np.inf),
        method="dogbox",
        loss="soft_l1",
        f_scale=TYPICAL_ERROR,
        diff_step=0.01,
        ftol=0.01,
        max_nfev=MOST_EVALUATIONS,
    )
    turn(solution.x, exact=False)
    _drop_idle_limits(draft, knobs, curves)


def _thinned(curve: Curve) -> Curve:
    """Each size is simulated at every turn of a knob, and more would hardly change the fit."""
    kept = np.unique(np.linspace(0, len(curve.sizes) - 1, MOST_SIZES).round().astype(int))
    return replace(curve, sizes=curve.sizes[kept], seconds=curve.seconds[kept])


def _drop_idle_limits(draft: Draft, knobs: list[Knob], curves: list[Curve]) -> None:
    """A limit that the hardware sets anyway would only hide the gain from faster hardware."""
    before = draft.errors(curves)
    for knob in knobs:
        if (name := knob.names[0]).endswith("bandwidth"):
            value = knob.section.pop(name)
            if np.abs(draft.errors(curves) - before).max() > 0.01:
                knob.section[name] = value
