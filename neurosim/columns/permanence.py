"""Permanences are stored as integer levels, so that 0.5 + 0.1 reaches a threshold of 0.6 exactly."""

from typing import Annotated, Any, TypeAlias

from neurosim.core.model.annotations import FloatRange
from neurosim.core.util.errors import BadValueError

#: The level of a permanence of 1. It fits int16, and a step of 0.00005 represents common decimal settings exactly.
MAX_LEVEL = 20_000


def to_level(value: float) -> int:
    return int(value * MAX_LEVEL + 0.5)


class PermanenceRange(FloatRange):
    """A permanence or a change of one. A nonzero value must be at least one level."""

    def check(self, name: str, value: Any) -> None:
        super().check(name, value)
        if 0 < value < 1 / MAX_LEVEL:
            raise BadValueError(f"{name} is {value}, but permanences change in steps of {1 / MAX_LEVEL:.5f}")


NONZERO_PERMANENCE = PermanenceRange(0, 1, above=True)
Permanence: TypeAlias = Annotated[float, PermanenceRange(0, 1)]
