"""A scheduler's time step and time axis."""

import dataclasses

from neurosim.core.numerics.time_grid import TimeGrid

#: The length of a tick when built-in components need one and nothing sets it.
DEFAULT_DT = 0.1


@dataclasses.dataclass
class Timing:
    """
    Attributes
    ----------
    requested_dt
        The argument of ``Scheduler(dt=)``.
    grid
        The time of each tick so far, or None if neither the scheduler nor a component has a time step.
    is_strict
        False for a checkpoint of version 0.1.0, which must still run if its time steps contradict each other.
    """

    requested_dt: float | None = None
    grid: TimeGrid | None = None
    is_strict: bool = True
