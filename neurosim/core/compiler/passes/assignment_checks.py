"""The pass after typing that rejects the assignments to ``self`` which numba would compile incorrectly."""

import operator
from typing import Any

from numba import types
from numba.core import errors, ir

from neurosim.core.compiler.arithmetic.scalar_types import get_kind_rank
from neurosim.core.compiler.ir_builder import compiler_pass
from neurosim.core.compiler.types.frames import Frame


def format_rebinding_error(name: str) -> str:
    return f"self.{name} = ... would replace the array while stepping; write self.{name}[:] = ... to fill it"


def format_truncation_error(name: str, field_type: object, value_type: object) -> str:
    return (
        f"self.{name} has type {field_type}, so it can't be assigned a value of type {value_type}; "
        "initialise it with that type in __init__ (0.0 instead of 0)"
    )


def _get_attribute_path(func_ir: ir.FunctionIR, variable: ir.Var) -> tuple[str, ...]:
    """The chain of attributes that a variable was read from, ignoring in-place operators."""
    definitions = func_ir._definitions[variable.name]
    source = definitions[0] if len(definitions) == 1 else None
    if isinstance(source, ir.Var):
        return _get_attribute_path(func_ir, source)
    if getattr(source, "op", None) == "inplace_binop":
        return _get_attribute_path(func_ir, source.lhs)  # type: ignore[union-attr]
    if getattr(source, "op", None) == "getattr":
        return (*_get_attribute_path(func_ir, source.value), source.attr)  # type: ignore[union-attr]
    return (variable.name,)


def _find_assignment_error(state: Any, store: ir.SetAttr, frame: Frame) -> str | None:
    field_type, value_type = frame.fields.get(store.attr), state.typemap[store.value.name]
    if isinstance(field_type, types.Array):
        is_same_field = _get_attribute_path(state.func_ir, store.value) == (
            *_get_attribute_path(state.func_ir, store.target),
            store.attr,
        )
        return None if is_same_field else format_rebinding_error(store.attr)
    if isinstance(value_type, types.IntEnumMember):
        value_type = value_type.dtype
    if not isinstance(field_type, types.Boolean | types.Number):
        return f"self.{store.attr} can't be set while stepping; only numbers and arrays made in __init__ can change"
    if get_kind_rank(value_type) > get_kind_rank(field_type):
        return format_truncation_error(store.attr, field_type, types.unliteral(value_type))
    return None


def _check_identity_test(state: Any, test: ir.Expr) -> None:
    """A field that was assigned an IntEnum member holds an integer, which never is that member."""
    if test.fn in (operator.is_, operator.is_not):
        operand_types = state.typemap[test.lhs.name], state.typemap[test.rhs.name]
        if all(any(isinstance(t, cls) for t in operand_types) for cls in (types.Integer, types.IntEnumMember)):
            raise errors.TypingError("an integer never `is` an IntEnum member; compare them with == or !=", test.loc)


@compiler_pass
def check_assignments(state: Any) -> None:
    for block in state.func_ir.blocks.values():
        for test in block.find_exprs("binop"):
            _check_identity_test(state, test)
        for store in block.find_insts(ir.SetAttr):
            frame = state.typemap[store.target.name]
            if isinstance(frame, Frame) and (message := _find_assignment_error(state, store, frame)):
                raise errors.TypingError(message, store.loc)
