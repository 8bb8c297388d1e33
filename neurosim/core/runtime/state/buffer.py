"""Saves, compares and restores all state of a linked network, with one compiled call for all arrays.

The finite check rolls back with it, and the debugger detects edits with it. A save costs about as much as one tick of a
small network, and a snapshot some tens. Unlike a snapshot, it can be restored only while the linking lasts.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.graph.flat_graph import is_numeric
from neurosim.core.link.dispatch_table import call_method
from neurosim.core.model import storage
from neurosim.core.model.binding import bind_component, get_array_reference
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.model.field_references import ArrayReference, ArrayReferenceList, get_flat_array
from neurosim.core.ops.delay import select_concatenation_kernel
from neurosim.core.runtime.state.comparison import are_equal
from neurosim.core.runtime.state.component_state import DECLARED_STATE_KEY, ComponentState, GeneratorState, StateCopier
from neurosim.core.runtime.state.inventory import StateInventory
from neurosim.core.util.type_aliases import Array

_WORD, _BYTE = np.dtype(np.uint64), np.dtype(np.uint8)


@kernel(checked=False, inline=True)
def _matches_packed(arrays: ArrayReferenceList, packed: Array) -> bool:
    offset, differs = np.uintp(0), False
    for k in range(len(arrays)):
        array = arrays[k]
        if len(array) == 1:
            differs |= packed[offset] != array[0]
        else:
            for i in range(np.uintp(len(array))):
                differs |= packed[offset + i] != array[i]
        offset += np.uintp(len(array))
    return not differs


@kernel(checked=False, inline=True)
def _scatter_packed(arrays: ArrayReferenceList, packed: Array) -> None:
    offset = np.uintp(0)
    for k in range(len(arrays)):
        array = arrays[k]
        for i in range(np.uintp(len(array))):
            array[i] = packed[offset + i]
        offset += np.uintp(len(array))


def _get_unit_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Most fields are single numbers, which are faster to copy as words than as bytes."""
    return _BYTE if dtype.itemsize % _WORD.itemsize else _WORD


