"""Cells that LPs take and give back while they run.

A free list shared between LPs could not be rolled back for one of them, so each LP has its own, fed
from blocks that it keeps for good. Cell numbers never affect a result.
"""

from pdes.common.records import Int32, Record
from pdes.engine.core import EVENT_ROOM, Engine, edit
from pdes.jit import State, Table, inline, kernel, prefetch

NO_CELL = 0  # so that a table of zeros is a table of empty lists
LARGEST_BLOCK = 8
CHEAP_CELLS = 1 << 20  # so many may lie unused in the blocks of all LPs together
POOL_ROOM = EVENT_ROOM + LARGEST_BLOCK


class Cell(Record):
    next: Int32


class FreeList(Record):
    first: Int32
    block: Int32  # the last that its LP took


class Pool(State):
    """A subclass says what its cells hold."""

    engine: Engine
    cells: Table[Cell]
    # Small blocks waste less, and large ones keep an LP's cells together.
    block_cells: int
    blocks_used: int
    free_lists: Table[FreeList]
    # Each LP's first block, then each block's successor, if it was taken speculatively. These links
    # are never rolled back, so a block that a rollback gave up is the next one that its LP takes.
    successors: Table[Int32]

    def __init__(self, engine: Engine, cells: int = 0) -> None:
        super().__init__()
        self.engine, self.blocks_used = engine, 1
        self.block_cells = min(max(CHEAP_CELLS // len(engine.lps), 1), LARGEST_BLOCK)
        self.allocate("free_lists", len(engine.lps))
        self.allocate("cells", cells + 2 * POOL_ROOM)
        self.allocate("successors", len(engine.lps) + len(self.cells) // self.block_cells)

    def make_room(self) -> None:
        if self.blocks_used * self.block_cells + POOL_ROOM > len(self.cells):
            self.engine.enlarge_edited(self, "cells", 2 * len(self.cells))
            self.enlarge("successors", len(self.free_lists) + len(self.cells) // self.block_cells)


@inline
def pool_has_room(pool: Pool) -> bool:
    return pool.blocks_used * pool.block_cells + POOL_ROOM <= len(pool.cells)


@inline
def take_cell(pool: Pool) -> int:
    """The number of a cell of the current LP, ready to be changed."""
    free = edit(pool.engine, pool.free_lists[pool.engine.lp])
    if free.first == NO_CELL:
        _take_block(pool, pool.engine.lp)
    index = free.first
    free.first = edit(pool.engine, pool.cells[index]).next
    return index


@inline
def free_cell(pool: Pool, index: int) -> None:
    """Give a cell back. It can be read until the next is taken."""
    free = edit(pool.engine, pool.free_lists[pool.engine.lp])
    edit(pool.engine, pool.cells[index]).next = free.first
    free.first = index


@inline
def join_ring(pool: Pool, newest: int) -> int:
    """Take a cell as the newest of a *ring*: a queue whose newest cell leads to its oldest."""
    cell = take_cell(pool)
    pool.cells[cell].next = cell
    if newest:
        last = edit(pool.engine, pool.cells[newest])
        pool.cells[cell].next, last.next = last.next, cell
    return cell


@inline
def oldest_in_ring(pool: Pool, newest: int) -> int:
    return pool.cells[newest].next


@inline
def leave_ring(pool: Pool, newest: int) -> int:
    """Give back a ring's oldest cell. Return its newest, or NO_CELL if none is left."""
    oldest = oldest_in_ring(pool, newest)
    if oldest != newest:
        edit(pool.engine, pool.cells[newest]).next = pool.cells[oldest].next
    free_cell(pool, oldest)
    return NO_CELL if oldest == newest else newest


@inline
def prefetch_cells(pool: Pool, lp: int) -> None:
    """Fetch an LP's next free cell and its last block, near which the rest tend to lie."""
    prefetch(pool.cells[pool.free_lists[lp].first])
    prefetch(pool.cells[pool.free_lists[lp].block * pool.block_cells])


@kernel
def _take_block(pool: Pool, lp: int) -> None:
    free = pool.free_lists[lp]
    link = len(pool.free_lists) + free.block if free.block else lp
    free.block = pool.successors[link]
    if free.block == 0:
        free.block = pool.blocks_used
        pool.blocks_used += 1
        if pool.engine.speculating:
            pool.successors[link] = free.block
    free.first = free.block * pool.block_cells
    end = free.first + pool.block_cells
    for index in range(free.first, end):
        pool.cells[index].next = index + 1 if index + 1 < end else NO_CELL
