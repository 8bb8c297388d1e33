"""Type aliases for annotations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Seed = int | np.integer | np.random.SeedSequence | np.random.Generator | None
Shape = int | tuple[int, ...]
