"""The implementation of `Reservoir.run`: one series, in chunks of rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.reservoirs.packed_matmul import borrow_flat, project_inputs
from neurosim.reservoirs.validation import check_divergence, iter_chunks, validate_series
from neurosim.reservoirs.vector_kernels import concatenate_into, is_all_finite

#: With at least this many inputs and rows, a dense W_in is multiplied by all rows of a chunk at once.
_MIN_PROJECTION_SIZE = 32


def validate_inputs(reservoir: Any, u: ArrayLike) -> Array:
    if (x := reservoir.x).ndim != 1:
        raise BadValueError(
            f"run takes one series, but x has a batch axis, with shape {x.shape}. Use scan or a Scheduler."
        )
    return validate_series("u", u, x.dtype, len(reservoir.u))


def run_rows(reservoir: Any, u: Array, states: Array, is_projected: bool) -> bool:
    """Fill `states`, which hold W_in u on entry if `is_projected`, and return whether they are finite."""
    flat_u, flat_states, size = borrow_flat(u), borrow_flat(states), len(reservoir.x)
    input_count = 0 if is_projected else u.shape[1]
    for t in range(len(u)):
        state, inputs = flat_states[t * size : (t + 1) * size], flat_u[t * input_count : (t + 1) * input_count]
        reservoir.update_state(reservoir.x, inputs, reservoir.feedback, reservoir.drive, state[: size * is_projected])
        for i in range(size):
            state[i] = reservoir.x[i]
    concatenate_into(reservoir.x, u[-1], reservoir.features)
    return is_all_finite(reservoir.x)  # The leak term keeps a non-finite value in x, so the last state suffices.


def run_series(reservoir: Any, compiled_run_rows: Callable[..., bool], u: ArrayLike) -> Array:
    rows, x = validate_inputs(reservoir, u), reservoir.x
    check_available_memory("the array of all states", len(rows) * x.nbytes, "Pass fewer rows of u per call.")
    states = np.empty((len(rows), len(x)), x.dtype)
    if is_projected := min(rows.shape) >= _MIN_PROJECTION_SIZE and reservoir.packed_input_weights.panels.size > 0:
        reservoir.prepare()
    for chunk in iter_chunks(len(rows), len(x)):
        chunk_inputs, chunk_states = np.array(rows[chunk], order="C"), states[chunk]
        if is_projected:
            project_inputs(reservoir.packed_input_weights.panels, chunk_inputs, chunk_states)
        if not compiled_run_rows(chunk_inputs, chunk_states, is_projected):
            check_divergence("x", chunk_states, chunk.start)
    return states
