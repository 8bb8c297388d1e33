"""Three agent models on networkx graphs: Kuramoto oscillators, voters and bounded confidence.

Kuramoto (1975): oscillators with Lorentzian frequencies of half-width γ synchronise above the coupling K = 2γ, with
the order parameter √(1 − 2γ/K). Holley and Liggett (1975): voters copy a neighbour, and on a regular graph an opinion
wins with a probability equal to its initial share. Hegselmann and Krause (2002): agents average the opinions that
are close to their own.
"""

import dataclasses
import functools
from typing import Any

import networkx as nx
import numpy as np

import neurosim as ns
from neurosim import lab

DATA = None
DT, HALF_WIDTH = 0.05, 0.5


class Oscillator(ns.Component):
    """dθ/dt = ω + K · mean(sin(θⱼ − θ))"""

    others: ns.Neighbours
    phase: ns.Output

    def __init__(self, phase: float, frequency: float, coupling: float) -> None:
        self.phase, self.frequency, self.coupling = phase, frequency, coupling

    def step(self) -> None:
        self.phase += DT * (self.frequency + self.coupling * np.sin(self.others - self.phase).mean())


class Voter(ns.Component):
    """Copies the opinion of one neighbour, chosen at random."""

    others: ns.Neighbours
    opinion: ns.Output

    def __init__(self, opinion: int, rng: np.random.Generator) -> None:
        self.opinion, self.rng = opinion, rng

    def step(self) -> None:
        self.opinion = self.rng.choice(self.others)


class BoundedConfidenceAgent(ns.Component):
    """Averages its own opinion and those of the neighbours that are within its confidence."""

    others: ns.Neighbours
    opinion: ns.Output

    def __init__(self, opinion: float, confidence: float) -> None:
        self.opinion, self.confidence = opinion, confidence

    def step(self) -> None:
        close = self.others[np.abs(self.others - self.opinion) <= self.confidence]
        self.opinion = (self.opinion + close.sum()) / (1 + len(close))


class ConsensusDetector(ns.Component):
    """unanimous = all opinions are equal"""

    opinions: ns.Neighbours
    unanimous: ns.Output

    def __init__(self) -> None:
        self.unanimous = False

    def step(self) -> None:
        self.unanimous = self.opinions.min() == self.opinions.max()


@dataclasses.dataclass
class Config(lab.Options):
    oscillators: int | None = None
    """How many oscillators: by default 80, or 300 with --full."""
    side: int | None = None
    """The side of the voters' lattice: by default 5, or 10 with --full."""
    elections: int | None = None
    """Runs to consensus for each initial share: by default 500, or 4000 with --full."""
    sceptics: int | None = None
    """Agents in the small world: by default 200, or 2000 with --full."""

    def __post_init__(self) -> None:
        sizes = {
            "oscillators": (2, 80, 300),
            "side": (3, 5, 10),
            "elections": (1, 500, 4000),
            "sceptics": (21, 200, 2000),
        }
        for name, (minimum, quick, full) in sizes.items():
            if getattr(self, name) is None:
                setattr(self, name, full if self.full else quick)
            if getattr(self, name) < minimum:
                raise lab.BadValueError(f"{name} must be at least {minimum}, not {getattr(self, name)}")


def build_oscillators(size: int, coupling: float, rng: np.random.Generator) -> ns.Network:
    # Quantiles, since a random sample this small would have a threshold of its own.
    frequencies = HALF_WIDTH * np.tan(np.pi * ((np.arange(size) + 0.5) / size - 0.5))
    return ns.Network.from_networkx(
        nx.complete_graph(size), lambda i: Oscillator(rng.uniform(0, 2 * np.pi), frequencies[i], coupling)
    )


def build_voters(side: int, rng: np.random.Generator) -> ns.Network:
    lattice = nx.grid_2d_graph(side, side, periodic=True)
    return ns.Network.from_networkx(lattice, lambda _: Voter(int(rng.integers(2)), rng))


