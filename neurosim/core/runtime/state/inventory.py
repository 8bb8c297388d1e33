"""Lists the state of a linked network."""

from typing import Any

import numpy as np

from neurosim.core.link.linker import LinkedNetwork
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.runtime.state.component_state import declares_state
from neurosim.core.runtime.state.field_categories import FieldCategory, categorise_field


class StateInventory:
    """Everything that can change while `linked` remains current. Shared state is listed once.

    Replacing any attribute of a compiled component, other than an array by one of the same shape and dtype, ends the
    linking. So only the memory of its arrays, its generators and its mutable Python objects can change.

    Attributes
    ----------
    components
        Each component and sub-component, with a shallow copy of its attributes.
    arrays
        The owner, name and value of each writable numeric field: those of `components` in their order, followed by
        those of the delay lines and the random order, and the tick.
    bit_generators
        Those of the components and of the random order.
    option_owners
        The Python components whose other attributes are immutable, but can be replaced.
    object_owners
        The components with mutable Python objects or ``get_state()``, each with its path.
    """

    def __init__(self, linked: LinkedNetwork) -> None:
        self.linked = linked
        self.components: list[tuple[Component, dict[str, Any]]] = []
        self.arrays: list[tuple[Component, str, Any]] = []
        self.bit_generators: dict[np.random.BitGenerator, None] = {}
        self.option_owners: list[Component] = []
        self.object_owners: list[tuple[Component, str]] = []
        for node, prefix, component in linked.graph.iter_components():
            self.components.append((component, dict(get_raw_fields(component))))
            if self._add_fields(component) or declares_state(component):
                self.object_owners.append((component, f"{node}.{prefix}".removesuffix(".")))
            elif not type(component).__schema__.is_compiled:
                self.option_owners.append(component)
        for op in (*linked.delays.lines, *filter(None, [linked.random_order_state])):
            self._add_fields(op)
        self.arrays.append((linked.clock, "tick", get_raw_fields(linked.clock)["tick"]))

    def _add_fields(self, component: Component) -> bool:
        """List the component's arrays and generators. Return whether it has an attribute of category OBJECT."""
        has_objects = False
        for name, value in get_raw_fields(component).items():
            if (category := categorise_field(value)) is FieldCategory.ARRAY:
                self.arrays.append((component, name, value))
            elif category is FieldCategory.GENERATOR:
                self.bit_generators[value.bit_generator] = None
            elif category is FieldCategory.OBJECT:
                has_objects = True
        return has_objects
