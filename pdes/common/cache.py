"""Where compiled code is kept between runs."""

import os
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from pdes.errors import PdesError

DAY_S = 86400
# Several versions, Pythons and kinds of processor may be in use at once.
FOLDERS_KEPT, DAYS_KEPT = 8, 30


def cache_root() -> Path:
    if chosen := os.environ.get("PDES_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return base / "pdes" if base.is_absolute() else _spare_root()  # an account may have no home


def writable_folder(name: str) -> Path:
    """A folder of the cache, marked as used. If that is read-only or full, a temporary copy."""
    usual = cache_root() / name
    with suppress(OSError):
        return _opened(usual)
    try:
        spare = _spare_root() / name
        if not spare.exists():
            with suppress(OSError):
                _copy_files(usual, spare)
        return _opened(spare)
    except OSError as error:
        raise PdesError(
            f"cannot keep compiled code in {usual.parent} or in a temporary folder: "
            f"{error.strerror}. Set PDES_CACHE_DIR to a folder that you can write"
        ) from error


def remove_unused(root: Path, pattern: str, kept: int = FOLDERS_KEPT) -> None:
    """Keep the folders that were used today, and the latest few of those used this month."""
    with suppress(OSError):  # another process may be doing the same
        ages = sorted((time.time() - path.stat().st_mtime, path) for path in root.glob(pattern))
        for place, (age_s, path) in enumerate(ages):
            if age_s > (DAYS_KEPT if place < kept else 1) * DAY_S:
                shutil.rmtree(path, ignore_errors=True)


def _opened(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
        probe.write(b"room")
    os.utime(folder)
    return folder


def _spare_root() -> Path:
    """What is in a cache gets run, so it must be this user's alone."""
    root = Path(tempfile.gettempdir()) / f"pdes-cache-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PdesError(f"others can write to {root}; set PDES_CACHE_DIR to a folder of your own")
    return root


def _copy_files(source: Path, target: Path) -> None:
    """`copytree` would also make the copy read-only."""
    for path in filter(Path.is_file, source.rglob("*")):
        copy = target / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
