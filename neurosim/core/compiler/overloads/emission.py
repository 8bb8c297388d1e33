"""Emission of LLVM code for arrays. It compiles several times faster than the same loops written in Python."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.cpython.listobj import ListInstance
from numba.np.arrayobj import _empty_nd_impl, get_itemsize, load_item, populate_array, store_item

from neurosim.core.compiler.array_geometry import ONE, ZERO, emit_broadcast_shape, emit_byte_bounds
from neurosim.core.compiler.overloads.array_types import TUPLES, get_ndim


class ArrayValue(NamedTuple):
    """LLVM values for the elements of an array, or for some of them. Strides are in bytes.

    `type` and `value` are those of the complete array, which owns the memory.
    """

    type: types.Array
    value: Any
    data: Any
    shape: list[Any]
    strides: list[Any]


class _ShapeEmitter:
    """Operations on numbers, and on lists of integers with an index that is known only at run time."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def require_all(self, conditions: Iterable[Any], error: type[Exception], message: str) -> None:
        """Raise `error` unless all the `conditions` hold."""
        if not (conditions := list(conditions)):
            return
        is_satisfied = functools.reduce(self.builder.and_, conditions)
        with cgutils.if_unlikely(self.builder, self.builder.not_(is_satisfied)):
            self.context.call_conv.return_user_exc(self.builder, error, (message,))

    def is_equal(self, left: Any, right: Any) -> Any:
        return self.builder.icmp_signed("==", left, right)

    def multiply_all(self, factors: Iterable[Any]) -> Any:
        return functools.reduce(self.builder.mul, factors, ONE)

    def wrap_negative(self, index: Any, extent: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", index, ZERO), self.builder.add(index, extent), index)

    def cast_value(self, value: Any, source: types.Type, target: types.Type) -> Any:
        if isinstance(source, types.IntEnumMember):
            source = source.dtype
        return self.context.cast(self.builder, value, source, target)

    def unpack_integers(self, value_type: types.Type, value: Any) -> list[Any]:
        """An integer or a tuple of integers, as a list of intp."""
        members = self.unpack_members(value_type, value) if isinstance(value_type, TUPLES) else [(value_type, value)]
        return [self.cast_value(member, member_type, types.intp) for member_type, member in members]

    def unpack_members(self, tuple_type: types.Type, value: Any) -> list[tuple[types.Type, Any]]:
        return [(member, self.builder.extract_value(value, index)) for index, member in enumerate(tuple_type.types)]

    def make_constant(self, dtype: types.Type, value: Any) -> Any:
        return self.context.get_constant_generic(self.builder, dtype, np.array(value).astype(dtype.name).item())

    def choose_value(self, condition: Any, emit_if_true: Callable[[], Any], emit_if_false: Callable[[], Any]) -> Any:
        incoming = []
        with self.builder.if_else(condition) as branches:
            for branch, emit_code in zip(branches, (emit_if_true, emit_if_false), strict=True):
                with branch:
                    incoming.append((emit_code(), self.builder.block))
        result = self.builder.phi(incoming[0][0].type)
        for value, block in incoming:
            result.add_incoming(value, block)
        return result

    def call_function(self, function: Any, argument_types: Sequence[types.Type], values: Sequence[Any]) -> Any:
        """Call anything that numba can type. Gives the result's type and value."""
        function_type = self.context.typing_context.resolve_value_type(function)
        signature = function_type.get_call_type(self.context.typing_context, tuple(argument_types), {})
        values = [self.cast_value(*triple) for triple in zip(values, argument_types, signature.args, strict=True)]
        return signature.return_type, self.context.get_function(function_type, signature)(self.builder, values)

    def apply_ufunc(self, ufunc: np.ufunc, dtype: types.Type, *values: Any) -> Any:
        """For operands of one `dtype`."""
        return self.call_function(ufunc, [dtype] * len(values), values)[1]

    def normalize_axes(self, axes: list[Any], ndim: Any) -> list[Any]:
        """Distinct axes from 0 to ``ndim - 1``."""
        builder, axes = self.builder, [self.wrap_negative(axis, ndim) for axis in axes]
        are_valid = [builder.icmp_unsigned("<", axis, ndim) for axis in axes]
        self.require_all(are_valid, np.exceptions.AxisError, "axis is out of bounds for the array's dimensions")
        are_distinct = [builder.icmp_signed("!=", a, b) for position, a in enumerate(axes) for b in axes[:position]]
        self.require_all(are_distinct, ValueError, "duplicate value in axis")
        return axes

    def _compare_positions(self, count: int, comparison: str, index: Any) -> list[Any]:
        return [self.builder.icmp_signed(comparison, cgutils.intp_t(position), index) for position in range(count)]

    def split_shape(self, shape: list[Any], axis: Any) -> list[Any]:
        """The product of the extents before `axis`, its own extent, and the product of those after it."""
        ones = [ONE] * len(shape)
        return [
            self.multiply_all(map(self.builder.select, self._compare_positions(len(shape), test, axis), shape, ones))
            for test in ("<", "==", ">")
        ]

    def get_item(self, items: list[Any], index: Any) -> Any:
        return self.split_shape(items, index)[1]

    def replace_item(self, items: list[Any], index: Any, item: Any) -> list[Any]:
        is_replaced = self._compare_positions(len(items), "==", index)
        return [*map(self.builder.select, is_replaced, [item] * len(items), items)]

    def remove_item(self, items: list[Any], index: Any) -> list[Any]:
        return [*map(self.builder.select, self._compare_positions(len(items) - 1, "<", index), items, items[1:])]

    def insert_items(self, items: list[Any], index: Any, inserted: list[Any]) -> list[Any]:
        result = items + inserted
        for start, is_chosen in enumerate(self._compare_positions(len(items), "==", index)):
            candidate = items[:start] + inserted + items[start:]
            result = [self.builder.select(is_chosen, new, old) for new, old in zip(candidate, result, strict=True)]
        return result


class Emitter(_ShapeEmitter):
    def unpack_array(self, array_type: types.Array, value: Any) -> ArrayValue:
        struct = self.context.make_array(array_type)(self.context, self.builder, value)
        shape = cgutils.unpack_tuple(self.builder, struct.shape, array_type.ndim)
        strides = cgutils.unpack_tuple(self.builder, struct.strides, array_type.ndim)
        if array_type.layout == "C":  # A constant last stride lets loops vectorise.
            strides = self.get_contiguous_strides(array_type.dtype, shape)
        return ArrayValue(array_type, value, struct.data, shape, strides)

    def get_itemsize(self, dtype: types.Type) -> Any:
        return cgutils.intp_t(get_itemsize(self.context, types.Array(dtype, 1, "C")))

    def get_contiguous_strides(self, dtype: types.Type, shape: Sequence[Any]) -> list[Any]:
        return [self.multiply_all([self.get_itemsize(dtype), *shape[axis + 1 :]]) for axis in range(len(shape))]

    def allocate_array(self, dtype: types.Type, shape: Sequence[Any]) -> ArrayValue:
        are_valid = [self.builder.icmp_signed(">=", extent, ZERO) for extent in shape]
        self.require_all(are_valid, ValueError, "negative dimensions are not allowed")
        array_type = types.Array(dtype, len(shape), "C")
        return self.unpack_array(array_type, _empty_nd_impl(self.context, self.builder, array_type, shape)._getvalue())

    def get_size(self, array: ArrayValue) -> Any:
        return self.multiply_all(array.shape)

    def reshape_array(self, array: ArrayValue, shape: list[Any]) -> ArrayValue:
        """For C-contiguous elements, and a `shape` of the same size."""
        return array._replace(shape=shape, strides=self.get_contiguous_strides(array.type.dtype, shape))

    def index_array(self, array: ArrayValue, indices: Sequence[Any]) -> ArrayValue:
        count = len(indices)
        data = self.get_pointer(array, self.get_offset(indices, array.strides[:count]))
        return array._replace(data=data, shape=array.shape[count:], strides=array.strides[count:])

    def slice_array(self, array: ArrayValue, start: Any, stop: Any) -> ArrayValue:
        data = self.index_array(array, [start]).data
        return array._replace(data=data, shape=[self.builder.sub(stop, start), *array.shape[1:]])

    def make_view(self, array: ArrayValue, view_type: types.Array) -> Any:
        """A new reference to these elements, as a value of `view_type`."""
        owner = self.context.make_array(array.type)(self.context, self.builder, array.value)
        view = self.context.make_array(view_type)(self.context, self.builder)
        populate_array(view, array.data, array.shape, array.strides, owner.itemsize, owner.meminfo)
        self.context.nrt.incref(self.builder, view_type, view._getvalue())
        return view._getvalue()

    def release_array(self, array: ArrayValue) -> None:
        self.context.nrt.decref(self.builder, array.type, array.value)

    def get_offset(self, indices: Sequence[Any], strides: Sequence[Any]) -> Any:
        products = (self.builder.mul(index, stride) for index, stride in zip(indices, strides, strict=True))
        return functools.reduce(self.builder.add, products, ZERO)

    def get_pointer(self, array: ArrayValue, offset: Any) -> Any:
        pointer = self.builder.gep(self.builder.bitcast(array.data, cgutils.voidptr_t), [offset])
        return self.builder.bitcast(pointer, array.data.type)

    def load_element(self, array: ArrayValue, offset: Any, dtype: types.Type) -> Any:
        value = load_item(self.context, self.builder, array.type, self.get_pointer(array, offset))
        return self.cast_value(value, array.type.dtype, dtype)

    def store_element(self, array: ArrayValue, offset: Any, value: Any) -> None:
        store_item(self.context, self.builder, array.type, value, self.get_pointer(array, offset))

    def iterate_shape(self, shape: Sequence[Any]) -> contextlib.AbstractContextManager[Sequence[Any]]:
        """Nested loops, in C order. Yields the indices."""
        return cgutils.loop_nest(self.builder, list(shape), cgutils.intp_t)

    def broadcast_shapes(self, shapes: Sequence[Sequence[Any]]) -> list[Any]:
        """The common shape. `broadcast_strides` checks that each shape fits it."""
        return emit_broadcast_shape(self.builder, shapes)

    def broadcast_strides(self, array: ArrayValue, shape: list[Any], error: type[Exception], message: str) -> list[Any]:
        """The strides with which `array` has `shape`. It may have additional leading axes of extent 1."""
        builder, ndim = self.builder, max(len(shape), len(array.shape))
        pairs = zip(array.shape[::-1], shape[::-1] + [ONE] * ndim, strict=False)
        self.require_all([builder.or_(self.is_equal(a, ONE), self.is_equal(a, b)) for a, b in pairs], error, message)
        strides = [
            builder.select(self.is_equal(n, ONE), ZERO, s) for n, s in zip(array.shape, array.strides, strict=True)
        ]
        return ([ZERO] * (ndim - len(strides)) + strides)[ndim - len(shape) :]

    def get_shape(self, value_type: types.Type, value: Any) -> list[Any]:
        """The shape of an array-like, judged by the first member at each level."""
        if isinstance(value_type, types.Array):
            return self.unpack_array(value_type, value).shape
        if isinstance(value_type, TUPLES):
            return [cgutils.intp_t(len(value_type.types)), *self.get_shape(*self.unpack_members(value_type, value)[0])]
        if not isinstance(value_type, types.List):
            return []
        items = ListInstance(self.context, self.builder, value_type, value)
        extents = [cgutils.alloca_once_value(self.builder, ZERO) for _ in range(get_ndim(value_type.dtype))]
        with self.builder.if_then(self.builder.not_(self.is_equal(items.size, ZERO))):
            for extent, slot in zip(self.get_shape(value_type.dtype, items.getitem(ZERO)), extents, strict=True):
                self.builder.store(extent, slot)
        return [items.size, *map(self.builder.load, extents)]

    @contextlib.contextmanager
    def iterate_list(self, list_type: types.List, value: Any) -> Iterator[tuple[Any, Any]]:
        items = ListInstance(self.context, self.builder, list_type, value)
        with cgutils.for_range(self.builder, items.size) as loop:
            yield loop.index, items.getitem(loop.index)

    def clear_array(self, array: ArrayValue) -> None:
        """Set C-contiguous elements to zero."""
        cgutils.memset(
            self.builder, array.data, self.multiply_all([self.get_itemsize(array.type.dtype), *array.shape]), 0
        )

    def copy_elements(self, target: ArrayValue, source: ArrayValue) -> None:
        """For equal shapes."""
        with self.iterate_shape(target.shape) as indices:
            element = self.load_element(source, self.get_offset(indices, source.strides), target.type.dtype)
            self.store_element(target, self.get_offset(indices, target.strides), element)

    def _fill_array(self, target: ArrayValue, indices: list[Any], value_type: types.Type, value: Any) -> None:
        """``target[indices] = value``, without broadcasting."""
        shape, dtype = target.shape[len(indices) :], target.type.dtype
        if indices:
            message = "the members of a list or tuple must have the same shape to form an array"
            self.require_all(map(self.is_equal, self.get_shape(value_type, value), shape), ValueError, message)
        if isinstance(value_type, types.Array):
            self.copy_elements(self.index_array(target, indices), self.unpack_array(value_type, value))
        elif isinstance(value_type, TUPLES):
            for index, member in enumerate(self.unpack_members(value_type, value)):
                self._fill_array(target, [*indices, cgutils.intp_t(index)], *member)
        elif isinstance(value_type, types.List):
            with self.iterate_list(value_type, value) as (index, item):
                self._fill_array(target, [*indices, index], value_type.dtype, item)
        else:
            self.store_element(
                target, self.get_offset(indices, target.strides), self.cast_value(value, value_type, dtype)
            )

    def copy_array(self, value_type: types.Type, value: Any, dtype: types.Type) -> ArrayValue:
        """A new C-contiguous array with the elements of an array-like."""
        target = self.allocate_array(dtype, self.get_shape(value_type, value))
        self._fill_array(target, [], value_type, value)
        return target

    def retain_array(self, value_type: types.Type, value: Any, dtype: types.Type) -> ArrayValue:
        """A new reference to an array of any layout and dtype, or a new array of `dtype` for another array-like."""
        if not isinstance(value_type, types.Array):
            return self.copy_array(value_type, value, dtype)
        self.context.nrt.incref(self.builder, value_type, value)
        return self.unpack_array(value_type, value)

    def make_contiguous(self, value_type: types.Type, value: Any, dtype: types.Type) -> ArrayValue:
        """A new reference to a C-contiguous array of `dtype`, which is a copy only if it has to be."""
        is_ready = isinstance(value_type, types.Array) and value_type.layout == "C" and value_type.dtype == dtype
        return (self.retain_array if is_ready and value_type.aligned else self.copy_array)(value_type, value, dtype)

    def separate_array(self, array: ArrayValue, target: ArrayValue) -> ArrayValue:
        """Exchange the reference to `array` for a copy, if it may share memory with `target`."""
        builder = self.builder
        low, high = emit_byte_bounds(builder, array, self.get_itemsize(array.type.dtype))
        target_low, target_high = emit_byte_bounds(builder, target, self.get_itemsize(target.type.dtype))
        overlaps = builder.and_(builder.icmp_signed("<", low, target_high), builder.icmp_signed("<", target_low, high))
        result = cgutils.alloca_once_value(builder, array.value)
        with cgutils.if_unlikely(builder, overlaps):
            builder.store(self.copy_array(array.type, array.value, array.type.dtype).value, result)
            self.release_array(array)
        return self.unpack_array(array.type.copy(layout="C" if array.type.layout == "C" else "A"), builder.load(result))
