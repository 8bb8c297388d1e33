"""The pass that makes checked code raise UnboundLocalError, where numba would read an unassigned local as zero."""

import functools
from typing import Any

from numba.core import analysis, ir
from numba.extending import register_jitable

from neurosim.core.compiler.ir_builder import BlockBuilder, compiler_pass
from neurosim.core.compiler.passes.bytecode import SAVED_LOCAL_PREFIX


@functools.cache
def _make_check_function(name: str) -> Any:
    message = f"the local variable {name!r} is read before it has been assigned"

    @register_jitable(forceinline=True)
    def check_assigned(is_assigned: bool) -> None:
        if not is_assigned:
            raise UnboundLocalError(message)

    return check_assigned


def _find_used_variables(statement: ir.Stmt, scope: ir.Scope) -> set[str]:
    if isinstance(statement, ir.Assign) and statement.target.name.startswith(SAVED_LOCAL_PREFIX):
        return set()
    block = ir.Block(scope, statement.loc)
    block.body = [statement]
    return set(analysis.compute_use_defs({0: block}).usemap[0])


def _find_live_on_entry(blocks: dict[int, ir.Block]) -> set[str]:
    """The locals that are live on entry. numba's own analysis omits exactly these."""
    uses, changed = analysis.compute_use_defs(blocks), True
    live = {label: {name for name in names if name[0] != "$"} for label, names in uses.usemap.items()}
    while changed:
        changed = False
        for label, block in reversed(blocks.items()):
            live_out = set().union(*(live[target] for target in block.terminator.get_targets())) - uses.defmap[label]
            changed |= not live_out <= live[label]
            live[label] |= live_out
    return live[min(blocks)]


class _UnboundLocalInstrumenter(BlockBuilder):
    def run(self, flags: dict[str, ir.Var], *, is_entry_block: bool) -> None:
        for flag in flags.values() if is_entry_block else ():
            self.block.append(ir.Assign(ir.Const(False, flag.loc), flag, flag.loc))
        for statement in self.statements:
            loc = statement.loc
            for name in sorted(_find_used_variables(statement, self.block.scope) & flags.keys()):
                check = self.define_variable(ir.Global("check", _make_check_function(name.partition(".")[0]), loc), loc)
                self.define_variable(ir.Expr.call(check, [flags[name]], (), loc), loc)
            self.block.append(statement)
            if isinstance(statement, ir.Assign) and statement.target.name in flags:
                self.block.append(ir.Assign(ir.Const(True, loc), flags[statement.target.name], loc))


@compiler_pass
def check_unbound_locals(state: Any) -> None:
    """Add a flag for each local that some path through the function reads before assigning it."""
    if not state.flags.boundscheck:
        return
    blocks = state.func_ir.blocks
    entry_block = blocks[min(blocks)]
    flags = {
        name: entry_block.scope.redefine("assigned", entry_block.loc) for name in sorted(_find_live_on_entry(blocks))
    }
    for block in blocks.values() if flags else ():
        _UnboundLocalInstrumenter(state, block).run(flags, is_entry_block=block is entry_block)
    state.typingctx.refresh()  # This registers the new check functions.
