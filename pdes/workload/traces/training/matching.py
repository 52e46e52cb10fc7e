"""Matches the transfers of all ranks, and says which row each becomes.

The nth collective of a group on one member is its nth on every other.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.collective_kinds import Collective
from pdes.errors import InputError
from pdes.workload import program as ops
from pdes.workload.traces.calls import ROOTED
from pdes.workload.traces.training.graph import Graph, ProcessGroups, Transfer

SAME_STEPS = "Record the same steps on every rank, with torch.cuda.synchronize() before and after"
SUMS = (Collective.ALLREDUCE, Collective.REDUCE, Collective.REDUCE_SCATTER)
DIVIDED = (Collective.REDUCE_SCATTER, Collective.ALLTOALL, Collective.SCATTER)


class Fields(NamedTuple):
    """Those of a row that a transfer sets."""

    op: int
    comm: int
    size: int = 0
    kind: int = 0
    peer: int = 0
    tag: int = 0
    extra: int = 0
    flags: int = ops.GPU
    columns: int = 0


class Part(NamedTuple):
    """A transfer, and where it is."""

    graph: Graph
    operation: int
    transfer: Transfer

    @property
    def place(self) -> str:
        return self.graph.describe(self.graph.operations[self.operation].place)


class Matching:
    def __init__(self, graphs: list[Graph], groups: ProcessGroups, send_flags: int) -> None:
        self.graphs, self.groups = graphs, groups
        self.fields: dict[Graph, dict[int, Fields]] = {graph: {} for graph in graphs}
        self.notices: dict[str, None] = {}
        self.values: list[NDArray[np.int64]] = []
        self.lists: list[tuple[NDArray[np.int64], NDArray[np.int64]]] = []  # peers and sizes
        self._collectives: dict[Graph, dict[int, list[Part]]] = {}
        self._messages: dict[Graph, list[Part]] = {}
        for graph in self.fields:
            self._sort_transfers(graph)
        self._check_membership()
        for group in range(len(groups.members)):
            self._match_group(group)
        self._match_messages(send_flags)

    def _sort_transfers(self, graph: Graph) -> None:
        self._collectives[graph], self._messages[graph] = defaultdict(list), []
        for index, operation in enumerate(graph.operations):
            if not (transfer := operation.transfer):
                continue
            if isinstance(transfer.action, Collective):
                self._collectives[graph][transfer.group].append(Part(graph, index, transfer))
            else:
                self._messages[graph].append(Part(graph, index, transfer))

    def _check_membership(self) -> None:
        members = [set(listed) for listed in self.groups.members]
        for rank, graph in enumerate(self.graphs):
            for group, parts in self._collectives[graph].items():
                if rank not in members[group]:
                    name = self.groups.names[group]
                    raise InputError(
                        f"{parts[0].place}: rank {rank} is not in process group {name!r}"
                    )

    def _match_group(self, group: int) -> None:
        graphs = dict.fromkeys(self.graphs[rank] for rank in self.groups.members[group])
        calls = {graph: self._collectives[graph].get(group, []) for graph in graphs}
        fewest = min(calls, key=lambda graph: len(calls[graph]))
        most = max(calls.values(), key=len)
        if len(calls[fewest]) < len(most):
            raise InputError(
                f"{most[0].graph.file} has {len(most):,} collectives in process group "
                f"{self.groups.names[group]!r}, but {fewest.file} has {len(calls[fewest]):,}. "
                + SAME_STEPS
            )
        for parts in zip(*calls.values(), strict=True):
            self._check_alike(parts)
            fields = self._collective(group, {part.graph: part.transfer for part in parts})
            for part in parts:
                self.fields[part.graph][part.operation] = fields

    def _check_alike(self, parts: tuple[Part, ...]) -> None:
        first = parts[0].transfer
        for part in parts:
            other = part.transfer
            sizes_differ = first.action in SUMS and first.input_bytes != other.input_bytes
            if first.action != other.action or sizes_differ:
                raise InputError(
                    f"{parts[0].place} has {first.name} of {first.input_bytes:,} bytes where "
                    f"{part.place} has {other.name} of {other.input_bytes:,}, in process group "
                    f"{self.groups.names[first.group]!r}. {SAME_STEPS}"
                )

    def _collective(self, group: int, transfers: dict[Graph, Transfer]) -> Fields:
        members, distinct = self.groups.members[group], transfers.values()
        kind = Collective(next(iter(distinct)).action)  # type: ignore[arg-type]
        sizes = {transfer.input_bytes for transfer in distinct}
        is_even = len(sizes) == 1 and all(map(_is_even, distinct))
        if kind == Collective.ALLTOALL and not is_even:
            return self._uneven_alltoall(group, [transfers[self.graphs[rank]] for rank in members])
        if kind == Collective.ALLGATHER and len(sizes) > 1:
            blocks = [transfers[self.graphs[rank]].input_bytes for rank in members]
            number = self._add_list(np.array(members), np.array(blocks))
            return Fields(ops.COLLECTIVE, group, kind=kind, extra=number, flags=ops.GPU | ops.LIST)
        if kind in ROOTED:
            self.notices["The trace names no roots, so each is its group's first rank."] = None
        size = -(-max(sizes) // len(members)) if kind in DIVIDED else max(sizes)
        return Fields(ops.COLLECTIVE, group, 0 if kind == Collective.BARRIER else size, kind)

    def _uneven_alltoall(self, group: int, transfers: list[Transfer]) -> Fields:
        members, sizes = np.array(self.groups.members[group]), self._pair_sizes(transfers)
        sends, sources = np.zeros((2, self.groups.ranks), np.int64)
        distance = np.arange(1, len(members))
        for position, rank in enumerate(members):
            above, below = (position + distance) % len(members), position - distance
            above, below = above[sizes[position, above] > 0], below[sizes[below, position] > 0]
            sends[rank] = self._add_list(members[above], sizes[position, above])
            sources[rank] = self._add_list(members[below], sizes[below, position])
        return Fields(
            ops.COLLECTIVE,
            group,
            kind=Collective.ALLTOALLV,
            extra=self._add_column(sends),
            tag=self._add_column(sources),
            flags=ops.GPU | ops.LIST,
            columns=ops.EXTRA_COLUMN | ops.TAG_COLUMN,
        )

    def _pair_sizes(self, transfers: list[Transfer]) -> NDArray[np.int64]:
        """The bytes from each member to each. Lacking splits, they follow what each takes in."""
        outputs = [transfer.output_bytes for transfer in transfers]
        guess = outputs if None not in outputs else [1] * len(transfers)
        if any(transfer.splits is None for transfer in transfers):
            self.notices[
                "An uneven all-to-all has no split sizes in the trace. Each rank sends its "
                "recorded total, and how that divides among its peers is an estimate."
            ] = None
        shares = np.array([transfer.splits or guess for transfer in transfers], float)
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)
        inputs = np.array([transfer.input_bytes for transfer in transfers])
        return np.rint(shares * inputs[:, None]).astype(np.int64)

    def _add_list(self, peers: NDArray[np.int64], sizes: NDArray[np.int64]) -> int:
        self.lists.append((peers, sizes))
        return len(self.lists) - 1

    def _add_column(self, values: NDArray[np.int64]) -> int:
        self.values.append(values)
        return (len(self.values) - 1) * self.groups.ranks

    def _match_messages(self, send_flags: int) -> None:
        surplus: Counter[tuple[int, int, int, int]] = Counter()
        last: dict[tuple[int, int, int, int], Part] = {}
        for rank, graph in enumerate(self.graphs):
            for part in self._messages[graph]:
                transfer, sends = part.transfer, part.transfer.action == "send"
                pair = (rank, transfer.peer) if sends else (transfer.peer, rank)
                key = *pair, transfer.group, transfer.tag
                surplus[key] += 1 if sends else -1
                last[key] = part
                self.fields[graph][part.operation] = _message(transfer, send_flags)
        for key, count in surplus.items():
            if count:
                raise InputError(
                    f"{last[key].place}: of the messages from rank {key[0]} to rank {key[1]} with "
                    f"tag {key[3]}, {abs(count):,} have no {'receive' if count > 0 else 'send'}. "
                    + SAME_STEPS
                )


def _is_even(transfer: Transfer) -> bool:
    if transfer.splits:
        return len(set(transfer.splits)) == 1
    return transfer.output_bytes in (None, transfer.input_bytes)


def _message(transfer: Transfer, send_flags: int) -> Fields:
    receive = Fields(ops.RECEIVE, transfer.group, peer=transfer.peer, tag=transfer.tag)
    if transfer.action == "recv":
        return receive
    return receive._replace(op=ops.SEND, size=transfer.input_bytes, flags=ops.GPU | send_flags)
