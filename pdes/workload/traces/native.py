"""The native format: a program's tables in a ZIP archive, column by column and block by block.

The first member is the header, in JSON. Each other member, `TABLE/COLUMN/BLOCK`, holds up to
BLOCK_ROWS little-endian integers of the narrowest width that fits, as planes of their first bytes,
their second bytes and so on, which compress far better. The archive's checksums cover everything.
"""

import json
import os
import zlib
from dataclasses import dataclass, replace
from os import PathLike
from typing import TypeVar, cast
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pdes.common.outputs import writing
from pdes.errors import InputError
from pdes.workload.check import TYPES, check_program
from pdes.workload.program import ROW, Merit, Program, Uncertainty
from pdes.workload.traces.calls import MAX_RECORDS
from pdes.workload.traces.sites import Sites, sites_of
from pdes.workload.traces.trace import ConvertedApp, Origin, Trace

Scalar = TypeVar("Scalar", bound=np.generic)

HEADER = "pdes-trace.json"
# Version 2 added probes, a send's NIC, call sites, the host's speed and what a converted app needs.
NATIVE_VERSION = 2
GPU_FOLDER = "on_gpus/"  # of a second program's members
SITES = "sites"
DETAILS = ("phases", "notices", "merit", "uncertainty", "window_ps")
BLOCK_ROWS = 1 << 16
MAX_HEADER_BYTES = 1 << 26
DAMAGE = (BadZipFile, zlib.error, KeyError, EOFError, ValueError, RuntimeError, OSError)


class Contents(BaseModel):
    """What a program has beside its tables."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    lengths: dict[str, int]
    phases: list[str] = Field(min_length=1)
    notices: list[str]
    merit: Merit | None
    uncertainty: Uncertainty = Uncertainty()
    window_ps: tuple[int, int]


class Header(Contents):
    version: int
    origin: Origin
    app: ConvertedApp | None = None
    on_gpus: Contents | None = None
    sites: list[str] = []  # their names. If there are any, the table SITES has each row's.


@dataclass(frozen=True)
class RowLocator:
    path: str
    first_row: NDArray[np.int64]

    def __call__(self, rank: int, row: int) -> str:
        return f"{self.path}, record {row - self.first_row[rank] + 1} of rank {rank}"


def write_native(program: Program, path: str | PathLike[str], origin: Origin | None = None) -> None:
    write_trace(Trace(program, origin or Origin()), path)


def write_trace(trace: Trace, path: str | PathLike[str]) -> None:
    """The file appears whole or not at all."""
    sites = sites_of(trace.program)
    header = Header(
        **dict(_contents(trace.program)),
        version=NATIVE_VERSION,
        origin=trace.origin,
        app=trace.app,
        on_gpus=_contents(trace.on_gpus) if trace.on_gpus else None,
        sites=sites.names if any(sites.names) else [],
    )
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path} is not an ordinary file, so a trace cannot replace it")
    with writing(path) as draft, ZipFile(draft, "w") as archive:
        _store(archive, HEADER, header.model_dump_json().encode())
        for folder, program in (("", trace.program), (GPU_FOLDER, trace.on_gpus)):
            for name in TYPES if program else ():
                _write_table(archive, folder + name, getattr(program, name))
        if header.sites:
            _write_table(archive, SITES, sites.of_row)


def _contents(program: Program) -> Contents:
    check_program(program)
    lengths = {name: len(getattr(program, name)) for name in TYPES}
    return Contents(lengths=lengths, **{name: getattr(program, name) for name in DETAILS})


def _store(archive: ZipFile, member: str, content: bytes) -> None:
    # A ZipInfo has a fixed date, so the same program always gives the same file.
    archive.writestr(ZipInfo(member), content, ZIP_DEFLATED, compresslevel=3)


def _columns(table: NDArray[np.generic]) -> dict[str, NDArray[np.integer]]:
    """Views of a table's columns, as integers."""
    records = cast(NDArray[np.void], table)
    columns = {name: records[name] for name in table.dtype.names or ()} or {"value": table}
    return {name: column.view(f"i{column.itemsize}") for name, column in columns.items()}


def _write_table(archive: ZipFile, name: str, table: NDArray[np.generic]) -> None:
    for block, start in enumerate(range(0, len(table), BLOCK_ROWS)):
        for column, values in _columns(table[start : start + BLOCK_ROWS]).items():
            bits = max(int(values.max()), ~int(values.min())).bit_length()
            width = next(width for width in (1, 2, 4, 8) if bits < 8 * width)
            planes = values.astype(f"<i{width}").view(np.uint8).reshape(-1, width).T
            content = planes.tobytes() if values.any() else b""
            _store(archive, f"{name}/{column}/{block}", content)


def read(files: list[str]) -> Trace:
    return read_native(files[0])


