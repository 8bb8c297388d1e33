"""Local worker processes, which run the points of a sweep and the scenarios of ``neurosim run all``."""

import atexit
import contextlib
import importlib
import math
import os
import signal
import sys
import threading
import time
import uuid
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any, NamedTuple

from neurosim.core.compiler.threads.limits import THREAD_VARIABLES
from neurosim.core.util import progress
from neurosim.core.util.user_modules import is_user_module

_IDLE_TIMEOUT_SECONDS = 120


class WorkerTerminatedError(Exception):
    """A worker process ended during a call."""


class _ProcessEnvironment(NamedTuple):
    """The caller's working directory, ``sys.path`` and environment variables, which a reused worker has to adopt."""

    pool_id: str
    working_directory: Path
    import_path: list[str]
    variables: dict[str, str]

    def apply_to_process(self) -> None:
        os.chdir(self.working_directory)
        sys.path[:] = self.import_path
        for name in {*os.environ, *self.variables} - set(THREAD_VARIABLES):
            if name in self.variables:
                os.environ[name] = self.variables[name]
            else:
                del os.environ[name]
        for name in [name for name in sys.modules if is_user_module(name) and "main__" not in name]:
            del sys.modules[name]  # It was imported for an earlier pool, and its file may have been edited since.
        importlib.invalidate_caches()


class _WorkerState:
    """The state of this process as a worker."""

    #: The pool whose environment has been applied. It is None in a process that is not a worker.
    pool_id: str | None = None


_worker_state = _WorkerState()


def is_worker() -> bool:
    return _worker_state.pool_id is not None


def _call_in_environment(environment: _ProcessEnvironment, function: Callable[..., Any], *arguments: Any) -> Any:
    if _worker_state.pool_id != environment.pool_id:
        environment.apply_to_process()
        _worker_state.pool_id = environment.pool_id
    return function(*arguments)


def _initialise_worker(parent_pid: int) -> None:
    """A worker ignores SIGINT, which its parent handles, and exits when its parent does."""
    import psutil

    def exit_with_parent() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    # Progress bars from several processes would corrupt the parent's terminal output.
    progress.DISPLAY_DELAY_SECONDS = math.inf
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextlib.contextmanager
def _block_sigint() -> Iterator[None]:
    """A process started in the block inherits the signal mask, so Ctrl-C can't abort its imports with a traceback."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Starting it unblocks SIGINT, so it must not start inside the block.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


class _IdleExecutors:
    """The single-process executors that are available for reuse: a stack for each thread count."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stacks: defaultdict[int, list[Any]] = defaultdict(list)

    def acquire_executor(self, thread_count: int) -> Any:
        """Return the most recently released executor, or else a new one."""
        from joblib.externals import loky

        with self._lock:
            if stack := self._stacks[thread_count]:
                return stack.pop()
        return loky.ProcessPoolExecutor(
            1,
            timeout=_IDLE_TIMEOUT_SECONDS,
            initializer=_initialise_worker,
            initargs=(os.getpid(),),
            env=dict.fromkeys(THREAD_VARIABLES, str(thread_count)),
        )

    def release_executor(self, thread_count: int, executor: Any) -> None:
        with self._lock:
            self._stacks[thread_count].append(executor)

    def shut_down(self) -> None:
        for stack in self._stacks.values():
            while stack:
                stack.pop().shutdown()


#: All pools share it, so that consecutive sweeps don't each pay for starting processes.
_idle_executors = _IdleExecutors()
# An executor that ends after the interpreter has finalised its modules prints errors.
atexit.register(_idle_executors.shut_down)


class WorkerPool:
    """Runs each call in a process of its own, with `thread_count` threads. Idle processes are reused.

    Each process has a separate executor, because an executor terminates all its processes when one of them crashes.
    """

    def __init__(self, thread_count: int) -> None:
        # loky warns when it replaces a worker that has grown by 300 MB, which compilation causes. No call is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs were given", module="joblib")
        self._thread_count = thread_count
        self._busy_executors: dict[Future[Any], Any] = {}
        self._environment = _ProcessEnvironment(uuid.uuid4().hex, Path.cwd(), list(sys.path), dict(os.environ))

    def submit_call(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        from joblib.externals import loky

        while True:
            executor = _idle_executors.acquire_executor(self._thread_count)
            # The process of a reused executor may have terminated while it was idle.
            with _block_sigint(), contextlib.suppress(loky.BrokenProcessPool):
                future: Future[Any] = executor.submit(_call_in_environment, self._environment, function, *arguments)
                self._busy_executors[future] = executor
                return future

    def collect_result(self, future: Future[Any]) -> Any:
        """Return the result of a finished call, and release its process."""
        from joblib.externals import loky

        executor = self._busy_executors.pop(future)
        if isinstance(error := future.exception(), loky.BrokenProcessPool):
            executor.shutdown()
            raise WorkerTerminatedError(" ".join(str(error).split()).partition(" Detailed tracebacks")[0])
        _idle_executors.release_executor(self._thread_count, executor)
        return future.result()

    def close(self) -> None:
        """Kill the processes whose calls are still running, and release the others."""
        for future, executor in self._busy_executors.items():
            if future.done():
                _idle_executors.release_executor(self._thread_count, executor)
            else:
                executor.shutdown(kill_workers=True)
