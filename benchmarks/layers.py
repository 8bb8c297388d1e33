"""Layers, the mean-field theory and the multiplier method.

- Mean-field steps: `jax.lax.scan` of the update rule in float64, compiled beforehand. It computes WK once a step,
  scales by a number where the covariance is the identity, and gives every step's loss. So does neurosim, timed as
  `Scheduler.run` with the loss recorded, then a read of W. With a full covariance it works in the eigenbasis of K,
  which the constructor finds; like compilation, that is not timed.
- Multiplier steps: the `mdmm` package with plain SGD in float64, on the concave front under an equality. neurosim runs
  the scenario's network, and then `minimize`, which calls the same losses written in NumPy, as Python functions and
  as kernels.
- An epoch: 14 inputs, two ReLU layers of 64 and one logit, with Adam and shuffling, in float32. PyTorch uses its fused
  Adam and slices tensors that it permutes once an epoch, which is faster than a DataLoader; scikit-learn uses
  `MLPClassifier.partial_fit`. Agreement with PyTorch is checked on an unshuffled epoch from the same weights.
- The second core: `MLP.predict`, and an epoch of `supervised` through the scheduler, in float32.
"""

import copy
import functools

import numpy as np

import neurosim as ns
from benchmarks.harness import find_missing_peers, make_speedup_row, measure_median_seconds, measure_thread_scaling
from neurosim import layers
from neurosim.layers import theory


def measure_mean_field(N, D, d, has_full_cov, steps, at_least):
    label = f"mean-field steps, {N} x {D} x {d}, {'full' if has_full_cov else 'identity'} covariance"
    if row := find_missing_peers(label, at_least, "jax"):
        return row
    import jax

    rng, q, rate = np.random.default_rng(0), 0.5, 0.01 if D < 100 else 0.001
    target, root = rng.normal(size=(d, D)) / D**0.5, rng.normal(size=(D, 2 * D))
    cov = root @ root.T / (2 * D) if has_full_cov else np.eye(D)
    start = theory.random_start(target, N, rng=0)
    K = (1 - q) / q * (cov + np.diag(np.diag(cov)) / q)

    def apply_update(state, _):
        W, a = state
        E, WK = target - a @ W, W @ K if has_full_cov else W * K[0, 0]
        V, squared_norms, noise = E @ cov if has_full_cov else E, (a * a).sum(0), (WK * W).sum(1)
        new = W + 2 * rate / d * (a.T @ V - squared_norms[:, None] * WK), a + 2 * rate / d * (V @ W.T - a * noise)
        return new, ((V * E).sum() + squared_norms @ noise) / d

    net = ns.Network()
    model = net.add("m", layers.MeanFieldNetwork(start.W, start.a, target, q=q, learning_rate=rate, cov=cov))
    sim = ns.Scheduler(net)

    def run_neurosim():
        return sim.run(steps, record="m.loss"), model.W

    with jax.enable_x64():
        scan = jax.jit(lambda state: jax.lax.scan(apply_update, state, length=steps))
        state = jax.device_put((start.W, start.a))
        (W, _), losses = scan(state)
        trace, neurosim_W = run_neurosim()
        np.testing.assert_allclose(neurosim_W, W, atol=1e-9)
        np.testing.assert_allclose(trace["m.loss"][:-1], losses[1:], rtol=1e-9)
        return make_speedup_row(
            label,
            measure_median_seconds({"neurosim": run_neurosim, "jax": lambda: jax.block_until_ready(scan(state))}),
            at_least,
        )


def measure_multiplier_steps(steps=1000, step_multiple=20):
    """neurosim takes `step_multiple` times as many steps, the scenario's 20,000; times are compared per step."""
    label = "multiplier steps on the concave front"
    if row := find_missing_peers(label, 50, "torch", "mdmm"):
        return [row]
    import mdmm
    import torch
    from neurosim.scenarios import mdmm_pareto

    bound, centre = layers.Constraint("equal", 0.7, damping=10), np.full(2, 0.5**0.5)

    def run_peer():
        x = torch.tensor(mdmm_pareto.START, dtype=torch.float64, requires_grad=True)
        u = torch.tensor(centre)
        constraint = mdmm.EqConstraint(lambda: 1 - torch.exp(-((x + u) ** 2).sum()), 0.7, damping=10)
        method = mdmm.MDMM([constraint]).double()
        optimiser = method.make_optimizer([x], optimizer=torch.optim.SGD, lr=0.05)
        for _ in range(steps):
            optimiser.zero_grad()
            method(1 - torch.exp(-((x - u) ** 2).sum())).value.backward()
            optimiser.step()
        return x.detach().numpy()

    def run_network(count=steps * step_multiple):
        net = mdmm_pareto.build_descent_network(mdmm_pareto.Config(), {"wells.first": 1.0}, {"wells.second": bound})
        ns.Scheduler(net).run(count)
        return net["theta"].x

    def create_well(centre):
        def evaluate_well(x):
            offset = x - centre
            gaussian = np.exp(-offset.dot(offset))
            return 1 - gaussian, 2 * gaussian * offset

        return evaluate_well

    def run_minimize(first, second):
        constraints = {"second": (second, bound)}
        options = {"learning_rate": 0.05, "max_steps": steps * step_multiple, "tolerance": 0}
        return layers.minimize(first, mdmm_pareto.START, constraints, **options)

    np.testing.assert_allclose(run_network(steps), run_peer(), atol=1e-6)
    wells = {"NumPy functions": (create_well(centre), create_well(-centre))}
    wells["kernels"] = tuple(map(ns.kernel, wells["NumPy functions"]))
    jobs = {name: functools.partial(run_minimize, *pair) for name, pair in wells.items()}
    solutions = {name: job() for name, job in jobs.items()}
    np.testing.assert_allclose([solution.x for solution in solutions.values()], [run_network()] * 2, atol=1e-9)
    seconds = measure_median_seconds({"network": run_network, **jobs, "mdmm": run_peer})
    peer_seconds = {"mdmm": seconds["mdmm"] / steps}
    return [
        make_speedup_row(label, {"neurosim": seconds["network"] / (steps * step_multiple), **peer_seconds}, 50),
        *(
            make_speedup_row(
                f"the same through minimize, with {name}",
                {"neurosim": seconds[name] / solution.steps, **peer_seconds},
                None,
            )
            for name, solution in solutions.items()
        ),
    ]


