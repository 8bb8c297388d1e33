"""Components that emit spikes, at random or at given times."""

from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from neurosim.cells.fixed_step import InputArgumentComponent, StepCounter
from neurosim.cells.spiking import get_cell_count, validate_per_cell
from neurosim.core.compiler import kernel
from neurosim.core.model.annotations import Constant, Event, Input, Range
from neurosim.core.model.component import get_raw_fields
from neurosim.core.numerics.time_grid import round_to_ticks
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import (
    check_shape,
    spawn_generator,
    validate_finite_array,
    validate_float,
    validate_int,
)

#: The 53 bits of one random float give four indices into a table of the inverse distribution function.
_INDEX_BITS = 13
_BIN_COUNT = 2**_INDEX_BITS
#: The table entry of a bin that contains a step of the distribution function.
_AMBIGUOUS_BIN = 255
#: The table is rebuilt in each step, which is faster only from this number of cells, and for these means per step.
_TABLE_MIN_CELLS, _TABLE_MIN_MEAN, _TABLE_MAX_MEAN = 256, 0.2, 100.0
_MAX_MEAN = 1e9
_DEFAULT_RATE = 10.0


@kernel(checked=False)
def _draw_by_table(rng: np.random.Generator, mean: float, counts: Array) -> None:
    """Inverse transform sampling. It is exact, because a second draw resolves a bin that contains a step."""
    table, cumulative = np.full(_BIN_COUNT, _AMBIGUOUS_BIN, np.uint8), np.ones(_AMBIGUOUS_BIN)
    probability, previous = np.exp(-mean), 0.0
    for k in range(_AMBIGUOUS_BIN - 1):
        cumulative[k] = previous + probability
        table[int(np.ceil(previous * _BIN_COUNT)) : int(cumulative[k] * _BIN_COUNT)] = k
        previous, probability = cumulative[k], probability * mean / (k + 1)
        if k > mean and probability < 1e-17:
            break
    for start in range(0, len(counts), 4):
        bits = np.int64(rng.random() * 2.0**53)
        for lane in range(4):
            index = (bits >> (lane * _INDEX_BITS)) & (_BIN_COUNT - 1)
            count = np.int64(table[index])
            if count == _AMBIGUOUS_BIN:
                quantile, count = (index + rng.random()) / _BIN_COUNT, np.int64(0)
                while cumulative[count] < quantile:
                    count += 1
            if start + lane < len(counts):
                counts[np.uintp(start + lane)] = count


@kernel(checked=False)
def _draw_by_thinning(rng: np.random.Generator, rates: Array, max_rate: float, mean: float, counts: Array) -> None:
    """Draw candidates at `max_rate`, with `mean` per cell, and accept each with probability rate / max_rate."""
    for i in range(len(counts)):
        counts[i] = 0
    position = rng.standard_exponential() / mean
    while position < len(counts):
        cell = np.uintp(position)
        counts[cell] += rates[cell] == max_rate or rng.random() * max_rate < rates[cell]
        position += rng.standard_exponential() / mean


@kernel(checked=False, fastmath=True)
def _summarise_rates(rates: Array) -> tuple[float, float, float]:
    """The minimum, maximum and sum. Non-negative floats are ordered like their bits, whose comparison vectorises."""
    bits, low, high, total = rates.view(np.int64), np.int64(2**63 - 1), np.int64(0), 0.0
    for i in range(len(rates)):
        rate_bits = np.int64(bits[i] if rates[i] else 0)
        low, high, total = min(low, rate_bits), max(high, rate_bits), total + rates[i]
    return np.int64(low).view(np.float64), np.int64(high).view(np.float64), total


@kernel(checked=False)
def _draw_counts(rng: np.random.Generator, rates: Array, seconds: float, counts: Array) -> None:
    low, max_rate, total = _summarise_rates(rates)
    mean = max_rate * seconds
    if not (low >= 0 and mean <= _MAX_MEAN):
        raise ValueError("PoissonSource.rate must be at least 0, and give at most 1e9 spikes a step")
    if low == max_rate and len(rates) >= _TABLE_MIN_CELLS and _TABLE_MIN_MEAN <= mean <= _TABLE_MAX_MEAN:
        _draw_by_table(rng, mean, counts)
    elif mean <= 10 and mean <= 0.3 + 2.25 * total * seconds / len(rates):  # Few candidates are rejected.
        _draw_by_thinning(rng, rates, max_rate, mean, counts)
    else:
        _draw_by_intervals(rng, rates, seconds, counts)


@kernel(checked=False)
def _draw_by_intervals(rng: np.random.Generator, rates: Array, seconds: float, counts: Array) -> None:
    """One Poisson process of rate 1 covers consecutive intervals of the cells' means, which takes a draw per spike."""
    gap = rng.standard_exponential()
    for i in range(len(rates)):
        mean, count = rates[i] * seconds, 0
        if mean > 10:
            count = rng.poisson(mean)
        else:
            gap -= mean
            while gap < 0:
                gap += rng.standard_exponential()
                count += 1
        counts[i] = count


