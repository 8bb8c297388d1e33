"""The intrinsics that implementations are written with. Views are unchecked: callers compute valid shapes."""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import _attempt_nocopy_reshape

from neurosim.core.compiler.array_geometry import ZERO
from neurosim.core.compiler.overloads.array_types import TUPLES, get_length, get_ndim
from neurosim.core.compiler.overloads.emission import Emitter


def define_intrinsic(definition: Callable[..., Any]) -> Any:
    """`definition` takes a typing context and types. It returns the result type and ``emit_code(emitter, *values)``."""

    @functools.wraps(definition)
    def get_signature(typing_context: Any, *argument_types: types.Type) -> Any:
        result_type, emit_code = definition(typing_context, *argument_types)
        return result_type(*argument_types), lambda context, builder, _, args: emit_code(
            Emitter(context, builder), *args
        )

    return intrinsic(get_signature)


def _make_shape_type(ndim: int) -> types.Type:
    return types.UniTuple(types.intp, ndim)


def _pack_shape(emitter: Emitter, extents: list[Any]) -> Any:
    return cgutils.pack_array(emitter.builder, extents, cgutils.intp_t)


@define_intrinsic
def allocate_array(_: Any, shape: Any, dtype: Any) -> Any:
    def emit_code(emitter: Emitter, extents: Any, _: Any) -> Any:
        return emitter.allocate_array(dtype.dtype, emitter.unpack_integers(shape, extents)).value

    return types.Array(dtype.dtype, get_length(shape, "shape"), "C"), emit_code


@define_intrinsic
def copy_array(_: Any, source: Any, dtype: Any) -> Any:
    result_type = types.Array(dtype.dtype, get_ndim(source), "C")
    return result_type, lambda emitter, value, _: emitter.copy_array(source, value, dtype.dtype).value


@define_intrinsic
def to_contiguous(_: Any, source: Any, dtype: Any) -> Any:
    """An array-like as a C-contiguous array of `dtype`. It may be `source` itself, so it must not be written."""
    result_type = types.Array(dtype.dtype, get_ndim(source), "C")
    return result_type, lambda emitter, value, _: emitter.make_contiguous(source, value, dtype.dtype).value


@define_intrinsic
def to_vector(_: Any, source: Any, dtype: Any) -> Any:
    """As `to_contiguous`, but flattened."""
    result_type = types.Array(dtype.dtype, 1, "C")

    def emit_code(emitter: Emitter, value: Any, _: Any) -> Any:
        array = emitter.make_contiguous(source, value, dtype.dtype)
        view = emitter.make_view(emitter.reshape_array(array, [emitter.get_size(array)]), result_type)
        emitter.release_array(array)
        return view

    return result_type, emit_code


@define_intrinsic
def view_with_shape(_: Any, array: Any, shape: Any) -> Any:
    """A C-contiguous array with another shape of the same size."""
    result_type = array.copy(ndim=len(shape), layout="C")

    def emit_code(emitter: Emitter, value: Any, extents: Any) -> Any:
        source = emitter.unpack_array(array, value)
        return emitter.make_view(emitter.reshape_array(source, emitter.unpack_integers(shape, extents)), result_type)

    return result_type, emit_code


@define_intrinsic
def view_with_strides(_: Any, array: Any, shape: Any, strides: Any, offset: Any) -> Any:
    result_type = array.copy(ndim=len(shape), layout="A")

    def emit_code(emitter: Emitter, value: Any, extents: Any, steps: Any, start: Any) -> Any:
        extents, steps = emitter.unpack_integers(shape, extents), emitter.unpack_integers(strides, steps)
        source = emitter.unpack_array(array, value)
        elements = source._replace(data=emitter.get_pointer(source, start), shape=extents, strides=steps)
        return emitter.make_view(elements, result_type)

    return result_type, emit_code


@define_intrinsic
def find_view_strides(_: Any, array: Any, shape: Any) -> Any:
    """Whether `array` can be reshaped to `shape`, of the same size, without a copy; and if so with which strides."""
    result_type = types.Tuple([types.boolean, shape])

    def emit_code(emitter: Emitter, value: Any, extents: Any) -> Any:
        context, builder = emitter.context, emitter.builder
        new_shape, strides = (cgutils.alloca_once_value(builder, extents) for _ in range(2))
        struct = context.make_array(array)(context, builder, value)
        is_possible = emitter.choose_value(
            emitter.is_equal(struct.nitems, ZERO),
            lambda: cgutils.false_bit,
            lambda: cgutils.is_not_null(
                builder, _attempt_nocopy_reshape(context, builder, array, struct, len(shape), new_shape, strides)
            ),
        )
        return context.make_tuple(builder, result_type, [is_possible, builder.load(strides)])

    return result_type, emit_code


@define_intrinsic
def broadcast_array(_: Any, array: Any, shape: Any) -> Any:
    """A view with `shape`. Raises ValueError if `array` doesn't broadcast to it."""
    result_type = array.copy(ndim=len(shape), layout="A")

    def emit_code(emitter: Emitter, value: Any, extents: Any) -> Any:
        source, extents = emitter.unpack_array(array, value), emitter.unpack_integers(shape, extents)
        strides = emitter.broadcast_strides(source, extents, ValueError, "an argument has a shape that doesn't match")
        return emitter.make_view(source._replace(shape=extents, strides=strides), result_type)

    return result_type, emit_code


