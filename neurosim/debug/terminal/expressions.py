"""Python expressions in which paths such as ``a.x`` are names. A path that isn't valid Python goes in backticks."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from neurosim.core.graph.network import Network
from neurosim.core.model.component import Component
from neurosim.core.util.errors import BadValueError, UnknownNameError, suggest_name
from neurosim.debug.inspection.attribute_paths import list_child_names
from neurosim.debug.inspection.derived_values import DerivedValue, build_derived_value
from neurosim.debug.inspector import Inspector

_STRING_OR_BACKTICKS = re.compile(r"""('[^']*'|"[^"]*")|`([^`]+)`""")
#: The variable through which compiled expressions index the debugger.
_FIELDS_VARIABLE = "__fields__"

#: Takes a path and its ``ast`` context, and returns the node that replaces it.
_NodeFactory = Callable[[str, Any], ast.expr]


class _PathTransformer(ast.NodeTransformer):
    """Replaces the longest path at the start of each dotted name by the result of `make_node`."""

    def __init__(self, scope: Scope, make_node: _NodeFactory) -> None:
        self._scope, self._make_node = scope, make_node

    def _get_path(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Name):
            return node.id if node.id in self._scope.list_root_names() else None
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name) and node.value.id == _FIELDS_VARIABLE:
            return str(ast.literal_eval(node.slice))
        if isinstance(node, ast.Attribute) and (owner_path := self._get_path(node.value)):
            if isinstance(self._scope.debugger[owner_path], Network | Component):
                return f"{owner_path}.{node.attr}"
        return None

    def visit(self, node: ast.AST) -> Any:
        path = self._get_path(node)
        return self.generic_visit(node) if path is None else self._make_node(path, getattr(node, "ctx", None))


class Scope:
    """The names of a prompt. Components and quantities take precedence over the user's variables."""

    def __init__(self, debugger: Inspector) -> None:
        self.debugger = debugger
        self.variables: dict[str, Any] = {"np": np, "norm": np.linalg.norm, "dbg": debugger, "sim": debugger.sim}
        self.variables[_FIELDS_VARIABLE] = debugger

    def list_root_names(self) -> list[str]:
        """Return the names that a path can start with."""
        return [*list_child_names(self.debugger.sim.network), *self.debugger.quantities]

    def _parse_source(self, text: str, mode: str, make_node: _NodeFactory) -> Any:
        text = _STRING_OR_BACKTICKS.sub(lambda match: match[1] or f"{_FIELDS_VARIABLE}[{match[2]!r}]", text.strip())
        return ast.fix_missing_locations(_PathTransformer(self, make_node).visit(ast.parse(text, "<prompt>", mode)))

    def compile_source(self, text: str, mode: str = "eval") -> Callable[[], Any]:
        """Return a function that evaluates `text` with the current values at each call. `mode` is as for `compile`."""

        def make_lookup(path: str, context: Any) -> ast.expr:
            return ast.Subscript(ast.Name(_FIELDS_VARIABLE, ast.Load()), ast.Constant(path), context)

        code = compile(self._parse_source(text, mode, make_lookup), "<prompt>", mode)

        def evaluate_code() -> Any:
            self.variables["tick"] = self.debugger.tick
            return self._call_with_name_hint(lambda: eval(code, self.variables))

        evaluate_code.__name__ = text.strip()
        return evaluate_code

    def evaluate_expression(self, text: str) -> Any:
        return self.compile_source(text)()

    def _call_with_name_hint(self, function: Callable[[], Any]) -> Any:
        try:
            return function()
        except NameError as error:
            names = [*self.list_root_names(), *(name for name in self.variables if not name.startswith("_"))]
            raise UnknownNameError(f"there is no name {error.name!r}. {suggest_name(error.name, names)}") from None

    def parse_derived_value(self, text: str) -> DerivedValue:
        """Convert an expression to a function of the fields that it names."""
        parameters: dict[str, str] = {}  # By path.

        def make_argument(path: str, _: Any) -> ast.expr:
            if derived := self.debugger.quantities.get(path):
                self.variables[name := f"__quantity_{id(derived.function)}__"] = derived.function
                return ast.Call(ast.Name(name, ast.Load()), [make_argument(inner, None) for inner in derived.paths], [])
            return ast.Name(parameters.setdefault(path, f"field_{len(parameters)}"), ast.Load())

        body = ast.unparse(self._parse_source(text, "eval", make_argument))
        if not parameters:
            self.evaluate_expression(text)  # Raises a more specific error for an unknown name.
            raise BadValueError(f"{text.strip()!r} names no field; for the tick or a variable, use: break if ...")
        namespace = {**self.variables, "__builtins__": builtins}
        function = eval(f"lambda {', '.join(parameters.values())}: {body}", namespace)
        function.__name__ = text.strip()
        graph = self.debugger.sim.engine.graph
        return self._call_with_name_hint(lambda: build_derived_value(function, parameters, graph))

    def list_completions(self, prefix: str) -> list[str]:
        owner_path, dot, _ = prefix.rpartition(".")
        try:
            names = list_child_names(self.debugger[owner_path]) if dot else self.list_root_names()
        except UnknownNameError:
            return []
        return [path for name in names if (path := owner_path + dot + name).startswith(prefix)]
