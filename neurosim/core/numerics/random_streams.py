"""Counter-based random numbers: SplitMix64 (Steele, Lea and Flood, 2014).

A stream is a 64-bit key, and its word i is a hash of key + i·γ. No state is carried from one word to the next, so a
loop of draws vectorises, and threads can share a stream.
"""

import numpy as np

from neurosim.core.compiler import kernel

#: γ = 2⁶⁴ / φ, rounded to an odd integer.
GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


@kernel(checked=False, inline=True)
def advance_stream(key: int, word_count: int) -> np.uint64:
    """The key of the stream that starts at word `word_count` of this one."""
    return np.uint64(key) + np.uint64(word_count) * GOLDEN_GAMMA


@kernel(checked=False, inline=True)
def get_random_word(key: int, index: int) -> np.uint64:
    z = advance_stream(key, index)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))
