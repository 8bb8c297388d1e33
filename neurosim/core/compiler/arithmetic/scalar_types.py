"""The types of numbers in compiled code.

NumPy's promotion depends on whether a number is a Python number, which is weak, or a NumPy scalar. Each such case is a
`Variant`. numba's int64, float64, complex128 and boolean represent the Python numbers, and its narrower types for the
NumPy scalars. `Scalar` covers the rest: NumPy's 64-bit scalars, and variables such as ``total`` in
``total = 0; total += x[i]``, whose variant depends on the path taken and is therefore stored as a tag.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import cgutils, imputils
from numba.core.registry import cpu_target
from numba.extending import box, models, register_model, unbox


class Variant(NamedTuple):
    """A Python number or a NumPy scalar of one dtype."""

    name: str
    is_python: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.name)

    @property
    def machine_type(self) -> types.Type:
        """numba has no float16 on the CPU, so a float32 holds the rounded value."""
        return types.float32 if self.name == "float16" else numba.from_dtype(self.dtype)


BOOL, INT, FLOAT, COMPLEX = (Variant(name, True) for name in ("bool", "int64", "float64", "complex128"))
#: A Python integer from 2⁶³ to 2⁶⁴ − 1.
LARGE_INT = Variant("uint64", True)
_PYTHON_VARIANTS = (BOOL, INT, FLOAT, COMPLEX, LARGE_INT)
_TAGS = {
    variant: cgutils.int8_t(index)
    for index, variant in enumerate([*_PYTHON_VARIANTS, *(Variant(np.dtype(code).name) for code in "?bhiqBHIQefdFD")])
}


class Scalar(types.Type):
    """A number that is one of `variants`."""

    def __init__(self, variants: tuple[Variant, ...]) -> None:
        self.variants = variants
        super().__init__("_or_".join(f"{'python' if v.is_python else 'numpy'}_{v.name}" for v in variants))


@register_model(Scalar)
def _make_model(manager: Any, scalar: Scalar) -> Any:
    """A single variant is its machine type. Several are a tag and one member per machine type."""
    if len(scalar.variants) == 1:
        return manager[scalar.variants[0].machine_type]
    members = {str(variant.machine_type): variant.machine_type for variant in scalar.variants}
    return models.StructModel(manager, scalar, [("tag", types.uint8), *members.items()])


@functools.cache
def get_variants(value_type: types.Type) -> tuple[Variant, ...]:
    """The variants that a value of `value_type` can be; none if it is not a number."""
    if isinstance(value_type, Scalar):
        return value_type.variants
    if not isinstance(value_type, types.Number | types.Boolean):
        return ()
    name = types.unliteral(value_type).name
    is_python = isinstance(value_type, types.Literal) or name in ("bool", "int64", "float64", "complex128")
    return (Variant(name, is_python),)


def make_type(variants: Iterable[Variant]) -> types.Type:
    """The inverse of `get_variants`."""
    ordered = tuple(sorted(set(variants)))
    machine_type = ordered[0].machine_type
    return machine_type if get_variants(machine_type) == ordered else Scalar(ordered)


def map_leaves(function: Callable[[types.Type], types.Type], value_type: types.Type) -> types.Type:
    """Apply `function` to a type, or to the members of a tuple, pair or optional type."""
    if isinstance(value_type, types.BaseTuple) and not isinstance(value_type, types.LiteralStrKeyDict):
        members = [map_leaves(function, member) for member in value_type]
        if members == list(value_type):
            return value_type
        return types.BaseTuple.from_types(members, getattr(value_type, "instance_class", None))
    if isinstance(value_type, types.Optional):
        return types.Optional(map_leaves(function, value_type.type))
    if isinstance(value_type, types.Pair):
        return types.Pair(map_leaves(function, value_type.first_type), value_type.second_type)
    return function(value_type)


def _get_common_type(value_type: types.Type) -> types.Type:
    if not isinstance(value_type, Scalar):
        return value_type
    common = cpu_target.typing_context.unify_types(*(variant.machine_type for variant in value_type.variants))
    are_integers = all(variant.dtype.kind in "biu" for variant in value_type.variants)
    return types.int64 if are_integers and common == types.float64 else common  # uint64 with a signed integer.


def to_numba_type(value_type: types.Type) -> types.Type:
    """The type in which numba's own functions receive a value."""
    return map_leaves(_get_common_type, value_type)


