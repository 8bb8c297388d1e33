"""Serialises a job, and runs its batches in a worker, which deserialises it only once."""

import atexit
import contextlib
import io
import pickle
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from neurosim.core.compiler.threads.limits import threads
from neurosim.core.io.symbols import private_definitions
from neurosim.core.model.user_components import find_loadable_components
from neurosim.core.util.errors import InvalidTypeError
from neurosim.core.util.user_modules import unpickled_definitions
from neurosim.lab.sweeps.fingerprint import references_load
from neurosim.lab.sweeps.pickling import ByValuePickler, IsolatingUnpickler
from neurosim.lab.sweeps.points import Job, Outcome


def serialise_job(job: Job) -> bytes:
    """Pickle the job. If it may load a checkpoint, append the user's definitions that a checkpoint can refer to."""
    pickler = ByValuePickler(stream := io.BytesIO())
    try:
        pickler.dump(job)
    except (TypeError, pickle.PicklingError) as error:
        raise InvalidTypeError(
            f"the function, or an object that it uses, can't be pickled for a worker: {error}. "
            "Create that object inside the function, or pass jobs=1 to run every point in this process."
        ) from None
    payload = stream.getvalue()
    with contextlib.suppress(TypeError, pickle.PicklingError):  # The job may not need the definitions.
        if any(references_load(definition) for definition in pickler.definitions):
            pickler.dump(find_loadable_components())
            pickler.dump(list(pickler.definitions))
            payload = stream.getvalue()
    return payload


def _deserialise_job(unpickler: pickle.Unpickler) -> tuple[Job, dict[tuple[str, str], Any]]:
    """Return the job, and the appended definitions by module and qualified name."""
    job, definitions = unpickler.load(), {}
    with contextlib.suppress(EOFError):
        unpickler.load()
        # A kernel precedes the Python function that it wraps, which has the same name. The kernel takes precedence.
        definitions = {(item.__module__, item.__qualname__): item for item in reversed(unpickler.load())}
    unpickled_definitions.clear()
    unpickled_definitions.update(definitions)
    return job, definitions


class _ClusterJobCache(threading.local):
    """The latest job of a Dask worker's thread. Each thread has its own copy, and so of the function's models."""

    job_id: str | None = None
    job: Job
    definitions: dict[tuple[str, str], Any]

    def run_batch(self, payload: bytes, job_id: str, indices: Sequence[int]) -> list[Outcome]:
        if job_id != self.job_id:
            self.job, self.definitions = _deserialise_job(IsolatingUnpickler(io.BytesIO(payload)))
            self.job_id = job_id
        reset_token = private_definitions.set(self.definitions)
        try:
            with threads(self.job.thread_count):
                return self.job.run_batch(indices)
        finally:
            private_definitions.reset(reset_token)


class _LocalJobCache:
    """The latest job of a local worker process. Its thread limit stays in effect between batches."""

    def __init__(self) -> None:
        self._path: str | None = None
        self._job: Job | None = None
        self._thread_limit = contextlib.ExitStack()

    def run_batch(self, path: str, indices: Sequence[int]) -> list[Outcome]:
        if self._job is None or path != self._path:
            self.close()
            with Path(path).open("rb") as file:
                self._job, _ = _deserialise_job(pickle.Unpickler(file))
            self._path = path
            self._thread_limit.enter_context(threads(self._job.thread_count))
        return self._job.run_batch(indices)

    def close(self) -> None:
        self._job = None
        self._thread_limit.close()


# A worker is called through a pickled function, so its cache has to be reachable from the module.
_cluster_job_cache = _ClusterJobCache()
_local_job_cache = _LocalJobCache()
atexit.register(_local_job_cache.close)


def run_cluster_batch(payload: bytes, job_id: str, indices: Sequence[int]) -> list[Outcome]:
    return _cluster_job_cache.run_batch(payload, job_id, indices)


def run_local_batch(payload_path: str, indices: Sequence[int]) -> list[Outcome]:
    return _local_job_cache.run_batch(payload_path, indices)
