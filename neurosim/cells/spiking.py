"""Functions that the spiking components share. Times are in ms, rates in Hz and potentials in mV."""

from typing import Any

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array

#: The dtype of an input that takes spikes. It holds counts exactly, and conversion to it from any dtype vectorises.
SPIKE_DTYPE = np.float32
_BLOCK_SIZE = 32


def get_cell_count(name: str, port: Any) -> int:
    """The number of cells in a port, which must be a vector."""
    if np.ndim(port) != 1:
        raise BadValueError(f"{name} must have one value per cell, but has shape {np.shape(port)}")
    return len(port)


def validate_per_cell(name: str, value: Any, size: int) -> Any:
    """`value`, which must be a number or have a value per cell."""
    if np.shape(value) not in ((), (size,)):
        raise BadValueError(f"{name} has shape {np.shape(value)}, but must be a number or have shape {(size,)}")
    return value


@kernel(checked=False, inline=True)
def get_cell_value(parameter: Any, i: int) -> Any:
    """Cell i's value of a parameter that is a number, or has a value per cell."""
    if isinstance(parameter, (int, float, np.float32)):
        return parameter
    return parameter[i]


@kernel(checked=False)
def list_spikes(spikes: Array, cells: Array) -> int:
    """Write the indices of nonzero `spikes` to the start of `cells`, which is at least as long. Returns their count."""
    count, full_blocks_end = 0, len(spikes) - len(spikes) % _BLOCK_SIZE
    for start in range(0, len(spikes), _BLOCK_SIZE):
        if start < full_blocks_end:  # Most blocks have no spike, which one SIMD comparison detects.
            is_silent = True
            for i in range(_BLOCK_SIZE):
                is_silent &= spikes[np.uintp(start + i)] == 0
            if is_silent:
                continue
        for i in range(np.uintp(start), np.uintp(min(start + _BLOCK_SIZE, len(spikes)))):
            cells[np.uintp(count)] = i
            count += spikes[i] != 0
    return count
