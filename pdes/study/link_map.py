"""Draws the load on a network's links, laid out to suit its topology.

A layout gives each vertex a place. In a large network many share one, and then a line shows the
busiest link between two places, and a dot the busiest link within one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.ticker import FuncFormatter

from pdes.network.topology import Topology
from pdes.result import Result
from pdes.study.canvas import Canvas, panels
from pdes.study.digits import counted
from pdes.study.style import FAINT, SHADES

MAX_ACROSS = 48
MAX_ROUND = 96
MAX_NAMES = 18
MAX_BOLD = 300
Numbers = np.ndarray  # of whole, real or complex numbers
Path = Callable[[Numbers, Numbers], Numbers]


@dataclass(frozen=True)
class Loads:
    """Each direction of each link that carried something."""

    sources: Numbers
    targets: Numbers
    busy: Numbers
    key: ScalarMappable

    @cached_property
    def vertices(self) -> Numbers:
        return np.unique(np.r_[self.sources, self.targets])


def link_map(result: Result) -> tuple[Canvas, str]:
    """The figure, and a caption for it."""
    topology, links = result.details.scenario.topology, result.details.links
    busy = np.minimum(links["busy_s"] / result.runtime_s, 1)
    key = ScalarMappable(Normalize(0, busy.max() or 1), SHADES)
    layouts = {"torus": _grid, "fat-tree": _tree, "dragonfly": _groups}
    figure, caption = layouts.get(topology.family, _ring)(
        topology, Loads(links["source"], links["target"], busy, key)
    )
    shares = FuncFormatter(lambda share, _: f"{100 * share:.3g}%")
    figure.colorbar(key, ax=figure.axes, format=shares, label="Time busy", shrink=0.8, aspect=25)
    return figure, caption


def _straight(starts: Numbers, ends: Numbers) -> Numbers:
    return np.stack([starts, ends], axis=1)


def _stubs_for_long(starts: Numbers, ends: Numbers) -> Numbers:
    """On a grid, a link that wraps round leaves by the edge instead of crossing the rest."""
    steps = np.abs(ends - starts)
    return _straight(starts, np.where(steps > 1, starts - 0.7 * (ends - starts) / steps, ends))


def _bowed(starts: Numbers, ends: Numbers) -> Numbers:
    """On a circle, chords bow inwards so that those between neighbours can be seen."""
    along = np.linspace(0, 1, 13)
    is_chord = np.isclose(np.abs(starts), np.abs(ends))[:, None]
    lines = np.outer(starts, 1 - along) + np.outer(ends, along)
    return lines * (1 - is_chord * along * (1 - along))


def _draw(axes: Axes, loads: Loads, places: Numbers, path: Path, dot: float) -> None:
    """`places` holds x + iy for each vertex, and `path` gives the points between two of them."""
    spots, spot_of = np.unique(places[loads.vertices], return_inverse=True)
    index = np.zeros(len(places), np.int64)
    index[loads.vertices] = spot_of
    a, b = np.sort([index[loads.sources], index[loads.targets]], axis=0)
    pairs, pair_of = np.unique(a * len(spots) + b, return_inverse=True)
    busiest = np.zeros(len(pairs))
    np.maximum.at(busiest, pair_of, loads.busy)
    order = np.argsort(busiest, kind="stable")  # the busiest are drawn last, on top
    starts, ends = (spots[end[order]] for end in np.divmod(pairs, len(spots)))
    busiest, is_dot = busiest[order], starts == ends

    lines, dots = path(starts[~is_dot], ends[~is_dot]), starts[is_dot]
    # Thin enough to leave gaps between them, and thicker for the busiest.
    ink = np.abs(np.diff(lines)).sum() / (np.ptp(spots.real) + np.ptp(spots.imag) or 1)
    widths = np.full(len(lines), np.clip(30 / (ink or 1), 0.15, 2))
    is_bold = np.arange(len(lines))[::-1] < MAX_BOLD
    widths += is_bold * (busiest[~is_dot] / loads.key.get_clim()[1]) ** 3
    points = list(np.stack([lines.real, lines.imag], axis=-1))
    colours = loads.key.to_rgba(busiest)
    axes.add_collection(LineCollection(points, colors=colours[~is_dot], linewidths=widths))
    axes.scatter(spots.real, spots.imag, dot / 2, FAINT, linewidths=0, zorder=3)
    axes.scatter(dots.real, dots.imag, dot, colours[is_dot], linewidths=0, zorder=4)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def _grid(topology: Topology, loads: Loads) -> tuple[Canvas, str]:
    assert topology.shape is not None
    shape = (*topology.shape, 1) if len(topology.shape) == 1 else topology.shape
    coordinates = np.unravel_index(np.arange(topology.nodes), shape, order="F")
    views = [(first, first + 1) for first in range(0, len(shape) - 1, 2)]
    if len(shape) % 2:
        views += [(0, len(shape) - 1)]
    figure, grid = panels(len(views), min(8.2 / len(views), 6) + 0.3, 3.9)
    for axes, view in zip(grid, views, strict=True):
        x, y = (coordinates[d] // -(-shape[d] // (2 * MAX_ACROSS)) for d in view)
        longest = max(np.ptp(part[loads.vertices]) for part in (x, y)) + 2
        _draw(axes, loads, x + 1j * y, _stubs_for_long, dot=min((130 / longest) ** 2, 70))
        for axis, dimension in zip((axes.xaxis, axes.yaxis), view, strict=True):
            step = -(-shape[dimension] // (2 * MAX_ACROSS))
            axis.set_label_text("xyzabc"[dimension] if len(shape) <= 6 else f"axis {dimension}")
            ticks = range(0, shape[dimension], -(-shape[dimension] // 8))
            axis.set_ticks([tick // step for tick in ticks], map(str, ticks))
    caption = f"The {'×'.join(map(str, topology.shape))} {topology.kind}. "
    if len(views) > 1:
        caption += (
            "Each view flattens the other dimensions: a line is the busiest link behind it, "
            "and a dot the busiest that runs into the page. "
        )
    return figure, caption + "Stubs are links that wrap round."


def _spread(count: int, most: int) -> Numbers:
    """Places from 0 to 1 for a row of things, at most `most` of them."""
    spots = min(count, most)
    return (np.arange(count) * spots // max(count, 1) + 0.5) / max(spots, 1)


def _tree(topology: Topology, loads: Loads) -> tuple[Canvas, str]:
    used = loads.vertices
    levels = np.searchsorted(topology.switch_rows(), used, "right")
    places = np.zeros(topology.vertices, complex)
    labels = []
    for level in range(levels.max() + 1):
        row = used[levels == level]
        places[row] = _spread(len(row), MAX_ACROSS) + 1j * level
        labels.append(f"{len(row):,} at level {level - 1}" if level else counted(len(row), "node"))
    figure, (axes,) = panels(1, 9, 1.2 + 1.0 * len(labels))
    _draw(axes, loads, places, _straight, dot=30)
    axes.set_xticks([])
    axes.set_yticks(range(len(labels)), labels)
    return figure, (
        "The nodes and switches of the fat tree that carried traffic, level by level. Where "
        "neighbours share a dot, a line is the busiest link between two dots."
    )


def _groups(topology: Topology, loads: Loads) -> tuple[Canvas, str]:
    groups = np.searchsorted(topology.switch_rows(), np.arange(topology.vertices), "right") - 1
    return _circle(topology, loads, groups, "group {}".format), (
        "The groups of the dragonfly that carried traffic. A chord is the busiest global link "
        "between two groups, a dot the busiest link inside one, and a stub its busiest node's link."
    )


def _ring(topology: Topology, loads: Loads) -> tuple[Canvas, str]:
    return _circle(topology, loads, np.arange(topology.vertices), topology.vertex_name), (
        "The parts of the network that carried traffic. A chord is the busiest link between two "
        "of them, and a stub the busiest link from a switch to its nodes."
    )


def _circle(topology: Topology, loads: Loads, parts: Numbers, name: Callable[[int], str]) -> Canvas:
    """Each vertex belongs to one of the parts, which go round a circle with their nodes outside."""
    parts, radii = parts.copy(), np.ones(topology.vertices)
    for near, far in ((loads.sources, loads.targets), (loads.targets, loads.sources)):
        is_attached = (near < topology.nodes) & (far >= topology.nodes)
        parts[near[is_attached]] = parts[far[is_attached]]
        radii[near[is_attached]] = 1.15
    used, position = np.unique(parts[loads.vertices], return_inverse=True)
    turns = np.exp(2j * np.pi * _spread(len(used), MAX_ROUND))
    places = np.zeros(topology.vertices, complex)
    places[loads.vertices] = turns[position] * radii[loads.vertices]
    figure, (axes,) = panels(1, 6.4, 5)
    _draw(axes, loads, places, _bowed, dot=min(1600 / len(used), 120) + 20)
    for index in range(0, len(used), -(-len(used) // MAX_NAMES)):
        spot = 1.2 * turns[index]
        sides = {"ha": _side(spot.real, "right", "left"), "va": _side(spot.imag, "top", "bottom")}
        axes.text(spot.real, spot.imag, name(used[index]), sides, fontsize=8)
    axes.set(aspect="equal", xlim=(-1.6, 1.6), ylim=(-1.35, 1.35), xticks=[], yticks=[])
    return figure


def _side(offset: float, if_negative: str, if_positive: str) -> str:
    return "center" if abs(offset) < 0.2 else if_negative if offset < 0 else if_positive
