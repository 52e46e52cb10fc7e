"""What SST DUMPI's calls mean. `binary` and `ascii` decode its two forms for this."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from pdes.common.arrays import Integers
from pdes.common.collective_kinds import Collective
from pdes.workload.program import ANY, NOBODY, WORLD
from pdes.workload.traces import calls as kinds
from pdes.workload.traces.assembly import Fields, Part, RecordList, assemble
from pdes.workload.traces.call_names import kind_of_call, mode_of_send
from pdes.workload.traces.calls import (
    ROOTED,
    Calls,
    Column,
    GroupOperation,
    Index,
    Source,
    spread,
    starts_of,
)
from pdes.workload.traces.dumpi.datatypes import DataTypes
from pdes.workload.traces.dumpi.decoded import NAMES, Decoded
from pdes.workload.traces.lowering import lower
from pdes.workload.traces.trace import Trace, describe_hosts

NULL_REQUEST, WORLD_HANDLE, SELF_HANDLE = 1, 2, 3
GROUP_BYTES = 1 << 21  # files are decoded together up to this size, since there may be thousands
KIND_BY_LABEL = np.array([kind_of_call(name) for name in NAMES])


def read_ranks(files: list[str], decode: Callable[[list[str]], Decoded], format: str) -> Trace:
    sizes = [os.path.getsize(file) for file in files]
    reader = DumpiReader(kinds.check_ranks(len(files), files[0]), RecordList(sum(sizes) // 12))
    counts, hosts = [], []
    for group in _groups(files, sizes):
        decoded = decode(group)
        first = reader.translate(decoded)
        hosts += decoded.hosts
        counts.append(np.diff(first[decoded.rank_start]))
    source = Source(files, decoded.source.unit)
    calls = Calls(reader.records.finish(), starts_of(np.concatenate(counts)), NAMES, source)
    calls.data, reader.data = np.concatenate(reader.data), []
    reader.finish(calls)
    return lower(calls, format, *describe_hosts(hosts))


def _groups(files: list[str], sizes: list[int]) -> Iterator[list[str]]:
    group, size = [], 0
    for file, file_size in zip(files, sizes, strict=True):
        group.append(file)
        size += file_size
        if size >= GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _are_plain(calls: Decoded, batches: dict[str, Index]) -> bool:
    """Whether no request is persistent, cancelled or a wildcard, so that statuses add nothing."""
    if any(name == "Cancel" or name.endswith("_init") for name in batches):
        return False
    receives = batches.get("Irecv")
    return receives is None or all(ANY not in calls.get(receives, key) for key in ("source", "tag"))


class DumpiReader:
    """Each handler in HANDLERS turns the calls of one label into parts."""

    calls: Decoded
    types: DataTypes
    has_plain_requests: bool

    def __init__(self, ranks: int, records: RecordList) -> None:
        self.ranks, self.records = ranks, records
        self.data: list[Integers] = [np.zeros(0, np.int64)]
        self.data_length = 0
        self.ignored: Counter[str] = Counter()
        self.null_is_minus_one = False

    def translate(self, calls: Decoded) -> Index:
        """Add the records, and say where each call's first is among them."""
        order = np.argsort(calls.label.astype(np.int16), kind="stable")  # a radix sort, at 16 bits
        starts = starts_of(np.bincount(calls.label))
        present = np.flatnonzero(np.diff(starts))
        batches: dict[str, Index] = {
            NAMES[at].removeprefix("MPI_"): order[starts[at] : starts[at + 1]] for at in present
        }
        self.calls, self.types = calls, DataTypes(calls, batches)
        self.has_plain_requests = _are_plain(calls, batches)
        self.ignored += calls.ignored
        if not calls.ignored:
            finalized = np.diff(np.searchsorted(batches.get("Finalize", []), calls.rank_start))
            cause = "the rank's calls end here, before MPI_Finalize, so the trace is cut short"
            calls.refuse(calls.rank_start[1:][finalized == 0] - 1, cause)
        parts = [
            part
            for name, index in batches.items()
            for handler in _handlers_of(name)
            for part in handler(self, name, index)
        ]
        common = {
            "kind": KIND_BY_LABEL.take(calls.label),
            "name": calls.label,
            "place": calls.place,
        }
        common |= {"enter_ns": calls.enter_ns, "exit_ns": calls.exit_ns}
        return assemble(common, parts, self.records)[1]

    def finish(self, calls: Calls) -> None:
        if self.null_is_minus_one:
            receives = (calls.records["kind"] == kinds.CALL_RECEIVE) & (
                calls.records["peer"] == ANY
            )
            calls.records["peer"][receives] = kinds.ANY_OR_NOBODY
            # A probe takes no message, so no count can say which it meant.
            probes = receives & (calls.records["flags"] & kinds.PROBES > 0)
            calls.records["kind"][probes] = kinds.CALL_UNSEEN
            calls.has_unsettled_sources = True
        if self.ignored:
            listed = ", ".join(f"{count:,} {name}" for name, count in self.ignored.most_common(5))
            share = self.ignored.total() / (self.ignored.total() + len(calls.records))
            calls.notices.append(
                f"Recording was switched off for {self.ignored.total():,} calls, about {share:.0%} "
                f"of all, which are not replayed. The commonest were {listed}."
            )

    def comm(self, index: Index, name: str = "comm") -> Integers:
        handle = self.calls.get(index, name)
        handle[handle == WORLD_HANDLE], handle[handle == SELF_HANDLE] = WORLD, kinds.SELF
        return handle

    def size(self, index: Index, count: str, datatype: str) -> Integers:
        counts = self.calls.get(index, count)
        self.calls.refuse(index[counts < 0], f"its {count} is negative")
        return self.types.bytes_in(index, counts, self.calls.get(index, datatype))

    def add_lists(self, lengths: Integers, items: Integers) -> Integers:
        """Store lists, and say where each is."""
        starts = starts_of(lengths)[:-1]
        self.data.append(np.insert(items, starts, lengths))
        first, self.data_length = self.data_length, self.data_length + len(self.data[-1])
        return first + starts + np.arange(len(starts))

    def posting(self, name: str, index: Index) -> Fields:
        fields: Fields = {"comm": self.comm(index), "flags": mode_of_send(f"MPI_{name}")}
        if name.startswith("I") or name.endswith("_init"):
            fields["request"] = self.calls.get(index, "request")
            fields["flags"] |= kinds.PERSISTENT * name.endswith("_init")
        return fields

    def send(self, name: str, index: Index) -> Iterator[Part]:
        paired = name.startswith("Sendrecv")
        peer = self.calls.get(index, "dest")
        self.null_is_minus_one |= bool((peer == -1).any())  # as MPICH's is
        amount = ("sendcount", "sendtype") if name == "Sendrecv" else ("count", "datatype")
        fields: Fields = {
            "kind": kinds.CALL_SEND,
            "peer": np.where(peer == -1, NOBODY, peer),
            "tag": self.calls.get(index, "sendtag" if paired else "tag"),
            "size": self.size(index, *amount),
        }
        yield Part(index, fields | self.posting(name, index), int(paired))

    def wanted(self, name: str, index: Index) -> Fields:
        peer = self.calls.get(index, "source")
        tag = self.calls.get(index, "recvtag" if name.startswith("Sendrecv") else "tag")
        if name not in ("Irecv", "Recv_init"):
            known, source, matched_tag = self.calls.status(index, "status", 0)
            peer = np.where(known & (peer == ANY), np.where(source < 0, NOBODY, source), peer)
            tag = np.where(known & (tag == ANY), matched_tag, tag)
        return {"kind": kinds.CALL_RECEIVE, "peer": peer, "tag": tag}

    def receive(self, name: str, index: Index) -> Iterator[Part]:
        yield Part(index, self.wanted(name, index) | self.posting(name, index))

    def probe(self, name: str, index: Index) -> Iterator[Part]:
        """One that found nothing stays a POLL."""
        if name == "Iprobe":
            index = index[self.calls.get(index, "flag") != 0]
        yield Part(
            index, self.wanted(name, index) | {"comm": self.comm(index), "flags": kinds.PROBES}
        )

    def complete(self, name: str, index: Index) -> Iterator[Part]:
        """Waits and tests. Where nothing completed, the call stays a POLL."""
        calls = self.calls
        if name.startswith("Test") and not name.endswith("some"):
            index = index[calls.get(index, "flag") != 0]
        if name.endswith("all") and self.has_plain_requests:
            lengths, request = calls.items(index, "requests")
            request[request == NULL_REQUEST] = kinds.NO_REQUEST
            lists = self.add_lists(lengths, request)
            yield Part(index, {"kind": kinds.CALL_WAIT, "flags": kinds.LISTED, "extra": lists})
        else:
            yield self.each_completion(name, index)

    def each_completion(self, name: str, index: Index) -> Part:
        """A record for each request that completed, with its status."""
        calls = self.calls
        number: Column = 0
        owner: Index
        if name in ("Wait", "Test"):
            request = calls.get(index, "request")
        else:
            lengths, request = calls.items(index, "requests")
            if name.endswith("all"):
                owner, number = spread(lengths)
            else:
                owner, number, chosen = self.choices(name, index)
                calls.refuse(index[owner[chosen >= lengths[owner]]], "its index is past its list")
                request = request[starts_of(lengths)[owner] + chosen]
            index = index.take(owner)
        several = name.endswith(("all", "some"))
        known, source, tag = calls.status(index, "statuses" if several else "status", number)
        fields: Fields = {
            "kind": kinds.CALL_WAIT,
            "request": np.where(request == NULL_REQUEST, kinds.NO_REQUEST, request),
        }
        if known.any():
            peer = np.where(source < 0, NOBODY, source)
            fields |= {"flags": known * kinds.MATCHED, "peer": peer, "tag": tag}
        return Part(index, fields, number)

    def choices(self, name: str, index: Index) -> tuple[Index, Index, Index]:
        """For each request that completed: its call, its number, and its place in the list."""
        if name.endswith("any"):
            chosen = self.calls.get(index, "index")
            owner = np.flatnonzero(chosen >= 0)
            return owner, np.zeros_like(owner), chosen[owner]
        counts = self.calls.get(index, "outcount")
        some = np.flatnonzero(counts > 0)
        lengths, chosen = self.calls.items(index[some], "indices")
        owner, number = spread(lengths)
        done = (number < counts[some[owner]]) & (chosen >= 0)
        return some[owner[done]], number[done], chosen[done]

    def act_on_request(self, name: str, index: Index) -> Iterator[Part]:
        if name == "Startall":
            lengths, request = self.calls.items(index, "requests")
            owner, number = spread(lengths)
            yield Part(index[owner], {"kind": kinds.CALL_START, "request": request}, number)
        else:
            kind = {
                "Start": kinds.CALL_START,
                "Cancel": kinds.CALL_CANCEL,
                "Request_free": kinds.CALL_FREE,
            }[name]
            yield Part(index, {"kind": kind, "request": self.calls.get(index, "request")})

    def collective(self, name: str, index: Index) -> Iterator[Part]:
        variant = "Alltoallv" if name in ("Alltoallv", "Alltoallw") else name.removesuffix("v")
        fields: Fields = {"kind": kinds.CALL_COLLECTIVE, "comm": self.comm(index)}
        fields["variant"] = Collective.SCAN if name == "Exscan" else Collective[variant.upper()]
        if fields["variant"] in ROOTED:
            fields["peer"] = self.calls.get(index, "root")
        if name.startswith(("Gather", "Scatter")):
            # The root's own block goes nowhere, and under MPI_IN_PLACE its size is junk.
            side = "send" if name.startswith("Gather") else "recv"
            others = self.calls.get(index, "commrank") != fields["peer"]
            fields["size"] = sizes = np.full(len(index), 0 if name.endswith("v") else kinds.UNKNOWN)
            sizes[others] = self.size(index[others], f"{side}count", f"{side}type")
            fields["flags"] = kinds.VARIED * name.endswith("v")
        elif name in LISTED_SIZES:
            fields["extra"] = self.listed_sizes(index, *LISTED_SIZES[name])
            fields["flags"] = 0 if name.startswith("Alltoall") else kinds.VARIED | kinds.LISTED
        elif name in ("Allgather", "Alltoall"):
            fields["size"] = self.size(index, "recvcount", "recvtype")
        elif name != "Barrier":
            fields["size"] = self.size(index, "count", "datatype")
        yield Part(index, fields)

    def listed_sizes(self, index: Index, counts_name: str, type_name: str) -> Integers:
        lengths, counts = self.calls.items(index, counts_name)
        if type_name.endswith("s"):
            type_lengths, datatypes = self.calls.items(index, type_name)
            self.calls.refuse(index[type_lengths != lengths], "its lists differ in length")
        else:
            datatypes = np.repeat(self.calls.get(index, type_name), lengths)
        return self.add_lists(
            lengths, self.types.bytes_in(np.repeat(index, lengths), counts, datatypes)
        )

    def make_communicator(self, name: str, index: Index) -> Iterator[Part]:
        get, items = self.calls.get, self.calls.items
        fields: Fields = {"kind": kinds.CALL_SPLIT, "comm": self.comm(index, "oldcomm")}
        if name == "Comm_split":
            fields |= {"tag": get(index, "color"), "peer": get(index, "key")}
        elif name == "Comm_create":
            fields |= {"kind": kinds.CALL_CREATE, "request": get(index, "group")}
        elif name == "Graph_create":  # it takes the first ranks, as a grid does
            fields |= {
                "kind": kinds.CALL_CART,
                "extra": self.add_lists(np.ones_like(index), get(index, "nodes")),
            }
        elif name == "Cart_create":
            fields |= {"kind": kinds.CALL_CART, "extra": self.add_lists(*items(index, "dims"))}
        elif name == "Cart_sub":
            remaining = self.add_lists(*items(index, "remain_dims"))
            fields |= {"kind": kinds.CALL_CART_SUB, "extra": remaining}
        yield Part(index, fields | {"size": get(index, "newcomm")})

    def forget_communicator(self, name: str, index: Index) -> Iterator[Part]:
        handle = self.calls.get(
            index, "comm" if name.endswith(("free", "disconnect")) else "newcomm"
        )
        yield Part(index, {"kind": kinds.CALL_FORGET, "size": handle})

    def make_group(self, name: str, index: Index) -> Iterator[Part]:
        get, operation = self.calls.get, GROUP_OPERATIONS[name]
        if operation == GroupOperation.OF_COMM:
            fields: Fields = {"comm": self.comm(index), "size": get(index, "group")}
        elif operation >= GroupOperation.UNION:
            fields = {"request": get(index, "group1"), "extra": get(index, "group2")}
        else:
            listed = self.calls.items(index, "ranges" if "range" in name else "ranks")
            fields = {"request": get(index, "group"), "extra": self.add_lists(*listed)}
        if "size" not in fields:
            fields["size"] = get(index, "newgroup")
        yield Part(index, {"kind": kinds.CALL_GROUP, "variant": operation, **fields})

    def check_size(self, name: str, index: Index) -> Iterator[Part]:
        sizes = self.calls.get(index, "size")
        for at in np.flatnonzero((self.comm(index) == WORLD) & (sizes != self.ranks))[:1]:
            cause = f"the job had {sizes[at]:,} ranks, but there are files for {self.ranks:,}"
            self.calls.refuse(index[at:], cause)
        yield from ()


