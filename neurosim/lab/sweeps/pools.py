"""The pools that run batches of points: local worker processes, and a Dask cluster."""

import concurrent.futures
import contextlib
import math
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from neurosim.core.util.errors import FileError, InvalidTypeError, StateError
from neurosim.lab.sweeps.job_serialisation import run_cluster_batch, run_local_batch
from neurosim.lab.sweeps.points import Outcome
from neurosim.lab.workers import WorkerPool, WorkerTerminatedError


class Pool(Protocol):
    """Runs batches of one serialised job."""

    #: Whether a worker's crash affects only the batch that caused it.
    isolates_batches: bool

    def get_capacity(self) -> int:
        """Return the number of batches that should be submitted at a time."""

    def submit_batch(self, indices: Sequence[int]) -> Any:
        """Return a future."""

    def collect_outcomes(self, future: Any) -> list[Outcome]:
        """Return the outcomes of a finished future, or raise `WorkerTerminatedError`."""

    def close(self) -> None:
        """Cancel the batches that are still running."""


class LocalPool:
    isolates_batches = True

    def __init__(self, payload: bytes, worker_count: int, thread_count: int) -> None:
        self._worker_count = worker_count
        self._workers = WorkerPool(thread_count)
        self._directory = tempfile.TemporaryDirectory(prefix="neurosim-sweep-", ignore_cleanup_errors=True)
        self._payload_path = Path(self._directory.name) / "job"
        try:
            self._payload_path.write_bytes(payload)
        except OSError as error:
            raise FileError(f"can't write the workers' job to {self._directory.name}: {error.strerror}") from None

    def get_capacity(self) -> int:
        return self._worker_count

    def submit_batch(self, indices: Sequence[int]) -> Any:
        return self._workers.submit_call(run_local_batch, str(self._payload_path), indices)

    def collect_outcomes(self, future: Any) -> list[Outcome]:
        return list(self._workers.collect_result(future))

    def close(self) -> None:
        self._workers.close()
        self._directory.cleanup()


@contextlib.contextmanager
def connect_client(cluster: Any) -> Iterator[Any]:
    """Yield a Dask client for a client, a cluster or an address."""
    try:
        import distributed
    except ImportError:
        raise StateError("a cluster needs Dask; install neurosim's 'cluster' extra") from None
    if isinstance(cluster, distributed.Client):
        yield cluster
        return
    if not (isinstance(cluster, str) or hasattr(cluster, "scheduler_address")):
        raise InvalidTypeError(f"cluster must be a Dask client, cluster or address, not {cluster!r:.60}")
    try:
        client = distributed.Client(cluster, set_as_default=False)
    except OSError as error:
        raise FileError(f"can't connect to a Dask scheduler at {cluster}: {error}") from None
    with contextlib.closing(client):
        yield client


def _run_at_most_once(event_name: str, payload: bytes, job_id: str, indices: Sequence[int]) -> list[Outcome] | None:
    """Return None if the batch has started before. Dask's own retries would let one point crash four workers."""
    import distributed

    if (has_started := distributed.Event(event_name)).is_set():
        return None
    has_started.set()
    return run_cluster_batch(payload, job_id, indices)


class DaskPool:
    #: A worker's crash ends the batches in all its threads.
    isolates_batches = False

    def __init__(self, payload: bytes, client: Any) -> None:
        self._client = client
        self._payload = payload
        self._job_id = uuid.uuid4().hex
        self._payload_future = self._submit_payload()
        #: For the future of each running batch, the name of the event that is set when the batch starts.
        self._event_names: dict[Any, str] = {}
        self._thread_count = 0
        self._last_count_time = -math.inf

    def _submit_payload(self) -> Any:
        """Dask recomputes the result of a task if its worker crashes, whereas scattered data would be lost."""
        return self._client.submit(bytes, self._payload, pure=False)

    def get_capacity(self) -> int:
        """Twice the cluster's threads, so that each has a batch queued. They are recounted every second."""
        if time.monotonic() > self._last_count_time + 1:
            self._thread_count = sum(self._client.nthreads().values())
            self._last_count_time = time.monotonic()
        return 2 * max(self._thread_count, 1)

    def submit_batch(self, indices: Sequence[int]) -> Any:
        if self._payload_future.status == "error":  # Its task was assigned to workers that points have crashed.
            self._payload_future = self._submit_payload()
        event_name = f"neurosim-{uuid.uuid4().hex}"
        future = self._client.submit(
            _run_at_most_once, event_name, self._payload_future, self._job_id, tuple(indices), pure=False
        )
        self._event_names[future] = event_name
        return future

    def collect_outcomes(self, future: Any) -> list[Outcome]:
        import distributed

        try:
            outcomes = future.result()
        except distributed.KilledWorker as error:
            raise WorkerTerminatedError(str(error)) from None
        except concurrent.futures.CancelledError as error:
            raise StateError(f"the cluster cancelled a batch of the sweep: {error}") from None
        finally:
            self._clear_event(self._event_names.pop(future))
        if outcomes is None:
            raise WorkerTerminatedError("The Dask worker that ran it was lost.")
        return list(outcomes)

    def _clear_event(self, event_name: str) -> None:
        import distributed

        if self._client.status == "running":
            distributed.Event(event_name, self._client).clear()

    def close(self) -> None:
        if self._client.status == "running":
            self._client.cancel([*self._event_names, self._payload_future])
        for event_name in self._event_names.values():
            self._clear_event(event_name)
