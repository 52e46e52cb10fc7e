"""Fast-forward against --every-step, on jobs from a seeded generator.

    python benchmarks/fast_forward.py [FIRST_SEED [JOBS]]

Seeds below 2,000 were used while the method was being made. docs/fidelity.md quotes others.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from measure import table_head, table_row

import pdes
from pdes import api
from pdes.network.building import build_topology
from pdes.run.skipping.policy import work_of

MACHINES = (
    *("bluegene-l", "bluegene-q", "dgx-h100", "fat-tree", "frontier"),
    *("fugaku", "gpu-cluster", "summit", "taihulight", "tianhe-2"),
)
WORK = 12e6  # the events of a job with every step, roughly
LEAST_STEPS, MOST_STEPS = 100, 20_000
Random = np.random.Generator
# A workload and its parameters, for a number of steps.
Maker = Callable[[int], dict[str, Any]]


def between(random: Random, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def bundled(random: Random) -> Maker:
    size = round(between(random, 8, 1e5))
    op = str(random.choice(["allreduce", "alltoall", "allgather", "bcast", "barrier"]))
    app, count, params = [
        ("halo", "steps", {"size": size, "compute": between(random, 1e-6, 1e-3)}),
        ("ljs", "steps", {"atoms_per_rank": round(between(random, 200, 8000))}),
        ("kmc", "cycles", {"cells_per_rank": 16, "vacancy_share": between(random, 1e-4, 1e-2)}),
        ("kmc", "cycles", {"exchange": "merged", "pipeline": True}),
        ("stencil", "steps", {"cells": int(random.integers(100, 200)), "levels": 8}),
        ("collective", "repeats", {"op": op, "size": size // 8}),
    ][random.integers(6)]
    return lambda steps: {"workload": app, "params": params | {count: steps}}


def written(random: Random) -> Maker:
    """Loops in a row and in a nest, of exchanges, pipelines and collectives, with uneven work."""
    seed = random.integers(1 << 30)

    def build(job: pdes.Job, *, steps: int) -> None:
        random = np.random.default_rng(seed)
        job.bcast(round(between(random, 8, 1e6)))
        loops = random.integers(1, 3)
        for _ in range(loops):
            inner = int(random.choice([1, 1, 12, 40]))
            with job.repeat(-(-steps // (inner * loops))):
                with job.repeat(inner):
                    add_step(job, random)
                if random.random() < 0.5:
                    job.allreduce(8)
        job.gather(1000)

    return lambda steps: {"workload": build, "params": {"steps": steps}}


def add_step(job: pdes.Job, random: Random) -> None:
    size, ranks = round(between(random, 8, 6e4)), job.ranks
    load = 1 + random.choice([0, 0, 0.05, 0.5]) * random.random(ranks)
    with job.phase("work"):
        variation = float(random.choice([0, 0.02, 0.1, 0.4]))
        job.compute(between(random, 2e-6, 1e-3) * load, variation=variation)
    with job.phase("messages"):
        pattern = random.integers(6)
        if pattern < 2:
            grid = job.grid(int(random.integers(1, 4)), periodic=bool(pattern))
            job.exchange(grid.neighbours(), size)
        elif pattern == 2:
            targets = random.permutation(ranks)
            job.sendrecv(targets, size, np.argsort(targets))
        elif pattern == 3:
            job.recv(np.where(job.rank % 8 > 0, job.rank - 1, job.NOBODY))
            job.compute(1e-5)
            job.send(np.where(job.rank % 8 < 7, job.rank + 1, job.NOBODY), size)
        elif pattern == 4:
            job.alltoall(size // 8, comm=job.split(job.rank % (ranks // 8), job.rank))
        else:
            request = job.iallreduce(size)
            job.compute(between(random, 2e-6, 1e-4))
            job.wait(request)


def traced(random: Random) -> Maker:
    """Steps written out, as in a trace: they drift and jitter, and some are slow or irregular."""
    seed = random.integers(1 << 30)

    def build(job: pdes.Job, *, steps: int) -> None:
        random = np.random.default_rng(seed)
        peers = job.grid(int(random.integers(2, 4)), periodic=random.random() < 0.5).neighbours()
        time_s, size = between(random, 5e-6, 1e-3), between(random, 100, 5e4)
        drift, jitter = random.uniform(-0.5, 1, 2), random.choice([0.02, 0.1, 0.5])
        sums_every, extra_share = random.choice([1, 10, 10**9]), random.choice([0, 0.05])
        for step in range(steps):
            slower, larger = 1 + drift * step / steps
            stalls = 30 * (random.random(job.ranks) < 0.01 / job.ranks)
            job.compute(time_s * (slower * random.lognormal(0, jitter, job.ranks) + stalls))
            job.exchange(peers, size * larger * random.uniform(0.9, 1.1, job.ranks))
            if step % sums_every == 0:
                job.allreduce(8)
            if random.random() < extra_share:
                job.gather(2000)

    return lambda steps: {"workload": build, "params": {"steps": min(steps, 1500)}}


@dataclass(frozen=True)
class Case:
    name: str
    # Its result, and the time of each tenant, with or without every step.
    run: Callable[[bool], tuple[pdes.Result, list[float]]]


def draw_case(seed: int, work: float = WORK) -> Case:
    random = np.random.default_rng(seed)
    kind = ("bundled", "written", "traced", "written", "tenants", "bundled", "written", "ring")[
        seed % 8
    ]
    machine, ranks = str(random.choice(MACHINES)), int(random.choice([16, 24, 32, 64, 128, 256]))
    options: dict[str, Any] = {"ranks_per_node": int(random.choice([1, 2, 4])), "seed": seed}
    options |= {"fidelity": str(random.choice(["packet", "packet", "train", "analytic"]))}
    options |= {"allocation": "random"} if random.random() < 0.3 else {}
    options |= {"mapping": "random"} if random.random() < 0.4 else {}
    overrides = options["overrides"] = {}
    room = (
        build_topology(pdes.load_machine(machine).network, None).nodes * options["ranks_per_node"]
    )
    ranks = min(ranks, room)
    if random.random() < 0.2:
        interval_s = between(random, 1e-3, 1)
        overrides["node.noise.interval"] = f"{interval_s} s"
        overrides["node.noise.duration"] = f"{interval_s / 200} s"

    def sized(maker: Maker, work: float) -> dict[str, Any]:
        scenario = api.prepare(machine, ranks=ranks, **maker(80), **options)
        steps = np.clip(80 * work / work_of(scenario), LEAST_STEPS, MOST_STEPS)
        return maker(int(steps)) | {"ranks": ranks}

    if kind == "tenants":
        ranks = min(ranks, 64, room // 3)
        jobs = [
            sized((bundled, written)[n % 2](random), work / 4) for n in range(random.integers(2, 4))
        ]
        jobs[-1]["start"] = float(random.choice([0, between(random, 1e-3, 0.1)]))
        options["allocation"] = "random"
        return Case(f"{machine} tenants", lambda every: run_tenants(machine, jobs, options, every))
    if kind == "ring":
        op = str(random.choice(["allreduce", "allgather", "reduce_scatter"]))
        overrides[f"mpi.collectives.{op}"], ranks = "ring", int(random.integers(400, 900))
        ranks = min(ranks, room)
        size = round(between(random, 8, 8000)) * (1 if op == "allgather" else ranks)
        job = {"workload": "collective", "params": {"op": op, "size": size}, "ranks": ranks}
    else:
        job = sized({"bundled": bundled, "written": written, "traced": traced}[kind](random), work)
    name = job["workload"] if kind == "bundled" else kind

    def run(every_step: bool) -> tuple[pdes.Result, list[float]]:
        result = pdes.simulate(machine, **job, **options, every_step=every_step, workers=1)
        return result, [result.runtime_s]

    return Case(f"{machine} {name}", run)


def run_tenants(
    machine: str, jobs: list[dict[str, Any]], options: dict[str, Any], every_step: bool
) -> tuple[pdes.Result, list[float]]:
    outcome = pdes.simulate_jobs(machine, jobs, **options, every_step=every_step, workers=1)
    return outcome.together, [job.runtime_s for job in outcome.jobs]


@dataclass(frozen=True)
class Comparison:
    error: float  # of the worst tenant
    stated: float
    share: float
    saving: float  # in events
    equal_counts: bool
    hops_error: float
    breakdown_error: float  # of the worst cause, as a share of the runtime


def compare(case: Case) -> Comparison:
    (fast, fast_s), (full, full_s) = case.run(False), case.run(True)
    counts = ("messages", "bytes", "p2p_messages", "p2p_bytes")
    causes = [abs(fast.breakdown[cause] - seconds) for cause, seconds in full.breakdown.items()]
    return Comparison(
        error=max(np.divide(fast_s, full_s) - 1, key=abs),
        stated=fast.skip_error,
        share=fast.simulated_share,
        saving=full.engine.events / fast.engine.events,
        equal_counts=all(getattr(fast, name) == getattr(full, name) for name in counts),
        hops_error=abs(fast.packet_hops - full.packet_hops) / max(full.packet_hops, 1),
        breakdown_error=max(causes) / full.runtime_s,
    )


def main(first_seed: int = 2000, jobs: int = 64) -> None:
    print(
        table_head(
            "Seed", "Job", "Error", "Stated", "Simulated", "Saving", "Counts", "Hops", "Breakdown"
        )
    )
    found = []
    for seed in range(first_seed, first_seed + jobs):
        case = draw_case(seed)
        found.append(one := compare(case))
        shares = (
            f"{one.error:+.2%}",
            f"{one.stated:.2%}",
            f"{one.share:.1%}",
            f"{one.saving:.1f}x",
        )
        counts = "equal" if one.equal_counts else "DIFFER"
        others = f"{one.hops_error:.3%}", f"{one.breakdown_error:.1%}"
        print(table_row([seed, case.name, *shares, counts, *others]), flush=True)
    skipped = [one for one in found if one.stated]
    errors = np.abs([one.error for one in skipped])
    covered = sum(abs(one.error) <= one.stated for one in skipped)
    saving = np.exp(np.mean(np.log([one.saving for one in found])))
    print(
        f"\n{len(skipped)} of {jobs} jobs skipped steps. "
        f"Their error: median {np.median(errors):.2%}, "
        f"nine in ten within {np.quantile(errors, 0.9):.2%}, worst {errors.max():.2%}. "
        f"The stated error covers {covered}. All {jobs} save {saving:.1f}x (geometric mean)."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
