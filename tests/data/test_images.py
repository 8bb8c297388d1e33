import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.data.images import deskew, hog


def make_images(rows, columns, seed):
    rng = np.random.default_rng(seed)
    return (rng.integers(1, 256, (2, rows, columns)) * (rng.random((2, rows, columns)) < 0.6)).astype(np.uint8)


@given(st.integers(6, 30), st.integers(6, 30), st.integers(0, 99))
def test_deskew_is_a_bilinear_shear_about_the_centroid(rows, columns, seed):
    images, (r, c) = make_images(rows, columns, seed), np.mgrid[:rows, :columns]
    for image, actual in zip(images / 255, deskew(images), strict=True):
        r0, c0 = scipy.ndimage.center_of_mass(image)
        slant, dy = ((r - r0) * (c - c0) * image).sum() / ((r - r0) ** 2 * image).sum(), r - (rows - 1) / 2
        coordinates = dy + r0, c - (columns - 1) / 2 + c0 + slant * dy
        np.testing.assert_allclose(
            actual, scipy.ndimage.map_coordinates(image, coordinates, order=1, mode="grid-constant"), atol=1e-5
        )


def test_deskew_makes_a_diagonal_vertical_and_accepts_degenerate_images():
    images = np.zeros((3, 9, 9))
    images[0], images[1, 2, 1:4] = np.eye(9), 1
    upright, flat, blank = deskew(images)
    assert np.allclose(upright[:, 4], 1) and np.allclose(flat[4, 3:6], 1)
    assert not blank.any() and not hog(images)[2].any()


@given(st.integers(2, 5), st.integers(1, 12), st.booleans(), st.booleans(), st.integers(0, 99))
def test_hog_matches_its_definition(cell, bins, signed, split, seed):
    image = np.random.default_rng(seed).random((13, 17)).astype(np.float32).astype(float)
    dy, dx = np.zeros((2, 13, 17))
    dy[1:-1], dx[:, 1:-1] = image[2:] - image[:-2], image[:, 2:] - image[:, :-2]
    bin_position = np.arctan2(dy, dx)[..., None] / (np.pi * (1 + signed)) * bins
    bin_weights = sum(
        np.maximum(0, 1 - abs(bin_position % bins + turn - np.arange(bins) - 0.5)) for turn in (-bins, 0, bins)
    )
    votes = np.hypot(dy, dx)[..., None] * (bin_weights if split else np.floor(bin_position) % bins == np.arange(bins))
    rows, columns = 13 // cell, 17 // cell
    cells = votes[: rows * cell, : columns * cell].reshape(rows, cell, columns, cell, bins).sum((1, 3))
    blocks = np.array([cells[r : r + 2, c : c + 2].ravel() for r in range(rows - 1) for c in range(columns - 1)])
    blocks = np.minimum(blocks / np.linalg.norm(blocks, axis=1, keepdims=True), 0.2)
    expected = blocks / np.linalg.norm(blocks, axis=1, keepdims=True)
    np.testing.assert_allclose(hog([image], cell, bins, signed=signed, split=split)[0], expected.ravel(), atol=1e-6)


def test_invalid_images_are_rejected():
    with pytest.raises(ValueError, match=r"\(count, rows, columns\), not \(5, 784\)"):
        deskew(np.zeros((5, 784)))
    with pytest.raises(ValueError, match="0 or more"):
        deskew(-np.ones((1, 4, 4)))
    with pytest.raises(ValueError, match="too small"):
        hog(np.zeros((1, 5, 5)), cell=3)


@pytest.mark.parametrize("transform", [deskew, hog])
def test_a_batch_on_threads_gives_each_image_its_own_result(transform):
    images = np.concatenate([make_images(28, 28, seed) for seed in range(100)])
    with ns.threads(3):
        assert np.array_equal(transform(images), [transform([image])[0] for image in images])
