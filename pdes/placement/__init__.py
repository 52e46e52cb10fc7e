"""Which nodes a job gets (its allocation), and which of them each rank gets (its mapping)."""

from pdes.model.scenario import Scenario
from pdes.placement.allocation import Source, allocate
from pdes.placement.mapping import Judge, map_onto


def place(scenario: Scenario, allocation: Source, mapping: Source, judge: Judge) -> Scenario:
    """The scenario with its ranks placed. Each of the two choices is a rule's name or a file."""
    return map_onto(scenario, allocate(scenario, allocation), mapping, judge)
