"""Decides, while a job runs on one worker, whether starting it again on several would be quicker.

It leans towards one worker, so that the default is not the slower choice.
"""

import time

from pdes.host import idle_cores
from pdes.model.plan import Plan, partition
from pdes.model.simulation import Simulation

# Fitted to two workers on one host. A round costs this for each level of its reduction.
START_S, ROUND_S = 1.2, 3e-6
# The cost of an event against its cost on one worker, with uneven loads allowed for.
SAFE_COST, SPECULATIVE_COST = 1.2, 1.5
# A window that tunes itself takes more rounds than one that knew the future.
SPECULATIVE_ROUNDS = 3
OVERESTIMATE = 4  # how far too high an estimate of events may be
FEWEST_EVENTS = 1_000_000
# Later than this share of the job, too much work would be thrown away.
LAST_CHANCE = 0.3


class WorkersWouldPay(Exception):
    def __init__(self, workers: int) -> None:
        self.workers = workers


class Trial:
    """Call it at each pause of the run. It raises WorkersWouldPay."""

    def __init__(self, plan: Plan, sim: Simulation, cores: int, optimistic: bool) -> None:
        self.plan, self.sim, self.cores, self.optimistic = plan, sim, cores, optimistic
        self.began = time.process_time()
        sim.rehearsed_owner = partition(plan.scenario, cores)

    def __call__(self) -> None:
        sim = self.sim
        if sim.handled < FEWEST_EVENTS or len(sim.rehearsed_owner) == 0:
            return
        spent_s, done = time.process_time() - self.began, self._share_done()
        if done > LAST_CHANCE:
            sim.allocate("rehearsed_owner", 0)
            return

        def left_s(workers: int) -> float:
            if workers == 1:
                return spent_s / done - spent_s
            return START_S + self._parallel_s(workers, spent_s) / done

        best = min(range(1, self.cores + 1), key=left_s)
        if best > 1:
            best = min(range(1, min(best, max(idle_cores(), 1)) + 1), key=left_s)
        if best > 1:
            raise WorkersWouldPay(best)

    def _share_done(self) -> float:
        """Messages are counted as they are posted, which overstates it when they come in bursts."""
        ranks, effort = self.sim.ranks, self.plan.effort
        sent = ranks["p2p_messages"].sum() + ranks["collective_messages"].sum()
        by_events = OVERESTIMATE * self.sim.handled / (effort.events + 1)
        return min((sent + 1) / (effort.messages + 1), by_events)

    def _parallel_s(self, workers: int, spent_s: float) -> float:
        """How long the events so far would have taken."""
        sim, round_s = self.sim, ROUND_S * (workers - 1).bit_length()
        safe_s = SAFE_COST * spent_s / workers + round_s * sim.horizons
        speculative_s = SPECULATIVE_COST * spent_s / workers
        speculative_s += round_s * SPECULATIVE_ROUNDS * sim.crossings
        return min(safe_s, speculative_s) if self.optimistic else safe_s
