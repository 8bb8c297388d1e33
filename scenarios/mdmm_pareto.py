"""Constraints reach the points of a concave Pareto front that no fixed weighting of the losses can.

The modified differential method of multipliers (Platt and Barr 1987) on the two wells of Fonseca and Fleming.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

import neurosim as ns
from neurosim import lab
from neurosim.layers import SGD, Constraint, Multipliers, Parameter

DATA = None
START = 0.3, -0.5
#: The second loss at the minimum of the first, which is the end of the front.
FRONT_END = 1 - np.exp(-4)


@dataclasses.dataclass
class Config(lab.Options):
    epsilons: tuple[float, ...] = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
    """The values at which the second loss is held."""
    damping: float = 20.0
    """The damping of the damped runs. A point is stable only where this exceeds the front's curvature, dλ/dε."""
    learning_rate: float = 0.05
    """The learning rate of both the parameters and the multiplier."""
    steps: int = 20_000
    """Gradient steps in each run."""


class Wells(ns.Component):
    """first = 1 − exp(−‖u − c‖²) and second = 1 − exp(−‖u + c‖²), with c = (1, 1)/√2."""

    u: ns.Input
    first: ns.Output
    second: ns.Output
    grad_u: Any
    grad_first: float
    grad_second: float

    def __init__(self) -> None:
        self.u, self.centre, self.first, self.second = np.zeros(2), 0.5**0.5, 0.0, 0.0

    def step(self) -> None:
        x, y, c = self.u[0], self.u[1], self.centre
        self.first = 1 - np.exp(-((x - c) ** 2) - (y - c) ** 2)
        self.second = 1 - np.exp(-((x + c) ** 2) - (y + c) ** 2)

    def backward(self) -> None:
        first, second = self.grad_first * (1 - self.first), self.grad_second * (1 - self.second)
        self.grad_u[:] = 2 * first * (self.u - self.centre) + 2 * second * (self.u + self.centre)


