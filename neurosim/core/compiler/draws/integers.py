# mypy: allow-untyped-defs
"""``rng.integers``. It is inlined rather than called in NumPy, because a draw takes only a few instructions."""

from typing import Any

import numpy as np
from numba import types
from numba.core import errors
from numba.np.random.generator_core import next_uint32, next_uint64

from neurosim.core.compiler.draws.arguments import (
    broadcast_flat,
    broadcast_shapes,
    convert_parameter,
    get_element,
    get_element_type,
    get_result_shape,
    get_shape,
    is_none,
    is_scalar,
    resolve_dtype,
)
from neurosim.core.compiler.draws.generator import (
    define_function,
    define_generic,
    define_inline_function,
    define_method,
)

# The arithmetic is unsigned throughout, since mixing uint64 with a signed type would give floats.
_ZERO, _ONE, _HALF_WIDTH, _LOW_MASK = np.uint64(0), np.uint64(1), np.uint64(32), np.uint64(2**32 - 1)


@define_function
def _draw_wide(bit_generator: Any, count: np.uint64) -> np.uint64:
    """The upper half of a 128-bit product."""
    x = next_uint64(bit_generator)
    while x * count < (~count + _ONE) % count:
        x = next_uint64(bit_generator)
    middle = (x >> _HALF_WIDTH) * (count & _LOW_MASK) + (((x & _LOW_MASK) * (count & _LOW_MASK)) >> _HALF_WIDTH)
    carry = ((middle & _LOW_MASK) + (x & _LOW_MASK) * (count >> _HALF_WIDTH)) >> _HALF_WIDTH
    return (x >> _HALF_WIDTH) * (count >> _HALF_WIDTH) + (middle >> _HALF_WIDTH) + carry


@define_inline_function
def draw_below(bit_generator: Any, count: np.uint64) -> np.uint64:
    """Lemire's method (2019): scale a random word, and reject the few that would bias the result. 0 denotes 2⁶⁴."""
    if count <= _ONE:
        return _ZERO if count else np.uint64(next_uint64(bit_generator))
    if count > _LOW_MASK + _ONE:
        return _draw_wide(bit_generator, count)
    scaled = np.uint64(next_uint32(bit_generator)) * count
    while scaled & _LOW_MASK < count and scaled & _LOW_MASK < (_LOW_MASK + _ONE) % count:
        scaled = np.uint64(next_uint32(bit_generator)) * count
    return scaled >> _HALF_WIDTH


@define_inline_function
def _draw_buffered(bit_generator: Any, count: np.uint64, width: np.uint64, buffer: np.uint64) -> Any:
    """`draw_below` for a dtype of `width` bits, and the new `buffer`.

    NumPy splits a 32-bit word into several draws of a narrow dtype. `buffer` holds the unused bits below a leading 1.
    """
    if width >= _HALF_WIDTH or count == _ONE:
        return draw_below(bit_generator, count), buffer
    mask = (_ONE << width) - _ONE
    while True:
        if buffer == _ONE:
            buffer = np.uint64(next_uint32(bit_generator)) | (_ONE << _HALF_WIDTH)
        scaled = (buffer & mask) * count
        buffer >>= width
        if scaled & mask >= count or scaled & mask >= (mask + _ONE) % count:
            return scaled >> width, buffer


@define_generic
def _convert_bound(bound):
    def truncate_bound(bound):
        if not abs(bound) < 2.0**63:
            raise ValueError("rng.integers: low and high must be finite and fit in the dtype")
        return np.int64(bound)

    if bound == types.uint64:
        return lambda bound: bound
    return truncate_bound if isinstance(bound, types.Float) else lambda bound: np.int64(bound)


@define_inline_function
def _validate_range(low: Any, high: Any, dtype: Any, endpoint: bool) -> tuple[np.uint64, np.uint64]:
    """The first integer of the range, and how many it holds, both modulo 2⁶⁴."""
    start, stop = _convert_bound(low), _convert_bound(high)
    first, last = np.uint64(start), np.uint64(stop) - np.uint64(not endpoint)
    signs_fit = (dtype(first) < 0) == (start < 0) and (dtype(last) < 0) == (stop < 0 if endpoint else stop <= 0)
    bits_fit = np.uint64(dtype(first)) == first and np.uint64(dtype(last)) == last
    if not (signs_fit and bits_fit) or dtype(first) > dtype(last):
        raise ValueError("rng.integers: the range from low to high is empty, or does not fit in the dtype")
    return first, last - first + _ONE


@define_method("integers")
def _select_integers(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
    def draw_from_zero(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
        return rng.integers(0, low, size, result_type, endpoint)

    def draw_scalar(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
        first, count = _validate_range(convert_parameter(low), convert_parameter(high), result_type, endpoint)
        return result_type(first + _draw_buffered(rng.bit_generator, count, width, _ONE)[0])

    def draw_array(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
        lows, highs = convert_parameter(low), convert_parameter(high)
        result = np.empty(get_result_shape(broadcast_shapes(get_shape(lows), get_shape(highs)), size), result_type)
        flat_lows, flat_highs = broadcast_flat(lows, result.shape), broadcast_flat(highs, result.shape)
        samples, bit_generator, buffer = result.ravel(), rng.bit_generator, _ONE
        for i in range(len(samples)):  # An error must not advance the generator.
            _validate_range(get_element(flat_lows, i), get_element(flat_highs, i), result_type, endpoint)
        for i in range(len(samples)):
            first, count = _validate_range(get_element(flat_lows, i), get_element(flat_highs, i), result_type, endpoint)
            offset, buffer = _draw_buffered(bit_generator, count, width, buffer)
            samples[i] = result_type(first + offset)
        return result

    result_type = resolve_dtype(dtype)
    if not isinstance(result_type, types.Integer | types.Boolean):
        raise errors.TypingError(f"rng.integers: dtype must be an integer type or bool, not {result_type}")
    width = np.uint64(getattr(result_type, "bitwidth", 1))
    if is_none(high):
        return draw_from_zero
    get_element_type("rng.integers: low", low)
    get_element_type("rng.integers: high", high)
    return draw_scalar if is_scalar(low) and is_scalar(high) and is_none(size) else draw_array
