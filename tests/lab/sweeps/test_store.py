"""A store returns only intact results, after corruption, a kill or an interrupt too."""

import contextlib
import functools
import itertools
import shutil
import signal
import sqlite3
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import neurosim as ns
from neurosim.lab.sweeps import read_store, store
from tests.lab.sweeps.call_log import log_call, pop_call_count


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def draw_values(x, rng):
    log_call()
    return {"y": rng.random(5), "n": x}


def sweep_draws(directory="store"):
    return ns.sweep(draw_values, {"x": range(3)}, store=directory, jobs=1)


@pytest.mark.filterwarnings("ignore:.*was damaged:RuntimeWarning")
def test_a_flipped_bit_anywhere_in_a_store_changes_no_result(monkeypatch):
    monkeypatch.setattr(store, "_CHUNK_BYTES", 32)
    expected, rng = sweep_draws(), np.random.default_rng(0)
    contents = {path.name: path.read_bytes() for path in Path("store").iterdir()}
    used_offsets = np.flatnonzero(np.frombuffer(contents["points.sqlite"], np.uint8))
    offsets = [0, 16, 18, 19, 47, contents["points.sqlite"].index(expected.y.values[1, 0, :1].tobytes())]
    flips = [("seed", 3), *(("points.sqlite", offset) for offset in [*offsets, *rng.choice(used_offsets, 60)])]
    recomputed_count = -pop_call_count()
    for name, offset in flips:
        for restored_name, content in contents.items():
            Path("store", restored_name).write_bytes(content)
        corrupted = bytearray(contents[name])
        corrupted[offset] ^= 1 << int(rng.integers(8))
        Path("store", name).write_bytes(corrupted)
        xr.testing.assert_identical(sweep_draws(), expected)
        recomputed_count += pop_call_count()
        xr.testing.assert_identical(sweep_draws(), expected)
        assert pop_call_count() == 0, offset
    assert recomputed_count > 0


def test_a_corrupt_index_loses_no_points():
    expected, _ = sweep_draws(), pop_call_count()
    with contextlib.closing(sqlite3.connect("store/points.sqlite")) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name LIKE '%index_points%'").fetchone()
        (page_size,) = database.execute("PRAGMA page_size").fetchone()
    with Path("store/points.sqlite").open("r+b") as file:
        file.seek((page - 1) * page_size)
        file.write(bytes(page_size))
    with pytest.warns(RuntimeWarning, match="was damaged.*The old file is damaged-"):
        xr.testing.assert_identical(sweep_draws(), expected)
    assert pop_call_count() == 0


def test_a_result_may_exceed_the_size_limit_of_a_row(monkeypatch):
    def connect_with_limit(path, connect=store._connect_database):
        (database := connect(path)).setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 2000)
        return database

    def compute_point(rng):
        log_call()
        return {"large": rng.random((30, 40)).T, "small": True}

    monkeypatch.setattr(store, "_connect_database", connect_with_limit)
    monkeypatch.setattr(store, "_CHUNK_BYTES", 1001)
    first, second = (ns.sweep(compute_point, {}, store="store", jobs=1) for _ in range(2))
    xr.testing.assert_identical(first, second)
    assert pop_call_count() == 1


@pytest.mark.parametrize("interrupt_count", [0, 1, 2])
def test_a_sweep_resumes_after_a_kill_or_an_interrupt_at_any_statement(monkeypatch, interrupt_count):
    """A copy of the store before an SQL statement simulates a kill there; it includes the rollback journal."""
    monkeypatch.setattr(store, "_CHUNK_BYTES", 32)
    expected = ns.sweep(draw_values, {"x": range(2)}, rng=0, jobs=1)
    for statement_index in itertools.count():
        directory, statements = Path(f"store-{statement_index}"), []

        class Connection(sqlite3.Connection):
            def execute(self, *arguments, statements=statements, index=statement_index, directory=directory):
                statements.append(arguments)
                if len(statements) == index + 1:
                    shutil.copytree(directory, f"{directory}-killed")
                    for _ in range(interrupt_count):
                        signal.raise_signal(signal.SIGINT)
                return super().execute(*arguments)

        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(sqlite3, "connect", functools.partial(sqlite3.connect, factory=Connection))
            ns.sweep(draw_values, {"x": range(2)}, rng=0, store=directory, jobs=1)
        if len(statements) <= statement_index:
            break
        pop_call_count()
        resumed = directory if interrupt_count else f"{directory}-killed"
        xr.testing.assert_identical(ns.sweep(draw_values, {"x": range(2)}, rng=0, store=resumed, jobs=1), expected)
        if interrupt_count and statement_index:  # The first statement reads; an interrupted write is completed.
            assert pop_call_count() < 2
    assert statement_index >= 5  # One read, and a row and a chunk for each point.


def test_read_store_returns_the_results_of_every_version():
    for gain in 1, 2:
        ns.sweep(lambda x, rng: {"y": gain * x}, {"x": range(1, 1 + gain)}, store="store", jobs=1)  # noqa: B023
    versions = read_store("store", {"x": [1, 2]})
    np.testing.assert_array_equal([version.y[:, 0] for version in versions], [[1, np.nan], [2, 4]])
    with pytest.raises(ns.NeurosimError, match="is not a sweep's store"):
        read_store(".", {})


def test_file_that_is_not_a_database_is_reported_and_not_modified(tmp_path):
    (tmp_path / "points.sqlite").write_text("not a database, " * 20)
    with pytest.raises(OSError, match="can't use the store"):
        ns.sweep(draw_values, {"x": [1]}, store=tmp_path)
    assert (tmp_path / "points.sqlite").read_text().startswith("not a database")
