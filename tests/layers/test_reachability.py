"""A parameter that no gradient can reach is an error that says where the gradient stops."""

import numpy as np
import pytest

import neurosim as ns
from neurosim import layers
from neurosim.cells import RateCells
from tests.components import make_network


def build_network(*connections, parameters=("*.W", "*.b"), **components):
    """h → loss, unless `connections` has another connection to ``loss.u``."""
    net = make_network(h=layers.Dense(2, 2, rng=0), **components, loss=layers.SquaredError(2))
    net["h"].u, net["loss"].target = np.ones((1, 2)), np.ones((1, 2))
    net.add("optimiser", layers.Adam(parameters))
    if not any(target in ("loss", "loss.u") for _, target, *_ in connections):
        net.connect("h", "loss")
    for source, target, *delay in connections:
        net.connect(source, target, None, *delay)
    return net


def build_recurrent_network(**options):
    return build_network(("h", "rec"), ("rec", "h", 1), rec=layers.Dense(2, 2, rng=1), **options)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (build_recurrent_network, r"rec\.W: it stops at the connection rec\.x -> h\.u \(delay 1\).*delayed"),
        (
            lambda: build_network(("h", "cells"), ("cells", "loss"), cells=RateCells((1, 2))),
            r"h\.W: it stops at the connection h\.x -> cells\.u, because cells \(RateCells\) has no backward",
        ),
        (
            lambda: build_network(("h", "top"), ("top", "loss"), top=layers.Dense(2, 2, input_gradient=False, rng=1)),
            r"h\.W.*top has input_gradient=False",
        ),
        (
            lambda: build_network(("teacher", "loss.target"), teacher=layers.Dense(2, 2, rng=1)),
            r"teacher\.W.*no gradient for target",
        ),
        (
            lambda: build_network(isolated=layers.Dense(2, 2, rng=1)),
            r"isolated\.W, because no output of isolated leads to a loss",
        ),
    ],
)
def test_training_and_the_gradient_check_name_the_parameter_and_the_stop(build, message):
    with pytest.raises(ns.NeurosimError, match=message):
        layers.check_gradients(build())
    sim = ns.Scheduler(net := build(), compiled=False)
    weights = net["h"].W.copy()
    with pytest.raises(ns.NeurosimError, match=message):
        sim.run(3)
    np.testing.assert_array_equal(net["h"].W, weights)


def test_the_gradient_check_needs_no_optimiser_to_find_a_stop():
    (net := build_recurrent_network()).remove("optimiser")
    with pytest.raises(layers.GradientError, match=r"no gradient reaches rec\.W"):
        layers.check_gradients(net)


def test_a_parameter_that_is_not_being_trained_needs_no_gradient():
    layers.check_gradients(net := build_recurrent_network(parameters="h.W"))
    ns.Scheduler(net, compiled=False).run(2)
    sim = ns.Scheduler(net := build_recurrent_network(), compiled=False)
    sim.run(2, learn=False)
    net["rec"].learning = False
    layers.check_gradients(net)
    sim.run(2)
    net["rec"].learning = True
    with pytest.raises(ValueError, match=r"no gradient reaches rec\.W"):
        sim.step()
    net["rec"].learning = False
    sim.step()
    assert (sim.tick, net["optimiser"].updates) == (5, 3)


def test_a_manually_set_gradient_is_accepted():
    sim = ns.Scheduler(net := build_network(free=layers.Parameter([1.0]), parameters="free.x"), compiled=False)
    net["free"].grad_x = [1.0]
    sim.step()
    net["free"].grad_x = [0.0]
    sim.step()
    assert net["free"].x[0] < 1


def test_a_loss_after_a_layer_requires_the_row_count_of_uneven_batches():
    data = layers.Minibatches(np.ones((5, 2)), batch=2, rng=0)
    net = make_network(data=data, h=layers.Dense(2, 2, batch=2, rng=0), loss=layers.SquaredError(2, batch=2))
    net.connect("data", "h")
    net.connect("h", "loss")
    with pytest.raises(ValueError, match=r"connect\('data\.rows', 'loss\.rows'\)"):
        ns.Scheduler(net, compiled=False)
