"""Generates a method for each entry of `DISTRIBUTIONS`.

The source of a method is written for its argument types, so a scalar draw is only its checks and one call. A draw of an
array validates all elements first: as in NumPy, an error does not advance the generator.
"""

import inspect
import math
import textwrap
from typing import Any

import numpy as np
from numba import types
from numba.core import errors
from numba.np.random.distributions import random_standard_exponential, random_standard_normal
from numba.np.random.generator_core import next_double

from neurosim.core.compiler.draws import arguments
from neurosim.core.compiler.draws.arguments import get_default, get_element_type, is_none, is_scalar, resolve_dtype
from neurosim.core.compiler.draws.generator import define_method
from neurosim.core.compiler.draws.native import bind_sampler
from neurosim.core.compiler.draws.table import DISTRIBUTIONS, Constraint, Distribution, Parameter

_NAMESPACE = {"__name__": __name__, "np": np, "arguments": arguments}
_NAMESPACE |= {f.__name__: f for f in (next_double, random_standard_exponential, random_standard_normal)}
_NAMESPACE |= {name: getattr(math, name) for name in ("copysign", "isfinite", "log1p", "sqrt")}


def _indent_lines(lines: list[str]) -> list[str]:
    return [textwrap.indent(line, "    ") for line in lines]


class _MethodWriter:
    """Writes the body of one method, given the type of each argument."""

    def __init__(self, name: str, argument_types: dict[str, Any]) -> None:
        self.name, self.distribution, self.argument_types = name, DISTRIBUTIONS[name], argument_types
        self.arrays = [p for p in self.distribution.parameters if not is_scalar(argument_types[p.name])]
        self.dtype = self.distribution.result_type
        if "dtype" in argument_types:
            self.dtype = resolve_dtype(argument_types["dtype"])
            if self.dtype not in (types.float32, types.float64):
                raise errors.TypingError(f"rng.{name}: dtype must be float32 or float64, not {self.dtype}")

    def write_body(self) -> list[str]:
        lines = [line for parameter in self.distribution.parameters for line in self.write_conversion(parameter)]
        relations = [line for relation in self.distribution.relations for line in self.write_check(relation)]
        lines.append("bit_generator = rng.bit_generator")
        if not self.arrays and is_none(self.argument_types["size"]) and is_none(self.argument_types.get("out")):
            return [*lines, *relations, f"return {self.write_sample()}"]
        lines.append("result_shape = ()")
        lines += [f"result_shape = arguments.broadcast_shapes(result_shape, {p.name}_array.shape)" for p in self.arrays]
        lines += self.write_loop(relations) if relations and self.arrays else relations
        lines += self.write_allocation()
        return [*lines, *self.write_loop([f"samples[i] = {self.write_sample()}"]), "return result"]

    def write_conversion(self, parameter: Parameter) -> list[str]:
        """Validate a parameter, and convert it to the sampler's type or to the array ``<name>_array``."""
        name, argument_type = parameter.name, self.argument_types[parameter.name]
        element_type = get_element_type(f"rng.{self.name}: {name}", argument_type)
        check = self.write_check(parameter.constraint, name) if parameter.constraint else []
        if parameter not in self.arrays:
            value = f"{name}[()]" if isinstance(argument_type, types.Array) else name
            return [self.write_cast(parameter, value), *check]
        if parameter.is_integer and isinstance(element_type, types.Float):
            raise errors.TypingError(f"rng.{self.name}: {name} must be an array of integers, not of {element_type}")
        lines = [f"{name}_array = arguments.convert_parameter({name})"]
        loop = [f"for element in {name}_array.flat:", *_indent_lines([self.write_cast(parameter, "element"), *check])]
        return lines + loop if check else lines

    def write_cast(self, parameter: Parameter, value: str) -> str:
        return f"{parameter.name} = {'arguments.convert_count' if parameter.is_integer else 'np.float64'}({value})"

    def write_check(self, constraint: Constraint, name: str = "") -> list[str]:
        message = f"rng.{self.name}: " + f"{name} {constraint.requirement}".strip()
        return [f"if {constraint.violation.format(name)}:", f"    raise {constraint.error.__name__}({message!r})"]

    def write_allocation(self) -> list[str]:
        """Define ``result``, its final ``result_shape``, and ``samples``, which is a flat view of it."""
        out = self.argument_types.get("out")
        if is_none(out):
            return [
                "result_shape = arguments.get_result_shape(result_shape, size)",
                f"result = np.empty(result_shape, np.{self.dtype})",
                "samples = result.flat",
            ]
        if not (isinstance(out, types.Array) and out.dtype == self.dtype and out.mutable):
            raise errors.TypingError(f"rng.{self.name}: out must be a writeable array of {self.dtype}, not {out}")
        lines = self.write_check(
            Constraint("not (out.flags.c_contiguous or out.flags.f_contiguous)", "out must be contiguous")
        )
        if not is_none(self.argument_types["size"]):
            lines += self.write_check(Constraint("arguments.convert_size(size) != out.shape", "size must be out.shape"))
        if self.arrays:
            lines += self.write_check(Constraint("not out.flags.c_contiguous", "out must be C-contiguous"))
        return [
            *lines,
            "result, result_shape = out, arguments.get_result_shape(result_shape, out.shape)",
            "samples = np.lib.stride_tricks.as_strided(out, (out.size,), (out.itemsize,))",
        ]

    def write_loop(self, body: list[str]) -> list[str]:
        """A loop over the index ``i`` of each element of ``result_shape``, with every parameter as a number."""
        lines = [f"{p.name}_flat = arguments.broadcast_flat({p.name}_array, result_shape)" for p in self.arrays]
        casts = [self.write_cast(p, f"{p.name}_flat[i]") for p in self.arrays]
        return [*lines, "for i in range(arguments.count_elements(result_shape)):", *_indent_lines(casts + body)]

    def write_sample(self) -> str:
        """The expression that draws one number."""
        is_single = self.dtype == types.float32
        values = [f"np.float32({p.name})" if is_single else p.name for p in self.distribution.parameters]
        packed = self.distribution.sampler_arguments or "".join(f"{value}, " for value in values)
        sample = f"sample_{self.name}_{self.dtype}(bit_generator, ({packed}))"
        if self.distribution.inline_sample and not is_single:
            sample = self.distribution.inline_sample
        if get_default(self.argument_types.get("method", "zig")) != "zig":
            uniform = f"np.float64(sample_random_{self.dtype}(bit_generator, ()))"
            return f"{sample} if method == 'zig' else np.{self.dtype}(-log1p(-{uniform}))"
        return sample


