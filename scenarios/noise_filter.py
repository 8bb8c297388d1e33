"""A small network separates a detector's noise from real hits, by their shapes and by the helices through them.

After the noise classifier in Chatterjee's 2023 experiments for the GNN Tracking project, which reports an accuracy of
0.96. Classifying every hit as real comes close to that, so the recall of noise is the more informative figure.
"""

import dataclasses
from typing import Any

import numpy as np

import neurosim as ns
from neurosim import lab, tracking
from neurosim.scenarios._tracking import Options, load_events

DATA = "trackml"
ABLATIONS = "position", "shape", "position, shape", "position, shape, neighbours", "position, shape, neighbours, helix"


@dataclasses.dataclass
class Config(Options):
    threshold: float = 0.33
    """A hit is kept if its probability of being real is at least this."""


def build(config: Config) -> ns.Network:
    return tracking.NoiseFilter(rng=config.seed).network(load_events(config).train, steps=config.step_count)


def run(config: Config) -> lab.Report:
    if not 0 < config.threshold < 1:
        raise lab.BadValueError("--threshold must be between 0 and 1")
    steps, data = config.step_count, load_events(config)
    ids = data.test.particle_id

    def train_filter(features: str, rng: np.random.Generator) -> dict[str, Any]:
        model = tracking.NoiseFilter(features=features.split(", "), rng=rng).fit(data.train, steps=steps)
        return {"probability": model.predict(data.test)}

    lab.status("Training a filter on each set of features")
    runs = ns.sweep(train_filter, {"features": ABLATIONS}, rng=config.seed, jobs=1, errors="raise").isel(repeat=0)
    probabilities = {"none: every hit is real": np.ones(len(ids))} | dict(
        zip(ABLATIONS, runs["probability"].values, strict=True)
    )
    scores = {
        name: tracking.filter_scores(probability, ids, threshold=config.threshold)
        for name, probability in probabilities.items()
    }
    baseline, *_, no_helix_scores, full_scores = scores.values()

    report = lab.Report("A noise filter", data.description)
    for name, value in vars(full_scores).items():
        report.metric(name, value)
    report.metric("baseline_accuracy", baseline.accuracy)
    report.metric("auc_without_helices", no_helix_scores.auc)
    report.claim(
        "It is more accurate than keeping every hit", full_scores.accuracy, source="theory", at_least=baseline.accuracy
    )
    if data.has_reference_results:
        report.claim("Accuracy", full_scores.accuracy, source="measured", at_least=0.962)
        report.claim("Real hits that are kept", full_scores.real_recall, source="published", at_least=0.99)
        report.claim("Noise that is removed", full_scores.noise_recall, source="measured", at_least=0.5)
        report.claim("Area under the ROC curve", full_scores.auc, source="measured", at_least=0.94)
        report.claim(
            "Helices raise that area", full_scores.auc - no_helix_scores.auc, source="measured", at_least=0.005
        )
    dropped_fraction = np.mean(probabilities[ABLATIONS[-1]] < config.threshold)
    report.say(
        f"{1 - baseline.accuracy:.1%} of the hits are noise, so calling every hit real already scores an accuracy of "
        f"{baseline.accuracy:.3f}. The filter scores {full_scores.accuracy:.3f}: it drops {dropped_fraction:.1%} of "
        f"the hits, and with them {full_scores.noise_recall:.0%} of the noise and {1 - full_scores.real_recall:.2%} of "
        f"the real hits. Without the helices, the area under its ROC curve falls from {full_scores.auc:.3f} to "
        f"{no_helix_scores.auc:.3f}."
    )

    figure, axes = lab.subplots(1, 2, size=(9, 4))
    for name in ABLATIONS:
        curve = tracking.roc_curve(probabilities[name], ids)
        axes[0].plot(curve.noise, curve.real, label=name)
        axes[1].plot(100 * (1 - curve.real), 1 - curve.noise)
    axes[0].plot([0, 1], [0, 1], ":", color="0.6")
    axes[0].plot(1 - full_scores.noise_recall, full_scores.real_recall, "ko")
    axes[1].plot(100 * (1 - full_scores.real_recall), full_scores.noise_recall, "ko")
    axes[0].set(xlabel="fraction of noise kept", ylabel="fraction of real hits kept")
    axes[1].set(xlabel="real hits lost (%)", ylabel="fraction of noise removed", xlim=(0, 3), ylim=(0, 1))
    figure.legend(loc="outside upper center", ncols=3)
    report.figure(
        "roc", figure, f"ROC curves, and their region of few lost hits. The dot is the threshold {config.threshold:g}."
    )
    titles = "accuracy", "real recall", "noise recall", "AUC"
    rows: list[dict[str, Any]] = [
        {"features": name} | dict(zip(titles, vars(score).values(), strict=True)) for name, score in scores.items()
    ]
    report.table(rows, "The same network on more and more features.")
    thresholds = sorted({0.1, 0.2, 0.5, config.threshold})
    threshold_scores = {t: tracking.filter_scores(probabilities[ABLATIONS[-1]], ids, threshold=t) for t in thresholds}
    rows = [
        {"threshold": f"{t:g}"} | dict(zip(titles[:3], vars(score).values(), strict=False))
        for t, score in threshold_scores.items()
    ]
    report.table(rows, "All the features, at other thresholds.")
    return report


if __name__ == "__main__":
    lab.script()
