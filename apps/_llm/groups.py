"""Who talks to whom, in Megatron's order: tensor is innermost, then context, data and pipeline."""

import numpy as np

import pdes
from _llm.split import Split


class Groups:
    def __init__(self, job: pdes.Job, split: Split) -> None:
        tp, cp, ep, per_stage = split.tp, split.cp, split.ep, split.tp * split.replicas
        self.stage, place = np.divmod(job.rank, per_stage)
        replica, shard = np.divmod(place, tp)
        first = job.rank - tp * replica  # the first replica of this rank's weights

        def along(position: np.ndarray, size: int) -> pdes.Comm | None:
            return job.split(job.rank - tp * position) if size > 1 else None

        self.tensor = job.split(job.rank - shard) if tp > 1 else None
        self.data = along(replica, split.replicas)
        self.expert = along(replica % ep, ep)
        same_experts = replica - replica % ep
        self.expert_data = along(same_experts, split.replicas // ep) if ep > 1 else self.data
        self.context_next = first + tp * (replica - replica % cp + (replica + 1) % cp)
        self.context_previous = first + tp * (replica - replica % cp + (replica - 1) % cp)
        self.next_stage = (job.rank + per_stage) % job.ranks
        self.previous_stage = (job.rank - per_stage) % job.ranks
        is_end = (self.stage == 0) | (self.stage == split.pp - 1)
        shares_embedding = split.model.tied and split.pp > 1
        self.ends = job.split(np.where(is_end, place, -1)) if shares_embedding else None
