"""numba's type inference, with a variant for every number and NumPy's dtypes for every array expression."""

import contextlib
import dataclasses
import functools
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import errors, ir, typeinfer
from numba.core.typing.context import BaseContext

from neurosim.core.compiler.arithmetic import boundaries
from neurosim.core.compiler.arithmetic.operations import Application, find_application, is_array
from neurosim.core.compiler.arithmetic.scalar_types import get_variants, make_type, to_boxed_type, to_numba_type
from neurosim.core.compiler.declarations import Arithmetic, CompileFlags
from neurosim.core.compiler.ir_builder import list_operands

#: Expressions that only move values, and so work for any type.
_TRANSPARENT = ("phi", "cast", "build_tuple", "pair_first", "pair_second", "make_function", "undef", "null")
_DOUBLE_PRECISION = {types.float32: types.float64, types.complex64: types.complex128}


@dataclasses.dataclass
class Typing:
    """How one statement was typed: as an `application`, or by numba."""

    application: Application | None = None
    #: The types in which numba received the operands, by name.
    operand_types: dict[str, types.Type] = dataclasses.field(default_factory=dict)
    #: The type that numba gave the result, and the type that the result has in Python.
    result_types: tuple[types.Type, types.Type] | None = None


class _Unifier:
    """A typing context in which a variable may have several variants, or be assigned arrays of several dtypes."""

    def __init__(self, context: Any, arithmetic: Arithmetic, *, is_nested: bool = False) -> None:
        self.context, self.arithmetic = context, arithmetic
        #: Whether the types are members of a tuple or an optional. `_widen_sources` doesn't reach arrays in those.
        self.is_nested = is_nested

    def __getattr__(self, name: str) -> Any:
        return getattr(self.context, name)

    def unify_pairs(self, first: types.Type, second: types.Type) -> types.Type | None:
        if first == second:
            return first
        if get_variants(first) and get_variants(second) and self.arithmetic is Arithmetic.PYTHON:
            return make_type([*get_variants(first), *get_variants(second)])
        if is_array(first) and is_array(second) and not self.is_nested:
            dtype = getattr(types, np.promote_types(first.dtype.name, second.dtype.name).name)
            return self.context.unify_pairs(first.copy(dtype=dtype), second.copy(dtype=dtype))
        nested = _Unifier(self.context, self.arithmetic, is_nested=True)
        if isinstance(first, types.BaseNamedTuple) and first.instance_class is getattr(second, "instance_class", None):
            members = [nested.unify_pairs(*pair) for pair in zip(first, second, strict=True)]
            return None if None in members else types.BaseTuple.from_types(members, first.instance_class)
        has_members = any(isinstance(t, types.BaseTuple | types.Optional | types.Pair) for t in (first, second))
        return BaseContext.unify_pairs(nested if has_members else self.context, first, second)

    def unify_types(self, *members: types.Type) -> types.Type | None:
        others = {
            to_numba_type(t) for t in members if not (isinstance(t, types.IntegerLiteral) and t.literal_value >= 0)
        }
        if others == {types.uint64}:  # numba would store [hashes[0], 1] as floats.
            return types.uint64
        return self.context.unify_types(*map(to_numba_type, members))


class _StatementView:
    """The inferer as one of numba's constraints sees it: with the statement's operands and result converted."""

    def __init__(self, inferer: "TypeInferer", statement: ir.Stmt, typing: Typing) -> None:
        self.inferer, self.statement, self.typing = inferer, statement, typing
        self.typevars = self

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inferer, name)

    def __getitem__(self, name: str) -> typeinfer.TypeVar:
        if name not in self.typing.operand_types:
            return self.inferer.typevars[name]
        converted = typeinfer.TypeVar(self.inferer.context, name)
        converted.type = self.typing.operand_types[name]
        return converted

    def add_type(self, name: str, numba_type: types.Type, loc: ir.Loc) -> None:
        result_type = numba_type
        if isinstance(self.statement, ir.Assign) and name == self.statement.target.name:
            result_type = self.inferer.get_result_type(self.statement.value, numba_type)
            self.typing.result_types = numba_type, result_type
        self.inferer.add_type(name, result_type, loc=loc)


class _StatementConstraint:
    """Types a statement as an application if it is one, and by numba's `constraint` if not."""

    def __init__(self, statement: ir.Stmt, constraint: Any) -> None:
        self.statement, self.constraint, self.loc = statement, constraint, statement.loc
        self.expression = statement.value if isinstance(statement, ir.Assign) else None
        self.operands = list_operands(statement)

    def __call__(self, inferer: "TypeInferer") -> None:
        inferer.typings[id(self.statement)] = typing = Typing()
        mappings = {}
        if self.expression is not None:
            typing.application = find_application(self.expression, inferer.get_type, inferer.flags)
            if typing.application:
                result_type = inferer.get_stored_type(self.statement.target.name, typing.application)
                inferer.add_type(self.statement.target.name, result_type, loc=self.loc)
                return
        if self.expression is not None and inferer.flags.arithmetic is Arithmetic.PYTHON:
            mappings = boundaries.get_operand_mappings(
                self.expression, inferer.get_type, inferer.context.takes_variants
            )
        for operand in self.operands:
            if (operand_type := inferer.get_type(operand)) is not None:
                converted = mappings.get(operand.name, to_numba_type)(operand_type)
                if converted != operand_type:
                    typing.operand_types[operand.name] = converted
        self.constraint(_StatementView(inferer, self.statement, typing))


