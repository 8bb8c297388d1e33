"""The features of an edge between two hits, chiefly the residual of each hit from the other's helix."""

import numpy as np

from neurosim.core.util.type_aliases import Array
from neurosim.tracking.event import Event, compute_arc_length, compute_azimuth_change, compute_length_fit

_ENDPOINT_FEATURES = ["r", "z", "evidence", "rival", "agreement", "members_evidence", "pt", "nearest_angle"]
_DIFFERENCE_SCALES = {"phi0": 0.005, "eta0": 0.005, "curvature": 1e-4, "z0": 2.0, "r": 10.0, "z": 50.0}
EDGE_FEATURE_COUNT = 2 * (len(_ENDPOINT_FEATURES) + 4) + len(_DIFFERENCE_SCALES) + 3


def _compute_log_magnitude(difference: Array, scale: float) -> Array:
    return np.log(np.abs(difference) / scale + 0.1) / 2


def _wrap_angle(angle: Array) -> Array:
    return angle - 2 * np.pi * np.rint(angle / (2 * np.pi))


def compute_edge_features(event: Event, x: Array, edges: Array) -> Array:
    """A row for each edge between hits at the embedded coordinates x. Like the hits' features, it is symmetric in z."""
    if not len(edges):
        return np.zeros((0, EDGE_FEATURE_COUNT), np.float32)
    i, j = edges.T
    hit_features = event.features[_ENDPOINT_FEATURES].to_numpy()
    first, second = (
        {name: event.geometry[name].to_numpy(np.float32)[end] for name in event.geometry} for end in (i, j)
    )
    columns = [hit_features[i], hit_features[j]]
    for helix, hit, row, column in (first, second, i, j), (second, first, j, i):
        transverse_residual = hit["r"] * _wrap_angle(
            hit["phi"] - helix["phi0"] - compute_azimuth_change(helix["curvature"], hit["r"])
        )
        longitudinal_residual = (
            hit["z"] - helix["z0"] - helix["slope"] * compute_arc_length(helix["curvature"], hit["r"])
        )
        columns += [
            _compute_log_magnitude(transverse_residual, 0.3),
            _compute_log_magnitude(longitudinal_residual / np.hypot(1, helix["slope"]), 0.3),
        ]
        columns += [
            2 * np.abs(compute_length_fit(hit["length"], helix["slope"])),
            event.links[row, event.origin[column]],
        ]
    differences = {name: second[name] - first[name] for name in _DIFFERENCE_SCALES}
    columns += [
        _compute_log_magnitude(_wrap_angle(difference) if name == "phi0" else difference, _DIFFERENCE_SCALES[name])
        for name, difference in differences.items()
    ]
    columns += [first["layer"] == second["layer"], np.log1p(event.links[i].multiply(event.links[j]).sum(axis=1))]
    columns.append(_compute_log_magnitude(np.linalg.norm(x[i] - x[j], axis=1), 0.5))
    return np.column_stack(columns).astype(np.float32, copy=False)
