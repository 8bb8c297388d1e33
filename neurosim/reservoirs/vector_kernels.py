"""Loops over one vector that the reservoir's kernels share. None checks its bounds."""

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.util.type_aliases import Array


@kernel(checked=False, inline=True)
def concatenate_into(first: Array, second: Array, result: Array) -> None:
    """result ← [first; second]."""
    for i in range(len(first)):
        result[i] = first[i]
    for i in range(len(second)):
        result[np.uintp(len(first) + i)] = second[i]


@kernel(checked=False, inline=True)
def add_vector(total: Array, addend: Array) -> None:
    """total[: len(addend)] += addend."""
    for i in range(len(addend)):
        total[i] += addend[i]


@kernel(checked=False)
def is_all_finite(x: Array) -> bool:
    is_finite = True
    for i in range(len(x)):
        is_finite &= x[i] - x[i] == 0
    return is_finite
