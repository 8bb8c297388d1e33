import collections
import contextlib
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.columns import TemporalMemory, dense, random_sequences
from neurosim.columns.synapses import count_active_synapses
from tests.columns.reference import ReferenceMemory

EXPERIMENT = {
    "activation_threshold": 20,
    "matching_threshold": 20,
    "initial_permanence": 0.5,
    "connected_permanence": 0.6,
    "decrement": 0.02,
    "sample_size": 30,
}
PATTERN = {letter: np.arange(40 * i, 40 * i + 40) for i, letter in enumerate("ABCDXY")}


def to_index_set(bits):
    return set(np.flatnonzero(bits).tolist())


def present_sequence(tm, letters, learn=True):
    tm.reset()
    return [tm.compute(PATTERN[letter], learn=learn) for letter in letters]


def get_predicted_letters(tm):
    return "".join(letter for letter, pattern in PATTERN.items() if to_index_set(tm.predicted_columns) & set(pattern))


def train_memory(*sequences, passes=3, cells=8, **settings):
    tm = TemporalMemory(240, cells, rng=0, **EXPERIMENT, **settings)
    for letters in sequences * passes:
        present_sequence(tm, letters)
    return tm


def get_segments(tm):
    return {segment.id: segment for cell in range(len(tm.active_cells)) for segment in tm.cell(cell).segments}


def assert_invariants(tm, segments):
    dendrites = tm.dendrites
    used_slots = np.flatnonzero(dendrites.cell[: dendrites.slot_count] >= 0)
    assert sorted(dendrites.segment_id[used_slots]) == sorted(segments)
    assert tm.segment_count == len(segments)
    forward = [(source, slot) for slot in used_slots for source in dendrites.synapses.get_row(slot)[::2]]
    backward = [(cell, slot) for cell in range(len(tm.active_cells)) for slot in dendrites.targets.get_row(cell)]
    assert sorted(forward) == sorted(backward)
    assert len(set(forward)) == len(forward) == tm.synapse_count
    assert dendrites.segment_counts.max() <= dendrites.max_segments
    assert dendrites.slot_count <= len(tm.active_cells) * dendrites.max_segments
    for segment in segments.values():
        assert 0 < len(segment.synapses) <= dendrites.max_synapses
        assert all(0 < value <= 1 for value in segment.synapses.values())
    for ragged_array in dendrites.synapses, dendrites.targets:
        used_indices = [
            index
            for start, capacity in zip(ragged_array.start, ragged_array.capacity, strict=True)
            if capacity
            for index in range(start, start + capacity)
        ]
        assert len(set(used_indices)) == len(used_indices)
        assert (ragged_array.length <= ragged_array.capacity).all()


