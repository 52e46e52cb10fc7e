"""What a trace holds, counted without replaying it."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from pdes.common.arrays import Integers
from pdes.common.collective_kinds import Collective
from pdes.common.units import format_bytes
from pdes.workload.program import (
    COLLECTIVE,
    COLUMN_BITS,
    LIST,
    NEXT,
    NOBODY,
    SEND,
    SIZE_COLUMN,
    Program,
)
from pdes.workload.traces.calls import Index, spread, starts_of
from pdes.workload.traces.trace import AT_HOST_SPEED, Trace, describe


def summarise_trace(trace: Trace, format: str) -> dict[str, object]:
    program, origin = trace.program, trace.origin
    tally = Totals(program)
    sizes, counts = map(np.concatenate, zip(*tally.messages(), strict=True))
    # Classes of size that grow fourfold
    classes = (np.frexp(np.maximum(sizes, 1) - 1)[1] + 1) // 2
    return {
        "format": format if origin.format == format else f"{format}, from {origin.format}",
        "ranks": program.ranks,
        "host": origin.host or None,
        "ranks_per_node": origin.ranks_per_node or None,
        "recorded_s": origin.recorded_s / program.ranks or None,
        "calls": origin.calls,
        "p2p_messages": int(counts.sum()),
        "p2p_bytes": int(sizes @ counts),
        "message_sizes": {
            f"up to {format_bytes(4**size_class)}": int(count)
            for size_class, count in enumerate(np.bincount(classes, counts))
            if count
        },
        "collectives": dict(tally.collectives().most_common()),
        "communicators": len(program.comm_start) - 1,
        "skipped": {
            call.name: {"calls": call.count, "percent": round(100 * origin.share([call]), 3)}
            for call in origin.skipped
        },
        "phases": program.phases,
        "notices": [
            notice
            for notice in describe(origin) + program.notices
            if notice != AT_HOST_SPEED or origin.speed is None
        ],
    }


class Totals:
    """Counts each row as often as its loops and its ranks run it."""

    def __init__(self, program: Program) -> None:
        self.program, rows = program, program.rows
        self.turns = np.ones(len(rows), np.int64)
        for row in np.flatnonzero(rows["op"] == NEXT).tolist():
            self.turns[row - rows["extra"][row] : row] *= rows["size"][row]
        # A code is the rows from one start to the next.
        self.starts, runners = np.unique(program.first_row, return_counts=True)
        self.ranks = np.argsort(program.first_row, kind="stable")
        self.rank_start = starts_of(runners)

    def ranks_of(self, code: int) -> Integers:
        return self.ranks[self.rank_start[code] : self.rank_start[code + 1]]

    def partnered(self, row: int, code: int) -> Integers:
        """The ranks that do not skip a send or a receive."""
        ranks = self.ranks_of(code)
        return ranks[self.program.operand(row, "peer", ranks) != NOBODY]

    def runs(self, op: int, operand: str) -> tuple[Integers, Integers, Integers]:
        """An op's rows, their code, and on how many ranks each one's `operand` is not NOBODY."""
        program, rows = self.program, self.program.rows
        index = self.starts[0] + np.flatnonzero(rows["op"][self.starts[0] :] == op)
        code = np.searchsorted(self.starts, index, side="right") - 1
        runners = np.diff(self.rank_start)[code] * (rows[operand][index] != NOBODY)
        at = np.flatnonzero(rows["columns"][index] & COLUMN_BITS[operand])
        keys = code[at] << 32 | rows[operand][index[at]].astype(np.uint32)
        _, first, alike = np.unique(keys, return_index=True, return_inverse=True)
        columns = (
            program.operand(index[one], operand, self.ranks_of(code[one])) for one in at[first]
        )
        runners[at] = np.array([np.count_nonzero(values != NOBODY) for values in columns])[alike]
        return index, code, runners

    def messages(self) -> Iterator[tuple[Integers, Integers]]:
        """In batches: sizes, and how many messages have each."""
        program, rows = self.program, self.program.rows
        index, code, runners = self.runs(SEND, "peer")
        listed = rows["flags"][index] & LIST > 0
        alike = ~listed & (rows["columns"][index] & SIZE_COLUMN == 0)
        yield totals(rows["size"][index[alike]], (self.turns[index] * runners)[alike])
        for row, number, is_list in zip(index[~alike], code[~alike], listed[~alike], strict=True):
            ranks = self.partnered(row, number)
            if is_list:
                lists = program.operand(row, "extra", ranks)
                owner, position = spread(program.list_start[lists + 1] - program.list_start[lists])
                sizes = program.list_sizes[program.list_start[lists][owner] + position]
            else:
                sizes = program.operand(row, "size", ranks)
            distinct, counts = np.unique(sizes, return_counts=True)
            yield distinct, counts * self.turns[row]

    def collectives(self) -> Counter[str]:
        """Calls by name, summed over the ranks."""
        index, _, runners = self.runs(COLLECTIVE, "comm")
        kinds, counts = totals(self.program.rows["kind"][index], self.turns[index] * runners)
        names = (Collective(kind).name.lower() for kind in kinds)
        return +Counter(dict(zip(names, counts.tolist(), strict=True)))


def totals(keys: Index, counts: Integers) -> tuple[Integers, Integers]:
    """The distinct keys, and the sum of the counts of each."""
    distinct, which = np.unique(keys, return_inverse=True)
    sums = np.zeros(len(distinct), np.int64)
    np.add.at(sums, which, counts)
    return distinct.astype(np.int64), sums
