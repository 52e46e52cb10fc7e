"""Keeps a sweep's rows on disk as they finish, so that it can stop at any moment and resume."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

from pdes.common import locks
from pdes.common.inputs import unrecorded
from pdes.common.outputs import writing
from pdes.errors import InputError
from pdes.study.table import FORMAT_VERSION, OUTPUTS, Row, csv_line, csv_text, read_sheet

SEALED = ("ranks", "nodes", *(name for name in OUTPUTS if name != "fingerprint"))
# A row that is written outlives this process. Syncing it, so that it outlives the host too, can
# take longer than running it again would.
SYNC_INTERVAL_S = 0.25


def seal(row: Row, inputs: str) -> Row:
    """Mark a row with the hash of its inputs, and with one that shows any later change to it."""
    cells = "\0".join([inputs, *(" ".join(row.get(name, "").split()) for name in SEALED)])
    return row | {"fingerprint": f"{inputs}-{hashlib.sha256(cells.encode()).hexdigest()[:8]}"}


def inputs_of(row: Row) -> str:
    return row.get("fingerprint", "").partition("-")[0]


class Journal:
    """The file of one sweep's table."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.columns: list[str] = []
        self.rows: list[Row] = []
        self.file: BinaryIO | None = None
        self.next_sync_s = 0.0
        if path.exists() and path.stat().st_size:
            with unrecorded():
                self._read()

    def _read(self) -> None:
        try:
            sheet = read_sheet(self.path, re.compile("fingerprint"), "a sweep's columns")
            if not {"runtime_s", "format_version"} <= set(sheet.columns):
                raise InputError(f"{self.path}: not a sweep's table")
        except InputError as error:
            raise InputError(f"{error}. It is left as it is; write to another file") from None
        self.columns, self.rows = sheet.columns, sheet.rows

    def finished(self, wanted: Collection[str]) -> dict[str, Row]:
        """The rows that can be used again, by the hash of their inputs."""
        return {inputs_of(row): row for row in self.rows if _is_current(row, wanted)}

    def keep_old_rows(self, columns: list[str], wanted: Collection[str]) -> Path | None:
        """Copy the file aside if it holds anything that the new table will not."""
        results = [row for row in self.rows if row.get("runtime_s")]
        if not results or (
            set(self.columns) <= set(columns) and all(_is_current(row, wanted) for row in results)
        ):
            return None
        copies = (self.path.with_suffix(f".{n}{self.path.suffix}") for n in count(1))
        copy = next(copy for copy in copies if not os.path.lexists(copy))
        with writing(copy) as draft:
            shutil.copyfile(self.path, draft)
        return copy

    def replace(self, columns: list[str], rows: Iterable[Row]) -> None:
        self.columns = columns
        self.close()
        with writing(self.path) as draft:
            draft.write_bytes(csv_text(columns, rows).encode())
        self.file = self.path.open("ab")

    def append(self, row: Row) -> None:
        self._write(csv_line(row.get(name, "") for name in self.columns))

    def _write(self, text: str) -> None:
        assert self.file is not None
        self.file.write(text.encode())
        self.file.flush()
        if time.monotonic() >= self.next_sync_s:
            os.fsync(self.file.fileno())
            self.next_sync_s = time.monotonic() + SYNC_INTERVAL_S

    def close(self) -> None:
        if self.file:
            self.file.close()


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """No other sweep can write to the file while it is open."""
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file")
    target = path.resolve()
    lock = target.with_name(f".{target.name}.lock")
    with ExitStack() as stack:
        try:
            stack.enter_context(locks.exclusive(lock, locks.TAKEOVER_S))
        except TimeoutError:
            raise InputError(f"{path}: another sweep is writing to it") from None
        if path.exists():
            path.open("ab").close()  # replacing a read-only file would get round its protection
        yield stack.enter_context(closing(Journal(path)))


def _is_current(row: Row, wanted: Collection[str]) -> bool:
    inputs = inputs_of(row)
    is_intact = row.get("format_version") == str(FORMAT_VERSION) and row == seal(row, inputs)
    return inputs in wanted and is_intact and not row.get("error")
