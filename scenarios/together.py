"""Spins, columns and a reservoir in one graph predict noisy digits, and each part adds accuracy.

Thirty numbers of twelve digits are shown in random order, as one corrupted image per tick. A Hopfield memory denoises
the image. A temporal memory learns the order of its sparse codes, and a reservoir receives it too. An online readout
names each digit from what those two held before it was shown. The run repeats this with each part removed.
"""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse

import neurosim as ns
from neurosim import lab
from neurosim.cells import SequenceSource
from neurosim.columns import SpatialPooler, TemporalMemory
from neurosim.reservoirs import RLS, Reservoir
from neurosim.scenarios._data_options import TableOptions
from neurosim.spins import CuedSpins, Hopfield, corrupt

DATA = "mnist"
SEQUENCE_COUNT, SEQUENCE_LENGTH = 30, 12
#: The leading digits, which identify a number. They can't be predicted, so they aren't scored.
PREFIX_LENGTH = 2
COLUMN_COUNT, WINNER_COUNT, CELLS_PER_COLUMN, NEURON_COUNT = 256, 10, 64, 150
FULL_GRAPH, LARGER_RESERVOIR = "The whole graph", "A larger reservoir in place of the temporal memory"
VARIANTS: dict[str, dict[str, Any]] = {
    FULL_GRAPH: {},
    "Without the Hopfield memory": {"hopfield": False},
    "Without the temporal memory": {"temporal": False},
    "Without the reservoir": {"neurons": 0},
    LARGER_RESERVOIR: {"temporal": False, "neurons": NEURON_COUNT + COLUMN_COUNT},
}


@dataclasses.dataclass
class Config(TableOptions):
    noise: float = 0.36
    """The probability that a pixel is flipped. The claims are made for the default."""
    showings: int | None = None
    """How many numbers the stream has: by default 1,000, or 3,000 with --full."""


@dataclasses.dataclass(frozen=True)
class Stream:
    """`clean` has an image of each digit. `labels` and the noisy `images` have a row for each tick."""

    clean: Any
    labels: Any
    images: Any


def make_stream(config: Config) -> Stream:
    showings = (3000 if config.full else 1000) if config.showings is None else config.showings
    if not 30 <= showings <= 20_000:
        raise lab.BadValueError(f"--showings must be from 30 to 20,000, not {showings}")
    if not 0 <= config.noise <= 0.5:
        raise lab.BadValueError(f"--noise must be from 0 to 0.5, not {config.noise}")
    rng, data = np.random.default_rng(config.seed), config.load_digits()
    clean = data.train_images[[rng.choice(np.flatnonzero(data.train_labels == digit)) for digit in range(10)]] > 127
    numbers = rng.integers(10, size=(SEQUENCE_COUNT, SEQUENCE_LENGTH))
    numbers[:, 0], numbers[:, 1] = np.divmod(rng.choice(100, SEQUENCE_COUNT, replace=False), 10)
    labels = numbers[rng.integers(SEQUENCE_COUNT, size=showings)].ravel()
    return Stream(clean, labels, corrupt(clean[labels].reshape(len(labels), -1), 1 - config.noise, rng=rng) > 0)


def build_variant(
    stream: Stream, seed: int, hopfield: bool = True, temporal: bool = True, neurons: int = NEURON_COUNT
) -> ns.Network:
    """Each part has a generator of its own, so that removing one leaves the others as they were."""
    rngs, pixels, net = np.random.default_rng([seed, 1]).spawn(4), stream.images.shape[1], ns.Network()
    net.add("image", SequenceSource(stream.images))
    net.add("first", SequenceSource(np.arange(SEQUENCE_LENGTH) == 0))
    net.add("label", SequenceSource(np.eye(10)[stream.labels]))
    image_path, features, weights = "image.x", [], {}
    if hopfield:
        model = Hopfield(stream.clean.shape[1:], "softmax").store(stream.clean)
        net.add("hopfield", CuedSpins(model, dynamics="sync", rng=rngs[0]))
        net.connect(image_path, "hopfield.u")
        image_path = "hopfield.bits"
    if temporal:
        net.add("pooler", SpatialPooler(pixels, COLUMN_COUNT, winners=WINNER_COUNT, rng=rngs[1])).learning = False
        segments: dict[str, Any] = {"activation_threshold": 9, "matching_threshold": 9, "sample_size": WINNER_COUNT}
        net.add(
            "memory", TemporalMemory(COLUMN_COUNT, CELLS_PER_COLUMN, initial_permanence=0.51, rng=rngs[2], **segments)
        )
        net.connect(image_path, "pooler.u")
        net.connect("pooler.active_columns", "memory.active_columns")
        net.connect("first.x", "memory.reset")
        features.append("memory.predictive_cells")
        column_sums = scipy.sparse.kron(scipy.sparse.eye_array(COLUMN_COUNT), np.ones((1, CELLS_PER_COLUMN)))
        weights[features[-1]] = column_sums
    if neurons:
        net.add("reservoir", Reservoir(neurons, inputs=pixels, input_scaling=0.05, rng=rngs[3]))
        net.connect(image_path, "reservoir.u")
        net.connect("first.x", "reservoir.reset")
        features.append("reservoir.x")
    forgetting = 1 - 12 / len(stream.labels)  # The temporal memory's codes change as it learns.
    net.add("readout", RLS(COLUMN_COUNT * temporal + neurons, 10, ridge=0.1, forgetting=forgetting))
    net.concatenate(features, "readout.u", weights, delay=1)  # The delay is what makes x a prediction.
    net.connect("label.x", "readout.target")
    return net


