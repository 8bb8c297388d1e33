"""A Hopfield memory: what it stores, how much corruption it corrects, and when it fails.

After Hopfield (1982), with the theory of Amit, Gutfreund and Sompolinsky (1985). Patterns are imprinted in the
couplings, between all spins or within a radius. A cue keeps each bit with probability q, so the corruption grows as q
falls to 0.5. The run measures recovery, capacity, the phase diagram and the overlap that patterns may have, and then
stores the digits of MNIST under each rule.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import neurosim as ns
from neurosim import lab
from neurosim.scenarios import _hopfield_digits as digits
from neurosim.scenarios import _hopfield_figures as figures
from neurosim.scenarios._data_options import TableOptions
from neurosim.spins import (
    Hopfield,
    Spins,
    correlated_patterns,
    corrupt,
    overlap,
    random_patterns,
    read_patterns,
    theory,
)

DATA = "mnist"
#: A recall has succeeded if its final overlap with the pattern is at least this.
MIN_RECALL_OVERLAP = 0.9
DYNAMICS: dict[str, dict[str, Any]] = {
    "asynchronous": {},
    "synchronous": {"dynamics": "sync"},
    "Metropolis, T = 0.2": {"dynamics": "metropolis", "temperature": 0.2, "steps": 50},
}


@dataclasses.dataclass
class Config(TableOptions):
    patterns: Path | None = None
    """A table, a .npy file or a directory of images, to imprint and recover besides the random patterns."""
    shape: tuple[int, ...] | None = None
    """With --patterns: the shape of one pattern. Images are resized to it."""
    threshold: float | None = None
    """With --patterns: the brightness, from 0 to 1, below which a pixel of an image is dark."""
    networks: int | None = None
    """Random networks per data point: by default 3, or 20 with --full."""

    def load_patterns(self, path: Path) -> Any:
        with self.name_flags_in_errors():
            return read_patterns(path, shape=self.shape, threshold=self.threshold, **self.get_table_options())


def build(config: Config) -> ns.Network:
    """One corrupted pattern, recalled with one flip per tick."""
    rng, net = np.random.default_rng(config.seed), ns.Network()
    patterns = random_patterns(5, 256, rng=rng) if config.patterns is None else config.load_patterns(config.patterns)
    memory = Hopfield(patterns.shape[1:]).store(patterns)
    net.add("spins", Spins(memory, corrupt(patterns[0], 0.75, rng=rng), per_tick="flip", rng=rng))
    return net


def average_trials(
    config: Config, trial: Callable[..., Any], grid: dict[str, Any], repeat_factor: float = 1, **fixed_arguments: Any
) -> Any:
    """Sweep `trial` over `grid`, and average over `repeat_factor` times the configured number of random networks."""
    repeats = max(round(repeat_factor * (config.networks or (20 if config.full else 3))), 1)
    trial = functools.partial(trial, **fixed_arguments)
    results = ns.sweep(trial, grid, repeats=repeats, rng=config.seed, jobs=1, threads=ns.thread_count(), errors="raise")
    return results.mean("repeat")


def find_half_crossing(x: Any, success: Any) -> float:
    """The x at which a decreasing success rate crosses one half, after an isotonic regression removes the noise."""
    from scipy.optimize import isotonic_regression

    monotone = isotonic_regression(np.asarray(success)[::-1]).x
    return float(np.interp(0.5, monotone, np.asarray(x)[::-1]))


def cycle_patterns(patterns: Any, count: int) -> Any:
    return patterns[np.arange(count) % len(patterns)]


def measure_local_recall(radius: float, count: int, rng: np.random.Generator) -> dict[str, float]:
    patterns = random_patterns(count, 1024, rng=rng)
    options: dict[str, Any] = {"rule": "radius", "radius": radius, "periodic": True} if radius < np.inf else {}
    targets, memory = cycle_patterns(patterns, 10), Hopfield((32, 32), rng=rng, **options).store(patterns)
    return {"overlap": overlap(memory.recall(corrupt(targets, 0.9, rng=rng)).states, targets).mean()}


def report_imprinting(config: Config, report: lab.Report) -> None:
    trace = ns.Scheduler(build(config)).run(
        until="spins.finished", record=["spins.energy", "spins.overlaps"], record_initial=True
    )
    energy, overlaps = trace["spins.energy"].values[:, 0], trace["spins.overlaps"].values[:, 0]
    grid = {"radius": [1, 2, 3, 5, 8, np.inf], "count": [5, 10, 20]}
    m = average_trials(config, measure_local_recall, grid, 0.7).overlap
    radius_1_overlap, radius_5_overlap, global_overlap = (
        float(m.sel(radius=radius, count=10)) for radius in (1, 5, np.inf)
    )
    report.section("Imprinting")
    report.say(
        f"Hebb's rule makes each pattern an energy minimum. One cue converged in {len(energy) - 2} flips, and its "
        f"overlap with the pattern went from {overlaps[0, 0]:.2f} to {overlaps[-1, 0]:.2f}. With ten patterns on "
        f"a 32 × 32 image and q = 0.9, coupling all spins gives a final overlap of {global_overlap:.3f}, and a "
        f"radius of 5, with 80 neighbours, gives {radius_5_overlap:.3f}. A radius of 1 gives "
        f"{radius_1_overlap:.2f}, against the cue's own 0.8: the number of "
        "neighbours, not the size of the image, sets how much can be stored."
    )
    report.figure(
        "imprinting",
        figures.plot_imprinting(energy, overlaps, m),
        "Left and middle: one recall. Right: recall against the radius.",
    )
    report.claim("No flip raises the energy", np.diff(energy).max(), source="theory", at_most=0)
    report.claim("A radius of 5 recalls ten patterns: overlap", radius_5_overlap, source="measured", at_least=0.97)
    report.claim("A radius of 1 corrupts the cue further: overlap", radius_1_overlap, source="measured", at_most=0.7)


def measure_recovery(patterns: Any, qs: Any, rng: np.random.Generator) -> dict[str, Any]:
    """The rates of success and of two-cycles, for each dynamics and q."""
    targets, memory = cycle_patterns(patterns, 20), Hopfield(patterns.shape[1], rng=rng).store(patterns)
    cues = np.stack([corrupt(targets, q, rng=rng) for q in qs])
    results = [memory.recall(cues, **options) for options in DYNAMICS.values()]
    return {
        "success": np.array(
            [(overlap(result.states, targets) >= MIN_RECALL_OVERLAP).mean(axis=1) for result in results]
        ),
        "cycling": results[1].cycling.mean(axis=1),
        "one_step": overlap(memory.recall(cues, "sync", steps=1).states, targets).mean(axis=1),
    }


def report_recovery(config: Config, report: lab.Report) -> None:
    qs, counts = np.linspace(0.5, 0.85, 15), [10, 50, 100, 130] if config.full else [10, 50, 100]
    results = average_trials(
        config, lambda count, rng: measure_recovery(random_patterns(count, 1000, rng=rng), qs, rng), {"count": counts}
    )
    q_thresholds = {
        count: [find_half_crossing(qs[::-1], rates[::-1]) for rates in results.success.sel(count=count).values]
        for count in counts
    }
    q = report.metric("q_threshold_p50", q_thresholds[50][0])
    cycling = report.metric("two_cycles_p100", results.cycling.sel(count=100).values[qs < 0.61].mean())
    error = abs(
        results.one_step.sel(count=100) - [theory.one_step_overlap(2 * q_value - 1, 0.1) for q_value in qs]
    ).max()
    report.section("Recovery from corruption")
    report.say(
        f"With 1,000 spins and 50 patterns, half the cues are recovered at q = {q:.3f}, when {1 - q:.0%} of their bits "
        f"are wrong. More patterns leave smaller basins: ten need q = {q_thresholds[10][0]:.3f}, and a hundred "
        f"{q_thresholds[100][0]:.3f}. Metropolis at T = 0.2 needs {q_thresholds[50][2]:.3f} for 50. Under "
        f"synchronous updates with a hundred patterns, {cycling:.0%} of the cues with q ≤ 0.6 never converge, but "
        "alternate between two states."
    )
    report.figure(
        "recovery",
        figures.plot_recovery(qs, results.success, list(DYNAMICS)),
        "A cue is recovered if it ends at an overlap of 0.9 or more.",
    )
    formatted = {
        count: [f"{q_value:.3f}" if q_value < qs[-1] else f"above {qs[-1]}" for q_value in q_thresholds[count]]
        for count in counts
    }
    rows = ({"patterns": count, **dict(zip(DYNAMICS, values, strict=True))} for count, values in formatted.items())
    report.table(rows, "The q at which half the cues are recovered.")
    margin = 0.015 if config.full else 0.03
    report.claim("The q that recovers half of 50 patterns", q, source="measured", near=0.589, within=margin)
    report.claim(
        "Basins shrink with load: q for 100 minus q for 10",
        q_thresholds[100][0] - q_thresholds[10][0],
        source="theory",
        at_least=0.08,
    )
    report.claim("One synchronous step follows erf(m/√2α): largest error", error, source="published", at_most=0.06)


def report_user_patterns(config: Config, report: lab.Report) -> None:
    if config.patterns is None:
        return
    patterns, qs = config.load_patterns(config.patterns), np.linspace(0.5, 1, 11)
    patterns = patterns.reshape(len(patterns), -1)
    stable = Hopfield(patterns.shape[1]).store(patterns).stable()
    success = average_trials(
        config, lambda count, rng: measure_recovery(patterns, qs, rng), {"count": [len(patterns)]}
    ).success
    unstable_numbers = ", ".join(map(str, np.flatnonzero(~stable) + 1))
    report.section("Your patterns")
    report.say(
        f"Of the {len(patterns)} patterns of {patterns.shape[1]} spins in {config.patterns}, Hebb's rule makes "
        f"{report.metric('own_patterns_stable', stable.sum()):.0f} stable."
        + (f" Counting from 1, these are not: {unstable_numbers}." if unstable_numbers else "")
    )
    report.figure(
        "own_patterns", figures.plot_recovery(qs, success, list(DYNAMICS)), "Recovery of the first 20 at most."
    )


def measure_retention(size: int, load: float, rng: np.random.Generator) -> dict[str, float]:
    patterns = random_patterns(round(load * size), size, rng=rng)
    states = Hopfield(size, rng=rng).store(patterns).recall(patterns[:20]).states
    return {"success": (overlap(states, patterns[:20]) >= MIN_RECALL_OVERLAP).mean()}


def report_capacity(config: Config, report: lab.Report) -> None:
    repeat_factors = {500: 2, 1000: 2, 2000: 1, 4000: 0.4} if config.full else {250: 3, 1000: 1.7, 2000: 0.4}
    grid = {"load": np.arange(12, 25, 1 if config.full else 2) / 100}
    curves = {
        size: average_trials(config, measure_retention, grid, repeat_factor, size=size).success
        for size, repeat_factor in repeat_factors.items()
    }
    loads = {size: find_half_crossing(curve["load"], curve) for size, curve in curves.items()}
    theoretical_capacity = report.metric("alpha_c_theory", theory.critical_load())
    finite_capacity = report.metric("capacity_n1000", loads[1000])
    report.section("Capacity")
    report.say(
        f"For infinitely many spins the memory collapses at a load P/N of {theoretical_capacity:.4f}. A finite one "
        "holds more, by a margin that shrinks as it grows. Half the patterns survive up to "
        + ", ".join(f"{load:.3f} for N = {size:,}" for size, load in loads.items())
        + "."
    )
    report.figure(
        "capacity",
        figures.plot_capacity(curves, loads, theoretical_capacity),
        "Recall from the patterns themselves. Dotted lines are the theory.",
    )
    report.claim("The replica-symmetric capacity", theoretical_capacity, source="published", near=0.137906, within=1e-5)
    report.claim(
        "The capacity of 1,000 spins",
        finite_capacity,
        source="measured",
        near=0.163,
        within=0.01 if config.full else 0.02,
    )
    trend = loads[min(loads)] - loads[max(loads)]
    report.claim("Capacity falls as N grows: smallest minus largest", trend, source="theory", at_least=0.005)


def measure_thermal_overlap(size: int, temperatures: Any, load: float, rng: np.random.Generator) -> dict[str, Any]:
    patterns = random_patterns(round(load * size), size, rng=rng)
    memory, starts = Hopfield(size, rng=rng).store(patterns), patterns[:3]
    results = [memory.recall(starts, "metropolis", temperature=t, steps=100).states for t in temperatures]
    return {"overlap": overlap(results, starts).mean(axis=1)}


def report_phases(config: Config, report: lab.Report) -> None:
    size, step = (2000, 1) if config.full else (1000, 2)
    loads, temperatures = np.arange(1, 20, step) / 100, np.arange(1, 16, step) / 10
    m = average_trials(
        config, measure_thermal_overlap, {"load": loads}, 0.15, size=size, temperatures=temperatures
    ).overlap.values
    limits = np.array([theory.critical_load(t) for t in temperatures])
    inside, outside = loads[:, None] < 0.5 * limits, (loads[:, None] > limits + 0.05) & (temperatures >= 0.5)
    expected = [theory.retrieval_overlap(loads[i], temperatures[j]) for i, j in np.argwhere(inside)]
    error, outside_overlap = report.metric("retrieval_error", abs(m[inside] - expected).mean()), m[outside].mean()
    report.section("Temperature and load")
    report.say(
        f"Thermal noise and crosstalk both reduce the overlap. Well inside the retrieval phase, that of {size:,} spins "
        f"is within {error:.3f} of the theory's on average. Well outside it, for T ≥ 0.5, it has fallen to "
        f"{outside_overlap:.2f}. Near the phase boundary a memory may outlast the run, since the network is "
        "finite and its decay is slow."
    )
    report.figure(
        "phases",
        figures.plot_phases(loads, temperatures, m),
        "The overlap 100 Metropolis sweeps after starting from a stored pattern.",
    )
    report.claim("The retrieval overlap follows the theory: mean error", error, source="theory", at_most=0.02)
    report.claim("The memory is lost outside that phase: mean overlap", outside_overlap, source="theory", at_most=0.3)


def measure_discrimination(
    count: int, similarity: float, rng: np.random.Generator, rule: Any = "hebb"
) -> dict[str, float]:
    patterns = correlated_patterns(count, 1000, similarity, rng=rng)
    targets, memory = cycle_patterns(patterns, 10), Hopfield(1000, rule, rng=rng).store(patterns)
    return {"success": (overlap(memory.recall(corrupt(targets, 0.9, rng=rng)).states, targets) == 1).mean()}


def report_similarity(config: Config, report: lab.Report) -> None:
    grid: dict[str, Any] = {"count": [3, 5, 10, 20], "similarity": np.arange(0, 61, 1 if config.full else 3) / 100}
    success = average_trials(config, measure_discrimination, grid, 0.7).success
    limits = {count: find_half_crossing(success.similarity, success.sel(count=count)) for count in grid["count"]}
    projection_success = average_trials(
        config, measure_discrimination, {"count": [5], "similarity": [0.9]}, rule="projection"
    ).success.item()
    limit_p5 = report.metric("overlap_threshold_p5", limits[5])
    report.section("Similar patterns")
    report.say(
        "Patterns with a mutual overlap c merge into their common mean once the field of the other P − 1 exceeds "
        "that of the one being recalled, near c = 1/(P − 1). Half are still recalled exactly at "
        + ", ".join(f"c = {limit:.2f} for P = {count}" for count, limit in limits.items())
        + f". The projection rule removes the crosstalk, and recalls {projection_success:.0%} of five patterns "
        "at c = 0.9."
    )
    report.figure("overlap", figures.plot_similarity(success), "1,000 spins and q = 0.9. Dotted lines are 1/(P − 1).")
    report.claim(
        "Five patterns may overlap by 1/4", limit_p5, source="theory", near=0.25, within=0.03 if config.full else 0.05
    )
    report.claim(
        "Projection separates them at 0.9: fraction recalled", projection_success, source="theory", at_least=0.9
    )


def run(config: Config) -> lab.Report:
    if config.networks is not None and config.networks < 1:
        raise lab.BadValueError("--networks must be at least 1")
    try:
        data = config.load_digits(full=config.full)
    except ns.NeurosimError as error:
        if config.data is not None:
            error.args = (f"{str(error).rstrip('.')}. --data is for MNIST; for patterns of your own, use --patterns",)
        raise
    if config.patterns is not None:
        config.load_patterns(config.patterns)  # A bad file is reported before the long computation.
    report = lab.Report("Hopfield memory", f"Random patterns. {data.description}")
    sections = {
        "imprinting": report_imprinting,
        **({"own patterns": report_user_patterns} if config.patterns else {}),
        "recovery": report_recovery,
        "capacity": report_capacity,
        "phases": report_phases,
        "similarity": report_similarity,
    }
    for name, add_section in sections.items():
        lab.status(name)
        add_section(config, report)
    lab.status("digits")
    digits.report_digits(data, config, report)
    return report


if __name__ == "__main__":
    lab.script()
