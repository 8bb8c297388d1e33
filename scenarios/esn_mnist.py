"""Echo state networks classify MNIST digits, and ablations measure each part's contribution.

It follows the ESN_MNIST project (github.com/LonelVino/ESN_MNIST), which simulates a photonic reservoir and reports
98.76% on the test set. Here every readout is a ridge regression on one-hot targets. The last sixth of the training
digits is the validation split: it chooses each λ by accuracy and the best recipe by squared error, which varies
less than a count of about sixty errors, and then joins the final fit.
"""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

import neurosim as ns
from neurosim import lab
from neurosim.cells import SequenceSource
from neurosim.data import mnist
from neurosim.data.images import deskew
from neurosim.scenarios._data_options import TableOptions
from neurosim.scenarios._mnist_recipes import compute_accuracy, evaluate_all_recipes, make_local_scanner

DATA = "mnist"
Array = NDArray[Any]


@dataclasses.dataclass
class Config(TableOptions):
    scale: float | None = None
    """Multiplies the size of every reservoir but the original's. The default is 1 with --full, and otherwise 0.15."""

    def scale_size(self, full_size: int) -> int:
        return max(20, round(full_size * (self.scale or (1 if self.full else 0.15))))


def build(config: Config, image: Array | None = None) -> ns.Network:
    """A reservoir of the recurrent recipe that reads one digit, a row a tick."""
    rows = deskew([mnist.sample().test_images[0] if image is None else image])[0]
    net = ns.Network()
    net.add("digit", SequenceSource(rows))
    net.add("reservoir", make_local_scanner(config.scale_size(900), rows.shape[1], np.random.default_rng(config.seed)))
    net.connect("digit.x", "reservoir.u")
    return net


RECIPES = {
    "original": "The original: HOG, photonic, one image a step",
    "one_scan": "One scan of the columns",
    "two_scans": "Scans of the rows and the columns",
    "recurrent": "Recurrent: two scans with local links",
    "recurrent_ablated": "The same with W = 0",
    "photonic": "Photonic layer on HOG, no recurrence",
    "committee": "Committee: the recurrent recipe and photonic layers on three scales of HOG",
}


def run(config: Config) -> lab.Report:
    if config.scale is not None and not 0 < config.scale <= 100:
        raise lab.BadValueError(f"--scale must be above 0 and at most 100, not {config.scale}")
    digits = config.load_digits(full=config.full)
    training_count = len(digits.train_labels) if config.full else min(len(digits.train_labels), 4800)
    images = np.concatenate([digits.train_images[:training_count], digits.test_images])
    classes, labels = np.unique(np.r_[digits.train_labels[:training_count], digits.test_labels], return_inverse=True)
    if training_count < 6 or min(images.shape[1:]) < 14:
        raise lab.BadValueError("this needs at least 6 training images, of at least 14 × 14 pixels")
    splits = training_count - training_count // 6, training_count
    outcomes = evaluate_all_recipes(images, labels, splits, config.scale_size, config.seed)

    size_note = "" if config.full else f" This run uses small reservoirs and {training_count:,} training images."
    report = lab.Report("Echo state networks on MNIST", digits.description + size_note)
    validation = {
        key: compute_accuracy(outcome.validation, labels[slice(*splits)]) for key, outcome in outcomes.items()
    }
    test = {
        key: report.metric(f"accuracy_{key}", compute_accuracy(outcome.test, labels[training_count:]))
        for key, outcome in outcomes.items()
    }
    one_hot = np.eye(len(classes))[labels[slice(*splits)]]
    best = min(RECIPES, key=lambda key: np.square(outcomes[key].validation - one_hot).mean())
    test["best"] = report.metric("accuracy_best", test[best])
    report.section("The recipes")
    report.say(f"Validation picks “{RECIPES[best]}”, which gets {test[best]:.2%} of the test images right.")
    if config.full and digits.official:
        report.say(
            "The committee was enlarged, and the rule that picks it was changed, after an earlier version had scored "
            "99.30% on the test set. Both changes were judged on training digits, but its score may be optimistic."
        )
    report.table(
        {
            "Recipe": text,
            "Neurons": outcomes[key].neurons,
            "λ": "" if key == "committee" else outcomes[key].ridge,
            "Validation": f"{validation[key]:.2%}",
            "Test": f"{test[key]:.2%}",
        }
        for key, text in RECIPES.items()
    )
    report_ablations(report, test)
    if config.scale is None and (digits.official or config.data is None):
        report_claims(report, test, config.full)
    report.section("The errors of the best recipe")
    draw_errors(report, digits.test_images, classes, labels[training_count:], outcomes[best].test.argmax(axis=1))
    report.section("Inside the recurrent reservoir")
    draw_activity(report, config, digits.test_images[0])
    return report