class TypeInferer(typeinfer.TypeInferer):
    """`typings` has an entry for the id of each statement that does more than move a value."""

    def __init__(self, context: Any, func_ir: Any, warnings: Any, flags: CompileFlags, *, from_python: bool) -> None:
        super().__init__(_Unifier(context, flags.arithmetic), func_ir, warnings)
        self.flags, self.from_python = flags, from_python
        self.typings: dict[int, Typing] = {}
        #: The variables for lists, sets and dicts that contain NumPy scalars, and for their iterators and methods.
        self.numpy_containers: set[str] = set()
        #: The variables whose new arrays may be stored in double precision, and those among them that are.
        self.widenable: Container[str] = ()
        self.widened: set[str] = set()

    def copy(self, skip_recursion: bool = False) -> "TypeInferer":
        clone = TypeInferer(self.context.context, self.func_ir, self.warnings, self.flags, from_python=self.from_python)
        clone.arg_names, clone._skip_recursion = dict(self.arg_names), skip_recursion
        for name, variable in self.typevars.items():
            if variable.defined and not variable.locked:
                clone.typevars[name].add_type(variable.type, loc=variable.define_loc)
        return clone

    def get_type(self, variable: ir.Var) -> types.Type:
        """None until the variable has been typed."""
        return self.typevars[variable.name].type

    def get_stored_type(self, name: str, application: Application) -> types.Type:
        """The type of the variable `name`, which receives the result of `application`."""
        result_type = application.result_type
        if name in self.widenable and application.output is None and is_array(result_type):
            if result_type.dtype in _DOUBLE_PRECISION:
                self.widened.add(name)
                return result_type.copy(dtype=_DOUBLE_PRECISION[result_type.dtype])
        return result_type

    def get_result_type(self, expression: ir.Expr, numba_type: types.Type) -> types.Type:
        if self.flags.arithmetic is not Arithmetic.PYTHON:
            return to_numba_type(numba_type)
        reads_numpy_scalars = any(variable.name in self.numpy_containers for variable in expression.list_vars())
        return boundaries.get_result_mapping(expression, self.get_type, reads_numpy_scalars=reads_numpy_scalars)(
            numba_type
        )

    def constrain_statement(self, statement: ir.Stmt) -> None:
        constraints = self.constraints.constraints
        start = len(constraints)
        super().constrain_statement(statement)
        if not isinstance(statement, ir.Assign) or getattr(statement.value, "op", "phi") not in _TRANSPARENT:
            constraints[start:] = [_StatementConstraint(statement, constraint) for constraint in constraints[start:]]

    def typeof_global(self, statement: ir.Assign, target: ir.Var, source: Any) -> None:
        try:
            super().typeof_global(statement, target, source)
        except NotImplementedError:
            raise errors.TypingError("recursion is not supported in compiled code", statement.loc) from None
        if self.flags.arithmetic is Arithmetic.PYTHON:
            variable = self.typevars[target.name]
            numba_type, variable.type = variable.type, boundaries.get_constant_type(source.value, variable.type)
            self.typings[id(statement)] = Typing(result_types=(numba_type, variable.type))

    def _unify_return_types(self, return_types: Any) -> types.Type:
        def unify_pair(first: Any, second: Any) -> Any:
            return first and self.context.unify_pairs(first, second)

        unified = return_types and functools.reduce(unify_pair, sorted(return_types, key=str))
        if not unified or not unified.is_precise():
            return super()._unify_return_types(return_types)  # It has the error message.
        return to_boxed_type(unified) if self.from_python and self.flags.arithmetic is Arithmetic.PYTHON else unified

    def _iter_statements(self) -> Iterator[ir.Stmt]:
        return (statement for block in self.blocks.values() for statement in block.body)

    def get_phi_types(self) -> dict[str, types.Type]:
        """The types of the numbers and arrays that are merged from several paths."""
        assignments = (statement for statement in self._iter_statements() if isinstance(statement, ir.Assign))
        phi_types = {a.target.name: self.get_type(a.target) for a in assignments if getattr(a.value, "op", "") == "phi"}
        return {name: phi_type for name, phi_type in phi_types.items() if is_array(phi_type) or get_variants(phi_type)}

    def get_state_token(self) -> Any:
        """numba calls this after each round of the constraints, and stops when the token repeats."""
        self._widen_sources()
        self._mark_numpy_containers()
        return super().get_state_token(), len(self.numpy_containers)

    def _widen_sources(self) -> None:
        """Where arrays of different dtypes reach one variable, give each the common dtype from its definition on."""
        return_variables = self._get_return_vars()
        edges = [(source, target) for source in return_variables for target in return_variables]
        for statement in self._iter_statements():
            if isinstance(statement, ir.Assign) and is_array(self.get_type(statement.target)):
                if isinstance(statement.value, ir.Var):
                    edges.append((statement.value, statement.target))
                elif getattr(statement.value, "op", None) in ("phi", "cast"):
                    edges += [(source, statement.target) for source in statement.value.list_vars()]
        for source, target in edges:
            source_type, target_type = self.get_type(source), self.get_type(target)
            if is_array(source_type) and is_array(target_type) and not self.typevars[source.name].locked:
                self.typevars[source.name].add_type(source_type.copy(dtype=target_type.dtype), loc=source.loc)

    def _mark_numpy_containers(self) -> None:
        """A container's type has no variants, so all the containers in a statement with NumPy scalars are marked."""
        for statement in self._iter_statements():
            variables = statement.list_vars()
            containers = {v.name for v in variables if boundaries.can_hold_numbers(self.get_type(v))}
            if not containers:
                continue
            stored_types = map(self.get_type, boundaries.list_stored_values(statement, self.get_type))
            if containers & self.numpy_containers or any(map(boundaries.has_numpy_scalars, stored_types)):
                self.numpy_containers |= containers


