"""Both losses against published values, dense formulas and finite differences."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import neurosim as ns
from neurosim.tracking import condensation_loss, hinge_loss

CASES = json.loads((Path(__file__).parent / "condensation_reference.json").read_text())["cases"]


def draw_hits(seed=0, hits=60, dimensions=3, spread=0.6):
    rng = np.random.default_rng(seed)
    return spread * rng.normal(size=(hits, dimensions)), rng.uniform(0.05, 0.95, hits), rng.integers(0, 7, hits)


random_hits = st.builds(
    draw_hits, st.integers(0, 999), st.integers(1, 150), st.integers(1, 20), st.sampled_from([0.01, 0.4, 3])
)


def get_values(terms):
    return {name: term.value for name, term in terms.items()}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_condensation_matches_the_reference(case):
    options = {name: case[name] for name in ("q_min", "noise_threshold", "weights")}
    terms = condensation_loss(case["x"], case["beta"], case["object_id"], **options)
    assert list(terms) == list(case["loss"])
    for name, term in terms.items():
        for actual, key in (term.value, "loss"), (term.grad_x, "grad_x"), (term.grad_beta, "grad_beta"):
            np.testing.assert_allclose(actual, case[key][name], rtol=1e-7, atol=1e-9)


@given(random_hits, st.booleans())
@example(draw_hits(1, 5000, 5), True)  # Many tiles, in several chunks.
@example(draw_hits(1, 1500, 30, 0.1), False)
def test_condensation_equals_its_formula(data, normalise):
    x, beta, ids = data
    interest, y, xi, rows = ids % 2 == 1, x[:, 0], np.arctanh(beta) ** 2, []
    for members in (ids == k for k in np.unique(ids[interest])):
        centre = np.where(members, beta, 0).argmax()
        d, qq = np.linalg.norm(x - x[centre], axis=1), (xi + 0.1) * (xi[centre] + 0.1)
        repulsive = np.sum((qq * np.maximum(0, 1 - d))[~members]) / (max(np.sum(~members), 1) if normalise else 1)
        rows.append(
            [
                np.mean((qq * d**2)[members]),
                repulsive,
                1 - beta[centre],
                np.average((y - ids) ** 2, weights=xi * members),
            ]
        )
    terms = get_values(
        condensation_loss(x, beta, ids, interest=interest, normalise=normalise, prediction=y, target=ids)
    )
    assert terms.pop("noise") == pytest.approx(beta[ids == 0].sum() / max(np.sum(ids == 0), 1))
    assert list(terms.values()) == pytest.approx(np.mean(rows or [[0] * 4], axis=0))


@given(random_hits, st.sampled_from([1.0, 2.0, 3.0]), st.sampled_from([0.5, 1.0, 2.0]), st.sampled_from([1, 5, 256]))
def test_hinge_equals_its_formula(data, p, radius, max_neighbours):
    x, _, ids = data
    d, same, interest = cdist(x, x), ids[:, None] == ids, ids % 2 == 1
    true = same & interest & ~np.eye(len(x), dtype=bool)
    false = ~same & interest[:, None] & (d < radius) & (d.argsort(axis=1).argsort(axis=1) <= max_neighbours)
    terms = hinge_loss(x, ids, interest=interest, power=p, radius=radius, max_neighbours=max_neighbours)
    assert terms["attractive"].value == pytest.approx(np.sum(d[true] ** p) / max(true.sum(), 1))
    assert terms["repulsive"].value == pytest.approx(
        np.maximum(0, radius - d[false] ** p).sum() / max(interest.sum(), 1)
    )


LOSSES = {
    "condensation": lambda x, beta, y, ids, **options: condensation_loss(
        x, beta, ids, prediction=y, target=ids, **options
    ),
    "hinge": lambda x, beta, y, ids, **options: hinge_loss(x, ids, **options),
    "hinge of distances": lambda x, beta, y, ids, **options: hinge_loss(x, ids, power=1, **options),
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
@given(seed=st.integers(0, 999))
def test_gradients_match_finite_differences(loss, seed):
    x, beta, ids = draw_hits(seed)
    rng = np.random.default_rng(seed + 1)
    point = [x, beta, rng.normal(size=len(x))]
    options = {"interest": ids != 2, "event": rng.integers(0, 2, len(x))}
    for i, field in enumerate(["grad_x", "grad_beta", "grad_prediction"]):
        step = 1e-8 * rng.normal(size=point[i].shape)
        up, down = (loss(*point[:i], point[i] + s, *point[i + 1 :], ids, **options) for s in (step, -step))
        for name, term in loss(*point, ids, **options).items():
            change = (up[name].value - down[name].value) / 2
            assert np.sum(getattr(term, field) * step) == pytest.approx(change, rel=1e-4, abs=1e-13)


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_events_that_share_ids_are_never_mixed(loss):
    first, second = ((x, beta, beta, ids) for x, beta, ids in (draw_hits(0), draw_hits(1, 40)))
    combined = loss(*map(np.concatenate, zip(first, second, strict=True)), event=np.repeat([9, 4], [60, 40]))
    for name, term in combined.items():
        assert term.value == pytest.approx((loss(*first)[name].value + loss(*second)[name].value) / 2)
        np.testing.assert_allclose(term.grad_x[:60], loss(*first)[name].grad_x / 2)


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
@pytest.mark.parametrize("ids", [[1, 1, 2, 0], [1, 1, 2, 2], [0, 0, 0, 0], [5, 5, 5, 5], [3], []])
@pytest.mark.parametrize("beta", [0, 1 - 1e-9])
def test_extreme_events_give_finite_float32(loss, ids, beta):
    betas = np.full(len(ids), beta, np.float32)
    for term in loss(np.zeros((len(ids), 2), np.float32), betas, betas, ids).values():
        assert all(np.isfinite(field).all() for field in vars(term).values())
        assert term.grad_x.dtype == term.grad_beta.dtype == np.float32
        assert not term.grad_x.any()


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_float32_losses_are_translation_invariant(loss):
    x, beta, ids = draw_hits()
    shifted = (x + 3000).astype(np.float32)
    exact = loss(shifted.astype(float) - 3000, beta, beta, ids)
    for name, term in loss(shifted, beta, beta, ids).items():
        assert term.value == pytest.approx(exact[name].value, rel=1e-5)
        np.testing.assert_allclose(term.grad_x, exact[name].grad_x, atol=1e-6)


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
@pytest.mark.parametrize("axes", [2, 7])
def test_large_events_are_bitwise_equal_for_any_thread_count_and_accurate_in_float32(loss, axes):
    x, beta, _ = draw_hits(hits=6000, dimensions=axes, spread=8 / axes)
    ids, results = np.arange(6000) % 700, []
    for thread_count in 1, 2:
        with ns.threads(thread_count):
            results.append(loss(x.astype(np.float32), beta, beta, ids)["repulsive"])
    np.testing.assert_equal(*map(vars, results))
    for name, exact in vars(loss(x, beta, beta, ids)["repulsive"]).items():
        assert np.linalg.norm(getattr(results[0], name) - exact) <= 1e-2 * np.linalg.norm(exact)


@pytest.mark.parametrize("step", [7, 2**32 + 1, 2**50])
def test_only_the_equality_of_ids_matters(step):
    x, beta, _ = draw_hits(hits=9000, spread=3)
    ids = np.arange(9000) % 4099
    with ns.threads(2):
        scattered = condensation_loss(x, beta, ids * step, prediction=beta, target=x[:, 0])
    with ns.threads(1):
        for name, term in condensation_loss(x, beta, ids, prediction=beta, target=x[:, 0]).items():
            np.testing.assert_equal(vars(scattered[name]), vars(term))


def test_the_first_of_tied_hits_is_the_centre():
    coward = condensation_loss(np.zeros((40, 1)), np.full(40, 0.5), np.arange(40) % 2 + 1)["coward"]
    assert np.flatnonzero(coward.grad_beta).tolist() == [0, 1]


def test_memory_is_linear_even_when_all_points_coincide():
    x, beta, _ = draw_hits(hits=8000, spread=0.01)
    condensation_loss(x[:9], beta[:9], np.arange(9))
    tracemalloc.start()
    condensation_loss(x, beta, np.arange(8000) // 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600 * len(x)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [0, 1]}, r"shape \(hits, dimensions\)"),
        ({"x": [[0], [np.nan]]}, r"x\[1, 0\] is nan"),
        ({"beta": [0.5, 1.5]}, "between 0 and 1"),
        ({"beta": [0.5]}, "beta has shape"),
        ({"object_id": [1.5, 1]}, "does not fit"),
        ({"object_id": [6.7e17, 1]}, "lost the last digits"),
        ({"prediction": [0, 0]}, "must be given together"),
        ({"q_min": -1}, "q_min"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(change, message):
    with pytest.raises(ns.NeurosimError, match=message):
        condensation_loss(**{"x": [[0], [1]], "beta": [0.5, 0.5], "object_id": [1, 1]} | change)
