"""Patterns of ±1 to store, and cues to recall them from."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array, Seed, Shape
from neurosim.core.util.validation import (
    spawn_generator,
    validate_finite_array,
    validate_float,
    validate_int,
    validate_shape,
)
from neurosim.data.patterns import SPIN_DTYPE, convert_mask_to_spins, to_spins

_BLOCK_SIZE = 2**20


def _sample_signs(shape: tuple[int, ...], probability: float, rng: np.random.Generator) -> Array:
    """Draw int8 ±1, with +1 at `probability`. It draws in blocks, since the floats take eight times the memory."""
    check_available_memory(f"patterns of shape {shape}", 5 * math.prod(shape), "Reduce count or size.")
    is_positive = np.empty(math.prod(shape), bool)
    for start in range(0, len(is_positive), _BLOCK_SIZE):
        block = is_positive[start : start + _BLOCK_SIZE]
        np.less(rng.random(len(block)), probability, out=block)
    return convert_mask_to_spins(is_positive).reshape(shape)


def random_patterns(
    count: int, size: Shape, *, activity: float = 0.5, dtype: DTypeLike = SPIN_DTYPE, rng: Seed = None
) -> Array:
    """Draw patterns of shape (count, *size) with independent spins: P(xᵢ = +1) = activity.

    Parameters
    ----------
    count
        The number of patterns.
    size
        The number of spins, or the shape of one pattern.
    activity
        A probability.
    dtype
        A signed integer or floating-point dtype. Dot products of int8 patterns overflow.
    rng
        A seed or a NumPy generator.
    """
    if np.dtype(dtype).kind not in "if":
        raise BadValueError(f"dtype must be a signed integer or floating-point type, not {np.dtype(dtype)}")
    shape = (validate_int("count", count), *validate_shape("size", size))
    spins = _sample_signs(shape, validate_float("activity", activity, 0, 1), spawn_generator(rng))
    return spins.astype(dtype, copy=False)


def corrupt(patterns: ArrayLike, q: float, *, rng: Seed = None) -> Array:
    """Return a copy that keeps each spin with probability q and otherwise flips it. The expected overlap is 2q − 1.

    Parameters
    ----------
    patterns
        ±1, 0/1 or booleans, of any shape.
    q
        A probability.
    rng
        A seed or a NumPy generator.
    """
    spins = to_spins("patterns", patterns)
    # A separate stream: with the seed that generated the patterns, the same draws would flip only their −1s.
    (generator,) = spawn_generator(rng).spawn(1)
    spins *= _sample_signs(spins.shape, validate_float("q", q, 0, 1), generator)
    return spins.astype(SPIN_DTYPE)


def correlated_patterns(count: int, size: Shape, overlap: float, *, rng: Seed = None) -> Array:
    """Draw corrupted copies of one random parent, with q = (1 + √overlap)/2. The result has shape (count, *size).

    Parameters
    ----------
    count
        The number of patterns.
    size
        The number of spins, or the shape of one pattern.
    overlap
        The expected overlap of any two patterns, from 0 to 1.
    rng
        A seed or a NumPy generator.
    """
    shape, generator = (validate_int("count", count), *validate_shape("size", size)), spawn_generator(rng)
    keep_probability = (1 + math.sqrt(validate_float("overlap", overlap, 0, 1))) / 2
    parent = _sample_signs(shape[1:], 0.5, generator)
    return (parent * _sample_signs(shape, keep_probability, generator)).astype(SPIN_DTYPE)


def overlap(a: ArrayLike, b: ArrayLike) -> Any:
    """a·b/N along the last axis.

    Parameters
    ----------
    a, b
        States of shape (..., N), whose leading axes broadcast.
    """
    first, second = to_spins("a", a), to_spins("b", b)
    if first.shape[-1] != second.shape[-1] or any(
        m != n and 1 not in (m, n) for m, n in zip(first.shape[::-1], second.shape[::-1], strict=False)
    ):
        raise BadValueError(
            f"a has shape {first.shape} and b has shape {second.shape}, but their last axes must be equal "
            "and the others must broadcast"
        )
    return (first * second).mean(axis=-1)


def prototypes(patterns: ArrayLike, labels: ArrayLike) -> Array:
    """For each distinct label in ascending order, +1 where a strict majority of its patterns have +1, and else −1.

    Parameters
    ----------
    patterns
        States of shape (count, ...).
    labels
        Shape (count,).
    """
    spins, classes = to_spins("patterns", patterns), np.asarray(labels)
    if classes.dtype.kind == "f":
        validate_finite_array("labels", classes)
    if classes.shape != spins.shape[:1] or not classes.size:
        raise BadValueError(
            f"labels must have one entry for each of the {len(spins)} patterns, not shape {classes.shape}"
        )
    has_majority = np.array([spins[classes == label].sum(axis=0) > 0 for label in np.unique(classes)])
    return convert_mask_to_spins(has_majority).astype(SPIN_DTYPE)
