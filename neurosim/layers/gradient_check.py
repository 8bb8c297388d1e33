"""Compares the gradients that `backward` gives with finite differences of the outputs of `step`."""

import copy
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.graph.flat_graph import FlatGraph, iter_numeric_fields
from neurosim.core.graph.network import Network
from neurosim.core.graph.topology import Port
from neurosim.core.model.annotations import Role, get_gradient_name
from neurosim.core.model.component import Component, get_port_names, get_raw_fields, iter_subcomponents, replace_field
from neurosim.core.runtime.scheduler import Scheduler
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import (
    check_shape,
    format_subscript,
    spawn_generator,
    validate_finite_array,
    validate_float,
)
from neurosim.layers.optimiser_base import Optimiser
from neurosim.layers.reachability import GradientPaths

#: Larger fields are checked along a few random directions, which involve every element.
_MAX_ELEMENTWISE_SIZE, _DIRECTION_COUNT = 32, 6
#: The next step size is tried after a mismatch, which a nondifferentiable point or rounding error may have caused.
_STEP_SIZES = 1e-6, 1e-8, 1e-4


class GradientError(BadValueError, AssertionError):
    """A gradient disagrees with the finite difference, or doesn't reach a parameter."""


def _convert_to_float64(component: Component) -> None:
    for _, subcomponent in iter_subcomponents(component):
        for name, value in list(get_raw_fields(subcomponent).items()):
            if getattr(value, "dtype", None) == np.float32 and not isinstance(value, np.generic):
                replace_field(subcomponent, name, value.astype(np.float64))


def _get_gradient(port: Port) -> Array:
    return get_raw_fields(port.component)[get_gradient_name(port.field)]


def _find_variables_and_outputs(graph: FlatGraph) -> tuple[dict[str, Port], list[Port]]:
    """The parameters and unconnected inputs, by path, and the unconnected outputs."""
    sources, variables, outputs = {c.source for c in graph.connections if not c.delay}, {}, []
    for node, component in graph.owners.items():
        for field_path, owner, name in iter_numeric_fields(component) if hasattr(component, "backward") else ():
            path = f"{node}.{field_path}"
            role = type(owner).__schema__.roles.get(name)
            port = Port(node, owner, name)
            if get_gradient_name(name) not in get_raw_fields(owner) or name in getattr(owner, "no_gradient", ()):
                continue
            if role is Role.OUTPUT and owner is component and path not in sources:
                outputs.append(port)
            is_free_input = role is Role.INPUT and owner is component and path not in graph.incoming
            if role is None or is_free_input or (role is Role.OUTPUT and not hasattr(owner, "step")):
                variables[path] = port
    return variables, outputs


def _reject_unreachable_parameters(graph: FlatGraph, variables: dict[str, Port]) -> None:
    """Checks the parameters of the optimisers, or all parameters if there is no optimiser."""
    optimisers = [component for component in graph.owners.values() if isinstance(component, Optimiser)]
    trained_paths = [path for optimiser in optimisers for path in optimiser.parameters.targets]
    paths = GradientPaths(graph)
    for path in trained_paths if optimisers else variables:
        _, owner, name = port = graph.get_field(path)
        if owner.learning and port.array.size and type(owner).__schema__.roles.get(name) is not Role.INPUT:
            if message := paths.explain_stop(path, allow_unconnected=not optimisers):
                raise GradientError(message)


