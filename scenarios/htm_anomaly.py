"""A temporal memory finds anomalies in a time series, even one that stays inside the normal range of values.

The value and the time of each row go through encoders, a spatial pooler and a temporal memory, which learn online.
The anomaly score is the fraction of the row's code that was not predicted, and the likelihood says how unusual the
recent scores are. A value far beyond all earlier ones raises an alarm too. Give --data a CSV file of timestamps and
values; scores.csv has the results. A row without a value is skipped.
"""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.dates import ConciseDateFormatter

import neurosim as ns
from neurosim import columns, lab
from neurosim.scenarios._data_options import SeriesOptions

DAY = 24
#: The z-score's windows, in rows.
WINDOWS = 6, DAY, 2 * DAY, 4 * DAY, 7 * DAY, 28 * DAY
#: The calendar z-score's window, in earlier days of the same type, weekday or weekend.
CALENDAR_WINDOW = 10
#: Alarms that are at most this many rows apart count as one, and an anomaly may be reported this late.
TOLERANCE_ROWS = 6


@dataclasses.dataclass
class Config(SeriesOptions):
    threshold: float = 0.9999
    """The likelihood that raises an alarm."""
    warm_up: float = 0.25
    """The fraction of the rows, up to 1,000 of them, in which the memory only learns."""


def generate_series(config: Config) -> tuple["pd.Series[float]", dict[str, slice]]:
    """An office's hourly power draw, with a peak at noon and quiet weekends, and the rows of its anomalies."""
    rng, weeks = np.random.default_rng(config.seed), 52 if config.full else 20
    times = pd.date_range("2024-01-01", periods=weeks * 7 * DAY, freq="h", name="time")
    hour, is_weekday = times.hour.to_numpy(), times.day_of_week.to_numpy() < 5
    day = np.interp(hour, [6, 9, 11, 12, 13, 16, 19], [0, 45, 50, 65, 50, 45, 0])
    values = 20 + day * np.where(is_weekday, 1, 0.2)
    first, second, third = (DAY * (7 * int(weeks * fraction) + rng.integers(1, 4)) for fraction in (0.55, 0.7, 0.85))
    anomalies = {
        "surge": slice(first + 10, first + 15),
        "power cut": slice(second + 13, second + 19),
        "night shift": slice(third - 4, third + 6),
    }
    values[anomalies["surge"]] += 45
    values[anomalies["power cut"]] = 3
    values[anomalies["night shift"]] += 35 * np.hanning(12)[1:-1] ** 0.5
    return pd.Series(values + rng.normal(0, 1.0, len(times)), times, name="power (kW)"), anomalies


def load_series(config: Config) -> tuple["pd.Series[float]", dict[str, slice]]:
    if config.data is None:
        return generate_series(config)
    return config.read_series(dates=True, gaps=True), {}


def build(config: Config, series: "pd.Series[float] | None" = None) -> ns.Network:
    series, rng = load_series(config)[0].dropna() if series is None else series, np.random.default_rng(config.seed)
    if not 0 <= config.warm_up < 1 or not 0.5 < config.threshold < 1:
        raise lab.BadValueError("--warm-up must be from 0 to below 1, and --threshold between 0.5 and 1")
    low, high = series.quantile([0.01, 0.99])  # A few outliers must not compress the rest into one bucket.
    margin = 0.3 * (high - low) or 0.3 * np.ptp(series) or abs(low) or 1.0
    warm_up, net = min(int(config.warm_up * len(series)), 1000), ns.Network()
    net.add("value", columns.ScalarEncoder(140, active=21, low=low - margin, high=high + margin, clip=True))
    # A cycle that doesn't occur twice in the warm-up would itself be an anomaly, such as the first weekend.
    days = (series.index[warm_up] - series.index[0]) / pd.Timedelta(days=1)
    hourly, weekly = 2 <= days < warm_up / 2, days >= 14
    if hourly or weekly:
        net.add("time", columns.DateEncoder(time_of_day=(72, 11) if hourly else None, weekend=5 * weekly))
    encoders = list(net)
    pooler_options: dict[str, Any] = {
        "pool_fraction": 0.8,
        "increment": 0.003,
        "decrement": 0.0005,
        "connected_permanence": 0.2,
    }
    net.add("pooler", columns.SpatialPooler(sum(len(net[name].x) for name in encoders), rng=rng, **pooler_options))
    net.add("memory", columns.TemporalMemory(rng=rng))
    net.add("detector", columns.AnomalyLikelihood(averaging=4, warm_up=warm_up))
    net.concatenate([f"{name}.x" for name in encoders], "pooler.u")
    net.connect("pooler.active_columns", "memory.active_columns")
    net.connect("memory.anomaly", "detector.u")
    return net


