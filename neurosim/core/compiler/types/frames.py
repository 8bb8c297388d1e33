"""The numba types of ``self`` and of a list of fields, and how compiled code reads them from memory.

A frame is an array of machine words. The first word of every numeric field is the address of its data; the address
of that word is the field's *handle*, which stays valid when the array is replaced by another of the same shape.
"""

import ctypes
import dataclasses
import operator
from typing import Any, ClassVar, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import cgutils, imputils
from numba.extending import NativeValue, intrinsic, models, overload, register_model, unbox

from neurosim.core.compiler.array_geometry import emit_array_view, emit_typed_pointer
from neurosim.core.compiler.dispatchers import DispatcherFactory
from neurosim.core.compiler.draws import GENERATOR


class ScalarFieldType(NamedTuple):
    """One word: the address."""

    dtype: np.dtype[Any]


class ArrayFieldType(NamedTuple):
    """The address, then the shape. Always C-contiguous."""

    dtype: np.dtype[Any]
    ndim: int
    writeable: bool


@dataclasses.dataclass(frozen=True)
class GeneratorFieldType:
    """The words of `get_generator_addresses`."""


@dataclasses.dataclass(frozen=True)
class ReferenceListFieldType:
    """One word: the address of a table that holds a count, then (handle, offset, size) for each flat array."""

    dtype: np.dtype[Any]


_GENERATOR_FUNCTIONS = ("next_uint64", "next_uint32", "next_double")


def get_generator_addresses(rng: np.random.Generator) -> list[int]:
    interface = rng.bit_generator.ctypes
    functions = (ctypes.c_void_p.from_buffer(getattr(interface, name)).value or 0 for name in _GENERATOR_FUNCTIONS)
    return [interface.state_address, *functions]


class Layout:
    """The contents of a component's frame.

    Parameters
    ----------
    cls
        The component's class.
    field_types
        The type of each field. That of a sub-component is its own Layout, and its word is its frame's address.
    options
        The attributes that become constants.
    unsupported_types
        The type name of each attribute that compiled code can't use.

    Attributes
    ----------
    offsets
        The index of each field's first word.
    """

    def __init__(
        self, cls: type, field_types: dict[str, Any], options: dict[str, Any], unsupported_types: dict[str, str]
    ) -> None:
        self.cls, self.field_types, self.options, self.unsupported_types = cls, field_types, options, unsupported_types
        self.offsets, offset = {}, 0
        for name, field_type in field_types.items():
            self.offsets[name] = offset
            offset += 1
            if type(field_type) is ArrayFieldType:
                offset += field_type.ndim
            elif type(field_type) is GeneratorFieldType:
                offset += len(_GENERATOR_FUNCTIONS)


class Frame(types.Type):
    """The type of ``self``. An instance has only a name, so that no user class is pickled into the cache."""

    _definitions: ClassVar[dict[str, tuple[Layout, dict[str, types.Type], DispatcherFactory]]] = {}

    @classmethod
    def define_type(
        cls, name: str, layout: Layout, fields: dict[str, types.Type], dispatcher_factory: DispatcherFactory
    ) -> "Frame":
        cls._definitions[name] = layout, fields, dispatcher_factory
        return cls(name)

    @property
    def layout(self) -> Layout:
        return self._definitions[self.name][0]

    @property
    def fields(self) -> dict[str, types.Type]:
        return self._definitions[self.name][1]

    @property
    def dispatcher_factory(self) -> DispatcherFactory:
        return self._definitions[self.name][2]


