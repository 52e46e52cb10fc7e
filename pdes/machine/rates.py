"""A rank's share of its processor, and how caches and a GPU's occupancy change a kernel's time."""

from dataclasses import dataclass

import numpy as np

from pdes.common.arrays import Floats
from pdes.machine.schema import Gpus, Node


@dataclass(frozen=True)
class Processor:
    """The host or a GPU, and how many ranks share it."""

    keys: Node | Gpus
    sharing: float

    def held_share(self, size_bytes: int, working_set: Floats) -> Floats:
        return np.minimum(size_bytes / self.sharing / np.maximum(working_set, 1), 1)

    def memory_equivalent(self, size_bytes: Floats, working_set: Floats) -> Floats:
        """The bytes of main-memory traffic that take as long as these bytes do with the caches."""
        held, cost = np.zeros(()), np.zeros(())
        for cache in sorted(self.keys.caches, key=lambda cache: cache.size):
            within = self.held_share(cache.size, working_set)
            cost = cost + (within - held) * (self.keys.memory_bandwidth or 0) / cache.bandwidth
            held = within
        return size_bytes * (cost + 1 - held)

    def stall(self, gathered_bytes: Floats, working_set: Floats) -> tuple[Floats, Floats]:
        """The wait for gathers that miss every cache, both as flops and as bytes.

        Added to both sides of the roofline, it adds to the time whichever binds.
        """
        flops, bandwidth = self.keys.flops, self.keys.memory_bandwidth
        if not self.keys.caches or not bandwidth:
            return np.zeros(()), np.zeros(())
        largest = max(cache.size for cache in self.keys.caches)
        missed = gathered_bytes * (1 - self.held_share(largest, working_set))
        return missed * (flops or 0) / bandwidth, missed

    def slowdown(self, threads: Floats) -> Floats:
        """The factor by which a kernel slows if its threads cannot fill the rank's GPU share."""
        needed = self.keys.threads if isinstance(self.keys, Gpus) else None
        return np.maximum((needed or 0) / self.sharing / np.maximum(threads, 1), 1)


def processor_of(node: Node, ranks_per_node: int, on_gpu: bool) -> Processor:
    if on_gpu and node.gpus:
        return Processor(node.gpus, max(ranks_per_node / node.gpus.count, 1))
    return Processor(node, ranks_per_node)
