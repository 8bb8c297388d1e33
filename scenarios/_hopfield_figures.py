"""The figures of the `hopfield` scenario."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from neurosim import lab
from neurosim.spins import theory

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MARKER_STYLE: dict[str, Any] = {"marker": "o", "markersize": 3}


def plot_imprinting(energy: Any, overlaps: Any, by_radius: Any) -> Figure:
    figure, (left, middle, right) = lab.subplots(1, 3, size=(9, 2.9))
    left.plot(energy)
    left.set(xlabel="flips", ylabel="energy")
    middle.plot(overlaps[:, 0], label="its pattern")
    for k, line in enumerate(middle.plot(overlaps[:, 1:20], color="0.7", linewidth=0.8)):
        line.set_label("_" if k else "the others")
    middle.set(xlabel="flips", ylabel="overlap")
    middle.legend()
    radii = [f"{radius:g}" if radius < np.inf else "all" for radius in by_radius.radius.values]
    for count in by_radius["count"].values:
        right.plot(radii, by_radius.sel(count=count), label=f"P = {count}", **MARKER_STYLE)
    right.set(xlabel="radius", ylabel="final overlap")
    right.legend()
    return figure


def plot_recovery(qs: Any, success: Any, dynamics_names: list[str]) -> Figure:
    figure, axes = lab.subplots(1, len(dynamics_names), size=(9, 2.9), sharey=True)
    for k, (ax, name) in enumerate(zip(axes, dynamics_names, strict=True)):
        for count in success["count"].values:
            ax.plot(qs, success.sel(count=count)[k], label=f"P = {count}", **MARKER_STYLE)
        ax.set(title=name, xlabel="q, the fraction of bits kept")
    axes[0].set(ylabel="fraction recovered", ylim=(-0.03, 1.03))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def plot_capacity(curves: dict[int, Any], loads: dict[int, float], theoretical_capacity: float) -> Figure:
    figure, (left, right) = lab.subplots(1, 2)
    for size, curve in curves.items():
        left.plot(curve["load"], curve, label=f"N = {size:,}", **MARKER_STYLE)
        right.plot(size**-0.5, loads[size], "o")
    left.axvline(theoretical_capacity, color="0.4", linestyle=":", label="theory")
    left.set(xlabel="load P/N", ylabel="fraction retained")
    left.legend()
    right.axhline(theoretical_capacity, color="0.4", linestyle=":")
    right.set(xlabel="1/√N", ylabel="load at which half are retained")
    right.set_xlim(left=0)
    return figure


def plot_phases(loads: Any, temperatures: Any, overlaps: Any) -> Figure:
    figure, ax = lab.subplots(size=(6.5, 4))
    mesh = ax.pcolormesh(loads, temperatures, overlaps.T, vmin=0, vmax=1, cmap="cividis")
    figure.colorbar(mesh, label="measured overlap")
    temperature_grid, load_grid = np.linspace(0, 1, 26), np.linspace(0, 0.2**0.5, 30) ** 2
    critical_loads = [theory.critical_load(t) for t in temperature_grid]
    ax.plot(critical_loads, temperature_grid, color="tab:red", label="theory: retrieval boundary")
    glass_temperatures = [theory.spin_glass_temperature(load) for load in load_grid]
    ax.plot(load_grid, glass_temperatures, color="tab:cyan", linestyle="--", label="theory: spin-glass transition")
    ax.set(xlabel="load P/N", ylabel="temperature", xlim=(0, 0.195), ylim=(0, 1.55))
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def plot_similarity(success: Any) -> Figure:
    figure, ax = lab.subplots()
    for count in success["count"].values:
        (line,) = ax.plot(success.similarity, success.sel(count=count), label=f"P = {count}", **MARKER_STYLE)
        ax.axvline(1 / (count - 1), color=line.get_color(), linestyle=":")
    ax.set(xlabel="mutual overlap c", ylabel="fraction recalled exactly")
    figure.legend(loc="outside right center")
    return figure


def plot_gallery(rows: dict[str, Any]) -> Figure:
    """Draw a labelled row of images for each entry of `rows`, all as one image."""
    tiles = np.pad(np.array(list(rows.values())) > 0, [(0, 0), (0, 0), (1, 1), (1, 1)]).astype(float)
    tiles[:, :, [0, -1]] = tiles[..., [0, -1]] = 0.15
    figure, ax = lab.subplots(size=(7.5, 0.2 + 5.8 * len(rows) / max(tiles.shape[1], 10)))
    ax.imshow(np.hstack(list(np.hstack(list(tiles)))), cmap="gray_r", vmin=0, vmax=1, interpolation="nearest")
    ax.set_yticks((np.arange(len(rows)) + 0.5) * tiles.shape[2], list(rows))
    ax.set(xticks=[], frame_on=False)
    ax.tick_params(length=0)
    figure.set_layout_engine("none")  # The automatic layout clips the labels of an axis of fixed aspect.
    ax.set_position((0.18, 0.01, 0.8, 0.98))
    return figure
