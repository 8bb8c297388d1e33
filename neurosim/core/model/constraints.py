"""Checks the current values of fields against their declared ranges, regardless of how they were written."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.model import storage
from neurosim.core.model.annotations import Range, Role
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import format_subscript


def _get_values(owner: Any, name: str) -> Array | None:
    """The elements of a real-valued field, or None for anything else, such as an optional setting that is None."""
    value = vars(owner).get(name)
    value = value.data if storage.is_sparse(value) else value
    return value if type(value) is np.ndarray and value.dtype in storage.DTYPES and value.dtype.kind != "c" else None


def _format_element(name: str, values: Array, flat_index: int) -> str:
    index = tuple(map(int, np.unravel_index(flat_index % values.size, values.shape)))
    return f"{name}{format_subscript(index)} is {values[index]}"


class Interval(NamedTuple):
    """The constraint that each element of the field `name` is within `limits`, whose bounds are numbers."""

    owner: Any
    name: str
    limits: Range

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    def check_values(self, label: str) -> None:
        """Raise if it is violated. `label` is the prefix of the field's name in the message."""
        if (values := _get_values(self.owner, self.name)) is not None:
            low, high = self.limits.get_closed_bounds(values.dtype)
            if not (valid := (low <= values) & (values <= high)).all():
                element = _format_element(self.name, values, int(valid.argmin()))
                raise BadValueError(f"{label}{element}, but must be a finite number in {self.limits}")


class Ordering(NamedTuple):
    """The constraint that the field `lesser` is below the field `greater` or, unless `strict`, equal to it."""

    owner: Any
    lesser: str
    greater: str
    strict: bool

    @property
    def names(self) -> tuple[str, ...]:
        return self.lesser, self.greater

    def check_shapes(self, label: str) -> tuple[Any, Any]:
        """Return the values of the two fields, or raise if they can't be compared elementwise."""
        lesser, greater = (_get_values(self.owner, name) for name in self.names)
        assert lesser is not None and greater is not None
        if lesser.shape != greater.shape and 1 not in (lesser.size, greater.size):
            raise BadValueError(
                f"{label}{self.lesser} has shape {lesser.shape} and {self.greater} has shape {greater.shape}, "
                "but one bounds the other, so they must have the same shape or one must be a number"
            )
        return lesser, greater

    def check_values(self, label: str) -> None:
        lesser, greater = self.check_shapes(label)
        if not (valid := lesser < greater if self.strict else lesser <= greater).all():
            index = int(valid.argmin())
            elements = _format_element(self.lesser, lesser, index), _format_element(self.greater, greater, index)
            rule = "must be below" if self.strict else "must not exceed"
            raise BadValueError(f"{label}{self.lesser} {rule} {self.greater}, but {' and '.join(elements)}")


Constraint = Interval | Ordering


def iter_constraints(owner: Any) -> Iterator[Constraint]:
    """The constraints on one component's own fields. They stay valid until its binding is invalidated."""
    for name, value_range in type(owner).__schema__.ranges.items():
        if _get_values(owner, name) is None:
            continue
        if not value_range.has_named_bound:
            yield Interval(owner, name, value_range)
            continue
        constant_bounds = {}
        for side, bound in ("low", value_range.low), ("high", value_range.high):
            if not isinstance(bound, str):
                continue
            if _get_values(owner, bound) is not None:
                arguments = (bound, name, value_range.above) if side == "low" else (name, bound, value_range.below)
                yield Ordering(owner, *arguments)
            elif not hasattr(owner, bound):
                raise BadValueError(f"the range of {type(owner).__name__}.{name} names {bound!r}, which is not a field")
            elif (value := getattr(owner, bound)) is not None:
                constant_bounds[side] = value
        yield Interval(owner, name, value_range.replace_names(**constant_bounds))


def check_fields(owner: Any) -> None:
    """Raise if a field of this component, not counting its sub-components, is out of range."""
    for constraint in iter_constraints(owner):
        constraint.check_values(f"{type(owner).__name__}.")


def can_bypass_assignment(constraint: Constraint) -> bool:
    """Whether Python can violate it without an assignment that raises: in place, or by a pair of valid values."""
    if isinstance(constraint, Ordering):
        return True
    cls, name = type(constraint.owner), constraint.name
    is_mutable = vars(constraint.owner)[name].ndim > 0 and cls.__schema__.roles.get(name) is not Role.CONSTANT
    return is_mutable or cls.__schema__.ranges[name].has_named_bound
