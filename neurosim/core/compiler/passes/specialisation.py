"""The pass before typing that turns options into constants, resolves ``super()`` and compiles called functions."""

import dataclasses
import enum
import inspect
import math
import operator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba.core import errors, ir
from numba.core.dispatcher import Dispatcher

from neurosim.core.compiler.builtin_replacements import REPLACEMENTS
from neurosim.core.compiler.cache_key import find_overloads, is_library
from neurosim.core.compiler.declarations import Arithmetic, CompileFlags, Composite, Elementwise, KernelDeclaration
from neurosim.core.compiler.ir_builder import compiler_pass
from neurosim.core.compiler.overloads.registry import compile_composite
from neurosim.core.compiler.simd.tanh import tanh
from neurosim.core.compiler.types.attributes import (
    MISSING,
    find_member,
    get_method_dispatcher,
    is_method,
    make_super_name,
)
from neurosim.core.compiler.types.elementwise_type import get_elementwise_type
from neurosim.core.compiler.types.frames import Frame
from neurosim.core.compiler.types.module_type import ModuleArgument

_COMPARISONS = (operator.eq, operator.ne, operator.is_, operator.is_not, operator.contains)
#: The value of a field: unknown, but not None.
_FIELD = object()


class _SuperProxy(NamedTuple):
    receiver: ir.Var
    mro_index: int


def _is_namespace(value: Any) -> bool:
    return isinstance(value, ModuleType | type | enum.Enum) or dataclasses.is_dataclass(value)


def _is_global_generator_method(value: Any) -> bool:
    owner_type = type(getattr(value, "__self__", None))
    return owner_type.__module__ == "random" or owner_type.__name__ == "RandomState"


