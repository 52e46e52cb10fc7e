"""A recording in terms that do not depend on its number of ranks."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdes.common.arrays import Integers
from pdes.errors import InputError
from pdes.workload import program as ops
from pdes.workload.extrapolate.alignment import Aligned
from pdes.workload.extrapolate.events import NONE, Events
from pdes.workload.extrapolate.exchanges import Exchange, Layout, find_exchanges
from pdes.workload.extrapolate.messages import Messages
from pdes.workload.extrapolate.process_grid import (
    MOST_ODD,
    Links,
    ProcessGrid,
    Span,
    likeliest_grid,
)
from pdes.workload.extrapolate.rounds import Rounds, find_rounds
from pdes.workload.extrapolate.schemes import BUTTERFLY, HALVES, MIRROR, ONE_WAY
from pdes.workload.traces.calls import Index, Mask
from pdes.workload.traces.keys import firsts, grouped

# A rank with this many times the usual number of partners is one that the others work for.
HUB_PARTNERS = 4


@dataclass(frozen=True, eq=False)
class Pattern:
    aligned: Aligned
    grid: ProcessGrid
    exchanges: list[Exchange]
    rounds: Rounds  # of the other messages
    odd_share: float  # of those, the share that goes to no regular neighbour
    is_irregular: bool
    # A family is a set of like communicators that divide the grid, such as all its rows.
    families: list[tuple[Span, int]]
    family: Integers  # for each row, or NONE

    @property
    def events(self) -> Events:
        return self.aligned.events

    @property
    def ranks(self) -> int:
        return self.aligned.ranks

    @cached_property
    def offsets(self) -> Integers:
        """Those of a rank's regular neighbours."""
        offsets = self.rounds.offset[self.rounds.is_regular]
        return np.unique(offsets[offsets.any(axis=1)], axis=0)

    @cached_property
    def spans(self) -> dict[Layout, Span]:
        layouts = dict.fromkeys(exchange.layout for exchange in self.exchanges)
        return {layout: self.grid.span(layout.first_group) or () for layout in layouts}

    @cached_property
    def collectives(self) -> tuple[Integers, Integers]:
        """Their rows, and a number that those share which are one call of the program."""
        index = np.flatnonzero(self.family != NONE)
        keys = self.aligned.slot[index] * len(self.families) + self.family[index]
        return index, np.unique(keys, return_inverse=True)[1]


def find_pattern(aligned: Aligned, like: Pattern | None = None) -> Pattern:
    """`like` is that of a larger recording, which shows what this one is too small to."""
    exchanges = find_exchanges(aligned, {layout.scheme for layout in like.spans} if like else None)
    pattern = _arrange(aligned, exchanges, like)
    sure = [exchange for exchange in exchanges if not _could_be_neighbours(exchange.layout)]
    if not like and len(sure) < len(exchanges) and len(pattern.offsets):
        return _arrange(aligned, sure, like)
    return pattern


def _could_be_neighbours(layout: Layout) -> bool:
    """Along axes of two ranks."""
    name = layout.scheme.name
    return name in (HALVES, MIRROR) or layout.width <= {BUTTERFLY: 4, ONE_WAY: 8}.get(name, 0)


def _arrange(aligned: Aligned, exchanges: list[Exchange], like: Pattern | None) -> Pattern:
    events, is_left = aligned.events, np.ones(len(aligned.messages), bool)
    for exchange in exchanges:
        is_left[exchange.index] = False
    messages = aligned.messages[is_left]
    link = grouped(messages.source, messages.target)
    turns, first = events.turns[messages.send], firsts(link)
    shares = np.bincount(link, turns) / max(turns.sum(), 1)
    links = Links(messages.source[first], messages.target[first], shares)

    users = np.flatnonzero(events.are(ops.COLLECTIVE))
    examples = users[np.unique(events.rows["comm"][users], return_index=True)[1]]
    groups: dict[int, Index] = {row: events.members(events.rows["comm"][row]) for row in examples}
    rows = {exchange.layout: exchange.row for exchange in exchanges}
    groups |= {row: layout.first_group for layout, row in rows.items()}
    grid = _find_grid(events, links, groups, like.grid if like else None)
    odd_share, is_regular = links.odd_share(grid), links.are_regular(grid)
    is_irregular = (
        like.is_irregular if like else odd_share > MOST_ODD and not _is_strided(grid, links)
    )
    if is_irregular:
        nothing = Links(links.source[:0], links.target[:0], shares[:0])
        grid = _find_grid(events, nothing, groups, like.grid if like else None)
        grid, is_regular = replace(grid, periodic=(True,) * len(grid.shape)), is_regular & False
    if not like:
        _check_for_hub(events, messages[first], ~is_regular)
    family = np.full(len(events.rows), NONE)
    families, family[users] = _find_families(events, grid, events.rows["comm"][users])
    rounds = find_rounds(aligned, messages, grid, is_regular[link])
    return Pattern(aligned, grid, exchanges, rounds, odd_share, is_irregular, families, family)


def _find_grid(
    events: Events, links: Links, groups: dict[int, Index], like: ProcessGrid | None
) -> ProcessGrid:
    if grid := likeliest_grid(events.ranks, links, list(groups.values()), like):
        return grid
    grid = likeliest_grid(events.ranks, links, [], like)
    row = next(row for row, members in groups.items() if grid and not grid.span(members))
    raise InputError(
        f"{events.call(row)} uses a communicator of {len(groups[row])} ranks that is no whole line "
        "or plane of a process grid, so only the recorded size can be replayed"
    )


def _is_strided(grid: ProcessGrid, links: Links) -> bool:
    """Whether all messages go along one axis by a power of two, and some go to neighbours."""
    distances = abs(grid.offsets(links.source, links.target))
    longest = distances.max(axis=1)
    is_axial = (distances.sum(axis=1) == longest) & (longest & longest - 1 == 0)
    return bool(is_axial.all() and links.are_regular(grid).any())


def _check_for_hub(events: Events, links: Messages, is_odd: Mask) -> None:
    for end in (links.target, links.source):
        partners = np.bincount(end[is_odd], minlength=events.ranks)
        hub = int(partners.argmax())
        if partners[hub] > max(HUB_PARTNERS * np.median(partners).clip(1), events.ranks / 3):
            row = links.send[is_odd & (end == hub)][-1]
            raise InputError(
                f"{events.call(row)} is one of many by which rank {hub} serves the others, though "
                "not each of them in turn. How that work is dealt out depends on the run, so only "
                "the recorded size can be replayed"
            )


def _find_families(
    events: Events, grid: ProcessGrid, comms: Index
) -> tuple[list[tuple[Span, int]], Integers]:
    """The nth communicator over one slice of the grid is like the nth over a parallel one."""
    used, which = np.unique(comms, return_inverse=True)
    earlier: dict[tuple[Span, int], int] = {}
    kinds = []
    for comm in used.tolist():
        members = events.members(comm)
        span = grid.span(members) or ()
        place = span, int(members.min())
        earlier[place] = earlier.get(place, NONE) + 1
        kinds.append((span, earlier[place]))
    families = sorted(set(kinds))
    return families, np.array([families.index(kind) for kind in kinds], np.int64)[which]
