"""Open MPI 5.0's choices: the fixed decisions of coll/tuned, and coll/libnbc's.

Each line of a table is for communicators with fewer ranks than its key. Each algorithm on the line
is for sizes below the number that follows it.

The tables name the algorithm whose messages are really sent. That differs from Open MPI's own name
where it falls back for lack of elements, or where two algorithms send the same. Its split and
in-order binary trees are plain ones here, and its butterfly is recursive halving.
"""

from pdes.common.collective_kinds import Collective

Table = dict[int | None, str]
Entries = list[dict[str, object]]

FULL_NAMES = {
    "doubling": "recursive-doubling",
    "halving": "recursive-halving",
    "near-first": "binomial-doubling",
    "by-root": "through-root",
}
UNITS = {"K": 1 << 10, "M": 1 << 20}

BLOCKING: dict[Collective, Table] = {
    Collective.BARRIER: {
        4: "doubling",
        8: "linear",
        64: "doubling",
        256: "dissemination",
        512: "binomial",
        1024: "dissemination",
        4096: "binomial",
        None: "dissemination",
    },
    Collective.BCAST: {
        4: "chain 32 binary 256 chain 512 linear 128K chain 256K linear",
        8: "binary 64 near-first 128 binary 2K near-first 8K linear 1M chain",
        16: "four-nomial 8 binary 64 four-nomial 4K binary 16K near-first 32K linear",
        32: "four-nomial 4K near-first 1M scatter-doubling",
        64: "near-first 2K four-nomial",
        128: "four-nomial",
        256: "near-first 2 binary 16K linear 32K binary 64K four-nomial",
        1024: "four-nomial 16K binary 32K four-nomial",
        2048: "four-nomial 512K scatter-doubling",
        4096: "four-nomial 256K scatter-doubling",
        None: "four-nomial 8K binary 16K four-nomial 256K scatter-doubling",
    },
    Collective.REDUCE: {
        4: "binary 16 chain 32 linear 256K chain",
        8: "binary 4K chain 64K binomial 256K linear 512K binomial 1M linear",
        16: "binary 8K binomial",
        32: "binary 4K binomial",
        256: "binomial",
        512: "binomial 8K binary 16K binomial",
        2048: "binomial",
        4096: "binomial 512 binary 1K binomial 8K binary 16K binomial",
        None: "binomial 16 binary 32 binomial 1K binary 2K binomial 8K binary 16K binomial",
    },
    Collective.ALLREDUCE: {
        4: "doubling 4K ring 8K doubling 16K ring 256K rabenseifner",
        16: "doubling 8K rabenseifner",
        32: "doubling 4K rabenseifner",
        64: "doubling 128 linear 256 rabenseifner",
        128: "doubling 256K rabenseifner",
        256: "binomial 128K doubling 256K rabenseifner",
        512: "binomial 4K rabenseifner",
        4096: "binomial 2K doubling 16K rabenseifner",
        None: "binomial 2K doubling 32K rabenseifner",
    },
    Collective.GATHER: {
        4: "linear 4 binomial 32K linear 64K binomial 128K linear",
        8: "binomial 1K linear 8K binomial 32K linear",
        256: "binomial",
        512: "binomial 2K linear 8K binomial",
        None: "binomial",
    },
    Collective.SCATTER: {
        4: "linear",
        8: "binomial 2K linear 4K binomial 8K linear",
        32: "binomial 16K linear",
        64: "binomial 512 linear 8K binomial 16K linear",
        None: "binomial 512 linear",
    },
    Collective.ALLGATHER: {
        32: "doubling",
        64: "doubling 1K neighbours 64K ring",
        128: "doubling 512 neighbours 64K ring",
        256: "doubling 512 neighbours 128K ring 512K neighbours 1M ring",
        512: "doubling 32 bruck 128 doubling 1K neighbours 128K ring 512K neighbours 1M ring",
        1024: "doubling 64 bruck 256 doubling 2K neighbours",
        2048: "doubling 4 bruck 8 doubling 16 bruck 32 doubling 256 bruck 512 doubling 4K "
        "neighbours",
        4096: "bruck 32 doubling 128 bruck 512 doubling 4K neighbours",
        None: "doubling 2 bruck 8 doubling 16 bruck 512 doubling 4K neighbours",
    },
    Collective.ALLTOALL: {
        3: "linear",
        8: "linear 512K ring 1M linear",
        16: "linear",
        32: "linear 4 bruck 512 linear",
        64: "bruck 512 linear",
        256: "bruck 1K linear 256K ring",
        512: "bruck 1K linear 32K ring",
        1024: "bruck 512 linear 256K ring",
        2048: "bruck 512 linear",
        4096: "bruck 1K linear",
        None: "bruck 2K linear",
    },
    Collective.ALLTOALLV: {
        4: "pairwise",
        64: "linear",
        128: "pairwise",
        256: "linear",
        1024: "pairwise",
        None: "linear",
    },
    Collective.REDUCE_SCATTER: {
        4: "halving 128K by-root",
        8: "halving 1M by-root",
        16: "by-root 4 halving 512K by-root 4M halving",
        32: "by-root 32 halving 512K by-root 2M halving",
        None: "halving 4 by-root 16 halving 64K by-root 256K halving",
    },
    Collective.SCAN: {None: "linear"},
}

