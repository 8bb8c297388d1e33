"""An event's hits, with the geometry and features that the models read. Only `particle_id` and `interest` use truth."""

import copy
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from neurosim.core.compiler import thread_count
from neurosim.core.util.errors import BadValueError, InvalidTypeError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import lookup_option, validate_float, validate_int
from neurosim.data.datasets.detector import (
    BENDING,
    DISC_INNER_RADIUS,
    DISC_OUTER_RADIUS,
    DISCS,
    PITCH_U,
    PITCH_V,
    THICKNESS,
    VERTEX_SPREAD,
)
from neurosim.data.datasets.trackml import (
    BARREL_VOLUME,
    CLUSTER_COLUMNS,
    PIXEL_VOLUMES,
    POSITION_COLUMNS,
    TRUTH_COLUMNS,
)
from neurosim.tracking.helices import Helices, find_helices
from neurosim.tracking.validation import validate_particle_ids, validate_per_hit

#: The time of the search for helices grows faster than the square of the hits.
MAX_HITS = 250_000
#: Each is of order one, and is invariant under rotation about the beam axis and reflection in z.
FEATURES = {
    "position": ("r", "z", "eta", "barrel"),
    "shape": ("width", "length", "cells", "charge", "charge_for_size", "spare_cells"),
    "neighbours": ("nearest", "second", "nearest_angle", "second_angle", "twin_depth", "twin_fit"),
    "helix": (
        *("evidence", "rival", "members", "agreement", "mutual", "mentions", "members_evidence", "twin_evidence"),
        *("pt", "turn", "vertex", "lever", "helix_eta", "length_fit", "charge_fit"),
    ),
}


def get_feature_names(groups: Iterable[str]) -> list[str]:
    names = [name for group in groups for name in lookup_option("features", group, FEATURES)]
    if not names:
        raise BadValueError(f"features must name at least one of {', '.join(FEATURES)}")
    return names


def compute_azimuth_change(curvature: Array, r: Array) -> Array:
    """The change of a helix's azimuth between the beam line and the radius r, in radians."""
    return np.arcsin(np.clip(curvature * r / 2, -1, 1))


def compute_arc_length(curvature: Array, r: Array) -> Array:
    """The transverse path length of a helix from the beam line to the radius r."""
    return r / np.sinc(compute_azimuth_change(curvature, r) / np.pi)


def compute_length_fit(length: Array, slope: Array) -> Array:
    """ln(a barrel cluster's length / the length expected for this slope), or 0 where the length is 0."""
    return np.log(np.maximum(length, 1) / (1 + THICKNESS / PITCH_V * np.abs(slope))) * (length > 0)


def _find_two_nearest(points: Array, scale: float) -> tuple[Array, Array]:
    """The logarithms of the distances to each point's two nearest neighbours, and the row of the nearest."""
    from scipy.spatial import KDTree

    distances, rows = KDTree(points, balanced_tree=False).query(points, [2, 3], workers=thread_count())
    return np.log(np.clip(distances / scale, 0.01, 100)).T, np.minimum(rows[:, 0], len(points) - 1)


