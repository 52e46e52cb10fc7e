"""Structure: hpgmg/hpgmg, finite-volume/source/{hpgmg-fv,mg,level,operators.fv4}.c."""

import itertools
import math
from functools import cached_property

import numpy as np

import pdes

VALUE_BYTES = 8
GHOST_CELLS = 2
LARGEST_ODD_PART = 11
MERGE_FROM = 8  # boxes of this edge are merged rather than halved
HALF_SWEEPS = 6
VECTORS = 10  # estimate: the fields and coefficients that each level holds
BOTTOM_ITERATIONS = 10  # estimate: of BiCGStab, each applying the operator twice
MAX_BOXES = 20_000_000
# Flops, and bytes of memory traffic, for one cell. The last three are estimates.
HALF_SWEEP, RESIDUAL = (56.5, 56), (111, 48)
RESTRICTION, INTERPOLATION, NORM = (1, 9), (10, 17), (1, 8)


def build(
    job: pdes.Job,
    *,
    box: pdes.Count = 64,
    boxes_per_rank: pdes.Count = 8,
    efficiency: pdes.Efficiency = 1.0,
    device: pdes.Device = "auto",
) -> None:
    """One F-cycle of HPGMG-FV: fourth-order finite-volume full multigrid.

    Args:
        box: Edge of a box in cells, a power of two from 4.
        boxes_per_rank: The most boxes that a rank should hold.
        efficiency: Share of the roofline (flop rate and memory bandwidth) that kernels reach.
        device: Where the grids are.
    """
    if box < 4 or box.bit_count() != 1:
        raise pdes.InputError(f"box must be a power of two from 4, not {box}")
    if job.ranks * boxes_per_rank > MAX_BOXES:
        raise pdes.InputError(f"the limit is {MAX_BOXES:,} boxes; use fewer and larger ones")
    job.run_on(device)
    shapes = plan_levels(boxes_along_edge(job.ranks * boxes_per_rank), box, job.ranks)
    partitions = {
        key: Partition(job, *key) for key in {(count, ranks) for count, _, ranks in shapes}
    }
    level = None
    for number, (count, edge, ranks) in reversed(list(enumerate(shapes))):
        level = Level(job, number, partitions[count, ranks], edge, level, efficiency)
    assert level is not None

    level.norm()
    level.full_multigrid()
    level.residual()
    level.norm()

    job.merit((shapes[0][0] * box) ** 3, "unknowns/s")
    held = (
        partitions[count, ranks].held * (edge + 2.0 * GHOST_CELLS) ** 3
        for count, edge, ranks in shapes
    )
    job.memory(VECTORS * VALUE_BYTES * sum(held))
    job.notice(
        f"hpgmg assumes that its kernels have an efficiency of {efficiency:g} of the roofline."
    )


def odd_part(number: int) -> int:
    return number // (number & -number)


def boxes_along_edge(most_boxes: int) -> int:
    counts = range(1, round(math.cbrt(most_boxes)) + 1)
    return max(n for n in counts if n**3 <= most_boxes and odd_part(n) <= LARGEST_ODD_PART)


def plan_levels(count: int, edge: int, ranks: int) -> list[tuple[int, int, int]]:
    """Each level's boxes along an edge, cells along a box's edge and ranks, finest first."""
    odd, levels = odd_part(count), []
    while True:
        levels.append((count, edge, ranks))
        cells = count * edge
        if edge > MERGE_FROM:
            edge //= 2
        elif count % 2 == 0:
            count //= 2
        elif odd > 1 and cells == 2 * odd:
            count, edge, ranks = 1, odd, 1
        elif edge >= 4 and cells % 2 == 0:
            edge //= 2
            if odd > 1:
                ranks = min(ranks, {4 * odd: odd, 8 * odd: odd * odd}.get(cells, ranks))
        else:
            return levels


def z_order(count: int) -> np.ndarray:
    """Each box's place in Z-order, indexed [z, y, x]. Odd extents split small half first."""
    offset, extent, code = np.arange(count), np.full(count, count), np.zeros(count, np.int64)
    while extent.max() > 1:
        low = extent // 2
        high = offset >= low
        code = code * 8 + high
        offset, extent = offset - high * low, np.where(high, extent - low, low)
    keys = code[:, None, None] * 4 + code[:, None] * 2 + code
    return np.argsort(np.argsort(keys, axis=None)).reshape(keys.shape)


def count_pairs(senders: np.ndarray, receivers: np.ndarray, ranks: int) -> tuple[np.ndarray, ...]:
    """The distinct pairs of different ranks, as sender * ranks + receiver, and their counts."""
    remote = senders != receivers
    return np.unique(senders[remote] * ranks + receivers[remote], return_counts=True)


