"""The value that replaces an `elementwise` function, or a ufunc that numba lacks, in compiled code."""

import functools
from typing import Any

from numba import types
from numba.core import imputils
from numba.core.typing.templates import AbstractTemplate

from neurosim.core.compiler.dispatchers import emit_dispatcher_call


class ElementwiseType:
    """Calls a compiled function on numbers. The arithmetic package types calls on arrays, which become fused loops.

    `original` is the library function that `dispatcher` implements, if any, and determines the result's dtype.
    """

    def __init__(self, dispatcher: Any, original: Any = None) -> None:
        self.dispatcher, self.original, self.nin = dispatcher, original, getattr(original, "nin", 1)

        class Template(AbstractTemplate):
            key = self

            def generic(template, args: Any, kws: Any) -> Any:
                if kws or len(args) != self.nin or not all(isinstance(t, types.Number | types.Boolean) for t in args):
                    return None
                return types.Dispatcher(dispatcher).get_call_type(template.context, args, {}).replace(pysig=None)

        @imputils.lower_builtin(self, types.VarArg(types.Any))
        def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit_dispatcher_call(context, builder, dispatcher, signature.args, args)

        self.__name__ = dispatcher.py_func.__name__
        self._numba_type_ = types.Function(Template)

    def __repr__(self) -> str:
        return self.__name__


#: Each instance registers a lowering with numba permanently, so equal arguments share one.
get_elementwise_type = functools.cache(ElementwiseType)
