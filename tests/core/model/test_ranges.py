from __future__ import annotations

from typing import Annotated

import numpy as np
import pytest
import scipy.sparse

import neurosim as ns
from neurosim.cells import Function, LIFCells, RateCells, STDPSynapses
from neurosim.columns import SpatialPooler, TemporalMemory
from neurosim.spins import Hopfield, Spin, Spins
from tests.components import make_network, make_scheduler


class Decay(ns.Component):
    drive: Annotated[ns.Input, ns.Range(-1, 1)]
    x: ns.Output
    tau: ns.Positive
    retention: ns.Fraction

    def __init__(self, tau=2.0, retention=0.5):
        self.drive, self.x, self.tau, self.retention = np.zeros(2), np.ones(2), tau, retention

    def step(self):
        self.x += self.drive - self.x / self.tau
        self.retention -= 1.0


@pytest.mark.parametrize(
    "invalid_value", [0, -1.0, np.nan, np.inf, [1.0, -1.0], np.array([1.0, np.nan]), np.float32(-2)]
)
def test_a_value_out_of_range_is_rejected_on_construction_and_on_assignment(invalid_value):
    with pytest.raises(ns.NeurosimError, match=r"Decay.tau must be a finite number in \(0"):
        Decay(tau=invalid_value)
    decay = Decay()
    with pytest.raises(ValueError, match=r"Decay\.tau"):
        decay.tau = invalid_value
    assert decay.tau == 2


def test_a_non_numeric_value_is_rejected():
    with pytest.raises(TypeError, match=r"Decay\.retention must be a number, not 'half'"):
        Decay(retention="half")


def test_a_field_can_have_a_role_and_a_range():
    net = ns.Network()
    decay = net.add("decay", Decay(tau=[1.0, 2.0]))
    net.connect("decay", "decay", 0.5, delay=1)
    with pytest.raises(ValueError, match=r"Decay\.drive"):
        decay.drive = 3
    ns.Scheduler(net).step()
    assert decay.x.tolist() == [0.5, 1.0]


class AnnotationForms(ns.Component):
    MAXIMUM = 3
    optional: ns.Positive | None
    bounded: Annotated[float, ns.Range(0, MAXIMUM)]
    quoted: "ns.Fraction"  # noqa: UP037
    weights: Annotated[ns.Constant, ns.Range(0)]


@pytest.mark.parametrize(
    ("name", "valid_value", "invalid_value"),
    [
        ("optional", None, 0),
        ("bounded", 3, 4),
        ("quoted", 1, 2),
        ("weights", scipy.sparse.eye_array(2), -scipy.sparse.eye_array(2)),
    ],
)
def test_a_range_applies_in_every_form_of_annotation(name, valid_value, invalid_value):
    setattr(AnnotationForms(), name, valid_value)
    with pytest.raises(ValueError, match=f"AnnotationForms.{name} must be a finite number"):
        setattr(AnnotationForms(), name, invalid_value)


def test_a_range_that_cannot_be_evaluated_is_an_error_and_not_ignored():
    maximum = 3
    with pytest.raises(TypeError, match="name 'maximum' is not defined"):

        class Local(ns.Component):
            gain: Annotated[float, ns.Range(0, maximum)]


