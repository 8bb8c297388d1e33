"""Object-oriented code in a step gives the same result compiled and interpreted."""

import abc
import contextlib
import copy
import dataclasses
import enum
import math

import numba
import numpy as np
import pytest
import scipy.sparse

import neurosim as ns
from tests.components import Leaky, make_scheduler


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


@dataclasses.dataclass(frozen=True)
class Settings:
    gain: float = 1.5
    kind: str = "soft"


DEFAULTS = Settings(0.25)
TABLE = np.arange(4.0)


def apply_tanh(u, gain=1.0):
    return np.tanh(gain * u)


@numba.njit
def halve_in_numba(u):
    return u * 0.5


@ns.elementwise
def softsign(h):
    return h / (1 + abs(h))


class DrivenCell(Leaky):
    scale = 2.0
    shadowed = 1.0

    def __init__(self):
        super().__init__(4)
        self.u = np.linspace(-1, 1, 4)
        self.ticks, self.shadowed = 0, 3.0

    @property
    def size(self):
        return len(self.x)

    @staticmethod
    def halve_value(value):
        return value / 2

    def compute_drive(self, gain=1.0):
        return apply_tanh(self.u, gain=gain) + halve_in_numba(self.u) + softsign(self.u * TABLE)

    def step(self):
        self.x += self.rate * (self.compute_drive() * self.scale * self.shadowed / self.size - self.x)
        self.x[0] += self.halve_value(math.tanh(self.u[0])) * DEFAULTS.gain * DrivenCell.scale
        self.ticks += 1


class NoisyCell(DrivenCell, abc.ABC):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def compute_drive(self, gain=1.0):
        return super().compute_drive(gain=2 * gain) + self.rng.normal(0, 1, 4) * self.rng.integers(1, 5)

    def step(self):
        super().step()
        Leaky.step(self)
        self.rate *= 0.99


class OptionsCell(ns.Component):
    x: ns.Output

    def __init__(self, bias, mode, function):
        self.inner, self.x = NoisyCell(), np.zeros(4)
        self.bias, self.mode, self.function, self.settings, self.pair = bias, mode, function, Settings(), (2, 0.5)
        self.inner.style = "linear"
        self.notes = ["never read by step"]

    def step(self):
        self.inner.step()
        self.x[:] = self.function(self.inner.x) + (0.0 if self.bias is None else self.bias)
        if self.mode is Mode.SLOW and self.inner.style in ("linear", "quadratic"):
            self.inner.rate = 0.05 * self.mode.value
        elif self.settings.kind != "soft":
            self.x[:] = {"this branch is never typed": object}
        self.x *= self.settings.gain * self.pair[1]


class SparseCell(ns.Component):
    x: ns.Output

    def __init__(self):
        self.W = scipy.sparse.random_array((5, 3), density=0.6, format="coo", rng=0)
        self.v, self.x, self.batch = np.arange(3.0), np.zeros(5), np.ones((3, 2))

    def step(self):
        self.x[:] = self.W @ self.v + (self.W @ self.batch)[:, 1] * self.W.shape[1]
        self.v[:] = np.tanh(self.W.T @ self.x + self.x @ self.W)
        self.W.data[:] *= 0.9


class PrangeCell(ns.Component, checked=False):
    x: ns.Output

    def __init__(self):
        self.x, self.W, self.gain = np.ones((6, 3)), np.eye(3) * 0.5, 2.0

    def step(self):
        self.x[:] = self.x @ self.W
        total = 0.0
        for i in numba.prange(len(self.x)):
            self.x[i] += self.gain * np.tanh(self.x[i]) + i
            total += self.x[i, 0]
        self.gain = 1 / total


class ScalarCell(ns.Component):
    u: ns.Input = 0.5
    x: ns.Output = 0.0

    def step(self):
        self.x += sum([self.u * k for k in range(3)])


@pytest.mark.parametrize(
    "make_component",
    [
        DrivenCell,
        NoisyCell,
        lambda: OptionsCell(None, Mode.SLOW, np.sin),
        lambda: OptionsCell(np.ones(4), Mode.FAST, apply_tanh),
        SparseCell,
        PrangeCell,
        ScalarCell,
    ],
)
def test_compiled_steps_match_direct_calls(make_component):
    component = make_component()
    reference = copy.deepcopy(component)
    make_scheduler(component).run(7)
    for _ in range(7):
        reference.step()
    assert np.any(reference.x)
    np.testing.assert_allclose(component.x, reference.x, rtol=1e-12)


def test_a_method_can_be_called_compiled_from_python():
    component = DrivenCell()
    compute_drive = ns.compiled(component.compute_drive)
    np.testing.assert_allclose(compute_drive(gain=3.0), component.compute_drive(3.0))
    component.u = np.ones(4)
    np.testing.assert_allclose(compute_drive(), component.compute_drive())


