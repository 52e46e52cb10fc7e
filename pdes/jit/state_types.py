"""Teaches Numba to read a `State`, to call its methods and to index its tables."""

import ctypes
import operator
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.dispatcher import Dispatcher
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer_getattr,
    infer_global,
)
from numba.extending import NativeValue, models, register_model, typeof_impl, unbox

from pdes.common.records import Layout, Record
from pdes.jit.settings import CHECK_BOUNDS

WORD = ir.IntType(64)


class StateType(types.Type):
    def __init__(self, state_class: Any) -> None:
        self.state_class = state_class
        super().__init__(f"{state_class.__module__}.{state_class.__name__}")


class TableType(types.Type):
    def __init__(self, item: types.Type) -> None:
        self.item = item
        super().__init__(f"Table({item})")

    @property
    def mangling_args(self) -> Any:
        return "Table", (self.item,)


@register_model(StateType)
class _StateModel(models.PrimitiveModel):
    def __init__(self, manager: Any, state_type: StateType) -> None:
        super().__init__(manager, state_type, WORD.as_pointer())


@register_model(TableType)
class _TableModel(models.StructModel):
    def __init__(self, manager: Any, table_type: TableType) -> None:
        members = [("start", types.voidptr), ("length", types.int64)]
        super().__init__(manager, table_type, members)


@unbox(StateType)
def _unbox_state(state_type: StateType, state: Any, call: Any) -> NativeValue:
    number = call.pyapi.object_getattr_string(state, "address")
    address = call.pyapi.long_as_voidptr(number)
    call.pyapi.decref(number)
    return NativeValue(call.builder.bitcast(address, WORD.as_pointer()))


@infer_getattr
class _StateFields(AttributeTemplate):
    key = StateType

    def generic_resolve(self, state_type: StateType, name: str) -> Any:  # type: ignore[override]
        field = state_type.state_class.fields.get(name)
        return field.numba_type if field else _method_type(state_type, name)


def _method_type(state_type: StateType, name: str) -> Any:
    method = getattr(state_type.state_class, name, None)
    if not isinstance(method, Dispatcher):
        return None

    class Method(AbstractTemplate):
        key = (StateType, name)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            kernel_type: Any = types.Dispatcher(method)
            call = kernel_type.get_call_type(self.context, (state_type, *arguments), keywords)
            return call.as_method()

    return types.BoundFunction(Method, state_type)


def register_methods(state_class: type) -> None:
    for name, member in vars(state_class).items():
        if isinstance(member, Dispatcher):
            _register_method(name)


@cache
def _register_method(name: str) -> None:
    @lower_builtin((StateType, name), StateType, types.VarArg(types.Any))
    def call_method(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        method = getattr(signature.args[0].state_class, name)
        call = context.get_function(types.Dispatcher(method), signature)
        return call(builder, arguments)


def _field(builder: Any, state_type: StateType, state: Any, name: str, offset: int = 0) -> Any:
    return builder.gep(
        state, [WORD(state_type.state_class.fields[name].word + offset)], inbounds=True
    )


def _load_fixed(builder: Any, pointer: Any, as_type: Any) -> Any:
    """Only Python moves a table, so LLVM may keep its address in a register across stores."""
    value = builder.load(builder.bitcast(pointer, as_type.as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@lower_getattr_generic(StateType)
def _read_field(context: Any, builder: Any, state_type: StateType, state: Any, name: str) -> Any:
    field_type = state_type.state_class.fields[name].numba_type
    pointer = _field(builder, state_type, state, name)
    if isinstance(field_type, StateType):
        return _load_fixed(builder, pointer, WORD.as_pointer())
    if isinstance(field_type, TableType):
        start = _load_fixed(builder, pointer, cgutils.voidptr_t)
        length = _load_fixed(builder, _field(builder, state_type, state, name, 1), WORD)
        return cgutils.pack_struct(builder, [start, length])
    return builder.load(builder.bitcast(pointer, context.get_value_type(field_type).as_pointer()))


@lower_setattr_generic(StateType)
def _write_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    field_type = signature.args[0].state_class.fields[name].numba_type
    value = context.cast(builder, arguments[1], signature.args[1], field_type)
    builder.store(
        builder.bitcast(value, WORD), _field(builder, signature.args[0], arguments[0], name)
    )


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        if isinstance(arguments[0], TableType) and isinstance(arguments[1], types.Integer):
            return arguments[0].item(arguments[0], types.int64)


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        if isinstance(arguments[0], TableType) and isinstance(arguments[1], types.Integer):
            return types.none(arguments[0], types.int64, arguments[0].item)


@infer_global(len)
class _Length(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        if isinstance(arguments[0], TableType):
            return types.int64(arguments[0])


def _item(context: Any, builder: Any, table_type: TableType, table: Any, index: Any) -> Any:
    if CHECK_BOUNDS:
        outside = builder.icmp_unsigned(">=", index, builder.extract_value(table, 1))
        with cgutils.if_unlikely(builder, outside):
            context.call_conv.return_user_exc(builder, IndexError, ("index outside a table",))
    item_pointer = context.get_data_type(table_type.item).as_pointer()
    start = builder.bitcast(builder.extract_value(table, 0), item_pointer)
    return builder.gep(start, [index], inbounds=True)


@lower_builtin(operator.getitem, TableType, types.Integer)
def _get_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = _item(context, builder, signature.args[0], *arguments)
    return context.unpack_value(builder, signature.return_type, pointer)


@lower_builtin(operator.setitem, TableType, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    item_type = signature.args[0].item
    pointer = _item(context, builder, signature.args[0], *arguments[:2])
    if isinstance(item_type, types.Record):
        cgutils.raw_memcpy(builder, pointer, arguments[2], WORD(1), item_type.size, align=8)
    else:
        builder.store(arguments[2], pointer)
    return context.get_dummy_value()


@lower_builtin(len, TableType)
def _length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_value(arguments[0], 1)


def numba_type_of(layout: Any) -> types.Type:
    """Of the instances of a record or a state."""
    return from_dtype(layout.dtype) if issubclass(layout, Record) else layout._numba_type_


@typeof_impl.register(Layout)
def _type_of_layout(layout: Layout, context: object) -> types.Type:
    return types.TypeRef(numba_type_of(layout))


@cache
def ctypes_type(dtype: Any) -> Any:
    """A record with the JIT off. Each has one type, since ctypes copies only like to like."""
    if dtype.names is None:
        return np.ctypeslib.as_ctypes_type(dtype)
    fields: list[tuple[str, Any]] = []
    end = 0
    for name in dtype.names:
        kind, offset = dtype.fields[name]
        fields += [(f"before_{name}", ctypes.c_byte * (offset - end)), (name, ctypes_type(kind))]
        end = offset + kind.itemsize
    padding = ctypes.c_byte * (dtype.itemsize - end)
    return type("Record", (ctypes.Structure,), {"_fields_": [*fields, ("padding", padding)]})
