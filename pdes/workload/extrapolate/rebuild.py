"""Writes the larger job's rows. Its ranks share their donors' rows, and differ only in columns.

A donor keeps its own rows for the recorded rounds. It gets new ones for any other transfer that one
of its copies takes part in, so every message has both its ends.
"""

import heapq
from dataclasses import dataclass

import numpy as np

from pdes.common.arrays import Floats, Integers
from pdes.errors import InputError
from pdes.workload import program as ops
from pdes.workload.extrapolate.events import check_count, relink, unrolling
from pdes.workload.extrapolate.loops import Loop
from pdes.workload.extrapolate.tables import Tables, scaled
from pdes.workload.extrapolate.transfers import Plan
from pdes.workload.traces.calls import Index, Mask, Selection
from pdes.workload.traces.keys import firsts, grouped
from pdes.workload.traces.sites import Rows, new_rows, turns_of

SENDING, RECEIVING = range(2)
# The order of the rows that have one time
CLOSING, OPENING, RECORDED, POSTING, STARTING, WAITING = range(6)


@dataclass(frozen=True)
class Draft:
    """Rows on their way into the program."""

    rows: Rows
    donor: Integers
    old: Integers  # the recorded row that each is, or is like
    time: Floats
    place: Integers  # among the rows of that time

    def __getitem__(self, chosen: Selection) -> "Draft":
        index = np.arange(len(self.rows))[chosen]
        return Draft(*(column.take(index) for column in vars(self).values()))

    def joined(self, *others: "Draft") -> "Draft":
        parts = [list(vars(part).values()) for part in (self, *others)]
        rows, *columns = zip(*parts, strict=True)
        # As bytes, which is faster
        whole = np.concatenate([part.view(np.uint8) for part in rows]).view(ops.ROW)
        draft = Draft(whole, *map(np.concatenate, columns))
        return draft[np.lexsort((draft.place, draft.time, draft.donor))]


def _draft(rows: Rows, donor: Integers, old: Integers, time: Index | Floats, place: int) -> Draft:
    return Draft(rows, donor, old, time.astype(float), np.full(len(rows), place))


