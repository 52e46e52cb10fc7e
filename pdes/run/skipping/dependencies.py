"""Which ranks wait for which, in some rows of a program."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.common.collective_kinds import Collective
from pdes.workload import program as ops
from pdes.workload.program import Program

FROM_ROOT = (Collective.BCAST, Collective.SCATTER, Collective.SCAN)
TO_ROOT = (Collective.REDUCE, Collective.GATHER)
# Limits on a plain search that may save importing SciPy.
MOST_HOPS, MOST_VISITS = 128, 20_000_000


def spread(starts: NDArray[np.integer], lengths: NDArray[np.integer]) -> Integers:
    """The ranges with these starts and lengths, one after another."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


class Groups:
    """A division of a job's ranks. Its methods reduce the last axis, of ranks, to one of groups."""

    def __init__(self, of_rank: NDArray[np.integer]) -> None:
        self.of_rank, self.sizes = of_rank, np.bincount(of_rank)
        self._order = np.argsort(of_rank, kind="stable")
        self._starts = np.cumsum(self.sizes) - self.sizes

    def most(self, values: NDArray[np.number]) -> NDArray[np.number]:
        return np.maximum.reduceat(values[..., self._order], self._starts, axis=-1)

    def least(self, values: NDArray[np.number]) -> NDArray[np.number]:
        return -self.most(-values)

    def mean(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.add.reduceat(values[..., self._order], self._starts, axis=-1) / self.sizes


class Calls(NamedTuple):
    """Rows, each with a rank of the program that runs it, and how often."""

    rows: Integers
    ranks: Integers
    times: NDArray[np.float64]

    def where(self, chosen: NDArray[np.bool_] | Integers) -> "Calls":
        return Calls(self.rows[chosen], self.ranks[chosen], self.times[chosen])


class Dependencies:
    """Its ranks are numbered within their job."""

    def __init__(
        self,
        program: Program,
        ranks: slice,
        text_of_rank: Integers,
        rows: Integers,
        texts: Integers,
        times: NDArray[np.float64],
    ) -> None:
        self.program, self.first_rank, self.size = program, ranks.start, len(text_of_rank)
        self._by_text = ranks.start + np.argsort(text_of_rank, kind="stable")
        self._sharers = np.bincount(text_of_rank)
        self._rows, self._texts, self._times = rows, texts, times

    def _calls(self, *wanted: int) -> Calls:
        """Rows that name the same peers are taken together, since many ranks may run each."""
        chosen = np.flatnonzero(np.isin(self.program.rows["op"][self._rows], wanted))
        found, texts = self.program.rows[self._rows[chosen]], self._texts[chosen]
        times = self._times[chosen]
        if len(self._sharers) < self.size:
            fields = [found[name] for name in ("flags", "kind", "comm", "peer", "extra")]
            keys = np.column_stack([texts, found["columns"] & (255 - ops.SIZE_COLUMN), *fields])
            _, firsts, alike = np.unique(keys, return_index=True, return_inverse=True, axis=0)
            chosen, texts = chosen[firsts], texts[firsts]
            times = np.bincount(alike.ravel(), times).astype(float)
        counts = self._sharers[texts]
        ranks = self._by_text[spread((np.cumsum(self._sharers) - self._sharers)[texts], counts)]
        return Calls(np.repeat(self._rows[chosen], counts), ranks, np.repeat(times, counts))

    def _messages(self, op: int) -> tuple[Calls, Integers]:
        """One call for each message, and its peer."""
        program, calls = self.program, self._calls(op)
        peers = program.operand(calls.rows, "peer", calls.ranks)
        flags = program.rows["flags"][calls.rows]
        is_message = (peers != ops.NOBODY) & ((flags & ops.PROBE == 0) | (op == ops.SEND))
        is_single = is_message & (flags & ops.LIST == 0)
        listing = is_message & ~is_single
        lists = program.operand(calls.rows[listing], "extra", calls.ranks[listing])
        lengths = program.list_start[lists + 1] - program.list_start[lists]
        listed_peers = program.list_peers[spread(program.list_start[lists], lengths)]
        chosen = np.append(np.flatnonzero(is_single), np.repeat(np.flatnonzero(listing), lengths))
        peers = np.append(peers[is_single], listed_peers)
        # A datagram to a random peer makes nobody wait.
        has_peer = peers >= (0 if op == ops.SEND else ops.ANY)
        return calls.where(chosen[has_peer]), peers[has_peer]

    @cached_property
    def is_balanced(self) -> bool:
        """Whether every rank is sent as many messages as it receives."""
        (sends, targets), (receives, _) = self._messages(ops.SEND), self._messages(ops.RECEIVE)
        sent = np.bincount(targets - self.first_rank, sends.times, self.size)
        received = np.bincount(receives.ranks - self.first_rank, receives.times, self.size)
        return bool(np.allclose(sent, received, rtol=1e-12, atol=0))

    def _edges(self) -> tuple[Integers, Integers]:
        """Pairs of a rank and one that waits for it. A collective goes through one member."""
        program, calls = self.program, self._calls(ops.COLLECTIVE, ops.STEPS)
        comms = program.operand(calls.rows, "comm", calls.ranks)
        calls, comms = calls.where(comms != ops.NOBODY), comms[comms != ops.NOBODY]
        kinds = program.rows["kind"][calls.rows]
        outwards, inwards = ~np.isin(kinds, TO_ROOT), ~np.isin(kinds, FROM_ROOT)
        is_rooted = (outwards != inwards) & (kinds != Collective.SCAN)
        roots = np.where(is_rooted, program.operand(calls.rows, "peer", calls.ranks), 0)
        hubs = program.comm_members[program.comm_start[comms] + roots]
        sends, targets = self._messages(ops.SEND)
        sources = np.concatenate([sends.ranks, hubs[outwards], calls.ranks[inwards]])
        waiters = np.concatenate([targets, calls.ranks[outwards], hubs[inwards]])
        return sources - self.first_rank, waiters - self.first_rank

    @cached_property
    def _components(self) -> tuple[Groups, Groups]:
        sources, waiters = self._edges()
        if _reaches_all(sources, waiters, self.size) and _reaches_all(waiters, sources, self.size):
            return (Groups(np.zeros(self.size, np.int64)),) * 2
        from scipy.sparse import coo_array, csgraph  # slow to import, and most jobs are one circle

        graph = coo_array((np.ones(len(sources), bool), (sources, waiters)), (self.size,) * 2)
        weak, strong = (
            Groups(csgraph.connected_components(graph, connection=kind)[1])
            for kind in ("weak", "strong")
        )
        return weak, strong

    @property
    def groups(self) -> Groups:
        """Ranks that are joined by any chain of messages."""
        return self._components[0]

    @property
    def circles(self) -> Groups:
        """Ranks that all wait for each other, so that none can get ever further ahead."""
        return self._components[1]

    @cached_property
    def communicates(self) -> NDArray[np.bool_]:
        return self.groups.sizes[self.groups.of_rank] > 1


def _reaches_all(sources: Integers, targets: Integers, size: int) -> bool:
    """Whether a few steps along the edges lead from rank 0 to all others."""
    reached = np.arange(size) == 0
    for _ in range(min(MOST_HOPS, MOST_VISITS // (len(sources) + 1))):
        reached[targets[reached[sources]]] = True
        if reached.all():
            return True
    return False