class Partition:
    """A cube of boxes dealt to ranks. Levels that differ only in their cells share one."""

    def __init__(self, job: pdes.Job, count: int, ranks: int) -> None:
        self.ranks, self.count = job.ranks, count
        self.owner = z_order(count) * ranks // count**3
        self.held = np.bincount(self.owner.ravel(), minlength=job.ranks)

    @cached_property
    def contacts(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of ranks whose boxes touch, and how many faces, edges and corners they share."""
        near = {-1: slice(1, None), 0: slice(None), 1: slice(None, -1)}
        found = []
        for offset in itertools.product((-1, 0, 1), repeat=3):
            if any(offset):
                here = self.owner[tuple(near[step] for step in offset)]
                there = self.owner[tuple(near[-step] for step in offset)]
                found.append((np.count_nonzero(offset) - 1, *count_pairs(here, there, self.ranks)))
        pairs = np.sort(np.concatenate([some for _, some, _ in found]))
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]  # np.unique would hash, ten times slower
        shared = np.zeros((3, len(pairs)), np.int32)
        for kind, some, counts in found:
            shared[kind, np.searchsorted(pairs, some)] += counts
        return pairs, shared


class Level:
    """One grid. Whatever a rank has for another in one operation travels as one message."""

    def __init__(
        self,
        job: pdes.Job,
        number: int,
        boxes: Partition,
        edge: int,
        coarser: "Level | None",
        efficiency: float,
    ) -> None:
        self.job, self.number, self.coarser = job, number, coarser
        self.boxes, self.edge = boxes, edge
        self.work_cells = boxes.held * float(edge) ** 3 / efficiency

    def full_multigrid(self) -> None:
        if self.coarser:
            self.restrict()
            self.coarser.full_multigrid()
            self.interpolate()
        self.v_cycle()

    def v_cycle(self) -> None:
        if not self.coarser:  # the bottom is one box, so its solver sends nothing
            with self.job.phase("bottom"), self.job.repeat(2 * BOTTOM_ITERATIONS):
                self.work(RESIDUAL)
            return
        self.smooth()
        self.residual()
        self.restrict()
        self.coarser.v_cycle()
        self.interpolate()
        self.smooth()

    def smooth(self) -> None:
        with self.job.phase(f"level {self.number}"), self.job.repeat(HALF_SWEEPS):
            self.exchange(self.halo)
            self.work(HALF_SWEEP)

    def residual(self) -> None:
        with self.job.phase(f"level {self.number}"):
            self.exchange(self.halo)
            self.work(RESIDUAL)

    def restrict(self) -> None:
        with self.job.phase(f"level {self.number}"):
            self.work(RESTRICTION)
            self.exchange(self.transfers[0])

    def interpolate(self) -> None:
        assert self.coarser
        with self.job.phase(f"level {self.number}"):
            self.exchange(self.coarser.halo_with_corners)
            self.exchange(self.transfers[1])
            self.work(INTERPOLATION)

    def norm(self) -> None:
        with self.job.phase("norm"):
            self.work(NORM)
            self.job.allreduce(VALUE_BYTES, gpu=False)

    def work(self, cost: tuple[float, float]) -> None:
        self.job.compute(flops=cost[0] * self.work_cells, bytes=cost[1] * self.work_cells)

    def exchange(self, messages: pdes.Messages) -> None:
        if len(messages.sizes):
            self.job.exchange(messages, pack=True)

    @cached_property
    def halo(self) -> pdes.Messages:
        return self.ghosts(corners=False)

    @cached_property
    def halo_with_corners(self) -> pdes.Messages:
        return self.ghosts(corners=True)

    def ghosts(self, corners: bool) -> pdes.Messages:
        pairs, shared = self.boxes.contacts
        cells = [GHOST_CELLS * self.edge**2, GHOST_CELLS**2 * self.edge, GHOST_CELLS**3 * corners]
        sizes = VALUE_BYTES * np.array(cells) @ shared
        return self.job.messages(*np.divmod(pairs[sizes > 0], self.job.ranks), sizes[sizes > 0])

    @cached_property
    def transfers(self) -> tuple[pdes.Messages, pdes.Messages]:
        """To and from the coarser level, for boxes whose parent is on another rank."""
        assert self.coarser
        job, fine, coarse = self.job, self.boxes, self.coarser.boxes
        parent = np.arange(fine.count) * coarse.count // fine.count
        pairs, counts = count_pairs(fine.owner, coarse.owner[np.ix_(*[parent] * 3)], job.ranks)
        children, parents = np.divmod(pairs, job.ranks)
        sizes = VALUE_BYTES * self.edge**3 * counts
        return job.messages(children, parents, sizes // 8), job.messages(parents, children, sizes)
