"""A stored result is reused only while the files and variables that its point has read are unchanged."""

import contextlib
import ctypes
import functools
import importlib
import itertools
import os
import sqlite3
import subprocess
import sys
import tempfile
import threading
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import neurosim as ns
from neurosim.lab.sweeps import dependency_states
from tests.components import Counter, make_scheduler
from tests.core.io import checkpoint_fixtures
from tests.lab.sweeps.call_log import log_call, pop_call_count


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("data").mkdir()


def run_sweep(read_value, jobs=1):
    """Return the values of two points, and the number of them that were computed."""

    def compute_point(rng):
        log_call()
        return {"y": float(read_value())}

    results = ns.sweep(compute_point, {}, repeats=2, store="store", jobs=jobs, errors="raise")
    return results.y.values.tolist(), pop_call_count()


def get_path():
    """The path is in no constant, so only the point's own operations can reveal it."""
    return f"data/{'input'.upper()}"


def write_text(value):
    """Neither the size nor the modification time shows the change."""
    Path(get_path()).write_text(str(value))
    os.utime(get_path(), (1, 1))


def write_hdf5(value):
    with h5py.File(get_path(), "w") as file:
        file["value"] = value


def read_hdf5():
    with h5py.File(get_path()) as file:
        return file["value"][()]


def query_database(statement):
    with contextlib.closing(sqlite3.connect(get_path())) as database:
        return database.execute(statement).fetchone()


def read_with_c():
    libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(1)
    libc.read(descriptor := libc.open(b"data/INPUT", os.O_RDONLY), buffer, 1)
    libc.close(descriptor)
    return buffer.raw


def write_checkpoint(value):
    (model := Counter()).x[0] = value
    ns.save(model, get_path())


def read_optional_file():
    try:
        return Path(get_path()).read_text()
    except FileNotFoundError:
        return 1


@functools.cache
def read_cached():
    return Path(get_path()).read_text()


def write_zarr(value):
    xr.Dataset({"v": ("i", [value])}).to_zarr(get_path(), mode="w", zarr_format=2)


#: For each way to read a value: a function that writes it, and one that reads it.
READER_CASES = {
    "pathlib": (write_text, lambda: Path(get_path()).read_text()),
    "numpy": (write_text, lambda: np.loadtxt(get_path())),
    "memmap": (write_text, lambda: np.memmap(get_path(), mode="r+")[0] - ord("0")),
    "pandas": (write_text, lambda: pd.read_csv(get_path(), header=None).iloc[0, 0]),
    "h5py": (write_hdf5, read_hdf5),
    "zarr": (write_zarr, lambda: xr.open_zarr(get_path(), zarr_format=2, chunks=None).v.values[0]),
    "sqlite": (
        lambda v: query_database(f"PRAGMA user_version = {v}"),
        lambda: query_database("PRAGMA user_version")[0],
    ),
    "checkpoint": (write_checkpoint, lambda: ns.load(get_path()).x[0]),
    "listing": (lambda value: Path(f"data/{value}").touch(), lambda: len(list(Path("data").glob("*")))),
    "missing file": (lambda value: value == 1 or write_text(value), read_optional_file),
    "cached function": (write_text, read_cached),
}
if sys.platform != "win32":
    READER_CASES["C"] = write_text, read_with_c
    READER_CASES["subprocess"] = write_text, lambda: subprocess.check_output(["cat", get_path()])


@pytest.mark.parametrize(
    ("reader_name", "jobs"), [*itertools.product(READER_CASES, [1]), ("h5py", 2), ("cached function", 2)]
)
def test_points_are_reused_until_their_input_changes(reader_name, jobs):
    write_value, read_value = READER_CASES[reader_name]
    for value in 1, 2:
        write_value(value)
        read_value()  # The caller's own cache is now filled.
        assert run_sweep(read_value, jobs) == ([value] * 2, 2)
        assert run_sweep(read_value, jobs) == ([value] * 2, 0)


def test_only_the_points_that_read_a_changed_file_are_recomputed():
    paths = ["data/a", "data/b"]

    def compute_point(index, rng):
        log_call()
        return {"y": np.loadtxt(paths[index])}

    for values, expected_call_count in ([1, 2], 2), ([1, 3], 1), ([1, 3], 0):
        for path, value in zip(paths, values, strict=True):
            Path(path).write_text(str(value))
        assert ns.sweep(compute_point, {"index": [0, 1]}, store="store", jobs=1).y.values.ravel().tolist() == values
        assert pop_call_count() == expected_call_count


def test_a_large_file_is_identified_without_reading_it(monkeypatch):
    monkeypatch.setattr(dependency_states, "_MAX_HASHED_BYTES", 0)
    for value in 1, 22:
        write_text(value)
        assert [run_sweep(READER_CASES["pathlib"][1]) for _ in range(2)] == [([value] * 2, 2), ([value] * 2, 0)]


