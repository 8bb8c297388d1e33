"""The univariate distributions: their parameters, and the constraints that NumPy puts on those."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numba import types


class Constraint(NamedTuple):
    """`violation` is a Python expression that is true for invalid values; ``{0}`` in it denotes the parameter."""

    violation: str
    requirement: str
    error: type[Exception] = ValueError


class Parameter(NamedTuple):
    """A parameter whose `default` is None is required."""

    name: str
    constraint: Constraint | None = None
    default: float | None = None
    is_integer: bool = False


class Distribution(NamedTuple):
    """The specification of one method of the generator.

    Attributes
    ----------
    relations
        The constraints that involve several parameters.
    result_type
        The type of a sample, unless `options` has a ``dtype``.
    sampler_arguments
        The arguments of NumPy's C function, where they are not simply the parameters.
    inline_sample
        An expression for a float64 sample, where a call to NumPy would add noticeably to its few nanoseconds.
    options
        The method's arguments after ``size``, with their defaults.
    """

    parameters: tuple[Parameter, ...] = ()
    result_type: types.Type = types.float64
    relations: tuple[Constraint, ...] = ()
    sampler_arguments: str = ""
    inline_sample: str = ""
    options: Mapping[str, Any] = {}


# As in NumPy, the first two accept NaN, which gives a NaN sample, and -0.0 counts as negative.
_POSITIVE = Constraint("{0} <= 0", "must be positive")
_NON_NEGATIVE = Constraint("{0} == {0} and copysign(1.0, {0}) < 0", "must not be negative")
_POSITIVE_NOT_NAN = Constraint("not {0} > 0", "must be positive and not NaN")
_PROBABILITY = Constraint("not 0 <= {0} <= 1", "must be in [0, 1]")
_POSITIVE_PROBABILITY = Constraint("not 0 < {0} <= 1", "must be in (0, 1]")
_COUNT = Constraint("{0} < 0", "must not be negative")
_URN_COUNT = Constraint("not 0 <= {0} < 10**9", "must be in [0, 10**9)")
#: Ten standard deviations below the largest int64.
_MAX_RATE = 2.0**63 - 10 * 2.0**31.5

_LOCATION_AND_SCALE = Parameter("loc", default=0.0), Parameter("scale", _NON_NEGATIVE, 1.0)
_SCALE = Parameter("scale", _NON_NEGATIVE, 1.0)
_SHAPE = Parameter("shape", _NON_NEGATIVE)
_DF, _DFNUM, _DFDEN, _A, _B = (Parameter(name, _POSITIVE) for name in ("df", "dfnum", "dfden", "a", "b"))
_NONCENTRALITY = Parameter("nonc", _NON_NEGATIVE)
_DTYPE_AND_OUT = {"dtype": np.float64, "out": None}
_UNIFORM = "next_double(bit_generator)"
_NORMAL = "random_standard_normal(bit_generator)"
_EXPONENTIAL = "random_standard_exponential(bit_generator)"

DISTRIBUTIONS = {
    "beta": Distribution((_A, _B)),
    "binomial": Distribution(
        (Parameter("n", _COUNT, is_integer=True), Parameter("p", _PROBABILITY)), types.int64, sampler_arguments="p, n"
    ),
    "chisquare": Distribution((_DF,)),
    "exponential": Distribution((_SCALE,), inline_sample=f"scale * {_EXPONENTIAL}"),
    "f": Distribution((_DFNUM, _DFDEN)),
    "gamma": Distribution((_SHAPE, _SCALE)),
    "geometric": Distribution((Parameter("p", _POSITIVE_PROBABILITY),), types.int64),
    "gumbel": Distribution(_LOCATION_AND_SCALE),
    "hypergeometric": Distribution(
        (
            Parameter("ngood", _URN_COUNT, is_integer=True),
            Parameter("nbad", _URN_COUNT, is_integer=True),
            Parameter("nsample", _COUNT, is_integer=True),
        ),
        types.int64,
        (Constraint("nsample > ngood + nbad", "nsample must be at most ngood + nbad"),),
    ),
    "laplace": Distribution(_LOCATION_AND_SCALE),
    "logistic": Distribution(_LOCATION_AND_SCALE),
    "lognormal": Distribution((Parameter("mean", default=0.0), Parameter("sigma", _NON_NEGATIVE, 1.0))),
    "logseries": Distribution((Parameter("p", Constraint("not 0 <= {0} < 1", "must be in [0, 1)")),), types.int64),
    "negative_binomial": Distribution(
        (Parameter("n", _POSITIVE_NOT_NAN), Parameter("p", _POSITIVE_PROBABILITY)),
        types.int64,
        (Constraint(f"(1 - p) / p * (n + 10 * sqrt(n)) > {_MAX_RATE}", "n is too large or p too small for an int64"),),
    ),
    "noncentral_chisquare": Distribution((_DF, _NONCENTRALITY)),
    "noncentral_f": Distribution((_DFNUM, _DFDEN, _NONCENTRALITY)),
    "normal": Distribution(_LOCATION_AND_SCALE, inline_sample=f"loc + scale * {_NORMAL}"),
    "pareto": Distribution((_A,)),
    "poisson": Distribution(
        (Parameter("lam", Constraint(f"not 0 <= {{0}} <= {_MAX_RATE}", f"must be in [0, {_MAX_RATE:.3g}]"), 1.0),),
        types.int64,
    ),
    "power": Distribution((_A,)),
    "random": Distribution(inline_sample=_UNIFORM, options=_DTYPE_AND_OUT),
    "rayleigh": Distribution((_SCALE,)),
    "standard_cauchy": Distribution(),
    "standard_exponential": Distribution(
        inline_sample=_EXPONENTIAL, options={"dtype": np.float64, "method": "zig", "out": None}
    ),
    "standard_gamma": Distribution((_SHAPE,), options=_DTYPE_AND_OUT),
    "standard_normal": Distribution(inline_sample=_NORMAL, options=_DTYPE_AND_OUT),
    "standard_t": Distribution((_DF,)),
    "triangular": Distribution(
        (Parameter("left"), Parameter("mode"), Parameter("right")),
        relations=(
            Constraint("left > mode or mode > right", "mode must be in [left, right]"),
            Constraint("left == right", "left must be less than right"),
        ),
    ),
    "uniform": Distribution(
        (Parameter("low", default=0.0), Parameter("high", default=1.0)),
        relations=(
            Constraint("not isfinite(high - low)", "high - low must be finite", OverflowError),
            Constraint("copysign(1.0, high - low) < 0", "high must not be less than low"),
        ),
        inline_sample=f"low + (high - low) * {_UNIFORM}",
    ),
    "vonmises": Distribution((Parameter("mu"), Parameter("kappa", _NON_NEGATIVE))),
    "wald": Distribution((Parameter("mean", _POSITIVE), Parameter("scale", _POSITIVE))),
    "weibull": Distribution((Parameter("a", _NON_NEGATIVE),)),
    "zipf": Distribution((Parameter("a", Constraint("not {0} > 1", "must be greater than 1")),), types.int64),
}
