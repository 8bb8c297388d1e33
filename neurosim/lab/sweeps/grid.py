"""The points of a sweep. A point's identity depends on its values, and not on its index."""

import copy
import hashlib
import itertools
import math
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np

from neurosim.core.util.errors import BadValueError, InsufficientMemoryError, InvalidTypeError
from neurosim.core.util.memory_limits import check_available_memory, get_free_memory
from neurosim.core.util.validation import validate_int
from neurosim.lab.sweeps.fingerprint import compute_digest

#: The dimension and the variable that a sweep adds to its Dataset.
RESERVED_NAMES = ("repeat", "failure")
_PRIMITIVE_TYPES = (type(None), bool, int, float, complex, str)
_BYTES_PER_POINT = 1000
#: An infinite iterator must be rejected quickly, however much memory there is.
_MAX_ITERATOR_LENGTH = 10**7
_MEMORY_HINT = "Use a coarser grid."


def _to_python_scalar(value: Any) -> Any:
    """This makes an array of values and a list of the same values define the same points."""
    return value.item() if type(value) in (np.float64, np.int64, np.bool_, np.str_) else value


def _get_iterable(name: str, raw_values: Any) -> Iterable[Any]:
    if isinstance(raw_values, set | frozenset):
        raise InvalidTypeError(f"grid[{name!r}] is a set, which has no order; use sorted(...)")
    is_iterable = isinstance(raw_values, Iterable) and getattr(raw_values, "ndim", 1) != 0
    if not is_iterable or isinstance(raw_values, str | bytes | Mapping):
        return [raw_values]
    return raw_values.values if hasattr(raw_values, "dims") else raw_values


def _count_values(values: Iterable[Any]) -> int:
    """Return the length, or 1 if it is 0 or unknown."""
    if isinstance(values, range):  # len() overflows above 2**63.
        return max(1, -((values.start - values.stop) // values.step))
    return max(1, len(values)) if isinstance(values, Sized) else 1


def _list_axes(axes: Mapping[str, Any], repeats: int) -> dict[str, list[Any]]:
    """Convert each axis to a list. The size is checked first, and an iterator is read only up to the memory limit."""
    iterables = {name: _get_iterable(name, raw_values) for name, raw_values in axes.items()}
    point_count = repeats * math.prod(map(_count_values, iterables.values()))
    value_lists = {}
    check_available_memory(
        f"a sweep of {point_count:,} points", min(point_count, 10**100) * _BYTES_PER_POINT, _MEMORY_HINT
    )
    for name, values in iterables.items():
        if not isinstance(values, Sized):
            limit = min(_MAX_ITERATOR_LENGTH, get_free_memory() // (point_count * _BYTES_PER_POINT))
            if len(values := list(itertools.islice(values, limit + 1))) > limit:
                raise InsufficientMemoryError(
                    f"grid[{name!r}] is an iterator with more than {limit:,} values. {_MEMORY_HINT} "
                    "A list is limited only by the free memory."
                )
            point_count *= _count_values(values)
        value_lists[name] = [_to_python_scalar(value) for value in values]
        if not value_lists[name]:
            raise BadValueError(f"grid[{name!r}] has no values")
    return value_lists


def _get_stream_label(value: Any) -> str:
    """Return the text that seeds a value's random stream.

    For a function or a class that is its name, so that editing it doesn't change the random numbers.
    """
    if type(value) in _PRIMITIVE_TYPES:
        return repr(int(value) if type(value) is float and value.is_integer() else value)
    name = getattr(value, "__qualname__", "<")
    return name if "<" not in name and not hasattr(value, "__self__") else compute_digest(value).hex()


def _format_entries(table: Mapping[str, list[str]]) -> dict[str, list[str]]:
    return {name: [repr((name, text)) for text in table[name]] for name in sorted(table)}


class Grid:
    """Every combination of the values, `repeats` times. A point is addressed by its flat index."""

    def __init__(self, axes: Mapping[str, Any], repeats: int, entropy: int) -> None:
        if not isinstance(axes, Mapping) or not all(isinstance(name, str) for name in axes):
            raise InvalidTypeError(
                f"grid maps parameters to their values, as in {{'rate': [0.1, 0.2]}}, not {axes!r:.60}"
            )
        if conflicts := {"rng", *RESERVED_NAMES} & set(axes):
            raise BadValueError(f"a parameter can't be called {conflicts.pop()!r}, which is a reserved name")
        repeats = validate_int("repeats", repeats, 1)
        self.axes = _list_axes(axes, repeats)
        self.entropy = entropy
        self.shape = (*map(len, self.axes.values()), repeats)
        self.size = math.prod(self.shape)
        stream_labels = {name: list(map(_get_stream_label, values)) for name, values in self.axes.items()}
        digests_by_axis = {
            name: [repr(value) if type(value) in _PRIMITIVE_TYPES else compute_digest(value).hex() for value in values]
            for name, values in self.axes.items()
        }
        for name, digests in digests_by_axis.items():
            if len(set(digests)) < len(digests):
                raise BadValueError(f"grid[{name!r}] has a value twice; to run a point again, use repeats=")
            if len(set(stream_labels[name])) < len(digests):
                stream_labels[name] = digests
        self._stream_entries = _format_entries(stream_labels)
        self._key_entries = _format_entries(digests_by_axis)
        self._strides = {name: math.prod(self.shape[axis + 1 :]) for axis, name in enumerate(self.axes)}

    def select_entries(self, table: Mapping[str, list[Any]], index: int) -> dict[str, Any]:
        """Return the point's entry in each of `table`'s lists, which are parallel to the axes of the same names."""
        return {name: values[index // self._strides[name] % len(values)] for name, values in table.items()}

    def _hash_point(self, entries: Mapping[str, list[str]], index: int) -> bytes:
        """Stores and random streams depend on this text, so it must not change between versions."""
        point_entries = ", ".join(self.select_entries(entries, index).values())
        return hashlib.sha256(f"({self.entropy}, [{point_entries}], {index % self.shape[-1]})".encode()).digest()

    def compute_key(self, index: int) -> bytes:
        """Return the point's key in a store."""
        return self._hash_point(self._key_entries, index)

    def make_arguments(self, index: int, substitutes: Mapping[int, Any]) -> dict[str, Any]:
        """Return the point's keyword arguments: its generator, and deep copies of its values, which it may modify.

        `substitutes` maps the IDs of objects to the objects that replace them in the copies.
        """
        values = self.select_entries(self.axes, index).items()
        point = {
            name: value if type(value) in _PRIMITIVE_TYPES else copy.deepcopy(value, dict(substitutes))
            for name, value in values
        }
        seed = np.frombuffer(self._hash_point(self._stream_entries, index), "<u4")
        return {**point, "rng": np.random.default_rng(seed)}

    def format_point(self, index: int) -> str:
        point, repeat = self.select_entries(self.axes, index), index % self.shape[-1]
        return ", ".join(f"{name}={value!r:.60}" for name, value in {**point, "repeat": repeat}.items())
