"""Keeps a sweep's rows on disk as they finish, so that it can stop at any moment and resume."""

import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Collection, Iterable
from itertools import count
from pathlib import Path
from typing import BinaryIO

from pdes.errors import InputError
from pdes.study.table import FORMAT_VERSION, OUTPUTS, Row, csv_line, csv_text, read_sheet

SEALED = ("ranks", "nodes", *(name for name in OUTPUTS if name != "fingerprint"))


def seal(row: Row, inputs: str) -> Row:
    """Mark a row with the hash of its inputs, and with one that shows any later change to it."""
    cells = "\0".join([inputs, *(" ".join(row.get(name, "").split()) for name in SEALED)])
    return row | {"fingerprint": f"{inputs}-{hashlib.sha256(cells.encode()).hexdigest()[:8]}"}


def inputs_of(row: Row) -> str:
    return row.get("fingerprint", "").partition("-")[0]


class Journal:
    """The file of one sweep's table. No other sweep can write to it while this is open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.columns: list[str] = []
        self.rows: list[Row] = []
        self.file: BinaryIO | None = None
        if not path.parent.is_dir():
            raise InputError(f"{path}: the folder {path.parent} does not exist")
        if not path.exists():
            return
        if not path.is_file():
            raise InputError(f"{path} is not a plain file")
        if path.stat().st_size:
            self._read()
        self._hold(path)

    def _read(self) -> None:
        try:
            sheet = read_sheet(self.path, re.compile("fingerprint"), "a sweep's columns")
            if not {"runtime_s", "format_version"} <= set(sheet.columns):
                raise InputError(f"{self.path}: not a sweep's table")
        except InputError as error:
            raise InputError(f"{error}. It is left as it is; write to another file") from None
        self.columns, self.rows = sheet.columns, sheet.rows

    def _hold(self, path: Path) -> None:
        """Open a file for appending, in place of the last one, and lock it."""
        file = path.open("ab")
        try:
            # Unlike flock, this lock is not passed on to forked workers, which may outlive us.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            file.close()
            raise InputError(f"{self.path}: another sweep is writing to it") from None
        except OSError:
            pass  # some clusters' file systems have no locks
        self.close()
        self.file = file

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
        return shutil.copyfile(self.path, next(copy for copy in copies if not copy.exists()))

    def replace(self, columns: list[str], rows: Iterable[Row]) -> None:
        self.columns = columns
        target = self.path.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        try:
            self._hold(draft)
            self._write(csv_text(columns, rows))
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def append(self, row: Row) -> None:
        self._write(csv_line(row.get(name, "") for name in self.columns))

    def _write(self, text: str) -> None:
        assert self.file is not None
        self.file.write(text.encode())
        self.file.flush()
        os.fsync(self.file.fileno())

    def close(self) -> None:
        if self.file:
            self.file.close()


def _is_current(row: Row, wanted: Collection[str]) -> bool:
    inputs = inputs_of(row)
    is_intact = row.get("format_version") == str(FORMAT_VERSION) and row == seal(row, inputs)
    return inputs in wanted and is_intact and not row.get("error")
