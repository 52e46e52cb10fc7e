"""A recording on disk: a folder with a manifest, and one file of raw records for each rank."""

import json
import zlib
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from pdes.common.records import Float32, Int32, Record
from pdes.errors import InputError, PdesError
from pdes.workload.record.host_speed import HostSpeed
from pdes.workload.record.labels import collect_labels

MANIFEST = "recording.json"
FORMAT = "pdes recording"
# Version 2 added what probes found, which all-to-alls are in place, call sites, MPI_Pcontrol and
# the host's speed. Its CPU time is that of all threads, and its times leave out the recorder's own.
VERSION = 2
MAGIC = "pdes calls"
HEADER_BYTES = 4096
# Wall time misleads if ranks wait for a core for this share of it, or other threads work for it.
NOTABLE_SHARE = 0.05

Clock = Literal["wall", "cpu"]


class Duration(Record):
    """A length of time, by each clock."""

    wall: Float32
    cpu: Float32


class RawRecord(Record):
    """`Record` in shim.c. The layout is part of the format."""

    call: Int32
    peer: Int32
    tag: Int32
    site: Int32  # in a rank's last record: whether threads overlapped in MPI
    comm: int
    request: int
    bytes: int
    gap_ns: Duration
    inside_ns: Duration


RECORD = RawRecord.dtype


@dataclass(frozen=True)
class Manifest:
    command: list[str]
    library: str
    processor: str
    nodes: int
    ranks_per_node: int  # on the fullest node
    cores_per_node: int  # that the ranks of that node could use
    clock: Clock
    names: list[str]  # of the calls, by number
    checksums: list[int]  # CRC-32 of each rank's file
    version: int = VERSION
    labels: dict[int, str] = field(default_factory=dict)  # of call sites and regions
    speed: HostSpeed | None = None  # of a rank; None if the ranks ran on another processor

    @property
    def host(self) -> str:
        clock = "CPU" if self.clock == "cpu" else "wall"
        return (
            f"{self.processor} (nodes: {self.nodes}, cores in use on each: {self.cores_per_node}, "
            f"{self.library}, compute in {clock} time)"
        )


def rank_file(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.calls"


def is_recording(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def seal(
    folder: Path, command: list[str], names: list[str], clock: Clock | None, core: HostSpeed
) -> Manifest:
    """Check that every rank of one job has finished its file, and write the manifest."""
    files = {path: _header(path) for path in folder.glob("*.calls")}
    _check_one_job(list(files.values()))
    checksums = [0] * len(files)
    hosts = defaultdict(list)
    for path, header in files.items():
        rank = int(header["rank"])
        checksums[rank] = _checksum(path.rename(rank_file(folder, rank)), rank, names)
        hosts[header["host"]].append(header)
    fullest = max(hosts.values(), key=len)
    crowded = any(len(headers) > _cores(headers) for headers in hosts.values())
    wall, cpu, own_cpu, queued = (
        sum(int(header[name]) for header in files.values())
        for name in ("wall_us", "cpu_us", "own_cpu_us", "queued_us")
    )
    # A rank that mostly sleeps, as for a disk or a GPU, would lose that time by the CPU's clock.
    is_busy = queued > max(NOTABLE_SHARE * wall, wall - own_cpu - queued)
    has_threads = cpu - own_cpu > NOTABLE_SHARE * wall
    clock = clock or ("cpu" if crowded or is_busy or has_threads else "wall")
    cores = max(cpu / max(wall, 1), 1) if clock == "wall" else 1
    speed = HostSpeed(core.flops * cores, core.memory_bandwidth * cores)
    manifest = Manifest(
        command=command,
        library=" ".join(fullest[0]["library"].split()),
        processor=fullest[0].get("model name", "an unnamed processor"),
        nodes=len(hosts),
        ranks_per_node=len(fullest),
        cores_per_node=_cores(fullest),
        clock=clock,
        names=names,
        checksums=checksums,
        labels=collect_labels(folder),
        speed=speed if fullest[0].get("model name") == own_processor() else None,
    )
    text = json.dumps({"format": FORMAT, **asdict(manifest)})
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")
    return manifest


def read_manifest(folder: Path) -> Manifest:
    from pydantic import TypeAdapter

    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{path} is missing, and the ranks' files cannot be read without it")
    try:
        fields = json.loads(path.read_text(encoding="utf-8-sig"))
        stated = fields["format"], fields["version"]
        if stated[0] == FORMAT and stated[1] in range(1, VERSION + 1):
            return TypeAdapter(Manifest).validate_python(fields)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: damaged, or not written by pdes record ({error})") from error
    raise InputError(f"{path}: {stated[0]} version {stated[1]}; this pdes reads up to {VERSION}")


def _header(path: Path) -> dict[str, str]:
    with path.open("rb") as file:
        text = file.read(HEADER_BYTES)
    if len(text) < HEADER_BYTES:
        raise PdesError(f"{path.name} is cut short; is the disk full?")
    return _fields(text.rstrip(b"\0").decode(errors="replace"))


def own_processor() -> str | None:
    listing = Path("/proc/cpuinfo")  # only Linux has it
    text = listing.read_text(errors="replace") if listing.exists() else ""
    return _fields(text).get("model name")


def _fields(text: str) -> dict[str, str]:
    fields = (line.partition(":") for line in text.splitlines())
    return {name.strip(): value.strip() for name, _, value in fields}


def _cores(headers: list[dict[str, str]]) -> int:
    """How many cores the ranks of one node may use between them."""
    allowed = 0
    for header in headers:
        allowed |= int(header["cores"] or "0", 2)
    return allowed.bit_count() or len(headers)


def _check_one_job(headers: list[dict[str, str]]) -> None:
    if not headers:
        raise PdesError(
            "no process called MPI_Init through the recorder. The program must be linked to a "
            "shared MPI library, and the launcher must pass LD_PRELOAD on to it"
        )
    seen = Counter(int(header["rank"]) for header in headers)
    ranks = max(int(header["ranks"]) for header in headers)
    if seen[0] > 1:
        mismatch = " Does the launcher belong to the program's MPI library?" if ranks == 1 else ""
        raise PdesError(f"the command ran {seen[0]} MPI jobs, and a trace holds one.{mismatch}")
    if missing := [rank for rank in range(ranks) if seen[rank] != 1]:
        raise PdesError(
            f"{len(missing)} of {ranks} ranks wrote no file, starting with rank {missing[0]}. "
            "Every node must see the output folder, and get LD_PRELOAD from the launcher"
        )


def _checksum(path: Path, rank: int, names: list[str]) -> int:
    content = np.memmap(path, np.uint8, "r")
    last = content[-RECORD.itemsize :].view(RECORD)[0]
    if (len(content) - HEADER_BYTES) % RECORD.itemsize or last["call"] != names.index("Finalize"):
        raise PdesError(f"rank {rank} did not reach MPI_Finalize")
    if last["site"]:
        raise PdesError(f"rank {rank} called MPI from several threads at once; a trace has one")
    return zlib.crc32(content.data)
