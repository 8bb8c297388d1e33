"""SciPy's convolutions of matrices, with which lattice models sum over neighbourhoods."""

from typing import Any

import numpy as np
from numba import types
from numba.core import errors

from neurosim.core.compiler.declarations import Composite
from neurosim.core.compiler.overloads.array_types import get_constant, get_dtype, get_ndim, is_array_like, is_integer
from neurosim.core.compiler.overloads.primitives import to_contiguous
from neurosim.core.compiler.overloads.registry import compile_function, register_override

# mypy: allow-untyped-defs

_FLOAT64 = types.float64
#: For each boundary of SciPy's convolutions, the mode of `np.pad`.
_SIGNAL_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
_IMAGE_BOUNDARIES = {
    "constant": "constant",
    "wrap": "wrap",
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
}


def _correlate_valid(padded, weights):
    """The sums of products of `weights` with each window that fits in the matrix `padded`."""
    row_count, column_count = padded.shape[0] - weights.shape[0] + 1, padded.shape[1] - weights.shape[1] + 1
    result = np.zeros((max(row_count, 0), max(column_count, 0)), weights.dtype)
    for i in range(len(result)):
        target = result[i]
        for p in range(weights.shape[0]):
            for q in range(weights.shape[1]):
                weight, source = weights[p, q], padded[i + p, q:]
                for j in range(column_count):
                    target[j] += weight * source[j]
    return result


def _get_pad_mode(boundary: types.Type, name: str, modes: dict[str, str]) -> Any:
    if get_constant(boundary, name) not in modes:
        raise errors.TypingError(f"{name} must be one of {', '.join(modes)} in compiled code")
    return modes[boundary.literal_value]


def _are_real_matrices(*operands: types.Type) -> bool:
    are_matrices = is_array_like(*operands) and all(get_ndim(operand) == 2 for operand in operands)
    return are_matrices and not isinstance(get_dtype(*operands), types.Complex)


@register_override("scipy.signal.convolve2d")
def _select_convolve2d(in1, in2, mode="full", boundary="fill", fillvalue=0):
    if not _are_real_matrices(in1, in2) or get_constant(mode, "mode") not in ("full", "same"):
        return None
    pad_mode, is_full = _get_pad_mode(boundary, "boundary", _SIGNAL_BOUNDARIES), mode.literal_value == "full"
    dtype, correlate_valid = get_dtype(in1, in2), compile_function(_correlate_valid)
    accumulator_dtype = dtype if is_integer(dtype) else _FLOAT64

    def convolve_matrices(in1, in2, fillvalue):
        weights = to_contiguous(to_contiguous(in2, accumulator_dtype)[::-1, ::-1], accumulator_dtype)
        p, q = weights.shape
        widths = ((p - 1, p - 1), (q - 1, q - 1)) if is_full else ((p // 2, (p - 1) // 2), (q // 2, (q - 1) // 2))
        padded = np.pad(to_contiguous(in1, accumulator_dtype), widths, pad_mode, constant_values=fillvalue)
        return to_contiguous(correlate_valid(padded, weights), dtype)

    return Composite(convolve_matrices)


def _register_image_filter(name: str, is_flipped: bool) -> None:
    @register_override(f"scipy.ndimage.{name}")
    def select_function(input, weights, *, mode="reflect", cval=0.0):
        if not _are_real_matrices(input, weights):
            return None
        pad_mode, dtype = _get_pad_mode(mode, "mode", _IMAGE_BOUNDARIES), get_dtype(input)
        correlate_valid, step = compile_function(_correlate_valid), -1 if is_flipped else 1

        def apply_filter(input, weights, cval):
            factors = to_contiguous(to_contiguous(weights, _FLOAT64)[::step, ::step], _FLOAT64)
            p, q = factors.shape
            top, left = (p - is_flipped) // 2, (q - is_flipped) // 2
            widths = (top, p - 1 - top), (left, q - 1 - left)
            padded = np.pad(to_contiguous(input, _FLOAT64), widths, pad_mode, constant_values=cval)
            return to_contiguous(correlate_valid(padded, factors), dtype)

        return Composite(apply_filter)


_register_image_filter("convolve", is_flipped=True)
_register_image_filter("correlate", is_flipped=False)
