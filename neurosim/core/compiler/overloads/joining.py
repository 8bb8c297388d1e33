"""Functions that build one array from lists, tuples or other arrays."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils, errors

from neurosim.core.compiler.array_geometry import ONE, ZERO
from neurosim.core.compiler.overloads.array_types import (
    TUPLES,
    get_dtype,
    get_ndim,
    is_array_like,
    is_integer,
    is_none,
    parse_dtype,
)
from neurosim.core.compiler.overloads.emission import ArrayValue, Emitter
from neurosim.core.compiler.overloads.primitives import define_intrinsic
from neurosim.core.compiler.overloads.registry import register_override

# mypy: allow-untyped-defs


def make_converter(source: types.Type, dtype: types.Type) -> Any:
    """The intrinsic that copies an array-like to a new C-contiguous array of `dtype`."""
    result_type = types.Array(dtype, get_ndim(source), "C")

    @define_intrinsic
    def copy_elements(_, object):
        return result_type, lambda emitter, value: emitter.copy_array(object, value, dtype).value

    return copy_elements


@register_override("np.array")
def _select_array(object, dtype=None):
    return make_converter(object, parse_dtype(dtype, get_dtype(object))) if is_array_like(object) else None


@register_override("np.asarray")
def _select_asarray(a, dtype=None):
    copy_elements = None if isinstance(a, types.Array) else _select_array(a, dtype)
    return copy_elements and (copy_elements, {"object": "a"})


def _register_scalar_type(dtype: types.Type) -> None:
    @register_override(f"np.{dtype}")
    def select_function(object, /):
        """As in ``np.float32(array)``."""
        return _select_array(object, types.NumberClass(dtype)) if is_array_like(object) and get_ndim(object) else None


for _dtype in (*types.number_domain, types.boolean):
    _register_scalar_type(_dtype)


def _get_member_types(arrays: types.Type) -> list[types.Type]:
    """The types of the array-likes in a sequence, or nothing if it isn't a sequence of those."""
    if isinstance(arrays, types.Array):
        members = [arrays.copy(ndim=arrays.ndim - 1)] if arrays.ndim > 1 else []
    else:
        members = arrays.types if isinstance(arrays, TUPLES) else [arrays.dtype] * isinstance(arrays, types.List)
    return list(members) if is_array_like(*members) else []


def _visit_members(emitter: Emitter, arrays: types.Type, value: Any, visit: Callable[[ArrayValue], None]) -> None:
    """Emit ``visit(member)`` for each member of a sequence, as a C-contiguous array."""

    def visit_array_like(member_type: types.Type, member: Any) -> None:
        array = emitter.make_contiguous(member_type, member, get_dtype(member_type))
        visit(array)
        emitter.release_array(array)

    if isinstance(arrays, TUPLES):
        for member in emitter.unpack_members(arrays, value):
            visit_array_like(*member)
    elif isinstance(arrays, types.List):
        with emitter.iterate_list(arrays, value) as (_, member):
            visit_array_like(arrays.dtype, member)
    else:
        stacked = emitter.make_contiguous(arrays, value, arrays.dtype)
        with emitter.iterate_shape(stacked.shape[:1]) as index:
            visit(emitter.index_array(stacked, index))
        emitter.release_array(stacked)


