"""A two-layer linear network whose synapses fail at random learns as its mean-field theory predicts.

Failure acts as a penalty that shrinks each mode of the learned map and equalises the hidden units (Mianjy, Arora and
Vidal 2018). From small weights the modes are learned in stages (Saxe, McClelland and Ganguli 2014 and 2019).
"""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple

import numpy as np

import neurosim as ns
from neurosim import lab
from neurosim.cells import NoiseSource
from neurosim.layers import SGD, Dense, MeanFieldNetwork, SquaredError, chain, theory
from neurosim.layers.analysis import layer_alignment, participation_ratio, target_alignment, unit_strengths
from neurosim.scenarios import _synaptic_figures as figures

DATA = None
STEPS = 1000


@dataclasses.dataclass
class Config(lab.Options):
    hidden: int = 128
    """Hidden units."""
    q: float = 0.5
    """The probability that a synapse transmits."""
    learning_rate: float = 0.01
    """The theory's learning rate. With --full the simulation takes ten batches per step, each at a tenth of it."""
    weight_decay: float = 0.0
    batch: int = 200
    """New samples in each update; five times as many with --full."""
    task: Literal["hierarchy", "uniform", "rank_two"] = "hierarchy"
    inputs: int = 7
    """The number of inputs, for the uniform and the rank-two task."""
    correlation: float = 0.0
    """Inputs i and j have the covariance correlation^|i − j|."""
    converged_steps: int = 300_000
    """The length of the long runs of the theory."""

    @property
    def target(self) -> Any:
        if self.task == "hierarchy":
            return theory.hierarchy_target()
        return (theory.uniform_target if self.task == "uniform" else theory.rank_two_target)(self.inputs)

    @property
    def cov(self) -> Any:
        indices = np.arange(self.target.shape[1])
        return self.correlation ** np.abs(indices[:, None] - indices)


class History(NamedTuple):
    steps: Any
    W: Any
    a: Any
    loss: Any

    @property
    def modes(self) -> Any:
        return np.linalg.svdvals(self.a @ self.W)


def build(config: Config) -> ns.Network:
    rng = np.random.default_rng(config.seed)
    return build_comparison_network(config, theory.random_start(config.target, config.hidden, rng=rng), rng)


def build_comparison_network(config: Config, start: theory.Weights, rng: np.random.Generator) -> ns.Network:
    """The stochastic network on new Gaussian samples, and the mean-field model, from the same initial weights."""
    d, D = config.target.shape
    N = config.hidden
    cov_factor = np.linalg.cholesky(config.cov)
    batch, every = (5 * config.batch, 10) if config.full else (config.batch, 1)
    net, W, a = ns.Network(), start.W, start.a
    net.add("theory", create_mean_field(config, start), every=every)
    net.add("samples", NoiseSource((batch, D), rng=rng))
    net.add("layer1", Dense(D, N, q=config.q, weights=W, bias=False, input_gradient=False, batch=batch, rng=rng))
    net.add("layer2", Dense(N, d, q=config.q, weights=a, bias=False, batch=batch, rng=rng))
    net.add("error", SquaredError(d, batch=batch))
    net.add("optimiser", SGD("layer*.W", learning_rate=config.learning_rate / every, weight_decay=config.weight_decay))
    net.connect("samples.x", "layer1.u", cov_factor)
    net.connect("samples.x", "error.target", config.target @ cov_factor)
    chain(net, "layer1", "layer2", "error")
    return net


def create_mean_field(config: Config, start: theory.Weights) -> MeanFieldNetwork:
    settings = {name: getattr(config, name) for name in ("q", "learning_rate", "weight_decay", "cov")}
    return MeanFieldNetwork(start.W, start.a, config.target, **settings, eigenbasis=False)


def run_theory(config: Config, start: theory.Weights, record_ticks: Any) -> History:
    """Run only the mean-field model, and record it at `record_ticks`."""
    net = ns.Network()
    net.add("theory", create_mean_field(config, start))
    trace = ns.Scheduler(net).run(
        record_ticks[-1], record=["theory.W", "theory.a", "theory.loss"], record_at=record_ticks
    )
    return History(trace.tick.values, *(trace[f"theory.{name}"].values for name in ("W", "a", "loss")))


