"""Runs several scenarios in worker processes, so that the failure of one doesn't stop the others."""

import concurrent.futures
import contextlib
import dataclasses
import io
import threading
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from neurosim.core.util.interrupts import intercept_interrupt
from neurosim.core.util.memory_limits import get_free_memory
from neurosim.core.util.progress import show_status
from neurosim.lab.reports.scenario_result import ScenarioResult
from neurosim.lab.scenarios.scenario import Options, Scenario, tune_garbage_collector
from neurosim.lab.terminal import format_error, suppress_status
from neurosim.lab.workers import WorkerPool, WorkerTerminatedError

#: The peak memory of a worker that runs a quick scenario, including the compiler.
_WORKER_BYTES = 1_200_000_000


def try_scenario(name: str, options: Options) -> ScenarioResult:
    """Run a scenario, and store any exception in the result. ``options.data`` has a subdirectory for each data set."""
    result = ScenarioResult(Path(name).stem)
    try:
        scenario = Scenario.find(name)
        result.summary = scenario.summary
        data = scenario.data_in(options.data)
        tune_garbage_collector(scenario, options)
        report = scenario.run(scenario.config_type(out=options.out, seed=options.seed, full=options.full, data=data))
    except Exception as error:
        result.error = str(error) or type(error).__name__
        result.error_details = format_error(error)
    else:
        result.claims = report.claims
        result.figure_name = next((block.content[0] for block in report.blocks if block.block_type == "figure"), "")
    return result


def _try_scenario_with_captured_output(name: str, options: Options) -> ScenarioResult:
    with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(output), suppress_status():
        result = try_scenario(name, options)
    return dataclasses.replace(result, captured_output=output.getvalue())


def get_default_job_count() -> int:
    """Return the number of cores, or the number of workers that fit in the free memory if that is smaller."""
    import joblib

    return int(max(1, min(joblib.cpu_count(), get_free_memory() // _WORKER_BYTES)))


def run_in_parallel(
    names: Sequence[str], options: Options, job_count: int, on_result: Callable[[ScenarioResult], None]
) -> None:
    """Run `job_count` scenarios at a time, and call `on_result` as each one finishes.

    Adjacent scenarios in `names` tend to use the same compiled code, so each worker has a queue with a contiguous
    slice of them. A worker whose queue is empty steals from the end of the longest queue.
    """
    import joblib

    queues = [deque(chunk.tolist()) for chunk in np.array_split(names, job_count)]
    pool = WorkerPool(max(1, joblib.cpu_count() // job_count))
    interrupted = threading.Event()
    running: dict[concurrent.futures.Future[ScenarioResult], tuple[str, deque[str]]] = {}

    def submit_next(queue: deque[str]) -> None:
        if any(queues):
            name = queue.popleft() if queue else max(queues, key=len).pop()
            running[pool.submit_call(_try_scenario_with_captured_output, name, options)] = name, queue

    # A KeyboardInterrupt during a submission would leak a worker process.
    with contextlib.closing(pool), intercept_interrupt(interrupted.set):
        for queue in queues:
            submit_next(queue)
        while running:
            with show_status("Running " + ", ".join(name for name, _ in running.values())):
                while not (finished := concurrent.futures.wait(running, 0.1, "FIRST_COMPLETED").done):
                    if interrupted.is_set():
                        break
            if interrupted.is_set():
                raise KeyboardInterrupt
            for future in finished:
                name, queue = running.pop(future)
                try:
                    result = pool.collect_result(future)
                except WorkerTerminatedError as error:
                    result = ScenarioResult(
                        Path(name).stem, error="its worker process terminated", error_details=f"error: {error}"
                    )
                submit_next(queue)
                on_result(result)
