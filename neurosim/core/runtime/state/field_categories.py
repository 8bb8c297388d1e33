"""Defines how each attribute of a component counts towards its state."""

import enum
from typing import Any

import numpy as np

from neurosim.core.compiler import is_option
from neurosim.core.graph.flat_graph import is_numeric
from neurosim.core.model.component import Component
from neurosim.core.model.field_references import Fields


class FieldCategory(enum.Enum):
    #: A writable array, scalar or sparse matrix. Its elements are copied.
    ARRAY = enum.auto()
    #: A random generator. The state of its bit generator is copied.
    GENERATOR = enum.auto()
    #: A sub-component, whose attributes are categorised in turn.
    COMPONENT = enum.auto()
    #: A read-only array, an option or a `Fields`. Copies of the state share it with the component.
    IMMUTABLE = enum.auto()
    #: Any other Python object. It is deep-copied, or covered by the component's ``get_state()``.
    OBJECT = enum.auto()


def categorise_field(value: Any) -> FieldCategory:
    if is_numeric(value):
        elements = value if type(value) is np.ndarray else value.data
        return FieldCategory.ARRAY if elements.flags.writeable else FieldCategory.IMMUTABLE
    if isinstance(value, np.random.Generator):
        return FieldCategory.GENERATOR
    if isinstance(value, Component):
        return FieldCategory.COMPONENT
    return FieldCategory.IMMUTABLE if isinstance(value, Fields) or is_option(value) else FieldCategory.OBJECT