def _compute_features(hits: pd.DataFrame, geometry: pd.DataFrame, helices: Helices) -> pd.DataFrame:
    r, phi, eta, z, length = (geometry[name].to_numpy() for name in ("r", "phi", "eta", "z", "length"))
    links, evidence, slope = helices.links, np.log1p(helices.evidence), helices.slope
    member_count, position = links.sum(axis=1), hits[["x", "y", "z"]].to_numpy(float)
    nu, nv, cells = np.maximum(hits[["nu", "nv", "n_cells"]].to_numpy(float), 1).T
    diagonal = np.hypot(np.where(length > 0, 1, 2), np.hypot((nu - 1) * PITCH_U, (nv - 1) * PITCH_V) / THICKNESS) / 2
    charge = np.log(np.maximum(hits["charge"].to_numpy(float), 0.01) / (2 * THICKNESS))
    path = np.hypot(1, slope) / np.where(length > 0, 2, np.maximum(np.abs(slope), 0.1))
    # Where modules overlap, a particle leaves two similar hits ("twins"), which are displaced along its direction.
    (nearest, second), _ = _find_two_nearest(position, 3)
    (nearest_angle, second_angle), twin = _find_two_nearest(np.column_stack([np.cos(phi), np.sin(phi), eta]), 0.01)
    twin_slope = (z[twin] - z) / (np.hypot(*(position[twin] - position).T[:2]) + 0.01)
    columns = {
        "r": r / 100,
        "z": np.abs(z) / 500,
        "eta": np.abs(eta) / 2,
        "barrel": length > 0,
        "width": np.log(nu),
        "length": np.log(nv),
        "cells": np.log(cells),
        "charge": charge,
        "charge_for_size": 4 * np.clip(charge - np.log(diagonal), -1, 1),
        "spare_cells": np.log1p(np.maximum(cells - (nu + nv - 1), 0)),
        "nearest": nearest,
        "second": second,
        "nearest_angle": nearest_angle,
        "second_angle": second_angle,
        "twin_depth": np.log(np.abs(np.where(length > 0, r[twin] - r, z[twin] - z)) + 0.1) / 2,
        "twin_fit": np.abs(compute_length_fit(length, twin_slope)),
        "evidence": evidence - 2,
        "rival": np.log1p(helices.rival) - 1,
        "members": member_count / 4,
        "agreement": helices.agreement,
        "mutual": links.multiply(links.T).sum(axis=1) / np.maximum(member_count, 1),
        "mentions": np.log1p(links.sum(axis=0)),
        "members_evidence": links @ evidence / np.maximum(member_count, 1) - evidence,
        "twin_evidence": evidence[twin] - evidence,
        "pt": geometry["ln_pt"],
        "turn": 10 * compute_azimuth_change(helices.curvature, r),
        "vertex": np.abs(geometry["z0"]) / VERTEX_SPREAD,
        "lever": np.log1p(helices.lever) - 4,
        "helix_eta": np.abs(geometry["eta0"]) / 2,
        "length_fit": 2 * compute_length_fit(length, slope),
        "charge_fit": 2 * (charge - np.log(path)),
    }
    return pd.DataFrame(columns).astype(np.float32)