def build(config: Any) -> ns.Network:
    """The bounded-confidence agents, on a small-world graph."""
    rng = np.random.default_rng(config.seed)
    graph = nx.connected_watts_strogatz_graph(config.sceptics, 20, 0.1, seed=rng)
    return ns.Network.from_networkx(graph, lambda _: BoundedConfidenceAgent(rng.random(), 0.2))


def measure_order_parameter(coupling: float, size: int, rng: np.random.Generator) -> dict[str, float]:
    sim = ns.Scheduler(build_oscillators(size, coupling, rng))
    sim.run(800)
    phases = sim.run(800, record="*.phase")["*.phase"].values
    return {"order": float(abs(np.exp(1j * phases).mean(axis=1)).mean())}


def run_voter_trials(share: float, side: int, elections: int, rng: np.random.Generator) -> dict[str, float]:
    net = build_voters(side, rng)
    names, wins = list(net), 0
    net.add("poll", ConsensusDetector())
    for name in names:
        net.connect(f"{name}.opinion", "poll.opinions")
    sim, opinions = ns.Scheduler(net, order="random", rng=rng), np.arange(side**2) < round(share * side**2)
    for _ in range(elections):
        for name, opinion in zip(names, rng.permutation(opinions), strict=True):
            net[name].opinion = int(opinion)
        sim.run(until="poll.unanimous")
        wins += net[names[0]].opinion
    return {"initial": opinions.mean(), "wins": wins / elections, "ticks": sim.tick / elections}


def report_kuramoto(config: Any, report: lab.Report) -> None:
    lab.status("oscillators")
    measure = functools.partial(measure_order_parameter, size=config.oscillators)
    grid = {"coupling": [0.5, 1.25, 1.5, 2.0, 4.0]}
    order = ns.sweep(measure, grid, rng=config.seed, jobs=None if config.full else 1, errors="raise").order[:, 0]
    above = order.sel(coupling=slice(2 * HALF_WIDTH, None))
    error = report.metric("kuramoto_error", abs(above - np.sqrt(1 - 2 * HALF_WIDTH / above.coupling)).max())
    below = report.metric("kuramoto_order_below_threshold", order[0])
    report.claim("Above the threshold, the order is √(1 − 2γ/K): largest error", error, source="theory", at_most=0.05)
    noise = 2 / np.sqrt(config.oscillators)
    report.claim("Below it, the order is at the level of noise", below, source="theory", at_most=noise)
    report.section("Kuramoto oscillators")
    report.say(
        f"{config.oscillators} oscillators, all to all, with γ = {HALF_WIDTH}. Above K = 2γ the order parameter is "
        f"within {error:.3f} of the theory for infinitely many. At half that coupling it is {below:.2f}."
    )
    figure, ax = lab.subplots()
    couplings = np.linspace(0.01, 4.2, 500)
    ax.plot(couplings, np.sqrt(np.clip(1 - 2 * HALF_WIDTH / couplings, 0, 1)), color="0.6", label="theory")
    ax.plot(order.coupling, order, "o", label="simulation")
    ax.set(xlabel="coupling K", ylabel="order parameter", ylim=(-0.02, 1))
    ax.legend()
    report.figure("kuramoto", figure, "The length of the mean of exp(iθ), averaged over time.")