def _reinterpret_arrays(arrays: list[ArrayReference], unit: np.dtype[Any]) -> ArrayReferenceList:
    selected = (array for array in arrays if _get_unit_dtype(array.dtype) is unit)
    return ArrayReferenceList((a._replace(size=a.size * a.dtype.itemsize // unit.itemsize) for a in selected), unit)


class _PackedArrays(Component, checked=False):
    """Holds `row_count` copies of the bits of `arrays`. Each method takes the index of a copy."""

    def __init__(self, arrays: list[ArrayReference], row_count: int) -> None:
        self.word_arrays = _reinterpret_arrays(arrays, _WORD)
        self.byte_arrays = _reinterpret_arrays(arrays, _BYTE)
        self.words = np.zeros((row_count, sum(array.size for array in self.word_arrays.references)), _WORD)
        self.bytes = np.zeros((row_count, sum(array.size for array in self.byte_arrays.references)), _BYTE)
        self.concatenate = select_concatenation_kernel(self.word_arrays.references + self.byte_arrays.references)
        self.is_equal = False

    def save_row(self, row: int) -> None:
        self.concatenate(self.word_arrays, self.words[row])
        self.concatenate(self.byte_arrays, self.bytes[row])

    def compare_row(self, row: int) -> None:
        are_words_equal = _matches_packed(self.word_arrays, self.words[row])
        self.is_equal = are_words_equal and _matches_packed(self.byte_arrays, self.bytes[row])

    def restore_row(self, row: int) -> None:
        _scatter_packed(self.word_arrays, self.words[row])
        _scatter_packed(self.byte_arrays, self.bytes[row])


class SavedState:
    """One copy of the state in a `StateBuffer`.

    Attributes
    ----------
    row
        The index of its arrays in `buffer`.
    generator_states, options, objects
        One item for each of the inventory's `bit_generators`, `option_owners` and `object_owners`.
    """

    def __init__(self, buffer: StateBuffer, row: int) -> None:
        self.buffer, self.row = buffer, row
        self.generator_states: list[Any] = []
        self.options: list[dict[str, Any]] = []
        self.objects: list[dict[str, Any]] = []


class StateBuffer:
    """Holds the last `copy_count` saved copies of the state that `inventory` lists."""

    def __init__(self, inventory: StateInventory, copy_count: int = 1) -> None:
        self.inventory, self.linked = inventory, inventory.linked
        self._copy_count, self._row = copy_count, 0
        self._packed = _PackedArrays([get_array_reference(*field[:2]) for field in inventory.arrays], copy_count)
        self._binding = bind_component(self._packed)
        self._is_equal = get_raw_fields(self._packed)["is_equal"]

    def _compile_method(self, name: str) -> Callable[[int], None]:
        code = self.linked.compiler.get_address(self._binding.layout, name, argument=True)
        return functools.partial(call_method.dispatcher, code, self._binding.address)  # type: ignore[attr-defined]

    # Each is compiled on first use: the finite check never compares, and the debugger never restores.
    _save_row = functools.cached_property(lambda self: self._compile_method("save_row"))
    _compare_row = functools.cached_property(lambda self: self._compile_method("compare_row"))
    _restore_row = functools.cached_property(lambda self: self._compile_method("restore_row"))

    def save_compiled_state(self) -> SavedState:
        """Save what compiled code can change, the arrays and generators, over the oldest copy."""
        self._row = row = (self._row + 1) % self._copy_count
        self._save_row(row)
        saved = SavedState(self, row)
        if self.inventory.bit_generators:
            saved.generator_states = [generator.state for generator in self.inventory.bit_generators]
        return saved

    def restore_compiled_state(self, saved: SavedState) -> None:
        """Restore the arrays and generators."""
        self._restore_row(saved.row)
        for generator, state in zip(self.inventory.bit_generators, saved.generator_states, strict=True):
            generator.state = state

    def save_state(self) -> SavedState:
        """Save all state, including that of Python objects, over the oldest copy."""
        objects = self._capture_objects() if self.inventory.object_owners else []  # First, since it may raise.
        saved = self.save_compiled_state()
        saved.objects = objects
        if self.inventory.option_owners:
            saved.options = self._capture_options()
        return saved

    def matches_state(self, saved: SavedState) -> bool:
        """Return whether all state equals a result of `save_state`. The linking must be current."""
        self._compare_row(saved.row)
        if not self._is_equal:
            return False
        if saved.generator_states:
            generator_states = [generator.state for generator in self.inventory.bit_generators]
            if not _are_lists_equal(generator_states, saved.generator_states):
                return False
        if saved.options and not _are_lists_equal(self._capture_options(), saved.options):
            return False
        return not saved.objects or are_equal(self._capture_objects(), saved.objects)

    def _capture_options(self) -> list[dict[str, Any]]:
        return [
            {name: value for name, value in get_raw_fields(component).items() if not is_numeric(value)}
            for component in self.inventory.option_owners
        ]

    def _capture_objects(self) -> list[dict[str, Any]]:
        copier = StateCopier(self.linked.graph)
        return [copier.capture_python_state(component, path) for component, path in self.inventory.object_owners]

    def _iter_saved_arrays(self, row: int) -> Iterator[Any]:
        """Yield a copy of the saved value of each of the inventory's arrays."""
        remaining = {_WORD: self._packed.words[row].view(_BYTE), _BYTE: self._packed.bytes[row]}
        for _, _, field in self.inventory.arrays:
            unit, byte_count = _get_unit_dtype(field.dtype), get_flat_array(field).nbytes
            elements = remaining[unit][:byte_count].copy().view(field.dtype)
            remaining[unit] = remaining[unit][byte_count:]
            if storage.is_sparse(field):
                yield type(field)((elements, field.indices, field.indptr), field.shape)
            else:
                yield elements.reshape(field.shape)

    def unpack_states(self, saved: SavedState) -> dict[str, ComponentState]:
        """Convert a result of `save_state` to the component states of a snapshot. The linking may have ended."""
        inventory = self.inventory
        states = {id(owner): ComponentState(owner, dict(fields)) for owner, fields in inventory.components}
        python_owners = [*inventory.option_owners, *(owner for owner, _ in inventory.object_owners)]
        for owner, values in zip(python_owners, saved.options + saved.objects, strict=True):
            state = states[id(owner)]
            kept = {name: value for name, value in state.fields.items() if is_numeric(value) or name in values}
            state.fields = kept | values
            state.declared = state.fields.pop(DECLARED_STATE_KEY, None)
        for (owner, name, _), array in zip(inventory.arrays, self._iter_saved_arrays(saved.row), strict=True):
            if id(owner) in states:
                states[id(owner)].fields[name] = array
        generator_states = dict(zip(inventory.bit_generators, saved.generator_states, strict=True))
        for state in states.values():
            for name, value in state.fields.items():
                if isinstance(value, Component):
                    state.fields[name] = states[id(value)]
                elif isinstance(value, np.random.Generator):
                    state.fields[name] = GeneratorState(value, generator_states[value.bit_generator])
        return {node: states[id(component)] for node, component in self.linked.graph.owners.items()}


def _are_lists_equal(first: list[Any], second: list[Any]) -> bool:
    try:
        return first == second  # Much faster than `are_equal`.
    except ValueError:  # The states of some bit generators contain arrays.
        return are_equal(first, second)
