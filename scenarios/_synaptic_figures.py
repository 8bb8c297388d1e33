"""The figures of `synaptic_failure`. A history has ``steps``, ``W``, ``a``, ``loss`` and ``modes``."""

from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator, NullLocator

from neurosim import lab

BROAD_LINE = {"linewidth": 4, "alpha": 0.3}


def _plot_columns(ax: Any, x: Any, columns: Any, **style: Any) -> None:
    """A line for each column, with the colour cycle restarted."""
    ax.set_prop_cycle(None)
    ax.plot(x, columns, **style)


def _set_log_scale(axis: Any, subs: tuple[int, ...] = (1,)) -> None:
    """A logarithmic axis with decimal labels and few ticks."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_locator(LogLocator(subs=subs))
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_locator(NullLocator())


def plot_loss(mean_field: Any, simulation: Any, batch_losses: Any) -> Any:
    figure, ax = lab.subplots()
    ax.plot(simulation.steps[1:], batch_losses[1:], ".", color="0.6", markersize=4, label="one batch")
    ax.plot(simulation.steps, simulation.loss, linewidth=4, alpha=0.5, label="simulation")
    ax.plot(mean_field.steps, mean_field.loss, "k", linewidth=1, label="theory")
    ax.set(xlabel="step", ylabel="loss")
    _set_log_scale(ax.yaxis, (1, 2, 5))
    ax.legend(frameon=False)
    return figure


def plot_singular_values(mean_field: Any, simulation: Any, ratios: list[Any]) -> Any:
    figure, axes = lab.subplots(1, 4, size=(10, 3))
    for history, style in (simulation, BROAD_LINE), (mean_field, {"linewidth": 1}):
        for ax, weights in zip(axes, (history.W, history.a, history.a @ history.W), strict=False):
            _plot_columns(ax, history.steps, np.linalg.svdvals(weights), **style)
    axes[3].plot(mean_field.steps, np.transpose(ratios), label=["W", "a", "aW"])
    axes[3].legend(frameon=False)
    for ax, title in zip(axes, ["W", "a", "aW", "Participation ratio"], strict=True):
        ax.set(title=title, xlabel="step")
        ax.locator_params(nbins=4)
    axes[0].set_ylabel("singular value")
    return figure


def plot_weights(mean_field: Any, simulation: Any, target: Any) -> Any:
    figure, (norms, histogram, scatter) = lab.subplots(1, 3)
    for history, style in (simulation, BROAD_LINE), (mean_field, {"linewidth": 1, "label": ["W", "a"]}):
        sizes = np.transpose([np.linalg.norm(layer, axis=(1, 2)) for layer in (history.W, history.a)])
        _plot_columns(norms, history.steps, sizes / sizes[0], **style)
    norms.set(xlabel="step", ylabel="norm / initial norm")
    norms.legend(frameon=False)
    for name, layer in ("W", simulation.W), ("a", simulation.a):
        histogram.hist(layer[-1].ravel(), 25, density=True, histtype="stepfilled", alpha=0.6, label=name)
    histogram.legend(frameon=False)
    histogram.set(xlabel="weight", ylabel="density")
    scatter.plot((target @ simulation.W[-1].T).ravel(), simulation.a[-1].ravel(), ".", color="0.3", markersize=3)
    scatter.set(xlabel="target · Wᵀ", ylabel="a")
    return figure


def plot_activity(steps: Any, hidden: Any) -> Any:
    figure, (norm, histogram) = lab.subplots(1, 2)
    norm.plot(steps[1:], np.linalg.norm(hidden[1:], axis=2).mean(axis=1))
    norm.set(xlabel="step", ylabel="mean norm", ylim=(0, 1.2 * norm.get_ylim()[1]))
    histogram.hist(hidden[-1].ravel(), 61, density=True, histtype="stepfilled")
    histogram.set(xlabel="activity", ylabel="density")
    return figure


def plot_convergence(
    long_run: Any, optimal_loss: float | None, strength_variation: Any, q: Any, modes: Any, exact: Any
) -> Any:
    figure, (losses, spreads, shrinkage) = lab.subplots(1, 3)
    if optimal_loss:
        losses.axhline(optimal_loss, color="0.8", linewidth=4, label="optimum")
        losses.legend(frameon=False)
    losses.plot(long_run.steps, long_run.loss)
    losses.set(xlabel="step", ylabel="loss")
    spreads.plot(long_run.steps, strength_variation)
    spreads.set(xlabel="step", ylabel="unit strength: deviation / mean")
    _set_log_scale(losses.yaxis, (1, 2, 5))
    for ax in losses, spreads:
        _set_log_scale(ax.xaxis)
    _plot_columns(shrinkage, q, exact, linewidth=1)
    _plot_columns(shrinkage, q, modes, marker="o", linestyle="", markersize=4)
    shrinkage.set(xlabel="q", ylabel="singular value of aW")
    return figure


def plot_stages(aligned: Any, exact: Any, reliable: Any, failing: Any, target: Any, q: float) -> Any:
    figure, axes = lab.subplots(1, 3, sharey=True)
    titles = "Aligned start, q = 1", "Small start, q = 1", f"Small start, q = {q:g}"
    target_modes = np.broadcast_to(np.linalg.svdvals(target), exact.shape)
    for ax, history, reference, title in zip(
        axes, (aligned, reliable, failing), (exact, target_modes, target_modes), titles, strict=True
    ):
        ax.plot(history.steps, reference, color="0.85", linewidth=4)
        _plot_columns(ax, history.steps, history.modes, linewidth=1.2)
        ax.set(title=title, xlabel="step")
        ax.locator_params(nbins=4)
    axes[0].set_ylabel("singular value of aW")
    return figure


def plot_alignment(steps: Any, layer_alignment: Any, target_alignment: Any) -> Any:
    figure, axes = lab.subplots(1, 4, size=(11, 3))
    curves = target_alignment.inputs, target_alignment.outputs, np.diagonal(layer_alignment, axis1=1, axis2=2)
    for ax, values, title in zip(axes, curves, ["W with the target", "a with the target", "a with W"], strict=False):
        ax.set(title=title, xlabel="step", ylim=(0, 1.05), yticks=[0, 0.5, 1])
        _set_log_scale(ax.xaxis)
        ax.plot(steps[1:], values[1:], label=[f"mode {i + 1}" for i in range(values.shape[1])])
    axes[0].set_ylabel("alignment")
    axes[0].legend(frameon=False)
    _plot_matrix(
        axes[3], layer_alignment[-1], "a with W, at the end", "mode of W", "mode of a", vmin=0, vmax=1, cmap="Blues"
    )
    return figure


def _plot_matrix(ax: Any, values: Any, title: str, xlabel: str, ylabel: str, **style: Any) -> None:
    rows, columns = values.shape
    max_magnitude = np.abs(values).max()
    style = style or {"vmin": -max_magnitude, "vmax": max_magnitude, "cmap": "RdBu_r"}
    image = ax.imshow(values, aspect="auto", extent=(0.5, columns + 0.5, rows + 0.5, 0.5), **style)
    ax.figure.colorbar(
        image, ax=ax, ticks=[style["vmin"], (style["vmin"] + style["vmax"]) / 2, style["vmax"]], format="%.2g"
    )
    ax.set(title=title, xlabel=xlabel, ylabel=ylabel)
    ax.locator_params(integer=True, min_n_ticks=1, nbins=4)


def plot_covariances(cov: Any, target: Any) -> Any:
    figure, (upper_axes, lower_axes) = lab.subplots(2, 3, size=(9, 5))
    U, s, Vh = np.linalg.svd(cov @ target.T, full_matrices=False)
    _plot_matrix(upper_axes[0], cov, "Input covariance Σ", "input", "input")
    _plot_matrix(lower_axes[0], cov @ target.T, "Σ · targetᵀ", "output", "input")
    _plot_matrix(lower_axes[1], U, "Its input vectors", "mode", "input")
    _plot_matrix(lower_axes[2], Vh.T, "Its output vectors", "mode", "output")
    spectra = ("Eigenvalues of Σ", np.linalg.eigvalsh(cov)[::-1]), ("Singular values of Σ · targetᵀ", s)
    for ax, (title, values) in zip(upper_axes[1:], spectra, strict=True):
        ax.bar(np.arange(len(values)) + 1, values)
        ax.set(title=title, xlabel="mode")
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return figure
