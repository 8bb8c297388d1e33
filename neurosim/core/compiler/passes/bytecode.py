"""numba's translation of bytecode, corrected for assignment expressions, comprehensions and ``super()``."""

import sys
from typing import Any

from numba.core import byteflow, interpreter, ir, untyped_passes
from numba.core.compiler_machinery import register_pass

#: The name prefix of a variable that saves a local while a comprehension shadows it.
SAVED_LOCAL_PREFIX = "saved_local$"


def _trace_super(runner: Any, state: Any, inst: Any) -> None:
    """From Python 3.12, ``super().name`` is one instruction. Bit 0 of its argument says that a call follows."""
    receiver, owner, function, res = state.pop(), state.pop(), state.pop(), state.make_temp()
    pushed = [res, state.make_null()] if inst.arg & 1 else [res]
    for item in pushed if sys.version_info >= (3, 13) else reversed(pushed):
        state.push(item)
    args = [owner, receiver] if inst.arg & 2 else []
    state.append(inst, function=function, args=args, proxy=state.make_temp(), res=res)


byteflow.TraceRunner.op_LOAD_SUPER_ATTR = _trace_super  # numba doesn't accept a subclass.


class _Interpreter(interpreter.Interpreter):
    def op_LOAD_SUPER_ATTR(self, inst: Any, function: str, args: list[str], proxy: str, res: str) -> None:
        call = ir.Expr.call(self.get(function), [self.get(arg) for arg in args], (), self.loc)
        self.store(ir.Expr.getattr(self.store(call, proxy), self.code_names[inst.arg >> 2], self.loc), res)

    def op_LOAD_FAST_AND_CLEAR(self, inst: Any, res: str) -> None:
        """From Python 3.12. The local need not have a value, so this must be distinguishable from other reads."""
        super().op_LOAD_FAST_AND_CLEAR(inst, name := f"{SAVED_LOCAL_PREFIX}{inst.offset}")
        self.store(self.get(name), res)

    def _remove_unused_temporaries(self) -> None:
        """numba shortens ``$1 = c + 1; e = $1`` to ``e = c + 1``, although after ``(e := c + 1)`` $1 is read again."""
        block = self.current_block
        targets = {id(assign): assign.target for assign in block.find_insts(ir.Assign)}
        super()._remove_unused_temporaries()
        used_names = {variable.name for statement in block.body for variable in statement.list_vars()}
        used_names.update(self.dfainfo.outgoing_phis.values())
        for assign in list(block.find_insts(ir.Assign)):
            if (removed_target := targets[id(assign)]) is not assign.target and removed_target.name in used_names:
                block.insert_after(ir.Assign(assign.target, removed_target, assign.loc), assign)
                self.definitions[removed_target.name].append(assign.target)


@register_pass(mutates_CFG=True, analysis_only=False)
class TranslateBytecode(untyped_passes.TranslateByteCode):
    _name = "neurosim_translate"

    def run_pass(self, state: Any) -> bool:
        state["func_ir"] = _Interpreter(state["func_id"]).interpret(state["bc"])
        return True
