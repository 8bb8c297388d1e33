"""The arrays that a run feeds to inputs or clamps onto outputs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.graph.network import Network
from neurosim.core.graph.topology import Port
from neurosim.core.model.annotations import Role
from neurosim.core.util.errors import BadValueError, InvalidTypeError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_finite_array


class InputSignal(NamedTuple):
    """The flattened rows for one port. If `is_constant`, there is one row, which applies to every tick."""

    port: Port
    rows: Array
    is_constant: bool


def validate_signals(network: Network, arrays: Mapping[str, Any] | None, role: Role) -> dict[str, InputSignal]:
    """Convert the argument ``inputs`` of a run or, if `role` is OUTPUT, its argument ``clamp``."""
    option = "inputs" if role is Role.INPUT else "clamp"
    if arrays is None:
        return {}
    if not isinstance(arrays, Mapping):
        raise InvalidTypeError(
            f"{option} must be a mapping from paths to arrays, as in {{'a.u': signal}}, not {type(arrays).__name__}"
        )
    return {
        path: _create_signal(f"{option}[{path!r}]", network.port(path, role), values, role)
        for path, values in arrays.items()
    }


def _create_signal(label: str, port: Port, values: Any, role: Role) -> InputSignal:
    shape, size = port.array.shape, port.array.size
    rows = validate_finite_array(label, values, port.array.dtype)
    if rows.ndim == 0 or (role is Role.OUTPUT and rows.shape == shape):
        return InputSignal(port, np.broadcast_to(rows, shape).reshape(1, size), True)
    if rows.shape[1:] != shape and not (size == 1 and rows.shape[1:] in ((), (1,))):
        expected_shape = ", ".join(["ticks", *map(str, shape)])
        raise BadValueError(f"{label} has shape {rows.shape}, but needs a row for each tick: shape ({expected_shape})")
    return InputSignal(port, np.ascontiguousarray(rows).reshape(len(rows), size), False)


def resolve_tick_count(ticks: int | None, signals: Mapping[str, InputSignal]) -> int | None:
    """Return `ticks` or, if that is None, the signals' row count. The result is None if neither gives a count."""
    lengths = {path: len(signal.rows) for path, signal in signals.items() if not signal.is_constant}
    description = ", ".join(f"{path} has {length} rows" for path, length in lengths.items())
    if ticks is None and len(set(lengths.values())) > 1:
        raise BadValueError(f"without ticks, all inputs and clamps must have the same row count, but {description}")
    if ticks is not None and any(length < ticks for length in lengths.values()):
        raise BadValueError(f"ticks={ticks} exceeds the row count of an input or clamp: {description}")
    return next(iter(lengths.values()), None) if ticks is None else ticks
