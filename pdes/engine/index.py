"""A sparse index for each of many owners: items, found by a key of two words.

It is a digital search tree, steered by the bits of the key's hash. That needs no resizing and no
balancing, so a change touches a few cells, which suits rollback. An owner starts with a few trees,
half of them for lasting items so that those stay out of the way of the rest. Once a tree grows deep
the owner is *crowded*, and its new keys go to many spare trees.

A *place* may hold a node. It is a root if negative, and else one side of a parent.
"""

import numpy as np
from numpy.typing import NDArray

from pdes.common.records import Int32, Word
from pdes.engine.core import Engine, edit
from pdes.engine.pool import NO_CELL, Cell, Pool, free_cell, take_cell
from pdes.engine.random import mix
from pdes.jit import Table, copy_record, inline, kernel, new_record, prefetch

FEWEST_ROOTS, MOST_ROOTS = 8, 32  # an owner's usual trees
CHEAP_ROOTS = 1 << 22  # for all owners together
ROOTS_IN_A_LINE = 16
LASTING = 1  # a bit of `who`
CROWDED_DEPTH = 4


class Fork(Cell):
    """A node's two sides, or two roots. `next` is the left one."""

    right: Int32


class Forest(Pool):
    """A subclass says how its cells hold their keys."""

    cells: Table[Fork]
    roots: Table[Fork]  # every owner's usual roots, then every owner's spare ones
    usual_roots: int
    spare_roots: int
    crowded: Table[Word]
    any_crowded: bool  # only spares a look at `crowded`, so it is never rolled back

    def __init__(
        self, engine: Engine, owners: int, items: int = 0, roots: int = MOST_ROOTS
    ) -> None:
        """If the owners are very many, each starts with only about `roots` trees."""
        super().__init__(engine, items)
        wanted = min(max(roots, CHEAP_ROOTS // owners, FEWEST_ROOTS), MOST_ROOTS)
        self.usual_roots = 1 << wanted.bit_length() - 1
        self.spare_roots = 1 << min(max(26 - owners.bit_length(), 6), 11)
        self.allocate("roots", owners * (self.usual_roots + self.spare_roots) // 2)
        self.allocate("crowded", owners)

    def has_key(self, cell: int, who: int, what: int) -> bool:
        raise NotImplementedError

    def start_item(self, cell: int, who: int, what: int) -> None:
        """Fill a cell with a key, and otherwise with zeros."""
        raise NotImplementedError

    def items_of(self, owner: int) -> NDArray[np.void]:
        owners = len(self.crowded)
        tables = np.split(self.roots.view(np.int32), [owners * self.usual_roots])
        unseen = [root for table in tables for root in table.reshape(owners, -1)[owner]]
        found = []
        while unseen:
            if cell := unseen.pop():
                unseen += self.cells[["next", "right"]][cell].item()
                found.append(cell)
        return self.cells[np.array(found, int)]


class Item(Fork, size_bytes=64):
    """Each use has a subclass."""

    who: int
    what: int


class Index(Forest):
    cells: Table[Item]

    @inline
    def has_key(self, cell: int, who: int, what: int) -> bool:
        return self.cells[cell].who == who and self.cells[cell].what == what

    @inline
    def start_item(self, cell: int, who: int, what: int) -> None:
        item = self.cells[cell]
        copy_record(item, new_record(Item))
        item.who, item.what = who, what


@inline
def cell_at(index: Forest, place: int) -> int:
    """The item at a place, or NO_CELL."""
    if place < 0:
        return _side(index.roots[~place >> 1], place)
    return _side(index.cells[place >> 1], place)


@inline
def _side(parent: Fork, place: int) -> int:
    return parent.right if place & 1 else parent.next


@inline
def _put(index: Forest, place: int, cell: int) -> None:
    if place < 0:
        _set_side(edit(index.engine, index.roots[~place >> 1]), place, cell)
    else:
        _set_side(edit(index.engine, index.cells[place >> 1]), place, cell)


@inline
def _set_side(parent: Fork, place: int, cell: int) -> None:
    if place & 1:
        parent.right = cell
    else:
        parent.next = cell


@inline
def _usual_root(index: Forest, owner: int, who: int, bits: int) -> int:
    half = index.usual_roots >> 1
    return ~((2 * owner + (who & LASTING)) * half + (bits & (half - 1)))


@inline
def _spare_root(index: Forest, owner: int, bits: int) -> int:
    first = len(index.crowded) * index.usual_roots + owner * index.spare_roots
    return ~(first + ((bits >> 40) & (index.spare_roots - 1)))


@inline
def _is_crowded(index: Forest, owner: int) -> bool:
    return index.any_crowded != 0 and index.crowded[owner].value != 0


@kernel
def find(index: Forest, owner: int, who: int, what: int) -> int:
    """The place at which a key stands, or at which it should be added."""
    bits = mix(who, what)
    if _is_crowded(index, owner):
        return _find_when_crowded(index, owner, who, what, bits)
    place, depth = _descend(index, _usual_root(index, owner, who, bits), who, what, bits)
    if cell_at(index, place) or depth <= CROWDED_DEPTH:
        return place
    edit(index.engine, index.crowded[owner]).value = index.any_crowded = True
    return _spare_root(index, owner, bits)


@inline
def _find_when_crowded(index: Forest, owner: int, who: int, what: int, bits: int) -> int:
    """A new key goes to a spare tree, but an older one may still be in a usual tree."""
    spare, _ = _descend(index, _spare_root(index, owner, bits), who, what, bits)
    if cell_at(index, spare):
        return spare
    usual, _ = _descend(index, _usual_root(index, owner, who, bits), who, what, bits)
    return usual if cell_at(index, usual) else spare


@inline
def _descend(index: Forest, place: int, who: int, what: int, bits: int) -> tuple[int, int]:
    depth = 0
    while True:
        cell = cell_at(index, place)
        if cell == NO_CELL or index.has_key(cell, who, what):
            return place, depth
        place = 2 * cell + ((bits >> min(depth + 8, 62)) & 1)
        depth += 1


@inline
def found_or_new(index: Forest, place: int, who: int, what: int) -> int:
    """The cell at a place, or else a new one there, ready to be changed."""
    cell = cell_at(index, place)
    if cell == NO_CELL:
        return _add(index, place, who, what)
    edit(index.engine, index.cells[cell])
    return cell


@kernel
def _add(index: Forest, place: int, who: int, what: int) -> int:
    cell = take_cell(index)
    index.start_item(cell, who, what)
    _put(index, place, cell)
    return cell


@kernel
def remove(index: Forest, place: int) -> None:
    cell, heir = cell_at(index, place), NO_CELL
    item = index.cells[cell]
    if item.next or item.right:
        heir = _detach_leaf(index, cell)
        node = edit(index.engine, index.cells[heir])
        node.next, node.right = item.next, item.right
    _put(index, place, heir)
    free_cell(index, cell)


@inline
def _detach_leaf(index: Forest, cell: int) -> int:
    """Any node below another shares its hash prefix, so it may take its place."""
    place = 0
    while index.cells[cell].next or index.cells[cell].right:
        place = 2 * cell + (index.cells[cell].next == NO_CELL)
        cell = cell_at(index, place)
    _put(index, place, NO_CELL)
    return cell


@inline
def prefetch_roots(index: Forest, lp: int, owner: int) -> None:
    prefetch(index.free_lists[lp])
    prefetch(index.roots[owner * index.usual_roots >> 1])
    if index.usual_roots > ROOTS_IN_A_LINE:
        prefetch(index.roots[owner * index.usual_roots + ROOTS_IN_A_LINE >> 1])
    if index.any_crowded:
        prefetch(index.crowded[owner])


@inline
def prefetch_spare_root(index: Forest, owner: int, who: int, what: int) -> None:
    prefetch(index.roots[~_spare_root(index, owner, mix(who, what)) >> 1])


@inline
def prefetch_item(index: Forest, owner: int, who: int, what: int) -> None:
    """Fetch the first item that `find` will look at."""
    bits = mix(who, what)
    cell = cell_at(index, _spare_root(index, owner, bits)) if _is_crowded(index, owner) else NO_CELL
    prefetch(index.cells[cell or cell_at(index, _usual_root(index, owner, who, bits))])
