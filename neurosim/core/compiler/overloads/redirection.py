"""The two passes that redirect calls, methods, ``@``, ``in`` and subscripts to this package's implementations.

During type inference a `_LibraryContext` replaces numba's typing context, and gives overridden operations their
implementations' types. Afterwards each such statement is replaced by a call. Nothing is registered with numba for a
library function, so code that users compile with numba themselves is unaffected.
"""

import contextlib
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import errors, ir, ir_utils
from numba.core.typing.templates import AbstractTemplate, signature

from neurosim.core.compiler.arithmetic.scalar_types import map_leaves, to_numba_type
from neurosim.core.compiler.declarations import Arithmetic
from neurosim.core.compiler.diagnostics import describe_unsupported, has_diagnostic
from neurosim.core.compiler.dispatchers import DispatcherFactory
from neurosim.core.compiler.ir_builder import BlockBuilder, compiler_pass
from neurosim.core.compiler.overloads import primitives
from neurosim.core.compiler.overloads.array_types import NUMBERS, is_array_like
from neurosim.core.compiler.overloads.bounds_checks import check_library_bounds
from neurosim.core.compiler.overloads.elementwise import find_ufunc_replacement
from neurosim.core.compiler.overloads.indexing import check_assignment
from neurosim.core.compiler.overloads.list_displays import check_comprehension, convert_list_displays
from neurosim.core.compiler.overloads.registry import (
    SELECTORS,
    VARIANT_PARAMETERS,
    Selection,
    bind_arguments,
    get_default,
    get_qualified_name,
    select_implementation,
)

_DTYPES = {python_type: numba.from_dtype(np.dtype(python_type)) for python_type in (bool, int, float, complex)}


@functools.cache
def _make_template(key: Any) -> Any:
    """For a function or method that numba lacks. It matches no call."""
    return type("Template", (AbstractTemplate,), {"key": key, "generic": lambda self, args, keywords: None})


def _get_function(callee_type: Any) -> Any:
    return callee_type.typing_key if isinstance(callee_type, types.Function) else None


def _convert_dtype(argument_type: types.Type) -> types.Type:
    """NumPy's scalar type for a Python type such as ``bool``; other arguments are unchanged."""
    function = _get_function(argument_type)
    return types.NumberClass(_DTYPES[function]) if isinstance(function, type) and function in _DTYPES else argument_type


def _unwrap_optional_array(value_type: types.Type) -> types.Type:
    """The conversion raises TypeError for None."""
    is_optional_array = isinstance(value_type, types.Optional) and isinstance(value_type.type, types.Array)
    return value_type.type if is_optional_array else value_type


def _widen_number(value_type: types.Type) -> types.Type:
    """Some of numba's functions take only 64-bit numbers, which are all that its own arithmetic produces."""
    if isinstance(value_type, types.Integer) and value_type.bitwidth < 64:
        return types.int64
    return types.float64 if value_type == types.float32 else value_type


def _map_arguments(function: Any, args: Any, keywords: Any) -> tuple[tuple[types.Type, ...], dict[str, types.Type]]:
    """Apply `function` to the type of each argument, and to the members of tuples."""
    convert = functools.partial(map_leaves, function)
    return tuple(map(convert, args)), {key: convert(value_type) for key, value_type in dict(keywords).items()}


