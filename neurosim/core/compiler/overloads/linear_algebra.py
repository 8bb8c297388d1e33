"""Matrix products of any dtypes, layouts and batch shapes, and ``einsum``."""

import functools
import re
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils, errors

from neurosim.core.compiler.array_geometry import ONE, ZERO
from neurosim.core.compiler.overloads.array_types import get_constant, get_dtype, get_ndim, is_array_like, is_none
from neurosim.core.compiler.overloads.emission import ArrayValue, Emitter
from neurosim.core.compiler.overloads.primitives import define_intrinsic, to_contiguous
from neurosim.core.compiler.overloads.registry import compile_function, register_override

# mypy: allow-untyped-defs

#: Below this many multiplications, a call to BLAS costs more than it saves.
_MIN_BLAS_SIZE = cgutils.intp_t(512)


def _is_blas_operand(operand: types.Type, dtype: types.Type) -> bool:
    is_contiguous = isinstance(operand, types.Array) and operand.layout in "CF" and operand.ndim in (1, 2)
    return is_contiguous and operand.dtype == dtype and isinstance(dtype, types.Float | types.Complex)


def _multiply_in_loops(emitter: Emitter, left: ArrayValue, right: ArrayValue, result: ArrayValue) -> None:
    dtype = result.type.dtype
    emitter.clear_array(result)
    with emitter.iterate_shape(left.shape) as (i, k):
        factor = emitter.load_element(left, emitter.get_offset([i, k], left.strides), dtype)
        with emitter.iterate_shape(right.shape[1:]) as (j,):
            element = emitter.load_element(right, emitter.get_offset([k, j], right.strides), dtype)
            _add_to_element(emitter, result, [i, j], emitter.apply_ufunc(np.multiply, dtype, factor, element))


def _add_to_element(emitter: Emitter, array: ArrayValue, indices: list[Any], term: Any) -> None:
    offset, dtype = emitter.get_offset(indices, array.strides), array.type.dtype
    total = emitter.apply_ufunc(np.add, dtype, emitter.load_element(array, offset, dtype), term)
    emitter.store_element(array, offset, total)


def _call_blas(left, right, result):
    np.dot(left, right, result)


def _multiply_matrices(emitter: Emitter, left: ArrayValue, right: ArrayValue, result: ArrayValue) -> None:
    """For C-contiguous matrices of one dtype."""
    builder, matrix_type = emitter.builder, types.Array(result.type.dtype, 2, "C")
    if not isinstance(matrix_type.dtype, types.Float | types.Complex):
        _multiply_in_loops(emitter, left, right, result)
        return
    is_small = builder.icmp_signed("<", emitter.multiply_all([*left.shape, right.shape[1]]), _MIN_BLAS_SIZE)
    with builder.if_else(is_small) as (small, large):
        with small:
            _multiply_in_loops(emitter, left, right, result)
        with large:
            views = [emitter.make_view(matrix, matrix_type) for matrix in (left, right, result)]
            emitter.call_function(compile_function(_call_blas), [matrix_type] * 3, views)
            for view in views:
                emitter.context.nrt.decref(builder, matrix_type, view)


def _return_result(emitter: Emitter, result: ArrayValue, operands: list[ArrayValue]) -> Any:
    """The array, or its element if it has no dimensions. The operands are released."""
    value = result.value if result.type.ndim else emitter.load_element(result, ZERO, result.type.dtype)
    for array in operands if result.type.ndim else [*operands, result]:
        emitter.release_array(array)
    return value


@define_intrinsic
def _multiply_batches(_: Any, a: Any, b: Any) -> Any:
    dtype, has_rows, has_columns = get_dtype(a, b), get_ndim(a) > 1, get_ndim(b) > 1
    ndim = max(get_ndim(a), get_ndim(b), 2) - 2 + has_rows + has_columns

    def emit_code(emitter: Emitter, a_value: Any, b_value: Any) -> Any:
        left, right = emitter.make_contiguous(a, a_value, dtype), emitter.make_contiguous(b, b_value, dtype)
        # A vector gains an axis of extent 1, which the result lacks.
        left = left if has_rows else emitter.reshape_array(left, [ONE, *left.shape])
        right = right if has_columns else emitter.reshape_array(right, [*right.shape, ONE])
        message = "the shapes in a matrix product don't match"
        emitter.require_all([emitter.is_equal(left.shape[-1], right.shape[-2])], ValueError, message)
        batch_shape = emitter.broadcast_shapes([left.shape[:-2], right.shape[:-2]])
        stacks = []
        for operand in left, right:
            batch = operand._replace(shape=operand.shape[:-2], strides=operand.strides[:-2])
            strides = emitter.broadcast_strides(batch, batch_shape, ValueError, message) + operand.strides[-2:]
            stacks.append(operand._replace(shape=batch_shape + operand.shape[-2:], strides=strides))
        row_count, column_count = left.shape[-2], right.shape[-1]
        result = emitter.allocate_array(dtype, batch_shape + [row_count] * has_rows + [column_count] * has_columns)
        stacks.append(emitter.reshape_array(result, [*batch_shape, row_count, column_count]))
        with emitter.iterate_shape(batch_shape) as indices:
            _multiply_matrices(emitter, *(emitter.index_array(stack, indices) for stack in stacks))
        return _return_result(emitter, result, [left, right])

    return types.Array(dtype, ndim, "C") if ndim else dtype, emit_code


