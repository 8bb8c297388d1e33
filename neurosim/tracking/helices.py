"""For each hit, the most likely helix from the beam line through it. The search is not trained, and uses no truth.

A second hit determines such a helix. Its evidence is the log-likelihood ratio of a track against random coincidence,
with one term for the pair and one for the best further hit in each other layer. High-pT tracks are the fastest to find,
so the first pass searches for those. Hits with an accepted helix are excluded from the later passes, which extend to
lower pT.
"""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

from neurosim.core.compiler import choose_chunk_count, get_chunk_bounds, kernel, spread
from neurosim.core.util.type_aliases import Array
from neurosim.data.datasets.detector import BENDING, PITCH_V, SCATTERING, THICKNESS, VERTEX_SPREAD

#: The minimum pT of each pass in GeV, the evidence that excludes a hit from later passes, and the maximum |z₀| in mm.
MIN_PT_BY_PASS, ACCEPTED_EVIDENCE, MAX_VERTEX_Z = (0.5, 0.2, 0.1), 11.0, 200.0
#: The position error in mm, and the relative difference in the magnetic field that is allowed between two hits.
POSITION_ERROR, FIELD_ERROR = 0.02, 0.03
MAX_MEMBERS, _BIN_COUNT = 12, 256
# The columns of the table of hits, and of the table of one hit's partners.
X, Y, Z, R, PHI, LENGTH = range(6)
K, ARC, RISE, Z0, RADIUS, FIT = range(6)


@dataclasses.dataclass(frozen=True)
class Helices:
    """A row per hit. Where no helix was found, the row is the straight line from the origin, with zero evidence.

    `curvature` is signed, in 1/mm. `slope` is dz per transverse path length, which is sinh η. `rival` is the evidence
    of the best helix that differs from this one. `lever` is the transverse path length to its farthest hit. Row i of
    the sparse matrix `links` marks the other hits on hit i's helix, and `agreement` is the fraction of them that
    confirm it.
    """

    curvature: Array
    slope: Array
    evidence: Array
    rival: Array
    lever: Array
    agreement: Array
    links: Any


@kernel(checked=False, inline=True)
def _approximate_arc_length(chord: float, curvature: float) -> float:
    """2 asin(chord · k / 2) / k as a series, which also holds for k = 0."""
    square = (chord * curvature) ** 2
    return chord * (1 + square * (1 / 24 + square * 3 / 640))


@kernel(checked=False, inline=True)
def _compute_shape_likelihood(length: float, slope: float) -> float:
    """The likelihood ratio of a barrel cluster's `length`: a track of this `slope` against any track."""
    expected = 1 + THICKNESS / PITCH_V * abs(slope)
    residual = (length - expected) / (0.7 + 0.08 * expected)
    return 0.05 + 3 / (1 + residual * residual / 4) ** 3 if length > 0 else 1.0


@kernel(checked=False, fastmath=True)
def _find_partners(
    hits: Array,
    bounds: Array,
    boxes: Array,
    max_curvature: float,
    hit_layer: int,
    i: int,
    partners: Array,
    partner_ids: Array,
) -> int:
    """List the hits of other layers that could share a track with hit i, each with the helix through the two."""
    x, y, z, r, n = hits[i, X], hits[i, Y], hits[i, Z], hits[i, R], 0
    max_turn = np.arcsin(min(1.0, max_curvature * r / 2))
    for layer in range(len(boxes)):
        inner, outer, low, high = boxes[layer, 0], boxes[layer, 1], boxes[layer, 2], boxes[layer, 3]
        near, far = z * inner / r, z * outer / r
        margin = 1.2 * MAX_VERTEX_Z * max(abs(inner - r), abs(outer - r)) / r + 0.1 * abs(far - z)
        if layer == hit_layer or max(near, far) + margin < low or min(near, far) - margin > high:
            continue
        width = max(
            max_turn - np.arcsin(min(1.0, max_curvature * inner / 2)),
            np.arcsin(min(1.0, max_curvature * outer / 2)) - max_turn,
        )
        first, count = bounds[layer], bounds[layer + 1] - bounds[layer]
        start = (hits[i, PHI] - width) % (2 * np.pi)
        lower, stop = 0, count
        while lower < stop:
            middle = (lower + stop) // 2
            lower, stop = (middle + 1, stop) if hits[first + middle, PHI] < start else (lower, middle)
        for step in range(lower, lower + count):
            j = first + (step if step < count else step - count)
            if hits[j, PHI] + (0.0 if step < count else 2 * np.pi) > start + 2 * width:
                break
            outward, rise = hits[j, R] - r, hits[j, Z] - z
            if abs(z * outward - r * rise) >= (1.2 * MAX_VERTEX_Z + 0.1 * abs(z)) * abs(outward):
                continue
            chord = np.copysign(np.sqrt((hits[j, X] - x) ** 2 + (hits[j, Y] - y) ** 2), outward)
            k = 2 * (x * hits[j, Y] - y * hits[j, X]) / (r * hits[j, R] * chord)
            if abs(k) < max_curvature:
                arc = _approximate_arc_length(chord, k)
                z0 = z - _approximate_arc_length(r, k) * rise / arc
                if abs(z0) < MAX_VERTEX_Z:
                    partners[n, K] = k
                    partners[n, ARC] = arc
                    partners[n, RISE] = rise
                    partners[n, Z0] = z0
                    partners[n, RADIUS] = hits[j, R]
                    partners[n, FIT] = _compute_shape_likelihood(hits[j, LENGTH], rise / arc)
                    partner_ids[n, 0], partner_ids[n, 1] = j, layer
                    n += 1
    return n


