"""Kills and interrupts at every file operation of a long run, and of the run that resumes it.

A kill leaves exactly the files that exist at that moment. So a copy of the directory before each operation simulates
a kill there, and one run covers all of them. test_processes.py kills real processes.
"""

import contextlib
import errno
import hashlib
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import neurosim as ns
from neurosim.core.runtime.recording import zarr_store
from neurosim.core.runtime.recording.zarr_recorder import ZarrRecorder
from neurosim.core.util import atomic_write
from tests.components import Counter, make_network, make_scheduler

FINAL_TICK = 6


class TwoPhaseCounter(ns.Component, compiled=False):
    """Calls `on_step` when x has been incremented and count has not."""

    x: ns.Output
    on_step = None

    def __init__(self):
        self.x, self.count = np.zeros(1), 0

    def step(self):
        self.x += 1
        if TwoPhaseCounter.on_step:
            TwoPhaseCounter.on_step(self.count)
        self.count += 1


@pytest.fixture(autouse=True)
def use_small_chunks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ZarrRecorder, "block_bytes", 32)  # Two rows.
    monkeypatch.setattr(os, "fsync", lambda _: None)  # It is slow, and has no effect that a process can observe.


def run_or_resume(directory):
    path = Path(directory, "run.npz")
    sim = ns.load(path) if path.exists() else make_scheduler(TwoPhaseCounter())
    options = {"record": "a.x", "record_to": Path(directory, "t.zarr"), "checkpoint": path, "checkpoint_every": 3}
    return sim.run(FINAL_TICK - sim.tick, **options)


def assert_consistent(directory):
    """The checkpoint is at a tick boundary, and the trace has correct rows up to that tick at least."""
    tick = row_count = 0
    if (directory / "run.npz").exists():
        sim = ns.load(directory / "run.npz")
        tick = sim.tick
        assert sim.network["a"].x[0] == sim.network["a"].count == tick
    if any(directory.glob("t.zarr/*")):
        trace = xr.open_zarr(directory / "t.zarr", zarr_format=2, chunks=None)
        row_count = trace.sizes["tick"]
        assert trace["a.x"].values.ravel().tolist() == trace.tick.values.tolist() == list(range(1, row_count + 1))
    assert row_count >= tick
    return tick, row_count


def assert_resumes(directory):
    assert run_or_resume(directory)["a.x"].values.ravel().tolist() == list(range(1, FINAL_TICK + 1))
    assert assert_consistent(directory) == (FINAL_TICK, FINAL_TICK)
    assert {path.name for path in directory.rglob(".*")} == {".zarray", ".zattrs", ".zgroup", ".zmetadata"}


@contextlib.contextmanager
def intercept_file_operations(callback):
    """Call `callback(path)` before each rename or deletion, with Zarr's writes in sequence."""

    def wrap_function(function):
        def call_intercepted(*paths, **options):
            callback(Path(paths[-1]))
            return function(*paths, **options)

        return call_intercepted

    with pytest.MonkeyPatch.context() as patch, zarr.config.set({"async.concurrency": 1}):
        for name in "replace", "unlink", "rmdir":
            patch.setattr(os, name, wrap_function(getattr(os, name)))
        yield


def collect_kill_states(directory):
    """Run in `directory`, and return a copy of it for each distinct state that a kill could leave."""
    states, lock = {}, threading.Lock()

    def copy_directory(_):
        with lock, contextlib.suppress(FileNotFoundError):
            visible = [p for p in sorted(directory.rglob("*")) if not atomic_write._TEMPORARY_PREFIX.search(str(p))]
            key = repr([(str(p), p.is_file() and hashlib.sha256(p.read_bytes()).digest()) for p in visible])
            if key not in states:
                states[key] = shutil.copytree(directory, directory.with_name(f"{directory.name}-{len(states)}"))

    with intercept_file_operations(copy_directory):
        run_or_resume(directory)
    return list(states.values())


def write_trace_ahead_of_checkpoint(directory):
    sim, options = make_scheduler(TwoPhaseCounter()), {"record": "a.x", "record_to": directory / "t.zarr"}
    sim.run(3, checkpoint=directory / "run.npz", **options)
    sim.run(3, **options)


