"""Streams a trace to a Zarr store, one block at a time.

The consolidated metadata, which is what xarray reads, is the commit record. It is replaced atomically: after new rows
have been written, and before dropped rows are deleted. So a kill at any moment leaves a store in which every variable
has the same, fully written, rows.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray
import zarr

from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.graph.topology import Port
from neurosim.core.ops.clock import Clock
from neurosim.core.runtime.recording.recorder import Recorder, RecordingSchedule, build_dataset
from neurosim.core.runtime.recording.variables import RecordedVariable
from neurosim.core.runtime.recording.zarr_store import AtomicStore, choose_directory_names, match_directory_names
from neurosim.core.util.atomic_write import sync_directory, write_atomically
from neurosim.core.util.errors import BadValueError, FileError, NeurosimError
from neurosim.core.util.interrupts import block_interrupts
from neurosim.core.util.type_aliases import Array

#: Consolidated metadata is standard in this version of Zarr's format, and not yet in version 3.
_FORMAT: Any = 2
_TRACE_ATTRIBUTES = {"source": "neurosim trace"}
_HINT = "Delete it, or record to another path."


def _rename_variables(dataset: xarray.Dataset, names: dict[str, str]) -> xarray.Dataset:
    return dataset.rename({stored: new for stored, new in names.items() if stored != new})


class ZarrRecorder(Recorder):
    """Continues a store that has the same variables. Rows beyond the current tick are dropped only if `is_resuming`.

    With `is_durable`, `flush` returns only when the rows are on the disk, so that no checkpoint is ahead of them after
    a power failure.
    """

    def __init__(
        self,
        names: str | Iterable[str],
        ticks: RecordingSchedule,
        graph: FlatGraph,
        clock: Clock,
        path: str | os.PathLike[str],
        *,
        is_resuming: bool,
        is_durable: bool,
    ) -> None:
        super().__init__(names, ticks, graph, clock, bounded=False)
        self.path = Path(path).absolute()
        no_rows = [block[:0] for block in self._blocks]
        template = build_dataset(self.variables, self._row_ticks[:0], no_rows, self._grid)
        template = template.assign_attrs(_TRACE_ATTRIBUTES)
        text_labels = {
            name: [str(x) for x in axis.values] for name, axis in template.coords.items() if axis.dtype == object
        }
        template = template.assign_coords(text_labels)
        self._is_durable = is_durable
        self._store = self._open_store(self.path)
        self._stored_row_count = 0
        #: The number of rows of the current block that are in the store.
        self._flushed_row_count = 0
        with self._translate_errors(), block_interrupts():
            if self.path.exists() and (self.path.is_file() or any(self.path.iterdir())):
                self._continue_store(template, is_resuming)
            else:
                self._create_store(template)
        self._dtypes = [variable.dtype for variable in self.variables]

    def _open_store(self, path: Path) -> AtomicStore:
        store = AtomicStore(path)
        store.durable = self._is_durable
        return store

    def _open_arrays(self) -> None:
        group = zarr.open_group(self._store, mode="r+", zarr_format=_FORMAT, use_consolidated=False)
        self._has_time = "time" in self._directory_names
        names = (
            "tick",
            *(self._directory_names[variable.name] for variable in self.variables),
            *["time"] * self._has_time,
        )
        self._arrays: list[Any] = [group[name] for name in names]

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, NeurosimError):
                raise
            raise FileError(f"can't write the trace to {self.path}: {error.strerror or error}") from error

    def _create_store(self, template: xarray.Dataset) -> None:
        self._directory_names = choose_directory_names(list(map(str, template.variables)))
        template = _rename_variables(template, self._directory_names)
        encoding = {
            name: {"chunks": (self._block_rows, *(max(n, 1) for n in template[name].shape[1:]))}
            for name, variable in template.variables.items()
            if "tick" in variable.dims
        }
        # An incomplete store would not be recognised as a trace, and so would block the next attempt.
        with write_atomically(self.path) as temporary_path:
            store: Any = self._open_store(temporary_path)
            template.to_zarr(store, mode="w", encoding=encoding, zarr_format=_FORMAT, consolidated=True)
            if self.path.exists():  # Windows can't rename a directory onto an empty one.
                self.path.resolve().rmdir()
        if self._is_durable:
            sync_directory(self.path.parent)
        self._open_arrays()

    def _continue_store(self, template: xarray.Dataset, is_resuming: bool) -> None:
        try:
            self._check_variables(template)
            self._open_arrays()
            ticks = self._open_tick_array()
            self._stored_row_count, last_tick = self._find_kept_rows(ticks, is_resuming)
        except (LookupError, ValueError, TypeError, RuntimeError) as error:
            if isinstance(error, NeurosimError):
                raise
            raise BadValueError(f"{self.path} is damaged ({type(error).__name__}: {error}). {_HINT}") from error
        self._flushed_row_count = int(self.ticks.includes_start and last_tick == self.clock.tick)
        self._store.remove_orphans()
        with self._store.defer_deletions():
            for array in self._arrays:
                array.resize((self._stored_row_count, *array.shape[1:]))
            zarr.consolidate_metadata(self._store, zarr_format=_FORMAT)

    def _check_variables(self, template: xarray.Dataset) -> None:
        if (
            not (self.path / ".zmetadata").is_file()
            or (stored := self._open_dataset(["tick"])).attrs != _TRACE_ATTRIBUTES
        ):
            raise BadValueError(f"{self.path} exists, and is not a trace. {_HINT}")
        # A store keeps the coordinates that it was created with, which in version 0.1.0 didn't include time.
        template = template.drop_vars("time", errors="ignore")
        template = template.assign_coords(time=("tick", np.zeros(0))) if "time" in stored.coords else template
        existing = ["tick", *map(str, stored.variables)]
        self._directory_names = match_directory_names(list(map(str, template.variables)), existing)
        stored_template, template = stored.isel(tick=slice(0)), _rename_variables(template, self._directory_names)
        has_same_dtypes = dict(stored_template.dtypes) == dict(template.dtypes)
        if not (stored_template.equals(template.drop_vars("tick")) and has_same_dtypes):
            raise BadValueError(f"{self.path} holds a trace of other fields, shapes or dtypes. {_HINT}")

    def _find_kept_rows(self, ticks: Any, is_resuming: bool) -> tuple[int, int]:
        """Return the number of stored rows that precede this run, and the tick of the last of them, or -1."""
        row_count, last_tick, current_tick = 0, -1, self.clock.tick
        while row_count < ticks.shape[0]:
            chunk = ticks[row_count : row_count + ticks.chunks[0]]
            # Zarr reads a missing chunk as zeros, so ticks that don't increase indicate lost rows.
            is_kept = (np.diff(chunk, prepend=last_tick) > 0) & (chunk <= current_tick)
            kept_count = len(chunk) if is_kept.all() else int(is_kept.argmin())
            row_count, last_tick = row_count + kept_count, int(chunk[kept_count - 1]) if kept_count else last_tick
            if kept_count < len(chunk):
                break
        if row_count == ticks.shape[0]:
            # Without this, a run that was killed before its first checkpoint would leave its own initial state.
            return (0, -1) if current_tick == 0 and self.ticks.includes_start else (row_count, last_tick)
        if ticks[row_count] <= current_tick and not (is_resuming and last_tick + self.ticks.every > current_tick):
            raise BadValueError(f"{self.path} is damaged: its rows from index {row_count} on are missing. {_HINT}")
        if not is_resuming:
            raise BadValueError(
                f"{self.path} holds a trace up to tick {ticks[-1]}, which a run from tick {current_tick} would "
                f"overwrite. {_HINT} To resume, load the run's checkpoint and pass checkpoint= again."
            )
        return row_count, last_tick

    def _open_dataset(self, excluded_names: list[str]) -> xarray.Dataset:
        return xarray.open_dataset(
            self.path, engine="zarr", consolidated=True, zarr_format=_FORMAT, drop_variables=excluded_names, cache=False
        )

    def _open_tick_array(self) -> Any:
        return zarr.open_consolidated(self.path, mode="r", zarr_format=_FORMAT)["tick"]

    def _update_variable(self, variable: RecordedVariable, ports: dict[str, Port], graph: FlatGraph) -> None:
        """A store's nodes and dtypes are fixed when it is created, so only a float field can be removed."""
        if new_paths := variable.find_new_paths(ports, graph):
            raise BadValueError(
                f"{new_paths[0]} was added while {variable.name!r} was being recorded to {self.path}, whose nodes are "
                "fixed. Record without record_to, or continue in another store."
            )
        if variable.dtype.kind not in "fc" and (removed := [path for path in variable.paths if path not in ports]):
            raise BadValueError(
                f"{removed[0]} was removed while it was being recorded to {self.path}, where {variable.dtype} has no "
                "missing value. Record without record_to, or continue in another store."
            )
        super()._update_variable(variable, ports, graph)

    def flush(self) -> None:
        """Write the rows recorded so far. After a failure it can be called again."""
        row_ticks, blocks = self._get_filled_rows()
        if [variable.dtype for variable in self.variables] != self._dtypes:
            raise BadValueError(f"a field changed its dtype while it was being recorded to {self.path}")
        if (row_count := self._stored_row_count + len(row_ticks) - self._flushed_row_count) == self._stored_row_count:
            return
        # Zarr writes in another thread, which a KeyboardInterrupt would leave racing with the next write.
        with self._translate_errors(), block_interrupts():
            if self._has_time:
                blocks.append(self._grid.to_times(row_ticks) if self._grid else np.full(len(row_ticks), np.nan))
            for array, block in zip(self._arrays, [row_ticks, *blocks], strict=True):
                array.resize((row_count, *array.shape[1:]))
                array[self._stored_row_count : row_count] = block[self._flushed_row_count :].reshape(
                    row_count - self._stored_row_count, *array.shape[1:]
                )
            zarr.consolidate_metadata(self._store, zarr_format=_FORMAT)
            self._stored_row_count, self._flushed_row_count = row_count, len(row_ticks)

    def rotate_block(self) -> None:
        with block_interrupts():
            self.flush()
            self._flushed_row_count = 0
            self._open_block(includes_start=False)

    def to_dataset(self) -> xarray.Dataset:
        """Return the full store as a Dataset that reads its values lazily."""
        self.flush()
        names = {directory_name: name for name, directory_name in self._directory_names.items()}
        return _rename_variables(self._open_dataset(["tick"]), names).assign_coords(tick=self._read_tick_index())

    def _read_tick_index(self) -> pd.RangeIndex | Array:
        """Return the ``tick`` coordinate: a range, which takes no memory, if the ticks are evenly spaced."""
        ticks, chunk_size, every = self._open_tick_array(), self._block_rows, self.ticks.every
        first_tick = int(ticks[0]) if self._stored_row_count else 0
        regular_ticks = pd.RangeIndex(first_tick, first_tick + every * self._stored_row_count, every)
        if all(
            np.array_equal(ticks[i : i + chunk_size], regular_ticks[i : i + chunk_size])
            for i in range(0, self._stored_row_count, chunk_size)
        ):
            return regular_ticks
        return np.asarray(ticks[:])
