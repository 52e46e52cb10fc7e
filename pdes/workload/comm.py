"""The part of `Job` that makes communicators and calls collectives on them."""

from dataclasses import dataclass
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdes.common.collective_kinds import Collective
from pdes.errors import InputError
from pdes.workload.builder import Builder, Request
from pdes.workload.forms import EXCLUSIVE, IN_PLACE, NON_BLOCKING, V_FORM
from pdes.workload.irregular import Messages, store_lists
from pdes.workload.program import COLLECTIVE, LIST, MAX_COUNT, NOBODY, V_FORMS, WORLD
from pdes.workload.tables import Integers

# The names that a collective may be called by, each with its kind and form.
CALLS = {kind.name.lower(): (kind, 0) for kind in Collective} | {
    "gatherv": (Collective.GATHER, V_FORM),
    "scatterv": (Collective.SCATTER, V_FORM),
    "allgatherv": (Collective.ALLGATHER, V_FORM),
    "exscan": (Collective.SCAN, EXCLUSIVE),
}


@dataclass(frozen=True, eq=False)
class Comm:
    """A division of the ranks into communicators. `number`, `rank` and `size` are per rank."""

    number: Integers  # NOBODY for a rank that is in none
    rank: Integers
    size: Integers
    _members: Integers
    _start: Integers

    def member(self, position: ArrayLike) -> Integers:
        """The world rank at `position` in each rank's communicator, or NOBODY if there is none."""
        position = np.asarray(position)
        exists = (position >= 0) & (position < self.size)
        members = np.append(self._members, NOBODY)
        return members[np.where(exists, self._start + position, -1)]

    def agrees_on(self, value: Integers | NDArray[np.bool_]) -> bool:
        """Whether the members of each communicator all have the same value."""
        return not value.ndim or bool(((value == value[self.member(0)]) | (self.size == 0)).all())


class Options(TypedDict, total=False):
    """What every collective takes."""

    comm: Comm | None
    gpu: bool | None
    in_place: bool
    where: ArrayLike | None