@kernel(checked=False, inline=True)
def _get_vertex_bin(z0: float) -> int:
    return min(max(int((z0 + MAX_VERTEX_Z) * (_BIN_COUNT / (2 * MAX_VERTEX_Z))), 0), _BIN_COUNT - 1)


@kernel(checked=False, fastmath=True)
def _match_layers(
    partners: Array, partner_ids: Array, j: int, span: tuple[int, int], r: float, odds: Array, matches: Array
) -> None:
    """For each layer, record the partner in `span` that best fits partner j's helix, if it improves on `odds`."""
    k, arc = partners[j, K], partners[j, ARC]
    path = np.sqrt(arc**2 + partners[j, RISE] ** 2)
    sine, cosine = abs(arc) / path, partners[j, RISE] / np.copysign(path, arc)
    scatter = (SCATTERING / BENDING) ** 2 * (k * k + 1e-8)
    for m in range(span[0], span[1]):
        if abs(partners[m, K] - k) > 0.5 * abs(k) + 4e-4 or partner_ids[m, 1] == partner_ids[j, 1]:
            continue
        other_arc, radius = partners[m, ARC], partners[m, RADIUS]
        arc_ratio, curvature_lever = other_arc / arc, radius * other_arc / 2
        variance = (
            POSITION_ERROR**2 * (1 + arc_ratio**2 + (1 - arc_ratio) ** 2)
            + scatter * abs(other_arc * (other_arc - arc)) / 2
        )
        transverse_variance = (
            variance * max(1.0, (radius / partners[j, RADIUS]) ** 2) + (FIELD_ERROR * cosine * k * curvature_lever) ** 2
        )
        transverse_residual = (partners[m, K] - k) * curvature_lever
        longitudinal_residual = partners[m, RISE] * sine - other_arc * cosine
        chi2 = transverse_residual**2 / transverse_variance + longitudinal_residual**2 / variance
        if chi2 < 60:  # The residuals follow Student's t; the density of random hits falls as 1/r².
            ratio = (
                partners[m, FIT]
                * radius**2
                / (2 * np.pi * np.sqrt(variance * transverse_variance) * (1 + chi2 / 6) ** 4)
            )
            if ratio > odds[partner_ids[m, 1]]:
                odds[partner_ids[m, 1]], matches[partner_ids[m, 1]] = ratio, m


@kernel(checked=False, fastmath=True)
def _search_chunk(
    chunk_index: int,
    chunk_count: int,
    hits: Array,
    bounds: Array,
    boxes: Array,
    max_curvature: float,
    density: float,
    out: Array,
    members: Array,
) -> None:
    layer_count = len(boxes)
    unsorted_partners, partners = np.empty((len(hits), 6)), np.empty((len(hits), 6))
    unsorted_ids = np.empty((len(hits), 2), np.int64)
    partner_ids = np.empty((len(hits), 2), np.int64)
    odds = np.empty(layer_count)
    matches = np.empty(layer_count, np.int64)
    best_matches = np.empty(layer_count, np.int64)
    bin_offsets, scores = np.empty(_BIN_COUNT + 2, np.int64), np.empty(len(hits))
    first, last = get_chunk_bounds(chunk_index, chunk_count, len(hits))
    for hit_layer in range(layer_count):
        for i in range(max(first, bounds[hit_layer]), min(last, bounds[hit_layer + 1])):
            n = _find_partners(hits, bounds, boxes, max_curvature, hit_layer, i, unsorted_partners, unsorted_ids)
            r = hits[i, R]
            # Partners on one helix agree on the vertex, so sort them by it.
            bin_offsets[:] = 0
            for j in range(n):
                bin_offsets[_get_vertex_bin(unsorted_partners[j, Z0]) + 2] += 1
            for b in range(2, len(bin_offsets)):
                bin_offsets[b] += bin_offsets[b - 1]
            for j in range(n):
                b = _get_vertex_bin(unsorted_partners[j, Z0]) + 1
                for column in range(6):
                    partners[bin_offsets[b], column] = unsorted_partners[j, column]
                partner_ids[bin_offsets[b], 0] = unsorted_ids[j, 0]
                partner_ids[bin_offsets[b], 1] = unsorted_ids[j, 1]
                bin_offsets[b] += 1
            best_score, best_matches[:] = 0.0, -1
            for j in range(n):
                k = partners[j, K]
                arc = partners[j, ARC]
                z0 = partners[j, Z0]
                slope = partners[j, RISE] / partners[j, ARC]
                # The density of true partners, from the spectra of curvature and vertex, over that of all hits.
                prior = 200 / (1 + (k / 0.0025) ** 2) * np.exp(-0.5 * (z0 / VERTEX_SPREAD) ** 2) / (2.5 * VERTEX_SPREAD)
                ratio = prior * 2 * r * partners[j, RADIUS] * np.sqrt(1 + slope**2) / (arc**2 * density)
                # A close pair alone is weak evidence, so its ratio is capped. The cap is smooth, since a hard one would
                # create ties that the order of the hits would break.
                ratio *= partners[j, FIT] * _compute_shape_likelihood(hits[i, LENGTH], slope) / (1 + ratio / 3)
                scores[j] = 0
                if ratio < 2e-4:
                    continue
                window = np.sqrt(r**2 + (hits[i, Z] - z0) ** 2) * (12 * abs(k) + 0.008 + 0.08 / abs(arc))
                odds[:], matches[:] = 3 * density, -1
                span = bin_offsets[_get_vertex_bin(z0 - window)], bin_offsets[_get_vertex_bin(z0 + window) + 1]
                _match_layers(partners, partner_ids, j, span, r, odds, matches)
                for layer in range(layer_count):
                    ratio *= odds[layer] / density if matches[layer] >= 0 else 1.0
                scores[j] = ratio
                if ratio > best_score:
                    best_score, matches[partner_ids[j, 1]] = ratio, j
                    for layer in range(layer_count):
                        best_matches[layer] = matches[layer]
            count, farthest, rival = 0, -1, 0.0
            for layer in range(layer_count):
                j = int(best_matches[layer])
                if j >= 0 and count < members.shape[1]:
                    members[i, count], count = partner_ids[j, 0], count + 1
                    farthest = j if farthest < 0 or abs(partners[j, ARC]) > abs(partners[farthest, ARC]) else farthest
            if count:
                k, z0 = partners[farthest, K], partners[farthest, Z0]
                for j in range(n):
                    if abs(partners[j, K] - k) > 0.3 * abs(k) + 2e-4 or abs(partners[j, Z0] - z0) > 10:
                        rival = max(rival, scores[j])
                out[0, i], out[1, i] = k, partners[farthest, RISE] / partners[farthest, ARC]
                out[2, i] = np.log1p(100 * best_score)
                out[3, i] = np.log1p(100 * rival)
                out[4, i] = abs(partners[farthest, ARC])


