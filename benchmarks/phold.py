"""PHOLD on the product's own engine. Prints the committed events and their wall time as JSON.

An event goes with probability 0.25 to a uniformly drawn LP, otherwise to the same one, after the
lookahead plus an exponential delay, which together have a mean of 1. With --simultaneous every
delay is exactly 1, so all tie.
"""

import argparse
import json
import time
from functools import partial

import numpy as np

from pdes.common.records import Record
from pdes.engine.core import Engine, schedule
from pdes.engine.model import Model
from pdes.engine.random import below, exponential, mix
from pdes.engine.rounds import run_rounds, run_to_end
from pdes.jit import entry, inline, precompile, view
from pdes.run.workers import LocalWorkers

UNIT_PS = 1_000_000


class Token(Record):
    bits: int


@inline
def send_on(model, lp, bits):
    delay_ps = UNIT_PS
    if not model.simultaneous:
        lookahead_ps = model.engine.lookahead_ps
        delay_ps = lookahead_ps + int((UNIT_PS - lookahead_ps) * exponential(bits))
    bits = mix(bits, lp)
    if model.engine.now_ps + delay_ps < model.end_ps:
        target = below(bits, len(model.engine.lps)) if bits & 3 == 0 else lp
        view(schedule(model.engine, target, model.engine.now_ps + delay_ps), Token).bits = mix(
            bits, 1
        )


@entry
def start(model, events):
    for lp in range(len(model.engine.lps)):
        model.engine.lp = lp
        for index in range(events if model.engine.owner[lp] == model.engine.worker else 0):
            first_ps = 0 if model.simultaneous else int(UNIT_PS * exponential(mix(lp, -index - 1)))
            view(schedule(model.engine, lp, first_ps + 1), Token).bits = mix(lp, index + 1)


class Phold(Model):
    end_ps: int
    simultaneous: bool

    @inline
    def handle(self, event):
        send_on(self, self.engine.lp, view(event, Token).bits)

    @entry
    def advance(self):
        return run_rounds(self)


def work(options, world=None, report=None):
    worker = world.rank if world else 0
    owner = np.arange(options.lps) * options.workers // options.lps
    lookahead_ps = round(options.lookahead * UNIT_PS)
    model = Phold(Engine(owner, worker, options.workers, lookahead_ps, largest_event=Token))
    model.end_ps, model.simultaneous = options.end * UNIT_PS, options.simultaneous
    model.engine.reserve_events(options.lps * options.events // options.workers + options.events)
    model.make_room()
    precompile(Phold.advance, Phold)  # before the clock starts
    start(model, options.events)
    if options.sync == "optimistic":
        model.engine.window.open(options.workers)
    if world:
        model.exchange.connect(world)
        world.Barrier()
    began = time.perf_counter()
    run_to_end([model], lambda: None)
    return (
        model.engine.handled - model.engine.rolled_back,
        model.engine.rolled_back,
        time.perf_counter() - began,
        model.engine.rounds,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lps", type=int, default=1024)
    parser.add_argument("--events", type=int, default=16, help="for each LP, at the start")
    parser.add_argument("--end", type=float, default=1000)
    parser.add_argument("--lookahead", type=float, default=0.1)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--sync", choices=["optimistic", "conservative"], default="optimistic")
    parser.add_argument("--simultaneous", action="store_true")
    options = parser.parse_args()
    task = partial(work, options)
    if options.workers > 1:
        with LocalWorkers(options.workers, __name__) as local_workers:
            outcomes = local_workers.run(task, print)
    else:
        outcomes = [task()]
    events, rolled_back, wall_s, rounds = zip(*outcomes, strict=True)
    figures = {"events": sum(events), "rolled_back": sum(rolled_back), "wall_s": max(wall_s)}
    print(json.dumps({**figures, "rounds": rounds[0], "rate": sum(events) / max(wall_s)}))


if __name__ == "__main__":
    import phold  # so that workers can find the model by its module's name

    phold.main()
