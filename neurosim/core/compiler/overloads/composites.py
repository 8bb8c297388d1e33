"""Library functions that are written in terms of others, and compiled as a step is."""

import numpy as np
from numba import types

from neurosim.core.compiler.arithmetic.kernels import get_common_dtype
from neurosim.core.compiler.arithmetic.scalar_types import FLOAT, Variant, get_variants, to_numba_type
from neurosim.core.compiler.declarations import Composite
from neurosim.core.compiler.overloads.array_types import (
    NUMBERS,
    get_constant,
    get_dtype,
    get_ndim,
    get_result_dtype,
    is_array_like,
    is_integer,
    is_integer_like,
    is_none,
    parse_dtype,
)
from neurosim.core.compiler.overloads.primitives import (
    allocate_array,
    normalize_axis,
    to_contiguous,
    to_vector,
    view_around_axis,
)
from neurosim.core.compiler.overloads.registry import register_override

# mypy: allow-untyped-defs


def _register_masked_ufunc(ufunc: np.ufunc) -> None:
    """``where=``, which keeps the elements of ``out`` where it is false."""

    def select_unary(x, /, out=None, *, where=None):
        if is_none(where) or is_none(out):
            return None

        def apply_ufunc(x, out, where):
            np.copyto(out, ufunc(x), where=where)
            return out

        return Composite(apply_ufunc)

    def select_binary(x, y, /, out=None, *, where=None):
        if is_none(where) or is_none(out):
            return None

        def apply_ufunc(x, y, out, where):
            np.copyto(out, ufunc(x, y), where=where)
            return out

        return Composite(apply_ufunc)

    register_override(f"np.{ufunc.__name__}")(select_unary if ufunc.nin == 1 else select_binary)


for _value in vars(np).values():
    if isinstance(_value, np.ufunc) and _value.nout == 1 and _value.signature is None:
        _register_masked_ufunc(_value)


@register_override("np.ndim")
def _select_ndim(a):
    ndim = get_ndim(a) if is_array_like(a) else None
    return None if ndim is None else lambda a: ndim


@register_override("np.arange")
def _select_arange(stop, /):
    """numba's version rejects some narrow integers."""
    return (lambda stop: np.arange(np.intp(stop))) if is_integer(stop) and stop.bitwidth < 64 else None


@register_override("np.linspace", variant_parameters=("start", "stop"))
def _select_linspace(start, stop, num=50, endpoint=True, *, dtype=None):
    if not all(isinstance(to_numba_type(t), types.Float | types.Integer) for t in (start, stop)) or not is_integer(num):
        return None
    common_dtype = get_common_dtype([*get_variants(start), *get_variants(stop), FLOAT])
    target = parse_dtype(dtype, Variant(common_dtype.name).machine_type)
    rounds_down = is_integer(target)

    def compute_points(start, stop, num, endpoint):
        result, first = allocate_array(num, target), np.float64(start)
        step = (np.float64(stop) - first) / max(num - int(endpoint), 1)
        for i in range(num):
            value = np.float64(stop) if endpoint and 0 < i == num - 1 else i * step + first
            result[i] = np.floor(value) if rounds_down else value
        return result

    return Composite(compute_points)


@register_override("np.putmask")
def _select_putmask(a, mask, values):
    def put_masked(a, mask, values):
        if mask.size != a.size:
            raise ValueError("mask and a must have the same size")
        positions, repeated = np.flatnonzero(mask), to_vector(values, a.dtype)
        if len(repeated):
            np.put(a, positions, repeated[positions % len(repeated)])

    return Composite(put_masked) if is_array_like(a, mask, values) else None


@register_override("np.delete")
def _select_delete(arr, obj, axis=None):
    is_index = is_integer_like(obj, 1) or (isinstance(obj, types.Array) and obj.dtype == types.boolean)
    if not (isinstance(arr, types.Array) and is_index and (is_integer(axis) or is_none(axis))):
        return None
    index_dtype = get_dtype(obj)

    def delete_elements(arr, obj, axis):
        is_kept = np.ones(arr.size if axis is None else arr.shape[normalize_axis(axis, arr.ndim)], np.bool_)
        is_kept[to_vector(obj, index_dtype)] = False
        return np.take(arr, np.flatnonzero(is_kept), axis)

    return Composite(delete_elements)


@register_override("np.trace", "ndarray.trace")
def _select_trace(a, offset=0):
    is_matrix = isinstance(a, types.Array) and a.ndim == 2
    return Composite(lambda a, offset: np.diagonal(a, offset).sum()) if is_matrix else None


@register_override("ndarray.searchsorted")
def _select_searchsorted(a, v, side="left"):
    constant = get_constant(side, "side")
    return Composite(lambda a, v: np.searchsorted(a, v, side=constant))


@register_override("np.tensordot")
def _select_tensordot(a, b, axes=2):
    if not is_array_like(a, b) or not is_integer(axes):
        return None
    count, a_ndim, b_ndim = get_constant(axes, "axes"), get_ndim(a), get_ndim(b)
    if not 0 <= count <= min(a_ndim, b_ndim) or a_ndim + b_ndim > 26:
        return None
    labels, start = "abcdefghijklmnopqrstuvwxyz"[: a_ndim + b_ndim - count], a_ndim - count
    subscripts = f"{labels[:a_ndim]},{labels[start:]}->{labels[:start]}{labels[a_ndim:]}"

    def contract_axes(a, b):
        if np.asarray(a).shape[start:] != np.asarray(b).shape[:count]:
            raise ValueError("the shapes in tensordot don't match")
        return np.einsum(subscripts, a, b)

    return Composite(contract_axes)


@register_override("np.polyval")
def _select_polyval(p, x):
    if not is_array_like(p, x) or get_ndim(p) != 1:
        return None
    dtype = get_dtype(p, x)

    def evaluate_polynomial(p, x):
        points = dtype(x)
        total = points * dtype(0)
        for coefficient in to_vector(p, dtype):
            total = total * points + coefficient
        return total

    return Composite(evaluate_polynomial)


@register_override("np.gradient")
def _select_gradient(f, spacing=1.0, /, *, axis=None):
    if not (is_array_like(f) and isinstance(spacing, NUMBERS) and (is_integer(axis) or get_ndim(f) == 1)):
        return None
    dtype = get_result_dtype(np.mean, get_dtype(f))

    def compute_gradient(f, spacing, axis):
        values = to_contiguous(f, dtype)
        result, index = allocate_array(values.shape, dtype), 0 if axis is None else normalize_axis(axis, values.ndim)
        sources, targets = view_around_axis(values, index), view_around_axis(result, index)
        last = values.shape[index] - 1
        if last < 1:
            raise ValueError("np.gradient needs at least two elements along the axis")
        for i in range(len(sources)):
            for k in range(last + 1):
                below, above = max(k - 1, 0), min(k + 1, last)
                for j in range(sources.shape[2]):
                    targets[i, k, j] = (sources[i, above, j] - sources[i, below, j]) / ((above - below) * spacing)
        return result

    return compute_gradient


@register_override("np.unique")
def _select_unique(ar, *, return_counts=False):
    if not get_constant(return_counts, "return_counts"):
        return None

    def count_unique(ar):
        ordered = np.sort(ar, axis=None)
        is_first = np.ones(len(ordered), np.bool_)
        is_first[1:] = (ordered[1:] != ordered[:-1]) & (ordered[:-1] == ordered[:-1])  # All NaNs count as one value.
        starts = np.flatnonzero(is_first)
        return ordered[starts], np.diff(np.append(starts, len(ordered)))

    return Composite(count_unique)
