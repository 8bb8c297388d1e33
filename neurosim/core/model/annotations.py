"""The annotations that give a field its role and its range, and how they are read from a class."""

import dataclasses
import enum
import functools
import inspect
import math
import sys
from types import CodeType
from typing import Annotated, Any, Self, TypeAlias, TypeVar, Union, get_args, get_origin

import numpy as np

from neurosim.core.model.storage import is_sparse
from neurosim.core.util.errors import BadValueError, InvalidTypeError
from neurosim.core.util.validation import validate_float, validate_int

T = TypeVar("T")


class Role(enum.Enum):
    INPUT = "Input"
    NEIGHBOURS = "Neighbours"
    OUTPUT = "Output"
    CONSTANT = "Constant"
    UNCHECKED = "Unchecked"


@dataclasses.dataclass(frozen=True)
class Transient:
    """Marks an output whose value is valid only in the tick in which it was computed."""


@dataclasses.dataclass(frozen=True)
class Range:
    """Restricts a field to finite values in an interval, as in ``gain: Annotated[Any, Range(0, 2)]``.

    The field may be a number, an array or a sparse matrix, whose stored elements must all be in range, or None. An
    assignment from Python is checked immediately, and any other change before the next tick starts.

    Parameters
    ----------
    low, high : float or str
        The bounds, in the unit of the field. A string is the name of another field, as in
        ``Range(high="threshold", below=True)``, or of a property that depends only on shapes and options. Two fields
        are compared elementwise, so they must have the same shape, or one must be a single number.
    above : bool
        If True, the value must be greater than `low`, not equal to it.
    below : bool
        If True, the value must be less than `high`, not equal to it.
    """

    low: float | str = -math.inf
    high: float | str = math.inf
    above: bool = dataclasses.field(default=False, kw_only=True)
    below: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def has_named_bound(self) -> bool:
        """Whether `low` or `high` is a name."""
        return isinstance(self.low, str) or isinstance(self.high, str)

    def replace_names(self, low: float = -math.inf, high: float = math.inf) -> Self:
        """A copy of this range in which a bound that is a name is replaced by `low` or `high`."""
        return dataclasses.replace(
            self,
            low=low if isinstance(self.low, str) else self.low,
            high=high if isinstance(self.high, str) else self.high,
        )

    @functools.cache  # noqa: B019  # The number of ranges is bounded by the number of annotations.
    def get_closed_bounds(self, dtype: np.dtype[Any]) -> tuple[np.float64, np.float64]:
        """The minimum and maximum valid value for a field of `dtype`, rounded to it as an assigned value would be."""
        float_type = dtype.type if dtype.kind == "f" else np.float64
        max_value = float(np.finfo(float_type).max)
        low, high = (float_type(np.clip(float(bound), -max_value, max_value)) for bound in (self.low, self.high))
        low = np.nextafter(low, np.inf) if self.above else low
        high = np.nextafter(high, -np.inf) if self.below else high
        return np.float64(low), np.float64(high)

    def check(self, name: str, value: Any) -> None:
        """Raise ValueError if `value`, or any element of it, is out of range.

        `name` identifies the value in the message. A bound that is a name is ignored, and None is valid.
        """
        if is_sparse(value):
            self.check(name, value.tocsr().data)
            return
        if type(value) not in (int, float) and (array := np.asarray(value)).dtype.kind in "biuf":
            extremes: tuple[Any, ...] = (array.min().item(), array.max().item()) if array.size else ()
        else:
            extremes = () if value is None else (value,)
        low = -math.inf if isinstance(self.low, str) else self.low
        high = math.inf if isinstance(self.high, str) else self.high
        for number in extremes:
            if validate_float(name, number, low, high, exclude_low=self.above) == high and self.below:
                raise BadValueError(f"{name} must be a finite number in {self}, not {number}")

    def convert_value(self, name: str, value: Any) -> Any:
        """Check `value`, which Python code assigns to the field `name`, and return the value to store."""
        self.check(name, value)
        return np.asarray(value) if isinstance(value, list) else value

    def __str__(self) -> str:
        return f"{'(' if self.above else '['}{self.low}, {self.high}{')' if self.below else ']'}"