def _make_product(a: types.Type, b: types.Type) -> Any:
    """The compiled function for ``a @ b``."""
    if not is_array_like(a, b) or _is_supported_by_numba(a, b):
        return compile_function(lambda a, b: a @ b, inline=True)  # An operand may be a sparse field.
    if not (get_ndim(a) and get_ndim(b)):
        raise errors.TypingError("a matrix product needs two arrays; multiply by a number with *")
    dtype = get_dtype(a, b)
    if max(get_ndim(a), get_ndim(b)) > 2 or not isinstance(dtype, types.Float | types.Complex):
        return _multiply_batches
    if _is_blas_operand(a, dtype):  # This keeps a transposed matrix from being copied.
        return compile_function(lambda a, b: a @ to_contiguous(b, dtype))
    if _is_blas_operand(b, dtype):
        return compile_function(lambda a, b: to_contiguous(a, dtype) @ b)
    return compile_function(lambda a, b: to_contiguous(a, dtype) @ to_contiguous(b, dtype))


def _is_supported_by_numba(a: types.Type, b: types.Type) -> bool:
    return isinstance(a, types.Array) and _is_blas_operand(a, a.dtype) and _is_blas_operand(b, a.dtype)


@register_override("operator.matmul")
def _select_operator(a, b):
    return _make_product(a, b) if is_array_like(a, b) and not _is_supported_by_numba(a, b) else None


@register_override("np.matmul")
def _select_matmul(a, b, /, out=None):
    return _make_product(a, b)


@register_override("np.dot", "ndarray.dot")
def _select_dot(a, b, out=None, *, flags=None):
    # Checked code stores through a temporary, since out may be one of the factors.
    if _is_supported_by_numba(a, b) and (is_none(out) or (not flags.checked and _is_blas_operand(out, a.dtype))):
        return None
    if is_array_like(a, b) and not (get_ndim(a) and get_ndim(b)):
        dtype = get_dtype(a, b)
        return lambda a, b: np.multiply(to_contiguous(a, dtype), to_contiguous(b, dtype))
    return None if is_array_like(b) and get_ndim(b) > 2 else _make_product(a, b)


@register_override("np.inner")
def _select_inner(a, b):
    if not (is_array_like(a, b) and get_ndim(a) and get_ndim(b) in (1, 2)):
        return None
    dtype = get_dtype(a, b)
    product = _make_product(a, types.Array(dtype, get_ndim(b), "C" if get_ndim(b) == 1 else "F"))
    return lambda a, b: product(a, to_contiguous(b, dtype).T)


def _parse_subscripts(subscripts: str, ndims: list[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand's axes and of the result's. The axes of an ellipsis get digits, from the right."""
    match = re.fullmatch(r"([a-zA-Z.,]*)(?:->([a-zA-Z.]*))?", subscripts.replace(" ", ""))
    terms = match[1].split(",") if match else []
    error = errors.TypingError(f"the subscripts {subscripts!r} don't fit operands with {ndims} dimensions")
    if not match or len(terms) != len(ndims):
        raise error

    def expand_ellipsis(term: str, count: int) -> list[str]:
        return list(term.replace("...", "".join(map(str, reversed(range(count)))), 1))

    counts = [ndim - len(term) + 3 if "..." in term else 0 for term, ndim in zip(terms, ndims, strict=True)]
    inputs, letters = [*map(expand_ellipsis, terms, counts)], [c for c in match[1] if c.isalpha()]
    implicit = "..." + "".join(sorted(c for c in letters if letters.count(c) == 1))
    output = expand_ellipsis(implicit if match[2] is None else match[2], max(counts))
    labels = {label for term in inputs for label in term}
    is_complete = {c for c in labels if c.isdigit()} <= set(output) <= labels and "." not in labels
    if [*map(len, inputs)] != ndims or not is_complete or len(set(output)) != len(output):
        raise error
    return inputs, output


@register_override("np.einsum")
def _select_einsum(subscripts, *operands, out=None, optimize=False):
    if not operands or not is_array_like(*operands):
        return None
    inputs, output = _parse_subscripts(get_constant(subscripts, "subscripts"), [*map(get_ndim, operands)])
    dtype = get_dtype(*operands)
    # The loops follow the axes of the operand with the most, so that it is read in order.
    labels = list(dict.fromkeys(label for term in sorted(inputs, key=len, reverse=True) for label in term))

    @define_intrinsic
    def contract_operands(_: Any, operands: Any) -> Any:
        def emit_code(emitter: Emitter, values: Any) -> Any:
            builder = emitter.builder
            arrays = [emitter.retain_array(*member, dtype) for member in emitter.unpack_members(operands, values)]
            extents = dict.fromkeys(labels, ONE)
            for term, array in zip(inputs, arrays, strict=True):
                for label, extent in zip(term, array.shape, strict=True):
                    extents[label] = builder.select(emitter.is_equal(extents[label], ONE), extent, extents[label])
            message = "the shapes of the operands of einsum don't match"
            all_strides = [
                emitter.broadcast_strides(array, [extents[label] for label in term], ValueError, message)
                for term, array in zip(inputs, arrays, strict=True)
            ]
            result = emitter.allocate_array(dtype, [extents[label] for label in output])
            emitter.clear_array(result)
            with emitter.iterate_shape([extents[label] for label in labels]) as position:
                indices = dict(zip(labels, position, strict=True))
                factors = [
                    emitter.load_element(array, emitter.get_offset([indices[label] for label in term], strides), dtype)
                    for term, array, strides in zip(inputs, arrays, all_strides, strict=True)
                ]
                product = functools.reduce(functools.partial(emitter.apply_ufunc, np.multiply, dtype), factors)
                _add_to_element(emitter, result, [indices[label] for label in output], product)
            return _return_result(emitter, result, arrays)

        return types.Array(dtype, len(output), "C") if output else dtype, emit_code

    return contract_operands
