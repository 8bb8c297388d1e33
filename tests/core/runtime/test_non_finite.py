"""No run returns NaN or infinity: the error names the first tick, component and field."""

import numpy as np
import pytest

import neurosim as ns
from tests.components import Leaky, Relay, get_flat_values, make_network, make_scheduler


class FailsAtTick(ns.Component, fastmath=True):
    """Writes NaN to a hidden field at `failure_tick`, and infinity to its output `lag` ticks later."""

    x: ns.Output

    def __init__(self, failure_tick, lag, size=3, dtype=float):
        self.x, self.hidden = np.zeros(1), np.zeros((size, 2), dtype)
        self.failure_tick, self.lag, self.ticks, self.rng = failure_tick, lag, 0, np.random.default_rng(0)

    def step(self):
        self.ticks += 1
        self.x[0] = self.rng.random() if self.ticks < self.failure_tick + self.lag else np.inf
        if self.ticks == self.failure_tick:
            self.hidden[2, 1] = np.nan


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("lag", "size", "dtype"), [(5, 3, float), (5, 5000, np.float32), (10**6, 5000, float), (5, 3, complex)]
)
def test_a_hidden_field_is_detected_at_its_exact_tick(compiled, lag, size, dtype):
    net = make_network(before=Leaky(2), failing=FailsAtTick(700, lag, size, dtype), after=Relay())
    net.connect("failing.x", "after.u", delay=2)
    sim = ns.Scheduler(net, compiled=compiled)
    with pytest.raises(ns.NonFiniteError, match=r"failing\.hidden\[2, 1\] is .*nan.* at tick 700") as raised:
        sim.run(2000, record="after.x")
    error = raised.value
    assert (error.tick, error.component, error.field, error.index, sim.tick) == (700, "failing", "hidden", (2, 1), 700)
    assert get_flat_values(sim.partial_trace, "after.x") == [0, 0, *np.random.default_rng(0).random(698)]


def test_the_origin_is_named_before_the_components_that_it_propagates_to():
    net = make_network(last=Relay(), amplifier=Relay())
    net.connect("amplifier.x", "last.u")
    net.connect("amplifier.x", "amplifier.u", 1e100, delay=1)
    net["amplifier"].x[:] = 1
    sim = ns.Scheduler(net)
    with pytest.raises(FloatingPointError, match=r"^amplifier\.u\[0\] is inf at tick 4"):
        for _ in range(5):
            sim.step()


def test_a_nan_weight_is_named_before_anything_steps():
    net = make_network(a=Leaky(2), b=Leaky(2))
    net.connect("a.x", "b.u", np.eye(2), name="w")
    sim = ns.Scheduler(net)
    net["w"].weights[1, 0] = np.nan
    with pytest.raises(ns.NonFiniteError, match=r"w\.weights\[1, 0\] is nan at tick 0, before"):
        sim.run(5)
    net["w"].weights[1, 0] = 0
    sim.run(5)
    assert sim.tick == 5


class TransientNaN(FailsAtTick):
    def step(self):
        self.ticks += 1
        self.hidden[0, 0] = np.nan if self.ticks == self.failure_tick else 0.0


class Overflowing(ns.Component):
    """Its output is huge for one tick, and its accumulator overflows at another."""

    x: ns.Output

    def __init__(self, size, peak_tick, overflow_tick):
        self.x, self.total = np.zeros(size), np.zeros(5000)
        self.peak_tick, self.overflow_tick, self.tick = peak_tick, overflow_tick, 0

    def step(self):
        self.tick += 1
        self.x[:] = 1e300 * (self.tick == self.peak_tick)
        self.total[7] += np.inf if self.tick == self.overflow_tick else 1.0


def build_saturating_pair(size, delay=0, peak_tick=700, overflow_tick=0):
    """The input of `b` overflows for one tick, which its tanh hides."""
    net = make_network(a=Overflowing(size, peak_tick, overflow_tick), b=Leaky(size))
    net.connect("a", "b", 1e300, delay)
    return net


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: make_network(a=TransientNaN(700, 0, 1000)), (700, "a", "hidden")),
        (lambda: make_network(a=TransientNaN(700, 0, 20_000)), (700, "a", "hidden")),
        (lambda: build_saturating_pair(1), (700, "b", "u")),
        (lambda: build_saturating_pair(1, delay=2), (702, "b", "u")),
        (lambda: build_saturating_pair(3), (700, "b", "u")),
        (lambda: build_saturating_pair(3, overflow_tick=650), (650, "a", "total")),
    ],
)
@pytest.mark.parametrize("ticks_per_call", [None, 1, 7, 2000])
def test_where_a_run_raises_does_not_depend_on_how_it_is_split(build, expected, ticks_per_call):
    sim = ns.Scheduler(build())
    with pytest.raises(ns.NonFiniteError) as raised:
        while sim.tick < 2000:
            sim.run(ticks_per_call) if ticks_per_call else sim.step()
    assert (raised.value.tick, raised.value.component, raised.value.field) == expected
    assert sim.tick == expected[0]


@pytest.mark.parametrize("advance", [lambda sim: sim.run(5), ns.Scheduler.step, ns.Scheduler.step_stage])
def test_an_edited_nan_is_rejected_before_a_step_can_overwrite_it(advance):
    sim = make_scheduler(cell := TransientNaN(0, 0))
    sim.run(3)
    cell.hidden[0, 0] = np.nan
    with pytest.raises(ns.NonFiniteError, match=r"a\.hidden\[0, 0\] is nan at tick 3, before stepping"):
        advance(sim)
    cell.hidden[0, 0] = 0
    sim.step()
    assert sim.tick == cell.ticks == 4


def test_an_unchecked_field_may_hold_infinity():
    class WithUncheckedField(Leaky):
        best: ns.Unchecked

    cell = WithUncheckedField(1)
    cell.best = np.inf
    assert get_flat_values(make_scheduler(cell).run(1, record="a.best"), "a.best") == [np.inf]


def test_a_constant_is_checked_when_assigned_and_cannot_be_written():
    class Table(ns.Component):
        values: ns.Constant

        def __init__(self, values):
            self.values = values

        def step(self):
            self.values += 1.0

    with pytest.raises(ValueError, match=r"Table\.values\[1\] is nan"):
        Table([0, np.nan])
    with pytest.raises(ns.CompileError, match="read-only; a Constant"):
        make_scheduler(Table([0.0, 1.0]))


@pytest.mark.parametrize("size", [1, 3, 4, 7, 8, 9, 16, 21])
def test_every_element_of_an_array_is_scanned(size):
    sim = make_scheduler(cell := Relay(size))
    for index in range(size):
        cell.x[index] = np.inf
        with pytest.raises(ns.NonFiniteError, match=rf"a\.x\[{index}\] is inf"):
            sim.step()
        cell.x[index] = 0
    sim.step()
