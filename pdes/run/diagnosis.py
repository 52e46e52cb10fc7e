"""Explains a run that did not end cleanly: faults, deadlocks and loose ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from pdes.common.collective_kinds import Collective
from pdes.common.faults import (
    BAD_OPERATION,
    BAD_PEER,
    BAD_RATE,
    BAD_ROUTE,
    NO_FAULT,
    NO_ROUTE,
    TOO_LONG,
)
from pdes.common.time import LONGEST_RUN_S
from pdes.engine.durations import LONGEST_RUN_PS
from pdes.errors import DeadlockError, InputError, PdesError, RoutingDeadlockError
from pdes.mpi.ranks import Ranks
from pdes.network.cuts import describe_cut
from pdes.network.topology import Topology, vertex_of
from pdes.network.wiring import own_ports
from pdes.run.plan import Plan
from pdes.workload.program import ANY, COLLECTIVE, END, LIST, RECEIVE, SEND

SHOWN = 6


@dataclass(frozen=True)
class Cases:
    """How many there are of something, and the first few in words, each with its sorting key."""

    count: int
    first: list[tuple[int, str]]


@dataclass(frozen=True)
class Findings:
    faults: list[tuple[int, int, int, int]]  # code, LP and two details
    jammed: Cases
    stuck: Cases
    unreceived: Cases
    unanswered: Cases
    members: NDArray[np.int64]
    signatures: NDArray[np.int64]


def examine(plan: Plan, mpi: Ranks, ranks: NDArray[np.int64]) -> Findings:
    lps = np.flatnonzero(mpi.engine.owner == mpi.engine.worker)
    lps = lps[mpi.engine.faults["code"][lps] != NO_FAULT]
    details = zip(lps.tolist(), mpi.engine.faults[lps].tolist(), strict=True)
    faults = [(code, lp, first, second) for lp, (code, first, second) in details]
    lanes = mpi.code.layouts["first_lane"][ranks]
    if (mpi.lanes["clock_ps"][lanes] > LONGEST_RUN_PS).any():
        faults.append((TOO_LONG, 0, 0, 0))
    stuck = ranks[mpi.lanes["running"][lanes] > 0]
    members = np.flatnonzero(mpi.call_histories["count"])
    return Findings(
        faults=sorted(faults)[:1],
        jammed=_jammed_ports(plan, mpi),
        stuck=Cases(len(stuck), [(rank, _why_stuck(plan, mpi, rank)) for rank in stuck[:SHOWN]]),
        unreceived=_loose_ends(mpi, is_receive=False),
        unanswered=_loose_ends(mpi, is_receive=True),
        members=members,
        signatures=mpi.call_histories["signature"][members],
    )


def _jammed_ports(plan: Plan, mpi: Ranks) -> Cases:
    ports = own_ports(mpi.nics.net)
    ports = ports[mpi.nics.net.ports["waiting"][ports] > 0]
    topology = plan.scenario.topology
    names = [(port, link_name(topology, port)) for port in ports[:SHOWN]]
    return Cases(len(ports), names)


def link_name(topology: Topology, port: int) -> str:
    ends = vertex_of(topology, np.array([port, topology.peer_port[port]]))
    return " -> ".join(topology.vertex_name(int(vertex)) for vertex in ends)


def _first_waiting(mpi: Ranks, rank: int, is_receive: bool) -> str:
    peer, context, tag = mpi.mailboxes.first_waiting(rank, is_receive)
    source = "any rank" if peer == ANY else f"rank {peer}"
    label = "a collective" if context & 1 else "any tag" if tag == ANY else f"tag {tag}"
    return f"from {source} ({label}, communicator {context // 2})"


def _loose_ends(mpi: Ranks, is_receive: bool) -> Cases:
    counts = mpi.ranks["unanswered" if is_receive else "unreceived"]
    ranks = np.flatnonzero(counts)[:SHOWN].tolist()
    first = [(rank, f"at rank {rank} {_first_waiting(mpi, rank, is_receive)}") for rank in ranks]
    return Cases(int(counts.sum()), first)


def _why_stuck(plan: Plan, mpi: Ranks, rank: int) -> str:
    program = plan.scenario.program
    lanes = mpi.lanes[slice(*mpi.code.layouts["first_lane"][rank : rank + 2])]
    rows = [int(lane["last_row"]) for lane in lanes if lane["running"]]
    row = next((row for row in rows if program.rows[row]["op"] != END), rows[0])
    record, here = program.rows[row], np.array([rank])
    cause = "its sends to be received"
    if posted := int(mpi.ranks["unanswered"][rank]):
        more = f" and {posted - 1} more" if posted > 1 else ""
        cause = f"a message {_first_waiting(mpi, rank, is_receive=True)}{more}"
    if record["op"] == SEND:
        peer, tag = (program.operand(row, name, here)[0] for name in ("peer", "tag"))
        receiver = "its peer" if record["flags"] & LIST else f"rank {peer}"
        cause = f"{receiver} to receive its send (tag {tag})"
    call = {SEND: "a send", RECEIVE: "a receive"}.get(record["op"], "a wait")
    if record["op"] == COLLECTIVE:
        call = Collective(record["kind"]).name.lower()
    place = f"record {row - program.first_row[rank] + 1}"
    place = program.locate(rank, row) if program.locate else place
    return f"rank {rank} waits in {call} for {cause}, at {place}"


def _merged(cases: Sequence[Cases]) -> tuple[int, list[str]]:
    first = sorted(chain.from_iterable(case.first for case in cases))[:SHOWN]
    return sum(case.count for case in cases), [text for _, text in first]


def _listing(count: int, lines: list[str]) -> str:
    more = [f"and {count - len(lines):,} more"] if count > len(lines) else []
    return "".join(f"\n  {line}" for line in lines + more)


def judge(plan: Plan, findings: Sequence[Findings]) -> list[str]:
    """Raise the error that the findings amount to, or else return their notices."""
    faults = sorted(chain.from_iterable(found.faults for found in findings))
    if faults:
        raise _fault_error(plan, *faults[0])
    count, links = _merged([found.jammed for found in findings])
    if count and plan.scenario.machine.network.transport.kind == "roce":
        raise RoutingDeadlockError(
            "PFC deadlock: switches have paused each other in a circle. The routing rule needs "
            f"channels that break the cycle. These links are paused:{_listing(count, links)}"
        )
    if count:
        raise RoutingDeadlockError(
            "routing deadlock: packets wait for each other's buffers. The routing rule needs "
            f"channels that break the cycle. These links are blocked:{_listing(count, links)}"
        )
    notices = _disagreement(plan, findings)
    for name, words in (
        ("unreceived", "Messages never received"),
        ("unanswered", "Receives never matched"),
    ):
        count, cases = _merged([getattr(found, name) for found in findings])
        notices += [f"{words}: {count:,}, the first {cases[0]}."] if count else []
    count, ranks = _merged([found.stuck for found in findings])
    if count:
        text = f"deadlock: {count:,} of {plan.scenario.program.ranks:,} ranks never finish"
        raise DeadlockError("\n".join([f"{text}:{_listing(count, ranks)}", *notices]))
    return notices


def _disagreement(plan: Plan, findings: Sequence[Findings]) -> list[str]:
    program = plan.scenario.program
    signatures = np.zeros(len(program.comm_members), np.int64)
    for found in findings:
        signatures[found.members] = found.signatures
    firsts = np.repeat(program.comm_start[:-1], np.diff(program.comm_start))
    differing = np.flatnonzero(signatures != signatures[firsts])
    if len(differing) == 0:
        return []
    slot = differing[0]
    comm = np.searchsorted(program.comm_start, slot, "right") - 1
    return [
        f"Ranks {program.comm_members[firsts[slot]]} and {program.comm_members[slot]} disagree "
        f"about the collectives on communicator {comm}: their number, kinds, roots or sizes differ."
    ]


def _fault_error(plan: Plan, code: int, lp: int, first: int, second: int) -> PdesError:
    name = plan.scenario.topology.vertex_name
    if code == BAD_ROUTE and second == -1:
        return InputError(f"the routing rule never gets a packet to {name(first)}, or gave port -1")
    if code == BAD_ROUTE:
        return InputError(
            f"the routing rule sent a packet for {name(first)} from {name(lp)} by port {second}, "
            "but that port has no cable or the channel is not one that the rule declared"
        )
    if code == NO_ROUTE:
        topology, failed_ports = plan.scenario.topology, plan.link_kinds.failed_ports
        return InputError(describe_cut(topology, failed_ports, first, second))
    if code == BAD_PEER:
        return InputError(
            f"the {Collective(first).name.lower()} algorithm named rank {second}, which is outside "
            "its communicator, or a negative size, or else it never ends"
        )
    if code == BAD_RATE:
        return InputError(f"the congestion control at {name(lp)} set a rate that is not above 0")
    if code == BAD_OPERATION:
        return InputError(f"rank {second} has a row with the unknown operation {first}")
    return too_long()


def too_long() -> InputError:
    days = LONGEST_RUN_S // 86400
    return InputError(f"the run lasts more than {days} simulated days, which is the limit")
