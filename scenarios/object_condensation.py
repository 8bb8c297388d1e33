"""Object condensation turns a collision's hits into tracks with their transverse momenta.

Kieseler's loss (arXiv:2002.03605) trains a graph network to gather each particle's hits around one of high confidence
β, which also carries its pT. A noise filter and a hinge embedding come first, and supply the graph.
"""

import dataclasses
import time
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

import neurosim as ns
from neurosim import lab, tracking
from neurosim.scenarios._tracking import EventSplit, Options, load_events

DATA = "trackml"
TERMS = "attractive", "repulsive", "coward", "noise", "payload"
#: The number of hits in the figure of the clustering space.
PLOTTED_HIT_COUNT = 500
#: The centre of the plotted region.
PHI, ETA = 2.75, 1.5


@dataclasses.dataclass
class Config(Options):
    clustering: Literal["greedy", "connected"] = "greedy"
    """How tracks are read from the clustering space."""
    radius: float = 0.4
    """The radius of the clustering."""
    save: Path | None = None
    """A file for the trained tracker, which ns.load reads."""


def prepare_tracker(config: Config, data: EventSplit) -> tuple[tracking.Tracker, ns.Network]:
    """A tracker whose first two stages are trained, and the network that trains the third."""
    tracker = tracking.Tracker(clustering=config.clustering, radius=config.radius, rng=config.seed)
    lab.status("Training the filter and the embedding")
    tracker.filter.fit(data.train, steps=config.step_count)
    tracker.embedding.fit(events := [tracker.denoise(event) for event in data.train], steps=config.step_count)
    return tracker, tracker.condenser.network(events, steps=config.step_count)


def build(config: Config) -> ns.Network:
    return prepare_tracker(config, load_events(config))[1]


def assign_colours(labels: Any) -> list[str]:
    return [f"C{(0, 1, 2, 3, 4, 5, 6, 8, 9)[i % 9]}" for i in np.unique(labels, return_inverse=True)[1]]


