"""``NUMBA_DISABLE_JIT``: the components are interpreted, while the engine and kernels are still compiled."""

import contextlib
from collections.abc import Iterator

from numba.core import config
from numba.core.compiler_lock import global_compiler_lock


def is_jit_disabled() -> bool:
    with global_compiler_lock:
        return bool(config.DISABLE_JIT)


@contextlib.contextmanager
def enable_jit() -> Iterator[None]:
    """numba compiles its own implementations of NumPy's functions with ``jit``, which the setting would disable."""
    with global_compiler_lock:
        previous, config.DISABLE_JIT = config.DISABLE_JIT, False
        try:
            yield
        finally:
            config.DISABLE_JIT = previous
