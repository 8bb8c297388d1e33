"""Implementations of the NumPy and SciPy functions that numba lacks, or for which its result differs from theirs.

`registry` has the table of overrides, and `redirection` the passes that apply it. `array_types`, `emission` and
`primitives` are what implementations are written with. Each other module registers one family of functions.
"""

from neurosim.core.compiler.overloads import (  # noqa: F401  Importing them registers their overrides.
    along_axis,
    composites,
    convolution,
    index_functions,
    indexing,
    joining,
    linear_algebra,
    moments,
    rearranging,
    statistics,
    ufunc_methods,
    views,
)
from neurosim.core.compiler.overloads.error_states import remove_error_states
from neurosim.core.compiler.overloads.list_displays import InlineClosures, NestedComprehensionError
from neurosim.core.compiler.overloads.redirection import begin_library_typing, redirect_library_calls

__all__ = [
    "InlineClosures",
    "NestedComprehensionError",
    "begin_library_typing",
    "redirect_library_calls",
    "remove_error_states",
]
