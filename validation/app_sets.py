"""Measured runs of real applications, and the bundled app that stands for each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

import pdes
from validation.sets import DATA, LUMI, MACHINES

MS, US = 1e-3, 1e-6
SMALL_SHARE = 1 / 16

Keys = dict[str, object]


@dataclass(frozen=True)
class Timing:
    series: str
    ranks: int
    # The size of the whole problem, in any unit. Only the curve-fit baseline reads it.
    work: float
    runtime_s: float
    params: Keys
    communication_s: float | None = None
    # The machine's keys that differ for this run, which must not be one that is fitted to.
    overrides: Keys = field(default_factory=dict)
    # Phases of the app that the program timed too, for the calibration.
    phases_s: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Code:
    """One build of one program on one machine, which has a calibration of its own."""

    machine: str
    app: str
    params: Keys
    timings: list[Timing]
    overrides: Keys = field(default_factory=dict)

    @property
    def is_bundled(self) -> bool:
        return not (MACHINES / f"{self.machine}.yaml").exists()

    def load_machine(self) -> pdes.Machine:
        source = self.machine if self.is_bundled else MACHINES / f"{self.machine}.yaml"
        return pdes.load_machine(source, self.overrides)

    def small_timings(self) -> list[Timing]:
        """Those up to a sixteenth of the largest size, or else those of the two smallest."""
        on_one_size = len({timing.ranks for timing in self.timings}) == 1
        sizes = [timing.work if on_one_size else timing.ranks for timing in self.timings]
        most = max(max(sizes) * SMALL_SHARE, sorted(set(sizes))[:2][-1])
        return [timing for timing, size in zip(self.timings, sizes, strict=True) if size <= most]


@dataclass(frozen=True)
class AppSet:
    title: str
    codes: Callable[[Path], Iterator[Code]]


APP_SETS: dict[str, AppSet] = {}
Reader = Callable[[Path], Iterator[Code]]


def app_set(name: str, title: str) -> Callable[[Reader], Reader]:
    def register(codes: Reader) -> Reader:
        APP_SETS[name] = AppSet(title, codes)
        return codes

    return register


def _rows(folder: Path, name: str) -> pd.DataFrame:
    """Another folder's runs join ours, since they need the small ones."""
    ours, theirs = pd.read_csv(DATA / f"{name}.csv"), folder / f"{name}.csv"
    if not theirs.exists():
        return ours.iloc[:0]
    return pd.concat([ours, pd.read_csv(theirs)]).drop_duplicates()