LISTED_SIZES = {
    "Allgatherv": ("recvcounts", "recvtype"),
    "Reduce_scatter": ("recvcounts", "datatype"),
    "Alltoallv": ("sendcounts", "sendtype"),
    "Alltoallw": ("sendcounts", "sendtypes"),
}
GROUP_OPERATIONS = {
    "Comm_group": GroupOperation.OF_COMM,
    "Group_incl": GroupOperation.INCLUDE,
    "Group_excl": GroupOperation.EXCLUDE,
    "Group_range_incl": GroupOperation.INCLUDE_RANGES,
    "Group_range_excl": GroupOperation.EXCLUDE_RANGES,
    "Group_union": GroupOperation.UNION,
    "Group_intersection": GroupOperation.INTERSECTION,
    "Group_difference": GroupOperation.DIFFERENCE,
}
Handler = Callable[[DumpiReader, str, Index], Iterator[Part]]
HANDLERS: dict[str, Handler] = {
    "(S|Is|(I[bsr]|[BSR])s)end(_init|recv(_replace)?)?": DumpiReader.send,
    "Recv(_init)?|Irecv|Sendrecv(_replace)?": DumpiReader.receive,
    "Probe|Iprobe": DumpiReader.probe,
    "(Wait|Test)(any|all|some)?": DumpiReader.complete,
    "Start(all)?|Cancel|Request_free": DumpiReader.act_on_request,
    "Barrier|Bcast|Reduce(_scatter)?|Allreduce|Scan|Exscan": DumpiReader.collective,
    "(Gather|Scatter|Allgather|Alltoall)[vw]?": DumpiReader.collective,
    "Comm_(split|dup|create)|Cart_(create|sub)|Graph_create": DumpiReader.make_communicator,
    "Comm_(free|disconnect|accept|connect)|Intercomm_(create|merge)": (
        DumpiReader.forget_communicator
    ),
    "|".join(GROUP_OPERATIONS): DumpiReader.make_group,
    "Comm_size": DumpiReader.check_size,
}


@cache
def _handlers_of(name: str) -> list[Handler]:
    return [handler for pattern, handler in HANDLERS.items() if re.fullmatch(pattern, name)]
