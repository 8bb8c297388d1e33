"""The mechanism of reductions. Each is defined for one vector, and `make_reducer` adds ``axis`` and ``keepdims``."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils

from neurosim.core.compiler.array_geometry import ONE, ZERO
from neurosim.core.compiler.overloads.array_types import get_constant, get_dtype, get_length, get_ndim, is_none
from neurosim.core.compiler.overloads.emission import ArrayValue, Emitter
from neurosim.core.compiler.overloads.primitives import define_intrinsic

#: NumPy's pairwise summation adds blocks of up to this many elements, in this many interleaved partial sums.
_BLOCK_SIZE, _LANE_COUNT = cgutils.intp_t(128), cgutils.intp_t(8)


@dataclasses.dataclass(frozen=True)
class Reduction:
    """``emit_code(emitter, vector, option)`` gives a number of `dtype`.

    `option` is the reduction's one further argument, such as ``ddof``, as a number of `option_dtype`.
    """

    dtype: types.Type
    emit_code: Any = None
    option_dtype: types.Type = types.float64
    #: Whether an empty vector is an error. A `Fold` then has its first term as the initial value.
    needs_element: bool = False

    def reduce_vector(self, emitter: Emitter, vector: ArrayValue, option: Any) -> Any:
        return self.emit_code(emitter, vector, option)

    def reduce_array(self, emitter: Emitter, array: ArrayValue, option: Any) -> Any:
        if array.type.ndim == 1:
            return self.reduce_vector(emitter, array, option)
        contiguous = emitter.make_contiguous(array.type, array.value, array.type.dtype)
        result = self.reduce_vector(emitter, emitter.reshape_array(contiguous, [emitter.get_size(array)]), option)
        emitter.release_array(contiguous)
        return result

    def reduce_columns(self, emitter: Emitter, matrix: ArrayValue, results: ArrayValue, option: Any) -> None:
        """Reduce each column of a C-contiguous `matrix`."""
        with emitter.iterate_shape(results.shape) as column:
            vector = emitter.index_array(
                matrix._replace(shape=matrix.shape[::-1], strides=matrix.strides[::-1]), column
            )
            result = self.reduce_vector(emitter, vector, option)
            emitter.store_element(results, emitter.get_offset(column, results.strides), result)


@dataclasses.dataclass(frozen=True)
class Fold(Reduction):
    """``finish(ufunc.reduce(term(element)))``, in `dtype`."""

    ufunc: np.ufunc = np.add
    #: ``(emitter, element, element_type, option)`` gives a number of `dtype`. By default it is the element.
    term: Callable[..., Any] | None = None
    #: ``(emitter, total, count, option)`` gives the result. By default it is the total.
    finish: Callable[..., Any] | None = None
    #: Whether `option` is the initial value.
    has_initial: bool = False
    #: Whether the terms may be added in any order, which lets a plain loop vectorise.
    fastmath: bool = False

    @property
    def is_pairwise(self) -> bool:
        return self.ufunc is np.add and isinstance(self.dtype, types.Float | types.Complex) and not self.fastmath

    def combine_terms(self, emitter: Emitter, total: Any, term: Any) -> Any:
        return emitter.apply_ufunc(self.ufunc, self.dtype, total, term)

    def load_term(self, emitter: Emitter, array: ArrayValue, indices: Any, option: Any) -> Any:
        offset, dtype = emitter.get_offset(indices, array.strides), array.type.dtype
        if self.term is None:
            return emitter.load_element(array, offset, self.dtype)
        return self.term(emitter, emitter.load_element(array, offset, dtype), dtype, option)

    def get_initial(self, emitter: Emitter, array: ArrayValue, indices: Any, option: Any) -> Any:
        if self.needs_element:
            return self.load_term(emitter, array, indices, option)
        return option if self.has_initial else emitter.make_constant(self.dtype, self.ufunc.identity)

    def get_result(self, emitter: Emitter, total: Any, count: Any, option: Any) -> Any:
        return self.finish(emitter, total, count, option) if self.finish else total

    def fold_in_order(self, emitter: Emitter, array: ArrayValue, total: Any, option: Any, start: Any = ZERO) -> Any:
        """Fold into `total` the elements from the index `start` of the first axis."""
        builder = emitter.builder
        slot, rest = cgutils.alloca_once_value(builder, total), emitter.slice_array(array, start, array.shape[0])
        with emitter.iterate_shape(rest.shape) as indices:
            builder.store(
                self.combine_terms(emitter, builder.load(slot), self.load_term(emitter, rest, indices, option)), slot
            )
        return builder.load(slot)

    def add_block(self, emitter: Emitter, vector: ArrayValue, option: Any) -> Any:
        """The sum of at least `_LANE_COUNT` terms."""
        builder, lane_count = emitter.builder, _LANE_COUNT.constant
        lanes = cgutils.alloca_once(builder, emitter.context.get_value_type(self.dtype), size=lane_count)
        stop = builder.and_(vector.shape[0], builder.neg(_LANE_COUNT))
        with emitter.iterate_shape([_LANE_COUNT]) as lane:
            builder.store(self.load_term(emitter, vector, lane, option), builder.gep(lanes, lane))
        with (
            cgutils.for_range_slice(builder, _LANE_COUNT, stop, _LANE_COUNT) as (start, _),
            emitter.iterate_shape([_LANE_COUNT]) as lane,
        ):
            term, slot = self.load_term(emitter, vector, [builder.add(start, *lane)], option), builder.gep(lanes, lane)
            builder.store(self.combine_terms(emitter, builder.load(slot), term), slot)
        totals = [builder.load(builder.gep(lanes, [cgutils.intp_t(lane)])) for lane in range(lane_count)]
        while len(totals) > 1:
            totals = [self.combine_terms(emitter, *pair) for pair in zip(totals[::2], totals[1::2], strict=True)]
        return self.fold_in_order(emitter, vector, totals[0], option, stop)

    def add_pairwise(self, emitter: Emitter, vector: ArrayValue, option: Any) -> Any:
        """Call a recursive function that adds in NumPy's order, so that the sums agree to the bit."""
        module, arguments = emitter.builder.module, [vector.data, *vector.shape, *vector.strides, option]
        function_type = llvm.FunctionType(emitter.context.get_value_type(self.dtype), [a.type for a in arguments])
        function = llvm.Function(module, function_type, module.get_unique_name("add_pairwise"))
        function.linkage = "internal"
        builder = llvm.IRBuilder(function.append_basic_block())
        inner, (data, length, stride, inner_option) = Emitter(emitter.context, builder), function.args
        segment = vector._replace(data=data, shape=[length], strides=[stride])
        with builder.if_then(builder.icmp_signed("<=", length, _BLOCK_SIZE)):
            builder.ret(self.add_block(inner, segment, inner_option))
        middle = builder.and_(builder.ashr(length, ONE), builder.neg(_LANE_COUNT))
        halves = inner.slice_array(segment, ZERO, middle), inner.slice_array(segment, middle, length)
        totals = [builder.call(function, [half.data, *half.shape, stride, inner_option]) for half in halves]
        builder.ret(self.combine_terms(inner, *totals))
        return emitter.builder.call(function, arguments)

    def reduce_vector(self, emitter: Emitter, vector: ArrayValue, option: Any) -> Any:
        (length,) = vector.shape
        initial = self.get_initial(emitter, vector, [ZERO], option)
        if self.is_pairwise:
            total = emitter.choose_value(
                emitter.builder.icmp_signed("<", length, _LANE_COUNT),
                lambda: self.fold_in_order(emitter, vector, initial, option),
                lambda: self.combine_terms(emitter, initial, self.add_pairwise(emitter, vector, option)),
            )
        else:
            total = self.fold_in_order(emitter, vector, initial, option, ONE if self.needs_element else ZERO)
        return self.get_result(emitter, total, length, option)

    def reduce_array(self, emitter: Emitter, array: ArrayValue, option: Any) -> Any:
        """A strided array is copied only where the order of additions matters to the accuracy."""
        if array.type.ndim < 2 or array.type.layout == "C" or self.needs_element:
            return super().reduce_array(emitter, array, option)
        size = emitter.get_size(array)

        def reduce_without_copy() -> Any:
            total = self.fold_in_order(emitter, array, self.get_initial(emitter, array, None, option), option)
            return self.get_result(emitter, total, size, option)

        if not self.is_pairwise or self.dtype in (types.float64, types.complex128):
            return reduce_without_copy()
        is_small = emitter.builder.icmp_signed("<=", size, _BLOCK_SIZE)
        return emitter.choose_value(
            is_small, reduce_without_copy, lambda: Reduction.reduce_array(self, emitter, array, option)
        )

    def reduce_columns(self, emitter: Emitter, matrix: ArrayValue, results: ArrayValue, option: Any) -> None:
        """Several columns are read row by row, which vectorises, and is NumPy's order."""
        row_count, column_count = matrix.shape
        with emitter.builder.if_else(emitter.is_equal(column_count, ONE)) as (one_column, several_columns):
            with one_column:
                total = self.reduce_vector(emitter, emitter.reshape_array(matrix, [row_count]), option)
                emitter.store_element(results, ZERO, total)
            with several_columns:
                with emitter.iterate_shape(results.shape) as column:
                    initial = self.get_initial(emitter, matrix, [ZERO, *column], option)
                    emitter.store_element(results, emitter.get_offset(column, results.strides), initial)
                rows = emitter.slice_array(matrix, ONE if self.needs_element else ZERO, row_count)
                with emitter.iterate_shape(rows.shape) as indices:
                    offset = emitter.get_offset(indices[1:], results.strides)
                    term = self.load_term(emitter, rows, indices, option)
                    total = self.combine_terms(emitter, emitter.load_element(results, offset, self.dtype), term)
                    emitter.store_element(results, offset, total)
                with emitter.iterate_shape(results.shape) as column:
                    offset = emitter.get_offset(column, results.strides)
                    total = emitter.load_element(results, offset, self.dtype)
                    emitter.store_element(results, offset, self.get_result(emitter, total, row_count, option))