def to_numpy_type(value_type: types.Type) -> types.Type:
    """The same type, with each number a NumPy scalar."""

    def convert_leaf(leaf: types.Type) -> types.Type:
        variants = get_variants(leaf)
        return make_type(Variant(variant.name) for variant in variants) if variants else leaf

    return map_leaves(convert_leaf, value_type)


def to_python_type(value_type: types.Type) -> types.Type:
    """The type of what Python receives when numba returns a value of `value_type`."""

    def convert_leaf(leaf: types.Type) -> types.Type:
        if isinstance(leaf, types.Literal) or not isinstance(leaf, types.Number):
            return leaf
        if isinstance(leaf, types.Integer):
            return make_type([INT, LARGE_INT]) if leaf == types.uint64 else types.int64
        return types.float64 if isinstance(leaf, types.Float) else types.complex128

    return map_leaves(convert_leaf, value_type)


def to_boxed_type(value_type: types.Type) -> types.Type:
    """The type in which to return a value to Python, where numba would turn a NumPy scalar into a Python number."""

    def convert_leaf(leaf: types.Type) -> types.Type:
        variants = get_variants(leaf)
        return leaf if all(variant.is_python for variant in variants) else Scalar(variants)

    return map_leaves(convert_leaf, value_type)


def is_variant(builder: Any, value: Any, variant: Variant) -> Any:
    """Whether a value with several variants is `variant`."""
    return builder.icmp_unsigned("==", builder.extract_value(value, 0), _TAGS[variant])


def unpack_variant(context: Any, builder: Any, value_type: types.Type, value: Any, variant: Variant) -> Any:
    """The machine value, which is meaningful only if the value is `variant`."""
    if isinstance(value_type, types.Literal):
        return context.get_constant(variant.machine_type, value_type.literal_value)
    if len(get_variants(value_type)) == 1:
        return value
    return context.data_model_manager[value_type].get(builder, value, str(variant.machine_type))


def pack_variant(context: Any, builder: Any, value_type: types.Type, value: Any, variant: Variant) -> Any:
    """The inverse of `unpack_variant`."""
    if len(get_variants(value_type)) == 1:
        return value
    packed = builder.insert_value(context.get_constant_null(value_type), _TAGS[variant], 0)
    return context.data_model_manager[value_type].set(builder, packed, value, str(variant.machine_type))


def _select_variant(context: Any, builder: Any, source: types.Type, value: Any, convert: Callable[..., Any]) -> Any:
    """``convert(machine_value, variant)`` for the variant that `value` is. It must have no side effects."""
    first, *others = get_variants(source)
    result = convert(unpack_variant(context, builder, source, value, first), first)
    for variant in others:
        converted = convert(unpack_variant(context, builder, source, value, variant), variant)
        result = builder.select(is_variant(builder, value, variant), converted, result)
    return result


@imputils.lower_cast(Scalar, Scalar)
@imputils.lower_cast(types.Number, Scalar)
@imputils.lower_cast(types.Boolean, Scalar)
def _cast_to_scalar(context: Any, builder: Any, source: types.Type, target: Scalar, value: Any) -> Any:
    def convert_variant(machine_value: Any, variant: Variant) -> Any:
        if variant not in target.variants and variant.name == "uint64" and LARGE_INT in target.variants:
            large, small = (pack_variant(context, builder, target, machine_value, v) for v in (LARGE_INT, INT))
            return builder.select(builder.icmp_signed("<", machine_value, machine_value.type(0)), large, small)
        variant = variant if variant in target.variants else Variant(variant.name)
        return pack_variant(context, builder, target, machine_value, variant)

    return _select_variant(context, builder, source, value, convert_variant)


