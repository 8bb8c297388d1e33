"""The part of esn_series that forecasts a user's own series."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from neurosim import lab
from neurosim.reservoirs import ESN

Array = NDArray[Any]


def compute_forecasts(values: Array, split: int, horizon: int, seed: int) -> tuple[Array, str]:
    """From each step from `split` − 1 on, the next `horizon` values. Only values[:split] are used for training.

    The readout predicts changes from the current value, so a large λ reduces to persistence with a drift.
    """
    training_values, differences = values[:split], np.diff(values, prepend=values[0])
    scale = differences[:split].std()
    changes = (sliding_window_view(training_values[1:], horizon) - training_values[:-horizon, None]) / scale
    values_and_changes = np.c_[(values - training_values.mean()) / training_values.std(), differences / scale]
    candidates = []
    inputs = {"values and changes": values_and_changes, "changes": values_and_changes[:, 1:]}
    for (name, u), leak in itertools.product(inputs.items(), [1, 0.3, 0.1]):
        options: Any = {"leak": leak, "input_scaling": 0.3, "bias_scaling": 0.5, "ridge": np.logspace(-6, 6, 7)}
        esn = ESN(200, rng=seed, **options).fit(u[: len(changes)], changes, washout=min(100, len(changes) // 10))
        description = f"{name} as input, leak {leak} and λ = {esn.chosen_ridge:g}"
        candidates.append((esn.validation_errors.min(), esn, u, description))
    _, esn, u, description = min(candidates, key=lambda item: item[0])
    return values[split - 1 :, None] + scale * esn.predict(u[len(changes) :])[horizon - 1 :], description


def report_forecast(series: "pd.Series[float]", path: Path, horizon: int, seed: int) -> lab.Report:
    table = series.ffill().dropna()  # Interpolation would leak the value after a gap into the input.
    values, split = table.to_numpy(), len(table) * 4 // 5
    if horizon < 1 or len(values) < max(30, 5 * horizon):
        raise lab.BadValueError(
            f"{path} has {len(values)} values, but this needs 30 or more, and 5 for each step of --horizon ({horizon})"
        )
    if np.ptp(values[:split]) == 0:
        raise lab.BadValueError(f"the first four fifths of {path} are constant, so there is nothing to learn from")
    predicted, description = compute_forecasts(values, split, horizon, seed)
    truth, std = sliding_window_view(values[split:], horizon), values.std()
    errors = {
        name: np.sqrt(np.square(prediction[: len(truth)] - truth).mean(axis=0)) / std
        for name, prediction in {"forecast": predicted, "persistence": values[split - 1 :, None]}.items()
    }

    report = lab.Report("Forecasting a series", f"{len(values):,} values from {path.name}; the last fifth is the test.")
    for name, error in errors.items():
        report.metric(f"{name}_nrmse", error[0])
        report.metric(f"{name}_nrmse_at_horizon", error[-1])
    network_errors, baseline_errors = errors.values()
    better_count = (network_errors < baseline_errors).sum()
    report.say(
        f"One step ahead, the network's NRMSE is {network_errors[0]:.3g}, and that of repeating the last value is "
        f"{baseline_errors[0]:.3g}. The network is the better one at {better_count} of {horizon} horizons. Errors "
        f"are in units of the full series' standard deviation. Validation within the training part chose {description}."
    )
    if missing_count := series.isna().sum():
        report.say(
            f"Missing values, which repeat the value before them or are dropped at the start: {missing_count:,}."
        )
    intervals = table.index.to_series().diff()
    if long_interval_count := (intervals > 1.5 * intervals.median()).sum():
        report.say(
            f"Rows count as equal steps, although {long_interval_count:,} intervals are over 1.5 times the median."
        )
    figure, (left, right) = lab.subplots(1, 2, width_ratios=[2.5, 1])
    shown = np.arange(max(split, len(values) - 300), len(values))
    left.plot(shown, values[shown], color="0.75", linewidth=3, label="truth")
    left.plot(shown, predicted[shown - split, 0], linewidth=1, label="one step ahead")
    left.plot(len(values) + np.arange(horizon), predicted[-1], ".-", color="C3", label="beyond the end")
    left.set(xlabel="step", ylabel="value")
    left.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    for name, error in errors.items():
        right.plot(np.arange(1, horizon + 1), error, ".-", label=name)
    right.set(xlabel="steps ahead", ylabel="NRMSE", ylim=(0, None))
    right.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, columnspacing=0.8, handlelength=1.2)
    report.figure("forecast", figure, "The end of the test part, and the error at each horizon.")
    rows = [{"Steps ahead": k, "Forecast": f"{value:.8g}"} for k, value in enumerate(predicted[-1], 1)]
    report.table(rows, "The forecast beyond the end of the file.")
    return report
