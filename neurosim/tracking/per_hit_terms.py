"""The terms of the condensation loss that take one pass over the hits: all but the repulsion."""

from typing import NamedTuple

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.numerics.random_streams import GOLDEN_GAMMA
from neurosim.core.util.type_aliases import Array


class LossInputs(NamedTuple):
    """The arguments for one event. `capped_beta` is β limited to below 1, and `errors` may be empty."""

    x: Array
    beta: Array
    capped_beta: Array
    atanh_beta: Array
    w: Array
    ids: Array
    interest: Array
    errors: Array
    q_min: float
    noise_threshold: int


class ObjectAssignment(NamedTuple):
    """Each hit's object index, or −1; and for each object, its number of hits and the row of its centre."""

    owner: Array
    sizes: Array
    centres: Array


@kernel(checked=False, inline=True)
def compute_charge(inputs: LossInputs, j: int) -> float:
    return inputs.atanh_beta[j] ** 2 + inputs.q_min


@kernel(checked=False, inline=True)
def compute_charge_derivative(inputs: LossInputs, j: int) -> float:
    """dq/dβ."""
    return 2 * inputs.atanh_beta[j] / (1 - inputs.capped_beta[j] ** 2)


@kernel(checked=False)
def assign_objects(inputs: LossInputs, buffers: ObjectAssignment) -> int:
    """Number the objects in order of appearance with a hash table, and return their count.

    Each array of `buffers` has one element per hit.
    """
    owner, sizes, centres = buffers
    count = 0
    bits = 1
    while 1 << bits < 2 * len(owner):
        bits += 1
    slots = np.zeros(1 << bits, np.uint32)
    ids = np.empty(len(owner), np.int64)
    max_beta = np.empty(len(owner))
    for j in range(len(owner)):
        owner[j], object_id, beta = -1, inputs.ids[j], inputs.beta[j]
        if object_id > inputs.noise_threshold and inputs.interest[j]:
            # Fibonacci hashing, which disperses ids in arithmetic progression.
            slot = np.uint64(object_id ^ object_id >> 32) * GOLDEN_GAMMA >> np.uint64(64 - bits)
            while slots[slot] and ids[np.uintp(slots[slot] - 1)] != object_id:
                slot = np.uint64(np.intp(slot) + 1 & len(slots) - 1)
            if not slots[slot]:
                ids[count], sizes[count], centres[count], max_beta[count] = object_id, 0, j, beta
                slots[slot] = count = count + 1
            owner[j] = k = np.uintp(slots[slot] - 1)
            sizes[k] += 1
            centres[k] += (j - centres[k]) * (beta > max_beta[k])  # A branch would often be mispredicted.
            max_beta[k] = max(beta, max_beta[k])
    return count


@kernel(checked=False)
def compute_attractive_term(inputs: LossInputs, assignment: ObjectAssignment, grad_x: Array, grad_beta: Array) -> float:
    owner, sizes, centres = assignment
    x = inputs.x
    dimensions = inputs.x.shape[1]
    value = 0.0
    # One row per object, so that a hit reads few cache lines: the centre's coordinates, their gradient, the gradient
    # with respect to its charge, the object's weight in the mean, and the centre's charge.
    table = np.zeros((len(centres), 2 * dimensions + 3))
    for k, a in enumerate(centres):
        table[k, -1], table[k, -2] = compute_charge(inputs, a), 1 / (sizes[k] * len(centres))
        for d in range(dimensions):
            table[k, d] = x[a, d]
    grad_x[:], grad_beta[:] = 0, 0
    for j in range(len(x)):
        if owner[j] >= 0:
            object_index, squared_distance = np.uintp(owner[j]), 0.0
            q = compute_charge(inputs, j)
            q_centre = table[object_index, -1]
            weight = inputs.w[j] * table[object_index, -2]
            for d in range(dimensions):
                difference = x[j, d] - table[object_index, d]
                squared_distance += difference * difference
                grad_x[j, d] = gradient = 2 * weight * q * q_centre * difference
                table[object_index, np.uintp(dimensions + d)] -= gradient
            value += weight * q * q_centre * squared_distance
            grad_beta[j] = weight * q_centre * squared_distance * compute_charge_derivative(inputs, j)
            table[object_index, -3] += weight * q * squared_distance
    for k, a in enumerate(centres):
        grad_beta[a] = table[k, -3] * compute_charge_derivative(inputs, a)
        for d in range(dimensions):
            grad_x[a, d] = table[k, dimensions + d]
    return value


@kernel(checked=False)
def compute_coward_term(inputs: LossInputs, assignment: ObjectAssignment, grad_beta: Array) -> float:
    grad_beta[:], value, count = 0, 0.0, max(len(assignment.centres), 1)
    for a in assignment.centres:
        grad_beta[a], value = -1 / count, value + (1 - inputs.beta[a])
    return value / count


@kernel(checked=False, fastmath=True)
def compute_noise_term(inputs: LossInputs, grad_beta: Array) -> float:
    value, count = 0.0, 0
    for j in range(len(grad_beta)):
        is_noise = inputs.ids[j] <= inputs.noise_threshold
        value, count = value + is_noise * inputs.beta[j], count + is_noise
    for j in range(len(grad_beta)):
        grad_beta[j] = (inputs.ids[j] <= inputs.noise_threshold) * (1 / max(count, 1))
    return value / max(count, 1)


@kernel(checked=False)
def compute_payload_term(
    inputs: LossInputs, assignment: ObjectAssignment, grad_beta: Array, grad_prediction: Array
) -> float:
    """Hits that belong to no object are summed in bin 0, whose weight is zero."""
    count, errors, value = len(assignment.centres), inputs.errors, 0.0
    weights, means = np.zeros(count + 1), np.zeros(count + 1)
    for j in range(len(errors)):
        k, xi = np.uintp(assignment.owner[j] + 1), inputs.atanh_beta[j] ** 2
        weights[k], means[k] = weights[k] + xi, means[k] + xi * errors[j] ** 2
    weights[0] = means[0] = 0
    for object_index in range(1, count + 1):
        inverse = 1 / max(weights[object_index], 1e-30)
        weights[object_index], means[object_index] = inverse / count, means[object_index] * inverse
        value += means[object_index] / count
    for j in range(len(errors)):
        k = np.uintp(assignment.owner[j] + 1)
        grad_beta[j] = compute_charge_derivative(inputs, j) * (errors[j] ** 2 - means[k]) * weights[k]
        grad_prediction[j] = 2 * inputs.atanh_beta[j] ** 2 * errors[j] * weights[k]
    return value
