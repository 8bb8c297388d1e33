"""Reservoirs on time series: five classic tasks, FORCE learning, NVAR and intrinsic plasticity, or your own series.

The tasks follow Jaeger (2001), Sussillo and Abbott (2009), Gauthier et al. (2021) and Schrauwen et al. (2008). Each
figure of merit is a median over independent draws of the network and the data. With --data FILE.csv, the scenario
forecasts that series instead.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

import neurosim as ns
from neurosim import lab
from neurosim import reservoirs as rc
from neurosim.data import series
from neurosim.scenarios._data_options import SeriesOptions
from neurosim.scenarios._forecast import report_forecast

Array = NDArray[Any]
DrawResult = dict[str, Any]
PERIOD, FORCE_SIZE = 200, 300
LYAPUNOV_STEP = 0.02 * series.LORENZ_LYAPUNOV


@dataclasses.dataclass
class Config(SeriesOptions):
    draws: int | None = None
    """The number of draws for each median. The default is 41 with --full, and otherwise 21."""
    horizon: int = 10
    """With --data: the number of steps ahead to forecast."""
    gaps: bool = False
    """With --data: replace a missing value by the one before it, instead of rejecting the file."""


def run_narma_task(rng: Generator) -> DrawResult:
    task = series.narma(6200, rng=rng)
    u, y = task.u, task.target
    esn = rc.ESN(400, spectral_radius=1, input_scaling=0.05, bias_scaling=0.5, ridge=1e-14, rng=rng)
    esn.fit(u[:4200], y[:4200], washout=200)
    output = esn.predict(u[4200:])
    return {"score": rc.nmse(y[4200:], output), "truth": y[4200:4300, 0], "output": output[:100, 0]}


def run_memory_task(rng: Generator) -> DrawResult:
    options: Any = {"spectral_radius": 0.95, "input_scaling": 0.05, "bias_scaling": 0, "rng": rng}
    topologies = "ring", "random"
    return {
        topology: rc.memory_curve(rc.Reservoir(100, topology=topology, **options), rng=rng) for topology in topologies
    }


def run_mackey_glass_task(rng: Generator) -> DrawResult:
    """Jaeger's sizes: 400 neurons and 3,000 samples. The score is the error at step 84 of 50 free runs."""
    s = np.tanh(series.mackey_glass(3000 + 50 * 100 + 1500, history=rng.uniform(0.9, 1.3))[:, 0] - 1)
    options: Any = {"spectral_radius": 1, "leak": 0.4, "input_scaling": 0.8, "bias_scaling": 1, "ridge": 1e-16}
    esn = rc.ESN(400, include_input=False, rng=rng, **options)  # A readout of x alone is bounded, so can't diverge.
    esn.fit(s[:2999], s[1:3000], washout=300)
    starts, ends = np.arange(3099, 8000, 100), []
    for start in starts:
        esn.predict(s[start - 100 : start])  # Its last output is the first step ahead.
        driven_state = esn.reservoir.x.copy()
        ends.append(esn.generate(83)[-1])
        esn.reservoir.x[:] = driven_state
    esn.predict(s[7999:8000])
    return {"score": rc.nrmse(s[starts + 83], ends, std=s.std()), "truth": s[8001:9500], "output": esn.generate(1499)}


def run_lorenz_task(model: rc.ESN | rc.NVAR, rng: Generator) -> DrawResult:
    """The score is the median, over 20 starts, of how long a free run stays close to the truth."""
    s = series.lorenz(5200 + 20 * 200 + 1500, start=rng.normal(size=3))
    s = (s - s[:5200].mean(axis=0)) / s[:5200].std(axis=0)
    model.fit(s[:5199], s[1:5200], washout=200)
    runs = []
    for start in range(5200, 9200, 200):
        model.reset()
        output = model.predict(s[start - 50 : start])[-1:]
        # A run that has left the attractor may diverge, so each stops soon after it has failed.
        with contextlib.suppress(ns.NonFiniteError):
            while len(output) < 1400 and abs(output[-1] - s[start + len(output) - 1]).max() < 2:
                output = np.vstack([output, model.generate(50)])
        valid_time = rc.valid_prediction_time(s[start : start + len(output)], output, dt=LYAPUNOV_STEP, std=1)
        runs.append((valid_time, start, output))
    _, start, output = sorted(runs, key=lambda run: run[0])[10]
    shown = np.pad(output[:, 0], (0, 1401 - len(output)), constant_values=np.nan)
    return {"score": np.median([run[0] for run in runs]), "truth": s[start : start + 1401, 0], "output": shown}


def run_lorenz_esn_task(rng: Generator) -> DrawResult:
    esn = rc.ESN(300, spectral_radius=0.4, input_scaling=0.5, bias_scaling=1, ridge=1e-12, rng=rng)
    return run_lorenz_task(esn, rng)


def run_lorenz_nvar_task(rng: Generator) -> DrawResult:
    return run_lorenz_task(rc.NVAR(taps=2, order=2), rng)