class Ramp(ns.Component):
    """Lowers `level`, in place, and raises `floor`, by assignment."""

    level: ns.Positive
    floor: Annotated[float, ns.Range(high="ceiling", below=True)]

    def __init__(self, level=100.0, ceiling=100.0):
        self.level, self.floor, self.ceiling, self.step_count = np.array([100.0, level]), 0.0, ceiling, 0

    def step(self):
        self.level -= 1.0
        self.floor += 1.0
        self.step_count += 1


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("ticks_per_run", [1, 2, 1000])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"level": 3.0}, r"at tick 3, a\.level\[1\] is 0\.0, but must be a finite number in \(0, inf\]"),
        ({"ceiling": 3.0}, r"at tick 3, a\.floor must be below ceiling, but floor is 3\.0 and ceiling is 3\.0"),
    ],
)
def test_a_value_that_a_step_puts_out_of_range_stops_the_next_tick(compiled, ticks_per_run, settings, message):
    sim = ns.Scheduler(make_network(a=(ramp := Ramp(**settings))), compiled=compiled)
    with pytest.raises(ns.NeurosimError, match=message):
        for _ in range(4):
            sim.run(ticks_per_run)
    assert sim.tick == ramp.step_count == 3
    ramp.level, ramp.ceiling = 50.0, 50.0
    sim.step()
    assert sim.tick == ramp.step_count == 4


def subtract_from_rate(cells):
    with pytest.raises(ns.NeurosimError, match="rate"):
        cells.rate -= 1


def make_element_edit(name, value):
    return lambda component: getattr(component, name).__setitem__(-1, value)


def make_field_edit(name, value):
    return lambda component: setattr(component, name, value)


EDITS = {
    "augmented": (lambda: RateCells(2, rate=[0.1, 0.2]), subtract_from_rate, r"a\.rate\[0\] is -0\.9"),
    "element": (lambda: RateCells(2, rate=[0.1, 0.2]), make_element_edit("rate", -0.5), r"a\.rate\[1\] is -0\.5"),
    "v_reset": (LIFCells, make_field_edit("v_reset", 25.0), "v_reset is 25.0 and threshold is 20.0"),
    "threshold": (
        lambda: LIFCells(2, threshold=[20, 20]),
        make_element_edit("threshold", 5),
        r"threshold\[1\] is 5\.0",
    ),
    "w_min": (lambda: STDPSynapses([[0.5]]), make_field_edit("w_min", 2.0), "w_min must not exceed w_max"),
    "matching": (lambda: TemporalMemory(16, 2), make_field_edit("matching_threshold", 14), "matching_threshold is 14"),
    "winners": (
        lambda: SpatialPooler(8, 8, winners=2, rng=0),
        make_field_edit("winners", 9),
        r"winners is 9.*\[1, 8\]",
    ),
}


@pytest.mark.parametrize("advance", [ns.Scheduler.step, ns.Scheduler.step_stage, lambda sim: sim.run(5)])
@pytest.mark.parametrize("is_mid_tick", [False, True])
@pytest.mark.parametrize("case", EDITS)
def test_no_stage_runs_after_an_invalid_edit_or_after_restoring_its_snapshot(case, is_mid_tick, advance):
    create_component, edit, message = EDITS[case]
    sim = make_scheduler(component := create_component())
    sim.run(3)
    if is_mid_tick:
        sim.step_stage()
    valid_snapshot, stage = sim.snapshot(), sim.next_stage
    edit(component)
    invalid_snapshot = sim.snapshot()
    for _ in range(2):
        with pytest.raises(ns.NeurosimError, match=message):
            advance(sim)
        assert (sim.tick, sim.next_stage) == (3, stage)
        sim.restore(valid_snapshot)
        sim.run(2)
        sim.restore(invalid_snapshot)


@pytest.mark.parametrize("case", ["element", "v_reset", "matching", "winners"])
def test_a_compiled_method_outside_a_scheduler_checks_the_fields_too(case):
    create_component, edit, _ = EDITS[case]
    component = create_component()
    step = component.step if isinstance(component, TemporalMemory | SpatialPooler) else ns.compiled(component.step)
    step()
    edit(component)
    with pytest.raises(ns.NeurosimError, match=rf"{type(component).__name__}\.\w+.* must"):
        step()


