"""Pickles whose arrays are kept apart, so that readers share them and load only what they touch."""

import io
import mmap
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

ALIGNMENT_BYTES = 64
# A mapping holds a file descriptor for as long as it lives, so a small file is read instead.
LEAST_MAPPED_BYTES = 1 << 23


class Parcel(NamedTuple):
    """A pickle, and the bytes of each of its arrays."""

    body: bytes
    arrays: list[NDArray[np.uint8]]


def store(value: object, path: Path) -> None:
    with path.open("wb") as file:
        write(pack(value), file)


def fetch(path: Path) -> Any:
    with path.open("rb") as file:
        return unpack(read(file))


def pack(value: object, known: Sequence[object] = ()) -> Parcel:
    """It leaves out the `known` objects, whose equals the reader has in the same order."""
    numbers = {id(each): number for number, each in enumerate(known) if each is not None}

    class Packer(pickle.Pickler):
        def persistent_id(self, part: object) -> int | None:
            return numbers.get(id(part))

    body, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    Packer(body, protocol=5, buffer_callback=buffers.append).dump(value)
    return Parcel(body.getvalue(), [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])


def unpack(parcel: Parcel, known: Sequence[object] = ()) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, number: int) -> object:
            return known[number]

    return Unpacker(io.BytesIO(parcel.body), buffers=[array.data for array in parcel.arrays]).load()


def write(parcel: Parcel, file: BinaryIO) -> None:
    pickle.dump((parcel.body, [len(array) for array in parcel.arrays]), file)
    for array in parcel.arrays:
        file.write(bytes(-file.tell() % ALIGNMENT_BYTES))
        file.write(array.data)
    file.flush()


def read(file: BinaryIO) -> Parcel:
    """A change to the arrays stays in this process. They outlive the file."""
    file.seek(0)
    body, sizes = pickle.load(file)
    end, arrays = file.tell(), []
    contents = _contents(file)
    for size in sizes:
        start = end + -end % ALIGNMENT_BYTES
        end = start + size
        arrays.append(contents[start:end])
    return Parcel(body, arrays)


def _contents(file: BinaryIO) -> NDArray[np.uint8]:
    memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    mapped = np.frombuffer(memory, np.uint8)
    return mapped if len(mapped) >= LEAST_MAPPED_BYTES else mapped.copy()
