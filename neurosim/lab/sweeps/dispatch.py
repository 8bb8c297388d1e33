"""Runs a sweep's pending points in batches, and retries those whose worker has crashed."""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from neurosim.core.compiler.threads.limits import threads
from neurosim.core.util.interrupts import block_interrupts, intercept_interrupt
from neurosim.lab.sweeps.points import BATCH_SECONDS, Failure, Job, Outcome
from neurosim.lab.sweeps.pools import Pool
from neurosim.lab.workers import WorkerTerminatedError


class PointDispatcher:
    """Runs the points with the indices `pending`, and passes the outcomes of each batch to `on_batch`.

    After a worker's crash, each point of its batch is retried as a batch of one. After the crash of a batch of one, its
    point is retried in isolation, where no other point can cause a crash. Only a crash in isolation fails a point.
    """

    def __init__(self, pending: Iterable[int], on_batch: Callable[[dict[int, Outcome]], None]) -> None:
        self._pending = deque(pending)
        self._on_batch = on_batch
        self._max_batch_size = 1
        self._retry_singly: deque[int] = deque()
        self._retry_in_isolation: deque[int] = deque()
        self._isolated: set[int] = set()

    def run_in_process(self, job: Job) -> None:
        outcomes, last_batch_time = {}, time.monotonic()
        with threads(job.thread_count):
            try:
                for index in self._pending:
                    outcomes[index] = job.run_point(index)
                    if time.monotonic() > last_batch_time + BATCH_SECONDS:
                        with block_interrupts():
                            batch, outcomes, last_batch_time = outcomes, {}, time.monotonic()
                            self._on_batch(batch)
            finally:
                with block_interrupts():
                    self._on_batch(outcomes)

    def run_in_pool(self, pool: Pool) -> None:
        """Run the points in `pool`, and close it."""
        running: dict[Any, list[int]] = {}
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # A KeyboardInterrupt while submitting or collecting would leak a worker process or lose a result.
        interrupted = threading.Event()
        with contextlib.closing(pool), intercept_interrupt(interrupted.set):
            while self._pending or self._retry_singly or self._retry_in_isolation or running:
                while len(running) < pool.get_capacity() and (batch := self._take_batch(pool, len(running))):
                    running[future := pool.submit_batch(batch)] = batch
                    future.add_done_callback(finished.put)
                try:
                    future = finished.get(timeout=0.1)  # A cluster's capacity may grow in the meantime.
                except queue.Empty:
                    self._on_batch({})  # This lets the progress bar appear before the first point ends.
                else:
                    self._collect_batch(pool, future, running.pop(future))
                if interrupted.is_set():
                    for future in [future for future in running if future.done()]:
                        self._collect_batch(pool, future, running.pop(future))
                    raise KeyboardInterrupt

    def _take_batch(self, pool: Pool, running_count: int) -> list[int]:
        if self._retry_singly:
            return [self._retry_singly.popleft()]
        if self._retry_in_isolation and (pool.isolates_batches or not (running_count or self._pending)):
            self._isolated.add(index := self._retry_in_isolation.popleft())
            return [index]
        size = min(self._max_batch_size, len(self._pending), 1 + len(self._pending) // (2 * pool.get_capacity()))
        return [self._pending.popleft() for _ in range(size)]

    def _collect_batch(self, pool: Pool, future: Any, batch: list[int]) -> None:
        try:
            outcomes = pool.collect_outcomes(future)
        except WorkerTerminatedError as error:
            if batch[0] in self._isolated:
                self._on_batch({batch[0]: Failure(f"its worker process terminated. {error}")})
            else:
                (self._retry_in_isolation if len(batch) == 1 else self._retry_singly).extend(batch)
            return
        self._pending.extendleft(reversed(batch[len(outcomes) :]))  # The batch may have reached its time limit.
        self._max_batch_size = 2 * len(outcomes)
        self._on_batch(dict(zip(batch, outcomes, strict=False)))