def _reduce_axes(emitter: Emitter, reduction: Reduction, array: ArrayValue, axes: list[Any], option: Any) -> ArrayValue:
    """A new array without `axes`, which are fewer than all."""
    builder, dtype = emitter.builder, array.type.dtype
    kept_shape, kept_strides, remaining = array.shape, array.strides, axes
    while remaining:
        axis, *remaining = remaining
        kept_shape, kept_strides = emitter.remove_item(kept_shape, axis), emitter.remove_item(kept_strides, axis)
        remaining = [builder.select(builder.icmp_signed(">", a, axis), builder.sub(a, ONE), a) for a in remaining]
    if len(axes) == 1:
        source = emitter.make_contiguous(array.type, array.value, dtype)
        block_shape = emitter.split_shape(array.shape, axes[0])
    else:  # A copy has the reduced axes last, where they merge.
        extents, strides = ([emitter.get_item(items, axis) for axis in axes] for items in (array.shape, array.strides))
        source = emitter.allocate_array(dtype, kept_shape + extents)
        emitter.copy_elements(source, array._replace(shape=source.shape, strides=kept_strides + strides))
        block_shape = [emitter.multiply_all(kept_shape), emitter.multiply_all(extents), ONE]
    result = emitter.allocate_array(reduction.dtype, kept_shape)
    blocks, rows = emitter.reshape_array(source, block_shape), emitter.reshape_array(result, block_shape[::2])
    with emitter.iterate_shape(block_shape[:1]) as index:
        reduction.reduce_columns(emitter, emitter.index_array(blocks, index), emitter.index_array(rows, index), option)
    emitter.release_array(source)
    return result


