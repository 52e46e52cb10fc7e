"""Fast-forward: simulate steps until they settle, and skip the rest. See docs/fidelity.md.

It decides from the inputs and from simulated results alone, so any workers reach the same result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from pdes.errors import PdesError
from pdes.model.scenario import Scenario
from pdes.result import Result
from pdes.run.diagnosis import judge
from pdes.run.outcome import assemble
from pdes.run.plan import Plan
from pdes.run.share import COUNTS, Share
from pdes.run.skipping.carrying import Observed, Skipped, carry_forward
from pdes.run.skipping.policy import MOST_TRIAL_SHARE, SMALL_TRACE_WORK, SMALL_WORK, work_of

if TYPE_CHECKING:
    from pdes.run.skipping.loop_trials import LoopTrials
    from pdes.run.skipping.step_trials import StepTrials

# Simulates all of a scenario's program, once.
Simulate = Callable[[Scenario], tuple[Plan, Sequence[Share]]]


def first_trial(scenario: Scenario) -> Scenario:
    """What fast-forward simulates if the steps settle at once; or the scenario, if it skips none.

    Each further trial costs up to GROWTH times as much for each loop of a nest. At worst the
    trials cost MOST_TRIAL_SHARE of the whole scenario, and then that runs too.
    """
    trials = _trials(scenario)
    trial = trials and trials.trial
    return trial if trial and work_of(trial) <= MOST_TRIAL_SHARE * work_of(scenario) else scenario


def fast_forward(scenario: Scenario, simulate: Simulate) -> Result:
    trials, spare_work = _trials(scenario), MOST_TRIAL_SHARE * work_of(scenario)
    discarded: list[Sequence[Share]] = []
    while trials and trials.trial and (spare_work := spare_work - work_of(trials.trial)) >= 0:
        plan, shares = simulate(trials.trial)
        is_clean = _is_clean(plan, shares)
        if is_clean and (skipped := trials.judge(Observed(shares))):
            whole = replace(plan, scenario=replace(plan.scenario, program=scenario.program))
            return _carried(whole, _with_effort(shares, discarded), skipped)
        discarded.append(shares)
        if not is_clean:
            break
    plan, shares = simulate(scenario)
    return assemble(plan, _with_effort(shares, discarded))


def _trials(scenario: Scenario) -> LoopTrials | StepTrials | None:
    if scenario.every_step or (work := work_of(scenario)) < SMALL_TRACE_WORK:
        return None
    if any(scenario.program.window_ps):  # open-loop traffic is measured at times that are given
        return None
    if scenario.machine.network.changes_in_time:  # skipped steps would move or miss the change
        return None
    # Imported late, so that a small job starts without them.
    from pdes.run.skipping.loop_trials import LoopTrials
    from pdes.run.skipping.loops import find_tenants
    from pdes.run.skipping.rings import with_rings_as_loops
    from pdes.run.skipping.step_trials import StepTrials

    tenants = find_tenants(scenario.program)
    if (
        len(tenants) == 1
        and not tenants[0].loops
        and (steps := StepTrials(scenario, tenants[0])).trial
    ):
        return steps
    if work < SMALL_WORK:
        return None
    if (program := with_rings_as_loops(scenario, tenants)) is not scenario.program:
        scenario, tenants = replace(scenario, program=program), find_tenants(program)
    return LoopTrials(scenario, tenants)


def _is_clean(plan: Plan, shares: Sequence[Share]) -> bool:
    """Only the whole program can tell whether a deadlock or a loose end is its own, and where."""
    try:
        return not judge(plan, [share.findings for share in shares])
    except PdesError:
        return False


def _with_effort(shares: Sequence[Share], discarded: list[Sequence[Share]]) -> list[Share]:
    """Count the trials that were thrown away in the engine's report."""
    names = ("handled", "rolled_back", "remote_events", "rounds", "wall_s")
    return [
        replace(runs[0], **{name: sum(getattr(run, name) for run in runs) for name in names})
        for runs in zip(shares, *discarded, strict=True)
    ]


def _carried(plan: Plan, shares: Sequence[Share], skipped: Skipped) -> Result:
    shares = [carry_forward(share, skipped) for share in shares]
    more = [skipped.more_counts.get(name, 0) for name in (*COUNTS, "packet_hops")]
    shares[0] = replace(shares[0], counts=shares[0].counts + more)
    result = assemble(plan, shares)
    simulated = sum(share.simulated_messages for share in shares)
    if plan.scenario.timeline:
        result.notices.append("The timeline ends at the first skipped step. --every-step has all.")
    share = simulated / result.messages if result.messages else 1.0
    return replace(result, simulated_share=share, skip_error=skipped.error)