class Writer:
    def __init__(self, plan: Plan, tables: Tables) -> None:
        self.plan, self.tables, self.transfers = plan, tables, plan.transfers
        self.pattern, self.events = plan.pattern, plan.pattern.events
        # By side, route and donor: whether any of its copies takes part.
        self.is_active = np.zeros((2, len(plan.routes), self.pattern.ranks), bool)
        for number, route in enumerate(plan.routes):
            for side, ranks in enumerate(route):
                self.is_active[side, number, plan.donors[ranks]] = True
        self.tags = self._choose_tags()

    def _choose_tags(self) -> Integers:
        """Transfers share a tag if they share a route and a site, and no rank mixes them up."""
        transfers, rounds = self.transfers, self.pattern.rounds
        kind = grouped(transfers["route"], self.events.site[transfers["row"]])
        is_mixed = np.zeros(len(transfers), bool)
        for rows in (rounds.messages.send, rounds.messages.receive):
            channel = grouped(kind[rounds.of_message], self.events.rank[rows])
            order = np.lexsort((rows, channel))
            number = rounds.of_message[order]
            is_mixed[kind[number[1:][(np.diff(channel[order]) == 0) & (np.diff(number) < 0)]]] = (
                True
            )
        tags = grouped(kind, np.arange(len(kind)) * is_mixed[kind])
        return np.argsort(np.argsort(firsts(tags)))[tags]

    def write(self, rows: Rows, factors: Floats) -> Draft:
        """`rows` are the recorded ones, and `factors` scale the sizes of each round."""
        aligned, rounds, messages = (
            self.pattern.aligned,
            self.pattern.rounds,
            self.pattern.rounds.messages,
        )
        number, everything = rounds.of_message, np.arange(len(rows))
        rows["size"][messages.send] = scaled(rows["size"][messages.send], factors[number])
        keep = ~self.events.are(ops.SEND, ops.RECEIVE)
        waits = np.append(aligned.messages.sent, aligned.messages.received)
        keep[waits[self.events.op[waits] == ops.WAIT]] = False
        others = self.events.are(ops.FORK, ops.HOLD)
        keep |= self.events.are(ops.WAIT) & np.isin(rows["request"], rows["request"][others])
        added = []
        requests = _number_waits(self.transfers) + max(rows["request"].max(), 0) + 1
        for side, (index, done) in enumerate(
            [(messages.send, messages.sent), (messages.receive, messages.received)]
        ):
            is_missing, donor = (
                self.is_active[side][self.transfers["route"]],
                self.events.rank[index],
            )
            is_used = is_missing[number, donor]
            keep[index[is_used]] = keep[done[is_used]] = True
            is_missing[number, donor] = False
            self._address(rows, index, number, side)
            check_count(3 * is_missing.sum(axis=1))
            transfers, donors = np.nonzero(is_missing)
            added += self._add_rows(transfers, donors, side, requests[side])
        keep &= np.isin(self.events.rank, self.plan.donors)
        draft = _draft(rows, self.events.rank, everything, aligned.time, RECORDED)[keep]
        # Nothing may follow a rank's end.
        draft.time[np.append(np.diff(draft.donor) > 0, True)] = np.inf
        return _without_twin_waits(draft.joined(*added))

    def _add_rows(
        self, number: Integers, donor: Integers, side: int, requests: Integers
    ) -> list[Draft]:
        transfers, count = self.transfers[number], len(number)
        posts = new_rows(count, (ops.SEND, ops.RECEIVE)[side], request=requests[number])
        posts["flags"] = self.events.rows["flags"][transfers["row"]] & (ops.GPU | ops.PACK)
        if side == SENDING:
            posts["size"] = np.rint(transfers["size"]).clip(transfers["size"] > 0)
        self._address(posts, np.arange(count), number, side)
        waits = new_rows(count, ops.WAIT, request=requests[number])
        return [
            _draft(posts, donor, transfers["row"], transfers["sent"], (STARTING, POSTING)[side]),
            _draft(waits, donor, transfers["row"], transfers[("freed", "received")[side]], WAITING),
        ]

    def _address(self, rows: Rows, index: Integers, number: Integers, side: int) -> None:
        """Give these rows the peers and the tags of their transfers."""
        routes, ranks = self.transfers["route"][number], self.tables.ranks
        rows["tag"][index], rows["comm"][index] = self.tags[number], ops.WORLD
        used, which = np.unique(routes, return_inverse=True)
        columns = np.zeros(len(used), np.int64)
        for at, route in enumerate(used):
            owners, peers = self.plan.routes[route][:: -1 if side == RECEIVING else 1]
            column = np.full(ranks, ops.NOBODY)
            column[owners] = peers
            columns[at] = self.tables.add_column(column)
            if np.count_nonzero(column >= 0) < len(owners):
                self._list(rows, index[routes == route], owners, peers)
        rows["peer"][index] = columns[which]
        rows["columns"][index] |= ops.PEER_COLUMN

    def _list(self, rows: Rows, index: Integers, owners: Integers, peers: Integers) -> None:
        """For a route on which a rank has many partners."""
        _, owner, lengths = np.unique(owners, return_inverse=True, return_counts=True)
        sizes, which = np.unique(rows["size"][index], return_inverse=True)
        columns = np.zeros(len(sizes), np.int64)
        for at, size in enumerate(sizes):
            ordered = peers[np.argsort(owner, kind="stable")]
            column = np.full(
                self.tables.ranks,
                self.tables.add_lists(lengths, ordered, np.full(len(peers), size)),
            )
            column[owners] += owner
            columns[at] = self.tables.add_column(column)
        rows["extra"][index] = columns[which]
        rows["flags"][index] |= ops.LIST
        rows["columns"][index] |= ops.EXTRA_COLUMN

    def check_balance(self, draft: Draft, loop_row: int) -> None:
        """After loops have changed, every new rank must still receive what it is sent."""
        rows, turns, first = draft.rows, turns_of(draft.rows), firsts(self.tags)
        counts = np.zeros((2, len(first), self.pattern.ranks))
        for side, op in enumerate((ops.SEND, ops.RECEIVE)):
            at = np.flatnonzero(rows["op"] == op)
            np.add.at(counts[side], (rows["tag"][at], draft.donor[at]), turns[at])
        for tag, transfer in enumerate(self.transfers[first]):
            senders, receivers = (
                self.plan.donors[of] for of in self.plan.routes[transfer["route"]]
            )
            if (counts[SENDING, tag, senders] != counts[RECEIVING, tag, receivers]).any():
                raise InputError(
                    f"the loop round {self.events.call(loop_row)} grows with the job, but a turn "
                    f"does not hold both ends of {self.events.call(transfer['row'])}. Only the "
                    "recorded sizes can be replayed"
                )


