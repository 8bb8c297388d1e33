"""The optional members through which built-in components take part in linking.

A component implements a protocol by defining its member. The functions here supply the default for all others. They
test with ``hasattr``, since ``isinstance`` with a protocol is too slow to call for every component of a large network.
"""

from typing import Protocol, cast

from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.model.component import Component, get_raw_fields

#: The bool field of a `TimeStepReceiver` that is true while it takes its time step from the scheduler.
FOLLOWS_DT_FIELD = "_follows_dt"


class ConnectionValidator(Protocol):
    def __validate_connections__(self, node: str, graph: FlatGraph) -> None:
        """Raise if the connections of this component, which is `node` in `graph`, are invalid."""


class LearnCheckProvider(Protocol):
    def __create_learn_checks__(self, graph: FlatGraph) -> list[Component]:
        """Return the ops to run before each call of this component's ``learn``."""


class DistinctTargetOwner(Protocol):
    #: Whether this component's `Fields` list a field once even if several paths lead to it.
    __has_distinct_targets__: bool


class TimeStepReceiver(Protocol):
    """A component with the field `FOLLOWS_DT_FIELD`."""

    def __set_dt__(self, dt: float) -> None:
        """Set ``dt`` without clearing that field, which an assignment would do."""


class EventReceiver(Protocol):
    #: The inputs that count events, and so would count a held value repeatedly.
    __event_inputs__: tuple[str, ...]


class DelayOwner(Protocol):
    #: Whether this component has internal delays that are measured in ticks.
    __has_delays__: bool


def validate_connections(component: Component, node: str, graph: FlatGraph) -> None:
    if hasattr(type(component), "__validate_connections__"):
        cast(ConnectionValidator, component).__validate_connections__(node, graph)


def create_learn_checks(component: Component, graph: FlatGraph) -> list[Component]:
    if hasattr(type(component), "__create_learn_checks__"):
        return cast(LearnCheckProvider, component).__create_learn_checks__(graph)
    return []


def has_distinct_targets(component: Component) -> bool:
    return (
        hasattr(component, "__has_distinct_targets__") and cast(DistinctTargetOwner, component).__has_distinct_targets__
    )


def is_time_step_receiver(component: Component) -> bool:
    return FOLLOWS_DT_FIELD in get_raw_fields(component)


def follows_scheduler_dt(component: Component) -> bool:
    return bool(get_raw_fields(component).get(FOLLOWS_DT_FIELD, False))


def set_dt(component: Component, dt: float) -> None:
    cast(TimeStepReceiver, component).__set_dt__(dt)


def get_event_inputs(component: Component) -> tuple[str, ...]:
    return cast(EventReceiver, component).__event_inputs__ if hasattr(type(component), "__event_inputs__") else ()


def has_delays(component: Component) -> bool:
    return hasattr(component, "__has_delays__") and cast(DelayOwner, component).__has_delays__