def find_extremes(series: "pd.Series[float]") -> Any:
    """Mark values beyond all earlier ones by a quarter of their range. The likelihood averages out a single spike."""
    low, high = series.cummin().shift(), series.cummax().shift()
    return (np.maximum(low - series, series - high) > (high - low) / 4).to_numpy()


def group_alarms(alarms: Any) -> list[np.ndarray[Any, Any]]:
    """Return the row indices of each alarm."""
    rows = np.flatnonzero(alarms)
    return np.split(rows, np.flatnonzero(np.diff(rows) > TOLERANCE_ROWS) + 1) if len(rows) else []


def count_detections(alarms: Any, anomalies: dict[str, slice]) -> tuple[int, int]:
    """Return the numbers of detected anomalies and of false alarms."""
    false_alarms = np.array(alarms)
    for rows in anomalies.values():
        false_alarms[rows.start : rows.stop + TOLERANCE_ROWS] = False
    detected_count = sum(alarms[rows.start : rows.stop + TOLERANCE_ROWS].any() for rows in anomalies.values())
    return detected_count, len(group_alarms(false_alarms))


def compute_z_scores(series: "pd.Series[float]", window: int) -> "pd.Series[float]":
    past = series.shift().rolling(window)
    return ((series - past.mean()) / past.std()).abs().fillna(0)


def evaluate_baseline(name: str, z: "pd.Series[float]", anomalies: dict[str, slice], start: int) -> dict[str, Any]:
    """Evaluate a z-score at its most favourable threshold: the highest that detects every anomaly."""
    magnitudes = z.to_numpy() * (np.arange(len(z)) >= start)
    threshold = min(magnitudes[rows.start : rows.stop + TOLERANCE_ROWS].max() for rows in anomalies.values())
    detected_count, false_count = count_detections(magnitudes >= threshold, anomalies)
    return {"detector": name, "threshold": threshold, "found": detected_count, "false alarms": false_count}


def report_baselines(
    config: Config, report: lab.Report, scores: pd.DataFrame, anomalies: dict[str, slice], start: int
) -> None:
    detected_count, false_count = count_detections(scores["likelihood"].to_numpy() >= config.threshold, anomalies)
    values, times = scores["value"], pd.DatetimeIndex(scores.index)
    baselines = [
        evaluate_baseline(f"z-score over {n} rows", compute_z_scores(values, n), anomalies, start) for n in WINDOWS
    ]
    min_false_count = report.metric("false_alarms_z_score", min(baseline["false alarms"] for baseline in baselines))
    by_calendar = values.groupby([times.hour, times.day_of_week < 5]).transform(compute_z_scores, CALENDAR_WINDOW)
    calendar = evaluate_baseline("z-score by hour and kind of day", by_calendar, anomalies, start)
    report.metric("false_alarms_calendar_z_score", calendar["false alarms"])
    report.metric("anomalies", len(anomalies))
    report.claim(
        "Anomalies that the likelihood finds",
        report.metric("found", detected_count),
        source="measured",
        at_least=len(anomalies),
    )
    name = "False alarms, fewer than those of the best plain rolling z-score"
    report.claim(name, report.metric("false_alarms", false_count), source="measured", at_most=min_false_count - 1)
    likelihood_row: dict[str, Any] = {"detector": "anomaly likelihood", "threshold": str(config.threshold)}
    likelihood_row |= {"found": detected_count, "false alarms": false_count}
    report.section("Comparison with z-scores")
    report.table(
        [likelihood_row, *baselines, calendar],
        "Each z-score has the highest threshold at which it finds every anomaly.",
    )
    report.say(
        "The night shift draws no more than an ordinary morning, so only its timing is anomalous. A z-score that is "
        "sensitive enough to detect it also fires on ordinary days. But the memory gets the hour and whether it is "
        "the weekend, and a plain z-score does not. The last row gets them too, and compares each value with that "
        f"hour on the last {CALENDAR_WINDOW} days of the same type. On so regular a series, that simple rule is hard "
        "to beat."
    )
    figure, axes = lab.subplots(1, len(anomalies), sharey=True, size=(9, 2.6))
    for ax, (name, rows) in zip(axes, anomalies.items(), strict=True):
        window = scores.iloc[rows.start - 36 : rows.start + 36].set_axis(np.arange(-36, 36))
        ax.axvspan(-0.5, rows.stop - rows.start - 0.5, color="#f3d9a4")
        ax.plot(window["value"])
        ax.plot(window["value"][window["alarm"]], "o", color="#c8571b", markersize=4)
        ax.set(title=name, xlabel="hours from its start")
    axes[0].set_ylabel("power (kW)")
    report.section("The anomalies")
    report.figure("anomalies", figure, "The anomalies, shaded, and the alarms that they raised.")


