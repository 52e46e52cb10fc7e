"""Writes the identical steps of a long collective as a loop, which fast-forward can then shorten.

Steps are identical if every rank has the same peers in each, and sizes that differ only by
rounding. That holds for a ring. It does not for a pairwise exchange, whose routes change.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pdes import plugins
from pdes.common.collective_kinds import Collective
from pdes.common.records import Record
from pdes.jit import State, Table, call_hook, entry, new_record
from pdes.model.scenario import Scenario
from pdes.mpi.algorithms import choices_for, find_algorithm
from pdes.mpi.lanes import Lane
from pdes.mpi.stages import CollectiveTables, begin_call, describe_step, has_stages
from pdes.mpi.walking import new_tally
from pdes.network.link_kinds import payload_bytes
from pdes.run.skipping.loops import Tenant
from pdes.run.skipping.shortening import with_replacements
from pdes.workload import program as ops
from pdes.workload.program import Program

LEAST_TURNS = 64
STEPS_PER_MEMBER = 6  # room for the longest built-in ring
ROUNDING_BYTES = 16
PERIODS = (1, 2)  # in steps. NCCL's rings take two for each of a plain ring's.


class StepTaken(Record):
    """All zeros for a step that a rank passes over."""

    send_to: int
    receive_from: int
    waits: int
    send_bytes: int
    local_bytes: int
    is_unusual: bool  # anything but a send and a receive that both belong to this step


class Listing(State):
    collectives: CollectiveTables
    steps: Table[StepTaken]


@entry
def list_steps(listing: Listing, index: int, rank: int, comm: int) -> int:
    """Note a rank's steps in the collective of a row, and return how many there are."""
    collectives, lane = listing.collectives, new_record(Lane)
    row, call = collectives.code.rows[index], collectives.call
    lane.rank = rank
    begin_call(collectives, lane, row, comm)
    if has_stages(collectives, lane, comm) or collectives.choices[lane.choice].arity:
        return 0
    while lane.step < len(listing.steps):
        describe_step(collectives, lane, row)
        if not call_hook(collectives.choices[lane.choice].algorithm, (call, lane.step + 0)):
            return lane.step
        step = listing.steps[lane.step]
        step.send_to, step.receive_from, step.waits = call.send_to, call.receive_from, call.wait
        step.send_bytes, step.local_bytes = call.send_bytes, call.reduce_bytes + call.copy_bytes
        has_peers = min(call.send_to, call.receive_from) >= 0 and not call.buffered
        step.is_unusual = not (has_peers and call.send_tag == call.receive_tag == lane.step)
        lane.step = max(call.skip_to, lane.step + 1)
    return 0


def with_rings_as_loops(scenario: Scenario, tenants: list[Tenant]) -> Program:
    """Only where all of a job's ranks share their rows, so that all get the same loops."""
    program, finder, parts = scenario.program, _RingFinder(scenario), {}
    if np.diff(program.comm_start).max() <= LEAST_TURNS:
        return program
    for tenant in (tenant for tenant in tenants if len(tenant.first) == 1):
        first, known = int(tenant.first[0]), {}
        op = program.rows["op"][first : tenant.end[0]]
        is_forked = np.cumsum((op == ops.FORK).astype(int) - (op == ops.END)) > 0
        for index in (first + np.flatnonzero((op == ops.COLLECTIVE) & ~is_forked)).tolist():
            if (key := program.rows[index].item()) not in known:
                known[key] = finder.runs(index, tenant.ranks)
            if known[key]:
                parts[range(index, index + 1)] = _as_loops(program.rows[index], known[key])
    return with_replacements(program, parts) if parts else program


