from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from neurosim.scenarios import htm_anomaly, union_distinctness, union_overlap

import neurosim as ns
from neurosim import columns, lab
from neurosim.testing import check_component

SMALL = {"activation_threshold": 3, "matching_threshold": 2, "sample_size": 4, "initial_permanence": 0.5}
RECORD = ["memory.active_cells", "memory.predicted_active_cells", "pooler.union", "classifier.x"]


def build_union_network():
    return columns.union_network(
        columns.SequencePlayer(columns.random_sequences(3, 4, 64, 5, rng=0), 64, rate=0.1, rng=1),
        columns.TemporalMemory(64, 2, punishment=0.05, rng=2, **SMALL),
        columns.UnionPooler(128, 50, winners=3, learning=True, history=1, backward_increment=0.01, rng=3),
        columns.NearestNeighbour(50),
    )


def build_all_components():
    """format1.npz is this network at tick 30."""
    net = build_union_network()
    net.add("scalar", columns.ScalarEncoder(20, active=5, low=0, high=1))
    net.add("periodic", columns.PeriodicEncoder(12, active=3, low=0, high=4))
    net.add("category", columns.CategoryEncoder("ab", active=2))
    net.add("date", columns.DateEncoder(time_of_day=(8, 3), weekend=1))
    net.add("spatial", columns.SpatialPooler(48, 30, winners=3, boost_strength=1, rng=4))
    net.add("detector", columns.AnomalyLikelihood(window=20, averaging=2, warm_up=3, sample=5))
    net.connect("memory.anomaly", "scalar.u")
    net.connect("memory.anomaly", "detector.u")
    net.connect("player.position", "periodic.u")
    net.connect("player.target", "category.u")
    net.connect("player.position", "date.u", weights=50_000)
    net.concatenate(["scalar.x", "periodic.x", "category.x", "date.x"], "spatial.u")
    return net


@pytest.mark.filterwarnings("ignore:the temporal memory got")
@pytest.mark.parametrize(
    ("factory", "inputs"),
    [
        (lambda: columns.TemporalMemory(16, 2, punishment=0.3, max_segments=2, max_synapses=5, rng=0, **SMALL), {}),
        (lambda: columns.SpatialPooler(20, 30, winners=4, boost_strength=2, rng=0), {}),
        (lambda: columns.UnionPooler(20, 30, winners=4, learning=True, history=2, backward_increment=0.1, rng=0), {}),
        (lambda: columns.NearestNeighbour(20), {}),
        (lambda: columns.AnomalyLikelihood(window=5, averaging=2, warm_up=1, sample=2), {}),
        (lambda: columns.SequencePlayer(columns.random_sequences(3, 4, 9, 2, rng=0), 9, rate=0.5, rng=0), {}),
        (lambda: columns.ScalarEncoder(20, active=3, low=-1, high=1, clip=True), {}),
        (lambda: columns.PeriodicEncoder(20, active=3, low=0, high=1), {}),
        (lambda: columns.CategoryEncoder("ab", active=2), {"u": [0, 1, 2] * 4}),
        (lambda: columns.DateEncoder(weekend=2), {"u": np.arange(12) * 50_000}),
    ],
)
def test_each_component_satisfies_the_component_contract(factory, inputs):
    check_component(factory, inputs=inputs)


def test_a_format_1_checkpoint_continues():
    loaded, expected = ns.load(Path(__file__).with_name("format1.npz")), ns.Scheduler(build_all_components())
    expected.run(30)
    record = [*RECORD, "spatial.active_columns", "detector.x"]
    xr.testing.assert_allclose(loaded.run(40, record=record), expected.run(40, record=record))
    codes = [expected.network[name].x for name in ("scalar", "periodic", "category", "date")]
    assert (expected.network["spatial"].u == np.concatenate(codes)).all()


