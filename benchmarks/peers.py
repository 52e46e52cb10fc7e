"""Time pdes beside ROSS, CODES, SimGrid and LogGOPSim, and print a Markdown table.

A case whose peer has no path is run on pdes alone. README.md describes the cases.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import peers_runs as runs
from measure import PDES, measure, table_head, table_row
from peers_networks import Network, dragonfly, fat_tree, torus
from peers_runs import MODES, Phold, Run
from peers_traces import Workload, alltoall, halo, permutations, scattered, write_simgrid

KIB, MIB = 2**10, 2**20
PEERS = {
    "ross": "ROSS's phold model",
    "codes": "CODES's model-net-mpi-replay, built with DUMPI",
    "simgrid": "SimGrid's smpirun",
    "loggopsim": "LogGOPSim, with txt2bin beside it",
}


@dataclass(frozen=True)
class Setting:
    folder: Path
    # The path of the case's peer, if there is one.
    peer: Path | None
    mpiexec: str


Job = tuple[Network, Workload]


def halo_job(edge: int) -> Job:
    return torus(edge), halo(edge)


def alltoall_job(network: Network) -> Job:
    return network, alltoall(network.nodes)


def permutations_job(network: Network, size: int) -> Job:
    return network, permutations(network.nodes, size)


def phold_against_ross(phold: Phold, setting: Setting) -> Iterator[Run]:
    """Each side in every mode. The baseline is ROSS in its best."""
    if peer := setting.peer:
        theirs = [runs.ross(peer, setting.mpiexec, phold, mode, setting.folder) for mode in MODES]
        yield from sorted(theirs, key=lambda run: -run.rate)
    yield from (runs.pdes_phold(phold, mode) for mode in MODES)


def ties_against_none(phold: Phold, setting: Setting) -> Iterator[Run]:
    yield runs.pdes_phold(phold, "sequential")
    yield runs.pdes_phold(phold, "sequential", "--simultaneous")


def packets_against_codes(job: Job, setting: Setting) -> Iterator[Run]:
    network, workload = job
    if setting.peer:
        yield runs.codes(setting.peer, network, workload, setting.folder)
    source = workload.app or [str(write_simgrid(workload, setting.folder))]
    arguments = [*source, "--fidelity", "packet"]
    yield runs.pdes_run("pdes, packet", network, arguments, setting.folder, rate=True)


def default_against_simgrid(job: Job, setting: Setting) -> Iterator[Run]:
    network, workload = job
    trace = write_simgrid(workload, setting.folder)
    if setting.peer:
        yield runs.simgrid(setting.peer, network, trace, setting.folder)
    yield runs.pdes_run("pdes, the same files", network, [str(trace)], setting.folder)
    # The two sides' predictions differ under contention, and this is what the default stands for.
    reference = [str(trace), "--fidelity", "packet"]
    yield runs.pdes_run("pdes, packet", network, reference, setting.folder)


def analytic_against_loggopsim(job: Job, setting: Setting) -> Iterator[Run]:
    network, workload = job
    if setting.peer:
        yield runs.loggopsim(setting.peer, network, workload, setting.folder)
    converted = setting.folder / "converted.pdes"
    measure([PDES, "convert", write_simgrid(workload, setting.folder), "-o", converted])
    for source, arguments in [("converted trace", [str(converted)]), ("app", workload.app)]:
        arguments = [*arguments, "--fidelity", "analytic"]
        yield runs.pdes_run(f"pdes, analytic, {source}", network, arguments, setting.folder)


def linear_against_pairwise(job: Job, setting: Setting) -> Iterator[Run]:
    network, workload = job
    for algorithm in ("pairwise", "linear"):
        choice = ["--set", f"mpi.collectives.alltoall={algorithm}"]
        arguments = [*workload.app, "--fidelity", "analytic", *choice]
        yield runs.pdes_run(f"pdes, analytic, {algorithm}", network, arguments, setting.folder)


@dataclass(frozen=True)
class Case:
    peer: str | None
    # Yields the baseline first.
    compare: Callable[..., Iterator[Run]]
    job: Phold | Job
    # Takes the same code paths, so running it first leaves nothing to compile.
    small_job: Phold | Job


def phold_cases() -> dict[str, Case]:
    tiny, million = Phold(lps=1024, events=1, end=10), Phold(lps=1_048_576, events=1, end=8)
    jobs = {
        "phold-1024": Phold(1024, 16, end=500),
        "phold-65536": Phold(65_536, 16, end=8),
        "phold-1048576": million,
        # Fewer than one event falls within a lookahead, so two processes must speculate.
        "phold-short-lookahead": Phold(16_384, 4, end=60, lookahead=1e-5),
    }
    cases = {name: Case("ross", phold_against_ross, job, tiny) for name, job in jobs.items()}
    return cases | {"phold-ties": Case(None, ties_against_none, million, tiny)}


def packet_cases() -> dict[str, Case]:
    small_tree, small_dragonfly = alltoall_job(fat_tree(8, "adaptive")), alltoall_job(dragonfly(2))
    jobs = {
        "packet-halo-512": (halo_job(8), halo_job(4)),
        "packet-torus-1000": [permutations_job(torus(edge), 64 * KIB) for edge in (10, 4)],
        "packet-fat-tree-576": (alltoall_job(fat_tree(24, "adaptive")), small_tree),
        "packet-fat-tree-1296": (alltoall_job(fat_tree(36, "adaptive")), small_tree),
        "packet-dragonfly-342": (alltoall_job(dragonfly(3)), small_dragonfly),
        "packet-dragonfly-1056": (alltoall_job(dragonfly(4)), small_dragonfly),
    }
    return {name: Case("codes", packets_against_codes, *sizes) for name, sizes in jobs.items()}


def default_cases() -> dict[str, Case]:
    jobs = {
        "default-halo-4096": [halo_job(edge) for edge in (16, 4)],
        "default-alltoall-1024": [alltoall_job(fat_tree(leaves)) for leaves in (32, 8)],
        "default-torus-1728": [permutations_job(torus(edge), MIB) for edge in (12, 4)],
        "default-torus-2744": [permutations_job(torus(edge), MIB) for edge in (14, 4)],
        "default-torus-alltoall-512": [alltoall_job(torus(edge)) for edge in (8, 4)],
        "default-fat-tree-4096": [permutations_job(fat_tree(leaves), MIB) for leaves in (64, 8)],
        "default-scattered-512": [(torus(edge), scattered(halo(edge))) for edge in (8, 4)],
    }
    return {name: Case("simgrid", default_against_simgrid, *sizes) for name, sizes in jobs.items()}


def analytic_cases() -> dict[str, Case]:
    halos = [halo_job(edge) for edge in (32, 4)]
    trees = [alltoall_job(fat_tree(leaves)) for leaves in (32, 8)]
    return {
        "analytic-halo-32768": Case("loggopsim", analytic_against_loggopsim, *halos),
        "analytic-linear-1024": Case(None, linear_against_pairwise, *trees),
    }


def run_case(case: Case, job: Phold | Job, peer: Path | None, mpiexec: str) -> list[Run]:
    with tempfile.TemporaryDirectory() as folder:
        return list(case.compare(job, Setting(Path(folder), peer, mpiexec)))


def speed_up(run: Run, baseline: Run | None) -> str:
    if baseline is None or run is baseline:
        return ""
    whole = f"{baseline.process.wall_s / run.process.wall_s:.2f}x process"
    if run.rate and baseline.rate:
        return f"{run.rate / baseline.rate:.2f}x rate, {whole}"
    return whole


def describe(name: str, run: Run, baseline: Run | None) -> str:
    rate = f"{run.rate / 1e6:.2f}" if run.rate else ""
    prediction = f"{run.prediction_s * 1e3:.4f}" if run.prediction_s else ""
    undone = "" if run.undone is None else f"{run.undone:.3%}"
    cost = [f"{run.process.wall_s:.2f}", f"{run.process.peak_mib:,.0f}"]
    return table_row([name, run.label, *cost, rate, undone, prediction, speed_up(run, baseline)])


def main() -> None:
    cases = phold_cases() | packet_cases() | default_cases() | analytic_cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"by default all: {', '.join(cases)}")
    for peer, binary in PEERS.items():
        parser.add_argument(f"--{peer}", type=Path, metavar="PATH", help=binary)
    parser.add_argument("--mpiexec", default="mpiexec", help="of the MPI that ROSS was built with")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to check the set-up")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in cases]:
        parser.error(f"no case is called {unknown[0]}; there are {', '.join(cases)}")
    paths = {peer: getattr(options, peer).absolute() for peer in PEERS if getattr(options, peer)}
    if missing := [path for path in paths.values() if not path.is_file()]:
        parser.error(f"{missing[0]} is not a file")

    columns = [
        "Process (s)",
        "Peak (MiB)",
        "Rate (M/s)",
        "Rolled back",
        "Prediction (ms)",
        "Speed-up",
    ]
    print(table_head("Case", "Simulator", *columns))
    for name in options.cases or cases:
        case = cases[name]
        peer_path = paths.get(case.peer or "")
        alone = case.peer and not peer_path
        if alone:
            print(f"{name}: no --{case.peer} was given, so pdes runs alone", file=sys.stderr)
        run_case(case, case.small_job, None, options.mpiexec)
        job = case.small_job if options.small else case.job
        results = run_case(case, job, peer_path, options.mpiexec)
        for run in results:
            print(describe(name, run, None if alone else results[0]), flush=True)


if __name__ == "__main__":
    main()
