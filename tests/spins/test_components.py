from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.spins import Hopfield, Ising, Spin, Spins, corrupt, overlap, random_patterns
from neurosim.spins.dynamics import POSITION, SWEEPS
from neurosim.testing import check_component
from tests.spins.reference import MEMORIES, compute_boltzmann_distance, make_memory, make_spin_glass

X = random_patterns(5, 70, rng=0)
CUES = corrupt(X[:2], 0.88, rng=0)


def make_scheduler(spins):
    net = ns.Network()
    net.add("spins", spins)
    return ns.Scheduler(net)


@pytest.mark.parametrize(
    "options", [{}, {"dynamics": "sync"}, {"dynamics": "metropolis", "temperature": [1, 0.5], "per_tick": "flip"}]
)
def test_spins_satisfy_the_component_contract(options):
    check_component(lambda: Spins(make_memory("hebb").store(X), CUES, rng=0, **options))


def test_a_single_spin_satisfies_the_component_contract():
    check_component(lambda: Spin(temperature=1.0, rng=0))


@given(st.integers(0, 2**32))
def test_single_flips_lower_the_energy_and_reach_the_same_state_as_sweeps(seed):
    model = Hopfield(70).store(random_patterns(12, 70, rng=seed))
    spins = Spins(model, CUES[0], per_tick="flip", rng=seed)
    trace = make_scheduler(spins).run(until="spins.finished", record=["spins.x", "spins.flipped"], record_initial=True)
    states, flipped = trace["spins.x"].values[:-1, 0], trace["spins.flipped"].values[1:-1, 0]
    assert np.array_equal(np.argwhere(np.diff(states, axis=0))[:, 1], flipped)
    assert (np.diff(model.energy(states)) < 0).all()
    assert np.array_equal(spins.x[0], model.recall(CUES[0], rng=seed).states)


@pytest.mark.parametrize("action", ["reset", "edit"])
def test_an_abandoned_sweep_is_not_drawn_again(action):
    spins, first_flips = Spins(make_memory("hebb").store(X), CUES[0], per_tick="flip", rng=0), set()
    sim = make_scheduler(spins)
    for _ in range(20):
        sim.step()
        first_flips.add(int(spins.flipped[0]))
        if action == "reset":
            spins.reset()
        else:
            spins.x[0] = CUES[0]
    assert len(first_flips) > 2


@pytest.mark.parametrize("options", [{}, {"dynamics": "sync"}, {"dynamics": "metropolis", "temperature": 0.7}])
def test_recording_does_not_change_the_result(options):
    cues = random_patterns(20, 70, rng=1)
    unrecorded, recorded = (
        make_memory("hebb").store(X).recall(cues, record=record, **options) for record in (False, True)
    )
    assert np.array_equal(unrecorded.states, recorded.states) and np.array_equal(unrecorded.steps, recorded.steps)
    assert np.array_equal(recorded.trace.energy[-1], unrecorded.energy)
    assert np.array_equal(recorded.trace.overlaps[[0, -1]], np.stack([cues, unrecorded.states]) @ X.T / 70)


def test_edits_between_steps_take_effect():
    model = Hopfield(70).store(X[:1])
    spins = Spins(model, X[0], rng=0)
    sim = make_scheduler(spins)
    sim.run(until="spins.finished")
    model.store(X[1:])
    spins.x[0] = CUES[1]
    sim.run(until="spins.finished")
    assert np.array_equal(spins.x[0], X[1]) and spins.overlaps.shape == (1, 5)
    assert spins.energy[0] == pytest.approx(model.energy(X[1]))
    spins.u = 5.0
    sim.step()
    assert (spins.x == 1).all()
    spins.reset()
    assert np.array_equal(spins.x[0], X[0])


@pytest.mark.parametrize(
    ("field", "value"),
    [("x", np.ones((2, 71))), ("x", np.zeros((2, 70))), ("u", np.ones(3)), ("flips", [0]), ("temperature", -1.0)],
)
def test_invalid_edits_are_rejected(field, value):
    spins = Spins(make_memory("hebb").store(X), CUES)
    sim = make_scheduler(spins)
    with pytest.raises(ns.NeurosimError, match=field):
        setattr(spins, field, value)
        sim.step()


