"""The random numbers of a sweep, drawn all at once so that the loops vectorise.

They come from a counter-based stream (`neurosim.core.numerics.random_streams`). They depend only on the counter, so a
sweep that stopped after one flip can be redrawn.
"""

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.numerics.random_streams import advance_stream, get_random_word
from neurosim.core.util.type_aliases import Array
from neurosim.spins.state_kernels import UINT64, reinterpret_array

RANDOM, SHUFFLED, SEQUENTIAL = range(3)
ORDERS = {"random": RANDOM, "shuffled": SHUFFLED, "sequential": SEQUENTIAL}
_float32 = np.float32


def create_streams(count: int, rng: np.random.Generator) -> Array:
    return np.asarray(rng.bit_generator.random_raw(count)).view(np.int64)


@kernel(checked=False)
def skip_words(stream: int, word_count: int) -> int:
    return int(np.int64(advance_stream(stream, word_count)))


@kernel(checked=False)
def _fill_random_words(stream: int, half_words: Array) -> None:
    words = reinterpret_array(half_words, 0, len(half_words) // 2, UINT64)
    for k in range(len(words)):
        words[k] = get_random_word(stream, k)


@kernel(checked=False, fastmath=True, inline=True)
def _to_exponential(word: np.uint32) -> np.float32:
    """−ln u for u = (word + ½) / 2³², within 2e-6. The library's logarithm would not vectorise."""
    bits = _float32((_float32(word) + _float32(0.5)) * _float32(2.0**-32)).view(np.int32)
    exponent = np.int32(np.int32(bits - 0x3F3504F3) >> 23)  # Leaves a mantissa between √½ and √2.
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    t = (mantissa - _float32(1)) / (mantissa + _float32(1))
    square = t * t
    series = t * (_float32(2) + square * (_float32(2 / 3) + square * (_float32(2 / 5) + square * _float32(2 / 7))))
    return -(_float32(exponent) * _float32(0.6931471805599453) + series)


@kernel(checked=False, fastmath=True)
def draw_sweep(
    stream: int, order: int, scaled_temperature: float, half_words: Array, sites: Array, thresholds: Array
) -> None:
    """Draw the `sites` to visit, and for each visit an acceptance threshold of scaled_temperature · Exp(1).

    It consumes len(half_words) words of the stream. `half_words` is uint32 scratch. Its length is even, equal to that
    of `thresholds`, and at least that of `sites`.
    """
    n = len(sites)
    if order != SEQUENTIAL:
        _fill_random_words(stream, half_words)
    if order == RANDOM:
        for k in range(n):
            sites[k] = (np.uint64(half_words[k]) * np.uint64(n)) >> np.uint64(32)
    elif order == SHUFFLED:
        for k in range(n):
            j = (np.uint64(half_words[k]) * np.uint64(k + 1)) >> np.uint64(32)
            sites[k] = sites[j]
            sites[j] = k
    else:
        for k in range(n):
            sites[k] = k
    if scaled_temperature > 0:
        _fill_random_words(skip_words(stream, len(half_words) // 2), half_words)
        for k in range(len(half_words)):
            thresholds[k] = scaled_temperature * _to_exponential(half_words[k])
    else:
        for k in range(n):
            thresholds[k] = 0


@kernel(checked=False, inline=True)
def accepts_flip(cost: float, threshold: float, scaled_temperature: float, tie_tolerance: float) -> bool:
    """The Metropolis rule for cost = ΔH/2 and threshold = (T/2) · Exp(1). At T = 0 it is the sign rule.

    A flip of zero cost is accepted with probability ½, and never at T = 0. If it were always accepted, free spins would
    flip in lockstep and the chain would not reach its Boltzmann distribution.
    """
    return (cost < threshold) & ((abs(cost) > tie_tolerance) | (threshold > scaled_temperature * 0.6931471805599453))
