"""One limit on the threads of `spread`, ``prange`` and BLAS."""

import contextlib
import os
import threading
from collections.abc import Iterator

import numba

from neurosim.core.compiler.threads.thread_pool import THREAD_LIMIT, pool_state
from neurosim.core.util.validation import validate_int

#: The environment variables that the libraries read when they are loaded.
THREAD_VARIABLES = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")]


class _ActiveLimits:
    """The limits of the `threads` blocks that are open, in any thread. The most recent one applies."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limits: dict[object, int] = {}
        self._restore_stack = contextlib.ExitStack()

    def add_limit(self, token: object, count: int) -> None:
        with self._lock:
            self._limits[token] = count
            self._apply_latest()

    def remove_limit(self, token: object) -> None:
        with self._lock:
            del self._limits[token]
            self._apply_latest()

    def _apply_latest(self) -> None:
        import threadpoolctl

        if not self._limits:
            self._restore_stack.close()
        elif (count := next(reversed(self._limits.values()))) != pool_state[THREAD_LIMIT] or len(self._limits) == 1:
            self._restore_stack.enter_context(threadpoolctl.threadpool_limits(count))
            self._restore_stack.callback(pool_state.put, THREAD_LIMIT, pool_state[THREAD_LIMIT])
            pool_state[THREAD_LIMIT] = count


_active_limits = _ActiveLimits()


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """A context manager that sets the number of threads for `spread`, neurosim's own loops, ``prange`` and BLAS.

    The limit applies to the entire process. If blocks overlap, the latest one that is still open applies.
    Outside any block the limit is ``NUMBA_NUM_THREADS``, by default every core that the process's affinity and CPU
    quota allow.

    Parameters
    ----------
    count
        The maximum number of threads, including the calling thread: an integer of at least 1. ``prange`` never uses
        more than ``NUMBA_NUM_THREADS``.
    """
    count = validate_int("the number of threads", count, 1)
    token, previous_count = object(), numba.get_num_threads()
    if not all(os.environ.get(name) == str(count) for name in THREAD_VARIABLES):
        import scipy.linalg  # noqa: F401  (a BLAS library that is loaded later would read only the environment)
    _active_limits.add_limit(token, count)
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    try:
        yield
    finally:
        numba.set_num_threads(previous_count)
        _active_limits.remove_limit(token)
