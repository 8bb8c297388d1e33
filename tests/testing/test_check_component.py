"""Valid components pass, and each broken one fails the law that it breaks."""

import itertools
import random

import numba
import numpy as np
import pytest

import neurosim as ns
from neurosim import cells
from neurosim.cells import ConstantSource
from neurosim.testing import BrokenLaw, check_component
from tests.components import Leaky, make_network
from tests.core.link.test_learning import Descent, Gain


class PythonLeaky(Leaky, compiled=False):
    pass


class GlobalNumpy(PythonLeaky):
    def step(self):
        self.x += np.random.normal()  # noqa: NPY002


class GlobalRandom(PythonLeaky):
    def step(self):
        self.x += 0 * random.random()


class SharedCounter(PythonLeaky):
    calls = itertools.count()

    def step(self):
        self.x[:] = next(self.calls)


class HiddenCounter(PythonLeaky):
    def __init__(self, size):
        super().__init__(size)
        calls = itertools.count()
        self.next_count = lambda: next(calls)

    def step(self):
        self.x[:] = self.next_count()


class StateById(PythonLeaky):
    counts = {}  # noqa: RUF012

    def step(self):
        self.x[:] = self.counts[self] = self.counts.get(self, 0) + 1


class Undeclared(PythonLeaky):
    def __init__(self, size):
        super().__init__(size)
        self.history = []


class IncompleteSetState(Undeclared):
    def get_state(self):
        return len(self.history)

    def set_state(self, state):
        pass

    def step(self):
        self.history.append(1)


class Unsaveable(Undeclared):
    def get_state(self):
        return range(3).__iter__()

    def set_state(self, state):
        pass


class InputMutator(PythonLeaky):
    def step(self):
        self.u *= 2


class PrepareClearsState(PythonLeaky):
    def prepare(self):
        self.x[:] = 0


def get_offset():
    return 1.0


@numba.extending.overload(get_offset)  # noqa: TID251
def overload_offset():
    return lambda: 0.0


class WrongOverload(Leaky):
    def step(self):
        self.x[0] = get_offset()


class WrongParameterGradient(Gain, compiled=False):
    def backward(self):
        super().backward()
        self.grad_w *= 1.01


class WrongInputGradient(Gain, compiled=False):
    def backward(self):
        super().backward()
        self.grad_u[-1] = 0


@pytest.mark.parametrize(
    ("broken", "law", "message"),
    [
        (GlobalNumpy, "determinism", "global generator"),
        (GlobalRandom, "determinism", "global generator"),
        (SharedCounter, "determinism", r"At tick 1, SharedCounter.x\[0\]"),
        (lambda size: cells.NoiseSource(size), "determinism", "seed"),
        (HiddenCounter, "snapshot", "outside its fields"),
        (StateById, "snapshot", "outside its fields"),
        (Undeclared, "snapshot", "Undeclared.history is a list"),
        (IncompleteSetState, "snapshot", r"get_state\(\): 12 against 18"),
        (Unsaveable, "checkpoint", "range_iterator"),
        (InputMutator, "inputs", r"InputMutator.u\[0\]"),
        (PrepareClearsState, "splitting", "prepare"),
        (WrongOverload, "compiled", r"WrongOverload.x\[0\]: 0 against 1"),
        (WrongParameterGradient, "gradients", r"WrongParameterGradient.w\[0\]"),
        (WrongInputGradient, "gradients", r"WrongInputGradient.u\[2\] is 0"),
    ],
)
def test_a_broken_component_fails_the_law_that_it_breaks(broken, law, message):
    with pytest.raises(BrokenLaw, match=message) as error_info:
        check_component(lambda: broken(3))
    assert error_info.value.law == law
    assert isinstance(error_info.value, AssertionError)


def test_a_law_can_be_skipped():
    check_component(lambda: WrongInputGradient(3), skip=["gradients"])
    with pytest.raises(ValueError, match="Did you mean 'gradients'"):
        check_component(lambda: PythonLeaky(3), skip=["gradient"])


@pytest.mark.parametrize("seed", range(3))
def test_correct_gradients_pass_alone_and_in_a_network_that_learns(seed):
    def make_learning_network():
        net = make_network(a=Gain(3), b=Gain(2), descent=Descent(0.1))
        net.connect("a.x", "b.u", np.arange(6.0).reshape(2, 3))
        return net

    check_component(lambda: Gain(3), rng=seed)
    check_component(make_learning_network, rng=seed)


def test_lambdas_and_local_classes_survive_the_checkpoint():
    class Local(PythonLeaky):
        pass

    def make_functions():
        return make_network(a=cells.Function(lambda u: u + 1), b=cells.Function(lambda u: 2 * u), c=Local(1))

    check_component(make_functions)


def test_explicit_inputs_are_used_and_left_unchanged():
    class Positive(PythonLeaky):
        def step(self):
            assert (self.u > 0).all()

    rows = np.arange(1.0, 16).reshape(5, 3)
    check_component(lambda: Positive(3), inputs={"u": rows})
    assert rows.ravel().tolist() == list(range(1, 16))


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (PythonLeaky(3), "a factory function"),
        (lambda one=PythonLeaky(3): one, "a new component"),  # noqa: B008
        (lambda: 3, "not int"),
    ],
)
def test_an_invalid_factory_is_rejected(factory, message):
    with pytest.raises(ns.NeurosimError, match=message):
        check_component(factory)


def test_mutation_of_a_connected_input_is_detected():
    class ConnectedInputMutator(ns.Component, compiled=False):
        u: ns.Input

        def __init__(self):
            self.u = np.zeros(2)

        def step(self):
            self.u *= 2

    def make_connected_network():
        net = ns.Network()
        net.add("source", ConstantSource([1.0, 3.0]))
        net.add("mutator", ConnectedInputMutator())
        net.connect("source.x", "mutator.u")
        return net

    with pytest.raises(BrokenLaw, match=r"(?s)inputs: .*mutator\.u\[0\]: 1 became 2"):
        check_component(make_connected_network)


def test_an_empty_network_does_not_pass():
    with pytest.raises(ValueError, match="nothing to check"):
        check_component(ns.Network)