def test_a_checkpoint_with_an_invalid_value_loads_and_runs_once_it_is_corrected(tmp_path):
    sim = make_scheduler(cells := RateCells(2, rate=[0.1, 0.2]))
    cells.rate[0] = 7
    sim.save(tmp_path / "run.npz")
    loaded = ns.load(tmp_path / "run.npz")
    with pytest.raises(ns.NeurosimError, match=r"a\.rate\[0\] is 7"):
        loaded.step()
    loaded.network["a"].rate = 0.5
    loaded.step()
    assert loaded.tick == 1


def test_the_debugger_undoes_an_edit_that_violates_a_named_bound():
    debugger = ns.Debugger(make_scheduler(cells := LIFCells()))
    with pytest.raises(ns.NeurosimError, match="below threshold"):
        debugger["a.v_reset"] = 30.0
    assert cells.v_reset == 10


def test_an_edit_by_a_python_component_stops_the_next_tick():
    cells = RateCells(2, rate=[0.1, 0.2])

    def lower_rate(u):
        cells.rate[0] -= 0.04
        return u

    sim = ns.Scheduler(make_network(a=cells, b=Function(lower_rate)))
    with pytest.raises(ns.NeurosimError, match=r"at tick 3, a\.rate\[0\]"):
        sim.run(10)


class Decrement(ns.Component):
    def __init__(self):
        self.targets = ns.Fields("a.rate")

    def step(self):
        self.targets[0][0] -= 0.04


def test_a_field_that_another_component_writes_is_checked_in_every_tick():
    with pytest.raises(ns.NeurosimError, match=r"at tick 3, a\.rate is -0\.0"):
        ns.Scheduler(make_network(a=RateCells(rate=0.1), b=Decrement())).run(100)


def test_an_input_out_of_range_never_reaches_the_step():
    sim = make_scheduler(decay := Decay())
    with pytest.raises(ns.NeurosimError, match=r"a\.drive\[1\] is 3\.0"):
        sim.run(inputs={"a.drive": [[0, 3]]})
    assert decay.x.tolist() == [1, 1]


class Float32Gain(ns.Component):
    gain: Annotated[float, ns.Range(0, 0.1)]

    def __init__(self):
        self.gain = np.zeros(2, np.float32)


def test_a_bound_is_still_valid_after_rounding_to_float32():
    sim = make_scheduler(component := Float32Gain())
    component.gain = 0.1
    sim.step()
    component.gain[0] = np.nextafter(component.gain[0], 1)
    with pytest.raises(ns.NeurosimError, match=r"a\.gain\[0\]"):
        sim.step()


def test_a_bound_must_name_a_field_of_a_compatible_shape():
    class UnknownBound(Ramp):
        floor: Annotated[float, ns.Range(high="cieling")]

    with pytest.raises(ns.NeurosimError, match="names 'cieling'"):
        UnknownBound()
    sim = make_scheduler(ramp := Ramp())
    ramp.floor, ramp.ceiling = np.zeros(2), np.ones(3)
    with pytest.raises(ns.NeurosimError, match="must have the same shape"):
        sim.step()


def test_a_plastic_weight_outside_its_bounds_is_never_delivered():
    sim = make_scheduler(synapses := STDPSynapses([[0.5]]))
    synapses.weights[0], synapses.pre = 5, 1
    with pytest.raises(ns.NeurosimError, match=r"outside \[w_min, w_max\]"):
        sim.step()
    synapses.weights[0] = 0.25
    sim.step()
    assert (synapses.x[0], synapses.now) == (0.25, 1)


def test_assignments_to_spins_are_validated_as_in_their_constructors():
    spins = Spins(Hopfield(4), np.ones(4), dynamics="metropolis", temperature=[2, 1], rng=0)
    for name, value in ("schedule", [1.0, -1.0]), ("per_tick", 0.5):
        with pytest.raises(ns.NeurosimError, match=name):
            setattr(spins, name, value)
    sim = make_scheduler(spin := Spin(rng=0))
    spin.x[0] = 0
    with pytest.raises(ns.NeurosimError, match=r"Spin\.x must be"):
        sim.step()
