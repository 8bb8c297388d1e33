"""The loop that sweeps each replica of a system over an energy function. `Spins.step` and `recall` both run it."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.compiler import get_chunk_bounds, kernel
from neurosim.core.model.storage import make_read_only_view
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import lookup_option, validate_finite_array
from neurosim.spins.state_kernels import (
    allocate_workspace,
    compute_dot_product,
    load_row,
    release_workspace,
    shift_states,
    store_row,
    store_widened_row,
)
from neurosim.spins.sweep_sampling import ORDERS, draw_sweep, skip_words

Dynamics = Literal["async", "sync", "metropolis"]
Order = Literal["random", "shuffled", "sequential"]
_DEFAULT_ORDERS = {"async": "shuffled", "sync": "sequential", "metropolis": "random"}
_NO_SCHEDULE = make_read_only_view(np.zeros(0))
#: The columns of a replica's counters. `Spins` documents those that are outputs. STREAM is the state of its random
#: stream, POSITION is the number of visits made in the current sweep, and CACHE_VALID says that its cache is current.
STREAM, POSITION, SWEEPS, FLIPS, FLIPPED, CONVERGED, CYCLING, CACHE_VALID, COUNTER_COUNT = range(9)


class UpdateRule(NamedTuple):
    """The parameters of single-spin updates. `schedule` has a temperature per sweep; `temperature` applies after it."""

    is_thermal: bool
    order: int
    schedule: Array
    temperature: float
    stop_after_flip: bool


class ReplicaBatch(NamedTuple):
    """Arrays with a row or an entry for each replica.

    Three are unused if they have no rows: `u`, an added field; `caches`, which persist between calls; and `states`,
    which receives the final spins in the public dtype.
    """

    x: Array
    counters: Array
    energy: Array
    u: Array
    caches: Array
    states: Array


def make_update_rule(dynamics: Dynamics, temperature: ArrayLike | None, order: Order | None) -> UpdateRule:
    """Validate the arguments and apply the defaults."""
    default_order, is_thermal = lookup_option("dynamics", dynamics, _DEFAULT_ORDERS), dynamics == "metropolis"
    if dynamics == "sync" and order:
        raise BadValueError(f"dynamics='sync' updates all spins at once, so order must be None, not {order!r}")
    if order == "random" and not is_thermal:
        raise BadValueError("order='random' may skip a spin, so it can't detect convergence; use 'shuffled'")
    if is_thermal == (temperature is None):
        raise BadValueError(
            "dynamics='metropolis' needs a temperature, and the other dynamics take none, "
            f"but dynamics={dynamics!r} and temperature={temperature!r}"
        )
    schedule, final_temperature = _NO_SCHEDULE, 0.0
    if temperature is not None:
        values = validate_finite_array("temperature", temperature, np.float64)
        if values.ndim > 1 or not values.size or values.min() < 0:
            raise BadValueError(
                f"temperature must be a number of at least 0, or a list of those with one per sweep, not {values}"
            )
        final_temperature = float(values.flat[-1])
        if values.ndim:
            schedule = make_read_only_view(np.array(values))
    order_code = lookup_option("order", order or default_order, ORDERS)
    return UpdateRule(is_thermal, order_code, schedule, final_temperature, False)


@kernel(checked=False, fastmath=True)
def _scale_bias(bias: Array, u: Array, replica: int, unit: float, out: Array) -> bool:
    """out ← (bias + u[replica]) / unit. Return whether any entry is nonzero."""
    has_bias = False
    for i in range(len(bias)):
        value = (bias[i] + u[replica, i] if len(u) else bias[i]) / unit
        rounded = np.rint(value)  # 0.3 / 0.1 is not exactly 3, and would break a tie with integer couplings.
        out[i] = rounded if abs(value - rounded) <= 1e-14 * abs(value) else value
        has_bias |= value != 0
    return has_bias


def sweep_chunk(
    chunk_index: int,
    chunk_count: int,
    energy_function: Any,
    batch: ReplicaBatch,
    previous_x: Array | None,
    rule: UpdateRule | None,
    sweep_count: int,
    hold: bool,
) -> None:
    """Make `sweep_count` sweeps of each replica in one chunk. With `hold`, stop once it converges or cycles.

    Synchronous sweeps need `previous_x`, the states one sweep ago, and the others need a `rule`. The branches of the
    argument that is None are not compiled. Each replica is updated in this chunk's own padded workspace.
    """
    x, counters, energy, u, caches, states = batch
    first, last = get_chunk_bounds(chunk_index, chunk_count, len(x))
    buffer, s, previous, updated, bias, thresholds, draws, sites, local_cache, scratch = allocate_workspace(
        x.shape[1], caches, energy_function.get_scratch_size()
    )
    has_bias = False
    for replica in range(first, last):
        cache = caches[replica] if len(caches) else local_cache
        load_row(x, replica, s)
        if previous_x is not None:
            load_row(previous_x, replica, previous)
        if replica == first or len(u):
            has_bias = _scale_bias(energy_function.bias, u, replica, energy_function.unit, bias)
        if not counters[replica, CACHE_VALID]:
            energy_function.fill_cache(s, cache, scratch)
        counters[replica, FLIPPED], flip_count = -1, 0
        for _ in range(sweep_count):
            if hold and counters[replica, CONVERGED] | counters[replica, CYCLING]:
                break
            if previous_x is not None:
                flip_count = energy_function.compute_synchronous_update(s, cache, bias, has_bias, updated)
                is_repeated = shift_states(previous, s, updated)
                counters[replica, CONVERGED] = flip_count == 0
                counters[replica, CYCLING] = is_repeated & (flip_count > 0)
                if flip_count:
                    energy_function.update_cache_after_flips(s, cache, previous, flip_count, scratch)
            if rule is not None:
                sweep_index, start = counters[replica, SWEEPS], max(counters[replica, POSITION], 0)
                temperature = rule.schedule[sweep_index] if 0 <= sweep_index < len(rule.schedule) else rule.temperature
                scaled_temperature = 0.5 * temperature / energy_function.unit if rule.is_thermal else 0.0
                draw_sweep(counters[replica, STREAM], rule.order, scaled_temperature, draws, sites, thresholds)
                sweep = sites, thresholds, scaled_temperature, rule.order, draws
                max_flips = 1 if rule.stop_after_flip else -1
                stop, flip_count = energy_function.visit_sites(s, cache, bias, sweep, start, max_flips)
                counters[replica, CONVERGED] = (not rule.is_thermal) & (flip_count + start == 0)
                if rule.stop_after_flip and flip_count:
                    counters[replica, POSITION], counters[replica, FLIPPED] = stop, sites[stop - 1]
                    counters[replica, FLIPS] += 1
                    break
                counters[replica, POSITION] = 0
                counters[replica, STREAM] = skip_words(counters[replica, STREAM], len(draws))
            counters[replica, FLIPS] += flip_count
            counters[replica, SWEEPS] += 1
        bias_energy = compute_dot_product(s, bias) if has_bias else 0
        energy[replica] = energy_function.unit * (energy_function.compute_energy(s, cache) - bias_energy)
        store_row(s, x, replica)
        if previous_x is not None:
            store_row(previous, previous_x, replica)
        if len(states):
            store_widened_row(s, states, replica)
    release_workspace(buffer)
