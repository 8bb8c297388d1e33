"""The pass that turns each array expression, with the assignment that takes it, into one loop.

Fusion defers an operation from its own statement S to the statement U that uses its result. That is sound under these
conditions, each of which the pass proves:

1. S and U are in one basic block, S is the only definition of the result, and U is its only use. So U runs exactly once
   after each execution of S, and nothing else can observe that the array was never allocated.
2. No statement between S and U assigns a variable that the operation reads. The pass runs after phi nodes have been
   replaced by assignments, so every assignment that will execute is visible as a statement.
3. No statement between S and U writes to memory. Only the statements that `is_pure` lists are known not to; a call, a
   property or any unknown statement ends all deferral.
4. If U writes to memory that the operation reads, the code from `fused_loops` detects the overlap at run time and uses
   a temporary array.

By 2 and 3 the operands have the same values at U as at S, and by 4 they keep them until they are read. Each operation
keeps its own dtype within the loop, so fusion changes no bit of the result. If two operations would both raise an
error, fusion may change which error is raised, but not the state: nothing was written between S and U.
"""

import operator
from collections import Counter
from typing import Any

from numba import types
from numba.core import ir

from neurosim.core.compiler.arithmetic.lowering import ARRAY_OPERATION
from neurosim.core.compiler.arithmetic.operations import get_callee, is_array
from neurosim.core.compiler.ir_builder import BlockBuilder, compiler_pass
from neurosim.core.compiler.passes.fused_loops import Node, Tree, iter_leaves, make_evaluation, make_update
from neurosim.core.compiler.types.frames import Frame, ReferenceListType

#: Reading an attribute or an item of these runs none of the user's code.
_SIDE_EFFECT_FREE_TYPES = (types.Array, types.BaseTuple, types.Module, ReferenceListType)


def _selects_view(index_type: types.Type) -> bool:
    members = index_type.types if isinstance(index_type, types.BaseTuple) else [index_type]
    return all(isinstance(member, types.Integer | types.SliceType | types.EllipsisType) for member in members)


def _get_array_operation(statement: ir.Stmt) -> ir.Expr | None:
    is_operation = isinstance(statement, ir.Assign) and getattr(statement.value, "op", None) == ARRAY_OPERATION
    return statement.value if is_operation else None


class _BlockFuser(BlockBuilder):
    def __init__(self, state: Any, block: ir.Block, single_use_names: set[str]) -> None:
        super().__init__(state, block)
        self.single_use_names = single_use_names
        #: The operations that could be deferred to the current statement, by the name of their result.
        self.deferrable: dict[str, Node] = {}
        self.deferred: set[str] = set()

    def run(self) -> None:
        trees = [self.analyse_statement(statement) for statement in self.statements]
        for statement, tree in zip(self.statements, trees, strict=True):
            if tree is None:
                self.block.append(statement)
            elif not (isinstance(statement, ir.Assign) and statement.target.name in self.deferred):
                self.emit_loop(statement, tree)

    def analyse_statement(self, statement: ir.Stmt) -> Tree | None:
        """The expression that the statement computes in a loop, if it has one."""
        tree: Tree | None = None
        if operation := _get_array_operation(statement):
            # An output is written in place, so it must be allocated.
            self.deferrable.pop(getattr(operation.output, "name", ""), None)
            tree = Node(operation.operation, [self.defer_to_use(variable) for variable in operation.inputs])
        elif self.is_view_store(statement):
            tree = self.defer_to_use(statement.value)
        if not self.is_pure(statement):
            self.deferrable.clear()
            return tree
        target = statement.target.name
        for name, node in list(self.deferrable.items()):
            if any(leaf.name == target for leaf in iter_leaves(node)):
                del self.deferrable[name]
        if isinstance(tree, Node) and target in self.single_use_names:
            self.deferrable[target] = tree
        return tree

    def defer_to_use(self, variable: ir.Var) -> Tree:
        if variable.name not in self.deferrable:
            return variable
        self.deferred.add(variable.name)
        return self.deferrable.pop(variable.name)

    def is_pure(self, statement: ir.Stmt) -> bool:
        """Whether the statement's only effect is to assign its target."""
        if not isinstance(statement, ir.Assign):
            return False
        source = statement.value
        if not isinstance(source, ir.Expr):
            return isinstance(source, ir.Var | ir.Const | ir.Global | ir.FreeVar | ir.Arg)
        if source.op == ARRAY_OPERATION:
            return source.output is None
        if source.op == "call":
            is_pure_emitter = getattr(self.state.calltypes[source], "is_pure", False)
            return is_pure_emitter or get_callee(self.get_type(source.func)) in (slice, len)
        if source.op in ("getattr", "getitem", "static_getitem"):
            owner = self.get_type(source.value)
            is_field = source.op == "getattr" and isinstance(owner, Frame) and source.attr in owner.fields
            return is_field or isinstance(owner, _SIDE_EFFECT_FREE_TYPES)
        if source.op in ("binop", "inplace_binop", "unary"):
            return all(isinstance(self.get_type(v), types.Number | types.Boolean) for v in source.list_vars())
        return bool(source.op == "build_tuple")

    def is_view_store(self, statement: ir.Stmt) -> bool:
        """``x[a:b] = array``."""
        if not isinstance(statement, ir.SetItem | ir.StaticSetItem) or (index := _get_index(statement)) is None:
            return False
        if not (is_array(self.get_type(statement.target)) and is_array(self.get_type(statement.value))):
            return False
        return _selects_view(self.get_type(index)) and is_array(self.resolve_view(statement, index).return_type)

    def resolve_view(self, store: ir.Stmt, index: ir.Var) -> Any:
        argument_types = self.get_type(store.target), self.get_type(index)
        return self.state.typingctx.resolve_function_type(operator.getitem, argument_types, {})

    def define_view(self, store: ir.Stmt) -> ir.Var:
        index = _get_index(store)
        if isinstance(self.get_type(index), types.EllipsisType):  # numba can type x[...], but not read it.
            return store.target
        lookup = ir.Expr.getitem(store.target, index, store.loc)
        self.state.calltypes[lookup] = self.resolve_view(store, index)
        return self.define_variable(lookup, store.loc, self.state.calltypes[lookup].return_type)

    def emit_loop(self, statement: ir.Stmt, tree: Tree) -> None:
        loc, leaves = statement.loc, list(iter_leaves(tree))
        leaf_types = [self.get_type(leaf) for leaf in leaves]
        output = statement.value.output if isinstance(statement, ir.Assign) else self.define_view(statement)
        if output is not None:
            self.call_emitter(make_update(tree, leaf_types, self.get_type(output)), [*leaves, output], types.none, loc)
            return
        target_type = self.get_type(statement.target)
        result_type = target_type.copy(layout="F" if target_type.layout == "F" else "C", readonly=False)
        statement.value = self.call_emitter(make_evaluation(tree, leaf_types, result_type), leaves, result_type, loc)
        self.block.append(statement)


def _get_index(store: ir.Stmt) -> ir.Var:
    return store.index if isinstance(store, ir.SetItem) else store.index_var


@compiler_pass
def fuse_array_expressions(state: Any) -> None:
    statements = [statement for block in state.func_ir.blocks.values() for statement in block.body]
    definitions = Counter(statement.target.name for statement in statements if isinstance(statement, ir.Assign))
    occurrences = Counter(variable.name for statement in statements for variable in statement.list_vars())
    single_use_names = {name for name, count in definitions.items() if count == 1 and occurrences[name] == 2}
    for block in state.func_ir.blocks.values():
        _BlockFuser(state, block, single_use_names).run()