def build(config: Config) -> ns.Network:
    return build_variant(make_stream(config), config.seed)


def plot_graph(net: ns.Network) -> Any:
    figure, ax = lab.subplots(size=(9, 3.6))
    net.draw(ax)
    return figure


def plot_digits(stream: Stream, recalled: Any, predictions: Any) -> Any:
    figure, axes = lab.subplots(2, SEQUENCE_LENGTH, size=(9, 2), subplot_kw={"xticks": [], "yticks": []})
    for tick, (above, below) in enumerate(axes.T, -SEQUENCE_LENGTH):
        above.imshow(stream.images[tick].reshape(stream.clean.shape[1:]), cmap="gray_r")
        below.imshow(stream.clean[recalled[tick]], cmap="gray_r")
        below.set_xlabel(predictions[tick] if tick + SEQUENCE_LENGTH >= PREFIX_LENGTH else "–", fontsize=12)
        for ax in above, below:
            ax.set_frame_on(False)
    axes[0, 0].set_ylabel("shown")
    axes[1, 0].set_ylabel("recalled")
    return figure


def plot_learning_curves(is_correct: dict[str, Any]) -> Any:
    figure, ax = lab.subplots(size=(9, 3.6))
    styles: dict[str, Any] = {FULL_GRAPH: {"color": "black", "lw": 2.2}, LARGER_RESERVOIR: {"color": "grey", "ls": ":"}}
    for name, rows in is_correct.items():
        blocks = np.array_split(rows, 15)
        style = styles.get(name, {})
        ax.plot(np.cumsum([len(block) for block in blocks]), [block.mean() for block in blocks], label=name, **style)
    ax.set(xlabel="numbers shown", ylabel="share of digits predicted", ylim=(0, 1.02))
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def run(config: Config) -> lab.Report:
    stream, predictions = make_stream(config), {}
    for name, options in VARIANTS.items():
        lab.status(name[0].lower() + name[1:])
        fields = ["readout.x", "hopfield.overlaps"] if name == FULL_GRAPH else ["readout.x"]
        trace = ns.Scheduler(build_variant(stream, config.seed, **options)).run(len(stream.labels), record=fields)
        predictions[name] = trace["readout.x"].values.argmax(axis=1)
        if name == FULL_GRAPH:
            recalled = trace["hopfield.overlaps"].values.argmax(axis=1)
    is_correct = {
        name: (prediction == stream.labels).reshape(-1, SEQUENCE_LENGTH)[:, PREFIX_LENGTH:]
        for name, prediction in predictions.items()
    }
    second_half = slice(len(is_correct[FULL_GRAPH]) // 2, None)
    misread = (recalled != stream.labels).reshape(-1, SEQUENCE_LENGTH)
    follows_misreading = np.logical_or.accumulate(misread, axis=1)[second_half, PREFIX_LENGTH - 1 : -1]

    report = lab.Report("Three families together", "One MNIST image of each digit, with pixels flipped at random.")
    keys = "whole", "without_hopfield", "without_temporal_memory", "without_reservoir", "larger_reservoir"
    full_accuracy, no_hopfield, no_memory, no_reservoir, larger = (
        report.metric(f"accuracy_{key}", rows[second_half].mean())
        for key, rows in zip(keys, is_correct.values(), strict=True)
    )
    report.section("The graph")
    report.figure("graph", plot_graph(build_variant(stream, config.seed)), "One scheduler steps all of it.")
    report.say(
        f"With {config.noise:.0%} of the pixels flipped, the Hopfield memory, which holds the ten clean images, "
        f"recalls the right one {report.metric('recalled', 1 - misread.mean()):.1%} of the time. The readout predicts "
        f"each digit, and only then learns from its label. The first {PREFIX_LENGTH} digits of a number are not scored."
    )
    caption = "The last number of the stream. Below each digit is the prediction made before it was shown."
    report.figure("digits", plot_digits(stream, recalled, predictions[FULL_GRAPH]), caption)
    report.section("Each part removed")
    report.figure("learning", plot_learning_curves(is_correct), "Every variant sees the same stream. Chance is 0.1.")
    splits = {
        "all digits": np.ones_like(follows_misreading),
        "no misreading so far": ~follows_misreading,
        "after a misreading": follows_misreading,
    }
    report.table(
        (
            {"graph": name, **{title: rows[second_half][mask].mean() for title, mask in splits.items() if mask.any()}}
            for name, rows in is_correct.items()
        ),
        "Accuracy in the second half. A misreading is a wrong Hopfield recall earlier in the same number.",
    )
    report.say(
        f"The whole graph predicts {full_accuracy:.1%}. This shows what each part adds at these sizes, "
        f"not that the mixture is the best design: a reservoir of {NEURON_COUNT + COLUMN_COUNT} neurons with no "
        f"temporal memory, which gives the readout as many features, predicts {larger:.1%}."
    )
    report.claim("The whole graph predicts the digits: accuracy", full_accuracy, source="measured", at_least=0.8)
    report.claim("The Hopfield memory adds accuracy", full_accuracy - no_hopfield, source="measured", at_least=0.6)
    report.claim("The temporal memory adds accuracy", full_accuracy - no_memory, source="measured", at_least=0.06)
    report.claim("The reservoir adds accuracy", full_accuracy - no_reservoir, source="measured", at_least=0.01)
    return report


if __name__ == "__main__":
    lab.script()
