"""The few machine-level operations that kernels need. Each has a Python twin for the JIT off."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pdes.common.records import Record, Word
from pdes.jit.decorators import INTERPRETED_HOOKS
from pdes.jit.settings import COMPILED
from pdes.jit.state_types import WORD, ctypes_type, numba_type_of

Twin = TypeVar("Twin", bound=Callable[..., object])
Viewed = TypeVar("Viewed")
Kept = TypeVar("Kept", bound=Record)


class _compiled_as:
    """Replaces the function that it decorates, unless the JIT is off."""

    def __init__(self, definition: Callable[..., object]) -> None:
        self.definition = definition

    def __call__(self, twin: Twin) -> Twin:
        return cast(Twin, intrinsic(self.definition)) if COMPILED else twin


def _view(typing: Any, item: Any, layout: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(layout.instance_type))

    return layout.instance_type(item, layout), generate


@_compiled_as(_view)
def view(item: object, layout: type[Viewed]) -> Viewed:
    """The same memory, as another record or another state."""
    if issubclass(layout, Record):
        return ctypes_type(layout.dtype).from_address(ctypes.addressof(cast(Any, item)))
    return cast(Viewed, item)


def _new_record(typing: Any, layout: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        size_bytes = layout.instance_type.size
        words = cgutils.alloca_once(builder, ir.ArrayType(WORD, size_bytes // 8))
        cgutils.memset(builder, words, WORD(size_bytes), 0)
        return builder.bitcast(words, context.get_value_type(layout.instance_type))

    return layout.instance_type(layout), generate


@_compiled_as(_new_record)
def new_record(layout: type[Kept]) -> Kept:
    """A record of zeros on the stack. It lasts until the calling function returns."""
    return ctypes_type(layout.dtype)()


def _address_of(typing: Any, item: Any) -> Any:
    return types.int64(item), lambda _, builder, __, values: builder.ptrtoint(values[0], WORD)


@_compiled_as(_address_of)
def address_of(item: Record) -> int:
    return ctypes.addressof(cast(Any, item))


def _size_of(typing: Any, item: Any) -> Any:
    return types.int64(item), lambda *_: WORD(item.size)


@_compiled_as(_size_of)
def size_of(item: Record) -> int:
    return ctypes.sizeof(cast(Any, item))


def _word_at(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return numba_type_of(Word)(types.int64), generate


@_compiled_as(_word_at)
def word_at(address: int) -> Word:
    return ctypes_type(Word.dtype).from_address(address)


def _copy_record(typing: Any, target: Any, source: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cgutils.raw_memcpy(builder, values[0], values[1], WORD(1), target.size, align=8)

    return types.void(target, target), generate


@_compiled_as(_copy_record)
def copy_record(target: Kept, source: Kept) -> None:
    ctypes.memmove(address_of(target), address_of(source), size_of(target))


def _copy_words(typing: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        ends = [builder.bitcast(value, cgutils.voidptr_t) for value in values[:2]]
        cgutils.raw_memcpy(builder, ends[0], ends[1], values[2], 8, align=8)

    return types.void(target, source, types.int64), generate


@_compiled_as(_copy_words)
def copy_words(target: Record, source: Record, count: int) -> None:
    """Copy a record whose size is known only at run time."""
    ctypes.memmove(address_of(target), address_of(source), 8 * count)


def _prefetch(typing: Any, item: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        number = ir.IntType(32)
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        start = builder.bitcast(values[0], cgutils.voidptr_t)
        for offset in {*range(0, item.size, 64), *([item.size - 1] if 64 % item.size else [])}:
            address = builder.gep(start, [WORD(offset)])
            builder.call(function, [address, number(0), number(3), number(1)])

    return types.void(item), generate


@_compiled_as(_prefetch)
def prefetch(item: Record) -> None:
    """Start loading a record into the processor's cache."""


def _bit_length(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sub(WORD(64), builder.ctlz(values[0], cgutils.false_bit))

    return types.int64(types.int64), generate


@_compiled_as(_bit_length)
def bit_length(value: int) -> int:
    return value.bit_length()


def _quotient(typing: Any, dividend: Any, divisor: Any) -> Any:
    return types.int64(types.int64, types.int64), lambda _, builder, __, pair: builder.udiv(*pair)


@_compiled_as(_quotient)
def quotient(dividend: int, divisor: int) -> int:
    """`//` without its tests of signs. It needs a dividend from 0, and a divisor from 1."""
    return dividend // divisor


def _wrapping_product(typing: Any, first: Any, second: Any) -> Any:
    return types.int64(types.int64, types.int64), lambda _, builder, __, pair: builder.mul(*pair)


@_compiled_as(_wrapping_product)
def wrapping_product(first: int, second: int) -> int:
    """Right in its low 64 bits. Numba's own product may assume that it never overflows."""
    return first * second


def _call_hook(typing: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = cgutils.unpack_tuple(builder, values[1])
        prototype = ir.FunctionType(WORD, [value.type for value in unpacked])
        return builder.call(builder.inttoptr(values[0], prototype.as_pointer()), unpacked)

    return types.int64(types.int64, arguments), generate


@_compiled_as(_call_hook)
def call_hook(address: int, arguments: tuple[object, ...]) -> int:
    """Call a function from `pdes.jit.hook`. Integer arguments must be 64-bit."""
    return int(INTERPRETED_HOOKS[address](*arguments))
