"""The methods of `Debugger` that read the current state and the history."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from neurosim.core.graph.topology import RESERVED_CHARACTERS
from neurosim.core.model.storage import make_read_only_view
from neurosim.core.runtime.recording.recorder import RecordingSchedule
from neurosim.core.runtime.scheduler import Scheduler
from neurosim.core.runtime.state.comparison import find_differences
from neurosim.core.util.errors import BadValueError, InvalidTypeError, StateError
from neurosim.core.util.validation import validate_float, validate_int
from neurosim.debug.history.timeline import Timeline
from neurosim.debug.inspection.attribute_paths import get_attribute, set_attribute
from neurosim.debug.inspection.derived_values import DerivedValue, ReplayRecorder, build_derived_value
from neurosim.debug.inspection.divergence import Divergence, TimelineComparator
from neurosim.debug.inspection.formatting import Changes
from neurosim.debug.inspection.provenance import Origin, explain_input
from neurosim.debug.replay.page import write_replay
from neurosim.debug.replay.recording import record_for_page

if TYPE_CHECKING:
    import xarray


class Inspector:
    """Attaches a `Timeline` to a scheduler, and gives access to its fields and its history."""

    def __init__(self, sim: Scheduler, *, memory: int | None = None, every: int | None = None) -> None:
        if not isinstance(sim, Scheduler):
            raise InvalidTypeError(
                f"Debugger takes a Scheduler, as in Debugger(Scheduler(net)), not {type(sim).__name__}"
            )
        memory = None if memory is None else validate_int("memory", memory, 1)
        every = None if every is None else validate_int("every", every, 1)
        self.sim = sim
        self.timeline = sim.engine.driver = Timeline(sim.engine, memory, every)
        self._finalizer = weakref.finalize(self, _detach_timeline, self.timeline)
        self._quantities: dict[str, DerivedValue] = {}

    def close(self) -> None:
        """Stop recording history. Garbage collection of the debugger, or the end of its ``with`` block, does too."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def tick(self) -> int:
        """The number of ticks completed."""
        return self.sim.tick

    @property
    def span(self) -> tuple[int, int]:
        """The first tick that `goto` can reach, and the highest tick that has been run."""
        return self.timeline.get_span()

    @property
    def memory(self) -> int:
        """The estimated size of the history, in bytes."""
        return self.timeline.history.nbytes

    @property
    def changes(self) -> Changes:
        """The fields that the last step, run or jump changed, by path. Each has the values ``first`` and ``second``."""
        return Changes({change.path: change for change in find_differences(self.timeline.before, self.timeline.after)})

    def __getitem__(self, path: str) -> Any:
        """Return a live field, a component, a quantity's value, or a copy of all fields that a pattern matches."""
        if isinstance(path, str) and path in self._quantities:
            return self._quantities[path].compute_value(self.sim.engine.graph)[()]
        value = get_attribute(self.sim.engine, path)
        is_protected = self.timeline.is_checking_breakpoints and type(value) is np.ndarray
        return make_read_only_view(value) if is_protected else value

    def __setitem__(self, path: str, value: Any) -> None:
        """Assign to a field, or to all matches of a pattern. If the network rejects the value, nothing changes."""
        if self.timeline.is_checking_breakpoints:
            raise StateError(f"a breakpoint's condition can't set {path}, since a replay would miss it; stop first")
        with self.timeline.roll_back_on_error():
            set_attribute(self.sim.engine, path, value)

    def define(self, name: str, function: Callable[..., Any], *paths: str) -> None:
        """Define the quantity ``name = function(*fields)``, which can be read, watched and recorded like a field.

        Parameters
        ----------
        name : str
            Not "tick" or the name of a component, and without the characters of a path.
        function : callable
            Returns a number, or an array of constant shape. It is compiled if numba can compile it.
        *paths : str
            The fields to pass. A pattern passes its matches stacked, and a sparse matrix its stored entries.
        """
        is_valid = isinstance(name, str) and name and not RESERVED_CHARACTERS.search(name)
        if not is_valid or name in (*self.sim.network.nodes, "tick"):
            raise BadValueError(f"{name!r} can't name a quantity: it must not contain . * / \\, or be in use")
        self._quantities[name] = build_derived_value(function, paths, self.sim.engine.graph)

    @property
    def quantities(self) -> dict[str, DerivedValue]:
        """The quantities that `define` has created, by name."""
        return dict(self._quantities)

    def explain(self, path: str, index: int | tuple[int, ...] | None = None) -> Origin:
        """Decompose an input, as it was last summed, into the contributions of its connections.

        Parameters
        ----------
        path : str
            The path of an input, such as ``"a.u"``.
        index : int or tuple of int, optional
            One element of the input, for which the result shows the largest products of weight and source.
        """
        return explain_input(self.timeline, path, index)

    def trace(
        self, record: str | Iterable[str], start: int | None = None, stop: int | None = None, *, every: int = 1
    ) -> xarray.Dataset:
        """Record fields or quantities by replaying the history. The current state is restored afterwards.

        Parameters
        ----------
        record : str or iterable of str
            Paths, patterns or names of quantities.
        start, stop : int, optional
            The first and last tick. They default to `span`.
        every : int
            After the row of `start`, record only the ticks that are multiples of this.
        """
        with self.timeline.rewind_temporarily(start, stop) as (start, stop):
            schedule = RecordingSchedule(start, stop, every, None, True)
            recorder = ReplayRecorder(record, schedule, self.sim.engine, self._quantities, bounded=True)
            self.timeline.replay_until(stop, recorder)
            return recorder.to_dataset()

    def export(
        self,
        path: str | os.PathLike[str],
        record: str | Iterable[str] | None = None,
        start: int | None = None,
        stop: int | None = None,
        **options: Any,
    ) -> Path:
        """Write a replay page of the history, and return its path.

        Parameters
        ----------
        path : str or path-like
            The HTML file to write.
        record : str or iterable of str, optional
            Paths, patterns or names of quantities. The default is every output and quantity and, in a network of up to
            100 components, the other small fields that change.
        start, stop : int, optional
            The first and last tick. They default to `span`.
        **options
            Passed to `write_replay`.
        """
        trace = record_for_page(self.timeline, start, stop, record, self._quantities)
        return write_replay(path, self.sim.network, trace, **options)

    def diverge(
        self,
        other: Inspector | Scheduler,
        stop: int | None = None,
        *,
        fields: str | Iterable[str] | None = None,
        tolerance: float = 0.0,
    ) -> Divergence | None:
        """Find the first difference between this run and another, from the first tick that both histories hold.

        Both runs are left just after the stage that caused the difference. If there is none, they are left where they
        were, and the result is None.

        Parameters
        ----------
        other : Debugger or Scheduler
            The other run.
        stop : int, optional
            The last tick to compare. The default is the highest tick that both have run.
        fields : str or iterable of str, optional
            The paths or patterns to compare. The default is all state of the components.
        tolerance : float
            The largest absolute difference between floating-point values that is ignored.
        """
        if isinstance(other, Scheduler) and other.engine.driver is None:
            other = Inspector(other)
        if not isinstance(other, Inspector | Scheduler):
            raise BadValueError(f"diverge takes a Debugger or Scheduler of another network, not {type(other).__name__}")
        other_engine = other.engine if isinstance(other, Scheduler) else other.sim.engine
        if other_engine.driver is self.timeline:
            raise BadValueError("diverge takes a Debugger or Scheduler of another network, but other is this run")
        comparator = TimelineComparator(
            self.timeline,
            cast(Timeline, other_engine.driver) if isinstance(other, Scheduler) else other.timeline,
            [fields] if isinstance(fields, str) else fields,
            validate_float("tolerance", tolerance, 0),
        )
        return comparator.find_divergence(None if stop is None else validate_int("stop", stop))


def _detach_timeline(timeline: Timeline) -> None:
    if timeline.engine.driver is timeline:
        timeline.engine.driver = None