@imputils.lower_cast(Scalar, types.Number)
@imputils.lower_cast(Scalar, types.Boolean)
def _cast_from_scalar(context: Any, builder: Any, source: Scalar, target: types.Type, value: Any) -> Any:
    for variant in source.variants if target == types.int64 and len(source.variants) > 1 else ():
        if variant.name == "uint64":
            machine_value = unpack_variant(context, builder, source, value, variant)
            is_large = builder.icmp_signed("<", machine_value, machine_value.type(0))
            with cgutils.if_unlikely(builder, builder.and_(is_variant(builder, value, variant), is_large)):
                context.call_conv.return_user_exc(builder, OverflowError, ("an integer argument exceeds int64",))
    return _select_variant(
        context, builder, source, value, lambda item, variant: context.cast(builder, item, variant.machine_type, target)
    )


@imputils.lower_cast(types.Pair, types.Pair)
def _cast_pair(context: Any, builder: Any, source: types.Pair, target: types.Pair, value: Any) -> Any:
    first = context.cast(builder, builder.extract_value(value, 0), source.first_type, target.first_type)
    pair = builder.insert_value(context.get_constant_null(target), first, 0)
    return builder.insert_value(pair, builder.extract_value(value, 1), 1)


@imputils.lower_cast(types.BaseNamedTuple, types.BaseNamedTuple)
def _cast_named_tuple(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    members = zip(cgutils.unpack_tuple(builder, value, len(source)), source, target, strict=True)
    return context.make_tuple(builder, target, [context.cast(builder, *member) for member in members])


@box(Scalar)
def _box_scalar(scalar: Scalar, value: Any, c: Any) -> Any:
    result = cgutils.alloca_once_value(c.builder, c.pyapi.get_null_object())
    for variant in scalar.variants:
        matches = is_variant(c.builder, value, variant) if len(scalar.variants) > 1 else cgutils.true_bit
        with c.builder.if_then(matches):
            number = c.box(variant.machine_type, unpack_variant(c.context, c.builder, scalar, value, variant))
            if not variant.is_python:
                constructor = c.pyapi.unserialize(c.pyapi.serialize_object(variant.dtype.type))
                number, python_number = c.pyapi.call_function_objargs(constructor, [number]), number
                c.pyapi.decref(python_number)
                c.pyapi.decref(constructor)
            c.builder.store(number, result)
    return c.builder.load(result)


class _NumPyArgument:
    """A NumPy scalar that numba would give the type of a Python number."""

    def __init__(self, value: np.generic) -> None:
        self._numba_type_, self.value = _ARGUMENT_TYPES[type(value)], value


_ARGUMENT_TYPES = {v.dtype.type: Scalar((Variant(v.name),)) for v in (BOOL, INT, FLOAT, COMPLEX)}


def wrap_argument(value: Any) -> Any:
    """An argument of a call from Python, in a form that keeps a NumPy scalar distinct from a Python number."""
    if type(value) is tuple:
        return tuple(map(wrap_argument, value))
    return _NumPyArgument(value) if type(value) in _ARGUMENT_TYPES else value


@unbox(Scalar)
def _unbox_scalar(scalar: Scalar, wrapper: Any, c: Any) -> Any:
    value = c.pyapi.object_getattr_string(wrapper, "value")
    native = c.unbox(scalar.variants[0].machine_type, value)
    c.pyapi.decref(value)
    return native


def get_kind_rank(value_type: types.Type) -> int:
    """The position in the order bool < integer < float < complex < any other type."""
    kinds = types.Boolean, types.Integer, types.Float, types.Complex
    return next((index for index, cls in enumerate(kinds) if isinstance(value_type, cls)), len(kinds))
