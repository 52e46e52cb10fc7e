"""Times the trace readers, from the files to a checked program, and measures their memory.

Each trace is a ring of 64 ranks that compute and exchange messages with two neighbours.
"""

import argparse
import ctypes
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measure import measure, table_head, table_row
from peers_traces import (
    Compute,
    Exchange,
    Step,
    Workload,
    halo,
    write_dumpi,
    write_goal,
    write_simgrid,
)

RANKS = 64
TEXT_TARGET, BINARY_TARGET = 2, 5  # millions a second
HALO_TARGET_S = 0.3


def neighbours(rank: int) -> list[int]:
    return [(rank + 1) % RANKS, (rank - 1) % RANKS]


def compute_ns(step: int) -> int:
    return 1000 + step * 7919 % 99_991


def size(step: int) -> int:
    return 8 * (1 + step * 104_729 % 9973)


def ring(steps: int) -> Workload:
    def program(rank: int) -> Iterator[Step]:
        for step in range(steps):
            yield Compute(compute_ns(step))
            yield Exchange(neighbours(rank)[::-1], neighbours(rank), size(step))

    return Workload(RANKS, program, [])


def write_text(steps: int, folder: Path) -> Path:
    with (folder / "trace.txt").open("w") as file:
        file.write(f"pdes trace 1\nranks {RANKS}\n")
        for rank in range(RANKS):
            up, down = neighbours(rank)
            file.write(f"rank {rank}\n")
            file.writelines(
                f"compute {compute_ns(step)} ns\n"
                f"recv from {down} request a\nrecv from {up} tag 1 request a\n"
                f"send {size(step)} B to {up} request b\nsend {size(step)} B to {down} tag 1\n"
                "waitall\n"
                for step in range(steps)
            )
    return folder


def write_dumpi_text(steps: int, folder: Path) -> Path:
    def call(name: str, now_ns: int, arguments: str = "") -> str:
        clock = f"{now_ns // 10**9}.{now_ns % 10**9:09}"
        when = f"at walltime {clock}, cputime {clock} seconds in thread 0.\n"
        return f"MPI_{name} entering {when}{arguments}MPI_{name} returning {when}"

    wait = "int count=4\nMPI_Request requests[4]=[2, 3, 4, 5]\nMPI_Status statuses[4]=<IGNORED>\n"
    for rank in range(RANKS):
        up, down = neighbours(rank)
        posts = [
            ("Irecv", "source", down),
            ("Irecv", "source", up),
            ("Isend", "dest", up),
            ("Isend", "dest", down),
        ]
        now_ns, calls = 0, [call("Init", 0)]
        for step in range(steps):
            now_ns += compute_ns(step)
            for number, (name, role, peer) in enumerate(posts):
                arguments = (
                    f"int count={size(step)}\nMPI_Datatype datatype=5 (MPI_BYTE)\n"
                    f"int {role}={peer}\nint tag={number % 2}\n"
                    f"MPI_Comm comm=2 (MPI_COMM_WORLD)\n"
                    f"MPI_Request request=[{number + 2}]\n"
                )
                calls.append(call(name, now_ns, arguments))
            calls.append(call("Waitall", now_ns, wait))
        (folder / f"run-{rank:04}.txt").write_text("".join([*calls, call("Finalize", now_ns)]))
    return folder


