"""The public functions: `sweep`, which connects the grid, the store and the pools, and `read_store`."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from neurosim.core.util.errors import BadValueError, InvalidTypeError, MissingFileError, SweepError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.progress import ProgressBar
from neurosim.core.util.type_aliases import Seed
from neurosim.core.util.validation import lookup_option, spawn_generator, validate_int
from neurosim.lab.sweeps.dataset import build_dataset, reject_dimension_mismatches
from neurosim.lab.sweeps.dependency_states import read_states
from neurosim.lab.sweeps.dispatch import PointDispatcher
from neurosim.lab.sweeps.grid import Grid
from neurosim.lab.sweeps.job_serialisation import serialise_job
from neurosim.lab.sweeps.points import Failure, Job, Outcome, is_running_point
from neurosim.lab.sweeps.pools import DaskPool, LocalPool, connect_client
from neurosim.lab.sweeps.result_cache import ResultCache
from neurosim.lab.sweeps.store import DATABASE_NAME, Store
from neurosim.lab.workers import is_worker

if TYPE_CHECKING:
    import xarray

_MAX_LISTED_FAILURES = 5


def sweep(
    function: Callable[..., Mapping[str, Any]],
    grid: Mapping[str, Iterable[Any]],
    *,
    repeats: int = 1,
    rng: Seed = None,
    store: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    threads: int = 1,
    errors: Literal["warn", "raise"] = "warn",
    progress: bool | None = None,
) -> xarray.Dataset:
    """Call ``function(**point, rng=generator)`` for every combination of the grid's values, `repeats` times.

    Each point's generator depends only on `rng`, the point's values and the repeat index, so the result doesn't depend
    on where or in which order the points run.

    Parameters
    ----------
    function : callable
        It returns a mapping of names to numbers or arrays.
    grid : mapping of str to iterable
        The values of each parameter. A scalar or a string is a single value.
    repeats : int
        The number of calls for each combination, each with a different generator.
    rng : int or numpy.random.Generator, optional
        The seed. By default it is random, or the store's seed if there is a store.
    store : str or path-like, optional
        A directory in which finished points are saved. They are reused while the code, its settings, the files that
        it reads and `rng` are unchanged.
    jobs : int, optional
        The number of worker processes; with 1, the points run in this process. By default all cores are used.
    cluster : distributed.Client, Dask cluster or str, optional
        A Dask client, cluster or scheduler address, to use instead of local workers.
    threads : int
        The number of threads that BLAS and compiled code may use in each point.
    errors : {"warn", "raise"}
        How failed points are reported, after all the others have run. "warn" issues a RuntimeWarning. "raise" raises
        `SweepError`, as does a sweep in which every point fails.
    progress : bool, optional
        Whether to show a progress bar. By default it appears after 2 seconds, in a terminal or a notebook.

    Returns
    -------
    xarray.Dataset
        A variable for each name that `function` returns. Its dimensions are the parameters, then ``repeat``, then the
        returned array's own. A failed point is NaN, and its error message is in the variable ``failure``.
    """
    if not callable(function):
        raise InvalidTypeError(f"sweep takes a function and then a grid, but the first argument is {function!r:.60}")
    raise_on_failure = lookup_option("errors", errors, {"warn": False, "raise": True})
    threads = validate_int("threads", threads, 1)
    jobs = None if jobs is None else validate_int("jobs", jobs, 1)
    if jobs and cluster is not None:
        raise BadValueError(f"jobs={jobs} can't be combined with cluster, which has its own number of workers")
    points = Grid(grid, repeats, _draw_entropy(rng))
    job = Job(function, points, threads)
    outcomes: dict[int, Outcome] = {}
    with contextlib.ExitStack() as stack:
        get_client = functools.cache(lambda: stack.enter_context(connect_client(cluster)))

        def read_current_states(keys: list[str]) -> dict[str, str]:
            """Read them where the points run, since a cluster's files may differ from this machine's."""
            return read_states(keys) if cluster is None else get_client().submit(read_states, keys, pure=False).result()

        cache = None
        if store is not None:
            opened_store = stack.enter_context(contextlib.closing(Store(store)))
            if rng is None:
                points.entropy = opened_store.get_entropy(points.entropy) or points.entropy
            cache = ResultCache(opened_store, job)
            job.tracking = cache.tracking
            outcomes.update(cache.read_valid_results(read_current_states))
        progress_bar = stack.enter_context(ProgressBar("points", points.size, progress))
        progress_bar.advance(len(outcomes))

        def record_batch(batch: dict[int, Outcome]) -> None:
            results = {index: outcome for index, outcome in batch.items() if not isinstance(outcome, Failure)}
            if cache and results:
                cache.write_results(results)
            if results and not outcomes:  # Fail after the first batch, and not after all points have been computed.
                point_bytes = sum(variable.values.nbytes for variable in next(iter(results.values())).values())
                hint = "Return smaller arrays, or split the grid."
                check_available_memory("the sweep's result", 2 * point_bytes * points.size, hint)
            outcomes.update(batch)
            progress_bar.advance(len(batch))

        if pending := [index for index in range(points.size) if index not in outcomes]:
            _run_points(job, PointDispatcher(pending, record_batch), jobs, None if cluster is None else get_client())
    reject_dimension_mismatches(outcomes)
    dataset = build_dataset(points, outcomes)
    if failures := {index: outcome for index, outcome in sorted(outcomes.items()) if isinstance(outcome, Failure)}:
        message = _format_failures(points, failures)
        if raise_on_failure or len(failures) == points.size:
            raise SweepError(message, dataset)
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return dataset


def read_store(
    store: str | os.PathLike[str], grid: Mapping[str, Iterable[Any]], *, repeats: int = 1, rng: Seed = None
) -> list[xarray.Dataset]:
    """Read a grid's results from a sweep's store, including those that `sweep` would recompute.

    Parameters
    ----------
    store : str or path-like
        The store's directory.
    grid, repeats, rng
        As they were passed to `sweep`. They identify the points.

    Returns
    -------
    list of xarray.Dataset
        One for each version of the code that has computed any of these points, the latest last. The points that a
        version has not computed are NaN.
    """
    if not (Path(store) / DATABASE_NAME).is_file():
        raise MissingFileError(f"{store} is not a sweep's store: it has no {DATABASE_NAME}")
    points = Grid(grid, repeats, _draw_entropy(rng))
    datasets = []
    with contextlib.closing(Store(store)) as opened_store:
        if rng is None:
            points.entropy = opened_store.get_entropy() or points.entropy
        index_by_key = {points.compute_key(index): index for index in range(points.size)}
        for code_digest in opened_store.list_code_digests():
            if results := opened_store.read_results(code_digest, index_by_key):
                outcomes: dict[int, Outcome] = {index_by_key[key]: result for key, result in results.items()}
                reject_dimension_mismatches(outcomes)
                datasets.append(build_dataset(points, outcomes))
    return datasets


def _draw_entropy(rng: Seed) -> int:
    return int.from_bytes(spawn_generator(rng).bytes(16))


def _run_points(job: Job, dispatcher: PointDispatcher, worker_count: int | None, client: Any) -> None:
    """Choose where the points run. Even a single point goes to a worker, so that its crash doesn't end the caller."""
    import joblib

    # An enclosing sweep or process pool uses the cores already.
    is_nested = is_running_point() or is_worker() or multiprocessing.current_process().daemon
    if client is not None:
        dispatcher.run_in_pool(DaskPool(serialise_job(job), client))
    elif worker_count == 1 or is_nested:
        dispatcher.run_in_process(job)
    else:
        worker_count = worker_count or max(1, joblib.cpu_count() // job.thread_count)
        dispatcher.run_in_pool(LocalPool(serialise_job(job), worker_count, job.thread_count))


def _format_failures(grid: Grid, failures: Mapping[int, Failure]) -> str:
    """List the first failures, and the traceback of the very first."""
    listed = list(failures.items())[:_MAX_LISTED_FAILURES]
    lines = [f"{len(failures)} of {grid.size} points failed:"]
    lines += [f"  {grid.format_point(index)}: {failure.summary}" for index, failure in listed]
    if len(failures) > len(listed):
        lines.append("  ...")
    return "\n".join([*lines, listed[0][1].traceback]).strip()
