"""Settings for a process that pdes has to itself."""

import atexit
import gc
import os
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from pdes.common.user_code import has_run_own_file


def spare_the_collector() -> None:
    """Numba makes a great many lasting objects, and sweeping them takes a fifth of a short run."""
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)


def idle_blas_quietly() -> None:
    """OpenBLAS's threads would spin for a tenth of a second, on cores that the run could use."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # the least that it takes


def end_process(status: int) -> NoReturn:
    """Skip taking Python and LLVM apart, a fifteenth of a short run, if nothing depends on that."""
    # MPI is finalised then, and the files that a user's code has left open are flushed.
    if "mpi4py.MPI" not in sys.modules and not has_run_own_file() and threading.active_count() == 1:
        atexit._run_exitfuncs()
        with suppress(AttributeError, OSError, ValueError):  # the usual way out reports those
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
    sys.exit(status)
