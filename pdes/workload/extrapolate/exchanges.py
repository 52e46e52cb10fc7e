"""Finds the collectives that a program writes out of sends and receives.

An exchange is a run of slots whose messages, taken together, are just those of a scheme. The sum of
the messages' hashes shows that, however the ranks order them.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdes.common.arrays import Floats, Integers
from pdes.workload.extrapolate.alignment import Aligned
from pdes.workload.extrapolate.messages import Messages
from pdes.workload.extrapolate.schemes import (
    ALL_TO_ALL,
    FROM_ROOT,
    SCHEMES,
    Scheme,
    is_power_of_two,
)
from pdes.workload.grid import factorings
from pdes.workload.traces.calls import Index, by_value, starts_of
from pdes.workload.traces.keys import Hashes, firsts, means, mixed, sums_before


@dataclass(frozen=True, eq=False)
class Layout:
    """A scheme that groups run side by side. A group has `width` ranks, `stride` apart."""

    scheme: Scheme
    ranks: int
    width: int
    stride: int

    @property
    def first_group(self) -> Integers:
        return np.arange(self.width) * self.stride

    @cached_property
    def stages(self) -> list[Hashes]:
        groups = np.arange(self.ranks).reshape(-1, self.width, self.stride)
        pairs = self.scheme.stages(np.arange(self.width))
        return [mixed(groups[:, one].ravel(), groups[:, other].ravel()) for one, other in pairs]

    @cached_property
    def _sorted(self) -> tuple[Hashes, Integers]:
        links, first = np.unique(np.concatenate(self.stages), return_index=True)
        return links, np.searchsorted(starts_of([*map(len, self.stages)]), first, "right") - 1

    def stage_of(self, messages: Messages) -> Integers:
        links, stage = self._sorted
        return stage[np.searchsorted(links, mixed(messages.source, messages.target))]


@dataclass(frozen=True, eq=False)
class Exchange:
    layout: Layout
    index: Integers  # of its messages
    slot: int  # its last
    row: int  # one of its sends
    sizes: Floats  # the mean of each stage, as they ran
    is_reversed: bool  # the stages ran from last to first
    is_stepwise: bool

    @property
    def size(self) -> float:
        """That of the stage whose size does not depend on how many stages there are."""
        return float(self.stage_sizes(len(self.sizes))[-(self.layout.scheme.name == FROM_ROOT)])

    def stage_sizes(self, stages: int) -> Floats:
        """Sizes that double or halve from stage to stage go on doing so. Others get their mean."""
        for ratio in (2.0, 0.5):
            if len(self.sizes) > 1 and np.allclose(self.sizes[1:], ratio * self.sizes[:-1], 0.3):
                if self.layout.scheme.name == FROM_ROOT:
                    return self.sizes[-1] * ratio ** np.arange(1 - stages, 1)
                return self.sizes[0] * ratio ** np.arange(stages)
        return np.full(stages, self.sizes.mean())


def find_exchanges(aligned: Aligned, like: Collection[Scheme] | None = None) -> list[Exchange]:
    """`like` are the schemes of a larger recording, which may here have fewer members."""
    messages = aligned.messages
    slots = aligned.slot[messages.send]
    order, counts = np.argsort(slots, kind="stable"), np.bincount(slots)
    start = starts_of(counts)
    hashes = np.diff(sums_before(mixed(messages.source, messages.target)[order])[start])
    used, site = np.flatnonzero(counts), np.zeros(len(counts), np.int64)
    site[slots] = aligned.events.site[messages.send]
    # Sites may take turns within a stage, or share its messages out between them.
    streams = [stream for _, stream in by_value(site, used)]
    streams += [used] * (len(streams) > 1)
    is_taken, found = np.zeros(len(counts), bool), []
    for layout in _layouts(aligned, like):
        wanted = np.concatenate(layout.stages)
        for window in _windows(streams, counts, hashes, len(wanted), wanted.sum()):
            if not is_taken[window].any():
                index = np.sort(np.concatenate([order[start[at] : start[at + 1]] for at in window]))
                exchange = _describe(aligned, layout, index)
                if like is not None or _is_convincing(exchange, messages[index]):
                    is_taken[window] = True
                    found.append(exchange)
    return sorted(found, key=lambda exchange: exchange.slot)


def _layouts(aligned: Aligned, like: Collection[Scheme] | None) -> Iterator[Layout]:
    ranks, messages = aligned.ranks, aligned.messages
    links = np.unique(mixed(messages.source, messages.target))
    shapes = sorted(factorings(ranks, 3), key=lambda shape: -shape[1])
    for scheme in SCHEMES if like is None else [each for each in SCHEMES if each in like]:
        for _, width, stride in shapes:
            is_possible = width >= (scheme.least if like is None else 2)
            is_possible &= width == ranks or not scheme.is_of_world
            is_possible &= scheme.name != ALL_TO_ALL or ranks * (width - 1) <= len(links)
            layout = Layout(scheme, ranks, width, stride)
            if is_possible and layout.stages and np.isin(layout.stages[-1], links).all():
                yield layout


def _windows(
    streams: list[Index], counts: Integers, hashes: Hashes, count: int, total: np.uint64
) -> Iterator[Index]:
    """The runs of a stream's slots that have this many messages, with this sum of hashes."""
    for stream in streams:
        before, sums = starts_of(counts[stream]), sums_before(hashes[stream])
        ends = np.searchsorted(before, before + count).clip(max=len(stream))
        for first in np.flatnonzero(sums[ends] - sums == total):
            yield stream[first : ends[first]]


def _describe(aligned: Aligned, layout: Layout, index: Integers) -> Exchange:
    messages = aligned.messages[index]
    stage, slots = layout.stage_of(messages), aligned.slot[messages.send]
    first_wait = np.full(aligned.ranks, len(aligned.slot))
    np.minimum.at(first_wait, messages.target, messages.received)
    is_stepwise = bool((messages.send > first_wait[messages.source]).any())
    sizes, places = (means(stage, of) for of in (aligned.events.rows["size"][messages.send], slots))
    found = Exchange(layout, index, slots.max(), messages.send[0], sizes, False, is_stepwise)
    # A tree's order is fixed, and the slots of an all-to-all may show none.
    has_order = all(len(links) * 2 > aligned.ranks for links in layout.stages[:-1])
    if has_order and layout.scheme.name != ALL_TO_ALL and places[0] > places[-1]:
        return replace(found, sizes=sizes[::-1], is_reversed=True)
    return found


def _is_convincing(exchange: Exchange, messages: Messages) -> bool:
    """On a grid with two or three ranks along each axis, all of them are neighbours."""
    layout = exchange.layout
    if layout.scheme.name != ALL_TO_ALL:
        return exchange.is_stepwise or not layout.scheme.is_stepwise
    if layout.width not in (4, 8, 9, 27):
        return True
    source, target = messages.source, messages.target
    orders = [(target - source) % layout.ranks, (source - target) % layout.ranks]
    orders += [source ^ target] if is_power_of_two(layout.width) else [target]
    within = np.delete(np.arange(len(source)), firsts(source))
    return any((order[within] > order[within - 1]).all() for order in orders)
