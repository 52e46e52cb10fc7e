"""Locks between processes, which may be on different hosts.

A lock is a file that its holder keeps touching. Unlike `flock`, this works on every file system
that clusters use. If the holder dies, its own host sees that at once, and others after `LEASE_S`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

LEASE_S = 10.0
# A lock that is still held after this long has a living holder.
TAKEOVER_S = LEASE_S + 2


@contextmanager
def exclusive(path: Path, patience_s: float | None = None) -> Iterator[None]:
    """Wait for the lock file `path`, and hold it. Raises TimeoutError after `patience_s`."""
    from filelock import SoftFileLease  # most runs take no lock, and need not import it

    with SoftFileLease(path, lease_duration=LEASE_S).acquire(timeout=patience_s):
        yield
