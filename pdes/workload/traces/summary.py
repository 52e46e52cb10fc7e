"""What a trace holds, counted without replaying it."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdes.machine.units import format_bytes
from pdes.workload.program import COLLECTIVE, LIST, NEXT, NOBODY, SEND, Collective, Program
from pdes.workload.traces.calls import spread
from pdes.workload.traces.trace import Trace, describe

Counts = NDArray[np.int64]


def summarise_trace(trace: Trace, format: str) -> dict[str, Any]:
    program, origin = trace.program, trace.origin
    tally = Tally(program)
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
        "notices": describe(origin) + program.notices,
    }


class Tally:
    """Counts each row as often as its loops and its ranks run it."""

    def __init__(self, program: Program) -> None:
        self.program, rows = program, program.rows
        self.turns = np.ones(len(rows), np.int64)
        for row in np.flatnonzero(rows["op"] == NEXT).tolist():
            self.turns[row - rows["extra"][row] : row] *= rows["size"][row]
        self.starts, self.runners = np.unique(program.first_row, return_counts=True)

    def uses(self, op: int, *names: str) -> Iterator[tuple[Counts, ...]]:
        """In batches: row numbers, how often they run, and their operands."""
        program = self.program
        index = np.flatnonzero(program.rows["op"] == op)
        index = index[index >= self.starts[0]]
        code = np.searchsorted(self.starts, index, side="right") - 1
        by_rank = program.rows["columns"][index] > 0
        plain = index[~by_rank]
        times = self.turns[plain] * self.runners[code[~by_rank]]
        yield plain, times, *(program.rows[name][plain].astype(np.int64) for name in names)
        for row, start in zip(index[by_rank], self.starts[code[by_rank]], strict=True):
            ranks = np.flatnonzero(program.first_row == start)
            operands = (program.operand(row, name, ranks) for name in names)
            yield np.full(len(ranks), row), np.full(len(ranks), self.turns[row]), *operands

    def messages(self) -> Iterator[tuple[Counts, Counts]]:
        """In batches: sizes, and how many messages have each."""
        program = self.program
        for rows, times, peer, size, number in self.uses(SEND, "peer", "size", "extra"):
            listed = program.rows["flags"][rows] & LIST > 0
            single = ~listed & (peer != NOBODY)
            first, end = program.list_start[number[listed]], program.list_start[number[listed] + 1]
            owner, position = spread(end - first)
            sizes = np.append(size[single], program.list_sizes[first[owner] + position])
            distinct, which = np.unique(sizes, return_inverse=True)
            counts = np.zeros(len(distinct), np.int64)
            np.add.at(counts, which, np.append(times[single], times[listed][owner]))
            yield distinct, counts

    def collectives(self) -> Counter[str]:
        """Calls by name, summed over the ranks."""
        total: Counter[str] = Counter()
        for rows, times, comm in self.uses(COLLECTIVE, "comm"):
            counts = np.bincount(self.program.rows["kind"][rows], times * (comm != NOBODY))
            total += Counter(
                {Collective(kind).name.lower(): int(n) for kind, n in enumerate(counts)}
            )
        return total
