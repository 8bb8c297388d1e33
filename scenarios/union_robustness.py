"""A large union still identifies its sequence when patterns are substituted, added or skipped.

Numenta's third union pooler experiment (2015). A temporal memory learns 200 sequences of 13 random patterns, and a
nearest-neighbour classifier learns each step's union under its sequence's label. Perturbed sequences are then played.
The defaults follow Numenta's scripts; their text differs in two ways, which --strangers all and --train-pooler follow.
"""

import copy
import dataclasses
from typing import Any, Literal

import numpy as np
import xarray as xr

import neurosim as ns
from neurosim import columns, lab
from neurosim.scenarios import _union
from neurosim.scenarios._union import LENGTH

DATA = None
SEQUENCES, PASSES = 200, 3
#: For each size of union, in percent of the columns.
CLASSIFIERS = {20: "classifier", 2: "small_classifier"}
#: Numenta published only plots. These accuracies in percent, at rates of 0, 10, ... 90%, come from an independent
#: implementation of the same protocol.
EXPECTED = {
    (20, "mixed"): (100, 99, 97, 95, 91, 84, 75, 66, 44, 28),
    (2, "mixed"): (100, 92, 84, 72, 66, 54, 44, 35, 21, 12),
    (20, "substitute"): (100, 98, 95, 92, 87, 75, 63, 45, 27, 12),
    (20, "add"): (100, 99, 98, 96, 94, 89, 84, 71, 48, 19),
    (20, "skip"): (100, 99, 98, 97, 94, 90, 85, 75, 64, 44),
}
#: The same for exactly 0, 1, ... 13 substitutions.
EXPECTED_EXACT = (100, 99, 97, 95, 93, 89, 83, 74, 63, 45, 32, 17, 8, 0)


@dataclasses.dataclass
class Config(lab.Options):
    strangers: Literal["other", "all"] = "other"
    """Draw substituted and added patterns from the other sequences, or from all."""
    train_pooler: bool = False
    """Let the union pooler learn while the memory does."""


def build(config: Config) -> ns.Network:
    net = _union.build_network(SEQUENCES, 2048, 8, config.seed, classify=True)
    net["player"].strangers = config.strangers
    return net


def add_small_union(net: ns.Network) -> None:
    """Add a copy of the pooler with a union of 2%, and its classifier. Both sizes then get the same perturbations."""
    net.add("small", copy.deepcopy(net["pooler"])).union_fraction = 0.02
    net.add(CLASSIFIERS[2], columns.NearestNeighbour(2048))
    for port in "active_cells", "predicted_active_cells":
        net.connect(f"memory.{port}", f"small.{port}")
    net.connect("player.first", "small.reset")
    net.connect("small", CLASSIFIERS[2])
    net.connect("player.target", f"{CLASSIFIERS[2]}.target")


def train_network(config: Config) -> tuple[ns.Scheduler, dict[str, int]]:
    """Train the memory, and then the classifiers, which need one pass since another would give the same unions."""
    net, ticks = build(config), SEQUENCES * LENGTH
    if config.train_pooler:
        net["pooler"].learning, net["classifier"].learning = True, False
        ns.Scheduler(net).run(PASSES * ticks)
    else:
        _union.train_memory(net, PASSES * ticks)
    net["memory"].learning, net["pooler"].learning, net["classifier"].learning = False, False, True
    add_small_union(net)
    sim = ns.Scheduler(net)
    return sim, _union.count_learning_faults(net, sim.run(ticks, record=_union.LEARNING_CHECK_FIELDS))


def get_min_pattern_count(config: Config) -> int:
    """The minimum number of test patterns per data point. A single round would be too noisy."""
    return 12_000 if config.full else 4_000


def measure_accuracies(config: Config, sim: ns.Scheduler, amounts: dict[str, Any]) -> dict[tuple[int, str], Any]:
    """For each size of union and kind of perturbation, the percentage of patterns that get their sequence's label.

    `amounts` has each kind's rates in percent, or its counts for "exact". They start at 0, which is one test for all.
    """
    player = sim.network["player"]
    tests = [("exact", 0), *((kind, int(amount)) for kind, values in amounts.items() for amount in values[1:])]

    def run_test(number: int, rng: np.random.Generator) -> dict[str, float]:
        kind, amount = tests[number]
        if kind == "exact":
            player.order, player.rate, player.substitutions = "in turn", 0, amount
        else:
            player.kinds = ("substitute", "add", "skip") if kind == "mixed" else kind
            player.order, player.rate, player.substitutions = "random", amount / 100, 0
        player.rng = rng
        rounds: list[xr.Dataset] = []
        fields = ["player.target", *(f"{name}.x" for name in CLASSIFIERS.values())]
        while sum(len(trace.tick) for trace in rounds) < (get_min_pattern_count(config) if amount else 1):
            rounds.append(sim.run(until="player.finished", record=fields, learn=False))
        truth, *answers = (np.concatenate([trace[field] for trace in rounds]) for field in fields)
        return {
            name: 100 * np.mean(answer == truth) for name, answer in zip(CLASSIFIERS.values(), answers, strict=True)
        }

    results = _union.run_sweep(config, run_test, {"number": range(len(tests))}).squeeze("repeat")
    points = {
        kind: [i for i, (test_kind, amount) in enumerate(tests) if test_kind == kind or not amount] for kind in amounts
    }
    return {(size, kind): results[name].values[points[kind]] for size, name in CLASSIFIERS.items() for kind in amounts}


