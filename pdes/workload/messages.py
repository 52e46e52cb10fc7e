"""Irregular patterns, in which each rank has its own number of partners."""

import numpy as np
from numpy.typing import ArrayLike

from pdes.errors import InputError
from pdes.workload.builder import whole
from pdes.workload.tables import Integers, Tables


class Messages:
    """Many messages as three arrays, made by `Job.messages`. Each rank keeps the order given."""

    def __init__(
        self, tables: Tables, senders: ArrayLike, receivers: ArrayLike, sizes: ArrayLike
    ) -> None:
        self._tables = tables
        arrays = (
            whole(senders, "a sender", 0, tables.ranks - 1).astype(np.int32),
            whole(receivers, "a receiver", 0, tables.ranks - 1).astype(np.int32),
            whole(sizes, "a size").copy(),
        )
        if len({array.shape for array in arrays if array.ndim}) > 1:
            shapes = ", ".join(str(array.shape) for array in arrays)
            raise InputError(f"senders, receivers and sizes differ in shape: {shapes}")
        self.senders, self.receivers, self.sizes = map(np.ravel, np.broadcast_arrays(*arrays))
        self._stored: dict[bool, Integers] = {}

    def lists(self, sending: bool) -> Integers:
        """The number of each rank's list of sends, or of sources. They are stored once."""
        if sending not in self._stored:
            owners, peers = (self.senders, self.receivers)[:: 1 if sending else -1]
            order = np.argsort(owners, kind="stable")
            sizes = self.sizes[order] if sending else None
            self._stored[sending] = store_lists(self._tables, owners, peers[order], sizes)
        return self._stored[sending]


def store_lists(
    tables: Tables, owners: Integers, peers: Integers, sizes: Integers | None
) -> Integers:
    """Store a list for each rank, from entries in order of their owners. Returns their numbers."""
    lengths = np.bincount(owners, minlength=tables.ranks)
    return tables.add_lists(lengths, peers, sizes) + np.arange(tables.ranks)