def write_otf2(steps: int, folder: Path) -> Path:
    import _otf2
    import otf2

    def writer_of(record: str, *fields: type) -> Callable[..., int]:
        """The library's own function, which is several times faster than its wrapper."""
        function = _otf2.Config.conf.lib[f"OTF2_EvtWriter_{record}"]
        function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64, *fields]
        return function

    word, long = ctypes.c_uint32, ctypes.c_uint64
    enter, leave = writer_of("Enter", word), writer_of("Leave", word)
    post, sent = writer_of("MpiIrecvRequest", long), writer_of("MpiIsendComplete", long)
    send, received = (
        writer_of(name, word, word, word, long, long) for name in ("MpiIsend", "MpiIrecv")
    )
    with otf2.writer.open(str(folder / "otf2"), timer_resolution=10**9) as archive:
        define, mpi = archive.definitions, otf2.Paradigm.MPI
        node = define.system_tree_node("node")
        processes = [
            define.location_group(str(rank), system_tree_parent=node) for rank in range(RANKS)
        ]
        locations = [define.location("thread", group=process) for process in processes]
        define.group("", group_type=otf2.GroupType.COMM_LOCATIONS, paradigm=mpi, members=locations)
        define.comm(
            "",
            define.group(
                "world", group_type=otf2.GroupType.COMM_GROUP, paradigm=mpi, members=locations
            ),
        )
        regions = [
            define.region(f"MPI_{name}", paradigm=mpi) for name in ("Irecv", "Isend", "Waitall")
        ]
        for rank, location in enumerate(locations):
            writer, now = archive.event_writer_from_location(location), 0
            handle = ctypes.cast(writer.handle, ctypes.c_void_p)
            for step in range(steps):
                now += compute_ns(step)
                at = handle, None, now
                for tag, peer in enumerate(neighbours(rank)):
                    enter(*at, 0)
                    post(*at, 4 * step + tag)
                    leave(*at, 0)
                    enter(*at, 1)
                    send(*at, peer, 0, tag, size(step), 4 * step + 2 + tag)
                    leave(*at, 1)
                enter(*at, 2)
                for tag, peer in enumerate(neighbours(rank)[::-1]):
                    received(*at, peer, 0, tag, size(step), 4 * step + tag)
                    sent(*at, 4 * step + 2 + tag)
                leave(*at, 2)
            writer.enter(now, regions[2])
            writer.leave(now, regions[2])
            location._number_of_events_written = 18 * steps + 2
    return folder


def write_native(steps: int, folder: Path) -> Path:
    from pdes.workload import traces

    traces.write_native(traces.read_trace(write_text(steps, folder)), folder / "trace.pdes")
    return folder / "trace.pdes"


# For each format: its records or lines in a step, its writer, and its target
FORMATS: dict[str, tuple[int, Callable[[int, Path], Path], int]] = {
    "native": (6, write_native, BINARY_TARGET),
    "otf2": (18, write_otf2, BINARY_TARGET),
    "dumpi": (5, lambda steps, folder: write_dumpi(ring(steps), folder).parent, BINARY_TARGET),
    "dumpi-text": (37, write_dumpi_text, TEXT_TARGET),
    "simgrid": (6, lambda steps, folder: write_simgrid(ring(steps), folder), TEXT_TARGET),
    "goal": (13, lambda steps, folder: write_goal(ring(steps), folder), TEXT_TARGET),
    "text": (6, write_text, TEXT_TARGET),
}


def time_reading(small: str, path: str) -> None:
    """In a fresh process. The small trace loads the compiled code first."""
    from pdes.workload.traces import read_trace

    read_trace(small)
    start = time.perf_counter()
    read_trace(path)
    print(time.perf_counter() - start)


def run(write_small: Callable[[Path], Path], write: Callable[[Path], Path]) -> list[float]:
    """Seconds to read and check, and peak MiB: the best of 3."""
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        command = [sys.executable, __file__, "--read", write_small(Path(small)), write(Path(large))]
        runs = (measure(command) for _ in range(3))
        return min([*map(float, one.output.split()), one.peak_mib] for one in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*FORMATS, "halo"], help="formats, or halo")
    parser.add_argument("--millions", type=float, nargs="+", default=[1, 10])
    parser.add_argument("--read", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.read:
        return time_reading(*arguments.read)
    print(table_head("Format", "Records or lines", "Million a second", "Target", "Peak MiB"))
    for name in (name for name in arguments.cases if name != "halo"):
        per_step, write, target = FORMATS[name]
        for millions in arguments.millions:
            steps = round(millions * 1e6 / RANKS / per_step)
            seconds, peak = run(partial(write, 1), partial(write, steps))
            count = steps * per_step * RANKS
            speed = f"{count / seconds / 1e6:.1f}"
            print(table_row([name, f"{count:,}", speed, target, f"{peak:.0f}"]), flush=True)
    if "halo" in arguments.cases:
        seconds, *_ = run(partial(write_simgrid, halo(2)), partial(write_simgrid, halo(16)))
        print(f"\nH(4,096) from 4,096 SimGrid files: {seconds:.2f} s (target {HALO_TARGET_S} s)")


if __name__ == "__main__":
    main()
