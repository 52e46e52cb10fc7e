"""Records: C structures that are declared like data classes.

The class itself is never instantiated. NumPy knows it as `dtype`, kernels read its fields as
attributes, and mypy checks their names.
"""

import inspect
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, TypeVar, get_args, overload

import numpy as np
from numpy.typing import NDArray

WORD_BYTES = 8

# A plain `int` or `float` takes a word, and a `bool` takes a byte.
Int8 = Annotated[int, np.int8]
UInt8 = Annotated[int, np.uint8]
Int16 = Annotated[int, np.int16]
UInt16 = Annotated[int, np.uint16]
Int32 = Annotated[int, np.int32]
UInt32 = Annotated[int, np.uint32]
Float32 = Annotated[float, np.float32]
PLAIN_TYPES: dict[object, type] = {int: np.int64, float: np.float64, bool: np.uint8}

Element = TypeVar("Element", covariant=True)


class Layout(type):
    """The class of records and of states. A kernel can pass one of them to `view`."""


def dtype_of(annotation: object) -> np.dtype:
    if isinstance(annotation, Layout) and issubclass(annotation, Record):
        return annotation.dtype
    return np.dtype(PLAIN_TYPES.get(annotation) or get_args(annotation)[1])


class Record(metaclass=Layout):
    """A subclass's fields follow those of its base, so the base is a view of it.

    The size is a whole number of words, because state is saved by the word. If a class fixes
    `size_bytes`, all its subclasses have that size, so copying one view copies every other. Such a
    class may lay its last fields, starting with the one named `from_end`, backwards from the end.
    """

    dtype: ClassVar[np.dtype]
    _fields: ClassVar[dict[str, tuple[int, np.dtype]]] = {}  # each with its offset
    _size_bytes: ClassVar[int] = 0
    # The bytes in use at each end.
    _head_bytes: ClassVar[int] = 0
    _tail_bytes: ClassVar[int] = 0

    def __init_subclass__(cls, size_bytes: int = 0, from_end: str = "") -> None:
        own = {name: dtype_of(kind) for name, kind in inspect.get_annotations(cls).items()}
        assert not own.keys() & cls._fields.keys(), f"{cls.__name__} repeats a field of its base"
        cls._fields, cls._size_bytes = dict(cls._fields), size_bytes or cls._size_bytes
        is_in_tail = False
        for name, kind in own.items():
            is_in_tail |= name == from_end
            cls._fields[name] = cls._take_room(kind, is_in_tail), kind
        in_order = sorted(cls._fields.items(), key=lambda field: field[1][0])
        layout: Any = {
            "names": [name for name, _ in in_order],
            "offsets": [offset for _, (offset, _) in in_order],
            "formats": [kind for _, (_, kind) in in_order],
            "itemsize": cls._size_bytes or _rounded_up(cls._head_bytes, WORD_BYTES),
        }
        if (needed_bytes := cls._head_bytes + cls._tail_bytes) > layout["itemsize"]:
            raise ValueError(
                f"{cls.__name__} needs {needed_bytes} bytes, and may have {layout['itemsize']}"
            )
        cls.dtype = np.dtype(layout, align=True)

    @classmethod
    def _take_room(cls, kind: np.dtype, is_in_tail: bool) -> int:
        """Return a new field's offset."""
        if is_in_tail:
            cls._tail_bytes = _rounded_up(cls._tail_bytes + kind.itemsize, kind.alignment)
            return cls._size_bytes - cls._tail_bytes
        offset = _rounded_up(cls._head_bytes, kind.alignment)
        cls._head_bytes = offset + kind.itemsize
        return offset


def _rounded_up(size_bytes: int, step_bytes: int) -> int:
    return size_bytes + -size_bytes % step_bytes


class Word(Record):
    """A number that `edit` can save, or a word of a longer record."""

    value: int


if TYPE_CHECKING:

    class Array(NDArray[Any], Generic[Element]):
        """A one-dimensional array. A whole-number index gives an item, and any other an array."""

        @overload  # type: ignore[override]
        def __getitem__(self, index: int) -> Element: ...  # type: ignore[overload-overlap]
        @overload
        def __getitem__(self, index: object) -> NDArray[Any]: ...
        def __getitem__(self, index: object) -> object: ...

else:

    class Array(Generic[Element]):
        pass
