"""The typing pass. It leaves code in which numba's own statements have operands and results of numba's own types."""

import dataclasses
import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types
from numba.core import imputils, ir, ir_utils
from numba.np import arrayobj

from neurosim.core.compiler.arithmetic.conversion import Code
from neurosim.core.compiler.arithmetic.functions import make_cast_kernel, make_store_kernel
from neurosim.core.compiler.arithmetic.inference import Typing, infer_types
from neurosim.core.compiler.arithmetic.kernels import Operation, emit_operation, get_result_type
from neurosim.core.compiler.arithmetic.operations import Application, get_callee, is_array, is_zero_dimensional
from neurosim.core.compiler.arithmetic.scalar_types import get_kind_rank, get_variants, to_numba_type
from neurosim.core.compiler.declarations import Arithmetic
from neurosim.core.compiler.ir_builder import BlockBuilder, compiler_pass, list_operands
from neurosim.core.compiler.types.frames import Frame

#: The ``op`` of an expression with an `operation`, its `inputs` and an `output` or None. The fusion pass replaces each.
ARRAY_OPERATION = "array_operation"
#: The low 64 bits of these operators' results depend only on those of their operands.
_MODULAR = (operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor, operator.neg)
#: The position and the name of the parameter that has the elements of the new array.
_FILL_PARAMETERS: dict[Any, tuple[int, str]] = {
    np.full: (1, "fill_value"),
    np.full_like: (1, "fill_value"),
    np.array: (0, "object"),
    np.asarray: (0, "a"),
}


def _iter_numbers(builder: Any, value_type: types.Type, value: Any) -> Iterator[tuple[types.Type, Any]]:
    """The type and the value of each integer in nested tuples."""
    if isinstance(value_type, types.BaseTuple):
        for index, member_type in enumerate(value_type):
            yield from _iter_numbers(builder, member_type, builder.extract_value(value, index))
    elif isinstance(to_numba_type(value_type), types.Integer):
        yield value_type, value


_MAX_COUNTER_STEP = 16


def _is_truncation(application: Application, name: str) -> bool:
    """Whether the application is ``x & mask`` or ``x % 2**k`` with a constant, where x is the variable `name`."""
    function, inputs = application.operation.function, application.inputs
    if len(inputs) != 2 or inputs[0].name != name or not isinstance(application.input_types[1], types.IntegerLiteral):
        return False
    constant = application.input_types[1].literal_value
    return constant > 0 and (function is operator.and_ or (function is operator.mod and constant.bit_count() == 1))


def _find_truncated_variables(blocks: dict[int, ir.Block], typings: dict[int, Typing]) -> set[str]:
    """The variables of which only the low 64 bits are used, as in ``(a * b + c) & 0xFFFFFFFF``."""
    readers = defaultdict(list)
    for block in blocks.values():
        for statement in block.body:
            for variable in list_operands(statement):
                readers[variable.name].append(statement)
    truncated: set[str] = set()

    def is_truncating_use(statement: ir.Stmt, name: str) -> bool:
        application = typings.get(id(statement), Typing()).application
        if application is None:
            is_copy = isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Var)
            return is_copy and statement.target.name in truncated
        is_modular = application.operation.function in _MODULAR
        return _is_truncation(application, name) or (is_modular and statement.target.name in truncated)

    while added := {
        name
        for name in readers.keys() - truncated
        if all(is_truncating_use(statement, name) for statement in readers[name])
    }:
        truncated |= added
    return truncated


