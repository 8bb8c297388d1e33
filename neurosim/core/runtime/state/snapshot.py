"""The state of a whole simulation at one tick, in memory."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from neurosim.core.graph.connection import Connection
from neurosim.core.link.plan import Stage
from neurosim.core.numerics.time_grid import TimeGrid
from neurosim.core.runtime.state.component_state import ComponentState, InitialState
from neurosim.core.util.type_aliases import Array


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Snapshot:
    """A copy of all state of a simulation, apart from its topology. It can be restored any number of times.

    Attributes
    ----------
    tick
        The number of ticks completed.
    states
        The state of each component and named connection, by name.
    history
        For each output with a delayed connection, its past values, latest first. Shape (delay, ...).
    done
        The stages that have run, if the snapshot was taken inside a tick.
    order
        For a random order: the generator's state, and the permutation of the current tick.
    beginning
        The initial state, which `Scheduler.reset` restores.
    wiring
        The connections at that tick. Values delivered by a connection that has since been removed are not restored.
    grid
        The simulated time of each tick up to `tick`.
    """

    tick: int
    states: Mapping[str, ComponentState]
    history: dict[str, Array]
    done: frozenset[Stage]
    order: tuple[Mapping[str, Any], Array] | None
    beginning: InitialState
    wiring: Sequence[Connection] = ()
    grid: TimeGrid | None = None

    def __repr__(self) -> str:
        return f"Snapshot of {len(self.states)} components at tick {self.tick}"
