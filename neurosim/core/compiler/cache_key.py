"""A fingerprint of the code and constants that a compiled function depends on, the same in every process.

numba's own cache checks only the file that defines the function, so it becomes stale when a function or a constant in
another file changes. This fingerprint follows every name that the code references.
"""

import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from operator import attrgetter
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, ClassVar

import llvmlite
import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.typing.templates import builtin_registry

from neurosim.core.compiler.declarations import Elementwise, KernelDeclaration
from neurosim.core.util.introspection import classify_names, get_closure_variables, get_defining_module
from neurosim.core.util.object_walker import Definition, ObjectWalker, describe_array

#: The packages that numba implements itself. Their versions identify their content.
_LIBRARIES = frozenset({"numpy", "scipy", "numba", "llvmlite"})
_STANDARD_LIBRARY_PATH = str(Path(inspect.__file__).parent)
#: An instance of one of these, or of a subclass, is described by its repr.
_REPR_TYPES = (int, float, complex, str, bytes, slice)
#: Compiled code depends on the content of these values and not on their identity.
_VALUE_TYPES = (*_REPR_TYPES, tuple, list, set, frozenset, np.ndarray, CodeType, numba.types.Type)


@functools.cache
def _hash_toolchain() -> bytes:
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    versions = sys.version, np.__version__, numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK
    return hashlib.sha256(sources + repr(versions).encode()).digest()


def compute_key(description: object) -> str:
    """A hash of the repr of `description`, of this package's source and of the libraries' versions."""
    return hashlib.sha256(_hash_toolchain() + repr(description).encode()).hexdigest()[:32]


def is_library(value: Any) -> bool:
    """Whether a function, class or module belongs to Python, to a library that numba implements or to this package."""
    module_name = get_defining_module(value)
    package = module_name.partition(".")[0]
    if package in _LIBRARIES or module_name.startswith(str(__package__)):
        return True
    if package not in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module_name), "__file__", None)  # A user's signal.py is not the standard module.
    return not file or not file.endswith(".py") or file.startswith(_STANDARD_LIBRARY_PATH)


def find_overloads(function: Any) -> list[FunctionType]:
    """The implementations that `numba.extending.overload` has registered for a Python function."""
    function_types = (function_type for value, function_type in builtin_registry.globals if value is function)
    overloads = [getattr(template, "_overload_func", None) for t in function_types for template in t.templates]
    return [overload for overload in overloads if overload and not overload.__qualname__.startswith("register_jitable")]