class Event:
    """A table of hits, with the geometry and the features that are computed from it.

    The constructor searches for helices, which takes seconds for a full event. ``event[mask]`` reuses the result.

    Parameters
    ----------
    hits
        A row per hit, as `read_event` or `simulate_event` returns it. Lengths are in mm.
    min_pt
        In GeV. A particle is of interest if its pT is above this, its |η| is below 4 and it crosses at least three
        layers.

    Attributes
    ----------
    geometry
        Each hit's ``r``, ``phi``, ``eta``, ``z`` and ``layer``, and its helix's ``phi0``, ``eta0``, ``z0``,
        ``curvature`` and ``ln_pt``.
    features
        The models' inputs, which `FEATURES` lists by group.
    links, origin
        A sparse matrix whose row i marks the other hits on hit i's helix, and each hit's column index in that matrix.
    interest_mask
        The value of `interest`, or None if the hits have no truth.
    """

    def __init__(self, hits: pd.DataFrame, *, min_pt: float = 0.9) -> None:
        if not isinstance(hits, pd.DataFrame):
            raise InvalidTypeError(f"hits must be a DataFrame, such as read_event gives, not {type(hits).__name__}")
        self.hits, self.min_pt = hits.reset_index(drop=True), validate_float("min_pt", min_pt, 0)
        _, x, y, z, volume, layer_id, _, nv, _, _ = (
            self._validate_column(*column) for column in (POSITION_COLUMNS | CLUSTER_COLUMNS).items()
        )
        r, phi = np.hypot(x, y), np.arctan2(y, x)
        if not len(r):
            raise BadValueError("hits is empty, but an event needs hits")
        if r.min() < 1 or not 20 < np.median(r) < 250 or max(r.max(), np.abs(z).max()) > 5000:
            raise BadValueError(
                f"the hits have r from {r.min():.3g} to {r.max():.3g} and |z| up to {np.abs(z).max():.3g}, but the "
                f"detector has r from {DISC_INNER_RADIUS:g} to {DISC_OUTER_RADIUS:g} and |z| up to {DISCS[-1]:g}. "
                "Lengths are in mm."
            )
        if len(r) > MAX_HITS or self.hits["hit_id"].duplicated().any():
            raise BadValueError(
                f"an event must have distinct hit_id values and at most {MAX_HITS:,} hits. "
                "Pass several events as a list."
            )
        if not np.isin(volume, PIXEL_VOLUMES).all():
            raise BadValueError(f"the models are for the pixel detector, whose volume_id is one of {PIXEL_VOLUMES}")
        layer = self.hits.groupby([volume, layer_id]).ngroup().to_numpy()
        length = np.where(volume == BARREL_VOLUME, np.maximum(nv, 1), 0)
        helices = find_helices(np.column_stack([x, y, z]), layer, length)
        k, slope = helices.curvature, helices.slope
        self.geometry = pd.DataFrame(
            {"r": r, "phi": phi, "eta": np.arcsinh(z / r), "z": z, "layer": layer, "length": length, "slope": slope}
            | {
                "phi0": phi - compute_azimuth_change(k, r),
                "eta0": np.arcsinh(slope),
                "z0": z - slope * compute_arc_length(k, r),
                "curvature": k,
            }
            | {"ln_pt": -np.log(np.abs(k) / BENDING + 0.02)}
        )
        self.links, self.origin = helices.links, np.arange(len(r))
        self.features = _compute_features(self.hits, self.geometry, helices)
        self.interest_mask = self._find_interest() if all(name in hits for name in TRUTH_COLUMNS) else None

    def _get_column(self, name: str) -> pd.Series:
        if name not in self.hits:
            raise BadValueError(
                f"the hits have no column {name!r}" + ", which is part of the truth" * (name in TRUTH_COLUMNS)
            )
        return self.hits[name]

    def _validate_column(self, name: str, dtype: Any) -> Array:
        column = self._get_column(name)
        return column.to_numpy() if name == "hit_id" else validate_per_hit(name, column, len(self), dtype)

    def _find_interest(self) -> Array:
        ids = self.particle_id  # Noise has no pT or η, so a table may leave them blank.
        pt, eta = (
            validate_per_hit(name, self._get_column(name).where(ids != 0, 0), len(self), float)
            for name in ("pt", "eta")
        )
        layer_counts = self.geometry["layer"].groupby(ids).transform("nunique").to_numpy()
        return (ids != 0) & (pt > self.min_pt) & (np.abs(eta) < 4) & (layer_counts >= 3)

    @property
    def particle_id(self) -> Array:
        """The true particle of each hit; 0 for noise."""
        return validate_particle_ids(self._get_column("particle_id"))

    @property
    def interest(self) -> Array:
        """Whether each hit belongs to a particle of interest."""
        # Without truth, `_find_interest` raises an error that names the missing column.
        return self._find_interest() if self.interest_mask is None else self.interest_mask

    def __len__(self) -> int:
        return len(self.hits)

    def __getitem__(self, rows: Array | slice) -> Self:
        subset, rows = copy.copy(self), np.arange(len(self))[rows]
        subset.hits, subset.geometry, subset.features = (
            table.iloc[rows].reset_index(drop=True) for table in (self.hits, self.geometry, self.features)
        )
        subset.links, subset.origin = self.links[rows], self.origin[rows]
        subset.interest_mask = None if self.interest_mask is None else self.interest_mask[rows]
        return subset

    def __repr__(self) -> str:
        return f"Event({len(self):,} hits)"

    def split(self, reserved: float = 0.25) -> tuple[Self, Self]:
        """The hits outside and inside two opposite wedges of φ, which together cover the fraction `reserved` of 2π."""
        inside = self.geometry["phi"].to_numpy() % np.pi >= np.pi * (1 - validate_float("reserved", reserved, 0, 1))
        return self[~inside], self[inside]

    def wedges(self, hits: int) -> list[Self]:
        """The event in slices of φ, each with at most `hits` hits."""
        order = np.argsort(self.geometry["phi"].to_numpy(), kind="stable")
        bounds = np.linspace(0, len(self), -(-len(self) // validate_int("hits", hits, 1)) + 1).astype(int)
        return [self[order[start:stop]] for start, stop in itertools.pairwise(bounds)]


Hits: TypeAlias = Event | pd.DataFrame


def to_event(hits: Hits) -> Event:
    return hits if isinstance(hits, Event) else Event(hits)


def to_training_events(events: Hits | Sequence[Hits]) -> list[Event]:
    """`events` as a list of `Event`. Each must have truth."""
    converted = [to_event(hits) for hits in (events if isinstance(events, list | tuple) else [events])]
    if not sum(np.count_nonzero(event.interest) for event in converted):
        raise BadValueError("there is nothing to train on: the events have no particle of interest")
    return converted
