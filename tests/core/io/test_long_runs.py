import signal
import tracemalloc

import numpy as np
import pytest
import xarray as xr

import neurosim as ns
from neurosim.cells import Function, NoiseSource, RateCells, SequenceSource
from neurosim.core.runtime.recording.zarr_recorder import ZarrRecorder
from neurosim.core.util import memory_limits
from tests.components import Counter, Leaky, make_network, make_scheduler
from tests.core.io import checkpoint_fixtures
from tests.core.io.checkpoint_fixtures import RECORD


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(ZarrRecorder, "block_bytes", 2000)


@pytest.mark.parametrize(
    "options", [{}, {"record_every": 3, "record_initial": True}, {"record_at": [2, 3, 30]}, {"record_every": 99}]
)
def test_a_streamed_trace_equals_the_one_in_memory(small_blocks, options):
    streamed, in_memory = (
        ns.Scheduler(checkpoint_fixtures.build_network()).run(30, record=RECORD, record_to=path, **options)
        for path in ("t.zarr", None)
    )
    in_memory = in_memory.assign_coords(node=["Place(row=0, column=1)", "('b', 2.5)"])
    xr.testing.assert_equal(streamed, in_memory)
    xr.testing.assert_equal(xr.open_zarr("t.zarr"), in_memory)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32, bool, complex])
def test_a_stream_keeps_dtypes_and_zeros_and_stops_with_until(dtype):
    values = np.array([0, 1, 0], dtype)
    make_scheduler(SequenceSource(values), compiled=False).run(until="a.finished", record="a.x", record_to="t.zarr")
    stored = xr.open_zarr("t.zarr")["a.x"]
    assert (stored.dtype, stored.values.ravel().tolist()) == (dtype, values.tolist())


def test_a_pattern_gets_a_directory_name_that_windows_allows(monkeypatch, tmp_path):
    monkeypatch.setattr("neurosim.core.runtime.recording.zarr_store._IS_WINDOWS", True)
    sim = make_scheduler(Counter())
    for _ in range(2):
        trace = sim.run(2, record="*.x", record_to="t.zarr")
    assert trace["*.x"].values.ravel().tolist() == [1, 2, 3, 4]
    assert list(xr.open_zarr("t.zarr").data_vars) == ["%2A.x"]


def test_a_store_is_created_atomically(monkeypatch, tmp_path):
    def raise_interrupt(*_, **__):
        assert not (tmp_path / "t.zarr").exists()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("zarr.consolidate_metadata", raise_interrupt)
        make_scheduler(Counter()).run(2, record="a.x", record_to="t.zarr")
    assert not any(tmp_path.iterdir())


def test_a_stream_needs_no_more_memory_for_a_longer_run(monkeypatch):
    monkeypatch.setattr(ZarrRecorder, "block_bytes", 2**20)
    sim = make_scheduler(Counter())
    sim.run(1, record="a.x", record_to="warm.zarr")
    tracemalloc.start()
    trace = sim.run(2 * 10**6, record="a.x", record_to="t.zarr")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6  # The trace has 32 MB, half of which are its ticks.
    assert trace["a.x"].sel(tick=1_500_000).item() == 1_500_000


def test_a_later_run_continues_a_stream_but_none_overwrites_it(tmp_path):
    sim = make_scheduler(Counter())
    for _ in range(2):
        trace = sim.run(3, record="a.x", record_initial=True, record_to="t.zarr")
    assert trace["a.x"].values.ravel().tolist() == trace.tick.values.tolist() == list(range(7))
    with pytest.raises(ValueError, match="up to tick 6, which a run from tick 0 would overwrite"):
        make_scheduler(Counter()).run(1, record="a.x", record_to="t.zarr")
    with pytest.raises(ValueError, match="other fields"):
        sim.run(1, record="a.learning", record_to="t.zarr")
    with pytest.raises(ValueError, match="is not a trace"):
        sim.run(1, record="a.x", record_to=tmp_path)
    assert xr.open_zarr("t.zarr").sizes["tick"] == 7


class FaultInjection:
    """Makes `relay_or_fail` call `raise_fault` once, in the call with the number `failing_call`."""

    call_count, failing_call, raise_fault = 0, 0, None


