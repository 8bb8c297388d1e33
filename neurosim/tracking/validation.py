"""Validation of the arrays that users pass, each with a row or a value per hit."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.util.errors import BadValueError, InvalidTypeError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, validate_finite_array


def validate_points(x: ArrayLike) -> Array:
    """`x` as a contiguous matrix of float64, or of float32 if it has that dtype."""
    x = validate_finite_array("x", x)
    if x.ndim != 2 or not x.shape[1]:
        raise BadValueError(f"x must have shape (hits, dimensions), not {x.shape}")
    return np.require(
        x if x.dtype in (np.float32, np.float64) else validate_finite_array("x", x, np.float64),
        requirements=["C", "A", "W"],
    )


def validate_per_hit(
    name: str, values: ArrayLike | None, hit_count: int, dtype: Any, default: float | None = None
) -> Array:
    """`values` as a contiguous array of shape (hit_count,). None gives an array of `default`, if there is one."""
    if values is None and default is not None:
        return np.full(hit_count, default, dtype)
    array = validate_finite_array(name, values)  # type: ignore[arg-type]
    check_shape(name, array, (hit_count,))
    if (
        dtype is np.int64
        and array.dtype.kind == "f"
        and hit_count
        and np.abs(array).max() > 1 / np.finfo(array.dtype).eps
    ):
        raise InvalidTypeError(f"{name} holds floats, which have lost the last digits of ids this large; use integers")
    return np.require(
        array if np.can_cast(array.dtype, dtype) else validate_finite_array(name, array, dtype), dtype, ["C", "A", "W"]
    )


def validate_particle_ids(values: ArrayLike) -> Array:
    """Negative ids are rejected, since they could be either another program's label for noise or hashes."""
    ids = validate_per_hit("particle_id", values, np.size(values), np.int64)
    if (ids < 0).any():
        raise BadValueError(f"particle_id holds {ids.min()}; noise must have the id 0, and particles positive ids")
    return ids
