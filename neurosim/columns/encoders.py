"""Encoders, which convert values to patterns so that similar values have overlapping patterns."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np

from neurosim.columns.compiled_component import CompiledStepComponent
from neurosim.columns.parameter_types import Count
from neurosim.core.graph.network import Network
from neurosim.core.model.annotations import FloatRange, Input, IntegerRange, Output
from neurosim.core.model.binding import compiled
from neurosim.core.util.errors import BadValueError, InvalidTypeError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_int

_OUT_OF_RANGE = "is outside the encoder's range; widen the range or, for a ScalarEncoder, set clip=True"
_STEP_OUT_OF_RANGE = f"the value {_OUT_OF_RANGE}"


def validate_odd(name: str, value: Any) -> int:
    if (number := validate_int(name, value, 1)) % 2 == 0:
        raise BadValueError(f"{name} must be odd, so that the bits have a centre, not {value}")
    return number


class _OddIntegerRange(IntegerRange):
    def check(self, name: str, value: Any) -> None:
        validate_odd(name, value)


def set_ring_bits(bits: Array, position: float, period: float, active: int) -> None:
    """Set the `active` bits of a ring that are centred on `position`."""
    centre = math.floor(position % period * len(bits) / period)
    for i in range(centre - active // 2, centre + active // 2 + 1):
        bits[i % len(bits)] = 1


class Encoder(CompiledStepComponent):
    """A subclass defines ``_write_bits(value, bits)``, which sets bits in a zeroed array and returns whether it could.

    NaN gives no bits. A run rejects NaN, so there the input `missing` represents it.
    """

    u: Input
    missing: Input
    x: Output

    _node_name = "encoder"

    def __init__(self, size: int) -> None:
        check_available_memory("The encoder", 2 * validate_int("size", size, 1), "Use fewer bits.")
        self.u, self.missing, self.x = 0.0, False, np.zeros(int(size), np.uint8)

    def _write_bits(self, value: float, bits: Array) -> bool:
        raise NotImplementedError

    def numbers(self, values: Any) -> Array:
        """Convert `values` to the numbers that the input `u` takes."""
        try:
            return np.asarray(values.astype(float).filled(np.nan) if np.ma.is_masked(values) else values, float)
        except (TypeError, ValueError) as error:
            raise InvalidTypeError(f"{type(self).__name__} encodes numbers: {error}") from None

    def step(self) -> None:
        if not self._encode_value(math.nan if self.missing else self.u, self.x):
            raise BadValueError(_STEP_OUT_OF_RANGE)

    def build_step_network(self) -> Network:
        net = super().build_step_network()
        if math.isnan(self.u):
            net[self._node_name].u, net[self._node_name].missing = 0.0, True
        return net

    def _encode_value(self, value: float, bits: Array) -> bool:
        bits[:] = 0
        return math.isnan(value) or self._write_bits(value, bits)

    def _encode_rows(self, values: Array, rows: Array) -> int:
        for i in range(len(values)):
            if not self._encode_value(values[i], rows[i]):
                return i
        return -1

    def encode(self, values: Any) -> Array:
        """Return the uint8 code of each value, with shape (*values.shape, size). The encoder's state is unchanged.

        Parameters
        ----------
        values
            One value or an array of them, in any form that `numbers` accepts.
        """
        numbers = self.numbers(values)
        check_available_memory("The encoded values", numbers.size * len(self.x), "Encode fewer at a time.")
        rows = np.empty((numbers.size, len(self.x)), np.uint8)
        if (invalid_index := compiled(self._encode_rows)(numbers.flatten(), rows)) >= 0:
            raise BadValueError(f"{numbers.flat[invalid_index]} {_OUT_OF_RANGE}")
        return rows.reshape(*numbers.shape, len(self.x))


class _RangeEncoder(Encoder):
    active: Count
    low: Annotated[float, FloatRange()]
    high: Annotated[float, FloatRange()]

    def __init__(self, size: int, *, low: float, high: float, active: int = 21) -> None:
        super().__init__(size)
        self.active, self.low, self.high = active, low, high
        self.prepare()

    def prepare(self) -> None:
        self._validate_settings()

    def _validate_settings(self) -> None:
        """Called for every value, since the settings can change between steps."""
        if self.active >= len(self.x):
            raise BadValueError("an encoder's size must exceed active")
        if not 0 < self.high - self.low < math.inf:
            raise BadValueError("an encoder's high must exceed low, by a finite amount")


class ScalarEncoder(_RangeEncoder):
    """Sets `active` consecutive bits, from index floor((u − low) · (size − active) / (high − low) + 0.5).

    Parameters
    ----------
    size, active
        The numbers of bits in `x` and of active bits. `size` must exceed `active`.
    low, high
        The range, in the unit of `u`.
    clip
        Whether a value outside [low, high] is clipped. Otherwise it is an error.
    """

    def __init__(self, size: int, *, low: float, high: float, active: int = 21, clip: bool = False) -> None:
        super().__init__(size, low=low, high=high, active=active)
        self.clip = bool(clip)

    def _write_bits(self, value: float, bits: Array) -> bool:
        self._validate_settings()
        clipped = min(max(value, self.low), self.high)
        first = math.floor((clipped - self.low) * (len(bits) - self.active) / (self.high - self.low) + 0.5)
        bits[first : first + self.active] = 1
        return self.clip or clipped == value


class PeriodicEncoder(_RangeEncoder):
    """Sets `active` bits of a ring, centred on index floor((u − low) · size / (high − low)) modulo `size`.

    Parameters
    ----------
    size, active
        The numbers of bits in `x` and of active bits. `size` must exceed `active`, which is odd.
    low, high
        One period, in the unit of `u`.
    """

    active: Annotated[int, _OddIntegerRange(1)]

    def _write_bits(self, value: float, bits: Array) -> bool:
        self._validate_settings()
        if math.isfinite(value):
            set_ring_bits(bits, value - self.low, self.high - self.low, self.active)
        return math.isfinite(value)


class CategoryEncoder(Encoder):
    """Sets block u of `active` bits. Category i, counted from 1, has block i, and an unknown one has block 0.

    Parameters
    ----------
    categories
        Distinct strings or integers. `x` has (len(categories) + 1) · active bits.
    active
        The number of bits in a block.
    """

    active: Count

    def __init__(self, categories: Iterable[str | int], *, active: int = 21) -> None:
        names = [name.item() if isinstance(name, np.generic) else name for name in categories]
        if not names or len(set(names)) < len(names):
            raise BadValueError(f"categories must list at least one category, and each only once, not {names}")
        self.categories, self.active = tuple(names), active
        super().__init__((len(names) + 1) * self.active)

    def numbers(self, values: Any) -> Array:
        """Convert categories to their indices from 1, with 0 for an unknown one and NaN for a missing one."""
        import pandas as pd

        index_by_name = {name: i for i, name in enumerate(self.categories, 1)}
        names = np.asarray(values, object)
        indices = np.array([index_by_name.get(name, 0) for name in names.flat], float).reshape(names.shape)
        return np.where(indices > 0, indices, np.where(pd.isna(names), np.nan, 0.0))

    def _write_bits(self, value: float, bits: Array) -> bool:
        if not (0 <= value < len(bits) // self.active and value == math.floor(value)):
            return False
        bits[int(value) * self.active : (int(value) + 1) * self.active] = 1
        return True
