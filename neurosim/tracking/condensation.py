"""The object condensation loss (Kieseler, arXiv:2002.03605), with its gradients."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.compiler import choose_chunk_count, kernel, spread
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_float, validate_int
from neurosim.tracking.cell_list import CellSortBuffers, create_sort_buffers, query_sorted_points, sort_points
from neurosim.tracking.per_hit_terms import (
    LossInputs,
    ObjectAssignment,
    assign_objects,
    compute_attractive_term,
    compute_charge,
    compute_charge_derivative,
    compute_coward_term,
    compute_noise_term,
    compute_payload_term,
)
from neurosim.tracking.repulsion import RepulsionGradients, RepulsionInputs, accumulate_repulsion, reduce_repulsion
from neurosim.tracking.terms import Term, average_over_events
from neurosim.tracking.validation import validate_per_hit, validate_points

TERMS = "attractive", "repulsive", "coward", "noise", "payload"
_ATTRACTIVE, _REPULSIVE, _COWARD, _NOISE, _PAYLOAD = range(len(TERMS))


class _Results(NamedTuple):
    """The fields of a `Term`, with a row for each term."""

    values: Array
    grad_x: Array
    grad_beta: Array
    grad_prediction: Array


@kernel(checked=False, inline=True)
def _choose_task_count(inputs: LossInputs) -> int:
    """The passes before and after the pair loop each consist of two serial tasks, which can run concurrently."""
    return min(choose_chunk_count(len(inputs.x), 8.0), 2)


@kernel(checked=False)
def _assign_or_sort_chunk(
    chunk_index: int,
    chunk_count: int,
    inputs: LossInputs,
    sort_buffers: CellSortBuffers,
    buffers: ObjectAssignment,
    count: Array,
    wq: Array,
) -> None:
    if chunk_index == 0:
        count[0] = assign_objects(inputs, buffers)
        for j in range(len(inputs.x)):
            wq[0, j] = inputs.w[j] * compute_charge(inputs, j)
            wq[1, j] = inputs.w[j] * compute_charge_derivative(inputs, j)
    if chunk_index == chunk_count - 1:
        sort_points(sort_buffers)


@kernel(checked=False)
def _prepare_repulsion(
    inputs: LossInputs, sort_buffers: CellSortBuffers, normalise: bool
) -> tuple[ObjectAssignment, RepulsionInputs]:
    x = inputs.x
    n, dimensions = inputs.x.shape
    count = np.empty(1, np.int64)
    buffers = ObjectAssignment(np.empty(n, np.int32), np.empty(n, np.int64), np.empty(n, np.int64))
    wq = np.empty((2, n), x.dtype)
    spread(
        _assign_or_sort_chunk,
        _choose_task_count(inputs),
        _choose_task_count(inputs),
        inputs,
        sort_buffers,
        buffers,
        count,
        wq,
    )
    assignment = ObjectAssignment(buffers.owner, buffers.sizes[: count[0]], buffers.centres[: count[0]])
    centre_x, strength = np.empty((count[0], dimensions), x.dtype), np.empty((2, count[0]))
    for k, a in enumerate(assignment.centres):
        weight = 1 / (count[0] * max((n - assignment.sizes[k]) * normalise, 1))
        strength[0, k] = weight * compute_charge(inputs, a)
        strength[1, k] = weight * compute_charge_derivative(inputs, a)
        for d in range(dimensions):
            centre_x[k, d] = x[a, d]
    return assignment, RepulsionInputs(
        x, wq[0], wq[1], assignment.owner, assignment.centres, centre_x, strength[0], strength[1]
    )


@kernel(checked=False)
def _compute_terms_chunk(
    chunk_index: int,
    chunk_count: int,
    inputs: LossInputs,
    assignment: ObjectAssignment,
    repulsion_inputs: RepulsionInputs,
    repulsion_gradients: RepulsionGradients,
    results: _Results,
) -> None:
    values, grad_x, grad_beta, grad_prediction = results
    if chunk_index == 0:
        values[_ATTRACTIVE] = compute_attractive_term(inputs, assignment, grad_x[_ATTRACTIVE], grad_beta[_ATTRACTIVE])
        values[_COWARD] = compute_coward_term(inputs, assignment, grad_beta[_COWARD])
        values[_NOISE] = compute_noise_term(inputs, grad_beta[_NOISE])
        if len(inputs.errors):
            values[_PAYLOAD] = compute_payload_term(inputs, assignment, grad_beta[_PAYLOAD], grad_prediction[_PAYLOAD])
    if chunk_index == chunk_count - 1:
        values[_REPULSIVE] = reduce_repulsion(
            repulsion_inputs, repulsion_gradients, grad_x[_REPULSIVE], grad_beta[_REPULSIVE]
        )
        grad_x[_COWARD:], grad_prediction[:_PAYLOAD] = 0, 0


@kernel(checked=False)
def _finish_terms(
    inputs: LossInputs,
    assignment: ObjectAssignment,
    repulsion_inputs: RepulsionInputs,
    repulsion_gradients: RepulsionGradients,
    results: _Results,
) -> None:
    spread(
        _compute_terms_chunk,
        _choose_task_count(inputs),
        _choose_task_count(inputs),
        inputs,
        assignment,
        repulsion_inputs,
        repulsion_gradients,
        results,
    )


def _compute_event_terms(inputs: LossInputs, names: tuple[str, ...], normalise: bool) -> dict[str, Term]:
    n, dimensions = inputs.x.shape
    term_count = len(names)
    # One large block, which the allocator reuses in the next call. Smaller ones would be returned to the operating
    # system, and cause page faults again.
    block = np.empty((dimensions + 2, term_count, n), inputs.x.dtype)
    results = _Results(
        np.zeros(term_count), block[:dimensions].reshape(term_count, n, dimensions), block[-2], block[-1]
    )
    assignment, repulsion_inputs = _prepare_repulsion(
        inputs, sort_buffers := create_sort_buffers(inputs.x, 1.0), normalise
    )
    _finish_terms(
        inputs,
        assignment,
        repulsion_inputs,
        accumulate_repulsion(query_sorted_points(sort_buffers, assignment.centres), repulsion_inputs),
        results,
    )
    return {name: Term(float(value), *gradients) for name, value, *gradients in zip(names, *results, strict=True)}


def condensation_loss(
    x: ArrayLike,
    beta: ArrayLike,
    object_id: ArrayLike,
    *,
    q_min: float = 0.1,
    noise_threshold: int = 0,
    weights: ArrayLike | None = None,
    interest: ArrayLike | None = None,
    normalise: bool = True,
    prediction: ArrayLike | None = None,
    target: ArrayLike | None = None,
    event: ArrayLike | None = None,
) -> dict[str, Term]:
    """The terms "attractive", "repulsive", "coward" and "noise", and with a `prediction`, "payload".

    Each hit has the charge q = ξ + q_min, where ξ = atanh²β. An object's centre α is its hit of highest β, the first
    on a tie. With d the distance from α, n the object's hits and N the event's, these are means over the objects:

        attractive = Σ members w q q_α d² / n            repulsive = Σ other hits w q q_α max(0, 1 − d) / (N − n)
        coward = 1 − β_α                                 payload = Σ members ξ (prediction − target)² / Σ members ξ

    "noise" is the mean β of the hits whose id is at most `noise_threshold`. An empty mean is 0.

    Parameters
    ----------
    x
        Coordinates, of shape (hits, dimensions), in units of the repulsion's range. float32 gives float32 gradients.
    beta, object_id
        Each hit's confidence β in [0, 1] and integer id, of shape (hits,).
    q_min
        The minimum charge.
    noise_threshold
        The largest id that denotes noise.
    weights
        w, of shape (hits,). By default 1.
    interest
        A mask of shape (hits,) of the hits that form objects. The others are only repelled.
    normalise
        If false, the repulsive term is not divided by N − n.
    prediction, target
        The values that the payload term compares, of shape (hits,).
    event
        Each hit's event label, of shape (hits,). The terms are computed for each event separately, and averaged.
    """
    points = validate_points(x)
    n, q_min = len(points), validate_float("q_min", q_min, 0)
    betas = validate_per_hit("beta", beta, n, np.float64)
    ids = validate_per_hit("object_id", object_id, n, np.int64)
    if n and not 0 <= betas.min() <= betas.max() <= 1:
        raise BadValueError(f"beta must be between 0 and 1, but ranges from {betas.min()} to {betas.max()}")
    if (prediction is None) != (target is None):
        raise BadValueError("prediction and target must be given together, but one of them is None")
    w = validate_per_hit("weights", weights, n, np.float64, 1)
    interest_mask = validate_per_hit("interest", interest, n, bool, True)
    threshold = min(validate_int("noise_threshold", noise_threshold, -(2**63)), 2**63 - 1)
    names, errors = TERMS[:_PAYLOAD], np.empty(0)
    if prediction is not None:
        names = TERMS
        predictions = validate_per_hit("prediction", prediction, n, np.float64)
        errors = predictions - validate_per_hit("target", target, n, np.float64)
    capped_beta = np.minimum(betas, 1 - float(np.finfo(points.dtype).epsneg))
    columns = points, betas, capped_beta, np.arctanh(capped_beta), w, ids, interest_mask, errors

    def compute_terms(rows: Array | slice) -> dict[str, Term]:
        event_columns = (column[rows] if len(column) else column for column in columns)
        return _compute_event_terms(LossInputs._make([*event_columns, q_min, threshold]), names, bool(normalise))

    return average_over_events(points, event, compute_terms)
