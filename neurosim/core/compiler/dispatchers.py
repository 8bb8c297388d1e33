"""Creates numba dispatchers that have content-based keys and use the disk cache."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from numba.core import cpu_options, registry

from neurosim.core.compiler.builtin_replacements import REPLACEMENTS
from neurosim.core.compiler.cache import DiskCache
from neurosim.core.compiler.cache_key import DependencyWalker, compute_key
from neurosim.core.compiler.configuration import enable_jit
from neurosim.core.compiler.declarations import Arithmetic, CompileFlags, is_built_in_function
from neurosim.core.compiler.draws import replace_generator_types

# Never "nnan" or "ninf": with those, the checks for NaN would be optimised away.
_FASTMATH_FLAGS = frozenset({"reassoc", "contract", "nsz", "arcp"})


class _CachedDispatcher(registry.CPUDispatcher):
    def rebind_function(self, function: FunctionType, cache: DiskCache) -> None:
        """Use an equal function from now on. The globals of the previous one may have changed."""
        self._compiler.py_func, self._cache = function, cache

    def _compile_for_args(self, *args: Any, **kwargs: Any) -> Any:
        """numba calls this when Python passes new argument types, which may be long after the key was computed."""
        self._cache.require_current_key()
        return super()._compile_for_args(*args, **kwargs)

    def compile(self, signature: Any) -> Any:
        with enable_jit():
            return super().compile(signature)

    def typeof_pyval(self, value: Any) -> Any:
        """numba calls this to compile, and in each call for the arguments that its C code can't type."""
        argument_type = replace_generator_types(super().typeof_pyval(value))
        self._types_active_call.add(argument_type)  # The C code holds no reference to it.
        return argument_type


class DispatcherFactory:
    """The dispatchers that compile with one pipeline, by key.

    Passes and types create dispatchers for the functions that they encounter, but can't import the pipeline, which
    imports them. They receive its factory in ``state.dispatcher_factory`` and ``Frame.dispatcher_factory``.
    """

    def __init__(self, pipeline_class: type) -> None:
        self._pipeline_class = pipeline_class
        self._dispatchers: dict[str, _CachedDispatcher] = {}

    def get_dispatcher(
        self,
        function: Any,
        flags: CompileFlags,
        describe_function: Callable[[], object],
        *,
        from_python: bool = False,
        mro_index: int | None = None,
    ) -> Any:
        """The dispatcher for `function`. The result of `describe_function` must identify its code and constants.

        `mro_index` is the index of a method's class in the method resolution order. Only with `from_python` does the
        dispatcher have the wrapper that Python needs to call it, which takes as long to compile as a small function.
        """
        flags = flags._replace(arithmetic=_select_arithmetic(function, flags))

        def compute_current_key() -> str:
            return compute_key((describe_function(), flags, from_python))

        key = compute_current_key()
        copy: Any = FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
        )
        copy.__kwdefaults__, copy.flags, copy.mro_index = function.__kwdefaults__, flags, mro_index
        # Symbol names include the key, so that two versions of a function never collide. Loading a function from the
        # cache imports its module, and that of a script or a notebook can't be imported.
        copy.__qualname__, copy.__module__ = f"{function.__name__.strip('<>')}_{key}", __name__
        if key not in self._dispatchers:
            options = _make_target_options(flags, _is_parallel(function, flags), from_python)
            self._dispatchers[key] = _CachedDispatcher(copy, targetoptions=options, pipeline_class=self._pipeline_class)
        self._dispatchers[key].rebind_function(copy, DiskCache(key, compute_current_key))
        return self._dispatchers[key]

    def get_function_dispatcher(self, function: Any, flags: CompileFlags, *, from_python: bool = False) -> Any:
        """The dispatcher for a free function."""

        def describe_function() -> object:
            return function.__name__, DependencyWalker().describe_completely(function)

        return self.get_dispatcher(function, flags, describe_function, from_python=from_python)


def _is_parallel(function: Any, flags: CompileFlags) -> bool:
    """numba discards an error that is raised in a thread, so a checked prange runs as a serial range."""
    return "prange" in function.__code__.co_names and not flags.checked


def _select_arithmetic(function: Any, flags: CompileFlags) -> Arithmetic:
    if flags.arithmetic is Arithmetic.NUMBA or function in REPLACEMENTS.values():
        return flags.arithmetic
    if _is_parallel(function, flags):  # numba recognises the loop's reductions by its own operators.
        return Arithmetic.MACHINE
    if is_built_in_function(function):
        return flags.arithmetic if flags.checked else Arithmetic.MACHINE
    return Arithmetic.PYTHON


def _make_target_options(flags: CompileFlags, is_parallel: bool, from_python: bool) -> dict[str, Any]:
    parallel = cpu_options.ParallelOptions(False)
    parallel.enabled = parallel.prange = is_parallel
    return {
        "nopython": True,
        "error_model": "python" if flags.arithmetic is Arithmetic.NUMBA and flags.checked else "numpy",
        "boundscheck": flags.checked,
        "fastmath": set(_FASTMATH_FLAGS) if flags.fastmath else False,
        "forceinline": flags.inline,
        "parallel": parallel,
        "no_cpython_wrapper": not from_python,
        "no_cfunc_wrapper": True,
    }


def emit_dispatcher_call(context: Any, builder: Any, dispatcher: Any, argument_types: Any, values: Any) -> Any:
    """Emit a call to the overload of `dispatcher` that type inference has compiled already."""
    result = dispatcher.overloads[tuple(argument_types)]
    context.add_linking_libs([result.library])
    return context.call_internal(builder, result.fndesc, result.signature, values)
