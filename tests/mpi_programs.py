"""Builds and launches the MPI programs that tests record."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

DATA = Path(__file__).parent / "data" / "record"
OPEN_MPI = "--allow-run-as-root --oversubscribe --mca btl self,vader --mca mpi_yield_when_idle 1"


@dataclass(frozen=True)
class Library:
    folder: Path
    suffix: str = ""
    options: str = ""

    def tool(self, name):
        return shutil.which(f"{self.folder / name}{self.suffix}") or pytest.skip(f"no {name}")

    def launch(self, ranks, *command):
        return [self.tool("mpiexec"), *self.options.split(), "-n", str(ranks), *map(str, command)]

    def compile(self, compiler, source, folder, *options):
        if sys.platform != "linux":
            pytest.skip("recording needs Linux")
        subprocess.run([self.tool(compiler), *options, source, "-o", folder / "app"], check=True)
        return folder / "app"


LIBRARIES = {
    "mpich": Library(Path(sys.executable).parent),
    "openmpi": Library(Path("/usr/bin"), ".openmpi", OPEN_MPI),
}
MPICH = LIBRARIES["mpich"]
