"""The bill of materials of a whole machine."""

import math

from pdes.common.memo import Memo
from pdes.machine.load import locating_errors
from pdes.machine.schema import Machine
from pdes.network.bill.counting import Bill, Census, count_parts, price_parts, radixes_on_sale
from pdes.network.building import build_topology, wiring_key
from pdes.network.topology import LINK, Topology

ESTIMATE = "an estimate, from the bundled price list"

# Counting a large machine's cables takes longer than a small run on it.
_censuses: Memo[Census] = Memo(64)


def machine_bill(machine: Machine, topology: Topology | None = None) -> Bill | None:
    """`topology` may be a partition of the machine."""
    network, key = machine.network, wiring_key(machine.network)
    with locating_errors(machine):
        built = topology or build_topology(network)
        if built.bandwidths[LINK] == math.inf:  # it has no price, so there is no need to count
            return None
        radixes = radixes_on_sale(machine.prices, network.radix)

        def count() -> Census:
            whole = build_topology(network) if topology and network.partitions else built
            return count_parts(whole, machine.floor, radixes)

        census = _censuses.get(key and (key, machine.floor, *radixes), count)
        return price_parts(census, built.bandwidths, machine.prices)