def measure_converged_modes(config: Config, q: float, rng: np.random.Generator) -> dict[str, Any]:
    start = theory.random_start(config.target, config.hidden, rng=rng)
    modes = run_theory(dataclasses.replace(config, q=q), start, [100_000]).modes[-1]
    exact = theory.shrinkage_optimum(config.target, config.hidden, q).singular_values
    return {"modes": modes, "exact": exact}


def report_comparison(config: Config, report: lab.Report, start: theory.Weights, rng: np.random.Generator) -> History:
    net, ticks = build_comparison_network(config, start, rng), 10 if config.full else 1
    paths = ["theory.W", "theory.a", "theory.loss", "layer1.W", "layer2.W", "error.loss", "layer1.x"]
    trace = ns.Scheduler(net).run(STEPS * ticks, record=paths, record_every=10 * ticks, record_initial=True)
    steps = trace.tick.values // ticks
    *predicted, W, a, batch_losses, activity = (trace[path].values for path in paths)
    mean_field = History(steps, *predicted)
    simulation = History(steps, W, a, net["theory"].expected_loss(W, a))

    report.section("Theory against simulation")
    report.metric("loss_1000_steps", mean_field.loss[-1])
    gap = report.metric("theory_simulation_gap", np.abs(simulation.loss / mean_field.loss - 1).max())
    report.claim("The simulation's expected loss follows the theory", gap, source="theory", at_most=0.08)
    mode_gap = report.metric("singular_value_gap", np.abs(simulation.modes - mean_field.modes).max())
    report.claim("So do the singular values of aW", mode_gap, source="theory", at_most=0.15)
    ratio = np.mean(batch_losses[1:] / simulation.loss[1:])
    report.claim(
        "The losses of single batches average to the expected one", ratio, source="theory", near=1, within=0.06
    )
    report.say(
        f"In {STEPS:,} steps the theory's loss fell from {mean_field.loss[0]:.3g} to {mean_field.loss[-1]:.3g}. The "
        f"expected loss of the stochastic network, which started from the same weights, stayed within {gap:.1%} of it."
    )
    report.figure(
        "loss",
        figures.plot_loss(mean_field, simulation, batch_losses),
        "The dots are single batches, with their failures.",
    )
    ratios = [participation_ratio(weights) for weights in (mean_field.W, mean_field.a, mean_field.a @ mean_field.W)]
    caption = "The theory in thin lines, over the simulation in broad ones."
    report.figure("singular_values", figures.plot_singular_values(mean_field, simulation, ratios), caption)
    caption = "The layers' norms; the simulation's final weights; and its a against the target seen through W."
    report.figure("weights", figures.plot_weights(mean_field, simulation, config.target), caption)
    caption = "The simulation's hidden activity, with failures: its mean norm, and its values at the end."
    report.figure("hidden_activity", figures.plot_activity(steps, activity), caption)
    return mean_field


