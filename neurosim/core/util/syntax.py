"""A function's syntax tree, indexed for following the uses of a name."""

import ast
import functools
import linecache
import warnings
from collections import defaultdict
from types import CodeType, FunctionType

from neurosim.core.util.introspection import iter_code_objects


class FunctionTree:
    """The syntax tree of one function definition.

    Attributes
    ----------
    uses
        By name, every node that references it, in nested functions too.
    rebound_names
        The names that the body assigns, or that a nested function takes as a parameter.
    has_containers
        Whether it builds a list or a dict, whose elements can be aliases of arrays.
    """

    def __init__(self, definition: ast.FunctionDef) -> None:
        self.definition, self.parents = definition, dict[ast.AST, ast.AST]()
        self.uses: dict[str, list[ast.Name]] = defaultdict(list)
        self.rebound_names: set[str] = set()
        for node in (node for statement in definition.body for node in ast.walk(statement)):
            self.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            if isinstance(node, ast.Name):
                self.uses[node.id].append(node)
                if not isinstance(node.ctx, ast.Load):
                    self.rebound_names.add(node.id)
            elif isinstance(node, ast.arg):
                self.rebound_names.add(node.arg)
        self.has_containers = any(isinstance(node, ast.List | ast.ListComp | ast.Dict) for node in self.parents)
        self.positional = [parameter.arg for parameter in (*definition.args.posonlyargs, *definition.args.args)]

    def get_parameter(self, key: int | str | None) -> str | None:
        """The parameter that takes the argument at a position or keyword. None for ``*args`` and ``**kwargs``."""
        if isinstance(key, int):
            return self.positional[key] if key < len(self.positional) else None
        return key if key in (*self.positional, *(p.arg for p in self.definition.args.kwonlyargs)) else None

    def is_nested(self, node: ast.AST) -> bool:
        """Whether `node` belongs to a function that is defined inside this one."""
        while node in self.parents:
            if isinstance(node := self.parents[node], ast.FunctionDef):
                return True
        return False


def parse_function(function: FunctionType) -> FunctionTree | None:
    """None for a lambda, and if the source is unavailable or has been edited since it was imported."""
    return _parse_code(function.__code__, function.__code__.co_filename)


@functools.lru_cache(1024)
def _parse_code(code: CodeType, filename: str) -> FunctionTree | None:
    definition = _parse_file("".join(linecache.getlines(filename))).get(code)
    return FunctionTree(definition) if definition else None


@functools.lru_cache(32)
def _parse_file(source: str) -> dict[CodeType, ast.FunctionDef]:
    """The function definitions, by the code that they compile to. Code objects compare by their content."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The import has reported them already.
            module = ast.parse(source)
            codes = iter_code_objects(compile(module, "<source>", "exec", dont_inherit=True))
    except (SyntaxError, ValueError):
        return {}
    definitions = {
        (node.name, min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])): node
        for node in ast.walk(module)
        if isinstance(node, ast.FunctionDef)
    }
    return {code: definitions[key] for code in codes if (key := (code.co_name, code.co_firstlineno)) in definitions}
