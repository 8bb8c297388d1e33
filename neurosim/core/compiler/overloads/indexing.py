"""NumPy's advanced indexing: subscripts with integer arrays, boolean masks or lists, in any number and position."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from numba import types
from numba.core import cgutils, errors
from numba.cpython import slicing

from neurosim.core.compiler.array_geometry import ONE, ZERO
from neurosim.core.compiler.declarations import CompileFlags
from neurosim.core.compiler.overloads.array_types import NUMBERS, get_dtype, get_ndim, is_array_like, is_none
from neurosim.core.compiler.overloads.emission import ArrayValue, Emitter
from neurosim.core.compiler.overloads.primitives import define_intrinsic
from neurosim.core.compiler.overloads.registry import register_override

_OUT_OF_BOUNDS = "index is out of bounds"


def _get_components(index: types.Type) -> list[types.Type]:
    return list(index.types) if isinstance(index, types.BaseTuple) else [index]


def _is_basic(component: types.Type) -> bool:
    """Whether a component keeps or adds axes: a slice, None or an ellipsis."""
    return isinstance(component, types.SliceType | types.NoneType | types.EllipsisType)


def _is_mask(component: types.Type) -> bool:
    return not _is_basic(component) and get_dtype(component) == types.boolean


def _count_axes(component: types.Type) -> int:
    """How many axes of the array a component other than an ellipsis consumes."""
    return 0 if is_none(component) or component == types.ellipsis else get_ndim(component) if _is_mask(component) else 1


def is_valid_index(array: types.Type, index: types.Type) -> bool:
    """Whether `_Selection` handles the types. Raises the error for a subscript that NumPy rejects."""
    advanced = [component for component in _get_components(index) if not _is_basic(component)]
    if not (isinstance(array, types.Array) and isinstance(array.dtype, NUMBERS) and is_array_like(*advanced)):
        return False
    if not all(isinstance(get_dtype(component), types.Integer | types.Boolean) for component in advanced):
        raise errors.TypingError("an index must be an integer or a boolean; convert it with int() or .astype(int)")
    count = sum(map(_count_axes, _get_components(index)))
    if count > array.ndim:
        raise errors.TypingError(f"too many indices: the array has {array.ndim} dimensions, but {count} were indexed")
    has_scalar_mask = any(_is_mask(component) and not get_ndim(component) for component in advanced)
    return not has_scalar_mask and _get_components(index).count(types.ellipsis) <= 1


def _get_result_ndim(array: types.Array, index: types.Type) -> int:
    components = _get_components(index)
    advanced = [component for component in components if not _is_basic(component)]
    selected = max((1 if _is_mask(component) else get_ndim(component) for component in advanced), default=0)
    return array.ndim - sum(map(_count_axes, advanced)) + sum(map(is_none, components)) + selected


class _Selection:
    """The elements that a subscript selects. All indices are validated before any element is accessed."""

    def __init__(self, emitter: Emitter, array: ArrayValue, index: Any, value: Any, checked: bool, writes: bool):
        self.emitter, self.builder, self.array, self.checked = emitter, emitter.builder, array, checked
        self.offset = ZERO
        self.basic_axes: list[tuple[Any, Any]] = []  # The extent and the stride.
        self.masks: list[tuple[ArrayValue, list[Any]]] = []  # With the strides of the axes that it covers.
        self.indices: list[tuple[ArrayValue, Any, Any]] = []  # With the extent and the stride of its axis.
        # Only an array of integers or booleans can be its own index.
        self.may_change_index = writes and isinstance(array.type.dtype, types.Integer | types.Boolean)
        self.parse_index(
            emitter.unpack_members(index, value) if isinstance(index, types.BaseTuple) else [(index, value)]
        )
        if len(self.masks) + len(self.indices) > 1:
            self.indices += [(self.find_offsets(*mask), ZERO, ONE) for mask in self.masks]
            self.masks = []
        if self.masks:
            self.selected_shape = [self.count_true(self.masks[0][0])]
        else:
            self.selected_shape = emitter.broadcast_shapes([indices.shape for indices, _, _ in self.indices])
        message = "the shapes of the index arrays don't match"
        self.index_strides = [
            emitter.broadcast_strides(indices, self.selected_shape, IndexError, message)
            for indices, _, _ in self.indices
        ]
        extents = [extent for extent, _ in self.basic_axes]
        self.shape = extents[: self.position] + self.selected_shape + extents[self.position :]

    def parse_index(self, components: list[tuple[types.Type, Any]]) -> None:
        axes = list(zip(self.array.shape, self.array.strides, strict=True))
        ellipsis_count = len(axes) - sum(_count_axes(component) for component, _ in components)
        advanced, self.position = [], 0
        for component_index, (component, value) in enumerate(components):
            count = ellipsis_count if component == types.ellipsis else _count_axes(component)
            consumed, axes = axes[:count], axes[count:]
            if isinstance(component, types.SliceType):
                self.add_slice(component, value, *consumed[0])
            elif _is_basic(component):
                self.basic_axes += [(ONE, ZERO)] if is_none(component) else consumed
            else:
                advanced.append(component_index)
                self.position = len(self.basic_axes)
                self.add_advanced(component, value, consumed)
        self.basic_axes += axes
        if advanced and advanced[-1] - advanced[0] >= len(advanced):
            self.position = 0  # NumPy puts the axes of advanced indices first unless those are adjacent.

    def add_slice(self, slice_type: types.SliceType, value: Any, extent: Any, stride: Any) -> None:
        bounds = self.emitter.context.make_helper(self.builder, slice_type, value=value)
        slicing.guard_invalid_slice(self.emitter.context, self.builder, slice_type, bounds)
        slicing.fix_slice(self.builder, bounds, extent)
        self.offset = self.builder.add(self.offset, self.builder.mul(bounds.start, stride))
        self.basic_axes.append((slicing.get_slice_length(self.builder, bounds), self.builder.mul(bounds.step, stride)))

    def add_advanced(self, component: types.Type, value: Any, axes: list[tuple[Any, Any]]) -> None:
        emitter, builder, (extent, stride) = self.emitter, self.builder, axes[0]
        if not isinstance(component, types.Array) and not get_ndim(component):
            index = emitter.wrap_negative(emitter.cast_value(value, component, types.intp), extent)
            emitter.require_all([builder.icmp_unsigned("<", index, extent)] * self.checked, IndexError, _OUT_OF_BOUNDS)
            self.offset = builder.add(self.offset, builder.mul(index, stride))
            return
        indices = emitter.retain_array(component, value, get_dtype(component))
        if self.may_change_index:
            indices = emitter.separate_array(indices, self.array)
        if _is_mask(component):
            matches = map(emitter.is_equal, indices.shape, [extent for extent, _ in axes])
            emitter.require_all(matches, IndexError, "a boolean index doesn't match the array's shape")
            self.masks.append((indices, [stride for _, stride in axes]))
            return
        self.indices.append((indices, extent, stride))
        if self.checked:
            is_valid = cgutils.alloca_once_value(builder, cgutils.true_bit)
            with emitter.iterate_shape(indices.shape) as position:
                index = emitter.load_element(indices, emitter.get_offset(position, indices.strides), types.intp)
                is_inside = builder.icmp_unsigned("<", emitter.wrap_negative(index, extent), extent)
                builder.store(builder.and_(builder.load(is_valid), is_inside), is_valid)
            emitter.require_all([builder.load(is_valid)], IndexError, _OUT_OF_BOUNDS)

    @contextlib.contextmanager
    def iterate_mask(self, mask: ArrayValue, counter: Any) -> Iterator[tuple[Sequence[Any], Any]]:
        """Yields the indices of each true element, and how many precede it. `counter` is left with the total."""
        emitter, builder = self.emitter, self.builder
        builder.store(ZERO, counter)
        with emitter.iterate_shape(mask.shape) as position:
            is_selected = emitter.load_element(mask, emitter.get_offset(position, mask.strides), types.boolean)
            with builder.if_then(is_selected):
                count = builder.load(counter)
                yield position, count
                builder.store(builder.add(count, ONE), counter)

    def count_true(self, mask: ArrayValue) -> Any:
        counter = cgutils.alloca_once(self.builder, cgutils.intp_t)
        with self.iterate_mask(mask, counter):
            pass
        return self.builder.load(counter)

    def find_offsets(self, mask: ArrayValue, strides: list[Any]) -> ArrayValue:
        """The byte offsets of the elements that a mask selects. It takes over the reference to the mask."""
        emitter = self.emitter
        offsets = emitter.allocate_array(types.intp, [self.count_true(mask)])
        with self.iterate_mask(mask, cgutils.alloca_once(self.builder, cgutils.intp_t)) as (position, count):
            offset = emitter.get_offset(position, strides)
            emitter.store_element(offsets, emitter.get_offset([count], offsets.strides), offset)
        emitter.release_array(mask)
        return offsets

    @contextlib.contextmanager
    def iterate_advanced(self) -> Iterator[tuple[Sequence[Any], Any]]:
        emitter = self.emitter
        if self.masks:
            mask, strides = self.masks[0]
            with self.iterate_mask(mask, cgutils.alloca_once(self.builder, cgutils.intp_t)) as (position, count):
                yield [count], emitter.get_offset(position, strides)
            return
        with emitter.iterate_shape(self.selected_shape) as position:
            values = [
                emitter.wrap_negative(emitter.load_element(indices, emitter.get_offset(position, steps), types.intp), n)
                for (indices, n, _), steps in zip(self.indices, self.index_strides, strict=True)
            ]
            yield position, emitter.get_offset(values, [stride for _, _, stride in self.indices])

    @contextlib.contextmanager
    def iterate_elements(self) -> Iterator[tuple[list[Any], Any]]:
        """Yields each element's indices in the selection and its byte offset in the array. Call it once."""
        emitter, extents = self.emitter, [extent for extent, _ in self.basic_axes]
        with (
            emitter.iterate_shape(extents[: self.position]) as before,
            self.iterate_advanced() as (selected, offset),
            emitter.iterate_shape(extents[self.position :]) as after,
        ):
            basic_offset = emitter.get_offset([*before, *after], [stride for _, stride in self.basic_axes])
            yield [*before, *selected, *after], self.builder.add(self.builder.add(self.offset, offset), basic_offset)
        for indices in [entry[0] for entry in self.masks] + [entry[0] for entry in self.indices]:
            emitter.release_array(indices)