def compare_with_reference(seed, cells, counts, hundredths, steps):
    rng, reference = np.random.default_rng(seed), ReferenceMemory(cells, **counts, **hundredths)
    tm = TemporalMemory(10, cells, rng=seed, **counts, **{name: n / 100 for name, n in hundredths.items()})
    alphabet = [set(rng.choice(10, rng.integers(6), replace=False).tolist()) for _ in range(6)]
    for _ in range(steps):
        if rng.random() < 0.05:
            tm.reset(), reference.reset()
        if rng.random() < 0.03:
            reference.connected_permanence = int(rng.integers(100))
            tm.connected_permanence = reference.connected_permanence / 100
        columns, learn = alphabet[rng.integers(6)] ^ to_index_set(rng.random(10) < 0.05), bool(rng.random() < 0.9)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            anomaly = tm.compute(list(columns), learn=learn)
        actual = get_segments(tm)
        reference.step(columns, learn, actual, to_index_set(tm.winner_cells))
        assert (to_index_set(tm.active_cells), to_index_set(tm.winner_cells)) == (reference.active, reference.winners)
        assert to_index_set(tm.predicted_active_cells) == reference.predicted
        assert to_index_set(tm.bursting_columns) == reference.bursting
        assert to_index_set(tm.predictive_cells) == {segment.cell for segment in reference.active_segments}
        assert to_index_set(tm.predicted_columns) == {segment.cell // cells for segment in reference.active_segments}
        assert anomaly == len(reference.bursting) / max(len(columns), 1)
        expected = {s.id: (s.cell, {source: n / 100 for source, n in s.synapses.items()}) for s in reference.segments}
        assert {s.id: (s.cell, s.synapses) for s in actual.values()} == expected
        assert {s.id for s in actual.values() if s.matching} == {s.id for s in reference.matching}
        assert {s.id for s in actual.values() if s.active} == {s.id for s in reference.active_segments}
    assert_invariants(tm, actual)
    return reference.events


@given(st.integers(0, 2**32), st.integers(1, 3), st.data())
def test_the_memory_matches_the_reference(seed, cells, data):
    activation = data.draw(st.integers(1, 3))
    ranges = {
        "activation_threshold": (activation, activation),
        "matching_threshold": (1, activation),
        "sample_size": (activation, 5),
        "max_segments": (1, 4),
        "max_synapses": (activation, 7),
    }
    counts = {name: data.draw(st.integers(*bounds), label=name) for name, bounds in ranges.items()}
    hundredths = {
        name: data.draw(st.sampled_from([0, 5, 10, 30, 60]), label=name)
        for name in ("increment", "decrement", "punishment")
    }
    hundredths |= {
        name: data.draw(st.sampled_from([10, 21, 50, 100]), label=name)
        for name in ("initial_permanence", "connected_permanence")
    }
    compare_with_reference(seed, cells, counts, hundredths, 80)


def test_eviction_and_deletion_match_the_reference():
    counts = {
        "activation_threshold": 2,
        "matching_threshold": 2,
        "sample_size": 3,
        "max_segments": 2,
        "max_synapses": 4,
    }
    hundredths = {
        "increment": 10,
        "decrement": 15,
        "punishment": 20,
        "initial_permanence": 30,
        "connected_permanence": 40,
    }
    assert compare_with_reference(1, 2, counts, hundredths, 600) == {
        "synapse deleted",
        "synapse evicted",
        "segment deleted",
        "segment evicted",
    }


def test_two_passes_connect_exactly_and_only_the_first_step_bursts():
    assert present_sequence(train_memory("ABCD", passes=1), "ABCD", learn=False) == [1, 1, 1, 1]
    assert present_sequence(tm := train_memory("ABCD", passes=2), "ABCD", learn=False) == [1, 0, 0, 0]
    assert tm.active_count == tm.active_cells.sum() == 40


@pytest.mark.parametrize(("punishment", "after_abc"), [(0, "DY"), (0.02, "D")])
def test_context_is_kept_through_a_shared_subsequence(punishment, after_abc):
    tm = train_memory("ABCD", "XBCY", passes=30, punishment=punishment)
    present_sequence(tm, "XBC", learn=False)
    assert get_predicted_letters(tm) == "Y"
    present_sequence(tm, "ABC", learn=False)
    assert get_predicted_letters(tm) == after_abc


def test_a_loop_without_resets_bursts_occasionally_in_bounded_memory():
    net = ns.Network()
    tm = net.add("tm", TemporalMemory(120, 32, max_segments=2, rng=0, **EXPERIMENT))
    sim, inputs = ns.Scheduler(net), {"tm.active_columns": dense([PATTERN[c] for c in "ABC" * 2000], 120)}
    assert 0 < sim.run(inputs=inputs, record="tm.anomaly")["tm.anomaly"][500:600].mean() < 0.1
    sizes = len(tm.dendrites.cell), len(tm.dendrites.synapses.items), len(tm.dendrites.targets.items)
    sim.run(inputs=inputs)
    assert sizes == (len(tm.dendrites.cell), len(tm.dendrites.synapses.items), len(tm.dendrites.targets.items))


def test_winners_and_sources_are_drawn_uniformly():
    winners, sources = collections.Counter(), collections.Counter()
    for seed in range(200):
        tm = TemporalMemory(5, 4, activation_threshold=1, matching_threshold=1, sample_size=1, rng=seed)
        tm.compute([0, 1, 2, 3]), tm.compute([4])
        ((source, winner),) = tm.to_networkx(connected_only=False).edges()
        winners[winner] += 1
        sources[source // 4] += 1
    assert all(len(counts) == 4 and min(counts.values()) > 30 for counts in (winners, sources))


def test_direct_steps_equal_a_run_through_several_growths():
    patterns = dense(random_sequences(1, 300, rng=0)[0], 2048)[np.arange(900) % 300]
    net, direct, scores = ns.Network(), TemporalMemory(2048, 4, rng=1, **EXPERIMENT), []
    scheduled = net.add("tm", TemporalMemory(2048, 4, rng=1, **EXPERIMENT))
    resets = np.arange(900) % 10 == 0
    trace = ns.Scheduler(net).run(inputs={"tm.active_columns": patterns, "tm.reset": resets}, record="tm.anomaly")
    for pattern, reset in zip(patterns, resets, strict=True):
        if reset:
            direct.reset()
        direct.active_columns = pattern
        direct.step()
        scores.append(direct.anomaly)
    assert scores == trace["tm.anomaly"].values.tolist()
    assert scores[600:] == resets[600:].tolist()
    assert direct.synapse_count == scheduled.synapse_count == 270 * 40 * 30
    assert (direct.winner_cells == scheduled.winner_cells).all()


def test_a_segment_may_have_more_than_255_inputs():
    tm = TemporalMemory(600, 1, activation_threshold=290, sample_size=300, max_synapses=300, initial_permanence=0.5)
    scores = [tm.compute(np.arange(300) + 300 * (i % 2)) for i in range(4)]
    assert scores == [1, 1, 1, 0]


def test_a_memory_saved_within_a_sequence_continues_identically(tmp_path):
    present_sequence(tm := train_memory("ABCD", passes=2), "AB")
    ns.save(tm, tmp_path / "tm.npz")
    loaded = ns.load(tmp_path / "tm.npz")
    assert [loaded.compute(PATTERN[c]) for c in "CXY"] == [tm.compute(PATTERN[c]) for c in "CXY"] == [0, 1, 1]
    assert get_segments(loaded) == get_segments(tm)


def test_too_few_bits_warn_once_and_an_empty_pattern_has_zero_anomaly():
    net = ns.Network()
    tm = net.add("tm", TemporalMemory(100, 4))
    assert tm.compute([]) == 0
    with pytest.warns(UserWarning, match="4 active columns.* 13, so nothing can be learned") as caught:
        ns.Scheduler(net).run(inputs={"tm.active_columns": dense([[1, 2, 3, 4]] * 5, 100)})
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="nothing can be learned"):
        TemporalMemory(100, 4).compute([1, 2, 3, 4])


def test_a_prediction_is_explained_and_the_connections_are_exported():
    present_sequence(tm := train_memory("ABC"), "AB", learn=False)
    (cell,) = [cell for cell in tm.column(80) if cell.predictive]
    (segment,) = (explanation := tm.explain(cell.index)).segments
    assert len(segment.connected_sources) == 30
    assert set(segment.connected_sources) <= to_index_set(tm.active_cells)
    assert "is predictive" in str(explanation)
    assert "30 connected synapses from active cells and needs 20" in str(explanation)
    assert "not predictive: it has no segments" in str(tm.explain(0))
    graph = tm.to_networkx()
    assert graph.number_of_edges() == 2 * 40 * 30
    assert {source: data["permanence"] for source, _, data in graph.in_edges(cell.index, data=True)} == segment.synapses
    assert graph.nodes[cell.index] == {"column": 80}
    present_sequence(barely_trained := train_memory("AB", passes=1), "A", learn=False)
    assert barely_trained.to_networkx().number_of_edges() == 0
    assert any(
        "30 more from active cells are too weak" in str(barely_trained.explain(c.index))
        for c in barely_trained.column(40)
    )


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda tm: tm.compute([3, 3]), "index 3 twice"),
        (lambda tm: tm.compute([-1]), "from 0 to 49"),
        (lambda tm: tm.compute([50]), "from 0 to 49"),
        (lambda tm: tm.compute([1.5]), "1.5"),
        (lambda tm: setattr(tm, "active_columns", [3, 17]), "makes one from indices"),
        (lambda tm: setattr(tm, "active_columns", np.full(50, 0.5)), "0.5"),
        (lambda tm: setattr(tm, "increment", 2), "increment"),
        (lambda tm: setattr(tm, "decrement", 1e-6), "steps of 0.00005"),
        (lambda tm: tm.column(50), "no column 50"),
        (lambda tm: TemporalMemory(50, sample_size=5), "activation_threshold must not exceed sample_size"),
        (lambda tm: TemporalMemory(50, matching_threshold=14), "must not exceed"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(invalid_call, message):
    with pytest.raises(ns.NeurosimError, match=message):
        invalid_call(TemporalMemory(50, 2))


@pytest.mark.parametrize("value", [-(2**20), 2**20])
@pytest.mark.parametrize(
    "path", ["targets.items", "targets.start", "targets.length", "synapses.items", "synapses.start"]
)
def test_a_corrupted_index_causes_no_out_of_bounds_access(path, value):
    """A fault here would most likely crash the process."""
    tm, other_memory = train_memory("ABC"), train_memory("ABC")
    ragged_array, field = path.split(".")
    getattr(getattr(tm.dendrites, ragged_array), field)[:] = value
    with contextlib.suppress(IndexError, ns.NeurosimError):
        present_sequence(tm, "ABC", learn=False)
        present_sequence(tm, "ABCXA")
    assert present_sequence(other_memory, "ABC") == [1, 0, 0]


@pytest.mark.parametrize("indices", [[0, 0], [0, 240], [PATTERN["B"]] * 2])
def test_a_rejected_pattern_leaves_the_state_unchanged(indices):
    present_sequence(tm := train_memory("ABC"), "A")
    with pytest.raises(ns.NeurosimError):
        tm.compute(indices, learn=False)
    assert (tm.learning, to_index_set(tm.active_columns), get_predicted_letters(tm)) == (True, set(PATTERN["A"]), "B")


def test_long_segments_match_the_reference():
    """More synapses than a vector holds."""
    counts = {"activation_threshold": 3, "matching_threshold": 2, "sample_size": 12, "max_segments": 2}
    hundredths = {"increment": 30, "decrement": 2, "punishment": 1, "initial_permanence": 40}
    assert compare_with_reference(2, 3, {**counts, "max_synapses": 30}, {**hundredths, "connected_permanence": 50}, 300)


def test_a_setting_is_converted_to_its_declared_type():
    tm = TemporalMemory(50, 2, punishment=0, sample_size=20.0)
    assert (type(tm.punishment), type(tm.sample_size)) == (float, int)


def test_synapse_counts_do_not_depend_on_the_thread_count():
    rng = np.random.default_rng(0)
    items, length = rng.integers(50_000, size=2**20, dtype=np.int32), rng.integers(900, 1024, 1024, np.int32)
    start, cells = 1024 * np.arange(1024), np.arange(0, 1024, 2, dtype=np.int32)
    expected = np.bincount(np.concatenate([items[start[c] :][: length[c]] for c in cells]), minlength=50_000)
    for threads in 1, 2, 3:
        with ns.threads(threads):
            count_active_synapses(items, start, length, cells, counts := np.ones(50_000, np.uint8))
        assert (counts == expected).all()