def _iter_directions(shape: tuple[int, ...], rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
    if (size := int(np.prod(shape))) <= _MAX_ELEMENTWISE_SIZE:
        yield from zip(map(format_subscript, np.ndindex(shape)), np.eye(size).reshape(size, *shape), strict=True)
    else:
        yield from ((" along a random direction", rng.normal(size=shape) / size**0.5) for _ in range(_DIRECTION_COUNT))


def check_gradients(
    subject: Component | Network,
    inputs: Mapping[str, ArrayLike] | None = None,
    *,
    tolerance: float = 1e-5,
    rng: Seed = 0,
) -> dict[str, float]:
    """Compare gradients with central finite differences, and raise `GradientError` at the first mismatch.

    The check runs on a float64 copy in plain Python, and repeats one tick with the same random draws. The objective is
    a random linear combination of the unconnected outputs. Every parameter and every unconnected float input is
    checked, except those that a class lists in ``no_gradient``. A parameter that the gradient of the loss cannot reach,
    as behind a delayed connection, is an error too.

    Parameters
    ----------
    subject
        A component or a network. It is not modified.
    inputs
        Values for fields, by name or, in a network, by path. Any other unconnected float input that is all zero is
        filled with random numbers between 0.1 and 0.9.
    tolerance
        The maximum error, relative to the largest element of the field's gradient.
    rng
        The seed or generator for the inputs, the objective and the directions.

    Returns
    -------
    dict
        The largest relative error of each field.
    """
    tolerance = validate_float("tolerance", tolerance, 0)
    rng = spawn_generator(rng)
    subject = copy.deepcopy(subject)
    network, prefix = (subject, "") if isinstance(subject, Network) else (Network(), "subject.")
    if network is not subject:
        network.add("subject", subject)
    graph = FlatGraph(network)
    for holder in *graph.owners.values(), *(c.holder for c in graph.connections if isinstance(c.holder, Component)):
        _convert_to_float64(holder)
    for node, component in graph.owners.items():
        for name in get_port_names(component, Role.INPUT):
            if (port := get_raw_fields(component)[name]).dtype.kind == "f" and not port.any():
                if f"{node}.{name}" not in graph.incoming:
                    port[...] = rng.uniform(0.1, 0.9, port.shape)
    for name, value in (inputs or {}).items():
        field = graph.get_field(prefix + name).array
        check_shape(name, value, field.shape)
        field[...] = validate_finite_array(name, value, field.dtype)

    sim = Scheduler(network, compiled=False)
    variables, outputs = _find_variables_and_outputs(graph)
    _reject_unreachable_parameters(graph, variables)
    if not variables or not outputs:
        raise BadValueError("there is nothing to check: subject needs a backward method, a float output and an input")
    for output in outputs:
        _get_gradient(output)[...] = rng.uniform(0.5, 1.5, output.array.shape) * rng.choice([-1, 1], output.array.shape)
    output_weights = [_get_gradient(output).copy() for output in outputs]
    initial_snapshot = sim.snapshot()
    sim.run(1, learn=False)
    gradients = {path: _get_gradient(port).copy() for path, port in variables.items()}

    def evaluate_objective(port: Port, perturbation: Array) -> float:
        sim.restore(initial_snapshot)
        port.array[...] += perturbation
        while sim.next_stage.phase not in ("backward", "learn", "end"):
            sim.step_stage()
        return sum(float(np.sum(weight * output.array)) for weight, output in zip(output_weights, outputs, strict=True))

    errors = {}
    for path, port in variables.items():
        name, gradient, max_error = path.removeprefix(prefix), gradients[path], 0.0
        check_shape(f"the gradient of {name}", gradient, port.array.shape)
        for direction_label, direction in _iter_directions(gradient.shape, rng):
            analytic_slope, numeric_slopes = float(np.sum(gradient * direction)), []
            for step_size in _STEP_SIZES:
                upper_value = evaluate_objective(port, step_size * direction)
                lower_value = evaluate_objective(port, -step_size * direction)
                numeric_slopes.append((upper_value - lower_value) / (2 * step_size))
                # The scale of the relative error where the gradient is zero.
                scale_floor = 1e-6 * max(abs(upper_value), abs(lower_value), 1e-100)
                error = abs(numeric_slopes[-1] - analytic_slope) / max(
                    np.abs(gradient).max(), abs(numeric_slopes[-1]), scale_floor
                )
                if error <= tolerance:
                    break
            else:
                raise GradientError(
                    f"the gradient of {name}{direction_label} is {analytic_slope:.6g}, "
                    f"but the finite difference is {numeric_slopes[0]:.6g}"
                )
            max_error = max(max_error, error)
        errors[name] = float(max_error)
    return errors