@functools.cache
def make_gather(checked: bool) -> Any:
    """An intrinsic for ``a[indices]``, which returns a new array."""

    @define_intrinsic
    def gather_elements(_: Any, a: Any, indices: Any) -> Any:
        def emit_code(emitter: Emitter, array_value: Any, index_value: Any) -> Any:
            array = emitter.unpack_array(a, array_value)
            selection = _Selection(emitter, array, indices, index_value, checked, writes=False)
            result = emitter.allocate_array(a.dtype, selection.shape)
            with selection.iterate_elements() as (position, offset):
                element = emitter.load_element(array, offset, a.dtype)
                emitter.store_element(result, emitter.get_offset(position, result.strides), element)
            return result.value

        return types.Array(a.dtype, _get_result_ndim(a, indices), "C"), emit_code

    return gather_elements


@functools.cache
def make_scatter(checked: bool, combine: Any = None) -> Any:
    """An intrinsic for ``a[indices] = b``; or, for each selected element in turn, ``a[i] = combine(a[i], b[i])``."""

    @define_intrinsic
    def scatter_values(_: Any, a: Any, indices: Any, b: Any) -> Any:
        dtype = a.dtype if combine is None else get_dtype(b)

        def emit_code(emitter: Emitter, array_value: Any, index_value: Any, value: Any) -> Any:
            array = emitter.unpack_array(a, array_value)
            selection = _Selection(emitter, array, indices, index_value, checked, writes=True)
            source = None
            if isinstance(b, types.Array) or get_ndim(b):
                source = emitter.separate_array(emitter.retain_array(b, value, dtype), array)
                message = "the shape of the values doesn't match that of the indexed elements"
                strides = emitter.broadcast_strides(source, selection.shape, ValueError, message)
            with selection.iterate_elements() as (position, offset):
                if source is None:
                    element = emitter.cast_value(value, b, dtype)
                else:
                    element = emitter.load_element(source, emitter.get_offset(position, strides), dtype)
                if combine is not None:
                    operands = emitter.load_element(array, offset, a.dtype), element
                    result_type, result = emitter.call_function(combine, (a.dtype, dtype), operands)
                    element = emitter.cast_value(result, result_type, a.dtype)
                emitter.store_element(array, offset, element)
            if source is not None:
                emitter.release_array(source)
            return emitter.context.get_dummy_value()

        return types.none, emit_code

    return scatter_values


