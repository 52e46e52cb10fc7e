"""The measured program that no bundled app stands for."""

import numpy as np

import pdes


def all_ranks(job: pdes.Job, *, op: str, size: int, staged: bool, repeats: int) -> None:
    """A call on GPU data, which is either given to MPI or copied to the host and back."""
    job.run_on("host" if staged else "gpu")
    whole = size if op == "allreduce" else size * job.ranks
    with job.repeat(repeats):
        if staged:
            job.copy(whole, to="host")
        if op == "isend_irecv_all":
            request = job.request()
            for peer in range(job.ranks):
                job.isend(peer, size, into=request)
                job.irecv(peer, into=request)
            job.wait(request)
        elif op == "alltoallv":
            job.alltoallv(job.messages(*np.indices((job.ranks, job.ranks)), size))
        else:
            job.collective(op, size)
        if staged:
            job.copy(whole, to="gpu")
