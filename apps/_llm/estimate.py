"""A closed form for an iteration's time, which picks the splits that are worth simulating.

Data move at the links' full rates, and meet no other traffic.
"""

import math
from dataclasses import dataclass

import numpy as np

import pdes
from _llm.kernels import Kernels
from _llm.layers import NCCL_SHARE
from _llm.split import VALUE_BYTES, Split

CALL_S = 20e-6  # an estimate of what a call to NCCL takes beyond its data


@dataclass(frozen=True)
class Estimate:
    job: pdes.Job
    split: Split
    kernels: Kernels
    overlap_tensor: str
    overlap_pipeline: bool
    overlap_data: bool
    scatter_gather: bool
    host_s: float

    def iteration_s(self) -> float:
        """The busiest stage, after the pipeline has filled up to it, and before it drains."""
        split, kernels = self.split, self.kernels
        forward_s, backward_s = self._layer_s(0), self._layer_s(1)
        backward_s += forward_s * (split.recompute == "full")
        chunks_s = split.layers * (forward_s + backward_s) + self._pipeline_s()
        chunks_s[0, 0] += sum(kernels.embedding)
        chunks_s[-1, -1] += sum(kernels.output.seconds)
        filling_s = np.cumsum(chunks_s[0]) - chunks_s[0]
        passes_s = (filling_s + split.micro_batches * chunks_s.sum(axis=0)).max()
        return float(passes_s + self._data_s(forward_s, backward_s) + max(kernels.optimizer_s))

    def _layer_s(self, direction: int) -> float:
        split, kernels = self.split, self.kernels
        compute_s = kernels.attention.seconds[direction] + kernels.mlp.seconds[direction]
        scores_s = kernels.attending[direction] / split.cp
        keys_s = self._message_s(
            2 * VALUE_BYTES * split.tokens * split.kv_width, split.tp, split.cp
        )
        ring_s = (split.cp - 1) * max(scores_s, keys_s * (1 + direction)) + direction * keys_s
        total_s = compute_s + scores_s + ring_s + self._tensor_s(direction) + self._experts_s()
        return max(total_s, self.host_s)

    def _tensor_s(self, direction: int) -> float:
        split, cost = self.split, {"none": 1, "backward": NCCL_SHARE, "all": NCCL_SHARE}
        usual = NCCL_SHARE if self.overlap_tensor == "all" else 1
        one_s = self._ring_s(split.activation_bytes, 1, split.tp, not split.sequence_parallel)
        if split.sequence_parallel:
            return 2 * one_s * (usual + 2 * cost[self.overlap_tensor] if direction else 2 * usual)
        return 2 * one_s * (cost[self.overlap_tensor] if direction else usual)

    def _experts_s(self) -> float:
        split = self.split
        nearby = min(max(self.job.ranks_per_node // split.tp, 1), split.ep)
        leaving = (split.ep - nearby or split.ep - 1) / split.ep
        size = leaving * split.model.top_k * split.activation_bytes / split.tp
        return 2 * self._message_s(size, split.tp, split.ep)

    def _pipeline_s(self) -> float:
        """For a chunk's two passes."""
        split = self.split
        if split.pp == 1 or (self.overlap_pipeline and split.vp > 1):
            return 0.0
        size = split.activation_bytes / (split.tp if self.scatter_gather else split.sequence_parts)
        return 2 * self._message_s(size, split.tp * split.replicas, split.pp)

    def _data_s(self, forward_s: float, backward_s: float) -> float:
        """What the first chunk's own passes cannot hide."""
        split, is_ddp = self.split, self.split.sharding == "ddp"
        layers = split.layers[0, 0] if self.overlap_data else split.layers[:, 0].sum()
        hiding = max(layers - 1, 0) * self.overlap_data

        def exposed_s(each: int, layer_s: float) -> float:
            dense = each * (layers * split.dense_weights + split.vocab_weights)
            experts = each * layers * split.expert_weights, split.tp * split.ep
            time_s = self._ring_s(dense, split.tp, split.replicas, is_ddp)
            time_s += self._ring_s(*experts, split.replicas // split.ep, is_ddp)
            return max(time_s - hiding * layer_s, time_s / (hiding + 1))

        regathers = split.gathers_each_pass and split.sharding == "fsdp"
        time_s = exposed_s(split.gradient_bytes + VALUE_BYTES * regathers, backward_s)
        time_s += 0 if is_ddp else exposed_s(VALUE_BYTES, forward_s)
        return time_s * (split.micro_batches if split.gathers_each_pass else 1)

    def _ring_s(self, size: float, stride: int, members: int, is_allreduce: bool) -> float:
        """A ring leaves a node through the NICs of all its members there."""
        rails = -(-self.job.ranks_per_node // stride)
        return self._message_s(
            (1 + is_allreduce) * size * (1 - 1 / members), stride, members, rails
        )

    def _message_s(self, size: float, stride: int, members: int, rails: int = 1) -> float:
        """Within a group whose members are `stride` ranks apart."""
        gpus, network = self.job.machine.node.gpus, self.job.machine.network
        rate = (gpus and gpus.switch and gpus.switch.bandwidth) or math.inf
        if stride * members > (width := self.job.ranks_per_node):
            node_rate = (network.link.bandwidth or math.inf) * network.nic.count
            rate = min(rate, rails * node_rate / width)
        return CALL_S + size / rate if members > 1 else 0.0
