"""Arrays of records as the readers' kernels take them: with fields that mypy knows."""

from typing import TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdes.common.records import Array, Record
from pdes.jit import COMPILED, inline

SomeRecord = TypeVar("SomeRecord", bound=Record)


class _InterpretedRecord(np.void):  # type: ignore[misc]
    """With the JIT off, fields are attributes too. They hide NumPy's own `size` and `flags`."""

    def __getattribute__(self, name: str) -> object:
        is_field = name in super().__getattribute__("dtype").names
        return self[name] if is_field else super().__getattribute__(name)

    def __setattr__(self, name: str, value: ArrayLike) -> None:
        self[name] = value


def array_of(record: type[SomeRecord], array: NDArray[np.void]) -> Array[SomeRecord]:
    """The same memory, for a kernel."""
    assert array.dtype == record.dtype
    if not COMPILED:
        array = array.view(np.dtype((_InterpretedRecord, array.dtype)))
    return cast(Array[SomeRecord], array)


@inline
def item_at(records: Array[SomeRecord], index: int) -> SomeRecord:
    """For hot loops: an unsigned index saves the test for a negative one."""
    return records[np.uint64(index)]  # type: ignore[return-value]
