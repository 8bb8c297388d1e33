import datetime

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim import columns
from neurosim.columns import CategoryEncoder, DateEncoder, PeriodicEncoder, Perturbation, ScalarEncoder, SequencePlayer


def to_indices(bits):
    return np.flatnonzero(bits).tolist()


def test_a_scalar_sets_consecutive_bits():
    rows = ScalarEncoder(14, active=3, low=1, high=12).encode([1, 4, 4.49, 4.5, 12, np.nan])
    assert [to_indices(row) for row in rows] == [[0, 1, 2], [3, 4, 5], [3, 4, 5], [4, 5, 6], [11, 12, 13], []]
    assert to_indices(ScalarEncoder(14, active=3, low=1, high=12, clip=True).encode(np.inf)) == [11, 12, 13]
    with pytest.raises(ValueError, match=r"12\.5 is outside"):
        ScalarEncoder(14, active=3, low=1, high=12).encode([3, 12.5])


def test_in_a_run_a_missing_value_gives_no_bits_and_one_out_of_range_raises():
    net = ns.Network()
    net.add("e", ScalarEncoder(14, active=3, low=1, high=12))
    sim = ns.Scheduler(net)
    trace = sim.run(inputs={"e.u": [4, 0], "e.missing": [False, True]}, record="e.x")
    assert [to_indices(row) for row in trace["e.x"].values] == [[3, 4, 5], []]
    with pytest.raises(ns.NeurosimError, match="outside the encoder's range"):
        sim.run(inputs={"e.u": [13]})


@given(st.integers(-400, 400))
def test_a_periodic_code_wraps(quarters):
    centre = (quarters - 4) * 2 // 4
    assert set(to_indices(PeriodicEncoder(14, active=3, low=1, high=8).encode(quarters / 4))) == {
        (centre + i) % 14 for i in (-1, 0, 1)
    }


def test_each_category_has_a_block_and_unknown_ones_have_the_first():
    rows = CategoryEncoder(["cat", 7], active=2).encode([7, "cat", "7"])
    assert [to_indices(row) for row in rows] == [[4, 5], [2, 3], [0, 1]]


@given(st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2200, 1, 1)))
def test_a_date_code_agrees_with_the_calendar(timestamp):
    timestamp = timestamp.replace(microsecond=0)
    rings = {"time_of_day": (24, 1), "day_of_week": (7, 1), "season": (365, 1)}
    hour, day, season, weekend, holiday = to_indices(
        DateEncoder(**rings, weekend=1, holiday=1, holidays=["2000-01-01"]).encode(timestamp)
    )
    assert (hour, day - 24, weekend - 396) == (timestamp.hour, timestamp.weekday(), timestamp.weekday() >= 5)
    assert holiday - 398 == (timestamp.date() == datetime.date(2000, 1, 1))
    assert abs((season - 31 - timestamp.timetuple().tm_yday + 1 + 182) % 365 - 182) <= 2


def test_every_date_type_is_read_in_local_time():
    encoder = DateEncoder(time_of_day=(24, 1), holiday=1, holidays=[datetime.date(2024, 12, 25)])
    forms = "2024-12-25 09:30", np.datetime64("2024-12-25T09:30"), pd.Timestamp("2024-12-25 09:30", tz="Asia/Tokyo")
    for form in (*forms, pd.DatetimeIndex([forms[2]]), pd.Series([forms[2]]), 1735119000):
        assert to_indices(encoder.encode(form)) == [9, 25]
    assert to_indices(encoder.encode(pd.NaT)) == []
    with pytest.raises(ValueError, match="text like"):
        encoder.encode("01/02/2024")


def test_the_likelihood_is_the_normal_tail_of_the_recent_mean():
    scores, net = np.random.default_rng(0).random(300), ns.Network()
    net.add("d", columns.AnomalyLikelihood(window=50, averaging=4, warm_up=30, sample=20))
    actual = ns.Scheduler(net).run(inputs={"d.u": scores}, record="d.x")["d.x"].values
    recent = pd.Series(scores).rolling(4).mean()[30:]
    past = recent.shift().rolling(50, min_periods=20)
    assert (actual[:50] == 0.5).all()
    np.testing.assert_allclose(actual[50:], scipy.stats.norm.cdf(recent, past.mean(), past.std(ddof=0))[20:])


def play_rounds(rounds=1, sequences=50, length=10, **options):
    """Return a table of the outputs. Pattern i of sequence s is the single bit s · length + i."""
    net, size = ns.Network(), sequences * length
    net.add("p", SequencePlayer(np.arange(size).reshape(sequences, length, 1), size, rng=0, **options))
    sim, names = ns.Scheduler(net), ["target", "first", "last", "position", "perturbation"]
    traces = [sim.run(until="p.finished", record=["p.x", *(f"p.{n}" for n in names)]) for _ in range(rounds)]
    outputs = pd.DataFrame({name: np.concatenate([trace[f"p.{name}"] for trace in traces]) for name in names})
    outputs["owner"], outputs["index"] = divmod(np.concatenate([t["p.x"].values.argmax(1) for t in traces]), length)
    assert outputs["first"].sum() == rounds * sequences
    assert (outputs["last"] == outputs["first"].shift(-1, fill_value=True)).all()
    assert (outputs["position"] == outputs.groupby(outputs["first"].cumsum()).cumcount()).all()
    return outputs


def test_sequences_are_played_in_turn_or_with_replacement():
    outputs = play_rounds(2)
    assert (outputs.owner * 10 + outputs["index"]).tolist() == list(range(500)) * 2
    assert (outputs.target == outputs.owner).all()
    assert 25 < play_rounds(order="random").target.nunique() < 40