def make_reducer(reduction: Reduction, keepdims: types.Type) -> Any:
    """The intrinsic of ``(a, axis, option)``."""
    keeps_axes, dtype = get_constant(keepdims, "keepdims"), reduction.dtype

    @define_intrinsic
    def reduce_elements(_: Any, a: Any, axis: Any, option: Any) -> Any:
        ndim = get_ndim(a)
        kept_count = 0 if is_none(axis) else max(ndim - get_length(axis, "axis"), 0)
        result_ndim = ndim if keeps_axes else kept_count
        result_type = types.Array(dtype, result_ndim, "C") if result_ndim else dtype

        def emit_code(emitter: Emitter, array_value: Any, axis_value: Any, option_value: Any) -> Any:
            axes = [cgutils.intp_t(index) for index in range(ndim)]
            if not is_none(axis):
                axes = emitter.normalize_axes(emitter.unpack_integers(axis, axis_value), cgutils.intp_t(max(ndim, 1)))
            if is_none(option):
                option_value = emitter.make_constant(reduction.option_dtype, 0)
            else:
                option_value = emitter.cast_value(option_value, option, reduction.option_dtype)
            array = emitter.retain_array(a, array_value, get_dtype(a))
            if reduction.needs_element:
                extents = [emitter.get_item(array.shape, index) for index in axes]
                message = "zero-size array to a reduction that has no identity"
                emitter.require_all([emitter.builder.icmp_signed(">", n, ZERO) for n in extents], ValueError, message)
            if kept_count:
                result = _reduce_axes(emitter, reduction, array, axes, option_value)
            else:
                number = reduction.reduce_array(emitter, array, option_value)
            emitter.release_array(array)
            if not result_ndim:
                return number
            if not kept_count:
                result = emitter.allocate_array(dtype, [ONE])
                emitter.store_element(result, ZERO, number)
            shape = array.shape if keeps_axes else result.shape
            for index in axes if keeps_axes else ():
                shape = emitter.replace_item(shape, index, ONE)
            view = emitter.make_view(emitter.reshape_array(result, shape), result_type)
            emitter.release_array(result)
            return view

        return result_type, emit_code

    return reduce_elements