def test_the_plots_show_every_active_cell_and_the_size_of_the_union():
    trace = ns.Scheduler(build_union_network()).run(40, record=RECORD)
    raster, growth = Figure().subplots(2)
    marker_counts = {c.get_label(): len(c.get_offsets()) for c in columns.plot_activity(trace, ax=raster).collections}
    assert 0 < marker_counts["predicted"] == trace["memory.predicted_active_cells"].sum()
    assert 0 < marker_counts["bursting"] == trace["memory.active_cells"].sum() - marker_counts["predicted"]
    (line,) = columns.plot_union_growth(trace, ax=growth).lines
    assert (line.get_ydata() == trace["pooler.union"].values.sum(1)).all()
    with pytest.raises(ValueError, match=r"record=\['up.union'\]"):
        columns.plot_union_growth(trace, "up")


def test_the_claims_fail_if_the_memory_has_not_learned():
    assert union_overlap.run(union_overlap.Config(runs=1)).holds
    report = union_overlap.run(union_overlap.Config(runs=1, passes=1))
    assert report.metrics["overlap_8_cells"] == 409
    assert not report.claims[0].holds
    assert not union_distinctness.run(union_distinctness.Config(sequences=(10,), passes=1)).holds


def test_a_users_file_gets_a_score_for_every_row(tmp_path):
    values = 10 + np.sin(np.arange(1200) * np.pi / 12)
    values[1000:1006] = [10.9, 9.1, 10.2, 9.3, 11, 9.8]
    table = pd.DataFrame({"when": pd.date_range("2023-03-01", periods=1200, freq="h"), "$load$": values})
    table.to_csv(tmp_path / "mine.csv", sep=";", decimal=",", index=False)
    report = lab.Scenario(htm_anomaly).run(htm_anomaly.Config(out=tmp_path, data=tmp_path / "mine.csv"))
    scores = pd.read_csv(tmp_path / "htm_anomaly" / "scores.csv", parse_dates=["time"])
    assert not report.claims
    assert (scores["time"] == table["when"]).all()
    np.testing.assert_allclose(scores["value"], values)
    assert scores["alarm"][1000:1010].any()
    assert not scores["alarm"][:1000].any()
    table[:50].to_csv(tmp_path / "short.csv", index=False)
    with pytest.raises(ValueError, match="has 50 rows"):
        htm_anomaly.run(htm_anomaly.Config(data=tmp_path / "short.csv"))


def test_an_isolated_spike_raises_an_alarm_and_a_constant_series_none(tmp_path):
    table = pd.DataFrame({"time": pd.date_range("2023-03-01", periods=400, freq="5min"), "value": 7.0})
    table.to_csv(path := tmp_path / "flat.csv", index=False)
    assert htm_anomaly.run(htm_anomaly.Config(data=path)).metrics["alarms"] == 0
    table["value"] = np.where(table.index == 350, 30, np.random.default_rng(0).normal(size=400))
    table.to_csv(path, index=False)
    assert htm_anomaly.run(htm_anomaly.Config(data=path)).metrics["alarms"] == 1


def test_the_limits_of_a_memory_can_be_read_but_not_changed():
    memory = columns.TemporalMemory(16, 2, max_segments=2, max_synapses=5, **SMALL)
    assert (memory.max_segments, memory.max_synapses) == (2, 5)
    with pytest.raises(AttributeError):
        memory.max_synapses = 9


def test_rows_without_a_value_are_kept_but_change_no_other_score(tmp_path):
    values = htm_anomaly.generate_series(htm_anomaly.Config())[0][:1000]
    values.iloc[[0, 40, 700, 701, 999]] = np.nan
    scores = {}
    for name, series in {"gaps": values, "clean": values.dropna()}.items():
        series.to_csv(path := tmp_path / f"{name}.csv")
        lab.Scenario(htm_anomaly).run(htm_anomaly.Config(out=tmp_path, data=path))
        scores[name] = pd.read_csv(tmp_path / "htm_anomaly" / "scores.csv", index_col="time")
    gaps = scores["gaps"][values.isna().to_numpy()]
    assert gaps[["value", "score", "likelihood"]].isna().all(axis=None)
    assert not gaps["alarm"].any()
    pd.testing.assert_frame_equal(scores["gaps"].dropna(), scores["clean"])


def test_only_the_calendar_z_score_has_as_few_false_alarms_as_the_memory():
    report = htm_anomaly.run(htm_anomaly.Config(seed=21))
    assert report.holds
    assert report.metrics["false_alarms_calendar_z_score"] == 0 < report.metrics["false_alarms_z_score"]
