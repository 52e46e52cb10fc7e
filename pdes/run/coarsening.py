"""The default fidelity: packets if the job can afford them, and else the shortest trains that fit.

The choice rests on an estimate from the inputs, so it is the same on every host.
"""

import re
from dataclasses import replace

import numpy as np

from pdes.errors import InputError
from pdes.model.effort import Effort
from pdes.model.scenario import FIDELITIES, Scenario
from pdes.network.routing import Behaviour, find_routing
from pdes.network.train_lengths import is_sensitive
from pdes.network.trains import LONGEST_TRAIN
from pdes.run.skipping import first_trial

AFFORDABLE_EVENTS = 4e7
# Fast-forward costs about this many times its first trial, and more if the job is congested.
TRIALS_COST = 4
LARGE_EVENTS, HUGE_EVENTS = 1.2e8, 4e8
# The fewest trains in a message, for a job of ordinary size, a large one and a huge one.
PLAIN_TRAINS, SENSITIVE_TRAINS = (48, 16, 4), (48, 48, 16)
# UGAL learns of a jam beyond the next switch only when the buffers on the way have filled.
FAR_UGAL_TRAINS, NEAR_HOPS = (1024, 256, 64), 3
# When a link fails in mid-run, whole trains are sent again.
CHANGING_TRAINS = (256, 256, 64)
WORTHWHILE_SAVING = 1.5  # a job that trains would speed up by less keeps its packets
TRAIN_LENGTHS = sorted({round(2 ** (halves / 2)) for halves in range(2, 26)} | {LONGEST_TRAIN})


def with_affordable_fidelity(scenario: Scenario) -> Scenario:
    packets = with_fidelity(scenario, "packet")
    trial = first_trial(packets)
    routes = trial.effort.routes
    repeats = float(np.clip(packets.effort.events / max(trial.effort.events, 1), 1, TRIALS_COST))
    usual, coarsest = _fewest_events(scenario, trial.effort)
    allowed = max(AFFORDABLE_EVENTS / repeats, min(usual, LARGE_EVENTS / repeats), coarsest)
    if routes.events() <= max(allowed, WORTHWHILE_SAVING * coarsest):
        return packets
    length = next((n for n in TRAIN_LENGTHS if routes.events(n) <= allowed), TRAIN_LENGTHS[-1])
    if scenario.has_transport:
        from pdes.nic.transports import longest_faithful_train  # most runs need none of it

        length = min(length, longest_faithful_train(scenario.machine.network, scenario.topology))
    return with_fidelity(scenario, "train", length) if length > 1 else packets


def _fewest_events(scenario: Scenario, effort: Effort) -> tuple[float, float]:
    """The events that good accuracy takes, and the fewest that are allowed for any job's size."""
    routing, routes = find_routing(scenario.machine.network, scenario.topology), effort.routes
    if Behaviour.FLOWLETS in routing.behaviour:
        return routes.events(), routes.events()  # any trains change which flows move, and where to
    trains = np.array(SENSITIVE_TRAINS if is_sensitive(routing) else PLAIN_TRAINS)
    goes_far = routes.hops[routes.messages > 0].max(initial=0) > NEAR_HOPS
    if goes_far and Behaviour.WEIGHS_DETOURS in routing.behaviour:
        # Messages that are sent together fill the buffers together. Half the open ones are sends.
        together = max(effort.open_messages / scenario.program.ranks / 2, 1)
        trains = np.maximum(trains, np.divide(FAR_UGAL_TRAINS, together**0.5))
    if scenario.machine.network.changes_in_time:
        trains = np.maximum(trains, CHANGING_TRAINS)
    usual, large, huge = (routes.events(np.maximum(routes.packets / n, 1)) for n in trains)
    return usual, min(large, max(HUGE_EVENTS, huge))


def with_fidelity(scenario: Scenario, fidelity: str, train_length: int = 1) -> Scenario:
    options = scenario.options | {"fidelity": fidelity, "train_length": train_length}
    return replace(scenario, fidelity=fidelity, train_length=train_length, options=options)


def parse_fidelity(name: object) -> tuple[str, int]:
    """The fidelity and the least train length, from a name such as `packet` or `train:8`."""
    fidelity, colon, length = str(name).strip().lower().partition(":")
    if fidelity in FIDELITIES and not colon:
        return fidelity, 1
    if (
        fidelity == "train"
        and re.fullmatch(r"\d{1,9}", length)
        and 1 <= int(length) <= LONGEST_TRAIN
    ):
        return fidelity, int(length)
    raise InputError(
        f"fidelity must be one of {', '.join(FIDELITIES)}, or train:N with N from 1 to "
        f"{LONGEST_TRAIN:,}, not {name!r}"
    )


def fidelity_name(scenario: Scenario) -> str:
    """What `parse_fidelity` reads back as the same."""
    return f"train:{scenario.train_length}" if scenario.train_length > 1 else scenario.fidelity
