"""``ns.sweep``: grids, random streams, workers, results and failures."""

import functools
import itertools
import os
import signal
import sys
import threading
import types
from pathlib import Path

import joblib
import numba
import numpy as np
import pytest
import threadpoolctl
import xarray as xr

import neurosim as ns
from neurosim.cells import NoiseSource
from tests.components import make_scheduler

SCALE = 1


def draw_noise(rng, mean=0.0, **_):
    return {"draw": mean + SCALE * rng.normal(), "row": rng.integers(9, size=3)}


def log_and_draw(log, x, rng):
    with Path(log).open("a") as file:
        file.write(f"{x}\n")
    return {"y": x + rng.random()}


@ns.kernel
def double_value(x):
    return 2 * x


def record_noise(std, rng):
    trace = make_scheduler(NoiseSource(2, std=double_value(std), rng=rng)).run(5, record="a.x")
    return {"x": trace["a.x"]}


def test_results_are_labelled_by_parameter_and_repeat():
    grid = {"mean": np.array([0.0, 100.0]), "rule": ["a", "b", "c"], "shape": [(1, 2), None], "fixed": "text"}
    results = ns.sweep(draw_noise, grid, repeats=10, rng=0)
    assert results.row.dims == ("mean", "rule", "shape", "fixed", "repeat", "row_0")
    assert results.row.dtype == np.int64
    assert results["shape"].values.tolist() == [(1, 2), None]
    assert (abs(results.draw - results["mean"]) < 6).all()
    assert len(np.unique(results.draw.sel(mean=0))) == 60  # Ten replicates with one seed are ten streams.


def test_a_stream_depends_on_the_point_and_seed_but_not_on_the_rest_of_the_grid():
    small = ns.sweep(draw_noise, {"mean": [2], "rule": ["b"]}, rng=1)
    large = ns.sweep(draw_noise, {"rule": ["a", "b"], "mean": [1.0, 2.0]}, repeats=2, rng=1)
    assert small.draw.item() == large.draw.sel(mean=2, rule="b", repeat=0)
    assert small.draw.item() != ns.sweep(draw_noise, {"mean": [2], "rule": ["b"]}, rng=2).draw.item()
    assert ns.sweep(draw_noise, {}).draw.item() != ns.sweep(draw_noise, {}).draw.item()


def test_workers_give_identical_results_and_keep_named_dimensions():
    in_process, in_workers = (
        ns.sweep(record_noise, {"std": [1.0, 2.0]}, repeats=3, rng=0, jobs=jobs) for jobs in (1, 2)
    )
    xr.testing.assert_identical(in_process, in_workers)
    assert in_process.tick.values.tolist() == [1, 2, 3, 4, 5]


def test_workers_get_the_current_globals_working_directory_and_environment(monkeypatch, tmp_path):
    def read_process_state(rng):
        return {"observed": [SCALE, Path("marker").exists(), "SWEEP_MARKER" in os.environ]}

    assert ns.sweep(read_process_state, {}, jobs=2).observed.values.tolist() == [[1, 0, 0]]
    monkeypatch.setitem(globals(), "SCALE", 7)
    monkeypatch.setenv("SWEEP_MARKER", "1")
    monkeypatch.chdir(tmp_path)
    Path("marker").touch()
    assert ns.sweep(read_process_state, {}, repeats=2, jobs=2).observed.values.tolist() == [[7, 1, 1]] * 2


def test_by_default_every_core_has_a_worker_and_no_point_runs_in_the_caller():
    pids = ns.sweep(lambda rng: {"pid": os.getpid()}, {}, repeats=2).pid.values
    assert len(set(pids) - {os.getpid()}) == min(2, joblib.cpu_count())


@pytest.mark.parametrize("jobs", [1, 2])
def test_points_get_one_thread_and_inner_sweeps_stay_in_their_process(jobs):
    def run_inner_sweep(rng):
        inner = ns.sweep(lambda rng: {"pid": os.getpid()}, {}, repeats=3, rng=rng, jobs=2)
        max_threads = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        return {
            "is_same_process": (inner.pid == os.getpid()).all(),
            "threads": max(max_threads, numba.get_num_threads()),
        }

    original_thread_count = numba.get_num_threads()
    with threadpoolctl.threadpool_limits(2):
        results = ns.sweep(run_inner_sweep, {}, repeats=2, jobs=jobs)
    assert results.is_same_process.all()
    assert (results.threads == 1).all()
    assert numba.get_num_threads() == original_thread_count


def test_a_point_cannot_change_the_values_of_others():
    def modify_weights(weights, rng):
        weights += 1
        return {"total": weights.sum()}

    weights = np.zeros(2)
    assert ns.sweep(modify_weights, {"weights": [weights]}, repeats=3).total.values.tolist() == [[2, 2, 2]]
    assert not weights.any()


def test_array_axis_is_renamed_if_a_parameter_or_result_has_its_name():
    results = ns.sweep(lambda x_0, rng: {"x": [x_0, 5], "v": [1, 2, 3], "v_0": 1}, {"x_0": [1, 2]}, jobs=1)
    assert results.x.dims == ("x_0", "repeat", "x_0_")
    assert (results.x.sel(x_0=2).values.tolist(), results.v_0.values.tolist()) == ([[2, 5]], [[1], [1]])