class Collectives(Builder):
    """See `Job`."""

    def _resize(self, ranks: int) -> None:
        super()._resize(ranks)
        size, zeros = np.full(self.ranks, self.ranks), np.zeros(self.ranks, np.int64)
        self.world = Comm(zeros + WORLD, self.rank, size, self.rank, zeros)
        self._subsets: dict[bytes, Comm] = {}

    def split(self, colour: ArrayLike, key: ArrayLike = 0) -> Comm:
        """Group ranks by colour, in order of key and then of rank. A negative colour is in none."""
        limits = (-MAX_COUNT, MAX_COUNT)
        colours = np.broadcast_to(self._operand(colour, "colour", None, limits), self.ranks)
        keys = np.broadcast_to(self._operand(key, "key", None, limits), self.ranks)
        members = np.lexsort((keys, colours))[np.count_nonzero(colours < 0) :]
        if np.array_equal(members, self.rank) and colours[0] == colours[-1]:
            return self.world
        _, starts, lengths = np.unique(colours[members], return_index=True, return_counts=True)
        group = np.repeat(np.arange(len(starts)), lengths)
        number, position, size, start = np.zeros((4, self.ranks), np.int64)
        number[:] = position[:] = NOBODY
        number[members] = self._tables.add_comms(lengths, members) + group
        start[members], size[members] = starts[group], lengths[group]
        position[members] = np.arange(len(members)) - starts[group]
        return Comm(number, position, size, members, start)

    def collective(
        self,
        op: str,
        size: ArrayLike | Messages = 0,
        root: ArrayLike = 0,
        **options: Unpack[Options],
    ) -> None:
        """Call the collective named `op`. `root` is a position in the communicator."""
        self._call(op, size, root, options, 0)

    def _call(
        self, op: str, size: ArrayLike | Messages, root: ArrayLike, options: Options, forms: int
    ) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            known = ", ".join(Options.__annotations__)
            raise InputError(f"{op} has no option {unknown.pop()}; it takes {known}")
        if op.lower() not in CALLS:
            raise InputError(f"there is no collective {op!r}; choose from {', '.join(CALLS)}")
        kind, form = CALLS[op.lower()]
        forms |= form | (_in_place_flag(kind, size) if options.get("in_place") else 0)
        comm, active = self._callers(op, options.get("comm"), self._active(options.get("where")))
        roots = self._operand(root, "root", active)
        if not comm.agrees_on(roots) or (active & (roots >= comm.size)).any():
            raise InputError(f"the root of {op} must be one position in its communicator, from 0")
        if kind == Collective.ALLTOALLV:
            operands = self._pair_lists(size, comm, active)
        elif isinstance(size, Messages):
            raise InputError(f"{op} takes a size in bytes; only alltoallv takes job.messages()")
        else:
            operands = self._sizes(kind, self._operand(size, "size", active), comm)
        self._tables.add_row(
            COLLECTIVE,
            kind=kind,
            flags=forms | self._gpu_flag(options.get("gpu")) | (LIST if "extra" in operands else 0),
            comm=np.where(active, comm.number, NOBODY),
            peer=roots,
            **operands,
        )

    def icollective(
        self,
        op: str,
        size: ArrayLike | Messages = 0,
        root: ArrayLike = 0,
        **options: Unpack[Options],
    ) -> Request:
        """Start the collective named `op`. It makes progress while the rank computes."""
        with self.concurrently() as request:
            self._call(op, size, root, options, NON_BLOCKING)
        return request

    def _callers(
        self, op: str, comm: Comm | None, active: NDArray[np.bool_] | None
    ) -> tuple[Comm, NDArray[np.bool_]]:
        """The communicators of a call, and the ranks that make it."""
        if comm is None and active is not None:
            if (key := np.packbits(active).tobytes()) not in self._subsets:
                self._subsets[key] = self.split(np.where(active, 0, -1))
            comm = self._subsets[key]
        comm = comm or self.world
        if not isinstance(comm, Comm):
            raise InputError("comm must come from job.split()")
        if active is None:
            return comm, comm.size > 0
        if not comm.agrees_on(active):
            raise InputError(f"only some members of a communicator would call {op}")
        return comm, active & (comm.size > 0)

    def _sizes(self, kind: Collective, sizes: Integers, comm: Comm) -> dict[str, Integers]:
        if comm.agrees_on(sizes):
            return {"size": sizes}
        if kind not in V_FORMS:
            raise InputError(f"the members of {kind.name.lower()} must all give the same size")
        members = comm._members
        leaders = members[comm.rank[members] == 0]
        first = self._tables.add_lists(comm.size[leaders], members, sizes[members])
        return {"extra": np.where(comm.size > 0, first + comm.number - comm.number[members[0]], 0)}

    def _pair_lists(
        self, messages: ArrayLike | Messages, comm: Comm, active: NDArray[np.bool_]
    ) -> dict[str, Integers]:
        if not isinstance(messages, Messages):
            raise InputError("alltoallv takes job.messages(senders, receivers, sizes)")
        senders, receivers, sizes = messages.senders, messages.receivers, messages.sizes
        travels = (senders != receivers) & (sizes > 0)
        if not travels.all():
            senders, receivers, sizes = senders[travels], receivers[travels], sizes[travels]
        number, position = comm.number.astype(np.int32), comm.rank.astype(np.int32)
        strays = (number[senders] != number[receivers]) | (number == NOBODY)[senders]
        if strays.any():
            pair = f"rank {senders[strays][0]} to rank {receivers[strays][0]}"
            raise InputError(f"alltoallv cannot send from {pair}: they share no communicator")
        distance = position[receivers] - position[senders]
        distance[distance < 0] += self.ranks  # the same order as the distance round the ring
        order = np.argsort(senders * np.int64(self.ranks) + distance, kind="stable")
        sends = store_lists(self._tables, senders, receivers[order], sizes[order])
        order = np.argsort(receivers * np.int64(self.ranks) + distance, kind="stable")
        return {"extra": sends, "tag": store_lists(self._tables, receivers, senders[order], None)}

    def barrier(self, **options: Unpack[Options]) -> None:
        self.collective("barrier", **options)

    def bcast(self, size: ArrayLike, root: ArrayLike = 0, **options: Unpack[Options]) -> None:
        self.collective("bcast", size, root, **options)

    def reduce(self, size: ArrayLike, root: ArrayLike = 0, **options: Unpack[Options]) -> None:
        self.collective("reduce", size, root, **options)

    def allreduce(self, size: ArrayLike, **options: Unpack[Options]) -> None:
        self.collective("allreduce", size, **options)

    def scan(self, size: ArrayLike, **options: Unpack[Options]) -> None:
        self.collective("scan", size, **options)

    def gather(self, block: ArrayLike, root: ArrayLike = 0, **options: Unpack[Options]) -> None:
        self.collective("gather", block, root, **options)

    def scatter(self, block: ArrayLike, root: ArrayLike = 0, **options: Unpack[Options]) -> None:
        self.collective("scatter", block, root, **options)

    def allgather(self, block: ArrayLike, **options: Unpack[Options]) -> None:
        self.collective("allgather", block, **options)

    def reduce_scatter(self, block: ArrayLike, **options: Unpack[Options]) -> None:
        self.collective("reduce_scatter", block, **options)

    def alltoall(self, block: ArrayLike, **options: Unpack[Options]) -> None:
        self.collective("alltoall", block, **options)

    def alltoallv(self, messages: Messages, **options: Unpack[Options]) -> None:
        """Empty pairs, and what a rank keeps for itself, send nothing."""
        self.collective("alltoallv", messages, **options)

    def ibarrier(self, **options: Unpack[Options]) -> Request:
        return self.icollective("barrier", **options)

    def ibcast(self, size: ArrayLike, root: ArrayLike = 0, **options: Unpack[Options]) -> Request:
        return self.icollective("bcast", size, root, **options)

    def ireduce(self, size: ArrayLike, root: ArrayLike = 0, **options: Unpack[Options]) -> Request:
        return self.icollective("reduce", size, root, **options)

    def iallreduce(self, size: ArrayLike, **options: Unpack[Options]) -> Request:
        return self.icollective("allreduce", size, **options)

    def iscan(self, size: ArrayLike, **options: Unpack[Options]) -> Request:
        return self.icollective("scan", size, **options)

    def igather(self, block: ArrayLike, root: ArrayLike = 0, **options: Unpack[Options]) -> Request:
        return self.icollective("gather", block, root, **options)

    def iscatter(
        self, block: ArrayLike, root: ArrayLike = 0, **options: Unpack[Options]
    ) -> Request:
        return self.icollective("scatter", block, root, **options)

    def iallgather(self, block: ArrayLike, **options: Unpack[Options]) -> Request:
        return self.icollective("allgather", block, **options)

    def ireduce_scatter(self, block: ArrayLike, **options: Unpack[Options]) -> Request:
        return self.icollective("reduce_scatter", block, **options)

    def ialltoall(self, block: ArrayLike, **options: Unpack[Options]) -> Request:
        return self.icollective("alltoall", block, **options)

    def ialltoallv(self, messages: Messages, **options: Unpack[Options]) -> Request:
        return self.icollective("alltoallv", messages, **options)


def _in_place_flag(kind: Collective, size: ArrayLike | Messages) -> int:
    if kind not in (Collective.ALLTOALL, Collective.ALLTOALLV):
        raise InputError("only alltoall and alltoallv take in_place; no other's cost depends on it")
    if isinstance(size, Messages):
        there = np.column_stack([size.senders, size.receivers, size.sizes])[size.sizes > 0]
        back = there[:, [1, 0, 2]]
        if not np.array_equal(there[np.lexsort(there.T)], back[np.lexsort(back.T)]):
            raise InputError("in an alltoallv in place, two ranks send each other the same size")
    return IN_PLACE
