import heapq

import numpy as np
import pytest

from pdes.engine.queue import NEVER, TIES_MOST, Queue, earliest_ps, is_due, peek, pop, push
from pdes.engine.sorting import Entry
from pdes.jit import State, Table, entry


class Script(State):
    """Pushes each step's entry, then pops as many as its `slot` says."""

    queue: Queue
    steps: Table[Entry]
    popped: Table[Entry]


@entry
def play(script):
    count = 0
    for index in range(len(script.steps)):
        push(script.queue, script.steps[index])
        for _ in range(script.steps[index].slot):
            first_ps = earliest_ps(script.queue)
            if is_due(script.queue, first_ps):
                return -1
            if is_due(script.queue, min(first_ps, NEVER - 1) + 1):
                script.popped[count] = peek(script.queue)
                pop(script.queue)
                count += 1
    return count


@pytest.mark.parametrize("spread_ps", [1, 3, 1000, 10**6, 10**12, 10**18])
@pytest.mark.parametrize("pops", [0.0, 0.5, 1.0])
def test_entries_come_out_as_from_a_heap(spread_ps, pops):
    random = np.random.default_rng(spread_ps)
    steps = np.zeros(12_000, Entry.dtype)
    # Times drift upwards with outliers on both sides, so some are earlier than those popped.
    drift = np.arange(len(steps)) * (spread_ps // 5000)
    steps["time_ps"] = drift + (random.random(len(steps)) ** 4 * spread_ps).astype(np.int64)
    steps["lp"] = random.integers(0, 40, len(steps))
    steps["order"] = random.integers(0, 2, len(steps)) << random.integers(0, 60, len(steps))
    steps["serial"] = random.permutation(len(steps))
    steps["slot"] = random.poisson(pops, len(steps))
    assert_like_a_heap(steps)


@pytest.mark.parametrize("early_share", [0.0, 0.001])
@pytest.mark.parametrize("lps", [1, 300, 1 << 24])
def test_a_great_many_ties_come_out_as_from_a_heap(lps, early_share):
    random = np.random.default_rng(lps)
    steps, ties = np.zeros(TIES_MOST + 12_000, Entry.dtype), TIES_MOST + 2000
    later = steps[ties:]
    steps["time_ps"], steps["lp"] = 1000, random.integers(lps, 2 * lps, len(steps))
    # More keep coming while the first are popped, some from beyond their range of LPs.
    later["time_ps"] += random.random(len(later)) < 0.2
    later["time_ps"] -= 300 * (random.random(len(later)) < early_share)
    later["lp"] = random.integers(0, 3 * lps, len(later))
    later["slot"] = random.poisson(3, len(later))
    steps["order"] = random.integers(0, 1 << 40, len(steps))
    steps["serial"] = random.permutation(len(steps))
    assert_like_a_heap(steps)


def assert_like_a_heap(steps):
    steps["slot"][-1] = len(steps)
    script = Script()
    script.queue, script.steps = Queue(), steps
    script.queue.reserve(len(steps))
    script.allocate("popped", len(steps))

    heap, expected = [], []
    for time_ps, order, serial, lp, count in steps.tolist():
        heapq.heappush(heap, (time_ps, lp, order, serial))
        expected += [heapq.heappop(heap)[-1] for _ in range(min(count, len(heap)))]
    assert play(script) == len(steps)
    assert script.popped["serial"].tolist() == expected
