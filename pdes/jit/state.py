"""State that Python and kernels share.

A subclass of `State` annotates its fields: numbers, tables and other states. Python sees numbers
and NumPy arrays. A kernel sees the same names behind a single pointer, so that passing a whole
state to a function costs one register. A method that is a kernel is chosen at compile time.
"""

import ctypes
import inspect
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, get_args, get_origin

import numpy as np
from numba import from_dtype, types
from numpy.typing import ArrayLike

from pdes.common.pages import move_bytes, zero_bytes
from pdes.common.records import WORD_BYTES, Array, Element, Layout, dtype_of
from pdes.jit.state_types import StateType, TableType, ctypes_type, numba_type_of, register_methods


class _Field:
    """Takes two words of its state: a value or an address, and a table's length."""

    def __init__(self, name: str, word: int, numba_type: types.Type) -> None:
        self.name, self.word, self.numba_type = name, word, numba_type


class _Integer(_Field):
    def __get__(self, state: "State", owner: type) -> int:
        return state.words[self.word]

    def __set__(self, state: "State", value: int) -> None:
        state.words[self.word] = int(value)


class _Float(_Field):
    def __get__(self, state: "State", owner: type) -> float:
        return float(state._block.view(np.float64)[self.word])

    def __set__(self, state: "State", value: float) -> None:
        state._block.view(np.float64)[self.word] = value


class Table(_Field, Generic[Element]):
    """An array of numbers or records. Kernels index it from 0, never from the end."""

    def __init__(self, name: str, word: int, dtype: np.dtype) -> None:
        super().__init__(name, word, TableType(from_dtype(dtype)))
        self.dtype, self.empty = dtype, zero_bytes(0).view(dtype)
        self.empty_address = self.empty.ctypes.data

    if TYPE_CHECKING:

        def __get__(self, state: "State", owner: type) -> Array[Element]: ...

    def __set__(self, state: "State", values: ArrayLike) -> None:
        array = state.__dict__[self.name] = np.ascontiguousarray(values, self.dtype)
        state.words[self.word], state.words[self.word + 1] = array.ctypes.data, len(array)


class _Part(_Field):
    def __set__(self, state: "State", value: "State") -> None:
        state.__dict__[self.name] = value
        state.words[self.word] = value.address


def _field(name: str, word: int, annotation: Any) -> _Field:
    if get_origin(annotation) is Table:
        return Table(name, word, dtype_of(get_args(annotation)[0]))
    if annotation in (int, bool):
        return _Integer(name, word, types.int64)
    if annotation is float:
        return _Float(name, word, types.float64)
    return _Part(name, word, numba_type_of(annotation))


class State(metaclass=Layout):
    """A subclass's fields follow those of its base, so code compiled for the base can read it."""

    fields: ClassVar[dict[str, _Field]] = {}
    _numba_type_: ClassVar[types.Type]  # how Numba types an argument

    def __init_subclass__(cls) -> None:
        cls.fields = dict(cls.fields)
        for name, annotation in inspect.get_annotations(cls).items():
            if get_origin(annotation) is not ClassVar:
                word = cls.fields[name].word if name in cls.fields else 2 * len(cls.fields)
                cls.fields[name] = _field(name, word, annotation)
                setattr(cls, name, cls.fields[name])
        cls._numba_type_ = StateType(cls)
        register_methods(cls)

    def __init__(self) -> None:
        self._block = zero_bytes(2 * len(self.fields) * WORD_BYTES).view(np.int64)
        self.words = self._block.data
        self.address = self._block.ctypes.data
        for name, field in self.fields.items():
            if isinstance(field, Table):
                self.__dict__[name], self.words[field.word] = field.empty, field.empty_address

    def allocate(self, name: str, length: int) -> None:
        table = self.fields[name]
        assert isinstance(table, Table)
        setattr(self, name, zero_bytes(int(length) * table.dtype.itemsize).view(table.dtype))

    def enlarge(self, name: str, length: int) -> None:
        """Move an allocated table to a longer array. The old one loses its contents."""
        old = getattr(self, name)
        self.allocate(name, length)
        move_bytes(old.view(np.uint8), getattr(self, name).view(np.uint8))

    def interpreted(self) -> object:
        """What kernels get with the JIT off: the same memory, read as Python numbers."""
        twin = _interpreted_class(self._numba_type_).from_buffer(self._block)
        for name, field in self.fields.items():
            value = self.__dict__.get(name)
            if isinstance(field, Table) and value is not None:
                array_type = ctypes_type(value.dtype) * len(value)
                setattr(twin, name, array_type.from_address(value.ctypes.data))
            elif value is not None:
                setattr(twin, name, value.interpreted())
        return twin


@cache
def _interpreted_class(state_type: StateType) -> Any:
    words = []
    for name, field in state_type.state_class.fields.items():
        first = name if isinstance(field, _Integer | _Float) else f"{name}_address"
        words.append((first, ctypes.c_double if isinstance(field, _Float) else ctypes.c_int64))
        words.append((f"{name}_length", ctypes.c_int64))
    methods = dict(inspect.getmembers_static(state_type.state_class, inspect.isfunction))
    public = {name: method for name, method in methods.items() if not name.startswith("__")}
    return type("Interpreted", (ctypes.Structure,), {**public, "_fields_": words})
