"""Replaces a loop that never leaves a node, such as a pipeline stage's layers, by its time.

Suppose that some GPUs each have their own port on a switch, do the same work, and meet only in
collectives. Then the loop takes the same time whenever it runs, counted from when the last of them
arrives. So it is timed once, and a barrier and that time stand in for it. Traffic that other lanes
send over the same ports meanwhile neither slows the loop nor is slowed by it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.common.collective_kinds import Collective
from pdes.common.time import PS_PER_SECOND
from pdes.model.scenario import Scenario
from pdes.result import CAUSES, Result
from pdes.run.compiling import compile_kernels
from pdes.run.skipping.policy import LEAST_ERROR
from pdes.workload import program as ops
from pdes.workload.program import Program

Rows = NDArray[np.void]
Run = Callable[[Scenario], Result]

LEAST_MESSAGES = 4e5  # a job with fewer is quick as it is
MOST_KINDS = 16  # of teams in one loop, each of which needs a rehearsal
BRACKETS = (ops.LOOP, ops.NEXT, ops.FORK, ops.END)
LOCAL_OPS = (*BRACKETS, ops.COMPUTE, ops.WORK, ops.COLLECTIVE, ops.PHASE, ops.WAIT)
MEETINGS = (
    Collective.ALLREDUCE,
    Collective.ALLGATHER,
    Collective.REDUCE_SCATTER,
    Collective.ALLTOALL,
)
AMOUNTS = {"size": ops.SIZE_COLUMN, "extra": ops.EXTRA_COLUMN}


@dataclass(frozen=True)
class Cost:
    time_ps: NDArray[np.float64]  # by phase and cause
    messages: int
    bytes: int


@dataclass(frozen=True)
class StandIn:
    rows: Rows
    # What it leaves out, over all ranks.
    messages: int
    bytes: int


@dataclass(frozen=True)
class Condensed:
    scenario: Scenario
    # What it leaves out.
    messages: int = 0
    bytes: int = 0


def run_with_stand_ins(scenario: Scenario, run: Run, rehearse: Run) -> Result:
    """`run` gets the whole job, and `rehearse` gets a few ranks of one node."""
    short = with_stand_ins(scenario, rehearse)
    result = run(short.scenario)
    if short.scenario is scenario:
        return result
    messages, simulated = result.messages + short.messages, result.simulated_share * result.messages
    whole = replace(result.details.scenario, program=scenario.program)
    return replace(
        result,
        messages=messages,
        bytes=result.bytes + short.bytes,
        simulated_share=min(simulated / max(messages, 1), 1.0),
        skip_error=max(result.skip_error, LEAST_ERROR),
        details=replace(result.details, scenario=whole),
    )


def with_stand_ins(scenario: Scenario, rehearse: Run) -> Condensed:
    if not _may_have_any(scenario):
        return Condensed(scenario)
    program, writer = scenario.program, _Writer(scenario, rehearse)
    parts: dict[range, Rows] = {}
    done = messages = size_bytes = 0
    for first, end, times, phase in _closed_loops(program.rows):
        if first < done:
            continue  # it is inside a loop that has a stand-in
        if stand_in := writer.stand_in(program.rows[first:end].tobytes(), phase):
            parts[range(first, end)], done = stand_in.rows, end
            messages += times * stand_in.messages
            size_bytes += times * stand_in.bytes
    if not parts:
        return Condensed(scenario)
    from pdes.run.skipping.shortening import with_replacements  # most runs need none of it

    values = np.concatenate([program.values, *writer.columns])
    short = replace(with_replacements(program, parts), values=values)
    return Condensed(replace(scenario, program=short), messages, size_bytes)


def _may_have_any(scenario: Scenario) -> bool:
    program, node = scenario.program, scenario.machine.node
    has_own_ports = node.gpus and node.gpus.switch and scenario.ranks_per_node <= node.gpus.count
    if scenario.every_step or node.noise or not has_own_ports or program.first_row.any():
        return False
    rows = program.rows
    is_random = rows["variation"].any() or (rows["flags"][rows["op"] == ops.COMPUTE]).any()
    shares_processor = (rows["tag"][rows["op"] == ops.FORK] != ops.OWN_PROCESSOR).any()
    if is_random or shares_processor or not (rows["op"] == ops.LOOP).any():
        return False
    compile_kernels()
    return scenario.effort.messages >= LEAST_MESSAGES


def _closed_loops(rows: Rows) -> Iterator[tuple[int, int, int, int]]:
    """The first lane's loops that finish what they start: their rows, passes and first phase."""
    closes = np.flatnonzero(rows["op"] == ops.NEXT)
    ends = dict(zip((closes - rows["extra"][closes]).tolist(), (closes + 1).tolist(), strict=True))
    calls = rows[["op", "request", "size"]].tolist()
    times, phase, forks, started = 1, 0, 0, set[int]()
    for index, (op, request, size) in enumerate(calls):
        if op == ops.LOOP and not forks and _is_closed(calls[index : ends[index]], started):
            yield index, ends[index], times, phase
        if op == ops.LOOP or op == ops.NEXT:
            times = times * size if op == ops.LOOP else times // size
        elif op == ops.PHASE:
            phase = size
        elif op == ops.WAIT and not forks:
            started.discard(request)
        elif op in (ops.FORK, ops.SEND, ops.RECEIVE, ops.HOLD):
            started.add(request)
        forks += (op == ops.FORK) - (op == ops.END)


