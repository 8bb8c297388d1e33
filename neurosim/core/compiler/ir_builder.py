"""Defines passes over numba's IR, and appends statements to its blocks."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import imputils, ir, ir_utils
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typing.templates import Signature
from numba.extending import models, register_model

#: Takes the target context, the builder and the arguments' values, and returns the result's value.
Emitter = Callable[[Any, Any, Any], Any]


class _EmitterSignature(Signature):
    """The signature of one call site, with its code. An intrinsic for each site would be registered permanently."""

    def __init__(self, result_type: types.Type, argument_types: Any, emit: Emitter, is_pure: bool) -> None:
        super().__init__(result_type, argument_types, None)
        self.emit, self.is_pure = emit, is_pure
        self._numba_type_ = _EmitterType(self)  # The body of a prange is typed a second time, by numba.


class _EmitterType(types.Callable, types.Opaque):
    def __init__(self, signature: _EmitterSignature) -> None:
        super().__init__(f"emitter_{id(signature)}")
        self.signature = signature

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Signature:
        return self.signature

    def get_call_signatures(self) -> Any:
        return [self.signature], False

    def get_impl_key(self, signature: Signature) -> Any:
        return _EmitterSignature


register_model(_EmitterType)(models.OpaqueModel)
imputils.lower_constant(_EmitterType)(lambda context, *_: context.get_dummy_value())


@imputils.lower_builtin(_EmitterSignature, types.VarArg(types.Any))
def _lower_emitter(context: Any, builder: Any, signature: _EmitterSignature, values: Any) -> Any:
    return signature.emit(context, builder, values)


def compiler_pass(function: Callable[[Any], None]) -> Any:
    """Make a pass of a function that inspects or edits the compiler's state."""

    @register_pass(mutates_CFG=False, analysis_only=False)
    class Pass(FunctionPass):
        _name = f"neurosim_{function.__name__}"

        def __init__(self) -> None:
            super().__init__()

        def run_pass(self, state: Any) -> bool:
            state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
            function(state)
            state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
            return True

    return Pass


def list_operands(statement: ir.Stmt) -> list[ir.Var]:
    """The variables that a statement reads."""
    variables = statement.list_vars()
    if isinstance(statement, ir.Assign):
        variables.remove(statement.target)
    return list(variables)


class BlockBuilder:
    """Rebuilds a block. After typing, it records the type of everything that it adds."""

    def __init__(self, state: Any, block: ir.Block) -> None:
        self.state, self.block = state, block
        self.statements, block.body = block.body, []

    def get_type(self, variable: ir.Var) -> types.Type:
        return self.state.typemap[variable.name]

    def define_variable(self, value: Any, loc: ir.Loc, value_type: types.Type | None = None) -> ir.Var:
        variable = self.block.scope.redefine("$neurosim", loc)
        if value_type is not None:
            self.state.typemap[variable.name] = value_type
        self.block.append(ir.Assign(value, variable, loc))
        return variable

    def call_function(self, function: Any, arguments: list[ir.Var], loc: ir.Loc) -> ir.Var:
        """Append a call to typed IR."""
        context = self.state.typingctx
        context.refresh()  # The function may have been registered since the last refresh.
        callee = self.define_variable(ir.Global("neurosim", function, loc), loc, context.resolve_value_type(function))
        call = ir.Expr.call(callee, arguments, (), loc)
        self.state.calltypes[call] = self.get_type(callee).get_call_type(
            context, tuple(map(self.get_type, arguments)), {}
        )
        return self.define_variable(call, loc, self.state.calltypes[call].return_type)

    def call_emitter(
        self, emit: Emitter, arguments: list[ir.Var], result_type: types.Type, loc: ir.Loc, *, is_pure: bool = False
    ) -> ir.Var:
        """Append to typed IR a call whose code `emit` generates inline. It `is_pure` if it writes to no memory."""
        signature = _EmitterSignature(result_type, tuple(map(self.get_type, arguments)), emit, is_pure)
        callee = self.define_variable(ir.Global("neurosim", signature, loc), loc, signature._numba_type_)
        call = ir.Expr.call(callee, arguments, (), loc)
        self.state.calltypes[call] = signature
        return self.define_variable(call, loc, result_type)
