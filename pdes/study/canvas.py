"""Figures with the project's look, which leave Matplotlib's global settings alone."""

import io
import math
from contextlib import AbstractContextManager
from typing import IO

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator

from pdes.common.outputs import PathName
from pdes.common.units import parse_seconds
from pdes.study.style import GREY, format_time


def our_style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(
        {
            "font.size": 9,
            "axes.titlesize": 9.5,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.axisbelow": True,
            "axes.edgecolor": GREY,
            "xtick.color": GREY,
            "ytick.color": GREY,
            "xtick.labelcolor": "black",
            "ytick.labelcolor": "black",
            "grid.color": "#E8E8E8",
            "legend.frameon": False,
            "lines.markersize": 4.5,
            "figure.constrained_layout.w_pad": 0.1,
            "figure.constrained_layout.h_pad": 0.07,
            "savefig.dpi": 200,
            # A name with dollar signs in it is not a formula.
            "text.parse_math": False,
            "text.usetex": False,
            # Publishers refuse Type 3 fonts.
            "pdf.fonttype": 42,
            "svg.hashsalt": "pdes",
        }
    )


class Canvas(Figure):
    """Ticks are made only when a figure is drawn, so saving needs the style as well."""

    def savefig(
        self,
        fname: PathName | IO[bytes] | IO[str],
        *,
        transparent: bool | None = None,
        **keywords: object,
    ) -> None:
        with our_style():
            super().savefig(fname, transparent=transparent, **keywords)

    def to_bytes(
        self, kind: str = "png", dpi: float | None = None, metadata: dict[str, None] | None = None
    ) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format=kind, dpi=dpi, metadata=metadata)
        return image.getvalue()

    def _repr_png_(self) -> bytes:
        """How a notebook shows it, with or without pyplot."""
        return self.to_bytes(dpi=120)


def panels(count: int, width: float, height: float) -> tuple[Canvas, list[Axes]]:
    """A figure of `count` panels, each of about this many inches."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Canvas(figsize=(width * columns, height * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False).flat)
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def in_one_unit(axis: Axis, label: str, largest_s: float) -> str:
    """Write a linear axis of times as bare numbers. Returns its label, with the unit."""
    unit = format_time(largest_s).split()[1]
    unit_s = parse_seconds(f"1 {unit}")
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value / unit_s:g}"))
    return f"{label} ({unit})"


def log_marks(low: float, high: float) -> LogLocator:
    """Enough ticks to read a logarithmic axis by, however little it spans."""
    marks = (1, 1.5, 2, 3, 5, 7) if high < 8 * low else (1, 2, 5) if high < 500 * low else (1,)
    return LogLocator(subs=marks, numticks=99)