class _RingFinder:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.program = scenario, scenario.program

    @cached_property
    def listing(self) -> Listing:
        listing, scenario = Listing(), self.scenario
        listing.collectives = new_tally(
            self.program, scenario.machine, scenario.node_of_rank
        ).collectives
        return listing

    def runs(self, index: int, ranks: slice) -> list[range]:
        """The runs of identical turns of a row's collective. A range's step is a turn's length."""
        program = self.program
        comms = np.unique(program.operand(index, "comm", np.arange(ranks.start, ranks.stop)))
        comms = comms[comms != ops.NOBODY]
        sizes = np.unique(np.diff(program.comm_start)[comms])
        if len(sizes) != 1 or sizes[0] <= LEAST_TURNS or not self._is_built_in(index):
            return []
        size = int(sizes[0])
        listed: list[NDArray[np.void]] = []
        for comm in comms.tolist():
            for position in (0, 1, size // 2, size - 1):
                self.listing.allocate("steps", STEPS_PER_MEMBER * size)
                rank = int(program.comm_members[program.comm_start[comm] + position])
                count = list_steps(self.listing, index, rank, comm)
                if count < LEAST_TURNS or (listed and count != len(listed[0])):
                    return []
                listed.append(self.listing.steps[:count])
        steps = np.array(listed)
        return next(filter(None, (self._alike(steps, period) for period in PERIODS)), [])

    def _is_built_in(self, index: int) -> bool:
        """A few ranks show what the others do only if the algorithm is known to be regular."""
        kind, machine = Collective(self.program.rows["kind"][index]), self.scenario.machine
        algorithms = plugins.ALGORITHMS[kind]
        names = (choice.algorithm for choice in choices_for(kind, machine))
        own = (find_algorithm(kind, name) for name in names if name in algorithms)
        return kind != Collective.ALLTOALLV and all(map(plugins.is_built_in, own))

    def _alike(self, steps: NDArray[np.void], period: int) -> list[range]:
        one, other = steps[:, :-period], steps[:, period:]
        is_same = one["is_unusual"] == 0
        for name in ("send_to", "receive_from", "waits", "is_unusual"):
            is_same &= one[name] == other[name]
        is_same &= (one["local_bytes"] > 0) == (other["local_bytes"] > 0)
        changes = np.flatnonzero(np.diff(is_same.all(axis=0), prepend=False, append=False))
        runs = []
        for first, end in (changes.reshape(-1, 2) + (0, period)).tolist():
            # A turn must end with a wait. The first step stays outside, with the cost of the call.
            waiting = first + np.flatnonzero(steps["waits"][:, first:end].all(axis=0))
            run = range(int(waiting[0]) + 1 if len(waiting) else end, end - period + 1, period)
            if len(run) >= LEAST_TURNS and self._has_even_sizes(steps, run):
                runs.append(run)
        return runs

    def _has_even_sizes(self, steps: NDArray[np.void], run: range) -> bool:
        """Whether all turns send nearly the same sizes, in as many packets and by one protocol."""
        machine, sizes = self.scenario.machine, steps["send_bytes"][:, run[0] : run[-1] + run.step]
        sizes = sizes.reshape(len(steps), -1, run.step)
        extremes = np.array([sizes.min(axis=1), sizes.max(axis=1)])
        packets = np.maximum(extremes - 1, 0) // payload_bytes(machine.network)
        is_eager = extremes <= (machine.mpi.eager_limit or 0)
        is_near = extremes[1] - extremes[0] <= ROUNDING_BYTES
        return bool((is_near & (packets[0] == packets[1]) & (is_eager[0] == is_eager[1])).all())


def _as_loops(row: np.void, runs: list[range]) -> NDArray[np.void]:
    """The steps before each run, a loop of its first turn, and the steps after the last."""
    rows, step = np.zeros(4 * len(runs) + 1, ops.ROW), 0
    rows[::2] = row
    rows["op"][::2] = ops.STEPS
    rows["columns"][::2] &= 255 - ops.TAG_COLUMN
    for place, run in zip(range(0, len(rows), 4), runs, strict=False):
        before, loop, turn, close = rows[place : place + 4]
        before["tag"], before["request"] = step, run.start
        turn["tag"], turn["request"] = run.start, run.start + run.step
        loop["op"], loop["size"] = ops.LOOP, len(run)
        close["op"], close["size"], close["extra"] = ops.NEXT, len(run), 2
        step = run[-1] + run.step
    rows["tag"][-1], rows["request"][-1] = step, ops.LARGEST_INT32
    return rows