def _define_distribution(name: str, distribution: Distribution) -> None:
    required = inspect.Parameter.empty
    parameters = {p.name: required if p.default is None else p.default for p in distribution.parameters}
    defaults = {"rng": required, **parameters, "size": None, **distribution.options}
    parameter_kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [inspect.Parameter(key, parameter_kind, default=value) for key, value in defaults.items()]
    )

    def generate_method(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        body = _MethodWriter(name, bound.arguments).write_body()
        definitions: dict[str, Any] = {}
        exec("\n".join([f"def {name}({', '.join(defaults)}):", *_indent_lines(body)]), _NAMESPACE, definitions)
        definitions[name].__defaults__ = tuple(v for v in defaults.values() if v is not required)
        return definitions[name]

    generate_method.__signature__ = signature  # type: ignore[attr-defined]
    define_method(name)(generate_method)
    c_name = "standard_uniform" if name == "random" else name
    _NAMESPACE[f"sample_{name}_{distribution.result_type}"] = bind_sampler(c_name, distribution.result_type)
    if "dtype" in distribution.options:
        _NAMESPACE[f"sample_{name}_float32"] = bind_sampler(f"{c_name}_f", types.float32)


for _name, _distribution in DISTRIBUTIONS.items():
    _define_distribution(_name, _distribution)
