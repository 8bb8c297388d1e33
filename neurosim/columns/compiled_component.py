"""The base class of this family's components, which are often stepped from a Python loop without a scheduler."""

import copy
import types
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from neurosim.core.compiler import Compiler
from neurosim.core.graph.network import Network
from neurosim.core.link.dispatch_table import call_method
from neurosim.core.model.annotations import RESET_FIELD
from neurosim.core.model.assignment import interpreted_step
from neurosim.core.model.binding import prepare_and_bind
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.util.errors import BadValueError, NeedsRoom
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import lookup_option, validate_finite_array


class CompiledStepComponent(Component):
    """A component whose ``step()`` runs compiled when Python calls it, and which validates assignments.

    Attributes
    ----------
    _option_values
        The valid values of each string option.
    _pattern_inputs
        The inputs that hold 0/1 arrays.
    _node_name
        The component's name in the network that `build_step_network` returns.
    """

    __slots__ = ("_compiler",)
    _option_values: ClassVar[dict[str, tuple[str, ...]]] = {}
    _pattern_inputs: ClassVar[tuple[str, ...]] = ()
    _node_name: ClassVar[str] = "component"

    def build_step_network(self) -> Network:
        """Build the network that is equivalent to calling ``step()``, to run in a scheduler or a debugger.

        Its one node is a copy of this component, with the same state, inputs and random generator. It is named
        "encoder", "pooler", "memory", "player", "classifier" or "likelihood", by its class. One tick reproduces the
        call, and leaves the results in that node's outputs. This component is unchanged.
        """
        component, net = copy.deepcopy(self), Network()
        get_raw_fields(component).pop(RESET_FIELD, None)  # A direct step ignores the reset input of a network.
        net.add(self._node_name, component)
        return net

    if not TYPE_CHECKING:

        def __getattribute__(self, name):
            # Under Scheduler(compiled=False), step stays the plain method.
            if name == "step" and not interpreted_step.is_active:
                return types.MethodType(step, self)
            return Component.__getattribute__(self, name)

        def __setattr__(self, name, value):
            cls = type(self)
            if name in cls._option_values:
                lookup_option(name, value, dict.fromkeys(cls._option_values[name]))
            elif name in cls._pattern_inputs and name in get_raw_fields(self):
                value = _validate_pattern(name, value, get_raw_fields(self)[name].shape)
            Component.__setattr__(self, name, value)


def _validate_pattern(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    if type(value) is np.ndarray and value.dtype == np.uint8 and value.shape == shape:
        return value
    bits = validate_finite_array(name, value)
    if bits.ndim and bits.shape != shape:
        raise BadValueError(
            f"{name} takes a 0/1 array of shape {shape}, not one of shape {bits.shape}. "
            f"neurosim.columns.dense(indices, {shape[0]}) makes one from indices."
        )
    return validate_finite_array(name, bits, np.uint8)


def step(component: Any) -> None:
    """Run the step that a scheduler would run, and call `grow` if it raises `NeedsRoom`."""
    try:
        _run_step(component)
    except NeedsRoom:
        component.grow()
        _run_step(component)


def _run_step(component: Any) -> None:
    if not type(component).__schema__.is_compiled:
        return type(component).step(component)
    if (compiler := getattr(component, "_compiler", None)) is None:
        object.__setattr__(component, "_compiler", compiler := Compiler())
    binding = prepare_and_bind(component)
    return call_method(compiler.get_address(binding.layout, "step"), binding.address, 0)
