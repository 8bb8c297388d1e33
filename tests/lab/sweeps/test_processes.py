"""Killed processes, full disks and Dask clusters, with real processes. All servers listen on loopback only."""

import contextlib
import functools
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import xarray as xr

import neurosim as ns
from neurosim.cells import NoiseSource
from tests.components import make_network
from tests.lab.processes import is_terminated, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


@pytest.fixture
def start_script(tmp_path):
    """Starts source text as a script in tmp_path. The processes that are still running are killed after the test."""
    processes = []

    def start_process(source, *arguments):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        processes.append(subprocess.Popen([sys.executable, "script.py", *arguments], cwd=tmp_path))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.wait()


SWEEP_SOURCE = """
    import os, time, neurosim as ns

    def compute_point(x, rng):
        with open("calls", "a") as file:
            file.write(f"{x}\\n")
        time.sleep(0.06)
        while x >= 6 and not os.path.exists("continue"):
            time.sleep(0.01)
        return {"y": x + rng.random()}

    ns.sweep(compute_point, {"x": range(10)}, rng=0, store="store", jobs=2).y.values.dump("y")
"""


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_a_killed_sweep_keeps_its_finished_points_and_leaves_no_workers(start_script, tmp_path, signal_name):
    def count_stored_points():
        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(database)) as connection:
            return connection.execute("SELECT count(*) FROM points").fetchone()[0]

    database = tmp_path / "store/points.sqlite"
    process = start_script(SWEEP_SOURCE)
    wait_until(lambda: database.exists() and (count_stored_points() or 0) >= 4, process)
    children = psutil.Process(process.pid).children()
    count_before_signal = count_stored_points()
    process.send_signal(getattr(signal, signal_name))
    assert process.wait(60)
    wait_until(lambda: all(map(is_terminated, children)))
    if signal_name == "SIGINT":
        assert count_stored_points() >= count_before_signal
        return
    finished_count = count_stored_points()
    (tmp_path / "calls").unlink()
    (tmp_path / "continue").touch()
    assert start_script(SWEEP_SOURCE).wait(120) == 0
    assert len((tmp_path / "calls").read_text().split()) == 10 - finished_count
    expected = ns.sweep(lambda x, rng: {"y": x + rng.random()}, {"x": range(10)}, rng=0, jobs=1).y
    np.testing.assert_array_equal(np.load(tmp_path / "y", allow_pickle=True), expected)


RUN_SOURCE = """
    import os, sys, numpy as np, neurosim as ns
    from neurosim.cells import NoiseSource

    def build_network():
        net = ns.Network()
        net.add("noise", NoiseSource(4, rng=0)).padding = np.ones(2_000_000)
        return net

    sim = ns.load("run.npz") if os.path.exists("run.npz") else ns.Scheduler(build_network())
    options = dict(record="noise.x", record_to="t.zarr", checkpoint="run.npz", checkpoint_every=50)
    sim.run(int(sys.argv[1]) - sim.tick, **options)
"""


def test_a_run_killed_while_it_saves_resumes_with_a_complete_trace(start_script, tmp_path):
    def stop_if_saving():
        process.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED, process)
        if not (is_saving := (tmp_path / "t.zarr/tick/0").exists() and any(tmp_path.glob(".*-run.npz"))):
            process.send_signal(signal.SIGCONT)
        return is_saving

    process = start_script(RUN_SOURCE, "1000000")
    wait_until(stop_if_saving, process)
    process.kill()
    process.wait()
    tick, partial_trace = ns.load(tmp_path / "run.npz").tick, xr.open_zarr(tmp_path / "t.zarr").load()
    assert partial_trace.sizes["tick"] == tick + 50
    assert start_script(RUN_SOURCE, str(tick + 120)).wait(120) == 0
    expected = ns.Scheduler(make_network(noise=NoiseSource(4, rng=0))).run(tick + 120, record="noise.x")
    xr.testing.assert_equal(partial_trace, expected.isel(tick=slice(tick + 50)))
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "t.zarr"), expected)
    assert not any(tmp_path.glob(".*-run.npz"))


def test_a_full_disk_is_reported_and_loses_nothing(run_script):
    """A limit on the size of files makes writes fail part of the way through, as a full disk does."""
    output = run_script("""
        import os, resource, time, numpy as np, xarray, neurosim as ns
        from neurosim.cells import NoiseSource

        def run_with_size_limit(operation):
            resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, resource.RLIM_INFINITY))
            try:
                operation()
            except ns.NeurosimError as error:
                print(isinstance(error, OSError), str(error).split()[1])
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

        net = ns.Network()
        net.add("a", NoiseSource(100, rng=0))
        sim = ns.Scheduler(net)
        sim.run(10, record="a.x", record_to="t.zarr", checkpoint="run.npz")
        run_with_size_limit(lambda: sim.run(20_000, record="a.x", record_to="t.zarr"))
        net["a"].padding = np.ones(100_000)
        run_with_size_limit(lambda: sim.save("run.npz"))
        print(ns.load("run.npz").tick, xarray.open_zarr("t.zarr")["a.x"].values.shape, sorted(os.listdir()))

        def compute_point(x, rng):
            with open("calls", "a") as file:
                file.write("x")
            time.sleep(0.06)
            return {"y": rng.random(15_000)}

        run_sweep = lambda: ns.sweep(compute_point, {"x": range(4)}, rng=0, store="store", jobs=1)
        run_with_size_limit(run_sweep)
        print(run_sweep().y.notnull().all().item(), os.path.getsize("calls"))
    """)
    assert output.splitlines() == [
        "True write",
        "True write",
        "10 (10, 100) ['run.npz', 'script.py', 't.zarr']",
        "True use",
        "True 5",  # Only the point that didn't fit is run twice.
    ]


