"""What both forms of SST DUMPI share: the table of calls, the naming of files, the decoded form."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from glob import escape, glob
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Integers
from pdes.errors import InputError
from pdes.workload.traces.calls import Column, Index, Source, rank_of, starts_of
from pdes.workload.traces.formats import several_traces

LABELS = 294


def _load_layouts() -> tuple[list[str], dict[int, list[str]]]:
    text = Path(__file__).with_name("records.txt").read_text(encoding="utf-8")
    rows = {int(row[0]): row[1:] for row in map(str.split, text.splitlines()) if row[0] != "#"}
    names = [rows[label][0] if label in rows else f"call {label}" for label in range(LABELS)]
    return names, {label: row[1:] for label, row in rows.items()}


NAMES, LAYOUTS = _load_layouts()


@dataclass
class Decoded(ABC):
    """The calls in some ranks' files. Their arguments are in `values`; a list after its length."""

    source: Source
    rank_start: Index
    label: Index
    place: Index
    enter_ns: Integers
    exit_ns: Integers
    values: NDArray[np.number]  # integers from binary files, and floats from text
    type_sizes: list[Index]  # each rank's own table, which may be empty
    hosts: list[str] = field(default_factory=list)
    ignored: Counter[str] = field(default_factory=Counter)  # while recording was switched off

    @abstractmethod
    def position(self, index: Index, name: str) -> Index:
        """Where an argument is in `values`, for calls of one label."""

    @abstractmethod
    def status(
        self, index: Index, name: str, number: Column
    ) -> tuple[NDArray[np.bool_], Index, Index]:
        """Whether the status is there and not cancelled, and its source and tag."""

    def at(self, index: Index, positions: Index, name: str) -> Integers:
        return self.values.take(positions).astype(np.int64)

    def get(self, index: Index, name: str) -> Integers:
        return self.at(index, self.position(index, name), name)

    def items(self, index: Index, name: str) -> tuple[Integers, Integers]:
        """The lists' lengths, and all their items."""
        positions = self.position(index, name)
        lengths = self.at(index, positions, name)
        if name == "ranges":  # a count, a 3, and the triples
            lengths, positions = lengths * 3, positions + 1
        wrong = (lengths < 0) | (np.cumsum(lengths) + positions[:1] >= len(self.values))
        self.refuse(
            index[wrong | (positions + lengths >= len(self.values))], f"{name} is cut short"
        )
        shift = np.repeat(positions + 1 - starts_of(lengths)[:-1], lengths)
        return lengths, self.at(np.repeat(index, lengths), shift + np.arange(len(shift)), name)

    def rank_of(self, index: Index) -> Integers:
        return rank_of(self.rank_start, index)

    def refuse(self, index: Index, cause: str) -> None:
        for call in index[:1]:
            rank = int(self.rank_of(call))
            place = self.source.describe(rank, self.place[call])
            raise InputError(f"{place} ({NAMES[self.label[call]]}): {cause}")


def rank_files(files: list[str]) -> list[str]:
    """All the files PREFIX-NNNN.SUFFIX of the trace that these belong to, by rank."""
    parts = [re.fullmatch(r"(.*\D|)(\d+)(\.\w+|)", file, re.DOTALL) for file in files]
    if not all(parts):
        if len(files) > 1:
            raise several_traces(files)
        return files
    stems = {(part[1], part[3]): part[0] for part in parts if part}
    if len(stems) > 1:
        raise several_traces(list(stems.values()))
    prefix, suffix = next(iter(stems))
    numbers = {
        path: path[len(prefix) : len(path) - len(suffix)]
        for path in glob(f"{escape(prefix)}*{suffix}")
    }
    by_rank = {int(number): path for path, number in numbers.items() if number.isdecimal()}
    for rank in range(len(by_rank)):
        if rank not in by_rank:
            raise InputError(f"{prefix}{rank:04}{suffix}: the file of rank {rank} is missing")
    return [by_rank[rank] for rank in range(len(by_rank))]
