"""Structure: misa-kmc/misa-akmc, src/algorithms/sl, and panzhija/MISA-AKMC-GPU."""

import math
from typing import Literal

import numpy as np

import pdes

SECTORS = (0, 7, 2, 5, 3, 4, 1, 6)  # bits 0, 1 and 2 mean high x, y and z
SITES_PER_CELL = 2
SITE_BYTES = 12  # in a full halo
CHANGE_BYTES = 28  # a type and three coordinates
RIM_BEYOND_GHOSTS = 3  # cells whose rates an exchange can change


def build(
    job: pdes.Job,
    *,
    cells: pdes.Count | None = None,
    cells_per_rank: pdes.Count | None = None,
    atoms: pdes.Count | None = None,
    cycles: pdes.Count = 10,
    exchange: Literal["full", "on-demand", "merged"] = "full",
    pipeline: bool = False,
    ghost_cells: pdes.Count = 2,
    vacancy_share: pdes.Share = 8e-6,
    jumps: pdes.NonNegative = 1.0,
    flops_per_event: pdes.NonNegative = 1e4,
    bytes_per_event: pdes.Bytes = 8000,
    bytes_per_site: pdes.Positive = 1.0,
    device: pdes.Device = "auto",
) -> None:
    """Atomic kinetic Monte Carlo by synchronous sublattices, as in MISA-AKMC.

    Args:
        cells: Edge of the whole body-centred cubic box, for strong scaling.
        cells_per_rank: Edge of each rank's box, for weak scaling: 256 if no size is given.
        atoms: Sites in the whole box, as another way to give cells.
        cycles: Passes over the eight sectors.
        exchange: Send whole halos, only the changed sites, or those with puts and gets merged.
        pipeline: Compute the next sector's interior rates during the exchange.
        ghost_cells: Depth of the halo.
        vacancy_share: Share of the sites that are vacancies. An estimate.
        jumps: Mean jumps of a vacancy in one time window. An estimate.
        flops_per_event: To find the rates of one vacancy's eight jumps. An estimate.
        bytes_per_event: Memory traffic for the same. An estimate.
        bytes_per_site: Storage for the lattice; far below 1 if it is compressed.
        device: Where the lattice is.
    """
    if sum(size is not None for size in (cells, cells_per_rank, atoms)) > 1:
        raise pdes.InputError("give only one of cells, cells_per_rank and atoms")
    job.run_on(device)
    grid = job.grid(3, fastest="last")
    if atoms:
        cells = max(round(math.cbrt(atoms / SITES_PER_CELL)), 1)
    half = grid.share(cells or np.multiply(grid.shape, cells_per_rank or 256)) / 2
    if half.min() < ghost_cells:
        raise pdes.InputError(
            f"a grid of {grid.shape} ranks leaves sectors thinner than the {ghost_cells} ghost "
            "cells; use more cells or fewer ranks"
        )
    sites = SITES_PER_CELL * half.prod(axis=0)
    vacancies = vacancy_share * sites
    rim_cells = ghost_cells + RIM_BEYOND_GHOSTS
    early = (np.maximum(half - 2 * rim_cells, 0) / half).prod(axis=0) if pipeline else 0
    halo = Halo(job, grid, exchange, half, ghost_cells, vacancy_share * jumps)

    def evaluate(count: np.ndarray, variance: np.ndarray) -> None:
        """Work whose amount is random, so that ranks wait for their slower neighbours."""
        spread = math.sqrt(variance.mean()) / count.mean() if count.any() else 0
        flops, traffic = flops_per_event * count, bytes_per_event * count
        job.compute(flops=flops, bytes=traffic, variation=min(spread, 1))

    with job.repeat(cycles):
        for sector, following in zip(SECTORS, SECTORS[1:] + SECTORS[:1], strict=True):
            with job.phase("events"):
                # A Poisson number of vacancies, each with its rates and a Poisson number of jumps.
                each = 1 - early + jumps
                evaluate(vacancies * each, vacancies * (each**2 + jumps))
            if pipeline:
                with job.concurrently() as interior:
                    evaluate(vacancies * early, vacancies * early**2)
            halo.exchange(sector, following)
            if pipeline:
                with job.phase("interior rates"):
                    job.wait(interior)

    job.merit(len(SECTORS) * sites.sum() * cycles, "atom-steps/s")
    job.memory(bytes_per_site * SITES_PER_CELL * (2 * half + 2 * ghost_cells).prod(axis=0))
    job.notice(
        f"kmc assumes {vacancies.mean() * jumps:,.0f} jumps in a sector's window, of "
        f"{flops_per_event:,g} flops and {bytes_per_event:,} bytes each."
    )


def side(sector: int, axis: int) -> int:
    return 1 if sector >> axis & 1 else -1


class Halo:
    """After a sector, *put* returns its ghosts to their owners and *get* fetches the next one's."""

    def __init__(
        self,
        job: pdes.Job,
        grid: pdes.Grid,
        mode: str,
        half: np.ndarray,
        ghost_cells: int,
        jumps_per_site: float,
    ) -> None:
        self.job, self.mode = job, mode
        self.peer = {(axis, way): grid.shift(axis, way) for axis in range(3) for way in (-1, 1)}
        padded = half + 2 * ghost_cells  # edges and corners ride along
        self.slab_sites = SITES_PER_CELL * ghost_cells * padded.prod(axis=0) / padded
        # A jump changes two sites. Half of those from the outermost plane of sites cross the face.
        self.changed_in_slab = min(2 * jumps_per_site, 1) * self.slab_sites
        self.changed_ghosts = min(jumps_per_site / 2, 1) * half.prod(axis=0) / half

    def exchange(self, sector: int, following: int) -> None:
        job = self.job
        puts = [(axis, side(sector, axis), self.put_size(axis)) for axis in range(3)]
        gets = [(axis, -side(following, axis), self.get_size(axis)) for axis in range(3)]
        if self.mode == "merged":
            with job.phase("put and get"):
                for put, get in zip(puts, gets, strict=True):
                    same_peer = put[1] == get[1]
                    self.stage([(*put[:2], put[2] + get[2])] if same_peer else [put, get])
        else:
            with job.phase("put"):
                for put in reversed(puts) if self.mode == "full" else puts:
                    self.stage([put])
            with job.phase("get"):
                for get in gets:
                    self.stage([get])
        if self.mode != "full":
            with job.phase("timing"):
                job.reduce(8, gpu=False)

    def put_size(self, axis: int) -> np.ndarray:
        if self.mode == "full":
            return SITE_BYTES * self.slab_sites[axis]
        return CHANGE_BYTES * (self.job.random.poisson(self.changed_ghosts[axis]) + 1)  # a trailer

    def get_size(self, axis: int) -> np.ndarray:
        if self.mode == "full":
            return SITE_BYTES * self.slab_sites[axis]
        return CHANGE_BYTES * self.job.random.poisson(self.changed_in_slab[axis])

    def stage(self, messages: list[tuple[int, int, np.ndarray]]) -> None:
        """Send each (axis, direction, size), and take what comes from the opposite side."""
        job = self.job
        sends = [job.isend(self.peer[axis, way], size, pack=True) for axis, way, size in messages]
        receives = [job.irecv(self.peer[axis, -way], pack=True) for axis, way, _ in messages]
        job.wait(*sends, *receives)