def _check_array_dtypes(inferer: TypeInferer, argument_types: Sequence[types.Type]) -> None:
    """Only a new array of floats can be made in a wider dtype, since that changes nothing but its rounding."""
    for block in inferer.blocks.values():
        for statement in block.find_insts(ir.Assign):
            typing = inferer.typings.get(id(statement), Typing())
            if isinstance(statement.value, ir.Arg):
                source_type = argument_types[statement.value.index]
            elif typing.application:
                source_type = typing.application.result_type
            elif typing.result_types:
                source_type = typing.result_types[0]
            else:
                continue
            target_type = inferer.get_type(statement.target)
            if not (is_array(source_type) and is_array(target_type)) or source_type.dtype == target_type.dtype:
                continue
            is_new_array = typing.application and typing.application.output is None
            if not (is_new_array and isinstance(source_type.dtype, types.Float | types.Complex)):
                message = (
                    f"a variable holds this array of {source_type.dtype} on one path and an array of another dtype on "
                    f"another; convert it with .astype(np.{target_type.dtype})"
                )
                raise errors.TypingError(message, statement.loc)


def _run_inference(state: Any, widenable: Container[str]) -> TypeInferer:
    """Set the state's `typemap`, `return_type` and `calltypes`, unless it raises.

    A variable's type only widens, so one that was derived from the first pass through a loop may conflict with the
    final one: two iterators over arrays of different layouts, say. Inference then restarts from the wider types.
    """
    flags, warnings = state.func_id.func.flags, errors.WarningsFixer(errors.NumbaWarning)
    phi_types: dict[str, types.Type] = {}
    while True:
        inferer = TypeInferer(
            state.typingctx, state.func_ir, warnings, flags, from_python=not state.flags.no_cpython_wrapper
        )
        inferer.widenable = widenable
        with state.typingctx.callstack.register(state.targetctx.target, inferer, state.func_id, state.args), warnings:
            for index, (name, argument_type) in enumerate(zip(state.func_ir.arg_names, state.args, strict=True)):
                inferer.seed_argument(name, index, argument_type)
            for name, phi_type in phi_types.items():
                inferer.add_type(name, phi_type, loc=state.func_ir.loc)
            inferer.build_constraint()
            try:
                inferer.propagate()
            except errors.TypingError:
                if phi_types == (phi_types := inferer.get_phi_types()):
                    raise
            else:
                results = inferer.unify()
                _check_array_dtypes(inferer, state.args)
                state.typemap, state.return_type, state.calltypes = results
                return inferer


def infer_types(state: Any) -> dict[int, Typing]:
    """Type the function, with NumPy's dtypes if possible.

    A list, a variable and many of numba's functions take arrays of only one dtype, where NumPy takes any. If typing
    fails, new single-precision arrays are therefore stored in double precision: first all of them, to see whether that
    helps, and then only those that have to be.
    """
    try:
        return _run_inference(state, ()).typings
    except errors.TypingError as error:
        try:
            inferer = _run_inference(state, state.func_ir._definitions)
        except errors.TypingError:
            raise error from error.__cause__
    names = set(inferer.widened)
    for name in sorted(names):
        with contextlib.suppress(errors.TypingError):
            inferer = _run_inference(state, names - {name})
            names.remove(name)
    return inferer.typings
