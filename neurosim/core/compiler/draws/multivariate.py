# mypy: allow-untyped-defs
"""The distributions whose sample is a vector."""

from typing import Any

import numpy as np
from numba import types
from numba.core import errors

from neurosim.core.compiler.draws.arguments import (
    broadcast_flat,
    broadcast_shapes,
    convert_count,
    convert_parameter,
    convert_size,
    count_elements,
    get_element,
    get_element_type,
    get_option,
    get_result_shape,
    get_shape,
    is_scalar,
)
from neurosim.core.compiler.draws.generator import define_function, define_method
from neurosim.core.compiler.draws.indices import sum_compensated
from neurosim.core.compiler.draws.native import bind_sampler

_sample_beta = bind_sampler("beta", types.float64)
_sample_multinomial = bind_sampler("multinomial", types.none)
_sample_by_counts = bind_sampler("multivariate_hypergeometric_count", types.int32)
_sample_by_marginals = bind_sampler("multivariate_hypergeometric_marginals", types.none)


def _require_array(name: str, argument: Any, *, is_integer: bool = False) -> None:
    if isinstance(get_element_type(name, argument), types.Float) and is_integer:
        raise errors.TypingError(f"{name} must hold integers, not {argument}")
    if is_scalar(argument):
        raise errors.TypingError(f"{name} must be an array or a sequence, not {argument}")


@define_function
def _copy_flat(array: Any, dtype: Any) -> Any:
    elements = np.empty(array.size, dtype)
    for i, element in enumerate(array.flat):
        elements[i] = element
    return elements


