"""Excitation and inhibition balance in a sparse network of spiking cells (Brunel 2000).

N. Brunel, "Dynamics of sparsely connected networks of excitatory and inhibitory spiking neurons", Journal of
Computational Neuroscience 8, 183-208. The mean rate should be the one at which a cell, driven by the noise of all the
others, fires at that same rate.
"""

import dataclasses

import numpy as np
import scipy.sparse
from scipy import integrate, optimize, special

import neurosim as ns
from neurosim import lab
from neurosim.cells import LIFCells, PoissonSource, SpikeRecorder, Synapses, fixed_indegree

DATA = None
DT, TAU, REFRACTORY, DELAY = 0.1, 20.0, 2.0, 1.5  # ms
THRESHOLD, RESET = 20.0, 10.0  # mV
TRANSIENT = 100.0  # ms


@dataclasses.dataclass
class Config(lab.Options):
    excitatory: int = 10_000
    """The number of excitatory cells. There are a quarter as many inhibitory ones."""
    indegree: int = 1000
    """The number of excitatory inputs per cell. It has as many external ones, and a quarter as many inhibitory ones."""
    jump: float = 0.1
    """The increase in potential per excitatory spike, in mV."""
    inhibition: float = 5.0
    """The ratio of the inhibitory to the excitatory weight's magnitude."""
    external_rate: float = 20.0
    """The rate of each external input, in Hz."""
    duration: float | None = None
    """The measured time in ms, after a transient of 100 ms. By default 500, or 5000 with --full."""


def build(config: Config) -> ns.Network:
    rng, inhibitory_count = np.random.default_rng(config.seed), config.excitatory // 4
    size = config.excitatory + inhibitory_count
    excitation = fixed_indegree(size, config.excitatory, config.indegree, weight=config.jump, rng=rng)
    inhibition = fixed_indegree(
        size, inhibitory_count, config.indegree // 4, weight=-config.inhibition * config.jump, rng=rng
    )

    net = ns.Network()
    net.add("external", PoissonSource(size, rate=config.indegree * config.external_rate, dt=DT, rng=rng))
    cells = net.add("cells", LIFCells(size, tau=TAU, threshold=THRESHOLD, v_reset=RESET, refractory=REFRACTORY, dt=DT))
    cells.v = rng.uniform(0, THRESHOLD, size)
    net.connect("external.spikes", "cells.u", config.jump)
    synapses = Synapses(scipy.sparse.hstack([excitation, inhibition]), delay=ns.round_to_ticks(DELAY, DT))
    synapses.wire(net, "synapses", "cells", "cells")
    net.add("recorder", SpikeRecorder(size, dt=DT))
    net.connect("cells.spikes", "recorder.spikes")
    return net


def compute_firing_rate(config: Config, rate: float) -> float:
    """The rate in Hz of a cell whose inputs from the network fire at `rate`, in the white-noise approximation."""
    jumps = config.jump * np.array([1, 1, -config.inhibition])
    input_counts = [config.indegree, config.indegree, config.indegree // 4]
    arrival_rates = np.array([config.external_rate, rate, rate]) * input_counts
    mean, std = TAU / 1000 * arrival_rates @ jumps, np.sqrt(TAU / 1000 * arrival_rates @ jumps**2)
    if THRESHOLD - mean > 20 * std:  # The integrand would overflow.
        return 0.0
    integral, _ = integrate.quad(special.erfcx, (mean - THRESHOLD) / std, (mean - RESET) / std)
    return float(1000 / (REFRACTORY + TAU * np.sqrt(np.pi) * integral))


def run(config: Config) -> lab.Report:
    duration = (5000 if config.full else 500) if config.duration is None else config.duration
    if not (duration >= 1 and config.jump > 0 and config.external_rate > 0 and config.indegree > 0):
        raise lab.BadValueError("duration must be at least 1 ms, and jump, indegree and external-rate above 0")
    net = build(config)
    lab.status(f"{len(net['cells'].v):,} cells and {len(net['synapses'].weights):,} synapses")
    ns.Scheduler(net).run(ns.round_to_ticks(TRANSIENT + duration, DT))
    recorder = net["recorder"]
    rates = recorder.rates(start=TRANSIENT)

    report = lab.Report("A balanced network", f"{len(rates):,} cells, for {duration:g} ms after a transient.")
    rate = report.metric("rate_hz", rates.mean())
    fixed_point = optimize.brentq(lambda r: compute_firing_rate(config, r) - r, 0, 1000 / REFRACTORY)
    theory = report.metric("theory_hz", fixed_point)
    report.metric("spikes", recorder.count)
    report.claim("The mean rate in Hz is the theory's", rate, source="theory", near=theory, within=0.05 * theory)
    report.say(
        f"The cells fire at {rate:.2f} Hz, the excitatory ones at {rates[: config.excitatory].mean():.2f} and the "
        f"inhibitory ones at {rates[config.excitatory :].mean():.2f}. The diffusion theory gives {theory:.2f} Hz. It "
        "assumes white-noise input and continuous time, whereas here the input is jumps on a grid of "
        f"{DT} ms. The external input alone would drive a cell at {compute_firing_rate(config, 0):.0f} Hz."
    )

    figure, (top, bottom) = lab.subplots(2, size=(9, 5), sharex=True, height_ratios=[2, 1])
    recorder.raster(top, cells=50)
    end = TRANSIENT + min(duration, 300)
    counts, edges = np.histogram(recorder.events().time + DT / 2, np.arange(TRANSIENT, end + 0.5))
    bottom.stairs(1000 * counts / len(rates), edges, baseline=None, label="simulation")
    bottom.axhline(theory, color="C1", label="theory")
    top.set_xlabel("")
    bottom.set(xlabel="time (ms)", ylabel="rate (Hz)", xlim=(TRANSIENT, end), ylim=(0, None))
    bottom.legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 0.95))
    report.figure("activity", figure, "The spikes of fifty cells, and the rate of all cells in bins of 1 ms.")

    figure, ax = lab.subplots()
    input_rates = np.linspace(0, 2 * max(theory, rate, 1), 100)
    ax.plot(input_rates, [compute_firing_rate(config, r) for r in input_rates], label="one cell's response, in theory")
    ax.plot(input_rates, input_rates, color="0.7", label="output equals input")
    ax.plot(rate, rate, "o", color="C1", label="simulation")
    ax.set(xlabel="rate of the network (Hz)", ylabel="rate of one cell (Hz)")
    ax.legend()
    report.figure("self_consistency", figure, "The theory's rate is where the two lines cross.")
    return report


if __name__ == "__main__":
    lab.script()
