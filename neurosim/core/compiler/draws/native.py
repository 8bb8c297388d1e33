"""Calls to the C functions with which NumPy samples, so that values equal those of the installed version.

They are NumPy's C API for random numbers, declared in ``numpy/random/distributions.h`` and exported for use from CFFI.
"""

import ctypes
from typing import Any

import llvmlite.binding
from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.random import _generator

from neurosim.core.compiler.intrinsics import emit_external_call

_library = ctypes.CDLL(_generator.__file__)
#: The members of ``bitgen_t`` that samplers read, as numba names them.
_BIT_GENERATOR_MEMBERS = ("state", "fnptr_next_uint64", "fnptr_next_uint32", "fnptr_next_double")
#: Enough for a ``binomial_t``, which has 17 words.
_BINOMIAL_CACHE = llvm.ArrayType(llvm.IntType(64), 32)


def bind_sampler(name: str, result_type: types.Type) -> Any:
    """The C function ``random_<name>``, as ``sampler(bit_generator, arguments)``.

    The tuple `arguments` must have exactly the C function's types, with a contiguous array for a pointer.
    """
    symbol = f"neurosim_random_{name}"  # Cached code finds the function by this name.
    llvmlite.binding.add_symbol(symbol, ctypes.cast(_library[f"random_{name}"], ctypes.c_void_p).value)

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bit_generator = context.make_helper(builder, signature.args[0], values[0])
        members = [getattr(bit_generator, member) for member in _BIT_GENERATOR_MEMBERS]
        arguments = [cgutils.alloca_once_value(builder, cgutils.pack_array(builder, members))]
        for argument_type, value in zip(signature.args[1], cgutils.unpack_tuple(builder, values[1]), strict=True):
            is_array = isinstance(argument_type, types.Array)
            arguments.append(context.make_array(argument_type)(context, builder, value).data if is_array else value)
        if name in ("binomial", "multinomial"):  # Zeroed on entry to the caller, so a loop computes the setup once.
            arguments.append(cgutils.alloca_once(builder, _BINOMIAL_CACHE))
        if result_type == types.none:
            emit_external_call(builder, symbol, llvm.VoidType(), *arguments)
            return context.get_dummy_value()
        return emit_external_call(builder, symbol, context.get_value_type(result_type), *arguments)

    return intrinsic(
        lambda typing_context, bit_generator, arguments: (result_type(bit_generator, arguments), emit_code)
    )