def run_sine_task(rng: Generator) -> DrawResult:
    wave = 0.5 * np.sin(np.arange(350) / 4)
    options: Any = {"spectral_radius": 0.8, "bias_scaling": 0, "feedback_scaling": 1, "output_activation": "tanh"}
    output = rc.ESN(100, ridge=1e-10, rng=rng, **options).fit(None, wave[:300], washout=100).generate(50)
    return {"score": np.square(output - wave[300:]).mean(), "truth": wave[300:], "output": output}


def build_force_network(rng: Generator) -> ns.Network:
    net = ns.Network()
    options: Any = {"spectral_radius": 2, "leak": 0.2, "links": 30, "bias_scaling": 0, "feedback_scaling": 2.5}
    initial_state = rng.normal(0, 0.5, FORCE_SIZE)
    net.add("reservoir", rc.Reservoir(FORCE_SIZE, inputs=0, feedback=1, rng=rng, **options)).x = initial_state
    net.add("readout", rc.RLS(FORCE_SIZE, ridge=0.01))
    net.connect("reservoir.x", "readout.u")
    net.connect("readout.x", "reservoir.feedback", delay=1)
    return net


def build(config: Config) -> ns.Network:
    """The FORCE network. It learns whatever is fed to ``readout.target``."""
    return build_force_network(np.random.default_rng(config.seed))