class ReferenceListType(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.item_type = types.Array(dtype, 1, "C")
        super().__init__(f"Fields({dtype})")


register_model(Frame)(models.OpaqueModel)
register_model(ReferenceListType)(models.OpaqueModel)


def make_numba_type(field_type: Any) -> types.Type:
    if isinstance(field_type, GeneratorFieldType):
        return GENERATOR
    dtype = numba.from_dtype(field_type.dtype)
    if isinstance(field_type, ArrayFieldType):
        return types.Array(dtype, field_type.ndim, "C", readonly=not field_type.writeable)
    return ReferenceListType(dtype) if isinstance(field_type, ReferenceListFieldType) else dtype


@unbox(Frame)
def _unbox_frame(value_type: Frame, value: Any, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(value, "address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer)


def _load_word(builder: Any, pointer: Any, index: Any) -> Any:
    word = builder.load(cgutils.gep(builder, builder.bitcast(pointer, cgutils.intp_t.as_pointer()), index))
    # Without this, any store might change the frame, and no loop over self.x[i] could be vectorised.
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return word


def load_field(context: Any, builder: Any, frame: Frame, pointer: Any, name: str) -> Any:
    value_type, offset = frame.fields[name], frame.layout.offsets[name]
    first_word = _load_word(builder, pointer, offset)
    if isinstance(value_type, Frame | ReferenceListType):
        return builder.inttoptr(first_word, cgutils.voidptr_t)
    if isinstance(value_type, types.Array):
        shape = [_load_word(builder, pointer, offset + 1 + axis) for axis in range(value_type.ndim)]
        data = emit_typed_pointer(context, builder, first_word, value_type.dtype)
        return emit_array_view(context, builder, value_type, data, shape)
    if isinstance(value_type, types.NumPyRandomGeneratorType):
        bit_generator = context.make_helper(builder, types.NumPyRandomBitGeneratorType("bit_generator"))
        bit_generator.state = first_word
        for i, function_name in enumerate(_GENERATOR_FUNCTIONS, 1):
            setattr(bit_generator, f"fnptr_{function_name}", _load_word(builder, pointer, offset + i))
        rng = cgutils.create_struct_proxy(value_type)(context, builder)
        rng.bit_generator = bit_generator._getvalue()
        return rng._getvalue()
    return context.unpack_value(builder, value_type, emit_typed_pointer(context, builder, first_word, value_type))


@imputils.lower_setattr_generic(Frame)
def _store_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    """`check_assignments` accepts only scalars, and arrays that are assigned to themselves."""
    (frame, value_type), (pointer, value) = signature.args, args
    if not isinstance(value_type, types.Array):
        address = _load_word(builder, pointer, frame.layout.offsets[name])
        context.pack_value(builder, value_type, value, emit_typed_pointer(context, builder, address, value_type))


@intrinsic
def _get_list_length(typing_context: Any, references: ReferenceListType) -> Any:
    return types.intp(references), lambda context, builder, signature, args: _load_word(builder, args[0], 0)


@intrinsic
def _get_referenced_array(typing_context: Any, references: ReferenceListType, index: types.Integer) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row_offset = builder.mul(args[1], cgutils.intp_t(3))
        handle, offset, size = (
            _load_word(builder, args[0], builder.add(row_offset, cgutils.intp_t(k))) for k in (1, 2, 3)
        )
        # Not an invariant load: a delay line changes the address at its handle every tick.
        address = builder.load(builder.inttoptr(handle, cgutils.intp_t.as_pointer()))
        data = builder.gep(emit_typed_pointer(context, builder, address, references.item_type.dtype), [offset])
        return emit_array_view(context, builder, references.item_type, data, [size])

    return references.item_type(references, types.intp), emit_code


# numba requires an overload and its implementation to have identical signatures, so neither is annotated.


@overload(len)
def _overload_len(references):  # type: ignore[no-untyped-def]
    return (lambda references: _get_list_length(references)) if isinstance(references, ReferenceListType) else None


@overload(operator.getitem, jit_options={"forceinline": True})
def _overload_getitem(references, index):  # type: ignore[no-untyped-def]
    def get_item(references, index):  # type: ignore[no-untyped-def]
        if np.uintp(index) >= np.uintp(_get_list_length(references)):
            raise IndexError("Fields index out of range")
        return _get_referenced_array(references, index)

    return get_item if isinstance(references, ReferenceListType) and isinstance(index, types.Integer) else None


@overload(operator.matmul)
def _overload_matmul(left, right):  # type: ignore[no-untyped-def]
    """Python's protocol for ``@``, which is how a sparse field multiplies."""
    if isinstance(left, Frame):
        return lambda left, right: left.__matmul__(right)
    return (lambda left, right: right.__rmatmul__(left)) if isinstance(right, Frame) else None
