"""Conversion between times and ticks, for a time step that may change during a run."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_finite_array, validate_float

#: In ticks. It is far above the rounding error of time / dt, and far below any difference that a model intends.
_TIE_TOLERANCE = 1e-6


def count_ticks(time: Any, dt: Any) -> Any:
    """`round_to_ticks` with a float result and no validation, so that a compiled step can call it."""
    return np.floor(time / dt + (0.5 + _TIE_TOLERANCE))


def round_to_ticks(time: ArrayLike, dt: float) -> Any:
    """Convert a time to the nearest integer number of ticks: ⌊time / dt + ½⌋.

    A time halfway between two ticks, to within 10⁻⁶ of a tick, rounds up, whatever the rounding error of the division:
    with ``dt=0.1``, 0.15, 0.25 and 0.35 give 2, 3 and 4.

    Parameters
    ----------
    time : float or array_like, any shape
        Finite times, in the unit of `dt`.
    dt : float
        The length of a tick, greater than 0.

    Returns
    -------
    int or ndarray of int64
        The tick counts: an int for a scalar `time`, and otherwise an array of its shape.

    Raises
    ------
    ValueError
        If `time` is not finite, `dt` is not positive and finite, or a count exceeds 2⁶² in magnitude.
    """
    with np.errstate(over="ignore"):
        ticks = count_ticks(validate_finite_array("time", time, float), validate_float("dt", dt, 0, exclude_low=True))
    if (max_ticks := np.abs(ticks).max(initial=0)) > 2**62:
        raise BadValueError(f"time is {max_ticks:g} ticks of dt={dt}, which exceeds the limit of 2**62 ticks")
    return ticks.astype(np.int64) if np.ndim(ticks) else int(ticks)


@dataclasses.dataclass(frozen=True)
class TimeGrid:
    """The time at which each tick starts.

    Attributes
    ----------
    segments
        (first tick, its time, dt) for each span of ticks with one time step, in ascending order from tick 0.
    """

    segments: tuple[tuple[int, float, float], ...]

    @classmethod
    def create_uniform(cls, dt: float) -> TimeGrid:
        return cls(((0, 0.0, dt),))

    @classmethod
    def from_rows(cls, rows: Any) -> TimeGrid:
        return cls(
            tuple((int(tick), float(time), validate_float("dt", dt, 0, exclude_low=True)) for tick, time, dt in rows)
        )

    @property
    def dt(self) -> float:
        """The latest time step."""
        return self.segments[-1][2]

    def change_dt(self, tick: int, dt: float) -> TimeGrid:
        """The grid that equals this one up to `tick`, and has the step `dt` from there on."""
        earlier_segments = tuple(segment for segment in self.segments if segment[0] < tick)
        if earlier_segments and earlier_segments[-1][2] == dt:
            return TimeGrid(earlier_segments)
        return TimeGrid((*earlier_segments, (tick, float(self.to_times(tick)), dt)))

    def _select_segments(self, column: int, values: ArrayLike) -> Array:
        """(first tick, first time, dt) of the segment of each value, which is a tick if `column` is 0, else a time."""
        table = np.array(self.segments).T
        if len(self.segments) == 1:
            return table[:, 0]
        return table[:, np.maximum(np.searchsorted(table[column], values, "right") - 1, 0)]

    def to_times(self, ticks: Any) -> Any:
        first_tick, first_time, dt = self._select_segments(0, ticks)
        return first_time + (ticks - first_tick) * dt

    def to_ticks(self, times: Any) -> Any:
        """The nearest tick to each time, by the rule of `round_to_ticks`."""
        first_tick, first_time, dt = self._select_segments(1, times)
        return first_tick.astype(np.int64) + round_to_ticks((times - first_time) / dt, 1.0)