def test_nothing_is_written_to_the_install_directory(run_script, tmp_path):
    """Permissions don't restrict the root user, so the directory's contents are compared too."""
    install_directory = tmp_path / "site-packages"
    ignore_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(ns.__file__).parent, install_directory / "neurosim", ignore=ignore_caches)
    paths = sorted(install_directory.rglob("*"))
    for path in paths:
        path.chmod(0o555)
    try:
        output = run_script(
            """
            import neurosim as ns

            @ns.kernel
            def square(x):
                return x * x

            assert "site-packages" in ns.__file__
            print(ns.sweep(lambda x, rng: {"y": square(x)}, {"x": [3]}, store="store", jobs=2).y.item())
            """,
            PYTHONPATH=str(install_directory),
            NEUROSIM_CACHE=str(tmp_path / "cache"),
        )
        assert (output, sorted(install_directory.rglob("*"))) == ("9", paths)
        assert any((tmp_path / "cache").rglob("*.nbc"))
    finally:
        for path in paths:
            path.chmod(0o755)


def test_a_dask_cluster_recovers_from_a_killed_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    log, caller_pid = tmp_path / "calls", os.getpid()

    def compute_point(x, rng):
        if os.getpid() != caller_pid:
            with log.open("a") as file:
                file.write(f"{os.getpid()}\n")
            time.sleep(0.06)
            with contextlib.suppress(FileExistsError):
                if x == 9:
                    (tmp_path / "killed").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
        return {"y": rng.normal(size=2) / (x - 3) if x != 3 else 1 / 0}

    cluster_options = {
        "host": "127.0.0.1",
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        mock.patch.dict(os.environ),  # Dask sets variables for its workers in this process.
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, local_directory=tmp_path, **cluster_options
        ) as cluster,
        pytest.warns(RuntimeWarning, match="x=3, repeat=0: ZeroDivisionError"),
    ):
        in_process = ns.sweep(compute_point, {"x": range(20)}, rng=0, jobs=1)
        on_cluster = ns.sweep(
            compute_point, {"x": range(20)}, rng=0, cluster=cluster.scheduler_address, store=tmp_path / "store"
        )
        with distributed.Client(cluster, set_as_default=False) as client:
            with_client = ns.sweep(compute_point, {"x": range(4)}, rng=0, cluster=client)
            assert client.submit(abs, -1).result() == 1
    xr.testing.assert_identical(on_cluster, in_process)
    xr.testing.assert_identical(with_client, in_process.sel(x=range(4)))
    assert (tmp_path / "killed").exists()
    assert len(set(log.read_text().split())) >= 2


def test_workers_load_the_scripts_classes_and_a_store_detects_their_changes(run_script):
    source = """
        import enum, os, neurosim as ns

        class Sign(enum.Enum):
            DOWN = -1

        class Model(ns.Component):
            def __init__(self):
                self.sign = Sign.DOWN

            def get_value(self):
                return self.sign.value * {}

        def compute_point(rng):
            import helper
            return dict(y=ns.load("model.npz").get_value(), z=helper.Z)

        ns.save(Model(), "model.npz")
        for z in "1", "22":
            with open("helper.py", "w") as file:
                file.write("Z = " + z)
            results = ns.sweep(compute_point, dict(), rng=0, jobs=2, store="store" if z == "22" else None)
            print(results.y.item(), results.z.item())
    """
    assert run_script(source.format(2)).split() == ["-2", "1", "-2", "22"]
    assert run_script(source.format(3)).split() == ["-3", "1", "-3", "22"]


@pytest.fixture
def start_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with mock.patch.dict(os.environ):
        yield functools.partial(distributed.LocalCluster, n_workers=1, local_directory=tmp_path, **options)


def test_only_the_point_that_crashes_a_dask_worker_fails(start_cluster, tmp_path):
    def compute_point(x, rng):
        time.sleep(0.1)
        if x == 2:
            (tmp_path / f"killed-{os.getpid()}").touch()
            os._exit(1)
        return {"y": x}

    with start_cluster(threads_per_worker=4) as cluster, pytest.warns(RuntimeWarning, match="1 of 6 points failed"):
        results = ns.sweep(compute_point, {"x": range(6)}, cluster=cluster)
    np.testing.assert_array_equal(results.y[:, 0], [0, 1, np.nan, 3, 4, 5])
    assert len(list(tmp_path.glob("killed-*"))) == 2


def test_the_threads_of_a_dask_worker_share_no_classes_and_record_their_files(start_cluster, tmp_path):
    class CallCounter:
        count = 0

    def compute_point(rng):
        CallCounter.count += int((tmp_path / "increment").read_text())
        time.sleep(0.06)
        return {"y": CallCounter.count, "nonce": np.random.default_rng().random()}

    sweeps = []
    with start_cluster(threads_per_worker=3, processes=False, protocol="tcp://") as cluster:
        for increment in 1, 1, 2:
            (tmp_path / "increment").write_text(str(increment))
            sweeps.append(ns.sweep(compute_point, {}, repeats=6, cluster=cluster, store=tmp_path / "store"))
            assert sweeps[-1].y.values.tolist() == [increment] * 6
    xr.testing.assert_identical(sweeps[0], sweeps[1])
