"""Scores of a filter, a graph or a set of tracks against the truth. Particle 0 is noise; an empty fraction is 0."""

import dataclasses

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_finite_array, validate_float, validate_int
from neurosim.tracking.validation import validate_particle_ids, validate_per_hit


@dataclasses.dataclass(frozen=True)
class RocCurve:
    """The fractions of the `noise` hits and of the `real` hits that pass, at each threshold."""

    noise: Array
    real: Array


@dataclasses.dataclass(frozen=True)
class FilterScores:
    """The correctly classified fractions of all hits, of real hits and of noise, and the area under the ROC curve."""

    accuracy: float
    real_recall: float
    noise_recall: float
    auc: float


@dataclasses.dataclass(frozen=True)
class EdgeScores:
    """The fraction of the true pairs that have an edge, and the fraction of the edges that are true."""

    efficiency: float
    purity: float


@dataclasses.dataclass(frozen=True)
class TrackScores:
    """The fractions of particles with a double-majority and a perfect match, and of clusters with an LHC match."""

    double_majority: float
    perfect: float
    lhc: float


def _compute_fraction(flags: ArrayLike, total: int) -> float:
    return float(np.sum(flags) / max(total, 1))


def _validate_truth(particle_id: ArrayLike, interest: ArrayLike | None) -> tuple[Array, Array]:
    ids = validate_particle_ids(particle_id)
    return ids, validate_per_hit("interest", interest, len(ids), bool, True) & (ids != 0)


def roc_curve(probability: ArrayLike, particle_id: ArrayLike) -> RocCurve:
    """The ROC curve, as the threshold decreases through every distinct probability.

    `probability` and `particle_id` have shape (hits,). The particle id of noise is 0.
    """
    _, is_real = _validate_truth(particle_id, None)
    levels, level = np.unique(
        -validate_per_hit("probability", probability, len(is_real), np.float64), return_inverse=True
    )
    noise, passed = (np.bincount(level[mask] + 1, minlength=len(levels) + 1).cumsum() for mask in (~is_real, is_real))
    return RocCurve(noise / max(noise[-1], 1), passed / max(passed[-1], 1))


def filter_scores(probability: ArrayLike, particle_id: ArrayLike, *, threshold: float = 0.5) -> FilterScores:
    """The scores of classifying a hit as real if its probability is at least `threshold`.

    `probability` and `particle_id` have shape (hits,). The particle id of noise is 0.
    """
    curve = roc_curve(probability, particle_id)
    _, is_real = _validate_truth(particle_id, None)
    is_correct = (np.asarray(probability) >= validate_float("threshold", threshold)) == is_real
    accuracy, real_recall, noise_recall = (
        _compute_fraction(flags, len(flags)) for flags in (is_correct, is_correct[is_real], is_correct[~is_real])
    )
    return FilterScores(accuracy, real_recall, noise_recall, float(np.trapezoid(curve.real, curve.noise)))


def edge_scores(edges: ArrayLike, particle_id: ArrayLike, interest: ArrayLike | None = None) -> EdgeScores:
    """The efficiency and purity of the directed edges that start at hits of interest.

    An edge counts once however often it is listed, and one from a hit to itself doesn't count.

    Parameters
    ----------
    edges
        Row indices of hits, of shape (edges, 2).
    particle_id, interest
        Each hit's true particle, with 0 for noise, and a mask of the hits of interest, of shape (hits,). By default all
        hits but noise are of interest.
    """
    ids, interest_mask = _validate_truth(particle_id, interest)
    pairs = validate_finite_array("edges", edges, np.int64)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or (len(pairs) and not 0 <= pairs.min() <= pairs.max() < len(ids)):
        raise BadValueError(
            f"edges must have shape (edges, 2) and hold rows below {len(ids)}; its shape is {pairs.shape}"
        )
    pairs = pairs[interest_mask[pairs[:, 0]] & (pairs[:, 0] != pairs[:, 1])]
    source, target = np.divmod(pd.unique(pairs[:, 0] * len(ids) + pairs[:, 1]), max(len(ids), 1))
    _, particle, sizes = np.unique(ids, return_inverse=True, return_counts=True)
    is_true_edge = ids[source] == ids[target]
    return EdgeScores(
        _compute_fraction(is_true_edge, int(np.sum(sizes[particle[interest_mask]] - 1))),
        _compute_fraction(is_true_edge, len(is_true_edge)),
    )


def match_tracks(
    labels: ArrayLike, particle_id: ArrayLike, interest: ArrayLike | None = None, *, min_hits: int = 3
) -> pd.DataFrame:
    """A row for each cluster whose most frequent particle is of interest, indexed by label.

    With m of that particle's t hits in a cluster of s, ``double_majority`` is m > s/2 and m > t/2, ``perfect`` is
    m = s = t, and ``lhc`` is m > 0.75 s. Of tied particles the lowest id is taken.

    Parameters
    ----------
    labels
        Each hit's cluster, of shape (hits,). A negative label means no cluster.
    particle_id, interest
        As in `edge_scores`.
    min_hits
        Smaller clusters are ignored.
    """
    ids, interest_mask = _validate_truth(particle_id, interest)
    hits = pd.DataFrame({"label": validate_per_hit("labels", labels, len(ids), np.int64), "particle_id": ids})
    shared = hits[hits["label"] >= 0].groupby(["label", "particle_id"]).size().reset_index(name="shared")
    shared["hits"] = shared.groupby("label")["shared"].transform("sum")
    best = shared.sort_values("shared", ascending=False, kind="stable").drop_duplicates("label").set_index("label")
    best = best[
        (best["hits"] >= validate_int("min_hits", min_hits, 1)) & best["particle_id"].isin(ids[interest_mask])
    ].sort_index()
    m = best["shared"]
    s = best["hits"]
    t = hits["particle_id"].value_counts().loc[best["particle_id"]].to_numpy()
    return best.assign(double_majority=(2 * m > s) & (2 * m > t), perfect=(m == s) & (m == t), lhc=4 * m > 3 * s)


def track_scores(
    labels: ArrayLike, particle_id: ArrayLike, interest: ArrayLike | None = None, *, min_hits: int = 3
) -> TrackScores:
    """The matches of `match_tracks`: double majority and perfect per particle of interest, and LHC per cluster."""
    matches = match_tracks(labels, particle_id, interest, min_hits=min_hits)
    ids, interest_mask = _validate_truth(particle_id, interest)
    particle_count = len(np.unique(ids[interest_mask]))
    double_majority, perfect = (
        _compute_fraction(matches[name], particle_count) for name in ("double_majority", "perfect")
    )
    return TrackScores(double_majority, perfect, _compute_fraction(matches["lhc"], len(matches)))
