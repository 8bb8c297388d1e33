"""Finds the differences between two copies of a simulation's state."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from neurosim.core.model import storage
from neurosim.core.model.annotations import RESET_FIELD
from neurosim.core.model.field_references import Fields
from neurosim.core.runtime.state.component_state import DECLARED_STATE_KEY, ComponentState, GeneratorState
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import format_subscript

_NUMPY_TYPES = np.ndarray, np.generic
#: Arrays are compared in chunks of this many elements, to avoid large temporaries and stop at the first difference.
_CHUNK_SIZE = 2**18


class HasComponentStates(Protocol):
    """A copy of a network's state, such as a `Snapshot`."""

    @property
    def states(self) -> Mapping[str, ComponentState]: ...


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Difference:
    """A field whose value differs between two states.

    Attributes
    ----------
    component, field
        The name of the component, and the path of the field within it.
    first, second
        The two values. None stands for a missing field.
    index, elements
        For arrays of equal shape: the index of the largest difference, and the number of elements that differ.
    """

    component: str
    field: str
    first: Any
    second: Any
    index: tuple[int, ...] | None = None
    elements: int = 0

    @property
    def path(self) -> str:
        return f"{self.component}.{self.field}"

    def format_line(self, separator: str = "against") -> str:
        """Return one line with the path and both values, which `separator` joins."""
        if isinstance(self.first, GeneratorState):
            return f"{self.path}: the generator states differ"
        if self.index is None:
            return f"{self.path}: {_summarise_value(self.first)} {separator} {_summarise_value(self.second)}"
        values = self.first[self.index].item(), self.second[self.index].item()
        texts = [f"{value:.6g}" if isinstance(value, float) else str(value) for value in values]
        if texts[0] == texts[1]:
            texts = [repr(value) for value in values]
        line = f"{self.path}{format_subscript(self.index)}: {texts[0]} {separator} {texts[1]}"
        if self.elements > 1:
            line += f" ({self.elements:,} of {np.prod(self.first.shape):,} differ; this is the largest)"
        return line

    def __repr__(self) -> str:
        return self.format_line()


def _summarise_value(value: Any) -> str:
    if isinstance(value, np.ndarray) or storage.is_sparse(value):
        return f"{value.dtype}{list(value.shape)}"
    return "nothing" if value is None else f"{value!r:.80}"