def report_ablations(report: lab.Report, test: dict[str, float]) -> None:
    report.section("The contribution of each part")
    columns = {"State x alone": "_state_only", "Input u alone": "_input_only", "Both": ""}
    rows = [
        {"Recipe": RECIPES[key]} | {title: f"{test[key + suffix]:.2%}" for title, suffix in columns.items()}
        for key in ("original", "photonic")
    ]
    report.table(rows, "Test accuracy, by the features that the readout uses.")
    report.say(
        f"The original's reservoir scores {test['original_state_only']:.2%} by itself, and its input "
        f"{test['original_input_only']:.2%} without it. The drive is many radians wide, so sin² turns it into noise. "
        f"With a small drive, the same response scores {test['photonic_state_only']:.2%} by itself."
    )
    report.say(
        f"Zeroing the recurrent recipe's weights W takes its error from {1 - test['recurrent']:.2%} to "
        f"{1 - test['recurrent_ablated']:.2%}. Each neuron then sees only six pixels of a line, smoothed by its leak."
    )


def report_claims(report: lab.Report, test: dict[str, float], full: bool) -> None:
    lower_bounds = {"original": (0.94, 0.968), "recurrent": (0.955, 0.990), "best": (0.97, 0.993)}
    for key, bounds in lower_bounds.items():
        report.claim(f"Accuracy of the {key} recipe", test[key], source="measured", at_least=bounds[full])
    if full:
        report.claim("The best recipe beats the original project", test["best"], source="published", at_least=0.9876)
    ratio = (1 - test["recurrent_ablated"]) / max(1 - test["recurrent"], 1e-9)
    report.claim("Zeroing W multiplies the error", ratio, source="measured", at_least=1.5 if full else 1.15)
    report.claim(
        "The original's state alone is at chance", test["original_state_only"], source="measured", at_most=0.15
    )
    if full:
        gain = test["photonic_state_only"] - test["photonic_input_only"]
        report.claim("A gently driven photonic state beats its input", gain, source="measured", at_least=0.005)


def draw_errors(report: lab.Report, images: Array, classes: Array, truth: Array, predictions: Array) -> None:
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (truth, predictions), 1)
    errors = counts * (1 - np.eye(len(classes), dtype=int))
    figure, ax = lab.subplots(size=(5.6, 5))
    ax.imshow(np.where(errors, errors, np.nan), cmap="Oranges", vmin=0, vmax=1.6 * max(errors.max(), 1))
    for row, column in np.argwhere(counts):
        ax.text(column, row, counts[row, column], ha="center", va="center", color="0.5" if row == column else "black")
    ax.set_xticks(range(len(classes)), classes)
    ax.set_yticks(range(len(classes)), classes)
    for edge in np.arange(len(classes)) + 0.5:
        ax.axhline(edge, color="0.88", linewidth=0.6)
        ax.axvline(edge, color="0.88", linewidth=0.6)
    ax.set(xlabel="predicted", ylabel="true")
    report.figure("confusion", figure, "The confusion matrix on the test images. Only the errors are shaded.")
    if not len(error_indices := np.flatnonzero(truth != predictions)):
        return
    shown = error_indices[:36]
    rows = -(-len(shown) // 12)
    figure, ax = lab.subplots(size=(9, 0.2 + rows))
    for position, index in enumerate(shown):
        top, left = 1.35 * (position // 12), position % 12
        ax.imshow(images[index], cmap="gray_r", extent=(left, left + 1, top + 1, top))
        ax.text(left + 0.5, top, f"{classes[truth[index]]} → {classes[predictions[index]]}", ha="center", va="bottom")
    ax.set(xlim=(0, 12), ylim=(1.35 * rows - 0.3, -0.3))
    ax.set_axis_off()
    prefix = "All" if len(shown) == len(error_indices) else f"The first {len(shown)} of"
    report.figure("mistakes", figure, f"{prefix} {len(error_indices)} mistakes: true → predicted.")


def draw_activity(report: lab.Report, config: Config, image: Array) -> None:
    trace, blank = (
        ns.Scheduler(build(config, shown)).run(len(image), record=["digit.x", "reservoir.x"])
        for shown in (image, 0 * image)
    )
    figure, (left, right) = lab.subplots(1, 2, size=(9, 2.9), width_ratios=[1, 2.5], sharey=True)
    left.imshow(trace["digit.x"], cmap="gray_r", aspect="auto")
    left.set(title="input u", xlabel="pixel", ylabel="tick")
    change = abs(trace["reservoir.x"] - blank["reservoir.x"])
    figure.colorbar(right.imshow(change, cmap="Blues", aspect="auto"))
    right.set(title="distance of x from its trajectory on a blank image", xlabel="neuron, in order along the row")
    report.figure("activity", figure, "A deskewed digit enters a row a tick. The activity outlasts its strokes.")


if __name__ == "__main__":
    lab.script()
