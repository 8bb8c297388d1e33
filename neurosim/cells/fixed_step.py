"""Base classes of the components whose step has a duration."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.model.annotations import Constant, Positive
from neurosim.core.model.assignment import interpreted_step
from neurosim.core.model.component import Component, get_raw_fields, invalidate_binding
from neurosim.core.numerics.time_grid import TimeGrid
from neurosim.core.ops.timing import DEFAULT_DT
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.validation import validate_float


class FixedStepComponent(Component):
    """A component whose step lasts `dt` ms. With ``dt=None`` it follows the scheduler, which then sets the field."""

    dt: Positive

    if not TYPE_CHECKING:

        def __setattr__(self, name, value):
            if name != "dt" or interpreted_step.is_active:
                return super().__setattr__(name, value)
            if follows_scheduler := value is None:
                self.__set_dt__(float(get_raw_fields(self).get("dt", DEFAULT_DT)))
            else:
                self.__set_dt__(validate_float("dt", value, 0, exclude_low=True))
            if follows_scheduler != getattr(self, "_follows_dt", None):
                self._follows_dt = follows_scheduler
                invalidate_binding(self)
            return None

    def __set_dt__(self, dt: float) -> None:
        """Set `dt`. Unlike an assignment, this doesn't change whether the component follows the scheduler."""
        if get_raw_fields(self).get("dt", dt) != dt:
            self._convert_state(dt)
        super().__setattr__("dt", dt)

    def _convert_state(self, dt: float) -> None:
        """Called before `dt` is replaced, to convert the fields that count steps so that their durations stay equal."""


class StepCounter(FixedStepComponent):
    """A component that counts its steps in `now`, and can convert each to a time even if `dt` has changed."""

    _segments: Constant

    def __init__(self, dt: float | None) -> None:
        self.dt, self.now = dt, 0
        self._segments, self._has_segments = np.zeros((0, 3)), False

    def reset(self) -> None:
        self.now, self._has_segments = 0, False

    def _get_grid(self) -> TimeGrid:
        return TimeGrid.from_rows(self._segments) if self._has_segments else TimeGrid.create_uniform(self.dt)

    def _convert_state(self, dt: float) -> None:
        if self.now:
            self._segments = np.array(self._get_grid().change_dt(self.now, dt).segments)
            self._has_segments = True


class InputArgumentComponent(FixedStepComponent):
    """A component whose constructor can set the input `_argument_port`, which a connection must not then overwrite."""

    _argument_port: ClassVar[str]
    _has_input_argument: bool

    def __validate_connections__(self, node: str, graph: FlatGraph) -> None:
        name = self._argument_port
        if self._has_input_argument and (connections := graph.incoming.get(f"{node}.{name}")):
            if len(nonzero := (values := get_raw_fields(self)[name])[values != 0]):
                raise BadValueError(
                    f"{node} was created with {name}={nonzero[0]:g}, but {name} is an input, so the connection from "
                    f"{connections[0].source} would replace that value. Omit {name}=; to add a constant to the "
                    "connection, connect a ConstantSource too."
                )
            # The argument has been set to 0, so from here on the input holds the sum of its connections.
            self._has_input_argument = False