def report_convergence(config: Config, report: lab.Report, start: theory.Weights, short_run: History) -> None:
    long_run = run_theory(config, start, np.unique(np.geomspace(1, config.converged_steps, 60).round().astype(int)))
    strengths = unit_strengths(long_run.W, long_run.a)
    strength_variation = strengths.std(axis=1) / strengths.mean(axis=1)
    report.section("Shrinkage and equalisation")
    final_loss, optimal_loss = report.metric("loss_converged", long_run.loss[-1]), None
    if config.correlation == config.weight_decay == 0:
        optimal_loss = report.metric(
            "loss_optimum", theory.shrinkage_optimum(config.target, config.hidden, config.q).loss
        )
        report.claim(
            "The long run ends at the optimum",
            final_loss,
            source="theory",
            near=optimal_loss,
            within=0.01 * optimal_loss + 1e-9,
        )
        if config.q < 1:
            report.claim(
                "Its hidden units are equally strong", strength_variation[-1], source="published", at_most=0.05
            )
        report.say(
            f"The closed form's optimum is {optimal_loss:.4g}. The loss is {short_run.loss[-1]:.4g} after {STEPS:,} "
            f"steps and {final_loss:.4g} after {config.converged_steps:,}: it keeps falling while the hidden units "
            "equalise."
        )
    white_config = dataclasses.replace(config, hidden=8, correlation=0.0, weight_decay=0.0, learning_rate=0.01)
    grid = {"q": np.arange(3, 11) / 10}
    sweep = ns.sweep(
        functools.partial(measure_converged_modes, white_config), grid, rng=config.seed, jobs=1, errors="raise"
    )
    modes, exact = sweep["modes"].values[:, 0], sweep["exact"].values[:, 0]
    report.claim(
        "Each mode shrinks by the predicted amount", abs(modes - exact).max(), source="published", at_most=0.01
    )
    caption = "The long run; and the modes that 8 hidden units reach on white inputs (dots) beside the closed form."
    report.figure(
        "convergence",
        figures.plot_convergence(long_run, optimal_loss, strength_variation, grid["q"], modes, exact),
        caption,
    )


def report_learning_stages(config: Config, report: lab.Report, rng: np.random.Generator) -> None:
    reliable_config = dataclasses.replace(config, q=1.0, correlation=0.0, weight_decay=0.0)
    record_ticks = np.arange(0, 3001, 10)
    target, rate = config.target, config.learning_rate
    reliable_config.hidden = max(config.hidden, len(target))
    aligned = run_theory(
        reliable_config, theory.aligned_start(target, reliable_config.hidden, strength=1e-4, rng=rng), record_ticks
    )
    exact = theory.learning_curves(target, record_ticks, strength=1e-4, learning_rate=rate)
    report.section("Learning in stages")
    error = abs(aligned.modes - exact).max()
    report.claim("With no failure the modes follow the learning curves", error, source="published", at_most=5 * rate)
    decayed = run_theory(
        dataclasses.replace(reliable_config, weight_decay=0.1), theory.Weights(aligned.W[-1], aligned.a[-1]), [20_000]
    )
    error = abs(decayed.modes[-1] - theory.decayed_modes(target, 0.1)).max()
    report.claim("Weight decay lowers every mode alike", error, source="theory", at_most=1e-6)
    start = theory.random_start(target, config.hidden, std=0.001, rng=rng)
    reliable, failing = (run_theory(dataclasses.replace(config, q=q), start, record_ticks) for q in (1.0, config.q))
    alignment = target_alignment(failing.W, failing.a, target)
    if config.correlation == 0:
        min_alignment = min(alignment.inputs[-1, 0], alignment.outputs[-1, 0])
        report.claim(
            "From small weights both layers align with the target", min_alignment, source="theory", at_least=0.99
        )
    caption = "The modes of aW. Grey marks the closed form on the left, and the target's singular values elsewhere."
    report.figure("stages", figures.plot_stages(aligned, exact, reliable, failing, target, config.q), caption)
    caption = "From small weights, with failure. Modes with equal singular values are compared as one subspace."
    report.figure(
        "alignment", figures.plot_alignment(record_ticks, layer_alignment(failing.W, failing.a), alignment), caption
    )


def run(config: Config) -> lab.Report:
    if not -1 < config.correlation < 1 or config.converged_steps < 1:
        raise lab.BadValueError("--correlation must lie strictly between -1 and 1, and --converged-steps be positive")
    rng = np.random.default_rng(config.seed)
    d, D = config.target.shape
    data = f"Generated Gaussian inputs; {D} inputs, {config.hidden} hidden units, {d} outputs and q = {config.q:g}."
    report = lab.Report("Learning under synaptic failure", data)
    start = theory.random_start(config.target, config.hidden, rng=rng)
    report_convergence(config, report, start, report_comparison(config, report, start, rng))
    report_learning_stages(config, report, rng)
    report.section("The task")
    report.figure(
        "covariances",
        figures.plot_covariances(config.cov, config.target),
        "The statistics of the inputs and the target.",
    )
    return report


if __name__ == "__main__":
    lab.script()
