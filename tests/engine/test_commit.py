"""The commit hook sees each event once, as its handler left it, however much is rolled back."""

import numpy as np

from pdes.common.records import Word
from pdes.engine.core import Engine, Event, edit, schedule
from pdes.engine.model import Model
from pdes.engine.random import below, mix
from pdes.engine.rounds import run_rounds, run_to_end
from pdes.jit import Table, entry, inline, view

LPS, HOPS = 12, 300


class Token(Event):
    hops_left: int
    visits_before: int


class Relay(Model):
    visits: Table[Word]
    committed: Table[int]  # for each LP: events, and the sum of their `visits_before`

    @inline
    def handle(self, event):
        engine, token = self.engine, edit(self.engine, view(event, Token))
        visits = edit(engine, self.visits[engine.lp])
        token.visits_before, visits.value = visits.value, visits.value + 1
        token.hops_left -= 1
        if token.hops_left:
            bits = mix(engine.now_ps, engine.lp)
            sent = schedule(engine, below(bits, LPS), engine.now_ps + 1 + bits % 1000)
            view(sent, Token).hops_left = token.hops_left

    @inline
    def commit(self, lp, time_ps, event):
        self.committed[2 * lp] += 1
        self.committed[2 * lp + 1] += view(event, Token).visits_before

    @entry
    def advance(self):
        return run_rounds(self)


@entry
def start(relay):
    engine = relay.engine
    for lp in range(LPS):
        engine.lp = lp
        if engine.owner[lp] == engine.worker:
            view(schedule(engine, lp, 1 + lp), Token).hops_left = HOPS


def test_each_event_is_committed_once():
    relays = [Relay(Engine(np.arange(LPS) % 3, worker, 3, 1, Token)) for worker in range(3)]
    for relay in relays:
        relay.allocate("visits", LPS)
        relay.allocate("committed", 2 * LPS)
        relay.engine.window.open(3)
        relay.make_room()
        start(relay)
    run_to_end(relays, lambda: None, delay_seed=1)
    counts, sums = sum(relay.committed for relay in relays).reshape(-1, 2).T
    assert sum(relay.engine.rolled_back for relay in relays) > 100
    assert counts.sum() == LPS * HOPS
    assert sums.tolist() == (counts * (counts - 1) // 2).tolist()
