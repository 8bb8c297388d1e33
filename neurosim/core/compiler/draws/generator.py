"""The numba type of a generator, and the decorators that define its methods."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import boxing, imputils
from numba.core.typeconv import Conversion
from numba.extending import box, overload, overload_method, register_jitable, register_model, unbox
from numba.np.random.generator_core import NumPyRandomGeneratorTypeModel

# Without these, a function would inherit the options of its first caller.
_OPTIONS = {"fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINE_OPTIONS = _OPTIONS | {"forceinline": True}
_NUMBA_GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")


class GeneratorType(types.NumPyRandomGeneratorType):
    def __init__(self) -> None:
        super().__init__("Generator")
        self.name = "Generator"

    def can_convert_to(self, typing_context: Any, other: types.Type) -> Any:
        """A jitclass or an explicit signature may name numba's type."""
        return Conversion.safe if other == _NUMBA_GENERATOR else None


GENERATOR = GeneratorType()
register_model(GeneratorType)(NumPyRandomGeneratorTypeModel)
unbox(GeneratorType)(boxing.unbox_numpy_random_generator)
box(GeneratorType)(boxing.box_numpy_random_generator)
imputils.lower_cast(GeneratorType, types.NumPyRandomGeneratorType)(lambda context, builder, old, new, value: value)


def replace_generator_types(argument_type: types.Type) -> types.Type:
    """The type of an argument from Python, with `GENERATOR` for numba's generator type, also inside sequences."""
    if isinstance(argument_type, types.NumPyRandomGeneratorType):
        return GENERATOR
    if isinstance(argument_type, types.BaseTuple):
        item_types = [replace_generator_types(item_type) for item_type in argument_type]
        return types.BaseTuple.from_types(item_types, getattr(argument_type, "instance_class", None))
    if isinstance(argument_type, types.List):
        return argument_type.copy(dtype=replace_generator_types(argument_type.dtype))
    if isinstance(argument_type, types.ListType):
        return types.ListType(replace_generator_types(argument_type.item_type))
    return argument_type


def define_method(name: str) -> Any:
    """Decorate a function that takes the argument types of ``rng.<name>`` and returns the implementation."""

    def register_method(select_implementation: Any) -> Any:
        select_implementation.__name__ = name  # Error messages show it.
        return overload_method(GeneratorType, name, jit_options=_INLINE_OPTIONS)(select_implementation)

    return register_method


def define_generic(select_implementation: Callable[..., Any]) -> Any:
    """Turn a function from argument types to an implementation into a function that compiled code can call."""
    overload(select_implementation, jit_options=_INLINE_OPTIONS)(select_implementation)
    return select_implementation


define_function = register_jitable(**_OPTIONS)
define_inline_function = register_jitable(**_INLINE_OPTIONS)
