import pdes


def build(
    job: pdes.Job,
    *,
    size: pdes.Bytes = 65536,
    steps: pdes.Count = 10,
    compute: pdes.Seconds = 1e-3,
    buffer: pdes.Buffer = "host",
) -> None:
    """Compute, exchange faces with six neighbours on a periodic grid, and agree on one number.

    Args:
        size: Bytes to each neighbour.
        steps: How many times.
        compute: Time that each step computes for.
        buffer: Where the faces are.
    """
    job.run_on(buffer)
    grid = job.grid(3)
    with job.repeat(steps):
        with job.phase("compute"):
            job.compute(compute)
        with job.phase("halo"):
            job.exchange(grid.neighbours(), size)
        with job.phase("allreduce"):
            job.allreduce(8, gpu=False)