def _make_joiner(arrays: types.Type, dtype: Any, get_member_ndim: Any, reshape: Any, default_axis: int = 0) -> Any:
    """The intrinsic of ``(arrays, axis)`` that concatenates members.

    A member with n dimensions counts as having ``get_member_ndim(n)``, and the shape ``reshape(emitter, shape, axis)``.
    """
    if not (members := _get_member_types(arrays)):
        return None
    ndims = sorted({get_member_ndim(get_ndim(member)) for member in members})
    if len(ndims) > 1 or not ndims[0]:
        supplied = " and ".join(map(str, sorted({*map(get_ndim, members)})))
        raise errors.TypingError(f"arrays with {supplied} dimensions can't be joined")
    result_type = types.Array(parse_dtype(dtype, get_dtype(*members)), ndims[0], "C")

    @define_intrinsic
    def join_members(_, arrays, axis):
        def emit_code(emitter, value, axis_value):
            builder, ndim = emitter.builder, result_type.ndim
            supplied = (
                [cgutils.intp_t(default_axis % ndim)] if is_none(axis) else emitter.unpack_integers(axis, axis_value)
            )
            (index,) = emitter.normalize_axes(supplied, cgutils.intp_t(ndim))
            position, count, *slots = (cgutils.alloca_once_value(builder, ZERO) for _ in range(2 + ndim))

            def add_extent(member):
                shape, is_first = reshape(emitter, member.shape, index), emitter.is_equal(builder.load(count), ZERO)
                for axis_index, (extent, slot) in enumerate(zip(shape, slots, strict=True)):
                    is_joined, previous = emitter.is_equal(index, cgutils.intp_t(axis_index)), builder.load(slot)
                    matches = builder.or_(builder.or_(is_first, is_joined), emitter.is_equal(extent, previous))
                    emitter.require_all([matches], ValueError, "the shapes of the arrays to be joined don't match")
                    builder.store(builder.select(is_joined, builder.add(previous, extent), extent), slot)
                builder.store(builder.add(builder.load(count), ONE), count)

            _visit_members(emitter, arrays, value, add_extent)
            emitter.require_all(
                [builder.icmp_signed(">", builder.load(count), ZERO)], ValueError, "need an array to join"
            )
            result = emitter.allocate_array(result_type.dtype, [*map(builder.load, slots)])
            row_count, total_extent, inner_size = emitter.split_shape(result.shape, index)
            rows = emitter.reshape_array(result, [row_count, builder.mul(total_extent, inner_size)])

            def copy_member(member):
                width = builder.mul(emitter.get_item(reshape(emitter, member.shape, index), index), inner_size)
                data = emitter.get_pointer(rows, builder.mul(builder.load(position), rows.strides[1]))
                source = emitter.reshape_array(member, [row_count, width])
                emitter.copy_elements(rows._replace(data=data, shape=source.shape), source)
                builder.store(builder.add(builder.load(position), width), position)

            _visit_members(emitter, arrays, value, copy_member)
            return result.value

        return result_type, emit_code

    return join_members


@register_override("np.concatenate")
def _select_concatenate(arrays, axis=0, out=None, *, dtype=None):
    if is_none(axis):
        return _make_joiner(arrays, dtype, lambda _: 1, lambda emitter, shape, _: [emitter.multiply_all(shape)])
    return _make_joiner(arrays, dtype, lambda ndim: ndim, lambda _, shape, axis: shape) if is_integer(axis) else None


@register_override("np.append")
def _select_append(arr, values, axis=None):
    join_members = _select_concatenate(types.Tuple([arr, values]), axis, dtype=types.none)
    return join_members and (join_members, {"arrays": ("arr", "values")})


@register_override("np.stack")
def _select_stack(arrays, axis=0, out=None, *, dtype=None):
    def insert_axis(emitter, shape, axis):
        return emitter.insert_items(shape, axis, [ONE])

    return _make_joiner(arrays, dtype, lambda ndim: ndim + 1, insert_axis) if is_integer(axis) else None


@register_override("np.hstack")
def _select_hstack(arrays, /, *, dtype=None):
    axis = int(any(get_ndim(member) > 1 for member in _get_member_types(arrays)))
    return _make_joiner(arrays, dtype, lambda ndim: max(ndim, 1), lambda _, shape, axis: shape or [ONE], axis)


@register_override("np.vstack")
def _select_vstack(arrays, /, *, dtype=None):
    return _make_joiner(
        arrays, dtype, lambda ndim: max(ndim, 2), lambda _, shape, axis: [ONE] * (2 - len(shape)) + shape
    )


@register_override("np.column_stack")
def _select_column_stack(arrays, /):
    def append_axes(emitter, shape, axis):
        return shape + [ONE] * (2 - len(shape))

    return _make_joiner(arrays, types.none, lambda ndim: max(ndim, 2), append_axes, 1)