def estimate_lyapunov_exponent(reservoir: rc.Reservoir, states: Array) -> float:
    """The growth per tick of a small perturbation, along states that had no input."""
    weights, leak, v, growth = reservoir.weights, reservoir.leak, np.ones(states.shape[1]), []
    for slopes in 1 - np.tanh(states @ weights.T) ** 2:
        v += leak * (slopes * (weights @ v) - v)
        growth.append(np.sqrt(v @ v))
        v /= growth[-1]
    return float(np.log(growth[len(growth) // 4 :]).mean())


def run_force_task(rng: Generator) -> DrawResult:
    """Five periods untrained, twenty of learning, and ten running freely."""
    phase = 2 * np.pi * np.arange(20 * PERIOD) / PERIOD
    target = sum(np.sin(k * phase) / divisor for k, divisor in enumerate([1.3, 2.6, 7.8, 3.9], 1))
    sim, record = ns.Scheduler(build_force_network(rng)), ["readout.x", "reservoir.x"]
    untrained_states = sim.run(5 * PERIOD, learn=False, record=record)["reservoir.x"].values
    sim.run(inputs={"readout.target": target})
    free_trace = sim.run(10 * PERIOD, learn=False, record=record)
    truth, output = np.asarray(target)[: 10 * PERIOD], free_trace["readout.x"].values[:, 0]
    return {
        "score": rc.nrmse(truth, output),
        "truth": truth,
        "output": output,
        "exponent": estimate_lyapunov_exponent(sim.network["reservoir"], untrained_states),
        "untrained_states": untrained_states[:, :3],
        "trained_states": free_trace["reservoir.x"].values[: len(untrained_states), :3],
    }


def run_plasticity_task(rng: Generator) -> DrawResult:
    net, u = ns.Network(), rng.normal(0, 0.8, 12_000)
    reservoir = net.add("reservoir", rc.PlasticReservoir(100, mean=0.1, std=0.2, learning_rate=1e-3, rng=rng))
    before = reservoir.run(u[:1000])
    ns.Scheduler(net).run(inputs={"reservoir.u": u[1000:-1000]})
    after = reservoir.run(u[-1000:])
    densities = [np.histogram(x, 50, (-1, 1), density=True)[0] for x in (before, after)]
    return {"mean": after.mean(), "std": after.std(axis=0).mean(), "before": densities[0], "after": densities[1]}


def plot_median_draw(
    report: lab.Report, name: str, draws: DrawResult, label: str, caption: str, step: float = 1, unit: str = "step"
) -> None:
    """Plot the truth and the output of the median draw."""
    median = np.argsort(draws["score"])[len(draws["score"]) // 2]
    figure, ax = lab.subplots(size=(9, 2.4))
    time = step * np.arange(draws["truth"].shape[1])
    ax.plot(time, draws["truth"][median], color="0.75", linewidth=3, label="truth")
    ax.plot(time, draws["output"][median], linewidth=1, label="output")
    low, high = draws["truth"][median].min(), draws["truth"][median].max()
    ax.set(xlabel=unit, ylabel=label, xlim=(0, time[-1]), ylim=(low - (high - low) / 8, high + (high - low) / 8))
    figure.legend(loc="outside upper right", ncols=2)
    report.figure(name, figure, f"{caption} The median draw is shown.")


def run(config: Config) -> lab.Report:
    if config.data is not None:
        return report_forecast(
            config.read_series(dates=False, gaps=config.gaps), config.data, config.horizon, config.seed
        )
    count = (41 if config.full else 21) if config.draws is None else config.draws
    if count < 1:
        raise lab.BadValueError("--draws must be at least 1")
    report = lab.Report("Reservoirs on time series", f"Generated series; medians over {count} draws.")

    def run_draws(title: str, function: Callable[[Generator], DrawResult]) -> DrawResult:
        lab.status(title)
        report.section(title)
        results = ns.sweep(function, {}, repeats=count, rng=config.seed, errors="raise")
        return {str(name): values.values for name, values in results.items()}

    def claim_median(metric: str, text: str, values: Array, source: Any = "measured", **bounds: float) -> None:
        low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
        report.claim(text, report.metric(metric, median), source=source, **bounds)
        report.say(f"{text}: {median:.3g}. Half of the draws lie between {low:.3g} and {high:.3g}.")

    draws = run_draws("NARMA10", run_narma_task)
    claim_median("narma10_nmse", "NARMA10 with 400 neurons, NMSE", draws["score"], at_most=0.02)
    plot_median_draw(report, "narma10", draws, "y", "The start of the test series.")

    draws = run_draws("Memory", run_memory_task)
    ring, random = draws["ring"].sum(axis=1), draws["random"].sum(axis=1)
    claim_median("memory_capacity_ring", "Memory capacity of a ring of 100", ring, "theory", at_least=90, at_most=100)
    claim_median(
        "memory_capacity_random", "Memory capacity of a random reservoir of 100", random, at_least=25, at_most=60
    )
    figure, ax = lab.subplots(size=(9, 2.6))
    for topology, curves in draws.items():
        ax.plot(np.arange(1, 201), np.median(curves, axis=0), label=topology)
    ax.set(xlabel="delay", ylabel="squared correlation")
    ax.legend()
    report.figure("memory", figure, "How well each past input can be read from the state. The area is the capacity.")

    draws = run_draws("Mackey-Glass", run_mackey_glass_task)
    claim_median(
        "mackey_glass_nrmse84", "Mackey-Glass, NRMSE 84 steps ahead", draws["score"], "published", at_most=2.8e-4
    )
    plot_median_draw(report, "mackey_glass", draws, "tanh(x − 1)", "A free run.")

    draws = run_draws("Lorenz", run_lorenz_esn_task)
    claim_median("lorenz_lyapunov_times", "Lorenz with 300 neurons, valid Lyapunov times", draws["score"], at_least=10)
    plot_median_draw(
        report, "lorenz", draws, "x, standardised", "A free run, until it fails.", LYAPUNOV_STEP, "Lyapunov times"
    )

    draws = run_draws("Sine generator", run_sine_task)
    claim_median("sine_mse", "Sine from feedback alone, mean squared error", draws["score"], at_most=1e-10)
    plot_median_draw(report, "sine", draws, "y", "Fifty steps with no input.")

    draws = run_draws("NVAR", run_lorenz_nvar_task)
    claim_median("nvar_lyapunov_times", "Lorenz with 27 monomials, valid Lyapunov times", draws["score"], at_least=4)
    plot_median_draw(
        report, "nvar", draws, "x, standardised", "A free run, until it fails.", LYAPUNOV_STEP, "Lyapunov times"
    )

    draws = run_draws("FORCE learning", run_force_task)
    claim_median(
        "force_lyapunov_exponent", "Chaos before FORCE, Lyapunov exponent per tick", draws["exponent"], at_least=0.004
    )
    claim_median("force_nrmse", "FORCE, NRMSE over ten free periods", draws["score"], at_most=0.1)
    plot_median_draw(report, "force", draws, "y", "The free run after learning.", 1 / PERIOD, "periods")
    figure, axes = lab.subplots(1, 2, size=(9, 2.4), sharey=True)
    titles = {"untrained_states": "before learning", "trained_states": "after learning"}
    for ax, (key, title) in zip(axes, titles.items(), strict=True):
        ax.plot(np.arange(5 * PERIOD) / PERIOD, draws[key][0], linewidth=1)
        ax.set(title=title, xlabel="periods")
    axes[0].set(ylabel="state")
    report.figure("force_neurons", figure, "Three neurons of the first draw.")

    draws = run_draws("Intrinsic plasticity", run_plasticity_task)
    text = "Mean state after intrinsic plasticity"
    claim_median("plasticity_mean", text, draws["mean"], "theory", near=0.1, within=0.02)
    text = "Spread of each neuron after intrinsic plasticity"
    claim_median("plasticity_std", text, draws["std"], "theory", near=0.2, within=0.02)
    figure, ax = lab.subplots(size=(9, 2.6))
    edges = np.linspace(-1, 1, 51)
    for key in "before", "after":
        ax.stairs(draws[key].mean(axis=0), edges, label=key, fill=True, alpha=0.5)
    ax.plot(edges, np.exp(-0.5 * ((edges - 0.1) / 0.2) ** 2) / (0.2 * np.sqrt(2 * np.pi)), "k", label="target")
    ax.set(xlabel="state", ylabel="density")
    ax.legend()
    report.figure("plasticity", figure, "The distribution of the states, over all neurons and draws.")
    return report


if __name__ == "__main__":
    lab.script()
