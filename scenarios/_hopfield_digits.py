"""The digits of the `hopfield` scenario: ten prototypes under every rule, and then a memory of every training image."""

from typing import Any

import numpy as np

from neurosim import lab
from neurosim.data.mnist import Digits
from neurosim.scenarios import _hopfield_figures as figures
from neurosim.spins import Hopfield, corrupt, prototypes

RULES: dict[str, dict[str, Any]] = {
    "Hebb": {},
    "radius 3": {"rule": "radius", "radius": 3},
    "Storkey": {"rule": "storkey"},
    "centred": {"rule": "centred"},
    "projection": {"rule": "projection"},
    "dense, n = 3": {"rule": "dense", "degree": 3},
    "dense, n = 20": {"rule": "dense", "degree": 20},
    "softmax, β = 0.1": {"rule": "softmax", "beta": 0.1},
}
#: The candidate grey levels above which a pixel is +1, for the memory of all images.
BINARISATION_THRESHOLDS = 15, 63, 127


def report_digits(data: Digits, config: lab.Options, report: lab.Report) -> None:
    rng, is_mnist = np.random.default_rng(config.seed), data.official or config.data is None
    train, test, classes = data.train_images > 127, data.test_images > 127, np.unique(data.train_labels)
    stored = prototypes(train, data.train_labels)
    cues = corrupt(np.stack([stored] * 20), 0.8, rng=rng)
    prototype_memory = Hopfield(stored.shape[1:]).store(stored)
    nearest = np.mean(classes[prototype_memory.nearest(test)] == data.test_labels)
    rows, image_rows = {}, {"prototype": stored, "cue, q = 0.8": cues[0]}
    for name, options in RULES.items():
        memory = Hopfield(stored.shape[1:], rng=rng, **options).store(stored)
        recalled = memory.recall(cues).states
        image_rows[name] = recalled[0]
        rows[name] = {
            "stable prototypes": int(memory.stable().sum()),
            "exact recall": (recalled == stored).all(axis=(2, 3)).mean(),
            "accuracy": np.mean(classes[memory.nearest(memory.recall(test).states)] == data.test_labels),
        }
    report.metric("mnist_accuracy_nearest_prototype", nearest)
    hebb = report.metric("mnist_accuracy_hebb", rows["Hebb"]["accuracy"])
    projection = report.metric("mnist_accuracy_projection", rows["projection"]["accuracy"])
    mutual_overlaps = prototype_memory.overlaps(stored)[~np.eye(len(stored), dtype=bool)]
    stable = {name: row["stable prototypes"] for name, row in rows.items()}
    report.section("Digits")
    report.say(
        f"A class's prototype is +1 where most of its training images are. The {len(stored)} prototypes overlap by "
        f"{mutual_overlaps.min(initial=1):.2f} to {mutual_overlaps.max(initial=0):.2f}, and Hebb's rule keeps "
        f"{stable['Hebb']} of them stable; projection keeps {stable['projection']}. A test image is classified by "
        f"letting it relax and taking the nearest prototype. That is right for {hebb:.1%} under Hebb's rule, "
        f"{projection:.1%} under projection and {max(row['accuracy'] for row in rows.values()):.1%} under the best "
        f"rule, against {nearest:.1%} with no relaxation at all."
    )
    report.figure(
        "digits", figures.plot_gallery(image_rows), "Each prototype, a cue, and what each rule recalls from it."
    )
    formatted_rows = (
        {"rule": name, **row, **{column: f"{row[column]:.1%}" for column in ("exact recall", "accuracy")}}
        for name, row in rows.items()
    )
    report.table(formatted_rows, "Exact recall is from cues with q = 0.8, and accuracy is on the test images.")
    accuracy = report_exemplar_memory(data, rng, report)
    if is_mnist:
        report.claim("Hebb's rule classifies digits at chance", hebb, source="theory", at_most=0.13)
        exact = rows["projection"]["exact recall"]
        report.claim("Projection restores corrupted prototypes: fraction", exact, source="theory", at_least=0.94)
        report.claim(
            "Projection's accuracy", projection, source="measured", near=0.68, within=0.02 if data.official else 0.05
        )
        report.claim(
            "The accuracy of a memory of all images",
            accuracy,
            source="measured",
            at_least=0.95 if data.official else 0.9,
        )


def report_exemplar_memory(data: Digits, rng: np.random.Generator, report: lab.Report) -> float:
    """Return the accuracy of a softmax memory of the training images. Held-out images select the threshold."""
    images, labels = data.train_images, data.train_labels
    held_out, training = np.split(rng.permutation(len(images)), [max(len(images) // 20, 1)])

    def measure_held_out_accuracy(threshold: int) -> float:
        memory = Hopfield(images.shape[1:], "softmax").store(images[training] > threshold)
        return float(np.mean(labels[training][memory.nearest(images[held_out] > threshold)] == labels[held_out]))

    threshold = max(BINARISATION_THRESHOLDS, key=measure_held_out_accuracy)
    memory, test = Hopfield(images.shape[1:], "softmax").store(images > threshold), data.test_images > threshold
    recalled = memory.recall(test, "sync").states
    accuracy = report.metric("mnist_accuracy_best", np.mean(labels[memory.nearest(recalled)] == data.test_labels))
    nearest_accuracy = report.metric(
        "mnist_accuracy_nearest_image", np.mean(labels[memory.nearest(test)] == data.test_labels)
    )
    report.say(
        f"A softmax memory with β = 1 stores all {len(images):,} training images. Each test image converges to one "
        f"of them and takes its label, which is right for {accuracy:.1%}. A pixel above {threshold} is +1, a level "
        f"chosen on {len(held_out):,} held-out training images. The nearest stored image, with no relaxation, is "
        f"right for {nearest_accuracy:.1%}: the gain comes from the number of patterns, not from the dynamics."
    )
    image_rows = {"test image": test[:12], "recalled": recalled[:12]}
    report.figure(
        "exemplars", figures.plot_gallery(image_rows), "Unseen images, and the training images that they recall."
    )
    return accuracy
