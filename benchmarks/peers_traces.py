"""The MPI workloads of the comparison, and a writer for each peer's trace format."""

import random
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

HALO_STEPS = 10
HALO_BYTES = 65536
HALO_COMPUTE_NS = 1_000_000
ALLTOALL_BYTES = 16384


class Compute(NamedTuple):
    nanoseconds: int


class Exchange(NamedTuple):
    """Post all the receives and all the sends, then wait. A message's tag is its position."""

    sources: list[int]
    targets: list[int]
    size: int


class Collective(NamedTuple):
    # The call as SimGrid spells it, and the same as messages for peers that have no collectives.
    action: str
    exchanges: Iterator[Exchange]


Step = Compute | Exchange | Collective


@dataclass(frozen=True)
class Workload:
    ranks: int
    steps: Callable[[int], Iterator[Step]]
    # The arguments that give the same workload from a bundled app, if one can.
    app: list[str] | None = None

    def spelled_out(self, rank: int) -> Iterator[Compute | Exchange]:
        for step in self.steps(rank):
            if isinstance(step, Collective):
                yield from step.exchanges
            else:
                yield step


def halo(edge: int) -> Workload:
    """H(n) on a periodic cube whose edge is a power of two."""
    ranks = edge**3

    def neighbours(rank: int, signs: tuple[int, int]) -> list[int]:
        return [
            rank + ((rank // stride + sign) % edge - rank // stride % edge) * stride
            for stride in (1, edge, edge**2)
            for sign in signs
        ]

    def steps(rank: int) -> Iterator[Step]:
        partners = [rank ^ (1 << bit) for bit in range(ranks.bit_length() - 1)]
        for _ in range(HALO_STEPS):
            yield Compute(HALO_COMPUTE_NS)
            yield Exchange(neighbours(rank, (1, -1)), neighbours(rank, (-1, 1)), HALO_BYTES)
            yield Collective("allreduce 8 0", (Exchange([peer], [peer], 8) for peer in partners))

    return Workload(ranks, steps, ["halo", "--ranks", str(ranks)])


def alltoall(ranks: int) -> Workload:
    """A(n), by the pairwise algorithm."""

    def steps(rank: int) -> Iterator[Step]:
        shifts = (
            Exchange([(rank - shift) % ranks], [(rank + shift) % ranks], ALLTOALL_BYTES)
            for shift in range(1, ranks)
        )
        yield Collective(f"alltoall {ALLTOALL_BYTES} {ALLTOALL_BYTES}", shifts)

    options = ["--ranks", str(ranks), "-p", "op=alltoall", "-p", f"size={ALLTOALL_BYTES}"]
    return Workload(ranks, steps, ["collective", *options])


def permutations(ranks: int, size: int, count: int = 10) -> Workload:
    """P(n): in each step the ranks form a new random ring, and each sends to the next."""
    generator, rings = random.Random(ranks), []
    for _ in range(count):
        order = generator.sample(range(ranks), ranks)
        rings.append((order, {rank: place for place, rank in enumerate(order)}))

    def steps(rank: int) -> Iterator[Step]:
        for order, places in rings:
            yield Exchange([order[places[rank] - 1]], [order[(places[rank] + 1) % ranks]], size)

    return Workload(ranks, steps)


def scattered(workload: Workload) -> Workload:
    """The same messages, with the ranks placed on the nodes at random."""
    nodes = random.Random(workload.ranks).sample(range(workload.ranks), workload.ranks)
    rank_on = {node: rank for rank, node in enumerate(nodes)}

    def steps(node: int) -> Iterator[Step]:
        for step in workload.spelled_out(rank_on[node]):
            if isinstance(step, Exchange):
                sources, targets = ([nodes[rank] for rank in ranks] for ranks in step[:2])
                yield Exchange(sources, targets, step.size)
            else:
                yield step

    return Workload(workload.ranks, steps)


def write_simgrid(workload: Workload, folder: Path) -> Path:
    """A time-independent trace for hosts of 1 Gflop/s: a file for each rank, and their index."""
    paths = [folder / f"rank-{rank}.txt" for rank in range(workload.ranks)]
    for rank, path in enumerate(paths):
        actions = ["init"]
        for step in workload.steps(rank):
            match step:
                case Compute(nanoseconds):
                    actions.append(f"compute {nanoseconds}")
                case Exchange(sources, targets, size):
                    actions += [f"irecv {peer} {tag} {size}" for tag, peer in enumerate(sources)]
                    actions += [f"isend {peer} {tag} {size}" for tag, peer in enumerate(targets)]
                    actions.append("waitall")
                case Collective(action, _):
                    actions.append(action)
        path.write_text("".join(f"{rank} {action}\n" for action in [*actions, "finalize"]))
    index = folder / "trace.txt"
    index.write_text("".join(f"{path}\n" for path in paths))
    return index


def write_goal(workload: Workload, folder: Path) -> Path:
    """A GOAL schedule in picoseconds: LogGOPSim takes only whole numbers for its time per byte."""
    path = folder / "schedule.goal"
    with path.open("w") as schedule:
        schedule.write(f"num_ranks {workload.ranks}\n")
        for rank in range(workload.ranks):
            schedule.write(f"rank {rank} {{\n{''.join(_goal_lines(workload, rank))}}}\n")
    return path


def _goal_lines(workload: Workload, rank: int) -> Iterator[str]:
    before: list[str] = []
    for number, step in enumerate(workload.spelled_out(rank)):
        match step:
            case Compute(nanoseconds):
                operations = [f"calc {nanoseconds * 1000}"]
            case Exchange(sources, targets, size):
                operations = [f"recv {size}b from {p} tag {t}" for t, p in enumerate(sources)]
                operations += [f"send {size}b to {p} tag {t}" for t, p in enumerate(targets)]
        labels = [f"s{number}o{position}" for position in range(len(operations))]
        for label, operation in zip(labels, operations, strict=True):
            yield f"{label}: {operation}\n"
            yield from (f"{label} requires {earlier}\n" for earlier in before)
        before = labels


DUMPI_MAGIC = b"\xff\xaa\xddDUMPI"
ISEND, IRECV, WAITALL, INIT, FINALIZE, END_OF_STREAM = 8, 12, 18, 124, 125, 293
DUMPI_BYTE, DUMPI_WORLD, DUMPI_FIRST_REQUEST, DUMPI_HAS_WALL_TIME = 5, 2, 2, 8


def write_dumpi(workload: Workload, folder: Path) -> Path:
    """DUMPI files with only the parts that CODES reads. Returns the prefix of their names."""
    # The version, then an empty start time, host name, user name and mesh.
    header = bytes([13, 0, 0]) + bytes(16)
    time_biases = bytes(8)
    for rank in range(workload.ranks):
        calls = b"".join(_dumpi_calls(workload, rank)) + struct.pack(">H", END_OF_STREAM)
        body = DUMPI_MAGIC + header + time_biases + calls
        # Where the header, the calls and the empty footer start. Other sections are absent.
        offsets = [0, 0, 0, len(DUMPI_MAGIC), len(DUMPI_MAGIC + header), len(body), 0]
        index = DUMPI_MAGIC + struct.pack(">7Q", *offsets)
        (folder / f"dumpi-{rank:04}.bin").write_bytes(body + index)
    return folder / "dumpi-"


def _dumpi_calls(workload: Workload, rank: int) -> Iterator[bytes]:
    clock_ns = 0

    def call(label: int, layout: str, *arguments: int) -> bytes:
        now = divmod(clock_ns, 10**9)
        return struct.pack(f">HBHIHI{layout}", label, DUMPI_HAS_WALL_TIME, *now, *now, *arguments)

    yield call(INIT, "i", 0)
    for step in workload.spelled_out(rank):
        if isinstance(step, Compute):
            clock_ns += step.nanoseconds
            continue
        posts = [(IRECV, peer, tag) for tag, peer in enumerate(step.sources)]
        posts += [(ISEND, peer, tag) for tag, peer in enumerate(step.targets)]
        requests = range(DUMPI_FIRST_REQUEST, DUMPI_FIRST_REQUEST + len(posts))
        for request, (label, peer, tag) in zip(requests, posts, strict=True):
            yield call(label, "ihiihi", step.size, DUMPI_BYTE, peer, tag, DUMPI_WORLD, request)
        yield call(WAITALL, f"ii{len(posts)}i", len(posts), len(posts), *requests)
    yield call(FINALIZE, "")
