"""Finds the length of a tick, on which the scheduler and every component with a ``dt`` must agree."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.graph.connection_index import get_node_name
from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.link import hooks
from neurosim.core.link.input_signals import InputSignal
from neurosim.core.model import storage
from neurosim.core.model.annotations import Range, Role
from neurosim.core.model.assignment import is_assigned_by_step
from neurosim.core.model.component import Component, get_raw_fields, iter_subcomponents
from neurosim.core.model.constraints import Interval
from neurosim.core.numerics.time_grid import TimeGrid
from neurosim.core.ops.timing import DEFAULT_DT, Timing
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.introspection import is_built_in_module

#: Loose enough for a dt in float32 to agree with the same number in float64.
_RELATIVE_TOLERANCE = 1e-6


class _FixedDt(Interval):
    """Only an assignment from Python notifies the scheduler of a new dt, so any other change is an error."""

    def check_values(self, label: str) -> None:
        try:
            super().check_values(label)
        except BadValueError:
            raise BadValueError(
                f"{label}dt was changed from {self.limits.low} in place or by a step, which bypasses the scheduler. "
                "Assign it between steps instead."
            ) from None


def _read_dt(owner: Component) -> float | None:
    """Return ``owner.dt`` if it is one positive number, NaN for other numbers, and None if it is no numeric setting."""
    if type(owner).__schema__.roles.get("dt") in (Role.INPUT, Role.OUTPUT):
        return None
    values = storage.to_numeric_array(getattr(owner, "dt", None), allow_sequences=False)
    if values is None or values.dtype.kind not in "iuf" or not values.size:
        return None
    is_single_step = 0 < values.flat[0] < math.inf and (values == values.flat[0]).all()
    return float(values.flat[0]) if is_single_step else math.nan


class _Setting(NamedTuple):
    """The ``dt`` of a component or sub-component at `path`, which steps once in `every` ticks."""

    path: str
    owner: Component
    every: int
    dt: float
    is_variable: bool

    @property
    def follows_scheduler(self) -> bool:
        return hooks.follows_scheduler_dt(self.owner)

    @property
    def tick_length(self) -> float:
        return self.dt if self.every == 1 else float(f"{self.dt / self.every:.15g}")  # 0.3 / 3 must give 0.1.

    def __str__(self) -> str:
        details = f" (dt={self.dt:g}, every={self.every})" if self.every > 1 else ""
        return f"{self.tick_length:g} for {self.path}{details}"


def _iter_settings(graph: FlatGraph) -> Iterator[_Setting]:
    for node, member in graph.members.items():
        subcomponents, enclosing_prefixes = list(iter_subcomponents(member.component, f"{node}.")), tuple[str, ...]()
        for prefix, subcomponent in subcomponents:
            if ("dt" in get_raw_fields(subcomponent) or hasattr(type(subcomponent), "dt")) and (
                dt := _read_dt(subcomponent)
            ) is not None:
                is_variable = math.isnan(dt) or any(
                    is_assigned_by_step(type(other), "dt") for _, other in subcomponents
                )
                setting = _Setting(prefix[:-1], subcomponent, member.every, dt, is_variable)
                # A component with a dt of its own may step its sub-components at any finer one.
                if setting.follows_scheduler or not prefix.startswith(enclosing_prefixes):
                    yield setting
                enclosing_prefixes += (prefix,)


def check_fed_events(graph: FlatGraph, path: str, signal: InputSignal, start_tick: int) -> None:
    """Raise if `signal` has a spike in a tick that its component skips, since that row would never be read."""
    node, component, field = signal.port
    if (every := graph.members[node].every) > 1 and field in hooks.get_event_inputs(component):
        ticks = start_tick + np.flatnonzero(signal.rows.any(axis=1))
        if not signal.is_constant and len(skipped := ticks[ticks % every != 0]):
            raise BadValueError(
                f"inputs[{path!r}] has a spike in tick {skipped[0]}, which {node} skips because of every={every}. "
                "Connect a SpikeSource instead."
            )


class TimeStep:
    """The time step of one linked network. The constructor sets ``dt`` in the components that follow the scheduler.

    Attributes
    ----------
    grid
        The new value for `Timing.grid`.
    constraints
        For `RangeChecks`: each user's ``dt`` field must keep its value.
    properties
        The owner and the value of each ``dt`` that is a property.
    settings
        The ``dt`` of every component that has one.
    """

    def __init__(
        self, graph: FlatGraph, timing: Timing, tick: int, is_mid_tick: bool, previous: "TimeStep | None"
    ) -> None:
        self._graph, self._timing, self.settings = graph, timing, list(_iter_settings(graph))
        self._tick, self._is_mid_tick = tick, is_mid_tick
        self._built_in_settings = [setting for setting in self.settings if hooks.is_time_step_receiver(setting.owner)]
        try:
            self._check_event_inputs()
            self._check_event_order()
            self.grid = self._resolve_grid(previous)
            timing.is_strict = True
        except BadValueError as error:
            if timing.is_strict:
                raise
            message = f"This checkpoint of version 0.1.0 continues without a time axis, because {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            self.grid = None
        for setting in self._built_in_settings:
            if setting.follows_scheduler and self.grid:
                hooks.set_dt(setting.owner, self.grid.dt * setting.every)
        fixed_settings = [setting for setting in self.settings if not setting.is_variable]
        self._values = [
            (setting.owner, _read_dt(setting.owner), setting.follows_scheduler) for setting in fixed_settings
        ]
        self.properties = [
            (s.owner, s.dt) for s in fixed_settings if isinstance(getattr(type(s.owner), "dt", None), property)
        ]
        self.constraints = [
            (f"{setting.path}.", _FixedDt(setting.owner, "dt", Range(dt, dt)))
            for setting, (_, dt, _) in zip(fixed_settings, self._values, strict=True)
            if dt
            and type(get_raw_fields(setting.owner).get("dt")) is np.ndarray
            and not is_built_in_module(type(setting.owner).__module__)
        ]

    def has_changed_property(self) -> bool:
        """Whether a ``dt`` that is a property, and so can change without an assignment, has changed."""
        return any(_read_dt(owner) != dt for owner, dt in self.properties)

    def has_changed(self) -> bool:
        """Whether any ``dt`` has changed, as it may after a snapshot was restored."""
        return any(
            (_read_dt(owner), hooks.follows_scheduler_dt(owner)) != (dt, follows_scheduler)
            for owner, dt, follows_scheduler in self._values
        )

    def _resolve_grid(self, previous: "TimeStep | None") -> TimeGrid | None:
        old_grid, dt = self._timing.grid, self._find_common_dt()
        if dt is None and any(setting.is_variable for setting in self.settings):
            return None
        if old_grid is None or not (self._tick or self._is_mid_tick):
            dt = DEFAULT_DT if dt is None and self._built_in_settings else dt
            return None if dt is None else TimeGrid.create_uniform(dt)
        if dt is None or math.isclose(dt, old_grid.dt, rel_tol=_RELATIVE_TOLERANCE):
            return old_grid  # Removing the component that set the time step doesn't change it.
        if reason := self._find_change_conflict(previous):
            raise BadValueError(f"dt can't change from {old_grid.dt:g} to {dt:g} at tick {self._tick}: {reason}")
        return old_grid.change_dt(self._tick, dt)

    def _find_common_dt(self) -> float | None:
        """Return the tick length set by the scheduler or by components with an explicit dt. Raise if they disagree."""
        dt, source = self._timing.requested_dt, f"{self._timing.requested_dt} for the scheduler"
        for setting in self.settings:
            if setting.is_variable:
                if dt is not None or not all(other.is_variable for other in self.settings):
                    raise BadValueError(
                        f"{setting.path}.dt is not one constant, positive number, so it contradicts the time step of "
                        "the rest of the network. If it isn't the length of its step, rename the field."
                    )
            elif setting.follows_scheduler:
                continue
            elif dt is None:
                dt, source = setting.tick_length, str(setting)
            elif not math.isclose(dt, setting.tick_length, rel_tol=_RELATIVE_TOLERANCE):
                raise BadValueError(
                    f"a tick lasts {source} but {setting}. Give them the same dt, or add the slower one with every=. "
                    "A field named dt that isn't the length of its component's step needs another name."
                )
        return dt

    def _find_change_conflict(self, previous: "TimeStep | None") -> str | None:
        """Return the reason why changing the time step now would shift a spike, or None."""
        previous_ids = {id(setting.owner) for setting in previous.settings} if previous else set()
        explicit_settings = [setting for setting in self.settings if not setting.follows_scheduler]
        if (
            previous
            and explicit_settings
            and self._built_in_settings
            and not any(id(setting.owner) in previous_ids for setting in explicit_settings)
        ):
            return (
                f"a tick lasts {explicit_settings[0]}, which was added to a running network. Adjust its dt or every=."
            )
        for setting in self._built_in_settings:
            if self._is_mid_tick or self._tick % setting.every:
                return f"{setting.path} is in the middle of a step of {setting.every} ticks. Change dt between steps."
        delay_owners = [
            f"the connection from {connection.source}"
            for connection in self._graph.connections
            if connection.delay and self._graph.is_event(connection.source)
        ]
        for node, member in self._graph.members.items():
            delay_owners += (
                node for _, subcomponent in iter_subcomponents(member.component) if hooks.has_delays(subcomponent)
            )
        return f"the delay of {delay_owners[0]} counts ticks, so its duration would change." if delay_owners else None

    def _check_event_order(self) -> None:
        """A reader that precedes its source in only one of two consecutive ticks repeats or misses an event."""
        graph = self._graph
        for connection in (c for c in graph.connections if not c.delay) if graph.is_random_order else ():
            source, target = connection.source, connection.target
            node, _, field = target.rpartition(".")
            member = graph.members[node]
            if graph.is_event(source) or field in hooks.get_event_inputs(member.component):
                if not (graph.is_late(target) or (node == get_node_name(source) and member.every == 1)):
                    raise BadValueError(
                        f"{source} feeds {target} without a delay, so order='random' would repeat or miss its events. "
                        f"Use connect({source!r}, {target!r}, delay=1), or a fixed order."
                    )

    def _check_event_inputs(self) -> None:
        members: Any = self._graph.members
        for node, member in members.items():
            for name in hooks.get_event_inputs(member.component):
                for connection in self._graph.incoming.get(f"{node}.{name}", ()):
                    every = members[get_node_name(connection.source)].every
                    if every != member.every and not self._graph.is_event(connection.source):
                        raise BadValueError(
                            f"{connection.source} (every={every}) feeds {node}.{name} (every={member.every}), which "
                            "would repeat or miss its spikes. Annotate that output ns.Event, or use the same every=."
                        )
