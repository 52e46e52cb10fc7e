"""The first run's compile, paid once for every bundled machine and app."""

import fcntl
import sys
from functools import cache

from pdes.errors import PdesError
from pdes.jit import COMPILED, cache_folder, hook
from pdes.model.simulation import Simulation, advance
from pdes.mpi.algorithms import all_algorithms
from pdes.mpi.communicators import ALGORITHM_ARGUMENTS
from pdes.mpi.layout import start_ranks
from pdes.network.routing import all_rules
from pdes.network.wiring import RULE_ARGUMENTS


@cache
def compile_kernels() -> None:
    """Fill the cache, unless that has been done. Processes that start together take turns."""
    folder = cache_folder(Simulation.__module__)
    done = folder / "compiled"
    if not COMPILED or done.exists():
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise PdesError(f"cannot keep compiled kernels in {folder.parent}: {error.strerror}. Set PDES_CACHE_DIR to a folder that you can write") from error
    print("Compiling the simulator's kernels. This happens once, and takes about a minute.", file=sys.stderr)
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for kernel in (advance, start_ranks):
            kernel.compile((Simulation._numba_type_,))  # type: ignore[attr-defined]
        for functions, arguments in ((all_rules(), RULE_ARGUMENTS), (all_algorithms(), ALGORITHM_ARGUMENTS)):
            for function in functions:
                if function.__module__.startswith("pdes."):
                    hook(function, arguments)
        done.touch()
