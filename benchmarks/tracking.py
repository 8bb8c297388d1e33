"""The tracking losses with their gradients, in float32, on clouds in which each object's hits lie close together.

Condensation is compared with both variants of the object-condensation package, and the ratio is to the faster. Its
time includes the backward pass of the terms' sum, and neurosim's includes adding the terms' gradients. At 60,000 hits
the package takes gigabytes and many seconds, so there only its "tiger" variant runs, and only once. Memory is the peak
that tracemalloc sees, which includes numba's arrays. The hinge loss is compared with SciPy's kd-tree for the graph,
by the faster of two queries, followed by PyTorch. Values and gradients are checked to agree first.

The package always works on every pair of a hit and a centre, while neurosim's time grows with the fraction of those
pairs within the repulsion's range, so the ratio depends on the cloud. Each row gives the standard deviation of the
objects' positions and that fraction. The 8-d clouds of 10,000 hits run from well spread to collapsed.

The second core is timed through the calls that users make, and for the loss components through a tick of a network.
"""

import functools
import tracemalloc

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

import neurosim as ns
from benchmarks import harness
from benchmarks.harness import Row, find_missing_peers, make_speedup_row, measure_median_seconds, measure_thread_scaling
from neurosim import tracking
from neurosim.core.util.memory_limits import get_free_memory

#: Hits, objects, dimensions, the spread of the objects, and the target.
CONDENSATION_CASES = [
    (10_000, 1_000, 2, 3.0, 100),
    (10_000, 1_000, 2, 1.0, 100),
    (60_000, 1_000, 3, 1.0, 100),
    (60_000, 6_000, 8, 1.0, 100),
    (10_000, 1_000, 8, 3.0, 100),
    (10_000, 1_000, 8, 1.0, 100),
    (10_000, 1_000, 8, 0.3, 100),
    (10_000, 1_000, 8, 0.01, 10),
]


def draw_hits(hits, objects, dimensions, spread):
    rng = np.random.default_rng(0)
    ids = np.where(rng.random(hits) < 0.06, 0, rng.permutation(hits) % objects + 1)
    centres = rng.normal(size=(objects + hits + 1, dimensions))[np.where(ids, ids, objects + 1 + np.arange(hits))]
    x = spread * (centres + rng.normal(0, 0.07, (hits, dimensions)))
    return x.astype(np.float32), (0.01 + 0.98 * rng.permutation(hits) / hits).astype(np.float32), ids


def run_neurosim_condensation(x, beta, ids):
    terms = tracking.condensation_loss(x, beta, ids, q_min=0.1)
    values = [terms[name].value for name in ("attractive", "repulsive", "coward", "noise")]
    return values, terms["attractive"].grad_x + terms["repulsive"].grad_x, sum(t.grad_beta for t in terms.values())


def run_peer_condensation(variant, x, beta, ids):
    import torch
    from object_condensation.pytorch import losses

    x, beta = torch.tensor(x, requires_grad=True), torch.tensor(beta, requires_grad=True)
    terms = getattr(losses, variant)(x=x, beta=beta, object_id=torch.from_numpy(ids), q_min=0.1)
    values = [terms[name] for name in ("attractive", "repulsive", "coward", "noise")]
    sum(values).backward()
    return [value.item() for value in values], x.grad.numpy(), beta.grad.numpy()


def assert_agreement(neurosim_result, peer_result):
    """Loosely, since the package takes float32 distances from dot products."""
    np.testing.assert_allclose(neurosim_result[0], peer_result[0], rtol=2e-3, atol=1e-7)
    for actual, expected in zip(neurosim_result[1:], peer_result[1:], strict=True):
        assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)


def measure_condensation(hits, objects, dimensions, spread, target):
    data = draw_hits(hits, objects, dimensions, spread)
    fraction_in_range = np.mean(pdist(data[0][:2000]) < 1)
    label = f"condensation loss, {hits:,} hits, {objects:,} objects, {dimensions}-d"
    label += f", spread {spread:g} ({fraction_in_range:.1%} of pairs in range)"
    if row := find_missing_peers(label, target, "torch", "object_condensation"):
        return row
    if 24 * hits * objects > get_free_memory():
        return Row(label, None, target, note="the package needs more memory than is free")
    run_neurosim = functools.partial(run_neurosim_condensation, *data)
    tiger = functools.partial(run_peer_condensation, "condensation_loss_tiger")
    tiger(*draw_hits(100, 10, dimensions, spread))
    start_time, peer_result = harness.clock(), tiger(*data)
    tiger_seconds = harness.clock() - start_time
    assert_agreement(run_neurosim(), peer_result)
    if hits > 10_000:
        return make_speedup_row(
            label, measure_median_seconds({"neurosim": run_neurosim}) | {"tiger": tiger_seconds}, target
        )
    default = functools.partial(run_peer_condensation, "condensation_loss", *data)
    return make_speedup_row(
        label,
        measure_median_seconds({"neurosim": run_neurosim, "tiger": lambda: tiger(*data), "default": default}, 3),
        target,
    )


