import os
from pathlib import Path
from typing import NamedTuple

import pytest

from pdes.cli import main

# Numba reads this when it is first imported. Workers that tests start inherit it.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")

DATA = Path(__file__).parent / "data"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def torus():
    """The path of an ideal 8x8x8 torus."""
    return DATA / "torus-8.yaml"


@pytest.fixture(scope="session")
def fat_tree():
    """The path of an ideal fat tree of 256 nodes."""
    return DATA / "fat-tree-256.yaml"


@pytest.fixture(scope="session")
def shared():
    """An optional folder of third-party traces beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("no folder of third-party traces beside the checkout")
    return folder


@pytest.fixture
def cli(capsys):
    """Run a command line in this process."""

    def run(*words):
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run
