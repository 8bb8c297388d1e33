"""A checkpoint, a streamed trace and a sweep store that neurosim 0.1.0 wrote."""

import shutil
import sys

import numpy as np
import pytest
import xarray as xr

import neurosim as ns
from neurosim.lab.sweeps import read_store
from tests.core.io import checkpoint_fixtures
from tests.core.io.checkpoint_fixtures import RECORD
from tests.core.io.release_0_1_0 import generate
from tests.core.io.release_0_1_0.generate import CHECKPOINT_TICK, FINAL_TICK, TRACE_TICK

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="a directory in the trace has * in its name")


@pytest.fixture(autouse=True)
def unpack_archive(tmp_path, monkeypatch):
    shutil.unpack_archive(generate.ARCHIVE_PATH, tmp_path)
    monkeypatch.chdir(tmp_path)


def assert_expected_trace(trace, first_tick, last_tick):
    assert trace.tick.values.tolist() == list(range(first_tick, last_tick + 1))
    with np.load("expected_trace.npz") as expected:
        for name in RECORD:
            assert trace[name].dtype == expected[name].dtype
            np.testing.assert_allclose(trace[name], expected[name][first_tick - 1 : last_tick], rtol=1e-12)


def assert_expected_sweep(results):
    with np.load("expected_sweep.npz") as expected:
        assert set(results.data_vars) == set(expected)
        for name in expected:
            np.testing.assert_array_equal(results[name], expected[name])


def test_checkpoint_continues_and_resets():
    sim = ns.load("run.npz", using=checkpoint_fixtures.STORED_CLASSES)
    assert_expected_trace(sim.run(FINAL_TICK - sim.tick, record=RECORD), CHECKPOINT_TICK + 1, FINAL_TICK)
    sim.reset()
    assert_expected_trace(sim.run(FINAL_TICK, record=RECORD), 1, FINAL_TICK)


def test_trace_opens_with_every_row():
    assert_expected_trace(xr.open_zarr("trace.zarr"), 1, TRACE_TICK)


def test_long_run_resumes_from_checkpoint_and_trace():
    sim = ns.load("run.npz", using=checkpoint_fixtures.STORED_CLASSES)
    trace = sim.run(FINAL_TICK - sim.tick, record=RECORD, record_to="trace.zarr", checkpoint="run.npz")
    assert_expected_trace(trace, 1, FINAL_TICK)
    assert_expected_trace(xr.open_zarr("trace.zarr"), 1, FINAL_TICK)
    assert ns.load("run.npz").tick == FINAL_TICK


def test_sweep_store_opens_with_every_result():
    (results,) = read_store("sweep_store", generate.GRID, repeats=2)
    assert_expected_sweep(results)


def test_sweep_continues_with_the_stored_seed():
    results = ns.sweep(generate.compute_point, generate.GRID, repeats=3, store="sweep_store", jobs=1)
    assert_expected_sweep(results.isel(repeat=slice(2)))
    old, new = read_store("sweep_store", generate.GRID, repeats=2)
    xr.testing.assert_identical(old, new)