class _LibraryContext:
    def __init__(self, context: Any, flags: Any, dispatcher_factory: DispatcherFactory) -> None:
        self.context, self.flags, self.dispatcher_factory = context, flags, dispatcher_factory
        self.method_names: dict[types.Type, str] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.context, name)

    def resolve_value_type(self, value: Any) -> types.Type:
        try:
            return self.context.resolve_value_type(find_ufunc_replacement(value) or value)
        except ValueError:
            if (name := get_qualified_name(value)) is None:
                raise
            if name not in SELECTORS:
                raise errors.TypingError(f"{name} is not supported in compiled code") from None
            return types.Function(_make_template(value))

    def resolve_getattr(self, owner: types.Type, attribute: str) -> types.Type | None:
        if isinstance(owner, types.Module):
            if not hasattr(owner.pymod, attribute):
                raise errors.TypingError(f"module {owner.pymod.__name__} has no attribute {attribute!r}")
            if get_qualified_name(value := getattr(owner.pymod, attribute)):
                return self.resolve_value_type(value)
        resolved = self.context.resolve_getattr(owner, attribute)
        if isinstance(owner, (types.Array, *NUMBERS)):
            name = f"ndarray.{attribute}"
        elif isinstance(owner, types.NumPyRandomGeneratorType):
            name = f"Generator.{attribute}"
        elif isinstance(_get_function(owner), np.ufunc):
            name = f"ufunc.{attribute}"
        else:
            return resolved
        if resolved is None and name in SELECTORS:
            resolved = types.BoundFunction(_make_template(name), owner)
        if isinstance(resolved, types.BoundFunction):
            self.method_names[resolved] = name
        return resolved

    def get_name(self, callee_type: Any) -> str | None:
        if isinstance(callee_type, types.BoundFunction):
            return self.method_names.get(callee_type)
        if isinstance(callee_type, types.NumberClass):
            return f"np.{callee_type.dtype}"
        return get_qualified_name(_get_function(callee_type) if isinstance(callee_type, types.Type) else callee_type)

    def takes_variants(self, callee_type: Any) -> bool:
        return self.get_name(callee_type) in VARIANT_PARAMETERS

    def find_selection(self, name: str | None, args: Sequence[types.Type], keywords: Any = ()) -> Selection | None:
        keywords = tuple(dict(keywords).items())
        if name not in SELECTORS or not all(value.is_precise() for value in (*args, *dict(keywords).values())):
            return None
        args = tuple(map(_unwrap_optional_array, args))
        return select_implementation(name, args, keywords, self.flags, self.dispatcher_factory)

    def get_signature(self, selection: Selection) -> Any:
        argument_types = tuple(map(selection.get_argument_type, selection.parameters))
        self.context.refresh()  # The function may have been registered since the last refresh.
        return self.context.resolve_value_type(selection.function).get_call_type(self.context, argument_types, {})

    def resolve_function_type(self, callee_type: Any, args: Any, keywords: Any) -> Any:
        name = self.get_name(callee_type)
        if name is None:
            return self.context.resolve_function_type(callee_type, args, keywords)
        if not name.startswith("operator."):
            args, keywords = tuple(map(_convert_dtype, args)), {k: _convert_dtype(t) for k, t in dict(keywords).items()}
        receiver = [callee_type.this] if isinstance(callee_type, types.BoundFunction) else []
        if selection := self.find_selection(name, [*receiver, *args], keywords):
            result_type = self.get_signature(selection).return_type
            return signature(selection.argument_types["out"] if selection.copies_to_output else result_type, *args)
        if name in VARIANT_PARAMETERS:  # The variants were kept for the override.
            args, keywords = _map_arguments(to_numba_type, args, keywords)
        if keywords and isinstance(_get_function(callee_type), np.ufunc):  # numba would type it, and fail later.
            raise errors.TypingError(describe_unsupported(name, args, keywords))
        resolved = self.resolve_in_numba(name, callee_type, args, keywords)
        if not resolved and not name.startswith(("operator.", "Generator.")):
            if (widened := _map_arguments(_widen_number, args, keywords)) != (args, keywords):
                resolved = self.resolve_in_numba(name, callee_type, *widened)
        if not resolved:
            raise errors.TypingError(describe_unsupported(name, [*receiver, *args], keywords))
        return resolved

    def resolve_in_numba(self, name: str, callee_type: Any, args: Any, keywords: Any) -> Any:
        """The signature of numba's own implementation, or None."""
        try:
            with check_library_bounds(name) if self.flags.checked else contextlib.nullcontext():
                return self.context.resolve_function_type(callee_type, args, keywords)
        except errors.ForceLiteralArg:
            raise
        except Exception as error:  # numba's implementations also reject arguments with assertions.
            if has_diagnostic(error) or name.startswith("Generator."):
                raise
            return None

    def resolve_setitem(self, target: types.Type, index: types.Type, value: types.Type) -> Any:
        check_comprehension(target, value)
        if self.find_selection("operator.setitem", (target, index, value)):
            return signature(types.none, target, index, value)
        if isinstance(target, types.Array) and target.is_precise() and is_array_like(target, value):
            check_assignment(target, value)
        stored_type = target.value_type if isinstance(target, types.DictType) else None
        if isinstance(stored_type, types.Array) and isinstance(value, types.Array) and stored_type.dtype != value.dtype:
            raise errors.TypingError(f"a dict of {stored_type.dtype} arrays can't take an array of {value.dtype}")
        with contextlib.suppress(errors.TypingError):
            return self.context.resolve_setitem(target, index, value)
        raise errors.TypingError(describe_unsupported("operator.setitem", (target, index, value), {}))