@define_method("multinomial")
def _select_multinomial(rng, n, pvals, size=None):
    def draw_vectors(rng, n, pvals, size=None):
        trials, array = convert_parameter(n), convert_parameter(pvals)
        probabilities, length = _copy_flat(array, np.float64), array.shape[-1]
        if length == 0:
            raise ValueError("rng.multinomial: the last dimension of pvals must not be empty")
        for probability in probabilities:
            if not 0 <= probability <= 1:
                raise ValueError("rng.multinomial: pvals must be in [0, 1]")
        starts = np.empty(len(probabilities) // length, np.intp)
        for i in range(len(starts)):
            starts[i] = i * length
            if sum_compensated(probabilities[i * length : (i + 1) * length - 1]) > 1 + 1e-12:
                raise ValueError("rng.multinomial: sum(pvals[:-1]) must be at most 1, also when cast to float64")
        shape = get_result_shape(broadcast_shapes(get_shape(trials), array.shape[:-1]), size)
        result = np.zeros((*shape, length), np.int64)
        flat_trials, samples = broadcast_flat(trials, shape), result.ravel()
        flat_starts = broadcast_flat(convert_parameter(starts.reshape(array.shape[:-1])), shape)
        for i in range(count_elements(shape)):
            if convert_count(get_element(flat_trials, i)) < 0:
                raise ValueError("rng.multinomial: n must not be negative")
        for i in range(count_elements(shape)):
            count, row = convert_count(get_element(flat_trials, i)), probabilities[get_element(flat_starts, i) :]
            _sample_multinomial(rng.bit_generator, (count, samples[i * length :], row, length))
        return result

    _require_array("rng.multinomial: pvals", pvals)
    if not is_scalar(n):
        _require_array("rng.multinomial: n", n, is_integer=True)
    return draw_vectors


@define_function
def _normalise_gammas(rng: Any, alpha: Any, sample: Any) -> None:
    total = 0.0
    for i in range(len(alpha)):
        sample[i] = rng.standard_gamma(alpha[i])
        total += sample[i]
    for i in range(len(alpha)):
        sample[i] *= 1 / total


@define_function
def _break_sticks(rng: Any, alpha: Any, tail_sums: Any, sample: Any) -> None:
    """For small `alpha`, where all gamma variates may be zero."""
    remainder = 1.0
    for i in range(len(alpha) - 1):
        fraction = _sample_beta(rng.bit_generator, (alpha[i], tail_sums[i + 1]))
        sample[i] = remainder * fraction
        remainder *= 1 - fraction
        if tail_sums[i + 1] == 0:
            break
    sample[-1] = remainder


@define_method("dirichlet")
def _select_dirichlet(rng, alpha, size=None):
    def draw_vectors(rng, alpha, size=None):
        array = convert_parameter(alpha)
        weights, length = _copy_flat(array, np.float64), array.size
        tail_sums, is_small = np.zeros(length + 1), True
        for i in range(length - 1, -1, -1):
            if weights[i] < 0 or array.ndim != 1:
                raise ValueError("rng.dirichlet: alpha must have one dimension and no negative values")
            tail_sums[i] = tail_sums[i + 1] + weights[i]
            is_small &= weights[i] < 0.1
        result = np.zeros((*convert_size(size), length))
        samples = result.ravel()
        for start in range(0, len(samples), max(length, 1)):
            if not is_small:
                _normalise_gammas(rng, weights, samples[start : start + length])
            elif tail_sums[0] > 0:
                _break_sticks(rng, weights, tail_sums, samples[start : start + length])
        return result

    _require_array("rng.dirichlet: alpha", alpha)
    return draw_vectors


@define_method("multivariate_hypergeometric")
def _select_multivariate_hypergeometric(rng, colors, nsample, size=None, method="marginals"):
    def draw_vectors(rng, colors, nsample, size=None, method="marginals"):
        array = convert_parameter(colors)
        counts, total = _copy_flat(array, np.int64), 0
        for count in counts:
            if count < 0 or array.ndim != 1:
                raise ValueError(
                    "rng.multivariate_hypergeometric: colors must have one dimension and no negative values"
                )
            if count >= limit - total:
                raise ValueError(
                    "rng.multivariate_hypergeometric: sum(colors) must be below 10**9, or 2**60 for 'count'"
                )
            total += count
        if not 0 <= np.int64(nsample) <= total:
            raise ValueError("rng.multivariate_hypergeometric: nsample must be in [0, sum(colors)]")
        shape = convert_size(size)
        result = np.zeros((*shape, len(counts)), np.int64)
        arguments = total, len(counts), counts, np.int64(nsample), count_elements(shape), result
        if uses_marginals:
            _sample_by_marginals(rng.bit_generator, arguments)
        elif _sample_by_counts(rng.bit_generator, arguments):
            raise MemoryError("rng.multivariate_hypergeometric: sum(colors) is too large for method='count'")
        return result

    _require_array("rng.multivariate_hypergeometric: colors", colors, is_integer=True)
    if not isinstance(nsample, types.Integer):
        raise errors.TypingError(f"rng.multivariate_hypergeometric: nsample must be an integer, not {nsample}")
    uses_marginals = (
        get_option("rng.multivariate_hypergeometric: method", method, ("marginals", "count")) == "marginals"
    )
    limit = 10**9 if uses_marginals else 2**60
    return draw_vectors


@define_function
def _scale_columns(vectors: Any, values: Any) -> Any:
    for i, j in np.ndindex(vectors.shape):
        vectors[i, j] *= np.sqrt(abs(values[j]))
    return vectors


@define_function
def _factorise_svd(covariance: Any, tolerance: float) -> tuple[Any, bool]:
    left, values, right = np.linalg.svd(covariance)
    is_valid = True
    for i, j in np.ndindex(covariance.shape):
        element = 0.0
        for k in range(len(values)):
            element += right[k, i] * values[k] * right[k, j]
        is_valid &= abs(element - covariance[i, j]) <= tolerance * (1 + abs(covariance[i, j]))
    return _scale_columns(left, values), is_valid


@define_function
def _factorise_eigh(covariance: Any, tolerance: float) -> tuple[Any, bool]:
    values, vectors = np.linalg.eigh(covariance)
    return _scale_columns(vectors, values), len(values) == 0 or values[0] >= -tolerance


@define_function
def _factorise_cholesky(covariance: Any, tolerance: float) -> tuple[Any, bool]:
    return np.linalg.cholesky(covariance), True


#: Each gives a matrix F with F Fᵀ = covariance, and whether the covariance is valid.
_FACTORISATIONS = {"svd": _factorise_svd, "eigh": _factorise_eigh, "cholesky": _factorise_cholesky}


@define_method("multivariate_normal")
def _select_multivariate_normal(rng, mean, cov, size=None, check_valid="warn", tol=1e-8, method="svd"):
    def draw_vectors(rng, mean, cov, size=None, check_valid="warn", tol=1e-8, method="svd"):
        mean_array, cov_array = convert_parameter(mean), convert_parameter(cov)
        length = mean_array.size
        if mean_array.ndim != 1 or cov_array.shape != (length, length):
            raise ValueError("rng.multivariate_normal: mean must have shape (n,) and cov must have shape (n, n)")
        centre, covariance = _copy_flat(mean_array, np.float64), _copy_flat(cov_array, np.float64)
        factor, is_valid = factorise(covariance.reshape(length, length), tol)
        if not is_valid and not ignores_validity:  # Also for "warn", since compiled code can't issue a warning.
            raise ValueError("rng.multivariate_normal: cov must be symmetric and positive semidefinite")
        shape = convert_size(size)
        normals, result = rng.standard_normal((count_elements(shape), length)), np.zeros((*shape, length))
        samples = result.reshape(normals.shape)
        for row, i in np.ndindex(normals.shape):
            for j in range(length):
                samples[row, i] += normals[row, j] * factor[i, j]
            samples[row, i] += centre[i]
        return result

    _require_array("rng.multivariate_normal: mean", mean)
    _require_array("rng.multivariate_normal: cov", cov)
    factorise = _FACTORISATIONS[get_option("rng.multivariate_normal: method", method, _FACTORISATIONS)]
    ignores_validity = (
        get_option("rng.multivariate_normal: check_valid", check_valid, ("warn", "raise", "ignore")) == "ignore"
    )
    return draw_vectors