class DependencyWalker(ObjectWalker):
    """Follows only what compiled code can read, and collects the attributes and variables that it references.

    Attributes
    ----------
    names
        The attribute names that the visited code references.
    variables
        The value of each global, class attribute and closure variable that it reads, by the id of its namespace or cell
        and its name.
    """

    unwrappers: ClassVar[Mapping[Any, Callable[[Any], Any]]] = {
        property: attrgetter("fget"),
        staticmethod: attrgetter("__func__"),
        numba.extending._Intrinsic: attrgetter("_defn"),
    }

    def __init__(self, names: Iterable[str] = (), *, follow_getattr: bool = True) -> None:
        super().__init__()
        self.names = set(names)
        self.variables: dict[tuple[int, str], Any] = {}
        self._reflection_names = {"getattr", "hasattr"} if follow_getattr else set()
        #: The attributes that may be read from the value that is being described.
        self._selected_names: tuple[str, ...] = ()
        #: A module can be an argument, and ``getattr`` takes a string, so any of the code may read these from it.
        self._foreign_names: set[str] = set()
        self._has_modules = self._has_getattr = False

    def describe_completely(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        """The description of `value`, with the attributes `names` of any class, module, enum or dataclass in it.

        The traversal repeats until it has seen every name that may be read from a module or passed to ``getattr``.
        """
        while True:
            previous = len(self._foreign_names), self._has_getattr
            with self._select_names(names):
                description = self.describe_value(value)
            if self._has_getattr:
                self._foreign_names |= self.strings
                self.names |= self.strings
            is_fixed_point = previous == (len(self._foreign_names), self._has_getattr)
            if is_fixed_point or not (self._has_modules or self._has_getattr):
                return description
            self._memo.clear()

    def find_reachable_names(self, values: Iterable[Any]) -> tuple[str, ...]:
        """Every attribute name that is reachable, through the members of `values`, from the names collected so far."""
        values, previous_count = tuple(values), -1
        while previous_count != len(self.names):
            previous_count = len(self.names)
            self.describe_completely(values, tuple(sorted(self.names)))
        return tuple(sorted(self.names))

    @contextlib.contextmanager
    def _select_names(self, names: tuple[str, ...]) -> Iterator[None]:
        previous, self._selected_names = self._selected_names, names
        try:
            yield
        finally:
            self._selected_names = previous

    def _get_memo_key(self, value: Any) -> Hashable | None:
        if isinstance(value, _VALUE_TYPES) and not isinstance(value, enum.Enum):
            return None
        return id(value), () if isinstance(value, FunctionType) else self._selected_names

    def _get_sort_key(self, item: Any) -> str:
        return repr(item)

    def _is_versioned(self, definition: Definition) -> bool:
        """Compiled code calls no method of the `Component` base class, except `reset`, which the layout determines."""
        is_base = isinstance(definition, type) and definition.__module__ == "neurosim.core.model.component"
        return is_base or is_library(definition)

    def _describe_versioned(self, definition: Any) -> Any:
        """`compute_key` adds the version."""
        name = getattr(definition, "__qualname__", getattr(definition, "__name__", None))
        return get_defining_module(definition), name

    def _describe_definition(self, definition: Definition) -> Any:
        if isinstance(definition, enum.EnumMeta):
            return self.describe_value(tuple(definition))
        names = self._selected_names
        if isinstance(definition, FunctionType):
            usage = classify_names(definition.__code__)
            self.names |= usage.attributes
            self._foreign_names |= usage.foreign_attributes
            self._has_getattr |= not usage.globals.isdisjoint(self._reflection_names)
            names = tuple(sorted(usage.foreign_attributes))
        elif isinstance(definition, ModuleType) or self._has_getattr:
            self._has_modules |= isinstance(definition, ModuleType)
            names = tuple(sorted(self._foreign_names.union(names)))
        with self._select_names(names):
            return super()._describe_definition(definition)

    def _get_class_label(self, cls: type) -> Any:
        """Without the name, so that equal classes share their code."""
        return getattr(cls, "_fields", None), getattr(vars(cls).get("__schema__"), "flags", None)

    def _select_members(self, owner: ModuleType | type) -> tuple[tuple[str, Any], ...]:
        namespace = vars(owner)
        members = tuple((name, namespace[name]) for name in self._selected_names if name in namespace)
        namespace_id = id(owner if isinstance(owner, type) else namespace)
        self.variables |= {(namespace_id, name): value for name, value in members}
        return members

    def _describe_globals(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        for name in sorted(classify_names(function.__code__).globals):
            value = self.variables[id(function.__globals__), name] = function.__globals__.get(name)
            yield self.describe_value((name, value))

    def _select_function_variables(self, function: FunctionType) -> tuple[Any, ...]:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        closure = tuple(item for item in get_closure_variables(function).items() if item[0] != "__class__")
        self.variables |= {(id(cells[name]), name): value for name, value in closure}
        return tuple(sorted((function.__kwdefaults__ or {}).items())), closure

    def _describe_indirect_references(self, function: FunctionType) -> Any:
        return self.describe_value(tuple(find_overloads(function)))

    def _describe_object(self, value: Any) -> Any:
        if isinstance(value, KernelDeclaration | Elementwise | Dispatcher):
            options = tuple(sorted(getattr(value, "targetoptions", {}).items()))
            return getattr(value, "flags", None), self.describe_value((options, value.py_func))
        if isinstance(value, tuple | list):
            return getattr(value, "_fields", None), self.describe_value(tuple(value))
        if isinstance(value, enum.Enum):
            return self._describe_attributes(value, ("name", "value"))
        if isinstance(value, (*_REPR_TYPES, numba.types.Type)):
            return str(value) if isinstance(value, numba.types.Type) else repr(value)
        if isinstance(value, set | frozenset):
            return self.describe_value(frozenset(value))
        if isinstance(value, np.ndarray):
            return describe_array(value)
        if dataclasses.is_dataclass(value):
            return self._describe_attributes(value, [field.name for field in dataclasses.fields(value)])
        if type(value).__name__ == "DUFunc":
            return value.types if value._frozen else None, self.describe_value(value._dispatcher.py_func)
        return self._describe_versioned(value) if callable(value) else get_defining_module(value)

    def _describe_attributes(self, value: Any, field_names: Iterable[str]) -> list[Any]:
        """The result of reading each attribute, since that becomes a constant even if a property computes it."""
        descriptions = []
        with self._select_names(tuple(dict.fromkeys((*field_names, *self._selected_names)))):
            for name in self._selected_names:
                with contextlib.suppress(Exception):
                    attribute = getattr(value, name)
                    is_recursive = type(attribute) is type(value)  # A property may return a new instance each time.
                    descriptions.append((name, repr(attribute) if is_recursive else self.describe_value(attribute)))
        return descriptions


def compute_variable_key(value: Any) -> str:
    """Distinguishes the values that one variable has during this process."""
    return compute_key(id(value) if isinstance(value, ModuleType | type) else DependencyWalker().describe_value(value))


def find_used_names(
    cls: type, *methods: str, through: Iterable[Any] = (), follow_getattr: bool = True
) -> frozenset[str]:
    """The attribute names that the `methods` of `cls` reference, directly or in the functions that they call.

    `through` has further classes and functions that they may reach from an instance. With `follow_getattr`, every
    string counts as a name if any of that code calls ``getattr``.
    """
    return frozenset(DependencyWalker(methods, follow_getattr=follow_getattr).find_reachable_names([cls, *through]))