def measure_memory():
    data = draw_hits(60_000, 6_000, 8, 3.0)
    run_neurosim_condensation(*data)
    tracemalloc.start()
    run_neurosim_condensation(*data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Row("condensation loss, memory at 60,000 hits and 6,000 objects", peak / 1e6, at_most=100, unit="MB")


def run_neurosim_hinge(x, ids, interest):
    terms = tracking.hinge_loss(x, ids, interest=interest).values()
    return [term.value for term in terms], sum(term.grad_x for term in terms)


def run_peer_hinge(x, ids, interest, true_pairs, dual):
    import torch

    rows, tree = np.flatnonzero(interest), KDTree(x, balanced_tree=False)
    if dual:
        pairs = KDTree(x[rows], balanced_tree=False).sparse_distance_matrix(tree, 1.0, output_type="ndarray")
        source, target = rows[pairs["i"]], pairs["j"]
    else:
        lists = tree.query_ball_point(x[rows], 1.0, return_sorted=False)
        source = np.repeat(rows, [len(neighbours) for neighbours in lists])
        target = np.concatenate(lists)
    is_false_edge, points = ids[source] != ids[target], torch.tensor(x, requires_grad=True)

    def compute_squared_distances(*ends):
        first, second = (points.index_select(0, torch.from_numpy(end)) for end in ends)
        return (first - second).square().sum(1)

    values = (
        compute_squared_distances(*true_pairs).mean(),
        (1 - compute_squared_distances(source[is_false_edge], target[is_false_edge])).relu().sum() / len(rows),
    )
    sum(values).backward()
    return [value.item() for value in values], points.grad.numpy()


def measure_hinge(hits, dimensions, spread):
    label = f"hinge loss with its graph, {hits:,} hits, {dimensions}-d"
    if row := find_missing_peers(label, 2, "torch"):
        return row
    x, _, ids = draw_hits(hits, hits // 7, dimensions, spread)
    interest = (ids > 0) & (ids % 6 == 0)
    rows = np.flatnonzero(interest)
    # Computed outside the peer's timing.
    pairs = rows[KDTree(ids[rows, None]).query_pairs(0.5, output_type="ndarray")].T.copy()
    jobs = {"neurosim": functools.partial(run_neurosim_hinge, x, ids, interest)}
    for name, dual in ("tree against tree + PyTorch", True), ("ball queries + PyTorch", False):
        jobs[name] = functools.partial(run_peer_hinge, x, ids, interest, pairs, dual)
        assert_agreement(jobs["neurosim"](), jobs[name]())
    return make_speedup_row(label, measure_median_seconds(jobs), 2)


def create_step_function(loss, **inputs):
    for name, value in inputs.items():
        setattr(loss, name, value.reshape(len(value), -1))
    (net := ns.Network()).add("loss", loss)
    return ns.Scheduler(net).step


def measure_two_threads():
    for hits, objects, dimensions, spread in (60_000, 1_000, 3, 1.0), (60_000, 6_000, 8, 1.0), (60_000, 6_000, 3, 1.0):
        x, beta, ids = draw_hits(hits, objects, dimensions, spread)
        size = f"{hits:,} hits, {objects:,} objects, {dimensions}-d"
        yield measure_thread_scaling(
            f"condensation loss, {size}", functools.partial(tracking.condensation_loss, x, beta, ids)
        )
    loss = tracking.CondensationLoss(dimensions, batch=hits, dtype=np.float32)
    yield measure_thread_scaling(f"CondensationLoss, {size}", create_step_function(loss, u=x, beta=beta, object_id=ids))
    x, _, ids = draw_hits(64_000, 9_000, 6, 2.0)
    size = "64,000 hits, 6-d"
    yield measure_thread_scaling(f"hinge loss, {size}", lambda: tracking.hinge_loss(x, ids))
    loss = tracking.HingeLoss(6, batch=len(x), dtype=np.float32)
    yield measure_thread_scaling(f"HingeLoss, {size}", create_step_function(loss, u=x, object_id=ids))
    yield measure_thread_scaling(f"radius graph, {size}", lambda: tracking.radius_graph(x))
    yield measure_thread_scaling(f"graph of the 12 nearest, {size}", lambda: tracking.knn_graph(x, 12), 3)
    table = tracking.simulate_event(rng=0)
    yield measure_thread_scaling(f"an Event of {len(table):,} hits, with its helices", lambda: tracking.Event(table), 3)


def measure_rows():
    for sizes in CONDENSATION_CASES:
        yield measure_condensation(*sizes)
    yield measure_memory()
    for sizes in (64_000, 6, 2.0), (64_000, 3, 6.0), (4_000, 8, 1.0):
        yield measure_hinge(*sizes)
    yield from measure_two_threads()
