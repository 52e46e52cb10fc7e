"""Runs every algorithm as plain Python, with synchronous sends, and follows its data.

Block i of the data is given 2**i bytes, so that a message's size says which blocks it carries. A
rank holds, for each block, the set of ranks whose contributions are in it.
"""

import itertools
import math
import random
from collections import Counter, defaultdict, deque
from types import SimpleNamespace

import numpy as np
import pytest

from pdes import InputError, load_machine, simulate
from pdes.common.collective_kinds import Collective
from pdes.mpi import step as step_module
from pdes.mpi.algorithms import (
    choices_for,
    exchanges,
    multi_link,
    nccl,
    patterns,
    reductions,
    rooted,
    scans,
    vendors,
)
from pdes.plugins import ALGORITHMS, is_built_in

SIZES = range(1, 34)
LISTED = (Collective.GATHER, Collective.SCATTER, Collective.ALLGATHER, Collective.REDUCE_SCATTER)
PIECES = 40
WHOLE_BYTES = (1 << PIECES) - 1
# Their messages' sizes do not say what they carry. test_libraries.py checks them.
NOT_FOLLOWED = {
    (Collective.SCAN, "butterfly"),
    (Collective.SCAN, "mpich"),
    (Collective.ALLGATHER, "segmented-ring"),
    (Collective.ALLGATHER, "multi-ring"),
}


def algorithms(*kinds):
    return [
        pytest.param(kind, function, id=f"{kind.name.lower()}-{name}")
        for kind in kinds
        for name, function in ALGORITHMS[kind].items()
        if is_built_in(function) and (kind, name) not in NOT_FOLLOWED
    ]


@pytest.fixture(autouse=True)
def plain_python(monkeypatch):
    own = (exchanges, multi_link, nccl, reductions, rooted, scans, vendors)
    for module in (step_module, patterns, *own):
        for name, value in list(vars(module).items()):
            monkeypatch.setattr(module, name, getattr(value, "py_func", value))
        monkeypatch.setattr(module, "bit_length", int.bit_length, raising=False)


@pytest.fixture
def labelled_pieces(monkeypatch):
    """Pieces of a vector are labelled like blocks. The last takes the bits that are left."""

    def pieces_bytes(size_bytes, pieces, first, count):
        assert 0 <= first < first + count <= pieces
        return (1 << (PIECES if first + count == pieces else first + count)) - (1 << first)

    for module in (patterns, multi_link, nccl):
        monkeypatch.setattr(module, "pieces_bytes", pieces_bytes)
        monkeypatch.setattr(module, "pipeline_chunks", lambda *_: 3)


def steps_of(algorithm, rank, ranks, **fields):
    defaults = dict(
        root=0,
        size_bytes=0,
        ranks_per_node=1,
        send_list=-1,
        in_order=0,
        lowest_send=-1,
        sides=[3, 2],
    )
    call = SimpleNamespace(rank=rank, ranks=ranks, **defaults | fields)
    steps, step = [], 0
    while True:
        step_module.begin_step(call, step)
        if not algorithm(call, step):
            return steps
        assert (
            call.skip_to > step
            and rank not in (call.send_to, call.receive_from)
            or call.world_peers
        )
        assert max(call.send_to, call.receive_from) < ranks
        steps.append(SimpleNamespace(**vars(call)))
        step = call.skip_to


