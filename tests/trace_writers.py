"""Writes small traces in other tools' formats."""

import re
import struct

import pytest

from pdes.workload.traces.dumpi.decoded import LAYOUTS, NAMES

MAGIC = b"\xff\xaa\xddDUMPI"
DUMPI_DEFAULTS = {"comm": 2, "oldcomm": 2, "datatype": 5, "sendtype": 5, "recvtype": 5}


class Otf2Constants:
    """An enumeration of the otf2 package. A test that uses it is skipped without the package."""

    def __init__(self, enumeration):
        self.enumeration = enumeration

    def __getattr__(self, name):
        if not name.isupper():
            raise AttributeError(name)
        return getattr(getattr(pytest.importorskip("otf2"), self.enumeration), name)


CollectiveOp, MeasurementMode = Otf2Constants("CollectiveOp"), Otf2Constants("MeasurementMode")


class Rank:
    """A rank's calls, each of which takes a microsecond unless told otherwise."""

    def __init__(self):
        self.calls, self.now_ns = [], 0
        self.call("Init")

    def compute(self, microseconds):
        self.now_ns += 1000 * microseconds
        return self

    def mark(self, method, region):
        """Enter or leave a region of the user's, in OTF2."""
        self.calls.append((region, self.now_ns, None, method))
        return self

    def call(self, name, *events, microseconds=1, **fields):
        """`events` are OTF2's, as (method, arguments...); `fields` are DUMPI's."""
        start, self.now_ns = self.now_ns, self.now_ns + 1000 * microseconds
        self.calls.append(
            (name if " " in name else f"MPI_{name}", start, self.now_ns, events or fields)
        )
        return self


def write_text(folder, text, name="trace.txt"):
    path = folder / name
    path.write_text(text.replace("; ", "\n") + "\n")
    return path


def write_otf2(folder, ranks, comms=None, creator="Score-P 5.0", relative=True, grid=()):
    """A communicator is given to events by its name in `comms`, or as "world".

    With a `grid`, of a size and a periodicity for each axis, there are also "grid" and its "copy".
    """
    otf2 = pytest.importorskip("otf2")
    with otf2.writer.open(str(folder / "otf2"), timer_resolution=10**9) as archive:
        archive.creator = creator
        define, mpi = archive.definitions, otf2.Paradigm.MPI
        node = define.system_tree_node("login1")
        locations = [
            define.location("Master", group=define.location_group(f"R{r}", system_tree_parent=node))
            for r in range(len(ranks))
        ]
        define.group("", group_type=otf2.GroupType.COMM_LOCATIONS, paradigm=mpi, members=locations)
        flags = otf2.GroupFlag.NONE if relative else otf2.GroupFlag.GLOBAL_MEMBERS
        handles = {}
        for name, members in {**(comms or {}), "world": range(len(ranks))}.items():
            kind = otf2.GroupType.COMM_GROUP
            group = define.group(
                name, group_type=kind, paradigm=mpi, group_flags=flags, members=list(members)
            )
            handles[name] = define.comm(name, group)
        if grid:
            handles["grid"] = define.comm("grid", group, parent=handles["world"])
            handles["copy"] = define.comm("copy", group, parent=handles["grid"])
            axes = (
                define.cart_dimension("", n, otf2.CartPeriodicity(int(wraps))) for n, wraps in grid
            )
            define.cart_topology("grid", handles["grid"], tuple(axes))
        handles["window"] = define.rma_win("window", handles["world"])
        for rank, location in zip(ranks, locations, strict=True):
            writer = archive.event_writer_from_location(location)
            for name, start, end, events in [*rank.calls, *Rank.call(rank, "Finalize").calls[-1:]]:
                if end is None:
                    getattr(writer, events)(start, define.region(name, paradigm=otf2.Paradigm.USER))
                    continue
                region = define.region(name, paradigm=otf2.Paradigm.OPENMP if " " in name else mpi)
                writer.enter(start, region)
                for method, *values in events:
                    getattr(writer, method)(
                        start, *(handles[v] if isinstance(v, str) else v for v in values)
                    )
                writer.leave(end, region)
    return folder / "otf2"


def write_dumpi(folder, ranks, text=False):
    folder = folder / "dumpi"
    folder.mkdir()
    for number, rank in enumerate(ranks):
        calls = rank.call("Finalize").calls
        if text:
            (folder / f"run-{number:04}.txt").write_text("".join(_as_text(*call) for call in calls))
            continue
        body = (
            MAGIC + bytes(8) + b"".join(_as_bytes(*call) for call in calls) + struct.pack(">H", 293)
        )
        header = bytes([13, 0, 0]) + bytes(8) + b"\0\x06login1" + bytes(6)
        index = MAGIC + struct.pack(">7Q", 0, 0, 0, len(body), len(MAGIC), 0, 0)
        (folder / f"run-{number:04}.bin").write_bytes(body + header + index)
    return folder


def _arguments(name, fields):
    """Name, struct code, marks and value of each field. A status is (source, tag, cancelled)."""
    for layout in LAYOUTS[NAMES.index(name)]:
        key, width, marks = re.fullmatch(r"(\w+):?(\d?)(.*)", layout).groups()
        if "@" not in marks or fields.get("commrank", 0) == fields.get("root", 0):
            value = fields.get(key, [] if marks.strip("@") else DUMPI_DEFAULTS.get(key, 0))
            yield key, {"1": "b", "2": "h", "": "i", "8": "q"}[width], marks.strip("@"), value


def _as_bytes(name, start, end, fields):
    def pack(code, marks, value):
        if not marks:
            return struct.pack(f">{code}", value)
        if marks == "?":
            items = [struct.pack(">iibbi", 0, source, gone, 0, tag) for source, tag, gone in value]
        else:
            items = [pack(code, marks[2:], item) for item in value]
        return struct.pack(">i", len(value)) + b"".join(items)

    head = struct.pack(">HBHIHI", NAMES.index(name), 11, *divmod(start, 10**9), *divmod(end, 10**9))
    return head + b"".join(pack(*argument[1:]) for argument in _arguments(name, fields))


def _as_text(name, start, end, fields):
    lines = []
    for key, _, marks, value in _arguments(name, fields):
        length = f"[{len(value)}]" if marks and key != "status" else ""
        if marks == "?":
            parts = (
                f"{{bytes=0, cancelled={c}, source={s}, tag={t}, error=0}}" for s, t, c in value
            )
            value = f"[{', '.join(parts)}]" if value else "<IGNORED>"
        lines.append(f"int {key}{length}{'[3]' * (key == 'ranges')}={value}\n")
    first, last = (
        f"{name} {verb} at walltime {time // 10**9}.{time % 10**9:09}, "
        "cputime 0.0 seconds in thread 0.\n"
        for verb, time in (("entering", start), ("returning", end))
    )
    return first + "".join(lines) + last
