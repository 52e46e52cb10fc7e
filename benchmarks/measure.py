"""The time and peak memory of a command, and Markdown tables, for all the benchmarks."""

import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# The `pdes` command of the interpreter that runs the benchmark.
PDES = str(Path(sys.executable).with_name("pdes"))

SAMPLE_INTERVAL_S = 0.02


@dataclass(frozen=True)
class Measurement:
    wall_s: float
    # The peak resident sets of the command and all its descendants, added up. Zero without /proc.
    peak_mib: float
    output: str
    process_peaks_mib: list[float]  # of each process, in the order in which they were first seen


def measure(command: Sequence[object], cwd: Path | None = None) -> Measurement:
    """Run a command to its end. If it fails, stop the benchmark with what it printed."""
    words = [str(word) for word in command]
    peaks_kib: dict[int, int] = {}
    finished = threading.Event()

    def watch(pid: int) -> None:
        while not finished.wait(SAMPLE_INTERVAL_S):
            _sample(pid, peaks_kib)

    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(words, cwd=cwd, stdout=output, stderr=errors)
        watcher = threading.Thread(target=watch, args=[process.pid], daemon=True)
        watcher.start()
        status = process.wait()
        wall_s = time.perf_counter() - start
        finished.set()
        watcher.join()
        output.seek(0)
        errors.seek(0)
        if status:
            last_words = output.read()[-2000:] + errors.read()[-2000:]
            sys.exit(f"{' '.join(words)} ended with status {status}:\n{last_words}")
        peaks_mib = [peak_kib / 1024 for peak_kib in peaks_kib.values()]
        return Measurement(wall_s, sum(peaks_mib), output.read(), peaks_mib)


def _sample(pid: int, peaks_kib: dict[int, int]) -> None:
    # getrusage would give the largest process alone, which hides all but one MPI worker.
    with suppress(OSError):  # the process has just ended
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                peaks_kib[pid] = int(line.split()[1])
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                _sample(int(child), peaks_kib)


def table_row(cells: Iterable[object]) -> str:
    return "| " + " | ".join(str(cell) for cell in cells) + " |"


def table_head(*titles: str) -> str:
    return table_row(titles) + "\n" + "|---" * len(titles) + "|"
