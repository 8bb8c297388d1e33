"""Sweeps a batch of states from Python, without a scheduler. This is the fast path of `recall` and `energy`."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.compiler import choose_chunk_count, thread_count
from neurosim.core.model.binding import compiled
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.data.patterns import SPIN_DTYPE, to_spins
from neurosim.spins.dynamics import CONVERGED, COUNTER_COUNT, CYCLING, STREAM, ReplicaBatch, UpdateRule
from neurosim.spins.energy_function import EnergyFunction
from neurosim.spins.sweep_sampling import create_streams

#: The target duration of one compiled call. Ctrl-C is handled between calls.
_CALL_NANOSECONDS = 1e8
#: The typical number of sweeps until a cue converges.
_TYPICAL_SWEEP_COUNT = 3
_NO_FIELD = np.zeros((0, 0))


def to_state_rows(
    name: str, states: ArrayLike, model_shape: tuple[int, ...]
) -> tuple[Array, tuple[int, ...], tuple[int, ...]]:
    """Return `states` as new int8 rows, the shape of their batch axes, and their full shape."""
    spins, size = to_spins(name, states), math.prod(model_shape)
    for shape in model_shape, (size,):
        if spins.shape[-len(shape) :] == shape:
            return spins.reshape(-1, size), spins.shape[: -len(shape)], spins.shape
    expected = " or ".join(dict.fromkeys(map(str, [model_shape, (size,)])))
    raise BadValueError(f"{name} has shape {spins.shape}, but its last axes must have the model's shape, {expected}")


def relax_states(
    energy_function: EnergyFunction,
    rows: Array,
    rule: UpdateRule | None,
    max_sweeps: int,
    rng: np.random.Generator | None = None,
    *,
    return_states: bool = False,
) -> ReplicaBatch:
    """Sweep `rows` in place, with the methods that `Spins.step` calls. If `rule` is None, sweeps are synchronous."""
    count, size = rows.shape
    cache_size, cache_dtype = energy_function.get_cache_layout()
    counters = np.zeros((count, COUNTER_COUNT), np.int64)
    if rng is not None:
        counters[:, STREAM] = create_streams(count, rng)
    states = np.empty((count * return_states, size), SPIN_DTYPE)
    batch = ReplicaBatch(rows, counters, np.empty(count), _NO_FIELD, np.empty((0, cache_size), cache_dtype), states)

    # Under Metropolis every replica makes all the sweeps. Otherwise most converge after a few.
    is_thermal = rule is not None and rule.is_thermal
    sweep_nanoseconds = energy_function.estimate_sweep_nanoseconds(rule is None)
    replica_nanoseconds = sweep_nanoseconds * (
        1 + (max_sweeps if is_thermal else min(max_sweeps, _TYPICAL_SWEEP_COUNT))
    )
    rows_per_call = max(int(_CALL_NANOSECONDS / replica_nanoseconds), 8 * thread_count())
    active_rows = min(rows_per_call, count + 1) if is_thermal else 1
    sweeps_per_call = max(int(_CALL_NANOSECONDS / (sweep_nanoseconds * active_rows)), 8)

    run_sweeps: Any = compiled(energy_function.sweep_asynchronously if rule else energy_function.sweep_synchronously)
    for start in range(0, count, rows_per_call):
        row_slice = slice(start, start + rows_per_call)
        block = batch if rows_per_call >= count else ReplicaBatch(*(array[row_slice] for array in batch))
        rule_or_previous_x = rule or np.zeros(block.x.shape, np.int8)
        for completed in range(0, max(max_sweeps, 1), sweeps_per_call):
            if completed and block.counters[:, [CONVERGED, CYCLING]].any(axis=1).all():
                break
            chunk_count = choose_chunk_count(len(block.x), replica_nanoseconds)
            run_sweeps(chunk_count, block, rule_or_previous_x, min(sweeps_per_call, max_sweeps - completed), True)
    return batch
