"""Bounds checks inside numba's own implementations of library functions, some of which don't validate indices."""

import contextlib
from collections.abc import Iterator
from typing import Any

from numba.core.cpu import CPUTargetOptions

#: Functions of one array that take no index, whose inner loops would only get slower.
_SAFE_NAMES = frozenset({"max", "amax", "min", "amin", "any", "all", "sort", "searchsorted", "nonzero", "flatnonzero"})


@contextlib.contextmanager
def check_library_bounds(name: str) -> Iterator[None]:
    """Whatever numba compiles to type a call of the function with this qualified `name` gets bounds checks.

    numba keys these implementations by their caller's flags, so unchecked code and users' numba code get their own.
    The compiler's lock is held meanwhile.
    """
    finalize = CPUTargetOptions.finalize

    def finalize_with_checks(self: Any, flags: Any, options: Any) -> None:
        finalize(self, flags, options)
        flags.boundscheck = True

    if name.startswith(("np.", "ndarray.")) and name.rpartition(".")[2] not in _SAFE_NAMES:
        CPUTargetOptions.finalize = finalize_with_checks
    try:
        yield
    finally:
        CPUTargetOptions.finalize = finalize