def iter_leaves(
    state: ComponentState, prefix: str = "", visited: set[ComponentState] | None = None
) -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each field, recursively. States in `visited` are skipped; others are added to it."""
    visited = set() if visited is None else visited
    visited.add(state)
    for name, value in _get_values(state).items():
        if not isinstance(value, ComponentState):
            yield prefix + name, value
        elif value not in visited:
            yield from iter_leaves(value, f"{prefix}{name}.", visited)


def _get_values(state: ComponentState) -> dict[str, Any]:
    return state.fields if state.declared is None else {**state.fields, DECLARED_STATE_KEY: state.declared}


def are_equal(first: Any, second: Any, ancestor_ids: frozenset[int] = frozenset()) -> bool:
    """Return whether two values of any type are equal. Arrays are compared bitwise."""
    if first is second or id(first) in ancestor_ids:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, _NUMPY_TYPES) and not first.dtype.hasobject:
        if first.shape != second.shape or first.dtype != second.dtype:
            return False
        if first.size < 2**14 or first.itemsize not in (1, 2, 4, 8, 16):
            return first.tobytes() == second.tobytes()
        unsigned_dtype = f"u{min(first.itemsize, 8)}"
        first, second = (np.asarray(array).ravel().view(unsigned_dtype) for array in (first, second))
        chunks = (slice(start, start + _CHUNK_SIZE) for start in range(0, len(first), _CHUNK_SIZE))
        return all(np.array_equal(first[chunk], second[chunk]) for chunk in chunks)
    first_items, second_items = _decompose_value(first), _decompose_value(second)
    if first_items is None or second_items is None:
        return bool(first == second or (first != first and second != second))
    ancestor_ids = ancestor_ids | {id(first)}
    return len(first_items) == len(second_items) and all(
        are_equal(a, b, ancestor_ids) for a, b in zip(first_items, second_items, strict=True)
    )


def _decompose_value(value: Any) -> list[Any] | None:
    """Return the items that a value consists of, or None if ``==`` compares it correctly."""
    if isinstance(value, GeneratorState):
        return [value.state]
    if isinstance(value, Fields):
        return [value.paths]
    if storage.is_sparse(value):
        matrix = value.tocsr()
        return [matrix.shape, matrix.data, matrix.indices, matrix.indptr]
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | np.ndarray):
        return list(value)
    if isinstance(value, types.FunctionType):
        return [value.__code__, value.__defaults__, *(cell.cell_contents for cell in value.__closure__ or ())]
    if isinstance(value, str | bytes | int | float | complex | set | frozenset | type | types.CodeType):
        return None
    try:  # The same decomposition as `copy.deepcopy` uses.
        reduced = value.__reduce_ex__(4)
    except TypeError:
        return None
    if isinstance(reduced, str):
        return None
    return [list(item) if isinstance(item, Iterator) else item for item in reduced[1:]]


def find_mismatches(first: Array, second: Array, rtol: float = 0.0, atol: float = 0.0) -> Array:
    """Return a mask of the elements that differ by more than the tolerance. NaN equals NaN."""
    if (rtol or atol) and first.dtype.kind in "fc":
        return ~np.isclose(first, second, rtol, atol, equal_nan=True)
    return (first != second) & ((first == first) | (second == second))


def locate_sparse_entry(matrix: Any, entry_index: int) -> tuple[int, int]:
    """Return the row and column of ``matrix.data[entry_index]`` in a CSR matrix."""
    return int(np.searchsorted(matrix.indptr, entry_index, "right")) - 1, int(matrix.indices[entry_index])


def _have_equal_sparsity(first: Any, second: Any) -> bool:
    if not (storage.is_sparse(first) and storage.is_sparse(second)):
        return False
    first, second = first.tocsr(), second.tocsr()
    return are_equal(first.indices, second.indices) and are_equal(first.indptr, second.indptr)


def _locate_difference(first: Any, second: Any, rtol: float, atol: float) -> tuple[tuple[int, ...] | None, int] | None:
    """Return `Difference.index` and `Difference.elements` of unequal values, or None if they are within tolerance."""
    if _have_equal_sparsity(first, second):
        if (location := _locate_difference(first.data, second.data, rtol, atol)) is None:
            return None
        index, mismatch_count = location
        if index is None or first.shape != second.shape:
            return None, 0
        return locate_sparse_entry(first, index[0]), mismatch_count
    are_arrays = type(first) is type(second) is np.ndarray
    if not (are_arrays and first.shape == second.shape and first.dtype in storage.DTYPES):
        return None, 0
    if not len(indices := np.flatnonzero(find_mismatches(first, second, rtol, atol))):
        return None if first.dtype == second.dtype or rtol or atol else (None, 0)
    with np.errstate(invalid="ignore", over="ignore"):
        largest = indices[np.abs(first.flat[indices].astype(complex) - second.flat[indices]).argmax()]
    return tuple(int(i) for i in np.unravel_index(largest, first.shape)), len(indices)


def _iter_unequal_fields(
    first: ComponentState, second: ComponentState, prefix: str, visited: set[Any]
) -> Iterator[tuple[str, Any, Any]]:
    """Yield the path and both values of each field that differs, skipping the pairs of shared state in `visited`."""
    first_values, second_values = _get_values(first), _get_values(second)
    for name in first_values if first_values.keys() == second_values.keys() else {**first_values, **second_values}:
        a: Any = first_values.get(name)
        b: Any = second_values.get(name)
        if a is b:
            continue
        if type(a) is type(b) and isinstance(a, ComponentState | GeneratorState):
            if (pair := (a, b) if isinstance(a, ComponentState) else (a.generator, b.generator)) in visited:
                continue
            visited.add(pair)
        if isinstance(a, ComponentState) and isinstance(b, ComponentState):
            yield from _iter_unequal_fields(a, b, f"{prefix}{name}.", visited)
        elif not are_equal(a, b):
            a, b = (value.component if isinstance(value, ComponentState) else value for value in (a, b))
            yield prefix + name, a, b


def find_differences(
    first: HasComponentStates, second: HasComponentStates, rtol: float = 0.0, atol: float = 0.0
) -> Iterator[Difference]:
    """Yield the fields that differ, in the order of their components. Shared state is reported once."""
    visited: set[Any] = {(state, second.states.get(name)) for name, state in first.states.items()}
    for name in {**first.states, **second.states}:
        first_state, second_state = first.states.get(name), second.states.get(name)
        if first_state is None or second_state is None:
            yield Difference(name, "*", first_state and first_state.component, second_state and second_state.component)
            continue
        for field, a, b in _iter_unequal_fields(first_state, second_state, "", visited):
            if field == RESET_FIELD and not (a or b):  # The field is created when a path first names it.
                continue
            if location := _locate_difference(a, b, rtol, atol):
                yield Difference(name, field, a, b, *location)
