"""Drives workers through rounds: run events, exchange letters, agree on GVT."""

from collections.abc import Callable, Sequence
from typing import Any

from pdes.engine.core import Engine
from pdes.engine.loop import NEEDS_ROOM, PAUSED, ROUND_OVER, run_round
from pdes.engine.mpi_post import begin_exchange, finish_exchange
from pdes.engine.queue import NEVER
from pdes.engine.virtual_post import VirtualPost
from pdes.engine.window import ROUNDS_BETWEEN_TUNING, tune
from pdes.jit import inline

EVENTS_BEFORE_PAUSE = 1 << 20
ROUNDS_BEFORE_PAUSE = 1 << 13


def run_to_end(
    sims: Sequence[Engine], on_pause: Callable[[], None], delay_seed: int | None = None
) -> None:
    """Run one worker that is connected to the others by MPI, or else all of them."""
    post = VirtualPost(delay_seed)
    while sims[0].gvt_ps != NEVER:
        for sim in sims:
            while (status := type(sim).advance(sim)) != ROUND_OVER:
                if status == NEEDS_ROOM:
                    sim.make_room()
                on_pause()
        if not sims[0].post.connected:
            post.exchange(sims)


@inline
def run_rounds(sim: Any) -> int:
    """Run until Python is needed. Under MPI only the last round ends with ROUND_OVER."""
    pause_at = sim.handled + EVENTS_BEFORE_PAUSE
    for _ in range(ROUNDS_BEFORE_PAUSE):
        if not sim.post.receiving:
            status = run_round(sim, pause_at)
            if status != ROUND_OVER:
                return status
            sim.rounds += 1
            if sim.window.optimistic and sim.rounds % ROUNDS_BETWEEN_TUNING == 0:
                tune(sim)
            if not sim.post.connected:
                return ROUND_OVER
            begin_exchange(sim)
        if sim.inbox_count > len(sim.inbox):
            return NEEDS_ROOM
        finish_exchange(sim)
        if sim.gvt_ps == NEVER:
            return ROUND_OVER
    return PAUSED
