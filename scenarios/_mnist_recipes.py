"""The recipes of esn_mnist: how each converts images to features, and how its readout is fitted."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from neurosim import lab
from neurosim.data.images import deskew, hog, intensities
from neurosim.reservoirs import PhotonicReservoir, Reservoir, Ridge, Solution

Array = NDArray[Any]
CHUNK_SIZE = 2500


class Recipe(NamedTuple):
    """`compute_features` takes consecutive slices of the images, in order. The first `state_count` features are x."""

    neurons: int
    compute_features: Callable[[slice], Array]
    ridges: tuple[float, ...]
    state_count: int | None = None


class RecipeResult(NamedTuple):
    """The class scores of the validation and test images."""

    neurons: int
    ridge: float
    validation: Array
    test: Array


def make_original_recipe(images: Array, training_end: int, rng: np.random.Generator) -> Recipe:
    """One image a step, as HOG features, into a photonic reservoir whose state persists between images."""
    u = hog(images, cell=3, bins=8)
    u /= np.sqrt(np.einsum("ij,ij->i", u, u)).clip(1e-9)[:, None]
    u -= u[:training_end].mean(axis=0, dtype=float).astype(np.float32)
    std = np.sqrt(np.einsum("ij,ij->j", u[:training_end], u[:training_end]) / training_end)
    u /= np.where(std > 1e-6, std, 1)
    weights = rng.uniform(-1, 1, (400, 400)) * (rng.random((400, 400)) < 0.967)
    options: Any = {"spectral_radius": 0.2829, "input_scaling": 0.6943, "leak": 0.8268, "noise": 0.0025}
    options |= {"intensity": 0.5418, "quantiser": "range", "bias_scaling": 0, "topology": weights}
    reservoir = PhotonicReservoir(400, inputs=u.shape[1], dtype=np.float32, rng=rng, **options)
    return Recipe(400, lambda chunk: np.hstack([reservoir.run(u[chunk]), u[chunk]]), (100, 1000), 400)


def make_random_scanner(size: int, pixel_count: int, leak: float, rng: np.random.Generator) -> Reservoir:
    options: Any = {"spectral_radius": None, "input_links": 6, "bias_scaling": 0.5, "dtype": np.float32}
    return Reservoir(size, inputs=pixel_count, leak=leak, rng=rng, **options)


def make_local_scanner(size: int, pixel_count: int, rng: np.random.Generator) -> Reservoir:
    """Neurons lie along the line of pixels. Each has inputs from six adjacent pixels and ten nearby neurons."""
    neurons, radius = np.arange(size)[:, None], max(5, size // 20)
    sources = (neurons + rng.permuted(np.tile(np.arange(-radius, radius), (size, 1)), axis=1)[:, :10]) % size
    coordinates = np.repeat(neurons, 10), sources.ravel()
    weights = scipy.sparse.coo_array((rng.normal(0, 1.3 / 10**0.5, 10 * size), coordinates), (size, size))
    options: Any = {"spectral_radius": None, "leak": 0.5, "bias_scaling": 1, "dtype": np.float32}
    reservoir = Reservoir(size, inputs=pixel_count, topology=weights, rng=rng, **options)
    centres = pixel_count * 3 // 14 + neurons * (pixel_count * 4 // 7) // size  # The margins are nearly always blank.
    reservoir.input_weights = reservoir.input_weights * (abs(np.arange(pixel_count) + 0.5 - centres) < 3)
    return reservoir


def make_one_scan_recipe(images: Array, size: int, rng: np.random.Generator) -> Recipe:
    """A scan of the columns from the zero state. The features are the final [x; u]."""
    reservoir = make_random_scanner(size, images.shape[1], 0.15, rng)

    def compute_features(chunk: slice) -> Array:
        columns = intensities(images[chunk]).transpose(0, 2, 1)
        return np.hstack([reservoir.scan(columns)[:, 0], columns[:, -1]])

    return Recipe(size, compute_features, (0.01, 0.1))


def make_two_scan_recipe(deskewed: Array, scanners: list[Reservoir], windows: int, keep: Any) -> Recipe:
    """One reservoir reads the rows and another the columns; the features are the windows of both scans."""
    row_scanner, column_scanner = scanners

    def compute_features(chunk: slice) -> Array:
        scans = (
            row_scanner.scan(deskewed[chunk], windows=windows, keep=keep),
            column_scanner.scan(deskewed[chunk].transpose(0, 2, 1), windows=windows, keep=keep),
        )
        return np.hstack(scans).reshape(len(scans[0]), -1)

    return Recipe(len(row_scanner.x) + len(column_scanner.x), compute_features, (0.1, 0.3))


def make_photonic_recipe(
    deskewed: Array, training_end: int, size: int, cell: int, rng: np.random.Generator, ablate: bool = True
) -> Recipe:
    """HOG features through one photonic layer with no recurrence, with a small drive and random phases."""
    u = hog(deskewed, cell, bins=12, signed=True, split=True)
    u -= u[:training_end].mean(axis=0, dtype=float).astype(np.float32)
    scaling = 0.145 * (768 / u.shape[1]) ** 0.5  # The drive then has a standard deviation of about 0.25.
    layer = PhotonicReservoir(
        size, inputs=u.shape[1], spectral_radius=0, input_scaling=scaling, dtype=np.float32, rng=rng
    )
    layer.bias = rng.uniform(0, np.pi, size)
    return Recipe(
        size, lambda chunk: np.hstack([layer.scan(u[chunk, None])[:, 0], u[chunk]]), (3, 10), size if ablate else None
    )


def evaluate_recipe(name: str, recipe: Recipe, labels: Array, splits: tuple[int, int]) -> dict[str, RecipeResult]:
    """Fit in one pass over the images. If the features are [x; u], also fit to x alone and to u alone."""
    lab.status(name.replace("_", " "))
    training_end, validation_end = splits
    targets = np.eye(labels.max() + 1, dtype=np.float32)[labels[:validation_end]]

    def list_chunks(start: int, stop: int) -> list[slice]:
        return [slice(first, min(first + CHUNK_SIZE, stop)) for first in range(start, stop, CHUNK_SIZE)]

    def compute_scores(features: list[Array], solution: Solution) -> Array:
        return np.vstack([solution.predict(z) for z in features])

    feature_slices = {name: slice(None)}
    if recipe.state_count:
        feature_slices |= {
            f"{name}_state_only": slice(recipe.state_count),
            f"{name}_input_only": slice(recipe.state_count, None),
        }
    with lab.ProgressBar("images", training_end) as bar:
        for chunk in list_chunks(0, training_end):
            z = recipe.compute_features(chunk)
            if not chunk.start:
                ridge = Ridge(z.shape[1], targets.shape[1], ridge=min(recipe.ridges))
            ridge.add(z, targets[chunk])
            bar.advance(len(z))
    validation_features = [recipe.compute_features(chunk) for chunk in list_chunks(training_end, validation_end)]
    chosen = {}
    for key, columns in feature_slices.items():
        candidates = [
            (penalty, compute_scores(validation_features, ridge.solve(penalty, columns=columns)))
            for penalty in recipe.ridges
        ]
        chosen[key] = max(candidates, key=lambda pair: compute_accuracy(pair[1], labels[training_end:validation_end]))
    for chunk in list_chunks(training_end, validation_end):
        ridge.add(validation_features.pop(0), targets[chunk])
    test = [recipe.compute_features(chunk) for chunk in list_chunks(validation_end, len(labels))]
    return {
        key: RecipeResult(
            recipe.neurons, penalty, validation, compute_scores(test, ridge.solve(penalty, columns=feature_slices[key]))
        )
        for key, (penalty, validation) in chosen.items()
    }


def compute_accuracy(scores: Array, labels: Array) -> float:
    return float((scores.argmax(axis=1) == labels).mean())


def evaluate_all_recipes(
    images: Array, labels: Array, splits: tuple[int, int], scale_size: Callable[[int], int], seed: int
) -> dict[str, RecipeResult]:
    """`splits` are the ends of the training and validation images. `scale_size` maps a full size to the size used."""
    rng, (height, width) = np.random.default_rng(seed), images.shape[1:]
    outcomes: dict[str, RecipeResult] = {}

    def add_outcomes(name: str, recipe: Recipe) -> None:
        outcomes.update(evaluate_recipe(name, recipe, labels, splits))

    add_outcomes("original", make_original_recipe(images, splits[0], rng))
    add_outcomes("one_scan", make_one_scan_recipe(images, scale_size(2000), rng))
    deskewed = deskew(images)
    scanners = [make_random_scanner(scale_size(500), pixel_count, 0.3, rng) for pixel_count in (width, height)]
    add_outcomes("two_scans", make_two_scan_recipe(deskewed, scanners, 4, "last"))
    scanners = [make_local_scanner(scale_size(900), pixel_count, rng) for pixel_count in (width, height)]
    add_outcomes("recurrent", make_two_scan_recipe(deskewed, scanners, 3, "mean"))
    for scanner in scanners:
        scanner.weights = 0 * scanner.weights
    add_outcomes("recurrent_ablated", make_two_scan_recipe(deskewed, scanners, 3, "mean"))
    add_outcomes("photonic", make_photonic_recipe(deskewed, splits[0], scale_size(8000), 5, rng))
    members = [outcomes["recurrent"], outcomes["photonic"]]
    for cell in 4, 7:
        name = f"photonic, cells of {cell}"
        add_outcomes(name, make_photonic_recipe(deskewed, splits[0], scale_size(3000), cell, rng, ablate=False))
        members.append(outcomes.pop(name))
    neurons, _, validation, test = zip(*members, strict=True)
    outcomes["committee"] = RecipeResult(sum(neurons), np.nan, np.mean(validation, axis=0), np.mean(test, axis=0))
    return outcomes
