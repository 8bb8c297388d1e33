"""The source fields of one variable of a trace, and the ticks at which each of them exists."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.graph.topology import Port
from neurosim.core.model.binding import get_array_reference
from neurosim.core.model.component import get_raw_fields
from neurosim.core.model.field_references import ArrayReference, get_flat_array
from neurosim.core.model.storage import is_sparse
from neurosim.core.ops.transfer import allocate_buffer
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array

#: float64 holds every integer up to this magnitude.
_MAX_EXACT_INTEGER = 2**53


def get_common_type(name: str, ports: dict[str, Port]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return the shape and dtype that all the `ports` of the path or pattern `name` must share."""
    paths_by_type = {}
    for path, port in ports.items():
        value = get_raw_fields(port.component)[port.field]
        paths_by_type[(value.data if is_sparse(value) else value).shape, value.dtype] = path
    if len(paths_by_type) > 1:
        conflict = " but ".join(
            f"{path} is {dtype} of shape {shape}" for (shape, dtype), path in list(paths_by_type.items())[:2]
        )
        raise BadValueError(f"{name!r} can't be recorded as one array: {conflict}. Record them separately.")
    return next(iter(paths_by_type))


class RecordedVariable:
    """One variable of a trace: a field, or all the fields that a pattern matches.

    It has a column for each field that it has ever matched, in the order of their first appearance.

    Attributes
    ----------
    ports
        The fields that currently exist, by path.
    field_shape, dtype
        The shape and dtype of each field.
    """

    def __init__(self, name: str, graph: FlatGraph, ports: dict[str, Port] | None = None, tick: int = 0) -> None:
        self.name, self.is_pattern = name, "*" in str(name)
        self.field_shape, self.dtype = tuple[int, ...](), np.dtype(np.float64)
        #: By path and label: the column's field, or None while that doesn't exist.
        self._columns: dict[tuple[str, Hashable], Port | None] = {}
        #: By tick: which columns exist in the rows after that tick.
        self._presence: dict[int, list[bool]] = {}
        self.update_ports(graph.match_fields(name) if ports is None else ports, graph, tick - 1)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a row."""
        return (len(self._columns), *self.field_shape) if self.is_pattern or not self._columns else self.field_shape

    @property
    def labels(self) -> list[Hashable] | None:
        return [label for _, label in self._columns] if self.is_pattern else None

    @property
    def paths(self) -> list[str]:
        """The path of each column."""
        return [path for path, _ in self._columns]

    @property
    def has_gaps(self) -> bool:
        return any(sum(is_present) < len(self._columns) for is_present in self._presence.values())

    def accepts_ports(self, ports: dict[str, Port]) -> bool:
        """Whether the rows so far and the values of `ports` fit one array."""
        if not (ports and self._columns):
            return True
        shape, dtype = get_common_type(self.name, ports)
        return shape == self.field_shape and np.can_cast(self.dtype, dtype, "same_kind")

    def update_ports(self, ports: dict[str, Port], graph: FlatGraph, tick: int) -> None:
        """Take the rows after `tick` from `ports`."""
        if ports:
            shape, dtype = get_common_type(self.name, ports)
            if not self.accepts_ports(ports):
                raise BadValueError(
                    f"{self.name!r} is being recorded with shape {self.field_shape}, but became {dtype} {shape}"
                )
            self.field_shape, self.dtype = shape, dtype
        self.ports, self._columns = ports, dict.fromkeys(self._columns)
        self._columns.update(self._assign_columns(ports, graph))
        is_present = [port is not None for port in self._columns.values()]
        if is_present != next(reversed(self._presence.values()), None):
            self._presence[tick] = is_present

    def _assign_columns(self, ports: dict[str, Port], graph: FlatGraph) -> dict[tuple[str, Hashable], Port]:
        members = graph.members if self.is_pattern else {}
        return {
            (path, members[port.node].label if port.node in members else port.node): port
            for path, port in ports.items()
        }

    def find_new_paths(self, ports: dict[str, Port], graph: FlatGraph) -> list[str]:
        """Return the paths among `ports` that would need another column."""
        return [key[0] for key in self._assign_columns(ports, graph) if key not in self._columns]

    def get_sources(self) -> list[ArrayReference]:
        """Return the source of each column. A missing field reads as NaN, or as 0 if the dtype has no NaN."""
        if len(self.ports) == len(self._columns):
            return [get_array_reference(port.component, port.field) for port in self._columns.values() if port]
        missing = allocate_buffer(math.prod(self.field_shape), self.dtype, np.nan if self.dtype.kind in "fc" else 0)
        return [get_array_reference(port.component, port.field) if port else missing for port in self._columns.values()]

    def read_values(self) -> Array:
        """Return the current values of all fields, flattened and concatenated."""
        fields = (get_raw_fields(port.component)[port.field] for port in self.ports.values())
        return np.concatenate([get_flat_array(field) for field in fields])

    def widen_block(self, block: Array, row_count: int) -> Array:
        """Return `block` with the current width and dtype. Only its first `row_count` rows are copied."""
        width = math.prod(self.shape)
        if (block.shape[1], block.dtype) == (width, self.dtype):
            return block
        widened = np.zeros((len(block), width), self.dtype)
        widened[:row_count, : block.shape[1]] = block[:row_count]
        return widened

    def mask_gaps(self, ticks: Array, block: Array) -> Array:
        """Return `block`, with NaN outside each field's lifetime. Integers become float64 if that is exact."""
        if not self.has_gaps:
            return block
        presence = np.zeros((len(self._presence), len(self._columns)), bool)
        for row, is_present in zip(presence, self._presence.values(), strict=True):
            row[: len(is_present)] = is_present
        missing = ~presence[np.searchsorted(list(self._presence), ticks) - 1]
        if not missing.any():
            return block
        if block.dtype.kind in "fc":
            block = block.copy()
        else:
            is_exact = not block.size or max(-int(block.min()), int(block.max())) <= _MAX_EXACT_INTEGER
            block = block.astype(np.float64 if is_exact else object)
        block.reshape(*missing.shape, math.prod(self.field_shape))[missing] = np.nan
        return block