def test_results_are_never_mislabelled_overwritten_or_unmasked():
    x = xr.DataArray([1, 2, 3, 4], {"tick": [1, 2, 3, 4]})
    with pytest.raises(ns.SweepError, match="'late' has other labels along 'tick'"):
        ns.sweep(lambda rng: {"early": x[:2], "late": x[2:]}, {}, jobs=1)
    with pytest.raises(ns.SweepError, match="can't be called 'tick'"):
        ns.sweep(lambda rng: {"tick": 4, "x": x}, {}, jobs=1)
    masked = ns.sweep(lambda rng: {"y": np.ma.masked_equal([1, -9], -9)}, {}, jobs=1)
    np.testing.assert_array_equal(masked.y, [[1, np.nan]])


def test_arrays_of_different_lengths_are_padded():
    results = ns.sweep(lambda n, rng: {"v": np.arange(n), **({"big": 2**60 + 1} if n == 1 else {})}, {"n": [1, 2]})
    np.testing.assert_array_equal(results.v[:, 0], [[0, np.nan], [0, 1]])
    assert results.big.values[0, 0] == 2**60 + 1


@pytest.mark.parametrize(
    ("fail", "jobs", "message"),
    [
        (lambda: 1 / 0, 1, "ZeroDivisionError"),
        (lambda: 1 / 0, 2, "ZeroDivisionError"),
        (lambda: "text", 1, "a result needs a str key and a numeric value"),
        (lambda: [1, 2], 1, r"'y' has shape \(2,\)"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), None, "its worker process terminated"),
    ],
)
def test_failed_point_is_reported_and_the_others_have_results(fail, jobs, message):
    with pytest.warns(RuntimeWarning, match=f"1 of 40 points failed:\n  x=23, repeat=0: .*{message}"):
        results = ns.sweep(lambda x, rng: {"y": fail() if x == 23 else x}, {"x": range(40)}, jobs=jobs)
    np.testing.assert_array_equal(results.y[:, 0], np.where(np.arange(40) == 23, np.nan, np.arange(40)))
    assert np.flatnonzero(results.failure != "").tolist() == [23]


def test_failures_raise_on_request_or_when_every_point_fails():
    with pytest.raises(ns.SweepError, match="x=0") as error_info:
        ns.sweep(lambda x, rng: {"y": 1 / x}, {"x": [0, 2]}, errors="raise")
    assert error_info.value.results.y.sel(x=2) == 0.5
    with pytest.raises(ns.SweepError, match="unexpected keyword argument 'rng'"):
        ns.sweep(lambda x: {"y": x}, {"x": [0, 2]})


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"x": []}, {}, "no values"),
        ({"x": [1, 1]}, {}, "twice"),
        ({"x": {1, 2}}, {}, "no order"),
        ({"repeat": [1]}, {}, "can't be called"),
        ([1, 2], {}, "grid maps parameters"),
        ({}, {"repeats": 0}, "at least 1"),
        ({}, {"cluster": 3}, "Dask client"),
        (dict.fromkeys("abcde", range(1000)), {}, "GB"),
        ({"x": range(10**12)}, {}, "1,000,000,000,000 points"),
        ({"x": range(10**30)}, {}, "GB"),
        ({"x": np.broadcast_to(0.0, 10**12)}, {}, "GB"),
        ({"x": itertools.count()}, {"repeats": 1000}, "an iterator with more than"),
    ],
)
def test_invalid_arguments_are_rejected(grid, options, message):
    with pytest.raises(ns.NeurosimError, match=message):
        ns.sweep(draw_noise, grid, **options)


def test_unpicklable_function_raises_with_a_hint():
    lock = threading.Lock()
    with pytest.raises(TypeError, match="jobs=1"):
        ns.sweep(lambda rng: {"locked": lock.locked()}, {}, jobs=2)


@pytest.mark.parametrize("seed", [0, None])
def test_a_store_computes_each_point_once(tmp_path, seed):
    function, log = functools.partial(log_and_draw, tmp_path / "log"), tmp_path / "log"
    first = ns.sweep(function, {"x": [1, 2]}, rng=seed, store=tmp_path / "store", jobs=1)
    second = ns.sweep(function, {"x": [3, 2, 1]}, rng=seed, store=tmp_path / "store")
    xr.testing.assert_identical(second.sel(x=[1, 2]), first)
    assert log.read_text().split() == ["1", "2", "3"]
    ns.sweep(function, {"x": [1]}, rng=5, store=tmp_path / "store", jobs=1)
    assert log.read_text().split() == ["1", "2", "3", "1"]


def test_progress_counts_points(capsys):
    ns.sweep(draw_noise, {"mean": [1, 2, 3]}, progress=True)
    assert "3/3" in capsys.readouterr().err


def test_a_function_from_a_module_without_a_file_runs_in_workers(monkeypatch):
    module = types.ModuleType("in_memory_module")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec("def compute_point(x, rng): return {'y': 2 * x}", vars(module))
    assert ns.sweep(module.compute_point, {"x": [1, 2]}, jobs=2).y.values.ravel().tolist() == [2, 4]
