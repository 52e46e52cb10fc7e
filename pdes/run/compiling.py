"""The first run's compile, for every machine and app. A transport compiles on first use."""

import os
import sys
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from pdes import plugins
from pdes.common.inputs import hash_of_files, recording, unrecorded
from pdes.common.locks import exclusive
from pdes.common.outputs import write_text
from pdes.jit import COMPILED, hook, precompile
from pdes.jit.disk_cache import cache_folder, remove_old_caches
from pdes.model.simulation import Simulation
from pdes.mpi.algorithms import ALGORITHM_ARGUMENTS
from pdes.mpi.layout import Surveyor, lay_out
from pdes.mpi.ranks import Ranks
from pdes.mpi.start import start_ranks
from pdes.mpi.tally import Tally
from pdes.mpi.walking import tally_ranks
from pdes.network.keys import with_subclasses
from pdes.network.routing import RULE_ARGUMENTS
from pdes.network.topology import Topology


@cache
def compile_kernels() -> None:
    """Fill the cache, unless it is whole. Processes that start together take turns."""
    with unrecorded():
        if not COMPILED or _is_whole(listing := cache_folder() / "compiled"):
            return
        with ExitStack() as stack:
            with suppress(OSError):  # without the lock, the worst is to compile twice
                stack.enter_context(exclusive(listing.with_name("lock")))
            if not _is_whole(listing):
                _fill(listing)


def _fill(listing: Path) -> None:
    print(
        "Compiling the simulator's kernels. This happens once, and takes under a minute.",
        file=sys.stderr,
    )
    remove_old_caches()
    with recording() as read:
        precompile(Simulation.advance, Simulation)
        precompile(start_ranks, Ranks)
        precompile(lay_out, Surveyor)
        precompile(tally_ranks, Tally, int, int)
        _compile_hooks()
    files = [path for path in read if path.suffix in (".nbi", ".nbc")]
    names = [os.path.relpath(path, listing.parent) for path in files]
    with suppress(OSError):
        write_text(listing, "\n".join([hash_of_files(files).hex(), *names]))


def _is_whole(listing: Path) -> bool:
    try:
        expected, *names = listing.read_text().splitlines()
        return hash_of_files(listing.parent / name for name in names).hex() == expected
    except (OSError, ValueError):
        return False


def _compile_hooks() -> None:
    for rules in plugins.RULES.values():
        for rule in rules.built_in.values():
            hook(rule.function, RULE_ARGUMENTS)
    for kind in with_subclasses(Topology):
        if hasattr(kind, "minimal_route"):
            hook(kind.minimal_route, RULE_ARGUMENTS)
    for algorithms in plugins.ALGORITHMS.values():
        for algorithm in algorithms.built_in.values():
            hook(algorithm, ALGORITHM_ARGUMENTS)
