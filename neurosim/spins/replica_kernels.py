"""The bookkeeping of `Spins`: detecting edits, restarting a replica, and copying the counters to the outputs."""

from typing import Any

import numpy as np

from neurosim.core.compiler import get_chunk_bounds, kernel
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.spins.bits import compute_overlaps_chunk
from neurosim.spins.dynamics import CACHE_VALID, CONVERGED, CYCLING, FLIPPED, FLIPS, POSITION, STREAM, SWEEPS
from neurosim.spins.state_kernels import pad_size
from neurosim.spins.sweep_sampling import skip_words


@kernel(checked=False)
def _reset_convergence(counters: Array, previous_x: Array, replica: int) -> None:
    if counters[replica, POSITION]:  # The random numbers of an abandoned sweep must not be drawn again.
        counters[replica, STREAM] = skip_words(counters[replica, STREAM], pad_size(previous_x.shape[1]))
    counters[replica, CONVERGED] = counters[replica, CYCLING] = 0
    counters[replica, CACHE_VALID] = counters[replica, POSITION] = 0
    for i in range(previous_x.shape[1]):
        previous_x[replica, i] = 0


@kernel(checked=False)
def detect_modified_rows(
    chunk_index: int, chunk_count: int, x: Array, x_after_step: Array, counters: Array, previous_x: Array
) -> None:
    """Validate one chunk of `x`, and reset the convergence of each row that was edited since the last step."""
    for replica in range(*get_chunk_bounds(chunk_index, chunk_count, len(x))):
        modified = invalid = np.int8(0)
        for i in range(x.shape[1]):
            modified = np.int8(modified | (x[replica, i] ^ x_after_step[replica, i]))
            invalid = np.int8(invalid | ((x[replica, i] + 1) & ~2))
        if invalid:
            raise BadValueError("each entry of Spins.x must be −1 or +1")
        if modified:
            _reset_convergence(counters, previous_x, replica)


def restart_replica(spins: Any, replica: int) -> None:
    """Clear the counts and flags of one replica of a `Spins`. Its state is kept, and its random stream continues."""
    spins.counters[replica, SWEEPS] = spins.counters[replica, FLIPS] = spins.sweeps[replica] = spins.flips[replica] = 0
    spins.converged[replica] = spins.cycling[replica] = spins.finished[replica] = False
    _reset_convergence(spins.counters, spins.previous_x, replica)


def write_outputs(chunk_index: int, chunk_count: int, spins: Any) -> None:
    """Write the overlaps, counts and flags of one chunk of the replicas of a `Spins`."""
    x, counters, patterns = spins.x, spins.counters, spins.energy_function.packed_patterns
    compute_overlaps_chunk(chunk_index, chunk_count, patterns, x, spins.overlaps, np.empty(0, np.int64))
    for replica in range(*get_chunk_bounds(chunk_index, chunk_count, len(x))):
        for i in range(x.shape[1]):
            spins.x_after_step[replica, i] = x[replica, i]
        counters[replica, CACHE_VALID] = True
        spins.converged[replica] = counters[replica, CONVERGED]
        spins.cycling[replica] = counters[replica, CYCLING]
        spins.sweeps[replica] = counters[replica, SWEEPS]
        spins.flips[replica] = counters[replica, FLIPS]
        spins.flipped[replica] = counters[replica, FLIPPED]
        schedule_ended = 0 < len(spins.schedule) <= spins.sweeps[replica]
        spins.finished[replica] = spins.converged[replica] | spins.cycling[replica] | schedule_ended