def test_a_compiled_method_prepares_its_component_only_after_a_change_of_shape(monkeypatch):
    component, sizes = DrivenCell(), []
    monkeypatch.setattr(DrivenCell, "prepare", lambda self: sizes.append(len(self.x)))
    first = len(component.x)
    ns.compiled(component.compute_drive)()
    ns.compiled(component.compute_drive)()
    component.x = np.zeros(first + 1)
    with contextlib.suppress(ValueError):
        ns.compiled(component.compute_drive)()
    assert sizes == [first, first + 1]


def test_unread_options_cause_no_compilation():
    net = ns.Network()
    for i in range(20):
        net.add(f"n{i}", Leaky(2)).title = f"cell number {i}"
    make_scheduler(Leaky(2)).step()
    sim = ns.Scheduler(net)
    addresses = [address for address in sim.engine.get_table().rows[:, 0] if address]  # An interpreted row has 0.
    assert len(addresses) == 20
    assert len(set(addresses)) == 1


def make_component_with_step(step, **fields):
    def __init__(self):
        self.x, self.count = np.zeros(3), 0
        for name, value in fields.items():
            setattr(self, name, value)

    return type("Mine", (ns.Component,), {"__init__": __init__, "step": step})()


def use_unsupported_argument(self):
    self.x[0] = np.sum(self.x, where=self.x > 0)


def call_unsupported_function(values):
    return np.fft.fftshift(values)


def call_uncompilable_function(self):
    self.x[:] = call_unsupported_function(self.x)


def append_to_list(self):
    self.log.append(1)


def read_misspelt_field(self):
    self.x += self.cuont


def draw_from_global_generator(self):
    self.x += np.random.random()  # noqa: NPY002


def import_module(self):
    import json  # noqa: F401


def create_field(self):
    self.later = 1.0


@pytest.mark.parametrize(
    ("step", "reason", "line"),
    [
        (use_unsupported_argument, "np.sum(1-D float64 array, where=1-D bool array)", "np.sum"),
        (call_uncompilable_function, "fft", "return np.fft.fftshift(values)"),
        (append_to_list, "Mine.log is of type list", "self.log.append(1)"),
        (read_misspelt_field, "Did you mean 'count'", "self.cuont"),
        (draw_from_global_generator, "global random generator", "np.random.random()"),
        (import_module, "import inside a function", "import json"),
        (create_field, "later", "self.later = 1.0"),
    ],
)
def test_compile_error_has_the_reason_the_line_and_a_hint(step, reason, line):
    with pytest.raises(ns.CompileError) as caught:
        make_scheduler(make_component_with_step(step, log=[]))
    first, location, source, hint = str(caught.value).splitlines()
    assert "Mine.step" in first
    assert reason in first
    assert __file__ in location
    assert line in source
    assert "compiled=False" in hint


@pytest.mark.parametrize(("step", "reason"), [(lambda self: 1, "must not return"), (lambda self, u: None, "only self")])
def test_a_step_takes_and_returns_nothing(step, reason):
    with pytest.raises(ns.CompileError, match=reason):
        make_scheduler(make_component_with_step(step))


class AssignmentExpressions(ns.Component):
    x: ns.Output

    def __init__(self):
        self.x, self.n = np.zeros((3, 6)), 2

    def step(self):
        for c in range(3):
            row = self.x[c]
            if (e := c + 1) == self.n:
                row[0] = e
            row[1] = (e := 2 * c) + (e := 3 * c + 1) * e
            row[2] = 0 < (f := c - 1) < 2
            row[3] = (g := c * f) or g - 5
            row[(h := c // 3 + 4)] = max(k := abs(f), 0) + k
            row[h] += h - 4
            while (c := c - 1) >= 0:
                row[5] += c + 1


@pytest.mark.parametrize("compiled", [True, False])
def test_assignment_expressions(compiled):
    net = ns.Network()
    component = net.add("w", AssignmentExpressions())
    ns.Scheduler(net, compiled=compiled).step()
    assert component.x.tolist() == [[0, 1, 0, -5, 2, 0], [2, 18, 0, -5, 0, 1], [0, 53, 1, 2, 2, 3]]


def test_calls_from_python_get_the_same_short_error():
    for call in (
        ns.compiled(make_component_with_step(call_uncompilable_function).step),
        lambda: ns.kernel(call_unsupported_function)(np.ones(2)),
    ):
        with pytest.raises(ns.CompileError, match=r"can't be compiled: .*fft.*\n.*\n +return np\.fft"):
            call()


def test_super_starts_after_its_class_argument():
    class First(ns.Component):
        @property
        def depth(self):
            return 1

        def compute_digits(self, base):
            return 1

    class Second(First):
        def compute_digits(self, base):
            return base * super().compute_digits(base) + 2 * super().depth

    class Third(Second):
        def compute_digits(self, base):
            return super(Second, self).compute_digits(base if base else 2), super(Third, self).compute_digits(base)  # noqa: UP008

    assert ns.compiled(Third().compute_digits)(10) == Third().compute_digits(10) == (1, 12)
