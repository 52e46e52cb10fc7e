"""Trains against packets under a transport, on generated jobs that congest a small fat tree.

    python benchmarks/transport_trains.py [--first-seed N] [--cases N]

The figures do not depend on the hardware.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from measure import table_head, table_row

import pdes
from pdes.api import prepare
from pdes.nic.transports import longest_faithful_train

PAYLOAD, PACKETS = 4096, 600_000  # of a whole job
PATTERNS = ("permutation", "shift", "incast", "few to few", "alltoall", "allreduce")
FIRST_SEED, CASES = 1000, 60  # seeds below 100 were used in development
LONG_TRAIN = 256
DCQCN = {"kind": "roce"}
PFC_ALONE = DCQCN | {"congestion_control": "none"}
# Each transport with a length of train. None is the longest that the default allows.
ROWS = [
    ("DCQCN", DCQCN, (None, LONG_TRAIN)),
    ("PFC alone", PFC_ALONE, (None, LONG_TRAIN)),
    ("Slingshot", {"kind": "slingshot"}, (LONG_TRAIN,)),
    ("Credits", {"kind": "credits"}, (LONG_TRAIN,)),
]


@dataclass(frozen=True)
class Case:
    seed: int
    pattern: str
    nodes: int
    network: dict[str, object]
    app: Callable[[pdes.Job], None]

    def machine(self, transport: dict[str, object]) -> dict[str, object]:
        return {"network": self.network | {"transport": transport}}

    def run(self, transport: dict[str, object], length: int) -> pdes.Result:
        options = {"ranks": self.nodes, "workers": 1, "every_step": True, "seed": self.seed}
        fidelity = f"train:{length}" if length > 1 else "packet"
        return pdes.simulate(self.machine(transport), self.app, fidelity=fidelity, **options)

    def longest_train(self, transport: dict[str, object]) -> int:
        scenario = prepare(self.machine(transport), self.app, ranks=self.nodes)
        return longest_faithful_train(scenario.machine.network, scenario.topology)


def generate(seed: int, extra_latency_ns: int = 0) -> Case:
    draw, pattern = np.random.default_rng(seed), PATTERNS[seed % len(PATTERNS)]
    down, leaves = int(draw.choice([4, 8])), int(draw.integers(2, 5))
    network = {
        "topology": "fat-tree",
        "down": [down, leaves],
        "up": [1, down // int(draw.choice([1, 2, 4]))],
        "routing": ("ecmp", "spray")[seed // len(PATTERNS) % 2],
        "link": {
            "bandwidth": f"{draw.choice([200, 400, 800])} Gb/s",
            "latency": f"{draw.integers(300, 1500) + extra_latency_ns} ns",
        },
        "packet": {"payload": PAYLOAD, "header": 82},
    }
    nodes, steps, pause_s = down * leaves, int(draw.integers(1, 5)), draw.choice([0, 1e-4, 1e-3])
    senders, receivers = _pairs(pattern, nodes, draw)
    size = PACKETS * PAYLOAD // (steps * len(senders))

    def app(job: pdes.Job) -> None:
        with job.repeat(steps):
            job.compute(pause_s)
            if pattern == "allreduce":
                job.allreduce(size // 2)
            else:
                job.exchange(job.messages(senders, receivers, size))

    return Case(seed, pattern, nodes, network, app)


def _pairs(pattern: str, nodes: int, draw: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    order, every = draw.permutation(nodes), np.arange(nodes)
    if pattern == "shift":
        return every, (every + draw.integers(1, nodes)) % nodes
    if pattern == "incast":
        targets = draw.integers(1, 4)
        return order[targets:], order[every[targets:] % targets]
    if pattern == "few to few":
        return np.tile(order, 3), np.concatenate([np.roll(order, k) for k in (1, 2, 3)])
    if pattern == "alltoall":
        distances = np.repeat(every[1:], nodes)
        return np.tile(every, nodes - 1), (np.tile(every, nodes - 1) + distances) % nodes
    return order, np.roll(order, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--cases", type=int, default=CASES)
    arguments = parser.parse_args()
    cases = [generate(arguments.first_seed + number) for number in range(arguments.cases)]
    print(table_head("Transport", "Trains", "Median", "Worst", "Within 10%", "Fewer events"))
    for name, transport, lengths in ROWS:
        references = [case.run(transport, 1) for case in cases]
        for length in lengths:
            runs = [case.run(transport, length or case.longest_train(transport)) for case in cases]
            print(table_row([name, length or "default", *_figures(runs, references)]), flush=True)
        if transport is DCQCN:  # it is chaotic, so even packets agree with packets only so well
            runs = [generate(case.seed, extra_latency_ns=1).run(transport, 1) for case in cases]
            print(table_row([name, "packets, +1 ns a link", *_figures(runs, references)]))


def _figures(runs: list[pdes.Result], references: list[pdes.Result]) -> list[str]:
    pairs = list(zip(runs, references, strict=True))
    errors = np.array([run.runtime_s / packets.runtime_s - 1 for run, packets in pairs])
    savings = [packets.engine.events / run.engine.events for run, packets in pairs]
    return [
        f"{np.median(abs(errors)):.1%}",
        f"{max(errors, key=abs):+.0%}",
        f"{np.sum(abs(errors) <= 0.1)} of {len(errors)}",
        f"{np.median(savings):.0f}x",
    ]


if __name__ == "__main__":
    main()
