"""``with np.errstate(...)``. Compiled code never warns of floating-point errors, so only its body remains."""

from typing import Any

import numpy as np
from numba.core import errors, ir, ir_utils

from neurosim.core.compiler.ir_builder import compiler_pass
from neurosim.core.compiler.overloads.list_displays import get_global_value


@compiler_pass
def remove_error_states(state: Any) -> None:
    func_ir, blocks = state.func_ir, state.func_ir.blocks.values()
    entries = [(block, entry) for block in blocks for entry in block.find_insts(ir.EnterWith)]
    calls = [ir_utils.guard(ir_utils.get_definition, func_ir, entry.contextmanager) for _, entry in entries]
    functions = [
        get_global_value(func_ir, call.func) if getattr(call, "op", None) == "call" else None for call in calls
    ]
    if not entries or any(function is not np.errstate for function in functions):
        return
    for (block, entry), call in zip(entries, calls, strict=True):
        actions = [getattr(func_ir.get_definition(variable), "value", None) for _, variable in call.kws]
        if not all(action in ("ignore", "warn") for action in actions):
            raise errors.TypingError("np.errstate supports only 'ignore' and 'warn' in compiled code", entry.loc)
        block.remove(entry)
    unused = [*calls, *(func_ir.get_definition(call.func) for call in calls)]
    for block in blocks:
        block.body = [statement for statement in block.body if not isinstance(statement, ir.PopBlock)]
        for assignment in block.find_insts(ir.Assign):
            if any(assignment.value is value for value in unused):
                assignment.value = ir.Const(None, assignment.loc)