V_FORMS: dict[Collective, Table] = {
    Collective.GATHER: {None: "linear"},
    Collective.SCATTER: {None: "linear"},
    Collective.ALLGATHER: {
        3: "ring",
        8: "by-root 256 neighbours 4K ring 8K neighbours 16K bruck 256K neighbours",
        16: "by-root 1K bruck",
        32: "by-root 128 bruck 256K ring",
        64: "by-root 256 bruck 8K ring",
        128: "by-root 256 bruck 4K ring",
        256: "bruck 1K neighbours 64K ring",
        512: "bruck 1K ring",
        1024: "bruck 512 by-root 1K bruck 4K neighbours 1M ring",
        None: "bruck 4K neighbours",
    },
    # These sizes are of the whole vector.
    Collective.REDUCE_SCATTER: {
        4: "ring 64K halving 128K ring",
        8: "by-root 8 halving 256K ring",
        32: "halving 256K ring",
        64: "by-root 64 halving 512K ring",
        512: "by-root 256 halving",
        4096: "by-root 512 halving",
        None: "by-root 1K halving",
    },
}

# The rest are linear.
NON_BLOCKING: dict[Collective, Table] = {
    Collective.BARRIER: {None: "dissemination"},
    Collective.BCAST: {5: "linear", None: "near-first"},
    Collective.REDUCE: {3: "binomial", None: "mpich"},
    Collective.ALLREDUCE: {4: "binomial", None: "binomial 64K rabenseifner"},
    Collective.REDUCE_SCATTER: {None: "by-root"},
}

IN_PLACE: dict[Collective, Table] = {
    Collective.ALLTOALL: {None: "ring"},
    Collective.ALLTOALLV: {None: "pairwise"},
}


def open_mpi_choices(kind: Collective) -> Entries:
    v_size = "total_up_to" if kind == Collective.REDUCE_SCATTER else "up_to"
    choices = [
        *_entries(IN_PLACE.get(kind, {}), ["in-place"], "up_to"),
        *_entries(NON_BLOCKING.get(kind, {None: "linear"}), ["non-blocking"], "up_to"),
        *_entries(V_FORMS.get(kind, {}), ["v"], v_size),
    ]
    for entry in _entries(BLOCKING[kind], [], "up_to"):
        if kind == Collective.ALLGATHER and entry["algorithm"] == "recursive-doubling":
            choices += [entry | {"power_of_two": True}, entry | {"algorithm": "bruck"}]
        else:
            choices.append(entry)
    return choices


def _entries(table: Table, forms: list[str], size_key: str) -> Entries:
    entries: Entries = []
    for ranks_below, line in table.items():
        words = line.split()
        sizes = [int(word.rstrip("KM")) * UNITS.get(word[-1], 1) - 1 for word in words[1::2]]
        scope = {"forms": forms, "max_ranks": ranks_below and ranks_below - 1}
        for name, size in zip(words[::2], [*sizes, None], strict=True):
            entries.append({"algorithm": FULL_NAMES.get(name, name), size_key: size, **scope})
    return entries
