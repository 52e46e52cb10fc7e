"""Finds the machines, apps and traces that come with the package."""

import os
from collections.abc import Mapping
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
