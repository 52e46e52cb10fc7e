"""No source of the Sunway codes is public, so every figure in SCHEMES is an estimate."""

from typing import Literal, NamedTuple

import numpy as np

import pdes

LEVELS = 128
VALUE_BYTES = 8
COPIES = 3  # of each field: two are read and one is written in a Runge-Kutta stage


class Scheme(NamedTuple):
    axes: int  # how many are divided among the ranks
    block: int
    fields: int
    depth: int
    stages: int
    flops_per_cell: float


SCHEMES = {
    "atmosphere": Scheme(axes=2, block=64, fields=6, depth=2, stages=2, flops_per_cell=1000),
    "weno5": Scheme(axes=3, block=128, fields=6, depth=3, stages=3, flops_per_cell=3000),
}


def build(
    job: pdes.Job,
    *,
    scheme: Literal["atmosphere", "weno5"] = "atmosphere",
    cells: pdes.Count | None = None,
    cells_per_rank: pdes.Count | None = None,
    steps: pdes.Count = 10,
    overlap: bool = True,
    by_axis: bool = False,
    grid: tuple[pdes.Count, pdes.Count, pdes.Count] | None = None,
    levels: pdes.Count = LEVELS,
    fields: pdes.Count | None = None,
    depth: pdes.Count | None = None,
    stages: pdes.Count | None = None,
    flops_per_cell: pdes.Positive | None = None,
    efficiency: pdes.Efficiency = 0.2,
    pack_efficiency: pdes.Efficiency = 1.0,
    stage_overhead: pdes.Seconds = 0.0,
    periodic: bool = True,
    device: pdes.Device = "auto",
) -> None:
    """Explicit stencils: a 13-point atmosphere kernel, or fifth-order WENO.

    The atmosphere is divided into whole columns and WENO into 3-D blocks. Defaults below are for
    the atmosphere and then WENO.

    Args:
        scheme: The kernel.
        cells: Edge of the whole domain in cells, for strong scaling.
        cells_per_rank: Edge of each rank's block, for weak scaling (64, 128).
        steps: Time steps.
        overlap: Compute the interior while the halos travel.
        by_axis: Exchange along one axis at a time, so that later faces carry edges and corners.
        grid: WENO's grid of ranks, such as 2x4x4, with x fastest. By default the most cubic.
        levels: Cells in a column of the atmosphere.
        fields: Double-precision values in a cell (6).
        depth: Cells of halo (2, 3).
        stages: Runge-Kutta stages in a step, each with an exchange (2, 3).
        flops_per_cell: In one stage (1,000, 3,000). The defaults are estimates.
        efficiency: Share of the peak flop rate that the kernel reaches. An estimate.
        pack_efficiency: Share of memory bandwidth that packing and unpacking faces reaches.
        stage_overhead: Fixed time in each stage, such as that to launch many small kernels.
        periodic: Whether the domain wraps round.
        device: Where the fields are.
    """
    if cells and cells_per_rank:
        raise pdes.InputError("give cells or cells_per_rank, not both")
    job.run_on(device)
    given = {"fields": fields, "depth": depth, "stages": stages, "flops_per_cell": flops_per_cell}
    plan = SCHEMES[scheme]._replace(**{name: value for name, value in given.items() if value})
    if grid and plan.axes != len(grid):
        raise pdes.InputError(f"grid is for 3-D blocks, and the {scheme} has columns")
    # As with MPI_Dims_create and MPI_Cart_create, the rank changes slowest along the longest side.
    ranks = job.grid(grid or sorted(job.grid(plan.axes).shape), periodic=periodic)
    domain = cells or np.multiply(ranks.shape, cells_per_rank or plan.block)
    block = ranks.share(domain).astype(float)
    if block.min() < plan.depth:
        raise pdes.InputError(
            f"a grid of {ranks.shape} ranks leaves blocks thinner than the halo of {plan.depth} "
            "cells; use more cells or fewer ranks"
        )
    if plan.axes != 2 and levels != LEVELS:
        job.notice("levels has no effect on any scheme but the atmosphere.")
    height = levels if plan.axes == 2 else 1
    volume = height * block.prod(axis=0)
    interior = height * np.maximum(block - 2 * plan.depth, 0).prod(axis=0) if overlap else 0
    cell_bytes = VALUE_BYTES * plan.fields
    faces = [cell_bytes * height * cells for cells in face_cells(block, plan.depth, by_axis)]
    # An axis of one rank wraps round by a copy.
    copied = sum(
        2 * face * (peer == job.rank) for face, peer in zip(faces, ranks.neighbours(), strict=True)
    )
    peers = [np.where(peer == job.rank, job.NOBODY, peer) for peer in ranks.neighbours()]
    last = 2 * (plan.axes - 1) if by_axis else 0  # the faces before these travel first, in pairs
    packed = sum(face * (peer != job.NOBODY) for face, peer in zip(faces, peers, strict=True))
    slow_packing = 2 * packed * (1 / pack_efficiency - 1)  # beyond what pack=True costs

    def update(phase: str, count: np.ndarray | int) -> None:
        with job.phase(phase):
            flops = plan.flops_per_cell * count / efficiency
            size, held = (COPIES * cell_bytes * cells for cells in (count, volume))
            job.compute(flops=flops, bytes=size, working_set=held, threads=count)

    with job.repeat(steps):
        with job.repeat(plan.stages):
            with job.phase("halo"):
                job.compute(bytes=slow_packing + copied / pack_efficiency)
                for face in range(0, last, 2):
                    job.exchange(peers[face : face + 2], faces[face : face + 2], pack=True)
                requests = job.iexchange(peers[last:], faces[last:], pack=True)
            if overlap:
                update("interior", interior)
            with job.phase("halo"):
                job.wait(*requests)
                job.compute(bytes=slow_packing)
            update("rim" if overlap else "update", volume - interior)
            if stage_overhead:
                with job.phase("stage overhead"):
                    job.compute(stage_overhead)
        if scheme == "weno5":
            with job.phase("time step"):
                job.allreduce(VALUE_BYTES, gpu=False)

    job.merit(plan.flops_per_cell * volume.sum() * plan.stages * steps, "flop/s")
    job.memory(COPIES * cell_bytes * height * (block + 2 * plan.depth).prod(axis=0))
    job.notice(
        f"stencil assumes {plan.flops_per_cell:,g} flops a cell in each stage, at "
        f"an efficiency of {efficiency:g} of peak."
    )


def face_cells(block: np.ndarray, depth: int, with_earlier_halos: bool) -> list[np.ndarray]:
    """For each rank, the cells that it sends down and up each axis in turn."""
    faces, extents = [], block.copy()
    for axis in range(len(block)):
        faces += [depth * extents.prod(axis=0) / extents[axis]] * 2
        extents[axis] += 2 * depth * with_earlier_halos
    return faces
