"""Reads SimGrid's time-independent traces, in today's syntax and in the one from before 3.20."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.common.collective_kinds import Collective
from pdes.common.limits import MAX_RANKS
from pdes.common.time import PS_PER_SECOND
from pdes.errors import InputError
from pdes.workload.check import MAX_BYTES
from pdes.workload.program import ANY, NOBODY
from pdes.workload.traces import calls as kinds
from pdes.workload.traces.assembly import Fields, Part, assemble
from pdes.workload.traces.call_names import mode_of_send
from pdes.workload.traces.calls import Calls, Column, Mask, Source, spread
from pdes.workload.traces.lowering import lower
from pdes.workload.traces.simgrid.lost_tags import restore_tags
from pdes.workload.traces.simgrid.waits import ALL, narrow_waitalls, note_old_waits
from pdes.workload.traces.tokens import Lines, read_bytes, tokenise
from pdes.workload.traces.trace import Trace

# From SimGrid's smpi_datatype.cpp, on a 64-bit host. A pair such as MPI_DOUBLE_INT is padded, as
# there. MPI_COMPLEX32 (44) and MPI_INTEGER1 (45) have the sizes that their names say, unlike there.
TYPE_IDS_BY_SIZE = {
    1: (2, 6, 8, 9, 16, 17, 21, 45, 51, 57),
    2: (3, 10, 18, 22, 46),
    4: (1, 5, 11, 15, 19, 23, 38, 39, 47),
    8: (0, 4, 7, 12, 13, 20, 24, 25, 28, 29, 30, 33, 34, 35, 40, 42, 48, 52, 58, 59),
    16: (14, 26, 31, 32, 36, 37, 41, 43, 49, 53),
    32: (27, 44, 50, 54),
}
TYPE_BYTES = np.zeros(64, np.int64)
for _size, _ids in TYPE_IDS_BY_SIZE.items():
    TYPE_BYTES[list(_ids)] = _size
DOUBLE, BYTE = 0, 6
UNDEFINED_PEER, ANY_TAG = -333, -444
MAX_FLOPS, MAX_SECONDS = 4e18, 4e6

POSTS = ("isend", "issend", "ibsend", "irecv")
MESSAGES = ("send", "ssend", "bsend", "recv", *POSTS)
WITH_A_COUNT_A_RANK = ("gatherv", "scatterv", "allgatherv", "alltoallv", "reducescatter")
OLD_SPELLINGS = {"Isend", "Irecv", "waitAll", "allReduce", "allToAll", "allToAllV", "allGather"}
# SimGrid writes these without the arguments that a replay needs, and does not replay them itself.
UNREPLAYABLE = re.compile(
    r"(wait|test)(any|some)|testall|start(all)?|isendrecv|migrate|win_\w+|compare_and_swap"
    r"|i(barrier|bcast|(all)?reduce(scatter)?|(ex)?scan|((all)?gather|scatter|alltoall)v?)"
    r"|r?(get|put|(get_)?accumulate)",
    re.IGNORECASE,
)
NO_COMMUNICATORS = "SimGrid's format does not say which communicator a collective uses"
FOLDER_ENDING = "_files"  # smpirun writes the list X, and the ranks' files in X_files


class Batch(NamedTuple):
    """The lines of one action, less their first two tokens."""

    name: str
    arguments: Lines
    line: Integers  # their numbers among all the lines
    rank: Integers


def read(files: list[str]) -> Trace:
    """Read files that were found by themselves. Only their list can show that one is missing."""
    folder = os.path.dirname(os.path.abspath(files[0]))
    listing = folder.removesuffix(FOLDER_ENDING)
    if os.path.isfile(listing):
        return read_list([listing])
    trace = read_ranks(files)
    if len(files) > 1:
        trace.program.notices.append(
            "With no list of the trace's files, the job has the ranks that were found: "
            f"{trace.program.ranks:,}. The format cannot show that the last ones are missing."
        )
    return trace


def read_ranks(files: list[str]) -> Trace:
    # The tokens are gone by the time the calls are lowered.
    return lower(SimGridReader(tokenise(files, map(read_bytes, files))).calls(), "simgrid")


def read_list(files: list[str]) -> Trace:
    """Read the traces that a file lists."""
    entries = [line.strip() for line in os.fsdecode(read_bytes(files[0])).splitlines()]
    paths = [entry for entry in entries if entry and not entry.startswith("#")]
    folder = os.path.dirname(files[0])
    # The paths were relative to where SimGrid ran, so drop leading folders until one is found.
    first = paths[0].split("/")
    for dropped in range(len(first)):
        prefix = "".join(f"{part}/" for part in first[:dropped])
        if os.path.isfile(os.path.join(folder, paths[0].removeprefix(prefix))):
            return read_ranks([os.path.join(folder, path.removeprefix(prefix)) for path in paths])
    if not os.path.isfile(paths[0]):
        raise InputError(f"{files[0]}, line 1: it lists {paths[0][:200]!r}, which is missing")
    return read_ranks(paths)


def work_of(flops: NDArray[np.float64]) -> list[Fields]:
    whole = np.rint(flops).astype(np.int64)
    kind = np.where(whole > 0, kinds.CALL_WORK, kinds.CALL_LOCAL)
    return [{"kind": kind, "size": whole}] if whole.any() else []


class SimGridReader:
    """Each of ACTIONS turns a batch into the fields of one record a line, or of two."""

    def __init__(self, lines: Lines) -> None:
        if not len(lines):
            raise InputError(f"{lines.files[0]}: the trace holds no compute and no communication")
        rank = lines.integers(0, "the rank", 0, MAX_RANKS - 1)
        if (rank[1:] < rank[:-1]).any():
            order = np.argsort(rank, kind="stable")
            lines, rank = lines[order], rank[order]
        self.lines, self.rank, self.ranks = lines, rank, int(rank[-1]) + 1
        self.check_ranks()
        self.notices: list[str] = []
        self.data = np.zeros(0, np.int64)
        self.has_unsettled_sources = False
        self.action = self.find_actions()
        self.batches = {
            name: Batch(name, lines[index].skip(2), index, rank[index])
            for code, name in enumerate(ACTIONS)
            if len(index := np.flatnonzero(self.action == code))
        }
        self.default_type = np.full(self.ranks, BYTE)
        if init := self.batches.get("init"):
            self.default_type[init.rank[init.arguments.count > 0]] = DOUBLE
        self.is_old = self.uses_old_syntax()

    def check_ranks(self) -> None:
        lines, rank = self.lines, self.rank
        step = np.diff(rank, prepend=-1)
        lines.refuse(
            step > 1, lambda at: f"this is rank {rank[at]}, but rank {rank[at] - 1} has no lines"
        )
        moved = (step == 0) & (np.diff(lines.file, prepend=0) != 0)
        lines.refuse(
            moved, lambda at: f"rank {rank[at]} is also in {lines.files[lines.file[at - 1]]}"
        )
        self.first_line = np.append(np.flatnonzero(step), len(rank))
        for empty in np.flatnonzero(np.bincount(lines.file, minlength=len(lines.files)) == 0)[:1]:
            raise InputError(f"{lines.files[empty]}: the file is empty")

    def find_actions(self) -> NDArray[np.int8]:
        tokens = self.lines.column(1)
        action = self.lines.positions(tokens, ACTIONS)
        for line in np.flatnonzero(action < 0)[:1]:
            name = self.lines.spell(tokens[line])
            cause = f"{name!r} is not an action; the actions are {', '.join(ACTIONS)}"
            if UNREPLAYABLE.fullmatch(name):
                cause = f"SimGrid records too little of {name} to replay it; use `pdes record`"
            raise self.lines.error(line, cause)
        return action.astype(np.int8)

    def uses_old_syntax(self) -> bool:
        """No marker tells the two apart, and three arguments after `send` fit both."""
        messages = [self.batches[name].arguments for name in MESSAGES if name in self.batches]
        waits = [self.batches[name].arguments for name in ("wait", "test") if name in self.batches]
        if any(lines.count.max() > 3 for lines in messages):
            return False
        if waits or any(lines.shortest < 3 for lines in messages):
            return bool(waits[0].count[0] == 0 if waits else np.median(messages[0].count) < 3)
        types = np.flatnonzero(TYPE_BYTES)
        fits = (np.isin(m.column(2), types).all() and m.column(1).min() > 0 for m in messages)
        if not messages or not all(fits):
            return False
        is_old = not OLD_SPELLINGS.isdisjoint(self.lines.words.spellings)
        reading = "peer, count and type, as before 3.20" if is_old else "peer, tag and count"
        self.notices.append(
            f"The sends fit both of SimGrid's syntaxes, and were read as {reading}."
        )
        return is_old

    def calls(self) -> Calls:
        parts = [
            Part(batch.line, fields, offset)
            for batch in self.batches.values()
            for offset, fields in enumerate(ACTIONS[batch.name](self, batch))
        ]
        self.check_endings()
        records, first = assemble({"name": self.action, "place": self.lines.number}, parts)
        files = [self.lines.files[file] for file in self.lines.file[self.first_line[:-1]].tolist()]
        calls = Calls(records, first[self.first_line], list(ACTIONS), Source(files, "line"))
        calls.timed, calls.data, calls.notices = False, self.data, self.notices
        calls.has_unsettled_sources = self.has_unsettled_sources
        calls.mismatch_hint = f". {NO_COMMUNICATORS}; if that is why, use `pdes record`"
        if self.ranks > 1 and kinds.CALL_COLLECTIVE in records["kind"]:
            self.notices.append(f"{NO_COMMUNICATORS}, so all of them ran on the whole job.")
        if "sendrecv" in self.batches:
            restore_tags(calls, list(ACTIONS).index("sendrecv"))
        if self.is_old:
            note_old_waits(calls)
        elif not self.batches.keys().isdisjoint(POSTS):
            narrow_waitalls(calls)
        return calls

    def check_endings(self) -> None:
        ended = np.zeros(self.ranks, bool)
        if finalize := self.batches.get("finalize"):
            ended[finalize.rank] = True
            cause = "the rank stops here with no finalize, unlike others, so the trace is cut short"
            self.lines[self.first_line[1:] - 1].refuse(~ended, cause)
        elif "init" in self.batches:
            self.notices.append("No rank reaches finalize, so the trace may be cut short.")

    def expect(self, batch: Batch, fewest: int, most: int) -> Lines:
        count = batch.arguments.count
        wanted = f"{fewest}" if fewest == most else f"{fewest} to {most}"
        hint = f". {NO_COMMUNICATORS}" if batch.name in WITH_A_COUNT_A_RANK else ""
        batch.arguments.refuse(
            (count < fewest) | (count > most),
            lambda line: f"{batch.name} takes {wanted} arguments here, not {count[line]}{hint}",
        )
        return batch.arguments

    def element_bytes(self, batch: Batch, at: Column, is_used: Mask | bool = True) -> Integers:
        lines = batch.arguments
        ids = lines.integers(at, "the type", -1, len(TYPE_BYTES) - 1, self.default_type[batch.rank])
        cause = "the type has no known size; SimGrid records none for a derived one"
        lines.refuse((TYPE_BYTES[ids] == 0) & is_used, cause)
        return TYPE_BYTES[ids]

    def size(self, batch: Batch, count_at: Column, type_at: Column) -> Integers:
        count = batch.arguments.numbers(count_at, "the count", 0, MAX_BYTES)
        return count.astype(np.int64) * self.element_bytes(batch, type_at, count > 0)

    def peer(self, batch: Batch, at: int, receives: bool) -> Integers:
        peer = batch.arguments.integers(at, "the peer", UNDEFINED_PEER)
        undefined = peer == UNDEFINED_PEER
        batch.arguments.refuse((peer < ANY) & ~undefined, "the peer is negative")
        self.has_unsettled_sources |= receives and bool(undefined.any())
        return np.where(undefined, kinds.ANY_OR_NOBODY if receives else NOBODY, peer)

    def tag(self, batch: Batch, at: int) -> Integers:
        tag = batch.arguments.integers(at, "the tag", ANY_TAG)
        return np.where(tag == ANY_TAG, ANY, tag)

    def request(self, batch: Batch, source: Column, target: Column, tag: Column) -> Integers:
        """A wait names its request by its ends and tag. In the old syntax it takes the newest."""
        if self.is_old:
            step = [(name in POSTS) - (name == "wait") for name in ACTIONS]
            depth = np.cumsum(np.array(step)[self.action]) + len(self.action)
            return depth[batch.line] + (batch.name == "wait")
        inward = target == batch.rank
        other = np.maximum(np.where(inward, source, target), -1)
        return ((other + 1) * 2 + inward) << 32 | (tag + 1)

    def message(self, batch: Batch) -> list[Fields]:
        count_at = 1 if self.is_old else 2
        self.expect(batch, count_at + 1, count_at + 2)
        receives = batch.name.endswith("recv")
        peer, tag = self.peer(batch, 0, receives), 0 if self.is_old else self.tag(batch, 1)
        fields: Fields = {
            "kind": kinds.CALL_RECEIVE if receives else kinds.CALL_SEND,
            "peer": peer,
            "tag": tag,
        }
        if receives:
            batch.arguments.numbers(count_at, "the count", -MAX_BYTES, MAX_BYTES)
        else:
            fields["size"] = self.size(batch, count_at, count_at + 1)
            fields["flags"] = mode_of_send(f"MPI_{batch.name}")
        if batch.name in POSTS:
            ends = (peer, batch.rank) if receives else (batch.rank, peer)
            fields["request"] = self.request(batch, *ends, tag)
        return [fields]

    def send_receive(self, batch: Batch) -> list[Fields]:
        self.expect(batch, 4, 6)
        send: Fields = {
            "kind": kinds.CALL_SEND,
            "peer": self.peer(batch, 1, False),
            "size": self.size(batch, 0, 4),
        }
        return [{"kind": kinds.CALL_RECEIVE, "peer": self.peer(batch, 3, True)}, send]

    def wait(self, batch: Batch) -> list[Fields]:
        if self.is_old:
            self.expect(batch, 0, 0)
            return [{"kind": kinds.CALL_WAIT, "request": self.request(batch, 0, 0, 0)}]
        lines = self.expect(batch, 3, 3)
        source, target = (lines.integers(at, "a rank", UNDEFINED_PEER, MAX_RANKS) for at in (0, 1))
        return [
            {
                "kind": kinds.CALL_WAIT,
                "request": self.request(batch, source, target, self.tag(batch, 2)),
            }
        ]

    def wait_all(self, batch: Batch) -> list[Fields]:
        count = self.expect(batch, 0, 1).integers(0, "the number of requests", default=ALL)
        return [{"kind": kinds.CALL_WAIT_ALL, "size": count}]

    def compute(self, batch: Batch) -> list[Fields]:
        self.expect(batch, 1, 1)
        return self.work(batch, 0)

    def work(self, batch: Batch, at: int) -> list[Fields]:
        return work_of(batch.arguments.numbers(at, "the number of flops", 0, MAX_FLOPS))

    def sleep(self, batch: Batch) -> list[Fields]:
        seconds = self.expect(batch, 1, 1).numbers(0, "the time", 0, MAX_SECONDS)
        return [{"kind": kinds.CALL_COMPUTE, "size": np.rint(seconds * PS_PER_SECOND)}]

    def nothing(self, batch: Batch) -> list[Fields]:
        if batch.name == "test":
            self.notices.append(
                f"The trace does not say which of its {len(batch.line):,} tests succeeded, so none "
                "of them waits. A request with no wait of its own ends at a waitall, or at the end."
            )
        if batch.name == "io":
            self.notices.append(
                f"The trace has no time for its {len(batch.line):,} calls of file I/O, which are "
                "not modelled and take none."
            )
        if batch.name == "comm_size":
            sizes = self.expect(batch, 1, 1).integers(0, "the size")
            cause = f"the job had more ranks than the {self.ranks:,} in these files"
            batch.arguments.refuse(sizes > self.ranks, cause)
        return []

    def collective(self, variant: Collective, size: Column, **fields: Column) -> list[Fields]:
        return [{"kind": kinds.CALL_COLLECTIVE, "variant": variant, "size": size, **fields}]

    def root(self, batch: Batch, at: Column) -> Integers:
        return batch.arguments.integers(at, "the root", 0, self.ranks - 1, default=0)

    def barrier(self, batch: Batch) -> list[Fields]:
        self.expect(batch, 0, 0)
        return self.collective(Collective.BARRIER, 0)

    def bcast(self, batch: Batch) -> list[Fields]:
        self.expect(batch, 1, 3)
        return self.collective(Collective.BCAST, self.size(batch, 0, 2), peer=self.root(batch, 1))

    def reduce(self, batch: Batch) -> list[Fields]:
        self.expect(batch, 2, 4)
        size, root = self.size(batch, 0, 3), self.root(batch, 2)
        return self.collective(Collective.REDUCE, size, peer=root) + self.work(batch, 1)

    def allreduce(self, batch: Batch) -> list[Fields]:
        self.expect(batch, 2, 3)
        variant = Collective.ALLREDUCE if batch.name == "allreduce" else Collective.SCAN
        return self.collective(variant, self.size(batch, 0, 2)) + self.work(batch, 1)

    def alltoall(self, batch: Batch) -> list[Fields]:
        self.expect(batch, 2, 4)
        return self.collective(Collective[batch.name.upper()], self.size(batch, 0, 2))

    def gather(self, batch: Batch) -> list[Fields]:
        # SimGrid leaves out a receive count of zero, which shows in the number of arguments.
        root_at = 2 - (self.expect(batch, 2, 5).count == 4)
        root, side = self.root(batch, root_at), batch.name == "scatter"
        size = self.size(batch, side * (root_at - 1), root_at + 1 + side)
        size[side & (root_at == 1)] = 0
        size[root == batch.rank] = kinds.UNKNOWN
        return self.collective(Collective[batch.name.upper()], size, peer=root)

    def gatherv(self, batch: Batch) -> list[Fields]:
        root_at, side = self.ranks + 1, batch.name == "scatterv"
        self.expect(batch, root_at, root_at + 3)
        root = self.root(batch, root_at)
        # Under MPI_IN_PLACE the root's own count and type are junk, but those of its list are not.
        at_root = root == batch.rank
        count_at = np.where(at_root, root + (not side), side * self.ranks)
        size = self.size(batch, count_at, root_at + 1 + (side ^ at_root))
        variant = Collective.SCATTER if side else Collective.GATHER
        return self.collective(variant, size, peer=root, flags=kinds.VARIED)

    def allgatherv(self, batch: Batch) -> list[Fields]:
        count = self.expect(batch, self.ranks + 1, 2 * self.ranks + 3).count
        has_types = np.isin(count - self.ranks - 1, (2, self.ranks + 2))
        size = self.size(batch, batch.rank + 1, np.where(has_types, self.ranks + 2, count))
        return self.collective(Collective.ALLGATHER, size, flags=kinds.VARIED)

    def reduce_scatter(self, batch: Batch) -> list[Fields]:
        """For MPI_Reduce_scatter_block, SimGrid writes a zero for each element, then the type."""
        lines = batch.arguments
        before_last = np.maximum(lines.count - 1, 0)
        spans = np.column_stack([lines.start, lines.start + before_last]).ravel()
        has_counts = np.logical_or.reduceat(lines.tokens != 0, spans)[::2] & (before_last > 0)
        listed = Batch(
            batch.name, lines[has_counts], batch.line[has_counts], batch.rank[has_counts]
        )
        self.expect(listed, self.ranks + 1, self.ranks + 2)
        count, flops = before_last.astype(np.int64), np.zeros(len(lines))
        count[has_counts] = listed.arguments.numbers(listed.rank, "the count", 0, MAX_BYTES)
        flops[has_counts] = listed.arguments.numbers(
            self.ranks, "the number of flops", 0, MAX_FLOPS
        )
        size = count * self.element_bytes(batch, np.where(has_counts, self.ranks + 1, before_last))
        call = self.collective(Collective.REDUCE_SCATTER, size, flags=kinds.VARIED * has_counts)
        return call + work_of(flops)

    def alltoallv(self, batch: Batch) -> list[Fields]:
        lines = self.expect(batch, 2 * self.ranks + 2, 2 * self.ranks + 4)
        line, target = spread(np.full(len(lines), self.ranks))
        counts = lines[line].integers(target + 1, "a count", 0, MAX_BYTES).reshape(-1, self.ranks)
        sizes = counts * self.element_bytes(batch, 2 * self.ranks + 2)[:, None]
        self.data = np.insert(sizes, 0, self.ranks, axis=1).ravel()
        lists = np.arange(len(lines)) * (self.ranks + 1)
        return self.collective(Collective.ALLTOALLV, 0, extra=lists)


ACTIONS: dict[str, Callable[[SimGridReader, Batch], list[Fields]]] = {
    **dict.fromkeys(MESSAGES, SimGridReader.message),
    "sendrecv": SimGridReader.send_receive,
    "wait": SimGridReader.wait,
    "waitall": SimGridReader.wait_all,
    "compute": SimGridReader.compute,
    "sleep": SimGridReader.sleep,
    "barrier": SimGridReader.barrier,
    "bcast": SimGridReader.bcast,
    "reduce": SimGridReader.reduce,
    **dict.fromkeys(("allreduce", "scan", "exscan"), SimGridReader.allreduce),
    **dict.fromkeys(("alltoall", "allgather"), SimGridReader.alltoall),
    **dict.fromkeys(("gather", "scatter"), SimGridReader.gather),
    **dict.fromkeys(("gatherv", "scatterv"), SimGridReader.gatherv),
    "allgatherv": SimGridReader.allgatherv,
    "reducescatter": SimGridReader.reduce_scatter,
    "alltoallv": SimGridReader.alltoallv,
    **dict.fromkeys(("init", "finalize", "test", "location", "io"), SimGridReader.nothing),
    **dict.fromkeys(("iteration_in", "iteration_out"), SimGridReader.nothing),
    **dict.fromkeys(("comm_size", "comm_split", "comm_dup"), SimGridReader.nothing),
}