def play(programs, pack=lambda rank, step: None, unpack=lambda rank, data: None):
    """Data leave when a send is posted, and can be used after the wait for their receive."""
    unmatched = defaultdict(deque)
    batches = [deque([[]]) for _ in programs]
    for steps, own in zip(programs, batches, strict=True):
        for step in steps:
            own[-1].append(step)
            own += [[]] if step.wait else []
    open_count, arrived = [0] * len(programs), [[] for _ in programs]
    ready = deque(range(len(programs)))

    def post(key, is_send, data):
        waiting = unmatched[key]
        if not waiting or waiting[0][0] == is_send:
            return waiting.append((is_send, data))
        other = waiting.popleft()[1]
        arrived[key[1]].append(data if is_send else other)
        for rank in key[:2]:
            finish(rank)

    def finish(rank):
        open_count[rank] -= 1
        if open_count[rank] == 0:
            ready.append(rank)

    while ready:
        rank = ready.popleft()
        while arrived[rank]:
            unpack(rank, arrived[rank].pop(0))
        if batches[rank]:
            open_count[rank] = 1
            for step in batches[rank].popleft():
                open_count[rank] += (step.send_to >= 0) + (step.receive_from >= 0)
                if step.send_to >= 0:
                    post((rank, step.send_to, step.send_tag), True, pack(rank, step))
                if step.receive_from >= 0:
                    post((step.receive_from, rank, step.receive_tag), False, None)
            finish(rank)
    assert not any(batches) and not any(open_count), "deadlock"


def follow_blocks(programs, held):
    """`held[rank][block]` is a bit for each contribution. None may be counted twice."""

    def pack(rank, step):
        blocks = {b: held[rank][b] for b in range(PIECES) if step.send_bytes >> b & 1}
        assert all(blocks.values()), "sends a block that it does not have"
        return blocks

    def unpack(rank, blocks):
        for block, theirs in blocks.items():
            assert held[rank][block] & theirs in (0, held[rank][block])
            held[rank][block] |= theirs

    play(programs, pack, unpack)


