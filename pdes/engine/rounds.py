"""Drives workers through rounds: run events, exchange remote events, agree on GVT."""

from collections.abc import Callable, Sequence

from pdes.common.memory_limits import require_room
from pdes.engine.loop import NEEDS_ROOM, PAUSED, ROUND_OVER, run_round
from pdes.engine.model import Model
from pdes.engine.mpi_exchange import begin_exchange, finish_exchange
from pdes.engine.queue import NEVER
from pdes.engine.rollback import collect_fossils
from pdes.engine.virtual_exchange import VirtualExchange
from pdes.engine.window import ROUNDS_BETWEEN_TUNING, tune
from pdes.jit import inline

EVENTS_BEFORE_PAUSE = 1 << 20
ROUNDS_BEFORE_PAUSE = 1 << 13


def run_to_end(
    models: Sequence[Model], on_pause: Callable[[], None], delay_seed: int | None = None
) -> None:
    """Run one worker that is connected to the others by MPI, or else all of them."""
    virtual, engines = VirtualExchange(delay_seed), [model.engine for model in models]
    finished = False
    while not finished:
        finished = engines[0].gvt_ps == NEVER  # one more turn commits what is left
        for model in models:
            while (status := model.advance()) != ROUND_OVER:
                if status == NEEDS_ROOM:
                    model.make_room()
                require_room()
                on_pause()
        if not models[0].exchange.connected:
            virtual.exchange(engines)


@inline
def run_rounds(model: Model) -> int:
    """Run until Python is needed. Under MPI only the last round ends with ROUND_OVER."""
    engine, exchange = model.engine, model.exchange
    pause_at = engine.handled + EVENTS_BEFORE_PAUSE
    for _ in range(ROUNDS_BEFORE_PAUSE):
        if not exchange.receiving:
            collect_fossils(model)
            status = ROUND_OVER if engine.gvt_ps == NEVER else run_round(model, pause_at)
            if status != ROUND_OVER or engine.gvt_ps == NEVER:
                return status
            engine.rounds += 1
            if engine.window.optimistic and engine.rounds % ROUNDS_BETWEEN_TUNING == 0:
                tune(engine.window, engine.workers, engine.handled, engine.rolled_back)
            if not exchange.connected:
                return ROUND_OVER
            begin_exchange(engine, exchange)
        if engine.inbox_count * engine.remote_words > len(engine.inbox):
            return NEEDS_ROOM
        finish_exchange(engine, exchange)
    return PAUSED