@define_intrinsic
def broadcast_shapes(_: Any, first: Any, second: Any) -> Any:
    """The shape that both would broadcast to. `broadcast_array` checks that they do."""

    def emit_code(emitter: Emitter, *values: Any) -> Any:
        return _pack_shape(emitter, emitter.broadcast_shapes([*map(emitter.unpack_integers, (first, second), values)]))

    return _make_shape_type(max(len(first), len(second))), emit_code


@define_intrinsic
def view_around_axis(_: Any, array: Any, axis: Any) -> Any:
    """A C-contiguous array with three axes: the product of those before `axis`, `axis`, and the product of the rest."""
    result_type = array.copy(ndim=3, layout="C")

    def emit_code(emitter: Emitter, value: Any, index: Any) -> Any:
        source = emitter.unpack_array(array, value)
        return emitter.make_view(emitter.reshape_array(source, emitter.split_shape(source.shape, index)), result_type)

    return result_type, emit_code


@define_intrinsic
def normalize_axis(_: Any, axis: Any, ndim: Any) -> Any:
    """An axis from 0 to ``ndim - 1``, or a tuple of distinct ones."""

    def emit_code(emitter: Emitter, value: Any, count: Any) -> Any:
        axes = emitter.normalize_axes(emitter.unpack_integers(axis, value), count)
        return _pack_shape(emitter, axes) if isinstance(axis, TUPLES) else axes[0]

    return _make_shape_type(len(axis.types)) if isinstance(axis, TUPLES) else types.intp, emit_code


@define_intrinsic
def to_shape(_: Any, integers: Any) -> Any:
    """An integer or a tuple of integers, as a tuple of intp."""
    result_type = _make_shape_type(get_length(integers, "the shape"))
    return result_type, lambda emitter, value: _pack_shape(emitter, emitter.unpack_integers(integers, value))


@define_intrinsic
def replace_item(_: Any, shape: Any, index: Any, item: Any) -> Any:
    def emit_code(emitter: Emitter, values: Any, position: Any, value: Any) -> Any:
        value = emitter.cast_value(value, item, types.intp)
        return _pack_shape(emitter, emitter.replace_item(emitter.unpack_integers(shape, values), position, value))

    return _make_shape_type(len(shape)), emit_code


@define_intrinsic
def remove_item(_: Any, shape: Any, index: Any) -> Any:
    def emit_code(emitter: Emitter, values: Any, position: Any) -> Any:
        return _pack_shape(emitter, emitter.remove_item(emitter.unpack_integers(shape, values), position))

    return _make_shape_type(len(shape) - 1), emit_code


@define_intrinsic
def insert_items(_: Any, shape: Any, index: Any, items: Any) -> Any:
    """``shape[:index] + items + shape[index:]``."""

    def emit_code(emitter: Emitter, values: Any, position: Any, inserted: Any) -> Any:
        old, new = emitter.unpack_integers(shape, values), emitter.unpack_integers(items, inserted)
        return _pack_shape(emitter, emitter.insert_items(old, position, new))

    return _make_shape_type(len(shape) + len(items)), emit_code


@define_intrinsic
def get_receiver(_: Any, method: Any) -> Any:
    """The object of a bound method."""

    def emit_code(emitter: Emitter, value: Any) -> Any:
        emitter.context.nrt.incref(emitter.builder, method.this, value)
        return value

    return method.this, emit_code


@define_intrinsic
def copy_to_output(_: Any, out: Any, result: Any) -> Any:
    """Store `result` in an ``out=`` array, which must have its shape."""

    def emit_code(emitter: Emitter, target_value: Any, value: Any) -> Any:
        target = emitter.retain_array(out, target_value, out.dtype)
        source = emitter.separate_array(emitter.retain_array(result, value, out.dtype), target)
        matches = [cgutils.true_bit if out.ndim == source.type.ndim else cgutils.false_bit]
        matches += map(emitter.is_equal, target.shape, source.shape)
        emitter.require_all(matches, ValueError, "the shape of out doesn't match that of the result")
        if out.ndim == source.type.ndim:
            emitter.copy_elements(target, source)
        emitter.release_array(source)
        return target_value

    return out, emit_code


@define_intrinsic
def split_rows(_: Any, array: Any, example: Any) -> Any:
    """The tuple of the rows of a C-contiguous `array`, which has as many as the tuple `example` has members."""
    row_type = array.copy(ndim=array.ndim - 1) if array.ndim > 1 else array.dtype
    result_type = types.UniTuple(row_type, len(example))

    def emit_code(emitter: Emitter, value: Any, _: Any) -> Any:
        source = emitter.unpack_array(array, value)
        rows = [emitter.index_array(source, [cgutils.intp_t(row)]) for row in range(len(example))]
        if array.ndim == 1:
            values = [emitter.load_element(row, ZERO, array.dtype) for row in rows]
        else:
            values = [emitter.make_view(row, row_type) for row in rows]
        return emitter.context.make_tuple(emitter.builder, result_type, values)

    return result_type, emit_code
