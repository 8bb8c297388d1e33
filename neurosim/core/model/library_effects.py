"""What the functions and methods of Python and NumPy do to their arguments, for the analysis in `effects`."""

import ast
import math
from typing import Any

import numpy as np

from neurosim.core.compiler import cast_like, prefetch
from neurosim.core.compiler.simd import vectors as simd

_REDUCTIONS = [
    *("all", "any", "argmax", "argmin", "argsort", "cumsum", "dot", "max"),
    *("mean", "min", "nonzero", "prod", "std", "sum", "trace", "var"),
]
VIEW_METHODS = ["diagonal", "ravel", "reshape", "squeeze", "transpose"]
READING_METHODS = frozenset([*_REDUCTIONS, "astype", "copy", "flatten", "item"])
METADATA = frozenset(["dtype", "indices", "indptr", "itemsize", "nbytes", "ndim", "nnz", "shape", "size", "strides"])
VIEW_ATTRIBUTES = frozenset(["T", "data", "flat", "imag", "real"])
_NUMPY_READERS = [
    *("array", "concatenate", "count_nonzero", "copy", "empty_like", "flatnonzero", "median"),
    *("ones_like", "outer", "roll", "searchsorted", "sort", "zeros_like"),
]
#: With one of these, a function that otherwise only reads its argument may return it or reorder it. None is ``**``.
_ALIASING_KEYWORDS = frozenset(["copy", "overwrite_input", None])
#: The methods of a generator that write to a positional argument.
WRITING_GENERATOR_METHODS = frozenset(["random", "shuffle", "standard_normal"])
#: Represents any other method of a generator.
READING_GENERATOR_METHOD = object()
#: By identity: how many leading arguments a function only reads. A later one may be its ``out``.
_READ_ARGUMENT_COUNTS: dict[int, float] = {
    **{id(getattr(np, name)): 2 for name in [*_REDUCTIONS, *_NUMPY_READERS]},
    id(abs): 1,
    **{
        id(function): 3
        for function in (READING_GENERATOR_METHOD, np.clip, np.interp, np.where, np.linalg.norm, np.linalg.solve)
    },
    **{id(function): math.inf for function in (isinstance, len, max, min, print, range, round, sum)},
    **{
        id(function): math.inf
        for function in (cast_like, prefetch, simd.gather, simd.get_lane_count, simd.load, simd.splat)
    },
    **{id(function): math.inf for function in vars(math).values() if callable(function)},
}
SELECTING_FUNCTIONS = frozenset(map(id, [max, min, sum]))
VIEW_FUNCTIONS = frozenset(
    map(id, [enumerate, zip, np.asarray, np.ascontiguousarray, *(getattr(np, name) for name in VIEW_METHODS)])
)


def count_read_arguments(function: Any) -> float:
    if isinstance(function, np.ufunc):
        return function.nin
    is_cast = isinstance(function, type) and issubclass(function, np.generic | int | float | complex)
    return 1 if is_cast else _READ_ARGUMENT_COUNTS.get(id(function), 0)


def has_aliasing_keyword(call: ast.Call) -> bool:
    return any(keyword.arg in _ALIASING_KEYWORDS for keyword in call.keywords)