def report_voters(config: Any, report: lab.Report) -> None:
    lab.status("voters")
    measure = functools.partial(run_voter_trials, side=config.side, elections=config.elections)
    grid = {"share": [0.2, 0.4, 0.8]}
    results = ns.sweep(measure, grid, rng=config.seed, jobs=None if config.full else 1, errors="raise").isel(repeat=0)
    errors = np.sqrt(results.initial * (1 - results.initial) / config.elections)
    max_error = report.metric("voter_error", abs(results.wins - results.initial).max())
    name = "An opinion wins as often as its initial share: largest gap in standard errors"
    report.claim(name, float((abs(results.wins - results.initial) / errors).max()), source="theory", at_most=4.5)
    report.section("The voter model")
    report.say(
        f"Voters on a periodic lattice of side {config.side} update in a random order until all agree, which takes "
        f"{float(results.ticks.mean()):.0f} ticks on average. Over {config.elections} runs for each share, "
        f"the frequency of winning is within {max_error:.3f} of the share."
    )
    figure, (left, right) = lab.subplots(1, 2)
    left.plot([0, 1], [0, 1], color="0.6", label="theory")
    left.errorbar(results.initial, results.wins, 2 * errors, fmt="o", label="simulation, ± 2 standard errors")
    left.set(xlabel="initial share", ylabel="frequency of winning")
    left.legend()
    rng = np.random.default_rng(config.seed)
    last = ns.Scheduler(build_voters(40, rng), order="random", rng=rng).run(60, record="*.opinion")["*.opinion"][-1]
    right.imshow(last.values.reshape(40, 40), cmap="Blues", vmin=-0.2, vmax=1.2)
    right.set_axis_off()
    report.figure("voters", figure, "Left: who wins. Right: domains on a lattice of side 40, after 60 ticks.")


def report_bounded_confidence(config: Any, report: lab.Report) -> None:
    from matplotlib.collections import LineCollection

    lab.status("bounded confidence")
    figure, axes = lab.subplots(1, 3, sharey=True)
    sim, largest_shares, cluster_counts, unconverged_shares = ns.Scheduler(net := build(config)), [], [], []
    for ax, confidence in zip(axes, [0.05, 0.15, 0.4], strict=True):
        sim.reset()
        for name in net:
            net[name].confidence = confidence
        ticks = [0, *np.geomspace(1, 2000, 60).round()]
        trace = sim.run(2000, record="*.opinion", record_at=ticks)["*.opinion"]
        final = np.sort(trace.values[-1])
        largest_shares.append((np.searchsorted(final, final + 0.01) - np.arange(len(final))).max() / len(final))
        cluster_counts.append(1 + np.count_nonzero(np.diff(final) > 0.01))
        gaps = np.concatenate([abs(net[name].others - net[name].opinion) for name in net])
        unconverged_shares.append(float(np.mean((gaps > 0.01) & (gaps <= confidence))))
        lines = np.dstack(np.broadcast_arrays(trace.tick.values, trace.values.T[:: len(final) // 200 or 1]))
        ax.add_collection(LineCollection(list(lines), color="C0", linewidth=0.4, alpha=0.5))
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.set(title=f"confidence {confidence}", xlabel="tick", xlim=(0, 2000), ylim=(-0.03, 1.03))
    axes[0].set_ylabel("opinion")
    narrow = report.metric("largest_camp_narrow", largest_shares[0])
    wide = report.metric("largest_camp_wide", largest_shares[-1])
    name = "Neighbours end in agreement or out of each other's reach: share of pairs that don't"
    report.claim(name, max(unconverged_shares), source="theory", at_most=0.02)
    report.claim("Wide confidence gives consensus: the largest camp's share", wide, source="measured", at_least=0.95)
    count = report.metric("camps_narrow", int(cluster_counts[0]))
    report.claim("Narrow confidence fragments: the number of camps", count, source="measured", at_least=5)
    report.section("Bounded confidence")
    report.say(
        f"{config.sceptics} agents on a Watts-Strogatz graph of mean degree 20 start from uniform opinions. The "
        f"largest camp, within 0.01 of one opinion, has {narrow:.0%} of them at confidence 0.05 and {wide:.0%} at 0.4. "
        f"At 0.05 there are {count:.0f} camps, more than 0.01 apart."
    )
    report.figure("confidence", figure, "Each line is one agent's opinion.")


def run(config: Config) -> lab.Report:
    report = lab.Report("Agent models on graphs", "Generated graphs, with one component for each agent.")
    for write_section in report_kuramoto, report_voters, report_bounded_confidence:
        write_section(config, report)
    return report


if __name__ == "__main__":
    lab.script()
