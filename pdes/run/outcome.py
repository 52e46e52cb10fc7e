"""Joins the workers' shares into a result."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdes import __version__
from pdes.common.time import PS_PER_SECOND
from pdes.machine.load import machine_to_dict
from pdes.mpi.accounts import SPANS_PER_RANK
from pdes.mpi.datagrams import FIRST_BIN, latency_bins
from pdes.network.changed_links import late_change_notices
from pdes.network.history import joined
from pdes.network.interconnect import TransportCounts
from pdes.network.topology import vertex_of
from pdes.network.transport_notices import idle_class_notices
from pdes.nic.nics import COARSENESS_SCALE
from pdes.result import CAUSES, Details, EngineReport, Result
from pdes.run.diagnosis import judge, link_name
from pdes.run.open_loop import saturation_notice, traffic_figures
from pdes.run.plan import Plan
from pdes.run.share import COUNTS, ExactSums, Share, exact_sum

BUSIEST_SHOWN = 5
# Fitted so that the estimate covers the true error nine times in ten; see docs/fidelity.md.
TRAIN_ERROR_FACTOR, LEAST_TRAIN_ERROR = 0.33, 0.004
LINK_LOAD = np.dtype(
    [
        ("port", "i4"),
        ("source", "i4"),
        ("target", "i4"),
        ("bytes", "i8"),
        ("packets", "i8"),
        ("busy_s", "f8"),
    ]
)


def assemble(plan: Plan, shares: Sequence[Share]) -> Result:
    scenario, program = plan.scenario, plan.scenario.program
    notices = [*scenario.notices, *judge(plan, [share.findings for share in shares])]
    notices += idle_class_notices(scenario.machine.network, scenario.job_names)
    if any(share.spans_cut for share in shares):
        notices.append(f"The timeline keeps only the first {SPANS_PER_RANK:,} spans of a rank.")
    rank_ps = np.zeros((program.ranks, len(CAUSES)), np.int64)
    finish_ps = np.zeros(program.ranks, np.int64)
    for share in shares:
        rank_ps[share.ranks], finish_ps[share.ranks] = share.rank_ps, share.finish_ps
    finished_ps = runtime_ps = int(finish_ps.max())
    if any(program.window_ps):  # open-loop traffic outlasts the ranks that inject it
        runtime_ps = max(runtime_ps, *(share.last_arrival_ps for share in shares))
    runtime_s = runtime_ps / PS_PER_SECOND
    phase_ps, counted, traffic = (
        _total(shares, name) for name in ("phase_ps", "counts", "traffic")
    )
    counts = dict(zip((*COUNTS, "packet_hops"), counted.tolist(), strict=True))
    idle_ps = int(exact_sum(runtime_ps - finish_ps))
    links = _link_loads(plan, np.concatenate([share.links for share in shares]))
    spans = np.sort(np.concatenate([share.spans for share in shares]), order=["rank", "start_s"])
    merit = program.merit if runtime_s else None
    is_overloaded = bool(links["busy_s"].max(initial=0) > finished_ps / PS_PER_SECOND)
    notices += late_change_notices(scenario.machine.network, runtime_s)
    figures = traffic_figures(plan, traffic, is_overloaded) if traffic.any() else None
    if figures and figures["saturated"]:
        notices.append(saturation_notice(is_overloaded))
    path, path_spans = None, spans[:0]
    if scenario.critical_path:
        from pdes.run.critical_path import critical_path

        path, path_spans = critical_path(plan, shares, int(finish_ps.argmax()), runtime_ps)
    finish_s, rank_seconds = finish_ps / PS_PER_SECOND, rank_ps / PS_PER_SECOND
    history = joined([part for share in shares for part in share.link_history])
    latencies = latency_bins(traffic[FIRST_BIN:]) if figures else None

    def means(spent_ps: ExactSums) -> dict[str, float]:
        seconds = spent_ps / (program.ranks * PS_PER_SECOND)
        return {f"{cause}_s": value for cause, value in zip(CAUSES, seconds.tolist(), strict=True)}

    phases = {
        name: means(ps) for name, ps in zip(program.phases, phase_ps, strict=True) if ps.any()
    }
    return Result(
        runtime_s=runtime_s,
        ranks=program.ranks,
        nodes=scenario.node_count,
        p2p_messages=counts["p2p_messages"],
        p2p_bytes=counts["p2p_bytes"],
        messages=counts["p2p_messages"] + counts["collective_messages"],
        bytes=counts["p2p_bytes"] + counts["collective_bytes"],
        packet_hops=counts["packet_hops"],
        simulated_share=1.0,
        skip_error=0.0,
        train_error=_train_error(shares, rank_ps, runtime_ps),
        breakdown={
            **means(phase_ps.sum(axis=0)),
            "idle_s": idle_ps / (program.ranks * PS_PER_SECOND),
        },
        phases=phases,
        busiest_links=_busiest(plan, links, runtime_s),
        merit=merit.at(runtime_s, phases) if merit else None,
        traffic=figures,
        critical_path=path,
        transport=_transport(shares) if scenario.has_transport else None,
        notices=notices,
        digest=_digest(rank_ps, links, [phase_ps, counted, traffic]),
        engine=_engine_report(plan, shares),
        version=__version__,
        machine=machine_to_dict(scenario.machine),
        workload=scenario.workload,
        params=scenario.params,
        options=scenario.options,
        seed=scenario.seed,
        details=Details(
            scenario, finish_s, rank_seconds, links, spans, path_spans, history, latencies
        ),
    )


def _total(shares: Sequence[Share], name: str) -> Any:
    return sum(getattr(share, name) for share in shares)


def _transport(shares: Sequence[Share]) -> dict[str, int]:
    return dict(zip(TransportCounts.dtype.names or (), _total(shares, "transport"), strict=True))


def _train_error(shares: Sequence[Share], rank_ps: NDArray[np.int64], runtime_ps: int) -> float:
    """Trains are exact on an empty network. Their error grows with length, and with waiting."""
    train_packets = _total(shares, "train_packets")
    if train_packets == 0 or runtime_ps == 0:
        return 0.0
    coarseness = _total(shares, "coarseness") / (COARSENESS_SCALE * train_packets)
    last = rank_ps[rank_ps.sum(axis=1).argmax()]
    unhindered_ps = sum(
        int(last[CAUSES.index(cause)]) for cause in ("compute", "overhead", "transfer", "file_io")
    )
    waiting = 1 - unhindered_ps / runtime_ps
    return max(TRAIN_ERROR_FACTOR * coarseness**0.5 * waiting, LEAST_TRAIN_ERROR)


def _link_loads(plan: Plan, counts: NDArray[np.int64]) -> NDArray[np.void]:
    topology, order = plan.scenario.topology, np.argsort(counts[:, 0], kind="stable")
    links = np.zeros(len(counts), LINK_LOAD)
    for column, name in enumerate(("port", "bytes", "packets")):
        links[name] = counts[order, column]
    links["source"] = vertex_of(topology, links["port"])
    links["target"] = vertex_of(topology, topology.peer_port[links["port"]])
    costs = plan.link_kinds.links["ps_per_byte"][plan.link_kinds.link_of(topology, links["port"])]
    links["busy_s"] = links["bytes"] * costs / PS_PER_SECOND
    return links


def _busiest(plan: Plan, links: NDArray[np.void], runtime_s: float) -> list[dict[str, Any]]:
    return [
        {
            "link": link_name(plan.scenario.topology, link["port"]),
            "bytes": int(link["bytes"]),
            # Traffic may outlast the ranks that sent it.
            "utilisation": min(float(link["busy_s"]) / runtime_s, 1.0) if runtime_s else 0.0,
        }
        for link in links[np.argsort(-links["busy_s"], kind="stable")[:BUSIEST_SHOWN]]
    ]


def _digest(rank_ps: NDArray[np.int64], links: NDArray[np.void], totals: list[ExactSums]) -> str:
    digest = hashlib.sha256(repr([total.tolist() for total in totals]).encode())
    for values in (rank_ps, links["port"], links["bytes"], links["packets"]):
        digest.update(np.ascontiguousarray(values, "<i8").ravel().data)
    return digest.hexdigest()[:32]


def _engine_report(plan: Plan, shares: Sequence[Share]) -> EngineReport:
    parallel = "optimistic" if plan.optimistic else "conservative"
    return EngineReport(
        workers=plan.workers,
        sync=parallel if plan.workers > 1 else "sequential",
        events=_total(shares, "handled") - _total(shares, "rolled_back"),
        rolled_back=_total(shares, "rolled_back"),
        wall_s=max(share.wall_s for share in shares),
        rounds=shares[0].rounds,
        remote_events=_total(shares, "remote_events"),
        processes=len({share.process for share in shares}),
    )