def check_assignment(target: types.Array, value: types.Type) -> None:
    if not target.mutable:
        raise errors.TypingError("this array is read-only; a Constant field can't change while stepping")
    if isinstance(get_dtype(value), types.Complex) and not isinstance(target.dtype, types.Complex):
        raise errors.TypingError(f"an array of {target.dtype} can't take complex values; assign their .real")


def _is_advanced(array: types.Type, index: types.Type, flags: CompileFlags) -> bool:
    if isinstance(array, types.NumpyFlatType) and flags.checked:
        raise errors.TypingError("an index into .flat can't be checked; index .reshape(-1) instead")
    return is_valid_index(array, index) and any(not _is_basic(c) and get_ndim(c) for c in _get_components(index))


@register_override("operator.getitem")
def _select_getitem(a: Any, indices: Any, *, flags: Any = None) -> Any:
    if isinstance(a, types.Array) and _get_components(indices) == [types.ellipsis]:
        return lambda a: a  # numba can type this subscript, but not lower it.
    return make_gather(flags.checked) if _is_advanced(a, indices, flags) else None


@register_override("operator.setitem")
def _select_setitem(a: Any, indices: Any, b: Any, *, flags: Any = None) -> Any:
    # numba assigns only a flat list or tuple to a slice, without broadcasting, and an IntEnum only to integers.
    needs_conversion = isinstance(b, types.IntEnumMember | types.List | types.BaseTuple) and is_valid_index(a, indices)
    if not (_is_advanced(a, indices, flags) or needs_conversion) or not is_array_like(b):
        return None
    check_assignment(a, b)
    return make_scatter(flags.checked)
