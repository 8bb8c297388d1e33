"""Scratch memory for kernels."""

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.util.type_aliases import Array

CACHE_LINE_BYTES = 64


@kernel(checked=False)
def allocate_aligned(count: int, example: Array) -> Array:
    """An uninitialised array of the dtype of `example`. It starts on a cache line, so that no SIMD load spans two."""
    buffer = np.empty(count + CACHE_LINE_BYTES // example.itemsize, example.dtype)
    start = -np.intp(buffer.ctypes.data) % CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + count]
