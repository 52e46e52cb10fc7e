"""Reads what one worker's LPs hold once the run has ended."""

import os
import socket
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pdes.common.time import PS_PER_SECOND
from pdes.mpi.accounts import CAUSE_COUNT, SPANS_PER_RANK, Accounts
from pdes.mpi.datagrams import COUNTERS
from pdes.mpi.ranks import Ranks
from pdes.network.history import LinkHistory, read_history
from pdes.network.interconnect import Interconnect
from pdes.network.wiring import own_ports
from pdes.run.diagnosis import Findings, examine
from pdes.run.plan import Plan, own_ranks

ExactSums = NDArray[np.object_]  # of Python integers, which cannot overflow

COUNTS = ("p2p_messages", "p2p_bytes", "collective_messages", "collective_bytes")
SPAN_SECONDS = np.dtype(
    [("rank", "i4"), ("phase", "i4"), ("cause", "i4"), ("start_s", "f8"), ("end_s", "f8")]
)


@dataclass(frozen=True)
class Share:
    """Sums are exact Python integers, so that they do not depend on the partition."""

    ranks: NDArray[np.int64]
    finish_ps: NDArray[np.int64]
    rank_ps: NDArray[np.int64]  # ranks by causes
    phase_ps: ExactSums  # phases by causes
    counts: ExactSums  # COUNTS, and then packet hops
    traffic: ExactSums
    last_arrival_ps: int  # of a datagram
    # If fast-forward shortened the program:
    simulated_messages: int
    marked_clocks_ps: NDArray[np.int64]  # ranks by marks
    skipped_ps: NDArray[np.int64]  # ranks by phases by causes, as the weights count them
    links: NDArray[np.int64]  # rows of port, bytes, packets
    transport: ExactSums  # the fields of `TransportCounts`
    link_history: list[LinkHistory]
    train_packets: int
    coarseness: int  # see `NodeNics`
    spans: NDArray[np.void]
    spans_cut: bool
    # See `DependencyLog`.
    stretches: NDArray[np.void]
    newest_stretches: NDArray[np.int64]
    findings: Findings
    handled: int
    rolled_back: int
    remote_events: int
    rounds: int
    wall_s: float
    process: tuple[str, int]


def exact_sum(values: NDArray[np.int64]) -> ExactSums:
    """The sum over the first axis, which may be past 64 bits."""
    high, low = (np.asarray(part.sum(axis=0)) for part in (values >> 31, values & (1 << 31) - 1))
    return high.astype(object) * (1 << 31) + low.astype(object)


def read_share(plan: Plan, mpi: Ranks, wall_s: float) -> Share:
    engine, ranks = mpi.engine, own_ranks(mpi)
    nodes, first_lanes = (
        np.flatnonzero(np.bincount(mpi.locations["node"][ranks])),
        mpi.code.layouts["first_lane"][ranks],
    )
    rank_ps, phase_ps = _spent_ps(mpi.accounts, ranks)
    skipped_ps = mpi.accounts.by_phase(mpi.accounts.skipped).transpose(2, 0, 1)
    clocks_ps = mpi.accounts.marked_clocks["value"].reshape(len(mpi.ranks), mpi.code.marks)
    traffic = mpi.datagrams.counters["value"].reshape(-1, COUNTERS)
    counted = [*(mpi.ranks[name][ranks] for name in COUNTS), mpi.nics.packet_hops["value"][nodes]]
    return Share(
        ranks=ranks,
        finish_ps=mpi.lanes["clock_ps"][first_lanes],
        rank_ps=rank_ps,
        phase_ps=phase_ps,
        counts=np.array([int(exact_sum(column)) for column in counted], object),
        traffic=exact_sum(traffic[nodes] if len(traffic) else traffic),
        last_arrival_ps=int(mpi.datagrams.last_arrivals["value"].max(initial=0)),
        simulated_messages=int(mpi.ranks["simulated_messages"][ranks].sum()),
        marked_clocks_ps=clocks_ps[ranks],
        skipped_ps=np.ascontiguousarray(skipped_ps[ranks]),
        links=_used_links(mpi.nics.net),
        transport=exact_sum(mpi.nics.net.transport_counts.view((np.int64, 3))),
        link_history=read_history(mpi.nics.net) if plan.scenario.link_history else [],
        train_packets=int(exact_sum(mpi.nics.nodes["train_packets"][nodes])),
        coarseness=int(exact_sum(mpi.nics.nodes["coarseness"][nodes])),
        spans=_spans(mpi.accounts),
        spans_cut=bool((mpi.accounts.span_counts["value"] > SPANS_PER_RANK).any()),
        stretches=mpi.accounts.log.stretches[: mpi.accounts.log.count],
        newest_stretches=mpi.accounts.log.newest["value"],
        findings=examine(plan, mpi, ranks),
        handled=engine.handled,
        rolled_back=engine.rolled_back,
        remote_events=engine.remote_events,
        rounds=engine.rounds,
        wall_s=wall_s,
        process=(socket.gethostname(), os.getpid()),
    )


def _spent_ps(accounts: Accounts, ranks: NDArray[np.int64]) -> tuple[NDArray[np.int64], ExactSums]:
    """Ranks by causes, and phases by causes."""
    totals = accounts.by_phase(accounts.totals)
    rank_ps = np.zeros((len(ranks), CAUSE_COUNT), np.int64)
    phase_ps = np.zeros((len(totals), CAUSE_COUNT), object)
    for phase, cause in zip(*np.nonzero(totals.any(axis=2)), strict=True):
        spent_ps = totals[phase, cause][ranks]
        rank_ps[:, cause] += spent_ps
        phase_ps[phase, cause] = int(exact_sum(spent_ps))
    return rank_ps, phase_ps


def _used_links(net: Interconnect) -> NDArray[np.int64]:
    ports = own_ports(net)
    ports = ports[net.ports["packets"][ports] > 0]
    return np.column_stack([ports, net.ports["wire_bytes"][ports], net.ports["packets"][ports]])


def _spans(accounts: Accounts) -> NDArray[np.void]:
    kept = np.flatnonzero(np.arange(SPANS_PER_RANK) < accounts.span_counts["value"][:, None])
    spans = np.zeros(len(kept), SPAN_SECONDS)
    spans["rank"] = kept // SPANS_PER_RANK * accounts.span_stride
    for name in ("phase", "cause"):
        spans[name] = accounts.spans[name][kept]
    for name in ("start", "end"):
        spans[f"{name}_s"] = accounts.spans[f"{name}_ps"][kept] / PS_PER_SECOND
    return spans
