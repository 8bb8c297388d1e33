"""Argument validation for the engine and the families. In each function, `name` is the argument's name in messages."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurosim.core.util.errors import BadValueError, InvalidTypeError, UnknownNameError, suggest_name
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array, Seed, Shape

T = TypeVar("T")


def validate_int(name: str, value: Any, minimum: int = 0) -> int:
    """Return `value` as an int in [minimum, 2**63). A float with an integer value, such as 1e6, is accepted."""
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise InvalidTypeError(f"{name} must be an integer, not {value!r}")
        if not float(value).is_integer():
            raise BadValueError(f"{name} must be an integer, not {value!r}")
        value = int(value)  # type: ignore[call-overload]
    if not minimum <= value < 2**63:
        raise BadValueError(f"{name} must be at least {minimum} and below 2**63, not {value}")
    return int(value)


def validate_float(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, exclude_low: bool = False
) -> float:
    """Return `value` as a finite float in [low, high], or in (low, high] if `exclude_low`."""
    if not isinstance(value, numbers.Real):
        raise InvalidTypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not (math.isfinite(number) and low <= number <= high) or (exclude_low and number == low):
        raise BadValueError(
            f"{name} must be a finite number in {'(' if exclude_low else '['}{low}, {high}], not {value}"
        )
    return number


def validate_shape(name: str, size: Shape) -> tuple[int, ...]:
    """Return a size or a tuple of sizes as a shape, if a float64 array of that shape fits in the free memory."""
    shape = tuple(validate_int(name, n, 1) for n in (size if isinstance(size, tuple | list) else (size,)))
    check_available_memory(f"an array of {name} {size}", 8 * math.prod(shape), f"Use a smaller {name}.")
    return shape


def lookup_option(name: str, value: Any, options: Mapping[str, T]) -> T:
    """Return ``options[value]``. The error for an unknown key suggests a valid one."""
    if not isinstance(value, str) or value not in options:
        raise UnknownNameError(f"{name} can't be {value!r}. {suggest_name(value, options)}")
    return options[value]


def validate_float_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return `dtype`, which must be float32 or float64."""
    for allowed in np.dtype(np.float64), np.dtype(np.float32):
        if allowed == dtype:
            return allowed
    raise BadValueError(f"dtype must be float32 or float64, not {dtype!r}")


def find_first_non_finite(array: Array) -> tuple[int, ...] | None:
    """The index of the first NaN or infinity, or None if there is none."""
    if array.dtype.kind not in "fc":
        return None
    # Any NaN or infinity appears in the minimum or the maximum, which need no temporary as large as the array.
    if array.size > 2**20 and array.dtype.kind == "f" and np.isfinite([array.min(), array.max()]).all():
        return None
    is_finite = np.isfinite(array)
    return None if is_finite.all() else tuple(int(i) for i in np.unravel_index(is_finite.argmin(), array.shape))


def format_subscript(index: tuple[int, ...]) -> str:
    return f"[{', '.join(map(str, index))}]" if index else ""


def validate_finite_array(name: str, values: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """Return `values` as an array of finite numbers that are representable in `dtype`. It may share their memory."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise BadValueError(f"{name} is not a rectangular array: {error}") from None
    if array.dtype == object and hasattr(values, "columns"):  # A data frame with bool or nullable columns.
        array = np.array(array.tolist())
    if array.dtype.kind not in "biufc":
        raise InvalidTypeError(f"{name} must contain numbers, not {type(values).__name__} of {array.dtype}")
    if np.ma.is_masked(values):
        raise BadValueError(f"{name} has masked entries; fill them first")
    if (index := find_first_non_finite(array)) is not None:
        raise BadValueError(f"{name}{format_subscript(index)} is {array[index]}; every value must be finite")
    if dtype is None or array.dtype == dtype:
        return array
    if array.dtype.kind == "c" and np.dtype(dtype).kind != "c":
        raise InvalidTypeError(f"{name} is complex, but must be {np.dtype(dtype)}")
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtype)
    is_representable = np.isfinite(converted) if converted.dtype.kind in "fc" else converted == array
    if not is_representable.all():
        raise BadValueError(
            f"{name} contains {array.flat[is_representable.argmin()]}, which does not fit in {converted.dtype}"
        )
    return converted


def check_shape(name: str, value: Any, shape: tuple[int, ...]) -> None:
    """Raise unless `value`, an array or a sparse matrix, has exactly `shape`."""
    if np.shape(value) != shape:
        raise BadValueError(f"{name} has shape {np.shape(value)}, but must have shape {shape}")


def spawn_generator(rng: Seed) -> np.random.Generator:
    """Return a new generator that is seeded from `rng`, so that its stream is independent of later draws from `rng`."""
    try:
        parent = np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise BadValueError(f"rng must be a non-negative integer, a numpy Generator or None, not {rng!r}") from None
    return np.random.default_rng(parent.integers(2**63, size=4))


def check_broadcastable(name: str, value: Any, shape: tuple[int, ...]) -> None:
    """Raise unless `value` is a number or an array that broadcasts to `shape`."""
    if isinstance(value, int | float | np.number):  # np.shape is slow for these, and large graphs have many.
        return
    actual_shape = np.shape(value)
    size_pairs = zip(actual_shape[::-1], shape[::-1], strict=False)
    if len(actual_shape) > len(shape) or any(actual not in (1, expected) for actual, expected in size_pairs):
        raise BadValueError(f"{name} has shape {actual_shape}, but must be a number or have shape {shape}")
