"""The gradient norm, and the SGD and Adam updates, parallelised over the stripes of a flat parameter."""

import numpy as np

from neurosim.core.compiler import cast_like, kernel, spread
from neurosim.core.util.type_aliases import Array
from neurosim.layers.kernels.row_partitioned_matmul import STRIPE_SIZE, choose_striped_chunk_count, get_stripe_offsets

#: A moment that decays below this becomes zero, since subnormal numbers are slow on many processors.
_FLUSH_THRESHOLD = 1e-36


@kernel(checked=False, fastmath=True)
def _sum_squares_chunk(chunk_index: int, chunk_count: int, values: Array, sums: Array) -> None:
    for offset in get_stripe_offsets(chunk_index, chunk_count, 0, len(values)):
        total = 0.0
        for i in range(np.uintp(offset), np.uintp(min(offset + STRIPE_SIZE, len(values)))):
            total += np.float64(values[i]) ** 2
        sums[offset // STRIPE_SIZE] = total


@kernel(checked=False)
def sum_squares(values: Array) -> float:
    chunk_count = choose_striped_chunk_count(len(values))
    sums = np.empty(-(-len(values) // STRIPE_SIZE))
    spread(_sum_squares_chunk, chunk_count, chunk_count, values, sums)
    return sums.sum()


@kernel(checked=False, inline=True)
def _flush_to_zero(moment: float) -> float:
    return cast_like(moment, 0.0) if abs(moment) < cast_like(moment, _FLUSH_THRESHOLD) else moment


@kernel(checked=False)
def _apply_sgd_chunk(
    chunk_index: int, chunk_count: int, p: Array, g: Array, v: Array, hyperparameters: tuple[float, ...]
) -> None:
    rate, scale, decay, momentum = hyperparameters
    eta = cast_like(p, rate)
    s = cast_like(p, scale)
    gamma = cast_like(p, decay)
    mu = cast_like(p, momentum)
    for offset in get_stripe_offsets(chunk_index, chunk_count, 0, len(p)):
        for i in range(np.uintp(offset), np.uintp(min(offset + STRIPE_SIZE, len(p)))):
            v[i] = _flush_to_zero(mu * v[i] + s * g[i] + gamma * p[i])
            p[i] -= eta * v[i]


@kernel(checked=False)
def _apply_adam_chunk(
    chunk_index: int, chunk_count: int, p: Array, g: Array, m: Array, v: Array, hyperparameters: tuple[float, ...]
) -> None:
    rate, scale, decay, beta1, beta2, epsilon, update_count = hyperparameters
    square_correction = np.sqrt(1 - beta2**update_count)
    eta = cast_like(p, rate * square_correction / (1 - beta1**update_count))
    scaled_epsilon = cast_like(p, epsilon * square_correction)
    s = cast_like(p, scale)
    decay_step = cast_like(p, rate * decay)
    mean_gain = cast_like(p, 1 - beta1)
    square_gain = cast_like(p, 1 - beta2)
    for offset in get_stripe_offsets(chunk_index, chunk_count, 0, len(p)):
        for i in range(np.uintp(offset), np.uintp(min(offset + STRIPE_SIZE, len(p)))):
            scaled_gradient = s * g[i]
            m[i] = _flush_to_zero(m[i] + mean_gain * (scaled_gradient - m[i]))
            v[i] = _flush_to_zero(v[i] + square_gain * (scaled_gradient * scaled_gradient - v[i]))
            p[i] -= eta * m[i] / (np.sqrt(v[i]) + scaled_epsilon) + decay_step * p[i]


@kernel(checked=False)
def apply_sgd(p: Array, g: Array, v: Array, hyperparameters: tuple[float, ...]) -> None:
    chunk_count = choose_striped_chunk_count(len(p))
    spread(_apply_sgd_chunk, chunk_count, chunk_count, p, g, v, hyperparameters)


@kernel(checked=False)
def apply_adam(p: Array, g: Array, m: Array, v: Array, hyperparameters: tuple[float, ...]) -> None:
    chunk_count = choose_striped_chunk_count(len(p))
    spread(_apply_adam_chunk, chunk_count, chunk_count, p, g, m, v, hyperparameters)