class _Redirector(BlockBuilder):
    def run(self, library: _LibraryContext) -> None:
        self.library = library
        for statement in self.statements:
            if isinstance(statement, ir.SetItem | ir.StaticSetItem):
                index = statement.index if isinstance(statement, ir.SetItem) else statement.index_var
                operands = [statement.target, index, statement.value]
                if index is not None and self.redirect_operation("operator.setitem", operands, (), statement.loc):
                    continue
            elif isinstance(statement, ir.SetAttr) and isinstance(self.get_type(statement.value), types.IntEnumMember):
                statement.value = self.define_variable(
                    statement.value, statement.loc, self.get_type(statement.value).dtype
                )
            elif isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr):
                statement.value = self.redirect_expression(statement.value, statement.loc) or statement.value
            self.block.append(statement)

    def redirect_expression(self, expression: ir.Expr, loc: ir.Loc) -> ir.Var | None:
        if expression.op in ("getitem", "static_getitem"):
            index = expression.index if expression.op == "getitem" else expression.index_var
            return index and self.redirect_operation("operator.getitem", [expression.value, index], (), loc)
        if expression.op == "binop" and expression.fn in (operator.matmul, operator.contains):
            operands = [expression.lhs, expression.rhs]
            return self.redirect_operation(f"operator.{expression.fn.__name__}", operands, (), loc)
        if (
            expression.op == "getattr"
            and expression.attr == "view"
            and self.library.flags.arithmetic is Arithmetic.PYTHON
        ):
            return self.bind_view_method(expression.value, loc)
        if expression.op != "call" or not (name := self.library.get_name(self.get_type(expression.func))):
            return None
        if not name.startswith("operator."):
            expression.args = [self.convert_dtype(variable, loc) for variable in expression.args]
            expression.kws = [
                (key, self.convert_dtype(variable, loc)) for key, variable in dict(expression.kws).items()
            ]
        if name not in SELECTORS:
            return None
        receiver = [expression.func] if isinstance(self.get_type(expression.func), types.BoundFunction) else []
        unpacked = self.unpack_tuple(expression.vararg, loc) if expression.vararg else []
        return self.redirect_operation(name, [*receiver, *expression.args, *unpacked], expression.kws, loc)

    def bind_view_method(self, receiver: ir.Var, loc: ir.Loc) -> ir.Var | None:
        """numba rejects the attribute ``view`` of most numbers, since its own arithmetic changes their dtypes."""
        if not isinstance(self.get_type(receiver), types.Number):
            return None
        method_type = self.library.resolve_getattr(self.get_type(receiver), "view")
        return self.call_emitter(lambda context, builder, values: values[0], [receiver], method_type, loc, is_pure=True)

    def unpack_tuple(self, variable: ir.Var, loc: ir.Loc) -> list[ir.Var]:
        members = []
        for index, member_type in enumerate(self.get_type(variable)):
            lookup = ir.Expr.static_getitem(variable, index, None, loc)
            self.state.calltypes[lookup] = None
            members.append(self.define_variable(lookup, loc, member_type))
        return members

    def convert_dtype(self, variable: ir.Var, loc: ir.Loc) -> ir.Var:
        converted = _convert_dtype(self.get_type(variable))
        if converted == self.get_type(variable):
            return variable
        return self.define_variable(ir.Global("dtype", converted.dtype, loc), loc, converted)

    def find_receiver(self, method: ir.Var, loc: ir.Loc) -> ir.Var:
        """Directly if possible, since numba's passes for ``prange`` replace an array's bound methods by functions."""
        source = ir_utils.guard(ir_utils.get_definition, self.state.func_ir, method)
        if getattr(source, "op", None) == "getattr" and self.get_type(source.value) == self.get_type(method).this:
            return source.value
        return self.call_function(primitives.get_receiver, [method], loc)

    def get_operand_type(self, variable: ir.Var) -> types.Type:
        """For a bound method, its receiver's type."""
        variable_type = self.get_type(variable)
        return variable_type.this if isinstance(variable_type, types.BoundFunction) else variable_type

    def redirect_operation(self, name: str, args: list[ir.Var], keywords: Any, loc: ir.Loc) -> ir.Var | None:
        keyword_types = [(key, self.get_type(variable)) for key, variable in keywords]
        selection = self.library.find_selection(name, [*map(self.get_operand_type, args)], keyword_types)
        if selection is None:
            return None
        supplied = bind_arguments(selection.selector, args, keywords)

        def get_operand(parameter: Any) -> ir.Var:
            value = tuple(map(get_operand, parameter)) if isinstance(parameter, tuple) else supplied.get(parameter)
            if value is None:
                value = ir.Const(get_default(selection.selector, parameter), loc)
            elif isinstance(value, tuple):
                value = ir.Expr.build_tuple(list(value), loc)
            elif isinstance(self.get_type(value), types.BoundFunction):
                value = self.find_receiver(value, loc)
            operand_type = selection.get_argument_type(parameter)
            is_ready = isinstance(value, ir.Var) and self.get_type(value) == operand_type
            return value if is_ready else self.define_variable(value, loc, operand_type)

        result = self.call_function(selection.function, [*map(get_operand, selection.parameters)], loc)
        if selection.copies_to_output:
            return self.call_function(primitives.copy_to_output, [supplied["out"], result], loc)
        return result


@compiler_pass
def begin_library_typing(state: Any) -> None:
    convert_list_displays(state.func_ir)
    if not isinstance(state.typingctx, _LibraryContext):  # It is one already in a second attempt.
        state.typingctx = _LibraryContext(state.typingctx, state.func_id.func.flags, state.dispatcher_factory)


@compiler_pass
def redirect_library_calls(state: Any) -> None:
    library, state.typingctx = state.typingctx, state.typingctx.context
    for block in state.func_ir.blocks.values():
        _Redirector(state, block).run(library)
