"""A lower bound on a workload's runtime, which all designs with the same NICs share.

It is the runtime on an *ideal switch*. The nodes, their NICs and their links into the switch are
the design's own. Every route has two hops, the fewest possible, and the link from the switch to
each node is as wide as all the NICs together.
"""

from dataclasses import replace

from pdes import api
from pdes.machine.schema import Machine
from pdes.network.link_kinds import LARGEST_BUFFER_BYTES
from pdes.network.topology import LINK, SWITCH_LINK
from pdes.study.design.keys import DesignFile
from pdes.study.design.space import Choice, rewired
from pdes.study.sweep.design import Point
from pdes.study.sweep.point import prepare_point
from pdes.study.table import Row


def one_switch(file: DesignFile, choice: Choice) -> Machine:
    ports, buffer = file.keys.nodes * choice.nics, LARGEST_BUFFER_BYTES
    machine = rewired(
        file, choice, {"topology": "fat-tree", "down": [ports], "up": [1], "buffer": buffer}
    )
    return machine.model_copy(update={"description": "an ideal switch"})


def run_on_ideal_switch(point: Point) -> Row:
    """The point's machine is from `one_switch`. This widens the links back to its nodes."""
    scenario = prepare_point(point, optimise=False)
    star = scenario.topology
    classes, link = star.link_class.copy(), star.links[LINK]
    classes[star.port_start[star.nodes] :] = SWITCH_LINK
    # Not unlimited, because a transport works out its thresholds from each link's bandwidth.
    wide = link.model_copy(update={"bandwidth": star.bandwidths[LINK] * star.nodes * star.nics})
    ideal = replace(star, link_class=classes, links=(link, wide, wide))
    result = api.run(replace(scenario, topology=ideal), workers=1)
    values = {name: getattr(result, name) for name in ("ranks", "nodes", "runtime_s", "skip_error")}
    values |= {"events": result.engine.events, "wall_s": result.engine.wall_s}
    return {name: str(value) for name, value in values.items()}


def bound_s(row: Row) -> float:
    return float(row["runtime_s"]) * (1 - float(row["skip_error"]))