def _find_counters(blocks: dict[int, ir.Block], typings: dict[int, Typing], typemap: Any) -> set[str]:
    """The variables that start at a small constant and change by such constants: no run lasts until one overflows."""

    def is_small(variable: ir.Var) -> bool:
        literal = typemap[variable.name]
        return isinstance(literal, types.IntegerLiteral) and abs(literal.literal_value) <= _MAX_COUNTER_STEP

    def is_counter_definition(statement: ir.Assign) -> bool:
        operands = [variable for variable in list_operands(statement) if not is_small(variable)]
        if application := typings.get(id(statement), Typing()).application:
            is_step = application.operation.function in (operator.add, operator.sub) and len(operands) <= 1
        else:
            is_step = isinstance(statement.value, ir.Var) or getattr(statement.value, "op", None) == "phi"
        return is_step and all(variable.name in counters for variable in operands)

    assignments = [statement for block in blocks.values() for statement in block.find_insts(ir.Assign)]
    counters = {statement.target.name for statement in assignments}
    while removed := {a.target.name for a in assignments if a.target.name in counters and not is_counter_definition(a)}:
        counters -= removed
    return counters


class _Lowerer(BlockBuilder):
    def run(self, typings: dict[int, Typing], unchecked_names: set[str]) -> None:
        for statement in self.statements:
            typing = typings.get(id(statement))
            if typing is None:
                self.block.append(statement)
            elif typing.application:
                self.lower_application(statement, typing.application, wraps=statement.target.name in unchecked_names)
            else:
                self.convert_stored_number(statement)
                self.check_fill_values(statement)
                self.convert_operands(statement, typing.operand_types)
                self.convert_result(statement, typing.result_types)

    def convert_variable(self, variable: ir.Var, target_type: types.Type, loc: ir.Loc) -> ir.Var:
        source_type = self.get_type(variable)
        if source_type == target_type:
            return variable
        if isinstance(source_type, types.IntEnumMember) and target_type != types.int64:
            return self.convert_variable(self.convert_variable(variable, types.int64, loc), target_type, loc)

        def emit_code(context: Any, builder: Any, values: Any) -> Any:
            if is_zero_dimensional(source_type) and get_variants(target_type):
                array = context.make_array(source_type)(context, builder, values[0])
                return arrayobj.load_item(context, builder, source_type, array.data)
            converted = context.cast(builder, values[0], source_type, target_type)
            return imputils.impl_ret_borrowed(context, builder, target_type, converted)

        return self.call_emitter(emit_code, [variable], target_type, loc, is_pure=True)

    def apply_to_numbers(self, operation: Operation, inputs: list[ir.Var], loc: ir.Loc) -> ir.Var:
        input_types = [self.get_type(variable) for variable in inputs]

        def emit_code(context: Any, builder: Any, values: Any) -> Any:
            return emit_operation(Code(context, builder), operation, list(zip(input_types, values, strict=True)))[1]

        return self.call_emitter(emit_code, inputs, get_result_type(operation, input_types), loc, is_pure=True)

    def lower_application(self, statement: ir.Assign, application: Application, *, wraps: bool) -> None:
        loc, operation, output = statement.loc, application.operation, application.output
        inputs = [
            self.convert_variable(*pair, loc) for pair in zip(application.inputs, application.input_types, strict=True)
        ]
        if not is_array(application.result_type):
            statement.value = self.apply_to_numbers(dataclasses.replace(operation, wraps=wraps), inputs, loc)
        else:
            statement.value = ir.Expr(ARRAY_OPERATION, loc, operation=operation, inputs=inputs, output=output)
            if output is not None:
                self.define_variable(statement.value, loc, types.none)
                statement.value = output
        self.block.append(statement)

    def convert_stored_number(self, statement: ir.Stmt) -> None:
        """Convert a number directly to the dtype of the array or field that receives it."""
        if not isinstance(statement, ir.SetItem | ir.StaticSetItem | ir.SetAttr):
            return
        flags, signature = self.state.func_id.func.flags, self.state.calltypes[statement]
        target_type, value_type = self.get_type(statement.target), self.get_type(statement.value)
        if flags.arithmetic is not Arithmetic.PYTHON or not get_variants(value_type):
            return
        if isinstance(statement, ir.SetAttr):
            dtype = target_type.fields.get(statement.attr) if isinstance(target_type, Frame) else None
            if not isinstance(dtype, types.Number) or get_kind_rank(to_numba_type(value_type)) > get_kind_rank(dtype):
                return  # `check_assignments` reports it.
        elif not is_array(target_type) or get_kind_rank(to_numba_type(value_type)) == get_kind_rank(types.complex128):
            return
        else:
            dtype = target_type.dtype
        if {variant.name for variant in get_variants(value_type)} != {dtype.name}:
            checked = flags.checked and not isinstance(statement, ir.SetAttr)  # A field wraps, in both modes.
            operation = Operation(make_store_kernel, np.dtype(dtype.name).type, checked)
            converted = self.apply_to_numbers(operation, [statement.value], statement.loc)
            statement.value = self.convert_variable(converted, dtype, statement.loc)
            self.state.calltypes.pop(statement)
            self.state.calltypes[statement] = signature.return_type(*signature.args[:-1], dtype)

    def check_fill_values(self, statement: ir.Stmt) -> None:
        """Raise NumPy's OverflowError where a call fills an integer array with Python integers that don't fit."""
        if not isinstance(statement, ir.Assign):
            return
        call, flags = statement.value, self.state.func_id.func.flags
        if getattr(call, "op", None) != "call" or not flags.checked or flags.arithmetic is not Arithmetic.PYTHON:
            return
        callee_type = self.get_type(call.func)
        if isinstance(callee_type, types.BoundFunction):
            array_type, is_fill = callee_type.this, "fill" in str(callee_type.typing_key)
            parameter = (0, "value") if is_fill else None
        else:
            array_type, parameter = self.get_type(statement.target), _FILL_PARAMETERS.get(get_callee(callee_type))
        if not (parameter and is_array(array_type) and isinstance(array_type.dtype, types.Integer)):
            return
        position, keyword = parameter
        if (source := call.args[position] if position < len(call.args) else dict(call.kws).get(keyword)) is None:
            return
        operation = Operation(make_cast_kernel, np.dtype(array_type.dtype.name).type)
        source_type = self.get_type(source)

        def emit_code(context: Any, builder: Any, values: Any) -> Any:
            for number in _iter_numbers(builder, source_type, values[0]):
                emit_operation(Code(context, builder), operation, [number])
            return context.get_dummy_value()

        self.call_emitter(emit_code, [source], types.none, statement.loc, is_pure=True)

    def convert_operands(self, statement: ir.Stmt, operand_types: dict[str, types.Type]) -> None:
        converted: dict[str, ir.Var] = {}

        def replace_operand(variable: ir.Var, _: None) -> ir.Var:
            if variable.name in operand_types and variable.name not in converted:
                converted[variable.name] = self.convert_variable(variable, operand_types[variable.name], statement.loc)
            return converted.get(variable.name, variable)

        if operand_types:
            ir_utils.visit_vars_stmt(statement, replace_operand, None)

    def convert_result(self, statement: ir.Stmt, result_types: tuple[types.Type, types.Type] | None) -> None:
        if result_types:
            numba_type, result_type = result_types
            target_type = self.get_type(statement.target)
            if numba_type != result_type or to_numba_type(target_type) != target_type != numba_type:
                result = self.define_variable(statement.value, statement.loc, numba_type)
                statement.value = self.convert_variable(result, result_type, statement.loc)
        self.block.append(statement)


@compiler_pass
def hide_argument_variants(state: Any) -> None:
    """Before typing, numba decides tests such as ``isinstance(x, float)`` from the arguments' types."""
    state.scalar_args, state.args = state.args, tuple(map(to_numba_type, state.args))


@compiler_pass
def type_arithmetic(state: Any) -> None:
    """Replaces numba's type inference pass."""
    state.args = state.scalar_args
    typings = infer_types(state)
    blocks, unchecked_names = state.func_ir.blocks, set[str]()
    if state.func_id.func.flags.checked:
        unchecked_names = _find_truncated_variables(blocks, typings) | _find_counters(blocks, typings, state.typemap)
    for block in blocks.values():
        _Lowerer(state, block).run(typings, unchecked_names)
