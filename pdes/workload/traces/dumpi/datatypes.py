"""The size of each datatype in a DUMPI trace, at each moment: ids are used again once freed."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from math import prod

import numpy as np

from pdes.common.arrays import Integers
from pdes.workload.check import MAX_BYTES
from pdes.workload.traces.calls import Column, Index, starts_of
from pdes.workload.traces.dumpi.decoded import Decoded
from pdes.workload.traces.handles import latest

# The predefined types on a 64-bit machine, for a trace that has no table of its own
USUAL_BYTES = (
    *(0, 0, 1, 1, 1, 1, 4, 2, 2, 4, 4, 8, 8, 4),
    *(8, 16, 8, 8, 8, 1, 0, 0, 8, 12, 12, 6, 8, 20),
)
PREDEFINED = len(USUAL_BYTES)
UNKNOWN_SIZE = -1

# How many of the old type each constructor takes: the product of these arguments. A list counts as
# its sum, and `subsizes` as its product.
FACTORS = {
    "Type_contiguous": ("count",),
    "Type_dup": (),
    "Type_create_resized": (),
    "Type_create_subarray": ("subsizes",),
    "Type_create_hindexed": ("blocklengths",),
    **dict.fromkeys(("Type_indexed", "Type_hindexed"), ("lengths",)),
    **dict.fromkeys(
        ("Type_vector", "Type_hvector", "Type_create_hvector", "Type_create_indexed_block"),
        ("count", "blocklength"),
    ),
}
STRUCTURES = {"Type_struct": "lengths", "Type_create_struct": "blocklengths"}

# A call, the type that it defines, and the counts and types of its parts. Part type None is a byte.
Definition = tuple[int, int, list[tuple[int, int | None]]]


class DataTypes:
    def __init__(self, calls: Decoded, batches: dict[str, Index]) -> None:
        self.calls = calls
        width = max(PREDEFINED, *map(len, calls.type_sizes))
        # The files' own tables hold only the last type that had each id. One more is for the rest.
        self.listed = np.full((len(calls.type_sizes), width + 1), UNKNOWN_SIZE)
        for row, sizes in zip(self.listed, calls.type_sizes, strict=True):
            row[: len(sizes)] = sizes
        predefined = self.listed[:, :PREDEFINED]
        predefined[:] = np.where(predefined > 0, predefined, USUAL_BYTES)

        found = sorted(one for name, index in batches.items() for one in self.define(name, index))
        self.call, self.datatype = (np.array([one[at] for one in found], np.int64) for at in (0, 1))
        self.size = np.array([*self.measure(found), UNKNOWN_SIZE])

    def lists(self, index: Index, name: str) -> list[list[int]]:
        lengths, items = self.calls.items(index, name)
        flat = items.tolist()
        return [flat[start:end] for start, end in pairwise(starts_of(lengths).tolist())]

    def define(self, name: str, index: Index) -> Iterator[Definition]:
        get = self.calls.get
        parts: Iterable[list[tuple[int, int | None]]]
        if name == "Type_size":
            index = index[get(index, "datatype") >= PREDEFINED]
            parts = ([(size, None)] for size in get(index, "size").tolist())
        elif name == "Type_create_darray":
            parts = ([(UNKNOWN_SIZE, None)] for _ in index)
        elif name in STRUCTURES:
            pairs = zip(
                self.lists(index, STRUCTURES[name]), self.lists(index, "oldtypes"), strict=True
            )
            parts = (list(zip(counts, types, strict=False)) for counts, types in pairs)
        elif name in FACTORS:
            factors = [self.factor(index, argument) for argument in FACTORS[name]]
            olds = get(index, "oldtype").tolist()
            parts = ([(prod(counts), old)] for old, *counts in zip(olds, *factors, strict=True))
        else:
            return
        new = get(index, "datatype" if name == "Type_size" else "newtype")
        yield from zip(index.tolist(), new.tolist(), parts, strict=True)

    def factor(self, index: Index, name: str) -> list[int]:
        if not name.endswith("s"):
            return self.calls.get(index, name).tolist()
        return [
            prod(items[:64]) if name == "subsizes" else sum(items)
            for items in self.lists(index, name)
        ]

    def measure(self, found: list[Definition]) -> Iterator[int]:
        @cache
        def listed(rank: int, datatype: int) -> int:
            return int(self.look_up(rank, datatype))

        known: dict[tuple[int, int], int] = {}
        ranks = self.calls.rank_of(self.call).tolist()
        for (_, new, parts), rank in zip(found, ranks, strict=True):
            size = 0
            for count, old in parts:
                each = 1 if old is None else known.get((rank, old), listed(rank, old))
                size = size + count * each if min(size, each) >= 0 else UNKNOWN_SIZE
            known[rank, new] = size if 0 <= size <= MAX_BYTES else listed(rank, new)
            yield known[rank, new]

    def look_up(self, rank: Column, datatype: Column) -> Integers:
        return self.listed[rank, np.clip(datatype, -1, self.listed.shape[1] - 1)]

    def bytes_in(self, index: Index, counts: Integers, datatypes: Integers) -> Integers:
        if len(index) and (datatypes == datatypes[0]).all() and 0 <= datatypes[0] < PREDEFINED:
            return counts * self.listed[0, datatypes[0]]
        sizes = self.look_up(self.calls.rank_of(index), datatypes)
        derived = np.flatnonzero(datatypes >= PREDEFINED)
        found = latest(
            self.calls.rank_start, self.call, self.datatype, index[derived], datatypes[derived]
        )
        sizes[derived] = np.where(found >= 0, self.size[found], sizes[derived])
        cause = "its datatype has no known size; dumpi2ascii prints the sizes with -X"
        self.calls.refuse(index[(sizes < 0) & (counts != 0)], cause)
        self.calls.refuse(
            index[counts * sizes.astype(float) > MAX_BYTES], "its size is out of range"
        )
        return counts * sizes