def read_native(path: str | PathLike[str], ranks: range | None = None) -> Trace:
    """Read a trace. Given `ranks`, only their rows are read, and the other ranks do nothing."""
    with open(path, "rb") as file:
        try:
            with ZipFile(file) as archive:
                header = _read_header(archive)
                program = _read_program(archive, "", header, ranks)
                has_sites = header.sites and ranks is None
                sites = _read_sites(archive, header) if has_sites else None
                on_gpus = None
                if header.on_gpus:
                    on_gpus = _read_program(archive, GPU_FOLDER, header.on_gpus, ranks)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except DAMAGE as error:
            raise InputError(f"{path}: the trace is cut short or damaged ({error})") from None
    for each in filter(None, (program, on_gpus)):
        each.locate = RowLocator(str(path), each.first_row)
    if sites:
        program.locate = replace(sites, locate=program.locate)
    return Trace(program, header.origin, True, header.app, on_gpus)


def _read_sites(archive: ZipFile, header: Header) -> Sites:
    length = header.lengths["rows"]
    of_row = _read_table(archive, SITES, np.int32, length, range(length))
    if not 0 <= of_row.min() <= of_row.max() < len(header.sites):
        raise InputError("a row has a call site that its header does not name")
    return Sites(header.sites, of_row)


def _read_program(
    archive: ZipFile, folder: str, contents: Contents, ranks: range | None
) -> Program:
    lengths = contents.lengths
    for name in TYPES:
        if not 0 <= lengths[name] <= MAX_RECORDS:
            raise InputError(f"its table `{name}` is past the limit of {MAX_RECORDS:,} entries")
        if lengths[name] > len(archive.filelist) * BLOCK_ROWS:
            raise InputError(f"its table `{name}` is incomplete")

    def table(name: str, dtype: type[Scalar] | np.dtype[Scalar]) -> NDArray[Scalar]:
        return _read_table(archive, folder + name, dtype, lengths[name], range(lengths[name]))

    first_row = table("first_row", np.int64)
    if ranks is None:
        rows = table("rows", ROW)
    else:
        rows, first_row = _read_rows(archive, folder + "rows", lengths["rows"], first_row, ranks)
    program = Program(
        rows,
        first_row,
        comm_start=table("comm_start", np.int64),
        comm_members=table("comm_members", np.int32),
        values=table("values", np.int64),
        list_start=table("list_start", np.int64),
        list_peers=table("list_peers", np.int32),
        list_sizes=table("list_sizes", np.int64),
        **{name: getattr(contents, name) for name in DETAILS},
    )
    check_program(program)
    return program


def _read_header(archive: ZipFile) -> Header:
    with archive.open(HEADER) as member:
        content = json.loads(member.read(MAX_HEADER_BYTES))
    if isinstance(content, dict) and content.get("version") not in range(1, NATIVE_VERSION + 1):
        found = content.get("version")
        raise InputError(
            f"it has format version {found}, and this pdes reads up to version {NATIVE_VERSION}"
        )
    try:
        return Header.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        raise InputError(f"its header is wrong at `{key}`: {problem['msg']}") from None


def _read_rows(
    archive: ZipFile, name: str, length: int, first_row: NDArray[np.int64], ranks: range
) -> tuple[NDArray[np.void], NDArray[np.int64]]:
    """The rows of these ranks, and the first row of every rank among them."""
    if not ranks or not 0 <= min(ranks) <= max(ranks) < len(first_row):
        raise InputError(f"it has {len(first_row):,} ranks, so {ranks} cannot be read")
    wanted = first_row[ranks]
    span = range(max(wanted.min(), 0), first_row[first_row > wanted.max()].min(initial=length))
    rows = np.append(_read_table(archive, name, ROW, length, span), np.zeros(1, ROW))
    starts = np.full_like(first_row, len(span))
    starts[ranks] = wanted - span.start
    return rows, starts


def _read_table(
    archive: ZipFile, name: str, dtype: type[Scalar] | np.dtype[Scalar], length: int, span: range
) -> NDArray[Scalar]:
    first = span.start - span.start % BLOCK_ROWS
    end = min(length, span.stop + -span.stop % BLOCK_ROWS)
    table = np.zeros(max(end - first, 0), dtype)
    for start in range(0, len(table), BLOCK_ROWS):
        for column, values in _columns(table[start : start + BLOCK_ROWS]).items():
            member = f"{name}/{column}/{(first + start) // BLOCK_ROWS}"
            with archive.open(member) as stream:
                content = stream.read(values.nbytes + 1)
            width, rest = divmod(len(content), len(values))
            if rest or width not in (0, 1, 2, 4, 8) or width > values.itemsize:
                raise InputError(f"its part {member} has the wrong length")
            if width:
                planes = np.frombuffer(content, np.uint8).reshape(width, -1)
                values[:] = np.stack(list(planes), axis=1).view(f"<i{width}")[:, 0]
    return table[span.start - first : span.stop - first]