def _number_waits(transfers: np.ndarray) -> Integers:
    """A request for each end of each transfer. Those that are waited for together share one."""
    ends = np.stack([transfers["freed"], transfers["received"]])
    times, which = np.unique(ends, return_inverse=True)
    starts = times.copy()
    np.minimum.at(starts, which.ravel(), np.tile(transfers["sent"], 2))
    requests = np.zeros(len(times), np.int64)
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    for at in np.argsort(starts, kind="stable").tolist():
        while busy and busy[0][0] < starts[at]:
            heapq.heappush(free, heapq.heappop(busy)[1])
        requests[at] = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (times[at], int(requests[at])))
    return requests[which.reshape(ends.shape)]


def _without_twin_waits(draft: Draft) -> Draft:
    is_wait = draft.place == WAITING
    return draft[
        ~np.append(False, is_wait[1:] & is_wait[:-1] & (np.diff(draft.time.clip(max=1e300)) == 0))
    ]


def resize_loops(draft: Draft, loops: list[Loop], turns: list[int]) -> Draft:
    """The last turn runs again and again, or the last few are left out."""
    keep, added, donors = np.ones(len(draft.rows), bool), [], np.unique(draft.donor)
    longest_first = sorted(
        zip(loops, turns, strict=True), key=lambda pair: pair[0].ends[-2] - pair[0].ends[-1]
    )
    gone: list[tuple[int, int]] = []
    wrapped = []
    for loop, count in longest_first:
        extra = count - (len(loop.ends) - 1)
        first, last = 2 * loop.ends[[min(extra, -1) - 1, -1]] + 1
        if any(start <= first and last <= end for start, end in gone):
            continue
        if extra < 0:
            gone.append((first, last))
            keep &= (draft.time < first) | (draft.time >= last)
        elif extra:
            wrapped.append((first, last, extra + 1, loop.row))
    # At one time, the outer loops open first and close last.
    opening = np.repeat(np.array(wrapped, np.int64).reshape(-1, 4), len(donors), axis=0)
    for op, place, table in ((ops.LOOP, OPENING, opening), (ops.NEXT, CLOSING, opening[::-1])):
        starts, ends, sizes, rows = table.T
        time, donor = starts if op == ops.LOOP else ends, np.tile(donors, len(wrapped))
        added.append(_draft(new_rows(len(table), op, size=sizes), donor, rows, time, place))
    return draft[keep].joined(*added)


def turn_roots(draft: Draft, call: Integers, moves: Integers, widths: Integers) -> Draft:
    """Make a root that went round go on doing so. The arrays have a value for each recorded row."""
    is_turning = (draft.rows["op"] == ops.COLLECTIVE) & (call[draft.old] > 0)
    if not is_turning.any():
        return draft
    relink(draft.rows, draft.donor)
    ends, before = np.flatnonzero(draft.rows["op"] == ops.NEXT), np.cumsum(is_turning)
    starts = ends - draft.rows["extra"][ends]
    wanted: Mask = np.zeros(len(draft.rows), bool)
    wanted[starts[before[ends] > before[starts]]] = True
    index = unrolling(draft.rows, wanted)
    draft, at = draft[index], np.flatnonzero(is_turning[index])
    at = at[np.argsort(call[draft.old[at]], kind="stable")]
    old = draft.old[at]
    moved, (_, first, own) = (
        np.cumsum(moves[old]),
        np.unique(call[old], return_index=True, return_inverse=True),
    )
    start = draft.rows["peer"][at[first]] - moved[first]
    draft.rows["peer"][at] = (start[own] + moved) % widths[old]
    return draft