def claim_expected(report: lab.Report, name: str, measured: Any, expected: Any, is_large_union: bool) -> None:
    """Sampling noise is small only where a large union is nearly always right."""
    errors, is_precise = abs(measured - expected), (expected >= 90) & is_large_union
    for mask, suffix, limit in (is_precise, ", from 90%", 3), (~is_precise, ", under 90%" * is_large_union, 10):
        if mask.any():
            report.claim(
                f"Largest difference from the reference: {name}{suffix}",
                errors[mask].max(),
                source="measured",
                at_most=limit,
            )


def run(config: Config) -> lab.Report:
    rates = np.arange(0, 100, 10) if config.full else np.array([0, 30, 60])
    counts = np.arange(LENGTH + 1) if config.full else np.array([0, 4, 8, 13])
    pattern_count = get_min_pattern_count(config)
    data = f"{SEQUENCES} random sequences; each perturbed point is tested on at least {pattern_count:,} patterns."
    report = lab.Report("Robustness of unions", data)
    sim, faults = train_network(config)
    curves = measure_accuracies(config, sim, {**{kind: rates for _, kind in EXPECTED}, "exact": counts})
    exact = curves[20, "exact"]

    for percent, name in CLASSIFIERS.items():
        report.metric(f"prototypes_{percent}pct", sim.network[name].prototypes)
    for percent, rate in (20, 30), (20, 60), (2, 30):
        report.metric(f"accuracy_{percent}pct_at_{rate}", curves[percent, "mixed"][rates == rate][0] / 100)
    _union.claim_learned(report, **faults)
    advantage = (curves[20, "mixed"] - curves[2, "mixed"])[1:].min()
    is_default_protocol = config.strangers == "other" and not config.train_pooler
    unperturbed = min(curve[0] for curve in curves.values())
    report.claim("Lowest accuracy without perturbation, in %", unperturbed, source="measured", at_least=99.5)
    report.claim(
        "Smallest advantage of the 20% union over the 2% one, in points", advantage, source="published", at_least=1
    )

    figure, (left, right) = lab.subplots(1, 2, sharey=True, size=(9, 3.8))
    plots = [
        (left, f"{p}% union, {k}", curves[p, k], rates, np.take(e, rates // 10), p) for (p, k), e in EXPECTED.items()
    ]
    plots.append((right, "20% union, exact count", exact, counts, np.take(EXPECTED_EXACT, counts), 20))
    for ax, name, measured, x, expected, percent in plots:
        (line,) = ax.plot(x, measured, marker=".", label=name)
        if is_default_protocol:
            claim_expected(report, name, measured, expected, percent == 20)
            ax.plot(x, expected, "o", fillstyle="none", color=line.get_color(), alpha=0.6)
    random = curves[20, "substitute"]
    right.plot(rates * LENGTH / 100, random, "--", color="grey", label="random substitution, by its mean count")
    left.set(xlabel="perturbation rate (%)", ylabel="accuracy (%)", ylim=(-2, 102))
    right.set(xlabel="substitutions in a sequence of 13")
    left.legend(loc="lower left")
    right.legend(loc="lower left")
    report.section("Accuracy")
    reference_note = " Rings are the reference: an independent implementation's results." * is_default_protocol
    report.figure("robustness", figure, f"Patterns that get their sequence's label.{reference_note}")
    report.say(
        f"With 30% of the patterns perturbed, a union of 20% of the columns gets "
        f"{report.metrics['accuracy_20pct_at_30']:.0%} right, and one of 2% gets "
        f"{report.metrics['accuracy_2pct_at_30']:.0%}. The large union holds about ten steps' winners, so they "
        "outweigh a random pattern; the small one holds only one step's."
    )
    rows = (
        {"rate (%)": r, **{f"{p}% union, {k}": round(curves[p, k][i], 1) for p, k in EXPECTED}}
        for i, r in enumerate(rates)
    )
    report.table(rows, "Accuracy in percent.")
    return report


if __name__ == "__main__":
    lab.script()
