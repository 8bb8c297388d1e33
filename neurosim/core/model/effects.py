"""Which fields a component's methods may change, and how, determined from their source.

The analysis follows each field through local names, views, methods, sub-components and called functions. It is
conservative: a use that it doesn't recognise, or a function whose source is unavailable, counts as an overwrite.
"""

import ast
import builtins
import enum
import itertools
import weakref
from collections import ChainMap
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.compiler import Compiler, GeneratorFieldType, Layout, ScalarFieldType, spread
from neurosim.core.model.annotations import Role
from neurosim.core.model.component import Component
from neurosim.core.model.library_effects import (
    METADATA,
    READING_GENERATOR_METHOD,
    READING_METHODS,
    SELECTING_FUNCTIONS,
    VIEW_ATTRIBUTES,
    VIEW_FUNCTIONS,
    VIEW_METHODS,
    WRITING_GENERATOR_METHODS,
    count_read_arguments,
    has_aliasing_keyword,
)
from neurosim.core.model.sparse import SparseField
from neurosim.core.util.introspection import find_mro_index, get_closure_variables
from neurosim.core.util.syntax import FunctionTree, parse_function


class Effect(enum.IntEnum):
    NONE = 0
    #: Changed only by ``+=``, ``-=``, ``*=`` and ``/=``, after which a NaN or infinity is still not finite.
    ACCUMULATE = 1
    OVERWRITE = 2


#: The analysis follows global names, which each compiler reads once.
_CACHES = weakref.WeakKeyDictionary[Compiler, dict[Any, dict[str, Effect]]]()
_ACCUMULATING_OPERATORS = ast.Add, ast.Sub, ast.Mult, ast.Div


class _Reference(NamedTuple):
    """A component with this `layout`, whose paths start with `prefix`; or, with a `field`, that field's memory.

    With `super_class` it is the result of ``super()`` in that class. `is_contained` means that the expression may be a
    tuple or list that holds it, so that operators and copies preserve the alias. `is_reinterpreted` means that it may
    have another dtype, whose arithmetic can make a NaN finite.
    """

    prefix: str
    layout: Layout
    field: str | None = None
    super_class: type | None = None
    is_contained: bool = False
    is_reinterpreted: bool = False

    def get_child(self, name: str) -> "_Reference":
        field_type = self.layout.field_types[name]
        if isinstance(field_type, Layout) and field_type.cls is not SparseField:
            return _Reference(f"{self.prefix}{name}.", field_type)
        return _Reference(self.prefix, self.layout, name)


class _Callee(NamedTuple):
    """A function, with the component that it is bound to and the class that defines it if it is a method."""

    function: Any
    receiver: _Reference | None = None
    cls: type | None = None


class _Scope(NamedTuple):
    """One call of a function. `cls` defines it, or else the nearest method among its callers."""

    function: Any
    tree: FunctionTree
    arguments: dict[str, Any]
    cls: type | None
    returned: set[_Reference]


def find_effects(layout: Layout, methods: tuple[str, ...], compiler: Compiler) -> dict[str, Effect]:
    """By path within the component, each field that these `methods` may change. A `Fields` path denotes its targets.

    A class lists a field in ``_accumulators`` to declare that its own methods never make a non-finite element finite.
    """
    cache = _CACHES.setdefault(compiler, {})
    if (layout, methods) not in cache:
        analysis, root = _EffectAnalysis(), _Reference("", layout)
        for name in methods:
            if isinstance(method := _find_member(root, name), _Callee):
                analysis.follow_argument(method, 0, root, {0: root}, None)
            elif method is not None:
                analysis.add_effect(root, Effect.OVERWRITE, None)
        cache[layout, methods] = analysis.effects
    return cache[layout, methods]


def _find_member(owner: _Reference, name: str) -> Any:
    """A field, an option, a class attribute, or a `_Callee` for a method or a property's getter."""
    layout, bases = owner.layout, owner.layout.cls.__mro__
    if owner.super_class is None and name in layout.field_types:
        return owner.get_child(name)
    if owner.super_class is None and name in layout.options:
        return layout.options[name]
    start = bases.index(owner.super_class) + 1 if owner.super_class in bases else 0
    if (mro_index := find_mro_index(layout.cls, name, start)) is None:
        return None
    member = vars(bases[mro_index])[name]
    is_bound = isinstance(member, FunctionType | property)
    return _Callee(member, owner._replace(super_class=None), bases[mro_index]) if is_bound else member