def draw_spaces(patch: tracking.Event, stages: dict[str, Any]) -> Any:
    figure, axes = lab.subplots(2, len(stages), size=(9, 6), sharex="row", sharey="row", height_ratios=[1.6, 1])
    ids, interest = patch.particle_id, patch.interest
    plotted = interest & (np.arange(len(patch)) < PLOTTED_HIT_COUNT)
    bins = np.geomspace(1e-4, 30, 36)
    colour = assign_colours(ids[plotted])
    for (top, bottom), (title, stage) in zip(axes.T, stages.items(), strict=True):
        x, beta = stage.x, stage.beta
        ring = np.hypot(x[:, 0], x[:, 1])
        angle, axial = np.angle((x[:, 0] + 1j * x[:, 1]) * np.exp(-1j * PHI)), x[:, 2] / ring
        top.scatter(angle[:PLOTTED_HIT_COUNT], axial[:PLOTTED_HIT_COUNT], 3, "0.8", linewidths=0)
        top.scatter(angle[plotted], axial[plotted], 9, colour, linewidths=0)
        top.scatter(angle[plotted], axial[plotted], 120 * beta[plotted] ** 2, "none", edgecolors=colour, linewidths=0.6)
        top.set(title=title, xlabel="angle around the ring")
        centres = pd.Series(beta)[interest].groupby(ids[interest]).idxmax().to_numpy(int)
        distances, members = cdist(x[centres], x).clip(bins[0], bins[-1]), ids[centres, None] == ids
        others = distances[members & (centres[:, None] != np.arange(len(x)))]
        bottom.hist(others, bins, histtype="stepfilled", label="the particle's other hits")
        bottom.hist(
            np.where(members, bins[-1], distances).min(axis=1),
            bins,
            histtype="stepfilled",
            alpha=0.8,
            label="the nearest foreign hit",
        )
        bottom.set(xscale="log", xlabel="distance from a centre")
        bottom.set_xticks([1e-4, 1e-2, 1], ["0.0001", "0.01", "1"])
        bottom.minorticks_off()
    axes[0, 0].set_ylabel("third axis / the ring's radius")
    axes[1, 0].set_ylabel("hits")
    figure.legend(*axes[1, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def draw_tracks(event: tracking.Event, reconstruction: tracking.Reconstruction, matched_tracks: Any) -> Any:
    figure, axes = lab.subplots(1, 2, size=(9, 3.6), width_ratios=[1, 1.6])
    hits = event.hits.assign(r=event.geometry["r"], track=reconstruction.labels).sort_values(["track", "r"])
    high_pt_tracks = reconstruction.tracks.index[reconstruction.tracks["pt"] > event.min_pt]
    plotted = hits[hits["track"].isin(high_pt_tracks[:: len(high_pt_tracks) // 80 + 1])]
    for ax, (a, b) in zip(axes, [("x", "y"), ("z", "r")], strict=True):
        ax.plot(hits[a], hits[b], ",", color="0.8", rasterized=True)
        for is_matched, members in plotted.groupby(plotted["track"].isin(matched_tracks)):
            gaps = np.flatnonzero(np.diff(members["track"])) + 1
            line = np.insert(members[[a, b]].to_numpy(), gaps, np.nan, axis=0)
            ax.plot(*line.T, ".-", color="C0" if is_matched else "C3", linewidth=0.6, markersize=2.5)
        ax.set(xlabel=f"{a} (mm)", ylabel=f"{b} (mm)")
    axes[0].set_aspect("equal")
    return figure


def draw_efficiency(particles: pd.DataFrame, errors: pd.Series) -> Any:
    figure, axes = lab.subplots(1, 2)
    bins = particles.groupby(
        pd.cut(particles["pt"], [0, 0.3, 0.45, 0.6, 0.75, 0.9, 1.2, 1.6, 2.5, np.inf]), observed=True
    )
    axes[0].axvline(0.9, color="0.8", linewidth=4)
    axes[0].errorbar(bins["pt"].median(), bins["found"].mean(), bins["found"].sem(), fmt="o-")
    axes[0].set(xscale="log", xlabel="true pT (GeV)", ylabel="double-majority efficiency", ylim=(0, 1.02))
    axes[0].set_xticks([0.2, 0.5, 1, 2, 3], ["0.2", "0.5", "1", "2", "3"])
    axes[0].minorticks_off()
    axes[1].hist(100 * errors.clip(-0.4, 0.4), np.linspace(-40, 40, 41), histtype="stepfilled")
    axes[1].set(xlabel="error of pT (%)", ylabel="tracks")
    return figure


def run(config: Config) -> lab.Report:
    start_time, steps, data = time.process_time(), config.step_count, load_events(config)
    tracker, network = prepare_tracker(config, data)
    test = data.test
    ids, interest, passed = test.particle_id, test.interest, tracker.denoise(test)
    distance = np.maximum(2 * abs(passed.geometry["phi"] - PHI), abs(passed.geometry["eta"] - ETA))
    patch = passed[np.argsort(distance.to_numpy())[: 10 * PLOTTED_HIT_COUNT]]
    lab.status("Training the condensation")
    sim, stages, traces = ns.Scheduler(network), {"Untrained": tracker.condenser.predict(patch)}, []
    for stop in steps // 20, steps:
        traces.append(sim.run(stop - sim.tick, record=[f"loss.{name}" for name in TERMS]).to_dataframe())
        stages[f"After {stop:,} steps"] = tracker.condenser.predict(patch)
    losses, reconstruction = pd.concat(traces), tracker.reconstruct(test)
    if config.save:
        tracker.condenser.shrink()
        ns.save(tracker, config.save)

    # Every particle that crosses three layers is matched, to show what happens below the pT that was trained for.
    crosses_three_layers = (
        (test.geometry["layer"].groupby(ids).transform("nunique") >= 3) & (ids != 0) & (abs(test.hits["eta"]) < 4)
    )
    matches = tracking.match_tracks(reconstruction.labels, ids, crosses_three_layers).query("double_majority")
    particles = (
        test.hits.assign(interest=interest)[crosses_three_layers].groupby("particle_id")[["pt", "interest"]].first()
    )
    particles["found"], owners = particles.index.isin(matches["particle_id"]), particles.loc[matches["particle_id"]]
    errors = (reconstruction.tracks.loc[matches.index, "pt"] / owners["pt"].to_numpy() - 1)[
        owners["interest"].to_numpy()
    ]
    if errors.empty:
        raise lab.BadValueError("no particle of interest was found; train for more --steps, or change --radius")
    links, embedded = test.links[:, test.origin], tracker.embedding.predict(test)
    labels_by_method = {
        "hits that name each other in their helices": connected_components(links.multiply(links.T))[1],
        "connected hits in the embedding": tracking.connected_clusters(embedded, config.radius),
        "object condensation": reconstruction.labels,
    }
    scores = {name: tracking.track_scores(labels, ids, interest) for name, labels in labels_by_method.items()}
    untrained_scores, _, condensation_scores = scores.values()

    report = lab.Report("Object condensation", data.description)
    for name, value in vars(condensation_scores).items():
        report.metric(name, value)
    error = report.metric("pt_median_error", errors.abs().median())
    report.metric("double_majority_untrained", untrained_scores.double_majority)
    unmatched = report.metric("unmatched_tracks", 1 - len(matches) / len(reconstruction.tracks))
    total = losses.sum(axis=1)
    loss_ratio = total.iloc[-steps // 10 :].mean() / total.iloc[:10].mean()
    report.claim("The loss falls, as a share of its start", loss_ratio, source="measured", at_most=0.5)
    if data.has_reference_results:
        report.claim(
            "Particles found by double majority", condensation_scores.double_majority, source="measured", at_least=0.7
        )
        report.claim("Median error of pT", error, source="measured", at_most=0.1)
        gain = condensation_scores.perfect - untrained_scores.perfect
        report.claim("More tracks are perfect than from the helices alone", gain, source="measured", at_least=0.1)
    report.say(
        f"Of {particles['interest'].sum():,} particles above 0.9 GeV, {condensation_scores.double_majority:.1%} were "
        f"found by double majority and {condensation_scores.perfect:.1%} perfectly. Those found have a median error in "
        f"pT of {error:.1%}. Of all {len(reconstruction.tracks):,} tracks, {unmatched:.1%} have no double majority "
        "with any particle. Much is due to geometry: with no training, joining the hits that lie on each other's "
        f"helices finds {untrained_scores.double_majority:.1%}, and {untrained_scores.perfect:.1%} perfectly."
    )
    titles = "double majority", "perfect", "LHC"
    report.table(
        ({"tracks from": name} | dict(zip(titles, vars(s).values(), strict=True)) for name, s in scores.items()),
        "Stage by stage.",
    )
    caption = (
        "A patch of the clustering space. Colours are particles of interest, and rings grow with β. "
        "Below, the first bin also holds all shorter distances."
    )
    report.figure("space", draw_spaces(patch, stages), caption)
    caption = "A sample of the tracks above 0.9 GeV: blue if they have a double majority with a particle, or else red."
    report.figure("tracks", draw_tracks(test, reconstruction, matches.index), caption)
    caption = "Only particles above the grey line were given centres in training. The errors are theirs, cut at ±40%."
    report.figure("efficiency", draw_efficiency(particles, errors), caption)
    figure, ax = lab.subplots()
    ax.plot(losses.rolling(steps // 20).mean(), label=TERMS)
    ax.set(xlabel="step", ylabel="term, running mean", yscale="log")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    figure.legend(loc="outside right upper")
    report.figure("losses", figure, "The terms of the condensation loss during training.")
    report.metric("cpu_minutes", (time.process_time() - start_time) / 60)
    return report


if __name__ == "__main__":
    lab.script()
