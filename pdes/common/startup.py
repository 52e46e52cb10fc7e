"""Settings for a process that pdes has to itself."""

import atexit
import gc
import os


def spare_the_collector() -> None:
    """Numba makes a great many lasting objects, and sweeping them takes a fifth of a short run."""
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)


def idle_blas_quietly() -> None:
    """OpenBLAS's threads would spin for a tenth of a second, on cores that the run could use."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # the least that it takes