def _is_closed(calls: list[tuple[int, int, int]], started_before: set[int]) -> bool:
    started = set[int]()
    for op, request, _ in calls:
        if op not in LOCAL_OPS:
            return False
        if op == ops.FORK and request not in started_before:
            started.add(request)
        elif op == ops.WAIT and request in started:
            started.remove(request)
        elif op == ops.FORK or op == ops.WAIT:
            return False
    return not started


class _Writer:
    def __init__(self, scenario: Scenario, rehearse: Run) -> None:
        self.scenario, self.program, self.rehearse = scenario, scenario.program, rehearse
        self.columns: list[Integers] = []
        self.ranks = np.arange(self.program.ranks)
        self.speed_of_node = np.zeros(scenario.topology.nodes, np.int64)
        for number, slow in enumerate(scenario.machine.node.slow, 1):
            self.speed_of_node[np.intersect1d(slow.nodes, scenario.node_of_rank)] = number
        self.costs: dict[tuple[bytes, int, int], Cost] = {}
        self.stand_in = cache(self._stand_in)
        self.teams = cache(self._teams)
        self.column = cache(self._column)

    def _stand_in(self, text: bytes, phase: int) -> StandIn | None:
        body = np.concatenate([_row(ops.PHASE, size=phase), np.frombuffer(text, ops.ROW)])
        if not (comm := _only_comm(body)) or not (teams := self.teams(*comm)):
            return None
        leaders, sizes = teams
        kind_of_rank = _kinds(self._traits(body, sizes))
        if kind_of_rank is None or (kind_of_rank != kind_of_rank[leaders]).any():
            return None
        barrier = _row(ops.COLLECTIVE, kind=Collective.BARRIER, comm=comm[0], columns=comm[1])
        _, examples, counts = np.unique(kind_of_rank, return_index=True, return_counts=True)
        times_ps, messages, size_bytes = [], 0, 0
        for rank, count in zip(examples, counts, strict=True):
            whole, meeting = (self._cost(rows, rank, sizes[rank]) for rows in (body, barrier))
            team_count = int(count // max(sizes[rank], 1))
            times_ps.append(_less(whole.time_ps, meeting.time_ps.sum()))
            messages += team_count * (whole.messages - meeting.messages)
            size_bytes += team_count * (whole.bytes - meeting.bytes)
        rows = [_phase_at(body, int(np.argmax(body["op"] == ops.COLLECTIVE))), barrier]
        rows += [*self._pauses(np.array(times_ps), kind_of_rank), _phase_at(body, len(body))]
        return StandIn(np.concatenate(rows), messages, size_bytes)

    def _traits(self, body: Rows, team_sizes: Integers) -> Integers:
        """All that decides a loop's time and may differ, with a column for each rank."""
        offsets = [body[name][body["columns"] & bit > 0] for name, bit in AMOUNTS.items()]
        amounts = self.program.values[np.unique(np.concatenate(offsets))[:, None] + self.ranks]
        return np.vstack([amounts, team_sizes, self.speed_of_node[self.scenario.node_of_rank]])

    def _teams(self, comm: int, is_column: int) -> tuple[Integers, Integers] | None:
        """The first member of each rank's communicator and its size, if none leaves a node."""
        program, nodes = self.program, self.scenario.node_of_rank
        comms = program.values[comm + self.ranks] if is_column else np.full(program.ranks, comm)
        has_one, starts = comms != ops.NOBODY, program.comm_start[np.maximum(comms, 0)]
        leaders = np.where(has_one, program.comm_members[starts], self.ranks)
        sizes = (program.comm_start[np.maximum(comms, 0) + 1] - starts) * has_one
        return (leaders, sizes) if (nodes == nodes[leaders]).all() else None

    def _cost(self, body: Rows, rank: int, size: int) -> Cost:
        """The cost of some rows to this rank's team. A team size of 0 skips the collectives."""
        rows, node = np.concatenate([body, _row(ops.END)]), self.scenario.node_of_rank[rank]
        for name, bit in AMOUNTS.items():
            in_column = rows["columns"] & bit > 0
            rows[name][in_column] = self.program.values[rows[name][in_column] + rank]
        is_call = rows["op"] == ops.COLLECTIVE
        rows["columns"], rows["peer"][is_call] = 0, 0
        rows["comm"][is_call] = ops.WORLD if size else ops.NOBODY
        key = rows.astype(ops.ROW).tobytes(), size, self.speed_of_node[node]
        if key not in self.costs:
            self.costs[key] = self._rehearsed(rows.astype(ops.ROW), max(size, 1), node)
        return self.costs[key]

    def _rehearsed(self, rows: Rows, ranks: int, node: int) -> Cost:
        phases, members = self.program.phases, np.arange(ranks, dtype=np.int32)
        program = Program(rows, np.zeros(ranks, np.int64), np.array([0, ranks]), members)
        alone = replace(
            self.scenario,
            program=replace(program, phases=phases),
            node_of_rank=np.full(ranks, node, np.int32),
            fidelity="analytic",
            timeline=False,
            critical_path=False,
        )
        result = self.rehearse(alone)
        spent = [result.phases.get(name, {}) for name in phases]
        time_s = np.array([[part.get(f"{cause}_s", 0) for cause in CAUSES] for part in spent])
        return Cost(time_s * PS_PER_SECOND, result.messages, result.bytes)

    def _pauses(self, times_ps: NDArray[np.float64], kind_of_rank: Integers) -> Iterator[Rows]:
        for phase in np.flatnonzero(times_ps.any(axis=(0, 2))):
            yield _row(ops.PHASE, size=phase)
            for cause in np.flatnonzero(times_ps[:, phase].any(axis=0)):
                each_ps = np.rint(times_ps[:, phase, cause]).astype(np.int64)
                offset = self.column(each_ps[kind_of_rank].tobytes())
                yield _row(
                    ops.COMPUTE, tag=cause, flags=ops.IDLE, columns=ops.SIZE_COLUMN, size=offset
                )

    def _column(self, values: bytes) -> int:
        self.columns.append(np.frombuffer(values, np.int64))
        return len(self.program.values) + (len(self.columns) - 1) * self.program.ranks


def _row(op: int, **operands: int | np.integer) -> Rows:
    row = np.zeros(1, ops.ROW)
    for name, value in {"op": op, **operands}.items():
        row[name] = value
    return row


def _only_comm(body: Rows) -> tuple[int, int] | None:
    """The `comm` operand and its column bit, if all collectives share them and are meetings."""
    calls = body[body["op"] == ops.COLLECTIVE]
    bits = calls["columns"] & ops.COMM_COLUMN
    comms = {*zip(calls["comm"].tolist(), bits.tolist(), strict=True)} or {(ops.NOBODY, 0)}
    are_plain = calls["flags"] & (ops.LIST | ops.GPU) == ops.GPU
    are_meetings = np.isin(calls["kind"], MEETINGS) & are_plain
    return comms.pop() if len(comms) == 1 and are_meetings.all() else None


def _phase_at(body: Rows, index: int) -> Rows:
    """The PHASE row that is in force at a row."""
    before = body[: index + 1]
    return before[before["op"] == ops.PHASE][-1:]


def _kinds(traits: Integers) -> Integers | None:
    """A number from 0 for each column, which equal columns share; or None if too many differ."""
    kinds, is_left = np.zeros(traits.shape[1], np.int64), np.ones(traits.shape[1], bool)
    while is_left.any():  # there are few kinds, so this is quicker than sorting
        is_left &= (traits != traits[:, [is_left.argmax()]]).any(axis=0)
        kinds += is_left
        if kinds.max() > MOST_KINDS:
            return None
    return kinds


def _less(time_ps: NDArray[np.float64], meeting_ps: float) -> NDArray[np.float64]:
    """Take the barrier's time out of the communication."""
    is_communication = np.arange(len(CAUSES)) != CAUSES.index("compute")
    share = min(meeting_ps / max(time_ps[:, is_communication].sum(), 1), 1)
    return time_ps * (1 - share * is_communication)