def plot_scores(config: Config, scores: pd.DataFrame, label: str, start: int) -> Any:
    figure, axes = lab.subplots(3, sharex=True, size=(9, 6))
    scores = scores.tz_localize(None)
    axes[0].plot(scores["value"], linewidth=0.5)
    axes[0].plot(scores["value"][scores["alarm"]], "o", color="#c8571b", markersize=4)
    axes[0].set_ylabel(label, parse_math=False)
    axes[1].plot(scores["score"], linewidth=0.5)
    axes[1].set_ylabel("anomaly score")
    axes[2].plot(np.maximum(1 - scores["likelihood"], 1e-12), linewidth=0.5)
    axes[2].axhline(1 - config.threshold, linestyle="--", color="#c8571b", linewidth=1)
    axes[2].set(yscale="log", ylim=(1, 5e-13), ylabel="1 − likelihood")
    for ax in axes:
        ax.axvspan(scores.index[0], scores.index[start], color="0.92", zorder=0)
    axes[2].xaxis.set_major_formatter(ConciseDateFormatter(axes[2].xaxis.get_major_locator()))
    return figure


def run(config: Config) -> lab.Report:
    all_rows, anomalies = load_series(config)
    has_value = all_rows.notna().to_numpy()
    if (series := all_rows[has_value]).empty:
        raise lab.BadValueError(f"{config.data}: no row has a value")
    net = build(config, series)
    if (start := net["detector"].warm_up + net["detector"].sample) >= len(series):
        raise lab.BadValueError(
            f"the series has {len(series)} rows with a value, but the first {start} only train the detector"
        )
    origin = "A generated series with three known anomalies" if anomalies else f"{config.data}"
    report = lab.Report("Anomaly detection", f"{origin}: {len(all_rows):,} rows.")
    inputs = {"value.u": series.to_numpy()}
    if "time" in net:
        inputs["time.u"] = net["time"].numbers(series.index)
    trace = ns.Scheduler(net).run(inputs=inputs, record=["memory.anomaly", "detector.x"])
    scores = series.to_frame("value").assign(
        score=trace["memory.anomaly"].values, likelihood=trace["detector.x"].values
    )
    scores["extreme"] = find_extremes(series) & (np.arange(len(series)) >= start)
    scores["alarm"] = (scores["likelihood"] >= config.threshold) | scores["extreme"]

    alarms = group_alarms(scores["alarm"])
    report.metric("rows", len(all_rows))
    report.metric("alarms", len(alarms))
    report.metric("mean_score", scores["score"].iloc[start:].mean())
    report.section("Alarms")
    report.say(f"The first {start:,} rows only train the detector. Alarms in the rest: {len(alarms)}.")
    if missing := report.metric("rows_without_value", len(all_rows) - len(series)):
        report.say(f"Rows without a value, which are skipped and get no score: {missing:,.0f}.")
    caption = "The series with its alarms, the score, and the likelihood with its threshold. Grey is the warm-up."
    report.figure("series", plot_scores(config, scores, str(series.name), start), caption)
    if alarms:
        first_rows = scores.iloc[[rows[0] for rows in alarms[:20]]]
        causes = np.where(first_rows["extreme"], "new extreme", "likelihood")
        table = first_rows[["value"]].assign(cause=causes).reset_index()
        report.table(table, f"The start of {'each alarm' if len(alarms) <= 20 else 'the first 20 alarms'}.")
    if anomalies:
        report_baselines(config, report, scores, anomalies, start)
    # By position, since timestamps may repeat.
    rows = scores.set_axis(np.flatnonzero(has_value)).reindex(range(len(has_value))).set_axis(all_rows.index)
    rows[["extreme", "alarm"]] = rows[["extreme", "alarm"]].eq(True)
    report.csv("scores", rows.reset_index(), "The score, the likelihood and the alarm for every row.")
    return report


if __name__ == "__main__":
    lab.script()