def _resolve_value(node: ast.AST, scope: _Scope) -> Any:
    """The component, field, function or module that an expression evaluates to, or None if that is unknown."""
    match node:
        case ast.Name(name) if name not in scope.tree.rebound_names:
            if name in scope.function.__code__.co_varnames:
                return scope.arguments.get(name)
            return ChainMap(get_closure_variables(scope.function), scope.function.__globals__, vars(builtins)).get(name)
        case ast.Call(ast.Name("super"), []) if scope.tree.positional:
            receiver = scope.arguments.get(scope.tree.positional[0])
            return receiver._replace(super_class=scope.cls) if isinstance(receiver, _Reference) else None
        case ast.Attribute(value, name):
            owner = _resolve_value(value, scope)
            if name == "dot" and (owner is None or getattr(owner, "field", None)):
                return abs  # Like an array's method, this reads one argument.
            if not isinstance(owner, _Reference):
                return getattr(owner, name, None) if isinstance(owner, ModuleType | type) else None
            if owner.field is None:
                return _find_member(owner, name)
            if (
                isinstance(owner.layout.field_types[owner.field], GeneratorFieldType)
                and name not in WRITING_GENERATOR_METHODS
            ):
                return READING_GENERATOR_METHOD
    return None


class _EffectAnalysis:
    def __init__(self) -> None:
        self.effects: dict[str, Effect] = {}
        self._results: dict[Any, set[_Reference]] = {}
        self._followed: set[Any] = set()

    def add_effect(self, target: _Reference, effect: Effect, cls: type | None) -> None:
        prefix, layout, field = target[:3]
        if field is None:
            for name in layout.field_types:
                self.add_effect(target.get_child(name), Effect.OVERWRITE, cls)
            return
        declaring_classes = (base for base in layout.cls.__mro__ if field in vars(base).get("_accumulators", ()))
        if cls and any(issubclass(base, cls) for base in declaring_classes):
            effect = Effect.ACCUMULATE
        self.effects[prefix + field] = max(effect, self.effects.get(prefix + field, Effect.NONE))

    def follow_argument(
        self, callee: _Callee, key: int | str | None, target: _Reference, arguments: dict[Any, Any], cls: type | None
    ) -> set[_Reference]:
        """Follow `target`, the argument at a position or keyword, through `callee`. Returns what that may return."""
        function, cls = getattr(callee.function, "fget", callee.function), callee.cls or cls
        function = getattr(function, "py_func", function)
        if function is Component.reset:
            for name, role in vars(target.layout.cls)["__schema__"].roles.items():
                if role is Role.OUTPUT:
                    self.add_effect(target.get_child(name), Effect.OVERWRITE, cls)
            return set()
        tree = parse_function(function) if isinstance(function, FunctionType) else None
        if tree is None or (parameter := tree.get_parameter(key)) is None:
            self.add_effect(target, Effect.OVERWRITE, cls)
            return set()
        known_arguments = {
            tree.get_parameter(k) or "": v for k, v in arguments.items() if isinstance(v, _Reference) or callable(v)
        }
        identities = tuple((name, v if isinstance(v, _Reference) else id(v)) for name, v in known_arguments.items())
        if (call := (function, parameter, target, identities, cls)) not in self._results:
            self._results[call] = {target}  # The conservative result of a recursive call.
            scope = _Scope(function, tree, known_arguments, cls, set())
            self._follow_name(parameter, target, scope)
            for node in tree.uses.get("super", ()) if key == 0 else ():
                self._follow_value(tree.parents[node], target._replace(super_class=cls), scope)
            self._results[call] = scope.returned
        return self._results[call]

    def _follow_name(self, name: str, target: _Reference, scope: _Scope) -> None:
        if (visit := (id(scope.returned), name, target)) not in self._followed:
            self._followed.add(visit)
            for node in scope.tree.uses.get(name, ()):
                if isinstance(node.ctx, ast.Load) or isinstance(scope.tree.parents[node], ast.AugAssign):
                    self._follow_value(node, target, scope)

    def _follow_binding(self, pattern: ast.AST, target: _Reference, scope: _Scope) -> None:
        """An assignment to a name makes an alias. One to a field, or to an element of an array, copies the value."""
        if isinstance(pattern, ast.Name):
            self._follow_name(pattern.id, target, scope)
        elif isinstance(pattern, ast.Tuple | ast.List):
            for item in pattern.elts:
                self._follow_binding(item, target, scope)
        elif isinstance(pattern, ast.Starred) or (isinstance(pattern, ast.Subscript) and scope.tree.has_containers):
            self.add_effect(target, Effect.OVERWRITE, scope.cls)

    def _follow_value(self, node: ast.AST, target: _Reference, scope: _Scope) -> None:
        """`node` is an expression that may evaluate to `target`, or to a view of it."""
        parents = scope.tree.parents
        parent = parents[node]
        if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            accumulates = isinstance(parent, ast.AugAssign) and isinstance(parent.op, _ACCUMULATING_OPERATORS)
            accumulates &= not target.is_reinterpreted
            return self.add_effect(target, Effect.ACCUMULATE if accumulates else Effect.OVERWRITE, scope.cls)
        if target.field and isinstance(target.layout.field_types[target.field], ScalarFieldType | GeneratorFieldType):
            return None
        match parent, parents.get(parent):
            case ast.Attribute() as attribute, _:
                self._follow_attribute(attribute, target, scope)
            case ast.Subscript(value), _ if target.field:
                if value is node:
                    self._follow_value(parent, target, scope)
            case ast.BinOp(_, ast.Add() | ast.Mult()), _ if target.is_contained:
                self._follow_value(parent, target, scope)
            case ast.AugAssign(ast.Name(name), ast.Add()), _ if target.is_contained and scope.tree.has_containers:
                self._follow_name(name, target, scope)
            case ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.Slice() | ast.AugAssign(), _ if target.field:
                pass
            case ast.If() | ast.While() | ast.Assert() | ast.Expr(), _:
                pass
            case ast.Tuple(items), ast.Assign([ast.Tuple(names)]) if len(items) == len(names):
                self._follow_binding(names[items.index(node)], target, scope)  # type: ignore[arg-type]
            case ast.Tuple() | ast.List(), _:
                self._follow_value(parent, target._replace(is_contained=bool(target.field)), scope)
            case ast.IfExp() | ast.BoolOp(), _:
                self._follow_value(parent, target, scope)
            case ast.Assign(patterns), _:
                for pattern in patterns:
                    self._follow_binding(pattern, target, scope)
            case ast.For(pattern) | ast.comprehension(pattern) | ast.AnnAssign(pattern), _:
                self._follow_binding(pattern, target, scope)
            case ast.Return(), _ if not scope.tree.is_nested(parent):
                scope.returned.add(target)
            case ast.Call(function, args) as call, _ if function is not node:
                self._follow_call(call, args.index(node), target, scope)  # type: ignore[arg-type]
            case ast.keyword(keyword), ast.Call() as call:
                self._follow_call(call, keyword, target, scope)
            case _:
                self.add_effect(target, Effect.OVERWRITE, scope.cls)
        return None

    def _follow_attribute(self, node: ast.Attribute, target: _Reference, scope: _Scope) -> None:
        parent = scope.tree.parents[node]
        call = parent if isinstance(parent, ast.Call) and parent.func is node else None
        if target.field is None:
            member = _find_member(target, node.attr)
            if isinstance(member, _Reference):
                self._follow_value(node, member, scope)
            elif not (isinstance(node.ctx, ast.Load) and (member is not None or node.attr in target.layout.options)):
                self.add_effect(target, Effect.OVERWRITE, scope.cls)  # A setter, or an object of a Python component.
            elif isinstance(member, _Callee) and isinstance(member.function, property):
                for result in self.follow_argument(member, 0, target, {0: target}, scope.cls):
                    self._follow_value(node, result, scope)
            elif isinstance(member, _Callee) and call:
                self._follow_call(call, -1, target._replace(super_class=None), scope, member)
            elif isinstance(member, _Callee) or node.attr.startswith("__"):
                self.add_effect(target, Effect.OVERWRITE, scope.cls)
        elif node.attr in VIEW_ATTRIBUTES:
            self._follow_value(node, target, scope)
        elif call and node.attr in VIEW_METHODS:
            self._follow_value(call, target, scope)
        elif call and node.attr == "view":
            self._follow_value(call, target._replace(is_reinterpreted=True), scope)
        elif call and node.attr in READING_METHODS and (target.is_contained or has_aliasing_keyword(call)):
            self._follow_value(call, target, scope)
        elif node.attr not in METADATA and not (call and node.attr in READING_METHODS):
            self.add_effect(target, Effect.OVERWRITE, scope.cls)

    def _follow_call(
        self, call: ast.Call, key: int | str | None, target: _Reference, scope: _Scope, function: Any = None
    ) -> None:
        """`target` is the argument at a position or keyword, or at -1 the receiver of the method `function`."""
        function, args = function or _resolve_value(call.func, scope), call.args
        args = list(itertools.takewhile(lambda argument: not isinstance(argument, ast.Starred), args))
        if isinstance(key, int) and key >= len(args):  # After *arguments, its position is unknown.
            function = None
        if id(function) in VIEW_FUNCTIONS:
            return self._follow_value(call, target, scope)
        if isinstance(key, int) and 0 <= key < count_read_arguments(function) and not has_aliasing_keyword(call):
            # A NumPy scalar type returns an array of its dtype as it is, and max returns an item of a list.
            is_cast = isinstance(function, type) and issubclass(function, np.inexact)
            is_selection = target.is_contained and id(function) in SELECTING_FUNCTIONS
            return self._follow_value(call, target, scope) if is_cast or is_selection else None
        if function is spread and isinstance(key, int):  # It calls args[0] with an index instead of args[1].
            function, args, key = _resolve_value(args[0], scope), args[1:], key - 1
        callee = function if isinstance(function, _Callee) else _Callee(function)
        values = [callee.receiver] * bool(callee.receiver) + [_resolve_value(argument, scope) for argument in args]
        key = key + bool(callee.receiver) if isinstance(key, int) else key
        arguments = dict(enumerate(values))
        for result in self.follow_argument(callee, key, target, arguments, scope.cls):
            self._follow_value(call, result, scope)
        return None
