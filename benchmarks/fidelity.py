"""Compare `train` with `packet` fidelity, and print the tables of docs/fidelity.md.

A case is a traffic pattern on a network. Its reference is the mean of five packet-level runs, whose
seeds move each rank's start by about one packet time and drive the routing rule's random choices.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from measure import table_head, table_row
from numpy.typing import NDArray

import pdes
from pdes.machine.schema import Machine

PACKET_SEEDS = range(1, 6)
Ranks = NDArray[np.int64]
# Builds the traffic from the job, the bytes of a message and the case's own random numbers.
# Returns the ranks whose finish is the answer, or None for all.
Traffic = Callable[[pdes.Job, int, np.random.Generator], Ranks | None]


def halo(job: pdes.Job, size: int, random: np.random.Generator) -> None:
    job.exchange(job.grid(3).neighbours(), size)


def random_mapping(job: pdes.Job, size: int, random: np.random.Generator) -> None:
    cell_of_rank = random.permutation(job.ranks)
    rank_of_cell = np.argsort(cell_of_rank)
    job.exchange([rank_of_cell[peer[cell_of_rank]] for peer in job.grid(3).neighbours()], size)


def permutation(job: pdes.Job, size: int, random: np.random.Generator) -> None:
    ring = random.permutation(job.ranks)
    _deliver(job, ring, np.roll(ring, 1), size)


def pingpong(job: pdes.Job, size: int, random: np.random.Generator) -> None:
    far = job.ranks // 2 + job.ranks // 8 + 2
    _deliver(job, [0], [far], size)
    _deliver(job, [far], [0], size)


def incast(job: pdes.Job, size: int, random: np.random.Generator) -> None:
    ranks = random.permutation(job.ranks)
    _deliver(job, ranks[1 : job.ranks // 2], ranks[0], size)


def bystanders(job: pdes.Job, size: int, random: np.random.Generator) -> Ranks:
    """A quarter of the ranks send to one, and the answer is when the others' own messages end."""
    ranks = random.permutation(job.ranks)
    senders, others = ranks[1 : job.ranks // 4], ranks[job.ranks // 4 :]
    targets = [*[ranks[0]] * len(senders), *np.roll(others, 1)]
    _deliver(job, [*senders, *others], targets, size)
    return others


def transpose(job: pdes.Job, size: int, random: np.random.Generator) -> None:
    """The ranks hold one block each of a matrix with eight columns."""
    _deliver(job, job.rank, job.rank.reshape(-1, 8).T.ravel(), size)


def pencil_transposes(job: pdes.Job, size: int, random: np.random.Generator) -> None:
    job.alltoall(size, comm=job.split(job.rank // 8))
    job.alltoall(size, comm=job.split(job.rank % 8))


def small_among_large(job: pdes.Job, size: int, random: np.random.Generator) -> Ranks:
    """Even ranks run small allreduces while odd ones move bulk data. The answer is the former's."""
    is_even = job.rank % 2 == 0
    ring = random.permutation(job.rank[~is_even])
    _deliver(job, ring, np.roll(ring, 1), size)
    with job.repeat(8):
        job.allreduce(8, where=is_even)
    return job.rank[is_even]


def mixed_sizes(job: pdes.Job, size: int, random: np.random.Generator) -> None:
    """Four messages a rank, with sizes spread evenly on a log scale over a factor of 1,000."""
    senders = np.tile(job.rank, 4)
    targets = (senders + random.integers(1, job.ranks, len(senders))) % job.ranks
    _deliver(job, senders, targets, (size / 1000 ** random.random(len(senders))).astype(int))


def _deliver(job: pdes.Job, senders: Any, targets: Any, sizes: Any) -> None:
    messages = job.messages(senders, targets, sizes)
    job.wait(job.irecv(messages), job.isend(messages))


@dataclass(frozen=True)
class Pattern:
    traffic: Traffic
    # Packets in a message, in each suite.
    packets: tuple[int, int, int]
    latency_factor: int = 1


PATTERNS = {
    "halo": Pattern(halo, (256, 400, 320)),
    "random mapping": Pattern(random_mapping, (128, 100, 150)),
    "permutation": Pattern(permutation, (512, 300, 400)),
    "ping-pong": Pattern(pingpong, (1024, 500, 700)),
    "incast": Pattern(incast, (256, 600, 200)),
    "incast's bystanders": Pattern(bystanders, (512, 350, 450)),
    "matrix transpose": Pattern(transpose, (256, 700, 600)),
    "pencil transposes": Pattern(pencil_transposes, (64, 48, 80)),
    "small among large": Pattern(small_among_large, (1024, 800, 900)),
    "mixed sizes": Pattern(mixed_sizes, (1024, 600, 800)),
    "long links": Pattern(permutation, (512, 750, 640), latency_factor=100),
}


@dataclass(frozen=True)
class Network:
    routings: tuple[str, str]
    ranks: int
    bandwidth: float
    latency_ns: int
    payload: int
    keys: dict[str, Any]

    def machine(self, routing: str, latency_factor: int) -> Machine:
        latency = f"{self.latency_ns * latency_factor} ns"
        link = {"bandwidth": f"{self.bandwidth:.0f} B/s", "latency": latency}
        network = {"routing": routing, "link": link, "packet": {"payload": self.payload}}
        mpi = {"collectives": {"allreduce": "recursive-doubling", "alltoall": "pairwise"}}
        return Machine.model_validate({"network": network | self.keys, "mpi": mpi})


def torus(shape: list[int], *link: Any, **keys: Any) -> Network:
    keys |= {"topology": "torus", "shape": shape}
    return Network(("dimension-order", "adaptive"), int(np.prod(shape)), *link, keys)


def fat_tree(down: list[int], up: list[int], *link: Any, **keys: Any) -> Network:
    keys |= {"topology": "fat-tree", "down": down, "up": up}
    return Network(("d-mod-k", "adaptive"), int(np.prod(down)), *link, keys)


def dragonfly(groups: int, switches: int, nodes: int, links: int, *link: Any) -> Network:
    keys = {"groups": groups, "switches_per_group": switches, "nics_per_switch": nodes}
    keys = {"topology": "dragonfly", "links_between_groups": links, **keys}
    return Network(("minimal", "ugal"), groups * switches * nodes, *link, keys)


# The train rules were chosen on the first two suites. Never tune them on the third.
SUITES = {
    "tuning-1": [
        torus([4, 4, 4], 175e6, 100, 256),
        fat_tree([8, 8], [1, 8], 12.5e9, 100, 4096),
        dragonfly(9, 4, 2, 1, 12.5e9, 100, 4096),
    ],
    "tuning-2": [
        torus([6, 5, 4], 2e9, 40, 512, buffer=8192),
        fat_tree([6, 4, 4], [1, 3, 4], 25e9, 150, 2048),
        dragonfly(6, 4, 4, 2, 25e9, 120, 2048),
    ],
    "held-out": [
        torus([8, 4, 3], 5e9, 60, 1024),
        fat_tree([12, 8], [1, 6], 50e9, 90, 4096),
        dragonfly(5, 8, 2, 3, 10e9, 80, 1024),
    ],
}


@dataclass(frozen=True)
class Case:
    suite: int
    network: Network
    routing: str
    pattern: str

    def run(self, fidelity: str, seed: int) -> tuple[float, int]:
        """The answer in seconds, and the events that it took."""
        pattern, network = PATTERNS[self.pattern], self.network
        machine = network.machine(self.routing, pattern.latency_factor)
        job = pdes.Job(machine, network.ranks)
        job.compute(network.payload / network.bandwidth, variation="exponential")
        random = np.random.default_rng([self.suite, list(PATTERNS).index(self.pattern)])
        watched = pattern.traffic(job, pattern.packets[self.suite] * network.payload, random)
        result = pdes.simulate(machine, job.finish(), fidelity=fidelity, seed=seed, workers=1)
        finish_s = result.details.finish_s[job.rank if watched is None else watched]
        return float(finish_s.max()), result.engine.events


@dataclass(frozen=True)
class Outcome:
    error: float
    # The same for the first packet-level seed against the mean of all five.
    packet_error: float
    fewer_events: float


def cases(suite: str) -> Iterator[Case]:
    for pattern in PATTERNS:
        for network in SUITES[suite]:
            for routing in network.routings:
                yield Case(list(SUITES).index(suite), network, routing, pattern)


def compare(case: Case) -> Outcome:
    answers_s, events = np.array([case.run("packet", seed) for seed in PACKET_SEEDS]).T
    train_s, train_events = case.run("train", PACKET_SEEDS[0])
    reference_s = answers_s.mean()
    errors = train_s / reference_s - 1, answers_s[0] / reference_s - 1
    return Outcome(*errors, events.mean() / train_events)


def print_errors(suite: str, outcomes: list[Outcome]) -> None:
    columns = [
        f"{network.keys['topology']}, {routing}"
        for network in SUITES[suite]
        for routing in network.routings
    ]
    print(table_head(f"{suite.capitalize()} cases", *columns))
    for row, pattern in enumerate(PATTERNS):
        in_row = outcomes[row * len(columns) : (row + 1) * len(columns)]
        cells = [f"{outcome.error:+.1%} ({outcome.fewer_events:.0f}x)" for outcome in in_row]
        print(table_row([pattern, *cells]))
    print()


def summary(label: str, errors: list[float], saving: str) -> str:
    sizes = np.abs(errors)
    within = [f"{np.count_nonzero(sizes <= bound)} of {len(sizes)}" for bound in (0.1, 0.25)]
    return table_row([label, f"{np.median(sizes):.1%}", *within, f"{sizes.max():.0%}", saving])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=list(SUITES), help="by default all")
    chosen = parser.parse_args().suite
    rows = []
    for suite in [chosen] if chosen else SUITES:
        outcomes = [compare(case) for case in cases(suite)]
        print_errors(suite, outcomes)
        saving = statistics.geometric_mean(outcome.fewer_events for outcome in outcomes)
        errors = [outcome.error for outcome in outcomes]
        noise = [outcome.packet_error for outcome in outcomes]
        rows.append(summary(f"{suite}: `train`", errors, f"{saving:.1f}x"))
        rows.append(summary(f"{suite}: one `packet` seed", noise, ""))
    print(table_head("Cases", "Median error", "Within 10%", "Within 25%", "Worst", "Fewer events"))
    print("\n".join(rows))


if __name__ == "__main__":
    main()