def create_empty_trace_directory(directory):
    (directory / "t.zarr").mkdir(parents=True)


@pytest.mark.parametrize("prepare", [create_empty_trace_directory, write_trace_ahead_of_checkpoint])
def test_a_kill_at_any_file_operation_is_recoverable(tmp_path, prepare):
    prepare(tmp_path / "run")
    states = collect_kill_states(tmp_path / "run")
    assert len(states) > 10
    for directory in states:
        assert_consistent(directory)
        assert_resumes(directory)


@pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
@pytest.mark.parametrize("interrupt_count", [1, 2])
def test_an_interrupt_at_any_commit_is_recoverable(tmp_path, interrupt_count):
    """A commit is the replacement of the consolidated metadata or of the checkpoint."""
    write_trace_ahead_of_checkpoint(tmp_path / "start")
    for commit_index in itertools.count():
        directory, commits = shutil.copytree(tmp_path / "start", tmp_path / str(commit_index)), []

        def send_interrupts(path, commits=commits, commit_index=commit_index):
            if path.name in (".zmetadata", "run.npz"):
                commits.append(path)
                for _ in range(interrupt_count * (len(commits) == commit_index + 1)):
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                    threading.Event().wait(0.01)  # Two pending signals would merge into one.

        try:
            with intercept_file_operations(send_interrupts):
                run_or_resume(directory)
        except KeyboardInterrupt:
            assert_consistent(directory)
            assert_resumes(directory)
        else:
            assert len(commits) == commit_index >= 4
            break
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def raise_keyboard_interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("handler", [signal.default_int_handler, raise_keyboard_interrupt])
@pytest.mark.parametrize(("interrupt_count", "expected_tick"), [(1, 5), (2, 3)])
def test_an_interrupted_step_is_completed_or_not_checkpointed(
    tmp_path, monkeypatch, handler, interrupt_count, expected_tick
):
    def send_interrupts(count):
        for _ in range(interrupt_count * (count == 4)):
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, handler)
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(TwoPhaseCounter, "on_step", send_interrupts)
            run_or_resume(tmp_path)
    finally:
        assert signal.signal(signal.SIGINT, previous) is handler
    assert assert_consistent(tmp_path)[0] == expected_tick
    assert_resumes(tmp_path)


def test_an_aborted_step_cannot_overwrite_a_checkpoint(tmp_path, monkeypatch):
    sim = make_scheduler(TwoPhaseCounter())
    sim.run(2, checkpoint="run.npz")
    snapshot = sim.snapshot()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TwoPhaseCounter, "on_step", raise_keyboard_interrupt)
        sim.run(1)
    for overwrite in sim.save, lambda path: sim.run(1, checkpoint=path):
        with pytest.raises(ns.NeurosimError, match=r"step from tick 2 halfway.*run\.npz"):
            overwrite("run.npz")
    assert ns.load("run.npz").network["a"].x[0] == 2
    sim.save("aborted.npz")
    sim.restore(snapshot)
    sim.save("run.npz")


def test_missing_rows_are_recomputed_after_the_checkpoint_and_rejected_before_it(tmp_path):
    """Version 0.1.0 deleted chunks before it updated the metadata, so its stores can have such rows."""
    for name, chunk_index in ("after", 2), ("before", 1):
        write_trace_ahead_of_checkpoint(tmp_path / name)
        for path in (tmp_path / name).glob(f"t.zarr/*/{chunk_index}*"):
            path.unlink()
    assert_resumes(tmp_path / "after")
    with pytest.raises(ns.NeurosimError, match="rows from index 2 on are missing"):
        run_or_resume(tmp_path / "before")


def test_damaged_metadata_is_reported(tmp_path):
    write_trace_ahead_of_checkpoint(tmp_path)
    Path("t.zarr/.zmetadata").write_text('{"metadata": {')
    with pytest.raises(ns.NeurosimError, match=r"t\.zarr is damaged"):
        run_or_resume(tmp_path)


def test_a_restart_from_tick_0_records_its_own_initial_state():
    for initial_value in 5, 7:
        sim = make_scheduler(TwoPhaseCounter())
        sim.network["a"].x[0] = initial_value
        trace = sim.run(0, record="a.x", record_initial=True, record_to="t.zarr")
    assert trace["a.x"].values.tolist() == [[7]]