def build(config: Config) -> ns.Network:
    """The damped run for the middle element of `epsilons`."""
    epsilon = config.epsilons[len(config.epsilons) // 2]
    return build_descent_network(
        config, {"wells.first": 1.0}, {"wells.second": Constraint("equal", epsilon, damping=config.damping)}
    )


def build_descent_network(
    config: Config, main: Mapping[str, float], constraints: Mapping[str, Constraint]
) -> ns.Network:
    net = ns.Network()
    net.add("theta", Parameter(START))
    net.add("wells", Wells())
    net.connect("theta.x", "wells.u")
    Multipliers(main, constraints, learning_rate=config.learning_rate).attach(net)
    net.add("optimiser", SGD("theta.x", learning_rate=config.learning_rate))
    return net


def compute_front(epsilon: Any) -> tuple[Any, Any]:
    """The minimum of the first loss where the second equals `epsilon`, and the multiplier there."""
    s = np.sqrt(-np.log1p(-epsilon))
    gaussian = np.exp(-((2 - s) ** 2))
    return 1 - gaussian, (2 - s) * gaussian / (s * (1 - epsilon))


def run_weighted(config: Config, second_weight: float, rng: np.random.Generator) -> dict[str, Any]:
    net = build_descent_network(config, {"wells.first": 1 - second_weight, "wells.second": second_weight}, {})
    ns.Scheduler(net).run(config.steps)
    return {"first": net["wells"].first, "second": net["wells"].second}


def run_constrained(
    config: Config, epsilon: float, damping: float, kind: Any, rng: np.random.Generator
) -> dict[str, Any]:
    net = build_descent_network(
        config, {"wells.first": 1.0}, {"wells.second": Constraint(kind, epsilon, damping=damping)}
    )
    paths = {"first": "wells.first", "second": "wells.second", "multiplier": "multipliers.multipliers"}
    trace = ns.Scheduler(net).run(config.steps, record=paths.values())
    return {name: trace[path].values.ravel() for name, path in paths.items()}


def run(config: Config) -> lab.Report:
    if not config.epsilons or not all(0 < epsilon < FRONT_END for epsilon in config.epsilons):
        raise lab.BadValueError(f"--epsilons must lie on the front, between 0 and {FRONT_END:.4f}")
    if config.steps < 2 or config.damping <= 0:
        raise lab.BadValueError("--steps must be at least 2, and --damping above 0")
    epsilons = np.unique([*config.epsilons, *(np.arange(5, 96) / 100 if config.full else ())])
    sweep = functools.partial(ns.sweep, rng=config.seed, jobs=1, errors="raise")
    second_weights = np.arange(1, 10) / 10
    weighted_runs = sweep(functools.partial(run_weighted, config), {"second_weight": second_weights}).isel(repeat=0)
    grid: dict[str, Any] = {"epsilon": epsilons, "damping": [0.0, config.damping], "kind": ["equal", "max"]}
    runs = sweep(functools.partial(run_constrained, config), grid).isel(repeat=0)
    # Each has the axes (epsilon, damping, kind, step).
    first, second, multiplier = (runs[name].values for name in ("first", "second", "multiplier"))
    exact, exact_multiplier = compute_front(epsilons[:, None])

    report = lab.Report("A concave Pareto front", f"Two parameters, from {START}. Nothing in these runs is random.")
    distance_from_end = np.minimum(weighted_runs["first"], weighted_runs["second"]).max()
    report.metric("weighted_distance_from_end", distance_from_end)
    report.claim("Fixed weights end with one loss near zero", distance_from_end, source="theory", at_most=0.01)
    plotted_index = np.abs(epsilons - 0.7).argmin()
    amplitude = report.metric("undamped_swing", np.ptp(second[plotted_index, 0, 0, config.steps // 2 :]))
    report.claim("Without damping the second loss keeps swinging", amplitude, source="published", at_least=0.5)
    errors = np.maximum(abs(first[:, 1, :, -1] - exact), abs(second[:, 1, :, -1] - epsilons[:, None]))
    report.metric("max_front_error", errors.max())
    report.claim("With damping every ε is reached, as = and as ≤", errors.max(), source="theory", at_most=1e-5)
    error = report.metric("max_multiplier_error", abs(multiplier[:, 1, :, -1] - exact_multiplier).max())
    report.claim("The multiplier is the front's slope", error, source="theory", at_most=1e-4)
    report.say(
        "A weighted sum has its minimum where a straight line touches the front from below, which on a concave front "
        f"is at an end: all {weighted_runs.sizes['second_weight']} mixtures left one loss at most "
        f"{distance_from_end:.2g}. A multiplier has a fixed point anywhere on the front, but orbits it without "
        f"damping: at ε = {epsilons[plotted_index]:g} the second loss still varied by {amplitude:.2f} in the last half "
        f"of the run. With damping {config.damping:g}, the worst of {errors.size} runs ended {errors.max():.1g} from "
        "the exact answer."
    )

    figure, axes = lab.subplots(1, 3, sharex=True, sharey=True)
    curve = np.linspace(1e-9, FRONT_END, 200)
    for ax, title in zip(axes, ["Fixed weights", "No damping", f"Damping {config.damping:g}"], strict=True):
        ax.plot(compute_front(curve)[0], curve, color="0.8", linewidth=4)
        ax.set(title=title, xlabel="first loss")
    axes[0].set_ylabel("second loss")
    axes[0].plot(weighted_runs["first"], weighted_runs["second"], "o")
    axes[1].plot(first[plotted_index, 0, 0], second[plotted_index, 0, 0], color="C1", linewidth=0.5)
    axes[1].plot(exact[plotted_index], epsilons[plotted_index], "kx")
    axes[2].plot(first[:, 1, 0, :1000].T, second[:, 1, 0, :1000].T, color="C2", linewidth=0.5)
    axes[2].plot(first[:, 1, 0, -1], second[:, 1, 0, -1], "o", color="C2", markersize=4)
    report.figure(
        "front", figure, "The front in grey, with paths, end points, and a cross for the undamped run's target."
    )

    figure, axes = lab.subplots(1, 2)
    panels = ("second loss", second, epsilons), ("multiplier", multiplier, exact_multiplier[:, 0])
    for ax, (label, values, expected) in zip(axes, panels, strict=True):
        ax.axhline(expected[plotted_index], color="0.8", linewidth=4, label="exact")
        for i, name in enumerate(["no damping", f"damping {config.damping:g}"]):
            ax.plot(values[plotted_index, i, 0, :3000], color=f"C{i + 1}", label=name)
        ax.set(xlabel="step", ylabel=label)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    report.figure("oscillation", figure, f"The first steps under the equality ε = {epsilons[plotted_index]:g}.")
    columns = epsilons, first[:, 1, 0, -1], exact[:, 0], multiplier[:, 1, 0, -1], exact_multiplier[:, 0]
    names = "ε", "first loss", "exact loss", "multiplier", "exact multiplier"
    table = pd.DataFrame(dict(zip(names, columns, strict=True)))
    report.table(table[table["ε"].isin(config.epsilons)], "Where the damped runs ended, under an equality.")
    if config.full:
        report.csv("ends", table, f"The same for all {len(table)} values of ε.")
    return report


if __name__ == "__main__":
    lab.script()