def relay_or_fail(u):
    FaultInjection.call_count += 1
    if FaultInjection.call_count == FaultInjection.failing_call:
        FaultInjection.raise_fault()
    return u


def build_failing_scheduler(failing_call, raise_fault):
    FaultInjection.call_count, FaultInjection.failing_call, FaultInjection.raise_fault = 0, failing_call, raise_fault
    net = checkpoint_fixtures.build_network()
    net.add("faulty", Function(relay_or_fail))
    return ns.Scheduler(net)


@pytest.mark.parametrize(
    ("raise_fault", "error", "tick"),
    [(lambda: 1 / 0, ZeroDivisionError, 20), (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt, 27)],
)
def test_a_run_resumes_from_its_last_checkpoint(small_blocks, raise_fault, error, tick):
    drive = np.random.default_rng(0).normal(size=(40, 3))
    options = {
        "record": RECORD[1:],
        "record_to": "t.zarr",
        "checkpoint": "run.npz",
        "checkpoint_every": 10,
    }
    with pytest.raises(error):
        build_failing_scheduler(27, raise_fault).run(inputs={"cells.u": drive}, learn=False, **options)
    sim = ns.load("run.npz")
    assert (sim.tick, sim.network["decay"].learning) == (tick, True)
    trace = sim.run(inputs={"cells.u": drive[sim.tick :]}, learn=False, **options)
    expected = build_failing_scheduler(0, None).run(inputs={"cells.u": drive}, learn=False, record=RECORD[1:])
    xr.testing.assert_equal(trace, expected)
    assert ns.load("run.npz").tick == 40


def test_checkpoint_seconds_saves_by_wall_clock_time():
    with pytest.raises(ZeroDivisionError):
        build_failing_scheduler(5, lambda: 1 / 0).run(9, checkpoint="run.npz", checkpoint_seconds=1e-9)
    assert ns.load("run.npz").tick == 4


def test_a_new_run_does_not_overwrite_a_later_checkpoint():
    make_scheduler(Counter()).run(5, checkpoint="run.npz")
    with pytest.raises(ValueError, match=r"holds tick 5.*Load it to resume"):
        make_scheduler(Counter()).run(9, checkpoint="run.npz")
    with pytest.raises(ValueError, match=r"require a checkpoint path.*checkpoint is None"):
        make_scheduler(Counter()).run(9, checkpoint_every=2)
    assert ns.load("run.npz").tick == 5


def test_a_run_that_could_not_be_saved_does_not_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="can't write"):
        (sim := make_scheduler(Counter())).run(9, checkpoint="file/run.npz")
    assert sim.tick == 0


@pytest.mark.parametrize(
    ("allocate", "message"),
    [
        (lambda: make_scheduler(Leaky(1000)).run(10**11, record="a.x"), "the recording needs 800,800.0 GB.*record_to="),
        (lambda: RateCells(10**13), "needs 80,000.0 GB.*smaller size"),
        (lambda: setattr(NoiseSource(), "x", np.broadcast_to(0.0, (10**7, 10**6))), "80,000.0 GB.*sparse"),
    ],
)
def test_an_allocation_beyond_free_memory_raises_with_its_size(allocate, message):
    with pytest.raises(MemoryError, match=message):
        allocate()


def test_insufficient_memory_for_the_initial_state_raises_before_the_first_step(monkeypatch):
    sim = ns.Scheduler(make_network(a=Counter()))
    sim.network["a"].table = np.zeros(2**27, np.uint8)
    monkeypatch.setattr(memory_limits, "get_free_memory", lambda: 10**8)
    with pytest.raises(MemoryError, match=r"copy of a\.table.*ns\.Constant"):
        sim.step()
    assert sim.tick == 0


def test_free_memory_respects_the_cgroup_limit(tmp_path):
    (tmp_path / "memory.stat").write_text("anon 300\nfile 500\nshmem 100\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert memory_limits.get_free_memory(tmp_path) == 600
    (tmp_path / "memory.max").write_text("max\n")
    assert memory_limits.get_free_memory(tmp_path) > 10**6