def doubled_grid(ranks: int) -> tuple[int, int, int]:
    """The grid that doubling x, y and z in turn gives."""
    doublings = ranks.bit_length() - 1
    return 2 ** ((doublings + 2) // 3), 2 ** ((doublings + 1) // 3), 2 ** (doublings // 3)


@app_set("bluegene-fft", "IBM's FFT on Blue Gene/L")
def bluegene_fft(folder: Path) -> Iterator[Code]:
    def timing(series: str, n: int, grid: tuple[int, ...], *times_s: float) -> Timing:
        ranks = grid[0] * grid[1] * grid[2]
        shape: Keys = {"network.shape": grid} if ranks >= 512 else {}  # smaller jobs have no torus
        return Timing(
            series, ranks, n**3, times_s[0], {"n": n, "grid": grid}, *times_s[1:], overrides=shape
        )

    timings = [
        timing(f"{row.n}^3 ({row.series})", row.n, (row.px, row.py, row.pz), row.time_s)
        for row in _rows(folder, "bgl_fft3d").query("layer == 'mpi'").itertuples()
    ]
    if not timings:
        return
    # On 8,192 nodes only half of them computed, which is another program.
    shapes = {
        3160: (8, 8, 8),
        3162: (8, 8, 16),
        3165: (16, 8, 16),
        3169: (8, 32, 16),
        3172: (16, 16, 16),
    }
    for run, row in _rows(DATA, "bgl_fft64_phases").set_index("run").loc[[*shapes]].iterrows():
        exchanges_s, compute_s = (row.filter(like=part).sum() * US for part in ("a2a", "compute"))
        series = "64^3 (2007-01)" if run != 3172 else "64^3 (2007-01, a cube)"
        timings.append(timing(series, 64, shapes[run], exchanges_s + compute_s, exchanges_s))
    yield Code("bluegene-l", "fft", {"decomposition": "volumetric"}, timings)


@app_set("minimd", "miniMD on Summit and Lassen")
def minimd(folder: Path) -> Iterator[Code]:
    for machine, rows in _rows(folder, "minimd_lj_weak").groupby("machine", sort=False):
        timings = [
            Timing(
                machine,
                r.ranks,
                r.ranks,
                r.total_s,
                {"grid": doubled_grid(r.ranks)},
                r.comm_s,
                phases_s={"forward+reverse": r.comm_s},
            )
            for r in rows.itertuples()
        ]
        yield Code(machine, "ljs", {"atoms_per_rank": 64**3 * 4, "rebuild": 1000}, timings)


@app_set("lammps-gpu", "LAMMPS on one GPU of Summit and Crusher")
def lammps_gpu(folder: Path) -> Iterator[Code]:
    for machine, rows in _rows(folder, "lammps_lj_one_gpu").groupby("machine"):
        timings = [
            Timing(machine, 1, r.atoms, r.loop_s, {"atoms": r.atoms}) for r in rows.itertuples()
        ]
        yield Code("frontier" if machine == "crusher" else machine, "ljs", {}, timings)


@app_set("heffte", "heFFTe in a spectral solver on LUMI")
def heffte(folder: Path) -> Iterator[Code]:
    timings = [
        Timing(f"{row.n}^3", row.ranks, row.n**3, row.step_ms * MS, {"n": row.n})
        for row in _rows(folder, "lumi_heffte_heat3d").itertuples()
    ]
    params: Keys = {"decomposition": "slab", "layout": "slabs", "exchange": "pipelined"}
    yield Code("frontier", "fft", params | {"real": True, "inverse": True}, timings)


@app_set("cholla-poisson", "Cholla's Poisson solver on Summit and Crusher")
def cholla_poisson(folder: Path) -> Iterator[Code]:
    params: Keys = {"decomposition": "volumetric", "exchange": "alltoall"}
    for machine, rows in _rows(folder, "cholla_poisson_fft").groupby("machine"):
        timings = []
        for row in rows.itertuples():
            size: Keys = {"sides": (row.nx, row.ny, row.nz), "grid": doubled_grid(row.ranks)}
            timings.append(Timing(machine, row.ranks, row.ranks, row.poisson_ms * MS, size))
        twin = "frontier" if machine == "crusher" else machine
        yield Code(twin, "fft", params | {"real": True, "inverse": True}, timings)


@app_set("p3dfft", "P3DFFT on Jean Zay")
def p3dfft(folder: Path) -> Iterator[Code]:
    timings = [
        Timing(f"{row.n}^3", row.ranks, row.n**3, row.p3dfft_ms * MS, {"n": row.n})
        for row in _rows(folder, "jean_zay_fft3d").itertuples()
    ]
    yield Code("jean-zay", "fft", {"layout": "pencils", "real": True, "inverse": True}, timings)


@app_set("fftmpi", "fftMPI on Chama")
def fftmpi(folder: Path) -> Iterator[Code]:
    timings = [
        Timing(f"{row.n}^3", row.ranks, row.n**3, row.time_s, {"n": row.n})
        for row in _rows(folder, "fftmpi_fft3d")
        .query("machine == 'chama_sandybridge'")
        .itertuples()
    ]
    yield Code("chama", "fft", {"exchange": "p2p"}, timings)


ONE_STEP: Keys = {"scheme": "weno5", "steps": 1, "overlap": False}
# A code whose kernel is a few operations a cell, such as the heat equation.
SIMPLE: Keys = {"fields": 1, "stages": 1, "flops_per_cell": 100}


@app_set("frontier-weno", "MFC's WENO solver on Frontier")
def mfc(folder: Path) -> Iterator[Code]:
    params = ONE_STEP | {"fields": 8, "depth": 4, "periodic": False, "by_axis": True}
    for aware, rows in _rows(folder, "frontier_mfc_stencil").groupby("gpu_aware_mpi"):
        timings = []
        for row in rows.itertuples():
            series = f"{row.scaling}, {'GPU-aware' if aware == 'yes' else 'staged'}"
            is_weak = row.scaling == "weak"
            size: Keys = {"cells_per_rank": 317} if is_weak else {"cells": 1270}
            work = 317**3 * row.ranks if is_weak else 1270**3
            timings.append(Timing(series, row.ranks, work, row.time_s, size))
        yield Code("frontier", "stencil", params, timings, {"mpi.gpu_aware": aware == "yes"})


@app_set("cholla-mhd", "Cholla's MHD solver on Frontier")
def cholla_mhd(folder: Path) -> Iterator[Code]:
    params = ONE_STEP | {"fields": 8, "depth": 4, "stages": 1, "by_axis": True}
    for series, rows in _rows(folder, "frontier_cholla_mhd").groupby("series"):
        timings = [
            Timing(
                series,
                row.ranks,
                row.cells_per_edge**3,
                row.step_ms * MS,
                {"cells": row.cells_per_edge},
                row.boundaries_ms * MS,
                phases_s={"halo": row.boundaries_ms * MS},
            )
            for row in rows.itertuples()
        ]
        yield Code("frontier", "stencil", params, timings)


@app_set("cabanaghost", "CabanaGhost's Game of Life on Frontier")
def cabanaghost(folder: Path) -> Iterator[Code]:
    timings = [
        Timing(
            f"{row.cells_per_edge}^2",
            row.ranks,
            row.cells_per_edge**2,
            row.step_us * US,
            {"cells": row.cells_per_edge},
        )
        for row in _rows(folder, "frontier_cabanaghost").itertuples()
    ]
    params = ONE_STEP | SIMPLE | {"scheme": "atmosphere", "levels": 1, "depth": 1}
    yield Code("frontier", "stencil", params, timings)


@app_set("heat3d", "OpenPFC's heat equation on LUMI")
def heat3d(folder: Path) -> Iterator[Code]:
    groups = _rows(folder, "lumi_heat3d_stencil").groupby(["scaling", "order", "overlap"])
    for (scaling, order, overlap), rows in groups:
        series = f"{scaling}, order {order}{', overlapped' if overlap else ''}"
        size = "cells_per_rank" if scaling == "weak" else "cells"
        timings = []
        for row in rows.itertuples():
            ranks = 8 * row.nodes
            params: Keys = {size: row.cells_per_edge}
            work = ranks if scaling == "weak" else 1
            timings.append(Timing(series, ranks, work, row.step_ms * MS, params))
        params = ONE_STEP | SIMPLE | {"depth": order // 2, "overlap": overlap}
        yield Code("frontier", "stencil", params, timings, dict(LUMI))


@app_set("opensbli", "OpenSBLI's flow solver on CSD3")
def opensbli(folder: Path) -> Iterator[Code]:
    timings = [
        Timing("512^3", 32 * row.nodes, 1, row.step_s, {"cells": row.cells_per_edge})
        for row in _rows(folder, "csd3_opensbli").itertuples()
    ]
    yield Code("csd3", "stencil", ONE_STEP | {"fields": 5, "depth": 2}, timings)