def measure_epoch(sizes, batch, torch_at_least=None, sklearn_at_least=None, samples=65_536):
    label = f"an epoch of a {'-'.join(map(str, sizes[1:-1]))} MLP, batch {batch}, float32"
    if row := find_missing_peers(label, torch_at_least, "torch", "sklearn"):
        return [row]
    import torch
    from sklearn.neural_network import MLPClassifier

    inputs = np.random.default_rng(0).normal(size=(samples, sizes[0])).astype(np.float32)
    labels = (inputs[:, 0] * inputs[:, 1] > 0).astype(np.float32)
    mlp = layers.MLP(sizes, dtype=np.float32, input_gradient=False, rng=0)
    net = layers.supervised(mlp, inputs, labels, loss="binary_cross_entropy", batch=batch, rng=0)
    sim, modules = ns.Scheduler(net), []
    for W, b in mlp.layers:
        modules += torch.nn.Linear(*W.shape[::-1]), torch.nn.ReLU(inplace=True)
        modules[-2].load_state_dict({"weight": torch.tensor(W), "bias": torch.tensor(b)})
    model = torch.nn.Sequential(*modules[:-1])
    x = torch.tensor(inputs)
    y = torch.tensor(labels)[:, None]
    adam = torch.optim.Adam(model.parameters(), 0.001, fused=True)

    def run_torch_epoch(shuffle=True):
        order = torch.randperm(samples) if shuffle else slice(None)
        for u, target in zip(x[order].split(batch), y[order].split(batch), strict=True):
            adam.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(model(u), target).backward()
            adam.step()

    unshuffled_net = copy.deepcopy(net)
    unshuffled_net["data"].shuffle = False
    ns.Scheduler(unshuffled_net).run(unshuffled_net["data"].batches)
    run_torch_epoch(shuffle=False)
    assert np.abs(unshuffled_net["model"].predict(inputs) - model(x).detach().numpy()).mean() < 0.05
    classifier = MLPClassifier(sizes[1:-1], alpha=0, batch_size=batch, random_state=0)
    seconds = measure_median_seconds(
        {
            "neurosim": lambda: sim.run(net["data"].batches),
            "torch": run_torch_epoch,
            "scikit-learn": lambda: classifier.partial_fit(inputs, labels, classes=[0, 1]),
        }
    )
    return [
        make_speedup_row(label, {name: seconds[name] for name in ("neurosim", peer)}, at_least)
        for peer, at_least in (("torch", torch_at_least), ("scikit-learn", sklearn_at_least))
    ]


def measure_two_threads(sizes, batch, samples):
    inputs = np.random.default_rng(0).normal(size=(samples, sizes[0])).astype(np.float32)
    mlp = layers.MLP(sizes, dtype=np.float32, input_gradient=False, rng=0)
    name = "-".join(map(str, sizes[1:-1]))
    yield measure_thread_scaling(f"predict {samples:,} rows with a {name} MLP", lambda: mlp.predict(inputs))
    net = layers.supervised(mlp, inputs, inputs[:, 0] > 0, loss="binary_cross_entropy", batch=batch, rng=0)
    sim = ns.Scheduler(net)
    yield measure_thread_scaling(f"an epoch of a {name} MLP, batch {batch}", lambda: sim.run(net["data"].batches))


def measure_rows():
    yield measure_mean_field(128, 7, 4, False, 50_000, 2)
    yield measure_mean_field(1024, 784, 10, False, 100, 2)
    yield measure_mean_field(1024, 784, 10, True, 50, 5)
    yield measure_mean_field(128, 7, 4, True, 50_000, None)
    yield measure_mean_field(300, 50, 3, False, 5000, None)
    yield from measure_multiplier_steps()
    yield from measure_epoch([14, 64, 64, 1], 512, 2, 1)
    yield from measure_epoch([22, 48, 48, 1], 32_768)
    yield from measure_epoch([14, 256, 256, 256, 1], 512, samples=16_384)
    yield from measure_two_threads([14, 64, 64, 1], 32_768, 262_144)
    yield from measure_two_threads([14, 256, 256, 256, 1], 8192, 32_768)
