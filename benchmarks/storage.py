"""Checkpoints, streamed traces, tables and sweeps.

Saving and loading are compared with `numpy.savez` and `numpy.load` of the same arrays, every one of which is read,
on new files in the temporary directory. A loaded scheduler has also been linked, and is ready to step. Replacing an
existing checkpoint waits for the disk, so its peer calls `os.fsync` too. Tables are compared with `pandas.read_csv`,
which parses the dates too, and the stream with the same run recorded in memory and then written by xarray.

Sweeps are timed by the wall clock and need two idle cores. A point uses 0.1 s of CPU time, and the speed-up is over a
plain loop: once with workers reused from an earlier sweep, and once in a new process, their start-up included.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import neurosim as ns
from benchmarks.harness import Row, make_speedup_row, measure_median_seconds
from neurosim.cells import NoiseSource, RateCells
from neurosim.data.tables import read_series, read_table


def make_time_ratio_row(label, seconds, at_most):
    peer = next(name for name in seconds if name != "neurosim")
    return Row(label, seconds["neurosim"] / seconds[peer], at_most=at_most, seconds=seconds, note=f"the time of {peer}")


def build_ring(count, size):
    """A simulation that has run, and the arrays that define it: each field, and each connection's weights."""
    rng, net = np.random.default_rng(0), ns.Network()
    for i in range(count):
        net.add(f"c{i}", RateCells(size)).x = rng.random(size)
    for i in range(count):
        weights = rng.normal(size=(size, size)) / size
        net.connect(f"c{i - 1 if i else count - 1}.x", f"c{i}.u", weights, int(not i), f"w{i}" if i % 2 else None)
    sim = ns.Scheduler(net)
    sim.run(3)
    arrays = [np.asarray(v) for name in net for v in vars(net[name]).values() if isinstance(v, np.ndarray)]
    return sim, arrays + [np.asarray(connection.weights) for connection in net.connections]


def measure_checkpoints(directory, label, count, size):
    sim, arrays = build_ring(count, size)
    checkpoint_path, numpy_path = directory / "checkpoint.npz", directory / "arrays.npz"

    def load_arrays():
        with np.load(numpy_path) as file:
            return [file[name] for name in file]

    def replace_file():
        with numpy_path.open("wb") as file:
            np.savez(file, *arrays)
            file.flush()
            os.fsync(file.fileno())

    jobs = {
        "neurosim": lambda: (checkpoint_path.unlink(missing_ok=True), sim.save(checkpoint_path)),
        "numpy.savez": lambda: (numpy_path.unlink(missing_ok=True), np.savez(numpy_path, *arrays)),
    }
    yield make_time_ratio_row(f"save {label}", measure_median_seconds(jobs), 1.5)
    np.testing.assert_array_equal(ns.load(checkpoint_path).network["c1"].x, sim.network["c1"].x)
    yield make_time_ratio_row(
        f"load {label}",
        measure_median_seconds({"neurosim": lambda: ns.load(checkpoint_path), "numpy.load": load_arrays}),
        1.5,
    )
    if size > 1000:
        jobs = {"neurosim": lambda: sim.save(checkpoint_path), "numpy.savez and fsync": replace_file}
        yield make_time_ratio_row(f"replace a checkpoint of {label}", measure_median_seconds(jobs, 3, wall=True), 1.5)


def measure_streaming(directory):
    net, counter = ns.Network(), itertools.count()
    net.add("a", NoiseSource(100, rng=0))
    sim = ns.Scheduler(net)

    def make_path():
        return directory / f"{next(counter)}.zarr"

    jobs = {
        "neurosim": lambda: sim.run(200_000, record="a.x", record_to=make_path()),
        "xarray": lambda: sim.run(200_000, record="a.x").to_zarr(make_path(), zarr_format=2),
    }
    return make_time_ratio_row("stream a trace of 160 MB", measure_median_seconds(jobs, 3), None)


