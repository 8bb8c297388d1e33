"""Writes stored_data.zip. Only neurosim 0.1.0 may run this: the archive is what later versions must open."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import neurosim as ns
from tests.core.io import checkpoint_fixtures
from tests.core.io.checkpoint_fixtures import RECORD

ARCHIVE_PATH = Path(__file__).with_name("stored_data.zip")
CHECKPOINT_TICK, TRACE_TICK, FINAL_TICK = 20, 27, 40
GRID = {"gain": [0.5, 2], "shape": [(1, 2), "flat"]}


def compute_point(gain, shape, rng):
    return {"draw": gain * rng.random(), "counts": rng.integers(9, size=len(shape))}


def write_stored_data(directory):
    from neurosim.core.runtime.recording.zarr_recorder import ZarrRecorder

    ZarrRecorder.block_bytes = 2000  # Several chunks per variable.
    expected = ns.Scheduler(checkpoint_fixtures.build_network()).run(FINAL_TICK, record=RECORD)
    np.savez(directory / "expected_trace.npz", **{name: expected[name].values for name in RECORD})

    # The files of a run that was killed between two checkpoints: the trace is ahead of the checkpoint.
    sim = ns.Scheduler(checkpoint_fixtures.build_network())
    options = {"record": RECORD, "record_to": directory / "trace.zarr"}
    sim.run(CHECKPOINT_TICK, checkpoint=directory / "run.npz", checkpoint_every=10, **options)
    sim.run(TRACE_TICK - CHECKPOINT_TICK, **options)

    # Without rng=, the seed exists only in the store.
    results = ns.sweep(compute_point, GRID, repeats=2, store=directory / "sweep_store", jobs=1)
    np.savez(directory / "expected_sweep.npz", **{name: results[name].values for name in results.data_vars})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as output_directory:
        write_stored_data(Path(output_directory))
        shutil.make_archive(str(ARCHIVE_PATH.with_suffix("")), "zip", output_directory)
