"""Decides how many turns of each loop to simulate, and lengthens those that have not settled."""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np

from pdes.model.scenario import Scenario
from pdes.run.skipping.carrying import Observed, Skipped
from pdes.run.skipping.forecast import Forecast, forecast
from pdes.run.skipping.loops import Loop, Tenant
from pdes.run.skipping.policy import FIRST_WORK, GROWTH, LEAST_ERROR, lengthened, tolerance, work_of
from pdes.run.skipping.shortening import Cuts, TooIntricate, shorten
from pdes.workload.program import COLLECTIVE, SEND, STEPS

# A first trial keeps the largest of these numbers of turns that fits in FIRST_WORK.
FIRST_TURNS = (32, 16, 8, 4)
# A job that needs more work than this even then starts with two turns, which must agree.
LARGE_WORK = 40e6
LEAST_RANDOM_TURNS = 8
# A loop without messages is worth shortening only if it has this many turns.
LEAST_QUIET_TURNS = 1000


class LoopTrials:
    """A sequence of ever longer versions of a scenario. `trial` is None once it has run out."""

    def __init__(self, scenario: Scenario, tenants: list[Tenant]) -> None:
        self.scenario, self.tenants = scenario, tenants
        self.loops = [loop for tenant in tenants for loop in tenant.all_loops()]
        self.loops = list(filter(_is_worth_cutting, self.loops))
        self.in_step = sum(not tenant.is_idle for tenant in tenants) > 1 or self._run_side_by_side()
        self.trial: Scenario | None = None
        self.earlier: Forecast | None = None
        if self.in_step:
            # Shortening inner loops would make one tenant's time pass faster than another's.
            self.loops = [loop for loop in self.loops if not self._has_outer(loop)]
        if self.loops:
            self._choose_first()

    def _has_outer(self, loop: Loop) -> bool:
        outer = loop.outer
        return outer is not None and (outer in self.loops or self._has_outer(outer))

    def _run_side_by_side(self) -> bool:
        outermost = [loop for loop in self.loops if not self._has_outer(loop)]
        if len(outermost) < 2:
            return False
        actives = {loop.dependencies.communicates.tobytes() for loop in outermost}
        masks = [mask for mask in (np.frombuffer(bits, bool) for bits in actives) if mask.any()]
        return any(not (one & other).any() for one, other in combinations(masks, 2))

    def _choose_first(self) -> None:
        for turns in FIRST_TURNS:
            self._cut_all_to(turns)
            if self.trial and work_of(self.trial) <= FIRST_WORK:
                return
        if self.trial and work_of(self.trial) > LARGE_WORK and not self.in_step:
            self._cut_all_to(2)

    def _cut_all_to(self, turns: int) -> None:
        if self.in_step:
            self._shrink(turns / max(loop.turns for loop in self.loops))
            return
        kept = {}
        for loop in self.loops:
            is_nest = any(inner in self.loops for inner in loop.inner)
            kept[loop] = max(turns // 4 if is_nest else turns, min(turns, 4), self._least(loop))
        self._write(Cuts(kept))

    def _least(self, loop: Loop) -> int:
        return LEAST_RANDOM_TURNS if loop.is_random or self.scenario.machine.node.noise else 2

    def _shrink(self, share: float) -> None:
        kept = {
            loop: max(round(loop.turns * share), FIRST_TURNS[-1], self._least(loop))
            for loop in self.loops
        }
        self._write(Cuts(kept, share))

    def _write(self, cuts: Cuts) -> None:
        """A loop that would keep over half of its turns keeps them all."""
        kept = {loop: turns for loop, turns in cuts.turns.items() if 2 * turns <= loop.turns}
        self.cuts, self.trial = replace(cuts, turns=kept), None
        while kept and not self.trial:
            try:
                self.short = shorten(self.scenario.program, self.tenants, self.cuts)
                self.trial = replace(self.scenario, program=self.short.program)
            except TooIntricate:
                del kept[min(kept, key=lambda loop: loop.turns / kept[loop])]

    def judge(self, seen: Observed) -> Skipped | None:
        """What the trial skipped, if it can be trusted. If not, `trial` becomes the next one."""
        if self.cuts.pauses_ps:
            assert self.earlier
            return self._skipped(self.earlier, seen)
        outlook = forecast(self.scenario.machine, self.tenants, self.short, seen, self.in_step)
        if self.in_step:
            self._compare_with_earlier(outlook)
        self.earlier, kept = outlook, dict(self.cuts.turns)
        # Only a pause in the simulation shows what a difference in skipped time does later on.
        can_pause = len(self.tenants) == 1
        if hopeless := [loop for loop, nested in outlook.uneven.items() if nested or not can_pause]:
            self.loops = [loop for loop in self.loops if loop not in hopeless]
            self._write(replace(self.cuts, turns={k: kept[k] for k in kept if k in self.loops}))
        elif unsettled := self._unsettled(outlook):
            if self.cuts.shrink:
                self._shrink(self.cuts.shrink * GROWTH)
            else:
                longer = {loop: lengthened(kept[loop], unsettled[loop]) for loop in unsettled}
                self._write(Cuts(kept | longer))
        elif outlook.uneven:
            self._write(replace(self.cuts, pauses_ps=outlook.pauses_ps))
        else:
            return self._skipped(outlook, seen)
        return None

    def _compare_with_earlier(self, outlook: Forecast) -> None:
        """Tenants change each other's pace, so only a second trial shows whether it has settled."""
        for tenant, time_ps in outlook.times_ps.items():
            change = abs(self.earlier.times_ps[tenant] / time_ps - 1) if self.earlier else math.inf
            own = [loop for loop in outlook.errors if loop.tenant is tenant]
            for loop in own or outlook.errors:
                outlook.errors[loop] = max(outlook.errors[loop], change / 2 / max(len(own), 1))

    def _unsettled(self, outlook: Forecast) -> dict[Loop, float]:
        """The loops to blame for a tenant's error, each with that error over the tolerance."""
        turns, unsettled = self.cuts.turns, dict[Loop, float]()
        shares = {loop: error / tolerance(turns[loop]) for loop, error in outlook.errors.items()}
        for tenant in outlook.times_ps:
            if (excess := _total_error(tenant.loops, shares)) > 1:
                own = {loop: share for loop, share in shares.items() if loop.tenant is tenant}
                blamed = {loop for loop, share in own.items() if 2 * share >= max(own.values())}
                # An inner loop's error shows in the turns of those round it, so it goes first.
                innermost = (loop for loop in blamed if blamed & {*loop.with_inner()} == {loop})
                unsettled |= dict.fromkeys(innermost, excess)
        return unsettled

    def _skipped(self, outlook: Forecast, seen: Observed) -> Skipped:
        exact_until_ps, dropped_ps = seen.finish_ps.copy(), np.zeros_like(seen.finish_ps)
        own = zip(self.tenants, self.short.stretches, self.short.dropped_waits_ps, strict=True)
        for tenant, stretches, wait_ps in own:
            dropped_ps[tenant.ranks] = wait_ps
            if wait_ps:
                exact_until_ps[tenant.ranks] = 0
            elif stretches:
                exact_until_ps[tenant.ranks] = seen.clocks_ps[stretches[0].marks[-2], tenant.ranks]
        error = max(_total_error(tenant.loops, outlook.errors) for tenant in self.tenants)
        is_paused = bool(self.cuts.pauses_ps)
        return Skipped(
            outlook.skipped_ps, error + LEAST_ERROR, exact_until_ps, is_paused, dropped_ps
        )


def _total_error(loops: list[Loop], errors: dict[Loop, float]) -> float:
    """Consecutive loops may all err one way, so they add. The levels of a nest are independent."""
    return sum(math.hypot(errors.get(loop, 0), _total_error(loop.inner, errors)) for loop in loops)


def _is_worth_cutting(loop: Loop) -> bool:
    if loop.turns < 4 or loop.has_random_sizes:  # whose bytes could not be counted exactly
        return False
    is_quiet = not np.isin(loop.body["op"], (SEND, COLLECTIVE, STEPS)).any()
    return not (is_quiet and loop.turns < LEAST_QUIET_TURNS) and loop.is_closed