def cases():
    return [(ranks, root) for ranks in SIZES for root in {0, ranks * 2 // 3}]


def messages(programs):
    return [step for steps in programs for step in steps if step.send_to >= 0]


@pytest.mark.parametrize(
    ("kind", "algorithm"),
    algorithms(Collective.BCAST, Collective.REDUCE, Collective.ALLREDUCE, Collective.SCAN),
)
def test_each_rank_ends_with_its_vector(kind, algorithm, labelled_pieces):
    for ranks, root in cases():
        everyone = (1 << ranks) - 1
        held = [[(kind != Collective.BCAST or r == root) << r] * PIECES for r in range(ranks)]
        programs = [
            steps_of(algorithm, r, ranks, root=root, size_bytes=WHOLE_BYTES) for r in range(ranks)
        ]
        follow_blocks(programs, held)
        for rank in [root] if kind == Collective.REDUCE else range(ranks):
            expected = {Collective.BCAST: 1 << root, Collective.SCAN: (2 << rank) - 1}
            assert held[rank] == [expected.get(kind, everyone)] * PIECES


@pytest.mark.parametrize(("kind", "algorithm"), algorithms(*LISTED))
def test_each_rank_ends_with_its_blocks(kind, algorithm):
    for ranks, root in cases():
        lists = dict(send_list=0, bytes_before=[(1 << block) - 1 for block in range(ranks + 1)])
        programs = [steps_of(algorithm, rank, ranks, root=root, **lists) for rank in range(ranks)]
        grid = list(itertools.product(range(ranks), repeat=2))
        held = [[0] * PIECES for _ in range(ranks)]
        for rank, block in grid:
            owner = {Collective.SCATTER: root, Collective.REDUCE_SCATTER: rank}.get(kind, block)
            held[rank][block] = (rank == owner) << rank
        follow_blocks(programs, held)
        for rank, block in grid:
            if kind == Collective.ALLGATHER or (kind == Collective.GATHER and rank == root):
                assert held[rank][block] == 1 << block
            elif rank == block and kind != Collective.GATHER:
                assert held[rank][block] == (
                    1 << root if kind == Collective.SCATTER else 2**ranks - 1
                )


@pytest.mark.parametrize(("kind", "algorithm"), algorithms(Collective.BARRIER))
def test_nobody_leaves_a_barrier_before_everyone_has_come(kind, algorithm):
    for ranks in SIZES:
        heard = [{rank} for rank in range(ranks)]
        programs = [steps_of(algorithm, rank, ranks) for rank in range(ranks)]
        play(programs, lambda rank, _, h=heard: set(h[rank]), lambda r, s, h=heard: h[r].update(s))
        assert heard == [set(range(ranks))] * ranks


@pytest.mark.parametrize(("kind", "algorithm"), algorithms(Collective.ALLTOALL))
def test_alltoall_delivers_every_block(kind, algorithm):
    for ranks in SIZES:
        held = [{(rank, target) for target in range(ranks)} for rank in range(ranks)]

        def pack(rank, step, held=held, ranks=ranks):
            distance = (step.send_to - rank) % ranks
            if algorithm is exchanges.alltoall_bruck:
                leaving = {pair for pair in held[rank] if (pair[1] - rank) % ranks & distance}
            else:
                leaving = {(rank, step.send_to)}
            assert leaving <= held[rank] and step.send_bytes == 7 * len(leaving)
            held[rank] -= leaving
            return leaving

        programs = [steps_of(algorithm, rank, ranks, size_bytes=7) for rank in range(ranks)]
        play(programs, pack, lambda rank, pairs, held=held: held[rank].update(pairs))
        assert held == [{(source, rank) for source in range(ranks)} for rank in range(ranks)]


@pytest.mark.parametrize("density", [0.1, 0.5, 0.97, 1.0])
@pytest.mark.parametrize(("kind", "algorithm"), algorithms(Collective.ALLTOALLV))
def test_alltoallv_sends_each_pair_once_and_never_deadlocks(kind, algorithm, density):
    draw = random.Random(1)
    for ranks in [*SIZES, 70]:
        grid = itertools.product(range(ranks), repeat=2)
        sizes = {pair: draw.randint(1, 99) for pair in grid if draw.random() < density}
        programs = []
        for rank in range(ranks):
            targets = [t for d in range(ranks) if (rank, t := (rank + d) % ranks) in sizes]
            sources = [s for d in range(ranks) if (s := (rank - d) % ranks, rank) in sizes]
            before = [0, *itertools.accumulate(sizes[rank, target] for target in targets)]
            lists = dict(send_list=0, receive_list=len(targets), list_peers=targets + sources)
            counts = dict(sends=len(targets), receives=len(sources), bytes_before=before)
            programs.append(steps_of(algorithm, rank, ranks, **lists, **counts))
        play(programs)
        sent = [((step.rank, step.send_to), step.send_bytes) for step in messages(programs)]
        assert sorted(sent) == sorted(sizes.items())


@pytest.mark.parametrize(("nodes", "width"), [(2, 8), (3, 4), (4, 2), (5, 3), (8, 4)])
def test_nccl_rings_each_visit_every_rank_and_share_the_nics(nodes, width):
    ranks = nodes * width
    size = dict(size_bytes=ranks * width, ranks_per_node=width)
    programs = [steps_of(nccl.allreduce_rings, rank, ranks, **size) for rank in range(ranks)]
    play(programs)
    for ring in range(width):
        rank, seen = ring, []
        for hop in range(1, ranks + 1):
            seen.append(rank)
            rank = programs[rank][0 if hop % width == 0 else 1].send_to
        assert rank == ring and sorted(seen) == list(range(ranks))
    for rank, steps in enumerate(programs):
        sent = Counter()
        for step in steps:
            sent[step.send_to // width == rank // width] += step.send_bytes
        assert sent == {False: 2 * (ranks - 1), True: 2 * (ranks - 1) * (width - 1)}


@pytest.mark.parametrize("width", range(2, 7))
def test_nccl_trees_reduce_everything_and_keep_to_their_rails(width, labelled_pieces):
    for ranks in range(width, 40, width):
        size = dict(size_bytes=WHOLE_BYTES, ranks_per_node=width)
        programs = [steps_of(nccl.allreduce_rail_trees, r, ranks, **size) for r in range(ranks)]
        held = [[1 << rank] * PIECES for rank in range(ranks)]
        follow_blocks(programs, held)
        assert held == [[2**ranks - 1] * PIECES] * ranks
        leaving = [s for s in messages(programs) if s.rank // width != s.send_to // width]
        assert all(step.rank % width == step.send_to % width for step in leaving)


@pytest.mark.parametrize(
    ("kind", "algorithm"), algorithms(Collective.REDUCE, Collective.REDUCE_SCATTER)
)
def test_every_contribution_is_combined_once(kind, algorithm):
    for ranks, root in cases():
        size = 1_000_003
        programs = [steps_of(algorithm, r, ranks, root=root, size_bytes=size) for r in range(ranks)]
        vector = size if kind == Collective.REDUCE else size * ranks
        assert (
            sum(step.reduce_bytes for steps in programs for step in steps) == (ranks - 1) * vector
        )


@pytest.mark.parametrize(
    ("kind", "algorithm"), algorithms(*set(Collective) - {Collective.ALLTOALLV})
)
def test_a_rank_takes_few_steps_beyond_its_messages(kind, algorithm):
    for rank in (0, 1, 333, 512, 999):
        steps = steps_of(algorithm, rank, 1000, root=5, size_bytes=4096, sides=[10, 10])
        busy = sum(step.send_to >= 0 or step.receive_from >= 0 for step in steps)
        assert len(steps) <= busy + 120


@pytest.mark.parametrize("sides", [(5,), (4, 3), (3, 4, 5)])
@pytest.mark.parametrize("algorithm", ["bcast_multi_tree", "allgather_multi_ring"])
def test_multi_link_algorithms_load_all_links_of_a_torus_alike(algorithm, sides):
    ranks, size = math.prod(sides), 720
    grid = dict(root=ranks // 3, size_bytes=size, sides=sides[:-1])
    programs = [steps_of(getattr(multi_link, algorithm), r, ranks, **grid) for r in range(ranks)]
    play(programs)
    loads, received = Counter(), Counter()
    for step in messages(programs):
        ends = np.array(np.unravel_index([step.rank, step.send_to], sides, order="F"))
        apart = np.diff(ends).ravel() % sides
        assert np.minimum(apart, sides - apart).sum() == 1
        loads[step.rank, step.send_to] += step.send_bytes
        received[step.send_to] += step.send_bytes
    whole, links = size * (ranks - 1 if "allgather" in algorithm else 1), 2 * len(sides)
    assert set(received.values()) == {whole} and len(received) >= ranks - 1
    assert max(loads.values()) <= (1.2 if "allgather" in algorithm else 1) * whole / links


@pytest.mark.parametrize(("size", "count", "each_bytes"), [(8, 24, 24), (2**20, 48, 1_835_008)])
def test_default_allreduce_sends_what_mpich_does(size, count, each_bytes):
    programs = [steps_of(reductions.allreduce_mpich, r, 8, size_bytes=size) for r in range(8)]
    assert len(messages(programs)) == count
    assert {sum(step.send_bytes for step in steps) for steps in programs} == {each_bytes}


def choices(torus, kind, overrides):
    return [choice.algorithm for choice in choices_for(kind, load_machine(torus, overrides))]


def test_choices_fall_through_to_the_defaults_only_when_they_must(torus):
    assert choices(torus, Collective.ALLTOALL, {}) == ["pairwise"]
    small = {"mpi.collectives.alltoall": [{"algorithm": "Linear", "up_to": 8}]}
    assert choices(torus, Collective.ALLTOALL, small) == [
        "linear",
        "replace",
        "bruck",
        "bruck",
        "scattered",
        "pairwise",
    ]


def test_offload_is_only_for_tree_collectives(torus):
    tree = {"network.offload.tree.latency": "1 us"}
    assert choices(torus, Collective.BCAST, tree | {"mpi.collectives.bcast": "tree"}) == ["tree"]
    with pytest.raises(InputError, match="mpi.collectives.gather"):
        choices(torus, Collective.GATHER, tree | {"mpi.collectives.gather": "tree"})


def test_a_misspelt_algorithm_is_refused_even_if_unused(torus):
    with pytest.raises(InputError, match="mpi.collectives.allreduce.*Did you mean rabenseifner"):
        simulate(torus, "pingpong", overrides={"mpi.collectives.allreduce": "rabensiefner"})
