"""The methods of ``numpy.random.Generator`` in compiled code, with NumPy's validation, stream and values.

numba's own methods validate nothing, lack array parameters, and differ from NumPy in some values. So generators have a
numba type of their own here, `GeneratorType`, whose methods this package defines. The methods follow the value through
variables, containers and calls, and code that numba compiles by itself never sees them.
"""

from neurosim.core.compiler.draws import distributions, integers, multivariate, sampling  # noqa: F401
from neurosim.core.compiler.draws.generator import GENERATOR, replace_generator_types

__all__ = ["GENERATOR", "replace_generator_types"]
