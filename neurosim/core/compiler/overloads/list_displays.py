"""Lists that are written only to be passed to a library function, as in ``np.stack([a, b])``."""

from collections import Counter
from typing import Any

from numba import types
from numba.core import inline_closurecall, ir, ir_utils, untyped_passes
from numba.core.compiler_machinery import register_pass

from neurosim.core.compiler.overloads.registry import SELECTORS, get_qualified_name

#: numba implements these, and takes their shape only as a tuple.
_CONSTRUCTORS = ("np.zeros", "np.ones", "np.empty", "np.full", "np.reshape", "np.broadcast_to", "np.transpose")


class NestedComprehensionError(Exception):
    """numba has made ``np.array([... for ...])`` fill a vector directly, but the items are not numbers."""


def check_comprehension(target: types.Type, item: types.Type) -> None:
    """For ``target[i] = item``. Only the array of an inlined comprehension has no dtype yet."""
    is_sequence = isinstance(item, types.Array | types.BaseTuple | types.List)
    if is_sequence and isinstance(target, types.Array) and not target.is_precise():
        raise NestedComprehensionError


@register_pass(mutates_CFG=True, analysis_only=False)
class InlineClosures(untyped_passes.InlineClosureLikes):
    """numba's pass. After a `NestedComprehensionError`, it leaves the function's comprehensions as lists."""

    _name = "neurosim_inline_closures"

    def run_pass(self, state: Any) -> Any:
        enabled = inline_closurecall.enable_inline_arraycall
        inline_closurecall.enable_inline_arraycall = enabled and not state.get("has_nested_comprehension")
        try:
            return super().run_pass(state)
        finally:
            inline_closurecall.enable_inline_arraycall = enabled


def get_global_value(func_ir: ir.FunctionIR, variable: ir.Var) -> Any:
    """The global, or the attribute of one, that a variable holds."""
    source = ir_utils.guard(ir_utils.get_definition, func_ir, variable)
    if getattr(source, "op", None) == "getattr":
        return getattr(get_global_value(func_ir, source.value), "__dict__", {}).get(source.attr)
    return source.value if isinstance(source, ir.Global | ir.FreeVar) else None


def convert_list_displays(func_ir: ir.FunctionIR) -> None:
    """Make tuples of them. A tuple needs no allocation, and has a known length and members of any types."""
    blocks = func_ir.blocks.values()
    occurrences = Counter(v.name for block in blocks for statement in block.body for v in statement.list_vars())

    def convert_display(variable: ir.Var) -> None:
        source, *others = func_ir._definitions[variable.name] or [None]
        if occurrences[variable.name] != 2 or others:  # One definition and one use.
            return
        if isinstance(source, ir.Var):
            convert_display(source)
        elif getattr(source, "op", None) in ("build_list", "build_tuple") and source.items:
            source.op = "build_tuple"
            for item in source.items:
                convert_display(item)

    for call in (call for block in blocks for call in block.find_exprs("call")):
        name = get_qualified_name(get_global_value(func_ir, call.func))
        arguments = [*call.args, *dict(call.kws).values()]
        for argument in arguments if name in SELECTORS or name in _CONSTRUCTORS else ():
            convert_display(argument)