@kernel(checked=False)
def _search_hits(
    hits: Array, bounds: Array, boxes: Array, max_curvature: float, density: float, out: Array, members: Array
) -> None:
    chunk_count = choose_chunk_count(len(hits), len(hits) / 4)
    spread(_search_chunk, chunk_count, chunk_count, hits, bounds, boxes, max_curvature, density, out, members)


def _run_pass(hits: Array, layer: Array, max_curvature: float) -> tuple[Array, Array]:
    """For hits that are sorted by layer and then by φ."""
    starts = np.unique(layer, return_index=True)[1]
    boxes = np.column_stack([end.reduceat(hits[:, c], starts) for c in (R, Z) for end in (np.minimum, np.maximum)])
    out, members = np.zeros((5, len(hits))), np.full((len(hits), MAX_MEMBERS), -1)
    out[1] = hits[:, Z] / hits[:, R]
    # An event has about 300 hits for each track in a unit of η and φ.
    _search_hits(hits, np.append(starts, len(hits)), boxes, max_curvature, max(len(hits) / 300, 1.0), out, members)
    return out, members


def _build_links(members: Array) -> tuple[Any, Array]:
    """The members as a sparse matrix, and for each hit the fraction of its members whose helices overlap its own."""
    rows, columns = np.nonzero(members >= 0)
    links = sparse.csr_array((np.ones(len(rows), np.float32), (rows, members[rows, columns])), (len(members),) * 2)
    return links, links.multiply(links.T + links @ links.T > 0).sum(axis=1) / np.maximum(links.sum(axis=1), 1)


def find_helices(position: Array, layer: Array, length: Array) -> Helices:
    """`position` is (hits, 3), and `length` is a barrel cluster's extent along the beam in cells, or 0 in a disc."""
    x, y, z = position.T
    hits = np.column_stack([x, y, z, np.hypot(x, y), np.arctan2(y, x) % (2 * np.pi), length])
    remaining, agreement = np.lexsort((hits[:, PHI], layer)), np.zeros(len(hits))
    out, members = np.zeros((5, len(hits))), np.full((len(hits), MAX_MEMBERS), -1)
    for min_pt in MIN_PT_BY_PASS:
        if len(remaining):
            pass_results, pass_members = _run_pass(hits[remaining], layer[remaining], BENDING / min_pt)
            is_better = (pass_results[2] > out[2, remaining]) | (agreement[remaining] < 0.5)
            out[:, remaining[is_better]] = pass_results[:, is_better]
            members[remaining[is_better]] = np.where(pass_members < 0, -1, remaining[pass_members])[is_better]
            links, agreement = _build_links(members)
            remaining = remaining[(out[2, remaining] < ACCEPTED_EVIDENCE) | (agreement[remaining] < 0.6)]
    curvature, slope, evidence, rival, lever = out
    return Helices(curvature, slope, evidence, rival, lever, agreement, links)
