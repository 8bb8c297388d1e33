"""Annotations for scalar parameters.

Each stores an int or a float, whichever was passed, so that ``rate=0`` and ``rate=0.1`` share compiled code.
"""

from typing import Annotated, TypeAlias

from neurosim.core.model.annotations import FloatRange, IntegerRange

Count: TypeAlias = Annotated[int, IntegerRange(1)]
CountOrZero: TypeAlias = Annotated[int, IntegerRange(0)]
PositiveReal: TypeAlias = Annotated[float, FloatRange(0, above=True)]
NonNegativeReal: TypeAlias = Annotated[float, FloatRange(0)]
Proportion: TypeAlias = Annotated[float, FloatRange(0, 1)]