class FloatRange(Range):
    """A range for a single real number, which is stored as a float."""

    def convert_value(self, name: str, value: Any) -> float:
        self.check(name, number := validate_float(name, value))
        return number


class IntegerRange(Range):
    """A range for a single integer, which is stored as an int. If `low` is a name, the minimum is 1."""

    def convert_value(self, name: str, value: Any) -> int:
        self.check(name, number := validate_int(name, value, 1 if isinstance(self.low, str) else int(self.low)))
        return number


#: An input port: a number or an array. Before each step it is set to the sum of its connections and of its row of
#: ``run(inputs=...)``. With neither, it keeps its value.
Input: TypeAlias = Annotated[Any, Role.INPUT]
#: An input port with one row per connection instead of their sum, of shape (connections, *shape of a source). The
#: field ``<name>_weights``, of shape (connections,), has the connections' weights.
Neighbours: TypeAlias = Annotated[Any, Role.NEIGHBOURS]
#: An output port: a number or an array that connections read. The default `Component.reset` zeroes it.
Output: TypeAlias = Annotated[Any, Role.OUTPUT]
#: An output port for events, such as spikes. It is zero in the ticks that its component skips, and a target with a
#: longer period receives the sum over all the ticks since its previous step.
Event: TypeAlias = Annotated[Any, Role.OUTPUT, Transient()]
#: A read-only array or sparse matrix, which can be replaced between steps. Snapshots share it instead of copying it,
#: and it is checked for NaN and infinity when assigned instead of during a run.
Constant: TypeAlias = Annotated[Any, Role.CONSTANT]
#: A field that is exempt from the check for NaN and infinity.
Unchecked: TypeAlias = Annotated[Any, Role.UNCHECKED]
#: A field whose values are finite and greater than 0.
Positive: TypeAlias = Annotated[Any, Range(0, above=True)]
#: A field whose values are finite and at least 0.
NonNegative: TypeAlias = Annotated[Any, Range(0)]
#: A field whose values are in [0, 1].
Fraction: TypeAlias = Annotated[Any, Range(0, 1)]

#: The field that stores the ``reset`` input of a component. The attribute `reset` is the method.
RESET_FIELD = "_reset_now"


def get_gradient_name(port: str) -> str:
    return f"grad_{port}"


def get_weights_name(port: str) -> str:
    return f"{port}_weights"


def get_annotation_tags(cls: type, tag_type: type[T]) -> dict[str, T]:
    """The `Role`, `Range` or `Transient` tag of each field that `cls` or its bases annotate with one."""
    return {
        name: tag
        for base in reversed(cls.__mro__)
        for name, annotation in inspect.get_annotations(base).items()
        for tag in _extract_tags(annotation, base, is_inherited=base is not cls)
        if isinstance(tag, tag_type)
    }


@functools.cache
def _compile_annotation(text: str) -> CodeType:
    """Cached, since each subclass evaluates the annotations of all its bases."""
    return compile(text, "<annotation>", "eval")


def _extract_tags(annotation: Any, owner: type, *, is_inherited: bool) -> tuple[Any, ...]:
    if isinstance(annotation, str):
        text = annotation.strip("'\"")
        try:
            module_globals = getattr(sys.modules.get(owner.__module__), "__dict__", {})
            annotation = eval(_compile_annotation(text), module_globals, vars(owner))
        except Exception as error:  # Postponed annotations may name imports that the module's globals lack.
            if "Range(" in text and not is_inherited:
                raise InvalidTypeError(
                    f"{owner.__name__} has the annotation {text}, whose names must be global or the class's: {error}"
                ) from None
            module, _, name = text.removesuffix(" | None").rpartition(".")
            is_unrelated = name == "Event" and module not in ("ns", "neurosim")  # Such as threading.Event.
            annotation = None if is_unrelated else globals().get(name)
    if get_origin(annotation) is Union:
        return tuple(tag for member in get_args(annotation) for tag in getattr(member, "__metadata__", ()))
    return getattr(annotation, "__metadata__", ())