class PoissonSource(InputArgumentComponent):
    """spikes ← independent Poisson counts with mean rate · dt.

    A count may exceed 1, so one cell of rate n·ν is exactly equivalent to n cells of rate ν.

    Parameters
    ----------
    size
        The number of cells.
    rate
        In Hz: a number or an array of shape (size,), by default 10. To connect the input ``rate``, omit this argument.
    dt
        The time step in ms. By default it follows the scheduler.
    """

    rate: Input
    spikes: Event
    _argument_port = "rate"

    def __init__(
        self, size: int = 1, *, rate: ArrayLike | None = None, dt: float | None = None, rng: Seed = None
    ) -> None:
        self._has_input_argument, rate = rate is not None, _DEFAULT_RATE if rate is None else rate
        self.spikes = np.zeros(validate_int("size", size, 1), np.int32)
        rates = validate_per_cell("rate", validate_finite_array("rate", rate, float), len(self.spikes))
        self.rate = np.zeros(len(self.spikes)) + rates
        self.dt, self.rng = dt, spawn_generator(rng)
        for extreme in self.rate.min(), self.rate.max():
            validate_float("rate", extreme, 0, 1000 * _MAX_MEAN / self.dt)

    def prepare(self) -> None:
        check_shape("rate", self.rate, (validate_int("size", get_cell_count("spikes", self.spikes), 1),))
        if self.rate.dtype != np.float64:
            raise BadValueError(f"rate must be float64, not {self.rate.dtype}")

    def step(self) -> None:
        _draw_counts(self.rng, self.rate, self.dt / 1000, self.spikes)


class SpikeSource(StepCounter):
    """Cell ``cells[k]`` spikes at ``times[k]`` ms, rounded to the nearest step. Its first step is at time 0.

    Spikes of one cell in the same step are summed. `reset` restarts the time at 0.

    Parameters
    ----------
    size
        The number of cells.
    cells, times
        Arrays of shape (spikes,), in any order. `cells` may be one index for all spikes.
    dt
        The time step in ms. By default it follows the scheduler.
    """

    cells: Constant
    times: Annotated[Constant, Range(0)]
    _uniform_ticks: Constant
    _segmented_ticks: Constant
    spikes: Event

    def __init__(self, size: int, cells: ArrayLike, times: ArrayLike, *, dt: float | None = None) -> None:
        super().__init__(dt)
        self.spikes = np.zeros(validate_int("size", size, 1), np.int32)
        times = np.atleast_1d(validate_finite_array("times", times, float))
        if times.ndim != 1 or np.shape(cells) not in ((), times.shape):
            raise BadValueError(
                f"cells and times must have one shape (spikes,), not {np.shape(cells)} and {times.shape}"
            )
        validate_float("a spike's time", times.min(initial=0), 0)
        order = np.argsort(times, kind="stable")
        self.cells = np.broadcast_to(validate_finite_array("cells", cells, np.int64), times.shape)[order]
        self.times = times[order]
        self._uniform_ticks = self._segmented_ticks = np.zeros(0, np.int64)
        self.prepare()

    @property
    def ticks(self) -> Array:
        """The index of the step in which each spike occurs."""
        return self._segmented_ticks if self._has_segments else self._uniform_ticks

    def prepare(self) -> None:
        size = get_cell_count("spikes", self.spikes)
        check_shape("cells", self.cells, (get_cell_count("times", self.times),))
        if len(out_of_range := self.cells[(self.cells < 0) | (self.cells >= size)]):
            raise BadValueError(f"cells has {out_of_range[0]}, but the {size} cells are numbered from 0")
        if (np.diff(self.times) < 0).any():
            raise BadValueError("times must be in ascending order")
        # A compiled reset() returns to the uniform grid, so both arrays of ticks must be up to date.
        if not np.array_equal(ticks := round_to_ticks(self.times, self.dt), self._uniform_ticks):
            self._uniform_ticks = ticks
        if self._has_segments:
            if not np.array_equal(ticks := self._get_grid().to_ticks(self.times), self._segmented_ticks):
                self._segmented_ticks = ticks

    def __set_dt__(self, dt: float) -> None:
        has_changed = get_raw_fields(self).get("dt", dt) != dt
        super().__set_dt__(dt)
        if has_changed:
            self.prepare()

    def reset(self) -> None:
        super().reset()
        self.spikes[:] = 0

    def step(self) -> None:
        self.spikes[:] = 0
        ticks = self.ticks
        k = np.searchsorted(ticks, self.now)
        while k < len(ticks) and ticks[k] == self.now:
            self.spikes[self.cells[k]] += 1
            k += 1
        self.now += 1
