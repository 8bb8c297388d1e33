"""A tanh that the compiler can vectorise, unlike the C library's scalar function.

A Padé approximant gives tanh(h / 2ᵏ) as a ratio n/d, and k applications of the double-angle formula,
(n, d) ← (2nd, n² + d²), give tanh(h) with a single division. It is accurate to a few units in the last place.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from neurosim.core.compiler.intrinsics import fused_multiply_add


def _make_approximant(float_type: Any, limit: float, doubling_count: int) -> Any:
    one, max_magnitude, scale = float_type(1), float_type(limit), float_type(0.5**doubling_count)
    n1, n2, d1, d2 = float_type(1 / 9), float_type(1 / 945), float_type(4 / 9), float_type(1 / 63)

    def approximate_tanh(h):  # type: ignore[no-untyped-def]
        magnitude = abs(float_type(h))
        # A comparison, unlike min, propagates NaN.
        v = (max_magnitude if magnitude > max_magnitude else magnitude) * scale
        square = v * v
        n = v * fused_multiply_add(fused_multiply_add(n2, square, n1), square, one)
        d = fused_multiply_add(fused_multiply_add(d2, square, d1), square, one)
        for _ in range(doubling_count):
            n, d = (n + n) * d, fused_multiply_add(n, n, d * d)
        ratio = n / d
        return math.copysign(one if ratio > one else ratio, float_type(h))

    return approximate_tanh


def _compute_tanh(h: Any) -> Any:
    return np.tanh(h)


@overload(_compute_tanh, jit_options={"forceinline": True, "error_model": "numpy", "fastmath": False})
def _overload_tanh(h):  # type: ignore[no-untyped-def]
    if isinstance(h, types.Complex):
        return lambda h: np.tanh(h)
    return _make_approximant(np.float32, 10, 2) if h == types.float32 else _make_approximant(np.float64, 20, 4)


def tanh(h: Any) -> Any:
    return _compute_tanh(h)
