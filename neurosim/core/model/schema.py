"""The declarations of a component's class: its annotations, and the options of its class statement."""

import dataclasses
from typing import ClassVar, Protocol

from neurosim.core.compiler import CompileFlags
from neurosim.core.model.annotations import Range, Role, Transient, get_annotation_tags, get_weights_name
from neurosim.core.util.errors import BadValueError

#: The methods of a component that a tick calls, in order.
PHASES = "step", "backward", "learn"


@dataclasses.dataclass(frozen=True)
class Schema:
    """Stored on each component class as ``__schema__``, a name that can't collide with a user's field.

    Attributes
    ----------
    is_compiled, flags
        The options of the class statement.
    roles, ranges
        The annotations of the fields, by name.
    has_named_bounds
        Whether a range has another field as a bound.
    events
        The outputs that are annotated `Event`.
    neighbour_ports
        The `Neighbours` inputs.
    neighbour_fields
        Those inputs, followed by the fields that store their weights.
    """

    is_compiled: bool = True
    flags: CompileFlags = dataclasses.field(default_factory=CompileFlags)
    roles: dict[str, Role] = dataclasses.field(default_factory=dict)
    ranges: dict[str, Range] = dataclasses.field(default_factory=dict)
    has_named_bounds: bool = False
    events: tuple[str, ...] = ()
    neighbour_ports: tuple[str, ...] = ()
    neighbour_fields: tuple[str, ...] = ()


class HasSchema(Protocol):
    """A component, for the modules that `Component` itself depends on."""

    __schema__: ClassVar[Schema]


def build_schema(cls: type, is_compiled: bool, flags: CompileFlags) -> Schema:
    roles, ranges = get_annotation_tags(cls, Role), get_annotation_tags(cls, Range)
    if "reset" in roles:
        raise BadValueError(f"{cls.__name__} must not declare 'reset': every component has that input already")
    events = tuple(name for name in get_annotation_tags(cls, Transient) if roles[name] is Role.OUTPUT)
    neighbour_ports = tuple(name for name, role in roles.items() if role is Role.NEIGHBOURS)
    for name in neighbour_ports:  # Such a port is an ordinary input, except in how its connections are lowered.
        roles |= {name: Role.INPUT, get_weights_name(name): Role.CONSTANT}
    return Schema(
        is_compiled,
        flags,
        roles,
        ranges,
        has_named_bounds=any(value_range.has_named_bound for value_range in ranges.values()),
        events=events,
        neighbour_ports=neighbour_ports,
        neighbour_fields=(*neighbour_ports, *map(get_weights_name, neighbour_ports)),
    )
