"""Plans the larger job's messages: who sends to whom in each round and each exchange."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import ceil, log, log2

import numpy as np

from pdes.common.arrays import Floats, Integers
from pdes.errors import InputError
from pdes.workload.extrapolate.exchanges import Exchange, Layout
from pdes.workload.extrapolate.multigrid import Levels, ranks_left, strides_of
from pdes.workload.extrapolate.pattern import Pattern
from pdes.workload.extrapolate.process_grid import ProcessGrid
from pdes.workload.extrapolate.schemes import ALL_TO_ALL, Stage
from pdes.workload.traces.keys import firsts, grouped, largest, mixed

MAX_LINKS = 1 << 25

# Times are those of `alignment`. A fraction puts a row after the recorded ones of its time.
TRANSFER = np.dtype(
    [
        ("route", "i8"),
        ("size", "f8"),
        ("row", "i8"),
        ("sent", "f8"),
        ("freed", "f8"),
        ("received", "f8"),
    ]
)


@dataclass
class Plan:
    """A transfer is one message along each link of a route. Each recorded round has one, first."""

    pattern: Pattern
    grid: ProcessGrid
    donors: Integers
    routes: list[Stage] = field(default_factory=list)
    parts: list[np.ndarray] = field(default_factory=list)
    stages: dict[Layout, Integers] = field(default_factory=dict)  # their routes

    @property
    def transfers(self) -> np.ndarray:
        return np.concatenate(self.parts)

    def add_route(self, senders: Integers, receivers: Integers) -> int:
        self.routes.append((senders[receivers >= 0], receivers[receivers >= 0]))
        return len(self.routes) - 1

    def add_rounds(self, factors: Floats, levels: Levels | None, is_weak: bool) -> None:
        rounds, time = self.pattern.rounds, self.pattern.aligned.time
        transfers = np.zeros(len(rounds), TRANSFER)
        transfers["size"], transfers["row"] = rounds.size * factors, rounds.row
        # Nobody is kept waiting by a send that comes early, or by a wait that comes late.
        transfers["sent"] = -largest(rounds.of_message, -time[rounds.messages.send])
        for name, rows in (("freed", rounds.messages.sent), ("received", rounds.messages.received)):
            transfers[name] = largest(rounds.of_message, time[rows]).clip(2 * rounds.slot)
        points = self._new_points(levels, is_weak) if levels else np.zeros(len(rounds), np.int64)
        kind, senders = grouped(rounds.route, points), rounds.senders()
        routes = [
            self._level_route(at, levels, points[at])
            if levels and points[at]
            else self._route(at, senders[rounds.route[at]])
            for at in firsts(kind)
        ]
        transfers["route"] = np.array(routes, np.int64)[kind]
        self.parts.append(transfers)
        if levels and is_weak:
            self._add_levels(levels)

    @property
    def _growth(self) -> int:
        return max(max(self.grid.shape) // max(self.pattern.grid.shape), 1)

    def _new_points(self, levels: Levels, is_weak: bool) -> Integers:
        """The same problem keeps its levels. A larger one keeps only the coarsest."""
        points = levels.points
        if is_weak:
            return points * np.where(points > points[points > 0].min(), self._growth, 1)
        return points * ~levels.is_finest

    def _route(self, number: int, senders: Integers) -> int:
        pattern, rounds = self.pattern, self.pattern.rounds
        offset, is_regular = rounds.offset[number], rounds.is_regular[number]
        if is_regular and len(senders) == pattern.grid.room(offset):
            return self.add_route(np.arange(self.grid.ranks), self.grid.neighbours(offset))
        if not is_regular and not pattern.is_irregular and len(senders) == 1:
            ends = np.append(senders, pattern.grid.neighbours(offset)[senders])
            places, last = pattern.grid.coordinates[ends], np.array(self.grid.shape) - 1
            places = np.where(places + 1 == pattern.grid.shape, last, places.clip(max=last))
            return self.add_route(*self.grid.numbers[tuple(places.T)][:, None])
        return self._tiled_route(senders, self._stretched(offset), not is_regular)

    def _tiled_route(self, senders: Integers, offset: Integers, wraps: bool) -> int:
        copies = np.flatnonzero(np.isin(self.donors, senders))
        return self.add_route(copies, self.grid.neighbours(offset, wraps)[copies])

    def _stretched(self, offset: Integers) -> Integers:
        """An irregular partner stays as far away, as a power of the job's size.

        It moves by whole copies of the recording, so it repeats the same recorded rank.
        """
        if not self.pattern.is_irregular:
            return offset
        old, new = np.array(self.pattern.grid.shape), np.array(self.grid.shape)
        distance = abs(offset) ** (np.log(new) / np.log(old.clip(2)))
        copies = np.rint((np.minimum(distance, new / 2) - abs(offset)) / old).astype(np.int64)
        return offset + np.sign(offset) * old * copies.clip(0)

    def _level_route(self, number: int, levels: Levels, points: int) -> int:
        offset = np.sign(self.pattern.rounds.offset[number]) * strides_of(points, self.grid)
        senders = ranks_left(points, self.grid, levels.stays_last)
        return self.add_route(senders, self.grid.neighbours(offset)[senders])

    def _add_levels(self, levels: Levels) -> None:
        """Those that a larger problem has above its coarsest, as copies of the next."""
        points = 2 * levels.points[levels.points > 0].min()
        chosen, count = np.flatnonzero(levels.points == points), int(log2(self._growth))
        _, first, kind = np.unique(self.pattern.rounds.route[chosen], True, True)
        for level in range(1, count + 1):
            added = self.parts[0][chosen]
            routes = [
                self._level_route(at, levels, points << count - level) for at in chosen[first]
            ]
            time = added["received"] + level / (count + 1)
            added["route"] = np.array(routes, np.int64)[kind]
            added["sent"] = added["freed"] = added["received"] = time
            self.parts.append(added)

    def add_partners(self, factor: float) -> None:
        """Give an irregular pattern this many times the messages, as copies to other ranks."""
        rounds, senders = self.pattern.rounds, self.pattern.rounds.senders()
        way = mixed(*abs(rounds.offset).T)  # both ways together, and in no order of distance
        order = np.argsort(way, kind="stable")
        weights = (rounds.count * self.pattern.events.turns[rounds.row])[order]
        before = (np.cumsum(weights) - weights / 2) / weights.sum()
        for copy in range(1, ceil(factor)):
            chosen = np.sort(order[before < factor - copy])
            routes = {}
            for at in chosen[firsts(rounds.route[chosen])]:
                offset = self._stretched(rounds.offset[at])
                offset = offset + copy * np.sign(offset) * self.pattern.grid.shape
                routes[rounds.route[at]] = self._tiled_route(
                    senders[rounds.route[at]], offset, True
                )
            self.parts.append(self.parts[0][chosen])
            self.parts[-1]["route"] = [routes[route] for route in rounds.route[chosen]]

    def add_exchange(self, exchange: Exchange, factor: float) -> None:
        if exchange.layout not in self.stages:
            self.stages[exchange.layout] = np.array(list(self._stage_routes(exchange)), np.int64)
        routes = self.stages[exchange.layout][:: -1 if exchange.is_reversed else 1]
        transfers = np.zeros(len(routes), TRANSFER)
        transfers["route"], transfers["row"] = routes, exchange.row
        transfers["size"] = exchange.stage_sizes(len(routes)) * factor
        if exchange.is_stepwise:
            time = 2 * exchange.slot + 1 + np.arange(1, len(routes) + 1) / (len(routes) + 1)
            transfers["sent"] = transfers["freed"] = transfers["received"] = time
        else:
            aligned, transfers["sent"] = self.pattern.aligned, 2 * exchange.slot
            messages = aligned.messages[exchange.index]
            for name, rows in (("freed", messages.sent), ("received", messages.received)):
                transfers[name] = max(aligned.time[rows].max(), 2 * exchange.slot)
        self.parts.append(transfers)

    def _stage_routes(self, exchange: Exchange) -> Iterator[int]:
        scheme, groups = (
            exchange.layout.scheme,
            self.grid.slices(self.pattern.spans[exchange.layout]),
        )
        if scheme.name == ALL_TO_ALL and groups.size * groups.shape[1] > MAX_LINKS:
            most = MAX_LINKS ** (log(groups.size) / log(groups.size * groups.shape[1]))
            raise InputError(
                f"{self.pattern.events.call(exchange.row)} is part of an all-to-all that would "
                f"have over {MAX_LINKS:,} messages, the limit. {1 << int(log2(most)):,} ranks "
                "would do"
            )
        for senders, receivers in scheme.stages(np.arange(groups.shape[1])):
            yield self.add_route(groups[:, senders].ravel(), groups[:, receivers].ravel())
