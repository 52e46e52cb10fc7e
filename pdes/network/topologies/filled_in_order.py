"""What dragonflies, HyperX and Slim Fly share: their NICs fill equal switches, in order."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdes.network.topology import LINK, Cabling, Topology


@dataclass(kw_only=True, eq=False)
class FilledInOrder(Topology):
    nics_per_switch: int

    def switch_of(self, nodes: ArrayLike) -> NDArray[np.int64]:
        """Of each node's first NIC, counted among the switches that have NICs."""
        return np.asarray(nodes, np.int64) * self.nics // self.nics_per_switch

    def anchors(self) -> NDArray[np.int64]:
        return self.anchors_at(np.arange(self.switch_count()) * self.nics_per_switch)

    def diameter(self) -> int:
        return int(self.hops(0, np.arange(self.nodes)).max())

    def narrowest(self, cuts: Iterable[float]) -> float:
        """The least bandwidth among some cuts, and the cut of half the nodes' own links."""
        own = self.nodes // 2 * self.nics * self.bandwidths[LINK] if self.nodes > 1 else 0.0
        return min([own, *cuts])


def attach_nodes(cabling: Cabling, nodes: int, nics: int, nics_per_switch: int) -> None:
    node, nic = np.ogrid[:nodes, :nics]
    switch, port = np.divmod(node * nics + nic, nics_per_switch)
    cabling.join((node, nic), (nodes + switch, port), LINK)