class _Specialiser:
    """Propagates constants through the variables that have a single definition."""

    def __init__(self, state: Any) -> None:
        self.state, self.func_ir, self.function = state, state.func_ir, state.func_id.func
        self.known_values: dict[str, Any] = {}

    def run(self) -> None:
        definitions = self.func_ir._definitions
        assignments = [a for _, block in sorted(self.func_ir.blocks.items()) for a in block.find_insts(ir.Assign)]
        for assignment in assignments:
            value = self.evaluate_assignment(assignment)
            if value is not MISSING and len(definitions[assignment.target.name]) == 1:
                self.known_values[assignment.target.name] = value
        self.remove_unused_namespaces(assignments)

    def get_value(self, variable: ir.Var) -> Any:
        return self.known_values.get(variable.name, MISSING)

    def evaluate_assignment(self, assignment: ir.Assign) -> Any:
        """The assigned value, or `MISSING` if it is unknown. Rewrites the statement where numba can't infer it."""
        source = assignment.value
        if isinstance(source, ir.Arg):
            argument_type = self.state.args[source.index]
            return argument_type if isinstance(argument_type, Frame) else MISSING
        if isinstance(source, ir.Var):
            return self.get_value(source)
        if isinstance(source, ir.Const):
            return source.value
        if isinstance(source, ir.Global | ir.FreeVar):
            return self.evaluate_global(assignment, source.value)
        operation = getattr(source, "op", None)
        if operation == "getattr":
            return self.evaluate_attribute(assignment, self.get_value(source.value), source.attr)
        if operation == "call":
            return self.evaluate_call(source)
        if operation == "binop" and source.fn in _COMPARISONS:
            return self.evaluate_comparison(assignment, self.get_value(source.lhs), self.get_value(source.rhs))
        if operation == "unary" and source.fn is operator.not_ and isinstance(self.get_value(source.value), bool):
            return self.assign_constant(assignment, not self.get_value(source.value))
        return MISSING

    def evaluate_global(self, assignment: ir.Assign, value: Any) -> Any:
        """numba can load the value itself, so the statement changes only if the value has a replacement."""
        is_replaced = self.get_replacement(value, assignment.loc) is not value
        return self.assign_constant(assignment, value) if is_replaced else value

    def assign_constant(self, assignment: ir.Assign, value: Any) -> Any:
        loc = assignment.loc
        if value is None or type(value) in (bool, int, float, str):
            assignment.value = ir.Const(value, loc)
        else:
            assignment.value = ir.Global(getattr(value, "__name__", "option"), self.get_replacement(value, loc), loc)
        return value

    def get_replacement(self, value: Any, loc: ir.Loc) -> Any:
        """For a function, one that this pipeline compiles; numba would omit the caller's checks, or fail to type it."""
        flags: CompileFlags = self.function.flags
        get_dispatcher = self.state.dispatcher_factory.get_function_dispatcher
        if _is_global_generator_method(value):
            hint = "keep self.rng = np.random.default_rng(seed) and draw from that"
            raise errors.TypingError(f"a global random generator can't be seeded, saved or rewound; {hint}", loc)
        if value is np.tanh or value is math.tanh:
            return get_elementwise_type(get_dispatcher(tanh, flags._replace(inline=True)), value)
        if inspect.isbuiltin(value) and value in REPLACEMENTS and flags.arithmetic is Arithmetic.PYTHON:
            return get_dispatcher(REPLACEMENTS[value], flags._replace(inline=True))
        if isinstance(value, Elementwise):
            return get_elementwise_type(get_dispatcher(value.py_func, flags._replace(inline=True)))
        if isinstance(value, KernelDeclaration):
            return get_dispatcher(value.py_func, value.flags)
        if isinstance(value, Composite):
            return compile_composite(value, self.state.dispatcher_factory)
        if isinstance(value, Dispatcher) and not hasattr(value.py_func, "flags") and not is_library(value.py_func):
            fastmath = bool(value.targetoptions.get("fastmath"))
            return get_dispatcher(value.py_func, CompileFlags(flags.checked, fastmath, arithmetic=Arithmetic.NUMBA))
        if inspect.isfunction(value) and not is_library(value) and not find_overloads(value):
            return get_dispatcher(value, flags._replace(inline=False))
        return value

    def evaluate_attribute(self, assignment: ir.Assign, owner: Any, name: str) -> Any:
        if isinstance(owner, _SuperProxy):
            name = make_super_name(name, owner.mro_index)
            assignment.value = ir.Expr.getattr(owner.receiver, name, assignment.loc)
            owner = self.get_value(owner.receiver)
        if isinstance(owner, Frame):
            if name in owner.fields:
                return owner.fields[name] if isinstance(owner.fields[name], Frame) else _FIELD
            value, _ = find_member(owner, name)
            if value is MISSING or is_method(owner, name) or isinstance(value, property):
                return MISSING
            return self.assign_constant(assignment, value.__func__ if isinstance(value, staticmethod) else value)
        if not _is_namespace(owner) or not hasattr(owner, name):
            return MISSING
        if isinstance(owner, ModuleType | type) and is_library(owner):
            return self.evaluate_global(assignment, getattr(owner, name))
        return self.assign_constant(assignment, self.find_base_method(owner, name) or getattr(owner, name))

    def find_base_method(self, owner: Any, name: str) -> Any:
        """The dispatcher of ``Base.step``, as in ``Base.step(self)``; None for any other attribute."""
        frame = self.state.args[0] if self.state.args else None
        if isinstance(frame, Frame) and owner in frame.layout.cls.__mro__:
            name = make_super_name(name, frame.layout.cls.__mro__.index(owner) - 1)
            if is_method(frame, name):
                return get_method_dispatcher(frame, name)
        return None

    def evaluate_call(self, call: ir.Expr) -> Any:
        function = self.get_value(call.func)
        if function is super and len(call.args) == 2 and isinstance(frame := self.get_value(call.args[1]), Frame):
            return _SuperProxy(call.args[1], frame.layout.cls.__mro__.index(self.get_value(call.args[0])))
        if function is super and self.function.mro_index is not None:
            return _SuperProxy(call.func.scope.get(self.func_ir.arg_names[0]), self.function.mro_index)
        if isinstance(function, np.ufunc) and [name for name, _ in call.kws] == ["out"]:
            call.args, call.kws = [*call.args, call.kws[0][1]], []
        return MISSING

    def evaluate_comparison(self, assignment: ir.Assign, left: Any, right: Any) -> Any:
        """Fold comparisons of options, so that the branch that is not taken is never typed."""
        comparison = assignment.value.fn
        operands = [_FIELD if isinstance(operand, Frame) else operand for operand in (left, right)]
        is_identity_test = comparison in (operator.is_, operator.is_not)
        if any(operand is _FIELD for operand in operands):
            is_constant = is_identity_test and any(operand is None for operand in operands)
        elif is_identity_test:
            is_constant = not any(operand is MISSING for operand in operands)
        else:
            is_constant = all(operand is None or isinstance(operand, str | enum.Enum | tuple) for operand in operands)
        return self.assign_constant(assignment, bool(comparison(*operands))) if is_constant else MISSING

    def remove_unused_namespaces(self, assignments: list[ir.Assign]) -> None:
        """numba would try to type a class or a ``super()`` even if no statement reads it."""
        statements = [statement for block in self.func_ir.blocks.values() for statement in block.body]
        for assignment in reversed(assignments):
            value = self.get_value(assignment.target)
            is_module = isinstance(value, ModuleType)
            if isinstance(value, _SuperProxy) or (_is_namespace(value) and not (is_module and is_library(value))):
                variables = (v for other in statements if other is not assignment for v in other.list_vars())
                if not any(variable.name == assignment.target.name for variable in variables):
                    assignment.value = ir.Const(None, assignment.loc)
                elif is_module:
                    assignment.value = ir.Global(value.__name__, ModuleArgument(value), assignment.loc)


@compiler_pass
def specialise_function(state: Any) -> None:
    _Specialiser(state).run()
