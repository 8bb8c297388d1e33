"""Gives each `Neighbours` input a row per connection, and a weight per row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from neurosim.core.graph.connection import Connection, check_edge_weight
from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.model import storage
from neurosim.core.model.annotations import get_weights_name
from neurosim.core.model.component import Component, get_raw_fields, get_row_shape, replace_field
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array

#: The shape and dtype of one row.
_RowType = tuple[tuple[int, ...], np.dtype[Any]]


def resize_neighbour_inputs(graph: FlatGraph, get_output: Callable[[str], Array]) -> bool:
    """Resize each input to its connections, and return whether any changed. `get_output` looks up a source array."""
    has_changed, isolated_inputs = False, []
    row_types: dict[tuple[type, str], _RowType] = {}
    for path, (component, field) in graph.neighbour_ports.items():
        if connections := graph.incoming.get(path):
            row_type = row_types[type(component), field] = _get_common_row_type(connections, get_output)
            has_changed |= _resize_input(component, field, connections, row_type)
        else:
            isolated_inputs.append((component, field))
    # An isolated agent's step must compile too, so it takes the row type of other instances of its class.
    for component, field in isolated_inputs:
        port = get_raw_fields(component)[field]
        has_changed |= _resize_input(
            component, field, [], row_types.get((type(component), field), (port.shape[1:], port.dtype))
        )
    return has_changed


def _get_common_row_type(connections: list[Connection], get_output: Callable[[str], Array]) -> _RowType:
    arrays = [get_output(connection.source) for connection in connections]
    shape = get_row_shape(arrays[0])
    for connection, array in zip(connections, arrays, strict=True):
        if get_row_shape(array) != shape:
            raise BadValueError(
                f"the neighbours in {connection.target} must have one shape, but {connections[0].source} has "
                f"{arrays[0].shape} and {connection.source} has {array.shape}"
            )
        if connection.name:
            check_edge_weight(connection.source, connection.target, connection.weights)
    return shape, np.result_type(*{array.dtype for array in arrays})


def _resize_input(component: Component, field: str, connections: list[Connection], row_type: _RowType) -> bool:
    fields, shape, dtype = get_raw_fields(component), (len(connections), *row_type[0]), row_type[1]
    if is_resized := (fields[field].shape, fields[field].dtype) != (shape, dtype):
        replace_field(component, field, np.zeros(shape, dtype))
    weights = np.array([connection.weights for connection in connections], np.float64)
    is_editable = any(connection.name for connection in connections)  # Named weights are copied at every step.
    old_weights = fields.get(get_weights_name(field))
    if not (
        type(old_weights) is np.ndarray
        and (old_weights.shape, old_weights.dtype, old_weights.flags.writeable)
        == (weights.shape, weights.dtype, is_editable)
        and (is_editable or (old_weights == weights).all())
    ):
        replace_field(
            component, get_weights_name(field), weights if is_editable else storage.make_read_only_view(weights)
        )
        return True
    return is_resized


def describe_read_only(component: Component) -> str:
    """Return the explanation for an error about a write to one of the component's `Neighbours` inputs."""
    cls = type(component)
    return (
        f"{cls.__name__} can't write to its Neighbours input ({', '.join(cls.__schema__.neighbour_fields)}): "
        "the rows are copies of other components' outputs, so a write would not affect those components. "
        "Use .copy() for a scratch array, or an output to affect the neighbours."
    )


def call_read_only(component: Component, method: Callable[[], object]) -> None:
    """Call a method of `component` in Python, with its `Neighbours` inputs read-only, as in compiled code."""
    fields = get_raw_fields(component)
    arrays = {name: fields[name] for name in type(component).__schema__.neighbour_fields}
    writable = [array for array in arrays.values() if array.flags.writeable]
    try:
        for array in writable:
            array.flags.writeable = False
        method()
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        raise BadValueError(f"{error}. {describe_read_only(component)}") from error
    finally:
        for array in writable:
            array.flags.writeable = True
    if any(fields.get(name) is not array for name, array in arrays.items()):
        raise BadValueError(describe_read_only(component))
