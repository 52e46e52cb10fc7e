"""Moves a recording's collectives to the larger grid."""

import numpy as np

from pdes.common.arrays import Floats, Integers
from pdes.errors import InputError
from pdes.workload import program as ops
from pdes.workload.extrapolate.pattern import Pattern
from pdes.workload.extrapolate.process_grid import ProcessGrid
from pdes.workload.extrapolate.tables import Tables, scaled
from pdes.workload.traces.calls import Mask, by_value
from pdes.workload.traces.keys import firsts, grouped
from pdes.workload.traces.sites import Rows


def move_collectives(
    pattern: Pattern,
    grid: ProcessGrid,
    donors: Integers,
    factors: Floats,
    rows: Rows,
    tables: Tables,
) -> None:
    """Change their rows. `factors` has one for each call."""
    index, call = pattern.collectives
    rows["size"][index] = scaled(rows["size"][index], factors[call])
    _extend_lists(pattern, grid, donors, factors[call], rows, tables)
    for number, users in by_value(pattern.family, index):
        span, copy = pattern.families[number]
        if all(span) and not copy:
            rows["comm"][users] = ops.WORLD
        else:
            rows["comm"][users] = tables.add_column(tables.add_communicators(grid.slices(span)))
            rows["columns"][users] |= ops.COMM_COLUMN


def move_roots(pattern: Pattern, grid: ProcessGrid, is_turning: Mask, rows: Rows) -> None:
    """A fixed root keeps its position in the communicator, and the last member stays the last."""
    events, index = pattern.events, pattern.collectives[0]
    for number, at in by_value(pattern.family, index[~is_turning[index]]):
        before, after = (of.width(pattern.families[number][0]) for of in (pattern.grid, grid))
        roots = rows["peer"][at]
        if before > 2 and len(np.unique(roots[events.rank[at] == 0])) == before:
            raise InputError(
                f"every member of a communicator of {before} ranks is a root, as of "
                f"{events.call(at[roots.argmax()])}, but in no order that a larger job could go on "
                "with. Only the recorded size can be replayed"
            )
        rows["peer"][at] = np.where((roots == before - 1) & (roots > 0), after - 1, roots % after)


def _extend_lists(
    pattern: Pattern,
    grid: ProcessGrid,
    donors: Integers,
    factors: Floats,
    rows: Rows,
    tables: Tables,
) -> None:
    """In a collective of varied blocks, each new member has its donor's block."""
    events, program, index = pattern.events, pattern.events.program, pattern.collectives[0]
    is_listed = rows["flags"][index] & ops.LIST > 0
    index, factors = index[is_listed], factors[is_listed]
    call = grouped(events.rows["comm"][index], rows["extra"][index], factors.view("i8"))
    slices = [grid.slices(span) for span, _ in pattern.families] if len(index) else []
    numbers = []
    for at, factor in zip(index[firsts(call)], factors[firsts(call)], strict=True):
        members, table = events.members(events.rows["comm"][at]), slices[pattern.family[at]]
        block = np.zeros(events.ranks, np.int64)
        block[members] = program.list_sizes[program.list_start[rows["extra"][at]] :][: len(members)]
        peers = table[np.isin(donors[table[:, 0]], members).argmax()]
        sizes = scaled(block[donors[peers]], factor)
        numbers.append(tables.add_lists(np.array([len(peers)]), peers, sizes))
    rows["extra"][index] = np.array(numbers, np.int64)[call]
