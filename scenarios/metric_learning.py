"""A constraint sets the purity of a learned graph of hits, where a fixed weight must be searched for.

The hinge embedding loss under the modified differential method of multipliers (Platt and Barr 1987), after
Chatterjee's 2023 experiments for the GNN Tracking project. Hits within a distance of 1 are joined.
"""

import dataclasses
from typing import Any

import numpy as np

import neurosim as ns
from neurosim import lab, tracking
from neurosim.layers import Constraint
from neurosim.scenarios._tracking import Options, load_events

DATA = "trackml"
RADII = 0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0


@dataclasses.dataclass
class Config(Options):
    epsilon: float = 0.5
    """The upper bound on the repulsive term, which is about a third of the false edges per hit."""
    damping: float = 0.02
    """The damping of the constraint."""
    weights: tuple[float, ...] = (0.002, 0.2)
    """The fixed weights of the repulsive term to compare with."""

    @property
    def constraints(self) -> dict[str, Constraint]:
        return {"repulsive": Constraint("max", self.epsilon, damping=self.damping)}


def build(config: Config) -> ns.Network:
    return tracking.Embedding(rng=config.seed).network(
        load_events(config).train, steps=config.step_count, constraints=config.constraints
    )


def run(config: Config) -> lab.Report:
    if not config.weights or min(*config.weights, config.epsilon) <= 0:
        raise lab.BadValueError("--epsilon and --weights must be above 0")
    steps, data = config.step_count, load_events(config)
    constrained_name, no_helix_name = f"repulsive ≤ {config.epsilon:g}", "the same, no helices"
    settings: dict[str, Any] = {f"weight {w:g}": {"weights": {"repulsive": w}} for w in sorted(config.weights)}
    fixed_names = list(settings)
    settings |= dict.fromkeys([constrained_name, no_helix_name], {"constraints": config.constraints})  # noqa: RUF024

    def train_embedding(name: str, rng: np.random.Generator) -> dict[str, Any]:
        groups = [group for group in tracking.FEATURES if name != no_helix_name or group != "helix"]
        model = tracking.Embedding(features=groups, rng=rng)
        sim = ns.Scheduler(model.network(data.train, steps=steps, **settings[name]))
        trace = sim.run(steps, record=["loss.repulsive", "multipliers.multipliers"])
        x, ids, interest = model.predict(data.test), data.test.particle_id, data.test.interest
        scores = [tracking.edge_scores(tracking.radius_graph(x, r, sources=interest), ids, interest) for r in RADII]
        multiplier = trace["multipliers.multipliers"].values.sum(axis=1)
        table = np.array([[score.efficiency, score.purity] for score in scores])
        return {"scores": table, "repulsive": trace["loss.repulsive"].values, "multiplier": multiplier}

    lab.status("Training with fixed weights, and under the constraint")
    grid = ns.sweep(train_embedding, {"name": list(settings)}, rng=config.seed, jobs=1, errors="raise").isel(repeat=0)
    runs = {name: {key: values.values for key, values in grid.sel(name=name).items()} for name in settings}
    unit_radius_scores = {name: result["scores"][RADII.index(1)] for name, result in runs.items()}
    final_terms = {name: result["repulsive"][-steps // 5 :].mean() for name, result in runs.items()}

    report = lab.Report("Metric learning under a constraint", data.description)
    efficiency = report.metric("efficiency", unit_radius_scores[constrained_name][0])
    purity = report.metric("purity", unit_radius_scores[constrained_name][1])
    report.metric("efficiency_without_helices", unit_radius_scores[no_helix_name][0])
    report.metric("purity_without_helices", unit_radius_scores[no_helix_name][1])
    report.metric("repulsive", final_terms[constrained_name])
    multiplier = report.metric("multiplier", runs[constrained_name]["multiplier"][-1])
    max_ratio = 1.1 if steps >= 2000 else 1.4  # A short run ends while the multiplier still oscillates.
    report.claim(
        "The repulsive term ends at its bound or below, as a share of it",
        final_terms[constrained_name] / config.epsilon,
        source="theory",
        at_most=max_ratio,
    )
    if data.has_reference_results:
        report.claim("True pairs that are joined", efficiency, source="measured", at_least=0.95)
        report.claim("Edges that are true", purity, source="measured", at_least=0.35)
    report.say(
        "The fixed weights ended with repulsive terms of "
        f"{' and '.join(f'{final_terms[name]:.2g}' for name in fixed_names)}, and purities of "
        f"{' and '.join(f'{unit_radius_scores[name][1]:.0%}' for name in fixed_names)}. With the bound "
        f"{config.epsilon:g}, the constrained run ended at {final_terms[constrained_name]:.2f}, with a multiplier of "
        f"{multiplier:.2g}, which is the term's weight. Its graph joins {efficiency:.1%} of the true pairs, and "
        f"{purity:.0%} of its edges are true. Without helices the figures are "
        f"{unit_radius_scores[no_helix_name][0]:.1%} and {unit_radius_scores[no_helix_name][1]:.0%}, and the term "
        f"ended at {final_terms[no_helix_name]:.2f}."
    )

    figure, axes = lab.subplots(1, 2)
    window = np.full(steps // 20, 1 / (steps // 20))
    axes[0].axhline(config.epsilon, color="0.8", linewidth=4)
    for i, (name, result) in enumerate(runs.items()):
        axes[0].plot(np.arange(len(window), steps + 1), np.convolve(result["repulsive"], window, "valid"), label=name)
        if name not in fixed_names:
            axes[1].plot(result["multiplier"], color=f"C{i}")
    axes[0].set(xlabel="step", ylabel="repulsive term, running mean", yscale="log")
    axes[1].set(xlabel="step", ylabel="multiplier")
    axes[1].set_yscale("symlog", linthresh=0.01)
    for ax in axes:
        ax.yaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
    figure.legend(loc="outside upper center", ncols=4)
    report.figure("multiplier", figure, "The multiplier rises while the term is above its bound, shown in grey.")

    figure, ax = lab.subplots()
    for i, (name, result) in enumerate(runs.items()):
        ax.plot(*result["scores"].T[::-1], ".-", label=name)
        ax.plot(*unit_radius_scores[name][::-1], "o", color=f"C{i}", markersize=8)
    ax.set_yscale("function", functions=(lambda e: -np.log(1.005 - np.minimum(e, 1.004)), lambda y: 1.005 - np.exp(-y)))
    ax.set(
        xlabel="purity", ylabel="efficiency", xlim=(0, 1.02), ylim=(0, 1.001), yticks=[0, 0.5, 0.8, 0.9, 0.95, 0.99, 1]
    )
    ax.legend(loc="lower left")
    caption = f"Graphs of radius {RADII[0]:g} to {RADII[-1]:g}; the large dots are radius 1."
    report.figure("efficiency", figure, caption + " The efficiency axis is stretched near 1.")
    rows = (
        {"run": n, "repulsive term": final_terms[n], "efficiency": e, "purity": p}
        for n, (e, p) in unit_radius_scores.items()
    )
    report.table(rows, "The term over the last fifth of training, and the graph of radius 1.")
    return report


if __name__ == "__main__":
    lab.script()
