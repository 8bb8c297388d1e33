"""Events of the TrackML challenge (Amrouche et al., arXiv:1904.06778), as a table with a row per hit.

Lengths are in mm and momenta in GeV. `neurosim.data.datasets.detector` simulates tables of the same form.
"""

import functools
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurosim.core.util.errors import BadValueError, MissingFileError
from neurosim.core.util.validation import validate_int
from neurosim.data.tables.readers import File, read_table

Reader = Callable[..., pd.DataFrame]
PIXEL_VOLUMES = 7, 8, 9
BARREL_VOLUME = 8
POSITION_COLUMNS = {"hit_id": np.int64, "x": float, "y": float, "z": float, "volume_id": np.int64, "layer_id": np.int64}
#: A cluster's extent in cells across and along the module, the number of its cells, and their total charge.
CLUSTER_COLUMNS = {"nu": np.int64, "nv": np.int64, "n_cells": np.int64, "charge": float}
#: For a noise hit, all three are 0.
TRUTH_COLUMNS = {"particle_id": np.int64, "pt": float, "eta": float}
_CHALLENGE_FILE_NAME = re.compile(r"(.*)-(hits|cells|truth|particles)\.csv(\.gz)?", re.IGNORECASE)


def _find_file(prefix: Path, table_name: str) -> Path | None:
    names = {f"{prefix.name}-{table_name}.{suffix}".lower() for suffix in ("csv", "csv.gz")}
    return min((path for path in prefix.parent.glob("*") if path.name.lower() in names), default=None)


def _require_file(prefix: Path, table_name: str, hint: str) -> Path:
    if (path := _find_file(prefix, table_name)) is None:
        raise MissingFileError(f"there is no file {prefix}-{table_name}.csv or .csv.gz, {hint}")
    return path


def _check_unique(table: pd.DataFrame, column: str, path: Path) -> pd.DataFrame:
    if len(duplicates := table.loc[table[column].duplicated(), column]):
        raise BadValueError(f"{path}: line {duplicates.index[0]} repeats the {column} {duplicates.iloc[0]}")
    return table


def _lookup_rows(keys: pd.Series, table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """The table's row for each key. A merge would turn 64-bit ids into floats at the first missing one."""
    indices = pd.Index(_check_unique(table, str(keys.name), path)[keys.name]).get_indexer(keys)
    if (indices < 0).any():
        raise BadValueError(f"{path}: it has no row for the {keys.name} {keys.iloc[indices.argmin()]}")
    return table.iloc[indices].set_axis(keys.index)


def _read_cluster_shapes(hit_id: pd.Series, path: Path, read: Reader) -> pd.DataFrame:
    cells = read(path, {"hit_id": np.int64, "ch0": np.int64, "ch1": np.int64, "value": float}).groupby("hit_id")
    extent = cells[["ch0", "ch1"]].max() - cells[["ch0", "ch1"]].min() + 1
    shapes = {"nu": extent["ch0"], "nv": extent["ch1"], "n_cells": cells.size(), "charge": cells["value"].sum()}
    return _lookup_rows(hit_id, pd.DataFrame(shapes).reset_index(), path)[list(CLUSTER_COLUMNS)]


def _read_truth(hit_id: pd.Series, path: Path, particles_path: Path, read: Reader) -> pd.DataFrame:
    particle_ids = _lookup_rows(hit_id, read(path, {"hit_id": np.int64, "particle_id": np.int64}), path)["particle_id"]
    particles = read(particles_path, {"particle_id": np.int64, "px": float, "py": float, "pz": float})
    hit_particles = _lookup_rows(particle_ids[particle_ids != 0], particles, particles_path)
    pt = np.hypot(hit_particles["px"], hit_particles["py"])
    eta = np.arcsinh(hit_particles["pz"] / np.maximum(pt, 1e-12))
    return pd.DataFrame({"particle_id": particle_ids, "pt": pt, "eta": eta}).fillna(0.0)


def _read_challenge_files(prefix: Path, volumes: Collection[int], read: Reader) -> pd.DataFrame:
    hits_path = _require_file(prefix, "hits", f"and no {prefix.name}-pixel table either")
    hits = _read_hits(hits_path, POSITION_COLUMNS, {}, volumes, read)
    cells_path = _require_file(prefix, "cells", "which gives the clusters' shapes")
    tables = [hits, _read_cluster_shapes(hits["hit_id"], cells_path, read)]
    if truth_path := _find_file(prefix, "truth"):
        particles_path = _require_file(prefix, "particles", f"which {truth_path.name} requires")
        tables.append(_read_truth(hits["hit_id"], truth_path, particles_path, read))
    return pd.concat(tables, axis=1)


def _read_hits(
    path: Path, columns: dict[str, Any], truth: dict[str, Any], volumes: Collection[int], read: Reader
) -> pd.DataFrame:
    hits = _check_unique(read(path, columns, truth), "hit_id", path)
    if 0 < len(missing := [name for name in truth if name not in hits]) < len(truth):
        raise BadValueError(f"{path}: it has no column {missing[0]!r}, and truth requires all of {', '.join(truth)}")
    if not (is_selected := hits["volume_id"].isin(list(volumes))).any():
        raise BadValueError(f"{path}: it has no hits in the volumes {', '.join(map(str, volumes))}")
    return hits[is_selected].reset_index(drop=True)


def read_event(
    path: File, number: int | None = None, *, volumes: Collection[int] = PIXEL_VOLUMES, **options: Any
) -> pd.DataFrame:
    """An event's hits in these volumes, one in each row.

    The columns are hit_id, x, y, z (mm), volume_id and layer_id; the cluster's extent in cells nu and nv, n_cells and
    charge; and, if the event has truth, particle_id (0 for noise), pt (GeV) and eta.

    Parameters
    ----------
    path
        Any of the challenge's files, such as ``event000001000-hits.csv``, or their common prefix; or one table that has
        those columns, usually called ``event…-pixel.csv``; or, with `number`, a directory of either.
        Each may be gzipped.
    number
        The event's number, such as 1000, if `path` is a directory.
    volumes
        The values of volume_id to keep. The default is the pixel detector.
    options
        As for `neurosim.data.tables.read_table`.
    """
    path, read = Path(path), functools.partial(read_table, **options)
    if number is not None:
        path = path / f"event{validate_int('number', number):09d}"
    elif path.is_dir():
        raise BadValueError(f"{path} is a directory, so number= must select an event in it")
    if match := _CHALLENGE_FILE_NAME.fullmatch(path.name):
        return _read_challenge_files(path.with_name(match[1]), volumes, read)
    if table := (path if path.suffix or path.is_file() else _find_file(path, "pixel")):
        return _read_hits(table, POSITION_COLUMNS | CLUSTER_COLUMNS, TRUTH_COLUMNS, volumes, read)
    return _read_challenge_files(path, volumes, read)
