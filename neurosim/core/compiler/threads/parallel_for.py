"""`spread`: a parallel loop that calls one function for each chunk of a job.

It doesn't use numba's ``prange``, whose OpenMP pool terminates forked children and busy-waits in competition with the
threads of BLAS, which discards errors, and which takes seconds to compile for each loop.
"""

import inspect
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import errors
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, type_callable

from neurosim.core.compiler.threads.thread_pool import emit_job, emit_thread_limit, get_thread_limit


def spread(function: Callable[..., None], parts: int, *args: Any) -> None:
    """Call ``function(index, *args)`` for each index in ``range(parts)``, and wait until all calls have returned.

    In a step or a kernel, the calls run on up to `thread_count` threads and in any order, so no two may write to the
    same element or draw from the same generator. If one raises an error, the calls that have not started are skipped
    and `spread` raises that error. In interpreted code, and nested inside another parallel loop, the calls run in
    sequence.

    Parameters
    ----------
    function
        A free function or a `kernel`, not a method. It must return None.
    parts
        The number of calls, an integer.
    *args
        The remaining arguments of `function`, all by position. Arrays are shared between the calls, not copied.
    """
    for index in range(parts):
        function(index, *args)


def thread_count() -> int:
    """The maximum number of threads that `spread` uses, including the calling thread.

    It is the `count` of the active `threads` block. Outside any, it is ``NUMBA_NUM_THREADS``, by default every core
    that the process's affinity and CPU quota allow. Compiled code can call it too, and reads the limit at run time.
    """
    return get_thread_limit()


def _borrow_arrays(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    """`value` without its arrays' reference counts, for which threads would contend. The caller holds references."""
    if isinstance(value_type, types.Array):
        array = context.make_array(value_type)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    for index, member_type in enumerate(value_type if isinstance(value_type, types.BaseTuple) else ()):
        member = _borrow_arrays(context, builder, member_type, builder.extract_value(value, index))
        value = builder.insert_value(value, member, index)
    return value


def _can_store_arrays(context: Any, value_type: Any) -> bool:
    """Whether a borrowed array could be stored in an argument of this type, such as a list, and outlive the call."""
    if isinstance(value_type, types.BaseTuple):
        return any(_can_store_arrays(context, member_type) for member_type in value_type)
    return not isinstance(value_type, types.Array) and context.data_model_manager[value_type].contains_nrt_meminfo()


def _resolve_chunk_signature(typing_context: Any, function_type: Any, args: Any) -> Any:
    names = list(inspect.signature(function_type.dispatcher.py_func).parameters)
    if len(names) != 1 + len(args):
        received = f"the index and {len(args)} more for ({', '.join(names)})"
        raise errors.TypingError(f"spread takes a value for each of the function's arguments, but has {received}")
    signature = typing_context.resolve_function_type(function_type, (types.int64, *map(types.unliteral, args)), {})
    if signature.return_type != types.none:
        raise errors.TypingError("spread takes no results, so its function must return nothing")
    return signature


@infer_global(spread)
class _SpreadTemplate(AbstractTemplate):
    def generic(self, args: Any, keywords: Any) -> Any:
        if keywords or len(args) < 2 or not isinstance(args[0], types.Dispatcher):
            raise errors.TypingError("spread takes a free function, the parts, then its arguments by position")
        if not isinstance(args[1], types.Integer):
            raise errors.TypingError(f"spread takes an integer for parts, not {args[1]}")
        return types.none(args[0], *_resolve_chunk_signature(self.context, args[0], args[2:]).args)


@lower_builtin(spread, types.Dispatcher, types.int64, types.VarArg(types.Any))
def _lower_spread(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    function_type, argument_types, arguments = signature.args[0], signature.args[2:], values[2:]
    chunk_signature = _resolve_chunk_signature(context.typing_context, function_type, argument_types)
    emit_call = context.get_function(function_type, chunk_signature)
    if not any(_can_store_arrays(context, argument_type) for argument_type in argument_types):
        arguments = [_borrow_arrays(context, builder, *pair) for pair in zip(argument_types, arguments, strict=True)]

    def emit_chunk(chunk_builder: Any, chunk_index: Any, args: Any) -> None:
        emit_call(chunk_builder, [chunk_index, *args])

    emit_job(context, builder, values[1], arguments, emit_chunk)
    return context.get_dummy_value()


type_callable(thread_count)(lambda context: lambda: types.int64)
lower_builtin(thread_count)(lambda context, builder, signature, values: emit_thread_limit(context, builder))
