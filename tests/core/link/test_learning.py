"""The backward and learn phases."""

import numpy as np
import pytest
import scipy.sparse

import neurosim as ns
from neurosim.cells import ConstantSource
from tests.components import Counter, Relay, get_flat_values, make_network

both_modes = pytest.mark.parametrize("compiled", [True, False])


class Gain(ns.Component):
    u: ns.Input
    x: ns.Output

    def __init__(self, shape):
        self.u = self.x = np.zeros(shape)
        self.w, self.grad_w = np.full(1, 0.7), np.zeros(1)

    def step(self):
        self.x[:] = np.tanh(self.w[0] * self.u)

    def backward(self):
        grad_activation = self.grad_x * (1 - self.x**2)
        self.grad_u[:] = grad_activation * self.w[0]
        self.grad_w[0] = (grad_activation * self.u).sum()


class Loss(ns.Component):
    u: ns.Input

    def __init__(self, shape):
        self.u, self.value = np.zeros(shape), 0.0

    def step(self):
        self.value = 0.5 * (self.u**2).sum()

    def backward(self):
        self.grad_u[:] = self.u


class Descent(ns.Component):
    def __init__(self, rate):
        self.weights, self.gradients, self.rate = ns.Fields("*.w"), ns.Fields("*.grad_w"), rate

    def learn(self):
        for i in range(len(self.weights)):
            weights = self.weights[i]
            weights -= self.rate * self.gradients[i]


def build_branching_network(batch):
    rng = np.random.default_rng(0)
    net = make_network(descent=Descent(0.1), source=ConstantSource(rng.normal(size=(*batch, 3))))
    for name, size in ("a", 3), ("b", 70), ("c", 2):
        net.add(name, Gain((*batch, size)))
    net.add("loss", Loss((*batch, 2)))
    net.connect("source.x", "a.u")
    net.connect("a.x", "b.u", rng.normal(size=(70, 3)))
    net.connect("a.x", "c.u", scipy.sparse.csr_array(rng.normal(size=(2, 3))))
    net.connect("b.x", "loss.u", rng.normal(size=(2, 70)))
    net.connect("c.x", "loss.u", -2.0)
    net.connect("a.x", "loss.u", np.ones((2, 3)), delay=1)
    return net


@pytest.mark.parametrize(("batch", "compiled"), [((), True), ((), False), ((5,), True)])
def test_gradients_through_branches_match_finite_differences_and_update_the_weights(batch, compiled):
    def compute_perturbed_loss(name, perturbation):
        net = build_branching_network(batch)
        net[name].w += perturbation
        ns.Scheduler(net).run(1, learn=False)
        assert net[name].w == 0.7 + perturbation
        return net["loss"].value

    outer = make_network(model=build_branching_network(batch), unrelated=Gain(1))
    outer["unrelated"].u[:] = outer["unrelated"].grad_x[:] = 1
    ns.Scheduler(outer, compiled=compiled).step()
    for name in "abc":
        slope = (compute_perturbed_loss(name, 1e-6) - compute_perturbed_loss(name, -1e-6)) / 2e-6
        np.testing.assert_allclose(outer[f"model.{name}"].w, 0.7 - 0.1 * slope, rtol=1e-6)
    assert outer["unrelated"].w == 0.7


def test_a_target_contributes_no_gradient_in_ticks_that_it_skips():
    net = make_network(a=Gain(1))
    net.add("loss", Loss(1), every=2)
    net.connect("a.x", "loss.u")
    net["a"].u[:] = 1
    np.testing.assert_allclose(
        get_flat_values(ns.Scheduler(net).run(3, record="a.grad_x"), "a.grad_x"), np.tanh([0.7, 0, 0.7])
    )


class Synapse(ns.Component):
    pre: ns.Input
    post: ns.Input
    x: ns.Output

    def __init__(self):
        self.pre = self.post = self.x = np.zeros(1)
        self.w, self.learning_in_step = 1.0, False

    def step(self):
        self.x[:] = self.w * self.pre
        self.learning_in_step = self.learning

    def compute_correlation(self):
        return self.pre[0] * self.post[0]

    def learn(self):
        self.w += self.compute_correlation()


def build_plastic_network(every=1):
    net = make_network(post=Relay(), pre=Counter())
    net.add("synapse", Synapse(), every=every)
    for source, target in ("pre.x", "synapse.pre"), ("synapse.x", "post.u"), ("post.x", "synapse.post"):
        net.connect(source, target)
    return net


@both_modes
def test_an_input_that_only_learn_reads_closes_a_loop_without_a_delay(compiled):
    trace = ns.Scheduler(build_plastic_network(), compiled=compiled).run(3, record="synapse.w")
    assert get_flat_values(trace, "synapse.w") == [2, 10, 100]


def test_a_component_does_not_learn_in_ticks_that_it_skips():
    assert get_flat_values(ns.Scheduler(build_plastic_network(every=2)).run(3, record="synapse.w"), "synapse.w") == [
        2,
        2,
        20,
    ]


@both_modes
def test_the_learning_flag_and_the_learn_option_disable_learning(compiled):
    sim = ns.Scheduler(build_plastic_network(), compiled=compiled)
    synapse = sim.network["synapse"]
    sim.run(1, learn=False)
    assert (synapse.w, synapse.learning_in_step, synapse.learning) == (1, False, True)
    synapse.learning = False
    sim.run(1, learn=False)
    sim.step()
    assert (synapse.w, synapse.learning) == (1, False)
    synapse.learning = True
    sim.step()
    assert (synapse.w, synapse.learning_in_step) == (17, True)


def test_a_random_order_rejects_backward():
    with pytest.raises(ValueError, match="fixed order"):
        ns.Scheduler(make_network(a=Gain(1)), order="random")


def test_fields_can_name_a_sibling_field_of_each_match():
    net = make_network(a=Gain(1), descent=Descent(0.1), b=Gain(1))
    net["descent"].learning_flags, net["b"].learning = ns.Fields("*.w/learning"), False
    ns.Scheduler(net, compiled=False)
    assert [flag.item() for flag in net["descent"].learning_flags] == [True, False]
    net["descent"].learning_flags = ns.Fields("*.w/absent")
    with pytest.raises(ValueError, match=r"a\.w has no sibling field 'absent'"):
        ns.Scheduler(net)