def test_a_file_that_changes_during_a_point_invalidates_it():
    def read_and_overwrite():
        value = Path(get_path()).read_text()
        Path(get_path()).write_text("22")
        return value

    write_text(1)
    assert run_sweep(read_and_overwrite)[0] == [1, 22]
    assert run_sweep(read_and_overwrite)[0] == [22, 22]


def test_files_that_a_point_creates_are_not_its_inputs():
    def write_and_read():
        with tempfile.TemporaryDirectory() as directory:
            trace = make_scheduler(Counter()).run(
                2, record="a.x", record_to=f"{directory}/t.zarr", checkpoint=f"{directory}/c"
            )
            pd.DataFrame({"x": [os.urandom(8).hex()]}).to_csv("data/output.csv")
            ns.save(Counter(), "data/model.npz")
            return trace["a.x"].values.sum() + ns.load("data/model.npz").x[0]

    assert [run_sweep(write_and_read) for _ in range(2)] == [([3, 3], 2), ([3, 3], 0)]


def test_a_relative_path_follows_the_working_directory(tmp_path, monkeypatch):
    for value in 1, 2:
        (tmp_path / f"{value}/data").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / str(value))
        write_text(value)
        assert ns.sweep(lambda rng: {"y": np.loadtxt(get_path())}, {}, store=tmp_path / "store", jobs=1).y == value


@pytest.mark.parametrize("jobs", [1, 2])
def test_an_environment_variable_is_an_input(monkeypatch, jobs):
    def read_gain():
        return os.getenv("SWEEP_GAIN", "1")

    assert run_sweep(read_gain, jobs) == ([1, 1], 2)
    monkeypatch.setenv("SWEEP_UNRELATED", "1")
    assert run_sweep(read_gain, jobs) == ([1, 1], 0)
    monkeypatch.setenv("SWEEP_GAIN", "2")
    assert run_sweep(read_gain, jobs) == ([2, 2], 2)
    assert (type(os.environ).__module__, os.fspath.__name__) == ("os", "fspath")


@pytest.mark.parametrize("exists", [os.path.exists, os.path.isfile, lambda path: Path(path).exists()])
def test_a_file_whose_existence_is_checked_is_an_input(exists):
    def read_size():
        return Path(get_path()).stat().st_size if exists(get_path()) else 0

    assert run_sweep(read_size) == ([0, 0], 2)
    assert run_sweep(read_size) == ([0, 0], 0)
    for value, size in (1, 1), (100, 3):
        write_text(value)
        assert run_sweep(read_size) == ([size, size], 2)
        assert run_sweep(read_size) == ([size, size], 0)
    Path(get_path()).unlink()
    assert run_sweep(read_size) == ([0, 0], 2)
    assert os.stat.__name__ == "stat"


def test_a_module_with_a_computed_name_is_an_input(monkeypatch):
    monkeypatch.syspath_prepend(Path("data").absolute())
    for value in 1, 22:
        Path("data/plugin_1.py").write_text(f"VALUE = {value}")
        try:
            assert run_sweep(lambda: importlib.import_module(f"plugin_{1}").VALUE) == ([value] * 2, 2)
        finally:
            sys.modules.pop("plugin_1", None)


def test_a_file_that_the_caller_has_opened_is_an_input():
    for value in 1, 2:
        write_text(value)
        with Path(get_path()).open() as file:
            assert [run_sweep(file.read) for _ in range(2)] == [([value] * 2, 2), ([value] * 2, 0)]


def test_a_lazily_loaded_dataset_is_an_input():
    for value in 1, 2:
        xr.Dataset({"v": ("i", [value])}).to_netcdf(get_path(), engine="h5netcdf")
        with xr.open_dataset(get_path(), engine="h5netcdf") as dataset, warnings.catch_warnings(action="ignore"):
            assert run_sweep(lambda: dataset.v.values[0])[0] == [value] * 2


def test_an_object_whose_changes_are_undetectable_prevents_reuse():
    for value in 1, 2:
        write_hdf5(value)
        with h5py.File(get_path()) as file, pytest.warns(RuntimeWarning, match=r"not reused.*h5py"):
            assert run_sweep(lambda: file["value"][()]) == ([value] * 2, 2)


def test_models_that_the_function_holds_allow_reuse():
    sim, settings, table = (
        ns.Scheduler(checkpoint_fixtures.build_network()),
        threading.local(),
        pd.DataFrame({"a": [1.0]}),
    )
    for gain in 1, 2:
        settings.gain = gain

        def step_model():
            sim.step()
            settings.gain *= sim.tick + len(table)
            return settings.gain

        expected = [2 * settings.gain] * 2
        assert [run_sweep(step_model) for _ in range(2)] == [(expected, 2), (expected, 0)]


def test_a_point_depends_on_what_its_inner_sweep_has_reused():
    def run_inner_sweep():
        return ns.sweep(lambda rng: {"y": np.loadtxt(get_path())}, {}, rng=0, store="inner").y.item()

    for value in 1, 2:
        write_text(value)
        assert [run_sweep(run_inner_sweep) for _ in range(2)] == [([value] * 2, 2), ([value] * 2, 0)]