def test_every_file_is_on_the_disk_before_its_rename(tmp_path, monkeypatch):
    synced_inodes, replace = set(), os.replace

    def replace_synced(source, target):
        assert Path(source).is_dir() or Path(source).stat().st_ino in synced_inodes
        synced_inodes.discard(Path(source).stat().st_ino)
        replace(source, target)

    write_trace_ahead_of_checkpoint(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced_inodes.add(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", replace_synced)
    assert_resumes(tmp_path)


@pytest.mark.parametrize(
    "names", [["a", "A"], ["\u00e9", "e\u0301"], ["a", "A", "%41", "%2541"], ["aux", "Con", "a:b", "a%3Ab"]], ids=ascii
)
@pytest.mark.parametrize("is_windows", [False, True])
def test_directory_names_are_distinct_on_every_file_system(monkeypatch, names, is_windows):
    monkeypatch.setattr(zarr_store, "_IS_WINDOWS", is_windows)
    sim = ns.Scheduler(make_network(**{name: TwoPhaseCounter() for name in names}))
    for index, name in enumerate(names):
        sim.network[name].x[0] = 10 * index
    for _ in range(2):  # The second run continues the store on the other platform.
        trace = sim.run(1, record=[f"{name}.x" for name in names], record_to="t.zarr")
        monkeypatch.setattr(zarr_store, "_IS_WINDOWS", not is_windows)
    for index, name in enumerate(names):
        assert trace[f"{name}.x"].values.ravel().tolist() == [10 * index + 1, 10 * index + 2]
    directory_names = [path.name for path in Path("t.zarr").glob("*.x")]
    assert all(map(str.isascii, directory_names))
    assert len(set(map(str.lower, directory_names))) == len(names)
    assert not (is_windows and {"aux.x", "Con.x", "a:b.x"} & set(directory_names))


def test_a_denied_rename_or_deletion_is_retried(tmp_path):
    """As on Windows while another program has the file open."""
    denied = set()

    def deny_once(path):
        if path not in denied:
            denied.add(path)
            raise PermissionError(errno.EACCES, "Access is denied")

    write_trace_ahead_of_checkpoint(tmp_path)
    with intercept_file_operations(deny_once):
        assert_resumes(tmp_path)
    assert {"run.npz", ".zmetadata", ".zarray", "2.0"} <= {path.name for path in denied}


def test_a_rename_that_stays_denied_is_reported_and_keeps_the_old_file(tmp_path, monkeypatch):
    def deny_access(*_):
        raise PermissionError(errno.EACCES, "Access is denied")

    (sim := make_scheduler(Counter())).save("run.npz")
    sim.step()
    monkeypatch.setattr(atomic_write, "_RETRY_TIMEOUT_SECONDS", 0.02)
    monkeypatch.setattr(os, "replace", deny_access)
    with pytest.raises(ns.NeurosimError, match=r"can't write run\.npz: Access is denied"):
        sim.save("run.npz")
    assert (ns.load("run.npz").tick, [path.name for path in tmp_path.iterdir()]) == (0, ["run.npz"])


def test_a_save_removes_the_temporary_files_of_dead_writers_only(tmp_path):
    (finished := subprocess.Popen([sys.executable, "-S", "-c", ""])).wait()
    host, other_host, suffix = atomic_write._HOST_ID, f"{int(atomic_write._HOST_ID, 16) ^ 1:08x}", f"{'a' * 12}-run.npz"
    expired = f".{other_host}-1-{suffix}"
    orphans = [f".{host}-{finished.pid}-{suffix}", f".{host}-{os.getpid()}-{suffix}", f".{suffix}", expired]
    kept = [f".{host}-{os.getppid()}-{suffix}", f".{other_host}-2-{suffix}", f".{'a' * 12}-old-run.npz", ".my-run.npz"]
    for name in orphans + kept:
        Path(name).touch()
    os.utime(expired, (0, 0))
    with atomic_write.write_atomically("run.npz") as concurrent_path:
        concurrent_path.touch()
        make_scheduler(Counter()).save("run.npz")
        assert {path.name for path in tmp_path.iterdir()} == {*kept, concurrent_path.name, "run.npz"}