def measure_gzipped_table(directory):
    rng, path = np.random.default_rng(0), directory / "hits.csv.gz"
    hits = pd.DataFrame(
        {"id": rng.integers(2**62, size=100_000), **{c: rng.normal(size=100_000).round(5) for c in "xyz"}}
    )
    hits.to_csv(path, index=False, compression={"method": "gzip", "compresslevel": 1})
    jobs = {"neurosim": lambda: read_table(path, dict(hits.dtypes)), "pandas": lambda: pd.read_csv(path)}
    assert jobs["neurosim"]().reset_index(drop=True).equals(jobs["pandas"]())
    return make_time_ratio_row("read a table of 100,000 rows", measure_median_seconds(jobs), None)


def measure_large_tables(directory):
    rng, path, row_count = np.random.default_rng(0), directory / "large.csv", 1_000_000
    values = {name: rng.normal(size=row_count).round(5) for name in "xyz"}
    table = pd.DataFrame({"id": rng.integers(2**62, size=row_count), **values})
    table.to_csv(path, index=False)
    jobs = {"neurosim": lambda: read_table(path, list(table)), "pandas": lambda: pd.read_csv(path)}
    assert jobs["neurosim"]().reset_index(drop=True).equals(table)
    yield make_time_ratio_row("read a table of 1,000,000 rows", measure_median_seconds(jobs), 1.5)
    series = pd.Series(values["x"], pd.date_range("2020", periods=row_count, freq="min", name="time"), name="value")
    series.to_csv(path)
    jobs = {"neurosim": lambda: read_series(path), "pandas": lambda: pd.read_csv(path, parse_dates=["time"])}
    assert (jobs["neurosim"]() == series).all()
    yield make_time_ratio_row("read a dated series of 1,000,000 rows", measure_median_seconds(jobs), 1.5)


def run_busy_loop(rng, **_):
    end = time.thread_time() + 0.1
    while time.thread_time() < end:
        pass
    return {"y": rng.random()}


def draw_number(rng, x):
    return {"y": x + rng.random()}


COLD_SWEEP_SCRIPT = """
import time, xarray, neurosim as ns
from benchmarks.storage import run_busy_loop
start_time = time.perf_counter()
ns.sweep(run_busy_loop, {"x": range(200)})
print(time.perf_counter() - start_time)
"""


def measure_sweeps(directory):
    if joblib.cpu_count() < 2:
        yield Row("sweep of 0.1 s points on two cores", None, 1.8, note="there is only one core")
    else:
        jobs = {
            "neurosim": lambda: ns.sweep(run_busy_loop, {"x": range(20)}, jobs=2),
            "a loop": lambda: [run_busy_loop(np.random.default_rng(x)) for x in range(20)],
        }
        seconds = measure_median_seconds(jobs, 3, wall=True)
        yield make_speedup_row("sweep of 20 points of 0.1 s on two cores, warm workers", seconds, 1.8)
        environment = {**os.environ, "LOKY_MAX_CPU_COUNT": "2"}
        command = [sys.executable, "-c", COLD_SWEEP_SCRIPT]
        cold_seconds = float(subprocess.run(command, env=environment, check=True, capture_output=True).stdout)
        seconds = {"neurosim": cold_seconds, "a loop": 10 * seconds["a loop"]}
        yield make_speedup_row("sweep of 200 points of 0.1 s on two cores, from cold, one run", seconds, 1.8)
    counter, grid = itertools.count(), {"x": range(10_000)}
    jobs = {
        "by default": lambda: ns.sweep(draw_number, grid),
        "in one process": lambda: ns.sweep(draw_number, grid, jobs=1),
        "with a store": lambda: ns.sweep(draw_number, grid, store=directory / f"store{next(counter)}"),
    }
    for description, seconds in measure_median_seconds(jobs, 3, wall=True).items():
        yield Row(f"overhead a point at 10,000 points, {description}", seconds / 10, at_most=2, unit="ms")


def measure_rows():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        yield from measure_checkpoints(directory, "4 x 1,500 cells (72 MB)", 4, 1500)
        yield from measure_checkpoints(directory, "10 x 16 cells", 10, 16)
        yield from measure_checkpoints(directory, "1,000 x 4 cells", 1000, 4)
        yield measure_streaming(directory)
        yield measure_gzipped_table(directory)
        yield from measure_large_tables(directory)
        yield from measure_sweeps(directory)
