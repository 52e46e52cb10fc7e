"""Finds the machines, apps and traces that come with the package."""

import hashlib
import os
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Literal, get_args

Kind = Literal["machines", "apps", "traces"]
KINDS: tuple[Kind, ...] = get_args(Kind)

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries them inside the package. In a checkout they stand beside it.
ROOT = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parent


def names(kind: Kind) -> list[str]:
    return sorted(entries(kind))


def find(kind: Kind, name: str) -> Path | None:
    """The file or folder with this name, less its suffix."""
    return entries(kind).get(name.lower())


def entries(kind: Kind) -> Mapping[str, Path]:
    folder = ROOT / kind
    return _listing(folder, tuple(os.listdir(folder)) if folder.is_dir() else ())


@cache
def _listing(folder: Path, names: tuple[str, ...]) -> dict[str, Path]:
    return {
        name.partition(".")[0].lower(): folder / name
        for name in sorted(names)
        if not name.startswith((".", "_")) and not name.endswith(".md")
    }


def hash_of_source(without: Collection[str] = ()) -> bytes:
    """Of the package's Python files, less some of its subpackages. Every run waits for this."""
    digest = hashlib.sha256()
    for folder, subfolders, files in os.walk(PACKAGE):
        skipped = ("__pycache__", *(without if folder == str(PACKAGE) else ()))
        subfolders[:] = sorted(name for name in subfolders if name not in skipped)
        for name in sorted(name for name in files if name.endswith(".py")):
            with open(f"{folder}/{name}", "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.digest()
