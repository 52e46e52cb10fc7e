"""Puts nodes and switches in racks, and measures the cables between them.

The space that switches take up is left out.
"""

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.network.bill.keys import Floor
from pdes.network.topology import Topology


def cable_lengths_m(topology: Topology, floor: Floor, ends: Integers) -> NDArray[np.float64]:
    """`ends` has a row of vertices for each end. Cables run along the rows and across them."""
    rows, places = np.divmod(_racks(topology, floor, ends), floor.racks_per_row)
    places = np.where(rows % 2, floor.racks_per_row - 1 - places, places)
    along, across = (abs(steps[ends[0]] - steps[ends[1]]) for steps in (places, rows))
    return np.asarray(floor.slack_m + along * floor.rack_width_m + across * floor.row_pitch_m)


def _racks(topology: Topology, floor: Floor, ends: Integers) -> Integers:
    """A switch stands amid its own nodes. One that has none stands among those that it serves."""
    beside = np.concatenate([np.arange(topology.nodes), topology.anchors()])
    node, switch = np.sort(ends, axis=0)
    is_access = (node < topology.nodes) & (switch >= topology.nodes)
    counts = np.bincount(switch[is_access], minlength=topology.vertices)
    sums = np.bincount(switch[is_access], node[is_access], topology.vertices)
    beside[counts > 0] = sums[counts > 0] // counts[counts > 0]
    return beside // floor.nodes_per_rack
