# mypy: allow-untyped-defs
"""Random indices and permutations. Each algorithm is the one that NumPy selects, since it determines the stream."""

from typing import Any

import numpy as np
from numba import types
from numba.core import errors
from numba.np.random.generator_core import next_double

from neurosim.core.compiler.draws.arguments import get_element_type, is_none, is_scalar
from neurosim.core.compiler.draws.generator import define_function, define_generic, define_inline_function
from neurosim.core.compiler.draws.integers import draw_below
from neurosim.core.compiler.draws.native import bind_sampler

_sample_interval = bind_sampler("interval", types.uint64)


@define_function
def shuffle_sequence(bit_generator: Any, items: Any) -> None:
    for i in range(len(items) - 1, 0, -1):
        j = np.intp(_sample_interval(bit_generator, (np.uint64(i),)))
        items[i], items[j] = items[j], items[i]


@define_function
def draw_permutation(bit_generator: Any, length: int) -> Any:
    indices = _list_indices(length)
    shuffle_sequence(bit_generator, indices)
    return indices


@define_function
def _list_indices(length: int) -> Any:
    """``np.arange(length)``, which numba computes in floating point and compiles slowly."""
    indices = np.empty(length, np.int64)
    for i in range(length):
        indices[i] = i
    return indices


@define_function
def sum_compensated(values: Any) -> float:
    """Kahan's sum, with which NumPy validates probabilities."""
    total, compensation = 0.0, 0.0
    for value in values:
        term = value - compensation
        compensation = (total + term - total) - term
        total += term
    return total


@define_generic
def _convert_weights(p, population_size):
    """A validated copy of `p`, as float64."""

    def convert_weights(p, population_size):
        array = np.asarray(p)
        if array.ndim != 1 or array.size != population_size:
            raise ValueError("rng.choice: p must have one dimension, and one probability for each element of a")
        weights = np.empty(array.size)
        for i, weight in enumerate(array.flat):
            if not weight >= 0:
                raise ValueError("rng.choice: p must not contain negative values or NaN")
            weights[i] = weight
        if not abs(sum_compensated(weights) - 1) <= tolerance:
            raise ValueError("rng.choice: the probabilities p must sum to 1")
        return weights

    if is_scalar(p):
        raise errors.TypingError(f"rng.choice: p must be a sequence of probabilities, not {p}")
    is_single = get_element_type("rng.choice: p", p) == types.float32 and isinstance(p, types.Array)
    tolerance = float(np.sqrt(np.finfo(np.float32 if is_single else np.float64).eps))
    return convert_weights


@define_function
def _draw_weighted(bit_generator: Any, weights: Any, count: int) -> Any:
    cumulative, indices, total = np.empty(len(weights)), np.empty(count, np.int64), 0.0
    for i in range(len(weights)):
        total += weights[i]
        cumulative[i] = total
    for i in range(count):
        uniform, low, high = next_double(bit_generator), 0, len(weights) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if cumulative[middle] / total <= uniform else (low, middle)
        indices[i] = low
    return indices


@define_function
def _draw_weighted_distinct(bit_generator: Any, weights: Any, count: int) -> Any:
    """Draw as many indices as are missing, keep the new ones and zero their weights, until none is missing."""
    candidate_count = 0
    for weight in weights:
        candidate_count += weight > 0
    if candidate_count < count:
        raise ValueError("rng.choice: with replace=False, p must have at least size nonzero entries")
    indices, found_count = np.empty(count, np.int64), 0
    while found_count < count:
        for index in _draw_weighted(bit_generator, weights, count - found_count):
            if weights[index]:
                indices[found_count], weights[index] = index, 0.0
                found_count += 1
    return indices


@define_inline_function
def _draw_uniform(bit_generator: Any, population_size: int) -> np.int64:
    return np.int64(draw_below(bit_generator, np.uint64(population_size)))


@define_function
def _shuffle_tail(bit_generator: Any, indices: Any, count: int) -> None:
    for i in range(len(indices) - 1, len(indices) - 1 - count, -1):
        j = _draw_uniform(bit_generator, i + 1)
        indices[i], indices[j] = indices[j], indices[i]


@define_function
def _draw_uniform_distinct(bit_generator: Any, population_size: int, count: int, shuffle: bool) -> Any:
    """A partial shuffle for a large share of a large population, and otherwise Floyd's algorithm."""
    if population_size > 10_000 and count > population_size // (50 if shuffle else 20):
        population = _list_indices(population_size)
        _shuffle_tail(bit_generator, population, count)
        return population[population_size - count :].copy()
    # A hash set of index + 1, at most half full. numba's own set takes seconds to compile.
    indices, slots = np.empty(count, np.int64), np.zeros(2 * count + 1, np.int64)
    for i in range(count):
        limit = population_size - count + i
        for index in _draw_uniform(bit_generator, limit + 1), limit:  # No earlier draw can have given limit.
            slot = np.intp(np.uint64(index) * np.uint64(0x9E3779B97F4A7C15) % np.uint64(len(slots)))
            while slots[slot] and slots[slot] != index + 1:
                slot = (slot + 1) % len(slots)
            if not slots[slot]:
                indices[i], slots[slot] = index, index + 1
                break
    if shuffle:
        _shuffle_tail(bit_generator, indices, count)
    return indices


@define_inline_function
def _validate_count(population_size: int, count: int, replace: bool) -> None:
    if population_size <= 0 < count:
        raise ValueError("rng.choice: a must be a positive integer or a sequence that is not empty")
    if count > population_size and not replace:
        raise ValueError("rng.choice: with replace=False, size must not exceed the size of the population")


@define_generic
def draw_index(bit_generator, population_size, p):
    """The index of a single choice, on which ``replace`` and ``shuffle`` have no effect."""

    def draw_unweighted(bit_generator, population_size, p):
        _validate_count(population_size, 1, True)
        return _draw_uniform(bit_generator, population_size)

    def draw_weighted(bit_generator, population_size, p):
        return _draw_weighted(bit_generator, _convert_weights(p, population_size), 1)[0]

    return draw_unweighted if is_none(p) else draw_weighted


@define_generic
def draw_indices(bit_generator, population_size, count, replace, p, shuffle):
    """The flat array of the indices that ``choice`` selects."""

    def draw_unweighted(bit_generator, population_size, count, replace, p, shuffle):
        _validate_count(population_size, count, replace)
        if not replace:
            return _draw_uniform_distinct(bit_generator, population_size, count, bool(shuffle))
        indices = np.empty(count, np.int64)
        for i in range(count):
            indices[i] = _draw_uniform(bit_generator, population_size)
        return indices

    def draw_weighted(bit_generator, population_size, count, replace, p, shuffle):
        _validate_count(population_size, count, replace)
        weights = _convert_weights(p, population_size)
        if replace:
            return _draw_weighted(bit_generator, weights, count)
        return _draw_weighted_distinct(bit_generator, weights, count)

    return draw_unweighted if is_none(p) else draw_weighted
