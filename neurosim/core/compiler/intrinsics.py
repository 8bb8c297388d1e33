"""Intrinsics for low-level operations that numba doesn't provide."""

from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from neurosim.core.compiler.array_geometry import emit_array_view, emit_typed_pointer


@intrinsic
def call_address(typing_context: Any, code_address: Any, frame: Any, argument: Any) -> Any:
    """Call the compiled method at `code_address`. An exception that it raises propagates as usual.

    A method that takes no argument ignores it: in every C calling convention the caller owns the arguments.
    """

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        argument_types, convention = [types.voidptr, types.intp], context.call_conv
        callee = builder.inttoptr(args[0], convention.get_function_type(types.none, argument_types).as_pointer())
        values = [builder.inttoptr(args[1], cgutils.voidptr_t), args[2]]
        status, _ = convention.call_function(builder, callee, types.none, argument_types, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.intp, types.intp, types.intp), emit_code


@intrinsic
def read_flag(typing_context: Any, address: Any) -> Any:
    """The bool at an address."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.is_not_null(builder, builder.load(builder.inttoptr(args[0], llvm.IntType(8).as_pointer())))

    return types.boolean(types.intp), emit_code


def emit_external_call(builder: Any, name: str, return_type: llvm.Type, *args: Any) -> Any:
    """Call a C function or an LLVM intrinsic by name."""
    function_type = llvm.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


def get_type_suffix(llvm_type: llvm.Type) -> str:
    """The suffix for a type in the name of an overloaded LLVM intrinsic."""
    if isinstance(llvm_type, llvm.VectorType):
        return f"v{llvm_type.count}{get_type_suffix(llvm_type.element)}"
    return str(llvm_type.intrinsic_name)


@intrinsic
def fused_multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c for three floats, or three vectors, of one type; one instruction where the processor has it."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_external_call(builder, f"llvm.fmuladd.{get_type_suffix(args[0].type)}", args[0].type, *args)

    return (a(a, b, c), emit_code) if a == b == c else None


def cast_like(example: Any, number: Any) -> Any:
    """`number` in the dtype of `example`, so that compiled float32 arithmetic isn't promoted to float64."""
    return number  # NumPy doesn't promote for a Python number.


@intrinsic
def _cast_like(typing_context: Any, example: Any, number: Any) -> Any:
    element = getattr(example, "dtype", example)
    result = element if isinstance(element, types.Float | types.Complex) else types.unliteral(number)
    return result(example, result), lambda context, builder, signature, args: args[1]


@overload(cast_like, jit_options={"forceinline": True})
def _overload_cast_like(example, number):  # type: ignore[no-untyped-def]
    return lambda example, number: _cast_like(example, number)


@intrinsic
def make_array_view(typing_context: Any, address: Any, size: Any, example: Any) -> Any:
    """The flat array that starts at an address, with the dtype of the array `example`."""
    array_type = types.Array(example.dtype, 1, "C")

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = emit_typed_pointer(context, builder, args[0], array_type.dtype)
        return emit_array_view(context, builder, array_type, data, [args[1]])

    return array_type(types.intp, types.intp, example), emit_code


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    """Start loading the memory at an address into the cache. Any address is safe."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        read_access, max_locality, data_cache = (llvm.IntType(32)(n) for n in (0, 3, 1))
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        emit_external_call(builder, "llvm.prefetch.p0", llvm.VoidType(), pointer, read_access, max_locality, data_cache)
        return context.get_dummy_value()

    return types.none(types.intp), emit_code