@pytest.mark.parametrize(
    ("kind", "ticks"), [("substitute", 10), ("add", 10 / 0.7), ("skip", 10 / 1.3 - 0.3 / 1.3**2 * 0.3)]
)
def test_each_perturbation_has_its_rate_and_keeps_the_order(kind, ticks):
    outputs = play_rounds(10, rate=0.3, kinds=kind)
    assert len(outputs) / 500 == pytest.approx(ticks, rel=0.025)
    assert (outputs.perturbation == Perturbation[kind.upper()]).mean() == pytest.approx(0.3, abs=0.04)
    is_random_pattern = outputs.perturbation.isin([Perturbation.SUBSTITUTE, Perturbation.ADD])
    assert (is_random_pattern == (outputs.owner != outputs.target)).all()
    advance = outputs.perturbation.map({Perturbation.ADD: 0, Perturbation.SKIP: 2}).fillna(1)
    assert (advance.groupby(outputs["first"].cumsum()).cumsum() - 1 == outputs["index"])[~is_random_pattern].all()


def test_exact_substitutions_are_uniform_over_the_positions():
    outputs = play_rounds(10, substitutions=3)
    is_random_pattern = outputs.owner != outputs.target
    assert (is_random_pattern.groupby(outputs["first"].cumsum()).sum() == 3).all()
    np.testing.assert_allclose(is_random_pattern.groupby(outputs.position).mean(), 0.3, atol=0.07)


def test_strangers_may_come_from_the_sequence_itself():
    outputs = play_rounds(20, sequences=2, rate=1, kinds="substitute", strangers="all")
    assert (outputs.owner == outputs.target).mean() == pytest.approx(0.5, abs=0.1)


def test_sequences_and_patterns_may_differ_in_length():
    player, outputs = SequencePlayer([[[0, 2], []], [[1]]], 3), []
    for _ in range(4):
        player.step()
        outputs.append((to_indices(player.x), player.target))
    assert outputs == [([0, 2], 0), ([], 0), ([1], 1), ([0, 2], 0)]


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: SequencePlayer([[[1, 1]]], 4), "twice"),
        (lambda: SequencePlayer([[[4]]], 4), "from 0 to 3"),
        (lambda: SequencePlayer([[1, 2]], 4), "indices"),
        (lambda: SequencePlayer([[[1]], [[2]]], 4, rate=1, kinds="add"), "never end"),
        (lambda: SequencePlayer([[[1]]], 4, rate=0.1), "no other sequence"),
        (lambda: SequencePlayer([[[1]]], 4, kinds="swap"), "swap"),
        (lambda: PeriodicEncoder(10, active=4, low=0, high=1), "odd"),
        (lambda: ScalarEncoder(10, active=3, low=1, high=1), "must exceed low"),
        (lambda: ScalarEncoder(3, active=3, low=0, high=1), "must exceed active"),
        (lambda: CategoryEncoder("aa"), "only once"),
        (lambda: DateEncoder(holiday=3), "given together"),
        (lambda: columns.SpatialPooler(10, 5, winners=6), "6 winners"),
        (lambda: columns.UnionPooler(10, decay="exp"), "exponential"),
        (lambda: columns.UnionPooler(10**9, 10**6), "GB"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(invalid_call, message):
    with pytest.raises(ns.NeurosimError, match=message):
        invalid_call()


def test_every_kind_of_missing_value_gives_no_bits():
    masked = ScalarEncoder(14, active=3, low=1, high=12).encode(np.ma.array([4, 5], mask=[False, True]))
    assert [to_indices(row) for row in masked] == [[3, 4, 5], []]
    names = CategoryEncoder("ab", active=1).encode(["b", None, np.nan, pd.NA, "z"])
    assert [to_indices(row) for row in names] == [[2], [], [], [], [0]]


def test_dates_may_cross_into_summer_time():
    encoder = DateEncoder(time_of_day=(24, 1), holiday=1, holidays={datetime.date(2024, 3, 31)})
    text = ["2024-03-30T09:00+01:00", "2024-03-31 09:00:00.5+02:00", "2024-04-01"]
    for dates in text, [datetime.datetime.fromisoformat(date) for date in text]:
        assert [to_indices(row) for row in encoder.encode([*dates, None])] == [[9, 24], [9, 25], [0, 24], []]


@pytest.mark.parametrize("cls", [ScalarEncoder, PeriodicEncoder])
@pytest.mark.parametrize(("setting", "value"), [("active", 21), ("high", 0)])
def test_an_encoder_rejects_settings_that_became_invalid(cls, setting, value):
    encoder = cls(14, active=3, low=0, high=12)
    encoder.step()
    setattr(encoder, setting, value)
    for call in encoder.step, lambda: encoder.encode(0):
        with pytest.raises(ValueError, match="must exceed"):
            call()


def test_a_missing_score_does_not_corrupt_the_likelihood():
    detector = columns.AnomalyLikelihood(window=5, averaging=2, warm_up=0, sample=2)
    detector.u = np.nan
    with pytest.raises(ValueError, match="finite"):
        detector.step()
    detector.u = 0.25
    for _ in range(4):
        detector.step()
    assert detector.x == 0.5


def test_a_fractional_label_is_not_rounded():
    classifier = columns.NearestNeighbour(2)
    classifier.u, classifier.target = [1, 0], 1.5
    with pytest.raises(ValueError, match="must be an integer"):
        classifier.step()


def test_indices_may_be_a_set():
    assert to_indices(columns.dense({5, 1}, 8)) == [1, 5]
