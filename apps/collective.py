from typing import Literal

import numpy as np

import pdes

Operation = Literal[
    "allreduce",
    "alltoall",
    "alltoallv",
    "allgather",
    "barrier",
    "bcast",
    "gather",
    "reduce",
    "reduce_scatter",
    "scan",
    "scatter",
]


def build(
    job: pdes.Job,
    *,
    op: Operation = "allreduce",
    size: pdes.Bytes = 8,
    buffer: pdes.Buffer = "host",
    repeats: pdes.Count = 1,
) -> None:
    """One collective call on all ranks.

    Args:
        op: The collective.
        size: Bytes for each peer in alltoall, alltoallv and allgather; else the whole vector.
        buffer: Where the data is.
        repeats: How many calls, back to back.
    """
    job.run_on(buffer)
    with job.repeat(repeats), job.phase(op):
        if op == "barrier":
            job.barrier()
        elif op == "alltoallv":
            job.check_message_count(job.ranks**2)
            senders, receivers = np.indices((job.ranks, job.ranks), np.int32)
            job.alltoallv(job.messages(senders, receivers, size))
        elif op in ("gather", "scatter", "reduce_scatter"):
            job.collective(op, size // job.ranks + (job.rank < size % job.ranks))
        else:
            job.collective(op, size)