def test_edited_counters_cause_no_out_of_bounds_access():
    spins = Spins(make_memory("hebb").store(X), CUES, rng=0)
    sim = make_scheduler(spins)
    spins.counters[:, POSITION], spins.counters[:, SWEEPS] = (-(10**9), 10**9), -(10**9)
    sim.run(until="spins.finished")
    assert np.array_equal(spins.x, X[:2])
    spins.energy_function.bias = np.zeros(10**6)
    with pytest.raises(ns.NeurosimError, match="shape"):
        sim.step()


def test_a_graph_of_single_spins_samples_the_same_distribution():
    model = Ising(*make_spin_glass(4, 0))
    sim = ns.Scheduler(model.network(np.ones(4), temperature=1.5, rng=0), order="random", rng=0)
    samples = sim.run(200_000, record="*.x", record_every=5)["*.x"].values[..., 0]
    assert compute_boltzmann_distance(samples, model.energy, 1.5) < 0.02


def test_a_graph_of_single_spins_at_zero_temperature_matches_recall():
    model, cue = Hopfield(70).store(X), corrupt(X[0], 0.85, rng=0)
    sim = ns.Scheduler(model.network(cue), order="random", rng=0)
    states = sim.run(10, record="*.x", record_initial=True)["*.x"].values[..., 0]
    assert (np.diff(model.energy(states)) <= 0).all()
    assert overlap(states[-1], model.recall(cue, rng=0).states) == 1


@pytest.mark.parametrize("name", MEMORIES)
def test_a_loaded_memory_continues_to_store_and_recall(name, tmp_path):
    model = make_memory(name).store(X[:3])
    ns.save(model, tmp_path / "memory.npz")
    a, b = (m.store(X[3:]).recall(CUES) for m in (model, ns.load(tmp_path / "memory.npz")))
    assert np.array_equal(a.states, b.states) and np.array_equal(a.energy, b.energy)


def build_checkpointed_scheduler():
    """The scheduler in format_1.npz: a `Spins` after five sweeps of a schedule, and a single `Spin`."""
    net = ns.Network()
    net.add(
        "spins", Spins(Hopfield(70).store(X), CUES, dynamics="metropolis", temperature=np.linspace(1, 0.4, 20), rng=0)
    )
    net.add("spin", Spin(temperature=1.0, rng=0))
    sim = ns.Scheduler(net)
    sim.run(5)
    return sim


def test_a_format_1_checkpoint_continues():
    sims = build_checkpointed_scheduler(), ns.load(Path(__file__).parent / "format_1.npz")
    expected, loaded = (sim.run(15, record=["spins.x", "spins.finished", "spin.x"]) for sim in sims)
    assert loaded.identical(expected) and loaded["spins.finished"].values[-2:, 0].tolist() == [False, True]


def test_returning_to_an_earlier_state_after_convergence_is_not_a_cycle():
    spins = Spins(Ising(np.zeros((2, 2))), [1, 1], dynamics="sync")
    sim = make_scheduler(spins)
    for field in -1, -1, 1:
        spins.u[:] = field
        sim.step()
    assert spins.x.tolist() == [[1, 1]] and not spins.cycling[0] and not spins.finished[0]


@pytest.mark.parametrize("options", [{}, {"dynamics": "sync"}, {"dynamics": "metropolis", "temperature": 0.7}])
def test_results_do_not_depend_on_the_thread_count(options):
    model, cues = make_memory("hebb").store(X), random_patterns(6000, 70, rng=1)
    with ns.threads(1):
        expected = model.recall(cues, steps=4, rng=0, **options)
    with ns.threads(3):
        result = model.recall(cues, steps=4, rng=0, **options)
        make_scheduler(spins := Spins(model, cues, hold=True, rng=0, **options)).run(4)
    for states, energy, steps in (result.states, result.energy, result.steps), (spins.x, spins.energy, spins.sweeps):
        assert np.array_equal(states, expected.states) and np.array_equal(steps, expected.steps)
        assert np.array_equal(energy, expected.energy)
    assert np.array_equal(spins.overlaps, result.states @ X.T / 70)


def test_sequential_single_flips_reach_the_same_state_as_sweeps():
    model, options = make_memory("hebb").store(X), {"temperature": [1.5] * 3, "order": "sequential", "rng": 0}
    spins = Spins(model, CUES[0], dynamics="metropolis", per_tick="flip", **options)
    sim, states = make_scheduler(spins), []
    while spins.sweeps[0] < 3:
        states.append(spins.x[0].copy())
        sim.step()
    assert len(states) > 30 and np.array_equal(states[-1], model.recall(CUES[0], "metropolis", **options).states)
